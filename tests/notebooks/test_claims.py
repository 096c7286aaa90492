"""Verdicts on the papers' claims, and the committed results that they are drawn from."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from vmrlib.errors import VmrlibError
from vmrlib.report import claims, evidence
from vmrlib.report.outputs import read_manifest, read_table, update_manifest
from vmrlib.report.scores import table, under

ROOT = Path(__file__).parents[2]
PUBLIC = ROOT / "figures" / "public"
FOR, AGAINST, UNSURE = (2, 1, 3), (-2, -3, -1), (1, -1, 3)


def comparisons(*rows):
    return pd.DataFrame([(*row, np.nan) for row in rows], columns=evidence.COLUMNS, dtype=float)


@pytest.fixture(scope="module")
def verdicts():
    return claims.claims(PUBLIC).droplevel("paper")


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([FOR], "supported"),
        ([FOR, FOR, UNSURE], "supported"),
        ([FOR, UNSURE], "inconclusive"),
        ([FOR, FOR, AGAINST], "inconclusive"),
        ([(1, 0, 2)], "inconclusive"),
        ([], "inconclusive"),
        ([FOR, AGAINST], "not supported"),
        ([UNSURE, UNSURE, AGAINST], "not supported"),
    ],
)
def test_the_rule(rows, expected):
    assert evidence.verdict(comparisons(*rows)) == expected


def test_differences_add_errors_in_quadrature_on_the_right_side():
    difference = evidence.minus(comparisons((10, 7, 15)), comparisons((2, -10, 6)))
    assert difference.iloc[0, :3].tolist() == [8, 8 - 5, 8 + 13]
    assert evidence.negated(difference).iloc[0, :3].tolist() == [-8, -21, -3]


@pytest.mark.parametrize(
    ("claim", "differences"),
    [  # from the papers' tables
        ("DEA helps on a resplit", [41.48 - 41.22, 41.48 - 34.10, 26.89 - 24.85, 21.44 - 20.03]),
        ("DEA carries over to CLIP and DETR models", [2.07, 2.85, 3.18, 2.53]),
        ("ReDis is less biased than a resplit", [45.32, 21.99, 3.23, 1.66, 4.49, 16.96]),
        ("ReDis lowers ViGA's bias most", (56.21 + 15.32 - np.array([33.99 + 16.59, 32.06 + 34.51])) / 2),
        ("The method helps out of distribution", [44.61 - 39.60, 25.89 - 20.49]),
        ("The method is the state of the art", [44.61 - 43.12, 25.89 - 25.27]),
        ("Either extra loss alone harms", [49.69 - 48.63, 49.69 - 48.96]),
        ("Either edit alone helps", [0.92, 0.64, 0.13, 0.08]),
        ("The method helps every structure", [9.36, 4.03, 8.16, 4.35, 4.41, 5.78]),
    ],
)
def test_the_published_column_makes_the_same_comparisons_in_the_papers(verdicts, claim, differences):
    assert verdicts.loc[claim, "published"] == pytest.approx(np.mean(differences))


def test_a_gain_over_the_base_keeps_its_paired_interval(verdicts):
    gains = read_table(PUBLIC / "ren_table2.csv", 2, 2)["gain over plain"]
    expected = gains.xs("augmentation only", level="training").iloc[0].tolist()[:3]
    assert verdicts.loc["Augmentation alone helps", ["ours", "low", "high"]].tolist() == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("under_redis", "lead", "expected"),
    [
        (70, 5, ("supported", 1)),
        (90, 5, ("not supported", 1)),
        (90, -5, ("supported", 1)),
        (79.9, 5, ("inconclusive", 0)),
    ],
)
def test_a_claim_about_lower_bias_follows_the_measured_bias(tmp_path, under_redis, lead, expected):
    cells = {}
    for protocol, ratio, gain in ("Traditional", 80, 0), ("ReDis", under_redis, lead):
        cells["Mine", protocol, "ViGA"] = {("bias ratio", "ours"): ratio}
        cells["Mine", protocol, "ViGA + DEA"] = under(
            "gain from DEA", {"R1@0.5": gain, "low": gain - 1, "high": gain + 1}
        )
    table(cells, "data set", "protocol", "model").to_csv(tmp_path / "kong_table1.csv")
    update_manifest(tmp_path, {"kong_table1": read_manifest(PUBLIC)["kong_table1"]})
    found = claims.claims(tmp_path).droplevel("paper")
    assert tuple(found.loc["DEA helps more where bias is lower", ["verdict", "of"]]) == expected
    assert found.loc["ReDis is less biased than the usual split", "for"] == (under_redis == 70)
    assert found.loc["ReDis lowers Charades' bias more than ActivityNet's", "of"] == 0


def test_a_score_is_judged_only_on_real_features(verdicts, tmp_path):
    best = next(claim for claim in claims.CLAIMS if claim.features == "real")
    assert verdicts.loc[best.text, "verdict"] == "needs real features"
    shutil.copy(PUBLIC / "ren_table1.csv", tmp_path)
    update_manifest(
        tmp_path, {"ren_table1": read_manifest(PUBLIC)["ren_table1"] | {"data": ["real features"]}}
    )
    row = claims.judge(best, tmp_path)
    assert (row["verdict"], row["against"], row["of"]) == ("not supported", 2, 2)


def test_missing_tables_are_named_and_damaged_ones_refused(tmp_path):
    table = claims.claims(tmp_path)
    assert set(table["verdict"]) == {"inconclusive", "needs real features"}
    assert f"{len(table)} of these lack their table" in claims.in_brief(table)
    update_manifest(tmp_path, {"ren_table1": read_manifest(PUBLIC)["ren_table1"]})
    (tmp_path / "ren_table1.csv").write_text("")
    with pytest.raises(VmrlibError, match="ren_table1.csv is missing or damaged"):
        claims.claims(tmp_path)


def test_the_committed_verdicts_follow_from_the_committed_tables(verdicts):
    committed = read_table(PUBLIC / "claims.csv", 1, 2).droplevel("paper")
    pd.testing.assert_frame_equal(committed, verdicts, check_dtype=False)


def test_the_readme_and_the_docs_quote_the_committed_results(verdicts):
    readme, methods = (
        (ROOT / name).read_text().replace("−", "-") for name in ("README.md", "docs/methods.md")
    )
    folders = PUBLIC, PUBLIC.with_name("charades-clip")
    shares, contest = (
        pd.concat(read_table(folder / f"{name}.csv", 2, levels) for folder in folders)
        for name, levels in (("shortcuts", 2), ("recipe", 3))
    )
    for protocol, row in shares["shortcut share", "share"].groupby("protocol"):
        assert f"| {protocol} | {' | '.join(f'{share:.2f}' for share in row)} |" in methods
    gains = contest["test gain"].xs("average", level="model").dropna()
    for value, low, high in gains[["R1@0.5", "low", "high"]].to_numpy():
        assert f"{value:+.1f} ({low:+.1f} to {high:+.1f})" in methods
    counts = [read_table(folder / "claims.csv", 1, 2)["verdict"].value_counts() for folder in folders]
    for name in evidence.VERDICTS:
        (line,) = (line for line in methods.splitlines() if line.startswith(f"| {name} |"))
        assert line.endswith(f"| {' | '.join(str(count.get(name, 0)) for count in counts)} |")

    recipe = gains["R1@0.5"].xs("recipe", level="method")
    text = read_table(PUBLIC / "blind_baselines.csv", 1, 3)["R1@0.5"]["ActivityNet", "val_2", "text"]
    leak = read_table(PUBLIC / "redis_readings.csv", 2, 2)["ours", "R1@0.5"]["annotated times"]
    count = counts[0]
    real_leak = read_table(folders[1] / "redis_readings.csv", 2, 2)["gain over best fixed span"]
    lead = real_leak.loc["annotated times"].loc["trained on it without queries"]
    assert lead["low"] < 0 and f"its lead is {lead.iloc[0]:.1f} points" in readme
    assert verdicts.loc["DEA helps on a resplit", "for"] == 0
    assert not verdicts.filter(like="The method helps", axis=0)["for"].any()
    for quoted in (
        f"alone scores {text:.1f} on ActivityNet",
        f"no query scores {leak['trained on it without queries']:.1f}",
        f"{recipe['Charades-CD']:.1f} points on Charades-CD and {recipe['ActivityNet-CD']:.1f} on",
        f"{recipe['Charades-CLIP, resplit']:.1f} on a resplit",
        f"the papers' {len(verdicts)} [claims]",
        f"support {count['supported']} and do not support {count['not supported']}",
    ):
        assert quoted in readme
