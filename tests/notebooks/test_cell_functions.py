"""Functions that notebooks define, on data that the profiles do not have."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from notebook_cells import definitions
from toys import TINY

from vmrlib.data.annotations import Annotations
from vmrlib.data.catalog import load_dataset
from vmrlib.study import Study


def test_a_query_stays_text_in_its_picture():
    fig = definitions("01")["plot_guess"](r"pays $\oops$ for it", 30, np.array([0, 8]), np.array([0, 9]))
    fig.draw_without_rendering()  # would raise if the dollars opened a formula
    assert r"$\oops$" in fig.axes[0].get_title()
    plt.close(fig)


def test_model_bias_foretells_only_where_the_most_biased_guesser_wins():
    index = pd.MultiIndex.from_arrays([list("aabbbc"), list("xyxyzx")], names=["data set", "guesser"])
    check = pd.DataFrame({"model bias": [80, 60, 80, 60, 60.2, 70], "R1@0.5": [9, 5, 1, 2, 7, 3]}, index)
    assert definitions("01")["foretelling"](check) == ([True, False], 5)


def test_published_models_stand_beside_the_split_they_were_tested_on(real_data):
    cells = definitions("01")
    table = cells["blind_baselines"]([load_dataset("activitynet")])
    models = table[table.kind == "published, with video"].index.droplevel(0)
    assert set(models) == {("val_2", "ViGA"), ("val_2", "Shuffle"), ("val_1", "VSLNet")}
    assert table["R1@0.5"].to_dict()["ActivityNet", "val_1", "text"] == pytest.approx(41.1, abs=0.3)
    assert [claim.split()[0] for claim in cells["beaten_by_text"](table)] == ["ViGA", "VSLNet"]


def test_untrained_models_answer_on_the_studys_device(monkeypatch):
    monkeypatch.setattr(Study, "device", "the chosen one")
    study = Study(TINY)

    def load(corpus, device):
        raise LookupError(device)

    monkeypatch.setattr(type(study.corpus("generated")), "load", load)
    with pytest.raises(LookupError, match="the chosen one"):
        next(definitions("01", study=study)["untrained_answers"]("generated"))


def test_the_word_that_stands_in_for_a_rare_one_finds_its_queries():
    cells = definitions("04")
    rows = Annotations.of(["a", "b"], [9, 9], [[0, 1], [1, 2]], ["horses run", "horses eat"])
    word = cells["word_or_commonest"]("lead", rows)
    assert word == "horses" and cells["says"](rows, word).all()


def test_the_shortcut_share_takes_the_best_of_three_probes():
    hits = {"plain": 8, "prior": 1, "text": 2, "video only": 4, "wrong video": 7}
    rows = {
        k: pd.DataFrame({"video": range(10), "R1@0.5": 100.0 * (np.arange(10) < n)}) for k, n in hits.items()
    }
    found = definitions("06", "PROBES")["shortcut_share"](pd.concat(rows, names=["probe"]))
    assert found["low"] < found["share"] == 0.5 < found["high"]


def test_tuning_sees_no_test_video():
    study = Study(TINY)
    cells, corpus = definitions("06", study=study), study.corpus("generated-resplit")
    used = [set(split.video) for split in cells["carved"](corpus).splits.values()]
    assert set().union(*used) == {*corpus.splits["train"].video, *corpus.splits["val"].video}
    assert sum(map(len, used)) == len(set().union(*used))
    # A resplit's test videos come from its source's training split, so it cannot borrow that tuning.
    names = ["generated", "generated-resplit"]
    assert cells["tuning_grounds"](names) == dict(zip(names, names, strict=True))


def test_every_contestant_keeps_to_the_budget():
    study, cells = Study(TINY), definitions("06", "contenders")
    schedule = replace(study.profile.schedule("qave", "generated"), epochs=2)
    for label, settings in cells["contenders"].items():
        for method in settings:
            (run,) = cells["within_budget"](label, study.runs("qave", "generated", method, schedule=schedule))
            assert run.encoder_passes == (2 if label == "recipe" else 4)
            assert (run.base is not None) == (label == "dea")
