import numpy as np
from numpy.testing import assert_array_equal

from vmrlib.data.annotations import Annotations, Dataset

PAD = [np.nan, np.nan]


def table(windows_s, video=None):
    count = len(windows_s)
    return Annotations.of(video or ["v"] * count, [10] * count, windows_s, ["query"] * count)


def test_clean_clips_drops_and_moves_the_rest_forward():
    dirty = table([[[-1, 12], PAD], [[6, 4], [1, 2]], [[3, 3], PAD], [[11, 14], PAD]])
    clean = dirty.clean()
    assert clean.qid.tolist() == ["0", "1"]
    assert_array_equal(clean.windows_s, [[[0, 10], PAD], [[1, 2], PAD]])
    assert dirty.windows_s[0, 0].tolist() == [-1, 12]
    assert dirty.moments.tolist() == [[0, 1], [0.1, 0.2]]


def test_concat_pads_to_the_widest_table():
    joined = Annotations.concat([table([[1, 2]]), table([[[3, 4], [5, 6]]])])
    assert_array_equal(joined.windows_s, [[[1, 2], PAD], [[3, 4], [5, 6]]])


def test_split_videos_keeps_videos_whole_and_follows_its_seed():
    rows = table([[1, 2]] * 60, video=[f"v{row % 20}" for row in range(60)])
    chosen, rest = rows.split_videos(10, seed=1)
    assert (len(chosen), len(rest)) == (12, 48)
    assert not set(chosen.video) & set(rest.video)
    assert (
        list(chosen.qid) == list(rows.split_videos(10, seed=1)[0].qid) != list(rows.split_videos(10)[0].qid)
    )


def test_the_first_test_split_is_the_main_one():
    splits = {name: table([[1, 2]]) for name in ("train", "iid", "ood")}
    dataset = Dataset("toy", "Toy", splits, ("ood", "iid"))
    assert dataset.test is splits["ood"] and dataset.train is splits["train"]
