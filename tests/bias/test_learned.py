from dataclasses import replace

import numpy as np
import pytest

from vmrlib.bias import blind
from vmrlib.bias.learned import ENDS, PRIOR_DISCOUNT, STARTS, Guess, learned_guesses, payoffs
from vmrlib.data.annotations import Annotations
from vmrlib.data.catalog import load_dataset
from vmrlib.data.generator import generate
from vmrlib.errors import VmrlibError
from vmrlib.metrics import HEADLINE_METRICS, per_query

NOTHING = [np.nan, np.nan]


def table(fractions, queries=None, duration_s=32.0, per_video=1):
    count = len(fractions)
    duration_s = np.broadcast_to(duration_s, count)
    windows_s = np.reshape(fractions, (count, -1, 2)) * duration_s[:, None, None]
    videos = [f"v{row // per_video}" for row in range(count)]
    return Annotations.of(videos, duration_s, windows_s, queries or ["a query"] * count)


def score(spans_s, test, metric="R1@0.5"):
    spans_s = spans_s[metric] if isinstance(spans_s, dict) else spans_s
    return per_query(spans_s, test.windows_s, test.duration_s)[metric].mean()


@pytest.fixture(scope="module")
def data():
    return generate(videos=200)


@pytest.fixture(scope="module")
def guesses(data):
    return learned_guesses(data.train, data.test)


def test_no_test_label_is_read_and_a_second_fit_agrees(data, guesses):
    hidden = replace(data.test, windows_s=np.full_like(data.test.windows_s, np.nan))
    np.testing.assert_equal(learned_guesses(data.train, hidden), guesses)


def test_learned_answers_a_query_alike_in_any_order_or_company(data, guesses):
    rows = np.random.default_rng(0).permutation(len(data.test))[:37]
    regrouped = replace(data.test[rows], video=np.full(len(rows), "one", dtype=object))
    found = learned_guesses(data.train, regrouped)["learned"]
    np.testing.assert_equal(found, {metric: guesses["learned"][metric][rows] for metric in HEADLINE_METRICS})


def test_the_duration_is_read():
    long = np.arange(300) % 2 == 1
    rows = table(np.where(long[:, None], [0.7, 0.9], [0, 0.3]), duration_s=np.where(long, 40.0, 25.0))
    assert score(learned_guesses(rows[:200], rows[200:])["learned"], rows[200:]) == 100


@pytest.mark.parametrize("count", [3, 30])
def test_only_ordered_knows_the_place_and_a_dirty_row_keeps_its_place(count):
    third = np.arange(100 * count) % count * 3 // count
    rows = table(np.column_stack([third, third + 1]) / 3, per_video=count)
    train, test = rows[: 90 * count], rows[90 * count :]
    train.windows_s[:: 2 * count] = 5
    found = learned_guesses(train, test)
    assert score(found["ordered"], test) > 90 and score(found["learned"], test) < 70


def test_each_metric_gets_its_own_span():
    rows = table([[0, 0.35]] * 20 + [[0.65, 1]] * 15)
    found = learned_guesses(rows, rows)["learned"]
    assert score(found, rows, "R1@0.3") == 100  # only a span over both moments does that
    assert score(found, rows, "R1@0.7") == pytest.approx(100 * 20 / 35)


def test_payoffs_by_hand_count_a_querys_best_window():
    rows = table([[[0, 0.25], [0.5, 1]], [[0, 0.25], NOTHING], [[0.9, 0.1], NOTHING]])
    found = payoffs(rows, np.array([[0, 0.5], [0.5, 1]]))
    (point,) = np.flatnonzero((STARTS == 0) & (ENDS == 4))
    # Half of the first query is at this point, and all of the second.
    np.testing.assert_allclose(found["R1@0.5"][point], [1, 1 / 3])
    np.testing.assert_allclose(found["R1@0.7"][point], [0, 1 / 3])
    np.testing.assert_allclose(found["mIoU"][point], [0.5, 1 / 3])


def test_the_gradients_equal_finite_differences(data):
    guess, rng = Guess(data.train[:50]), np.random.default_rng(0)
    guess.first, guess.second = guess.first.astype(float), guess.second.astype(float)
    x, y = guess._inputs(data.test, slice(5)), rng.dirichlet(np.ones(len(STARTS)), 5)

    class KeepsEveryUnit:
        def integers(self, _, size, dtype):
            return np.ones(size, dtype)

    def loss():
        logits = guess.log_prior + 2 * (guess._evidence(x) + PRIOR_DISCOUNT * guess.log_prior)
        return -(y * (logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))).sum()

    gradients = guess._gradients(x, y, KeepsEveryUnit())
    for weights, gradient in zip((guess.first, guess.second), gradients, strict=True):
        step, before = 1e-7 * rng.standard_normal(weights.shape), loss()
        weights += step
        assert loss() - before == pytest.approx((step * gradient).sum(), rel=1e-3)
        weights -= step


@pytest.mark.parametrize("bias", [0, 0.8])
def test_learned_keeps_up_with_the_better_of_prior_and_text(bias):
    data = generate(videos=1200, bias=bias)
    train, test = data.train[:600], data.train[600:]
    best = max(score(guess(train, test), test) for guess in (blind.prior, blind.text))
    assert score(learned_guesses(train, test)["learned"], test) > best - 2


def test_validation_data_decides_how_far_the_words_are_trusted():
    train = table([[0, 0.25], [0.75, 1]] * 50, ["开门", "关灯"] * 50)
    swapped = replace(train, query=train.query[::-1])
    assert Guess(train, train).trust > 1 and Guess(train, swapped).trust == 0
    assert score(learned_guesses(train, train)["learned"], train) == 100


@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.parametrize("query", ["", "?", "one word"])
def test_tiny_data_on_one_video(count, query):
    train = table([[0.5, 0.75]] * count, [query] * count, per_video=count)
    test = table([[0.5, 0.75]], ["words never seen"], duration_s=1e6)
    for guess in learned_guesses(train, test, val=table([[0.4, 0.4]])).values():
        assert [score(guess, test, metric) for metric in HEADLINE_METRICS] == pytest.approx([100] * 4)


def test_no_test_queries_get_no_answers(data):
    assert learned_guesses(data.train[:9], data.test[:0])["ordered"]["mIoU"].shape == (0, 2)


def test_training_moments_must_exist():
    with pytest.raises(VmrlibError, match="No training query"):
        learned_guesses(table([[0.5, 0.5]]), table([[0, 1]]))


@pytest.mark.parametrize(("name", "ordered"), [("charades-sta", 38), ("activitynet", 60)])
def test_learned_beats_text_on_real_benchmarks(real_data, name, ordered):
    data = load_dataset(name)
    found, text = learned_guesses(data.train, data.test), blind.text(data.train, data.test)
    assert all(score(found["learned"], data.test, m) > score(text, data.test, m) for m in HEADLINE_METRICS)
    assert score(found["ordered"], data.test) >= ordered
