"""Annotation files in the field's layouts, recognised from their content, and the dirt in them."""

import re
from collections.abc import Iterator, Sequence
from math import nan
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vmrlib.data import parsing
from vmrlib.data.annotations import Annotations
from vmrlib.data.parsing import at, number, positive, sentence, shown, span, video_id
from vmrlib.data.spreadsheet import read_table
from vmrlib.errors import VmrlibError

MAX_WINDOWS = 64
RATED_CLIP_S = 2.0  # QVHighlights rates clips of this length
DURATION_TOLERANCE_S = 1.0  # decoders disagree by a few frames; more means two videos under one id
_CHARADES_LINE = re.compile(r"\s*(\S+)\s+(\S+)\s+([^\s#]+)\s*##(?:([-\d.]+)##)?(.*)")

PathLike = str | Path


class _Row(NamedTuple):
    place: str
    video: str
    query: str
    duration_s: float | None
    windows_s: list[tuple[float, float]]
    marks_s: tuple[float, float, float] = (nan, nan, nan)  # glance, best rated, worst rated
    qid: str | None = None
    source: str | None = None


def read_annotations(
    path: PathLike,
    durations: Sequence[PathLike] | PathLike = (),
    *,
    labelled: bool = True,
    with_ids: bool = False,
) -> Annotations:
    """Every row of an annotation file, dirt included. docs/data.md lists the layouts.

    `durations` names files that give each video's length, for a layout that has none (Charades-STA).
    Unless `labelled`, queries need no moment, and their windows are not to be used. `with_ids` refuses
    to number the queries: row numbers would find another file's query features.
    """
    path = Path(path)
    rows = list(_rows(parsing.read_text(path), path, labelled))
    if not rows:
        raise VmrlibError(f"{path}: no query with a moment in it")
    known_s = read_durations(durations) if any(row.duration_s is None for row in rows) else {}
    duration_s, qids = [], {}
    for index, row in enumerate(rows):
        if row.duration_s is None and row.video not in known_s:
            raise VmrlibError(
                f"{row.place}: no duration for video {shown(row.video)}; give --durations a file that has "
                "it (for Charades-STA, Charades_v1_train.csv and Charades_v1_test.csv)"
            )
        duration_s.append(row.duration_s or known_s[row.video])
        _note_duration(known_s, row.video, duration_s[-1], row.place)
        if with_ids and row.qid is None:
            raise VmrlibError(f"{row.place}: query features are found by qid, and this query has none")
        qid = row.qid or str(index)
        if qid in qids:
            raise VmrlibError(f"{row.place}: qid {shown(qid)} is used twice")
        qids[qid] = row
    _check_seconds(rows, duration_s)
    return Annotations.of(
        video=[row.video for row in rows],
        duration_s=duration_s,
        windows_s=parsing.padded([row.windows_s for row in rows], 2),
        query=[row.query for row in rows],
        qid=list(qids),
        marks_s=[row.marks_s for row in rows],
        source=[row.source or row.video for row in rows],
    )


def read_durations(paths: Sequence[PathLike] | PathLike) -> dict[str, float]:
    """Seconds by video, from tables (Charades' `id` and `length`) or JSON keyed by video."""
    known_s: dict[str, float] = {}
    for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
        text = parsing.read_text(path)
        if not parsing.is_json(text):
            entries = [(place, r["video"], r) for place, r in read_table(text, path, ("video", "duration"))]
        elif mapping := parsing.lone_mapping(parsing.json_records(text, path)):
            entries = [(f"{path}, video {shown(video)}", video, entry) for video, entry in mapping.items()]
        else:
            raise VmrlibError(f"{path}: durations in JSON must be one object keyed by video")
        for place, video, entry in entries:
            with at(place):
                seconds = entry["duration"] if isinstance(entry, dict) else entry
                _note_duration(known_s, video_id(video), positive(seconds, "duration"), place)
    return known_s


def _note_duration(known_s: dict[str, float], video: str, duration_s: float, place: str) -> None:
    earlier_s = known_s.setdefault(video, duration_s)
    if abs(earlier_s - duration_s) > DURATION_TOLERANCE_S:
        raise VmrlibError(
            f"{place}: video {shown(video)} lasts {duration_s:g} s here, {earlier_s:g} s before"
        )


def _check_seconds(rows: list[_Row], duration_s: list[float]) -> None:
    """Frames read as seconds would be clipped to the video's end or dropped, and training would go on."""
    ends = [(row, row.windows_s[0][1], s) for row, s in zip(rows, duration_s, strict=True) if row.windows_s]
    late = [(row, end_s, length_s) for row, end_s, length_s in ends if end_s > 2 * length_s]
    if len(late) > max(2, len(ends) / 2):
        row, end_s, length_s = late[0]
        raise VmrlibError(
            f"{row.place}: the moment ends at {end_s:g} in a video of {length_s:g} s, and {len(late)} of "
            f"{len(ends)} end past twice the duration; give times and durations in seconds, not frames"
        )


def _rows(text: str, path: Path, labelled: bool) -> Iterator[_Row]:
    if not parsing.is_json(text):
        is_charades = re.match(r"\s*\S+[ \t]+[-\d.]+[ \t]+[-\d.]+ *##", text)
        return _charades_rows(text, path) if is_charades else _table_rows(text, path, labelled)
    records = parsing.json_records(text, path)
    mapping = parsing.lone_mapping(records)
    if mapping is None:
        return _qvhighlights_rows(records, labelled)
    first = next(iter(mapping.values()), None)
    nested = isinstance(first, dict) and all(isinstance(entry, dict) for entry in first.values())
    return _hirest_rows(mapping, path, labelled) if nested else _activitynet_rows(mapping, path, labelled)


def _duration(entry: dict[str, Any]) -> float | None:
    key = next((key for key in ("duration", "video_duration", "v_duration") if key in entry), None)
    return positive(entry[key], key) if key else None


def _qid(entry: dict[str, Any]) -> str | None:
    return parsing.identifier(entry["qid"], "qid") if "qid" in entry else None


def _charades_rows(text: str, path: Path) -> Iterator[_Row]:
    for line, content in enumerate(text.split("\n"), 1):
        if not content.strip():
            continue
        with at(place := f"{path}, line {line}"):
            if not (found := _CHARADES_LINE.fullmatch(content)):
                raise ValueError(f"expected 'video start end##query', not {shown(content)}")
            video, start, end, glance, query = found.groups()
            marks_s = (number(glance, "glance") if glance else nan, nan, nan)
            yield _Row(place, video_id(video), sentence(query), None, [span([start, end])], marks_s)


def _table_rows(text: str, path: Path, labelled: bool) -> Iterator[_Row]:
    columns = ("video", "start", "end", "query") if labelled else ("video", "query")
    for place, row in read_table(text, path, columns):
        with at(place):
            if not row["query"]:
                raise ValueError("the query is empty; if this is a row of totals, delete it")
            windows_s = [(row["start"], row["end"])] if labelled else []
            yield _Row(place, video_id(row["video"]), row["query"], _duration(row), windows_s, qid=_qid(row))


def _activitynet_rows(videos: dict[str, Any], path: Path, labelled: bool) -> Iterator[_Row]:
    """ActivityNet Captions, both CD sets, and TACoS, whose times are frame numbers."""
    for video, entry in videos.items():
        with at(place := f"{path}, video {shown(video)}"):
            queries = entry["sentences"]
            times = entry["timestamps"] if labelled else [[0, 0]] * len(queries)
            glances = entry.get("glance", [None] * len(times))
            if any(not isinstance(items, list) or len(items) != len(times) for items in (queries, glances)):
                raise ValueError("timestamps, sentences and any glances must be lists of one length")
            per_s, duration_s = 1.0, _duration(entry)
            if duration_s is None and "num_frames" in entry:
                per_s = positive(entry["fps"], "fps")
                duration_s = positive(entry["num_frames"], "num_frames") / per_s
            for (start, end), query, glance in zip(map(span, times), queries, glances, strict=True):
                windows_s = [(start / per_s, end / per_s)] if labelled else []
                marks_s = (nan if glance is None else number(glance, "glance") / per_s, nan, nan)
                yield _Row(place, video_id(video), sentence(query), duration_s, windows_s, marks_s)


def _qvhighlights_rows(records: list[tuple[str, Any]], labelled: bool) -> Iterator[_Row]:
    for place, entry in records:
        with at(place):
            if labelled and "relevant_windows" not in entry:
                raise ValueError("no 'relevant_windows'; is this a prediction file, or an unlabelled split?")
            windows_s = [span(window) for window in entry["relevant_windows"]] if labelled else []
            if labelled and not 1 <= len(windows_s) <= MAX_WINDOWS:
                raise ValueError(f"a query needs 1 to {MAX_WINDOWS} windows, not {len(windows_s)}")
            video, query = video_id(entry["vid"]), sentence(entry["query"])
            source = video_id(entry["source_vid"]) if "source_vid" in entry else None
            marks_s = _rated_marks(entry)
            yield _Row(place, video, query, _duration(entry), windows_s, marks_s, _qid(entry), source)


def _rated_marks(entry: dict[str, Any]) -> tuple[float, float, float]:
    """The centres of the clips with the highest and lowest summed saliency; the earliest wins a tie."""
    clips, ratings = entry.get("relevant_clip_ids"), entry.get("saliency_scores")
    if not clips or not ratings:
        return nan, nan, nan
    if len(clips) != len(ratings):
        raise ValueError("relevant_clip_ids and saliency_scores differ in length")
    totals = [sum(map(float, rating)) if isinstance(rating, list) else float(rating) for rating in ratings]
    best, worst = (number(clips[totals.index(pick(totals))], "a clip id") for pick in (max, min))
    return nan, (best + 0.5) * RATED_CLIP_S, (worst + 0.5) * RATED_CLIP_S


def _hirest_rows(queries: dict[str, Any], path: Path, labelled: bool) -> Iterator[_Row]:
    rows = []
    for query, videos in queries.items():
        with at(place := f"{path}, query {shown(query)}"):
            rows += [
                _Row(place, video_id(video), sentence(query), _duration(entry), [span(entry["bounds"])])
                for video, entry in videos.items()
                if entry["clip"]
            ]
    if labelled and rows and all(row.windows_s == [(0, 1)] for row in rows):
        raise VmrlibError(f"{path}: every moment is HiREST's placeholder [0, 1]; use all_data_val.json")
    return iter(rows)


def dirt(annotations: Annotations) -> dict[str, int]:
    """How many queries have each kind of fault. A query can have several."""
    return {kind: int(rows.sum()) for kind, rows in dirty_rows(annotations).items()}


def dirty_rows(annotations: Annotations) -> dict[str, np.ndarray]:
    """For each kind of fault, a mask of the queries that have it. A repeated query's first use is clean."""
    start_s, end_s = annotations.windows_s[..., 0], annotations.windows_s[..., 1]
    duration_s = annotations.duration_s[:, None]
    faults = {
        "end_past_duration": end_s > duration_s,
        "reversed": start_s > end_s,
        "zero_length": start_s == end_s,
        "start_past_duration": start_s > duration_s,
        "negative_start": start_s < 0,
    }
    queries = [query.strip() for query in annotations.query]
    first_row: dict[tuple[str, str], int] = {}
    keys = enumerate(zip(annotations.video, map(str.lower, queries), strict=True))
    return {kind: np.any(found, axis=1) for kind, found in faults.items()} | {
        "repeated_query": np.array([first_row.setdefault(key, row) != row for row, key in keys], bool),
        "non_ascii_query": np.array([not query.isascii() for query in queries], bool),
        "empty_query": np.array([not query for query in queries], bool),
    }
