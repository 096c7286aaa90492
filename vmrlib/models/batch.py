"""What a model is given, and the one gather that turns time maps into clips."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vmrlib.data.features import BLANK_ROW
from vmrlib.edits.time_map import TimeMap, nearest_clip

PADDING_WORD, UNKNOWN_WORD, FIRST_WORD = range(3)
ALPHABET_SIZE = 36  # padding, a-z, and nine rows that all other characters share
MAX_LETTERS = 12

Resampling = Literal["mean", "middle", "fixed"]


@dataclass(frozen=True, eq=False)
class Inputs:
    """The sizes that a data set fixes, and its frozen word vectors if it has any."""

    clip_dim: int  # speech channels included
    vocabulary_size: int
    word_dim: int
    word_vectors: np.ndarray | None = None  # (vocabulary_size, word_dim); learned if None
    query_features: bool = False  # queries come as (words, word_dim) features and not as ids
    speech_dim: int = 0  # the last channels of each clip


class Repeats(NamedTuple):
    """Which queries see the same video in these very clips."""

    clips: Tensor
    mask: Tensor
    distinct: Tensor  # (V,) one query on each distinct video
    source: Tensor  # (B,) which of those each query repeats


@dataclass(frozen=True)
class Batch:
    """B queries of up to L words, on videos of up to T clips. Masks are true where there is content."""

    clips: Tensor  # (B, T, clip_dim)
    clip_mask: Tensor  # (B, T)
    words: Tensor  # (B, L) ids, or (B, L, word_dim) features
    word_mask: Tensor  # (B, L)
    spellings: Tensor  # (U, letters): the batch's distinct words
    spelling_of_word: Tensor  # (B, L) rows of `spellings`
    video: Tensor  # (B,) equal for queries on one video
    windows: Tensor  # (B, W, 2) fractions
    window_mask: Tensor  # (B, W)
    marks: Tensor  # (B, 3) fractions: the glance, and the best and worst rated clips or NaN
    repeats: Repeats | None = None  # in prediction

    def per_video(self, layers: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """`layers(clips, clip_mask)`, which never see the query, run once for each distinct video."""
        if (repeats := self._valid_repeats()) is None:
            return layers(self.clips, self.clip_mask)
        found = layers(self.clips.index_select(0, repeats.distinct), self.clip_mask[repeats.distinct])
        return found.index_select(0, repeats.source)

    def _valid_repeats(self) -> Repeats | None:
        """Clips that a method has replaced may depend on the query, and so no longer repeat."""
        repeats = self.repeats
        return repeats if repeats and repeats.clips is self.clips and repeats.mask is self.clip_mask else None

    def cast(self, dtype: torch.dtype) -> Self:
        """This batch with its clips in another precision."""
        clips, repeats = self.clips.to(dtype), self._valid_repeats()
        return replace(self, clips=clips, repeats=repeats._replace(clips=clips) if repeats else None)


def spell(word: str) -> list[int]:
    """A word's first letters as rows of the character table, padded."""
    codes = [ord(c) - ord("a") + 1 if "a" <= c <= "z" else 27 + ord(c) % 9 for c in word[:MAX_LETTERS]]
    return codes + [0] * (MAX_LETTERS - len(codes))


def gather_clips(
    table: Tensor, videos: TimeMap, max_clips: int, resampling: Resampling, multiple: int = 1
) -> tuple[Tensor, np.ndarray]:
    """Clips (B, T, dim) and their mask. Nothing is truncated: a long video is cut into `max_clips` bins.

    A bin is its rows' `mean`, or its `middle` row; `fixed` also stretches short videos to `max_clips`.
    T is padded to a `multiple`, as far as `max_clips`.
    """
    lengths = videos.lengths[:, None]
    bins = np.full_like(lengths, max_clips) if resampling == "fixed" else np.minimum(lengths, max_clips)
    position = np.arange(min(bins.max() + -bins.max() % multiple, max_clips) + 1)
    edges = (2 * position * lengths + bins) // (2 * bins)
    mask = position[:-1] < bins
    single = (lengths <= bins) | (resampling == "middle")
    first = np.where(single, nearest_clip(position[:-1], lengths, bins), edges[:, :-1])
    sizes = (np.where(single, 1, np.diff(edges)) * mask).ravel()
    offsets = np.cumsum(sizes) - sizes
    first = (first + videos.rows.shape[1] * np.arange(len(first))[:, None]).ravel()
    rows = videos.rows.ravel()[np.repeat(first - offsets, sizes) + np.arange(sizes.sum())]
    if single.all():  # copying rows is quicker than averaging bags of one
        copied = np.full(mask.shape, BLANK_ROW)
        copied[mask] = rows
        return F.embedding(on(table.device, copied), table), mask
    clips = F.embedding_bag(on(table.device, rows), table, on(table.device, offsets), mode="mean")
    return clips.view(*mask.shape, -1), mask


def on(device: torch.device, array: np.ndarray) -> Tensor:
    """An array as a tensor on the device, without waiting for the device; floats become float32."""
    tensor = torch.from_numpy(array.astype(np.float32) if array.dtype.kind == "f" else array)
    return sent(device, tensor)


def sent(device: torch.device, tensor: Tensor) -> Tensor:
    """Only CUDA keeps the source of a copy alive until it is done, so any other device is waited for."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
