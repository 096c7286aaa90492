"""Moving a moment, and lengthening its video, without touching its content or its speed."""

import zlib
from collections.abc import Sequence

import numpy as np

from vmrlib.data.features import BLANK_ROW
from vmrlib.data.text import UNSEEN_WORDS, stem
from vmrlib.edits.time_map import TimeMap

SIGNATURE_BITS = 1024


def shift(videos: TimeMap, footage: np.ndarray, keep_whole: np.ndarray, draws: np.ndarray) -> TimeMap:
    """Join each video and its `footage` in a ring, and cut the ring open anywhere outside the moment.

    `footage` (B, F) holds rows of the feature table, and its blank ones are skipped. With none, this is a
    rotation in time. Where `keep_whole` is true the cut is outside the whole video, so its order survives.
    """
    ring = np.hstack([videos.rows, footage])
    playing = np.hstack([np.arange(videos.rows.shape[1]) < videos.lengths[:, None], footage != BLANK_ROW])
    lengths = playing.sum(axis=1)
    edges = videos.windows * videos.lengths[:, None, None]
    first = np.where(keep_whole, 0, np.floor(np.nanmin(edges[..., 0], axis=1) + 1e-9))
    stop = np.where(keep_whole, videos.lengths, np.ceil(np.nanmax(edges[..., 1], axis=1) - 1e-9))
    delay = (np.floor(draws * (lengths - (stop - first) + 1)) - first).astype(int)

    clip = np.arange(lengths.max())
    source = (np.cumsum(lengths) - lengths)[:, None] + (clip - delay[:, None]) % lengths[:, None]
    return TimeMap(
        rows=np.where(clip < lengths[:, None], ring[playing][source], BLANK_ROW),
        lengths=lengths,
        duration_s=videos.duration_s * lengths / videos.lengths,
        windows=((edges + delay[:, None, None]) / lengths[:, None, None]).clip(0, 1),
        marks=((videos.marks * videos.lengths[:, None] + delay[:, None]) / lengths[:, None]).clip(0, 1),
    )


def signatures(sentences: Sequence[Sequence[str]]) -> np.ndarray:
    """Each sentence's set of content stems, hashed to bits: (n, 16) words of 64."""
    words = {word for sentence in sentences for word in sentence} - UNSEEN_WORDS - {""}
    bit = {word: 1 << zlib.crc32(stem(word).encode()) % SIGNATURE_BITS for word in words}
    sets = (sum({bit.get(word, 0) for word in sentence}) for sentence in sentences)
    packed = b"".join(bits.to_bytes(SIGNATURE_BITS // 8) for bits in sets)
    return np.frombuffer(packed, np.uint64).reshape(len(sentences), -1)


def uniforms(draws: np.ndarray, count: int) -> np.ndarray:
    """`count` independent uniform numbers from each draw, whatever else is in the batch (SplitMix64)."""
    z = draws.view(np.uint64)[:, None] + np.arange(1, count + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return ((z ^ z >> 31) >> 11) / 2**53


class Donors:
    """Finds videos that can play beside a query's own: as long as it, and about something else.

    Donors are drawn by query, as the videos being tested are, so nothing but the query tells them apart.
    """

    NEIGHBOUR_SHARE = 0.1  # of the split, in order of duration

    def __init__(self, video: np.ndarray, duration_s: np.ndarray, tokens: Sequence[Sequence[str]]) -> None:
        _, self.video = np.unique(video, return_inverse=True)
        self.by_duration = np.lexsort((self.video, duration_s))
        self.place = np.argsort(self.by_duration)
        # Wide enough to reach past the queries of any one video.
        self.span = min(
            len(video), max(int(self.NEIGHBOUR_SHARE * len(video)), 8 * int(np.bincount(self.video).max()))
        )
        self.asked = signatures(tokens)
        self.shown = np.zeros((self.video.max() + 1, self.asked.shape[1]), np.uint64)
        np.bitwise_or.at(self.shown, self.video, self.asked)

    def draw(self, index: np.ndarray, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For uniform numbers (B, candidates): queries whose videos to use, best first, and which are usable.

        A video whose sentences hold over half of the query's content words may show the moment too, so it
        comes last. The query's own video, and a repeat, are unusable.
        """
        lowest = (self.place[index] - self.span // 2).clip(0, len(self.place) - self.span)
        donors = self.by_duration[lowest[:, None] + (uniform * self.span).astype(int)]
        video, asked = self.video[donors], self.asked[index, None]
        shared, words = (np.bitwise_count(bits).sum(axis=2) for bits in (asked & self.shown[video], asked))
        repeated = np.tril(video[:, :, None] == video[:, None], -1).any(axis=2)
        usable = ~repeated & (video != self.video[index, None])
        order = np.lexsort((shared * (2 * shared > words), ~usable), axis=1)
        return np.take_along_axis(donors, order, 1), np.take_along_axis(usable, order, 1)
