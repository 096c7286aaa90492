"""The arithmetic of every table, against values worked by hand."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from vmrlib.data.annotations import Annotations
from vmrlib.errors import VmrlibError
from vmrlib.metrics import interval
from vmrlib.models.base import SpanDistribution
from vmrlib.report import published
from vmrlib.report.scores import scores
from vmrlib.report.tables import R1, average, gain, in_words, means, rows, summary, table, tally
from vmrlib.report.views import best_bet
from vmrlib.runs.prediction import Answers
from vmrlib.runs.run import View
from vmrlib.spans import iou


def tidy(groups, by=("method",), videos=None):
    """From labels to each seed's score on each query. By default, each query has a video of its own."""
    parts = {
        key: pd.concat(
            pd.DataFrame(
                {"seed": seed, "query": range(len(own)), "video": videos or range(len(own)), R1: own}
            )
            for seed, own in enumerate(seeds)
        )
        for key, seeds in groups.items()
    }
    return pd.concat(parts, names=by).droplevel(-1)


def answering(*spans_s, seed=0):
    """A result whose moments run from 0 s to 10 s, and which answers only the first query of `val`."""
    truth = Annotations.of(["a", "b"], [20, 20], [[0, 10]] * 2, ["sit", "stand"])
    test = Answers(truth, np.array(spans_s, float)[:, None], np.ones((2, 1)))
    splits = {"test": test, "val": Answers(truth[:1], test.spans_s[:1], test.confidence[:1])}
    return SimpleNamespace(
        run=SimpleNamespace(seed=seed),
        answers=lambda *views: Answers.concat([splits[v.split] for v in views]),
    )


def test_scores_have_a_row_for_each_run_test_set_and_query():
    groups = {("mine", 0.5): [answering([0, 10], [0, 4]), answering([0, 5], [10, 20], seed=1)]}
    found = scores(groups, ["model", "λ", "on"], {"val": View("val"), "both": [View("val"), View("test")]})
    assert found.index.names == ["model", "λ", "on"]
    assert rows(found, "on", "both")[["seed", "query", "video", "mIoU"]].to_numpy().tolist() == [
        *([0, 0, "a", 100], [0, 1, "a", 100], [0, 2, "b", 40]),
        *([1, 0, "a", 50], [1, 1, "a", 50], [1, 2, "b", 0]),
    ]
    assert means(found)[R1].to_dict() == {
        ("mine", 0.5, "val"): 100,
        ("mine", 0.5, "both"): pytest.approx(200 / 3),
    }
    with pytest.raises(VmrlibError, match=r"names \['model'\], but a row has the labels \['mine', 0.5\]"):
        scores(groups, "model")


def test_a_mean_is_over_queries_and_then_seeds():
    cells = summary(tidy({"ours": [[100, 0, 100, 100], [100, 0, 0, 0]]}), [R1]).loc["ours"]
    assert cells.to_dict() == pytest.approx({R1: 50, "low": 0, "high": 100, "seed sd": 25 * 2**0.5})


def test_an_interval_resamples_whole_videos():
    # A resample of two videos is all hits a quarter of the time, however many queries each has.
    hits = {"ours": [[100] * 50 + [0] * 50]}
    assert summary(tidy(hits, videos=["a"] * 50 + ["b"] * 50), [R1]).loc["ours"].tolist() == [50, 0, 100]
    binomial = stats.binom.interval(0.95, 100, 0.5)
    assert summary(tidy(hits), [R1]).loc["ours", ["low", "high"]].tolist() == pytest.approx(binomial, abs=1.5)
    assert interval([1, 2, 3], list("abc"), per=[2, 4, 6]) == (0.5, 0.5)


def test_intervals_allow_for_the_luck_of_the_seed():
    # Where videos do not differ, it is Student's interval.
    seeds = np.array([30.0, 31, 35])
    bounds = summary(tidy({"ours": np.outer(seeds, np.ones(50))}), [R1]).loc["ours", ["low", "high"]]
    assert bounds.tolist() == pytest.approx(stats.t.interval(0.95, 2, 32, stats.sem(seeds)))
    # With both kinds of noise, it covers the true mean of 50, which videos alone would not.
    rng = np.random.default_rng(0)
    trials = {n: rng.normal(50, 2, (3, 1)) + rng.normal(0, 7, 50) for n in range(200)}
    covered, by_videos = (
        summary(tidy(own), [R1]).eval("low < 50 < high").mean()
        for own in (trials, {n: [trial.mean(axis=0)] for n, trial in trials.items()})
    )
    assert by_videos < 0.88 and covered >= 0.95


def test_a_gain_is_the_row_less_its_rival_query_by_query():
    found = tidy(
        {
            ("a", "plain"): [[90, 10, 50], [70, 20, 0]],
            ("a", "better"): [[100, 20, 60], [80, 30, 10]],
            ("b", "plain"): [[50, 60, 70], [0, 0, 0]],
            ("b", "worse"): [[47, 57, 67]],  # meets only its rival's first seed
            ("c", "unrivalled"): [[1, 2, 3]],
        },
        by=["model", "method"],
    )
    gains = gain(found, over={"method": "plain"})
    assert gains[[R1, "low", "high"]].T.to_dict("list") == {
        ("a", "better"): [10] * 3,
        ("b", "worse"): [-3] * 3,
    }
    assert in_words(gains.loc["b", "worse"]) == "-3.0 points (-3.0 to -3.0)"
    assert gain(found, over={"model": "b", "method": "worse"}).loc[("c", "unrivalled"), R1] == -55
    assert tally(gain(found, over={"method": "absent"})) == "not measured on these data sets"


def test_rows_on_other_queries_are_not_paired():
    found = pd.concat([tidy({"plain": [[1, 2]]}), tidy({"mine": [[1, 2]]}, videos=["x", "y"])])
    with pytest.raises(VmrlibError, match="cannot be paired"):
        gain(found, over={"method": "plain"})
    with pytest.raises(VmrlibError, match=r"no factor 'metod'; these scores have \['method'\]"):
        gain(found, over={"metod": "plain"})


def test_an_average_over_models_keeps_the_queries_paired():
    groups = {("a", "plain"): [[0, 100]], ("b", "plain"): [[20, 60]]}
    groups |= {("a", "mine"): [[10, 100]], ("b", "mine"): [[20, 70]]}
    found = average(tidy(groups, by=["model", "method"]), over="model")
    assert found.loc["plain", R1].tolist() == [10, 80]
    assert gain(found, over={"method": "plain"}).loc["mine"].tolist() == [5, 5, 5]


def test_a_row_with_no_published_twin_has_an_empty_published_cell():
    labels = [
        ("Cd", "QAVE", "plain"),
        ("Cd", "Mine", "plain"),
        ("Cd", "QAVE", "diversified"),
        ("Cd", "QAVE", "new"),
    ]
    found = tidy(
        {key: [[10 * n, 10 * n]] for n, key in enumerate(labels)}, by=["data set", "model", "training"]
    )
    quoted = published.ren_scores({"charades-cd": "Cd"})
    gains = gain(found, over={"training": "plain"}, published=quoted)
    cells = table({"ours": means(found), "gain": gains[[R1, "published"]], "published": quoted})
    assert cells.index.tolist() == [labels[n] for n in (0, 2, 3, 1)]
    nan = np.nan
    expected = [[0, nan, nan, 38.22], [20, 20, 47.58 - 38.22, 47.58], [30, 30, nan, nan], [10, nan, nan, nan]]
    np.testing.assert_allclose(cells, expected)


def test_published_figures_go_by_a_data_sets_name_and_never_by_its_title():
    for look_up in published.kong_scores, published.ren_scores, published.ren_methods:
        assert look_up({"mine": "Charades-CD", "generated": "Generated"}).empty
    kong = published.kong_scores({"charades-sta": "Sta", "charades-cd": "Cd", "activitynet": "Net"})
    assert kong.loc[("Sta", "Traditional", "ViGA", "base run"), "bias ratio"] == 93.04
    assert kong.loc[("Net", "ReDis", "Shuffle", "DEA"), "mIoU"] == 37.09
    assert ("Cd", "Resplit", "Shuffle", "DEA") not in kong.index.tolist()
    assert published.ren_methods({"charades-cd": "Cd"}).loc["Cd", "DFM", "ood"].tolist() == [
        56.49,
        41.65,
        23.34,
    ]
    recalls = published.kong().query("table == 1")[["R1@0.3", "R1@0.5", "R1@0.7"]]
    assert (np.diff(recalls) < 0).all()


def test_a_tally_counts_whole_intervals():
    gains = pd.DataFrame([[2, 1, 3], [-1, -3, 1], [-4, -5, -3], [5, 4, 6]], columns=["gain", "low", "high"])
    assert tally(gains).startswith("higher in 2, lower in 1 and not told apart in 1 of 4")
    assert tally(gains.iloc[[0, 3]]) == "higher in 2 of 2 comparisons (from +2.0 to +5.0 points)"
    assert tally(gains.iloc[[1]]) == "not told apart, at -1.0 points (-3.0 to +1.0)"


def test_the_best_bet_pools_the_chances_of_spans_that_overlap():
    p = torch.zeros(1, 9, 9)
    p[0, 0, 0], p[0, 3, 6], p[0, 4, 7] = 0.4, 0.3, 0.3
    head = SimpleNamespace(distribution=lambda _: SpanDistribution.from_scores(p.log(), torch.ones(1, 9) > 0))
    spans, chance = best_bet(head, {}, 1)
    assert chance.item() == pytest.approx(0.6) and (iou(spans[0] * 9, [[3, 7], [4, 8]]) > 0.499).all()
