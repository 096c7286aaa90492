"""An annotation file with its videos exchanged, and all else as its author wrote it."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from vmrlib.data import layouts, parsing
from vmrlib.data.fields import role_of
from vmrlib.data.readers import video_of
from vmrlib.data.records import Record
from vmrlib.data.spreadsheet import find_header

_ABOUT_VIDEO = ("video", "duration", "crop_start", "crop_end")  # roles, in `fields`
_ALSO_ABOUT_VIDEO = re.compile(r"(\w+_)?fps|num_(frames|segments)|dl_link")


def with_videos_swapped(path: Path, swap: Mapping[str, str]) -> str:
    """The file's text, with each video's name and length replaced by those of `swap[video]`.

    A layout that hides its videos' names comes back unswapped or raises KeyError, so read the result back.
    """
    text = parsing.read_text(path)
    if parsing.is_json(text):
        return _json(text, str(path), swap)
    if layouts.is_charades(text):
        first_word = re.compile(r"^[ \t]*(\S+)", re.MULTILINE)
        written = {parsing.video_id(name): name for name in first_word.findall(text)}
        return first_word.sub(lambda found: written[swap[parsing.video_id(found[1])]], text)
    return _table(text, str(path), swap)


def _json(text: str, name: str, swap: Mapping[str, str]) -> str:
    values = [value for _, value, _ in parsing.json_values(text, name)]
    objects, entries, key_of = list(_objects(values)), [], {}
    for entry in objects:
        for key, value in entry.items():
            if isinstance(value, dict) and key.strip() and (video := parsing.video_id(key)) in swap:
                key_of[video] = key
                entries.append((video, value))
        if (named := _named(entry)) in swap:
            entries.append((named, entry))
    facts = {video: _facts(entry) for video, entry in entries}
    for video, entry in entries:
        entry.update({key: value for key, value in facts[swap[video]].items() if key in entry})
    new_key = {key: key_of[swap[video]] for video, key in key_of.items()}
    for entry in objects if new_key else ():
        items = [(new_key.get(k, k) if isinstance(value, dict) else k, value) for k, value in entry.items()]
        entry.clear()
        entry.update(items)
    return "".join(json.dumps(value) + "\n" for value in ([values] if text.lstrip()[0] == "[" else values))


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value:
        if isinstance(inner, dict | list):
            yield from _objects(inner)


def _named(entry: dict[str, Any]) -> str:
    """The video that a record's own fields name, or "" if they name none."""
    record = Record("", layouts.with_crop(entry))
    try:
        return video_of(record) if "video" in record or "id" in record else ""
    except ValueError:
        return ""


def _facts(entry: dict[str, Any]) -> dict[str, Any]:
    """The fields that belong to a record's video, and not to its query."""
    record = Record("", layouts.with_crop(entry))
    # `id` is the video's, unless it is the only id that the query has.
    roles = (*_ABOUT_VIDEO, "id") if "video" not in record or _is_video(record) else _ABOUT_VIDEO
    return {
        key: value
        for (key, value), read_as in zip(entry.items(), record.fields, strict=False)
        if (role_of(read_as) or ("",))[0] in roles or _ALSO_ABOUT_VIDEO.fullmatch(key)
    }


def _is_video(record: Record) -> bool:
    return "qid" in record and str(record["id"]) == parsing.bare_video(str(record["video"]))


def _table(text: str, name: str, swap: Mapping[str, str]) -> str:
    skipped, delimiter, header = find_header(text, name)
    *head, body = text.split("\n", skipped)
    rows = list(csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True))
    filled = [(row, dict(zip(header, row, strict=False))) for row in rows if "".join(row).strip()]
    facts = {_named(entry): _facts(entry) for _, entry in filled}
    for row, entry in filled:
        for role, cell in facts[swap[_named(entry)]].items():
            row[header.index(role)] = cell
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return "\n".join([*head, out.getvalue()])
