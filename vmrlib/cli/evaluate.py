"""The options of `vmrlib evaluate`."""

from typing import Annotated, Literal

import tyro

import vmrlib
from vmrlib.cli.options import File, Files, OptionalFile, show

OptionalName = Annotated[str | None, tyro.conf.arg(metavar="NAME")]
Unit = Annotated[
    Literal["seconds", "percent", "fraction", "frames"] | None,
    tyro.conf.arg(metavar="{seconds,percent,fraction,frames}"),
]
Rate = Annotated[float | None, tyro.conf.arg(metavar="N")]


def evaluate(
    predictions: File,
    truth: OptionalFile = None,
    dataset: OptionalName = None,
    split: OptionalName = None,
    durations: Files = (),
    unit: Unit = None,
    fps: Rate = None,
    subset: bool = False,
    strict: bool = False,
    unclipped: bool = False,
    allow_missing: bool = False,
    json: bool = False,
) -> None:
    """Score a model's predictions, with 95% intervals over videos.

    Args:
        predictions: Spans or free-text answers, as JSON, JSONL, CSV or a zip file.
        truth: The annotations; the layout is recognised from the content.
        dataset: A benchmark such as charades-sta, in place of --truth.
        split: The split of --dataset, if not its main test split.
        durations: Files of video lengths, for annotations that have none (Charades-STA).
        unit: What the predicted times are in, if not seconds.
        fps: Frames a second, for --unit frames.
        subset: Score only the queries that the predictions have an entry for.
        strict: Count an IoU equal to the threshold as a miss.
        unclipped: Leave true windows that run past the video as they are.
        allow_missing: Score queries that have no prediction as misses.
        json: Print one JSON object and nothing else.
    """
    result = vmrlib.evaluate(
        truth,
        predictions,
        durations,
        strict=strict,
        clip_truth=not unclipped,
        allow_missing=allow_missing,
        dataset=dataset,
        split=split,
        unit=unit,
        fps=fps,
        subset=subset,
    )
    show(result, json)
