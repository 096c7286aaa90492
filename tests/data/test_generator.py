import numpy as np
import pytest

from vmrlib.bias.blind import prior, text
from vmrlib.data.generator import generate
from vmrlib.data.text import tokenize
from vmrlib.errors import VmrlibError
from vmrlib.spans import iou


@pytest.mark.parametrize(("videos", "bias", "seed"), [(4, 0, 0), (50, 1, 1), (301, 0.5, 2)])
def test_tables_are_clean_and_share_no_video(videos, bias, seed):
    data = generate(videos, bias, seed)
    assert (data.name, data.generated, list(data.splits)) == ("generated", True, ["train", "test"])
    assert len(set(data.train.video)) + len(set(data.test.video)) == videos
    for split in data.splits.values():
        np.testing.assert_array_equal(split.clean().windows_s, split.windows_s)
        assert set(np.unique(split.video, return_counts=True)[1]) <= {2, 3}
        assert len(set(zip(split.video, split.query, strict=True))) == len(split) == len(set(split.qid))
        assert (abs(split.duration_s - 30) <= 10).all()


def test_the_seed_decides_everything():
    first, again, other = (generate(40, seed=seed).train for seed in (0, 0, 1))
    assert list(first.query) == list(again.query) != list(other.query)
    np.testing.assert_array_equal(first.windows_s, again.windows_s)


def test_the_dial_sets_what_the_query_gives_away():
    gains = []
    for bias in (0, 0.5, 1):
        data = generate(bias=bias)
        truth_s = data.test.windows_s[:, 0]
        by_text, by_prior = (np.mean(iou(f(data.train, data.test), truth_s) >= 0.5) for f in (text, prior))
        gains.append(100 * (by_text - by_prior))
    assert abs(gains[0]) < 4 < gains[1] < gains[2] - 5


@pytest.mark.parametrize(("bias", "least", "most"), [(0, -0.05, 0.05), (1, 0.5, 1)])
def test_order_words_mark_late_moments_only_under_bias(bias, least, most):
    train = generate(4000, bias).train
    words = [set(tokenize(query)) for query in train.query]
    assert {"play", "lead", "then", "again"} <= set().union(*words)
    again, first = (
        train.moments[[word in found for found in words], 0].mean() for word in ("again", "first")
    )
    assert least < again - first < most


@pytest.mark.parametrize(("videos", "bias"), [(0, 0.5), (10, 1.5), (10, float("nan"))])
def test_bad_settings(videos, bias):
    with pytest.raises(VmrlibError, match="bias from 0 to 1"):
        generate(videos, bias)
