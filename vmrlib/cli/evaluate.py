"""The options of `vmrlib evaluate`."""

import vmrlib
from vmrlib.cli.options import File, Files, show


def evaluate(
    truth: File,
    predictions: File,
    durations: Files = (),
    strict: bool = False,
    unclipped: bool = False,
    allow_missing: bool = False,
    json: bool = False,
) -> None:
    """Score a model's predictions, with 95% intervals over videos.

    Args:
        truth: The annotations; the layout is recognised from the content.
        predictions: In Moment-DETR's, ShufflingVideosForTSG's or HiREST's layout.
        durations: Files of video lengths, for annotations that have none (Charades-STA).
        strict: Count an IoU equal to the threshold as a miss.
        unclipped: Leave true windows that run past the video as they are.
        allow_missing: Score queries that have no prediction as misses.
        json: Print one JSON object and nothing else.
    """
    result = vmrlib.evaluate(
        truth, predictions, durations, strict=strict, clip_truth=not unclipped, allow_missing=allow_missing
    )
    show(result, json)
