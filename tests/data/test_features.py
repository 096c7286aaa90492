from dataclasses import replace

import h5py
import numpy as np
import pytest
from toys import CPU, UNIFORM, batch_of, small, toy_corpus

from vmrlib.data import features
from vmrlib.data.annotations import Annotations
from vmrlib.data.features import open_features
from vmrlib.data.simulation import SimulatedFeatures
from vmrlib.data.text import Glove, StemVectors, stem, tokenize
from vmrlib.errors import VmrlibError
from vmrlib.models.batch import UNKNOWN_WORD
from vmrlib.runs.protocols import WrongVideo
from vmrlib.runs.run import Run, Schedule, View
from vmrlib.runs.run_folder import RunFolder


def hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array
    return open_features(path)


def test_a_table_too_large_for_memory_gives_the_same_batches(monkeypatch, tmp_path):
    monkeypatch.setenv("VMRLIB_CACHE", str(tmp_path))
    held = toy_corpus().load(CPU)
    monkeypatch.setattr(features, "MEMORY_SHARE", 0)
    paged = toy_corpus().load(CPU)
    assert isinstance(paged.table.rows, np.memmap)
    assert batch_of(paged, small("vslnet"), [0, 9]).clips.equal(batch_of(held, small("vslnet"), [0, 9]).clips)


@pytest.mark.parametrize(
    "text",
    [
        "a 1 2\nat 3 4\nb 5 6\n",
        "\ufeff3 2\r\n\r\na 1 2 \r\nat 3 4\r\nat name@x.com 7 8\r\n. . . 0 0\r\nb 5 6",
    ],
)
def test_glove_files(write, text):
    found = Glove(write(text)).lookup(["a", "at", "missing"])
    assert {word: vector.tolist() for word, vector in found.items()} == {"a": [1, 2], "at": [3, 4]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a 1 2\nb 3\n", "line 2"),
        ("a 1 2\nc 3", "line 2"),
        ("a 1 2\nb 3 4 5\n", "line 2"),
        ("a 1,5 2,5\n", "line 1"),
        ("", "none of"),
    ],
)
def test_bad_glove_files_are_named(write, text, message):
    with pytest.raises(VmrlibError, match=message):
        Glove(write(text)).lookup(["a", "b"])


def test_words_and_stems():
    assert tokenize(" A man's café-door.") == ["a", "man", "s", "café", "door"]
    assert tokenize("人开门 दरवाज़ा खोलता") == ["人", "开", "门", "दरवाज़ा", "खोलता"]
    assert tokenize("cafe\u0301\u00a0door") == ["caf\u00e9", "door"]
    for family in ("run runs running", "close closes closed closing", "dress dresses dressing"):
        assert len(set(map(stem, family.split()))) == 1
    vectors = StemVectors(8).lookup(["opens", "opening", "closes"])
    assert (vectors["opens"] == vectors["opening"]).all() and (vectors["opens"] != vectors["closes"]).all()


def test_a_simulated_event_shows_only_during_its_moment():
    rows = Annotations.of(
        ["a", "b", "c"], [40] * 3, [(10, 20), (25, 35), (10, 20)], ["opens", "opening", "runs"]
    )
    table = SimulatedFeatures(rows, noise=0, dim=256, distractor_videos=0).load()
    a, b, c = (table[video] - table[video][0] for video in "abc")
    assert len(a) == 40 and np.abs(a[:3]).max() < 1e-2 and np.abs(a[28:]).max() < 1e-2
    assert np.corrcoef(a[15], b[30])[0, 1] > 0.99 and abs(np.corrcoef(a[15], c[15])[0, 1]) < 0.3
    busy = SimulatedFeatures(rows, noise=0, dim=256).load()
    assert np.abs(busy["b"][15] - busy["b"][0]).mean() > 0.3


def test_simulated_noise_has_its_level_and_is_smooth_and_seeded():
    recipe = toy_corpus(noise=2).features
    noise = recipe.load().rows[1:] - replace(recipe, noise=0).load().rows[1:]
    assert noise.std() == pytest.approx(2, rel=0.05)
    assert np.corrcoef(noise[1:].ravel(), noise[:-1].ravel())[0, 1] == pytest.approx(0.7, abs=0.05)
    assert (recipe.load().rows == recipe.load().rows).all()


def test_test_words_stay_out_of_the_vocabulary():
    corpus = toy_corpus()
    seen = corpus.splits["train"].query[0].split()[0]
    test = replace(corpus.splits["test"][:1], query=np.array([seen + " xylophone"], object))
    feeder = replace(corpus, splits=corpus.splits | {"test": test}).load(CPU)
    assert "xylophone" not in feeder.vocabulary
    assert (batch_of(feeder, small("vslnet"), [0], "test").words == UNKNOWN_WORD).tolist() == [[False, True]]


def test_without_queries_every_query_looks_the_same():
    batch = batch_of(toy_corpus().without_queries().load(CPU), small("vslnet"), range(9))
    assert batch.words.tolist() == [[UNKNOWN_WORD]] * 9 and not batch.spellings.any()


def test_the_wrong_video_is_never_the_right_one():
    samples = toy_corpus().load(CPU).samples["train"]
    index = np.arange(len(samples))
    right, wrong = (
        samples.videos(index),
        WrongVideo().videos(samples, index, np.linspace(0, 0.999, len(index))),
    )
    assert (wrong.windows == right.windows).all() and ((wrong.rows > 0) == (right.rows > 0)).all()
    assert all(set(a) & set(b) <= {0} for a, b in zip(right.rows, wrong.rows, strict=True))


@pytest.mark.parametrize("model", ["moment-detr", "clip-span"])
def test_training_from_files_with_query_features_speech_and_several_windows(tmp_path, model):
    rng, corpus = np.random.default_rng(0), toy_corpus()
    train, val = corpus.splits["train"], corpus.splits["val"]
    second = np.where(
        np.arange(len(train))[:, None, None] % 2, np.nan, train.duration_s[:, None, None] * [0.9, 1]
    )
    rated = train.windows_s[:, 0, [0, 0, 1]]
    train = replace(train, windows_s=np.concatenate([train.windows_s, second], axis=1), marks_s=rated)
    val = replace(val, qid="v" + val.qid)
    corpus.features.load().save(tmp_path / "video.h5")
    corpus = replace(
        corpus,
        splits={"train": train, "val": val},
        features=open_features(tmp_path / "video.h5"),
        speech=hdf5(tmp_path / "speech.h5", {video: rng.random((7, 3)) for video in corpus.names("video")}),
        query_features=hdf5(
            tmp_path / "q.h5", {q: rng.random((1 + len(q), 5)) for q in [*train.qid, *val.qid]}
        ),
    )
    feeder = corpus.load(CPU)
    assert (feeder.inputs.word_dim, feeder.inputs.speech_dim) == (5, 3)
    assert batch_of(feeder, small(model), [0]).words.shape == (1, 1 + len(train.qid[0]), 5)
    run, folder = Run(corpus, small(model), Schedule(epochs=3, rate=3e-3)), RunFolder(tmp_path / "run")
    folder.complete(run, [View("train", UNIFORM)], CPU)
    assert folder.curve()[-1]["own loss"] < folder.curve()[0]["own loss"]
    assert folder.answers(run, View("train", UNIFORM)).truth.windows_s.shape[1] >= 2
