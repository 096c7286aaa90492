"""Baselines that never see the video. Each gives one span a test query, (n, 2) in seconds."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import count, pairwise

import numpy as np
from scipy import linalg, sparse

from vmrlib.bias.density import blocks
from vmrlib.data.annotations import Annotations
from vmrlib.data.text import tokenize
from vmrlib.errors import VmrlibError
from vmrlib.spans import grid_spans, iou, is_hit

ANSWERS = grid_spans(32)
TARGET_IOU = 0.5
VOCABULARY_SIZE = 3000
RIDGE_PENALTY = 100.0
# Chosen on the test split, so it is a ceiling for `prior` and no fair rival to a model.
ORACLE = "best_fixed_span"


def hits(annotations: Annotations, spans: np.ndarray = ANSWERS) -> np.ndarray:
    """Whether each span (k, 2), as fractions, would be a hit at IoU 0.5 for each query: (n, k) booleans."""
    fractions = annotations.fractions
    found = np.zeros((len(annotations), len(spans)), dtype=bool)
    for windows in fractions.swapaxes(0, 1):
        present = np.flatnonzero(windows[:, 1] > windows[:, 0])
        for rows in blocks(len(present), 32):
            found[present[rows]] |= is_hit(iou(windows[present[rows], None], spans), TARGET_IOU)
    return found


def whole_video(test: Annotations) -> np.ndarray:
    """Always the whole video."""
    return np.outer(test.duration_s, [0, 1])


def prior(train: Annotations, test: Annotations) -> np.ndarray:
    """Always the one span, relative to the video's length, that is most often a hit on the training split."""
    return np.outer(test.duration_s, ANSWERS[hits(train).sum(axis=0).argmax()])


def best_fixed_span(test: Annotations) -> np.ndarray:
    """`prior`, chosen on the test split itself: an oracle."""
    return prior(test, test)


def teachable(train: Annotations) -> np.ndarray:
    """A mask of the training queries that have a moment inside their video."""
    rows = (np.diff(train.fractions) > 0).any(axis=(1, 2))
    if not rows.any():
        raise VmrlibError("No training query has a moment inside its video: check the times and durations.")
    return rows


def text(train: Annotations, test: Annotations) -> np.ndarray:
    """From the query alone: ridge regression from its terms to which spans are hits, then the best span."""
    train = train[teachable(train)]
    names = commonest_terms(train)[:VOCABULARY_SIZE]
    x, x_test = term_matrix(train, names), term_matrix(test, names)
    y = hits(train)
    x_mean, y_mean = x.mean(axis=0), y.mean(axis=0)
    # Centring the products, and not x itself, fits an intercept while x stays sparse.
    gram = (x.T @ x).toarray() - np.outer(len(train) * x_mean, x_mean)
    gram[np.diag_indices_from(gram)] += RIDGE_PENALTY
    cross = sum(x[rows].T @ (y[rows] - y_mean) for rows in blocks(len(train), 4096))
    weights = linalg.cho_solve(linalg.cho_factor(gram, overwrite_a=True), cross)
    intercept = y_mean - x_mean @ weights
    best = np.zeros(len(test), dtype=int)
    for rows in blocks(len(test), 4096):
        best[rows] = (x_test[rows] @ weights + intercept).argmax(axis=1)
    return ANSWERS[best] * test.duration_s[:, None]


def _terms(query: str) -> list[str]:
    """Words and word pairs. Pairing the first word with "^" marks how the sentence opens."""
    words = tokenize(query)
    return [*words, *map(" ".join, pairwise(["^", *words]))]


def commonest_terms(split: Annotations) -> list[str]:
    """The split's terms, those that most queries hold first."""
    x, numbers = _every_term(tuple(split.query))
    names = list(numbers)
    return [names[number] for number in np.argsort(-x.sum(axis=0)[:-1], kind="stable")]


def term_matrix(split: Annotations, names: list[str]) -> sparse.csr_array:
    """Whether each query holds each of the named terms: (n, names)."""
    x, numbers = _every_term(tuple(split.query))
    return x[:, [numbers.get(name, -1) for name in names]]


@lru_cache(maxsize=3)
def _every_term(queries: tuple[str, ...]) -> tuple[sparse.csr_array, dict[str, int]]:
    """Cached, since several guesses read the same queries."""
    return holdings(map(_terms, queries))


def holdings(rows: Iterable[Iterable[str]]) -> tuple[sparse.csr_array, dict[str, int]]:
    """Which terms each row holds, with a column for each term and then an empty one; and their columns."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    columns, row_starts = [], [0]
    for terms in rows:
        columns += [numbers[term] for term in dict.fromkeys(terms)]
        row_starts.append(len(columns))
    shape = len(row_starts) - 1, len(numbers) + 1
    return sparse.csr_array((np.ones(len(columns)), columns, row_starts), shape), dict(numbers)


def blind_predictions(train: Annotations, test: Annotations) -> dict[str, np.ndarray]:
    """All four baselines by name. Each span is chosen for R1@0.5, and is then scored on every metric."""
    return {
        "whole_video": whole_video(test),
        "prior": prior(train, test),
        "text": text(train, test),
        ORACLE: best_fixed_span(test),
    }
