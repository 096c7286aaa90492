"""Writing a test protocol out as files, for a model in any code base: `vmrlib generate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vmrlib.bias.wrong_video import WrongVideoTest, write_wrong_video
from vmrlib.commands.inputs import check_seed
from vmrlib.data.annotations import Annotations
from vmrlib.data.features import FeatureSource
from vmrlib.data.predictions import read_predictions
from vmrlib.data.readers import PathLike, read_annotations
from vmrlib.edits.redis import prediction_density, reverse_density
from vmrlib.errors import VmrlibError

PROTOCOLS = ("redis", "redis-warp", "shift", "wrong-video")

type Paths = PathLike | Sequence[PathLike]


@dataclass(frozen=True)
class Generated:
    """Where the files are, and counts of the queries in them."""

    out: Path
    queries: int
    unchanged: int  # written with their own footage, as it was
    with_order_word: int  # or not in English
    unwarpable: int  # the moment fills the video
    with_added_windows: int  # a video that plays beside their own has a right answer too

    def __repr__(self) -> str:
        return (
            f"Wrote {self.queries:,} queries and their features to {self.out}.\n"
            f"  Videos left as they were: {self.unchanged:,}\n"
            f"  Moments that fill their own video: {self.unwarpable:,}\n"
            f"  Queries with an order word, or not in English: {self.with_order_word:,}\n"
            f"  Queries with answers in borrowed footage, now labelled: {self.with_added_windows:,}"
        )


def generate(
    protocol: str,
    annotations: PathLike | Annotations,
    features: Paths | FeatureSource | None = None,
    out: PathLike | None = None,
    *,
    predictions: PathLike | None = None,
    unit: str | None = None,
    fps: float | None = None,
    train: PathLike | Annotations | None = None,
    speech: Paths | FeatureSource | None = None,
    durations: Paths = (),
    seed: int = 0,
    check_lengths: bool = True,
    keep_order: bool = True,
) -> Generated | WrongVideoTest:
    """Write `annotations` under one of the `PROTOCOLS`, in the new folder `out`.

    Both forms of `redis` move moments away from a model's `predictions` or, without any, from the annotated
    moments. Either is taken on `train` if that is given, as the paper does, and otherwise on `annotations`.
    """
    if protocol not in PROTOCOLS:
        raise VmrlibError(f"There is no protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}.")
    if out is None:
        raise VmrlibError("Name a new folder to write to, as out=FOLDER.")
    is_redis = protocol.startswith("redis")
    if not is_redis and (predictions is not None or train is not None):
        raise VmrlibError(f"--predictions and --train are for redis: {protocol} is the same for every model.")
    if predictions is None and (unit, fps) != (None, None):
        raise VmrlibError("--unit and --fps describe the times in --predictions, which is not given.")
    check_seed(seed)
    if protocol == "wrong-video":
        return write_wrong_video(annotations, out, durations=durations, seed=seed)
    if not features:
        raise VmrlibError(f"{protocol} edits video features, so it needs --features.")

    def read(file: PathLike | Annotations) -> Annotations:
        return file if isinstance(file, Annotations) else read_annotations(file, durations)

    from vmrlib.commands.edited import write_edited  # loads torch, which wrong-video does without

    given, density = read(annotations), None
    if is_redis:
        density = _reverse_density(given if train is None else read(train), predictions, unit, fps)
    counts = write_edited(protocol, given, density, features, speech, out, seed, check_lengths, keep_order)
    return Generated(Path(out), **counts)


def _reverse_density(
    annotations: Annotations, predictions: PathLike | None, unit: str | None, fps: float | None
) -> np.ndarray:
    spans = annotations.moments
    if predictions is not None:
        # The unit is not guessed from the truth, which a biased model may be far from.
        first_s = read_predictions(predictions, annotations, unit=unit or "seconds", fps=fps).spans_s[:, 0]
        spans = np.clip(first_s / annotations.duration_s[:, None], 0, 1)
    spans = spans[spans[:, 1] > spans[:, 0]]
    if not len(spans):
        raise VmrlibError(
            f"{predictions or 'The annotations'}: no span lies inside its video, so none can be avoided."
        )
    return reverse_density(prediction_density(spans))
