from dataclasses import replace

import numpy as np
import pytest

from vmrlib.bias import blind
from vmrlib.data.annotations import Annotations
from vmrlib.data.catalog import load_dataset
from vmrlib.data.generator import generate
from vmrlib.errors import VmrlibError
from vmrlib.spans import iou


def table(windows_s, queries=None, duration_s=32.0):
    count = len(windows_s)
    videos = [f"v{row}" for row in range(count)]
    return Annotations.of(videos, np.full(count, duration_s), windows_s, queries or ["a query"] * count)


def recall(spans_s, test):
    truth_s = test.fractions * test.duration_s[:, None, None]
    return 100 * np.mean(iou(spans_s[:, None], truth_s).max(axis=1) >= 0.5 - 1e-9)


def test_hits_count_ties_any_window_and_clipped_truth():
    nothing = [np.nan, np.nan]
    queries = table([[[0, 8], nothing], [[0, 1], [16, 32]], [[24, 90], nothing], [[9, 3], nothing]])
    found = blind.hits(queries, np.array([[0, 0.5], [0.5, 1]]))
    assert found.tolist() == [[True, False], [False, True], [False, True], [False, False]]


def test_prior_follows_training_and_the_oracle_follows_the_test_split():
    train, test = table([[0, 4], [0, 4], [20, 30]]), table([[40, 60], [42, 60], [0, 8]], duration_s=64.0)
    answers = blind.blind_predictions(train, test)
    assert answers["whole_video"].tolist() == [[0, 64]] * 3
    assert recall(answers["prior"], test) == pytest.approx(100 / 3)
    assert recall(answers["best_fixed_span"], test) == pytest.approx(200 / 3)


def test_text_equals_ridge_regression_solved_directly():
    data = generate(videos=120)
    train_terms, test_terms = ([set(blind._terms(q)) for q in part.query] for part in (data.train, data.test))
    vocabulary = sorted(set().union(*train_terms))
    x, x_test = (
        np.array([[1.0] + [term in terms for term in vocabulary] for terms in part])
        for part in (train_terms, test_terms)
    )
    penalty = np.diag([0.0] + [10.0] * len(vocabulary))
    y = iou(data.train.fractions, blind.ANSWERS) >= 0.5 - 1e-9
    weights = np.linalg.lstsq(np.vstack([x, penalty]), np.pad(y, ((0, len(penalty)), (0, 0))))[0]
    scores = x_test @ weights
    chosen = blind.text(data.train, data.test) / data.test.duration_s[:, None]
    is_chosen = np.isclose(chosen[:, None], blind.ANSWERS).all(axis=2)
    np.testing.assert_allclose(scores[is_chosen], scores.max(axis=1))


def test_text_tells_apart_queries_that_differ_only_in_word_order():
    train = table([[0, 8], [24, 32]] * 200, ["dog bites man", "man bites dog"] * 200)
    assert recall(blind.text(train, train[:2]), train[:2]) == 100


def test_only_the_oracle_reads_the_test_moments():
    data = generate(videos=100)
    moved = replace(data.test, windows_s=data.test.windows_s * 0.1)
    before, after = (blind.blind_predictions(data.train, test) for test in (data.test, moved))
    assert [name for name in before if not np.array_equal(before[name], after[name])] == [blind.ORACLE]


def test_queries_without_words_get_the_prior():
    train = table([[8, 16], [8, 16], [0, 2]], ["...", "", "?"])
    np.testing.assert_array_equal(blind.text(train, train), blind.prior(train, train))


def test_training_moments_must_exist():
    with pytest.raises(VmrlibError, match="No training query"):
        blind.text(table([[5, 5]]), table([[0, 8]]))


@pytest.mark.parametrize(("name", "least"), [("charades-sta", 38), ("activitynet", 44)])
def test_text_on_real_benchmarks(real_data, name, least):
    data = load_dataset(name)
    assert recall(blind.text(data.train, data.test), data.test) >= least
