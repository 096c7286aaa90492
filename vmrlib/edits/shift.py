"""Moving a moment, and lengthening its video, without touching its content or its speed."""

import numpy as np

from vmrlib.data.features import BLANK_ROW
from vmrlib.edits.time_map import ROUNDING_CLIPS, TimeMap, around_ring, cuts_through, pick


def shift(
    videos: TimeMap,
    footage: np.ndarray,
    keep_whole: np.ndarray,
    draws: np.ndarray,
    answers: np.ndarray | None = None,
) -> TimeMap:
    """Join each video and its `footage` in a ring, and cut the ring open anywhere outside the moment.

    `footage` (B, F) holds rows of the feature table, and its blank ones are skipped. With none, this is a
    rotation in time. Where `keep_whole` is true the cut is outside the whole video, so its order survives.
    `answers` (B, A, 2) are further windows, in clips from the start of the footage, with NaN for none.
    """
    ring = np.hstack([videos.rows, footage])
    playing = np.hstack([np.arange(videos.rows.shape[1]) < videos.lengths[:, None], footage != BLANK_ROW])
    lengths = playing.sum(axis=1)
    edges = videos.windows * videos.lengths[:, None, None]
    first = np.where(keep_whole, 0, np.floor(np.nanmin(edges[..., 0], axis=1) + ROUNDING_CLIPS)).astype(int)
    stop = np.where(keep_whole, videos.lengths, np.ceil(np.nanmax(edges[..., 1], axis=1) - ROUNDING_CLIPS))

    clip = np.arange(lengths.max())
    places = clip <= (lengths - (stop - first))[:, None]  # where clip `first` may go
    if answers is not None and answers.size:
        edges = np.hstack([edges, answers + videos.lengths[:, None, None]])
        edges = np.take_along_axis(edges, np.isnan(edges[..., :1]).argsort(axis=1, stable=True), axis=1)
        places &= ~cuts_through(edges, (first[:, None] - clip) % lengths[:, None])
    delay = pick(places, draws) - first
    source = (np.cumsum(lengths) - lengths)[:, None] + (clip - delay[:, None]) % lengths[:, None]
    return TimeMap(
        rows=np.where(clip < lengths[:, None], ring[playing][source], BLANK_ROW),
        lengths=lengths,
        duration_s=videos.duration_s * lengths / videos.lengths,
        windows=around_ring(edges, delay[:, None, None], lengths[:, None, None]),
        marks=((videos.marks * videos.lengths[:, None] + delay[:, None]) / lengths[:, None]).clip(0, 1),
    )


def uniforms(draws: np.ndarray, count: int) -> np.ndarray:
    """`count` independent uniform numbers from each draw, whatever else is in the batch (SplitMix64)."""
    z = draws.view(np.uint64)[:, None] + np.arange(1, count + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return ((z ^ z >> 31) >> 11) / 2**53
