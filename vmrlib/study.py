"""A notebook's handle on its profile: the data sets, the runs it can ask for, and where outputs go."""

import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vmrlib.data.annotations import Dataset
from vmrlib.edits.time_map import TimeMap
from vmrlib.errors import VmrlibError
from vmrlib.files import working_folder
from vmrlib.methods.base import Method, Plain
from vmrlib.models import MODELS
from vmrlib.models.base import Architecture
from vmrlib.runs.corpus import Corpus, Samples
from vmrlib.runs.devices import choose_device
from vmrlib.runs.loading import corpus_of, dataset_of
from vmrlib.runs.profile import BUILT_IN, Profile, find_profile
from vmrlib.runs.protocols import Original, Protocol
from vmrlib.runs.result import Result
from vmrlib.runs.run import Run, View
from vmrlib.runs.run_folder import warn_of_mixed_precision
from vmrlib.runs.store import Store


@dataclass(frozen=True)
class _BasesReversed(Protocol):
    """Holds the place of a base's ReDis protocol, which is known only once the base has been trained."""

    def videos(self, samples: Samples, index: np.ndarray, draws: np.ndarray) -> TimeMap:
        raise VmrlibError("This run's reversed data comes from its base: pass the run to `study.train`.")


class Study:
    """`profile` is `demo`, `public`, `paper` or a TOML file; the options are those of `vmrlib reproduce`."""

    def __init__(
        self,
        profile: str | Path = "demo",
        *,
        datasets: Sequence[str] = (),
        seeds: int | None = None,
        jobs: int | None = None,
        device: str | None = None,
        store: str | Path | None = None,
        figures: str | Path | None = None,
        scheduler: str | None = None,
    ) -> None:
        path = find_profile(profile)
        self.name, self.profile = path.stem, Profile.read(path)
        self.store = Path(store or working_folder() / ".vmrlib" / "runs" / self.name)
        for option, count in ("seeds", seeds), ("jobs", jobs):
            if count is not None and count < 1:
                raise VmrlibError(f"--{option} must be at least 1, not {count}.")
        self.seeds = list(range(seeds or self.profile.seeds))
        self._names = list(self.profile.datasets)
        for name in datasets:
            self._require(name)
        self._names = [name for name in self._names if name in datasets or not datasets]
        self.saved_figures = working_folder() / "figures" / self._folder_name(path)
        # Only `reproduce` replaces a profile's figures, and only with those of a notebook that finished.
        self.figures = Path(figures or f"{self.saved_figures}-draft")
        self._runs = Store(self.store, jobs, device, scheduler=scheduler)
        self._corpora: dict[str, Corpus] = {}
        self._feature_reports: dict[str, list[str]] = {}

    def _require(self, name: str) -> None:
        if name not in self._names:
            known = ", ".join(self._names)
            raise VmrlibError(f"There is no data set {name!r} in this {self.name} study; it has {known}.")

    def _folder_name(self, path: Path) -> str:
        """Other seeds, fewer data sets, or a namesake of a built-in profile must not replace its results."""
        built_in = BUILT_IN.resolve() / path.name
        parts = [self.name, *["own"] * (path != built_in and built_in.exists())]
        if self._names != list(self.profile.datasets):
            parts.append("+".join(self._names))
        if len(self.seeds) != self.profile.seeds:
            parts.append(f"seeds{len(self.seeds)}")
        return "-".join(parts)

    @property
    def device(self) -> torch.device:
        """Where this process runs a model."""
        return choose_device(self._runs.device)

    def check(self) -> None:
        """Raise VmrlibError now for anything that training would need later, and describe the data."""
        self._runs.check()
        for name in self.datasets:
            self.corpus(name).check()
            notes = list(self._feature_reports[name])
            for split, rows in self.datasets[name].splits.items():
                if dropped := len(rows) - len(rows.clean()):
                    notes.append(f"{split} loses {dropped} of {len(rows):,} queries, whose moments are empty")
            for note in notes:
                print(f"{self.title(name)}: {note}", file=sys.stderr)

    @cached_property
    def datasets(self) -> dict[str, Dataset]:
        datasets = {name: dataset_of(self.profile, name) for name in self._names}
        titles = [data.title for data in datasets.values()]
        if twice := [title for title in titles if titles.count(title) > 1]:
            raise VmrlibError(f"Two data sets have the title {twice[0]!r}, and tables need one for each.")
        return datasets

    @property
    def main_datasets(self) -> list[str]:
        """The data sets that the main tables compare models on."""
        return [name for name in self._names if self.profile.data(name).main] or self._names

    @property
    def standard_datasets(self) -> list[str]:
        """The main data sets that are not a resplit of another. Worked examples use the first."""
        return [name for name in self.main_datasets if not self.source_of(name)] or self.main_datasets

    @property
    def resplit_datasets(self) -> list[str]:
        """The main data sets whose test split is out of distribution; failing those, the others."""
        return [name for name in self.main_datasets if self.source_of(name)] or self.main_datasets

    @property
    def compared_datasets(self) -> list[str]:
        """Where methods are compared: the profile's `compare_on`, or else the resplits."""
        return [name for name in self.profile.compare_on if name in self._names] or self.resplit_datasets

    def without_resplit(self, *names: str) -> str:
        """A sentence to end a caption with, if none of these data sets is a resplit."""
        if any(map(self.source_of, names)):
            return ""
        return " The paper's out-of-distribution results need a resplit data set, which is lacking here."

    @property
    def titles(self) -> dict[str, str]:
        return {name: data.title for name, data in self.datasets.items()}

    def title(self, name: str) -> str:
        self._require(name)
        return self.titles[name]

    def source_of(self, name: str) -> str:
        """The data set that this one is a resplit of, or nothing."""
        return self.profile.data(name).resplit_of

    def rests_on(self, *names: str, features: bool = True) -> list[str]:
        """The labels for results on these data sets, or on their annotations alone."""
        labels = set()
        for name in names:
            self._require(name)
            labels.add("generated annotations" if self.datasets[name].generated else "real annotations")
            if features:
                labels.add("real features" if self.profile.data(name).features else "simulated features")
        return sorted(labels)

    def corpus(self, name: str) -> Corpus:
        """A data set ready for training."""
        self._require(name)
        if name not in self._corpora:
            found = corpus_of(self.datasets[name], self.profile.data(name))
            self._corpora[name], self._feature_reports[name] = found
        return self._corpora[name]

    def architecture(self, model: str, dataset: str) -> Architecture:
        """A model at the profile's size. Window lengths that it leaves open follow the training moments."""
        self._require(dataset)
        return self.profile.architecture(model, dataset, self.datasets[dataset].train)

    def runs(
        self, model: str | Architecture, dataset: str, method: Method | None = None, **changes: Any
    ) -> list[Run]:
        """A run for each seed, on the profile's schedule for that model. `changes` replace parts of `Run`.

        A method with a first stage gets both stages, and `changes` apply to the first.
        """
        if isinstance(model, str):
            name, model = model, self.architecture(model, dataset)
        elif isinstance(model, Architecture):
            name = next((name for name, kind in MODELS.items() if isinstance(model, kind)), "default")
        else:
            raise VmrlibError(f"A model is one of {', '.join(MODELS)} or an Architecture(), not {model!r}.")
        method = method or Plain()
        first = Run(
            self.corpus(dataset), model, self.profile.schedule(name, dataset), method.first_stage or method
        )
        runs = [replace(replace(first, seed=seed), **changes) for seed in self.seeds]
        if method.first_stage is None:
            return runs
        return [self.profile.continued(run, method, _BasesReversed()) for run in runs]

    def second_stage(
        self, bases: Sequence[Result], method: Method, protocol: Protocol | None = None
    ) -> list[Run]:
        """Continue each base on its own reversed data, unless `protocol` says otherwise."""
        return [self.profile.second_stage(base, method, protocol) for base in bases]

    def train[Key: Hashable](
        self, runs: Mapping[Key, Sequence[Run]], also: Sequence[View] = ()
    ) -> dict[Key, list[Result]]:
        """Finish the runs in parallel, reusing stored ones, and answer their test splits and `also`."""
        flat = [run for group in runs.values() for run in group]
        if any(_BasesReversed() in run.select_on for run in flat):
            flat = self._with_bases_trained(flat, also)
        folders = self._runs.complete((run, _views(run, also)) for run in flat)
        warn_of_mixed_precision(flat, folders)
        results = (Result(run, folder, self._runs) for run, folder in zip(flat, folders, strict=True))
        return {key: [next(results) for _ in group] for key, group in runs.items()}

    def _with_bases_trained(self, runs: list[Run], also: Sequence[View]) -> list[Run]:
        """Train the bases that second stages wait for, beside the other runs, and reverse their habits."""
        waiting = {run: run.base for run in runs if run.base and _BasesReversed() in run.select_on}
        folders = self._runs.complete(
            (waiting[run], [View("train")]) if run in waiting else (run, _views(run, also)) for run in runs
        )
        ready = []
        for run, folder in zip(runs, folders, strict=True):
            if run in waiting:
                redis = Result(waiting[run], folder, self._runs).redis()
                protocol = redis if run.protocol == _BasesReversed() else run.protocol
                run = replace(run, protocol=protocol, select_on=(Original(), redis))
            ready.append(run)
        return ready


def _views(run: Run, also: Sequence[View]) -> list[View]:
    return [View("test"), View("test", run.protocol), *also]


def at_equal_cost(runs: Sequence[Run]) -> list[Run]:
    """Each run as if its steps took two encoder passes: with only one, it gets twice the epochs."""

    def doubled(run: Run) -> Run:
        schedule = run.schedule  # its course of learning rates is stretched too
        step_epochs = schedule.step_epochs * (2 if schedule.decay == "step" else 1)
        return replace(run, schedule=replace(schedule, epochs=2 * schedule.epochs, step_epochs=step_epochs))

    return [doubled(run) if run.method.encoder_passes == 1 else run for run in runs]
