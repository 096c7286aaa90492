"""`generate`, on files in which the moment is plain to see."""

import json
import subprocess
import sys

import h5py
import numpy as np
import pytest

import vmrlib
from vmrlib.cli import main
from vmrlib.data.annotations import Annotations
from vmrlib.errors import VmrlibError

HEADER = "video,duration,start,end,query\n"
EDITS = ["redis", "redis-warp", "shift"]


def hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def records(folder):
    return [json.loads(line) for line in (folder / "annotations.jsonl").read_text().splitlines()]


def played(folder):
    """For each query, its line and its rows."""
    with h5py.File(folder / "features.h5") as file:
        return [(line, file[line["vid"]][()]) for line in records(folder)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """One row a second. The channels are 1 in the moment, the video's number and the row's number."""
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    arrays, lines = {}, []
    for video in range(16):
        second, start = np.arange(30), rng.integers(1, 20)
        moment = (start <= second) & (second < start + 4)
        arrays[f"v{video}"] = np.column_stack([moment, 0 * second + video, second]).astype("f4")
        lines.append(f"v{video},30,{start},{start + 4},person holds thing{video}{' up' * (video % 2)}\n")
    (folder / "test.csv").write_text(HEADER + "".join(lines))
    hdf5(folder / "features.h5", arrays)
    return folder


@pytest.mark.parametrize("protocol", EDITS)
def test_generated_labels_follow_the_footage(data, tmp_path, protocol):
    given = [f"--protocol={protocol}", f"--annotations={data}/test.csv", f"--features={data}/features.h5"]
    for name, seed in ("a", 0), ("b", 0), ("c", 1):
        assert main(["generate", *given, f"--seed={seed}", f"--out={tmp_path / name}"]) == 0
    lines, again, other = (records(tmp_path / name) for name in "abc")
    assert lines == again and [x["relevant_windows"] for x in lines] != [x["relevant_windows"] for x in other]
    assert len({line["vid"] for line in lines}) == 16
    for line, rows in played(tmp_path / "a"):
        ((start, end),) = line["relevant_windows"]
        moment = (rows[:, 0] == 1) & (rows[:, 1] == int(line["source_vid"][1:]))
        assert np.flatnonzero(moment).tolist() == list(range(round(start), round(end)))
        assert line["duration"] == pytest.approx(len(rows))
        assert {f"v{video:.0f}" for video in rows[:, 1]} == {line["source_vid"], *line["borrowed_vids"]}
        assert bool(line["borrowed_vids"]) == (protocol == "shift")
        if protocol != "redis-warp":
            assert len(np.unique(rows, axis=0)) == len(rows) and end - start == pytest.approx(4)


def test_generated_features_hold_no_time_stamps(data, tmp_path):
    vmrlib.generate("redis", data / "test.csv", data / "features.h5", tmp_path)
    with h5py.File(tmp_path / "features.h5") as file:
        assert not any(h5py.h5g.get_objinfo(rows.id).mtime for rows in file.values())


def test_a_full_disk_is_named(data, tmp_path, monkeypatch):
    def full(*args):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("vmrlib.commands.edited._add_dataset", full)
    with pytest.raises(VmrlibError, match="Cannot write to .*out: No space left"):
        vmrlib.generate("shift", data / "test.csv", data / "features.h5", tmp_path / "out")


def test_an_interrupted_generate_leaves_nothing(data, tmp_path, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr("vmrlib.commands.edited._add_dataset", interrupt)
    with pytest.raises(KeyboardInterrupt):
        vmrlib.generate("shift", data / "test.csv", data / "features.h5", tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("protocol", ["redis", "redis-warp"])
def test_redis_moves_moments_away_from_predictions_or_else_annotations(data, tmp_path, write, protocol):
    early = write(HEADER + "v0,30,0,15,sits\n" * 400, "early")
    late = write([{"qid": qid, "pred_relevant_windows": [[15, 30]]} for qid in range(400)], "late")
    sources = {"own": {}, "late": {"predictions": late}, "train": {"train": write(HEADER + "v9,8,4,8,sits")}}
    percent = write([{"qid": qid, "pred_relevant_windows": [[50, 100]]} for qid in range(400)], "percent")
    sources["percent"] = {"predictions": percent, "unit": "percent"}
    centres = {}
    for name, options in sources.items():
        vmrlib.generate(protocol, early, data / "features.h5", tmp_path / f"{name}-out", **options)
        centres[name] = vmrlib.read_annotations(tmp_path / f"{name}-out/annotations.jsonl").fractions.mean()
    assert (
        centres["own"] > centres["late"] + 0.07 and centres["train"] == centres["late"] == centres["percent"]
    )


@pytest.mark.parametrize(("protocol", "moves_ordered"), [("redis", False), ("redis-warp", True)])
def test_generate_counts_what_it_cannot_edit_and_replaces_nothing(
    data, tmp_path, write, protocol, moves_ordered
):
    annotations = write(HEADER + "v0,30,0,30,sits\nv1,30,2,5,sits again\nv2,30,9,3,runs\nv3,30,2,5,eats\n")
    found = vmrlib.generate(protocol, annotations, data / "features.h5", tmp_path / "out")
    assert (found.queries, found.unwarpable, found.with_order_word) == (3, 1, 1)
    assert found.unchanged == 2 - moves_ordered
    edited = {line["qid"]: line["edited"] for line in records(tmp_path / "out")}
    assert edited == {0: False, 1: moves_ordered, 3: True}
    with pytest.raises(VmrlibError, match="already holds"):
        vmrlib.generate("shift", annotations, data / "features.h5", tmp_path / "out")


@pytest.mark.parametrize("protocol", EDITS)
def test_every_window_is_written(data, tmp_path, write, protocol):
    windows = [[2, 6], [20, 21], [26, 27]]
    entry = {"vid": "v0", "duration": 30, "relevant_windows": windows}
    annotations = write([entry | {"qid": qid, "query": f"event {qid}"} for qid in range(40)])
    found = vmrlib.generate(protocol, annotations, data / "features.h5", tmp_path / "out")
    assert found.unchanged < 20
    for line, rows in played(tmp_path / "out"):
        for (start, end), moved in zip(windows, line["relevant_windows"], strict=True):
            shown = rows[round(moved[0]) : round(moved[1]), 2]
            assert len(shown) and start <= shown.min() and shown.max() < end


def test_shift_labels_the_right_answers_that_it_borrows(data, tmp_path, write):
    queries = vmrlib.read_annotations(data / "test.csv")[:4]
    goals = Annotations.of(queries.video, queries.duration_s, queries.windows_s, ["a goal"] * 4)
    found = vmrlib.generate("shift", goals, data / "features.h5", tmp_path / "out")
    assert found.with_added_windows == 4
    for line, rows in played(tmp_path / "out"):
        labelled = [row for start, end in line["relevant_windows"] for row in range(round(start), round(end))]
        assert sorted(labelled) == np.flatnonzero(rows[:, 0]).tolist()


def test_a_video_stays_whole_when_its_query_is_not_english(data, tmp_path, write):
    queries = ["then he opens the door again", "然后他再次开门", "ensuite il ouvre la porte"]
    annotations = write(HEADER + "".join(f"v{n},30,2,10,{query}\n" for n, query in enumerate(queries * 4)))
    vmrlib.generate("shift", annotations, data / "features.h5", tmp_path / "shift")
    for line, rows in played(tmp_path / "shift"):
        own = np.flatnonzero(rows[:, 1] == int(line["source_vid"][1:]))
        assert line["order_word"] and np.ptp(own) == 29 and rows[own, 2].tolist() == list(range(30))
    with pytest.raises(VmrlibError, match=r"12 of 12 queries .* --no-keep-order"):
        vmrlib.generate("redis", annotations, data / "features.h5", tmp_path / "redis")
    found = vmrlib.generate("redis", annotations, data / "features.h5", tmp_path / "redis", keep_order=False)
    assert found.unchanged < 3


@pytest.mark.parametrize(
    "query", ["a goal", "q17", "x y z", "zorp blick wug fendle", "red cube spins very slowly"]
)
def test_redis_moves_videos_whose_queries_show_no_language(data, tmp_path, write, capsys, query):
    annotations = write(HEADER + "".join(f"v{n},30,2,10,{query}\n" for n in range(12)))
    found = vmrlib.generate("redis", annotations, data / "features.h5", tmp_path / "out")
    assert found.with_order_word == 0 and found.unchanged < 3
    assert ("12 queries are in no language" in capsys.readouterr().err) == (len(query.split()) > 3)


def test_wrong_video_takes_the_same_command_line_as_the_others(data, tmp_path):
    assert vmrlib.generate("wrong-video", data / "test.csv", data / "features.h5", tmp_path).queries == 16


def test_edits_of_edits_are_traced_to_the_first_video(data, tmp_path, capsys):
    a, b = tmp_path / "a", tmp_path / "b"
    vmrlib.generate("redis", data / "test.csv", data / "features.h5", a)
    vmrlib.generate("shift", a / "annotations.jsonl", a / "features.h5", b)
    assert [line["source_vid"] for line in records(b)] == [f"v{video}" for video in range(16)]
    with pytest.raises(VmrlibError, match="already hold each other's footage"):
        vmrlib.generate("shift", b / "annotations.jsonl", b / "features.h5", tmp_path / "c")

    splits, features = ([folder / name for folder in (a, b)] for name in ("annotations.jsonl", "features.h5"))
    vmrlib.train(*splits, features, "clip-span", tmp_path / "model", epochs=1)
    assert "16 of 16 validation videos are also training videos" in capsys.readouterr().err


@pytest.mark.parametrize("protocol", EDITS)
def test_generated_splits_go_back_into_train_and_predict(tmp_path, protocol):
    rng, duration_s = np.random.default_rng(0), np.arange(20, 260, 20)
    videos = [f"v{video}" for video in range(12)]
    queries = Annotations.of(videos, duration_s, np.outer(duration_s, [0.2, 0.4]), ["person sits"] * 12)
    seen, flow = ({video: rng.normal(size=(40, 2)) for video in videos} for _ in range(2))
    features = [hdf5(tmp_path / "rgb.h5", seen), hdf5(tmp_path / "flow.h5", flow)]
    speech = hdf5(tmp_path / "s.h5", {name: 7.0 * (rows[:, :1] > 0) for name, rows in seen.items()})
    a, b, swapped = tmp_path / "a", tmp_path / "b", tmp_path / "swapped"
    vmrlib.generate(protocol, queries[:6], features, a, speech=speech)
    vmrlib.generate(protocol, queries[6:], features, b, speech=speech)
    with h5py.File(a / "features.h5") as video, h5py.File(a / "speech.h5") as heard:
        assert all(np.array_equal(video[name][:, :1] > 0, heard[name][:] == 7) for name in video)

    both = [[a / name, b / name] for name in ("annotations.jsonl", "features.h5", "speech.h5")]
    model, truth = tmp_path / "model", b / "annotations.jsonl"
    training = vmrlib.train(*both[0], both[1], "clip-span", model, speech=both[2], epochs=1)
    found = vmrlib.predict(model, truth, b / "features.h5", speech=b / "speech.h5")
    assert vmrlib.evaluate(truth, found)["mIoU"] == pytest.approx(training.scores["model"]["mIoU"])
    vmrlib.predict(model, queries, features, speech=speech)
    with pytest.raises(VmrlibError, match="no features for 6 of 6"):
        vmrlib.predict(model, truth, a / "features.h5", speech=b / "speech.h5")

    vmrlib.generate(protocol, queries[6:], features[::-1], swapped, speech=speech)
    with pytest.raises(VmrlibError, match=r"rgb\.h5 flow\.h5, in that order"):
        vmrlib.predict(model, truth, swapped / "features.h5", speech=b / "speech.h5")

    for name, widths in ("features.h5", [2, 2]), ("speech.h5", []):  # as format 1 had them
        with h5py.File(b / name, "r+") as file:
            del file.attrs["kinds"]
            file.attrs.update(vmrlib_format=1, widths=widths)
    old = vmrlib.predict(model, truth, b / "features.h5", speech=b / "speech.h5")
    assert np.array_equal(old.spans_s, found.spans_s, equal_nan=True)


def test_wrong_video_needs_neither_features_nor_torch(data, tmp_path):
    command = ["generate", "--protocol=wrong-video", f"--annotations={data}/test.csv", f"--out={tmp_path}"]
    script = f"import sys, vmrlib.cli; sys.exit(vmrlib.cli.main({command}) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
    videos = [line["vid"] for line in records(tmp_path)]
    assert len(set(videos)) == 16 and all(name != f"v{row}" for row, name in enumerate(videos))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--protocol=warp --features=f.h5", "no protocol 'warp'; choose from redis, redis-warp"),
        ("--protocol=redis", "needs --features"),
        ("--protocol=redis --features=f.h5 --seed=-1", "--seed must be"),
        ("--protocol=redis --features=f.h5 --unit=percent", "--predictions, which is not given"),
        ("--protocol=shift --features=f.h5 --train=t.csv", "are for redis: shift is the same"),
        ("--protocol=wrong-video --predictions=p", "are for redis: wrong-video is the same"),
    ],
)
def test_options_that_do_not_apply_are_refused(data, tmp_path, capsys, options, message):
    assert (
        main(["generate", f"--annotations={data}/test.csv", f"--out={tmp_path}/out", *options.split()]) == 1
    )
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "out").exists()
