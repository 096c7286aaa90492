"""The table at the heart of a data set: one row a query, with times in seconds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from vmrlib.metrics import Rule

# Columns of `marks_s`: single instants that some models learn from.
GLANCE, BEST_RATED, WORST_RATED = range(3)
_COLUMNS = ("qid", "video", "query", "duration_s", "windows_s", "marks_s", "source")


def pad_windows(windows: np.ndarray, count: int) -> np.ndarray:
    """Widen (n, W, 2) to (n, count, 2) with NaN."""
    return np.pad(windows, ((0, 0), (0, count - windows.shape[1]), (0, 0)), constant_values=np.nan)


@dataclass(frozen=True, eq=False)
class Annotations:
    """Queries and their moments as annotated, dirt included; `clean` gives what models train on."""

    qid: np.ndarray  # (n,) str objects, distinct within a split
    video: np.ndarray  # (n,) str objects
    query: np.ndarray  # (n,) str objects
    duration_s: np.ndarray  # (n,)
    windows_s: np.ndarray  # (n, W, 2), NaN after a query's last window
    marks_s: np.ndarray  # (n, 3), NaN where the file gives none
    source: np.ndarray  # (n,) str objects: the video that `generate` edited into this one, or else `video`
    rule: Rule = "best"  # how a query's several windows are scored
    qid_of_id: dict[str, str] = field(default_factory=dict)  # for a file that has `id` and no `qid`

    @classmethod
    def of(
        cls,
        video: Sequence[str] | np.ndarray,
        duration_s: ArrayLike,
        windows_s: ArrayLike,
        query: Sequence[str] | np.ndarray,
        qid: Sequence[str] | np.ndarray | None = None,
        marks_s: ArrayLike | None = None,
        source: Sequence[str] | np.ndarray | None = None,
    ) -> Self:
        """Build a table from columns. Windows are (n, 2) or (n, W, 2); ids default to row numbers."""
        count = len(video)
        windows = np.asarray(windows_s, dtype=float)
        return cls(
            qid=np.array([str(name) for name in (range(count) if qid is None else qid)], dtype=object),
            video=np.array(video, dtype=object),
            query=np.array(query, dtype=object),
            duration_s=np.asarray(duration_s, dtype=float),
            windows_s=windows[:, None] if windows.ndim == 2 else windows,
            marks_s=np.full((count, 3), np.nan) if marks_s is None else np.asarray(marks_s, dtype=float),
            source=np.array(video if source is None else source, dtype=object),
        )

    @classmethod
    def concat(cls, tables: Sequence[Self]) -> Self:
        """The rows of several tables, in order."""
        width = max(table.windows_s.shape[1] for table in tables)
        tables = [replace(table, windows_s=pad_windows(table.windows_s, width)) for table in tables]
        columns: dict[str, Any] = {c: np.concatenate([getattr(t, c) for t in tables]) for c in _COLUMNS}
        return replace(tables[0], **columns)

    def __len__(self) -> int:
        return len(self.video)

    def __getitem__(self, rows: np.ndarray | slice | list[int]) -> Self:
        """The rows picked by a mask, indices or a slice."""
        return replace(self, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    @property
    def has_moment(self) -> np.ndarray:
        """False for a query that is annotated as describing nothing in its video: (n,)."""
        return ~np.isnan(self.windows_s[..., 0]).all(axis=1)

    @property
    def fractions(self) -> np.ndarray:
        """Windows as fractions of the duration, clipped to [0, 1]: (n, W, 2)."""
        return np.clip(self.windows_s / self.duration_s[:, None, None], 0, 1)

    @property
    def moments(self) -> np.ndarray:
        """Every window that is neither empty nor reversed once clipped, as fractions: (m, 2)."""
        spans = self.fractions.reshape(-1, 2)
        return spans[spans[:, 1] > spans[:, 0]]

    def clean(self) -> Self:
        """Clip windows to the video, then drop empty or reversed ones, and rows left with none."""
        windows = np.clip(self.windows_s, 0, self.duration_s[:, None, None])
        usable = windows[..., 1] > windows[..., 0]
        windows[~usable] = np.nan
        order = np.argsort(~usable, axis=1, kind="stable")
        return replace(self, windows_s=np.take_along_axis(windows, order[..., None], 1))[usable.any(axis=1)]

    def split_videos(self, queries: int, seed: int = 0) -> tuple[Self, Self]:
        """Random whole videos, with all their edits, that hold about `queries` rows, and the other rows."""
        _, video_of_row, counts = np.unique(self.source.astype(str), return_inverse=True, return_counts=True)
        order = np.random.default_rng(seed).permutation(len(counts))
        chosen = np.isin(video_of_row, order[np.cumsum(counts[order]) - counts[order] < queries])
        return self[chosen], self[~chosen]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Named splits. There is always `train`; `val` is there only if the source has one to select on."""

    name: str
    title: str
    splits: dict[str, Annotations]
    test_splits: tuple[str, ...]  # those that models are scored on; the first is the main one
    generated: bool = False

    @property
    def train(self) -> Annotations:
        return self.splits["train"]

    @property
    def test(self) -> Annotations:
        return self.splits[self.test_splits[0]]
