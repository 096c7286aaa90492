"""What augmentation does to the data, and whether a trained encoder can tell that it was done."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from vmrlib.data.annotations import Annotations, Dataset
from vmrlib.data.text import ORDER_WORDS, stem, tokenize
from vmrlib.edits.length import diversify
from vmrlib.edits.time_map import without_features
from vmrlib.methods import Diversified
from vmrlib.report.scores import estimate
from vmrlib.runs.devices import reproducibly
from vmrlib.runs.result import Result

PROBED_QUERIES = 2000
MIN_USES = 10


def says(annotations: Annotations, word: str) -> np.ndarray:
    """Which queries hold the word, in any of its forms."""
    return np.array([stem(word) in map(stem, tokenize(query)) for query in annotations.query])


def word_or_commonest(word: str, *splits: Annotations) -> str:
    """`word` if every split uses it often enough to draw, or else the word that they share most."""
    if all(says(split, word).sum() >= MIN_USES for split in splits):
        return word
    shared = reduce(and_, (Counter(w for query in split.query for w in tokenize(query)) for split in splits))
    return max(sorted(shared), key=shared.__getitem__)


def richest_in(word: str, datasets: Sequence[Dataset]) -> Dataset:
    return max(datasets, key=lambda data: says(data.train, word).sum())


def augmented_moments(annotations: Annotations, method: Diversified, seed: int = 0) -> np.ndarray:
    """Each query's moment in one draw of its partner video, as fractions (n, 2)."""
    ordered = np.array([not ORDER_WORDS.isdisjoint(tokenize(query)) for query in annotations.query])
    betas_s = method.shorten_beta_s, method.lengthen_beta_s
    partners = diversify(without_features(annotations), ordered, *betas_s, np.random.default_rng(seed))
    return partners.windows[:, 0]


class Domains(NamedTuple):
    points: np.ndarray  # (n, 2), for videos that the probe was not fitted on
    kinds: np.ndarray  # (n,) original, shortened or lengthened
    right: pd.Series  # (n,) by video: 100 where the probe is right, and 0 where not

    @property
    def accuracy(self) -> float:
        """In per cent; 50 is chance."""
        return self.right.mean()


def domains(result: Result, seed: int = 0) -> Domains:
    """Encode test videos and their partners, and fit Fisher's discriminant on half of the videos."""
    run, model = result.run, result.model()
    method = run.method if isinstance(run.method, Diversified) else Diversified()
    feeder, rng = result.feeder(), np.random.default_rng(seed)
    samples = feeder.samples["test"]
    queries = np.sort(rng.permutation(len(samples))[:PROBED_QUERIES])
    pooled, change = [], []
    for index in np.array_split(queries, -(-len(queries) // run.schedule.batch_size)):
        videos = samples.videos(index)
        partners = diversify(
            videos, samples.has_order_word[index], method.shorten_beta_s, method.lengthen_beta_s, rng
        )
        with reproducibly(), torch.no_grad():
            pair = [
                model.encoder(feeder.batch(run.model, "test", index, v)).pooled for v in (videos, partners)
            ]
        pooled.append(torch.stack(pair).cpu().numpy())
        change.append(partners.lengths - videos.lengths)

    vectors = np.concatenate(pooled, axis=1).astype(float)  # (2, n, P)
    fitting = np.unique(samples.first_row[queries], return_inverse=True)[1] % 2 == 0
    means = vectors[:, fitting].mean(axis=1)
    within = np.cov(np.concatenate(vectors[:, fitting] - means[:, None]).T)
    direction = np.linalg.solve(
        within + 1e-4 * np.trace(within) / len(within) * np.eye(len(within)), means[1] - means[0]
    )
    direction /= np.linalg.norm(direction)
    held_out = np.concatenate(vectors[:, ~fitting]) - means.mean(axis=0)
    along = held_out @ direction
    across = held_out - np.outer(along, direction)
    widest = np.linalg.svd(across - across.mean(axis=0), full_matrices=False)[2][0]
    partner_kinds = np.where(np.concatenate(change)[~fitting] < 0, "shortened", "lengthened")
    kinds = np.concatenate([np.full(len(partner_kinds), "original"), partner_kinds])
    points = np.column_stack([along, across @ widest])
    right = 100 * ((along > 0) == (kinds != "original"))
    sources = np.tile(samples.first_row[queries][~fitting], 2)
    return Domains(points / points.std(axis=0), kinds, pd.Series(right, sources))


def accuracies(probes: Mapping[str, Sequence[Domains]]) -> pd.DataFrame:
    """Each training's probe, averaged over seeds."""
    rows = [estimate([found.right for found in seeds], "accuracy") for seeds in probes.values()]
    return pd.DataFrame(rows, pd.Index(list(probes), name="training")).clip(0, 100)
