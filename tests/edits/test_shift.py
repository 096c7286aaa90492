from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from toys import CPU, time_map, toy_corpus

from vmrlib.data.annotations import Annotations
from vmrlib.data.features import FeatureTable
from vmrlib.edits.shift import shift, uniforms
from vmrlib.errors import VmrlibError
from vmrlib.runs.corpus import Samples
from vmrlib.runs.protocols import Shifted

NO = np.array([False])


def samples_of(videos, queries):
    table = FeatureTable.allocate(dict.fromkeys(videos), [10] * len(set(videos)), 1)
    return Samples("test", Annotations.of(videos, [10] * len(videos), [[0, 3]] * len(videos), queries), table)


def test_a_shift_worked_by_hand():
    # Six clips, of which the moment takes two, leave five places: a draw of 0.7 picks the fourth.
    moved = shift(time_map([4], [[0, 2]], [0.5]), np.array([[7, 0, 8]]), NO, np.array([0.7]))
    assert moved.rows.tolist() == [[1003, 7, 8, 1000, 1001, 1002]]
    assert moved.duration_s == [6]
    assert moved.windows * 6 == pytest.approx(np.array([[[3, 5]]]))
    assert moved.marks[0, 0] * 6 == pytest.approx(3.5)


@given(st.data(), st.integers(1, 20), st.integers(0, 30), st.floats(0, 1, exclude_max=True), st.booleans())
def test_every_window_keeps_its_clips_and_its_seconds(data, clips, extra, draw, whole):
    quarters = st.lists(st.integers(0, 4 * clips), min_size=2, max_size=2, unique=True).map(sorted)
    windows = np.array(data.draw(st.lists(quarters, min_size=1, max_size=3))) / 4
    footage = 1 + np.arange(extra)[None]
    moved = shift(time_map([clips], windows), footage, np.array([whole]), np.array([draw]))
    rows, delay = moved.rows[0], moved.windows[0] * moved.duration_s - windows
    assert sorted(rows) == [*footage[0], *range(1000, 1000 + clips)]
    assert delay == pytest.approx(np.full_like(delay, round(delay[0, 0])))
    kept = np.arange(clips) if whole else np.arange(int(windows.min()), int(np.ceil(windows.max())))
    assert (rows[kept + round(delay[0, 0])] == 1000 + kept).all()


def test_the_moment_starts_anywhere_with_equal_chance():
    draws = np.random.default_rng(0).random(2000)
    moved = shift(time_map([8] * 2000, [[0, 3]] * 2000), np.ones((2000, 4), int), NO, draws)
    counts = np.bincount(np.rint(moved.windows[:, 0, 0] * 12).astype(int))
    assert len(counts) == 10 and stats.chisquare(counts).pvalue > 0.01


def test_derived_numbers_are_uniform_and_unrelated():
    draws = np.linspace(0, 0.999, 5000)
    numbers = uniforms(draws, 4)
    assert stats.kstest(numbers.ravel(), "uniform").pvalue > 0.01
    assert np.abs(np.corrcoef(np.column_stack([draws, numbers]).T) - np.eye(5)).max() < 0.05


def test_a_shifted_video_is_distinct_whole_videos_whatever_its_batch():
    samples = toy_corpus(60).load(CPU).samples["train"]
    index = np.arange(len(samples))
    draws = np.random.default_rng(0).random(len(index))
    moved, counts = Shifted(3, 6).videos(samples, index, draws), set()
    for query in index:
        rows = moved.rows[query, : moved.lengths[query]]
        firsts, example = np.unique(samples.first_row, return_index=True)
        shown = np.isin(firsts, rows)
        assert len(set(rows)) == len(rows) == samples.lengths[example][shown].sum()
        counts.add(shown.sum())
        assert (Shifted(3, 6).videos(samples, index[[query]], draws[[query]]).rows[0] == rows).all()
    assert counts == {3, 4, 5, 6}


def test_footage_that_may_show_the_query_is_passed_over():
    queries = ["a person opens the door", "someone is opening doors", *(f"topic{n}" for n in range(6))]
    samples = samples_of(list("abcdefgh"), queries)
    moved = Shifted(3, 3).videos(samples, np.zeros(200, int), np.random.default_rng(0).random(200))
    assert [row in moved.rows for row in samples.first_row] == [True, False, *[True] * 6]


def test_an_order_word_keeps_the_video_in_order():
    samples = samples_of(["a", "a"], ["he sits down again", "he sits down"])
    moved = Shifted().videos(samples, np.arange(2), np.array([0.5, 0.5]))
    assert moved.rows.tolist() == [list(range(1, 11)), [7, 8, 9, 10, 1, 2, 3, 4, 5, 6]]


def test_impossible_counts_are_refused():
    with pytest.raises(VmrlibError, match="min_videos <= max_videos"):
        replace(Shifted(), min_videos=9, max_videos=2)


def shifted_first(samples, count=100):
    return Shifted(4, 4).videos(samples, np.zeros(count, int), np.random.default_rng(0).random(count))


def test_the_same_sentence_in_borrowed_footage_is_labelled_whole():
    samples = samples_of(list("abcd"), ["a goal", "A goal!", "a foul", "a goal"])
    moved = shifted_first(samples)
    goals = {first: list(range(first, first + 3)) for first in samples.first_row[[0, 1, 3]]}
    for rows, windows, length in zip(moved.rows, moved.windows, moved.lengths, strict=True):
        ranges = np.rint(windows[~np.isnan(windows[:, 0])] * length).astype(int)
        labelled = [rows[start:stop].tolist() for start, stop in ranges]
        assert labelled[0] == goals[samples.first_row[0]]
        assert sorted(labelled) == [goal for first, goal in goals.items() if first in rows]
    assert np.isfinite(moved.windows[:, 2]).mean() > 0.9


def test_footage_that_may_answer_in_other_words_is_never_used():
    queries = ["a goal", "a fine goal", "a goal", "the goals", "a foul"]
    samples = samples_of(list("abccd"), queries)
    moved = shifted_first(samples)
    assert [row in moved.rows for row in samples.first_row] == [True, False, False, False, True]
    assert moved.windows.shape[1] == 1


def test_blank_queries_do_not_answer_each_other():
    moved = shifted_first(samples_of(list("abcd"), [""] * 4))
    assert moved.windows.shape[1] == 1 and moved.lengths.max() == 40


def test_no_query_gets_more_windows_than_a_file_may_hold():
    windows = [[[start, start + 1] for start in range(0, 50, 2)]] * 4
    table = FeatureTable.allocate("abcd", [50] * 4, 1)
    moved = shifted_first(
        Samples("test", Annotations.of(list("abcd"), [50] * 4, windows, ["a goal"] * 4), table)
    )
    assert moved.windows.shape[1] == 50 and (moved.lengths == 100).all()
