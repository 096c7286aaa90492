import copy
import gc
import warnings
import weakref
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from toys import CPU, DEVICES, UNIFORM, batch_of, small, step_on, toy_corpus, toy_run

from vmrlib.methods import DEA, Diversified, Shuffle
from vmrlib.models import MODELS, precision
from vmrlib.models.precision import choose_precision
from vmrlib.runs.run import View
from vmrlib.runs.run_folder import RunFolder, warn_of_mixed_precision


@pytest.fixture(scope="module")
def feeder():
    return toy_corpus().load(CPU)


def built(run, feeder, precision):
    torch.manual_seed(0)
    run = replace(run, schedule=replace(run.schedule, precision=precision))
    return run.build(feeder.inputs).to(feeder.device)


def gradient_of(model):
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])


def stepped(run, model, feeder):
    for layer in model.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0
    losses, output = run.method.losses(model, step_on(feeder, run.model, 32))
    sum(losses.values()).backward()
    return losses, output


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", ["shuffle, then dea", "diversified"])
@pytest.mark.parametrize("name", MODELS)
def test_bf16_agrees_with_fp32(name, method, device):
    run = toy_run(name, method=Diversified())
    if "dea" in method:
        run = replace(run, method=Shuffle()).then(DEA(), UNIFORM)
    feeder, found = run.corpus.load(torch.device(device)), []
    for model in built(run, feeder, "fp32"), built(run, feeder, "bf16"):
        if name == "viga" and "dea" in method:
            model.encoder.old.matcher[-1].bias.data += 2  # away from the pole that the next test shows
        losses, output = stepped(run, model, feeder)
        assert {x.dtype for x in [*losses.values(), *output.values()]} == {torch.float32, torch.bool}
        loss = sum(losses.values()).item()
        found.append((loss, model.head.distribution(output).p.detach(), gradient_of(model)))
    (loss, p, gradient), (rough_loss, rough_p, rough_gradient) = found
    assert rough_loss != loss and rough_loss == pytest.approx(loss, rel=0.01)
    assert ((p - rough_p).abs().sum(dim=(1, 2)) / 2).median() < 0.02  # total variation
    assert F.cosine_similarity(gradient, rough_gradient, dim=0) > 0.98
    assert rough_gradient.norm() / gradient.norm() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("with_dea", [False, True])
def test_shuffled_viga_is_ill_conditioned_only_under_dea_and_then_in_fp32_too(feeder, with_dea):
    """ViGA normalises old gate * old clips + W * new, so W's gradient grows as 1 / old gate."""
    run = toy_run("viga", method=Shuffle())
    run = run.then(DEA(), UNIFORM) if with_dea else run
    exact, nudged, mixed = models = [built(run, feeder, name) for name in ("fp32", "fp32", "bf16")]
    for weight in nudged.parameters():
        weight.data = weight.data.bfloat16().float()
    for model in models:
        stepped(run, model, feeder)
    for other in nudged, mixed:
        cosine = F.cosine_similarity(gradient_of(exact), gradient_of(other), dim=0)
        assert cosine < 0.9 if with_dea else cosine > 0.98


def test_layers_run_in_bf16_and_readouts_do_not(feeder):
    model, kinds = built(toy_run("moment-detr"), feeder, "bf16"), set()
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            layer.register_forward_hook(lambda _, given, out: kinds.add((out.shape[-1] <= 2, out.dtype)))
    model(batch_of(feeder, model.architecture, range(4)))
    assert kinds == {(False, torch.bfloat16), (True, torch.float32)}


@pytest.mark.parametrize("native", [False, True])
def test_auto_is_bf16_only_for_wide_models_on_hardware_that_has_it(monkeypatch, native):
    monkeypatch.setattr(precision, "has_native_bf16", lambda device: native)
    for name, architecture in MODELS.items():
        assert choose_precision("auto", architecture(), CPU) == ("bf16" if native else "fp32")
        assert choose_precision("fp32", architecture(), CPU) == "fp32"
        assert choose_precision("auto", small(name), CPU) == "fp32"


def test_a_model_can_be_copied_and_is_freed_at_once(feeder):
    model = built(toy_run(), feeder, "bf16").eval()
    batch, twin = batch_of(feeder, model.architecture, range(4)), copy.deepcopy(model)
    expected, encoder = model(batch)["start"].detach(), weakref.ref(model.encoder)
    gc.disable()
    try:
        del model
        assert encoder() is None
    finally:
        gc.enable()
    assert torch.equal(twin(batch)["start"], expected)


def test_a_run_keeps_the_precision_that_it_began_in(tmp_path, monkeypatch):
    run, views = toy_run("clip-span"), [View("test"), View("val")]
    monkeypatch.setattr(precision, "MIN_BF16_WIDTH", 1)

    def complete(name, native, views):
        monkeypatch.setattr(precision, "has_native_bf16", lambda device: native)
        RunFolder(tmp_path / name).complete(run, views, CPU)
        return RunFolder(tmp_path / name)

    stayed, plain = complete("stayed", True, views), complete("plain", False, views)
    complete("moved", True, views[:1])
    moved = complete("moved", False, views)
    assert [folder.precision() for folder in (stayed, moved, plain)] == ["bf16", "bf16", "fp32"]
    first, second, third = (folder.answers(run, views[1]).confidence for folder in (stayed, moved, plain))
    assert (first == second).all() and (first != third).any()

    with pytest.warns(UserWarning, match="trained in bf16 and .*plain in fp32"):
        warn_of_mixed_precision([run] * 3, [stayed, moved, plain])
    with warnings.catch_warnings(action="error"):
        warn_of_mixed_precision([run, run, toy_run("qave")], [stayed, moved, plain])
