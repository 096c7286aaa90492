"""Mixed precision. Only layers run in bf16: weights, losses, span arithmetic and decoding stay in fp32."""

import weakref
from collections.abc import Callable
from typing import Literal, cast

import torch
from torch import Tensor, nn

from vmrlib.models.base import Architecture, Encoding, Model, Output
from vmrlib.models.batch import Batch

Precision = Literal["auto", "fp32", "bf16"]

MIN_BF16_WIDTH = 128  # in a narrower model, the casts cost more than the products gain


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def choose_precision(precision: Precision, architecture: Architecture, device: torch.device) -> Precision:
    """What `auto` means for this model on this device."""
    if precision != "auto":
        return precision
    wide = getattr(architecture, "width", 0) >= MIN_BF16_WIDTH
    return "bf16" if wide and has_native_bf16(device) else "fp32"


def in_fp32[Result](layer: Callable[[Tensor], Result], x: Tensor) -> Result:
    if x.is_meta or not torch.is_autocast_enabled(x.device.type):
        return layer(x)
    with torch.autocast(x.device.type, enabled=False):
        return layer(x.float())


class _Mixed:
    """Stands in for an encoder's or a head's `forward`, so that no method has to know about precision."""

    def __init__(self, half: nn.Module, architecture: Architecture, precision: Precision) -> None:
        # Weak, so that a finished model frees its memory at once.
        self.half, self.architecture, self.precision = weakref.ref(half), architecture, precision

    def __reduce__(self) -> tuple:
        """A copied model must call its own layers."""
        return _Mixed, (self.half(), self.architecture, self.precision)

    def __call__(self, given: Batch | Encoding) -> Encoding | Output:
        half, device = cast(nn.Module, self.half()), given.clips.device
        forward = type(half).forward
        if choose_precision(self.precision, self.architecture, device) == "fp32":
            return forward(half, given)
        with torch.autocast(device.type, torch.bfloat16):
            if isinstance(given, Encoding):
                return _widened(forward(half, given))
            encoding = forward(half, given.cast(torch.bfloat16))
            return Encoding.of(**_widened(encoding.tensors()))


def _widened(tensors: Output) -> Output:
    return {name: x.float() if x.is_floating_point() else x for name, x in tensors.items()}


def set_precision(model: Model, precision: Precision) -> Model:
    """Have the encoder and the head work in this precision. Both still take and give fp32."""
    for half in model.encoder, model.head:
        half.forward = _Mixed(half, model.architecture, precision)
    return model
