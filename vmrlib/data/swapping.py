"""An annotation file with its videos exchanged, and all else as its author wrote it."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from vmrlib.data import parsing
from vmrlib.data.fields import role_of, roles
from vmrlib.data.spreadsheet import _find_header

_ABOUT_VIDEO = ("video", "duration", "crop_start", "crop_end")  # roles, in `fields`
_ALSO_ABOUT_VIDEO = re.compile(r"(\w+_)?fps|num_(frames|segments)|dl_link")


def with_videos_swapped(path: Path, swap: Mapping[str, str]) -> str:
    """The file's text, with each video's name and length replaced by those of `swap[video]`."""
    text = parsing.read_text(path)
    if parsing.is_json(text):
        return _json(text, path, swap)
    if re.match(r"\s*\S+[ \t]+[-\d.]+[ \t]+[-\d.]+ *##", text):
        first_word = re.compile(r"^[ \t]*(\S+)", re.MULTILINE)
        written = {parsing.video_id(name): name for name in first_word.findall(text)}
        return first_word.sub(lambda found: written[swap[parsing.video_id(found[1])]], text)
    return _table(text, path, swap)


def _json(text: str, path: Path, swap: Mapping[str, str]) -> str:
    values = [value for _, value in parsing.json_records(text, path)]
    objects = list(_objects(values))
    entries, keys = [], {}
    for entry in objects:
        for key, value in entry.items():
            if isinstance(value, dict) and (video := _video(key, swap)):
                keys[video] = key
                entries.append((video, value))
        if video := _video(entry.get(_video_field(entry)), swap):
            entries.append((video, entry))
    facts = {
        video: {key: value for key, value in entry.items() if _about_video(key, entry)}
        for video, entry in entries
    }
    for video, entry in entries:
        entry.update({key: value for key, value in facts[swap[video]].items() if key in entry})
    for entry in objects if keys else ():
        items = list(entry.items())
        entry.clear()
        for key, value in items:
            video = _video(key, swap) if isinstance(value, dict) else None
            entry[keys.get(swap[video], key) if video else key] = value
    return "".join(json.dumps(value) + "\n" for value in ([values] if text.lstrip()[0] == "[" else values))


def _video_field(entry: dict[str, Any]) -> str:
    """The field that names a record's video. `id` does only where another field names the query."""
    found = roles(tuple(entry))
    return found["id"] if {"id", "qid"} <= found.keys() and "vid" not in entry else found.get("video", "")


def _about_video(key: str, entry: dict[str, Any]) -> bool:
    role, _ = role_of(key) or ("", 0)
    return role in _ABOUT_VIDEO or key == _video_field(entry) or bool(_ALSO_ABOUT_VIDEO.fullmatch(key))


def videos_by_id(path: Path) -> dict[str, str]:
    """The video that a JSON file names for each query id, whether as a field or as a record's key."""
    text, named = parsing.read_text(path), {}
    for entry in _objects(
        [value for _, value in parsing.json_records(text, path)] if parsing.is_json(text) else []
    ):
        for key, record in (("", entry), *entry.items()):
            if isinstance(record, dict) and "video" in (found := roles(tuple(record))):
                qid = record.get(found.get("qid", found.get("id", "")), key)
                with suppress(ValueError):
                    named[parsing.identifier(qid, "qid")] = parsing.video_id(record[found["video"]])
    return named


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value:
        if isinstance(inner, dict | list):
            yield from _objects(inner)


def _video(value: Any, swap: Mapping[str, str]) -> str | None:
    named = type(value) in (str, int) and str(value).strip() and parsing.video_id(value)
    return named if named and named in swap else None


def _table(text: str, path: Path, swap: Mapping[str, str]) -> str:
    skipped, delimiter, header = _find_header(text, path, ("video", "start", "end", "query"))
    *head, body = text.split("\n", skipped)
    rows = list(csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True))
    filled = [row for row in rows if "".join(row).strip()]
    videos = [parsing.video_id(row[header.index("video")]) for row in filled]
    cells = {video: list(row) for video, row in zip(videos, filled, strict=True)}
    for video, row in zip(videos, filled, strict=True):
        for column in (place for place, name in enumerate(header) if name in ("video", "duration")):
            row[column] = cells[swap[video]][column]
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return "\n".join([*head, out.getvalue()])
