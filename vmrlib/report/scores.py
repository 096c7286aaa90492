"""From runs to table cells: means over seeds, intervals, paired gains, and words for them."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from vmrlib.bias import blind
from vmrlib.metrics import HEADLINE_METRICS, interval
from vmrlib.runs.corpus import Corpus
from vmrlib.runs.prediction import Answers
from vmrlib.runs.result import Result, score
from vmrlib.runs.run import View

HEADLINE = "R1@0.5"
BLIND = "text (blind)"
INTERVAL = "Intervals are at 95%, over test videos and, if there are several, over seeds; gains are paired."
METHOD = f"Scores are in per cent, averaged over seeds, at the epoch of best validation mIoU. {INTERVAL}"

Group = Sequence[Result]  # one run for each seed
Scores = list[pd.DataFrame]  # for each seed, one row a query
Row = dict[tuple[str, str], float]


def reversed_view(result: Result, split: str = "test") -> View:
    """The split reversed by this model's own density or, for a second stage, by its base's."""
    return View(split, result.run.select_on[-1] if result.run.base else result.redis())


def answers(group: Group, test: str | View = "original") -> list[Answers]:
    """Each seed's answers on a view, the `original` or `reversed` test split, or their union `redis`."""
    if isinstance(test, View):
        return [result.answers(test) for result in group]
    original = [View("test")] * (test != "reversed")
    return [
        result.answers(*original, *([reversed_view(result)] if test != "original" else []))
        for result in group
    ]


def scores(group: Group, test: str | View = "original") -> Scores:
    return [score(part) for part in answers(group, test)]


def averaged(groups: Sequence[Scores]) -> Scores:
    """Several groups' scores on the same queries, averaged query by query for each seed."""
    return [seed[0] * 0 + np.mean(seed, axis=0) for seed in zip(*groups, strict=True)]


@lru_cache(maxsize=16)
def _text_fractions(corpus: Corpus, split: str) -> np.ndarray:
    return blind.text(corpus.splits["train"], corpus.splits[split]) / corpus.splits[split].duration_s[:, None]


def blind_scores(group: Group, test: str | View = "original", baseline: str = "text") -> Scores:
    """A blind baseline on the queries that the group is tested on, fitted on its unedited training split."""
    corpus, results = group[0].run.corpus, []
    for truth in (part.truth for part in answers(group, test)):
        if baseline == "text":
            fractions = _text_fractions(corpus, test.split if isinstance(test, View) else "test")
            spans_s = np.resize(fractions, (len(truth), 2)) * truth.duration_s[:, None]
        else:
            spans_s = blind.prior(truth if baseline == blind.ORACLE else corpus.splits["train"], truth)
        results.append(score(Answers(truth, spans_s[:, None], np.ones((len(truth), 1)))))
    return results


def estimate(values: Sequence[pd.Series], name: str) -> dict[str, float]:
    """The mean over seeds. A bootstrap over videos and Student's interval over seeds add in quadrature."""
    per_query, seeds = np.mean(values, axis=0), len(values)
    mean, (low, high) = per_query.mean(), interval(per_query, values[0].index)
    if seeds == 1:
        return {name: mean, "low": low, "high": high}
    deviation = np.std([seed.mean() for seed in values], ddof=1)
    luck = stdtrit(seeds - 1, 0.975) * deviation / seeds**0.5
    below, above = np.hypot([mean - low, high - mean], luck)
    return {name: mean, "low": mean - below, "high": mean + above, "seed sd": deviation}


def summary(
    seeds: Scores, title: str = "ours", metrics: Sequence[str] = HEADLINE_METRICS, main: str = HEADLINE
) -> Row:
    """Each metric's mean, with an interval beside the main one."""
    row: dict[str, float] = {}
    for metric in metrics:
        values = [seed[metric] for seed in seeds]
        row |= estimate(values, metric) if metric == main else {metric: float(np.mean(values))}
    return under(title, {name: np.clip(value, 0, 100) for name, value in row.items()})


def gain(seeds: Scores, against: Scores, title: str = "gain", metric: str = HEADLINE) -> Row:
    """The paired difference, over the seeds that both have."""
    differences = [a[metric] - b[metric].to_numpy() for a, b in zip(seeds, against, strict=False)]
    return under(title, estimate(differences, metric))


def paired(group: Group, against: Group) -> pd.Series:
    """One gain in R1@0.5 on the main test split, with its interval."""
    return pd.Series(gain(scores(group), scores(against)))["gain"]


def under(title: str, cells: Mapping[str, float]) -> Row:
    return {(title, name): value for name, value in cells.items()}


def table(rows: Mapping[Any, Row], *index_names: str) -> pd.DataFrame:
    """Rows as a frame with two levels of columns. Empty columns go, and published ones come last."""
    frame = pd.DataFrame(list(rows.values())).dropna(axis=1, how="all")
    titles = sorted(
        dict.fromkeys(title for title, _ in frame.columns), key=lambda title: title == "published"
    )
    columns = sorted(frame.columns, key=lambda column: titles.index(column[0]))
    index = pd.Index(list(rows)).set_names(list(index_names))
    return frame[columns].set_axis(pd.MultiIndex.from_tuples(columns), axis=1).set_axis(index)


def quoted(frame: pd.DataFrame) -> list[str]:
    """The label to add to `rests_on` if the table quotes a paper."""
    return ["published"] * any("published" in str(label) for label in [*frame.columns, *frame.index])


def in_words(cells: pd.Series) -> str:
    """A gain and its interval, from the cells under one title."""
    return f"{cells.iloc[0]:+z.1f} points ({cells['low']:+.1f} to {cells['high']:+.1f})"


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
