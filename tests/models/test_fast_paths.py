"""Each shortcut gives what the plain computation gives, and a step never waits for the device."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import CPU, DEVICES, UNIFORM, batch_of, needs_cuda, run_of, step_on, time_map, toy_corpus, toy_run

from vmrlib.methods import METHODS
from vmrlib.methods.shuffle import _stacked
from vmrlib.models import MODELS, quick
from vmrlib.models.attention import Attention
from vmrlib.models.batch import gather_clips
from vmrlib.models.layers import softmax_over
from vmrlib.runs import prediction
from vmrlib.runs.prediction import predict
from vmrlib.runs.run import View
from vmrlib.runs.training import make_optimiser


@pytest.fixture(scope="module")
def feeder():
    return toy_corpus().load(CPU)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("heads", [1, 4])
@pytest.mark.parametrize(("queries", "keys"), [(2, 40), (20, 5)])
def test_attention_equals_torchs_own(heads, queries, keys, device):
    ours, theirs = (
        Attention(32, heads, 0).to(device),
        torch.nn.MultiheadAttention(32, heads, batch_first=True).to(device),
    )
    parts = ours.query, ours.key, ours.value
    theirs.load_state_dict(
        {f"in_proj_{name}": torch.cat([getattr(part, name) for part in parts]) for name in ("weight", "bias")}
        | ours.out.state_dict(prefix="out_proj.")
    )
    inputs = [torch.randn(3, n, 32, device=device, requires_grad=True) for n in (queries, keys, keys)]
    mask = (torch.arange(keys) < torch.tensor([[keys], [3], [1]])).to(device)
    expected, weights = theirs(*inputs, key_padding_mask=~mask, average_attn_weights=False)
    torch.testing.assert_close(ours.weights(*inputs[:2], mask), weights)
    gradients = torch.autograd.grad(expected.square().sum(), inputs)
    for found in ours(*inputs, mask), ours.out(ours._in_one_kernel(*inputs, mask).transpose(1, 2).flatten(2)):
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(torch.autograd.grad(found.square().sum(), inputs), gradients)


def test_quick_forms_equal_the_plain_ones():
    a, b, weight = (torch.randn(shape, requires_grad=True) for shape in ((2, 5, 8), (2, 5, 8), (1, 8)))
    plain_scores = (a[:, :, None] + b[:, None]).tanh() @ weight[0]
    pairs = [
        (quick.maximum(a, b), torch.maximum(a, b)),
        (quick.additive_scores(a, b, weight).softmax(dim=2), plain_scores.softmax(dim=2)),
    ]
    for pair in pairs:
        torch.testing.assert_close(*pair)
        torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), (a, b)) for x in pair))

    x, kernel, bias = torch.randn(2, 3, 12, 12), torch.randn(4, 3, 3, 3), torch.randn(4)
    bands = quick.bands_over(np.triu(np.ones((12, 12), bool)), 5, 12)
    assert bands == [(0, 5, 0), (5, 10, 5), (10, 12, 10)]
    whole = torch.nn.functional.conv2d(x, kernel, bias, padding=1)
    torch.testing.assert_close(quick.convolution(x, kernel, bias, 1, bands).triu(), whole.triu())


@given(st.integers(1, 20), st.sampled_from([torch.float32, torch.bfloat16]))
def test_softmax_over_ignores_what_is_masked(count, dtype):
    logits, mask = torch.randn(2, 3, count + 2).to(dtype), torch.arange(count + 2) < count
    expected = torch.nn.functional.pad(logits[..., :count].float().softmax(dim=2), (0, 2))
    torch.testing.assert_close(softmax_over(logits, mask), expected.to(dtype))


@pytest.mark.parametrize("view", [View("train"), View("train", UNIFORM)], ids=["original", "edited"])
@pytest.mark.parametrize("name", MODELS)
def test_sharing_a_video_between_queries_changes_no_answer(feeder, monkeypatch, name, view):
    model = toy_run(name).build(feeder.inputs)
    shared = predict(model, feeder, view, 64)
    monkeypatch.setattr(prediction, "_repeats", lambda *_: None)
    apart = predict(model, feeder, view, 64)
    np.testing.assert_array_equal(shared.spans_s, apart.spans_s)
    np.testing.assert_allclose(shared.confidence, apart.confidence, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_clips_that_a_method_replaces_are_not_shared(feeder, dtype):
    batch = batch_of(feeder, toy_run().model, [0, 0, 0])
    batch = replace(
        batch, repeats=prediction._repeats(batch, feeder.samples["train"].videos(np.zeros(3, int)))
    )
    hinted, sizes = replace(batch, clips=batch.clips + torch.arange(3.0)[:, None, None]), []
    for one in batch, hinted, replace(batch, clip_mask=~batch.clip_mask):
        found = one.cast(dtype).per_video(lambda clips, _: sizes.append(len(clips)) or clips)
        assert torch.equal(found, one.clips.to(dtype))
    assert sizes == [1, 3, 3]


def test_prediction_watches_each_video_once_in_batches_of_limited_size(feeder, monkeypatch):
    model, samples, shapes = toy_run().build(feeder.inputs), feeder.samples["train"], []
    hook = model.encoder.video.register_forward_hook(lambda _, given, out: shapes.append(out.shape))
    predict(model, feeder, View("train"), len(samples))
    assert [shape[0] for shape in shapes] == [len(set(samples.annotations.video))] < [len(samples)]

    hook.remove()
    model.register_forward_hook(lambda _, given, out: shapes.append(out["mask"].shape))
    for limit in 200, 1:
        monkeypatch.setattr(prediction, "CPU_BATCH_CLIPS", limit)
        shapes.clear()
        predict(model, feeder, View("train"), len(samples))
        assert all(queries * clips <= limit or queries == 1 for queries, clips in shapes)
        assert sum(queries for queries, _ in shapes) == len(samples)


@pytest.mark.parametrize(("limit", "padded"), [(20, 16), (12, 12), (8, 8)])
def test_padding_to_a_multiple_only_adds_blank_clips(limit, padded):
    table, videos = torch.arange(3000.0)[:, None], time_map([9, 2], [(0, 1)] * 2)
    (clips, mask), (plain, plain_mask) = (gather_clips(table, videos, limit, "mean", n) for n in (8, 1))
    assert clips.shape[1] == padded and not clips[~mask].any()
    assert torch.equal(clips[mask], plain[plain_mask])


def learn_and_answer(run, model, feeder):
    """Everything in a step but the optimiser, and then everything in a batch of prediction."""
    losses, _ = run.method.losses(model, step_on(feeder, run.model, 4))
    torch.stack(list(losses.values())).sum().backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    return model.head.rank(model(batch_of(feeder, run.model, range(4))), 3)[0]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", MODELS)
def test_a_step_never_reads_a_value_from_the_device(name, method):
    """Meta tensors hold no values, so anything that would make the host wait for a GPU raises."""
    run = run_of(name, method)
    run = replace(run, model=replace(run.model, max_clips=16 if name == "2d-tan" else 4, max_words=2))
    feeder = run.corpus.load(torch.device("meta"))
    spans = learn_and_answer(run, run.build(feeder.inputs).to(feeder.device), feeder)
    assert spans.is_meta and spans.shape == (4, 3, 2)


@needs_cuda
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", MODELS)
def test_a_step_never_waits_for_a_gpu(name, method, precision):
    run = run_of(name, method)
    run = replace(run, schedule=replace(run.schedule, precision=precision))
    feeder = run.corpus.load(torch.device("cuda"))
    model = run.build(feeder.inputs).cuda()
    optimiser = make_optimiser(model, run.schedule)
    try:
        for mode in "default", "error":  # the first step uploads the features
            torch.cuda.set_sync_debug_mode(mode)
            spans = learn_and_answer(run, model, feeder)
            optimiser.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert spans[:, 0].isfinite().all()


def test_batches_on_a_device_come_in_few_shapes():
    run = toy_run()
    feeder = run.corpus.load(torch.device("meta"))
    batches = [batch_of(feeder, run.model, [i]) for i in range(24)]
    assert (
        {batch.clips.shape[1] % 8 for batch in batches}
        == {batch.words.shape[1] % 8 for batch in batches}
        == {0}
    )


def test_shuffle_stacks_batches_that_differ_in_their_number_of_windows(feeder):
    real = batch_of(feeder, toy_run().model, range(3))
    pseudo = replace(
        real, clips=-real.clips, windows=torch.rand(3, 2, 2), window_mask=torch.ones(3, 2, dtype=bool)
    )
    both = _stacked(real, pseudo)
    assert torch.equal(both.clips, torch.cat([real.clips, pseudo.clips]))
    assert torch.equal(both.windows[both.window_mask], torch.cat([real.windows[:, 0], *pseudo.windows]))
