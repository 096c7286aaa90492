"""Layers that several models share. Each takes a mask, so that padding never changes a result."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vmrlib.models import quick
from vmrlib.models.base import IMPOSSIBLE
from vmrlib.models.batch import UNKNOWN_WORD, Batch, Inputs
from vmrlib.models.precision import has_native_bf16, in_fp32


def masked(logits: Tensor, mask: Tensor) -> Tensor:
    return logits.masked_fill(~mask, IMPOSSIBLE)


def softmax_over(logits: Tensor, mask: Tensor | None) -> Tensor:
    """The softmax over the true entries of the last axis, for a mask that is smaller than the logits."""
    if mask is not None:
        logits = logits + (~mask * IMPOSSIBLE).to(logits.dtype)  # far quicker than `masked`
    return logits.softmax(dim=-1)


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """(B, T, C) averaged over the true clips of (B, T); zero if there are none."""
    weights = mask / mask.sum(dim=1, keepdim=True).clamp(min=1)
    return (weights[:, None] @ x)[:, 0]


def pick(x: Tensor, index: Tensor) -> Tensor:
    """Rows `index` (B, K) of each sequence in (B, T, C)."""
    flat = index + x.shape[1] * torch.arange(len(x), device=x.device)[:, None]
    return x.flatten(0, 1).index_select(0, flat.flatten()).view(*index.shape, -1)


def positions(mask: Tensor) -> Tensor:
    return torch.arange(mask.shape[1], device=mask.device)


def recur(layer: nn.Module, x: Tensor) -> Tensor:
    """A recurrent layer's outputs. Only CPUs with native bf16 have a kernel that is known to work in it."""
    return (layer(x) if x.is_cpu and has_native_bf16(x.device) else in_fp32(layer, x))[0]


class Readout(nn.Linear):
    """A last layer, which stays in fp32: bf16 would round close logits into ties, and blur a span."""

    def forward(self, input: Tensor) -> Tensor:
        return in_fp32(super().forward, input)


def mlp(*widths: int) -> nn.Sequential:
    """Linear layers through these widths, with ReLU between them. One or two outputs are a `Readout`."""
    layers: list[nn.Module] = []
    for a, b in zip(widths, widths[1:], strict=False):
        layers += [nn.Linear(a, b) if b > 2 else Readout(a, b), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return quick.dropout(input, self.p) if self.training and self.p else input


class Words(nn.Module):
    """Word vectors (B, L, word_dim): precomputed, frozen or learned. Unknown words are zero or learned."""

    frozen: Tensor

    def __init__(self, inputs: Inputs, learn_unknown: bool = False) -> None:
        super().__init__()
        learn_all = inputs.word_vectors is None and not inputs.query_features
        self.learned = nn.Embedding(inputs.vocabulary_size, inputs.word_dim) if learn_all else None
        self.unknown = None
        if inputs.word_vectors is not None:
            self.register_buffer("frozen", torch.tensor(inputs.word_vectors))
            self.unknown = nn.Parameter(torch.zeros(inputs.word_dim)) if learn_unknown else None

    def forward(self, batch: Batch) -> Tensor:
        if batch.words.is_floating_point():
            return F.normalize(batch.words, dim=-1)
        if self.learned is not None:
            return self.learned(batch.words)
        vectors = F.embedding(batch.words, self.frozen)
        if self.unknown is None:
            return vectors
        return vectors + (batch.words == UNKNOWN_WORD)[..., None] * self.unknown


class Positions(nn.Module):
    """Adds a learned vector for each position. They start as sinusoids, so neighbours start alike."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(sinusoids(torch.arange(count), width, base=count))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.table[: x.shape[1]].to(x.dtype)


def sinusoids(angle: Tensor, width: int, base: float = 10_000) -> Tensor:
    """Sines and cosines (..., width) of an angle at geometrically falling frequencies."""
    phase = angle[..., None] * base ** (-torch.arange(0, width, 2, device=angle.device) / width)
    return torch.cat([phase.sin(), phase.cos()], dim=-1)


class BiRecurrent(nn.Module):
    """A bidirectional LSTM or GRU whose backward pass starts at each sequence's own end.

    Reversing by index keeps the fused kernels, which packed sequences lose on a CPU.
    """

    def __init__(
        self, cell: type[nn.LSTM | nn.GRU], in_width: int, width: int, layers: int, dropout: float
    ) -> None:
        super().__init__()
        sizes = [in_width] + [width] * (layers - 1)
        self.onward = nn.ModuleList(cell(size, width // 2, batch_first=True) for size in sizes)
        self.backward = nn.ModuleList(cell(size, width // 2, batch_first=True) for size in sizes)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        mirror = (mask.sum(dim=1, keepdim=True) - 1 - positions(mask)) % mask.shape[1]
        for depth, (onward, backward) in enumerate(zip(self.onward, self.backward, strict=True)):
            x = self.dropout(x) if depth else x
            x = torch.cat([recur(onward, x), pick(recur(backward, pick(x, mirror)), mirror)], dim=-1)
        return x
