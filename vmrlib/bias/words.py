"""The words that give away where a query's moment is."""

from typing import Any

import numpy as np
from scipy import sparse, special

from vmrlib.bias.blind import ANSWERS, VOCABULARY_SIZE, commonest_terms, hits, term_matrix
from vmrlib.bias.density import blocks
from vmrlib.data.annotations import Annotations
from vmrlib.metrics import MIN_VIDEOS

FALSE_ALARM_RATE = 0.05  # for the whole list


def biased_words(train: Annotations, test: Annotations, count: int = 10) -> list[dict[str, Any]]:
    """The words whose own best span most surely beats `prior`'s, at R1@0.5 on held-out training videos.

    A rare word's best span fits its few queries by chance. So spans are chosen on half of the videos and
    scored on the other half, both ways round, and words are ranked by a lower bound on their gain that
    allows for how many were tried. The test split plays no part in the choice, and so can check it.
    """
    train = train.clean()
    words = [term for term in commonest_terms(train) if " " not in term][:VOCABULARY_SIZE]
    x, x_test = term_matrix(train, words), term_matrix(test, words)
    _, video = np.unique(train.video, return_inverse=True)
    row, column = x.nonzero()
    videos = np.diff(sparse.csr_array((np.ones(len(row)), (column, video[row])), x.shape[::-1]).indptr)
    tried = np.flatnonzero(videos >= MIN_VIDEOS)
    if not len(tried):
        return []
    x, x_test, y, half = x[:, tried], x_test[:, tried].tocsc(), hits(train), video % 2

    # By half, how often each span is a hit: for each word's queries, and for all queries.
    by_word = np.stack([_hit_counts(x[half == side], y[half == side]) for side in (0, 1)])
    overall = np.stack([y[half == side].sum(axis=0) for side in (0, 1)])
    row, column = x.nonzero()
    other = 1 - half[row]
    won = y[row, by_word.argmax(axis=2)[other, column]].astype(float)
    gains = won - y[row, overall.argmax(axis=1)[other]]
    at_least = _lower_bounds(gains, column, video[row], z=-special.ndtri(FALSE_ALARM_RATE / len(tried)))

    found = []
    for word in [word for word in np.argsort(-at_least, kind="stable")[:count] if at_least[word] > 0]:
        spans = ANSWERS[[by_word[:, word].sum(axis=0).argmax(), overall.sum(axis=0).argmax()]]
        tested = hits(test[x_test[:, [word]].nonzero()[0]], spans)
        own, prior = (100 * tested.mean(axis=0)).tolist() if len(tested) else (None, None)
        found.append(
            {
                "word": words[tried[word]],
                "span": spans[0].tolist(),
                "queries": int((column == word).sum()),
                "gain": float(100 * gains[column == word].mean()),
                "gain_at_least": float(100 * at_least[word]),
                "test": {"queries": len(tested), "word": own, "prior": prior},
            }
        )
    return found


def _hit_counts(x: sparse.csr_array, y: np.ndarray) -> np.ndarray:
    return sum((x[rows].T @ y[rows] for rows in blocks(len(y), 4096)), np.zeros((x.shape[1], y.shape[1])))


def _lower_bounds(gains: np.ndarray, word: np.ndarray, video: np.ndarray, z: float) -> np.ndarray:
    """Each word's mean gain less z standard errors, with a video's queries taken as one observation.

    A few queries that happen to agree would show no error, so z^2 imaginary ones that gain nothing are
    added, much as in the Agresti-Coull interval.
    """
    queries = np.bincount(word) + z**2
    means = np.bincount(word, gains) / queries
    residuals = sparse.csr_array((gains - means[word], (word, video)))  # sums within a video
    return means - z * np.sqrt(residuals.power(2).sum(axis=1) + (z * means) ** 2) / queries
