"""Any file as flat records, one a query: a table, or JSON that lists them, nests them or keys them."""

import json
import re
from collections.abc import Iterator
from math import isfinite, nan
from typing import Any, NamedTuple

from vmrlib.data import layouts, parsing
from vmrlib.data.fields import FIELDS, NESTS, OTHER_TASKS, role_of, roles
from vmrlib.data.free_text import find_span, lone_seconds
from vmrlib.data.parsing import BLANKS, Entries, Malformed, at, listed, seconds, shown
from vmrlib.data.spreadsheet import read_table

# How Python prints a list of tuples.
_NUMPY_SCALAR, _AS_JSON = re.compile(r"np\.\w{1,9}\(([^()]*)\)"), str.maketrans("'()", '"[]')

type Window = tuple[float, float, float]  # start, end, and the confidence; any may be NaN


class Found(NamedTuple):
    windows: list[Window]
    text: str | None = None  # the words that they were sought in
    unit: str | None = None  # what those words say of the unit


class Record(dict[str, Any]):
    """One query's fields by their role in `FIELDS`. A blank or absent one is None."""

    __slots__ = ("fields", "names", "place")

    def __init__(self, place: str, fields: dict[str, Any]) -> None:
        self.place, self.fields, self.names = place, fields, roles(tuple(fields))
        for role, name in self.names.items():
            self[role] = None if fields[name] == "" else fields[name]

    def __missing__(self, role: str) -> None:
        return None

    def lacks(self, what: str, wanted: str) -> str:
        found = listed(map(shown, filter(None, self.fields)), 15)
        return f"found the fields {found}, but no {what}; wanted {wanted}"

    def spans(self, role: str) -> Found:
        """What a role holds, in numbers or words. One that ends in `start` is read with its `end`."""
        name = self.names[role]
        if not role.endswith("start"):
            return _spans(self.fields[name], name)
        if (end := role.replace("start", "end")) not in self:
            raise Malformed(self.lacks(f"end to go with {shown(name)}", FIELDS[end][0]))
        return Found([(seconds(self[role], name), seconds(self[end], self.names[end]), nan)])


def _spans(value: Any, name: str) -> Found:
    if isinstance(value, str):
        return _spans_in_text(value, name)
    if value is None or value != value:  # NaN is how pandas writes a gap
        return Found([])
    if window := _window(value, name):
        return Found([window])
    if not isinstance(value, list):
        raise Malformed(f"{name} must be [start, end], a list of those, or text, not {shown(value)}")
    if len(windows := [window for item in value if (window := _window(item, name))]) == len(value):
        return Found(windows)
    first, *others = (_spans(item, name) for item in value)
    gap = [(nan, nan, nan)] if others else []  # keeps the later windows at their ranks
    return first._replace(windows=[window for part in (first, *others) for window in part.windows or gap])


def _window(value: Any, name: str) -> Window | None:
    """A start, an end and any score, from a list or an object that holds just one window."""
    if type(value) is dict and {"start", "end"} <= (names := roles(tuple(value))).keys():
        value = [value[names["start"]], value[names["end"]], value.get("score", value.get("confidence"))]
    if type(value) is not list or len(value) not in (2, 3) or type(start := value[0]) in (list, dict):
        return None
    if type(start) is str and start.lower() not in BLANKS and lone_seconds(start) is None:
        return None  # several answers in words
    score = nan
    if len(value) == 3 and value[2] is not None and not isfinite(score := float(value[2])):
        raise Malformed(f"a score in {name} must be a finite number, not {shown(value[2])}")
    return seconds(start, name), seconds(value[1], name), score


def _spans_in_text(text: str, name: str) -> Found:
    if text.lstrip().startswith(("[", "(")):  # a list in a table's cell, or a ranking from a language model
        try:
            written = json.loads(_NUMPY_SCALAR.sub(r"\1", text).translate(_AS_JSON))
            return _spans(written, name)._replace(text=text)
        except ValueError, TypeError, OverflowError, RecursionError:
            pass
    span = find_span(text)
    return Found([(span.start, span.end, nan)], text, span.unit) if span else Found([], text)


def read_records(text: str, name: str) -> Iterator[Record]:
    """The records in the text of the file called `name`, read as they are asked for."""
    if parsing.is_json(text):
        entries = _json_entries(text, name)
    elif layouts.is_charades(text):
        entries = layouts.charades(text, name)
    else:
        entries = layouts.tool_exports(read_table(text, name))
    for place, entry in entries:
        # HiREST marks with `clip` the videos that have a moment.
        if str(entry.get("task", "")) not in OTHER_TASKS and entry.get("clip") is not False:
            yield Record(place, layouts.with_crop(entry))


def _json_entries(text: str, name: str) -> Entries:
    groups: set[str] = set()
    with at(name):
        for place, value, alone in parsing.json_values(text, name):
            for inner, entry, keys in _walk(place, value, alone):
                yield inner, _with_keys(entry, keys, groups) if any(keys) else entry
                if len(groups) > 1:
                    under = listed(map(shown, sorted(groups)))
                    raise Malformed(f"holds several sets of records, under {under}; save one on its own")


type _Keyed = Iterator[tuple[str, dict[str, Any], tuple[str, ...]]]


def _walk(place: str, value: Any, may_map: bool, keys: tuple[str, ...] = ()) -> _Keyed:
    """(place, fields, the keys that led there) for each record. A key of "" stands for a list."""
    if _holds_records(value):
        for number, item in enumerate(value, 1):
            yield from _walk(f"{place}, item {number}", item, False, (*keys, ""))
    elif not isinstance(value, dict):
        yield place, {"value": value}, keys
    elif (own := layouts.reader_of(value)) is not None:
        with at(place):
            yield from ((inner, entry, keys) for inner, entry in own(place, value))
    elif not value.keys().isdisjoint(NESTS) and (nest := _nest(value)):
        about_one = keys or _says(value, "video", "query", "qid", "id")
        shared = {name: field for name, field in value.items() if name != nest and about_one}
        for inner, entry, path in _walk(place, value[nest], True, keys):
            yield inner, shared | entry, path
    elif (may_map or len(value) == 1 or ">>>" in next(iter(value), "")) and not _is_record(value):
        for key, item in value.items():
            yield from _walk(f"{place}, entry {shown(key)}", item, True, (*keys, key))
    elif isinstance(value.get(roles(tuple(value)).get("query", "")), list):
        with at(place):
            yield from ((place, entry, (*keys, "")) for entry in layouts.parallel_lists(value))
    else:
        yield place, _flat(value) if dict in map(type, value.values()) else value, keys


def _holds_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _is_record(value: dict[str, Any]) -> bool:
    """Not a mapping of videos or queries, one of which may well be called "a"."""
    return "clip" in value or any(
        len(k) > 1 and not isinstance(v, dict) and role_of(k) for k, v in value.items()
    )


def _nest(value: dict[str, Any]) -> str | None:
    for name in filter(value.__contains__, NESTS):
        if _holds_records(value[name]) and not role_of(name):
            return name
        # Beside a query, `predictions` is its answer.
        if isinstance(value[name], dict | list) and not _says(value, "query", "qid", "id"):
            return name
    return None


def _says(value: dict[str, Any], *wanted: str) -> bool:
    """Whether an object has one of these roles. A `description` may well be that of the whole file."""
    names = roles(tuple(value))
    return any(names.get(role, "description") != "description" for role in wanted)


def _flat(entry: dict[str, Any]) -> dict[str, Any]:
    """The record, with the roles that it lacks filled from the objects inside it, where those agree."""
    offers: dict[str, list[Any]] = {}
    for outer, inner in entry.items():
        if isinstance(inner, dict) and not role_of(outer):
            for name, value in inner.items():
                for part in (_parts(name) if ">>>" in name else {name: value}).items():
                    offers.setdefault(part[0], []).append(part[1])
    had, offered = roles(tuple(entry)), roles(tuple(offers))
    wanted = {name: offers[name] for role, name in offered.items() if role not in had}
    if "qid" in offered:  # VTimeLLM's `query_id` gives way to `info.sentence_id`
        wanted["qid"] = offers[offered["qid"]]
    return {name: same[0] for name, same in wanted.items() if same.count(same[0]) == len(same)} | entry


def _parts(key: str) -> dict[str, str]:
    """lmms-eval's `video>>>query>>>truth`."""
    video, _, rest = key.partition(">>>")
    query, found, truth = rest.rpartition(">>>")
    return {"video": video} | ({"query": query, "target": truth} if found else {"query": rest})


def _with_keys(entry: dict[str, Any], keys: tuple[str, ...], groups: set[str]) -> dict[str, Any]:
    """The record, with what its keys say of it. A key that says nothing is added to `groups`."""
    has, (*named, last) = roles(tuple(entry)), filter(None, keys)
    if ">>>" in last:
        said = _parts(last)
    elif not keys[-1] or "question_number" in entry:  # a list is a video's queries
        said = {} if "video" in has else {"video": last}
        named += [last] if "video" in has and last not in str(entry[has["video"]]) else []
    elif not named or "video" in has:
        said = {"query_id" if "video" in has and "id" not in has else "id": last}
    elif "query" in has or re.fullmatch(r"\d+", last):
        said = {"video": named.pop(), "id": last}
    elif "bounds" in entry or "clip" in entry or " " in named[-1]:  # as in HiREST
        said = {"query": named.pop(), "video": last}
    else:
        said = {"video": named.pop(), "query": last}
    if named:
        groups.add(" / ".join(named))
    return said | entry
