"""A run's folder, named by a digest of its settings, its data and its code."""

import json
import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from safetensors.torch import load_file

from vmrlib.errors import VmrlibError
from vmrlib.files import replacing, writing
from vmrlib.models.base import Model
from vmrlib.models.precision import Precision, choose_precision
from vmrlib.runs.checkpoint import CURVE, WEIGHTS, Curve, reading
from vmrlib.runs.corpus import Feeder
from vmrlib.runs.devices import feeder_for, reproducibly
from vmrlib.runs.digest import Digest
from vmrlib.runs.prediction import Answers, predict
from vmrlib.runs.run import Run, View
from vmrlib.runs.training import PREDICTION_BATCHES, fit

STORE_FORMAT = 1
_EDITED_COLUMNS = ("duration_s", "windows_s", "marks_s")


def run_digest(run: Run) -> Digest:
    return Digest(run, fit)


@dataclass(frozen=True)
class RunFolder:
    """One run's files. They can be read without the code or the data that made them."""

    path: Path

    @property
    def weights(self) -> Path:
        return self.path / WEIGHTS

    def settings(self) -> dict:
        settings = _read_json(self.path / "run.json")
        if settings["format"] > STORE_FORMAT:
            raise VmrlibError(f"{self.path} was written by a later vmrlib. Upgrade to read it.")
        return settings

    def precision(self) -> Precision | None:
        """What the run trains and answers in: never `auto`, and nothing until it has begun."""
        return self.settings()["schedule"]["precision"] if (self.path / "run.json").exists() else None

    def curve(self) -> Curve:
        """The epochs finished so far."""
        return _read_json(self.path / CURVE) if (self.path / CURVE).exists() else []

    def refresh(self) -> None:
        """NFS remembers a missing file for up to a minute, unless its folder is opened."""
        for folder in self.path.parent, self.path:
            with suppress(OSError):
                os.listdir(folder)

    def answers_path(self, view: View) -> Path:
        return self.path / f"{view.split}-{type(view.protocol).__name__.lower()}-{Digest(view).hex}.npz"

    def lacks(self, views: Sequence[View]) -> bool:
        return not all(path.exists() for path in [self.weights, *map(self.answers_path, views)])

    def answers(self, run: Run, view: View) -> Answers:
        path = self.answers_path(view)
        with reading(path), path.open("rb") as stream, np.load(stream, allow_pickle=False) as file:
            edited = {name: file[name] for name in _EDITED_COLUMNS}
            spans_s, confidence = file["spans_s"], file["confidence"]
        return Answers(replace(run.corpus.splits[view.split], **edited), spans_s, confidence)

    def model(self, run: Run, feeder: Feeder) -> Model:
        model = run.build(feeder.inputs)
        model.load_state_dict(self._tensors())
        return model.to(feeder.device).eval()

    def _tensors(self) -> dict[str, torch.Tensor]:
        with reading(self.weights):
            return load_file(self.weights)

    def complete(self, run: Run, views: Sequence[View], device: torch.device) -> None:
        """Train the run and answer the views, skipping whatever is stored. Its base must be finished."""
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / "lock").acquire()
        with lock, reproducibly():
            self.refresh()
            for half_written in self.path.glob(".*.safetensors"):  # left by a kill, and they can be large
                half_written.unlink()
            feeder = feeder_for(run.corpus, device)
            # A run keeps the precision that it began in, on whichever machine it goes on.
            precision = self.precision() or choose_precision(run.schedule.precision, run.model, device)
            run = replace(run, schedule=replace(run.schedule, precision=precision))
            if not self.weights.exists():
                base = RunFolder(self.path.with_name(run_digest(run.base).hex)) if run.base else None
                if base:
                    base.refresh()
                    base._tensors()  # names the file if it is damaged
                self._describe(run, feeder, base)
                fit(run, feeder, self.path, base.weights if base else None)
            model = self.model(run, feeder)
            for view in views:
                if not (path := self.answers_path(view)).exists():
                    _save(path, predict(model, feeder, view, PREDICTION_BATCHES * run.schedule.batch_size))

    def _describe(self, run: Run, feeder: Feeder, base: RunFolder | None) -> None:
        settings = {
            "format": STORE_FORMAT,
            "model": {"class": type(run.model).__name__} | asdict(run.model),
            "method": {"class": type(run.method).__name__} | asdict(run.method),
            "schedule": asdict(run.schedule),
            "protocol": type(run.protocol).__name__,
            "seed": run.seed,
            "base": base and base.path.name,
            "queries": {name: len(split) for name, split in run.corpus.splits.items()},
            "device": feeder.device.type,
            "vocabulary": feeder.vocabulary,
        }
        with replacing(self.path / "run.json") as scratch:
            scratch.write_text(json.dumps(settings, default=repr))


def warn_of_mixed_precision(runs: Sequence[Run], folders: Sequence[RunFolder]) -> None:
    """`auto` follows the hardware, so one model's runs can differ in a way that no setting shows."""
    found: dict[str, RunFolder] = {}
    for run, folder in zip(runs, folders, strict=True):
        if run.schedule.precision == "auto":
            first = found.setdefault(repr(run.model), folder)
            if first.precision() != folder.precision():
                warnings.warn(
                    f"{first.path} was trained in {first.precision()} and {folder.path} in "
                    f"{folder.precision()}. Set `precision` in the schedule to compare like with like.",
                    stacklevel=3,
                )
                return


def _read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


def _save(path: Path, answers: Answers) -> None:
    truth = answers.truth
    arrays = {name: getattr(truth, name) for name in _EDITED_COLUMNS}
    arrays |= {"qid": truth.qid.astype(str), "video": truth.video.astype(str)}
    with replacing(path) as scratch:
        np.savez(
            scratch, allow_pickle=False, spans_s=answers.spans_s, confidence=answers.confidence, **arrays
        )
