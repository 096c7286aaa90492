import math
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy.stats import entropy
from toys import CPU, DEVICES, UNIFORM, batch_of, small, step_on, toy_corpus, toy_run

from vmrlib.errors import VmrlibError
from vmrlib.methods import DEA, METHODS, Diversified, Outcome, Plain, Shuffle
from vmrlib.methods.dea import batch_fair_loss, fair_loss
from vmrlib.methods.diversified import divergence_loss, domain_loss
from vmrlib.methods.shuffle import moment_divergence
from vmrlib.models import MODELS
from vmrlib.models.base import Model, SpanDistribution
from vmrlib.models.layers import mlp
from vmrlib.runs.run import View
from vmrlib.runs.run_folder import RunFolder, run_digest
from vmrlib.runs.training import fit


@pytest.fixture(scope="module")
def feeder():
    return toy_corpus().load(CPU)


def train(run, store, views=(), device=CPU):
    if run.base:
        train(run.base, store, views, device)
    folder = RunFolder(store / run_digest(run).hex)
    folder.complete(run, views, device)
    return folder


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", [*METHODS, "shuffle, then dea"])
@pytest.mark.parametrize("model", MODELS)
def test_every_model_trains_with_every_method(model, method, device, tmp_path):
    run = toy_run(model, epochs=3, method=METHODS[method.split(",")[0].replace("dea", "plain")]())
    if "dea" in method:
        run = run.then(DEA(), UNIFORM)
    views = [View("test", top=3), View("test", UNIFORM)]
    folder = train(run, tmp_path, views, torch.device(device))
    curve = folder.curve()
    assert all(math.isfinite(value) for row in curve for value in row.values())
    # DEA's fair loss pulls against the model's own; its learning has a test below.
    assert "dea" in method or curve[-1]["own loss"] < curve[0]["own loss"]
    for view in views:
        start, end = folder.answers(run, view).fractions.T
        assert ((start >= 0) & (start < end) & (end <= 1 + 1e-9)).all()


@pytest.mark.parametrize("base_method", ["plain", "shuffle"])
@pytest.mark.parametrize("name", MODELS)
def test_growing_changes_no_prediction(feeder, name, base_method):
    base = toy_run(name, method=METHODS[base_method]())
    model, batch = base.build(feeder.inputs).eval(), batch_of(feeder, base.model, range(16))
    before, count = model(batch), model.parameter_count()
    DEA().adapt(model, lambda: base.build(feeder.inputs))
    after = model.eval()(batch)
    assert model.parameter_count() > 1.4 * count
    torch.testing.assert_close(after, before)
    assert torch.equal(model.head.rank(after, 1)[0], model.head.rank(before, 1)[0])


@pytest.mark.parametrize("freeze", [False, True])
def test_the_new_encoder_and_w_learn_while_the_head_stays_identical(feeder, tmp_path, freeze):
    base = toy_run()
    run = base.then(DEA(freeze_old_encoder=freeze), UNIFORM)
    folder, base_folder = train(run, tmp_path, [View("test")]), train(base, tmp_path)
    torch.manual_seed(run.seed)
    start, end = run.build(feeder.inputs, base_folder.weights).state_dict(), load_file(folder.weights)

    def changed(prefix):
        return [not torch.equal(start[key], end[key]) for key in end if key.startswith(prefix)]

    assert changed("head.") and not any(changed("head."))
    assert changed("encoder.new.video") == [True, True] and changed("encoder.join.clips") == [True]
    assert end["encoder.join.clips"].chunk(2, dim=1)[1].abs().max() > 0
    assert any(changed("encoder.old.")) != freeze
    assert all(
        torch.equal(end[key], value)
        for key, value in load_file(base_folder.weights).items()
        if "head." in key
    )

    loaded = folder.model(run, feeder)
    spans, _ = loaded.head.rank(loaded(batch_of(feeder, run.model, range(5), "test")), 1)
    np.testing.assert_allclose(spans[:, 0], folder.answers(run, View("test")).fractions[:5], atol=1e-6)


def test_each_part_of_dea_switches_off(feeder):
    run = toy_run().then(DEA(grow=False, replay=False, fair_weight=0), UNIFORM)
    model = run.build(feeder.inputs)
    assert model.parameter_count() == run.base.build(feeder.inputs).parameter_count()
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert set(run.method.losses(model, step_on(feeder, run.model)).losses) == {"own"}


@pytest.mark.parametrize(("replay", "share"), [(True, 0.5), (False, 0)])
def test_replay_shows_original_videos_beside_reversed_ones(tmp_path, monkeypatch, replay, share):
    run, seen = toy_run(epochs=4).then(DEA(replay=replay), UNIFORM), []
    base = train(run.base, tmp_path)
    losses = DEA.losses
    monkeypatch.setattr(
        DEA, "losses", lambda self, model, step: seen.append(step.videos) or losses(self, model, step)
    )
    fit(run, run.corpus.load(CPU), tmp_path / "dea", base.weights)
    originals = set(map(tuple, run.corpus.splits["train"].fractions[:, 0]))
    shown = [tuple(window) in originals for videos in seen for window in videos.windows[:, 0]]
    assert np.mean(shown) == pytest.approx(share, abs=0.1)


def distribution(scores, lengths):
    scores = torch.as_tensor(scores, dtype=torch.float32)
    return SpanDistribution.from_scores(
        scores, torch.arange(scores.shape[1]) < torch.tensor(lengths)[:, None]
    )


def test_the_fair_loss_is_the_divergence_from_uniform_over_valid_candidates():
    spans = distribution(torch.randn(2, 5, 5), [5, 3])
    expected = [entropy(spans.log_p[i][spans.valid[i]].exp(), np.ones(n)) for i, n in enumerate([15, 6])]
    assert fair_loss(spans).item() == pytest.approx(np.mean(expected), rel=1e-4)


def test_the_batch_fair_loss_wants_varied_answers_not_unsure_ones():
    varied = torch.zeros(3, 2, 2)
    varied[0, 0, 0] = varied[1, 0, 1] = varied[2, 1, 1] = 50
    assert fair_loss(distribution(varied, [2] * 3)).item() == pytest.approx(math.log(3))
    assert batch_fair_loss(distribution(varied, [2] * 3)).item() == pytest.approx(0, abs=1e-5)
    assert batch_fair_loss(distribution(varied[[0, 0, 0]], [2] * 3)).item() == pytest.approx(math.log(3))


def test_a_regressed_span_becomes_a_gaussian():
    head = replace(small("moment-detr"), span_deviation=1).head()
    output = {"mask": torch.ones(1, 4, dtype=bool), "foreground": torch.zeros(1, 1, 1)}
    log_p = head.distribution(output | {"centre_width": torch.tensor([[[[0.25, 0.5]]]])}).log_p[0]
    # The peak is at (0, 0.5); the span (0.5, 1) is half a deviation away at each end.
    assert (log_p[0, 1] - log_p[2, 3]).item() == pytest.approx(0.25, abs=1e-5)


def test_shuffle_compares_the_moment_clip_by_clip():
    gates = [torch.tensor([[9.0, 1, 2, 9]]), torch.tensor([[-5.0, 7, 2, 1]])]
    moments = [(torch.tensor([[1]]), torch.tensor([[2]])), (torch.tensor([[2]]), torch.tensor([[3]]))]
    assert moment_divergence(gates, moments).item() == pytest.approx(entropy(np.exp([1, 2]), np.exp([2, 1])))


@pytest.mark.parametrize("name", MODELS)
def test_the_shuffle_matcher_reaches_every_head(feeder, name):
    run = toy_run(name, method=Shuffle())
    model, batch = run.build(feeder.inputs).eval(), batch_of(feeder, run.model, range(8))
    before = model.head.distribution(model(batch)).log_p
    with torch.no_grad():
        model.encoder.matcher[-1].weight.neg_()
        model.encoder.matcher[-1].bias.neg_()
    assert not torch.equal(model.head.distribution(model(batch)).log_p, before)


def test_the_encoders_gradient_is_reversed_and_the_discriminators_is_not():
    discriminator, pooled = mlp(4, 4, 1), torch.randn(2, 3, 4, requires_grad=True)
    logits = discriminator(torch.nn.functional.layer_norm(pooled, [4]))[..., 0]
    labels = torch.tensor([[0.0] * 3, [1.0] * 3])
    plain = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum")
    ours = domain_loss(discriminator, *pooled, strength=0.5).sum()
    inputs = [pooled, *discriminator.parameters()]
    (to_encoder, *to_weights), (expected, *expected_weights) = (
        torch.autograd.grad(x, inputs) for x in (ours, plain)
    )
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(to_encoder, -0.5 * expected)
    torch.testing.assert_close(to_weights, expected_weights)
    assert expected.abs().max() > 0


def test_the_divergence_loss_as_printed_and_bounded():
    torch.manual_seed(0)
    short, long = distribution(torch.randn(1, 3, 3), [3]), distribution(4 * torch.randn(1, 5, 5), [5])
    p, q = ([spans.log_p[0].exp().sum(dim=axis).numpy() for axis in (1, 0)] for spans in (short, long))
    expected = 1 - sum(entropy(np.pad(a, (0, 2)), b) for a, b in zip(p, q, strict=True))
    assert expected < 0
    assert divergence_loss(short, long, bounded=False).item() == pytest.approx(expected, rel=1e-4)
    assert divergence_loss(short, long, bounded=True).item() == 0
    assert divergence_loss(short, short, bounded=True).item() == 1
    assert -30 < divergence_loss(long, short, bounded=False).item() < 1


@pytest.mark.parametrize(
    ("settings", "terms"),
    [
        ({}, {"domain", "divergence"}),
        ({"domain_weight": 0}, {"divergence"}),
        ({"divergence_weight": 0}, {"domain"}),
    ],
)
def test_each_part_of_diversified_switches_off(feeder, settings, terms):
    method, model = Diversified(**settings), Model(small("span-transformer"), feeder.inputs)
    method.adapt(model, None)
    assert (
        set(method.losses(model, step_on(feeder, model.architecture)).losses) == {"own", "augmented"} | terms
    )


def test_order_words_are_noticed(feeder):
    samples = feeder.samples["train"]
    said = np.array([" then " in f" {query} " or "again" in query for query in samples.annotations.query])
    assert said.any() and samples.has_order_word[said].all() and not samples.has_order_word.all()


@dataclass(frozen=True)
class Doubled(Plain):
    def losses(self, model, step):
        losses, output = super().losses(model, step)
        return Outcome({"doubled": 2 * losses["own"]}, output)


def test_dea_needs_a_base_and_keeps_the_loss_that_it_is_given():
    with pytest.raises(VmrlibError, match="continues a trained model"):
        toy_run(method=DEA())
    usual = toy_run().then(DEA(), UNIFORM)
    feeder = usual.corpus.load(CPU)
    for run in toy_run().then(DEA(inner=Doubled()), UNIFORM), replace(usual, method=DEA(inner=Doubled())):
        assert run_digest(run).hex != run_digest(usual).hex
        losses, _ = run.method.losses(run.build(feeder.inputs), step_on(feeder, run.model))
        assert set(losses) == {"doubled", "fair"}


def test_dea_takes_its_bases_loss_and_refuses_one_whose_parts_the_base_lacks():
    shuffled = toy_run(method=Shuffle()).then(DEA(), UNIFORM)
    assert shuffled.method.inner == shuffled.then(DEA(), UNIFORM).method.inner == Shuffle()
    assert shuffled.encoder_passes == 2 + 2 * 2  # two videos in the base, then two through two encoders
    with pytest.raises(VmrlibError, match="Shuffle adds to the model"):
        toy_run().then(DEA(inner=Shuffle()), UNIFORM)
