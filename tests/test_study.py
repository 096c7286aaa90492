from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
from toys import CPU, TINY, toy_corpus

from vmrlib.data.annotations import Annotations
from vmrlib.data.generator import generate
from vmrlib.data.simulation import SimulatedFeatures
from vmrlib.errors import VmrlibError
from vmrlib.methods import DEA, Diversified, Plain, Shuffle
from vmrlib.models.vslnet import VSLNet
from vmrlib.report.outputs import Outputs
from vmrlib.report.scores import guessing
from vmrlib.report.views import both_halves, reversed_half
from vmrlib.runs.profile import Profile, find_profile
from vmrlib.runs.protocols import Original, Resized
from vmrlib.runs.run import View
from vmrlib.spans import VIGA_CHARADES_LENGTHS
from vmrlib.study import Study, at_equal_cost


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
    truths = [
        [r.answers(reversed_half(r)).truth.windows_s for r in group] for group in (bases, *stages.values())
    ]
    assert np.array_equal(truths[0], truths[1]) and np.array_equal(truths[0], truths[2])
    assert not np.array_equal(*truths[0])  # each seed has its own density
    assert type(stages["more"][0].run.protocol) is Original
    costs = [runs[0], stages["dea"][0].run, stages["more"][0].run, replace(runs[0], method=Shuffle())]
    assert [run.encoder_passes for run in costs] == [2, 4, 3, 4]
    assert [run.encoder_passes for run in at_equal_cost(costs)] == [4, 4, 4, 4]
    guesser = guessing(bases)[0]
    union, original = guesser.scores(*both_halves(guesser)), guesser.scores(View("test"))
    assert len(union) == 2 * len(original) and union.iloc[: len(original)].equals(original)
    assert np.array_equal(guesser.answers(reversed_half(guesser)).truth.windows_s, truths[0][0])


@pytest.mark.parametrize("first", [Plain(), Shuffle()])
def test_a_method_with_two_stages_is_one_entry_like_any_other(tmp_path, first):
    study = Study(TINY, seeds=2, jobs=1, store=tmp_path)
    mute = study.corpus("generated").without_queries()
    at_once = study.train({"dea": study.runs("qave", "generated", DEA(inner=first), corpus=mute)})["dea"]
    stored = sorted(tmp_path.glob("*/weights.safetensors"))
    bases = study.train({"base": study.runs("qave", "generated", first, corpus=mute)})["base"]
    in_steps = study.train({"dea": study.second_stage(bases, DEA())})["dea"]
    assert [result.folder for result in at_once] == [result.folder for result in in_steps]
    assert len(stored) == 4 and stored == sorted(tmp_path.glob("*/weights.safetensors"))


def test_a_model_from_a_cell_keeps_its_size_and_gets_the_profiles_schedule():
    study = Study("demo")
    (run,) = study.runs(VSLNet(width=8, heads=2), "generated")
    assert (run.model.width, run.schedule) == (8, study.runs("vslnet", "generated")[0].schedule)
    with pytest.raises(VmrlibError, match="one of vslnet, viga.* or an Architecture"):
        study.runs(VSLNet, "generated")


@pytest.mark.parametrize("ask", [Study.title, Study.corpus, Study.rests_on, lambda s, d: s.runs("viga", d)])
def test_a_wrong_data_set_is_answered_with_the_right_ones(ask):
    with pytest.raises(VmrlibError, match="no data set 'charades'.*it has generated, generated-resplit"):
        ask(Study(TINY), "charades")


def test_window_lengths_follow_the_training_moments_unless_the_profile_gives_them(write):
    rows = "".join(f"v{i},100,10,{11 + i % 3},a door opens\n" for i in range(30))
    write("video,duration,start,end,query\n" + rows, "short.csv")
    text = 'extends = "public"\n[datasets.mine]\ntrain = "short.csv"\ntest = "short.csv"\n'
    assert Study(write(text, "my.toml")).architecture("viga", "mine").answer_lengths == (0.01, 0.02, 0.03)
    given = write(text + "models.viga.length_fractions = [0.5]", "my.toml")
    assert Study(given).architecture("viga", "mine").answer_lengths == (0.5,)


@pytest.mark.parametrize(
    ("profile", "dataset"),
    [("public", "charades-cd"), ("paper", "charades-sta"), ("demo", "generated-resplit")],
)
def test_the_built_in_profiles_keep_vigas_own_lengths_for_charades(profile, dataset):
    other_moments = toy_corpus().splits["train"]
    viga = Study(profile).profile.architecture("viga", dataset, other_moments)
    assert viga.answer_lengths == VIGA_CHARADES_LENGTHS


@pytest.mark.parametrize("profile", ["demo", "public", "charades-clip"])
def test_a_notebook_run_by_hand_leaves_the_saved_figures_alone(tmp_path, monkeypatch, profile):
    saved = tmp_path / "figures" / profile
    for folder in saved, tmp_path / "notebooks":
        folder.mkdir(parents=True)
    (saved / "scores.csv").write_text("committed")
    monkeypatch.chdir(tmp_path / "notebooks")
    study = Study(profile)
    Outputs.of(study, "01_lesson").table("scores", pd.DataFrame({"a": [1]}), caption="", rests_on=[])
    assert study.saved_figures == saved and [path.read_text() for path in saved.iterdir()] == ["committed"]
    assert (saved.with_name(f"{profile}-draft") / "scores.csv").read_text() == "a\n1\n"


def test_only_a_whole_profile_has_its_folder_of_figures(write):
    def folder(profile="public", **options):
        return Study(profile, **options).saved_figures.name

    assert folder() == folder(seeds=3, jobs=1, datasets=list(Profile.read(find_profile("public")).datasets))
    assert (folder(), folder(seeds=1)) == ("public", "public-seeds1")
    assert folder(datasets=["hirest", "charades-sta"]) == "public-charades-sta+hirest"
    assert folder(write('extends = "demo"', "public.toml")) == "public-own"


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
