"""Writing a test protocol out as files, for a model in any code base: `vmrlib generate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vmrlib.bias.wrong_video import WrongVideoTest, write_wrong_video
from vmrlib.commands.inputs import check_seed
from vmrlib.data.annotations import Annotations
from vmrlib.data.features import FeatureSource
from vmrlib.data.readers import PathLike
from vmrlib.errors import VmrlibError

# The options that each protocol takes, beside --annotations, --durations, --seed and --out.
_ON_FEATURES = ("--features", "--speech", "--no-check-lengths")
OPTIONS = {
    "redis": (*_ON_FEATURES, "--predictions", "--train", "--no-keep-order"),
    "redis-warp": (*_ON_FEATURES, "--predictions", "--train"),
    "shift": (*_ON_FEATURES, "--no-keep-order"),
    "wrong-video": (),
}

type Paths = PathLike | Sequence[PathLike]


@dataclass(frozen=True)
class Generated:
    """Where the files are, and counts of the queries in them."""

    out: Path
    protocol: str
    queries: int
    unchanged: int  # written with their own footage, as it was
    with_order_word: int  # or not in English
    unwarpable: int  # the moment fills the video
    borrowing: int  # other videos play beside their own
    with_added_windows: int  # one of those videos has a right answer too

    def __repr__(self) -> str:
        lines = [f"Videos left as they were: {self.unchanged:,}"]
        if self.protocol == "shift":
            lines.append(f"Queries with no other video fit to play beside: {self.queries - self.borrowing:,}")
            lines.append(
                f"Queries with answers in the other videos, now labelled: {self.with_added_windows:,}"
            )
        else:
            lines.append(f"Moments that fill their video, and so cannot move: {self.unwarpable:,}")
        if self.protocol == "redis-warp":
            lines.append("The warp's changes of speed give the moment away. To test a model, use redis.")
        else:
            lines.append(
                f"Videos kept whole for an order word, or a query not in English: {self.with_order_word:,}"
            )
        return "\n  ".join([f"Wrote {self.queries:,} queries and their features to {self.out}.", *lines])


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
    """Write `annotations` under one of the protocols in `OPTIONS`, in the new folder `out`.

    Both forms of `redis` move moments away from a model's `predictions` or, without any, from the annotated
    moments. Either is taken on `train` if that is given, as the paper does, and otherwise on `annotations`.
    """
    if protocol not in OPTIONS:
        raise VmrlibError(f"There is no protocol {protocol!r}; choose from {', '.join(OPTIONS)}.")
    if out is None:
        raise VmrlibError("Name a new folder to write to, as out=FOLDER.")
    given = {
        "--features": features,
        "--speech": speech,
        "--predictions": predictions is not None,
        "--train": train is not None,
        "--no-check-lengths": not check_lengths,
        "--no-keep-order": not keep_order,
    }
    for option in given:
        if given[option] and option not in OPTIONS[protocol]:
            takers = ", ".join(name for name, options in OPTIONS.items() if option in options)
            raise VmrlibError(f"{option} does not apply to {protocol}. It is for {takers}.")
    if predictions is None and (unit, fps) != (None, None):
        raise VmrlibError("--unit and --fps describe the times in --predictions, which is not given.")
    check_seed(seed)
    if protocol == "wrong-video":
        return write_wrong_video(annotations, out, durations=durations, seed=seed)
    if not features:
        raise VmrlibError(f"{protocol} edits video features, so it needs --features.")

    from vmrlib.commands.edited import write_edited  # loads torch, which wrong-video does without

    counts = write_edited(
        protocol,
        annotations,
        features,
        Path(out),
        predictions=predictions,
        unit=unit or "seconds",  # not guessed from the truth, which a biased model may be far from
        fps=fps,
        train=train,
        speech=speech,
        durations=durations,
        seed=seed,
        check_lengths=check_lengths,
        keep_order=keep_order,
    )
    return Generated(Path(out), protocol, **counts)
