import numpy as np
import pytest
from scipy.stats import entropy, gaussian_kde

from vmrlib.bias.density import density, summed_iou
from vmrlib.bias.ratio import BiasRatio, bias_ratio
from vmrlib.bias.released import full_covariance_heights, released_bias_ratio, strided_windows
from vmrlib.data.catalog import load_dataset
from vmrlib.errors import VmrlibError
from vmrlib.spans import VIGA_ACTIVITYNET_LENGTHS, candidate_sets, grid_spans, iou


def random_spans(seed, count):
    return np.sort(np.random.default_rng(seed).beta(0.7, 1.5, (count, 2)), axis=1)


def direct_density(spans, weights, steps, scale=1.0):
    """Eq. 1 and 2 as printed: one two-dimensional kernel for each pair of a grid point and a span."""
    variances = np.diag(np.cov(spans.T, aweights=weights, ddof=0))
    h = scale * len(spans) ** (-1 / 6) * np.sqrt(variances.mean())
    heights = []
    for i in range(steps):
        for j in range(i + 1, steps + 1):
            distances = (spans[:, 0] - i / steps) ** 2 + (spans[:, 1] - j / steps) ** 2
            kernels = np.exp(-distances / (2 * h**2)) / (2 * np.pi * h**2)
            heights.append(max(weights @ kernels / weights.sum(), 1e-10))
    return np.array(heights) / sum(heights)


@pytest.mark.parametrize(
    ("count", "steps", "scale"), [(3, 8, 1), (40, 128, 0.2), (1500, 32, 1), (700, 20, 3)]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_both_forms_of_the_density_equal_the_direct_double_sum(count, steps, scale, weighted):
    spans = random_spans(count, count)
    weights = np.random.default_rng(1).uniform(1, 50, count) if weighted else np.ones(count)
    fast, plain = (
        density(spans, weights if weighted else None, steps=steps, bandwidth_scale=scale, plain=plain)
        for plain in (False, True)
    )
    np.testing.assert_allclose(plain, direct_density(spans, weights, steps, scale), rtol=1e-10)
    np.testing.assert_allclose(fast, plain, rtol=2e-4)


@pytest.mark.parametrize("count", [1, 5])
def test_identical_spans_give_one_peak(count):
    found = density(np.tile([0.25, 0.5], (count, 1)))
    assert found.sum() == pytest.approx(1) and found.min() > 0
    assert grid_spans()[found.argmax()].tolist() == [0.25, 0.5]


@pytest.mark.parametrize(
    ("spans", "weights"), [(np.empty((0, 2)), None), ([[0, np.nan]], None), ([[0, 1]], np.zeros(1))]
)
def test_density_of_nothing_is_an_error(spans, weights):
    with pytest.raises(VmrlibError, match="at least one span"):
        density(np.array(spans), weights)


@pytest.mark.parametrize("plain", [False, True])
def test_summed_iou_by_hand(plain):
    others = np.array([[0, 0.5], [0.25, 0.75], [0.5, 1], [0.1, 0.2], [0, 1], [0.4, 0.3], [np.nan, np.nan]])
    found = summed_iou(np.array([[0, 0.5], [0.3, 0.3], [np.nan, 1]]), others, plain=plain)
    np.testing.assert_allclose(found, [1 + 1 / 3 + 0 + 0.2 + 0.5, 0, 0], rtol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_summed_iou_equals_the_pairwise_sum_on_and_off_a_grid(seed):
    loose = np.random.default_rng(seed).uniform(-0.2, 1.2, (300, 2))
    for spans in (grid_spans(12), random_spans(seed, 400), loose.round(1)):
        for others in (grid_spans(6), loose, loose.round(1), loose[:0]):
            np.testing.assert_allclose(
                summed_iou(spans, others), summed_iou(spans, others, plain=True), rtol=1e-5
            )


def test_ratio_by_hand():
    ratio = BiasRatio.of_densities(np.array([0.5, 0.5]), np.array([0.5, 0.5]), np.array([0.1, 0.9]))
    model_bias = 100 / (1 + np.log(5 / 3))
    assert ratio.as_dict() == pytest.approx(
        {"data_bias": 100, "model_bias": model_bias, "bias_ratio": 50 + model_bias / 2}
    )


def test_ratio_equals_the_equations_computed_directly():
    train, test, candidates = random_spans(0, 200), 1 - random_spans(1, 90)[:, ::-1], grid_spans(10)
    g_train, g_test = (direct_density(spans, np.ones(len(spans)), 24) for spans in (train, test))
    g_candidates = direct_density(candidates, iou(candidates[:, None], candidates).sum(axis=1), 24)
    ratio = bias_ratio(train, test, candidates, steps=24)
    assert ratio.data_bias == pytest.approx(100 / (1 + entropy(g_test, g_train)), abs=1e-3)
    assert ratio.model_bias == pytest.approx(100 / (1 + entropy(g_test, g_candidates)), abs=1e-3)


@pytest.mark.parametrize("weights", [None, np.arange(1.0, 61)])
def test_the_released_kernel_is_scipys(weights):
    spans = np.rint(random_spans(0, 60) * 128) / 128
    expected = gaussian_kde(spans.T, weights=weights)(np.indices((129, 129)).reshape(2, -1) / 128)
    np.testing.assert_allclose(full_covariance_heights(spans, weights).ravel(), expected, atol=1e-9)


def test_strided_windows_by_hand():
    assert (strided_windows([0.5], steps=4) * 4).tolist() == [[0, 2], [1, 3]]


@pytest.mark.parametrize(
    ("name", "data_bias", "expected"),
    [
        ("charades-sta", 98.92, {"all": (59.70, 79.31), "viga-charades": (83.33, 91.12)}),
        ("charades-cd", 70.66, {"all": (73.37, 72.01), "viga-charades": (88.77, 79.71)}),
        ("activitynet", 92.65, {"all": (62.24, 77.45), "viga-activitynet": (70.46, 81.56)}),
        ("activitynet-cd", 74.84, {"all": (53.12, 63.98), "viga-activitynet": (68.74, 71.79)}),
        ("qvhighlights", 99.43, {"all": (48.86, 74.14)}),
        ("hirest", 95.29, {"all": (80.93, 88.11)}),
    ],
)
def test_real_bias_ratios(real_data, name, data_bias, expected):
    data = load_dataset(name)
    for candidates, rest in expected.items():
        ratio = bias_ratio(data.train.moments, data.test.moments, candidate_sets()[candidates])
        assert list(ratio.as_dict().values()) == pytest.approx([data_bias, *rest], abs=0.1)


@pytest.mark.parametrize(
    ("name", "expected"), [("activitynet", (92.8, 78.5)), ("activitynet-cd", (80.7, 77.8))]
)
def test_the_cap_raises_vigas_ratio_on_activitynet(real_data, name, expected):
    data, windows = load_dataset(name), strided_windows(VIGA_ACTIVITYNET_LENGTHS)
    found = [released_bias_ratio(data.train.moments, data.test.moments, windows, cap) for cap in (1, np.inf)]
    assert [ratio.bias_ratio for ratio in found] == pytest.approx(expected, abs=1)
