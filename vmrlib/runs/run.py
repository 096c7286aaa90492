"""A run is a value: everything that decides a trained model, and nothing about where it is trained."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from safetensors.torch import load_file

from vmrlib.errors import VmrlibError
from vmrlib.methods.base import Method, Plain
from vmrlib.models.base import Architecture, Decoder, Model
from vmrlib.models.batch import Inputs
from vmrlib.models.precision import Precision, set_precision
from vmrlib.runs.corpus import Corpus
from vmrlib.runs.protocols import Original, Protocol
from vmrlib.settings import Settings

PLATEAU_EPOCHS = 3


@dataclass(frozen=True)
class Schedule(Settings):
    """How long and how fast to learn. An epoch shows each training query once."""

    epochs: int = 100
    batch_size: int = 16
    rate: float = 1e-4
    optimiser: Literal["adamw", "adam"] = "adamw"  # with "adam", weight decay is an L2 penalty
    weight_decay: float = 0.01  # never on biases or norms
    epsilon: float = 1e-8
    max_gradient_norm: float = 1.0  # 0 for no limit
    warmup_share: float = 0.0
    decay: Literal["linear", "none", "step", "plateau"] = "linear"
    step_epochs: int = 15  # with "step", the rate falls tenfold this often
    precision: Precision = "auto"  # bf16 for a wide model on hardware that has it, and otherwise fp32

    def rate_at(self, progress: float, validation_scores: Sequence[float]) -> float:
        """The learning rate at a share of the way through, given each finished epoch's score."""
        if progress < self.warmup_share:
            return self.rate * progress / self.warmup_share
        if self.decay == "linear":
            return self.rate * (1 - progress) / (1 - self.warmup_share)
        if self.decay == "step":
            return self.rate * 0.1 ** (len(validation_scores) // self.step_epochs)
        rate, best, waited = self.rate, -math.inf, 0
        for score in validation_scores if self.decay == "plateau" else ():
            best, waited = (score, 0) if score > best else (best, waited + 1)
            if waited > PLATEAU_EPOCHS:
                rate, waited = rate / 2, 0
        return rate


@dataclass(frozen=True)
class View:
    """A split under a protocol, and how many ranked spans to keep for each query."""

    split: str
    protocol: Protocol = Original()
    top: int = 1
    decode: Decoder | None = None  # in place of the head's own ranking


@dataclass(frozen=True, eq=False)
class Run:
    corpus: Corpus
    model: Architecture
    schedule: Schedule = Schedule()
    method: Method = Plain()
    seed: int = 0
    protocol: Protocol = Original()  # applied afresh to the training split in every epoch
    select_on: tuple[Protocol, ...] = ()  # validation protocols, pooled; by default the training one
    base: Run | None = None  # the run whose chosen weights this one starts from

    def __post_init__(self) -> None:
        if self.method.first_stage and self.base is None:
            raise VmrlibError(
                f"{type(self.method).__name__} continues a trained model. Train a base, and pass it to "
                "`study.second_stage`."
            )
        if self.base is not None:  # here, so that it holds for a method put in by `dataclasses.replace`
            object.__setattr__(self, "method", self.method.after(self.base.method))

    def then(self, method: Method, protocol: Protocol, schedule: Schedule | None = None) -> Self:
        """A second stage under a new protocol, chosen on original and edited validation data together."""
        return replace(
            self,
            base=self,
            method=method,
            protocol=protocol,
            select_on=(Original(), protocol),
            schedule=schedule or self.schedule,
        )

    @property
    def validation(self) -> list[View]:
        return [View("val", protocol) for protocol in self.select_on or (self.protocol,)]

    @property
    def encoder_passes(self) -> int:
        """The cost of training: how often each query goes through an encoder, in the base run too."""
        return self.schedule.epochs * self.method.encoder_passes + (
            self.base.encoder_passes if self.base else 0
        )

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.corpus.splits["train"]) / self.schedule.batch_size)

    def build(self, inputs: Inputs, base_weights: Path | None = None) -> Model:
        """The model as it stands before this run's first step."""
        return set_precision(self._adapted(inputs, base_weights), self.schedule.precision)

    def _adapted(self, inputs: Inputs, base_weights: Path | None = None) -> Model:
        def untrained() -> Model:
            return Model(self.model, inputs) if self.base is None else self.base._adapted(inputs)

        model = untrained()
        if base_weights is not None:
            model.load_state_dict(load_file(base_weights))
        self.method.adapt(model, untrained)
        return model
