"""The options of `vmrlib audit` and `vmrlib compare`."""

from pathlib import Path
from typing import Annotated

import tyro

import vmrlib
from vmrlib.cli.evaluate import OptionalName, Rate, Unit
from vmrlib.cli.options import Files, Name, OptionalFile, show


def audit(
    dataset: OptionalName = None,
    train: OptionalFile = None,
    test: OptionalFile = None,
    durations: Files = (),
    candidates: Name = "all",
    predictions: OptionalFile = None,
    control: OptionalFile = None,
    unit: Unit = None,
    fps: Rate = None,
    subset: bool = False,
    report: Annotated[Path | None, tyro.conf.arg(metavar="FILE.html")] = None,
    json: bool = False,
) -> None:
    """Say how far guessing gets, whether a model beats it, and how much of its score comes from the video.

    Args:
        dataset: A benchmark, such as charades-sta, charades-cd, activitynet or qvhighlights.
        train: Your training annotations, in place of --dataset.
        test: Your test annotations, in place of --dataset.
        durations: Files of video lengths, for annotations that have none (Charades-STA).
        candidates: The spans a model can answer with: all, viga-charades, viga-activitynet, ...
        predictions: A model's predictions on the test split.
        control: Its predictions on the test that `generate --protocol wrong-video` writes.
        unit: What the predicted times are in, if not seconds.
        fps: Frames a second, for --unit frames.
        subset: Score only the queries that the predictions have an entry for.
        report: Also write one self-contained HTML page.
        json: Print one JSON object and nothing else.
    """
    options = {name: value for name, value in locals().items() if name != "json"}
    show(vmrlib.audit(**options), json)


def compare(
    files: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="[NAME=]FILE ...")] = (),
    dataset: OptionalName = None,
    train: OptionalFile = None,
    test: OptionalFile = None,
    durations: Files = (),
    control: Annotated[tuple[str, ...], tyro.conf.arg(metavar="NAME=FILE [NAME=FILE ...]")] = (),
    unit: Annotated[str | None, tyro.conf.arg(metavar="UNIT[,UNIT...]")] = None,
    fps: Annotated[str | None, tyro.conf.arg(metavar="N[,N...]")] = None,
    subset: bool = False,
    out: Annotated[Path | None, tyro.conf.arg(metavar="TABLE.tex|.csv|.html")] = None,
    json: bool = False,
) -> None:
    """Put several models in one table, beside blind guesses and people.

    Args:
        files: Each model's predictions. With none, the released predictions for --dataset.
        dataset: A benchmark, such as charades-sta, charades-cd, activitynet or qvhighlights.
        train: Your training annotations, in place of --dataset.
        test: Your test annotations, in place of --dataset.
        durations: Files of video lengths, for annotations that have none (Charades-STA).
        control: Models' predictions on the wrong-video test, each under its model's name.
        unit: seconds, percent, fraction or frames: one for all files, or one for each, with commas.
        fps: Frames a second: one for all files in frames, or one for each of them, with commas.
        subset: Score only the queries that every file has an entry for.
        out: Also write the table as LaTeX, CSV or HTML.
        json: Print one JSON object and nothing else.
    """
    from vmrlib.commands.compare import named

    try:
        rates = [float(rate) for rate in fps.split(",")] if fps else None
    except ValueError:
        raise vmrlib.VmrlibError(f"--fps takes numbers with commas between them, not {fps!r}") from None
    result = vmrlib.compare(
        named(files) or None,
        dataset,
        train,
        test,
        durations,
        controls=named(control),
        unit=unit.split(",") if unit else None,
        fps=rates,
        subset=subset,
        out=out,
    )
    show(result, json)
