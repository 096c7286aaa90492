"""Notebook 08: its verdicts on models whose truth is known, and its committed results on released ones."""

import json
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from notebook_cells import ROOT, definitions, sources
from toys import TINY

import vmrlib
from vmrlib.data.annotations import Annotations
from vmrlib.data.catalog import RELEASES
from vmrlib.data.generator import generate
from vmrlib.data.predictions import Predictions
from vmrlib.report.manifest import read_manifest, read_table
from vmrlib.report.outputs import Outputs
from vmrlib.report.tables import R1

OWN_ENTRY = '# models["charades-sta", "My model"] = "my_answers.jsonl"'
BLIND, LEANING = "Guessing stand-in (sees 0%)", "Guessing stand-in (sees 20%)"
EARLY, RANDOM = "Early stand-in (sees 20%)", "Random stand-in (sees 30%)"


def run(profile, folder, entry=OWN_ENTRY):
    """The notebook's variables, with `entry` in place of the example of one's own model."""
    variables = {"PROFILE": str(profile), "OPTIONS": {"figures": folder, "store": folder}}
    assert sum(OWN_ENTRY in source for source in sources("08")) == 1
    with pytest.MonkeyPatch.context() as patch:  # test_notebooks.py saves the figures
        patch.setattr(Outputs, "figure", lambda *_, **__: plt.close("all"))
        for source in sources("08"):
            exec(source.replace(OWN_ENTRY, entry), variables)
    return variables


def committed(name):
    return read_table(ROOT / "figures" / "public" / f"{name}.csv", 1, 2)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return run("demo", tmp_path_factory.mktemp("demo"))


def test_the_stand_ins_are_found_out(demo):
    margins, swaps, habits = (demo[name].loc["Generated"] for name in ("margins", "swaps", "habits"))
    assert margins[f"at {R1}"][[BLIND, LEANING, EARLY]].tolist() == ["level", "beats", "loses"]
    assert swaps.index[swaps["uses the video"] == "yes"].tolist() == [LEANING, EARLY, RANDOM]
    assert habits.index[habits["leans on it"] == "yes"].tolist() == [BLIND, LEANING]
    assert demo["liked"]["favourite (s)"]["Generated", EARLY] == "0 to 5"


def test_the_queries_that_guessing_misses_favour_the_model_that_sees_most(demo):
    hard = demo["hard"].loc["Generated"]
    assert hard["place"][[LEANING, RANDOM]].tolist() == ["1 → 3", "3 → 1"]
    assert hard["on those"][BLIND] == 0
    assert demo["reversals"](lambda audit: audit.missed).startswith(
        "Pairs of models compared: 6. Reversed: 4."
    )
    assert "Reversed: 0. Clearly reversed: 0" in demo["reversals"](
        lambda audit: np.ones(len(audit.test), bool)
    )


def test_the_example_is_one_sentence_on_two_videos_early_and_late(demo):
    pair = demo["example"].test[demo["pair"]]
    assert len(set(pair.query)) == 1 and len(set(pair.video)) == 2
    assert np.diff(pair.fractions[:, 0].mean(axis=1)) > 0.4


def test_ones_own_file_is_one_more_entry(tmp_path):
    test, path = generate(60, 0.6).test, tmp_path / "mine.jsonl"
    lines = [
        {"qid": q, "pred_relevant_windows": w.tolist()} for q, w in zip(test.qid, test.windows_s, strict=True)
    ]
    path.write_text("\n".join(map(json.dumps, lines)))
    found, key = run(TINY, tmp_path, f'models["generated", "Mine"] = {str(path)!r}'), ("Generated", "Mine")
    assert found["margins"][R1][key] == found["hard"]["on those"][key] == 100
    assert found["habits"]["excess"][key] == 0  # a perfect model exaggerates nothing
    assert found["sources"]["training"][key] == "not stated"
    assert found["swaps"]["uses the video"][key] == "cannot be told"
    assert key in found["liked"].index


def test_ones_own_annotations_get_stand_ins_that_are_labelled(tmp_path):
    for split, videos in ("train", range(30)), ("test", range(30, 40)):  # no sentence is repeated
        rows = [f"v{n},30,{n % 20},{n % 20 + 8},someone does thing{n}" for n in videos]
        (tmp_path / f"{split}.csv").write_text("\n".join(["video,duration,start,end,query", *rows]))
    files = "".join(
        f"{split} = {json.dumps(str(tmp_path / f'{split}.csv'))}\n" for split in ("train", "test")
    )
    (tmp_path / "own.toml").write_text(f'extends = "real"\n[datasets.own]\n{files}')
    found = run(tmp_path / "own.toml", tmp_path)
    assert len(found["pair"]) == 1 and set(found["margins"][f"at {R1}"]) == {"cannot be told"}
    assert all("answers are generated" in entry["caption"] for entry in read_manifest(tmp_path).values())


def test_a_query_is_agreed_if_most_people_hit_its_label():
    # The last label runs past its video, and is clipped as in every other score.
    test = Annotations.of(list("abcd"), [30] * 4, [[0, 10], [0, 10], [0, 10], [20, 60]], ["sits"] * 4)
    answers_s = np.array([[0, 10], [0, 10], [20, 30], [20, 30]], float)
    audit = vmrlib.audit(train=generate(8).train, test=test, predictions=Predictions(answers_s[:, None]))
    early, late = [0, 10], [20, 30]
    people_s = [[[np.nan] * 2] * 5, [early] * 2 + [late] * 3, [early] * 3 + [late] * 2, [late] * 5]
    vars(audit.references)["people_s"] = np.array(people_s)
    found = definitions("08")["on_agreed"](replace(audit), answers_s)
    assert [found[key] for key in ("relabelled", "agreed", "on agreed")] == [3, 2, 50]
    assert found["on relabelled"] == pytest.approx(200 / 3)


def test_every_release_is_audited_and_its_training_was_looked_up():
    """A new release is taken for trained and run by its authors, so check it before adding it here."""
    files = committed("audited_files")
    assert sorted(files["credit"]) == sorted(release.credit for release in RELEASES) and len(files) == 12
    assert files.index[files["training"] == "zero-shot"].tolist() == [
        ("Charades-STA", "NumPro-FT"),
        ("Charades-STA", "TimeChat-7B"),
        ("Charades-STA", "TimeChat-7B (paper)"),
        ("QVHighlights", "VTG-GPT"),
    ]
    assert ((files["run by"] == "its authors") != files["credit"].str.contains("copy|run by")).all()


def test_committed_scores_match_the_authors_own():
    scores = committed("audit_margins")[R1]["QVHighlights"]
    theirs = {"QD-DETR": 62.90, "CG-DETR": 67.35, "TR-DETR": 67.10, "TaskWeave": 64.26, "VTG-GPT": 59.03}
    assert scores[list(theirs)].to_dict() == pytest.approx(theirs, abs=0.005)


def test_fixed_prose_holds_on_the_released_answers():
    margins, swaps, agreed = map(committed, ["audit_margins", "audit_twins", "audit_agreed"])
    # Losing to the guess does not mean that a model ignores the video.
    assert "yes" in set(swaps["uses the video"][margins.index[margins[f"at {R1}"] == "loses"]])
    # The blind guess should lose nothing.
    guess = swaps.xs("blind guess", level="model").dropna()
    assert len(guess) == 2 and (guess["low"] < 0).all() and (guess["high"] > 0).all()
    # A margin can move either way where people agree.
    assert agreed["high"]["Charades-STA", "TimeChat-7B"] < margins["margin"]["Charades-STA", "TimeChat-7B"]
    assert agreed["low"]["ActivityNet", "NumPro-FT"] > margins["high"]["ActivityNet", "NumPro-FT"]
    # One fixed span can hit many of the queries that guessing misses.
    assert committed("audit_missed")["best fixed span"].min() > 10
    # Writers have favourite numbers.
    for _, top_five in committed("audit_favourites")["share of top five"].groupby("data set"):
        assert top_five.idxmin()[1] == "the labels"
    assert committed("audit_habits")["labels like the guess"].tolist() == pytest.approx(
        margins["guess"].tolist()
    )
