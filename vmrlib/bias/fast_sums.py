"""The two sums in density.py, arranged for speed. Read the plain forms there first."""

import numpy as np

from vmrlib.spans import grid_cells

_MAX_TABLE_CELLS = 2**15


def gaussians(spans: np.ndarray, shares: np.ndarray, h: float, steps: int) -> np.ndarray:
    """The sum of share * exp(-|x - span|^2 / 2h^2) over the spans, at each x in `grid_spans(steps)`."""
    nodes, node_h, spread = _nodes(spans, np.linspace(0, 1, steps + 1), h)
    total = np.zeros((len(nodes), len(nodes)))
    cuts = range(1024, len(spans), 1024)  # blocks this small stay in the processor's cache
    for block, share in zip(np.split(spans, cuts), np.split(shares.astype(np.float32), cuts), strict=True):
        # The kernel is a bell over starts times a bell over ends, so the sum is a matrix product.
        total += (share * _bells(block[:, 0], nodes, node_h)) @ _bells(block[:, 1], nodes, node_h).T
    return (spread @ total @ spread.T)[*grid_cells(steps).T]


def _nodes(spans: np.ndarray, ticks: np.ndarray, h: float) -> tuple[np.ndarray, float, np.ndarray]:
    """Where to sum the bells, how wide they are there, and the matrix that carries the sums to the ticks.

    A bell is the convolution of two narrower ones, which nodes h / 2 apart give to single precision.
    """
    nodes = np.arange(min(spans.min(), 0) - 3 * h, max(spans.max(), 1) + 3 * h, h / 2)
    if len(nodes) >= len(ticks):
        return ticks, h, np.eye(len(ticks))
    return nodes, h / np.sqrt(2), np.exp(-np.square((ticks[:, None] - nodes) / h)) / np.sqrt(2 * np.pi)


def _bells(centres: np.ndarray, ticks: np.ndarray, h: float) -> np.ndarray:
    """exp(-(tick - centre)^2 / 2h^2), as (ticks, centres). In place, for speed."""
    bells = np.subtract.outer(*((times / (h * np.sqrt(2))).astype(np.float32) for times in (ticks, centres)))
    # Tails stop well below the floor: left to underflow, they slow the product down many times.
    np.clip(bells, -6.2, 6.2, out=bells)
    return np.exp(np.negative(np.square(bells, out=bells), out=bells), out=bells)


def summed_iou(spans: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each span's IoU with all the others, summed, without the table of every pair.

    Once we know which of two spans starts first and which ends first, their IoU is a function of one span's
    start times a function of its end. The sum is then four matrix products over distinct starts and ends,
    of which a grid has few.
    """
    usable = spans[:, 1] > spans[:, 0]
    (a, start_of), (b, end_of) = (np.unique(times, return_inverse=True) for times in spans[usable].T)
    if len(a) * len(b) > _MAX_TABLE_CELLS:
        return np.concatenate([summed_iou(half, others) for half in np.array_split(spans, 2)])
    others = others[others[:, 1] > others[:, 0]]
    around, inside, crossing = np.zeros((3, len(a), len(b)))
    for block in np.split(others, range(256, len(others), 256)):
        s, e = block.T
        # Each block's products are in single precision, and the blocks are summed in double.
        starts_first, ends_last = (s <= a[:, None]).astype("f4"), (e >= b[:, None]).astype("f4")
        starts_last, ends_first, lengths = 1 - starts_first, 1 - ends_last, (e - s).astype("f4")
        start_to_e, s_to_end = (gap.astype("f4").clip(0, np.inf) for gap in (e - a[:, None], b[:, None] - s))
        around += (starts_first / lengths) @ ends_last.T
        inside += (starts_last * lengths) @ ends_first.T
        # A masked-out term can be 0 / 0, so the mask's complement is added below the line.
        crossing += (starts_first * start_to_e) @ (ends_first / (s_to_end + ends_last)).T
        crossing += (starts_last / (start_to_e + starts_first)) @ (ends_last * s_to_end).T
    cell, length = (start_of, end_of), b[end_of] - a[start_of]
    sums = np.zeros(len(spans))
    sums[usable] = around[cell] * length + inside[cell] / length + crossing[cell]
    return sums
