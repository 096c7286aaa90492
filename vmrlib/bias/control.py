"""A model's answers on the wrong-video test, read and checked to be what they claim.

Answers made on the right videos, or on another split, would pass for a finding about the model.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from vmrlib.bias.findings import Audit, Control
from vmrlib.bias.share import from_control, from_twins, spans_of
from vmrlib.bias.wrong_video import NEAR_LENGTH, length_gap, on_videos, wrong_videos
from vmrlib.data.annotations import Annotations
from vmrlib.data.parsing import bare_video, read_texts
from vmrlib.data.predictions import Predictions, read_predictions
from vmrlib.data.readers import PathLike
from vmrlib.data.records import read_records
from vmrlib.data.text import tokenize
from vmrlib.errors import VmrlibError
from vmrlib.evaluation import evaluate

_RERUN = "--control takes the model's answers on the test that `generate --protocol wrong-video` writes"
MOSTLY = 0.9  # the share of equal answers that marks two files as one run
MORE_LATE = 0.1  # the further share of answers after the video's end that marks another split or unit


def with_control(
    audit: Audit,
    predictions: object,
    control: PathLike | Predictions,
    unit: str | None = None,
    fps: float | None = None,
) -> Audit:
    """The audit of `predictions`, with its video's share taken from `control`."""
    test, model = audit.references.test, audit.model
    assert model
    name = "The control" if isinstance(control, Predictions) else str(control)
    if isinstance(predictions, PathLike) and Path(name).resolve() == Path(predictions).resolve():
        raise VmrlibError(f"{name} is the predictions themselves; {_RERUN}.")

    def read(*splits: Annotations) -> Predictions | VmrlibError:
        if isinstance(control, Predictions):
            return control
        try:  # The predictions have confirmed the unit. Answers on wrong videos may well fit another better.
            return read_predictions(control, splits[0], allow_missing=True, unit=unit or "seconds", fps=fps)
        except VmrlibError as error:
            return read(*splits[1:]) if splits[1:] else error

    wrong = on_videos(test, wrong_videos(test)[0])
    named = None if isinstance(control, Predictions) else _named(Path(control), test, wrong)
    wrong = wrong if named is None else named
    # Answers may carry their labels, which are scaled to the new video in annotations.jsonl alone.
    answers = read(wrong, replace(wrong, windows_s=test.fractions * wrong.duration_s[:, None, None]))
    on_right = read(test) if named is None else None
    if isinstance(answers, VmrlibError):
        if isinstance(on_right, Predictions):
            raise VmrlibError(f"{name} names each query's own video; {_RERUN}.")
        raise VmrlibError(f"{answers} (read as a control). {_RERUN} for this split.")
    if len(answers.spans_s) != len(test):
        raise VmrlibError(f"{name} has {len(answers.spans_s):,} answers for {len(test):,} queries.")
    if answers.answered is not None and (missing := (model.rows & ~answers.answered).sum()):
        raise VmrlibError(f"{name} has no entry for {missing:,} of the {model.queries:,} queries; {_RERUN}.")

    wrong, answers, own_s = wrong[model.rows], answers[model.rows], spans_of(model.predictions)
    scored, other_s = evaluate(wrong, answers), spans_of(answers)
    late, own_late = (found.dirt["prediction_after_video"] for found in (scored, model))
    if late - own_late > max(2, MORE_LATE * model.queries):
        raise VmrlibError(
            f"{name}: {late:,} answers start after their video's end, against {own_late:,} of the "
            "predictions. Is it for another split, or in another unit?"
        )
    share = from_control(model.truth, own_s, wrong, other_s)
    if isinstance(on_right, Predictions):
        right_s = spans_of(on_right[model.rows])
        # Ids made of a video and a number fit either test, though not with the same queries.
        misread = _equal(right_s, own_s) > MOSTLY > _equal(right_s, other_s)
        if (misread and share.shown) or (not share.shown and _watched(audit, right_s)):
            raise VmrlibError(
                f"{name} fits the right videos too well to have been made without them; {_RERUN}. If it "
                "was, give each answer the `vid` that it was made on."
            )
    return replace(audit, control=Control(share, scored.notes, not isinstance(on_right, Predictions)))


def _equal(first_s: np.ndarray, second_s: np.ndarray) -> float:
    """The share of queries with the same first answer."""
    return float(np.isclose(first_s[:, 0], second_s[:, 0], equal_nan=True).all(axis=1).mean())


def _watched(audit: Audit, spans_s: np.ndarray) -> bool:
    """Whether twins show that these answers saw the right videos, beyond doubt and beyond any leak."""
    found = from_twins(audit.test, spans_s)
    floor = max(found.lost / 2, audit.leak["twins"] or 0) if found else 0
    return bool(found and found.interval and found.interval[0] > floor)


def _named(path: Path, test: Annotations, usual: Annotations) -> Annotations | None:
    """The test on the videos that a file names beside our ids; None if they do not."""
    row_of_id = {qid: row for row, qid in enumerate(test.qid)}
    row_of_video = {bare_video(video): row for row, video in enumerate(test.video)}
    row_of_video |= {video: row for row, video in enumerate(test.video)}
    rows, named = np.array([row_of_video[video] for video in usual.video]), np.zeros(len(test), bool)
    for record in (record for name, text in read_texts(path) for record in read_records(text, name)):
        key, video = str(record["qid" if "qid" in record else "id"]), str(record["video"])
        row = row_of_id.get(key if record.names.get("qid") == "qid" else test.qid_of_id.get(key, key))
        other = row_of_video.get(video, row_of_video.get(bare_video(video)))
        if row is None or other is None:
            return None
        if record["query"] and tokenize(str(record["query"])) != tokenize(test.query[row]):
            return None  # another numbering
        rows[row], named[row] = other, True
    wrong = on_videos(test, rows)
    if own := (wrong.video == test.video).sum():
        raise VmrlibError(f"{path} names the query's own video in {own:,} of its answers; {_RERUN}.")
    gap, usual_gap = (length_gap(test.duration_s, split.duration_s)[named] for split in (wrong, usual))
    if named.any() and np.median(gap) > max(NEAR_LENGTH, 2 * np.median(usual_gap)):
        raise VmrlibError(
            f"{path}: its videos typically differ from the right ones by {np.median(gap):.0%} in length, so "
            f"a blind model could lose points too; {_RERUN}."
        )
    return wrong
