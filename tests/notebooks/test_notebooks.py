"""Every notebook on the tiny profile, with its solutions, and with the edits that a reader would make."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest
from notebook_cells import NOTEBOOKS, ROOT, path_of, sources
from toys import TINY

from vmrlib.report import published
from vmrlib.report.manifest import read_claims, read_manifest, read_table
from vmrlib.report.outputs import Outputs
from vmrlib.report.tables import R1, each, rows
from vmrlib.reproduction import reproduce

FIGURES = Path("figures/tiny")
CLAIMS = {"01": 6, "02": 4, "03": 14, "04": 12, "05": 2}
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem[:2])


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.S | re.M)


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def promises(path):
    return json.loads(path.read_bytes())["metadata"]["vmrlib"]["outputs"]


def solutions(notebook):
    """The code inside each folded solution."""
    folded = [
        part for cell in notebook.cells for part in re.findall(r"<details>.*?</details>", cell.source, re.S)
    ]
    return [code for part in folded for code in re.findall(r"^```python\n(.*?)^```", part, re.S | re.M)]


def run(number, new_cell="", edits=None):
    """Run a notebook with one more cell after its imports. Each of `edits` goes after its key's text."""
    path = path_of(number)
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for text, addition in (edits or {}).items():
        (cell,) = (cell for cell in code if text in cell.source)
        cell.source = cell.source.replace(text, text + addition)
    notebook.cells.insert(notebook.cells.index(code[1]) + 1, nbformat.v4.new_code_cell(new_cell))
    notebook.cells += map(nbformat.v4.new_code_cell, solutions(notebook))
    Path("notebooks").mkdir()
    nbformat.write(notebook, Path("notebooks", path.name))

    manifest = read_manifest(reproduce(str(TINY), only=[path.stem], jobs=1))
    own = {name: entry for name, entry in manifest.items() if entry["notebook"] == path.stem}
    assert sorted(own) == sorted(promises(path) + [f"{path.stem}_claims"] * (number in CLAIMS))
    assert number not in CLAIMS or len(read_claims(FIGURES)) == CLAIMS[number]
    # Generated data is never passed off as real, or set beside a published figure.
    labels = {label for entry in own.values() for label in entry["data"]}
    assert labels <= {"generated annotations", "simulated features"}
    executed = nbformat.read(Path(".vmrlib/notebooks/tiny", path.name), 4)
    shown = [output.get("data", {}) for cell in executed.cells for output in cell.get("outputs", [])]
    prose = [data.get("text/markdown", "") for data in shown]
    assert not [
        text for text in prose if not text.startswith("````") and "nan" in text.replace("+", " ").split()
    ]
    return " ".join(prose)


def saved(name, factors):
    return read_table(FIGURES / f"{name}.csv", 2, factors)


def check_gains(gains, values, factor, rival):
    """Each gain is its own row's score less its rival's, and some are large enough to have a sign."""
    by_label, gains = each(values.to_frame(), factor), each(gains.dropna().to_frame(), factor)
    for label, found in gains.items():
        expected = (by_label[label] - by_label[rival]).reindex(found.index)
        np.testing.assert_allclose(found, expected, atol=1e-9)
    assert max(found.abs().max(axis=None) for found in gains.values()) > 1


def published_claims(number, monkeypatch):
    """The papers' side of each claim, from running the cells as if the generated data were Charades."""
    for name in "_KONG", "_REN_METHODS", "_REN_VARIANTS":
        text = getattr(published, name).replace("charades-sta", "generated")
        monkeypatch.setattr(published, name, text.replace("charades-cd", "generated-resplit"))
    monkeypatch.setattr(Outputs, "figure", lambda *_, **__: plt.close("all"))
    variables = {"PROFILE": str(TINY), "OPTIONS": {"jobs": 1, "figures": "quoting"}}
    for source in sources(number):
        exec(source, variables)
    plt.close("all")
    return read_claims(Path("quoting"))["published"].droplevel("paper").dropna().to_dict()


def test_00_shows_margins_over_the_sentence_alone():
    run("00")
    checks = saved("video_checks", 1)
    margins = (checks["ours", R1] - checks.loc["text (blind)", ("ours", R1)]).drop("text (blind)")
    assert (
        checks["gain over text", R1].dropna().to_dict() == pytest.approx(margins.to_dict()) and margins.any()
    )


def test_01_judges_the_guessers():
    run("01")
    recall = read_table(FIGURES / "blind_baselines.csv", 1, 3)[R1].to_dict()
    lead = recall["Generated", "test", "text"] - recall["Generated", "test", "prior"]
    assert read_claims(FIGURES)["ours"]["Ren et al.", "A query's words give its place away"] == pytest.approx(
        lead
    )


def test_02_judges_the_warp():
    run("02")
    readings, claims = saved("redis_readings", 2), read_claims(FIGURES)["ours"]["Kong et al."]
    leads = readings["gain over best fixed span", R1]
    check_gains(leads, readings["ours", R1], "model", "best fixed span (oracle)")
    leak = leads["annotated times", "trained on it without queries"]
    assert claims["A score under ReDis shows real matching"] == pytest.approx(-leak)
    bias = saved("redis_bias_ratios", 3)["ours"].groupby("protocol").mean()
    assert claims["ReDis lowers data bias"] == pytest.approx(
        (bias.loc["Traditional"] - bias.loc["ReDis"])["data bias"]
    )


def test_03_takes_a_fourth_model_in_table_1_and_a_ninth_row_in_table_2(monkeypatch):
    edits = {
        '"Shuffle": ("qave", Shuffle()),': '"My model": (Matcher(), Plain()),',
        "in switches.items()\n}": '\nvariants["varied, not unsure"] = DEA(fair_over="batch")',
    }
    prose = run("03", snippets("your-model.md")[0], edits)
    assert (
        "need HiREST, which is lacking here; Generated stands"
        in read_manifest(FIGURES)["kong_table3"]["caption"]
    )
    table1, table2, controls = saved("kong_table1", 4), saved("kong_table2", 2), saved("kong_controls", 2)
    assert rows(table1, "model", "My model")["gain from DEA", R1].count() == 3 and "of 4 comparisons" in prose
    assert table2["gain over base run", R1].dropna().index[8:].tolist() == [
        ("Generated", "varied, not unsure")
    ]
    check_gains(table1["gain from DEA", R1], table1["ours", R1], "training", "base run")
    check_gains(table2["gain over base run", R1], table2["ours", R1], "second stage", "base run")
    check_gains(-controls["DEA's lead", R1], controls["ReDis", R1], "training", "DEA")
    miou = saved("kong_fig5", 1)["mIoU", "mIoU"]
    claims = read_claims(FIGURES)["ours"]["Kong et al."]
    assert [claims["Any λ up to 1 beats none"], claims["λ = 1 is best"]] == pytest.approx(
        [miou[1] - miou[0]] * 2
    )

    quoted = published_claims("03", monkeypatch)
    expected = {  # from the paper's Table 1
        "DEA helps on a resplit": [41.48 - 41.22, 41.48 - 34.10],
        "DEA helps under ReDis": [26.28 - 17.38, 30.58 - 8.94, 43.40 - 25.85],
        "ReDis is less biased than a resplit": [45.32, 21.99, 3.23],
        "ReDis lowers ViGA's bias most": [56.21 - 33.99, 56.21 - 32.06],
    }
    assert {claim: quoted[claim] for claim in expected} == pytest.approx(
        {k: np.mean(v) for k, v in expected.items()}
    )


def test_04_makes_the_same_comparisons_as_the_paper(monkeypatch):
    run("04")
    assert published_claims("04", monkeypatch) == pytest.approx(
        {  # from its Tables I to III
            "The method helps in distribution": 58.74 - 51.46,
            "The method helps out of distribution": 44.61 - 39.60,
            "The method is the state of the art": 44.61 - 43.12,
            "Augmentation alone helps": 49.69 - 47.50,
            "Either extra loss alone harms": 49.69 - (48.63 + 48.96) / 2,
            "Both extra losses together help": 51.26 - 49.69,
            "Either edit alone helps": (48.42 + 48.14) / 2 - 47.50,
            "Both edits beat either": 51.26 - (48.42 + 48.14) / 2,
        }
    )


def test_05_takes_a_method_of_the_readers_own(monkeypatch):
    prose = run("05", snippets("your-method.md")[0], {'"dea": DEA(),': ' "delayed": Delayed(),'})
    table = saved("methods_by_structure", 2)
    assert rows(table, "method", "delayed")["cost", "encoder passes"].tolist() == [2, 2, 2]
    assert "**delayed**" in prose
    for split in "ood", "iid":
        check_gains(table[f"{split} gain", R1], table[split, R1], "method", "plain")
    quoted = published_claims("05", monkeypatch)
    assert quoted == pytest.approx({"The method helps every structure": np.mean([9.36, 4.03, 8.16])})


def test_06_takes_a_method_and_a_protocol_of_the_readers_own_and_gathers_claims():
    evidence = read_table(ROOT / "figures/public/ren_domains.csv", 1, 1)
    Outputs(FIGURES, "04_other", [0]).claim("Probes work", evidence, rests_on=["generated annotations"])
    new_protocol = """
from vmrlib.runs.protocols import Protocol

class Late(Protocol):
    def videos(self, samples, index, draws):
        return samples.videos(index).delayed((40 * draws).astype(int))
"""
    edits = {
        '"plain": [Plain()],': '"delayed": [Delayed(), Delayed(most=1)],',
        '"shift": Shifted(),': '"late": Late(),',
    }
    prose = run("06", snippets("your-method.md")[0] + new_protocol, edits)
    shortcuts, tuning, contest = saved("shortcuts", 2), saved("tuning", 3), saved("recipe", 3)
    assert shortcuts.loc[("Generated", "late"), R1].count() == 6
    assert rows(tuning, "method", "delayed").index.unique("setting").tolist() == ["defaults", "most=1.0"]
    mine = rows(contest, "method", "delayed")["test", R1].droplevel("data set")
    assert len(mine) == 4 and mine["average"] == pytest.approx(mine.drop("average").mean())
    check_gains(contest["test gain", R1], contest["test", R1], "method", "plain")
    verdicts = read_table(FIGURES / "claims.csv", 1, 2)["verdict"]
    assert (
        verdicts.to_dict() == {("ours", "Probes work"): "supported"} and "Run 01, 02, 03, 05 first" in prose
    )


@pytest.mark.parametrize("number", [path.name[:2] for path in NOTEBOOKS[7:]])
def test_the_later_notebooks_run(number):
    run(number)


def test_the_page_on_your_own_method_runs():
    method, experiment = snippets("your-method.md")
    Path("page.py").write_text(method + experiment.replace('Study("demo")', f"Study({str(TINY)!r}, jobs=1)"))
    subprocess.run([sys.executable, "page.py"], check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    table = read_table(Path("figures/tiny-draft/delays.csv"), 2, 2)
    check_gains(table["gain", R1], table["ours", R1], "method", "plain")
    assert read_claims(Path("figures/tiny-draft"))["of"].to_dict() == {("ours", "Delays help"): 2}


@each_notebook
def test_committed_notebooks_ran_in_order_and_their_figures_are_committed(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    manifest = read_manifest(ROOT / "figures" / "public")
    for name in promises(path):
        assert "generated annotations" not in manifest[name]["data"]
        assert all((ROOT / "figures" / "public" / file).is_file() for file in manifest[name]["files"])


@pytest.mark.parametrize("profile", ["public", "charades-clip"])
def test_a_notebook_that_is_run_alone_replaces_only_its_own_committed_outputs(profile):
    manifest = read_manifest(ROOT / "figures" / profile)
    owners = {name: path.stem for path in NOTEBOOKS for name in [*promises(path), f"{path.stem}_claims"]}
    assert {name: entry["notebook"] for name, entry in manifest.items()}.items() <= owners.items()
    assert all(Path(file).stem == name for name, entry in manifest.items() for file in entry["files"])


def test_every_table_and_figure_of_both_papers_is_promised():
    kong = [f"kong_table{n}" for n in range(1, 4)] + [f"kong_fig{n}" for n in range(1, 7)]
    ren = [f"ren_{kind}{n}" for kind in ("table", "fig") for n in range(1, 5)]
    assert {*kong, *ren} <= {name for path in NOTEBOOKS for name in promises(path)}
