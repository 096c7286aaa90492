import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from toys import CPU, batch_of, small, time_map, toy_corpus

from vmrlib.methods import Recipe
from vmrlib.methods.recipe import match_loss
from vmrlib.models import MODELS
from vmrlib.runs.prediction import predict
from vmrlib.runs.protocols import Shifted, WrongQuery, WrongVideo
from vmrlib.runs.run import Run, View


@pytest.fixture(scope="module")
def feeder():
    return toy_corpus(60).load(CPU)


def test_the_match_loss_by_hand():
    # Each moment is its video's first clip, so the logits are [[2, 0], [1, 1]].
    batch = SimpleNamespace(
        windows=torch.tensor([[[0, 0.5]]] * 2),
        window_mask=torch.ones(2, 1, dtype=bool),
        clip_mask=torch.ones(2, 2, dtype=bool),
    )
    clips = torch.tensor([[[2.0, 0], [9, 9]], [[1, 1], [9, 9]]])
    e = math.e
    chances = [e**2 / (e**2 + 1), 1 / 2, e**2 / (e**2 + e), e / (e + 1)]
    assert match_loss(clips, torch.eye(2), batch).item() == pytest.approx(-np.log(chances).mean())


def test_the_matcher_knows_no_position(feeder):
    model = Run(None, small("qave"), method=Recipe()).build(feeder.inputs).eval()
    batch = batch_of(feeder, model.architecture, [0])
    forward, backward = (
        model.encoder(replace(batch, clips=clips)).extras["match_clips"]
        for clips in (batch.clips, batch.clips.flip(1))
    )
    assert torch.allclose(forward, backward.flip(1), atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_the_hint_depends_on_neither_padding_nor_other_queries(feeder, name):
    model = Run(None, small(name), method=Recipe()).build(feeder.inputs)
    alone, together = (predict(model, feeder, View("test"), size).confidence for size in (1, 64))
    assert alone == pytest.approx(together, rel=1e-3)


def test_training_footage_never_repeats_the_video():
    videos = time_map([10] * 4, [[2, 5]] * 4)
    videos.rows[2] = videos.rows[0]
    step = SimpleNamespace(videos=videos, has_order_word=np.zeros(4, bool), rng=np.random.default_rng(1))
    shifted = Recipe(shift_share=1).shifted(step)
    assert (shifted.lengths[[0, 2]] == 10).all() and (shifted.lengths[[1, 3]] > 10).all()
    assert (Recipe(shift_share=0).shifted(step).lengths == 10).all()


def test_the_wrong_query_meets_every_label_once_and_never_its_own_video(feeder):
    samples = feeder.samples["train"]
    index = np.arange(len(samples))
    shown = WrongQuery().videos(samples, index, np.zeros(len(index)))
    assert (shown.rows[:, 0] != samples.first_row).all()
    assert sorted(shown.windows.tolist()) == sorted(samples.windows.tolist())


def test_the_wrong_video_under_an_edit_keeps_the_edited_label(feeder):
    samples, index = feeder.samples["train"], np.arange(40)
    draws = np.random.default_rng(0).random(40)
    right, wrong = (p.videos(samples, index, draws) for p in (Shifted(1, 1), WrongVideo(Shifted(1, 1))))
    assert (wrong.windows == right.windows).all()
    assert not any(set(a) & set(b) - {0} for a, b in zip(right.rows, wrong.rows, strict=True))
