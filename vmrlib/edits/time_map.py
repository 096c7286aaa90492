"""A batch of videos as rows of the feature table. An edit rewrites the rows and copies no features."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from vmrlib.data.annotations import Annotations, pad_windows
from vmrlib.data.features import BLANK_ROW

ROUNDING_CLIPS = 1e-9  # a time this near a clip's edge is on it


def nearest_clip(position: np.ndarray, source_clips: np.ndarray, target_clips: np.ndarray) -> np.ndarray:
    """Fixed sampling: the source clip under the centre of each target position."""
    return (2 * position + 1) * source_clips // (2 * np.maximum(target_clips, 1))


def snap(spans: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Fractions (..., 2) as half-open ranges of the clips whose centres they cover; at least one clip."""
    edges = np.nan_to_num(spans) * lengths[..., None]
    rounded = np.floor(edges + 0.5).astype(int)
    middle = np.minimum(edges.mean(axis=-1).astype(int), lengths - 1)[..., None] + [0, 1]
    return np.where(rounded[..., :1] < rounded[..., 1:], rounded, middle)


def cuts_through(spans: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Whether each of `cuts` (B, T) falls inside one of `spans` (B, W, 2), in clips. NaN spans are absent."""
    start, stop = spans[..., :1] + ROUNDING_CLIPS, spans[..., 1:] - ROUNDING_CLIPS
    return ((start < cuts[:, None]) & (cuts[:, None] < stop)).any(axis=1)


def pick(weights: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """For each row of `weights` (B, T), a column drawn in proportion to them by one uniform draw."""
    cumulative = np.cumsum(weights, axis=1)
    return (cumulative <= draws[:, None] * cumulative[:, -1:]).sum(axis=1)


def around_ring(spans: np.ndarray, delay: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Spans (..., 2) in clips, played `delay` later, as fractions. Those pushed off the end come first."""
    spans = spans + delay
    return ((spans - lengths * (spans[..., :1] > lengths - ROUNDING_CLIPS)) / lengths).clip(0, 1)


@dataclass(frozen=True, eq=False)
class TimeMap:
    """B videos of up to T clips. Edits are built on each query's first window."""

    rows: np.ndarray  # (B, T) rows of the feature table; blank beyond a video's length
    lengths: np.ndarray  # (B,) clips
    duration_s: np.ndarray  # (B,)
    windows: np.ndarray  # (B, W, 2) fractions, NaN after the last
    marks: np.ndarray  # (B, M) fractions: glances and the like, NaN where there is none

    @cached_property
    def moment(self) -> np.ndarray:
        """The first window as a half-open range of clips: (B, 2)."""
        return snap(self.windows[:, 0], self.lengths)

    def __getitem__(self, videos: np.ndarray) -> Self:
        """The videos picked by a mask or indices."""
        return type(self)(*(getattr(self, f.name)[videos] for f in fields(self)))

    def where(self, condition: np.ndarray, other: Self) -> Self:
        """These videos where the condition holds, and the other's elsewhere."""
        clips = max(self.rows.shape[1], other.rows.shape[1])
        windows = max(self.windows.shape[1], other.windows.shape[1])
        mine, theirs = self._padded(clips, windows), other._padded(clips, windows)
        return type(self)(
            *(np.where(condition, getattr(mine, f.name).T, getattr(theirs, f.name).T).T for f in fields(self))
        )

    def _padded(self, clips: int, windows: int) -> Self:
        if (clips, windows) == (self.rows.shape[1], self.windows.shape[1]):
            return self
        rows = np.pad(self.rows, ((0, 0), (0, clips - self.rows.shape[1])), constant_values=BLANK_ROW)
        return replace(self, rows=rows, windows=pad_windows(self.windows, windows))

    def rows_at(self, source: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The rows of clips `source` (B, T'): blank where that is negative, and beyond the new lengths."""
        rows = np.take_along_axis(self.rows, source.clip(0, self.rows.shape[1] - 1), axis=1)
        return np.where((source >= 0) & (np.arange(source.shape[1]) < lengths[:, None]), rows, BLANK_ROW)

    def _inside(self, source: np.ndarray) -> np.ndarray:
        """Whether the clip `source[b, t]` is played, and belongs to each window: (B, W, T)."""
        ranges = snap(self.windows, self.lengths[:, None])
        ranges[np.isnan(self.windows[..., 0])] = 0
        inside = (ranges[..., :1] <= source[:, None]) & (source[:, None] < ranges[..., 1:])
        return inside & (np.arange(source.shape[1]) < self.lengths[:, None, None])

    def keeps_windows(self, source: np.ndarray) -> np.ndarray:
        """Whether playing the clips `source` (B, T) would neither lose a window nor break one in two."""
        edges = np.diff(self._inside(source), axis=2, prepend=False, append=False).sum(axis=2)
        return ((edges == 2) | np.isnan(self.windows[..., 0])).all(axis=1)

    def rearranged(self, source: np.ndarray) -> Self:
        """Play clip `source[b, t]` at time t. Windows and marks go wherever their clips went."""
        source = source.clip(0, self.lengths[:, None] - 1)
        inside, playing = self._inside(source), np.arange(self.rows.shape[1]) < self.lengths[:, None]

        # Each unbroken stretch of a window's clips becomes a window.
        video, _, edge = np.nonzero(np.diff(inside, axis=2, prepend=False, append=False))
        video = video[::2]
        rank = np.arange(len(video)) - np.searchsorted(video, video)
        windows = np.full((len(source), rank.max() + 1, 2), np.nan)
        windows[video, rank] = edge.reshape(-1, 2) / self.lengths[video, None]

        # Marks lie within windows, so each moves to the nearest clip that is still in one.
        distance = np.abs(source[:, None] + 0.5 - (self.marks * self.lengths[:, None])[..., None])
        nearest = np.where(inside.any(axis=1, keepdims=True), distance, np.inf).argmin(axis=2)
        # A stretched clip plays several times, and the mark keeps its place among the copies.
        chosen = np.take_along_axis(source, nearest, axis=1)
        copies = ((source[:, None] == chosen[..., None]) & playing[:, None]).sum(axis=2)
        within = np.nan_to_num(self.marks * self.lengths[:, None] - chosen).clip(0, 1 - 1e-9)
        nearest = nearest + (within * copies).astype(int)
        marks = np.where(np.isnan(self.marks), np.nan, (nearest + 0.5) / self.lengths[:, None])
        return replace(self, rows=self.rows_at(source, self.lengths), windows=windows, marks=marks)

    def delayed(self, clips: np.ndarray) -> Self:
        """Put blank clips before each video or, where `clips` (B,) is negative, drop its first ones."""
        lengths = self.lengths + clips
        scale, offset = self.lengths / lengths, clips / lengths
        return type(self)(
            rows=self.rows_at(np.arange(lengths.max()) - clips[:, None], lengths),
            lengths=lengths,
            duration_s=self.duration_s / scale,
            windows=self.windows * scale[:, None, None] + offset[:, None, None],
            marks=self.marks * scale[:, None] + offset[:, None],
        )


def without_features(annotations: Annotations) -> TimeMap:
    """Clean annotations at one clip a second, to study an edit with no features. Clip t is row t + 1."""
    lengths = np.maximum(np.rint(annotations.duration_s).astype(int), 1)
    clip = np.arange(lengths.max())
    rows = np.where(clip < lengths[:, None], clip + 1, BLANK_ROW)
    marks = annotations.marks_s / annotations.duration_s[:, None]
    return TimeMap(rows, lengths, annotations.duration_s, annotations.fractions, marks)
