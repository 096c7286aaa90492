"""The options of `vmrlib generate`."""

from typing import Annotated

import tyro

import vmrlib
from vmrlib.cli.evaluate import Rate, Unit
from vmrlib.cli.options import Features, File, Files, Folder, OnByDefault, OptionalFile, Seed


def generate(
    protocol: Annotated[str, tyro.conf.arg(metavar="redis|redis-warp|shift|wrong-video")],
    annotations: File,
    out: Folder,
    features: Features = (),
    predictions: OptionalFile = None,
    unit: Unit = None,
    fps: Rate = None,
    train: OptionalFile = None,
    speech: Features = (),
    durations: Files = (),
    seed: Seed = 0,
    check_lengths: OnByDefault = True,
    keep_order: OnByDefault = True,
) -> None:
    """Write a test set whose moments or videos have been moved, for a model in any code base.

    Args:
        protocol: redis rotates each video, so that its moment lands where answers are rare; redis-warp
            stretches it instead, which gives the moment away; shift splices in other videos' footage;
            wrong-video asks each query of another video.
        annotations: The split to edit.
        out: A new folder for annotations.jsonl and any features.h5.
        features: Files or folders of video features; several kinds are joined. Not for wrong-video.
        predictions: For redis, a model's answers to move moments away from; by default, the true ones.
        unit: What the predicted times are in, if not seconds.
        fps: Frames a second, for --unit frames.
        train: For redis, take those answers or moments on this split, in place of --annotations.
        speech: Features of each video's speech, to be edited alike and written to speech.h5.
        durations: Files of video lengths, for annotations that have none (Charades-STA).
        seed: Decides where each moment goes.
        check_lengths: Accept features whose lengths do not fit the durations.
        keep_order: Cut a video open even if its query has an order word, or is not in English.
    """
    print(vmrlib.generate(**locals()), flush=True)
