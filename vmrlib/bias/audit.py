"""How far guessing gets, whether a model beats it, and what it owes to the video: `vmrlib audit`."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vmrlib.bias.control import with_control
from vmrlib.bias.findings import Audit
from vmrlib.bias.references import references
from vmrlib.data.annotations import Annotations, Dataset
from vmrlib.data.catalog import DATASETS
from vmrlib.data.predictions import Predictions
from vmrlib.data.readers import PathLike
from vmrlib.data.sources import fetch
from vmrlib.errors import VmrlibError
from vmrlib.evaluation import evaluate
from vmrlib.files import replacing
from vmrlib.spans import candidate_sets

MAX_OUTPUT_BYTES = 2**24  # far above any page or table of ours
_REPORT = re.compile(
    r"\s*<!doctype html>.*?<title>Audit: .*<footer [^>]*><p>Written by <code>vmrlib audit</code>", re.DOTALL
)


def audit(
    dataset: str | Dataset | None = None,
    train: PathLike | Annotations | None = None,
    test: PathLike | Annotations | None = None,
    durations: Sequence[PathLike] | PathLike = (),
    candidates: str = "all",
    predictions: PathLike | Predictions | None = None,
    report: PathLike | None = None,
    *,
    control: PathLike | Predictions | None = None,
    unit: str | None = None,
    fps: float | None = None,
    subset: bool = False,
) -> Audit:
    """Audit a data set's main test split, or `train` and `test` of your own.

    `predictions` are a model's answers on the test split, and `control` its answers on the wrong-video test.
    `unit`, `fps` and `subset` are as for `evaluate`. `candidates` names one of `spans.candidate_sets()`.
    `report` is an HTML file to write it all to.
    """
    if report is not None:
        check_output(Path(report), (".html", ".htm"), _REPORT.match, "report")
    if candidates not in candidate_sets():
        raise VmrlibError(f"unknown candidate set {candidates!r}; choose from {', '.join(candidate_sets())}")
    if predictions is None and (control is not None or unit or fps or subset):
        raise VmrlibError("--control, --unit, --fps and --subset describe a model, so need --predictions")

    data = references(dataset, train, test, durations)
    model = None
    if predictions is not None:
        model = evaluate(data.test, predictions, unit=unit, fps=fps, subset=subset)
    rows = model.rows if model else data.test.has_moment
    given = {"train": train, "test": test, "predictions": predictions, "control": control}
    options = dict(given, dataset=data.benchmark, durations=durations, unit=unit, fps=fps, subset=subset)
    result = Audit(data, rows, data.blind(rows), model, None, candidates, _commands(options, str))
    if control is not None:
        result = with_control(result, predictions, control, unit=unit, fps=fps)
    if report is not None:
        from vmrlib.bias.page import render  # Matplotlib is slow to import

        # A report is made to be passed on, so it gives files' names without their folders.
        names = {role: Path(file).name for role, file in given.items() if isinstance(file, PathLike)}
        shown = replace(result, commands=_commands(options, lambda file: Path(file).name))
        write_output(Path(report), render(shown, names))
    return result


def _commands(options: dict[str, Any], shown: Callable[[PathLike], str]) -> list[str]:
    """The steps that would repeat the audit with these `options` and a control, ready for a shell."""

    def files(given: Any, stand_in: str) -> str:
        listed = given if isinstance(given, list | tuple) else [given]
        return shlex.join(shown(file) if isinstance(file, PathLike) else stand_in for file in listed)

    name, test, durations = options["dataset"], options["test"], options["durations"]
    if name:
        benchmark = DATASETS[name]
        test = fetch(name, benchmark.files[benchmark.test_splits[0]])
        durations = [fetch(name, file) for file in benchmark.durations]
    test = files(test, "TEST") + (f" --durations {files(durations, '')}" if durations else "")
    again = f"--dataset {name}" if name else f"--train {files(options['train'], 'TRAIN')} --test {test}"
    again += f" --predictions {files(options['predictions'], 'ANSWERS')}"
    again += "".join(f" --{option} {options[option]}" for option in ("unit", "fps") if options[option])
    return [
        f"vmrlib generate --protocol wrong-video --annotations {test} --out wrong-video",
        "# Run the model on the annotations in wrong-video/, and save its answers as CONTROL.",
        f"vmrlib audit {again}{' --subset' * options['subset']} --control CONTROL",
    ]


def check_output(path: Path, suffixes: Sequence[str], is_ours: Callable[[str], object], kind: str) -> None:
    """Refuse, before any work, to write over anything but an earlier output of the same `kind`."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise VmrlibError(f"{path}: the {kind} must be a file whose name ends in {' or '.join(suffixes)}")
    size = path.stat().st_size if path.exists() else 0
    if size > MAX_OUTPUT_BYTES or (size and not is_ours(path.read_text("utf-8", errors="replace"))):
        raise VmrlibError(f"{path} exists and is not an earlier {kind} of ours; give another name")


def write_output(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        # JSON and file names can hold half of a surrogate pair, which UTF-8 cannot.
        scratch.write_text(text, encoding="utf-8", errors="xmlcharrefreplace")
