"""Choosing the other videos that `shift` plays beside a query's own."""

import zlib
from collections.abc import Sequence

import numpy as np

from vmrlib.data.annotations import Annotations
from vmrlib.data.readers import MAX_WINDOWS
from vmrlib.data.text import UNSEEN_WORDS, stem

SIGNATURE_BITS = 1024


def signatures(sentences: Sequence[Sequence[str]]) -> np.ndarray:
    """Each sentence's set of content stems, hashed to bits: (n, 16) words of 64."""
    words = {word for sentence in sentences for word in sentence} - UNSEEN_WORDS - {""}
    bit = {word: 1 << zlib.crc32(stem(word).encode()) % SIGNATURE_BITS for word in words}
    sets = (sum({bit.get(word, 0) for word in sentence}) for sentence in sentences)
    packed = b"".join(bits.to_bytes(SIGNATURE_BITS // 8) for bits in sets)
    return np.frombuffer(packed, np.uint64).reshape(len(sentences), -1)


class Donors:
    """Finds videos that can play beside a query's own: as long as it, and about something else.

    Donors are drawn by query, as the videos being tested are, so nothing but the query tells them apart.
    """

    NEIGHBOUR_SHARE = 0.1  # of the split, in order of duration

    def __init__(
        self, annotations: Annotations, lengths: np.ndarray, tokens: Sequence[Sequence[str]]
    ) -> None:
        self.names, self.lengths = annotations.video, lengths
        self.windows = annotations.fractions * lengths[:, None, None]  # in clips
        # Two edits of one video show the same things, so they count as one.
        _, self.video, counts = np.unique(annotations.source, return_inverse=True, return_counts=True)
        self.queries_of = np.split(self.video.argsort(stable=True), np.cumsum(counts)[:-1])
        self.by_duration = np.lexsort((self.video, annotations.duration_s))
        self.place = np.argsort(self.by_duration)
        # Wide enough to reach past the queries of any one video.
        self.span = min(len(lengths), max(int(self.NEIGHBOUR_SHARE * len(lengths)), 8 * int(counts.max())))
        self.sentence = np.array([" ".join(words) for words in tokens], dtype=object)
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

    def answers(
        self, index: np.ndarray, donors: np.ndarray, used: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which of the `used` donors (B, D) to keep, and the right answers in them: (B, A, 2), for `shift`.

        A moment annotated with the query's very sentence is a right answer. One whose sentence has all the
        query's content words may be, so no label would be safe, and its video is left out.
        """
        used, asked = used.copy(), self.asked[index, None]
        suspect = used & ~(asked & ~self.shown[self.video[donors]]).any(axis=2)
        found = [np.empty((0, 2))] * len(index)
        for at, slot in np.argwhere(suspect & (self.sentence[index, None] != "")):
            query, donor = index[at], donors[at, slot]
            others = self.queries_of[self.video[donor]]
            same = self.sentence[others] == self.sentence[query]
            alike = same | (asked[at].any() & ~(asked[at] & ~self.asked[others]).any(axis=1))
            same &= self.names[others] == self.names[donor]
            windows = self.windows[others[same]].reshape(-1, 2)
            windows = np.unique(windows[~np.isnan(windows[:, 0])], axis=0)
            room = MAX_WINDOWS - np.isfinite(self.windows[query, :, 0]).sum() - len(found[at])
            used[at, slot] = (same == alike).all() and len(windows) <= room
            if used[at, slot]:
                earlier_clips = self.lengths[donors[at, :slot]] @ used[at, :slot]
                found[at] = np.vstack([found[at], windows + earlier_clips])
        answers = np.full((len(index), max(map(len, found)), 2), np.nan)
        for padded, windows in zip(answers, found, strict=True):
            padded[: len(windows)] = windows
        return used, answers
