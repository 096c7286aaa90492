import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import time_map

from vmrlib.edits.length import diversify
from vmrlib.edits.redis import prediction_density, relabel, reverse_density, sample_spans, warp
from vmrlib.edits.shuffle import shuffle
from vmrlib.models.batch import gather_clips
from vmrlib.spans import grid_spans, iou

draws = st.floats(0, 1, exclude_max=True)


@st.composite
def videos(draw):
    """A length, and a moment whose ends are rarely whole clips and often the video's own ends."""
    length = draw(st.integers(1, 50))
    start = draw(st.just(0) | st.integers(0, 7 * length - 1))
    stop = draw(st.just(7 * length) | st.integers(start + 1, 7 * length))
    return length, (start / 7, stop / 7)


def batches():
    return st.lists(videos(), min_size=1, max_size=4).map(lambda rows: time_map(*zip(*rows, strict=True)))


def moment_rows(videos, i):
    """Worked apart from the library: the rows whose centres lie in the moment, or the one at its middle."""
    start, stop = videos.windows[i, 0] * videos.lengths[i]
    clips = [t for t in range(videos.lengths[i]) if start < t + 0.5 < stop] or [int((start + stop) / 2)]
    return videos.rows[i, clips].tolist()


@settings(max_examples=400)
@given(batches(), st.lists(draws, min_size=4, max_size=4))
def test_after_a_warp_the_new_span_holds_the_moment_in_order_and_nothing_else_does(before, uniforms):
    spans = sample_spans(np.ones(len(grid_spans())), np.array(uniforms[: len(before.lengths)]))
    after = warp(before, spans)
    assert (after.lengths == before.lengths).all()
    for i, length in enumerate(before.lengths):
        moment, rows = moment_rows(before, i), after.rows[i, :length].tolist()
        if len(moment) == length:
            assert rows == moment and (after.windows[i, 0] == before.windows[i, 0]).all()
            continue
        start, stop = np.rint(after.windows[i, 0] * length).astype(int)
        inside, outside = rows[start:stop], rows[:start] + rows[stop:]
        assert inside and inside == sorted(inside) and set(inside) <= set(moment)
        assert set(outside) <= set(before.rows[i, :length]) - set(moment)
        assert np.abs(after.windows[i, 0] - spans[i]).max() <= 1 / length
        assert start < after.marks[i, 0] * length < stop
        assert not after.rows[i, length:].any()


def test_a_warp_worked_by_hand():
    after = warp(time_map([8], [(2, 4)], glances=[3.5]), np.array([[0.5, 1.0]]))
    assert (after.rows[0] - 1000).tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert after.windows.tolist() == [[[0.5, 1.0]]]
    assert after.marks[0, 0] == 7.5 / 8


def test_a_glance_keeps_its_place_in_a_stretched_moment():
    before = time_map([30] * 3, [(10, 12)] * 3, glances=[10.1, 10.9, 11.9])
    after = warp(before, np.array([[0.1, 0.9]] * 3))
    assert after.marks[:, 0] * 30 == pytest.approx([4.2, 13.8, 25.8], abs=0.5)


def test_an_empty_piece_is_filled_from_the_other_side():
    after = warp(time_map([6], [(0, 2)]), np.array([[2 / 6, 4 / 6]]))
    assert (after.rows[0] - 1000).tolist() == [2, 3, 0, 1, 4, 5]


def test_a_warp_moves_every_window():
    after = warp(time_map([12], [[(0, 4), (8, 10)]]), np.array([[0, 8 / 12]]))
    assert (after.rows[0] - 1000).tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 5, 7, 9, 11]
    assert (after.windows[0] * 12).tolist() == [[0, 8], [10, 11]]


def test_cutting_at_the_generated_times_moves_only_the_label():
    before = time_map([8], [(0, 2)])
    after = relabel(before, np.array([[0.5, 1.0]]))
    assert (after.rows == before.rows).all() and after.windows.tolist() == [[[0.5, 1.0]]]


def test_the_prediction_density_is_the_papers_double_sum():
    predicted, cells = np.array([[0, 0.3], [0.1, 0.4], [0.6, 0.9]]), grid_spans()
    weights = iou(cells[:, None], predicted).sum(axis=1)
    mean = np.average(cells, axis=0, weights=weights)
    h = len(cells) ** (-1 / 6) * np.average((cells - mean) ** 2, axis=0, weights=weights).mean() ** 0.5
    probes = [5, 40, 3000, 7000]
    direct = np.exp(-((cells[probes, None] - cells) ** 2).sum(axis=2) / (2 * h * h)) @ weights
    ours = prediction_density(predicted)[probes]
    assert ours / ours[0] == pytest.approx(direct / direct[0], rel=1e-4)


def test_the_reverse_density_and_its_samples():
    assert reverse_density(np.array([0.5, 0.3, 0.2])) == pytest.approx([0, 0.4, 0.6])
    probabilities = np.zeros(len(grid_spans()))
    probabilities[[3, 500]] = 0.25, 0.75
    spans = sample_spans(probabilities, np.array([0, 0.24, 0.26, 1 - 1e-16]))
    assert (spans == grid_spans()[[3, 3, 500, 500]]).all()


@given(batches(), draws)
def test_shuffling_moves_the_moment_whole_and_keeps_the_rest_in_order(before, draw):
    after, moved = shuffle(before, np.full(len(before.lengths), draw))
    for i, length in enumerate(before.lengths):
        moment, rows = moment_rows(before, i), after.rows[i, :length].tolist()
        assert moment_rows(after, i) == moment
        assert [r for r in rows if r not in moment] == [r for r in before.rows[i, :length] if r not in moment]
        assert moved[i] == (rows != before.rows[i, :length].tolist())


def test_shuffling_reaches_every_position():
    after, _ = shuffle(time_map([6] * 4, [(1, 4)] * 4), np.array([0.1, 0.3, 0.6, 0.9]))
    assert after.moment[:, 0].tolist() == [0, 1, 2, 3]


@settings(max_examples=300)
@given(
    batches(),
    st.booleans(),
    st.none() | st.integers(1, 12),
    st.none() | st.integers(1, 12),
    st.integers(0, 99),
)
def test_shortening_and_lengthening_keep_the_moment_and_respect_beta(
    before, ordered, shorten, lengthen, seed
):
    order_words = np.full(len(before.lengths), ordered)
    after = diversify(before, order_words, shorten, lengthen, np.random.default_rng(seed))
    for i, length in enumerate(before.lengths):
        change, lead_in = after.lengths[i] - length, int(before.windows[i, 0, 0] * length + 1e-6)
        rows = before.rows[i, :length].tolist()
        assert after.rows[i, : after.lengths[i]].tolist() == [0] * change + rows[max(-change, 0) :]
        assert after.windows[i] * after.duration_s[i] == pytest.approx(before.windows[i] * length + change)
        assert after.marks[i, 0] * after.duration_s[i] == pytest.approx(before.marks[i, 0] * length + change)
        assert moment_rows(after, i) == moment_rows(before, i) or np.diff(before.windows[i, 0]) * length < 1
        if change < 0:
            assert not ordered and shorten <= -change <= lead_in
        elif change > 0:
            assert lengthen <= change <= lengthen + lead_in
        else:
            assert lengthen is None and (shorten is None or ordered or lead_in <= shorten)


def test_both_edits_are_used_and_beta_follows_the_clip_rate():
    before = time_map([30] * 400, [(20, 25)] * 400)
    before.duration_s[:] = 60  # two seconds a clip
    change = diversify(before, np.zeros(400, bool), 10, 10, np.random.default_rng(0)).lengths - 30
    assert set(change) == {*range(-20, -4), *range(5, 26)}
    assert 0.4 < (change < 0).mean() < 0.6


@pytest.mark.parametrize(
    ("rule", "long", "short"),
    [
        ("mean", [0.5, 2.5, 4.5, 6.5], [0, 1, -1000, -1000]),
        ("middle", [1, 3, 5, 7], [0, 1, -1000, -1000]),
        ("fixed", [0.5, 2.5, 4.5, 6.5], [0, 0, 1, 1]),
    ],
)
def test_length_rules(rule, long, short):
    clips, mask = gather_clips(torch.arange(3000.0)[:, None], time_map([8, 2], [(0, 1)] * 2), 4, rule)
    assert (clips[0, :, 0] - 1000).tolist() == long
    assert (clips[1, :, 0] - 2000).tolist() == [-2000 if value < 0 else value for value in short]
    assert mask[1].tolist() == [value >= 0 for value in short]


@given(st.integers(1, 300), st.integers(1, 40))
def test_averaging_uses_every_row_of_a_long_video(length, limit):
    table = torch.zeros(1000 + length, length)
    table[1000:] = torch.eye(length)
    clips, _ = gather_clips(table, time_map([length], [(0, 1)]), limit, "mean")
    assert ((clips[0] > 0).sum(dim=0) == 1).all() and len(clips[0]) == min(length, limit)
