import os
import pickle
import shutil
import tracemalloc

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vmrlib import files
from vmrlib.data import features
from vmrlib.data.annotations import Annotations
from vmrlib.data.features import Centred, inspect_features, open_features
from vmrlib.data.row_rate import row_rate
from vmrlib.errors import VmrlibError
from vmrlib.runs.digest import Digest

ROWS = np.arange(6.0).reshape(3, 2)


def folder(path, arrays):
    """Save each array, or dict of arrays, in the format that its name ends with."""
    for name, array in arrays.items():
        file = path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(array, bytes):
            file.write_bytes(array)
        elif name.endswith(".pt"):
            torch.save(array, file)
        elif name.endswith(".npz"):
            np.savez_compressed(file, **array)
        else:
            np.save(file, array)
    return path


def hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def videos(**duration_s):
    count = len(duration_s)
    return Annotations.of(list(duration_s), list(duration_s.values()), [(0, 1)] * count, ["q"] * count)


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("a", {"a.npy": ROWS, "feature_shapes.json": b"{}", "._a.npy": b"junk"}),
        ("a", {"v_a.npy": ROWS.reshape(3, 1, 1, 2)}),
        ("v_a", {"a.npy": ROWS[None].astype(">f2")}),
        ("v_v_a", {"v_a.npy": np.asfortranarray(ROWS), "a.npy": -ROWS}),
        ("a_60.0_210.0", {"a_60.0_210.0.npz": {"features": ROWS}}),
        ("s1-d2.avi", {"s1-d2-cam-002.npz": {"arr_0": ROWS}}),
        ("7", {"qid7.npz": {"pooler_output": ROWS[0], "last_hidden_state": ROWS}}),
        ("qid7", {"7.npy": ROWS}),
        ("train/0", {"train/0.npy": ROWS, "0.npy": -ROWS}),
        ("a", {"a.mp4.pt": torch.tensor(ROWS, dtype=torch.bfloat16, requires_grad=True)}),
        ("a", {"a.pt": {"features": torch.tensor(ROWS), "fps": 1}}),
    ],
)
def test_folders_as_published(tmp_path, name, stored):
    assert open_features(folder(tmp_path, stored)).load([name])[name].tolist() == ROWS.tolist()


def test_hdf5_flat_nested_and_in_any_precision(tmp_path):
    stored = {"a.avi": ROWS, "v_b/c3d_features": np.ones((1, 2), np.float16), "val/0": [7, 8], "unused": [1]}
    names = ["a", "b", "val/0"]
    table = open_features(hdf5(tmp_path / "f.h5", stored)).load(names)
    assert table.rows.tolist() == [[0, 0], *ROWS.tolist(), [1, 1], [7, 8]]
    table.save(tmp_path / "again.h5")
    assert (open_features(tmp_path / "again.h5").load(names).rows == table.rows).all()


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({"c.npy": ROWS}, r"no features for 1 of 2 ids: 'b' \(its own ids look like \['a', 'c'\]"),
        ({"b.npy": ROWS, "b.mp4.npy": ROWS}, "'b' could be 'b.mp4.npy' or 'b.npy'"),
        ({"v_b.npy": ROWS, "qidb.npy": ROWS}, "'b' could be"),
        ({"b.avi_1_65.npy": ROWS[0]}, "sliding window"),
        ({"b.npy": ROWS.T}, "'b' has 3"),
        ({"b.npy": ROWS * np.nan}, "NaN"),
        ({"b.npy": ROWS * 1e300}, "infinite"),
        ({"b.npy": ROWS[:0]}, "'b.npy' is empty"),
        ({"b.npy": np.zeros((3, 4, 50, 2))}, "layers and patches"),
        ({"b.npy": np.array(["text"])}, "one array of numbers"),
        ({"b.npz": {"rgb": ROWS, "flow": ROWS}}, r"\['rgb', 'flow'\]"),
        *(({f"b{suffix}": b""}, "cut short") for suffix in (".npy", ".npz", ".pt")),
    ],
)
def test_bad_features_are_named_in_one_line(tmp_path, stored, message):
    source = open_features(folder(tmp_path, {"a.npy": ROWS} | stored))
    for use in (lambda: source.load(["a", "b"]), lambda: inspect_features(source, videos(a=3, b=3))):
        with pytest.raises(VmrlibError, match=message) as error:
            use()
        assert "\n" not in str(error.value)


def test_two_videos_never_share_one_array(tmp_path):
    with pytest.raises(VmrlibError, match="would share"):
        open_features(folder(tmp_path, {"a.npy": ROWS})).check(["a", "v_a"])


def test_pickles_are_refused_unrun(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    objects = np.array([Marker()])
    stored = {"a.npy": objects, "b.npz": {"features": objects}, "c.pt": Marker()}
    stored |= {name: pickle.dumps(Marker()) for name in ("d.npy", "e.npz", "f.pt")}
    source = open_features(folder(tmp_path, stored))
    for name in "abcdef":
        with pytest.raises(VmrlibError, match="pickled objects"):
            source.load([name])
    assert not (tmp_path / "ran").exists()


def test_cut_files_and_wrong_paths_name_the_cause(tmp_path, write):
    rows = np.random.default_rng(0).random((50, 8))
    folder(tmp_path / "cut", {"a.npy": rows, "b.npz": {"features": rows}, "c.pt": torch.tensor(rows)})
    for file in [*(tmp_path / "cut").iterdir(), hdf5(tmp_path / "cut.h5", {"a": rows})]:
        os.truncate(file, file.stat().st_size - 100)
    for path, message in {
        tmp_path / "cut": r"unusable arrays \(3\).*cut short",
        tmp_path / "cut.h5": "cut short",
        write("words"): "not a readable HDF5 file",
        write("", "f.zip"): "Unpack it",
        tmp_path / "cut" / "a.npy": "Give a folder",
        tmp_path / "gone": "does not exist",
        folder(tmp_path / "parent", {"clip/a.npy": rows}): "look like .'clip/a'",
        folder(tmp_path / "other", {"a.txt": b""}): "holds no .npy",
    }.items():
        with pytest.raises(VmrlibError, match=message):
            open_features(path).load(list("abc"))


def test_joined_kinds_weigh_alike_and_lose_no_row(tmp_path):
    coarse = folder(tmp_path / "coarse", {"a.npy": np.array([[300.0, 400], [0, 0]])})
    fine = hdf5(tmp_path / "fine.h5", {"v_a": np.eye(4) / 100})
    source = open_features(coarse, fine)
    expected = np.hstack([[[0.6, 0.8], [0.6, 0.8], [0, 0], [0, 0]], np.eye(4)])
    assert source.load(["a"])["a"] == pytest.approx(expected)
    assert str(inspect_features(Centred(source), videos(a=4))) == (
        "1 videos, 6 channels, centred: "
        "coarse (2 wide, 0.5 rows a second) + fine.h5 (4 wide, 1 rows a second)"
    )


def test_centring_depends_on_the_video_alone(tmp_path):
    stored = {"a.npy": [[1.0, 50], [5, 54]], "b.npy": ROWS * 99, "still.npy": np.full((7, 2), 0.1)}
    source = Centred(open_features(folder(tmp_path, stored | {"blank.npy": ROWS * 0})))
    table = source.load(["b", "a", "still", "blank"])
    assert table["a"].tolist() == source.load(["a"])["a"].tolist() == [[-1, -1], [1, 1]]
    assert not table.rows[0].any() and not table["blank"].any() and np.abs(table["still"]).max() < 1e-6


def test_inspection_lists_every_kind_of_fault_at_once(tmp_path):
    stored = {f"{name}.npy": np.ones((rows, 2)) for name, rows in {"a": 60, "b": 7200, "cut": 100}.items()}
    source = open_features(folder(tmp_path, stored | {"nan.npy": np.full((20, 2), np.nan)}))
    with pytest.raises(VmrlibError, match="'gone'.*NaN.*'nan'.*2 rows a second: 'cut' has 100 rows for 90 s"):
        inspect_features(source, videos(a=30, b=3600, cut=90, nan=10, gone=5))
    assert "2 channels" in inspect_features(source, videos(a=30, b=3600, cut=90), check_lengths=False)


@given(st.integers(0, 999), st.sampled_from([(1, 1), (2, 2), (0.5, 0.5), (1 / 6, 0), (12 / 29.4, 64 / 29.4)]))
def test_rounding_and_windows_fit_but_a_halved_video_does_not(seed, layout):
    step_s, window_s = layout
    duration_s = np.append(200, np.exp(np.random.default_rng(seed).uniform(1, 7, 60)))
    rows = np.maximum(1, (duration_s - window_s) // step_s + 1).astype(int)
    names = list(map(str, range(len(rows))))
    assert not row_rate(names, rows, duration_s)[1]
    rows[0] //= 2
    assert row_rate(names, rows, duration_s)[1][0].startswith("1 of 61 lengths")


def test_fixed_counts_and_native_frame_rates_fit_but_a_cap_does_not():
    rng, names = np.random.default_rng(0), ["v"] * 500
    duration_s = rng.uniform(10, 240, 500)
    assert row_rate(names, np.full(500, 32), duration_s) == ("32 rows a video", [])
    fps = rng.choice([30, 29.97, 25, 24, 15, 60], 500, p=[0.4, 0.3, 0.15, 0.08, 0.05, 0.02])
    rule, faults = row_rate(names, (duration_s * fps // 16).astype(int), duration_s)
    assert "frame rates" in rule and not faults
    assert row_rate(names, np.minimum(duration_s // 2, 75).astype(int), duration_s)[1]
    assert row_rate(names, rng.permutation(duration_s).astype(int), duration_s)[1]


def test_a_large_set_is_read_a_video_at_a_time_into_the_cache_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "MAX_HELD_BYTES", 0)
    monkeypatch.setenv("VMRLIB_CACHE", str(tmp_path / "cache"))
    names = [f"v{number}" for number in range(60)]
    path = folder(tmp_path / "f", {f"{name}.npy": np.eye(200, dtype=np.float32) for name in names})
    source = Centred(open_features(path, path))
    tracemalloc.start()
    inspect_features(source, videos(**dict.fromkeys(names, 200)))
    table = source.load(names)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < table.rows.nbytes / 4 and table["v59"].std() == pytest.approx(1)
    monkeypatch.setenv("VMRLIB_CACHE", str(path / "v0.npy"))
    with pytest.raises(VmrlibError, match="Set VMRLIB_CACHE"):
        source.load(names)


def test_a_folder_is_known_by_its_content_and_hashed_once(tmp_path, monkeypatch):
    monkeypatch.setenv("VMRLIB_CACHE", str(tmp_path / "cache"))
    first = folder(tmp_path / "first", {"a.npy": ROWS, "b.npy": -ROWS})
    moved = shutil.copytree(first, tmp_path / "moved")
    source = open_features(moved)
    before = Digest(source).hex
    assert before == Digest(open_features(first)).hex
    folder(moved, {"a.npy": -ROWS, "b.npy": ROWS})
    assert Digest(source).hex != before

    monkeypatch.setattr(files, "SETTLED_S", 0)
    monkeypatch.setattr(files, "NOTED_BYTES", 0)
    known = open_features(first).kinds[0].fingerprint()
    with monkeypatch.context() as patch:
        patch.delattr(files.InputFile, "_hash")
        assert open_features(first).kinds[0].fingerprint() == known
    folder(first, {"a.npy": ROWS[:2]})
    assert open_features(first).kinds[0].fingerprint() != known
