"""Ten times the input, on generated annotations: as more videos, and as more queries on the same videos."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from epochs import Trainer, clock_for
from timing import Record, once_s
from workloads import SMALL_VSLNET, Setup, predictions_of, video_features, write_queries

import vmrlib
from vmrlib.data.annotations import Annotations
from vmrlib.data.generator import generate

GENERATED_CLIP_DIM = 64
Splits = dict[str, Annotations]
Work = Callable[[], object]


def _audit(splits: Splits, setup: Setup) -> Work:
    files = {name: write_queries(setup.scratch / f"{name}.jsonl", split) for name, split in splits.items()}
    return lambda: vmrlib.audit(**files).as_dict()


def _evaluate(splits: Splits, setup: Setup) -> Work:
    truth = write_queries(setup.scratch / "test.jsonl", splits["test"])
    return partial(vmrlib.evaluate, truth, predictions_of(truth))


def _generate(splits: Splits, setup: Setup) -> Work:
    test, features = splits["test"], setup.scratch / "features.h5"
    video_features(test, 1, GENERATED_CLIP_DIM).load(sorted(set(test.video))).save(features)
    files = {"annotations": write_queries(setup.scratch / "test.jsonl", test), "features": features}
    return partial(vmrlib.generate, protocol="redis", out=setup.scratch / "edited", **files)


def _epoch(splits: Splits, setup: Setup) -> Work:
    corpus = SMALL_VSLNET.corpus({"train": splits["train"], "val": splits["test"]})
    return Trainer(replace(SMALL_VSLNET.run(toy=True), corpus=corpus), setup.device).epoch


# With the usual number of videos. A quarter are test videos, so 5,000 give about as many as Charades-STA has.
WORKS = {
    "audit": (_audit, 5000),
    "evaluate": (_evaluate, 5000),
    "generate": (_generate, 2000),
    "epoch": (_epoch, 1000),
}


def on_fewer_videos(split: Annotations, factor: int) -> Annotations:
    """The same queries, crowded onto one video in `factor`."""
    _, example, video = np.unique(split.video.astype(str), return_index=True, return_inverse=True)
    host = split[example[video // factor]]
    windows_s = split.fractions * host.duration_s[:, None, None]
    return replace(
        split, video=host.video, source=host.video, duration_s=host.duration_s, windows_s=windows_s.round(2)
    )


def scaling(setup: Setup) -> Iterator[Record]:
    """Each size runs once, so that none is helped by what an earlier call left in a cache."""

    def seconds(prepare: Callable[[Splits, Setup], Work], splits: Splits) -> float:
        with tempfile.TemporaryDirectory(dir=setup.scratch) as scratch:
            return once_s(prepare(splits, replace(setup, scratch=Path(scratch))), clock_for(setup.device))

    for name, (prepare, videos) in WORKS.items():
        videos = 12 if setup.toy else videos
        seconds(prepare, generate(videos // 2).splits)  # warms up
        usual_s, large = seconds(prepare, generate(videos).splits), generate(10 * videos).splits
        crowded = {name: on_fewer_videos(split, 10) for name, split in large.items()}
        yield {
            "work": name,
            "usual_s": usual_s,
            "ten_times_the_videos": seconds(prepare, large) / usual_s,
            "ten_times_the_queries": seconds(prepare, crowded) / usual_s,
        }
