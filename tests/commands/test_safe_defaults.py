"""`train` and `predict` refuse what would give a wrong answer or lose a file, and say so in one line."""

import errno
import json
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import vmrlib
from vmrlib.cli import main
from vmrlib.data.annotations import Annotations
from vmrlib.data.features import Centred, open_features
from vmrlib.errors import VmrlibError
from vmrlib.runs.digest import Digest
from vmrlib.runs.loading import corpus_of, dataset_of, open_corpus, read_splits
from vmrlib.runs.profile import Profile

RELEASED = Path(__file__).parents[1] / "released"
VIDEOS = [f"v{at}" for at in range(48)]
STARTS = np.random.default_rng(0).integers(1, 14, len(VIDEOS))
QUERIES = Annotations.of(VIDEOS, [20] * 48, STARTS[:, None] + [0, 5], ["someone sits"] * 48, qid=VIDEOS)
TRAIN, VAL = QUERIES[:24], QUERIES[24:]


def features(path, extractor=0, change=lambda rows: rows, videos=VIDEOS):
    """A row a second, 32 wide. Each extractor has its own level, and its own sign of the moment."""
    level, sign = np.random.default_rng(extractor).normal(size=(2, 32))
    with h5py.File(path, "w") as file:
        for at, video in enumerate(VIDEOS):
            rows = level + 0.1 * np.random.default_rng([extractor, at]).normal(size=(20, 32))
            rows[STARTS[at] : STARTS[at] + 5] += sign
            if video in videos:
                file[video] = change(rows)
    return path


def train(out, files, train=TRAIN, val=VAL, epochs=1, **options):
    sizes = RELEASED / "sizes.toml"
    return vmrlib.train(train, val, files, "clip-span", out, epochs=epochs, profile=sizes, **options)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    rgb, flow, speech, text = (
        features(folder / f"{name}.h5", at) for at, name in enumerate(["rgb", "flow", "speech", "text"])
    )
    return {"features": [rgb, flow], "speech": [speech], "query_features": [text]}


@pytest.fixture(scope="module")
def training(inputs, tmp_path_factory):
    others = {role: inputs[role] for role in ("speech", "query_features")}
    return train(tmp_path_factory.mktemp("model"), inputs["features"], epochs=40, **others)


def test_the_summary_answers_its_two_questions_apart(training):
    guess, video = str(training).split("beat a blind guess?")[1].split("Does it use the video?")
    assert guess.count("): ahead") == 2 == video.count("): ahead")
    assert "wrong_video" not in guess and video.count("over wrong_video") == 2
    blind = replace(training, wrong_video=training.audit.model)
    assert str(blind).count("+0.0 over wrong_video (+0.0 to +0.0): not told apart") == 2


@pytest.mark.parametrize("role", ["features", "speech", "query_features"])
def test_predict_refuses_another_extractor_scale_or_rate(training, inputs, tmp_path, role):
    own = ["features", None, "speech", "query_features"].index(role)
    for extractor, change, message in [
        (9, lambda rows: rows, "another pattern"),
        (own, lambda rows: 10 * rows, r"(10|9\.9\d) times as large"),
        (own, lambda rows: rows[:1] if role == "query_features" else rows[::4], "it has .*, not"),
    ]:
        given = inputs | {role: [features(tmp_path / "other.h5", extractor, change), *inputs[role][1:]]}
        with pytest.raises(VmrlibError, match=f"not the --{role.replace('_', '-')} .*other.h5.*{message}"):
            vmrlib.predict(training.out, VAL, out=tmp_path / "out.jsonl", **given)
        assert not (tmp_path / "out.jsonl").exists()
    assert len(vmrlib.predict(training.out, VAL, check_features=False, **given).spans_s) == len(VAL)


def test_renamed_files_and_a_single_video_get_the_same_answers(training, inputs, tmp_path):
    expected = vmrlib.predict(training.out, VAL, **inputs).spans_s
    moved = [shutil.copy(path, tmp_path / name) for path, name in zip(inputs["features"], "ab", strict=True)]
    found = vmrlib.predict(training.out, VAL[:1], **inputs | {"features": moved}).spans_s
    np.testing.assert_allclose(found, expected[:1])
    with pytest.raises(VmrlibError, match="rgb.h5 flow.h5, in that order"):
        vmrlib.predict(training.out, VAL, **inputs | {"features": moved[::-1]})


@pytest.mark.parametrize("protocol", ["shift", "redis"])
def test_generated_features_are_known_by_what_they_were_cut_from(training, inputs, tmp_path, protocol):
    def predict_on(name, files):
        out = vmrlib.generate(protocol, VAL, files, tmp_path / name, speech=inputs["speech"]).out
        given = inputs | {"features": out / "features.h5", "speech": out / "speech.h5"}
        return vmrlib.predict(training.out, out / "annotations.jsonl", **given)

    rgb, flow = inputs["features"]
    assert len(predict_on("right", [rgb, flow]).spans_s) == len(VAL)
    with pytest.raises(VmrlibError, match="rgb.h5 flow.h5, in that order"):
        predict_on("swapped", [flow, rgb])
    with pytest.raises(VmrlibError, match="other.h5 is unlike rgb.h5"):
        predict_on("other", [features(tmp_path / "other.h5", 9), flow])


def test_train_sees_shared_videos_under_their_edits(inputs, tmp_path, capsys):
    a, b = (
        vmrlib.generate("shift", queries, inputs["features"], tmp_path / name).out
        for name, queries in {"a": QUERIES[:6], "b": QUERIES[2:7]}.items()
    )
    files = [a / "features.h5", b / "features.h5"]
    training = train(tmp_path / "model", files, a / "annotations.jsonl", b / "annotations.jsonl")
    for text in capsys.readouterr().err, str(training):
        assert "4 of 5 validation videos are also training videos, such as 'v2'" in text


def test_videos_of_zeros_are_refused(training, inputs, tmp_path):
    blank = shutil.copy(inputs["features"][0], tmp_path / "rgb.h5")
    with h5py.File(blank, "r+") as file:
        file["v30"][:] = file["v31"][:] = 0
    with pytest.raises(VmrlibError, match="2 of 24 are all zeros: 'v30', 'v31'"):
        vmrlib.predict(training.out, VAL, **inputs | {"features": [blank, inputs["features"][1]]})
    with pytest.raises(VmrlibError, match="2 of 48 are all zeros"):
        train(tmp_path / "model", blank)
    assert open_corpus({"train": TRAIN, "val": VAL}, inputs["features"], speech=blank)


def test_each_splits_file_must_be_of_one_extractor(tmp_path):
    files = [features(tmp_path / f"{at}.h5", at, videos=s.video) for at, s in enumerate([TRAIN, VAL])]
    with pytest.raises(VmrlibError, match="1.h5 does not hold the features that .*0.h5 does"):
        train(tmp_path / "model", files)


def test_centred_features_are_refused_by_a_model_that_was_not():
    with pytest.raises(VmrlibError, match="not centred"):
        vmrlib.predict(RELEASED / "qave", RELEASED / "val.csv", Centred(open_features(RELEASED / "rgb.h5")))


def test_a_profile_and_the_commands_open_the_same_corpus(tmp_path, write):
    """With a file of features for each split, and query features by split and row number."""
    splits = {"train": TRAIN, "val": VAL[:12], "test": VAL[12:]}
    with h5py.File(tmp_path / "text.h5", "w") as text:
        for name, split in splits.items():
            features(tmp_path / f"{name}.h5", videos=split.video)
            write(
                "video,duration,start,end,query\n" + "".join(f"{v},20,2,9,sits\n" for v in split.video),
                f"{name}.csv",
            )
            text.update({f"{name}/{row}": [row, 1.0] for row in range(len(split))})
    settings = "".join(f"{name} = '{name}.csv'\n" for name in splits)
    settings += "features = ['train.h5', 'val.h5', 'test.h5']\nquery_features = 'text.h5'\ncentre = true"
    profile = Profile.read(write(f"[datasets.mine]\n{settings}", "my.toml"))
    by_profile, profile_notes = corpus_of(dataset_of(profile, "mine"), profile.data("mine"))

    read = read_splits({name: tmp_path / f"{name}.csv" for name in splits}, (), by_id=True)
    files = [tmp_path / f"{name}.h5" for name in splits]
    by_command, notes = open_corpus(read, files, query_features=tmp_path / "text.h5", centre=True)
    assert notes == profile_notes and "48 videos, 32 channels, centred" in notes[0]
    assert Digest(by_profile.features).hex == Digest(by_command.features).hex
    assert by_profile.names("qid") == by_command.names("qid") and "val/11" in by_command.names("qid")


def test_row_numbers_are_no_ids_beside_a_split_that_has_its_own(write):
    with pytest.raises(VmrlibError, match="line 2: query features are found by qid"):
        read_splits(
            {"train": TRAIN, "val": write("video,duration,start,end,query\nv,9,1,2,sits")}, (), by_id=True
        )


def predict_to(out, annotations=RELEASED / "val.csv"):
    given = [f"--annotations={annotations}", f"--features={RELEASED / 'rgb.h5'}", f"--out={out}"]
    return main(["predict", str(RELEASED / "qave"), *given])


@pytest.mark.parametrize("earlier", sorted(RELEASED.glob("*.jsonl")), ids=lambda path: path.stem)
def test_out_replaces_our_earlier_predictions(earlier, write):
    out = write(earlier.read_bytes().replace(b"\n", b"\r\n") + b"\n")
    assert predict_to(out) == 0 and len(out.read_text().splitlines()) == 3


def test_out_replaces_nothing_else(write, capsys):
    ours = [json.loads(line) for line in (RELEASED / "qave.jsonl").read_text().splitlines()]
    for content in [
        "mine",
        b"\xff\x00",
        [[1, 2]],
        [ours[0] | {"relevant_windows": [[2, 9]]}],
        [*ours, ours[0] | {"note": "checked"}],
        [*ours, {"qid": 1, "query": "sits", "vid": "v", "relevant_windows": [[2, 9, 1]]}],
        [ours[0] | {"pred_relevant_windows": [[1.0, 8.0, 0.9123]]}],  # another model's
        json.dumps(ours[0]) + "\n# my notes",
    ]:
        before = (out := write(content)).read_bytes()
        assert predict_to(out) == 1 and out.read_bytes() == before
        (line,) = capsys.readouterr().err.splitlines()
        assert f"{out}, line" in line and "Give another --out" in line
    before = (out := write((RELEASED / "val.csv").read_bytes())).read_bytes()
    assert predict_to(out, annotations=out) == 1 and out.read_bytes() == before


@pytest.mark.parametrize(
    "place", ["numpy.lib.format.open_memmap", "vmrlib.runs.saved.load_file", "vmrlib.runs.saved._built"]
)
def test_no_memory_is_not_taken_for_a_damaged_file(place, tmp_path, monkeypatch):
    np.save(tmp_path / "v0.npy", np.ones((20, 4)))
    # More than any address space, so that each library raises its own error.
    allocate = np.empty if place.startswith("numpy") else torch.empty
    monkeypatch.setattr(place, lambda *args: allocate(2**58))
    with pytest.raises(VmrlibError, match="ran out of memory"):
        vmrlib.predict(RELEASED / "qave", TRAIN[:1], tmp_path)


def test_training_outlives_a_disk_that_fills_as_it_saves(inputs, tmp_path, monkeypatch, capsys):
    write_bytes = Path.write_bytes

    def full(path, content):
        if "model" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    with monkeypatch.context() as patch, pytest.raises(VmrlibError, match="model.json.*No space left"):
        patch.setattr(Path, "write_bytes", full)
        train(tmp_path, inputs["features"])
    train(tmp_path, inputs["features"])
    assert "resuming after 1" in capsys.readouterr().err and (tmp_path / "model.json").exists()
