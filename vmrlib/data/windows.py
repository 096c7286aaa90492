"""The spans in a record's field, whether they are numbers, clock times, objects or words."""

import json
import math
import re
from typing import Any, NamedTuple

from vmrlib.data.fields import roles
from vmrlib.data.free_text import find_span, lone_seconds
from vmrlib.data.parsing import Malformed, number, shown
from vmrlib.data.records import Record

_BLANKS = (None, "", "nan", "na", "n/a", "#n/a", "none", "null", "-")
# How Python prints a list of tuples.
_NUMPY_SCALAR, _AS_JSON = re.compile(r"np\.\w{1,9}\(([^()]*)\)"), str.maketrans("'()", '"[]')

type Window = tuple[float, float, float]  # start, end, and the confidence; any may be NaN


class Found(NamedTuple):
    windows: list[Window]
    text: str | None = None  # the words that they were sought in
    unit: str | None = None  # what those words say of the unit


def spans_of(record: Record, role: str) -> Found:
    """What a role holds. One that ends in `start` is read together with its `end`."""
    name = record.names[role]
    if not role.endswith("start"):
        return _spans(record.fields[name], name)
    if (end := role.replace("start", "end")) not in record:
        raise Malformed(record.lacks(f"end to go with {shown(name)}", end))
    return Found([(seconds(record[role], name), seconds(record[end], record.names[end]), math.nan)])


def seconds(value: Any, name: str) -> float:
    """A time written as a number or as text, or NaN if it is blank."""
    try:
        if math.isfinite(time := float(value)) and not isinstance(value, bool):
            return time
    except TypeError, ValueError, OverflowError:
        pass
    if value is None or str(value).strip().lower() in _BLANKS:
        return math.nan
    if isinstance(value, str) and (time_s := lone_seconds(value)) is not None:
        return time_s
    raise Malformed(f"{name} must be seconds, mm:ss or h:mm:ss, not {shown(value)}")


def _spans(value: Any, name: str, depth: int = 0) -> Found:
    if type(value) is list and len(value) == 2 and type(value[0]) in (int, float):  # by far the most common
        return Found([(seconds(value[0], name), seconds(value[1], name), math.nan)])
    if isinstance(value, str):
        return _spans_in_text(value, name, depth)
    if value is None or value != value or value == []:  # NaN is how pandas writes a gap
        return Found([])
    if isinstance(value, dict) and {"start", "end"} <= (names := roles(tuple(value))).keys():
        value = [value[names["start"]], value[names["end"]], value.get("score", value.get("confidence"))]
    if isinstance(value, list) and depth < 3:
        if len(value) in (2, 3) and not isinstance(value[0], list | dict) and not _is_prose(value[0]):
            score = (
                math.nan if len(value) == 2 or value[2] is None else number(value[2], f"a score in {name}")
            )
            return Found([(seconds(value[0], name), seconds(value[1], name), score)])
        if all(isinstance(item, list | dict | str | None) for item in value):
            parts = [_spans(item, name, depth + 1) for item in value]
            if len(parts) == 1:
                return parts[0]
            gap = [(math.nan,) * 3]  # keeps the later windows at their ranks
            return parts[0]._replace(windows=[window for part in parts for window in part.windows or gap])
    raise Malformed(f"{name} must be [start, end], a list of those, or text, not {shown(value)}")


def _is_prose(value: Any) -> bool:
    return isinstance(value, str) and value.lower() not in _BLANKS and lone_seconds(value) is None


def _spans_in_text(text: str, name: str, depth: int) -> Found:
    if text.lstrip().startswith(("[", "(")):  # a list in a table's cell, or a ranking from a language model
        try:
            found = _spans(json.loads(_NUMPY_SCALAR.sub(r"\1", text).translate(_AS_JSON)), name, depth)
            return found._replace(text=text)
        except ValueError, RecursionError:
            pass
    span = find_span(text)
    return Found([(span.start, span.end, math.nan)], text, span.unit) if span else Found([], text)
