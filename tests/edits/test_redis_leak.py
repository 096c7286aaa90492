"""Does an edit mark the moment? A probe with no query learns from the steps between rows, and nothing else.

Run as a script, with VMRLIB_DATA set, this prints the table in docs/methods.md.
"""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import vmrlib
from vmrlib.data.features import FeatureTable, open_features
from vmrlib.data.generator import generate
from vmrlib.edits.redis import prediction_density, reverse_density
from vmrlib.runs.corpus import Samples
from vmrlib.runs.protocols import Original, Relocated, Reversed
from vmrlib.spans import grid_cells, grid_spans, iou, is_hit

STEPS, WIDTH = 32, 24
START, STOP = grid_cells(STEPS).T


class Probe(nn.Module):
    """Dilated convolutions that see the whole video, and score each span at its middle."""

    def __init__(self, channels):
        super().__init__()
        layers = [nn.Conv1d(channels, WIDTH, 4, stride=2, padding=1)]
        for reach in 1, 2, 4, 8:
            layers += [nn.ReLU(), nn.Conv1d(WIDTH, WIDTH, 3, padding=reach, dilation=reach)]
        self.net = nn.Sequential(*layers, nn.ReLU(), nn.Conv1d(WIDTH, STEPS, 3, padding=1))
        self.of_span = nn.Parameter(torch.zeros(len(START)))

    def forward(self, steps):
        return self.net(steps)[:, STOP - START - 1, (START + STOP - 1) // 2] + self.of_span


def examples(samples, table, protocol, edits, seed, told_seam):
    """The steps of several edits of each video, and which spans are hits."""
    index = np.tile(np.arange(len(samples)), edits)
    videos = protocol.videos(samples, index, np.random.default_rng([seed, samples.seed]).random(len(index)))
    steps = []
    for rows, length in zip(videos.rows, videos.lengths, strict=True):
        size = np.linalg.norm(np.diff(table.rows[rows[:length]], axis=0), axis=1)
        seam = told_seam * (np.diff(rows[:length]) < 0)
        channels = np.stack([size, size / (size.max() or 1), size == 0, size == size.max(), seam])
        steps.append(channels[:, (2 * np.arange(2 * STEPS) + 1) * (length - 1) // (4 * STEPS)])
    hits = is_hit(iou(videos.windows[:, :1], grid_spans(STEPS)), 0.5)
    return torch.tensor(np.array(steps)).float(), torch.tensor(hits).float()


def probed(splits, table, edit, edits, epochs, seed=0, told_seam=False):
    """R1@0.5 on `test`, of the probe at its best epoch on `val` and of the best fixed span on `test`."""
    protocol = edit(reverse_density(prediction_density(splits["train"].moments)))
    train, val, test = (
        examples(Samples(name, splits[name], table), table, protocol, edits, seed, told_seam)
        for name in ("train", "val", "test")
    )
    torch.manual_seed(seed)
    probe, scores = Probe(train[0].shape[1]), []
    optimiser = torch.optim.Adam(probe.parameters(), 5e-3)
    for _ in range(epochs):
        for batch in torch.randperm(len(train[0])).split(64):
            optimiser.zero_grad()
            nn.functional.cross_entropy(probe(train[0][batch]), train[1][batch]).backward()
            optimiser.step()
        with torch.no_grad():
            scores.append([y.gather(1, probe(x).argmax(1, True)).mean().item() for x, y in (val, test)])
    return 100 * max(scores, key=lambda pair: pair[0])[1], 100 * test[1].mean(0).max().item()


def real_clip(data):
    folder = data / "charades-clip"
    splits = {
        name: vmrlib.read_annotations(folder / f"{name}.csv").clean() for name in ("train", "val", "test")
    }
    videos = sorted({video for split in splits.values() for video in split.video})
    table = open_features(folder / "clip_vit_b32_1fps.h5").load(videos)
    table.rows[1:] /= np.linalg.norm(table.rows[1:], axis=1, keepdims=True)
    return splits, table


@pytest.fixture(scope="module")
def drifting():
    """Moments that fall anywhere, on rows that drift with no regard to them. A seam is plain to see."""
    data, rng = generate(800, bias=0), np.random.default_rng(0)
    val, train = data.train.split_videos(200)
    seconds = {
        v: round(s) for part in data.splits.values() for v, s in zip(part.video, part.duration_s, strict=True)
    }
    table = FeatureTable.allocate(seconds, list(seconds.values()), 8)
    for video, count in seconds.items():
        table[video][:] = 0.1 * rng.normal(size=(count, 8)).cumsum(axis=0)
    return {"train": train, "val": val, "test": data.test}, table


def test_the_warp_marks_the_moment_and_relocating_does_not(drifting):
    warped, relocated = (np.subtract(*probed(*drifting, edit, 2, 4)) for edit in (Reversed, Relocated))
    assert warped > 20 and relocated < 10  # a plain seam is worth a few points: no moment lies across it


def test_on_real_features_relocating_leaves_little_over_a_fixed_span(real_data):
    clip = real_clip(real_data)
    warped, relocated = (np.subtract(*probed(*clip, edit, 2, 4)) for edit in (Reversed, Relocated))
    assert warped > 15 and relocated < 6


if __name__ == "__main__":
    clip = real_clip(Path(os.environ["VMRLIB_DATA"]))
    print("R1@0.5 of the probe, and of the best fixed span, for each of three seeds")
    for title, edit, told in [
        ("unedited", lambda _: Original(), False),
        ("redis-warp", Reversed, False),
        ("redis", Relocated, False),
        ("redis, told the seam", Relocated, True),
    ]:
        scores = np.array([probed(*clip, edit, 8, 10, seed, told) for seed in range(3)])
        print(title, scores.round(1).tolist(), "mean", scores.mean(axis=0).round(1), flush=True)
