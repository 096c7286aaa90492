"""A notebook's handle on its profile: the data sets, the runs it can ask for, and where outputs go."""

import sys
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from vmrlib.data.annotations import Dataset
from vmrlib.errors import VmrlibError
from vmrlib.files import working_folder
from vmrlib.methods.base import Method, Plain
from vmrlib.models.viga import ViGA
from vmrlib.report.outputs import Outputs
from vmrlib.runs.corpus import Corpus
from vmrlib.runs.loading import corpus_of, dataset_of
from vmrlib.runs.profile import Profile, find_profile
from vmrlib.runs.protocols import Protocol
from vmrlib.runs.result import Result
from vmrlib.runs.run import Run, View
from vmrlib.runs.run_folder import warn_of_mixed_precision
from vmrlib.runs.store import Store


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
        self.saved_figures = working_folder() / "figures" / self.name
        self.figures = Path(figures or self.saved_figures)  # `reproduce` stages each notebook's elsewhere
        for option, count in ("seeds", seeds), ("jobs", jobs):
            if count is not None and count < 1:
                raise VmrlibError(f"--{option} must be at least 1, not {count}.")
        self.seeds = list(range(seeds or self.profile.seeds))
        if unknown := [name for name in datasets if name not in self.profile.datasets]:
            known = ", ".join(self.profile.datasets)
            raise VmrlibError(f"The {self.name} profile has no data set {unknown[0]!r}; it has {known}.")
        self._names = [name for name in self.profile.datasets if name in datasets or not datasets]
        self._runs = Store(self.store, jobs, device, scheduler=scheduler)
        self._corpora: dict[str, Corpus] = {}
        self._feature_reports: dict[str, list[str]] = {}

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

    def outputs(self, notebook: str) -> Outputs:
        """Under `demo`, each output is shown beside the one committed from the real annotations."""
        beside = self.saved_figures.with_name("public") if self.name == "demo" else None
        return Outputs(self.figures, notebook, self.seeds, beside)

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

    def title(self, name: str) -> str:
        return self.datasets[name].title

    def source_of(self, name: str) -> str:
        """The data set that this one is a resplit of, or nothing."""
        return self.profile.data(name).resplit_of

    def viga_lengths(self, name: str) -> tuple[float, ...] | None:
        """ViGA's window lengths on a data set that it is trained on."""
        viga = self.profile.architecture("viga", name)
        return viga.length_fractions if isinstance(viga, ViGA) and self.profile.data(name).main else None

    def rests_on(self, *names: str) -> list[str]:
        """The labels for results of training on these data sets."""
        labels = {
            "generated annotations" if self.datasets[n].generated else "real annotations" for n in names
        }
        labels |= {"real features" if self.profile.data(n).features else "simulated features" for n in names}
        return sorted(labels)

    def corpus(self, name: str) -> Corpus:
        """A data set ready for training."""
        if name not in self._corpora:
            found = corpus_of(self.datasets[name], self.profile.data(name))
            self._corpora[name], self._feature_reports[name] = found
        return self._corpora[name]

    def runs(self, model: str, dataset: str, method: Method | None = None) -> list[Run]:
        """A run for each seed, at the profile's size and schedule. `dataclasses.replace` changes any part."""
        settings = self.profile.architecture(model, dataset), self.profile.schedule(model, dataset)
        return [Run(self.corpus(dataset), *settings, method or Plain(), seed) for seed in self.seeds]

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
        folders = self._runs.complete(
            (run, [View("test"), View("test", run.protocol), *also]) for run in flat
        )
        warn_of_mixed_precision(flat, folders)
        results = (Result(run, folder, self._runs) for run, folder in zip(flat, folders, strict=True))
        return {key: [next(results) for _ in group] for key, group in runs.items()}
