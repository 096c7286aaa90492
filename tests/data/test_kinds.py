"""Telling one extractor's features from another's, without a false alarm on new videos."""

import json
from dataclasses import asdict, replace

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.vq import kmeans2

import vmrlib
from vmrlib.data.annotations import Annotations
from vmrlib.data.features import FeatureTable, inspect_features, open_features
from vmrlib.data.kinds import Kind, describe, mismatch, record_kinds
from vmrlib.data.row_rate import Rate
from vmrlib.errors import VmrlibError


class Held(dict):
    """Arrays by name, as a source of features."""

    def load(self, names):
        table = FeatureTable.allocate(names, [len(self[name]) for name in names], self[names[0]].shape[1])
        for name in names:
            table[name][:] = self[name]
        return table


def kind(arrays, change=lambda rows: rows, name="f", timed=True):
    """Of videos that last a second for each row that they had before the `change`."""
    held = Held({str(at): change(rows) for at, rows in enumerate(arrays)})
    (found,) = describe(held, {str(at): len(rows) if timed else None for at, rows in enumerate(arrays)})
    return replace(found, name=name)


def fault(known, other, lengths=True):
    return mismatch([known], [other], lengths=lengths)


def extracted(extractor, count, seed=0, width=64):
    """Scenes of 8 numbers, as one seeded extractor sees them."""
    own, rng = np.random.default_rng([extractor, 0]), np.random.default_rng([seed, 1])
    weights, level = own.normal(size=(8, width)), 4 * own.normal(size=width)
    return [
        (rng.normal(size=(rng.integers(20, 40), 8)) + rng.normal(size=8)) @ weights + level
        for _ in range(count)
    ]


def changes(width):
    rng = np.random.default_rng(0)
    rotation, order = np.linalg.qr(rng.normal(size=(width, width)))[0], rng.permutation(width)
    return [
        (lambda rows: rows @ rotation, "another pattern"),
        (lambda rows: rows[:, order], "another pattern"),
        (lambda rows: -rows, "another pattern"),
        (lambda rows: rows * 4, "times as large"),
        (lambda rows: rows / 4, "times as large"),
        (lambda rows: rows[::2], "rows a second, not"),
        (lambda rows: rows.repeat(2, axis=0), "2 rows a second, not 1 rows"),
    ]


@given(
    st.integers(0, 999),
    st.sampled_from([1, 2, 6, 40]),
    st.sampled_from([1, 3, 40]),
    st.sampled_from([1, 4, 64]),
)
def test_new_videos_from_the_same_extractor_pass(extractor, trained, new, width):
    assert not fault(kind(extracted(extractor, trained, 0, width)), kind(extracted(extractor, new, 1, width)))


@pytest.mark.parametrize("change, message", changes(64))
def test_a_changed_extractor_is_named(change, message):
    assert message in fault(kind(extracted(0, 40)), kind(extracted(0, 10, 1), change))


def test_extractors_that_give_no_negative_value_are_told_apart():
    known, same, other = (
        kind(extracted(e, 40, s), lambda rows: rows.clip(0)) for e, s in [(0, 0), (0, 1), (1, 1)]
    )
    assert not fault(known, same) and "another pattern" in fault(known, other)


def test_the_order_of_kinds_is_known_by_values_whatever_the_names():
    known = [kind(extracted(at, 40), name=name) for at, name in enumerate(["rgb", "flow"])]

    def given_as(*kinds):
        return mismatch(known, [kind(extracted(at, 9, 1), name=name) for at, name in kinds], lengths=True)

    assert not given_as((0, "a"), (1, "b"))
    for swapped in [(1, "a"), (0, "b")], [(1, "flow"), (0, "rgb")], [(1, "rgb"), (0, "flow")]:
        assert "rgb flow, in that order" in given_as(*swapped)


def test_rates_allow_for_rounding_windows_and_fixed_counts():
    seconds = np.random.default_rng(0).uniform(20, 40, 50).tolist()
    windowed = Rate.of([int(s * 2 - 3) for s in seconds], seconds)
    assert all(windowed.admits(Rate.of([max(1, int(s * 2 - 3))], [s])) for s in (1.5, 3, 10, 30, 3600))
    assert not any(windowed.admits(Rate.of([s * rate], [s])) for s in (30, 3600) for rate in (1, 4))
    counted = Rate.of([64] * 50, seconds)
    assert counted.admits(Rate.of([64], [3600])) and not counted.admits(Rate.of([60], [30]))
    assert (str(counted), str(Rate.of([8] * 9, [32] * 9))) == ("64 rows a video", "0.25 rows a second")
    # Where every training video lasts as long, either rule may be the extractor's.
    either = Rate.of([75] * 9, [150] * 9)
    assert [either.admits(Rate.of([rows], [30])) for rows in (75, 15, 40)] == [True, True, False]
    assert not fault(kind(extracted(0, 40)), kind(extracted(0, 9, 1), lambda rows: rows[::2]), lengths=False)


def test_one_frame_repeated_is_refused_unless_training_was_on_such():
    moving, still = np.random.default_rng(0).normal(size=(2, 6, 30, 4)), lambda rows: 0 * rows + rows[0]
    assert "never change" in fault(kind(moving[0]), kind(moving[1], still))
    assert not fault(kind(moving[0], still), kind(moving[1], still))


def test_pooled_queries_are_not_taken_for_words():
    words, first = kind(extracted(0, 40), timed=False), lambda rows: rows[:1]
    assert "one row a query, not a row for each word" in fault(
        words, kind(extracted(0, 9), first, timed=False)
    )
    assert not fault(words, kind(extracted(0, 1), first, timed=False))


def test_one_odd_sentence_asked_of_many_videos_counts_once():
    rng = np.random.default_rng(0)
    known = kind(list(rng.normal(size=(200, 1, 64)) + 0.5 * rng.normal(size=64)), timed=False)
    odd = rng.normal(size=(1, 64))
    odd -= (
        (odd @ known.patterns[0].mean)
        * np.array(known.patterns[0].mean)
        / np.sum(np.square(known.patterns[0].mean))
    )
    assert not fault(known, kind(list(odd + 1e-3 * rng.normal(size=(99, 1, 64))), timed=False))
    assert fault(known, kind(list(odd + rng.normal(size=(99, 1, 64))), timed=False))


def test_a_generated_file_keeps_its_kinds(tmp_path):
    kinds = [kind(extracted(0, 6, width=width)) for width in (4096, 3)]  # past HDF5's 64 kB for an attribute
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["v"] = np.ones((5, 4099))
        record_kinds(file, kinds)
    found = describe(open_features(tmp_path / "f.h5"), {"v": 5})
    assert json.dumps(list(map(asdict, found))) == json.dumps(list(map(asdict, kinds)))
    for name, value, message in [
        ("kinds", "[", "damaged"),
        ("kinds", '[{"name": "f"}]', "damaged"),
        ("vmrlib_format", 3, "later vmrlib"),
    ]:
        with h5py.File(tmp_path / "f.h5", "r+") as file:
            file.attrs[name] = value
        with pytest.raises(VmrlibError, match=message):
            describe(open_features(tmp_path / "f.h5"), {"v": 5})


def test_a_kind_of_format_1_is_checked_by_width_alone():
    assert not fault(Kind("old", 64), kind(extracted(0, 9))) and "[63] wide" in fault(
        Kind("", 63), Kind("", 64)
    )


def test_only_speech_may_be_all_zeros():
    held = Held({f"v{at}": np.zeros((9, 2)) for at in range(20)})
    queries = Annotations.of(list(held), [9] * 20, [(0, 1)] * 20, ["q"] * 20)
    with pytest.raises(VmrlibError, match="20 of 20 are all zeros"):
        inspect_features(held, queries, may_be_silent=True)
    held["v0"] += 1
    assert inspect_features(held, queries, may_be_silent=True).startswith("20 videos")
    with pytest.raises(VmrlibError, match="19 of 20 are all zeros: 'v1'"):
        inspect_features(held, queries)


@pytest.fixture(scope="module")
def clip(real_data):
    """The real CLIP rows of the training videos, and of the others."""
    if not (folder := real_data / "charades-clip").is_dir():
        pytest.skip("no CLIP features here")
    videos = [
        sorted(set(vmrlib.read_annotations(folder / f"{name}.csv").video))
        for name in ("train", "val", "test")
    ]
    table = open_features(folder / "clip_vit_b32_1fps.h5").load(sum(videos, []))
    return [[table[video] for video in names] for names in (videos[0], videos[1] + videos[2])]


def test_real_features_are_known_again_and_their_changed_copies_are_not(clip):
    known, new = kind(clip[0]), clip[1]
    assert not any(fault(known, kind(videos)) for videos in [new, *([video] for video in new)])
    for change, message in changes(512):
        assert all(message in fault(known, kind(videos, change)) for videos in (new[:1], new[:5], new))


@pytest.mark.parametrize("standardised", [False, True])
def test_other_scenery_is_not_another_extractor(clip, standardised):
    videos, rows = clip[0], np.concatenate(clip[0])
    mean, deviation = (rows.mean(axis=0), rows.std(axis=0)) if standardised else (0, 1)
    _, group = kmeans2(np.array([video.mean(axis=0) for video in videos]), 6, minit="++", rng=0)
    scenes = [kind([(videos[at] - mean) / deviation for at in np.flatnonzero(group == g)]) for g in range(6)]
    assert not any(fault(known, other) for known in scenes for other in scenes)
