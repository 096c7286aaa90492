"""From tidy scores to a table: means, intervals, paired gains, and words for them.

Every frame here is indexed by factors. An *estimate* has a value in its first column, then `low` and `high`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from vmrlib.errors import VmrlibError
from vmrlib.metrics import HEADLINE_METRICS, interval
from vmrlib.report.scores import index_of, labels

R1 = "R1@0.5"
INTERVAL = "Intervals are at 95%, over test videos and, if there are several, over seeds; gains are paired."
METHOD = f"Scores are in per cent, averaged over seeds, at the epoch of best validation mIoU. {INTERVAL}"


def summary(scores: pd.DataFrame, metrics: Sequence[str] = HEADLINE_METRICS, main: str = R1) -> pd.DataFrame:
    """Each metric's mean over queries and seeds, with an interval beside the `main` one."""
    found: dict[tuple, dict[str, Any]] = {}
    for key, seeds in _by_seed(scores).items():
        row = found[key] = {}
        for metric in metrics:
            values = [seed[metric] for seed in seeds.values()]
            row |= _estimate(values, metric) if metric == main else {metric: np.mean(values)}
    columns = [name for metric in metrics for name in [metric, *["low", "high"] * (metric == main)]]
    return _frame(found, scores, columns).clip(0, 100)


def means(scores: pd.DataFrame, metrics: Sequence[str] = (R1,)) -> pd.DataFrame:
    """`summary` with no interval."""
    return summary(scores, metrics, main="")


def gain(
    scores: pd.DataFrame, over: Mapping[str, Any], metric: str = R1, published: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Each row less its rival: the row with the labels in `over`, and otherwise the same ones.

    The two are paired by query, on the seeds that both have. Rows with no rival are left out.
    Given `published` scores, a last column has the same difference between those.
    """
    names, cells = scores.index.names, _by_seed(scores)
    if unknown := [name for name in over if name not in names]:
        raise VmrlibError(f"There is no factor {unknown[0]!r}; these scores have {list(names)}.")
    found, rivals = {}, []
    for key, own in cells.items():
        rival = tuple(over.get(str(name), label) for name, label in zip(names, key, strict=True))
        if rival == key or rival not in cells:
            continue
        pairs = [(own[seed][metric], theirs[metric]) for seed, theirs in cells[rival].items() if seed in own]
        if not pairs or not all(a.index.equals(b.index) for a, b in pairs):
            raise VmrlibError(f"{key} and {rival} cannot be paired: they need the same queries and a seed.")
        found[key] = _estimate([a - b.to_numpy() for a, b in pairs], metric)
        rivals.append(rival)
    gains = _frame(found, scores, [metric, "low", "high"])
    if published is not None:
        ours, theirs = (look_up(published, keys)[metric] for keys in (gains.index, index_of(rivals, names)))
        gains["published"] = ours - theirs.to_numpy()
    return gains


def average(scores: pd.DataFrame, over: str | Sequence[str]) -> pd.DataFrame:
    """Tidy scores with these factors averaged away, query by query, so that gains can still be paired."""
    kept, shared = scores.droplevel(over), ["seed", "query", "video"]
    return kept.groupby([*kept.index.names, *shared], sort=False).mean().reset_index(shared)


def _by_seed(scores: pd.DataFrame) -> dict[tuple, dict[int, pd.DataFrame]]:
    cells: dict[tuple, dict[int, pd.DataFrame]] = {}
    for (*key, seed), part in scores.groupby([*scores.index.names, "seed"], sort=False):
        cells.setdefault(tuple(key), {})[seed] = part.set_index("video")
    return cells


def _estimate(seeds: Sequence[pd.Series], name: str) -> dict[str, float]:
    """The mean over seeds. A bootstrap over videos and Student's interval over seeds add in quadrature."""
    per_query = np.mean(seeds, axis=0)
    mean, (low, high) = per_query.mean(), interval(per_query, seeds[0].index)
    if len(seeds) == 1:
        return {name: mean, "low": low, "high": high}
    deviation = np.std([seed.mean() for seed in seeds], ddof=1)
    luck = stdtrit(len(seeds) - 1, 0.975) * deviation / len(seeds) ** 0.5
    below, above = np.hypot([mean - low, high - mean], luck)
    return {name: mean, "low": mean - below, "high": mean + above, "seed sd": deviation}


def _frame(found: Mapping[tuple, Any], scores: pd.DataFrame, columns_if_empty: list[str]) -> pd.DataFrame:
    index = index_of(list(found), scores.index.names)
    return pd.DataFrame(list(found.values()), index, None if found else columns_if_empty, float)


def rows(frame: pd.DataFrame, factor: str, label: Any) -> pd.DataFrame:
    """The rows with this label, less that factor. Unlike `xs`, it can find none."""
    return frame[frame.index.get_level_values(factor) == label].droplevel(factor)


def each(frame: pd.DataFrame, factor: str) -> dict[Any, pd.DataFrame]:
    """The `rows` of each of a factor's labels, in order."""
    return {label: rows(frame, factor, label) for label in frame.index.unique(factor)}


def look_up(frame: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
    """For each row of `index`, the frame's row with the same labels, or an empty one."""
    wanted = index.to_frame()[frame.index.names].itertuples(index=False, name=None)
    return frame.reindex(index_of(list(wanted), frame.index.names)).set_axis(index)


def table(parts: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Frames side by side under their titles, less any empty column.

    The first gives the rows, which are gathered by their leading labels. The rest are looked up.
    """
    index = next(iter(parts.values())).index
    first_seen: dict[tuple, int] = {}
    ranks = [
        [first_seen.setdefault(key[: depth + 1], len(first_seen)) for depth in range(len(key))]
        for key in map(labels, index)
    ]
    index = index[sorted(range(len(index)), key=ranks.__getitem__)]
    joined = pd.concat({title: look_up(part, index) for title, part in parts.items()}, axis=1)
    return joined.dropna(axis=1, how="all")


def in_words(estimate: pd.Series) -> str:
    """One gain and its interval."""
    return f"{estimate.iloc[0]:+z.1f} points ({estimate['low']:+.1f} to {estimate['high']:+.1f})"


def tally(gains: pd.DataFrame) -> str:
    """How many gains have an interval above zero, below it, or across it."""
    gains = gains.dropna(subset="low")
    if gains.empty:
        return "not measured on these data sets"
    above, below, values = (gains["low"] > 0).sum(), (gains["high"] < 0).sum(), gains.iloc[:, 0]
    counts = {"higher": above, "lower": below, "not told apart": len(gains) - above - below}
    if len(gains) == 1:
        return f"{max(counts, key=counts.__getitem__)}, at {in_words(gains.iloc[0])}"
    *others, last = (f"{outcome} in {count}" for outcome, count in counts.items() if count)
    listed = f"{', '.join(others)} and {last}" if others else last
    return f"{listed} of {len(gains)} comparisons (from {values.min():+.1f} to {values.max():+.1f} points)"
