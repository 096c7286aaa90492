"""Any file as flat records, one a query: a table, or JSON that lists them, nests them or keys them."""

import re
from collections.abc import Iterator
from typing import Any

from vmrlib.data import layouts, parsing
from vmrlib.data.fields import FIELDS, NESTS, OTHER_TASKS, role_of, roles
from vmrlib.data.parsing import Entries, at, listed, shown
from vmrlib.data.spreadsheet import read_table
from vmrlib.errors import VmrlibError

_MAX_DEPTH = 6


class Record:
    """One query's fields, looked up by their role in `FIELDS`. A blank field is None."""

    __slots__ = ("fields", "names", "place")

    def __init__(self, place: str, fields: dict[str, Any]) -> None:
        self.place, self.fields, self.names = place, fields, roles(tuple(fields))

    def __contains__(self, role: str) -> bool:
        return role in self.names

    def __getitem__(self, role: str) -> Any:
        value = self.fields.get(self.names.get(role, ""))
        return None if value == "" or role not in self.names else value

    def lacks(self, what: str, *wanted: str) -> str:
        """A message for a record that has none of the `wanted` roles."""
        pairs = {
            role: f" with {FIELDS[role.replace('start', 'end')][0]}" for role in wanted if "start" in role
        }
        names = [
            name + pairs.get(role, "") for role in wanted for name in FIELDS[role][: 1 if wanted[1:] else 3]
        ]
        found = listed(map(shown, filter(None, self.fields)), 15)
        return f"found the fields {found}, but no {what}; wanted {' or '.join(names)}"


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
        if str(entry.get("task")) not in OTHER_TASKS and entry.get("clip") is not False:
            yield Record(place, layouts.with_crop(entry))


def _json_entries(text: str, name: str) -> Entries:
    groups: set[str] = set()
    for place, value, alone in parsing.json_values(text, name):
        for inner, entry, keys in _walk(place, value, alone):
            yield inner, _with_keys(entry, keys, groups)
            if len(groups) > 1:
                raise VmrlibError(
                    f"{name}: holds several sets of records, under {listed(map(shown, sorted(groups)))}; "
                    "save the one to use as a file of its own"
                )


type _Found = Iterator[tuple[str, dict[str, Any], tuple[str, ...]]]


def _walk(place: str, value: Any, may_map: bool, keys: tuple[str, ...] = (), depth: int = 0) -> _Found:
    """(place, fields, the keys that led there) for each record. A key of "" stands for a list."""
    if depth > _MAX_DEPTH:
        raise VmrlibError(f"{place}: nested deeper than any layout that docs/data.md lists")
    if _holds_records(value):
        for number, item in enumerate(value, 1):
            yield from _walk(f"{place}, item {number}", item, False, (*keys, ""), depth + 1)
    elif not isinstance(value, dict):
        yield place, {"value": value}, keys
    elif (own := layouts.reader_of(value)) is not None:
        with at(place):
            yield from ((inner, entry, keys) for inner, entry in own(place, value))
    elif nest := _nest(value):
        about_one = keys or _says(value, "video", "query", "qid", "id")
        shared = {name: field for name, field in value.items() if name != nest and about_one}
        for inner, entry, path in _walk(place, value[nest], True, keys, depth + 1):
            yield inner, shared | entry, path
    elif (may_map or len(value) == 1 or ">>>" in next(iter(value), "")) and not _is_record(value):
        for key, item in value.items():
            yield from _walk(f"{place}, entry {shown(key)}", item, True, (*keys, key), depth + 1)
    elif isinstance(value.get(roles(tuple(value)).get("query", "")), list):
        with at(place):
            yield from ((place, entry, (*keys, "")) for entry in layouts.parallel_lists(value))
    else:
        yield place, _flat(value), keys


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
    if not offers:
        return entry
    had = roles(tuple(entry)).keys() - {"qid"}  # VTimeLLM's `query_id` gives way to `info.sentence_id`
    wanted = [name for role, name in roles(tuple(offers)).items() if role not in had]
    return {
        name: offers[name][0] for name in wanted if offers[name] == offers[name][:1] * len(offers[name])
    } | entry


def _parts(key: str) -> dict[str, str]:
    """lmms-eval's `video>>>query>>>truth`."""
    video, _, rest = key.partition(">>>")
    query, found, truth = rest.rpartition(">>>")
    return {"video": video} | ({"query": query, "target": truth} if found else {"query": rest})


def _with_keys(entry: dict[str, Any], keys: tuple[str, ...], groups: set[str]) -> dict[str, Any]:
    """The record, with what its keys say of it. A key that says nothing is added to `groups`."""
    if not (named := [key for key in keys if key]):
        return entry
    has, last = roles(tuple(entry)), named.pop()
    if ">>>" in last:
        said = _parts(last)
    elif not keys[-1] or "question_number" in entry:  # a list is a video's queries
        said = {} if "video" in has else {"video": last}
        named += [last] if "video" in has and last not in str(entry[has["video"]]) else []
    elif not named or "video" in has:
        said = {"id": last}
    elif "query" in has or re.fullmatch(r"\d+", last):
        said = {"video": named.pop(), "id": last}
    elif "bounds" in entry or "clip" in entry or " " in named[-1]:  # as in HiREST
        said = {"query": named.pop(), "video": last}
    else:
        said = {"video": named.pop(), "query": last}
    groups.update([" / ".join(named)] if named else [])
    return said | entry
