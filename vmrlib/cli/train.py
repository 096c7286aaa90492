"""The options of `vmrlib train` and `vmrlib predict`."""

from typing import Annotated

import tyro

import vmrlib
from vmrlib.cli.options import (
    Count,
    Device,
    Features,
    File,
    Files,
    Folder,
    Name,
    OnByDefault,
    OptionalFile,
    Seed,
)


def train(
    train: File,
    val: File,
    features: Features,
    model: Name,
    out: Folder,
    method: Name = "plain",
    glove: OptionalFile = None,
    query_features: Features = (),
    speech: Features = (),
    durations: Files = (),
    centre: OnByDefault = True,
    profile: Annotated[str, tyro.conf.arg(metavar="PROFILE")] = "real",
    epochs: Count = None,
    max_clips: Count = None,
    seed: Seed = 0,
    device: Device = None,
    check_lengths: OnByDefault = True,
) -> None:
    """Train and save a model, and say how much of its score needs the video.

    Args:
        train: The training annotations.
        val: Annotations of other videos, on which the epoch is chosen.
        features: Files or folders of video features; several kinds are joined.
        model: vslnet, viga, qave, span-transformer, 2d-tan, moment-detr or clip-span.
        out: A new folder for the model. Repeat a killed command to resume it.
        method: plain, shuffle, dea, diversified or recipe.
        glove: Word vectors as text. Without them, words are learned.
        query_features: Text features named by query id, in place of words.
        speech: Features of each video's speech.
        durations: Files of video lengths, for annotations that have none (Charades-STA).
        centre: Use the features as they are, and do not remove each video's mean.
        profile: Sizes and schedules: real, paper, or a TOML file of your own.
        epochs: How long to train, in place of the profile's number. dea adds its second stage.
        max_clips: Resample longer videos to this many clips. By default, as many as the moments need.
        seed: Decides the first weights and the order of the queries.
        device: Where to train, such as cpu or cuda.
        check_lengths: Accept features whose lengths do not fit the durations.
    """
    print(vmrlib.train(**locals()), flush=True)


def predict(
    model: Annotated[Folder, tyro.conf.Positional],
    annotations: File,
    features: Features,
    out: File,
    query_features: Features = (),
    speech: Features = (),
    durations: Files = (),
    device: Device = None,
    check_lengths: OnByDefault = True,
    check_features: OnByDefault = True,
) -> None:
    """Answer queries with a saved model, in Moment-DETR's prediction layout.

    Args:
        model: The folder that `vmrlib train` wrote.
        annotations: The queries; they need no labels.
        features: The kinds of video features that the model was trained on, in the same order.
        out: The JSONL file to write.
        query_features: Text features named by query id, if the model was trained on them.
        speech: Features of each video's speech, if the model was trained on them.
        durations: Files of video lengths, for annotations that have none (Charades-STA).
        device: Where to run, such as cpu or cuda.
        check_lengths: Accept features whose lengths do not fit the durations.
        check_features: Accept features whose rate, scale or channels are unlike the training ones'.
    """
    vmrlib.predict(**locals())
