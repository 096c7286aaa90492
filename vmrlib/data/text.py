"""Queries as words, and words as vectors."""

import re
import unicodedata
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from vmrlib.errors import VmrlibError
from vmrlib.files import InputFile

_MARKS = "".join(c for c in map(chr, range(0x300, 0x1E00)) if unicodedata.category(c)[0] == "M")
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words, so each letter counts as one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?:[^\W_{_UNSPACED}]+[{_MARKS}]*)+|[^\W_][{_MARKS}]*")
_ENDING = re.compile(r"(?<=...)(ing|ed|es|(?<!s)s|e)$")
_DOUBLED = re.compile(r"(?<=.)(.)\1$")

# Words that refer to what happened earlier in the video.
ORDER_WORDS = frozenset(
    {"first", "second", "third", "last", "next", "then", "again", "after", "afterward", "afterwards"}
    | {"before", "later", "finally", "still", "back", "another", "continue", "continues", "continued"}
    | {"continuing", "resume", "resumes", "resumed", "resuming", "repeat", "repeats", "repeated"}
)
# Words that leave no trace in a picture.
UNSEEN_WORDS = ORDER_WORDS | frozenset(
    {"a", "an", "the", "is", "are", "was", "be", "being", "and", "as", "while", "of", "to", "in", "into"}
    | {"on", "onto", "at", "with", "from", "for", "by", "it", "its", "their", "his", "her", "he", "she"}
    | {"they", "them", "we", "s", "that", "this", "some", "person", "someone", "see", "seen", "shown"}
)


def tokenize(query: str) -> list[str]:
    """Lower-cased runs of letters and digits; punctuation is dropped."""
    return _WORD.findall(unicodedata.normalize("NFC", query.lower()))


def stem(word: str) -> str:
    """A rough English stem, the same for `run`, `runs` and `running`."""
    return _DOUBLED.sub(r"\1", _ENDING.sub("", word))


class WordVectors(Protocol):
    def lookup(self, words: Collection[str]) -> dict[str, np.ndarray]:
        """The vectors of those words that have one."""


@dataclass(frozen=True)
class StemVectors:
    """A seeded random vector for each word stem: the simulator's stand-in for GloVe."""

    dim: int

    def lookup(self, words: Collection[str]) -> dict[str, np.ndarray]:
        seeds = {word: zlib.crc32(stem(word).encode()) for word in words}
        return {
            word: np.random.default_rng(seed).standard_normal(self.dim, dtype=np.float32)
            for word, seed in seeds.items()
        }


class Glove(InputFile):
    """A GloVe text file: on each line a word, then its numbers."""

    def lookup(self, words: Collection[str]) -> dict[str, np.ndarray]:
        wanted, vectors, dim = set(words), {}, 0
        if self.path.is_dir():
            raise VmrlibError(f"{self.path} is a folder. Name the GloVe text file in it.")
        with self.path.open(encoding="utf-8-sig", errors="replace") as lines:
            for number, line in enumerate(lines, 1):
                head = line.split(maxsplit=1)
                # The last line is always checked, since a download that was cut short ends in mid-line.
                if len(head) < 2 or (dim and head[0] not in wanted and line.endswith("\n")):
                    continue
                word, *values = line.split()
                if number == 1 and len(values) == 1:
                    continue  # word2vec's count line
                dim = dim or len(values)
                if len(values) > dim and not re.fullmatch(r"-?[\d.]*\d(e-?\d+)?", values[0]):
                    continue  # GloVe 840B has entries with spaces in them, such as "at name@domain.com"
                try:
                    vector = np.array(values, dtype=np.float32).reshape(dim)
                except ValueError:
                    vector = np.full(1, np.nan, np.float32)
                if not np.isfinite(vector).all():
                    raise VmrlibError(f"{self.path}, line {number}: expected a word and {dim} numbers.")
                if word in wanted:
                    vectors[word] = vector
        if not vectors:
            raise VmrlibError(f"{self.path} has none of the queries' words. Is it a GloVe text file?")
        return vectors
