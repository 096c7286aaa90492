"""A data set as models meet it: clean splits, features and a vocabulary, made into batches on demand."""

import os
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from vmrlib.data.annotations import GLANCE, Annotations
from vmrlib.data.features import BLANK_ROW, FeatureSource, FeatureTable
from vmrlib.data.language import may_have_order_word
from vmrlib.data.text import WordVectors, tokenize
from vmrlib.edits.time_map import TimeMap
from vmrlib.errors import VmrlibError
from vmrlib.models.base import Architecture
from vmrlib.models.batch import (
    FIRST_WORD,
    MAX_LETTERS,
    PADDING_WORD,
    UNKNOWN_WORD,
    Batch,
    Inputs,
    gather_clips,
    on,
    sent,
    spell,
)

LEARNED_WORD_DIM = 64
FEATURE_MEMORY_SHARE = 0.25  # of a GPU, for the features of all its runs together
GPU_LENGTH_MULTIPLE = 8  # a GPU plans its kernels afresh for each new shape


@dataclass(frozen=True, eq=False)
class Corpus:
    """Clean splits, `train` and `val` among them, and where their features come from.

    Words are learned when there are no `word_vectors`. `query_features`, named by query id, replace words.
    A corpus for a model that is already trained gives its `vocabulary`, and needs no particular split.
    """

    splits: dict[str, Annotations]
    features: FeatureSource
    word_vectors: WordVectors | None = None
    query_features: FeatureSource | None = None
    speech: FeatureSource | None = None
    vocabulary: list[str] | None = None

    def names(self, column: str) -> list[str]:
        """The distinct values of a column, such as `video`, over every split."""
        return sorted({name for split in self.splits.values() for name in getattr(split, column)})

    def check(self) -> None:
        """Raise VmrlibError if a split is empty or any features are missing."""
        for name in ("train", "val", *self.splits) if self.vocabulary is None else self.splits:
            if not len(self.splits.get(name, ())):
                raise VmrlibError(f"The {name} split has no usable query.")
        for source, column in (self.features, "video"), (self.speech, "video"), (self.query_features, "qid"):
            if source is not None:
                source.check(self.names(column))
        if self.query_features and len(self.names("qid")) < sum(map(len, self.splits.values())):
            raise VmrlibError("Query features are found by query id, but these splits share some ids.")

    def without_queries(self) -> Self:
        """The same videos and moments with every query blank: what can a model do by watching alone?"""
        splits = {name: replace(s, query=np.full(len(s), "", object)) for name, s in self.splits.items()}
        return replace(self, splits=splits, query_features=None)

    def load(self, device: torch.device) -> Feeder:
        return Feeder(self, device)


class Samples:
    """One split's queries, located in the feature table."""

    def __init__(self, name: str, annotations: Annotations, table: FeatureTable) -> None:
        self.annotations, self.seed = annotations, zlib.crc32(name.encode())
        self.first_row, self.lengths = table.locate(annotations.video)
        self.tokens = [tokenize(query) or [""] for query in annotations.query]
        self.has_order_word = may_have_order_word(self.tokens)
        self.windows = annotations.fractions
        self.marks = np.clip(annotations.marks_s / annotations.duration_s[:, None], 0, 1)
        # Where the file gives no glance, one is drawn once, uniformly inside the moment.
        drawn = np.random.default_rng(self.seed).uniform(*self.windows[:, 0].T)
        self.marks[:, GLANCE] = np.where(np.isnan(self.marks[:, GLANCE]), drawn, self.marks[:, GLANCE])

    def __len__(self) -> int:
        return len(self.annotations)

    def videos(self, index: np.ndarray) -> TimeMap:
        """These queries' videos, unedited."""
        lengths, windows = self.lengths[index], self.windows[index]
        clip = np.arange(lengths.max())
        rows = np.where(clip < lengths[:, None], self.first_row[index, None] + clip, BLANK_ROW)
        windows = windows[:, ~np.isnan(windows[..., 0]).all(axis=0)]
        return TimeMap(rows, lengths, self.annotations.duration_s[index], windows, self.marks[index])


class Feeder:
    """A loaded corpus. Features stay on the device if they fit, and are otherwise sent batch by batch."""

    def __init__(self, corpus: Corpus, device: torch.device) -> None:
        corpus.check()
        self.device = device
        table = corpus.features.load(corpus.names("video"))
        frame_dim = table.rows.shape[1]
        if corpus.speech is not None:
            table = table.beside(corpus.speech.load(corpus.names("video")))
        self.table = table
        self.samples = {name: Samples(name, split, table) for name, split in corpus.splits.items()}
        self.query_table = corpus.query_features.load(corpus.names("qid")) if corpus.query_features else None

        # Only training words get an id. Others are unknown, but keep their spelling.
        if (known := corpus.vocabulary) is None:
            known = sorted({word for words in self.samples["train"].tokens for word in words} - {""})
        vectors, word_dim = None, LEARNED_WORD_DIM
        if self.query_table is not None:
            word_dim = self.query_table.rows.shape[1]
        elif corpus.word_vectors is not None and known:
            found = corpus.word_vectors.lookup(known)
            known = sorted(found)
            vectors = np.pad(np.stack([found[word] for word in known]), ((FIRST_WORD, 0), (0, 0)))
            word_dim = vectors.shape[1]
        self.vocabulary = known
        clip_dim = table.rows.shape[1]
        self.inputs = Inputs(
            clip_dim, FIRST_WORD + len(known), word_dim, vectors, bool(self.query_table), clip_dim - frame_dim
        )
        self._index_words()

    def _index_words(self) -> None:
        """Number every distinct word from 1, so that a batch needs only array look-ups."""
        number: dict[str, int] = {}
        self._words = {}
        for name, samples in self.samples.items():
            counts = np.array([len(words) for words in samples.tokens])
            flat = [number.setdefault(word, len(number) + 1) for words in samples.tokens for word in words]
            self._words[name] = np.array([0, *flat]), 1 + np.cumsum(counts) - counts, counts
        ids = {word: FIRST_WORD + i for i, word in enumerate(self.vocabulary)}
        self._ids = np.array([PADDING_WORD, *(ids.get(word, UNKNOWN_WORD) for word in number)])
        self._spellings = np.array([[0] * MAX_LETTERS, *map(spell, number)])

    @cached_property
    def _rows(self) -> torch.Tensor:
        rows = torch.from_numpy(self.table.rows)
        if self.device.type == "cuda":
            free_bytes, total_bytes = torch.cuda.mem_get_info(self.device)
            share = FEATURE_MEMORY_SHARE / int(os.environ.get("VMRLIB_RUNS_PER_GPU", 1))
            if rows.nbytes < min(share * total_bytes, free_bytes / 2):
                return rows.to(self.device)
        return rows

    def batch(self, model: Architecture, split: str, index: np.ndarray, videos: TimeMap) -> Batch:
        """These queries on `videos`, which may have been edited, within the model's limits."""
        samples = self.samples[split]
        multiple = 1 if self.device.type == "cpu" else GPU_LENGTH_MULTIPLE
        clips, clip_mask = gather_clips(self._rows, videos, model.max_clips, model.resampling, multiple)
        if self.query_table is None:
            flat, first, counts = self._words[split]
            at, word_mask = _word_slots(first[index], counts[index], model.max_words, multiple)
            numbers = flat[at]
            words = self._ids[numbers]
        else:
            first, counts = self.query_table.locate(samples.annotations.qid[index])
            at, word_mask = _word_slots(first, counts, model.max_words, multiple)
            numbers, words = np.zeros_like(at), np.asarray(self.query_table.rows[at])
        distinct, spelling_of_word = np.unique(numbers, return_inverse=True)
        spellings = self._spellings[distinct]
        arrays = {
            "clip_mask": clip_mask,
            "words": words,
            "word_mask": word_mask,
            "spellings": spellings[:, : max(1, np.count_nonzero(spellings.any(axis=0)))],
            "spelling_of_word": spelling_of_word.reshape(numbers.shape),
            "video": samples.first_row[index],
            "windows": np.nan_to_num(videos.windows),
            "window_mask": ~np.isnan(videos.windows[..., 0]),
            "marks": videos.marks,
        }
        tensors = {name: on(self.device, array) for name, array in arrays.items()}
        return Batch(clips=sent(self.device, clips), repeats=None, **tensors)


def _word_slots(
    first: np.ndarray, counts: np.ndarray, limit: int, multiple: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's first `limit` entries of a flat table whose entry 0 is padding, and their mask."""
    position = np.arange(min(counts.max() + -counts.max() % multiple, limit))
    mask = position < counts[:, None]
    return (first[:, None] + position) * mask, mask
