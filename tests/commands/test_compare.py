"""Several models in one table."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import vmrlib
from vmrlib.cli import main
from vmrlib.errors import VmrlibError

EARLY, LATE, MIDDLE = [0, 4], [28, 32], [14, 18]
HEADER = "video,duration,start,end,query\n"
AWKWARD = r"=1+1 <b>&50%_$x^2$ \input{a}"


@pytest.fixture
def files(write):
    """Guessing finds the 10 early moments of 40. `good` finds 30, and `habit` only those 10."""
    spans = [EARLY] * 10 + [LATE] * 30
    test = "".join(f"v{row},32,{start},{end},s{row}\n" for row, (start, end) in enumerate(spans))

    def answers(name, spans, scale=1):
        rows = [
            {"qid": row, "pred_relevant_windows": [[scale * t for t in s]]} for row, s in enumerate(spans)
        ]
        return str(write(rows, f"{name}.jsonl"))

    return {
        "splits": {
            "train": write(HEADER + "t,32,0,4,sit\n", "train.csv"),
            "test": write(HEADER + test, "test.csv"),
        },
        "good": answers("good", spans[:30] + [MIDDLE] * 10),
        "habit": answers("habit", [EARLY] * 40),
        "frames": answers("frames", spans, scale=2),
        "half": answers("half", spans[:20]),
        "control": answers("control", [EARLY] * 4 + [MIDDLE] * 36),
    }


def run(files, capsys, *words):
    splits = [word for name, path in files["splits"].items() for word in (f"--{name}", str(path))]
    assert main(["compare", *splits, *words, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_table_worked_by_hand(files):
    result = vmrlib.compare(
        [files["habit"], files["good"]], **files["splits"], controls={"good": files["control"]}
    )
    table = result.table
    assert list(table["kind"]) == ["blind"] * 6 + ["model"] * 2
    assert table.loc["good", ["R1@0.5", "margin", "lost"]].tolist() == [75, 50, 65]
    assert table.loc["habit", ["R1@0.5", "margin", "to_best", "missed"]].tolist() == [25, 0, -50, 0]
    assert table.loc[["good", "Best fixed span (an oracle)"], "missed"].tolist() == pytest.approx(
        [200 / 3, 100]
    )
    (pair,) = result["differences"]
    assert pair["interval"] == pytest.approx(-50 + np.array([-1.96, 1.96]) * 50 / 40**0.5, abs=2)
    assert result.difference("good", "habit", rows=np.arange(40) < 10)["difference"] == 0
    assert "cannot be told for habit" in " ".join(str(result).split())


def test_a_few_videos_give_a_margin_without_an_interval(files, write):
    few = write([{"qid": row, "pred_relevant_windows": [LATE]} for row in range(8, 12)], "few.jsonl")
    row = vmrlib.compare([few], **files["splits"], subset=True).table.loc["few"]
    assert row["margin"] == 0 and np.isnan(row["margin_low"])


def test_files_in_different_units(files, capsys):
    found = run(
        files, capsys, files["good"], f"Ours={files['frames']}", "--unit", "seconds,frames", "--fps", "2"
    )
    assert {name: entry["model"]["R1@0.5"] for name, entry in found["models"].items()} == {
        "good": 75,
        "Ours": 100,
    }


def test_a_subset_is_the_same_for_every_row(files, capsys):
    found = run(files, capsys, files["habit"], files["half"], "--subset")
    assert (found["queries"], found["blind"]["prior"]["R1@0.5"]) == (20, 50)
    assert [entry["model"]["R1@0.5"] for entry in found["models"].values()] == [50, 100]


def test_users_names_stay_text(files, tmp_path):
    def written(suffix):
        vmrlib.compare(
            {AWKWARD: files["good"], "b": files["habit"]}, **files["splits"], out=tmp_path / f"t{suffix}"
        )
        return (tmp_path / f"t{suffix}").read_text(encoding="utf-8")

    tex = written(".tex")
    assert tex.count(r"=1+1 $<$b$>$\&50\%\_\$x\textasciicircum{}2\$ \textbackslash{}input\{a\}") == 2
    assert tex.isascii() and tex.count(r"\midrule") == 2
    page = written(".html")
    assert "<b>" not in page and page.count("&lt;b&gt;&amp;50%") == 2
    written(".csv")
    assert pd.read_csv(tmp_path / "t.csv", index_col=0).loc["'" + AWKWARD, "margin"] == 50


@pytest.mark.parametrize("suffix", [".tex", ".csv", ".html"])
def test_a_table_replaces_only_a_table(files, tmp_path, suffix):
    out = tmp_path / f"table{suffix}"
    for model in ("good", "habit"):
        vmrlib.compare([files[model]], **files["splits"], out=out)
    table = out.read_text(encoding="utf-8")
    assert "habit" in table and "good" not in table
    for mine in (f"My paper\n{table}", f"{table}\nMy conclusions\n"):
        out.write_text(mine, encoding="utf-8")
        with pytest.raises(VmrlibError, match="not an earlier table"):
            vmrlib.compare([files["good"]], **files["splits"], out=out)
        assert out.read_text(encoding="utf-8") == mine


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([], {}, "at least one file"),
        (["good", "good"], {}, "two files are named"),
        (["good"], {"unit": ["seconds", "frames"]}, "one for each file; there are 1"),
        (["good"], {"fps": 2}, "file in frames; there are 0"),
        (["good"], {"controls": {"other": "x"}}, "no model is named 'other'"),
        (["good"], {"out": "table.pdf"}, "ends in .tex or .csv or .html"),
    ],
)
def test_bad_arguments(files, models, options, message):
    with pytest.raises(VmrlibError, match=message):
        vmrlib.compare([files[name] for name in models], **files["splits"], **options)


def test_comparing_does_not_import_torch(files, tmp_path):
    code = """import sys, vmrlib
_, train, test, model, out = sys.argv
vmrlib.compare([model], train=train, test=test, out=out)
print("torch" in sys.modules)"""
    arguments = [*files["splits"].values(), files["good"], tmp_path / "a.tex"]
    assert subprocess.check_output([sys.executable, "-c", code, *arguments], text=True).strip() == "False"
