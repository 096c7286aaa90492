"""Where a model earns its score: R1@0.5 on groups of test queries, beside a blind baseline's."""

from itertools import pairwise
from typing import Any

import numpy as np

from vmrlib.data.annotations import Annotations
from vmrlib.metrics import MIN_VIDEOS, interval

POSITION_EDGES_PERCENT = (0, 20, 40, 60, 80, 100)
LENGTH_EDGES_PERCENT = (0, 10, 20, 30, 50, 100)


def masks(test: Annotations) -> dict[str, dict[str, np.ndarray]]:
    """Masks of the queries, by where the moment's centre falls in its video, and by its share of it."""
    return {
        "by_position": _binned(test, test.fractions.mean(axis=2), POSITION_EDGES_PERCENT),
        "by_length": _binned(test, np.diff(test.fractions)[..., 0], LENGTH_EDGES_PERCENT),
    }


def _binned(test: Annotations, fractions: np.ndarray, edges: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Each query is in one group. One with several windows has no one position or length, so stands apart."""
    usable = np.diff(test.fractions)[..., 0] > 0
    windows = usable.sum(axis=1)
    # Rounded, so that a value on an edge always goes to the bin above.
    bins = np.digitize(np.round(100 * fractions.sum(axis=1, where=usable), 6), edges[1:-1])
    names = [f"{low}-{high}%" for low, high in pairwise(edges)]
    groups = {name: (windows == 1) & (bins == number) for number, name in enumerate(names)}
    return groups | {"several moments": windows > 1, "no valid moment": windows == 0}


def compare(
    model: np.ndarray, blind: np.ndarray, video: np.ndarray, groups: dict[str, np.ndarray]
) -> dict[str, dict[str, Any]]:
    """For each group that has queries, both mean scores and their paired difference with its interval."""
    groups = {name: rows for name, rows in groups.items() if rows.any()}
    leads = np.column_stack([np.where(rows, model - blind, np.nan) for rows in groups.values()])
    bounds = np.transpose(interval(leads, video)).tolist()
    return {
        name: {
            "queries": int(rows.sum()),
            "model": float(model[rows].mean()),
            "blind": float(blind[rows].mean()),
            "margin": float((model - blind)[rows].mean()),
            "interval": low_high if len(set(video[rows])) >= MIN_VIDEOS else None,
        }
        for (name, rows), low_high in zip(groups.items(), bounds, strict=True)
    }
