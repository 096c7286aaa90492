"""The options of `vmrlib generate`."""

from typing import Annotated

import tyro

import vmrlib
from vmrlib.cli.options import Features, File, Files, Folder, OnByDefault, OptionalFile, Seed


def generate(
    protocol: Annotated[str, tyro.conf.arg(metavar="redis|shift")],
    annotations: File,
    features: Features,
    out: Folder,
    predictions: OptionalFile = None,
    train: OptionalFile = None,
    speech: Features = (),
    durations: Files = (),
    seed: Seed = 0,
    check_lengths: OnByDefault = True,
) -> None:
    """Write a test set whose moments have been moved, for a model in any code base.

    Args:
        protocol: redis warps each video; shift splices in other videos' footage.
        annotations: The split to edit.
        features: Files or folders of video features; several kinds are joined.
        out: A new folder for annotations.jsonl and features.h5.
        predictions: For redis, a model's answers to move moments away from; by default, the true ones.
        train: For redis, take those answers or moments on this split, in place of --annotations.
        speech: Features of each video's speech, to be edited alike and written to speech.h5.
        durations: Files of video lengths, for annotations that have none (Charades-STA).
        seed: Decides where each moment goes.
        check_lengths: Accept features whose lengths do not fit the durations.
    """
    print(vmrlib.generate(**locals()), flush=True)
