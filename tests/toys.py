"""Tiny corpora and models that several test files share."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from vmrlib.data.annotations import Annotations
from vmrlib.data.generator import generate
from vmrlib.data.simulation import SimulatedFeatures
from vmrlib.data.text import StemVectors
from vmrlib.edits.time_map import TimeMap
from vmrlib.methods import METHODS
from vmrlib.methods.base import Step
from vmrlib.runs.corpus import Corpus
from vmrlib.runs.profile import Profile
from vmrlib.runs.protocols import Reversed
from vmrlib.runs.run import Run, Schedule
from vmrlib.spans import grid_spans

CPU = torch.device("cpu")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]
TINY = Path(__file__).with_name("tiny.toml")
UNIFORM = Reversed(np.ones(len(grid_spans())))


def toy_corpus(videos=24, noise=0.3):
    data = generate(videos)
    splits = {"train": data.train, "val": data.test, "test": data.test}
    features = SimulatedFeatures(Annotations.concat([data.train, data.test]), noise)
    return Corpus(splits, features, StemVectors(features.dim))


def small(model):
    return Profile.read(TINY).architecture(model, "generated")


def toy_run(model="vslnet", epochs=1, **settings):
    return Run(toy_corpus(), small(model), Schedule(epochs=epochs, batch_size=16, rate=3e-3), **settings)


def run_of(name, method):
    method = METHODS[method]()
    return toy_run(name).then(method, UNIFORM) if method.first_stage else toy_run(name, method=method)


def batch_of(feeder, architecture, index, split="train"):
    index = np.asarray(index)
    return feeder.batch(architecture, split, index, feeder.samples[split].videos(index))


def step_on(feeder, architecture, count=16):
    index, samples = np.arange(count), feeder.samples["train"]
    batch = partial(feeder.batch, architecture, "train", index)
    return Step(samples.videos(index), batch, samples.has_order_word[index], 0.5, np.random.default_rng(0))


def time_map(lengths, windows, glances=None):
    """Videos at one clip a second whose clip t is row 1000 * (video + 1) + t. Windows are in clips."""
    lengths, windows = np.array(lengths), np.array(windows, float).reshape(len(lengths), -1, 2)
    clip = np.arange(lengths.max())
    rows = (1000 * np.arange(1, len(lengths) + 1)[:, None] + clip) * (clip < lengths[:, None])
    marks = np.full((len(lengths), 3), np.nan)
    marks[:, 0] = windows[:, 0].mean(axis=1) if glances is None else glances
    return TimeMap(rows, lengths, lengths * 1.0, windows / lengths[:, None, None], marks / lengths[:, None])
