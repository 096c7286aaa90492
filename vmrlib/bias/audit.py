"""How far guessing gets, whether a model beats it, and what it owes to the video: `vmrlib audit`."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vmrlib.bias.blind import blind_predictions
from vmrlib.bias.control import read_control
from vmrlib.bias.findings import Audit
from vmrlib.bias.references import MAIN_METRIC, References, references
from vmrlib.data.annotations import Annotations, Dataset
from vmrlib.data.predictions import Predictions
from vmrlib.data.readers import PathLike
from vmrlib.errors import VmrlibError
from vmrlib.evaluation import Evaluation, evaluate
from vmrlib.files import replacing
from vmrlib.spans import candidate_sets

MAX_OUTPUT_BYTES = 2**24  # far above any page or table of ours
_REPORT = re.compile(
    r"\s*<!doctype html>.*?<title>Audit: .*<footer [^>]*><p>Written by <code>vmrlib audit</code>", re.DOTALL
)


def blind_scores(train: Annotations, test: Annotations) -> dict[str, Evaluation]:
    """The scores on `test`, with intervals, of the baselines in `bias.blind`."""
    answers = blind_predictions(train, test)
    return {name: evaluate(test, Predictions(spans_s[:, None])) for name, spans_s in answers.items()}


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
    control_truth: PathLike | None = None,
    unit: str | None = None,
    fps: float | None = None,
    subset: bool = False,
) -> Audit:
    """Audit a data set's main test split, or `train` and `test` of your own.

    `predictions` are a model's answers on the test split, and `control` its answers on the wrong-video test,
    whose annotations are `control_truth`. `unit`, `fps` and `subset` are as for `evaluate`. `candidates`
    names one of `spans.candidate_sets()`. `report` is an HTML file to write it all to.
    """
    given = {"training": train, "test": test, "predictions": predictions, "control": control}
    files = {role: Path(file) for role, file in given.items() if isinstance(file, PathLike)}
    if report is not None:
        lengths = [durations] if isinstance(durations, PathLike) else durations
        check_output(Path(report), [*files.values(), *lengths], (".html", ".htm"), _REPORT.match, "report")
    if candidates not in candidate_sets():
        raise VmrlibError(f"unknown candidate set {candidates!r}; choose from {', '.join(candidate_sets())}")
    if predictions is None and (control is not None or unit or fps or subset):
        raise VmrlibError("--control, --unit, --fps and --subset describe a model, so need --predictions")
    if control is None and control_truth is not None:
        raise VmrlibError("--control-truth says which videos --control answers, so needs it")

    data = references(dataset, train, test, durations)
    model = (
        None if predictions is None else evaluate(data.test, predictions, unit=unit, fps=fps, subset=subset)
    )
    rows = model.rows if model else data.test.has_moment
    options: dict[str, list[Any]] = {
        "predictions": [files.get("predictions", "ANSWERS")],
        "unit": [unit],
        "fps": [fps],
    }
    result = Audit(data, rows, data.blind(rows), model, None, candidates, _commands(data, options, subset))
    if control is not None:
        result = with_control(result, predictions, control, truth=control_truth, unit=unit, fps=fps)
    if report is not None:
        from vmrlib.bias.page import render  # Matplotlib is slow to import

        # A report is made to be passed on, so it gives files' names without their folders.
        shown = replace(result, commands=_commands(data, options, subset, lambda path: path.name))
        write_output(Path(report), render(shown, {role: file.name for role, file in files.items()}))
    return result


def with_control(
    result: Audit, predictions: object, control: PathLike | Predictions, **reading: Any
) -> Audit:
    """The audit of `predictions`, with its video's share taken from `control`."""
    assert result.model
    if isinstance(predictions, PathLike) and isinstance(control, PathLike) and _same(control, [predictions]):
        raise VmrlibError(
            f"{control} is the predictions themselves; a control is a second run, on wrong videos"
        )
    bounds = result.margins[MAIN_METRIC]["interval"]
    beats_guessing = bool(bounds) and bounds[0] > 0
    found = read_control(
        control, result.references.test, result.model, beats_guessing=beats_guessing, **reading
    )
    return replace(result, control=found)


def _commands(
    data: References, options: dict[str, list[Any]], subset: bool, shown: Callable[[Path], str] = str
) -> list[str]:
    """The steps that would measure the video's share on every query, ready for a shell."""

    def written(**options: Sequence[Any]) -> str:
        given = {name: values for name, values in options.items() if any(values)}
        words = [word for name, values in given.items() for word in (f"--{name}", *values)]
        return shlex.join(shown(word) if isinstance(word, Path) else str(word) for word in words)

    files: dict[str, Sequence[Any]] = {"train": ["TRAIN"], "test": ["TEST"], "durations": [], **data.files}
    splits = written(dataset=[data.benchmark]) if data.benchmark else written(**files)
    test = written(annotations=files["test"], durations=files["durations"])
    return [
        f"vmrlib generate --protocol wrong-video {test} --out wrong-video",
        "# Run the model on the annotations in wrong-video/, and save its answers as CONTROL.",
        f"vmrlib audit {splits} {written(**options)}{' --subset' * subset} --control CONTROL",
    ]


def _same(path: PathLike, files: Iterable[PathLike]) -> bool:
    return Path(path).exists() and any(Path(file).exists() and Path(path).samefile(file) for file in files)


def check_output(
    path: Path,
    inputs: Iterable[PathLike],
    suffixes: Sequence[str],
    is_ours: Callable[[str], object],
    kind: str,
) -> None:
    """Refuse, before any work, to write over anything but an earlier output of the same `kind`."""
    if _same(path, inputs):
        raise VmrlibError(f"{path} is one of the input files; give the {kind} another name")
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise VmrlibError(f"{path}: the {kind} must be a file whose name ends in {' or '.join(suffixes)}")
    if path.exists() and path.stat().st_size:
        small = path.stat().st_size < MAX_OUTPUT_BYTES
        if not (small and is_ours(path.read_text(encoding="utf-8", errors="replace"))):
            raise VmrlibError(
                f"{path} exists and is not an earlier {kind} of ours; move it, or give another name"
            )


def write_output(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        # JSON and file names can hold half of a surrogate pair, which UTF-8 cannot.
        scratch.write_text(text, encoding="utf-8", errors="xmlcharrefreplace")
