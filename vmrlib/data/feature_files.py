"""Features as people keep them: a folder with a file for each id, or one HDF5 file."""

import glob
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vmrlib.data.parsing import listed
from vmrlib.errors import VmrlibError
from vmrlib.files import InputFile

GENERATED_FORMAT = 2
ARRAY_SUFFIXES = (".npy", ".npz", ".pt")
_ARRAY_NAMES = ("features", "last_hidden_state")  # Moment-DETR's, for videos and for queries
_PREFIXES = ("v_", "qid")
_VIDEO_SUFFIX = re.compile(r"(-cam-002)?(\.mp4|\.avi)?$")  # TACoS's videos bear their camera's name
_WINDOW_NAME = re.compile(r"\.avi_\d+_\d+$")

# The entries of a subfolder or group, as (id, key), and what gives a key's array.
_Access = tuple[Callable[[str], Iterable[tuple[str, str]]], Callable[[str], Any]]


class FeatureFiles(InputFile):
    """One kind of feature: an array for each video or query."""

    def _open(self) -> AbstractContextManager[_Access]:
        raise NotImplementedError

    def find(self, names: Sequence[str]) -> tuple[dict[str, str], list[str]]:
        """The key of each name that has just one, and what is wrong with the others."""
        keys_of = defaultdict(list)
        with self._open() as (entries, _):
            for parent in sorted({""} | {name.rpartition("/")[0] for name in names}):
                for own, key in entries(parent):
                    keys_of[_VIDEO_SUFFIX.sub("", own, 1)].append(key)
        found, missing, ambiguous = {}, [], []
        name_of_key: dict[str, str] = {}
        for name in names:
            bare = _VIDEO_SUFFIX.sub("", name, 1)
            forms = {form for prefix in _PREFIXES for form in (prefix + bare, bare.removeprefix(prefix))}
            keys = keys_of.get(bare) or sorted(key for form in forms for key in keys_of.get(form, ()))
            if not keys:
                missing.append(name)
            elif len(keys) > 1:
                ambiguous.append(f"{name!r} could be {' or '.join(map(repr, keys))}")
            elif name_of_key.setdefault(keys[0], name) != name:
                ambiguous.append(f"{name_of_key[keys[0]]!r} and {name!r} would share {keys[0]!r}")
            else:
                found[name] = keys[0]
        faults = [f"ambiguous ids ({len(ambiguous)}): {listed(ambiguous)}"] if ambiguous else []
        if missing:
            own_ids = sorted(keys_of)[:3]
            hint = f"its own ids look like {own_ids}"
            if any(map(_WINDOW_NAME.search, own_ids)):
                hint = "it has a file for each sliding window, as TALL's does, not one for each video"
            elif "/" in missing[0]:
                hint += "; where splits share query ids, each split needs a subfolder or group of its name"
            faults.append(
                f"no features for {len(missing)} of {len(names)} ids: {listed(map(repr, missing))} ({hint})"
            )
        return found, faults

    def scan(
        self, keys: Mapping[str, str], check: Callable[[str, np.ndarray], None] | None = None
    ) -> tuple[dict[str, tuple[int, int]], list[str]]:
        """Each readable name's (rows, dim), and every fault. Values are read only for a `check` of them."""
        shapes, unreadable = {}, []
        with self._open() as (_, array_of):
            for name, key in keys.items():
                try:
                    array = array_of(key)
                    shapes[name] = _shape(array)
                    if check:
                        check(name, _rows(array))
                except (ValueError, OSError) as error:
                    unreadable.append(f"{key!r} {error}")
        faults = [f"unusable arrays ({len(unreadable)}): {listed(unreadable, 2)}"] if unreadable else []
        return shapes, faults + _width_faults(shapes)

    def arrays(self, keys: Iterable[str]) -> Iterator[np.ndarray]:
        """The (rows, dim) float32 array of each key that `scan` has passed, one at a time."""
        with self._open() as (_, array_of):
            for key in keys:
                if not np.isfinite(rows := _rows(array_of(key))).all():
                    raise VmrlibError(f"{self.path}: {key!r} holds NaN or infinite values.")
                yield rows


class Hdf5Features(FeatureFiles):
    """For each id a dataset, or a group that holds one."""

    @contextmanager
    def _open(self) -> Iterator[_Access]:
        def entries(parent: str) -> list[tuple[str, str]]:
            group = file.get(parent or "/")
            keys = [f"{parent}/{key}".lstrip("/") for key in group] if isinstance(group, h5py.Group) else []
            return [(key, key) for key in keys]

        try:
            with h5py.File(self.path, "r") as file:
                yield entries, lambda key: _chosen(file.get(key))
        except (OSError, RuntimeError) as error:
            cause = "is cut short; if it came in parts, join them" if "truncated file" in str(error) else ""
            cause = cause or f"is not a readable HDF5 file ({' '.join(str(error).split())})"
            raise VmrlibError(f"{self.path} {cause}.") from None


class FolderFeatures(FeatureFiles):
    """For each id a file `ID.npy`, `ID.npz` or `ID.pt`. An id with a slash is in a subfolder."""

    def files(self) -> list[str]:
        names = (name for pattern in ("*", "*/*") for name in glob.glob(pattern, root_dir=self.path))
        return sorted(name.replace(os.sep, "/") for name in names if name.endswith(ARRAY_SUFFIXES))

    @contextmanager
    def _open(self) -> Iterator[_Access]:
        if not (keys := self.files()):
            raise VmrlibError(
                f"{self.path} holds no .npy, .npz or .pt files. If it holds HDF5, name the file."
            )

        def entries(parent: str) -> list[tuple[str, str]]:
            own = [key for key in keys if key.rpartition("/")[0] == parent]
            # With nothing at the top, a message's sample of ids shows which subfolder was meant.
            return [(key.rpartition(".")[0], key) for key in (own if own or parent else keys)]

        yield entries, lambda key: _read_array(self.path / key)


class Parts(FeatureFiles):
    """One kind of feature in several places, such as a folder for each split."""

    def __init__(self, parts: Sequence[FeatureFiles]) -> None:
        self.parts = tuple(parts)
        self.path = parts[0].path.with_name(" and ".join(part.path.name for part in parts))  # for messages

    def fingerprint(self) -> str:
        return " ".join(part.fingerprint() for part in self.parts)

    @contextmanager
    def _open(self) -> Iterator[_Access]:
        def entries(parent: str) -> list[tuple[str, str]]:
            return [(own, f"{i}:{key}") for i, (of, _) in enumerate(accesses) for own, key in of(parent)]

        def array_of(key: str) -> Any:
            part, _, own = key.partition(":")
            return accesses[int(part)][1](own)

        with ExitStack() as stack:
            accesses = [stack.enter_context(part._open()) for part in self.parts]
            yield entries, array_of


def gathered(places: Sequence[FeatureFiles], names: Sequence[str]) -> tuple[FeatureFiles, ...]:
    """The kinds in these places. Neighbours that each hold some names, and share none, are one kind."""
    groups: list[list[FeatureFiles]] = []
    held: set[str] = set()
    for place in places:
        found = set(place.find(names)[0]) if len(places) > 1 else set()
        if held and found and held.isdisjoint(found):
            groups[-1].append(place)
            held |= found
        else:
            groups.append([place])
            held = found
    return tuple(Parts(group) if group[1:] else group[0] for group in groups)


def generated_notes(files: FeatureFiles) -> dict[str, Any]:
    """The attributes that `vmrlib generate` gave these features, or nothing if it did not write them."""
    if isinstance(files, Parts):
        found = list(map(generated_notes, files.parts))
        return found[0] if all(found) else {}
    if not isinstance(files, Hdf5Features):
        return {}
    with h5py.File(files.path, "r") as file:
        if file.attrs.get("vmrlib_format", 0) > GENERATED_FORMAT:
            raise VmrlibError(f"{files.path} was written by a later vmrlib. Upgrade to read it.")
        return dict(file.attrs) if {"vmrlib_format", "widths"} <= file.attrs.keys() else {}


def open_kind(path: str | Path) -> FeatureFiles:
    path = Path(path).expanduser()
    if path.is_dir():
        return FolderFeatures(path)
    if path.is_file() and path.suffix in ARRAY_SUFFIXES:
        raise VmrlibError(f"{path} is one array file. Give a folder that has such a file for each video.")
    if path.is_file() and path.suffix in (".zip", ".tar", ".gz", ".tgz"):
        raise VmrlibError(f"{path} is an archive. Unpack it, and give the folder or HDF5 file inside.")
    return Hdf5Features(path)


def _read_array(path: Path) -> Any:
    try:
        if path.suffix == ".pt":
            content = _read_tensors(path)
        elif path.suffix == ".npy":
            content = np.lib.format.open_memmap(path, "r")
        else:
            with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as arrays:
                content = {name: arrays[name] if name in _wanted(arrays) else None for name in arrays}
    except OSError as error:
        raise ValueError(f"cannot be read ({error.strerror or error})") from None
    except MemoryError:
        raise
    except Exception:  # each library has its own errors for a damaged file
        raise ValueError(
            f"is cut short, is not a {path.suffix} file, or holds pickled objects, which are never loaded"
        ) from None
    return _chosen(content)


def _read_tensors(path: Path) -> Any:
    import torch

    def plain(value: Any) -> Any:
        return value.detach().float().numpy() if isinstance(value, torch.Tensor) else value

    with warnings.catch_warnings(action="ignore"):  # it warns about a plain pickle before refusing it
        content = torch.load(path, map_location="cpu", weights_only=True)
    return {name: plain(v) for name, v in content.items()} if isinstance(content, dict) else plain(content)


def _wanted(arrays: Mapping[str, Any]) -> list[str]:
    return [name for name in _ARRAY_NAMES if name in arrays][:1] or list(arrays)


def _chosen(content: Any) -> Any:
    """The array itself, or the one that a group or archive holds the features in."""
    if not isinstance(content, Mapping):
        return content
    if len(names := _wanted(content)) != 1:
        raise ValueError(f"holds the arrays {names[:4]}, and none is named {' or '.join(_ARRAY_NAMES)}")
    return content.get(names[0])


def _shape(array: Any) -> tuple[int, int]:
    """(rows, dim), once axes of length one are dropped. A vector is one row."""
    if not isinstance(array, np.ndarray | h5py.Dataset) or array.dtype.kind not in "fiu" or not array.shape:
        raise ValueError("should be one array of numbers, shaped (rows, dim)")
    if 0 in array.shape:
        raise ValueError("is empty")
    axes = array.shape if array.ndim == 2 else [length for length in array.shape if length > 1]
    if len(axes) > 2:
        raise ValueError(f"is shaped {array.shape}, not (rows, dim): pool or choose its layers and patches")
    rows, dim = (1, 1, *axes)[-2:]
    return rows, dim


def _rows(array: Any) -> np.ndarray:
    with np.errstate(over="ignore"):  # what overflows is then reported as infinite
        return np.array(array[()], np.float32).reshape(_shape(array))


def _width_faults(shapes: dict[str, tuple[int, int]]) -> list[str]:
    widths = [dim for _, dim in shapes.values()]
    if len(set(widths)) < 2:
        return []
    if len({rows for rows, _ in shapes.values()} - {1}) == 1 and len(set(widths)) > 2:
        return ["the arrays agree in their first axis and not their last: save them as (rows, dim)"]
    usual = max(dict.fromkeys(widths), key=widths.count)
    odd = [f"{name!r} has {dim}" for name, (_, dim) in shapes.items() if dim != usual]
    return [f"{len(odd)} of {len(shapes)} are not {usual} channels wide: {listed(odd)}"]
