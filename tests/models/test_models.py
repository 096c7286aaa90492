from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from torch.nn import functional as F
from toys import CPU, TINY, batch_of, small, toy_corpus

from vmrlib.data.annotations import Annotations
from vmrlib.methods import Shuffle
from vmrlib.models import MODELS, QAVE, TAN2D, ClipSpan, MomentDETR, ViGA, VSLNet
from vmrlib.models.base import Encoding, Model, best_spans, every_span
from vmrlib.models.batch import Inputs
from vmrlib.models.layers import BiRecurrent, Dropout
from vmrlib.models.moment_detr import match
from vmrlib.models.targets import boundary_clips
from vmrlib.runs.profile import Profile
from vmrlib.runs.run import Run
from vmrlib.runs.run_folder import RunFolder
from vmrlib.spans import grid_cells, iou


@pytest.fixture(scope="module")
def feeder():
    return toy_corpus().load(CPU)


def glove(clip_dim):
    return Inputs(clip_dim, 3, 300, np.zeros((3, 300), np.float32))


@pytest.mark.parametrize(
    ("architecture", "inputs", "count"),
    [
        (VSLNet(), glove(1024), 782_771),
        (ViGA(), glove(4096), 25_293_824),
        (ViGA(max_clips=128), glove(1024), 23_649_280),
        (QAVE(), glove(1024), 12_268_734),
        (TAN2D(), glove(4096), 60_925_953),
        (TAN2D(), glove(1024), 59_353_089),
        # The released model also holds 8,704 text-position parameters that it never uses.
        (MomentDETR(), Inputs(2816, 3, 512, query_features=True), 4_823_305 - 8_704),
        (MomentDETR(), glove(1024), 4_306_273 - 8_704),
        (ClipSpan(), Inputs(1024 + 384, 3, 1024, query_features=True, speech_dim=384), 17_658_882),
    ],
)
def test_parameter_counts_are_the_released_models(architecture, inputs, count):
    assert Model(architecture, inputs).parameter_count() == count


def test_shuffle_adds_the_released_parameters():
    model = Model(QAVE(), glove(1024))
    Shuffle().adapt(model, None)
    assert model.parameter_count() == 13_847_233


@pytest.mark.parametrize("name", [*MODELS, "vslnet-transformer"])
def test_predictions_ignore_padding_and_the_rest_of_the_batch(feeder, name):
    torch.manual_seed(0)
    architecture = small(name) if name in MODELS else replace(small("vslnet"), predictor="transformer")
    model = Model(architecture, feeder.inputs).eval()
    batch = batch_of(feeder, architecture, range(24))
    assert not batch.word_mask.all() and (architecture.resampling == "fixed" or not batch.clip_mask.all())
    junk = replace(
        batch,
        clips=torch.where(batch.clip_mask[..., None], batch.clips, 9 * torch.randn_like(batch.clips)),
        words=torch.where(batch.word_mask, batch.words, 5),
    )
    with torch.no_grad():
        together = model(junk)
        spans, log_p = model.head.rank(together, 1)[0], model.head.distribution(together).log_p
        for i in range(0, 24, 3):
            alone = model(batch_of(feeder, architecture, [i]))
            p = model.head.distribution(alone).log_p[0].exp()
            torch.testing.assert_close(log_p[i, : len(p), : len(p)].exp(), p, atol=1e-6, rtol=1e-3)
            assert p.sum().item() == pytest.approx(1, abs=1e-4)
            assert torch.equal(model.head.rank(alone, 1)[0][0], spans[i])


@pytest.mark.parametrize("name", MODELS)
def test_each_model_fits_a_tiny_set(name, tmp_path):
    corpus = toy_corpus(noise=0.1)
    train = corpus.splits["train"][:12]
    if name == "viga":
        # It can only answer with windows of its own lengths, near the glance.
        start = np.minimum(train.fractions[:, 0, 0], 0.65)
        windows = (start[:, None] + [0, 0.35]) * train.duration_s[:, None]
        marks = np.column_stack([windows.mean(axis=1), np.full((12, 2), np.nan)])
        train = Annotations.of(train.video, train.duration_s, windows, train.query, marks_s=marks)
    corpus = replace(corpus, splits={"train": train, "val": train})
    schedule = replace(Profile.read(TINY).schedule(name, "generated"), epochs=20, batch_size=12)
    repeated = replace(corpus, splits={"train": Annotations.concat([train] * 12), "val": train})
    folder = RunFolder(tmp_path)
    folder.complete(Run(repeated, small(name), schedule), [], CPU)
    assert max(row["val R1@0.5"] for row in folder.curve()) > 90


def test_viga_learns_from_the_glance_and_never_the_boundaries(feeder):
    model, batch = Model(small("viga"), feeder.inputs).eval(), batch_of(feeder, small("viga"), range(8))
    loss = model.head.loss(model(batch), batch)
    hidden = replace(batch, windows=torch.full_like(batch.windows, torch.nan))
    assert model.head.loss(model(hidden), hidden) == loss
    moved = replace(batch, marks=1 - batch.marks)
    assert model.head.loss(model(moved), moved) != loss
    assert not list(model.head.parameters())


def test_viga_scores_max_pooled_windows_around_its_anchor(feeder):
    architecture = replace(small("viga"), length_bonus=0)
    model = Model(architecture, feeder.inputs).eval()
    output = model(batch_of(feeder, architecture, [0]))
    clips, anchor = output["clips"][0], output["log_guide"][0].argmax().item()
    sizes = {round(fraction * len(clips)) for fraction in architecture.length_fractions}
    windows = [(i, j) for i, j in grid_cells(len(clips)) if j - i in sizes and i <= anchor < j]
    scores = torch.stack([F.normalize(clips[i:j].amax(0), dim=0) @ output["sentence"][0] for i, j in windows])
    spans = model.head.distribution(output)
    assert spans.valid.sum() == len(windows)
    ours = torch.stack([spans.log_p[0, i, j - 1] for i, j in windows])
    torch.testing.assert_close(ours, (scores / architecture.temperature).log_softmax(0), atol=1e-4, rtol=0)


@given(st.integers(1, 5), st.integers(5, 12), st.integers(0, 999))
def test_matching_costs_what_scipys_does(windows, queries, seed):
    cost = np.random.default_rng(seed).integers(0, 6, (3, windows, queries)).astype(np.float32)
    for one, chosen in zip(cost, match(torch.tensor(cost)).tolist(), strict=True):
        assert len(set(chosen)) == windows
        assert one[range(windows), chosen].sum() == one[linear_sum_assignment(one)].sum()


def test_moment_detr_loss_worked_by_hand(feeder):
    architecture = replace(small("moment-detr"), queries=5, saliency_weight=0)
    batch = replace(
        batch_of(feeder, architecture, [0]),
        windows=torch.tensor([[[0.0, 0.2], [0.5, 0.9], [0, 0]]]),
        window_mask=torch.tensor([[True, True, False]]),
    )
    spans = [[0.7, 0.4], [0.4, 0.02], [0.2, 0.2], [0.4, 0.02], [0.4, 0.02]]  # centre and width
    output = {"centre_width": torch.tensor([[spans]]), "foreground": torch.zeros(1, 1, 5)}
    output |= {"mask": batch.clip_mask, "saliency": torch.zeros(batch.clip_mask.shape)}
    # One window is met exactly, and the other is off by 0.1 in its centre, at IoU 1/3.
    expected = (10 * 0.05 + 2 / 3) / 2 + 4 * np.log(2) * (2 + 3 * 0.1) / 5
    assert architecture.head().loss(output, batch).item() == pytest.approx(expected, rel=1e-5)


def test_moment_detr_saliency_worked_by_hand():
    batch = SimpleNamespace(
        windows=torch.tensor([[[0.0, 0.5]]] * 2),
        window_mask=torch.ones(2, 1, dtype=bool),
        marks=torch.tensor([[0.1, np.nan, np.nan], [0.1, 0.3, 0.1]]),
    )
    output = {"mask": torch.arange(5).expand(2, -1) < 4, "saliency": torch.tensor([[1, 0, 0, -1, 9.0]] * 2)}
    # Of four inside-outside pairs, one misses the margin, by 0.2. The rated pair misses it by 1.2.
    expected = np.mean([0.05 + 0.05, 0.05 + 1.2])
    assert small("moment-detr").head()._saliency_loss(output, batch).item() == pytest.approx(expected)


@pytest.mark.parametrize(("side", "dense", "depth", "kernel"), [(16, 16, 4, 5), (32, 8, 3, 3), (8, 16, 1, 3)])
def test_2d_tan_equals_convolving_the_whole_padded_map(side, dense, depth, kernel):
    settings = TAN2D(
        width=4, map_side=side, dense_lengths=dense, conv_layers=depth, kernel=kernel, band_rows=5
    )
    head, (start, stop) = settings.head(), torch.tensor(settings.candidate_cells()).T
    cells = torch.randn(2, len(start), 4)
    for layer in head.layers:
        torch.nn.init.normal_(layer.convolution.bias)
    grid, live = torch.zeros(2, 4, side, side), torch.zeros(1, 1, side, side)
    grid[:, :, start, stop - 1], live[:, :, start, stop - 1] = cells.mT, 1
    grid, live = (F.pad(x, [depth * (kernel // 2)] * 4) for x in (grid, live))
    for layer in head.layers:
        count = F.conv2d(live, torch.ones(1, 1, kernel, kernel))
        live = (count > 0).float()
        grid = layer.convolution(grid).relu() * live / count.clamp(min=1)
    logits = head(Encoding.of(None, None, None, None, cells=cells))["logits"]
    torch.testing.assert_close(logits[:, start, stop - 1], head.score(grid[:, :, start, stop - 1].mT)[..., 0])


def test_2d_tan_cells_are_maxima_over_their_clips(feeder):
    settings = replace(small("2d-tan"), max_clips=32, map_side=32, dense_lengths=8)
    encoder, batch = settings.encoder(feeder.inputs), batch_of(feeder, settings, [0])
    pooled = []
    encoder.of_cell.register_forward_hook(lambda _, args, out: pooled.append(args[0][0]))
    encoder(batch)
    clips = encoder.video(F.normalize(batch.clips[0], dim=-1)).relu()
    torch.testing.assert_close(
        pooled[0], torch.stack([clips[i:j].amax(0) for i, j in settings.candidate_cells()])
    )


def test_candidate_sets():
    assert len(TAN2D(width=4).head().candidates()) == 136
    assert len(TAN2D(width=4, map_side=64).head().candidates()) == 1104
    assert len(ViGA().head().candidates()) == 679
    assert len(VSLNet().head().candidates()) == 8256


def test_the_span_decoder_trains_on_the_distribution_that_it_ranks(feeder):
    settings = replace(small("span-transformer"), relevance_weight=0, decoder_layers=2)
    model, batch = Model(settings, feeder.inputs), batch_of(feeder, settings, range(6))
    output = model(batch)
    first, last = boundary_clips(batch.windows, batch.clip_mask)
    p = model.head.distribution(output).log_p
    torch.testing.assert_close(
        model.head.loss(output, batch), -p[range(6), first[:, 0], last[:, 0]].mean() / 2
    )
    assert not torch.allclose(p[0, 0, 5:9].log_softmax(0), p[0, 3, 5:9].log_softmax(0), atol=1e-4)


@given(st.integers(1, 20), st.floats(0, 0.99), st.floats(0.01, 1))
def test_the_label_is_the_pair_with_the_highest_iou(clips, start, length):
    span = [start, min(1, start + length)]
    first, last = boundary_clips(torch.tensor([[span]]), torch.arange(25)[None] < clips)
    best = iou(grid_cells(clips) / clips, span).max()
    assert iou([first.item() / clips, (last.item() + 1) / clips], span) == pytest.approx(best, abs=1e-4)


@given(st.integers(1, 9), st.integers(0, 999))
def test_suppression_matches_a_plain_loop(clips, seed):
    scores, mask = np.random.default_rng(seed).random((10, 10)), torch.arange(10)[None] < clips
    kept = []
    for cell in sorted(grid_cells(clips).tolist(), key=lambda cell: -scores[cell[0], cell[1] - 1]):
        if all(iou(cell, other) <= 0.5 for other in kept):
            kept.append(cell)
    spans, _ = best_spans(torch.tensor(scores)[None], every_span(mask), mask, 5, 0.5)
    np.testing.assert_allclose(spans[0] * clips, (kept + [[np.nan] * 2] * 5)[:5], atol=1e-5)


def test_recurrent_layers_equal_packed_ones():
    ours, packed = (
        BiRecurrent(torch.nn.LSTM, 3, 8, 1, 0),
        torch.nn.LSTM(3, 4, bidirectional=True, batch_first=True),
    )
    reverse = {f"{name}_reverse": value for name, value in ours.backward[0].state_dict().items()}
    packed.load_state_dict(ours.onward[0].state_dict() | reverse)
    x, lengths, rnn = torch.randn(2, 6, 3), torch.tensor([6, 2]), torch.nn.utils.rnn
    mask = torch.arange(6) < lengths[:, None]
    expected, _ = rnn.pad_packed_sequence(packed(rnn.pack_padded_sequence(x, lengths, True))[0], True)
    torch.testing.assert_close(ours(x, mask)[mask], expected[mask])


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.2)(torch.ones(50_001, 4))
    assert (dropped == 0).float().mean(dim=0).tolist() == pytest.approx([0.2] * 4, abs=0.01)
    assert dropped.unique().tolist() == [0, 1.25]
