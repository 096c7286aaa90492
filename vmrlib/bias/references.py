"""What a model is set against: a test split, the guesses that see no video, and other people's answers."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vmrlib.bias.blind import ORACLE, blind_predictions
from vmrlib.bias.learned import learned_guesses
from vmrlib.data.annotations import Annotations, Dataset
from vmrlib.data.catalog import DATASETS, load_dataset, load_split, reannotations
from vmrlib.data.predictions import Predictions
from vmrlib.data.readers import PathLike, read_annotations
from vmrlib.data.sources import CATALOG
from vmrlib.errors import VmrlibError
from vmrlib.evaluation import Evaluation, evaluate
from vmrlib.metrics import HEADLINE_METRICS, interval, per_query

MAIN_METRIC = "R1@0.5"
LEAK = "ordered"  # knows more than a model that is asked one query at a time, so is no fair rival


@dataclass(frozen=True, eq=False)
class References:
    """A training and a test split, and what can be scored on the second without a model."""

    title: str
    train: Annotations
    test: Annotations
    rests_on: str
    val: Annotations | None = None
    benchmark: str | None = None  # its name in the catalogue

    @cached_property
    def guesses(self) -> dict[str, dict[str, np.ndarray]]:
        """Each blind guess's spans (n, 2) in seconds, by the metric that they are chosen for."""
        simple = {name: {MAIN_METRIC: s} for name, s in blind_predictions(self.train, self.test).items()}
        oracle = {ORACLE: simple.pop(ORACLE)}
        return simple | learned_guesses(self.train, self.test, self.val) | oracle

    def blind(self, rows: np.ndarray) -> dict[str, Evaluation]:
        """Each guess's scores on the test queries in the mask `rows`."""
        return {name: _evaluated(self.test[rows], guess, rows) for name, guess in self.guesses.items()}

    @cached_property
    def people_s(self) -> np.ndarray | None:
        """Other annotators' spans (n, people, 2), NaN for the queries that they did not label."""
        if not any(entry["dataset"] == self.benchmark for entry in CATALOG["reannotations"].values()):
            return None
        try:
            return reannotations(str(self.benchmark), self.test)
        except VmrlibError as error:  # the rest of an audit needs no network
            logging.getLogger(__name__).warning("People's agreement is left out: %s", error)
            return None


def _evaluated(test: Annotations, guess: dict[str, np.ndarray], rows: np.ndarray) -> Evaluation:
    """Scores of the spans chosen for R1@0.5, but for the metrics that have spans of their own."""
    found = evaluate(test, Predictions(guess[MAIN_METRIC][rows, None]))
    for metric in guess.keys() - {MAIN_METRIC}:
        values = found.per_query[metric] = headline(guess[metric][rows], test)[metric]
        found.scores[metric] = float(values.mean())
        if found.intervals:
            found.intervals[metric] = interval(values, test.source)
    return found


def headline(spans_s: np.ndarray, test: Annotations) -> dict[str, np.ndarray]:
    """Each headline metric for each query, given one span a query (n, 2)."""
    values = per_query(spans_s, test.windows_s, test.duration_s, rule=test.rule)
    return {metric: values[metric] for metric in HEADLINE_METRICS}


def references(
    dataset: str | Dataset | None,
    train: PathLike | Annotations | None,
    test: PathLike | Annotations | None,
    durations: Sequence[PathLike] | PathLike = (),
) -> References:
    """Read a data set with its main test split, or `train` and `test` of the user's own."""
    if dataset is not None and train is None and test is None and not durations:
        # A `Dataset` may have been resplit, so that the catalogue no longer applies to it.
        name, data = (None, dataset) if isinstance(dataset, Dataset) else (dataset, _needed_splits(dataset))
        val = None if "val" in data.test_splits else data.splits.get("val")
        rests_on = "generated annotations" if data.generated else "real annotations"
        found = References(f"{data.title}, {data.test_splits[0]}", data.train, data.test, rests_on, val, name)
    elif dataset is None and train is not None and test is not None:
        own = [s if isinstance(s, Annotations) else read_annotations(s, durations) for s in (train, test)]
        found = References("Your annotations", own[0], own[1], "your annotations")
    else:
        raise VmrlibError("give either --dataset alone, or both --train and --test with any --durations")
    for role, split in (("training", found.train), ("test", found.test)):
        if not len(split.moments):
            raise VmrlibError(f"no {role} moment lies inside its video; check the times and the durations")
    return found


def _needed_splits(name: str) -> Dataset:
    """A benchmark without its other test splits, which take as long to read as the one audited."""
    if name not in DATASETS or DATASETS[name].train_from:
        return load_dataset(name)
    benchmark = DATASETS[name]
    needed = [split for split in benchmark.files if split in ("train", "val", benchmark.test_splits[0])]
    splits = {split: load_split(name, split) for split in needed}
    return Dataset(name, benchmark.title, splits, tuple(benchmark.test_splits))
