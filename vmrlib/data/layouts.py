"""The few layouts that differ by more than their field names, each turned into plain records."""

import json
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from vmrlib.data.fields import role_of, roles
from vmrlib.data.parsing import MEDIA_SUFFIX, Entries, Malformed, at, lines_of, positive, seconds, shown
from vmrlib.errors import VmrlibError

DIDEMO_CHUNK_S = 5
_CHARADES_LINE = re.compile(
    r"\s*(?P<video>\S+)\s+(?P<start>\S+)\s+(?P<end>[^\s#]+)\s*##(?:(?P<glance>[-\d.]+)##)?(?P<query>.*)\n?"
)

type _Reader = Callable[[str, dict[str, Any]], Entries]


def is_charades(text: str) -> bool:
    return re.match(r"\s*\S+[ \t]+[-\d.]+[ \t]+[-\d.]+ *##", text) is not None


def charades(text: str, name: str) -> Entries:
    for line, content in enumerate(lines_of(text), 1):
        if found := _CHARADES_LINE.fullmatch(content):
            yield f"{name}, line {line}", found.groupdict()
        elif content := content.strip():
            raise VmrlibError(f"{name}, line {line}: expected 'video start end##query', not {shown(content)}")


def parallel_lists(entry: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A video with a list of sentences and a list of moments. TACoS gives the moments in frames."""
    names = roles(tuple(entry))
    lists = {name: entry[name] for name in names.values() if isinstance(entry[name], list)}
    if len({len(items) for items in lists.values()}) > 1:
        raise Malformed(f"{', '.join(sorted(lists))} must be lists of one length")
    if "duration" not in names and "num_frames" in entry:
        fps = positive(entry["fps"], "fps")
        entry = entry | {"duration": positive(entry["num_frames"], "num_frames") / fps}
        for name in lists.keys() & {names.get("windows")}:
            lists[name] = [[seconds(frame, name) / fps for frame in pair] for pair in lists[name]]
        for name in lists.keys() & {"glance"}:
            lists[name] = [seconds(frame, name) / fps for frame in lists[name]]
    for values in zip(*lists.values(), strict=True):
        yield entry | dict(zip(lists, values, strict=True))


def with_crop(entry: dict[str, Any]) -> dict[str, Any]:
    """In TVGBench `answer` is the truth, and `start` and `end` are the crop that it counts from."""
    if "answer" not in entry or not {"path", "start", "end"} <= entry.keys():
        return entry
    if not re.fullmatch(r"[\d.]+ ?- ?[\d.]+", str(entry["answer"])):
        return entry
    renamed = {"answer": "target", "start": "video_start", "end": "video_end"}
    return {renamed.get(name, name): value for name, value in entry.items()}


def _didemo(place: str, entry: dict[str, Any]) -> Entries:
    """Each annotator's first and last chunk, the most common choice first."""
    times = sorted(entry["times"], key=entry["times"].count, reverse=True)
    windows_s = [[DIDEMO_CHUNK_S * first, DIDEMO_CHUNK_S * (last + 1)] for first, last in times]
    duration_s = DIDEMO_CHUNK_S * positive(entry["num_segments"], "num_segments")
    entry = entry | {"relevant_windows": windows_s, "duration": duration_s, "scoring_rule": "votes"}
    yield place, entry | ({"qid": entry["annotation_id"]} if "annotation_id" in entry else {})


def _unitime(place: str, entry: dict[str, Any]) -> Entries:
    return ((place, entry | query | {"scoring_rule": "union"}) for query in entry["annos"])


def _nextgqa(place: str, entry: dict[str, Any]) -> Entries:
    for question, windows_s in entry["location"].items():
        fields = {"question_number": question, "query": "", "relevant_windows": windows_s}
        yield place, fields | {"duration": entry["duration"]}


def _ego4d(place: str, entry: dict[str, Any]) -> Entries:
    """The clip is the video. An entry with no query is skipped, but keeps its number."""
    for clip in entry["clips"]:
        video = {"video": clip["clip_uid"], "duration": clip["video_end_sec"] - clip["video_start_sec"]}
        for notes in clip["annotations"]:
            for index, query in enumerate(notes["language_queries"]):
                if query.get("query"):
                    qid = f"{clip['clip_uid']}_{notes['annotation_uid']}_{index}"
                    times = {"start": query.get("clip_start_sec"), "end": query.get("clip_end_sec")}
                    yield f"{place}, {shown(qid)}", video | times | {"qid": qid, "query": query["query"]}


def _ego4d_answer(place: str, entry: dict[str, Any]) -> Entries:
    yield place, entry | {"qid": "{clip_uid}_{annotation_uid}_{query_idx}".format_map(entry)}


def _tvr_answers(place: str, entry: dict[str, Any]) -> Entries:
    """SVMR is the task in which the video is given. Each row begins with the video's number."""
    for index, answer in enumerate(entry["SVMR"], 1):
        windows_s = [row[1:] for row in answer["predictions"]]
        yield f"{place}, SVMR item {index}", answer | {"predictions": windows_s}


def _label_studio(place: str, task: dict[str, Any]) -> Entries:
    """A region's query is the text typed for it, or else its label."""
    addresses = [value for value in task["data"].values() if isinstance(value, str)]
    address = next(filter(MEDIA_SUFFIX.search, addresses), None) or addresses[0]
    video = re.sub(r"^/data/upload/\d+/[0-9a-f]{8}-", "", address)  # what an upload adds to the name
    for notes in (notes for notes in task["annotations"] if not notes.get("was_cancelled")):
        regions: dict[Any, dict[str, Any]] = {}
        for index, result in enumerate(notes["result"]):
            value = result.get("value", {})
            if "ranges" in value:
                raise Malformed(
                    "its ranges are frame numbers, and the export lacks the project's frameRate; divide "
                    "them by it, and save a table of video, start, end and query"
                )
            if "start" in value:
                region = regions.setdefault(result.get("id", index), {})
                region |= value | {"duration": result.get("original_length")}
        for region in regions.values():
            times = {name: region[name] for name in ("start", "end", "duration")}
            for query in region.get("text") or region["labels"]:
                yield place, times | {"video": video, "query": query}


# Each is known by the fields of one of its objects.
_READERS: list[tuple[set[str], _Reader]] = [
    ({"times", "num_segments"}, _didemo),
    ({"annos", "qid"}, _unitime),
    ({"video_uid", "clips"}, _ego4d),
    ({"clip_uid", "annotation_uid", "query_idx"}, _ego4d_answer),
    ({"video2idx"}, _tvr_answers),
    ({"data", "annotations"}, _label_studio),
]


def reader_of(entry: dict[str, Any]) -> _Reader | None:
    return _reader_for(tuple(entry)) if "location" not in entry or type(entry["location"]) is dict else None


@lru_cache(maxsize=256)
def _reader_for(names: tuple[str, ...]) -> _Reader | None:
    if {"location", "duration"}.issubset(names) and "query" not in roles(names):
        return _nextgqa
    return next((reader for needed, reader in _READERS if needed.issubset(names)), None)


def tool_exports(rows: Entries) -> Entries:
    """A table's rows, with VIA's JSON cells and ELAN's column for each tier made plain."""
    for place, row in rows:
        if "file_list" in row and "metadata" in row:
            with at(place):
                (video,), texts = json.loads(row["file_list"]), json.loads(row["metadata"])
                named = texts if len(texts) != 1 else {"query": next(iter(texts.values()))}
                yield place, row | named | {"video": video}
        elif "query" not in (names := roles(tuple(row))) and names.get("start", "").startswith("Begin Time"):
            fixed = ("Begin Time", "End Time", "Duration", "File")
            tiers = [name for name in row if row[name] and not name.startswith(fixed) and not role_of(name)]
            yield from ((place, row | {"query": row[tier]}) for tier in tiers)
        else:
            yield place, row
