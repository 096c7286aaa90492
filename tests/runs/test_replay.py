"""On a GPU, replayed steps give the numbers of ordinary ones, and a run repeats to the bit."""

from dataclasses import dataclass, replace

import pytest
import torch
from toys import CPU, needs_cuda, run_of, step_on, toy_run

from vmrlib.methods import DEA, METHODS, Plain
from vmrlib.models import MODELS
from vmrlib.runs import replay, training
from vmrlib.runs.checkpoint import WEIGHTS, Checkpoint
from vmrlib.runs.devices import feeder_for
from vmrlib.runs.replay import Prepared, can_replay

CUDA = torch.device("cuda")


@dataclass(frozen=True)
class Mine(Plain):
    pass


@pytest.mark.parametrize("method", METHODS)
def test_a_built_in_methods_losses_need_only_its_examples(method):
    run = run_of("vslnet", method)
    feeder = run.corpus.load(CPU)
    model = run.build(feeder.inputs).eval()
    prepared = Prepared(step_on(feeder, run.model).examples(run.method))
    expected = run.method.losses(model, step_on(feeder, run.model)).losses
    assert run.method.losses(model, prepared).losses == expected
    assert all(isinstance(tensor, torch.Tensor) for tensor in prepared.tensors)


def test_a_users_code_is_never_replayed():
    class Layer(torch.nn.Module):
        pass

    run = toy_run()
    model = run.build(run.corpus.load(CPU).inputs)
    assert (
        can_replay(model, DEA())
        and not can_replay(model, Mine())
        and not can_replay(model, DEA(inner=Mine()))
    )
    model.encoder.dropout = Layer()
    assert not can_replay(model, Plain())


def trained(run, folder, **schedule):
    run = replace(run, schedule=replace(run.schedule, epochs=4, **schedule))
    training.fit(run, feeder_for(run.corpus, CUDA), folder, None)
    return (folder / WEIGHTS).read_bytes()  # which holds the whole curve too


@needs_cuda
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", MODELS)
def test_replaying_changes_no_bit(tmp_path, monkeypatch, name, method, precision):
    run, replays, replay_once = run_of(name, method), [], torch.cuda.CUDAGraph.replay
    if hasattr(run.model, "dropout"):
        run = replace(run, model=replace(run.model, dropout=0.2))
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay_once(graph)))
    ordinary = trained(run, tmp_path / "a", precision=precision, cuda_graphs=False)
    assert not replays
    assert trained(run, tmp_path / "b", precision=precision) == ordinary and replays


@needs_cuda
def test_a_gpu_run_resumes_to_the_same_bits_and_keeps_to_its_memory(tmp_path, monkeypatch):
    run, save = toy_run(), Checkpoint.save
    whole = trained(run, tmp_path / "whole")

    def interrupted(checkpoint, curve, is_best):
        save(checkpoint, curve, is_best)
        if len(curve) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        trained(run, tmp_path / "cut")
    assert trained(run, tmp_path / "cut") == whole

    monkeypatch.undo()
    monkeypatch.setattr(replay, "MAX_KEPT_BYTES", 0)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", None)
    assert trained(run, tmp_path / "no room") == whole


@needs_cuda
def test_features_load_once_whatever_the_gpu_is_called_and_stream_when_it_is_crowded(tmp_path, monkeypatch):
    run = toy_run()
    feeder = feeder_for(run.corpus, CUDA)
    assert feeder_for(run.corpus, torch.device("cuda", torch.cuda.current_device())) is feeder
    resident = trained(run, tmp_path / "resident")
    assert feeder._rows.is_cuda
    del feeder._rows
    monkeypatch.setenv("VMRLIB_RUNS_PER_GPU", str(10**9))
    assert trained(run, tmp_path / "streamed") == resident and feeder._rows.is_cpu
    del feeder._rows
