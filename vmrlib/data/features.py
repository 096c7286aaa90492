"""Video features: one table of rows, spread evenly over each video's duration."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

import h5py
import numpy as np
import psutil

from vmrlib.data.annotations import Annotations
from vmrlib.data.feature_files import FeatureFiles, generated_notes, open_kind
from vmrlib.data.parsing import listed
from vmrlib.data.row_rate import padding_faults, row_rate
from vmrlib.errors import VmrlibError
from vmrlib.files import cache_folder, replacing

BLANK_ROW = 0
# Several runs may share the machine, so a table may take only this share of the free memory.
MEMORY_SHARE = 0.25
# A container or a batch job may be allowed far less than the machine has free.
MAX_HELD_BYTES = 2 * 2**30
MIN_SILENT_VIDEOS = 20  # so many without a word of speech are a failed extraction
STILL_SHARE = 1e-3  # change below this share of a video's level is rounding, and is not magnified


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """Every video's rows, once each, after one blank row of zeros."""

    rows: np.ndarray  # (1 + total rows, dim) float32
    extents: dict[str, tuple[int, int]]  # name -> (first row, number of rows)

    @classmethod
    def allocate(cls, names: Iterable[str], counts: Sequence[int] | np.ndarray, dim: int) -> Self:
        """A table of zeros. One too large for memory lives in a temporary file and is paged in as used."""
        edges = np.cumsum([1, *counts]).tolist()
        shape = (edges[-1], dim)
        size_bytes = 4 * shape[0] * dim
        fits = size_bytes <= min(MAX_HELD_BYTES, MEMORY_SHARE * psutil.virtual_memory().available)
        rows = np.zeros(shape, np.float32) if fits else _paged_zeros(shape, size_bytes)
        return cls(rows, {name: (edges[i], edges[i + 1] - edges[i]) for i, name in enumerate(names)})

    def __getitem__(self, name: str) -> np.ndarray:
        first, count = self.extents[name]
        return self.rows[first : first + count]

    def locate(self, names: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """The first row and the number of rows of each name."""
        first, count = np.array([self.extents[name] for name in names]).T
        return first, count

    def beside(self, other: Self) -> Self:
        """This table with the other's channels appended, resampled to this table's rows."""
        counts = [count for _, count in self.extents.values()]
        joined = self.allocate(self.extents, counts, self.rows.shape[1] + other.rows.shape[1])
        for name, count in zip(self.extents, counts, strict=True):
            joined[name][:] = np.hstack([self[name], _resampled(other[name], count)])
        return joined

    def save(self, path: Path) -> None:
        """Write one HDF5 dataset a video, a layout that `open_features` reads."""
        with replacing(path) as scratch, h5py.File(scratch, "w") as file:
            file.attrs["vmrlib_format"] = 1
            for name in self.extents:
                file[name] = self[name]


class FeatureSource(Protocol):
    def check(self, names: Sequence[str]) -> object:
        """Raise VmrlibError, quickly, unless `load` will find every name."""

    def load(self, names: Sequence[str]) -> FeatureTable:
        """A table that holds at least these names."""


@dataclass(frozen=True, eq=False)
class StoredFeatures:
    """Features on disk. One kind is read as it is; several are joined, channel after channel.

    Kinds differ in scale by orders of magnitude, so each one's rows are first made of unit length, as
    Moment-DETR does. A kind with fewer rows than another is stretched to match, so that none is dropped.
    """

    kinds: tuple[FeatureFiles, ...]

    def check(self, names: Sequence[str]) -> list[dict[str, str]]:
        found = [kind.find(names) for kind in self.kinds]
        _refuse((kind.path, faults) for kind, (_, faults) in zip(self.kinds, found, strict=True))
        return [keys for keys, _ in found]

    def load(self, names: Sequence[str]) -> FeatureTable:
        names = list(dict.fromkeys(names))
        kinds = list(zip(self.kinds, self.check(names), strict=True))
        scans = [kind.scan(keys) for kind, keys in kinds]
        _refuse((kind.path, faults) for kind, (_, faults) in zip(self.kinds, scans, strict=True))
        shapes = np.array([list(shapes.values()) for shapes, _ in scans])  # (kinds, names, 2)
        table = FeatureTable.allocate(names, shapes[..., 0].max(axis=0), int(shapes[:, 0, 1].sum()))
        for name, *parts in zip(names, *(kind.arrays(keys.values()) for kind, keys in kinds), strict=True):
            if len(parts) > 1:
                parts = [_resampled(_unit_rows(part), len(table[name])) for part in parts]
            np.concatenate(parts, axis=1, out=table[name])
        return table


def open_features(*paths: str | Path) -> StoredFeatures:
    """The features in a folder or an HDF5 file, or in several, joined. docs/features.md lists the layouts."""
    if not paths:
        raise VmrlibError("No features were given. Name a folder or an HDF5 file.")
    return StoredFeatures(tuple(map(open_kind, paths)))


@dataclass(frozen=True, eq=False)
class Centred:
    """Each video's rows less their mean, at unit variance: what changes within it, not what it looks like.

    No other video is consulted, so one video alone gets the rows that it would get in training.
    """

    source: FeatureSource

    def check(self, names: Sequence[str]) -> object:
        return self.source.check(names)

    def load(self, names: Sequence[str]) -> FeatureTable:
        raw = self.source.load(names)
        table = FeatureTable.allocate(raw.extents, raw.locate(raw.extents)[1], raw.rows.shape[1])
        for name in raw.extents:
            mean = raw[name].mean(axis=0, dtype=float)
            change = raw[name] - mean
            table[name][:] = change / (max(change.std(), STILL_SHARE * np.abs(mean).mean()) or 1)
        return table


def inspect_features(
    source: FeatureSource,
    annotations: Annotations,
    *,
    per_query: bool = False,
    check_lengths: bool = True,
    may_be_silent: bool = False,
) -> str:
    """Read all that `annotations` need, an array at a time, and describe it or raise with every fault.

    An array of zeros is a fault, unless the features are of something that `may_be_silent`.
    """
    centred = ", centred" if isinstance(source, Centred) else ""
    while isinstance(source, Centred):
        source = source.source
    names = annotations.qid if per_query else annotations.video
    duration_s = dict(zip(names, annotations.duration_s, strict=True))
    dim, kinds, all_faults = 0, [], []
    for kind in source.kinds if isinstance(source, StoredFeatures) else [source]:
        place = kind.path if isinstance(kind, FeatureFiles) else Path(type(kind).__name__)
        shapes, last_zeros, faults = _scan(kind, list(duration_s), may_be_silent)
        if shapes:
            rows, widths = np.array(list(shapes.values())).T
            rule = f"up to {rows.max()} rows a query"
            if not per_query:
                seconds = np.array([duration_s[name] for name in shapes])
                rule, misfits = row_rate(list(shapes), rows, seconds)
                if isinstance(kind, FeatureFiles) and not faults and generated_notes(kind):
                    misfits = []  # checked when written; splicing breaks a rule of one count
                elif not faults and np.ptp(rows) == 0:
                    misfits += padding_faults(rows, np.array(last_zeros), seconds)
                faults += misfits if check_lengths else []
                if rows.max() == 1 < len(rows):
                    faults.append("every video has a single row, so no moment can be told from another")
            dim += int(widths[0])
            kinds.append(f"{place.name} ({widths[0]} wide, {rule})")
        all_faults.append((place, faults))
    _refuse(all_faults)
    unit = "queries" if per_query else "videos"
    return f"{len(duration_s):,} {unit}, {dim} channels{centred}: {' + '.join(kinds)}"


def _scan(
    kind: FeatureFiles | FeatureSource, names: list[str], may_be_silent: bool
) -> tuple[Mapping[str, tuple[int, ...]], list[int], list[str]]:
    """Each name's shape, how many rows of zeros it ends in, and the faults."""
    not_finite, blank, last_zeros = [], [], []

    def check(name: str, rows: np.ndarray) -> None:
        filled = rows.any(axis=1)
        last_zeros.append(int(filled[::-1].argmax()))
        if not filled.any():
            blank.append(repr(name))
        if not np.isfinite(rows).all():
            not_finite.append(repr(name))

    shapes: Mapping[str, tuple[int, ...]]
    if isinstance(kind, FeatureFiles):
        keys, unmatched = kind.find(names)
        shapes, unusable = kind.scan(keys, check)
        faults = unmatched + unusable
    else:
        table = kind.load(names)
        shapes, faults = {name: table[name].shape for name in names}, []
        for name in names:
            check(name, table[name])
    if not_finite:
        faults.append(f"NaN or infinite values in {len(not_finite)} of {len(names)}: {listed(not_finite)}")
    if blank and (not may_be_silent or len(blank) == len(names) >= MIN_SILENT_VIDEOS):
        faults.append(
            f"{len(blank)} of {len(names)} are all zeros: {listed(blank)} (extract them again, or leave "
            "out their queries)"
        )
    return shapes, last_zeros, faults


def _refuse(faults_by_place: Iterable[tuple[Path, list[str]]]) -> None:
    if lines := [f"{place}: {'; '.join(faults)}." for place, faults in faults_by_place if faults]:
        raise VmrlibError(" ".join(lines))


def _resampled(rows: np.ndarray, count: int) -> np.ndarray:
    """The row nearest the middle of each of `count` equal parts."""
    return rows[(2 * np.arange(count) + 1) * len(rows) // (2 * count)]


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def _paged_zeros(shape: tuple[int, int], size_bytes: int) -> np.ndarray:
    """Zeros in a nameless file. It is in the cache folder, since /tmp is often itself in memory."""
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as scratch:
            if hasattr(os, "posix_fallocate"):  # else a full disk kills the process, with no message
                os.posix_fallocate(scratch.fileno(), 0, size_bytes)
            return np.memmap(scratch, np.float32, "w+", shape=shape)
    except OSError as error:
        raise VmrlibError(
            f"These features need {size_bytes / 1e9:.1f} GB of scratch space in {folder} ({error.strerror}). "
            "Set VMRLIB_CACHE to a folder on a disk with room."
        ) from None
