"""What runs ask of a GPU. The first tests stand in for one; the last needs one."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from toys import needs_cuda, toy_corpus, toy_run

from vmrlib.models.batch import sent
from vmrlib.runs import devices, training
from vmrlib.runs.checkpoint import WEIGHTS
from vmrlib.runs.corpus import Corpus, Feeder

CUDA = torch.device("cuda")


def test_features_load_once_whatever_the_gpu_is_called(monkeypatch):
    monkeypatch.setattr(devices, "_last_feeder", {})
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    monkeypatch.setattr(Corpus, "load", lambda corpus, device: [device])
    first = devices.feeder_for(toy_corpus(), CUDA)
    assert devices.feeder_for(toy_corpus(), torch.device("cuda:1")) is first
    assert devices.feeder_for(toy_corpus(), torch.device("cuda:0")) is not first


@pytest.mark.parametrize(
    ("runs", "free_bytes", "moved"), [(1, 2000, True), (2, 2000, False), (1, 700, False)]
)
def test_runs_on_one_gpu_share_a_quarter_of_it_for_features(monkeypatch, runs, free_bytes, moved):
    monkeypatch.setenv("VMRLIB_RUNS_PER_GPU", str(runs))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_bytes, 2000))
    monkeypatch.setattr(torch.Tensor, "to", lambda rows, device: device)
    feeder = SimpleNamespace(device=CUDA, table=SimpleNamespace(rows=np.zeros(400, np.uint8)))
    assert (Feeder._rows.func(feeder) is CUDA) == moved


@pytest.mark.parametrize(("device", "expected"), [("cuda", ["pinned", True]), ("mps", [False])])
def test_only_a_pinned_copy_to_cuda_is_not_waited_for(monkeypatch, device, expected):
    calls = []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda x: calls.append("pinned") or x)
    monkeypatch.setattr(torch.Tensor, "to", lambda x, device, non_blocking=False: calls.append(non_blocking))
    sent(torch.device(device), torch.zeros(1))
    assert calls == expected


@needs_cuda
def test_a_gpu_run_repeats_to_the_bit_with_its_features_there_or_streamed(tmp_path, monkeypatch):
    run = toy_run("qave", epochs=3)
    run = replace(run, model=replace(run.model, dropout=0.2))
    for runs in 1, 10**9:
        monkeypatch.setenv("VMRLIB_RUNS_PER_GPU", str(runs))
        training.fit(run, feeder := run.corpus.load(CUDA), tmp_path / str(runs), None)
        assert feeder._rows.is_cuda == (runs == 1)
    resident, streamed = (path.read_bytes() for path in tmp_path.glob(f"*/{WEIGHTS}"))
    assert resident == streamed
