"""ReDis by rotation, and what both forms of ReDis owe to a query's windows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import time_map

from vmrlib.edits.redis import relocate, warp, warp_targets
from vmrlib.spans import grid_spans

UNIFORM = np.ones(len(grid_spans()))
NO = np.array([False])
draws = st.floats(0, 1, exclude_max=True).map(lambda draw: np.array([draw]))


def only(*spans):
    return sum(weight * (grid_spans() == span).all(axis=1) for span, weight in spans).astype(float)


def test_a_relocation_worked_by_hand():
    after = relocate(time_map([8], [(1, 3)], [1.5]), only(((5 / 8, 7 / 8), 1)), NO, np.array([0.5]))
    assert (after.rows[0] - 1000).tolist() == [4, 5, 6, 7, 0, 1, 2, 3]
    assert (after.windows * 8).tolist() == [[[5, 7]]] and after.marks[0, 0] * 8 == 5.5


def test_places_follow_the_density_at_the_moments_own_length():
    density = only(((0, 0.25), 1), ((0.75, 1), 3), ((0.25, 0.75), 100))
    after = relocate(
        time_map([8] * 400, [(2, 4)] * 400), density, NO.repeat(400), (np.arange(400) + 0.5) / 400
    )
    assert np.bincount(after.moment[:, 0]).tolist() == [100, 0, 0, 0, 0, 0, 300]


@settings(max_examples=300)
@given(st.data(), st.integers(1, 20), draws, st.booleans())
def test_a_relocated_video_plays_every_clip_once_and_every_window_whole(data, clips, draw, whole):
    thirds = st.lists(st.integers(0, 3 * clips), min_size=2, max_size=2, unique=True).map(sorted)
    windows = np.array(data.draw(st.lists(thirds, min_size=1, max_size=3))) / 3
    before = time_map([clips], windows, [windows[0].mean()])
    after = relocate(before, UNIFORM, np.array([whole]), draw)
    played = after.rows[0] - 1000
    assert (played == np.roll(np.arange(clips), 0 if whole else played.argmin())).all()
    for (start, end), moved in zip(windows, after.windows[0] * clips, strict=True):
        delay = round(moved[0] - start)
        assert moved == pytest.approx([start + delay, end + delay])
        kept = np.arange(int(start), int(np.ceil(end)))
        assert (played[kept + delay] == kept).all()
    assert after.marks[0, 0] == pytest.approx(after.windows[0, 0].mean())


@pytest.mark.parametrize(("glance", "span", "lands"), [(2, (0, 0.25), 0), (4, (0.75, 1), 1)])
def test_a_glance_on_the_cut_stays_with_its_moment(glance, span, lands):
    after = relocate(time_map([8], [(2, 4)], [glance]), only((span, 1)), NO, np.array([0.5]))
    assert after.marks[0, 0] == lands


def test_windows_at_both_ends_still_move():
    after = relocate(time_map([8], [[(0, 2), (6, 8)]]), only(((0.5, 0.75), 1)), NO, np.array([0.1]))
    assert (after.windows * 8).tolist() == [[[4, 6], [2, 4]]]


@pytest.mark.parametrize("first", [(2, 6), (0, 6)])
def test_a_warp_neither_loses_nor_breaks_a_window(first):
    windows = [first, (12, 18), (20, 21), (26, 27)]
    before, draw = time_map([30] * 500, [windows] * 500), np.random.default_rng(0).random(500)
    after = warp(before, warp_targets(before, UNIFORM, draw))
    assert after.windows.shape == (500, 4, 2) and (after.rows != before.rows).any(axis=1).mean() > 0.98
    for clips, moved in zip(after.rows % 1000, np.rint(after.windows * 30).astype(int), strict=True):
        for (start, stop), (new_start, new_stop) in zip(windows, moved, strict=True):
            assert np.flatnonzero((start <= clips) & (clips < stop)).tolist() == [*range(new_start, new_stop)]


def test_a_warp_that_would_lose_a_window_is_not_made():
    before = time_map([30], [[(2, 6), (20, 21)]])
    after = warp(before, np.array([[0.0, 1.0]]))
    assert (after.rows == before.rows).all() and (after.windows == before.windows).all()
