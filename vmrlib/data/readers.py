"""Annotation files in the field's layouts, recognised from their content, and the dirt in them."""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from math import isnan, nan
from pathlib import Path
from sys import intern
from typing import Any, NoReturn

import numpy as np

from vmrlib.data import parsing
from vmrlib.data.annotations import Annotations
from vmrlib.data.fields import is_qid
from vmrlib.data.parsing import Malformed, at, bare_video, positive, seconds, sentence, shown, video_id
from vmrlib.data.records import Record, Window, read_records
from vmrlib.errors import VmrlibError

MAX_WINDOWS = 64
RATED_CLIP_S = 2.0  # QVHighlights rates clips of this length
DURATION_TOLERANCE_S = 1.0  # decoders disagree by a few frames; more means two videos under one id
_MOMENT_ROLES = ("true_start", "true_windows", "start", "windows", "answer")
# From an opening quote to the last closing one before the next opens, so that "the girls' room" stays whole.
_QUOTED = re.compile(r"""(?<![\w.,?!])(['"])((?:(?!\s\1\w).){1,1000})\1(?!\w)""")

PathLike = str | Path
type _Paths = Sequence[PathLike] | PathLike
type _Refuse = Callable[[int, str], NoReturn]


@parsing.collector_paused()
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
    name, text = str(path), parsing.read_text(Path(path))

    def refuse(row: int, problem: str) -> NoReturn:
        """Places are found again when one is needed, as keeping them all would double the memory."""
        raise VmrlibError(f"{next(islice(read_records(text, name), row, None)).place}: {problem}")

    videos, queries, ids, sources, counts, times_s, facts_s = [], [], [], [], [], array("d"), array("d")
    for record in read_records(text, name):
        with at(record.place):
            windows_s = _windows(record) if labelled else []
            videos.append(video := intern(video_of(record)))
            queries.append(_query(record))
            ids.append(_id(record, video))
            sources.append(video_id(record["source"]) if "source" in record else video)
            own_s = record.get("duration")
            facts_s.append(nan if own_s is None else positive(own_s, record.names["duration"]))
            facts_s.extend(_marks(record))
        counts.append(len(windows_s))
        for window in windows_s:
            times_s.extend(window[:2])
    if not videos:
        raise VmrlibError(f"{path}: no query with a moment in it")
    if "video" not in record and "qid" not in record and not _names_videos(videos, record):
        refuse(len(videos) - 1, record.lacks("video (id seems to number the queries)", "video"))
    if with_ids and None in ids:
        refuse(ids.index(None), "query features are found by qid, and this query has none")
    facts, windows = np.reshape(facts_s, (-1, 4)), np.full((len(videos), max(1, *counts), 2), nan)
    windows[np.arange(windows.shape[1]) < np.array(counts)[:, None]] = np.reshape(times_s, (-1, 2))
    duration_s = _durations(videos, facts[:, 0], windows[:, 0], durations, refuse)
    are_qids = with_ids or is_qid(record.names.get("qid", "")) or "question_number" in record.fields
    qids = _distinct(ids, videos, refuse, renaming=not with_ids) if are_qids else None
    table = Annotations.of(videos, duration_s, windows, queries, qids, facts[:, 1:], sources)
    if not are_qids and None not in ids:
        own = ids if len(set(ids)) == len(ids) else list(map("{}@{}".format, ids, videos, strict=True))
        if len(set(own)) == len(own):  # or else they are not the queries'
            table = replace(table, qid_of_id=dict(zip(map(str, own), table.qid, strict=True)))
    if (rule := record.fields.get("scoring_rule")) in ("votes", "union"):
        table = replace(table, rule=rule)
    _check_moments(table, refuse)
    return table


def read_durations(paths: _Paths) -> dict[str, float]:
    """Seconds by video, from tables (Charades' `id` and `length`) or JSON keyed by video."""
    known_s: dict[str, float] = {}
    for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
        for record in read_records(parsing.read_text(path), str(path)):
            with at(record.place):
                if "duration" not in record and "value" not in record.fields:
                    raise Malformed(record.lacks("duration", "duration or length"))
                written = record.get("duration", record.fields.get("value"))
                if clash := _note_duration(known_s, video_of(record), positive(written, "duration")):
                    raise Malformed(clash)
    return known_s


def video_of(record: Record) -> str:
    """The video, named with its crop if times count from one. Charades and UniTime call it `id`."""
    if "video" not in record and "id" not in record:
        raise Malformed(record.lacks("video", "video or vid"))
    video = video_id(record["video" if "video" in record else "id"])
    if record.get("crop_start") is None or record["crop_end"] is None or re.search(r"\d:\d{3}$", video):
        return video
    start_s, end_s = (seconds(record[role], record.names[role]) for role in ("crop_start", "crop_end"))
    return f"{video}#t={start_s:g},{end_s:g}"


def _names_videos(ids: list[str], record: Record) -> bool:
    """Whether a file's `id` can be trusted to be the video, and is not standing in for a field we missed."""
    numbers = all(re.fullmatch(r"[a-zA-Z]*[-_]?\d+(\.0)?", name) for name in ids)
    repeats, all_known = len(set(ids)) < len(ids), len(record.names) == len(record.fields)
    return not all(map(str.isdigit, ids)) and (repeats or (all_known and not numbers))


def _query(record: Record) -> str:
    role = "query" if "query" in record else "text" if "text" in record else "prompt"
    if role not in record:
        raise Malformed(record.lacks("query", "query or sentence"))
    query = sentence(record.fields[record.names[role]])
    if not query and "start" in record:
        raise Malformed("the query is empty; if this is a row of totals, delete it")
    return quoted[2].strip() if role == "prompt" and (quoted := _QUOTED.search(query)) else query


def _id(record: Record, video: str) -> str | None:
    if "question_number" in record.fields:
        return f"{video}_{record.fields['question_number']}"
    role = "qid" if "qid" in record else "id" if "video" in record else ""
    if record.get(role) is None and not (role == "qid" and is_qid(record.names[role])):
        return None
    return parsing.query_id(record[role], record.names[role])


def _windows(record: Record) -> list[Window]:
    """The true windows, of which a query that describes nothing in its video has none."""
    for role in filter(record.__contains__, _MOMENT_ROLES):
        (windows_s, text, unit), name = record.spans(role), record.names[role]
        is_list = text is not None and text.startswith(("[", "(")) and (windows_s or text == "[]")
        if text is not None and not is_list and (not windows_s or "start" in record):
            continue  # a column of words that happens to have such a name
        if name == "relevant_windows" and len(windows_s) == 1 and windows_s[0][:2] == (0, 0):
            return windows_s if record.fields.get("relevant_clip_ids") else []
        if record[role] is None or isnan(sum([start + end for start, end, _ in windows_s])):
            raise Malformed(f"the moment needs both a start and an end; see {name} {shown(record[role])}")
        if unit not in (None, "seconds"):
            raise Malformed(f"{name} is in {unit}; give the annotations' times in seconds")
        if len(windows_s) > MAX_WINDOWS:
            raise Malformed(f"a query can have at most {MAX_WINDOWS} windows, not {len(windows_s)}")
        return windows_s
    wanted = record.lacks("true moment", "start with end, or relevant_windows")
    raise Malformed(f"{wanted}; is this a prediction file, or an unlabelled split?")


def _marks(record: Record) -> tuple[float, float, float]:
    """The glance, and the centres of the clips rated highest and lowest; the earliest wins a tie."""
    glance_s = seconds(record["glance"], "glance") if record.get("glance") is not None else nan
    clips, ratings = record.fields.get("relevant_clip_ids"), record.fields.get("saliency_scores")
    if not clips or not ratings or isinstance(clips, str):
        return glance_s, nan, nan
    if len(clips) != len(ratings):
        raise Malformed("relevant_clip_ids and saliency_scores differ in length")
    totals = [sum(map(float, rating)) if isinstance(rating, list) else float(rating) for rating in ratings]
    best, worst = (float(clips[totals.index(pick(totals))]) for pick in (max, min))
    return glance_s, (best + 0.5) * RATED_CLIP_S, (worst + 0.5) * RATED_CLIP_S


def _distinct(qids: list[Any], videos: list[str], refuse: _Refuse, renaming: bool) -> list[str]:
    """Ids that name one query each. Those that several videos use become `qid@video`."""
    qids = [qid or str(row) for row, qid in enumerate(qids)]
    uses, first_row = Counter(qids), dict[str, int]()
    for row, (qid, video) in enumerate(zip(qids, videos, strict=True)):
        if first_row.setdefault(f"{qid}@{video}" if uses[qid] > 1 and renaming else qid, row) != row:
            refuse(row, f"qid {shown(qid)} is used twice")
    return list(first_row)


def _durations(
    videos: list[str], own_s: np.ndarray, first_s: np.ndarray, files: _Paths, refuse: _Refuse
) -> list[float]:
    """Each row's video's length, from the annotations or else from `files`."""
    # Rounding to whole seconds may put a moment's length a second from the difference of its ends.
    of_moment = (abs(first_s[:, 1] - first_s[:, 0] - own_s) <= 1) & (first_s[:, 0] > 1)
    if of_moment.any() and (of_moment | (first_s[:, 0] <= 1)).all() and (len(videos) > 1 or files):
        if not files:
            cause = "duration is end less start, so it is the moment's"
            refuse(int(of_moment.argmax()), f"{cause}; give the video's, or give --durations")
        own_s = np.full(len(videos), nan)
    known_s = read_durations(files) if np.isnan(own_s).any() else {}
    if known_s and (unknown := set(videos) - known_s.keys()):  # they may be under another folder or suffix
        uses = Counter(map(bare_video, known_s))
        bare_s = {bare_video(video): s for video, s in known_s.items() if uses[bare_video(video)] == 1}
        known_s |= {v: bare_s[bare_video(v)] for v in unknown if bare_video(v) in bare_s and "#t=" not in v}
    duration_s = own_s.tolist()
    for row, video in enumerate(videos):
        if isnan(duration_s[row]):
            if video not in known_s:
                example = "for Charades-STA, Charades_v1_train.csv and Charades_v1_test.csv"
                refuse(row, f"no duration for video {shown(video)}; give --durations ({example})")
            duration_s[row] = known_s[video]
        elif clash := _note_duration(known_s, video, duration_s[row]):
            refuse(row, clash)
    return duration_s


def _note_duration(known_s: dict[str, float], video: str, duration_s: float) -> str | None:
    """Keep a video's first duration, and say what is wrong if this one differs."""
    if abs(known_s.setdefault(video, duration_s) - duration_s) <= DURATION_TOLERANCE_S:
        return None
    return f"video {shown(video)} lasts {duration_s:g} s here, but had a duration of {known_s[video]:g} s"


def _check_moments(table: Annotations, refuse: _Refuse) -> None:
    """Refuse moments that would be scored and trained on as something that they are not."""
    windows_s, count = table.windows_s, int(table.has_moment.sum())
    end_s = windows_s[:, 0, 1]
    if (windows_s[:, 0] == (0, 1)).all():
        refuse(0, "every moment is [0, 1], as is HiREST's placeholder; use all_data_val.json")
    if (late := end_s > 2 * table.duration_s).sum() > max(2, count / 2):
        row = int(late.argmax())
        refuse(
            row,
            f"the moment ends at {end_s[row]:g} in a video of {table.duration_s[row]:g} s, and {late.sum()} "
            f"of {count} end past twice the duration; give times and durations in seconds, not frames",
        )
    if count > 2 and ((end_s <= 1) & (table.duration_s > 10)).sum() == count:
        refuse(0, "every moment ends within the first second; give times in seconds, not fractions")
    if table.rule == "best" and windows_s.shape[1] > 2:
        ordered = np.sort(windows_s[..., 0] + 1j * windows_s[..., 1])
        if (repeats := (ordered[:, 1:] == ordered[:, :-1]).any(axis=1)).sum() > count / 2:
            refuse(
                int(repeats.argmax()),
                "most queries repeat a window, so these are annotators' votes and not separate moments; use "
                'DiDeMo\'s own file, or add "scoring_rule": "votes" to each record',
            )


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
        "empty_query": np.array([not query for query in queries], bool),
    }
