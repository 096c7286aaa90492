"""The commands on data unlike the benchmarks': long videos, long queries, and features in many pieces."""

import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vmrlib
from vmrlib.commands.limits import best_iou
from vmrlib.data.annotations import Annotations
from vmrlib.data.features import inspect_features, open_features
from vmrlib.errors import VmrlibError
from vmrlib.models.viga import ViGA
from vmrlib.runs.saved import SavedModel


def hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def collection(duration_s, moment_s, rows=None, query="person sits"):
    """Queries and their features, whose channel 0 is 1 in the moment. By default there is a row a second."""
    rng, arrays, windows = np.random.default_rng(0), {}, []
    for video, seconds in enumerate(duration_s):
        start = rng.integers(seconds - moment_s)
        time_s = (np.arange(rows or seconds) + 0.5) * seconds / (rows or seconds)
        arrays[f"v{video}"] = np.column_stack(
            [(start < time_s) & (time_s < start + moment_s), time_s * 0 + 1]
        )
        windows.append((start, start + moment_s))
    return Annotations.of(list(arrays), duration_s, windows, [query] * len(arrays)), arrays


def train(queries, features, out, model="clip-span", **options):
    return vmrlib.train(queries[4:], queries[:4], features, model, out, **{"epochs": 1, **options})


def settings(folder):
    return json.loads((folder / "model.json").read_text())["model"]["settings"]


@given(st.integers(1, 20), st.floats(0, 0.99), st.floats(0.001, 1))
def test_the_ceiling_is_the_best_of_every_span(steps, start, length):
    end = min(1, start + length)
    spans = [(i / steps, j / steps) for j in range(steps + 1) for i in range(j)]
    best = max((min(b, end) - max(a, start)) / (max(b, end) - min(a, start)) for a, b in spans)
    windows = np.array([[[start, end], [np.nan, np.nan]]])
    assert best_iou(windows, np.array([steps]))[0] == pytest.approx(best)


def test_short_moments_in_long_videos_get_enough_clips(tmp_path, capsys):
    queries, arrays = collection([3600] * 12, 30)
    features = hdf5(tmp_path / "f.h5", arrays)
    training = train(queries, features, tmp_path / "default", "vslnet", epochs=60)
    assert training.scores["model"]["R1@0.5"] == 100 and "Warning" not in capsys.readouterr().err

    training = train(queries, features, tmp_path / "coarse", "vslnet", max_clips=48)
    for text in capsys.readouterr().err, str(training):  # 30 s is 0.4 of a clip
        assert "above R1@0.5 0.0 and" in text and "Raise --max-clips" in text
    vmrlib.predict(tmp_path / "coarse", queries, features)
    assert "12 videos are resampled to 48 clips, of up to 75.0 s" in capsys.readouterr().err


@pytest.mark.parametrize(
    "model, rows, warning",
    [(ViGA(width=8, hidden=8), 48, "length_fractions"), ("clip-span", 8, "rows are too far apart")],
)
def test_other_low_ceilings_name_their_cause(tmp_path, model, rows, warning):
    queries, arrays = collection([48] * 8, 2, rows)
    assert warning in str(train(queries, hdf5(tmp_path / "f.h5", arrays), tmp_path / "out", model))


def test_vigas_window_lengths_follow_the_training_moments(tmp_path):
    queries, arrays = collection([48] * 8, 2, 48)
    training = train(queries, hdf5(tmp_path / "f.h5", arrays), tmp_path / "out", "viga")
    lengths = SavedModel.load(training.out).model.architecture.length_fractions
    assert lengths == pytest.approx([2 / 48], abs=1e-3) and "length_fractions" not in str(training)


def test_2d_tan_gets_a_finer_map(tmp_path):
    queries, arrays = collection([32] * 8, 1)
    train(queries, hdf5(tmp_path / "f.h5", arrays), tmp_path / "out", "2d-tan")
    assert settings(tmp_path / "out")["map_side"] == 32


def test_no_query_is_cut_silently(tmp_path, capsys):
    queries, arrays = collection([20] * 8, 5, query="word " * 70)
    train(queries, features := hdf5(tmp_path / "f.h5", arrays), tmp_path / "out")
    assert settings(tmp_path / "out")["max_words"] == 70 and "are cut" not in capsys.readouterr().err
    vmrlib.predict(tmp_path / "out", replace(queries, query=queries.query + "more"), features)
    assert "8 of 8 queries are cut to 70 words" in capsys.readouterr().err


def test_a_file_for_each_split_is_one_kind(tmp_path):
    queries, arrays = collection(range(20, 28), 5)
    whole, val = hdf5(tmp_path / "all.h5", arrays), tmp_path / "val"
    val.mkdir()
    for video in queries.video[:4]:
        np.save(val / video, arrays.pop(video))
    rest = hdf5(tmp_path / "train.h5", arrays)
    train(queries, [whole, whole], tmp_path / "a")
    train(queries, [rest, val, val, rest], tmp_path / "b")
    assert len({(tmp_path / name / "weights.safetensors").read_bytes() for name in "ab"}) == 1
    stranger = hdf5(tmp_path / "other.h5", {"x": np.ones((20, 2))})
    for features in [stranger, whole], [whole, stranger], [whole, val]:
        with pytest.raises(VmrlibError, match="no features for"):
            train(queries, features, tmp_path / "c")


def test_swapped_or_prejoined_kinds_are_refused(tmp_path):
    queries, arrays = collection([20] * 8, 5)
    rgb, flow = (hdf5(tmp_path / name, arrays) for name in ("rgb.h5", "flow.h5"))
    joined = hdf5(tmp_path / "joined.h5", {name: np.tile(rows, 2) for name, rows in arrays.items()})
    train(queries, [rgb, flow], tmp_path / "out")
    for features, message in ([flow, rgb], "rgb.h5 flow.h5, in that order"), (joined, r"not \[4\]"):
        with pytest.raises(VmrlibError, match=message):
            vmrlib.predict(tmp_path / "out", queries, features)


def test_row_numbers_do_not_find_the_training_queries_features(tmp_path, write):
    queries, arrays = collection([20] * 8, 5)
    text = {"query_features": hdf5(tmp_path / "text.h5", {qid: np.ones((3, 4)) for qid in queries.qid})}
    train(queries, features := hdf5(tmp_path / "f.h5", arrays), tmp_path / "out", **text)
    with pytest.raises(VmrlibError, match="line 2: query features are found by qid"):
        vmrlib.predict(tmp_path / "out", write("video,duration,query\nv1,20,runs"), features, **text)


def test_zero_padding_is_not_taken_for_resampling(tmp_path):
    queries, arrays = collection(range(20, 60, 4), 5)
    padded = {name: np.pad(rows, ((0, 64 - len(rows)), (0, 0))) for name, rows in arrays.items()}
    with pytest.raises(VmrlibError, match="10 videos end in zero padding"):
        inspect_features(open_features(hdf5(tmp_path / "padded.h5", padded)), queries)
    # Speech is often silent at the end, for a time that has nothing to do with the duration.
    silent = dict(zip(padded, np.random.default_rng(0).permutation(list(padded.values())), strict=True))
    assert "64 rows a video" in str(inspect_features(open_features(hdf5(tmp_path / "s.h5", silent)), queries))
