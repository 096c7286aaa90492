"""The options of `vmrlib audit`."""

from pathlib import Path
from typing import Annotated

import tyro

import vmrlib
from vmrlib.cli.options import (
    Files,
    Name,
    OptionalFile,
    show,
)


def audit(
    dataset: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None,
    train: OptionalFile = None,
    test: OptionalFile = None,
    durations: Files = (),
    candidates: Name = "all",
    predictions: OptionalFile = None,
    report: Annotated[Path | None, tyro.conf.arg(metavar="FILE.html")] = None,
    json: bool = False,
) -> None:
    """Measure how much of a benchmark can be answered without the video.

    Args:
        dataset: charades-sta, charades-cd, activitynet, activitynet-cd, qvhighlights or hirest.
        train: Your training annotations, in place of --dataset.
        test: Your test annotations, in place of --dataset.
        durations: Files of video lengths, for annotations that have none (Charades-STA).
        candidates: The spans a model can answer with: all, viga-charades, viga-activitynet, ...
        predictions: A model's predictions on the test split.
        report: Also write one self-contained HTML page.
        json: Print one JSON object and nothing else.
    """
    show(vmrlib.audit(dataset, train, test, durations, candidates, predictions, report), json)
