"""A model's answers on the wrong-video test, read and checked to be what they claim.

Answers made on the right videos, or on another split, would pass for a finding about the model.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vmrlib.bias.share import VideoShare, from_control, from_twins
from vmrlib.bias.wrong_video import NEAR_LENGTH, length_gap, on_videos, wrong_videos
from vmrlib.data.annotations import Annotations
from vmrlib.data.predictions import Predictions, read_predictions
from vmrlib.data.readers import PathLike, read_annotations
from vmrlib.data.swapping import videos_by_id
from vmrlib.errors import VmrlibError
from vmrlib.evaluation import Evaluation, evaluate

_RERUN = "--control takes the model's answers on the test that `generate --protocol wrong-video` writes"
MOSTLY = 0.9  # the share of equal answers that marks two files as one run
MORE_LATE = 0.1  # the further share of answers after the video's end that marks another split or unit


@dataclass(frozen=True, eq=False)
class Control:
    """What the answers on wrong videos show."""

    share: VideoShare
    notes: list[str]  # on broken answers
    confirmed: bool  # whether the file names the wrong videos, and so was surely made on them


def read_control(
    control: PathLike | Predictions,
    test: Annotations,
    model: Evaluation,
    *,
    beats_guessing: bool = False,
    truth: PathLike | None = None,
    unit: str | None = None,
    fps: float | None = None,
) -> Control:
    """Set `control` against `model`, both for the whole split `test`.

    `truth` is the wrong-video test's annotations.jsonl. Without it the pairs of videos are those of seed 0,
    or those that the answers name.
    """
    name = "The control" if isinstance(control, Predictions) else str(control)

    def read(split: Annotations) -> Predictions | VmrlibError:
        if isinstance(control, Predictions):
            return control
        try:
            return read_predictions(control, split, allow_missing=True, unit=unit, fps=fps)
        except VmrlibError as error:
            return error

    wrong = on_videos(test, wrong_videos(test)[0]) if truth is None else _written(Path(truth), test)
    answers, on_right = read(wrong), read(test)
    if isinstance(answers, VmrlibError):
        if isinstance(on_right, Predictions):
            raise VmrlibError(f"{name} names each query's own video; {_RERUN}.")
        named = None if truth else _named(Path(name), test, wrong)
        if named is None or isinstance(again := read(named), VmrlibError):
            raise VmrlibError(
                f"{answers}. {_RERUN} for this split; if that had a --seed, add --control-truth "
                "DIR/annotations.jsonl."
            )
        wrong, answers = named, again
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
        repeated = _equal(right_s, own_s) > MOSTLY
        # Ids made of a video and a number fit either test, though not with the same queries.
        misread = repeated and _equal(right_s, other_s) < MOSTLY
        if misread or (not share.shown and ((repeated and beats_guessing) or _watched(model.truth, right_s))):
            raise VmrlibError(
                f"{name} fits the right videos too well to have been made without them; {_RERUN}. If it "
                "was, give each answer the `vid` that it was made on."
            )
    return Control(share, scored.notes, isinstance(on_right, VmrlibError))


def spans_of(predictions: Predictions) -> np.ndarray:
    return np.reshape(predictions.spans_s, (len(predictions.spans_s), -1, 2))


def _equal(first_s: np.ndarray, second_s: np.ndarray) -> float:
    """The share of queries with the same first answer."""
    return float(np.isclose(first_s[:, 0], second_s[:, 0], equal_nan=True).all(axis=1).mean())


def _watched(test: Annotations, spans_s: np.ndarray) -> bool:
    """Whether twins show, by twice the usual margin, that these answers depend on the right videos."""
    found = from_twins(test, spans_s)
    return found is not None and found.interval is not None and found.interval[0] > abs(found.lost) / 2


def _written(path: Path, test: Annotations) -> Annotations:
    written = read_annotations(path)
    same = np.array_equal(written.query, test.query) and set(written.video) <= set(test.video)
    if not same or (written.video == test.video).any():
        raise VmrlibError(f"{path} is not a wrong-video test of this split.")
    row_of = {video: row for row, video in enumerate(test.video)}
    return on_videos(test, np.array([row_of[video] for video in written.video]))


def _named(path: Path, test: Annotations, usual: Annotations) -> Annotations | None:
    """The test on the videos that the answers name, if those are wrong and about as near as `usual`'s."""
    row_of = {video.removeprefix("v_"): row for row, video in enumerate(test.video)}
    named = videos_by_id(path)
    videos = [named.get(qid, video) for qid, video in zip(test.qid, usual.video, strict=True)]
    rows = np.array([row_of.get(video.removeprefix("v_"), -1) for video in videos])
    wrong = on_videos(test, rows)
    if (rows < 0).any() or (wrong.video == test.video).any():
        return None
    gap, usual_gap = (np.median(length_gap(test.duration_s, split.duration_s)) for split in (wrong, usual))
    if gap > max(NEAR_LENGTH, 2 * usual_gap):
        raise VmrlibError(
            f"{path}: its videos typically differ from the right ones by {gap:.0%} in length, so a blind "
            f"model could lose points too; {_RERUN}."
        )
    return wrong
