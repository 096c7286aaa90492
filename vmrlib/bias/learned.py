"""Blind guesses that also know the video's duration, or the query's place among its video's queries."""

from dataclasses import replace

import numpy as np

from vmrlib.bias.blind import text
from vmrlib.data.annotations import Annotations
from vmrlib.metrics import HEADLINE_METRICS


def learned_guesses(
    train: Annotations, test: Annotations, val: Annotations | None = None
) -> dict[str, dict[str, np.ndarray]]:
    """`learned` and `ordered`: for each headline metric, one span a test query, (n, 2) in seconds."""
    return {
        name: dict.fromkeys(HEADLINE_METRICS, text(_told(train, ordered), _told(test, ordered)))
        for name, ordered in (("learned", False), ("ordered", True))
    }


def _told(split: Annotations, ordered: bool) -> Annotations:
    """Each query with its video's duration, and perhaps its place, added as words."""
    rows: dict[str, list[int]] = {}
    for row, video in enumerate(split.video):
        rows.setdefault(video, []).append(row)
    queries = split.query + [f" lasts{round(2 * np.log2(1 + duration))}" for duration in split.duration_s]
    for of_video in rows.values() if ordered else ():
        queries[of_video] += [f" place{place}of{len(of_video)}" for place in range(len(of_video))]
    return replace(split, query=queries)
