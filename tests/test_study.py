from dataclasses import replace
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from toys import CPU, TINY, toy_corpus

from vmrlib.data.annotations import Annotations
from vmrlib.data.generator import generate
from vmrlib.data.simulation import SimulatedFeatures
from vmrlib.errors import VmrlibError
from vmrlib.methods import DEA, Diversified, Shuffle
from vmrlib.models.base import SpanDistribution
from vmrlib.report import kong_tables
from vmrlib.report.comparison import encoder_passes
from vmrlib.report.probes import best_bet
from vmrlib.report.scores import answers, blind_scores, gain, summary, tally
from vmrlib.runs.profile import Profile, find_profile
from vmrlib.runs.protocols import Original, Resized
from vmrlib.runs.run import View
from vmrlib.spans import iou
from vmrlib.study import Study


def test_the_paper_profile_has_ren_et_als_settings():
    profile = Profile.read(find_profile("paper"))
    model, schedule = (f("span-transformer", "charades-cd") for f in (profile.architecture, profile.schedule))
    assert (model.width, model.relevance_weight) == (256, 5)
    assert (schedule.rate, schedule.batch_size, schedule.epochs, schedule.weight_decay) == (1e-4, 64, 100, 0)
    assert Diversified() == Diversified(True, True, 10, 10, 1, 1)
    assert profile.architecture("2d-tan", "activitynet-cd").map_side == 64


def test_a_profile_extends_another_and_uses_only_the_data_sets_it_lists(write):
    text = 'extends = "public"\n[datasets.activitynet]\nfeatures = "a.h5"\n[models.viga]\nwidth = 8'
    path = write(text, "my.toml")
    profile = Profile.read(path)
    assert list(profile.datasets) == ["activitynet"]
    assert profile.data("activitynet").features == (str(path.parent / "a.h5"),)
    viga = profile.architecture("viga", "activitynet")
    assert (viga.width, viga.hidden, viga.length_fractions[-1]) == (8, 64, 1)


def test_a_resplit_listed_alone_keeps_its_sources_settings(write):
    alone = Profile.read(write('extends = "public"\n[datasets.activitynet-cd]', "my.toml"))
    assert alone.data("activitynet-cd") == Profile.read(find_profile("public")).data("activitynet-cd")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = ", "not TOML.*line 2"),
        ("sedes = 2", "no setting 'sedes'"),
        ("seeds = 0", "seeds must be a whole number from 1"),
        ("[models.vslnet]\nwidth = 'wide'", "width must be"),
        ("[models.vslnet]\ndropout = 1.0", "dropout must be below 1"),
        ("[models.vlsnet]\nwidth = 8", "no model 'vlsnet'"),
        ("[schedules.qave]\ndecay = 'cosine'", "decay must be one of"),
        ("[datasets.generated]\nnoise = -1", "noise must be"),
        ("[datasets.charades]", "no data set 'charades'"),
        ("datasets = 3", "must be a table"),
        ("[datasets.generated]\nfeatures = 'gone.h5'", "needs its features at .*gone.h5"),
        ("[datasets.generated]\nfeatures = '$NOT_A_VARIABLE/f'", "NOT_A_VARIABLE is not set"),
        ("[datasets.generated]\nfeatures = [1]", "features must be text"),
        ("[datasets.mine]\ntrain = 'a.csv'", "both a train and a test"),
        ("[datasets.mine]\ntrain = 'a.csv'\ntest = 'b.csv'", "needs its train split at .*a.csv"),
        ("[datasets.hirest]\ntrain = 'a.csv'\ntest = 'b.csv'", "built-in set's name"),
        ("[datasets.generated]\ntitle = 'A'\n[datasets.generated-resplit]\ntitle = 'A'", "title 'A'"),
        ("compare_on = ['mine']", "compare_on names 'mine'"),
    ],
)
def test_a_bad_profile_is_refused_before_any_training(write, text, message):
    with pytest.raises(VmrlibError, match=message):
        Study(write(f'extends = "demo"\n{text}\n', "my.toml")).check()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"datasets": ["hirest"]}, "no data set"),
        ({"seeds": 0}, "at least 1"),
        ({"device": "abacus"}, "no device"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(VmrlibError, match=message):
        Study("demo", **options)


def test_real_splits_share_no_videos_and_tests_are_never_capped(real_data):
    study = Study("public")
    for name, data in study.datasets.items():
        splits = study.corpus(name).splits
        videos = [set(split.video) for split in splits.values()]
        assert sum(map(len, videos)) == len(set.union(*videos)), name
        assert splits["test"].qid.tolist() == data.test.clean().qid.tolist()
    assert 12_000 <= len(study.corpus("activitynet").splits["train"]) < 12_030


def test_a_profile_with_files_of_features_trains_on_them(tmp_path, write):
    data = generate(20)
    SimulatedFeatures(Annotations.concat([data.train, data.test])).load().save(tmp_path / "video.h5")
    ids = [[f"{name}/{qid}" for qid in split.qid] + list(split.qid) for name, split in data.splits.items()]
    with h5py.File(tmp_path / "queries.h5", "w") as file:
        for qid in {*ids[0], *ids[1]}:
            file[qid] = np.arange(6.0)
    text = f'extends = "{TINY}"\n[datasets.generated]\nvideos = 20\n'
    study = Study(
        write(text + 'features = "video.h5"\nquery_features = "queries.h5"', "my.toml"),
        jobs=1,
        store=tmp_path,
    )
    (result,) = study.train({0: study.runs("clip-span", "generated")})[0]
    assert result.model().inputs.word_dim == 6 and len(result.scores(View("test"))) == len(data.test)


@pytest.fixture
def own_profile(tmp_path, write, monkeypatch):
    """A user's CSV files, with durations apart, two kinds of features and query vectors."""
    data = generate(40)
    table = SimulatedFeatures(Annotations.concat([data.train, data.test])).load()
    table.save(tmp_path / "one.h5")
    (tmp_path / "two").mkdir()
    for video in table.extents:
        np.save(tmp_path / "two" / f"v_{video}.npy", table[video][::2, :3])
    durations = {}
    with h5py.File(tmp_path / "queries.h5", "w") as queries:
        for name in ("train", "test"):
            split = data.splits[name]
            start_s, end_s = split.windows_s[:, 0].T
            columns = {"video": split.video, "start": start_s, "end": end_s, "query": split.query}
            pd.DataFrame(columns).to_csv(tmp_path / f"{name}.csv", index=False)
            durations |= dict(zip(split.video, split.duration_s, strict=True))
            queries.update({f"{name}/{row}": [end, 0] for row, end in enumerate(end_s)})
    write(durations, "durations.json")
    monkeypatch.setenv("MINE", str(tmp_path))
    text = f"""extends = '{TINY}'
        compare_on = ["mine"]
        [datasets.mine]
        title = "My videos"
        train = "train.csv"
        test = "$MINE/test.csv"
        durations = "durations.json"
        features = ["one.h5", "${{MINE}}/two"]
        query_features = "queries.h5"
        centre = true
        [datasets.shifted]
        resplit_of = "mine"
    """
    return write(text, "my.toml")


def test_a_users_own_data_set_and_its_resplit(own_profile, capsys):
    study = Study(own_profile)
    study.check()
    assert "My videos: features for 40 videos, 19 channels, centred" in capsys.readouterr().err
    assert study.title("shifted") == "My videos, resplit"
    assert study.rests_on("shifted") == ["real annotations", "real features"]
    assert (study.compared_datasets, study.resplit_datasets) == (["mine"], ["shifted"])
    feeder = study.corpus("shifted").load(CPU)
    test = feeder.samples["test"].annotations
    assert [feeder.query_table[qid][0, 0] for qid in test.qid] == pytest.approx(test.windows_s[:, 0, 1])
    assert feeder.table[test.video[0]].mean(axis=0) == pytest.approx(0, abs=1e-5)
    assert "lacking" in study.without_resplit("mine") and not study.without_resplit("mine", "shifted")
    own = kong_tables.own_datasets(study, "mine")
    assert "need HiREST, which is lacking here; My videos stands in" in kong_tables.stand_ins(study, own)


def test_a_resplit_of_a_users_data_set_can_be_used_alone(own_profile, write):
    child = write('extends = "my.toml"\n[datasets.shifted]', "child.toml")
    expected = Study(own_profile).datasets["shifted"].test.qid.tolist()
    for study in Study(child), Study(own_profile, datasets=["shifted"]):
        assert study.compared_datasets == ["shifted"]
        assert study.datasets["shifted"].test.qid.tolist() == expected


def test_no_run_is_declared_on_features_that_are_cut_short(own_profile):
    file = max((own_profile.parent / "two").iterdir(), key=lambda file: file.stat().st_size)
    np.save(file, np.load(file)[:3])
    with pytest.raises(VmrlibError, match="1 of 40 lengths"):
        Study(own_profile).runs("vslnet", "mine")
    own_profile.write_text(own_profile.read_text().replace("centre = true", "check_lengths = false"))
    assert Study(own_profile).runs("vslnet", "mine")


def test_second_stages_share_their_bases_reversed_sets_and_cost_what_they_claim(tmp_path):
    study = Study(TINY, seeds=2, jobs=1, store=tmp_path)
    runs = [replace(run, schedule=replace(run.schedule, epochs=2)) for run in study.runs("qave", "generated")]
    bases = study.train({"base": runs})["base"]
    more = DEA(grow=False, fair_weight=0)
    stages = study.train(
        {"dea": study.second_stage(bases, DEA()), "more": study.second_stage(bases, more, Original())}
    )
    truths = [[a.truth.windows_s for a in answers(group, "reversed")] for group in (bases, *stages.values())]
    assert np.array_equal(truths[0], truths[1]) and np.array_equal(truths[0], truths[2])
    assert not np.array_equal(*truths[0])  # each seed has its own density
    assert type(stages["more"][0].run.protocol) is Original
    costs = [runs[0], stages["dea"][0].run, stages["more"][0].run, replace(runs[0], method=Shuffle())]
    assert list(map(encoder_passes, costs)) == [2, 4, 3, 4]
    union, original = blind_scores(bases, "redis")[0], blind_scores(bases, View("test"))[0]
    assert len(union) == 2 * len(original) and union.iloc[: len(original)].equals(original)


def test_the_best_bet_pools_the_chances_of_spans_that_overlap():
    p = torch.zeros(1, 9, 9)
    p[0, 0, 0], p[0, 3, 6], p[0, 4, 7] = 0.4, 0.3, 0.3
    head = SimpleNamespace(distribution=lambda _: SpanDistribution.from_scores(p.log(), torch.ones(1, 9) > 0))
    spans, chance = best_bet(head, {}, 1)
    assert chance.item() == pytest.approx(0.6) and (iou(spans[0] * 9, [[3, 7], [4, 8]]) > 0.499).all()


def test_cells_average_seeds_and_pair_queries():
    def seed(*values):
        return pd.DataFrame({"R1@0.5": values}, index=list("aabc"))

    ours, theirs = (
        [seed(100, 0, 100, 100), seed(100, 0, 0, 0)],
        [seed(90, -10, 90, 90), seed(90, -10, -10, -10)],
    )
    cells = summary(ours, metrics=["R1@0.5"])
    assert cells["ours", "R1@0.5"] == 50 and cells["ours", "seed sd"] == pytest.approx(25 * 2**0.5)
    assert list(gain(ours, theirs).values()) == pytest.approx([10, 10, 10, 0])
    gains = pd.DataFrame([[2, 1, 3], [-1, -3, 1], [-4, -5, -3], [5, 4, 6]], columns=["gain", "low", "high"])
    assert tally(gains).startswith("higher in 2, lower in 1 and not told apart in 1 of 4")
    assert tally(gains.iloc[[0, 3]]) == "higher in 2 of 2 comparisons (from +2.0 to +5.0 points)"
    assert tally(gains.iloc[[1]]) == "not told apart, at -1.0 points (-3.0 to +1.0)"


def test_intervals_allow_for_the_luck_of_the_seed():
    def bounds(values):
        cells = summary([pd.DataFrame({"R1@0.5": row}) for row in values], metrics=["R1@0.5"])
        return cells["ours", "low"], cells["ours", "high"]

    # Where videos do not differ, it is Student's interval.
    means = np.array([30.0, 31, 35])
    assert bounds(np.outer(means, np.ones(50))) == pytest.approx(
        stats.t.interval(0.95, 2, 32, stats.sem(means))
    )
    # With both kinds of noise, it covers the true mean of 50, which videos alone would not.
    rng = np.random.default_rng(0)
    trials = [rng.normal(50, 2, (3, 1)) + rng.normal(0, 7, 50) for _ in range(200)]
    covered = np.mean([low < 50 < high for low, high in map(bounds, trials)])
    by_videos = np.mean([low < 50 < high for low, high in (bounds([t.mean(axis=0)]) for t in trials)])
    assert by_videos < 0.88 and covered >= 0.95


@pytest.mark.parametrize(("factor", "filler"), [(0.5, "blank"), (2, "blank"), (3, "footage")])
def test_resizing_changes_only_what_comes_before_the_moment(factor, filler):
    samples = toy_corpus().load(CPU).samples["train"]
    index = np.arange(len(samples))
    before, after = (
        samples.videos(index),
        Resized(factor, filler).videos(samples, index, np.zeros(len(index))),
    )
    assert np.nanmin(after.windows) > -1e-9
    assert np.diff(after.windows[:, 0])[:, 0] * after.duration_s == pytest.approx(
        np.diff(samples.annotations.windows_s[:, 0])[:, 0]
    )
    for i in index:
        old, new = before.rows[i, : before.lengths[i]].tolist(), after.rows[i, : after.lengths[i]].tolist()
        added = new[: -len(old)]
        assert new[len(added) :] == old[-len(new) :] and not set(added) & set(old)
        assert factor < 1 or (
            len(new) == factor * len(old) and all(added) == any(added) == (filler == "footage")
        )
