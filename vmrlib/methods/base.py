"""A method is a way of training any model: it may add to the model, and it gives the losses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from vmrlib.edits.time_map import TimeMap
from vmrlib.models.base import Model, Output
from vmrlib.models.batch import Batch
from vmrlib.settings import Settings


@dataclass(frozen=True)
class Step:
    """One training step's queries, before their features are gathered."""

    videos: TimeMap
    batch: Callable[[TimeMap], Batch]  # the same queries on these videos, or on any edit of them
    has_order_word: np.ndarray  # (B,)
    progress: float  # from 0 to 1 over the run
    rng: np.random.Generator


class Outcome(NamedTuple):
    losses: dict[str, Tensor]  # already weighted: training minimises their sum
    output: Output  # the head's output on `Step.videos`


@dataclass(frozen=True)
class Method(Settings):
    """Override what differs from training on the model's own loss."""

    @property
    def encoder_passes(self) -> int:
        """The cost of a step: how often each query goes through an encoder."""
        return 1

    @property
    def first_stage(self) -> Method | None:
        """How to train the base, if this method continues a trained model on its reversed data."""
        return None

    @property
    def edited_share(self) -> float:
        """The share of training samples that get the run's protocol; the rest stay as they are."""
        return 1.0

    def after(self, previous: Method) -> Self:
        """This method as it should be when it continues a run trained with `previous`."""
        return self

    def adapt(self, model: Model, untrained: Callable[[], Model]) -> None:
        """Add to or freeze parts of the model before training. `untrained` builds a fresh one like it."""

    def losses(self, model: Model, step: Step) -> Outcome:
        batch = step.batch(step.videos)
        output = model(batch)
        return Outcome({"own": model.head.loss(output, batch)}, output)


@dataclass(frozen=True)
class Plain(Method):
    """The model's own loss and nothing else."""
