"""Scoring any model's predictions against annotations: `vmrlib evaluate`."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vmrlib import metrics
from vmrlib.data.annotations import Annotations
from vmrlib.data.catalog import load_split
from vmrlib.data.parsing import shown
from vmrlib.data.predictions import Predictions, read_predictions
from vmrlib.data.readers import PathLike, dirt, read_annotations
from vmrlib.errors import VmrlibError

THRESHOLDS = (0.1, *metrics.THRESHOLDS)
RANKS = (1, 3, 5)
_ANSWER_FAULTS = ("no_prediction", "empty_prediction", "prediction_after_video")
_RULES = {
    "votes": "the mean over the three annotators who agree best with the answer, as in DiDeMo",
    "union": "between all of a query's windows and all of its answer's, as in UniTime",
}
_JSON_ONLY = re.compile(r"R3|@0\.1$|IoP")  # few papers report these, and the printed table stays short


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Scores in per cent. Index it like the JSON that the command prints: `result["R1@0.5"]`."""

    queries: int
    videos: int
    scores: dict[str, float]
    intervals: dict[str, tuple[float, float]]  # 95%, over videos; empty if there is only one video
    per_query: dict[str, np.ndarray]
    dirt: dict[str, int]
    strict: bool
    clip_truth: bool
    rows: np.ndarray  # a mask of the annotations given: those that were scored
    truth: Annotations  # those rows, in the order of `per_query`
    predictions: Predictions  # the answers to them, in seconds
    no_moment: dict[str, int]  # how many `queries` have no moment, and how many of those were `rejected`

    @property
    def notes(self) -> list[str]:
        """Sentences on broken answers, on queries that were not scored, and on how the file was read."""
        notes = list(self.predictions.notes)
        if faults := dirt_in_words({kind: self.dirt[kind] for kind in _ANSWER_FAULTS}):
            notes.append(f"Broken answers, all scored as misses: {faults}.")
        if unread := self.predictions.unread:
            examples = " and ".join(map(shown, list(dict.fromkeys(unread))[:2]))
            notes.append(f"No span was found in {len(unread):,} of the answers, such as {examples}.")
        if absent := self.no_moment["queries"]:
            notes.append(
                f"Queries with no moment, which are in no score: {absent:,}, "
                f"of which {self.no_moment['rejected']:,} rightly got no span."
            )
        if left_out := len(self.rows) - self.queries - absent:
            notes.append(f"Left out, having no entry in the predictions: {left_out:,} of {len(self.rows):,}.")
        if self.truth.rule != "best":
            notes.append(f"IoU is {_RULES[self.truth.rule]}.")
        return notes

    def as_dict(self) -> dict[str, Any]:
        return {
            "queries": self.queries,
            "videos": self.videos,
            **self.scores,
            "intervals": {name: list(bounds) for name, bounds in self.intervals.items()},
            "dirt": self.dirt,
            "unread_answers": len(self.predictions.unread),
            "no_moment": self.no_moment,
            "notes": self.notes,
            "strict": self.strict,
            "clip_truth": self.clip_truth,
        }

    def __getitem__(self, key: str) -> Any:
        return self.as_dict()[key]

    def __repr__(self) -> str:
        rule, truth = ">" if self.strict else ">=", "clipped" if self.clip_truth else "unclipped"
        lines = [
            f"{self.queries:,} queries in {self.videos:,} videos. "
            f"A hit is IoU {rule} the threshold, against {truth} truth.",
            "",
            f"{'':<11}{'%':>6}" + ("   95% interval over videos" if self.intervals else ""),
        ]
        for name, score in self.scores.items():
            if not _JSON_ONLY.search(name):
                lines.append(f"{name:<11}{score:6.2f}{bounds_in_words(self.intervals.get(name))}")
        faults = dirt_in_words({kind: n for kind, n in self.dirt.items() if kind not in _ANSWER_FAULTS})
        notes = ([f"Dirty rows, all scored: {faults}."] if faults else []) + self.notes
        return "\n".join([*lines, "", *notes]).rstrip()


def bounds_in_words(bounds: Sequence[float] | None) -> str:
    """An interval as a column to end a line with."""
    return "  {:6.2f} to {:5.2f}".format(*bounds) if bounds else ""


def dirt_in_words(counts: dict[str, int]) -> str:
    return ", ".join(f"{kind.replace('_', ' ')} {count:,}" for kind, count in counts.items() if count)


def evaluate(
    truth: PathLike | Annotations | None = None,
    predictions: PathLike | Predictions | None = None,
    durations: Sequence[PathLike] | PathLike = (),
    *,
    strict: bool = False,
    clip_truth: bool = True,
    allow_missing: bool = False,
    seed: int = 0,
    dataset: str | None = None,
    split: str | None = None,
    unit: str | None = None,
    fps: float | None = None,
    subset: bool = False,
) -> Evaluation:
    """Score every annotated query, with bootstrap intervals over videos drawn from `seed`.

    `strict` makes a tie with the threshold a miss, and `clip_truth=False` leaves true windows running past
    the video; some published numbers use each. `allow_missing` scores unanswered queries as misses, and
    `subset` leaves them out. In place of `truth`, `dataset` names a benchmark, and `split` any but its
    main test split. `unit` and `fps` say what a file's times are in, if not seconds.
    """
    if (truth is None) == (dataset is None) or predictions is None:
        raise VmrlibError("give --predictions, and either --truth or --dataset")
    if split and not dataset:
        raise VmrlibError("--split picks a split of --dataset, and cannot go with --truth")
    if subset and allow_missing:
        raise VmrlibError("--subset leaves unanswered queries out and --allow-missing counts them; give one")
    if not isinstance(truth, Annotations):
        truth = load_split(str(dataset), split) if truth is None else read_annotations(truth, durations)
    if not isinstance(predictions, Predictions):
        partial = allow_missing or subset
        predictions = read_predictions(predictions, truth, allow_missing=partial, unit=unit, fps=fps)
    elif unit not in (None, "seconds") or fps is not None:
        raise VmrlibError("`unit` and `fps` describe a file; `Predictions` are always in seconds")
    if len(predictions.spans_s) != len(truth) or not len(truth):
        raise VmrlibError(f"cannot score {len(predictions.spans_s)} predictions on {len(truth)} queries")

    answered = np.ones(len(truth), bool) if predictions.answered is None else predictions.answered
    start_s, end_s = np.reshape(predictions.spans_s, (len(truth), -1, 2))[:, 0].T
    absent = ~truth.has_moment & answered
    no_moment = {"queries": int(absent.sum()), "rejected": int((absent & ~(end_s > start_s)).sum())}
    rows = truth.has_moment & answered if subset else truth.has_moment
    if not rows.any():
        raise VmrlibError("none of the queries to score has a moment")
    truth, predictions, start_s, end_s = truth[rows], predictions[rows], start_s[rows], end_s[rows]
    values = metrics.per_query(
        predictions.spans_s,
        truth.windows_s,
        truth.duration_s,
        predictions.confidence,
        strict=strict,
        clip_truth=clip_truth,
        length_buckets=True,
        thresholds=THRESHOLDS,
        ranks=RANKS,
        iop=True,
        rule=truth.rule,
    )
    values = {name: column for name, column in values.items() if not np.isnan(column).all()}
    videos = len(set(truth.source))  # edits of one video are related, so they are resampled together
    low, high = metrics.interval(np.column_stack(list(values.values())), truth.source, seed=seed)
    intervals = dict(zip(values, zip(low.tolist(), high.tolist(), strict=True), strict=True))
    if not (end_s > 1).any() and (end_s > 0).any() and np.median(truth.duration_s) > 2:
        logging.getLogger(__name__).warning("No prediction ends after 1 s: are they fractions, not seconds?")
    broken = np.isnan(start_s), start_s >= end_s, start_s >= truth.duration_s
    return Evaluation(
        queries=len(truth),
        videos=videos,
        scores={name: float(np.nanmean(column)) for name, column in values.items()},
        intervals=intervals if videos > 1 else {},
        per_query=values,
        dirt=dirt(truth) | {kind: int(n.sum()) for kind, n in zip(_ANSWER_FAULTS, broken, strict=True)},
        strict=strict,
        clip_truth=clip_truth,
        rows=rows,
        truth=truth,
        predictions=predictions,
        no_moment=no_moment,
    )
