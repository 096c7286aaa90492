"""Protocols: what is done to a split's videos before a model trains on them or is tested on them."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np

from vmrlib.data.features import BLANK_ROW
from vmrlib.edits.donors import Donors
from vmrlib.edits.length import lead_in_clips
from vmrlib.edits.redis import relabel, relocate, warp, warp_targets
from vmrlib.edits.shift import shift, uniforms
from vmrlib.edits.time_map import TimeMap, nearest_clip
from vmrlib.errors import VmrlibError
from vmrlib.runs.corpus import Samples
from vmrlib.settings import Settings

MAX_SHIFT_VIDEOS = 16
CANDIDATES_EACH = 4  # donors looked at for each one that may be needed


@dataclass(frozen=True)
class Protocol(Settings):
    """What is done to each query's video. Override `videos`."""

    def videos(self, samples: Samples, index: np.ndarray, draws: np.ndarray) -> TimeMap:
        """These queries' videos. One uniform draw a query is the only source of randomness."""
        return samples.videos(index)


@dataclass(frozen=True)
class Original(Protocol):
    """The videos as annotated."""


@dataclass(frozen=True, eq=False)
class Reversed(Protocol):
    """ReDis by warping: each moment is stretched to a span drawn from the reverse density."""

    density: np.ndarray  # over `grid_spans()`
    cut_at: Literal["annotated", "generated"] = "annotated"

    def videos(self, samples: Samples, index: np.ndarray, draws: np.ndarray) -> TimeMap:
        edit = warp if self.cut_at == "annotated" else relabel
        videos = samples.videos(index)
        return edit(videos, warp_targets(videos, self.density, draws))


@dataclass(frozen=True, eq=False)
class Relocated(Protocol):
    """ReDis by rotating: each moment keeps its length and speed, and the reverse density gives its place.

    A video stays as it is if its query has an order word, or may have one.
    """

    density: np.ndarray  # over `grid_spans()`

    def videos(self, samples: Samples, index: np.ndarray, draws: np.ndarray) -> TimeMap:
        return relocate(samples.videos(index), self.density, samples.has_order_word[index], draws)


@dataclass(frozen=True)
class WrongVideo(Protocol):
    """Each query keeps its label and duration, and is shown another video's footage."""

    under: Protocol = Original()  # edits both videos first

    def videos(self, samples: Samples, index: np.ndarray, draws: np.ndarray) -> TimeMap:
        firsts, example = np.unique(samples.first_row, return_index=True)
        if len(firsts) < 2:
            raise VmrlibError("Showing the wrong video needs a split with at least two videos.")
        own = np.searchsorted(firsts, samples.first_row[index])
        partner = example[(own + 1 + (draws * (len(firsts) - 1)).astype(int)) % len(firsts)]
        # With the same draw, an edit would put the other video's moment just where this one's is.
        other = self.under.videos(samples, partner, uniforms(draws, 1)[:, 0])
        videos = self.under.videos(samples, index, draws)
        clips = nearest_clip(np.arange(videos.rows.shape[1]), other.lengths[:, None], videos.lengths[:, None])
        return replace(videos, rows=other.rows_at(clips, videos.lengths))


@dataclass(frozen=True)
class WrongQuery(Protocol):
    """Each video keeps its label, and is asked for by a query from another video."""

    under: Protocol = Original()

    def videos(self, samples: Samples, index: np.ndarray, draws: np.ndarray) -> TimeMap:
        # The queries of one video stay together, so that intervals can still resample videos.
        by_video = np.argsort(samples.first_row, kind="stable")
        step = np.unique(samples.first_row, return_counts=True)[1].max()
        if 2 * step > len(samples):
            raise VmrlibError(
                "Asking the wrong query needs a split in which no video has most of the queries."
            )
        partner = np.empty_like(by_video)
        partner[by_video] = np.roll(by_video, step)
        return self.under.videos(samples, partner[index], draws)


@dataclass(frozen=True)
class Resized(Protocol):
    """Each video's length times `factor`, changed at its start. It shrinks only as far as the moment."""

    factor: float = 1.0
    filler: Literal["blank", "footage"] = "blank"  # footage is another video's, looped if need be

    def videos(self, samples: Samples, index: np.ndarray, draws: np.ndarray) -> TimeMap:
        videos = samples.videos(index)
        change = np.maximum(np.rint((self.factor - 1) * videos.lengths).astype(int), -lead_in_clips(videos))
        resized = videos.delayed(change)
        if self.filler == "blank":
            return resized
        other = WrongVideo().videos(samples, index, draws)
        looped = other.rows_at(np.arange(resized.rows.shape[1]) % other.lengths[:, None], resized.lengths)
        return replace(resized, rows=np.where(resized.rows == BLANK_ROW, looped, resized.rows))


@dataclass(frozen=True)
class Shifted(Protocol):
    """The `shift` protocol: each video plays among other whole ones, and its moment can fall anywhere.

    The number of videos is uniform between the two settings. With one, the video is only rotated in time.
    """

    min_videos: int = 3
    max_videos: int = 6

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.min_videos <= self.max_videos <= MAX_SHIFT_VIDEOS:
            raise VmrlibError(f"Shifted: it needs min_videos <= max_videos <= {MAX_SHIFT_VIDEOS}.")

    def videos(self, samples: Samples, index: np.ndarray, draws: np.ndarray) -> TimeMap:
        uniform = uniforms(draws, 1 + CANDIDATES_EACH * self.max_videos)
        others = self.min_videos - 1 + (uniform[:, :1] * (self.max_videos - self.min_videos + 1)).astype(int)
        donors, usable = (part[:, : self.max_videos] for part in _donors(samples).draw(index, uniform[:, 1:]))
        used, answers = _donors(samples).answers(
            index, donors, usable & (np.arange(self.max_videos) < others)
        )
        footage = np.where(used.reshape(-1, 1), samples.videos(donors.ravel()).rows, BLANK_ROW)
        keep_whole = samples.has_order_word[index]
        return shift(samples.videos(index), footage.reshape(len(index), -1), keep_whole, draws, answers)


@lru_cache(maxsize=4)
def _donors(samples: Samples) -> Donors:
    return Donors(samples.annotations, samples.lengths, samples.tokens)
