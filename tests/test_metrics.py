from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from vmrlib import metrics
from vmrlib.data.parsing import padded

SPAN = st.builds(lambda start, length: (start, start + length), st.integers(0, 6), st.integers(1, 8))
QUERIES = st.lists(
    st.tuples(st.lists(SPAN, max_size=12), st.lists(SPAN, min_size=1, max_size=4)), min_size=1, max_size=4
)


def one(predicted_s, truth_s, duration_s=100, confidence=None, **options):
    confidence = confidence and [confidence]
    scores = metrics.per_query([predicted_s], [truth_s], [duration_s], confidence, **options)
    return {name: values[0] for name, values in scores.items()}


def test_one_span_worked_by_hand():
    discount = 100 * (1 - 2 / 50) * (1 - 5 / 50)
    assert one([12, 25], [10, 20], 50) == pytest.approx(
        {"R1@0.3": 100, "R1@0.5": 100, "R1@0.7": 0, "mIoU": 100 * 8 / 15}
        | {"dR1@0.3": discount, "dR1@0.5": discount, "dR1@0.7": 0}
    )


def test_ties_and_clipping_follow_the_options():
    assert [one([0.1, 0.3], [0.1, 0.5], strict=strict)["R1@0.5"] for strict in (False, True)] == [100, 0]
    assert [one([5, 10], [5, 25], 10, clip_truth=clip)["mIoU"] for clip in (True, False)] == [100, 25]


@pytest.mark.parametrize("span", [[20, 10], [15, 15], [np.nan, np.nan]])
def test_an_empty_reversed_or_absent_prediction_is_a_miss(span):
    assert set(one(span, [10, 20], confidence=[1.0]).values()) == {0}


def test_recall_uses_the_listed_order_and_map_the_confidence():
    scores = one([[50, 60], [10, 20]], [10, 20], confidence=[0.1, 0.9])
    assert (scores["R1@0.5"], scores["R5@0.5"], scores["mAP"]) == (0, 100, 100)
    assert one([[50, 60], [10, 20]], [10, 20], confidence=[0.5, 0.5])["mAP"] == 50
    assert one([[50, 60]] * 5 + [[10, 20]], [10, 20])["R5@0.5"] == 0


def test_the_discount_is_measured_from_the_best_matching_window():
    assert one([50, 58], [[0, 10], [50, 60]])["dR1@0.7"] == pytest.approx(98)


def test_map_finds_each_window_once_and_buckets_drop_the_others():
    scores = one([[0, 10], [0, 10], [40, 70]], [[0, 10], [40, 70]], length_buckets=True)
    assert scores["mAP"] == pytest.approx(100 * (1 + 2 / 3) / 2)
    assert_allclose([scores[f"mAP-{name}"] for name in ("short", "middle", "long")], [100, 100 / 3, np.nan])


def slow_average_precision(predicted, truth, threshold):
    left, hits = [set(range(*window)) for window in truth], []
    for seconds in (set(range(*span)) for span in predicted[:10]):
        overlaps = [Fraction(len(seconds & window), len(seconds | window)) for window in left]
        hits.append(max(overlaps, default=0) >= threshold)
        if hits[-1]:
            del left[overlaps.index(max(overlaps))]
    precisions = [sum(hits[:rank]) / rank for rank in range(1, len(hits) + 1)]
    return sum(max(precisions[rank:]) for rank, hit in enumerate(hits) if hit) / len(truth)


def scored(queries, scale=1.0):
    predicted, truth = (scale * padded(column, 2) for column in zip(*queries, strict=True))
    return metrics.per_query(predicted, truth, [14 * scale] * len(truth), np.zeros(predicted.shape[:2]))


@given(QUERIES)
def test_map_equals_its_definition_in_exact_arithmetic(queries):
    expected = [[slow_average_precision(*q, Fraction(t, 20)) for t in range(10, 20)] for q in queries]
    assert_allclose(scored(queries)["mAP"], 100 * np.mean(expected, axis=1))


@given(QUERIES)
def test_scores_are_ordered_and_ignore_padding_and_the_unit_of_time(queries):
    scores, alone, rescaled = scored(queries), scored(queries[:1]), scored(queries, scale=0.1)
    for low, high in [("dR1@0.5", "R1@0.5"), ("R1@0.7", "R1@0.5"), ("R1@0.5", "R5@0.5")]:
        assert (scores[low] <= scores[high]).all()
    for name in scores:
        assert alone[name][0] == pytest.approx(scores[name][0])
    for name in ("R1@0.3", "R1@0.5", "R5@0.7", "mIoU"):
        assert_allclose(rescaled[name], scores[name])


def test_blocks_do_not_change_the_scores(monkeypatch):
    queries = [([(0, end), (1, 9)], [(0, 8)]) for end in range(1, 12)]
    whole = scored(queries)
    monkeypatch.setattr(metrics, "_BLOCK_CELLS", 6)
    for name, values in scored(queries).items():
        assert_array_equal(values, whole[name])


def test_rows_that_do_not_line_up_are_refused():
    with pytest.raises(ValueError, match="shape"):
        metrics.per_query([[0, 1]], [[0, 1], [0, 2]], [5, 5])
    with pytest.raises(ValueError, match="a video for each"):
        metrics.interval([1, 2], ["a"])


def test_the_interval_matches_the_standard_error_of_videos_not_queries():
    values, videos = np.random.default_rng(0).normal(50, 10, 2000), np.arange(2000)
    low, high = metrics.interval(values, videos)
    assert low < values.mean() < high
    assert high - low == pytest.approx(2 * 1.96 * values.std() / np.sqrt(2000), rel=0.1)
    assert metrics.interval(values.repeat(5), videos.repeat(5)) == pytest.approx((low, high))
    assert metrics.interval(values[::-1], videos[::-1]) == pytest.approx((low, high))
    assert metrics.interval(values, videos, seed=1) != (low, high)


def test_columns_share_their_draws_and_leave_out_nan():
    values, videos = np.arange(30.0), [f"v{row // 3}" for row in range(30)]
    sparse = np.where(values == 4, 7, np.nan)
    low, high = metrics.interval(np.column_stack([values, sparse, values * np.nan]), videos)
    assert (low[0], high[0]) == pytest.approx(metrics.interval(values, videos))
    assert_array_equal([low[1:], high[1:]], [[7, np.nan], [7, np.nan]])


@pytest.mark.parametrize(
    "span, share",
    [([0, 20], 50), ([12, 14], 100), ([15, 15], 100), ([25, 25], 0), ([14, 12], 0), ([29, 33], 75)],
)
def test_iop_is_the_share_of_the_answer_inside_its_best_window(span, share):
    assert metrics.per_query([span], [[[10, 20], [30, 40]]], [50], iop=True)["mIoP"][0] == share


def test_the_union_rule_agrees_with_counting_seconds():
    predicted, truth = np.random.default_rng(0).integers(0, 30, (2, 200, 3, 2))

    def covered(spans):
        return {second for start, end in spans for second in range(start, end)}

    pairs = zip(map(covered, predicted), map(covered, truth), strict=True)
    expected = [100 * len(a & b) / max(1, len(a | b)) for a, b in pairs]
    assert metrics.per_query(predicted, truth, [30] * 200, rule="union")["mIoU"] == pytest.approx(expected)
