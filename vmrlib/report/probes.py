"""What models score when something is taken away: the video, the query, or the training."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd
import torch

from vmrlib.bias.blind import ORACLE
from vmrlib.models import MODELS
from vmrlib.models.base import Head, Output, best_spans
from vmrlib.report.bias_tables import Guess
from vmrlib.report.published import MODEL_TITLES
from vmrlib.report.scores import BLIND, Group, blind_scores, gain, scores, summary, table
from vmrlib.runs.devices import reproducibly
from vmrlib.runs.prediction import predict
from vmrlib.runs.protocols import WrongVideo
from vmrlib.runs.result import Result
from vmrlib.runs.run import View
from vmrlib.spans import grid_cells, iou, is_hit
from vmrlib.study import Study

INITIALISATIONS = 8
MAX_BET_CLIPS = 128  # `best_bet` compares every span with every other


def best_bet(head: Head, output: Output, top: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Rank spans by their chance of being a hit at IoU 0.5, and not by their own probability."""
    spans = head.distribution(output)
    start, stop = grid_cells(spans.mask.shape[1]).T
    chance = torch.zeros_like(spans.log_p)
    chance[:, start, stop - 1] = spans.p[:, start, stop - 1] @ _hits(spans.mask.shape[1]).to(chance)
    return best_spans(chance, spans.valid, spans.mask, top, overlap=0.5)


@lru_cache(maxsize=4)
def _hits(clips: int) -> torch.Tensor:
    cells = grid_cells(clips)
    return torch.tensor(np.array([is_hit(iou(cell, cells), 0.5) for cell in cells]))


def playing_for_hits(result: Result, view: View) -> pd.DataFrame:
    """A model's scores under `best_bet`. An unsure model's likeliest span can be a very poor answer."""
    return result.scores(replace(view, decode=best_bet))


def video_checks(plain: Group, no_query: Mapping[str, Group]) -> pd.DataFrame:
    """A model beside itself on the wrong videos, models trained without queries, and blind baselines."""
    text = blind_scores(plain)
    rows = {
        "video and query": scores(plain),
        "the wrong video": scores(plain, View("test", WrongVideo())),
        **{f"no query, {MODEL_TITLES[model]}": scores(group) for model, group in no_query.items()},
        BLIND: text,
        "best fixed span (oracle)": blind_scores(plain, baseline=ORACLE),
    }
    return table(
        {k: summary(v) | (gain(v, text, "gain over text") if k != BLIND else {}) for k, v in rows.items()},
        "given",
    )


def model_checks(groups: Mapping[str, Group]) -> pd.DataFrame:
    """Plainly trained models on one data set, against the blind baselines and on the wrong videos."""
    first = next(iter(groups.values()))
    text, prior = blind_scores(first), blind_scores(first, baseline="prior")
    rows = {"prior (blind)": summary(prior), BLIND: summary(text)}
    for model, group in groups.items():
        own, wrong = scores(group), scores(group, View("test", WrongVideo()))
        rows[MODEL_TITLES[model]] = (
            summary(own)
            | gain(own, text, "gain over text")
            | summary(wrong, "wrong video", ["R1@0.5"], main="")
        )
        if group[0].run.model.max_clips <= MAX_BET_CLIPS:
            playing = [playing_for_hits(result, View("test")) for result in group]
            rows[MODEL_TITLES[model]] |= gain(playing, text, "the same, playing for hits")
    return table(rows, "model")


def untrained_guesses(study: Study) -> Iterator[Guess]:
    """Each model's answers before any training. The queries are dealt out among several initialisations."""
    for name in study.main_datasets:
        corpus, data = study.corpus(name), study.datasets[name]
        test = corpus.splits["test"]
        shares = np.array_split(np.arange(len(test)), min(INITIALISATIONS, len(test)))
        parts = {f"part {seed}": test[rows] for seed, rows in enumerate(shares)}
        splits = {"train": corpus.splits["train"], "val": corpus.splits["val"], **parts}
        feeder = replace(corpus, splits=splits).load(torch.device("cpu"))
        cleaned = replace(data, splits=data.splits | {data.test_splits[0]: test})
        for model_name in MODELS:
            run, spans_s = study.runs(model_name, name)[0], []
            with reproducibly():
                for seed, part in enumerate(parts):
                    torch.manual_seed(seed)
                    model = run.build(feeder.inputs)
                    spans_s.append(predict(model, feeder, View(part), run.schedule.batch_size).spans_s[:, 0])
            label = f"untrained {MODEL_TITLES[model_name]}"
            yield Guess(cleaned, label, model.head.candidates(), np.concatenate(spans_s))
