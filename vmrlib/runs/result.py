"""A finished run, and its scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from vmrlib.edits.redis import prediction_density, reverse_density
from vmrlib.errors import VmrlibError
from vmrlib.metrics import per_query
from vmrlib.models.base import Model
from vmrlib.runs.corpus import Feeder
from vmrlib.runs.devices import choose_device, feeder_for, reproducibly
from vmrlib.runs.memory import explaining_memory
from vmrlib.runs.prediction import Answers
from vmrlib.runs.protocols import Reversed
from vmrlib.runs.run import Run, View
from vmrlib.runs.run_folder import RunFolder
from vmrlib.runs.store import Store


def score(answers: Answers) -> pd.DataFrame:
    """Every metric for every query, in per cent, indexed by video. A score is a column's mean."""
    truth, ranked = answers.truth, answers.spans_s.shape[1] > 1
    values = per_query(
        answers.spans_s, truth.windows_s, truth.duration_s, answers.confidence if ranked else None
    )
    return pd.DataFrame(values, index=pd.Index(truth.video, dtype=object, name="video"))


@dataclass(frozen=True, eq=False)
class Result:
    """What one run learned. Views that are not stored yet are answered on demand."""

    run: Run
    folder: RunFolder
    store: Store

    def _check_current(self) -> None:
        if self.store.folders([self.run]) != [self.folder]:
            raise VmrlibError("This run's code or data has changed since it was trained. Train it again.")

    def answers(self, *views: View) -> Answers:
        """The answers on these views, pooled."""
        self._check_current()
        if self.folder.lacks(views):
            self.store.complete([(self.run, views)])
        return Answers.concat([self.folder.answers(self.run, view) for view in views])

    def scores(self, *views: View) -> pd.DataFrame:
        return score(self.answers(*views))

    def curve(self) -> pd.DataFrame:
        """Each loss term and the validation scores, one row an epoch."""
        return pd.DataFrame(self.folder.curve()).set_index("epoch")

    @explaining_memory("Free some, and try again.")
    def feeder(self) -> Feeder:
        """The run's corpus, loaded on the store's device."""
        return feeder_for(self.run.corpus, choose_device(self.store.device))

    @explaining_memory("Free some, and try again.")
    def model(self) -> Model:
        """The model with the weights chosen on validation data."""
        self._check_current()
        with reproducibly():
            return self.folder.model(self.run, self.feeder())

    @cached_property
    def prediction_density(self) -> np.ndarray:
        """Kong et al.'s F, from this model's answers on the training split."""
        predicted = self.answers(View("train")).fractions
        # A product's last bits can vary with the thread count, which would rename every run that uses it.
        with threadpool_limits(1):
            return prediction_density(predicted)

    def redis(self, cut_at: Literal["annotated", "generated"] = "annotated") -> Reversed:
        """The ReDis protocol for this model."""
        return Reversed(reverse_density(self.prediction_density), cut_at)
