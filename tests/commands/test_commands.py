"""`train` and `predict`, on files in which the moment is plain to see."""

import json
import os
import pickle
import shutil
from dataclasses import dataclass, replace

import h5py
import numpy as np
import pytest
from filelock import FileLock
from torch import nn
from toys import toy_run

import vmrlib
from vmrlib.cli import main
from vmrlib.methods import DEA, METHODS
from vmrlib.models import MODELS
from vmrlib.models.base import Architecture, Encoding
from vmrlib.models.layers import Words, masked_mean
from vmrlib.models.targets import BoundaryHead
from vmrlib.runs.result import Result
from vmrlib.runs.run import View
from vmrlib.runs.store import Store

HEADER = "video,duration,start,end,query\n"
VERBS = ("sits", "runs", "eats")


class Filter(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.words, self.text = Words(inputs), nn.Linear(inputs.word_dim, width)
        self.video = nn.Conv1d(inputs.clip_dim, width, 3, padding=1)

    def forward(self, batch):
        clips, sentence = (
            self.video(batch.clips.mT).mT,
            self.text(masked_mean(self.words(batch), batch.word_mask)),
        )
        return Encoding(clips + 0.1 * sentence[:, None], batch.clip_mask, sentence, clips[:, 0])


class Ends(BoundaryHead):
    def __init__(self, width):
        super().__init__()
        self.ends = nn.Linear(width, 2)

    def forward(self, encoding):
        start, end = self.ends(encoding.clips).unbind(-1)
        return {"mask": encoding.mask, "start": start, "end": end}


@dataclass(frozen=True)
class Own(Architecture):
    width: int = 4

    def encoder(self, inputs):
        return Filter(inputs, self.width)

    def head(self):
        return Ends(self.width)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """One row a second. Channel 0 is 1 in the moment, and channel 1 numbers the video."""
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    (folder / "clips").mkdir()
    lines = []
    for video in range(64):
        seconds, start = 16 + video % 5, rng.integers(1, 11)
        rows = np.zeros((seconds, 3), np.float32)
        rows[start : start + 4, 0], rows[:, 1] = 1, video
        np.save(folder / "clips" / f"v{video}.npy", rows)
        lines.append(f"v{video},{seconds},{start},{start + 4},person {VERBS[video % 3]}\n")
    (folder / "train.csv").write_text(HEADER + "".join(lines[:48]))
    (folder / "val.csv").write_text(HEADER + "".join(lines[48:]))
    (folder / "glove.txt").write_text(
        "".join(f"{word} {i} 1 0\n" for i, word in enumerate(["person", *VERBS]))
    )
    (folder / "quick.toml").write_text(
        'extends = "public"\n[schedules]\ndefault = { epochs = 6, batch_size = 8, rate = 0.05 }'
    )
    return folder


def train(data, out, model=None, val="val.csv", **options):
    options = {"profile": data / "quick.toml", "features": data / "clips", **options}
    return vmrlib.train(data / "train.csv", data / val, model=model or Own(width=6), out=out, **options)


def train_command(data, out):
    files = {"train": "train.csv", "val": "val.csv", "features": "clips", "glove": "glove.txt"}
    paths = [f"--{option}={data / name}" for option, name in files.items()]
    return [
        "train",
        *paths,
        "--model=vslnet",
        "--epochs=1",
        f"--profile={data / 'quick.toml'}",
        f"--out={out}",
    ]


def predict_command(data, model, out, annotations=None, features=None):
    given = [f"--annotations={annotations or data / 'val.csv'}", f"--features={features or data / 'clips'}"]
    return ["predict", str(model), *given, f"--out={out}"]


@pytest.fixture(scope="module")
def model(data):
    assert main(train_command(data, data / "model")) == 0
    return data / "model"


def refusal(capsys, command):
    capsys.readouterr()
    assert main(command) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_model_that_watches_beats_both_controls(data, tmp_path):
    training = train(data, tmp_path)
    scores = {name: row["mIoU"] for name, row in training.scores.items()}
    assert scores.pop("model") > 95 and max(scores.values()) < 50
    assert list(scores)[:4] == ["wrong_video", "whole_video", "prior", "text"] and "ordered" not in scores
    assert "over wrong_video: too few videos to tell" in str(training) and "Warning" not in str(training)
    assert sorted(contents(tmp_path)) == ["curve.json", "model.json", "weights.safetensors"]


@pytest.mark.parametrize("method, centre", [*((method, True) for method in METHODS), ("plain", False)])
def test_a_saved_model_repeats_its_validation_scores(data, tmp_path, method, centre):
    training = train(data, tmp_path / "a", method=method, epochs=1, centre=centre)
    moved = (tmp_path / "a").rename(tmp_path / "b")
    vmrlib.predict(moved, data / "val.csv", data / "clips", tmp_path / "out.jsonl", own=[Own])
    scores = vmrlib.evaluate(data / "val.csv", tmp_path / "out.jsonl")
    assert scores["mIoU"] == pytest.approx(training.scores["model"]["mIoU"]) and "mAP" in scores.scores
    stages = [stage["method"]["name"] for stage in json.loads((moved / "model.json").read_text())["stages"]]
    assert stages == ["plain"] * (method == "dea") + [method]
    with pytest.raises(vmrlib.VmrlibError, match="'Own', which is not part of vmrlib"):
        vmrlib.predict(moved, data / "val.csv", data / "clips")


@pytest.mark.parametrize("name", MODELS)
def test_any_run_can_be_saved(name, tmp_path):
    run, store = toy_run(name), Store(tmp_path / "store", 1, "cpu")
    result = Result(run, *store.complete([(run, ())]), store)
    vmrlib.save(result, tmp_path / "model")
    expected = result.answers(View("test")).spans_s
    shutil.rmtree(tmp_path / "store")
    found = vmrlib.predict(tmp_path / "model", run.corpus.splits["test"], run.corpus.features)
    np.testing.assert_allclose(found.spans_s[:, :1], expected, atol=1e-4)


def test_killed_training_resumes_to_the_same_model(data, tmp_path, monkeypatch, capsys):
    train(data, tmp_path / "whole", method=DEA(), epochs=4)
    epochs, move = [], os.replace

    # Patching the training code would rename the run, so the kill comes from the file system.
    def move_then_die(source, target):
        move(source, target)
        if target.name == "checkpoint.safetensors":
            epochs.append(target)
        if target.name == "curve.json" and len(epochs) in (2, 5):
            raise KeyboardInterrupt

    monkeypatch.setattr("os.replace", move_then_die)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(data, tmp_path / "killed", method=DEA(), epochs=4)
        assert "has not finished" in refusal(
            capsys, predict_command(data, tmp_path / "killed", tmp_path / "p")
        )
    train(data, tmp_path / "killed", method=DEA(), epochs=4)
    assert len(epochs) == 4 + 2 and "resuming after 1" in capsys.readouterr().err
    assert contents(tmp_path / "killed") == contents(tmp_path / "whole")

    epochs.clear()
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path / "changed", epochs=2)
    train(data, tmp_path / "changed", epochs=2, seed=1)
    assert len(epochs) == 2 + 2 and "starts afresh" in capsys.readouterr().err


def test_train_replaces_nothing(data, model, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    for out in model, tmp_path:
        before = contents(out)
        assert "already holds" in refusal(capsys, train_command(data, out))
        assert contents(out) == before
    assert "is a file" in refusal(capsys, train_command(data, tmp_path / "notes.txt"))
    with (
        FileLock(tmp_path / "busy/unfinished-model.json.d/lock"),
        pytest.raises(vmrlib.VmrlibError, match="Another"),
    ):
        train(data, tmp_path / "busy")


@pytest.mark.parametrize(
    "option, message",
    [
        ("--model=vsl", "choose from vslnet"),
        ("--method=best", "choose from plain"),
        ("--epochs=0", "whole number from 1"),
        ("--max-clips=100000", "from 1 to 4096"),
        ("--seed=-1", "--seed"),
        ("--device=abacus", "no device"),
        ("--glove={}/val.csv", "val.csv"),
        ("--features={}/val.csv", "val.csv"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(data, tmp_path, capsys, option, message):
    command = [part for part in train_command(data, tmp_path / "out") if part.split("=")[0] not in option]
    assert message in refusal(capsys, [*command, option.format(data)])
    assert not (tmp_path / "out").exists()


def test_train_reports_dirt_and_shared_videos(data, tmp_path, write, capsys):
    val = write(HEADER + "v0,16,2,30,sits\nv0,16,9,3,runs\n")
    training = train(data, tmp_path / "out", val=val, epochs=1)
    notes = capsys.readouterr().err
    assert "end past duration 1, reversed 1" in notes and "inside the video: 1" in notes
    assert "1 of 1 validation videos are also training videos" in str(training)
    assert "wrong_video" not in training.scores and "`evaluate` also scores 1 with" in str(training)


def test_labels_change_no_prediction(data, model, tmp_path, write, capsys):
    queries = [("v50", 16, "person sits"), ("v51", 17, "zebra yawns"), ("v52", 18, "?")]
    tables = [
        HEADER + "".join(f"{v},{d},{times},{q}\n" for v, d, q in queries) for times in ("1,5", "9,3", "50,60")
    ]
    tables.append("video,duration,query\n" + "".join(f"{v},{d},{q}\n" for v, d, q in queries))
    tables.append([{"qid": i, "vid": v, "duration": d, "query": q} for i, (v, d, q) in enumerate(queries)])
    found = []
    for table in tables:
        assert main(predict_command(data, model, tmp_path / "out.jsonl", write(table))) == 0
        found.append(records(tmp_path / "out.jsonl"))
    assert all(lines == found[0] for lines in found) and [line["qid"] for line in found[0]] == [0, 1, 2]
    for line in found[0]:
        start, end, score = np.array(line["pred_relevant_windows"]).T
        assert (start < end).all() and len(score) == 10 and (np.diff(score) <= 0).all()
    assert "2 of 4 words are unknown to the model" in capsys.readouterr().err


def other_features(data, path, dim):
    with h5py.File(path, "w") as file:
        for clips in (data / "clips").iterdir():
            file[clips.stem] = np.random.default_rng(0).random((len(np.load(clips)), dim))
    return path


def test_the_wrong_features_are_refused(data, model, tmp_path, capsys):
    wide = other_features(data, tmp_path / "wide.h5", 5)
    command = predict_command(data, model, tmp_path / "p", features=wide)
    assert "--features of 3 channels, but is given --features of 5" in refusal(capsys, command)
    train(data, tmp_path / "joined", features=[data / "clips", wide], speech=wide, epochs=1)
    for features, speech, message in [
        ([wide, data / "clips"], wide, r"\[3, 5\] wide, in order"),
        ([data / "clips", wide], (), "--speech of 5 channels, but is given no --speech"),
    ]:
        with pytest.raises(vmrlib.VmrlibError, match=message):
            vmrlib.predict(tmp_path / "joined", data / "val.csv", features, speech=speech, own=[Own])


def test_query_features_replace_words(data, tmp_path):
    splits = [vmrlib.read_annotations(data / name) for name in ("train.csv", "val.csv")]
    splits = [replace(split, qid=split.video) for split in splits]
    given = {"query_features": other_features(data, tmp_path / "text.h5", 7)}
    training = vmrlib.train(*splits, data / "clips", Own(), tmp_path / "out", epochs=1, **given)
    found = vmrlib.predict(tmp_path / "out", splits[1], data / "clips", own=[Own], **given)
    assert vmrlib.evaluate(splits[1], found)["mIoU"] == pytest.approx(training.scores["model"]["mIoU"])
    with pytest.raises(vmrlib.VmrlibError, match="given no --query-features"):
        vmrlib.predict(tmp_path / "out", splits[1], data / "clips", own=[Own])


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "pickled": lambda content: pickle.dumps({"format": 1}),
    "foreign": lambda content: b"[1, 2, 3]",
}


@pytest.mark.parametrize(
    "name, damage",
    [
        *((name, damage) for name in ("model.json", "weights.safetensors") for damage in DAMAGE.values()),
        ("model.json", lambda content: content.replace(b'"format": 2', b'"format": 3')),
        ("model.json", lambda content: content.replace(b'"width": 32', b'"width": 16')),
        ("model.json", lambda content: content.replace(b'"eats",', b"")),
    ],
)
def test_a_damaged_model_gives_one_line(data, model, tmp_path, capsys, name, damage):
    copy = shutil.copytree(model, tmp_path / "copy")
    (copy / name).write_bytes(damage((copy / name).read_bytes()))
    assert name in refusal(capsys, predict_command(data, copy, tmp_path / "p"))
    assert not (tmp_path / "p").exists()
