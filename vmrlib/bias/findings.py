"""What an audit finds, as figures. `wording` puts them in sentences, and `page` on a page."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from vmrlib.bias import groups, wording
from vmrlib.bias.blind import ORACLE, hits
from vmrlib.bias.ratio import BiasRatio, bias_ratio
from vmrlib.bias.references import LEAK, MAIN_METRIC, References, headline
from vmrlib.bias.share import VideoShare, from_twins, spans_of
from vmrlib.bias.words import biased_words
from vmrlib.data.annotations import Annotations
from vmrlib.data.readers import dirt
from vmrlib.evaluation import Evaluation
from vmrlib.metrics import HEADLINE_METRICS, MIN_VIDEOS, interval
from vmrlib.spans import candidate_sets


def trusted_interval(values: np.ndarray, videos: np.ndarray) -> list[float] | None:
    """The mean's 95% interval over videos, or None if they are too few to trust it."""
    return list(interval(values, videos)) if len(set(videos)) >= MIN_VIDEOS else None


@dataclass(frozen=True, eq=False)
class Control:
    """What the answers on wrong videos show."""

    share: VideoShare
    notes: list[str]  # on broken answers
    confirmed: bool  # whether the file names the wrong videos, and so was surely made on them


@dataclass(frozen=True, eq=False)
class Audit:
    """Figures in per cent. Index it like the JSON that the command prints: `result["bias_ratio"]`."""

    references: References
    rows: np.ndarray  # a mask of the split's queries: those that are scored
    blind: dict[str, Evaluation]
    model: Evaluation | None = None
    control: Control | None = None
    candidates: str = "all"
    commands: Sequence[str] = ()  # that would measure the video's share by a control

    @property
    def rests_on(self) -> str:
        return self.references.rests_on

    @property
    def train(self) -> Annotations:
        return self.references.train

    @cached_property
    def test(self) -> Annotations:
        """The queries that are scored, in the order of every `per_query`."""
        return self.references.test[self.rows]

    @cached_property
    def ratio(self) -> BiasRatio:
        return bias_ratio(self.train.moments, self.test.moments, candidate_sets()[self.candidates])

    @cached_property
    def shared(self) -> list[tuple[str, int, int]]:
        """Each video that is in both splits, edited or not, with its numbers of training and test queries."""
        train = Counter(video.removeprefix("v_") for video in self.train.source)
        test = Counter(video.removeprefix("v_") for video in self.test.source)
        names = {video.removeprefix("v_"): video for video in self.test.source}
        return [(names[key], train[key], queries) for key, queries in test.most_common() if key in train]

    @property
    def rivals(self) -> dict[str, Evaluation]:
        """The blind guesses that a model can fairly be set against: all but the leak and the oracle."""
        return {name: found for name, found in self.blind.items() if name not in (LEAK, ORACLE)}

    def best_rival(self, metric: str = MAIN_METRIC) -> str:
        return max(self.rivals, key=lambda name: self.blind[name].scores[metric])

    @property
    def missed(self) -> np.ndarray:
        """A mask of the queries that every rival misses at R1@0.5."""
        return ~np.any([found.per_query[MAIN_METRIC] for found in self.rivals.values()], axis=0)

    @cached_property
    def leak(self) -> dict[str, Any]:
        """What a guess gains at R1@0.5 over the best rival by knowing each query's place in its video."""
        gain = self.blind[LEAK].per_query[MAIN_METRIC] - self.blind[self.best_rival()].per_query[MAIN_METRIC]
        # Twins differ in their place, so they take this guess for one that watches a little.
        credit = from_twins(self.test, spans_of(self.blind[LEAK].predictions))
        return {
            "gain": float(gain.mean()),
            "interval": trusted_interval(gain, self.test.source),
            "twins": credit.lost if credit and credit.shown else None,
        }

    @cached_property
    def people_per_query(self) -> dict[str, np.ndarray] | None:
        """By metric, the mean score of a query's other annotators against its label; NaN if it has none."""
        if self.references.people_s is None:
            return None
        people_s = self.references.people_s[self.rows]
        row, person = np.nonzero(~np.isnan(people_s[..., 0]))
        if not len(row):
            return None
        count = np.bincount(row, minlength=len(self.test))
        return {
            metric: np.bincount(row, values, len(count)) / np.where(count, count, np.nan)
            for metric, values in headline(people_s[row, person], self.test[row]).items()
        }

    @cached_property
    def people(self) -> dict[str, Any] | None:
        """People's scores on the queries labelled again, and R1@0.5 on those for the best rival and model."""
        if self.people_per_query is None:
            return None
        rows = ~np.isnan(self.people_per_query[MAIN_METRIC])
        values = {metric: column[rows] for metric, column in self.people_per_query.items()}
        found: dict[str, Any] = {"queries": int(rows.sum())} | {m: float(v.mean()) for m, v in values.items()}
        found["intervals"] = {m: trusted_interval(v, self.test.source[rows]) for m, v in values.items()}
        for name, other in ("blind", self.blind[self.best_rival()]), ("model", self.model):
            found[name] = other and float(other.per_query[MAIN_METRIC][rows].mean())
        return found

    @cached_property
    def video_share(self) -> VideoShare | None:
        """What the model loses without the right video: by the control, or else by twins, if either tells."""
        if self.control:
            return self.control.share
        return from_twins(self.test, spans_of(self.model.predictions)) if self.model else None

    @cached_property
    def margins(self) -> dict[str, dict[str, Any]]:
        """By metric, the model's paired lead over the rival that is best at it."""
        if self.model is None:
            return {}
        found = {}
        for metric in HEADLINE_METRICS:
            name = self.best_rival(metric)
            lead = self.model.per_query[metric] - self.blind[name].per_query[metric]
            bounds = list(interval(lead, self.test.source)) if self.model.intervals else None
            found[metric] = {"baseline": name, "margin": float(lead.mean()), "interval": bounds}
        return found

    @cached_property
    def blind_missed(self) -> dict[str, Any] | None:
        """The model's R1@0.5 on the queries that every rival misses; None if there are no such queries.

        Another blind guess would hit some of them, so their own best fixed span is scored too.
        """
        rows = self.missed
        if self.model is None or not rows.any():
            return None
        scores, missed = self.model.per_query[MAIN_METRIC][rows], self.test[rows]
        return {
            "queries": len(missed),
            "model": float(scores.mean()),
            "interval": trusted_interval(scores, missed.source),
            ORACLE: float(100 * hits(missed).mean(axis=0).max()),
        }

    @cached_property
    def biased_words(self) -> list[dict[str, Any]]:
        return biased_words(self.train, self.test)

    @cached_property
    def main(self) -> dict[str, Any]:
        """The figures behind the three answers, which need no densities."""
        found = {
            "blind": {name: _scores(result) for name, result in self.blind.items()},
            "best_blind": self.best_rival(),
            "leak": self.leak,
            "people": self.people,
            "video_share": self.video_share and self.video_share.as_dict(),
            "control": self.control and {"confirmed": self.control.confirmed, "notes": self.control.notes},
            "commands": list(self.commands) if self.model and not self.control else [],
            "queries": {"train": len(self.train), "test": len(self.test)},
            "videos": {"train": len(set(self.train.video)), "test": len(set(self.test.video))},
            "shared_videos": len(self.shared),
        }
        if self.model:
            found |= {"model": self.model.as_dict(), "margin": self.margins}
        return found

    @property
    def answers(self) -> dict[str, str]:
        """In words: how far `guessing` gets, the model's `margin` over it, and its debt to the `video`."""
        return wording.answers(self.main)

    @property
    def answer(self) -> str:
        """The three answers as one paragraph."""
        return " ".join(self.answers.values())

    @cached_property
    def _figures(self) -> dict[str, Any]:
        found = self.ratio.as_dict() | {"candidates": self.candidates} | self.main
        found["biased_words"] = self.biased_words
        found["dirt"] = {"train": dirt(self.train), "test": dirt(self.test)}
        if self.model:
            model, blind = (one.per_query[MAIN_METRIC] for one in (self.model, self.blind[self.best_rival()]))
            found["blind_missed"] = self.blind_missed
            for key, masks in groups.masks(self.test).items():
                found[key] = groups.compare(model, blind, self.test.source, masks)
        return found

    def as_dict(self) -> dict[str, Any]:
        return {"answer": self.answer, "answers": self.answers, **self._figures}

    def __getitem__(self, key: str) -> Any:
        return self.as_dict()[key]

    def __repr__(self) -> str:
        return wording.terminal(self.references.title, self.as_dict())


def _scores(result: Evaluation) -> dict[str, Any]:
    found = result.as_dict()
    return {key: found[key] for key in ("queries", *result.scores, "intervals")}
