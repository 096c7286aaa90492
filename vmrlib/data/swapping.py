"""An annotation file with its videos exchanged, and all else as its author wrote it."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from vmrlib.data import parsing
from vmrlib.data.spreadsheet import _find_header

_NAMES_VIDEO = re.compile(r"vid(_name)?|video(_?(id|name|path|url))?|movie|image_id|path|clip_uid")
_DESCRIBES_VIDEO = re.compile(r"(\w+_)?(duration|fps)|num_(frames|segments)|video_(start|end)")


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
        if video := next(
            filter(None, (_video(v, swap) for k, v in entry.items() if _NAMES_VIDEO.fullmatch(k))), None
        ):
            entries.append((video, entry))
    facts = {
        video: {k: v for k, v in entry.items() if _NAMES_VIDEO.fullmatch(k) or _DESCRIBES_VIDEO.fullmatch(k)}
        for video, entry in entries
    }
    for video, entry in entries:
        entry.update({key: value for key, value in facts[swap[video]].items() if key in entry})
    for entry in objects if keys else ():
        items = list(entry.items())
        entry.clear()
        for key, value in items:
            video = isinstance(value, dict) and _video(key, swap)
            entry[keys.get(swap[video], key) if video else key] = value
    return "".join(json.dumps(value) + "\n" for value in ([values] if text.lstrip()[0] == "[" else values))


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
