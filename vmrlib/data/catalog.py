"""The public benchmarks by name, released predictions on them, and second opinions on their labels.

All are listed in catalog.toml.
"""

import csv
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vmrlib.data.annotations import Annotations, Dataset
from vmrlib.data.parsing import padded, video_id
from vmrlib.data.readers import read_annotations
from vmrlib.data.sources import CATALOG, fetch
from vmrlib.errors import VmrlibError


@dataclass(frozen=True)
class Benchmark:
    """Where a data set's splits are, in the folder that bears its name."""

    title: str
    url: str
    files: dict[str, str]  # by split
    sha256: dict[str, str]  # by file
    test_splits: Sequence[str]
    durations: Sequence[str] = ()
    train_from: str | None = None  # train on that data set's videos that are in none of `files`


@dataclass(frozen=True)
class Release:
    """A released file of predictions. Score it with `evaluate(split, r.path, unit=r.unit, fps=r.fps)`."""

    file: str
    model: str
    dataset: str
    split: str
    credit: str
    url: str
    sha256: str
    unit: str = "seconds"
    fps: float | None = None

    @property
    def path(self) -> Path:
        """The local file, downloaded on first use."""
        return fetch("predictions", self.file)


DATASETS = {name: Benchmark(**entry) for name, entry in CATALOG["datasets"].items()}
RELEASES = [Release(file, **entry) for file, entry in CATALOG["predictions"].items()]


def _benchmark(name: str) -> Benchmark:
    if name not in DATASETS:
        raise VmrlibError(f"unknown data set {name!r}; choose from {', '.join(DATASETS)}")
    return DATASETS[name]


def load_split(name: str, split: str | None = None) -> Annotations:
    """One split of a benchmark, by default its main test split, without reading the others."""
    benchmark = _benchmark(name)
    split = split or benchmark.test_splits[0]
    if split not in benchmark.files:
        raise VmrlibError(f"{name} has no file for {split!r}; choose from {', '.join(benchmark.files)}")
    durations = [fetch(name, file) for file in benchmark.durations]
    return read_annotations(fetch(name, benchmark.files[split]), durations)


def load_dataset(name: str) -> Dataset:
    """A benchmark's splits as annotated, dirt included."""
    benchmark = _benchmark(name)
    splits = {split: load_split(name, split) for split in benchmark.files}
    if benchmark.train_from:
        pool = Annotations.concat(list(load_dataset(benchmark.train_from).splits.values()))
        held_out = {video for split in splits.values() for video in split.video}
        train = pool[np.array([video not in held_out for video in pool.video])]
        splits = {"train": replace(train, qid=np.arange(len(train)).astype(str).astype(object))} | splits
    return Dataset(name, benchmark.title, splits, tuple(benchmark.test_splits))


def released_predictions(dataset: str) -> Path:
    """The file of the first of `RELEASES` that answers a data set's main test split in seconds."""
    releases = {r.dataset: r for r in reversed(RELEASES) if r.unit == "seconds"}
    if dataset not in releases:
        raise VmrlibError(f"predictions in seconds exist for {', '.join(sorted(releases))}, not {dataset!r}")
    return releases[dataset].path


def reannotations(dataset: str, test: Annotations | None = None) -> np.ndarray:
    """Otani et al.'s five people's spans for each row of the main test split, in seconds: (n, 5, 2).

    They labelled a sample of the queries; the other rows are NaN. `test` saves reading the split again.
    """
    files = [name for name, entry in CATALOG["reannotations"].items() if entry["dataset"] == dataset]
    if not files:
        known = sorted({entry["dataset"] for entry in CATALOG["reannotations"].values()})
        raise VmrlibError(f"re-annotations exist for {' and '.join(known)}, not {dataset!r}")
    percent = defaultdict(list)
    for name in files:
        with fetch("reannotations", name).open(encoding="utf-8", newline="") as lines:
            for row in csv.DictReader(lines):
                key = video_id(row["video_id"]), row["description"].strip()
                percent[key].append((float(row["start"]), float(row["end"])))
    test = load_split(dataset) if test is None else test
    keys = zip((video.removeprefix("v_") for video in test.video), test.query, strict=True)
    return padded([percent[key] for key in keys], 2) / 100 * test.duration_s[:, None, None]
