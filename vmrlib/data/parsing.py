"""What the readers share: text, JSON, checked values, and errors that name the place."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from vmrlib.errors import VmrlibError

MAX_FILE_BYTES = 256 * 2**20
_NOT_SPACE = re.compile(r"\S")


def shown(value: object) -> str:
    """A value from a file, fit for a one-line message."""
    text = repr(value)
    return text if len(text) <= 70 else text[:67] + "..."


def listed(items: Iterable[str], limit: int = 10) -> str:
    """The first few items, and how many more there are."""
    items = list(items)
    return ", ".join(items[:limit]) + (f" and {len(items) - limit} more" if len(items) > limit else "")


@contextmanager
def at(place: str) -> Iterator[None]:
    """Turn what a malformed entry raises into one line that says where it is."""
    try:
        yield
    except KeyError as error:
        raise VmrlibError(f"{place}: {error} is missing") from None
    except ValueError as error:
        raise VmrlibError(f"{place}: {error}") from None
    except (TypeError, AttributeError, IndexError, OverflowError) as error:
        raise VmrlibError(f"{place}: not in a layout that docs/data.md lists ({error})") from None


def read_text(path: Path) -> str:
    """The text of a UTF-8 file that is neither empty nor past the size limit."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise VmrlibError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise VmrlibError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise VmrlibError(f"{path}: not UTF-8 text; save it as UTF-8 (in Excel, as 'CSV UTF-8')") from None
    if not text.strip():
        raise VmrlibError(f"{path}: the file is empty")
    return text


def is_json(text: str) -> bool:
    return re.match(r"\s*(\{|\[\s*[{\[\]])", text) is not None


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    for key, value in pairs:
        if key in entry:  # the json module would silently keep the last
            raise ValueError(f"the key {shown(key)} appears twice in one object")
        entry[key] = value
    return entry


def json_records(text: str, path: Path) -> list[tuple[str, Any]]:
    """(place, value) for each line of a JSONL file, each item of a JSON array, or a lone JSON object."""
    decoder = json.JSONDecoder(object_pairs_hook=_distinct_keys)
    records, line, start, end = [], 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise VmrlibError(f"{path}, line {error.lineno}: broken or cut-off JSON ({error.msg})") from None
        except (ValueError, RecursionError) as error:
            raise VmrlibError(f"{path}, line {line}: {error}") from None
        records.append((f"{path}, line {line}", value))
    if len(records) == 1 and isinstance(records[0][1], list):
        return [(f"{path}, item {number}", item) for number, item in enumerate(records[0][1], 1)]
    return records


def lone_mapping(records: list[tuple[str, Any]]) -> dict[str, Any] | None:
    """The file's one object if it is keyed by video or query; None if the file has a record a query."""
    only = records[0][1] if len(records) == 1 else None
    return only if isinstance(only, dict) and not {"qid", "vid", "query"} & only.keys() else None


def number(value: Any, what: str) -> float:
    """A finite number, written as one or as text."""
    try:
        result = math.nan if isinstance(value, bool) else float(value)
    except TypeError, ValueError:
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{what} must be a finite number, not {shown(value)}")
    return result


def positive(value: Any, what: str) -> float:
    if (result := number(value, what)) <= 0:
        raise ValueError(f"{what} must be above zero, not {shown(value)}")
    return result


def span(value: Any) -> tuple[float, float]:
    if not isinstance(value, list) or len(value) != 2:
        raise ValueError(f"expected [start, end], not {shown(value)}")
    return number(value[0], "start"), number(value[1], "end")


def identifier(value: Any, what: str) -> str:
    if isinstance(value, float) and value.is_integer():  # as pandas writes ids
        value = int(value)
    if type(value) not in (str, int) or not str(value).strip():
        raise ValueError(f"{what} must be a name or a whole number, not {shown(value)}")
    return str(value).strip()


def video_id(value: Any) -> str:
    """A video's id without the suffix that HiREST and TACoS add, as their feature files often lack it."""
    return identifier(value, "the video").removesuffix(".mp4").removesuffix(".avi")


def sentence(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"the query must be text, not {shown(value)}")
    return value.strip()


def padded(rows: Sequence[Sequence[Sequence[float]]], columns: int) -> np.ndarray:
    """Lists of varying length as (n, longest, columns), filled out with NaN."""
    lengths = np.array([len(row) for row in rows])
    table = np.full((len(rows), int(lengths.max(initial=1)), columns), np.nan)
    items = np.array([item for row in rows for item in row], dtype=float).reshape(-1, columns)
    table[np.arange(table.shape[1]) < lengths[:, None]] = items
    return table
