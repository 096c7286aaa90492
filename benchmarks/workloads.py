"""What is timed: fixed samples of real annotations, with random features of the published shapes."""

import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

import vmrlib
from vmrlib.data.annotations import Annotations, Dataset
from vmrlib.data.features import FeatureTable
from vmrlib.data.generator import generate
from vmrlib.data.text import StemVectors, tokenize
from vmrlib.methods import METHODS
from vmrlib.runs.corpus import Corpus
from vmrlib.runs.profile import Profile, find_profile
from vmrlib.runs.run import Run

GLOVE_DIM, CLIP_TEXT_DIM = 300, 512
TOY_BATCH_SIZE = 4


@dataclass(frozen=True)
class Setup:
    device: torch.device
    scratch: Path
    toy: bool = False  # generated annotations and tiny sizes, to check that the benchmarks run


@cache
def dataset(name: str, toy: bool) -> Dataset:
    return generate(videos=40) if toy else vmrlib.load_dataset(name)


@dataclass(frozen=True)
class RandomFeatures:
    rows: dict[str, int]
    dim: int

    def check(self, names: list[str]) -> None:
        assert self.rows.keys() >= set(names)

    def load(self, names: list[str]) -> FeatureTable:
        table = FeatureTable.allocate(names, [self.rows[name] for name in names], self.dim)
        np.random.default_rng(0).standard_normal(dtype=np.float32, out=table.rows[1:])
        return table


def video_features(annotations: Annotations, rows_per_s: float, dim: int) -> RandomFeatures:
    rows = np.ceil(annotations.duration_s * rows_per_s).astype(int).tolist()
    return RandomFeatures(dict(zip(annotations.video, rows, strict=True)), dim)


@dataclass(frozen=True)
class Workload:
    """A model as its released code is configured. On a CPU, ViGA gets smaller batches."""

    model: str
    clip_dim: int
    rows_per_s: float
    batch_size: int
    prediction_batch_size: int
    batches: int  # in the training sample, and in the test sample
    top: int = 1
    method: str = "plain"
    dataset: str = "charades-sta"
    profile: str = "paper"
    rehearse: bool = False  # a pass is so short that preparing kernels would be much of the first one

    def sized_for(self, setup: Setup) -> Workload:
        if setup.toy:
            sizes = {"batch_size": TOY_BATCH_SIZE, "prediction_batch_size": TOY_BATCH_SIZE}
            return replace(self, profile="demo", clip_dim=8, batches=2, **sizes)
        if setup.device.type == "cpu":
            return self
        # A GPU affords the published batch, and needs more batches for a steady figure.
        size = Profile.read(find_profile(self.profile)).schedule(self.model, self.dataset).batch_size
        return replace(
            self, batch_size=size, prediction_batch_size=max(size, self.prediction_batch_size), batches=32
        )

    def splits(self, toy: bool = False) -> dict[str, Annotations]:
        """Whole videos, but for the last, which is cut to fill the last batch exactly."""
        data, splits = dataset(self.dataset, toy), {}
        for name, split, size in (
            ("train", data.train, self.batch_size),
            ("val", data.test, self.prediction_batch_size),
        ):
            sample, _ = split.clean().split_videos(self.batches * size)
            splits[name] = sample[np.argsort(sample.video, kind="stable")[: self.batches * size]]
        return splits

    def corpus(self, splits: dict[str, Annotations]) -> Corpus:
        every = Annotations.concat(list(splits.values()))
        features = video_features(every, self.rows_per_s, self.clip_dim)
        if self.dataset != "qvhighlights":
            return Corpus(splits, features, StemVectors(GLOVE_DIM))
        # CLIP adds a start token, an end token, and one for the full stop.
        tokens = {qid: len(tokenize(query)) + 3 for qid, query in zip(every.qid, every.query, strict=True)}
        return Corpus(splits, features, query_features=RandomFeatures(tokens, CLIP_TEXT_DIM))

    def run(self, toy: bool = False) -> Run:
        profile = Profile.read(find_profile(self.profile))
        schedule = replace(profile.schedule(self.model, self.dataset), batch_size=self.batch_size, epochs=100)
        architecture = profile.architecture(self.model, self.dataset)
        return Run(self.corpus(self.splits(toy)), architecture, schedule, METHODS[self.method]())


WORKLOADS = {
    "vslnet": Workload("vslnet", 1024, 1, 16, 16, batches=192, rehearse=True),
    "viga": Workload("viga", 4096, 3, 16, 16, batches=8),
    "shuffle": Workload("qave", 1024, 1, 32, 32, batches=8, method="shuffle"),
    "2d-tan": Workload("2d-tan", 4096, 8, 32, 32, batches=1, top=5),
    "moment-detr": Workload(
        "moment-detr", 2816, 0.5, 32, 100, batches=8, top=10, dataset="qvhighlights", rehearse=True
    ),
}
# The size that the notebooks train, whose steps are the shortest.
SMALL_VSLNET = Workload("vslnet", 16, 1, 64, 64, batches=8, profile="public")


def write_queries(path: Path, annotations: Annotations) -> Path:
    """Write the QVHighlights layout, and ten random ranked answers a query to `predictions_of(path)`."""
    rng = np.random.default_rng(0)
    spans_s = np.sort(rng.random((len(annotations), 10, 2))) * annotations.duration_s[:, None, None]
    answers = np.dstack([spans_s, -np.sort(-rng.random(spans_s.shape[:2]))]).round(4)
    columns = annotations.video, annotations.duration_s, annotations.query, annotations.windows_s
    with path.open("w") as truth, predictions_of(path).open("w") as predictions:
        for qid, (video, duration_s, query, windows_s) in enumerate(zip(*columns, strict=True)):
            entry = {"qid": qid, "vid": video, "query": query}
            print(
                json.dumps(entry | {"duration": duration_s, "relevant_windows": windows_s.tolist()}),
                file=truth,
            )
            print(json.dumps(entry | {"pred_relevant_windows": answers[qid].tolist()}), file=predictions)
    return path


def predictions_of(path: Path) -> Path:
    return path.with_suffix(".predictions.jsonl")
