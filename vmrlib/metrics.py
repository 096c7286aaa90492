"""Scores for each query, in per cent, and intervals for their means. docs/metrics.md gives the rules."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from vmrlib.spans import iou, is_hit

THRESHOLDS = (0.3, 0.5, 0.7)
IOP_THRESHOLDS = (0.3, 0.5)
HEADLINE_METRICS = ("R1@0.3", "R1@0.5", "R1@0.7", "mIoU")
MIN_VIDEOS = 20  # with fewer, intervals over videos come out too narrow to draw conclusions from
MAP_THRESHOLDS = np.arange(50, 100, 5) / 100
MAX_RANK = 10  # no metric looks further down a ranking
LENGTH_BUCKETS_S = {"short": (0, 10), "middle": (10, 30), "long": (30, np.inf)}
_BLOCK_CELLS = 2**20  # work is done in blocks of about this size, which bounds memory
VOTES_NEEDED = 3

# A query's several windows are each a right answer, or one annotator's vote each (DiDeMo), or the parts
# of one answer (UniTime).
type Rule = Literal["best", "votes", "union"]


def per_query(
    predicted_s: ArrayLike,
    truth_s: ArrayLike,
    duration_s: ArrayLike,
    confidence: ArrayLike | None = None,
    *,
    strict: bool = False,
    clip_truth: bool = True,
    thresholds: Sequence[float] = THRESHOLDS,
    length_buckets: bool = False,
    ranks: Sequence[int] = (1, 5),
    iop: bool = False,
    rule: Rule = "best",
) -> dict[str, np.ndarray]:
    """Each metric's value for each query (n,), in per cent; the reported score is its mean.

    `predicted_s` is (n, K, 2), best first, and `truth_s` is (n, W, 2). Both are padded with NaN, and
    (n, 2) stands for one span a query. R5, dR5 and mAP are given if K > 1 or there is a `confidence`
    (n, K), which orders the spans for mAP alone. `length_buckets` adds mAP-short, -middle and -long,
    which are NaN for a query with no true window of that length. `iop` adds the first span's overlap
    as a share of its own length.
    """
    duration = np.asarray(duration_s, dtype=float)[:, None, None]
    predicted, truth = (_one_row_a_query(spans, len(duration)) for spans in (predicted_s, truth_s))
    predicted = predicted[:, :MAX_RANK]
    ranked = rule != "union" and (predicted.shape[1] > 1 or confidence is not None)
    if rule == "union" and confidence is not None:  # scored spans are a ranking, and not parts
        predicted, confidence = predicted[:, :1], None
    if clip_truth:
        truth = np.clip(truth, 0, duration)
    # Equal confidences keep the listed order.
    sureness = np.zeros(predicted.shape[:2]) if confidence is None else np.asarray(confidence, dtype=float)
    sureness = np.where(np.isnan(predicted[..., 0]), -np.inf, sureness[:, :MAX_RANK])
    order = np.argsort(-sureness, axis=1, kind="stable")

    def score(rows: slice) -> dict[str, np.ndarray]:
        overlap = iou(predicted[rows, :, None], truth[rows, None])  # (n, K, W)
        nearest = np.take_along_axis(truth[rows], overlap.argmax(axis=2)[..., None], axis=1)
        discount = np.clip(1 - np.abs(predicted[rows] - nearest) / duration[rows], 0, 1).prod(axis=2)
        best = overlap.max(axis=2)
        if rule == "votes":
            best = np.sort(overlap, axis=2)[..., -VOTES_NEEDED:].mean(axis=2)
        elif rule == "union":
            best = _union_iou(predicted[rows], truth[rows])[:, None]
        hits = {threshold: is_hit(best, threshold, strict) for threshold in thresholds}
        scores = {
            f"{name}{rank}@{threshold:g}": np.where(hit, worth, 0)[:, :rank].max(axis=1)
            for rank in (ranks if ranked else (1,))
            for name, worth in (("R", 1.0), ("dR", discount))
            for threshold, hit in hits.items()
        }
        scores["mIoU"] = best[:, 0]
        if iop:
            share = _iop(predicted[rows, :1], truth[rows]).max(axis=1)
            scores |= {f"IoP@{m:g}": is_hit(share, m, strict) for m in IOP_THRESHOLDS} | {"mIoP": share}
        if rule == "votes":
            scores["Rank@1"] = is_hit(best[:, 0], 1)
        elif ranked:
            overlap = np.take_along_axis(overlap, order[rows, :, None], axis=1)
            length_s = (truth[rows, :, 1] - truth[rows, :, 0]).round(9)
            precision = average_precision(overlap, ~np.isnan(length_s), strict)
            scores |= {"mAP": precision.mean(1), "mAP@0.5": precision[:, 0], "mAP@0.75": precision[:, 5]}
            for name, (low_s, high_s) in LENGTH_BUCKETS_S.items() if length_buckets else ():
                counted = (low_s < length_s) & (length_s <= high_s)
                within = average_precision(overlap, counted, strict).mean(axis=1)
                scores[f"mAP-{name}"] = np.where(counted.any(axis=1), within, np.nan)
        return scores

    step = max(1, _BLOCK_CELLS // (predicted.shape[1] * truth.shape[1]))
    blocks = [score(slice(first, first + step)) for first in range(0, max(1, len(truth)), step)]
    return {name: 100.0 * np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def _iop(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Overlap over the predicted length, broadcast. As in NExT-GQA, a point inside the window scores 1."""
    overlap = np.minimum(predicted[..., 1], truth[..., 1]) - np.maximum(predicted[..., 0], truth[..., 0])
    length = predicted[..., 1] - predicted[..., 0]
    return np.divide(overlap, length, out=1.0 * ((overlap == 0) & (length == 0)), where=overlap > 0)


def _union_iou(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The IoU of all that a query's spans (n, K, 2) cover with all that its windows (n, W, 2) do: (n,)."""

    def covered(spans: np.ndarray) -> np.ndarray:
        spans = np.where(spans[..., 1:] > spans[..., :1], spans, 0)
        start, end = np.sort(spans[..., 0]), np.sort(spans[..., 1])
        return end[:, -1] - start[:, 0] - np.maximum(start[:, 1:] - end[:, :-1], 0).sum(axis=1)

    union = covered(np.concatenate([predicted, truth], axis=1))
    overlap = covered(predicted) + covered(truth) - union
    return np.divide(overlap, union, out=np.zeros_like(union), where=overlap > 0)


def _one_row_a_query(spans: ArrayLike, queries: int) -> np.ndarray:
    array = np.asarray(spans, dtype=float)
    if array.ndim not in (2, 3) or array.shape[-1] != 2 or len(array) != queries:
        raise ValueError(f"expected spans of shape ({queries}, 2) or ({queries}, K, 2), got {array.shape}")
    return array[:, None] if array.ndim == 2 else array


def average_precision(overlap: np.ndarray, counted: np.ndarray, strict: bool = False) -> np.ndarray:
    """Interpolated AP at each of `MAP_THRESHOLDS`, as a fraction: (n, 10).

    `overlap` (n, K, W) is each prediction's IoU with each true window, most confident first, and `counted`
    (n, W) picks the windows to find. A prediction takes the best window that no earlier one has taken.
    """
    queries, ranks, _ = overlap.shape
    found = np.zeros((ranks, queries, len(MAP_THRESHOLDS)), dtype=bool)
    taken = np.repeat(~counted[:, None], len(MAP_THRESHOLDS), axis=1)  # (n, 10, W)
    # Most predictions are near no window, so only the others are matched.
    near = (is_hit(overlap, MAP_THRESHOLDS[0], strict) & counted[:, None]).any(axis=2)
    for rank in range(ranks):
        rows = np.flatnonzero(near[:, rank])
        free = np.where(taken[rows], 0, overlap[rows, rank, None])
        window = free.argmax(axis=2)
        hit = is_hit(np.take_along_axis(free, window[..., None], 2)[..., 0], MAP_THRESHOLDS, strict)
        found[rank, rows] = hit
        taken[rows[:, None], np.arange(len(MAP_THRESHOLDS)), window] |= hit
    precision = found.cumsum(axis=0) / np.arange(1, ranks + 1)[:, None, None]
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return (envelope * found).sum(axis=0) / np.maximum(counted.sum(axis=1, keepdims=True), 1)


def interval(
    values: ArrayLike,
    videos: ArrayLike,
    *,
    per: ArrayLike = 1,
    seed: int = 0,
    resamples: int = 1000,
    level: float = 0.95,
) -> tuple[Any, Any]:
    """A percentile bootstrap interval for the mean over queries, resampling whole videos.

    `values` (n,) gives two floats, and (n, m) two arrays (m,). NaN values are left out. For a paired
    comparison, pass the difference between two methods' values. With `per` (n,), it is the interval
    of the ratio of two means.
    """
    table, names = np.asarray(values, dtype=float), np.asarray(videos).tolist()
    if not names or len(table) != len(names):
        raise ValueError(f"need a video for each of at least one value, got {len(names)} for {len(table)}")
    number_of = {name: number for number, name in enumerate(sorted(set(names)))}
    video_of_row = np.array([number_of[name] for name in names])
    columns = table.reshape(len(table), -1).T
    known = ~np.isnan(columns)
    totals = np.stack(
        [np.bincount(video_of_row, c) for c in (*np.where(known, columns, 0), *known * np.asarray(per))],
        axis=1,
    )

    step = max(1, _BLOCK_CELLS // len(totals))
    drawn = [
        _draw_counts(len(totals), min(step, resamples - first), seed, first).astype(float) @ totals
        for first in range(0, resamples, step)
    ]
    sums, counts = np.split(np.concatenate(drawn).T, 2)
    # A resample can lack every query that a sparse column is defined for.
    means = [total[count > 0] / count[count > 0] for total, count in zip(sums, counts, strict=True)]
    tails = [(1 - level) / 2, (1 + level) / 2]
    low, high = np.array([np.quantile(mean, tails) if len(mean) else [np.nan] * 2 for mean in means]).T
    return (float(low[0]), float(high[0])) if table.ndim == 1 else (low, high)


@lru_cache(maxsize=64)
def _draw_counts(videos: int, resamples: int, seed: int, first: int) -> np.ndarray:
    """How often each resample draws each video. Cached, since every cell of a table needs the same draws."""
    picks = np.random.default_rng([seed, first]).integers(videos, size=(resamples, videos))
    return np.array([np.bincount(row, minlength=videos) for row in picks], dtype=np.uint8)
