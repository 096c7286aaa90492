from dataclasses import replace

import numpy as np
import pytest

from vmrlib.bias.ratio import bias_ratio
from vmrlib.bias.resplit import resplit
from vmrlib.data.annotations import Annotations, Dataset
from vmrlib.data.catalog import load_dataset
from vmrlib.data.generator import generate
from vmrlib.errors import VmrlibError
from vmrlib.spans import grid_spans


def dataset(windows_s):
    count = len(windows_s)
    rows = Annotations.of([f"v{row}" for row in range(count)], [100] * count, windows_s, ["a query"] * count)
    return Dataset("mine", "Mine", {"train": rows}, ("train",))


def contents(data):
    rows = Annotations.concat(list(data.splits.values()))
    return sorted(zip(rows.video, rows.query, rows.windows_s.tolist(), strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_every_query_lands_once_and_videos_stay_whole(seed):
    source = generate(videos=400, seed=seed)
    # Ids that restart in each file, as most readers give them.
    splits = {
        name: replace(split, qid=np.arange(len(split)).astype(str).astype(object))
        for name, split in source.splits.items()
    }
    data = resplit(replace(source, splits=splits), seed)
    assert (data.name, data.generated, data.test_splits) == (
        "generated-resplit",
        True,
        ("test_ood", "test_iid"),
    )
    assert contents(data) == contents(source)
    assert sum(len(set(split.video)) for split in data.splits.values()) == 400
    qids = [qid for split in data.splits.values() for qid in split.qid]
    assert len(set(qids)) == len(qids)
    shares = {name: len(split) / len(qids) for name, split in data.splits.items()}
    assert shares == pytest.approx({"train": 0.7, "val": 0.05, "test_iid": 0.05, "test_ood": 0.2}, abs=0.01)


def test_the_rare_fifth_is_the_ood_split():
    common = np.random.default_rng(0).normal([10, 30], 1, (80, 2))
    rare = np.linspace([40, 50], [70, 100], 20)
    data = resplit(dataset(np.vstack([common, rare])))
    np.testing.assert_array_equal(data.test.windows_s[:, 0], rare)


def test_long_moments_can_be_kept_out_of_the_ood_split():
    source = dataset(np.vstack([np.random.default_rng(0).normal([10, 30], 1, (90, 2)), [[0, 100]] * 2]))
    assert np.diff(resplit(source).test.moments).max() == 1
    assert np.diff(resplit(source, max_ood_length_fraction=0.5).test.moments).max() < 0.5


def test_ood_is_further_from_training_than_iid_is():
    data = resplit(generate())
    ood, iid = (
        bias_ratio(data.train.moments, data.splits[s].moments, grid_spans(8)) for s in data.test_splits
    )
    assert ood.data_bias + 10 < iid.data_bias


def test_the_seed_deals_only_the_iid_splits():
    source = generate(videos=100)
    first, again, other = (resplit(source, seed) for seed in (0, 0, 1))
    assert list(first.train.qid) == list(again.train.qid) != list(other.train.qid)
    assert list(first.test.qid) == list(other.test.qid)


def test_several_windows_and_dirty_rows():
    nothing = [np.nan, np.nan]
    data = resplit(dataset([[[0, 10], nothing], [[5, 9], [99.9, 130]], [[9, 2], nothing]] * 10))
    assert sum(map(len, data.splits.values())) == 20


def test_too_few_videos():
    with pytest.raises(VmrlibError, match="3 videos, too few"):
        resplit(dataset([[0, 10], [5, 50], [20, 30]]))


def test_resplitting_charades_finds_most_of_the_published_ood_videos(real_data):
    ours, theirs = (
        set(resplit(load_dataset("charades-sta")).test.video),
        load_dataset("charades-cd").test.video,
    )
    assert len(ours & set(theirs)) > 0.7 * len(ours)
