"""From finished runs to one tidy frame of scores. Its index holds an experiment's factors, by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pandas as pd

from vmrlib.bias import blind
from vmrlib.bias.ratio import bias_ratio
from vmrlib.errors import VmrlibError
from vmrlib.runs.corpus import Corpus
from vmrlib.runs.prediction import Answers
from vmrlib.runs.result import Result, score
from vmrlib.runs.run import View

BLIND, ORACLE = "text (blind)", "best fixed span (oracle)"
TRAIN, TEST = View("train"), View("test")

type Baseline = Literal["text", "prior", "best_fixed_span"]
type Groups = Mapping[Any, Sequence[Result]]  # a label, or a tuple of labels, to one result for each seed
type Tests = View | Sequence[View] | Mapping[Any, View | Sequence[View]]  # a list of views is pooled
type On = Tests | Callable[[Result], Tests]


def scores(groups: Groups, by: str | Sequence[str], on: On = TEST) -> pd.DataFrame:
    """A row for each run, test set and query, with its `seed`, `query` number, `video` and every metric.

    `on` is one test set, a dictionary of them, or a function that gives either for each result.
    `by` names the labels in the keys of `groups`, and then those in the keys of `on`.
    """

    def rows(result: Result, answers: Answers) -> pd.DataFrame:
        frame = score(answers).reset_index().rename_axis("query").reset_index()
        return frame.assign(seed=result.run.seed)

    return _measured(groups, by, on, rows)


def biases(groups: Groups, by: str | Sequence[str], on: On, train: On = TRAIN) -> pd.DataFrame:
    """Kong et al.'s eq. 1-6 from each model's `train` set to its test sets, averaged over seeds."""

    def row(result: Result, answers: Answers) -> pd.DataFrame:
        (views,) = _tests(result, train).values()
        unedited = list(views) == [TRAIN]
        seen = result.run.corpus.splits["train"] if unedited else result.answers(*views).truth
        ratio = bias_ratio(seen.moments, answers.truth.moments, result.run.model.head().candidates())
        return pd.DataFrame([ratio.as_dict()]).rename(columns=lambda name: name.replace("_", " "))

    found = _measured(groups, by, on, row)
    return found.groupby(found.index.names, sort=False).mean()


def costs(groups: Groups, by: Sequence[str]) -> pd.DataFrame:
    """How often each group's training sends a query through an encoder."""
    passes = pd.Series({key: group[0].run.encoder_passes for key, group in groups.items()})
    return passes.rename_axis(by).to_frame("encoder passes")


def _tests(result: Result, on: On) -> dict[tuple, Sequence[View]]:
    tests = on(result) if callable(on) else on
    named = tests if isinstance(tests, Mapping) else {(): tests}
    return {labels(key): [test] if isinstance(test, View) else test for key, test in named.items()}


def _measured(
    groups: Groups, by: str | Sequence[str], on: On, measure: Callable[[Result, Answers], pd.DataFrame]
) -> pd.DataFrame:
    names, keys, parts = [by] if isinstance(by, str) else list(by), [], []
    for key, group in groups.items():
        for result in group:
            for test, views in _tests(result, on).items():
                keys.append(labels(key) + test)
                if len(keys[-1]) != len(names):
                    raise VmrlibError(f"`by` names {names}, but a row has the labels {list(keys[-1])}.")
                parts.append(measure(result, result.answers(*views)))
    index = index_of(keys, names).repeat(np.array([len(part) for part in parts], int))
    return pd.concat(parts).set_axis(index) if parts else pd.DataFrame({"seed": []}, index)


def labels(key: Any) -> tuple:
    return key if isinstance(key, tuple) else (key,)


def index_of(keys: Sequence[tuple], names: Sequence[Any]) -> pd.Index:
    index = pd.MultiIndex.from_tuples(keys, names=names)
    return index if len(names) > 1 else index.get_level_values(0)


@dataclass(frozen=True, eq=False)
class Guesser(Result):
    """A blind baseline in a result's place: it meets the same test sets, and never sees a video."""

    result: Result
    baseline: Baseline
    fitted_on: View | None

    @property
    def prediction_density(self) -> np.ndarray:
        return self.result.prediction_density  # so that ReDis reverses the model's habits, and not ours

    def answers(self, *views: View) -> Answers:
        corpus, truth = self.run.corpus, self.result.answers(*views).truth
        train = self.result.answers(self.fitted_on).truth if self.fitted_on else corpus.splits["train"]
        if self.baseline != "text":
            spans_s = blind.prior(truth if self.baseline == blind.ORACLE else train, truth)
        elif self.fitted_on:
            spans_s = blind.text(train, truth)
        else:
            fractions = np.concatenate([_text_fractions(corpus, view.split) for view in views])
            spans_s = fractions * truth.duration_s[:, None]
        return Answers(truth, spans_s[:, None], np.ones((len(truth), 1)))


def guessing(
    group: Sequence[Result], baseline: Baseline = "text", fitted_on: View | None = None
) -> list[Result]:
    """A blind baseline as one more entry for `scores`, on the test sets of these results.

    It is fitted on the unedited training split, unless `fitted_on` says otherwise.
    """
    if baseline not in ("text", "prior", blind.ORACLE):
        raise VmrlibError(f"There is no baseline {baseline!r}; choose from text, prior, {blind.ORACLE}.")
    return [Guesser(r.run, r.folder, r.store, r, baseline, fitted_on) for r in group]


@lru_cache(maxsize=16)
def _text_fractions(corpus: Corpus, split: str) -> np.ndarray:
    test = corpus.splits[split]
    return blind.text(corpus.splits["train"], test) / test.duration_s[:, None]
