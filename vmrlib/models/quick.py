"""Quicker forms of plain operations. Each saves a seventh or more of some model's run on a CPU.

A docstring gives the plain form, and a test holds the two equal. The models can be read without this file.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

type Bands = list[tuple[int, int, int]]  # the first row, the row after the last, and the first column


def dropout(x: Tensor, p: float) -> Tensor:
    """`F.dropout(x, p)`. On a CPU, random numbers are most of its cost, so each one decides four entries."""
    if not x.is_cpu:
        return F.dropout(x, p)
    bits = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    kept = bits.view(torch.int16)[: x.numel()].view(x.shape).ge_(round((p - 0.5) * 2**16))
    return x * kept.to(x.dtype).mul_(1 / (1 - p))


def maximum(a: Tensor, b: Tensor) -> Tensor:
    """`torch.maximum(a, b)`, with a gradient that is several times cheaper."""
    return a + (b - a).relu()


def additive_scores(queries: Tensor, keys: Tensor, weight: Tensor) -> Tensor:
    """w . tanh(query + key) for each pair, (B, queries, keys), plus a constant that a softmax ignores."""
    # tanh(x) = 2 sigmoid(2x) - 1, and a sigmoid is several times quicker.
    return 2 * F.linear(((2 * keys)[:, None] + (2 * queries)[:, :, None]).sigmoid_(), weight)[..., 0]


def bands_over(needed: np.ndarray, rows: int, input_side: int) -> Bands:
    """Bands of rows that cover a square's `needed` upper triangle; none, if they would save nothing."""
    side = len(needed)
    bands = [(top, min(top + rows, side), int(needed[top].argmax())) for top in range(0, side, rows)]
    # One whole convolution skips its padding, which can save more than the bands do.
    cells = sum((bottom - top) * (side - left) for top, bottom, left in bands)
    return bands if cells < min(side, input_side) ** 2 else []


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, padding: int, bands: Bands) -> Tensor:
    """`F.conv2d(x, weight, bias, padding=padding)` within any `bands`, and zero to their left."""
    weight = weight.to(x.dtype, memory_format=torch.channels_last)  # once, and not for each band
    if not bands:
        return F.conv2d(x, weight, bias, padding=padding)
    x, reach = F.pad(x, [padding] * 4), weight.shape[-1] - 1
    parts = [
        F.pad(F.conv2d(x[:, :, top : bottom + reach, left:], weight, bias), (left, 0))
        for top, bottom, left in bands
    ]
    return torch.cat(parts, dim=2)
