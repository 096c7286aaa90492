"""What version 0.1 stored (format 1, made by `make.py`) opens, and gives the answers that it gave then."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import vmrlib
from vmrlib.data.features import open_features
from vmrlib.data.predictions import Predictions
from vmrlib.runs.store import RunFolder

HERE = Path(__file__).parent
INPUTS = json.loads((HERE / "inputs.json").read_text())


def assert_same_answers(found, stored):
    now, then = ([json.loads(line) for line in path.read_text().splitlines()] for path in (found, stored))
    assert len(then) == 3
    for new, old in zip(now, then, strict=True):
        windows = new.pop("pred_relevant_windows"), old.pop("pred_relevant_windows")
        np.testing.assert_allclose(*windows, rtol=1e-4, atol=1e-6)
        assert new == old


@pytest.mark.parametrize("model", INPUTS)
def test_a_released_model_gives_the_same_answers(model, tmp_path):
    inputs = {option: [HERE / name for name in names] for option, names in INPUTS[model].items()}
    vmrlib.predict(HERE / model, HERE / "val.csv", out=tmp_path / "out.jsonl", device="cpu", **inputs)
    assert_same_answers(tmp_path / "out.jsonl", HERE / f"{model}.jsonl")


def test_released_generated_files_open(tmp_path):
    truth, features = HERE / "generated/annotations.jsonl", HERE / "generated/features.h5"
    vmrlib.predict(HERE / "2d-tan", truth, features, tmp_path / "out.jsonl", device="cpu")
    assert_same_answers(tmp_path / "out.jsonl", HERE / "generated.jsonl")

    # Each moment's speech is still its source's, row for row.
    edited, source = vmrlib.read_annotations(truth), vmrlib.read_annotations(HERE / "val.csv")
    moments = []
    for queries, path in (edited, HERE / "generated/speech.h5"), (source, HERE / "speech.h5"):
        table, spans = open_features(path).load(queries.video), queries.windows_s[:, 0].round().astype(int)
        moments.append([table[video][slice(*span)] for video, span in zip(queries.video, spans, strict=True)])
    np.testing.assert_array_equal(*moments)


def test_a_released_run_folder_opens():
    folder = RunFolder(HERE / "run")
    settings, curve = folder.settings(), folder.curve()
    assert (settings["format"], settings["model"]["class"], folder.precision()) == (1, "ClipSpan", "fp32")
    assert [row["epoch"] for row in curve] == list(range(1, 13))
    assert all(np.isfinite(weights).all() for weights in load_file(folder.weights).values())

    # The stored answers score what the best epoch did, since this run's test split is its validation split.
    truth, answers = vmrlib.read_annotations(HERE / "val.csv"), sorted(folder.path.glob("*.npz"))
    assert len(answers) == 2
    for path in answers:
        with np.load(path, allow_pickle=False) as file:
            assert file["qid"].tolist() == truth.qid.tolist()
            score = vmrlib.evaluate(truth, Predictions(file["spans_s"]))["mIoU"]
        assert score == pytest.approx(max(row["val mIoU"] for row in curve))
