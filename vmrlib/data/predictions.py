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
from vmrlib.data.parsing import Malformed, at, listed
from vmrlib.data.records import Record, read_records
from vmrlib.data.units import check_unit, seconds_per_unit
from vmrlib.data.windows import Found, seconds, spans_of
from vmrlib.errors import VmrlibError
from vmrlib.metrics import MAX_RANK

# Where the answer is sought, in order. The last four may hold the truth instead, which is checked.
_PARSED, _PLAIN = ("predicted_windows", "predicted_start"), ("start", "windows")
_ANSWER_ROLES = (*_PARSED, "response", *_PLAIN, "answer", "text")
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
    role: str
    field: str
    has_others: bool  # whether another field could be the answer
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
            read[name] = _aligned(name, *_joined(text, name, join), join, allow_missing, unit, fps)
        except VmrlibError as error:
            errors.append(str(error))
    if len(read) > 1:
        raise VmrlibError(f"several files answer these queries: {listed(read)}; unzip the one to score")
    if not read:
        raise VmrlibError(" Also, ".join(errors[:3]))
    return read.popitem()[1]


def _joined(text: str, name: str, join: Join) -> tuple[list[_Answer], list[int]]:
    """The answers and their rows, passing over any field that holds the truth, or no span at all."""
    roles: Sequence[str] = _ANSWER_ROLES
    while True:
        answers = [_answer(record, roles) for record in read_records(text, name)]
        if not answers:
            raise VmrlibError(f"{name}: no predictions in it")
        first = answers[0]
        if np.mean([lone_seconds(answer.found.text or "") is not None for answer in answers]) > COPY_SHARE:
            raise VmrlibError(
                f"{first.claim.place}: {first.field} holds one time and not a span, here and below; "
                "wanted pred_start with pred_end"
            )
        rows = join.rows([answer.claim for answer in answers])
        if not any(answer.found.windows for answer in answers):  # such as the letters of a quiz
            if first.has_others and first.found.text is not None:
                roles = [role for role in roles if role != first.role]
                continue
            if first.role in ("answer", "text"):
                raise VmrlibError(f"{name}: no span in any {first.field}; call the answers response or pred")
        beside_truth = first.claim.truth and roles is _ANSWER_ROLES and not first.has_others
        if first.role in (*_PARSED, "response") or first.field == "value" or beside_truth:
            return answers, rows
        spans = parsing.padded([answer.found.windows[:1] for answer in answers], 3)[:, 0, :2]
        true_s, limit_s = join.truth.windows_s[rows, 0], join.truth.duration_s[rows, None]
        readings_s = np.minimum([spans, spans * join.seconds_per_unit[rows, None]], limit_s)
        same = (abs(readings_s - np.minimum(true_s, limit_s)) < 0.051).all(axis=2).any(axis=0)
        if same.mean() < COPY_SHARE:
            return answers, rows
        roles = [role for role in roles if role != first.role]


def _answer(record: Record, roles: Sequence[str]) -> _Answer:
    with at(record.place):
        if not (options := [role for role in roles if role in record.names]):
            wanted = record.lacks(
                "answer apart from the truth", "predicted_start", "predicted_windows", "response"
            )
            raise Malformed(f"{wanted}; is this an annotation file?")
        role = options[0]
        found = spans_of(record, role)
        try:
            duration_s = seconds(record["duration"], "duration") if "duration" in record else nan
            own_iou = float(str(record["iou"]).replace(",", ".").rstrip("%")) if "iou" in record else nan
        except ValueError:  # they serve only as checks
            duration_s = own_iou = nan
        if (
            found.text is None
            and (words := record["response"] or record["answer"])
            and isinstance(words, str)
        ):
            found = _beside_words(found, words, duration_s)

        qid = record["qid"] if record["qid"] is not None else record["id"]
        query = record["query"] or (record["prompt"] if qid is None else None)
        claim = Claim(
            record.place,
            None if qid is None else parsing.query_id(qid, "the id"),
            None if record["video"] is None else parsing.video_id(record["video"]),
            None if query is None else parsing.sentence(query),
            not record["query"] or record.names["query"] == "question",
            _own_truth(record, role, roles),
            None if isnan(duration_s) else duration_s,
        )
        return _Answer(
            claim,
            found._replace(windows=found.windows[:MAX_RANK]),
            role,
            record.names[role],
            len(options) > 1,
            own_iou,
        )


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
    for other in filter(record.names.__contains__, ("true_start", "true_windows", *plain)):
        try:
            windows = spans_of(record, other).windows
        except Malformed:  # some other kind of target
            continue
        if windows and windows[0][1] > 0 and not isnan(windows[0][0]):
            return windows[0][:2]
    return None


def _aligned(
    name: str,
    answers: list[_Answer],
    rows: list[int],
    join: Join,
    allow_missing: bool,
    unit: str | None,
    fps: float | None,
) -> Predictions:
    truth, answered = join.truth, np.zeros(len(join.truth), bool)
    answered[rows] = True
    if (missing := ~answered & truth.has_moment).any() and not allow_missing:
        raise VmrlibError(
            f"{name}: no prediction for {missing.sum()} of {len(truth)} queries, such as "
            f"{named(truth, int(missing.argmax()))}; --subset scores only the others, and "
            "`evaluate --allow-missing` scores these as misses"
        )
    table = parsing.padded([answer.found.windows for answer in answers], 3)
    table[np.isnan(table[..., :2]).any(axis=2)] = nan
    notes = [
        "Predictions were joined to the queries by row, which nothing in the file confirms."
    ] * join.unchecked

    if stray := [
        at for at, answer in enumerate(answers) if answer.found.unit not in (None, unit or "seconds")
    ]:
        example = answers[stray[0]]
        if len(stray) > STRAY_UNIT_SHARE * len(answers):
            raise VmrlibError(
                f"{example.claim.place}: this answer is in {example.found.unit}, and {len(stray)} of "
                f"{len(answers)} are not in {unit or 'seconds'}; give --unit {example.found.unit}"
                + " --fps N"
                * (example.found.unit == "frames")
            )
        table[stray] = nan
        notes.append(
            f"Answers that say they are not in {unit or 'seconds'}, scored as misses: {len(stray):,}."
        )
    check_unit(
        name, table[:, 0, :2], truth[rows], np.array([answer.own_iou for answer in answers]), unit, fps
    )

    scored = ~np.isnan(table[..., 2])
    if scored.any() and (scored == np.isnan(table[..., 0])).any():
        if any(answer.found.text is None for answer in answers):
            raise VmrlibError(
                f"{name}: some windows have a score and some do not; give all of them one, or none"
            )
        scored[:] = False  # a language model that adds a score now and then
    full = np.full((len(truth), *table.shape[1:]), nan)
    full[rows] = table
    unread = [a.found.text for a in answers if a.found.text is not None and not a.found.windows]
    spans_s = full[..., :2] * join.seconds_per_unit[:, None, None]
    return Predictions(spans_s, full[..., 2] if scored.any() else None, answered, tuple(unread), tuple(notes))
