"""How much of a model's score it loses without the right video.

Each query is scored twice: with the model's own answer, and with its answer to the same sentence on another
video of nearly the same length. That second answer comes from a rerun on the wrong-video test (the
*control*), or from a query that repeats the sentence (a *twin*).
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse, special

from vmrlib.bias.wrong_video import length_gap
from vmrlib.data.annotations import Annotations
from vmrlib.data.predictions import Predictions
from vmrlib.data.text import tokenize
from vmrlib.metrics import MIN_VIDEOS, per_query

METRIC = "R1@0.5"
TWIN_GAP, FAR_TWIN_GAP = 0.1, 0.3  # between two videos' lengths, as a share of the shorter
MAX_TWINS = 8  # for one query: the nearest in length
# Twins are the commoner sentences, and a handful of them would not speak for the split.
MIN_TWIN_QUERIES, MIN_TWIN_SHARE = 50, 0.05


@dataclass(frozen=True)
class VideoShare:
    """R1@0.5 in per cent, on the `queries` that have an answer from another video."""

    source: str  # "control" or "twins"
    queries: int
    own: float
    other_video: float
    interval: tuple[float, float] | None  # 95%, of `lost`; None with too few videos

    @property
    def lost(self) -> float:
        return self.own - self.other_video

    @property
    def shown(self) -> bool:
        """Whether the whole interval says that the model uses the video."""
        return self.interval is not None and self.interval[0] > 0

    def as_dict(self) -> dict[str, Any]:
        return {
            "from": self.source,
            "queries": self.queries,
            "own": self.own,
            "other_video": self.other_video,
            "lost": self.lost,
            "interval": self.interval and list(self.interval),
        }


def spans_of(predictions: Predictions) -> np.ndarray:
    return np.reshape(predictions.spans_s, (len(predictions.spans_s), -1, 2))


def from_control(test: Annotations, own_s: np.ndarray, wrong: Annotations, other_s: np.ndarray) -> VideoShare:
    """From a model's spans (n, K, 2) on `test`, and on `wrong`: the same queries on other videos."""
    return _share("control", test, own_s, np.arange(len(test)), wrong, other_s)


def from_twins(test: Annotations, own_s: np.ndarray) -> VideoShare | None:
    """From a model's spans (n, K, 2) alone. None if too few queries have a twin."""
    near, far = twins(test)
    if len(np.unique(near[0])) < max(MIN_TWIN_QUERIES, MIN_TWIN_SHARE * len(test)):
        return None

    def measured(pairs: np.ndarray) -> tuple[VideoShare, float]:
        rows, twin = pairs
        gap = length_gap(test.duration_s[rows], test.duration_s[twin])
        mean_gap = float(np.average(gap, weights=1 / np.bincount(rows)[rows]))
        return _share("twins", test, own_s, rows, test[twin], own_s[twin]), mean_gap

    found, gap = measured(near)
    if not found.interval:
        return None
    if far.shape[1] < MIN_TWIN_QUERIES:
        return found
    # A blind model may still read something from a small gap in length. Far twins show how fast the loss
    # grows with the gap, and the interval reaches down to what would be left at none.
    distant, far_gap = measured(far)
    from_length = max(0, distant.lost - found.lost) * gap / (far_gap - gap)
    # Where the growth is beyond doubt, the estimate itself gives that much back.
    sure = distant.interval is not None and distant.interval[0] > found.lost > 0
    other_video = min(found.other_video + from_length, found.own) if sure else found.other_video
    low, high = found.interval
    return replace(found, other_video=other_video, interval=(low - from_length, high))


def twins(test: Annotations) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows (2, m), each both ways round, with one sentence on two videos.

    First come the twins proper, whose videos have nearly the same length, and then a pair a little further
    apart for each query that has one.
    """
    sentence, video = _numbers([" ".join(tokenize(query)) for query in test.query]), _numbers(test.source)
    place = 100 * sentence + np.log(test.duration_s)  # sorts by sentence, and then by length
    order = np.lexsort((video, place))
    near, far = np.log1p([TWIN_GAP, FAR_TWIN_GAP])

    def both_ways(pairs: np.ndarray, reach: float) -> np.ndarray:
        first, second = pairs = order[pairs[:, pairs[1] < len(test)]]
        pairs = pairs[:, (place[second] - place[first] <= reach) & (video[first] != video[second])]
        return np.hstack([pairs, pairs[::-1]])

    ranks = np.arange(len(test))
    neighbours = np.hstack([[ranks, ranks + step] for step in range(1, MAX_TWINS // 2 + 1)])
    beyond = np.stack([ranks, np.searchsorted(place[order], place[order] + near, side="right")])
    return both_ways(neighbours, near), both_ways(beyond, far)


def _share(
    source: str,
    test: Annotations,
    own_s: np.ndarray,
    rows: np.ndarray,
    other: Annotations,
    other_s: np.ndarray,
) -> VideoShare:
    """Query `rows[k]` of `test` is scored with `other_s[k]`, an answer on the video of `other[k]`."""
    asked = test[rows]
    answers = np.bincount(rows)[rows]  # a query with several twins still counts once
    own = _hits(own_s[rows], asked)
    # One blind model thinks in seconds and another in shares of the video, so both readings are tried.
    readings = other_s, other_s * (asked.duration_s / other.duration_s)[:, None, None]
    elsewhere = max((_hits(spans_s, asked) for spans_s in readings), key=lambda hit: (hit / answers).sum())
    own_mean, other_mean = (float(np.average(hit, weights=1 / answers)) for hit in (own, elsewhere))
    queries, videos = len(set(rows.tolist())), len(set(asked.source))
    if videos < MIN_VIDEOS:
        return VideoShare(source, queries, own_mean, other_mean, None)

    # What the total loses with a query's own video, and with a video that lent it an answer.
    lost = own_mean - other_mean
    query_mean = np.bincount(rows, elsewhere / answers)[rows]
    with_own = (own - query_mean - lost) / answers
    with_lender = np.where(answers > 1, (query_mean - elsewhere) / np.maximum(answers - 1, 1), with_own)
    owner, lender = _numbers([*asked.source, *other.source]).reshape(2, -1)
    # A handful of changed answers would understate the spread, so one more video is imagined to change.
    error = np.sqrt(_variance(owner, with_own, lender, with_lender) + (100 * queries / videos) ** 2) / queries
    reach = float(special.stdtrit(videos / 2 - 1, 0.975) * error)  # videos often lend to each other in twos
    return VideoShare(source, queries, own_mean, other_mean, (lost - reach, lost + reach))


def _variance(owner: np.ndarray, with_own: np.ndarray, lender: np.ndarray, with_lender: np.ndarray) -> float:
    """The variance of a total whose terms each rest on two videos.

    Resampling only the queries' own videos would take two queries that swap answers for independent.
    So each video is charged with all that depends on it, as in a jackknife, and what that counts twice,
    once for each video of a pair, is taken off (Fafchamps and Gubert's dyadic variance, 2007).
    """
    by_video = np.bincount(np.concatenate([owner, lender]), np.concatenate([with_own, with_lender]))
    by_pair = sparse.csr_array((with_lender, (np.minimum(owner, lender), np.maximum(owner, lender)))).data
    squares = by_video @ by_video
    return max(squares - by_pair @ by_pair, squares / 2)


def _hits(spans_s: np.ndarray, test: Annotations) -> np.ndarray:
    spans_s = spans_s if test.rule == "union" else spans_s[:, :1]
    return per_query(spans_s, test.windows_s, test.duration_s, thresholds=(0.5,), rule=test.rule)[METRIC]


def _numbers(names: Iterable[str]) -> np.ndarray:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names])
