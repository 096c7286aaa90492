"""Prediction files, matched one to one with the queries that they answer."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import nan
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vmrlib.data import parsing
from vmrlib.data.annotations import Annotations
from vmrlib.data.parsing import at, sentence, shown, span, video_id
from vmrlib.data.text import tokenize
from vmrlib.data.units import seconds_per_unit
from vmrlib.errors import VmrlibError
from vmrlib.metrics import MAX_RANK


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
    place: str
    video: str | None
    query: str | None
    windows: list[tuple[float, float, float]]  # start_s, end_s, and the confidence or NaN
    qid: str | None = None
    truth_s: tuple[float, float] | None = None


def read_predictions(
    path: str | Path,
    truth: Annotations,
    *,
    allow_missing: bool = False,
    unit: str | None = None,
    fps: float | None = None,
) -> Predictions:
    """Read Moment-DETR's, ShufflingVideosForTSG's or HiREST's layout, and align it with `truth`.

    An unknown query is an error, as is one answered twice. So is one left out, unless `allow_missing`
    gives it no span, which scores as a miss.
    """
    path = Path(path)
    answers = list(_answers(parsing.read_text(path), path))
    if not answers:
        raise VmrlibError(f"{path}: no predictions in it")
    answer_of = _match(answers, truth)
    missing = [row for row in range(len(truth)) if row not in answer_of]
    if missing and not allow_missing:
        raise VmrlibError(
            f"{path}: no prediction for {len(missing)} of {len(truth)} queries, such as "
            f"{_named(truth, missing[0])}; `evaluate --allow-missing` scores them as misses"
        )
    table = parsing.padded([answer_of[r].windows if r in answer_of else [] for r in range(len(truth))], 3)
    scored = ~np.isnan(table[..., 2])
    if scored.any() and (scored == np.isnan(table[..., 0])).any():
        raise VmrlibError(f"{path}: some windows have a score and some do not; give all of them one, or none")
    spans_s = table[..., :2] * seconds_per_unit(unit, fps, truth.duration_s)[:, None, None]
    answered = np.array([row in answer_of for row in range(len(truth))])
    return Predictions(spans_s, table[..., 2] if scored.any() else None, answered)


def _answers(text: str, path: Path) -> Iterator[_Answer]:
    if not parsing.is_json(text):
        raise VmrlibError(f"{path}: predictions must be JSON or JSONL, in a layout that docs/data.md lists")
    records = parsing.json_records(text, path)
    mapping = parsing.lone_mapping(records)
    if mapping is None:
        return _moment_detr_answers(records)
    return (
        _shuffling_answers(mapping["results"], path)
        if "results" in mapping
        else _hirest_answers(mapping, path)
    )


def _moment_detr_answers(records: list[tuple[str, Any]]) -> Iterator[_Answer]:
    for place, entry in records:
        with at(place):
            windows = [_scored_window(window) for window in entry["pred_relevant_windows"][:MAX_RANK]]
            video = video_id(entry["vid"]) if "vid" in entry else None
            query = sentence(entry["query"]) if "query" in entry else None
            needs_id = "qid" in entry or video is None or query is None
            yield _Answer(
                place, video, query, windows, parsing.identifier(entry["qid"], "qid") if needs_id else None
            )


def _scored_window(window: Any) -> tuple[float, float, float]:
    if not isinstance(window, list) or len(window) not in (2, 3):
        raise ValueError(f"expected [start, end, score], not {shown(window)}")
    return *span(window[:2]), parsing.number(window[2], "score") if len(window) == 3 else nan


def _shuffling_answers(results: Any, path: Path) -> Iterator[_Answer]:
    with at(f"{path}, results"):
        entries = [(video, entry) for video, listed in results.items() for entry in listed]
    for video, entry in entries:
        with at(place := f"{path}, video {shown(video)}"):
            windows = [(*span(entry["timestamp"]), nan)]
            truth_s = span(entry["gt_timestamp"]) if "gt_timestamp" in entry else None
            yield _Answer(place, video_id(video), sentence(entry["sentence"]), windows, truth_s=truth_s)


def _hirest_answers(queries: dict[str, Any], path: Path) -> Iterator[_Answer]:
    for query, videos in queries.items():
        with at(place := f"{path}, entry {shown(query)}"):
            for video, entry in videos.items():
                if not isinstance(entry, dict):
                    raise ValueError("not a prediction layout; is this an annotation file?")
                if entry.get("clip", True):  # as in the annotations, the other pairs have no moment
                    yield _Answer(place, video_id(video), sentence(query), [(*span(entry["bounds"]), nan)])


def _key(video: str, query: str) -> tuple[str, str]:
    """What survives other code's tidying: no `v_` prefix, case, spacing or punctuation."""
    return video.removeprefix("v_"), "".join(tokenize(unicodedata.normalize("NFKC", query)))


def _named(truth: Annotations, row: int) -> str:
    return f"{shown(truth.query[row])} in video {shown(truth.video[row])}"


def _match(answers: list[_Answer], truth: Annotations) -> dict[int, _Answer]:
    """Each answered row's answer: by qid if the ids all check out, and otherwise by video and text."""
    keys = [_key(video, query) for video, query in zip(truth.video, truth.query, strict=True)]
    row_of_qid = {qid: row for row, qid in enumerate(truth.qid)}
    rows_of_key = defaultdict(list)
    for row, key in enumerate(keys):
        rows_of_key[key].append(row)

    def rows_by_id(answer: _Answer) -> list[int]:
        row = row_of_qid.get(answer.qid)
        if row is None:
            return []
        agrees = _key(answer.video or truth.video[row], answer.query or truth.query[row]) == keys[row]
        return [row] if agrees else []

    options = [rows_by_id(answer) for answer in answers]
    # Files without ids are numbered differently by each code base, so there the text decides.
    if not all(options) and all(answer.video and answer.query is not None for answer in answers):
        options = [rows_of_key[_key(answer.video or "", answer.query or "")] for answer in answers]
    if unknown := [answer for answer, rows in zip(answers, options, strict=True) if not rows]:
        first = unknown[0]
        given = {"qid": first.qid, "video": first.video, "query": first.query}
        named = ", ".join(f"{name} {shown(value)}" for name, value in given.items() if value is not None)
        raise VmrlibError(
            f"{first.place}: the annotations have no {named} ({len(unknown)} of {len(answers)} predictions "
            "match nothing); are both files of the same split?"
        )

    answer_of: dict[int, _Answer] = {}
    for answer, rows in zip(answers, options, strict=True):
        free = [row for row in _narrow(rows, answer, truth) if row not in answer_of]
        if not free:
            raise VmrlibError(f"{answer.place}: a second prediction for {_named(truth, rows[0])}")
        answer_of[free[0]] = answer
    return answer_of


def _narrow(rows: list[int], answer: _Answer, truth: Annotations) -> list[int]:
    """Of the rows where a video repeats one sentence, those that this answer can be for."""
    if len(rows) == 1:
        return rows
    if answer.truth_s:
        gaps_s = np.abs(truth.windows_s[rows, 0] - answer.truth_s).sum(axis=1)
        return [row for row, gap_s in zip(rows, gaps_s, strict=True) if gap_s == gaps_s.min()]
    rows = [row for row in rows if truth.query[row] == answer.query] or rows
    if len({truth.windows_s[row].tobytes() for row in rows}) > 1:
        raise VmrlibError(
            f"{answer.place}: {_named(truth, rows[0])} is annotated with several moments; give every "
            "prediction its query's qid (the row number from 0, if the annotations have none)"
        )
    return rows
