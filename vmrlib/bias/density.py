"""Where spans fall: kernel densities over the grid of (start, end) pairs. Kong et al., eq. 1, 2, 7 and 8."""

from collections.abc import Iterator
from math import isqrt

import numpy as np

from vmrlib.bias import fast_sums
from vmrlib.errors import VmrlibError
from vmrlib.spans import GRID_STEPS, grid_cells, grid_spans, iou

DENSITY_FLOOR = 1e-10
# Half a cell of the usual grid: identical spans have no variance, and still need a kernel.
MIN_BANDWIDTH_FRACTION = 0.5 / GRID_STEPS


def blocks(count: int, rows: int = 1024) -> Iterator[slice]:
    """Slices that cover `count` rows, small enough for the work on each to stay in the processor's cache."""
    return (slice(first, first + rows) for first in range(0, count, rows))


def bandwidth(spans: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Silverman's rule in two dimensions, n^(-1/6) sigma, with sigma^2 the mean of the two variances."""
    mean = np.average(spans, axis=0, weights=weights)
    variance = np.average((spans - mean) ** 2, axis=0, weights=weights).mean()
    return float(len(spans) ** (-1 / 6) * np.sqrt(variance))


def density(
    spans: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    steps: int = GRID_STEPS,
    bandwidth_scale: float = 1.0,
    plain: bool = False,
) -> np.ndarray:
    """Eq. 1, or with weights eq. 2: spans (n, 2) as fractions -> probability of each `grid_spans(steps)`."""
    weights = np.ones(len(spans)) if weights is None else weights
    if not (weights.sum() > 0 and np.isfinite(spans).all()):
        raise VmrlibError(
            "A density needs at least one span with weight, and no NaN: drop empty spans first."
        )
    h = max(bandwidth_scale * bandwidth(spans, weights), MIN_BANDWIDTH_FRACTION)
    shares = weights / weights.mean()
    if plain:
        x = grid_spans(steps)
        total = np.zeros(len(x))
        for x_i, share in zip(spans, shares, strict=True):
            total += share * np.exp(-np.sum((x - x_i) ** 2, axis=1) / (2 * h**2))
    else:
        total = fast_sums.gaussians(spans, shares, h, steps)  # the same sum, arranged for speed
    return as_probabilities(total / (len(spans) * 2 * np.pi * h**2))


def as_probabilities(heights: np.ndarray) -> np.ndarray:
    """Floor a density, so that its logarithm is finite, and make it sum to one."""
    floored = np.maximum(heights, DENSITY_FLOOR)
    return floored / floored.sum()


def as_square(probabilities: np.ndarray) -> np.ndarray:
    """A density over `grid_spans` as a table by start and end, with NaN where there is no span."""
    steps = isqrt(2 * len(probabilities))
    square = np.full((steps + 1, steps + 1), np.nan)
    square[*grid_cells(steps).T] = probabilities
    return square


def summed_iou(spans: np.ndarray, others: np.ndarray, *, plain: bool = False) -> np.ndarray:
    """Each span's IoU with all the others, summed: E_i of eq. 2 and w_ij of eq. 8. (n, 2), (m, 2) -> (n,).

    Empty, reversed and NaN spans score 0.
    """
    if plain:
        return np.array([iou(span, others).sum() for span in spans])
    return fast_sums.summed_iou(spans, others)
