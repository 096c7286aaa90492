"""Prediction files, matched one to one with the queries that they answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isnan, nan
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vmrlib.data import parsing
from vmrlib.data.annotations import Annotations
from vmrlib.data.free_text import find_span, lone_seconds, without_reasoning
from vmrlib.data.join import Claim, Join, named
from vmrlib.data.parsing import Malformed, at, listed, seconds
from vmrlib.data.records import Found, Record, read_records
from vmrlib.data.units import Unit, seconds_per_unit, unit_problem
from vmrlib.errors import VmrlibError
from vmrlib.metrics import MAX_RANK

# Where the answer is sought, in order. The last four may hold the truth instead, which is checked.
_PARSED, _PLAIN = ("predicted_windows", "predicted_start"), ("start", "windows")
_ANSWER_ROLES = (*_PARSED, "response", *_PLAIN, "answer", "text")
_WANTED = "pred_start with pred_end, or pred_relevant_windows, or response"
COPY_SHARE = 0.9  # of answers that equal the truth, at which they are a copy of it
STRAY_UNIT_SHARE = 0.1  # of answers in another unit, up to which they are misses and not a reason to refuse


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's answers, in the order of the annotations' rows."""

    spans_s: np.ndarray  # (n, K, 2), best first, NaN after a query's last
    confidence: np.ndarray | None = None  # (n, K)
    answered: np.ndarray | None = None  # (n,), whether the file has an entry for the query; None for all
    unread: tuple[str, ...] = ()  # the answers in which no span was found
    notes: tuple[str, ...] = ()  # what the user should know of how the file was read

    def __getitem__(self, rows: np.ndarray) -> Predictions:
        """The answers to the rows picked by a mask or by indices."""
        columns = {name: getattr(self, name) for name in ("spans_s", "confidence", "answered")}
        picked: dict[str, Any] = {name: np.asarray(c)[rows] for name, c in columns.items() if c is not None}
        return replace(self, **picked)


class _Answer(NamedTuple):
    claim: Claim
    found: Found
    own_iou: float


@parsing.collector_paused()
def read_predictions(
    path: str | Path,
    truth: Annotations,
    *,
    allow_missing: bool = False,
    unit: str | None = None,
    fps: float | None = None,
) -> Predictions:
    """Read a file of spans or free-text answers, and align it with `truth`. docs/data.md lists the layouts.

    An unknown query is an error, as is one answered twice. So is one left out, unless `allow_missing`
    gives it no span, which scores as a miss. Times are seconds, unless `unit` is "percent" or "fraction"
    of the video, or "frames" at `fps` a second. Of a zip file's members, the one that fits is read.
    """
    join = Join(truth, seconds_per_unit(unit, fps, truth.duration_s))
    read, errors = {}, []
    for name, text in parsing.read_texts(Path(path)):
        try:
            read[name] = _aligned(name, *_joined(text, name, join), join, allow_missing, (unit, fps))
        except VmrlibError as error:
            errors.append(str(error))
    if len(read) > 1:
        raise VmrlibError(f"several files answer these queries: {listed(read)}; unzip the one to score")
    if not read:
        raise VmrlibError(" Also, ".join(errors[:3]))
    return read.popitem()[1]


def _joined(text: str, name: str, join: Join) -> tuple[list[_Answer], list[int]]:
    """The answers and their rows, passing over any field that holds the truth, or no span at all."""
    if (first := next(read_records(text, name), None)) is None:
        raise VmrlibError(f"{name}: no predictions in it")
    roles = list(_ANSWER_ROLES)
    while True:
        answers = [_answer(record, roles) for record in read_records(text, name)]
        role, *others = filter(first.__contains__, roles)
        field, found = first.names[role], [answer.found for answer in answers]
        if sum(lone_seconds(f.text) is not None for f in found if f.text) > COPY_SHARE * len(found):
            raise VmrlibError(f"{first.place}: {field} holds one time and not a span; wanted {_WANTED}")
        rows = join.rows([answer.claim for answer in answers], first.names.get("qid") == "qid")
        if not any(f.windows for f in found):  # such as the letters of a quiz
            if not others and role in ("answer", "text"):
                raise VmrlibError(f"{name}: no span in any {field}; wanted {_WANTED}")
            if not others or found[0].text is None:
                return answers, rows
        elif role in (*_PARSED, "response") or not _is_truth(found, rows, join):
            return answers, rows
        if not others and roles == list(_ANSWER_ROLES) and _can_only_answer(first, field, answers[0].claim):
            return answers, rows  # a perfect model's
        roles.remove(role)


def _is_truth(found: list[Found], rows: list[int], join: Join) -> bool:
    """Whether nearly all of these spans are the true ones, in seconds or in the predictions' unit."""
    spans = parsing.padded([answer.windows[:1] for answer in found], 3)[:, 0, :2]
    true_s, limit_s = join.truth.windows_s[rows, 0], join.truth.duration_s[rows, None]
    readings_s = np.minimum([spans, spans * join.seconds_per_unit[rows, None]], limit_s)
    return (abs(readings_s - np.minimum(true_s, limit_s)) < 0.051).all(axis=2).any(
        axis=0
    ).mean() >= COPY_SHARE


def _can_only_answer(record: Record, field: str, claim: Claim) -> bool:
    """Whether a span that equals the truth is a perfect answer: the record has no other use for it."""
    unknown = record.fields.keys() - record.names.values() - {"", "score", "confidence"}
    return bool(claim.truth) or field in ("bounds", "value") or not (unknown or "duration" in record)


def _answer(record: Record, roles: Sequence[str]) -> _Answer:
    with at(record.place):
        if not (role := next(filter(record.__contains__, roles), None)):
            wanted = record.lacks("answer apart from the truth", _WANTED)
            raise Malformed(f"{wanted}; is this an annotation file?")
        found = record.spans(role)
        del found.windows[MAX_RANK:]
        try:
            duration_s = seconds(record["duration"], "duration") if "duration" in record else nan
            own_iou = float(str(record["iou"]).replace(",", ".").rstrip("%")) if "iou" in record else nan
        except ValueError:  # they serve only as checks
            duration_s = own_iou = nan
        if found.text is None and isinstance(words := record.get("response") or record.get("answer"), str):
            found = _beside_words(found, words, duration_s)
        if found.windows and abs(found.windows[0][1] - found.windows[0][0] - duration_s) <= 1:
            duration_s = nan  # the moment's, and not the video's

        qid, video = record["id"] if record.get("qid") is None else record["qid"], record.get("video")
        query = record.get("query") or (record["prompt"] if qid is None else None)
        claim = Claim(
            record.place,
            None if qid is None else parsing.query_id(qid, "the id"),
            None if video is None else parsing.video_id(video),
            None if query is None else parsing.sentence(query),
            not record.get("query") or record.names["query"] == "question",
            _own_truth(record, role, roles),
            duration_s,
        )
        return _Answer(claim, found, own_iou)


def _beside_words(parsed: Found, words: str, duration_s: float) -> Found:
    """A harness's own reading of some words. Where it found nothing, it wrote null, zeros or a late span."""
    start, end, _ = parsed.windows[0] if parsed.windows else (nan, nan, nan)
    if span := find_span(words):  # its unit is theirs too, unless the harness has converted the numbers
        return parsed._replace(unit=span.unit if span[:2] == (start, end) else None)
    from_reasoning = re.search(r"\d", words) and not re.search(r"\d", without_reasoning(words))
    return parsed if end > 0 and not (start > duration_s or from_reasoning) else Found([], words)


def _own_truth(record: Record, role: str, roles: Sequence[str]) -> tuple[float, float] | None:
    """The record's copy of its true span. Beside a parsed answer, a plain span is one."""
    plain = [other for other in _PLAIN if role in _PARSED or other not in roles]
    for other in filter(record.__contains__, ("true_start", "true_windows", *plain)):
        try:
            windows = record.spans(other).windows
        except ValueError, TypeError:  # some other kind of target
            continue
        if windows and windows[0][1] > 0 and not isnan(windows[0][0]):
            return windows[0][:2]
    return None


def _aligned(
    name: str, answers: list[_Answer], rows: list[int], join: Join, allow_missing: bool, given: Unit
) -> Predictions:
    truth, answered = join.truth, np.zeros(len(join.truth), bool)
    answered[rows] = True
    if (missing := ~answered & truth.has_moment).any() and not allow_missing:
        raise VmrlibError(
            f"{name}: no prediction for {missing.sum()} of {len(truth)} queries, such as "
            f"{named(truth, int(missing.argmax()))}; --subset scores only the others, and "
            "`evaluate --allow-missing` scores these as misses"
        )
    claims, found, own_iou = zip(*answers, strict=True)
    table = parsing.padded([answer.windows for answer in found], 3)
    table[np.isnan(table[..., 0] + table[..., 1])] = nan
    notes = ["Predictions were joined to the queries by row, which nothing confirms."] * join.unchecked

    unit = given[0] or "seconds"
    if stray := [index for index, answer in enumerate(found) if answer.unit not in (None, unit)]:
        if len(stray) > STRAY_UNIT_SHARE * len(found):
            said = found[stray[0]].unit
            raise VmrlibError(
                f"{claims[stray[0]].place}: this answer is in {said}, and {len(stray)} of {len(found)} are "
                f"not in {unit}; give --unit {said}{' --fps N' if said == 'frames' else ''}"
            )
        table[stray] = nan
        notes.append(f"Answers that say they are not in {unit}, scored as misses: {len(stray):,}.")
    if problem := unit_problem(table[:, 0, :2], truth[rows], np.array(own_iou), given):
        raise VmrlibError(f"{name}: {problem}")

    scored = ~np.isnan(table[..., 2])
    if scored.any() and (scored == np.isnan(table[..., 0])).any():
        if any(answer.text is None for answer in found):
            raise VmrlibError(f"{name}: some windows have a score and some do not; give all one, or none")
        scored[:] = False  # a language model that adds a score now and then
    full = np.full((len(truth), *table.shape[1:]), nan)
    full[rows] = table
    unread = [answer.text for answer in found if answer.text is not None and not answer.windows]
    spans_s = full[..., :2] * join.seconds_per_unit[:, None, None]
    return Predictions(spans_s, full[..., 2] if scored.any() else None, answered, tuple(unread), tuple(notes))
