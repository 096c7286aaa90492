"""The strongest blind guesses: a small network from a query's words and its video's duration to its moment.

The network gives a chance to each point of a coarse grid of (start, end). For each metric, the guess is the
span with the highest expected score. docs/guessing.md explains the method, and how its settings were chosen.
"""

from collections import Counter

import numpy as np
from scipy import sparse, special

from vmrlib.bias.blind import ANSWERS, commonest_terms, teachable, term_matrix
from vmrlib.bias.density import blocks
from vmrlib.data.annotations import Annotations
from vmrlib.metrics import HEADLINE_METRICS, THRESHOLDS
from vmrlib.spans import iou, is_hit

# Terms and hidden units. A query's place says most of what the rarer terms would, so `ordered` needs fewer.
LEARNED_SIZE, ORDERED_SIZE = (8000, 128), (3000, 64)
MAX_PLACES = 10  # a video's queries are grouped into this many places if there are more
EPOCHS, MIN_STEPS, BATCH_LIMITS, LEARNING_RATE = 3, 120, (8, 512), 0.015
MAX_HELD_OUT_QUERIES, MAX_PAYOFF_QUERIES = 2000, 16000
# Leaning on the query more, and on the prior less, than likelihood would pays where moments are unusual.
BOLDNESS, PRIOR_DISCOUNT = 1.5, 0.1

TICKS = np.linspace(0, 1, 17)
STARTS, ENDS = np.triu_indices(len(TICKS))  # of each point, as indices into TICKS
# What is learned about a point is shared with its neighbours.
_NEIGHBOURS = np.exp(-((STARTS[:, None] - STARTS) ** 2 + (ENDS[:, None] - ENDS) ** 2) / 1.5).round(4)
_SHARING = (_NEIGHBOURS / _NEIGHBOURS.sum(axis=0)).astype(np.float32)


def learned_guesses(
    train: Annotations, test: Annotations, val: Annotations | None = None
) -> dict[str, dict[str, np.ndarray]]:
    """`learned` and `ordered`: for each headline metric, one span a test query, (n, 2) in seconds."""
    tables = payoffs(train)

    def answers(chances: np.ndarray, metric: str) -> np.ndarray:
        table = tables[metric] + 0.02 * tables["mIoU"]  # of spans that are as often a hit, take the closest
        best = np.zeros(len(test), dtype=int)
        for rows in blocks(len(test)):
            best[rows] = (chances[rows] @ table).argmax(axis=1)
        return ANSWERS[best] * test.duration_s[:, None]

    guesses = {}
    for name, ordered in ("learned", False), ("ordered", True):
        chances = Guess(train, val, ordered=ordered).chances(test)
        guesses[name] = {metric: answers(chances, metric) for metric in HEADLINE_METRICS}
    return guesses


class Guess:
    """chances = softmax(log prior + trust * evidence), with evidence from a network of one hidden layer.

    The trust is the likeliest on `val`, or else on some training videos before they are trained on, so a
    network that has only memorised gives way to the prior. With `ordered`, it also reads `_places`.
    The expected score of any spans is `guess.chances(test) @ payoffs(train, spans)[metric]`.
    """

    def __init__(self, train: Annotations, val: Annotations | None = None, *, ordered: bool = False) -> None:
        usable, rng = teachable(train), np.random.default_rng(0)
        terms, units = ORDERED_SIZE if ordered else LEARNED_SIZE
        self.ordered, self.terms = ordered, commonest_terms(train[usable])[:terms]
        sizes = _sizes(train[usable])
        self.centre, self.spread = sizes.mean(axis=0), sizes.std(axis=0) + 0.05
        x, y = self._inputs(train, usable), _nearness(train[usable])
        self.log_prior = np.log(y.mean(axis=0) + 1e-7)
        self.first = 0.05 * rng.standard_normal((x.shape[1], units), dtype=np.float32)
        self.second = np.zeros((units, y.shape[1]), np.float32)

        # The `early` rows are those trained on before the trust is chosen.
        every = early = np.arange(usable.sum())
        if val is not None and len(val.moments):
            x_val, y_val = self._inputs(val, teachable(val)), _nearness(val[teachable(val)])
        else:
            held_out, _ = train[usable].split_videos(min(MAX_HELD_OUT_QUERIES, 1 + len(every) // 5))
            held = np.isin(train.video[usable].astype(str), held_out.video.astype(str))
            x_val, y_val, early = x[held], y[held], every if held.all() else every[~held]

        size = int(np.clip(EPOCHS * len(every) / MIN_STEPS, *BATCH_LIMITS))
        steps = max(MIN_STEPS, EPOCHS * len(every) // size)
        check = steps * 3 // 4
        batches = [*_batches(rng, early, check, size), *_batches(rng, every, steps - check, size)]
        squares = np.full_like(self.first, 0.1), np.full_like(self.second, 0.1)
        for step, rows in enumerate(batches):
            if step == check:
                self.trust = BOLDNESS * self._likeliest_trust(self._evidence(x_val), y_val)
            gradients = self._gradients(x[rows], y[rows].toarray(), rng)
            # A weight moves by its gradient over the root mean square of its gradients so far.
            rate = LEARNING_RATE * (1 - step / steps) * (step + 1) ** 0.5
            for weights, gradient, square in zip((self.first, self.second), gradients, squares, strict=True):
                square += gradient**2
                gradient *= rate
                weights -= np.divide(gradient, np.sqrt(square), out=gradient)

    def chances(self, test: Annotations) -> np.ndarray:
        """The chance that each query's moment is near each point: (n, points). No label is read."""
        evidence = self._evidence(self._inputs(test, slice(None)))
        return special.softmax(self.log_prior + self.trust * evidence, axis=1)

    def _inputs(self, split: Annotations, rows: np.ndarray | slice) -> sparse.csr_array:
        sizes = 2 * np.clip((_sizes(split[rows]) - self.centre) / self.spread, -4, 4)
        parts = [term_matrix(split[rows], self.terms), sizes, np.ones((len(sizes), 1))]
        parts += [_places(split.video)[rows]] if self.ordered else []
        return sparse.hstack([sparse.csr_array(part, dtype=np.float32) for part in parts], format="csr")

    def _evidence(self, x: sparse.csr_array) -> np.ndarray:
        hidden = np.maximum(x @ self.first, 0).astype(float)
        return hidden @ (self.second @ _SHARING) - PRIOR_DISCOUNT * self.log_prior

    def _likeliest_trust(self, evidence: np.ndarray, y: sparse.csr_array) -> float:
        trusts = np.linspace(0, 1.5, 16)
        fits = [(y * special.log_softmax(self.log_prior + t * evidence, axis=1)).sum() for t in trusts]
        return float(trusts[np.argmax(fits)])

    def _gradients(self, x: sparse.csr_array, y: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Of the cross-entropy, for both layers. Dropout silences half the units and doubles the rest."""
        hidden, second = x @ self.first, self.second @ _SHARING
        gate = np.float32(2) * ((hidden > 0) & rng.integers(2, size=hidden.shape, dtype=bool))
        error = special.softmax(self.log_prior + (hidden * gate) @ second, axis=1) - y
        return [x.T @ (error @ second.T * gate), (hidden * gate).T @ error @ _SHARING.T]


def payoffs(train: Annotations, spans: np.ndarray = ANSWERS) -> dict[str, np.ndarray]:
    """By metric, the mean score, from 0 to 1, of spans (k, 2) on the moments near each point: (points, k)."""
    train = train[np.random.default_rng(0).permutation(np.flatnonzero(teachable(train)))[:MAX_PAYOFF_QUERIES]]
    near, totals = _nearness(train), np.zeros((len(HEADLINE_METRICS), len(STARTS), len(spans)))
    for rows in blocks(len(train), 256):
        windows = train[rows].fractions
        overlap = np.zeros((len(windows), len(spans)))
        for window in windows.swapaxes(0, 1):
            present = window[:, 1] > window[:, 0]
            overlap[present] = np.maximum(overlap[present], iou(window[present, None], spans))
        for total, scores in zip(totals, [*(is_hit(overlap, t) for t in THRESHOLDS), overlap], strict=True):
            total += near[rows].T @ scores
    return dict(zip(HEADLINE_METRICS, totals / (near.sum(axis=0)[:, None] + 1e-9), strict=True))


def _nearness(split: Annotations) -> sparse.csr_array:
    """Each query's moments, shared out among the points around them: (n, points). Rows sum to one."""
    parts = []
    for rows in blocks(len(split)):
        windows = np.nan_to_num(split[rows].clean().fractions, nan=-1)
        starts, ends = np.maximum(1 - np.abs(windows.T[..., None] - TICKS) / TICKS[1], 0)
        near = np.einsum("wns,wne->nse", starts, ends)[:, STARTS, ENDS]
        parts.append(sparse.csr_array(near / near.sum(axis=1, keepdims=True), dtype=np.float32))
    return sparse.vstack(parts, format="csr")


def _sizes(split: Annotations) -> np.ndarray:
    """The logarithms of each video's duration and each query's length: (n, 2)."""
    return np.log(np.column_stack([split.duration_s, [1 + len(query.strip()) for query in split.query]]))


def _places(videos: np.ndarray) -> np.ndarray:
    """Each row's place among its video's rows: as a few numbers, and as one flag for "third of five"."""
    seen: Counter[str] = Counter()
    place = np.zeros(len(videos), dtype=int)
    for row, video in enumerate(videos):
        place[row], seen[video] = seen[video], seen[video] + 1
    count = np.array([seen[video] for video in videos], dtype=int)
    groups = np.minimum(count, MAX_PLACES)
    flags = np.eye(MAX_PLACES * (MAX_PLACES + 1) // 2)[groups * (groups - 1) // 2 + place * groups // count]
    shares = 2 * np.column_stack([place / count, (place + 1) / count]) - 1
    return 3 * np.column_stack([flags, shares, place == 0, place == count - 1, np.log(count / 3) / 2])


def _batches(rng: np.random.Generator, rows: np.ndarray, count: int, size: int) -> np.ndarray:
    """(count, size), going through the rows in a new order each time."""
    return np.resize(rng.permuted(np.tile(rows, (count * size // len(rows) + 1, 1)), axis=1), (count, size))
