"""The video's share of a score, on models whose truth is known."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pytest

from vmrlib.bias.audit import audit
from vmrlib.bias.share import from_control, from_twins, twins
from vmrlib.bias.wrong_video import on_videos, wrong_videos
from vmrlib.cli import main
from vmrlib.data.annotations import Annotations
from vmrlib.data.catalog import RELEASES
from vmrlib.data.predictions import Predictions
from vmrlib.errors import VmrlibError

PLACES = np.array([[0, 0.2], [0.25, 0.45], [0.5, 0.7], [0.75, 0.95]])  # no two overlap
TRIALS = 200


class World:
    """Videos of 30 to 60 s. A video's two queries share one moment, which is at one of four places."""

    def __init__(self, seed, videos=150, sentences=25, place=None):
        self.random = np.random.default_rng(seed)
        duration_s = self.random.uniform(30, 60, videos).repeat(2)
        where = self.random.integers(4, size=videos).repeat(2) if place is None else place(duration_s)
        event = self.random.integers(sentences, size=videos)
        queries = [f"{verb}{number}" for number in event for verb in ("open", "shut")]
        names = [f"v{row // 2}" for row in range(2 * videos)]
        self.test = Annotations.of(names, duration_s, PLACES[where] * duration_s[:, None], queries)

    def mixture(self, watching):
        """Finds the moment in that share of the videos, whatever it is asked, and else guesses."""
        watches = (self.random.random(len(self.test) // 2) < watching).repeat(2)
        guess_s = PLACES[0] * self.test.duration_s[:, None]
        return np.where(watches[:, None, None], self.test.windows_s, guess_s[:, None])

    def share(self, source, spans_s):
        """For a model whose answer depends on the video alone."""
        if source == "twins":
            return from_twins(self.test, spans_s)
        rows = wrong_videos(self.test)[0]
        return from_control(self.test, spans_s, on_videos(self.test, rows), spans_s[rows])


def covers(share, truth):
    return share.interval[0] <= truth <= share.interval[1]


def test_twins_worked_by_hand():
    queries = ["Sit down.", "sit  down", "sit down", "sit down", "sit down", "stand"]
    test = Annotations.of(list("abcdde"), [30, 31, 38, 60, 60, 30], [[0, 5]] * 6, queries)
    near, far = twins(test)
    assert near.T.tolist() == [[0, 1], [1, 0]]  # c is too long, and d's two queries share a video
    assert sorted(far.T.tolist()) == [[0, 2], [1, 2], [2, 0], [2, 1]]


def test_a_share_worked_by_hand():
    # Thirty sentences are each on three videos, with moments early, early and late. The model is right.
    windows = np.tile([[0, 8], [0, 8], [20, 30]], (30, 1))
    test = Annotations.of([f"v{n}" for n in range(90)], [30] * 90, windows, [f"s{n // 3}" for n in range(90)])
    found = from_twins(test, test.windows_s).as_dict()
    assert (found["from"], found["queries"], found["own"]) == ("twins", 90, pytest.approx(100))
    assert (found["other_video"], found["lost"]) == pytest.approx([100 / 3, 200 / 3])


@pytest.mark.parametrize(("source", "sentences"), [("control", 25), ("twins", 60), ("twins", 2)])
@pytest.mark.parametrize("watching", [0.3, 1])
def test_intervals_cover_the_truth(source, sentences, watching):
    # On another video, a watching model is right only by chance: one time in four.
    truth, worlds = 75 * watching, [World(seed, sentences=sentences) for seed in range(TRIALS)]
    shares = [world.share(source, world.mixture(watching)) for world in worlds]
    shares = [share for share in shares if share]
    assert len(shares) > 0.9 * TRIALS and 0.92 <= np.mean([covers(share, truth) for share in shares]) <= 0.99
    assert np.mean([share.lost for share in shares]) == pytest.approx(truth, abs=1.5)


@pytest.mark.parametrize("source", ["control", "twins"])
def test_a_blind_model_that_answers_at_random_is_seldom_credited(source):
    worlds = [World(seed) for seed in range(TRIALS)]
    spans = [PLACES[w.random.integers(4, size=(300, 1))] * w.test.duration_s[:, None, None] for w in worlds]
    assert np.mean([w.share(source, spans_s).shown for w, spans_s in zip(worlds, spans, strict=True)]) <= 0.05


@pytest.mark.parametrize("source", ["control", "twins"])
@pytest.mark.parametrize("in_seconds", [True, False])
def test_a_fixed_answer_loses_nothing(source, in_seconds):
    world = World(0)
    spans_s = np.outer(np.full(300, 20) if in_seconds else world.test.duration_s / 2, [0, 0.7])[:, None]
    share = world.share(source, spans_s)
    assert share.own > 10 and share.lost <= 1e-9 and not share.shown


@pytest.mark.parametrize("source", ["control", "twins"])
@pytest.mark.parametrize("videos", [200, 2000])
def test_reading_the_duration_earns_no_credit(source, videos):
    # The duration gives the moment away, so a blind model is always right.
    worlds = [World(seed, videos, videos // 8, lambda s: 3 * (s > 45)) for seed in range(20)]
    shares = [world.share(source, world.test.windows_s) for world in worlds]
    assert sum(share.shown for share in shares) <= 1 and min(share.own for share in shares) > 99.99
    assert np.mean([share.lost for share in shares]) < 2


def lines(test, spans_s, named=False):
    return [
        {"qid": int(test.qid[row]), "pred_relevant_windows": spans_s[row].tolist()}
        | ({"vid": test.video[row]} if named else {})
        for row in range(len(test))
    ]


@pytest.fixture
def audited(write):
    """Audits a perfect model with the control given."""
    world = World(0)

    def run(control, test=world.test, **options):
        own = write(lines(test, test.windows_s), "own.jsonl")
        return audit(train=World(1).test, test=test, predictions=own, control=write(control), **options)

    run.test = world.test
    return run


@pytest.mark.parametrize("named", [True, False])
def test_a_control_is_read_with_or_without_its_videos(audited, named):
    rows = wrong_videos(audited.test)[0]
    result = audited(lines(on_videos(audited.test, rows), audited.test.windows_s[rows], named))
    same_place = np.isclose(audited.test.fractions, audited.test.fractions[rows])[:, 0, 0]
    assert result["video_share"]["other_video"] == pytest.approx(100 * same_place.mean())
    assert result.answers["video"].startswith("It uses the video.") and not result["commands"]


def test_a_control_may_name_wrong_videos_of_its_own_choice(audited):
    by_length = np.argsort(audited.test.duration_s, kind="stable")
    rows = np.roll(by_length, 2)[np.argsort(by_length)]
    result = audited(lines(on_videos(audited.test, rows), audited.test.windows_s[rows], named=True))
    assert result["control"]["confirmed"] and covers(result.video_share, 75)


def test_answers_on_the_right_videos_are_no_control(audited, tmp_path):
    test = audited.test
    with pytest.raises(VmrlibError, match="own video in 300 of its answers"):
        audited(lines(test, test.windows_s, True))
    with pytest.raises(VmrlibError, match="fits the right videos too well"):  # a rerun, known by its twins
        audited(lines(test, test.windows_s + 0.01))
    with pytest.raises(VmrlibError, match="is the predictions themselves"):
        audit(train=test, test=test, predictions=tmp_path / "own.jsonl", control=tmp_path / "own.jsonl")


def test_a_control_that_may_be_honest_is_doubted_and_not_refused(audited):
    # Without twins or video names, a strong blind model's control and a copy of the predictions are one file.
    test = replace(audited.test, query=np.array([f"s{row}" for row in range(300)], dtype=object))
    said = audited(lines(test, test.windows_s), test).answers["video"]
    assert said.startswith("This control cannot settle") and "check that it was really made" in said
    wrong = on_videos(test, wrong_videos(test)[0])
    assert audited(lines(wrong, test.windows_s, True), test).answers["video"].startswith("None of its score")


def test_the_control_of_a_blind_reader_of_the_order_is_not_refused(write):
    def story(prefix):
        videos = [f"{prefix}{row // 2}" for row in range(600)]
        return Annotations.of(videos, [32] * 600, [[0, 4], [28, 32]] * 300, ["sit"] * 600)

    test = story("v")
    own, control = (write(lines(test, test.windows_s), name) for name in "ab")
    assert audit(train=story("t"), test=test, predictions=own, control=control).video_share.lost == 0


def test_ids_made_of_a_video_and_a_number(write):
    def audited(test, spans_s):
        rows = lines(test, spans_s)
        rows = [entry | {"qid": f"{test.video[row]}_{row % 2}"} for row, entry in enumerate(rows)]
        own, control = (write(rows, name) for name in "ab")
        return audit(train=World(1).test, test=test, predictions=own, control=control)

    # A fixed share of the video gives the same file on both tests.
    world = World(0)
    assert audited(world.test, world.mixture(0)).video_share.lost <= 0
    with pytest.raises(VmrlibError, match="fits the right videos too well"):
        audited(world.test, world.test.windows_s)


def test_answers_to_another_split_are_no_control(audited):
    test, other = audited.test, World(2, videos=200).test
    elsewhere = replace(test, video=test.video + "x")
    for control, message in (
        (lines(other, other.windows_s), "for this split"),
        (lines(elsewhere, test.windows_s, True), "for this split"),
        (lines(test[:100], test.windows_s), "no entry for 200 of the 300"),
        (lines(test, 3 * other.windows_s), "another split|--unit"),
        (lines(on_videos(test, np.roll(np.arange(300), 2)), test.windows_s, True), "in length"),
    ):
        with pytest.raises(VmrlibError, match=message):
            audited(control)


def test_a_few_twins_tell_nothing():
    test = World(0, sentences=2000).test
    result = audit(train=test, test=test, predictions=Predictions(test.windows_s))
    assert result["video_share"] is None and "cannot be told" in result.answer


@pytest.mark.parametrize("watches", [True, False])
def test_the_whole_loop_through_the_command_line(tmp_path, monkeypatch, capsys, watches):
    """Audit, do as the audit says, and audit again, with a model that lives outside vmrlib."""
    monkeypatch.chdir(tmp_path)
    test = World(0, sentences=2000).test
    videos = {
        video: {"duration": test.duration_s[row], "timestamps": [test.windows_s[row, 0].tolist()] * 2}
        | {"sentences": list(test.query[row : row + 2])}
        for row, video in list(enumerate(test.video))[::2]
    }
    (tmp_path / "my test.json").write_text(json.dumps(videos))

    def predict(annotations, out):
        def answer(video, entry):
            start_s, end_s = videos[video]["timestamps"][0]
            return [start_s, end_s - 1] if watches else [0, entry["duration"] / 5]

        results = {
            video: [{"sentence": text, "timestamp": answer(video, entry)} for text in entry["sentences"]]
            for video, entry in json.loads((tmp_path / annotations).read_text()).items()
        }
        (tmp_path / out).write_text(json.dumps({"results": results}))

    predict("my test.json", "own.json")
    assert (
        main(["audit", "--train", "my test.json", "--test", "my test.json", "--predictions", "own.json"]) == 0
    )
    told = [line.strip() for line in capsys.readouterr().out.splitlines()]
    generate, again = (shlex.split(line)[1:] for line in told if line.startswith("vmrlib "))
    assert main(generate) == 0 and "300 queries" in capsys.readouterr().out
    predict("wrong-video/my test.json", "CONTROL")
    assert main([*again, "--json"]) == 0
    share = json.loads(capsys.readouterr().out)["video_share"]
    assert (share["from"], share["queries"]) == ("control", 300)
    assert share["interval"][0] <= 75 <= share["interval"][1] if watches else share["lost"] <= 1e-9


@pytest.mark.parametrize(("model", "own"), [("TimeChat-7B (paper)", 33.3), ("NumPro-FT", 43.9)])
def test_video_language_models_are_told_both_things(real_data, model, own):
    (release,) = (r for r in RELEASES if (r.model, r.dataset) == (model, "charades-sta"))
    result = audit("charades-sta", predictions=release.path, unit=release.unit, fps=release.fps)
    assert result.answers["video"].startswith("It uses the video.")
    assert result["video_share"]["own"] == pytest.approx(own, abs=0.1)
    assert ("loses to guessing" in result.answers["margin"]) == model.startswith("TimeChat")
    # Against labels that are not clipped to their videos, the same people score 42.7.
    assert (result["people"]["queries"], result["people"]["R1@0.5"]) == pytest.approx((1000, 44.02))
