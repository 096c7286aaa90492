"""What the readers share: text, JSON, checked values, and errors that name the place."""

import gc
import io
import json
import math
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from vmrlib.data.free_text import lone_seconds
from vmrlib.errors import VmrlibError

MAX_FILE_BYTES = 256 * 2**20
MEDIA_SUFFIX = re.compile(r"\.(mp4|avi|mkv|webm|mov|m4v|mpe?g|flv|wmv|3gp|3g2|ogv|m?2?ts|wav|mp3|eaf)$", re.I)
# A crop's bounds, TACoS's camera, and ActivityNet's prefix.
_VIDEO_EXTRAS = re.compile(r"(_\d\d:\d\d:\d\d:\d{3}){2}$|-cam-002$|^(v_)+")
BLANKS = ("", "nan", "na", "n/a", "#n/a", "none", "null", "-")
_NOT_SPACE = re.compile(r"\S")
_WRONG_SHAPE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)

type Entries = Iterator[tuple[str, dict[str, Any]]]  # where each record is, and its fields


def shown(value: object) -> str:
    """A value from a file, fit for a one-line message."""
    text = "null" if value is None else repr(value)
    return text if len(text) <= 70 else text[:67] + "..."


def listed(items: Iterable[str], limit: int = 10) -> str:
    """The first few items, and how many more there are."""
    items = list(items)
    return ", ".join(items[:limit]) + (f" and {len(items) - limit} more" if len(items) > limit else "")


class at:
    """Turn what a malformed entry raises into one line that says where it is."""

    def __init__(self, place: str) -> None:
        self.place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, _WRONG_SHAPE):
            cause = "its fields do not hold what docs/data.md lists for this layout"
            cause = f"the field {error} is missing" if isinstance(error, KeyError) else cause
            raise VmrlibError(f"{self.place}: {error if isinstance(error, Malformed) else cause}") from None


class Malformed(ValueError):
    """What is wrong with an entry, in words for the user; `at` adds the place."""


@contextmanager
def collector_paused() -> Iterator[None]:
    """Parsed rows hold no cycles, and searching them for some took 40% of the time on large files."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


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


def read_texts(path: Path) -> Iterator[tuple[str, str]]:
    """The name and text of a file, or of each JSON file and table in a zip file."""
    if not zipfile.is_zipfile(path):
        yield str(path), read_text(path)
        return
    try:
        with zipfile.ZipFile(path) as archive:
            wanted = re.compile(r"(^|/)[^./][^/]*\.(jsonl?|[ct]sv|txt)$", re.I)
            members = [member for member in archive.infolist() if wanted.search(member.filename)]
            if not members:
                raise VmrlibError(f"{path}: no JSON or CSV file inside; if it is a workbook, save it as CSV")
            if sum(member.file_size for member in members) > MAX_FILE_BYTES:
                raise VmrlibError(f"{path}: unpacks to more than the limit of {MAX_FILE_BYTES >> 20} MiB")
            for member in members:
                with io.TextIOWrapper(archive.open(member), encoding="utf-8-sig") as file:
                    yield f"{path}, {shown(member.filename)}", file.read(MAX_FILE_BYTES)
    except zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError:
        raise VmrlibError(f"{path}: the zip file is damaged, is locked, or is not UTF-8 inside") from None


def lines_of(text: str) -> Iterator[str]:
    """Each line with its ending, without a second copy of the whole text."""
    return (found[0] for found in re.finditer(r"[^\n]*\n|[^\n]+", text))


def is_json(text: str) -> bool:
    return re.match(r"\s*(\{|\[\s*([{\[\]\"]|null)|\[\s*-?[\d.]+\s*,)", text) is not None


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entry = dict(pairs)
    if len(entry) < len(pairs):  # the json module would silently keep the last
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise Malformed(f"the key {shown(key)} appears twice in one object")
    return entry


def json_values(text: str, name: str) -> Iterator[tuple[str, Any, bool]]:
    """(place, value, whether it is the whole file) for each JSONL line, array item or lone object."""
    decoder = json.JSONDecoder(object_pairs_hook=_distinct_keys)
    line, start, end = 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        first, start = not end, found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cause = f"broken or cut-off JSON at column {error.colno}"
            raise VmrlibError(f"{name}, line {error.lineno}: {cause}") from None
        except (ValueError, RecursionError) as error:
            cause = str(error) if isinstance(error, Malformed) else "a number is too long, or nested too deep"
            raise VmrlibError(f"{name}, line {line}: {cause}") from None
        alone = first and not _NOT_SPACE.search(text, end)
        if alone and isinstance(value, list):
            yield from ((f"{name}, item {number}", item, False) for number, item in enumerate(value, 1))
        else:
            keyed = alone and isinstance(value, dict) and not {"qid", "vid", "query"} & value.keys()
            yield str(name) if keyed else f"{name}, line {line}", value, alone


def seconds(value: Any, what: str) -> float:
    """A time written as a number or as text, or NaN if it is blank."""
    try:
        if math.isfinite(time := float(value)) and type(value) is not bool:
            return time
    except TypeError, ValueError, OverflowError:
        pass
    if str(value).strip().lower() in BLANKS:
        return math.nan
    if isinstance(value, str) and (time_s := lone_seconds(value)) is not None:
        return time_s
    raise Malformed(f"{what} must be seconds, mm:ss or h:mm:ss, not {shown(value)}")


def positive(value: Any, what: str) -> float:
    if not (result := seconds(value, what)) > 0:
        raise Malformed(f"{what} must be above zero, not {shown(value)}")
    return result


def identifier(value: Any, what: str) -> str:
    if type(value) is float and value.is_integer():  # as pandas writes ids
        value = int(value)
    if type(value) not in (str, int) or not (name := str(value).strip()):
        raise Malformed(f"{what} must be a name or a whole number, not {shown(value)}")
    return name


def query_id(value: Any, what: str) -> str:
    """An id, without the `.0` that pandas adds in a table."""
    name = identifier(value, what)
    return name[:-2] if name.endswith(".0") and name[:-2].isdigit() else name


def video_id(value: Any) -> str:
    """A video's id without the suffix that HiREST and TACoS add, as their feature files often lack it."""
    return identifier(value, "the video").removesuffix(".mp4").removesuffix(".avi").removesuffix(".eaf")


def bare_video(video: str) -> str:
    """What two files' names for one video have in common: no folder, suffix or crop."""
    name = video.partition("#t=")[0].replace("\\", "/").rpartition("/")[2]
    return _VIDEO_EXTRAS.sub("", MEDIA_SUFFIX.sub("", name))


def sentence(value: Any) -> str:
    if not isinstance(value, str):
        raise Malformed(f"the query must be text, not {shown(value)}")
    return value.strip()


def padded(rows: Sequence[Sequence[Sequence[float]]], columns: int) -> np.ndarray:
    """Lists of varying length as (n, longest, columns), filled out with NaN."""
    lengths = np.array([len(row) for row in rows])
    table = np.full((len(rows), int(lengths.max(initial=1)), columns), np.nan)
    items = np.fromiter(chain.from_iterable(chain.from_iterable(rows)), float).reshape(-1, columns)
    table[np.arange(table.shape[1]) < lengths[:, None]] = items
    return table
