"""Judging claims, saving them, and gathering them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from vmrlib.errors import VmrlibError
from vmrlib.report import claims, outputs
from vmrlib.report.manifest import basis_of, gather_claims, read_claims, read_manifest, update_manifest
from vmrlib.report.outputs import Outputs

FOR, AGAINST, UNSURE = (2, 1, 3), (-2, -3, -1), (1, -1, 3)
SIMULATED, REAL = ["real annotations", "simulated features"], ["real annotations", "real features"]


def comparisons(*rows):
    return pd.DataFrame(rows, columns=["R1@0.5", "low", "high"], dtype=float)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([FOR], "supported"),
        ([FOR, FOR, UNSURE], "supported"),
        ([FOR, UNSURE], "inconclusive"),
        ([FOR, FOR, AGAINST], "inconclusive"),
        ([(1, 0, 2)], "inconclusive"),
        ([], "inconclusive"),
        ([FOR, (np.nan,) * 3], "supported"),
        ([FOR, AGAINST], "not supported"),
        ([UNSURE, UNSURE, AGAINST], "not supported"),
    ],
)
def test_the_rule(rows, expected):
    assert claims.judge(comparisons(*rows))["verdict"] == expected


def test_differences_add_errors_in_quadrature_on_the_right_side():
    a, b = comparisons((10, 7, 15)).assign(published=5), comparisons((2, -10, 6)).assign(published=1)
    difference = claims.minus(a, b)
    assert difference.iloc[0].tolist() == [8, 8 - 5, 8 + 13, 4]
    assert claims.negated(difference.assign(**{"seed sd": 2})).iloc[0].tolist() == [-8, -21, -3, -4, 2]


def test_a_claim_about_lower_bias_follows_the_measured_bias():
    turned = claims.signed(comparisons(FOR, FOR, FOR), pd.Series([10, -10, 0.1]))
    assert turned.to_numpy().tolist() == [list(FOR), list(AGAINST)]


def test_claims_are_gathered_from_every_notebook_and_the_latest_wins(tmp_path):
    saved, draft = tmp_path / "saved", tmp_path / "draft"
    first, second = Outputs(saved, "01_a", [0, 1]), Outputs(saved, "02_b", [0])
    first.claim("It harms", comparisons(FOR), paper="B", rests_on=SIMULATED)
    first.claim("It harms", comparisons(AGAINST, UNSURE), paper="B", rests_on=SIMULATED)  # its cell, again
    second.claim(
        "It helps", comparisons(FOR, (4, 3, 7)).assign(published=[9, np.nan]), paper="A", rests_on=[]
    )
    found = read_claims(saved, draft)
    columns = ["verdict", "ours", "low", "high", "for", "against", "of", "seeds"]
    assert found[columns].T.to_dict("list") == {
        ("A", "It helps"): ["supported", 3, 2, 5, 2, 0, 2, 1],
        ("B", "It harms"): ["not supported", -0.5, -2, 1, 0, 1, 2, 2],
    }
    assert found["published"].iloc[0] == 9 and basis_of(found) == SIMULATED
    Outputs(draft, "02_b", [0]).claim("Mine helps", comparisons(UNSURE), rests_on=REAL)
    assert read_claims(saved, draft).index.tolist() == [("B", "It harms"), ("ours", "Mine helps")]


@pytest.mark.parametrize(
    ("basis", "expected"),
    [
        (REAL, ["not supported", 1]),
        (SIMULATED, ["needs real features", 0]),
        (REAL + SIMULATED, ["needs real features", 0]),
    ],
)
def test_a_score_is_judged_only_on_real_features(tmp_path, basis, expected):
    Outputs(tmp_path, "01_a", [0]).claim(
        "Best", comparisons(AGAINST), rests_on=basis, needs_real_features=True
    )
    assert read_claims(tmp_path)[["verdict", "of"]].iloc[0].tolist() == expected


def test_a_claim_stays_text_and_a_damaged_file_is_named(tmp_path, monkeypatch):
    shown = []
    monkeypatch.setattr(outputs, "display", lambda item, **_: shown.append(item["text/html"]))
    out = Outputs(tmp_path, "01_a", [0])
    out.table("claims", read_claims(tmp_path), caption="None yet.", rests_on=[])
    out.claim("=<i>", comparisons(FOR), measure="<u>", rests_on=[])
    assert "<b>supported</b>" in shown[-1] and "<i>" not in shown[-1] and "<u>" not in shown[-1]
    assert ",'=<i>," in (tmp_path / "01_a_claims.csv").read_text()
    (tmp_path / "01_a_claims.csv").write_text("")
    with pytest.raises(VmrlibError, match="01_a_claims.csv is missing or damaged"):
        read_claims(tmp_path)


@pytest.mark.parametrize("profile", ["public", "charades-clip"])
def test_a_partial_gathering_never_replaces_a_whole_one(tmp_path, profile):
    committed, saved, draft = Path(__file__).parents[2] / "figures" / profile, tmp_path / "a", tmp_path / "b"
    shutil.copytree(committed, saved)
    update_manifest(saved, dict.fromkeys(name for name in read_manifest(saved) if name.endswith("_claims")))
    whole, waiting = gather_claims(saved, draft, ["01", "02"])
    Outputs(draft, "06_c", [0]).table("claims", whole, caption="All.", rests_on=[])
    assert waiting == ["01", "02"]
    assert (draft / "claims.csv").read_bytes() == (committed / "claims.csv").read_bytes()

    (paper, text), rerun = whole.index[3], Outputs(saved, "01_a", [0])
    rerun.claim("A new one", comparisons(AGAINST), paper=paper, rests_on=REAL)
    rerun.claim(text, comparisons(FOR), paper=paper, rests_on=REAL)
    found, waiting = gather_claims(saved, draft, ["01", "02"])
    assert waiting == ["02"] and found["ours"][paper].loc[[text, "A new one"]].tolist() == [2, -2]
    kept = found.drop([(paper, text), (paper, "A new one")])
    pd.testing.assert_frame_equal(kept, whole.drop([(paper, text)]), check_like=True)
    assert found.index.drop((paper, "A new one")).equals(whole.index)

    # Once every notebook has spoken, a claim that none states is gone.
    assert len(gather_claims(saved, draft, ["01"])[0]) == 2
