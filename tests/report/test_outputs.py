"""Tables, figures, the manifest and progress lines."""

import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from vmrlib import progress
from vmrlib.errors import VmrlibError
from vmrlib.report import escaping, outputs
from vmrlib.report.manifest import read_manifest, read_table
from vmrlib.report.outputs import Outputs, say, show_source

AWKWARD = ["<script>", "$x^2$", "100%", "=1+1", "[0, 1) a_b & {c} \\ ~ #", "β ≥ 0.5 ± λ", r"$\nope$"]
ABOUT = {"caption": "About <b> $x^2$ 100%.", "rests_on": ["published", "real annotations"]}


@pytest.fixture
def shown(monkeypatch):
    items = []
    monkeypatch.setattr(outputs, "display", lambda item, **_: items.append(item))
    with plt.rc_context():
        yield items


@pytest.fixture
def out(tmp_path, shown):
    return Outputs(tmp_path, "01_lesson", np.arange(2))


def scores():
    rows = pd.MultiIndex.from_product([["vslnet"], ["plain", "dea"]], names=["model", "method"])
    columns = pd.MultiIndex.from_product([["test_ood"], ["R1@0.5", "gain", "queries"]])
    return pd.DataFrame([[100 / 3, np.nan, 3720], [40.0, -0.001, 12]], rows, columns)


def awkward():
    return pd.DataFrame({"=a_b": AWKWARD}, index=pd.Index(AWKWARD, name="@<i>%"))


def bars():
    fig, ax = plt.subplots()
    ax.barh(AWKWARD, 10.0 ** np.arange(len(AWKWARD)), log=True)
    ax.set_title(r"$\nope$")
    return fig


def test_a_table_is_rounded_for_readers_and_exact_in_csv(out, shown, tmp_path):
    out.table("scores", scores(), decimals={("test_ood", "R1@0.5"): 1}, **ABOUT)
    saved = pd.read_csv(tmp_path / "scores.csv", header=[0, 1], index_col=[0, 1])
    pd.testing.assert_frame_equal(saved, scores(), rtol=1e-14)
    tex = (tmp_path / "scores.tex").read_text()
    assert r"vslnet & plain & 33.3 & -- & 3720 \\" in tex
    assert r" & dea & 40.0 & 0.00 & 12 \\" in tex
    assert "{test\\_ood} \\\\\n\\cmidrule(lr){3-5}\n" in tex
    for text in (tex, shown[0]["text/html"]):
        assert "Rests on: real annotations, published." in text
    assert "<td>–</td>" in shown[0]["text/html"]


def test_hidden_columns_are_still_saved(out, shown, tmp_path):
    frame = scores().rename(columns={"queries": "seed sd"})
    out.table("scores", frame, hide=[("test_ood", "gain")], **ABOUT)
    assert re.findall("<td>(.*?)</td>", shown[0]["text/html"]) == ["33.33", "40.00"]
    assert "scores.csv has more columns." in shown[0]["text/html"]
    assert read_table(tmp_path / "scores.csv", 2, 2).shape == (2, 3)


def test_a_table_that_quotes_a_paper_says_so(out, tmp_path):
    for name, label in {"quoting": "published", "own": "my unpublished model"}.items():
        out.table(name, scores().rename(columns={"gain": label}), caption="", rests_on=["real annotations"])
    assert {name: entry["data"] for name, entry in read_manifest(tmp_path).items()} == {
        "own": ["real annotations"],
        "quoting": ["real annotations", "published"],
    }


def test_text_stays_text_in_tables(out, shown, tmp_path):
    out.table("words", awkward(), **ABOUT)
    page = shown[0]["text/html"]
    assert "&lt;script&gt;" in page
    assert not any(markup in page for markup in ("<script>", "<i>", "About <b>", "$x^2$"))
    tex = (tmp_path / "words.tex").read_text()
    assert all(text in tex for text in (r"100\% & 100\%", r"\$x\textasciicircum{}2\$", r"=a\_b", "{[}0, 1)"))
    lines = (tmp_path / "words.csv").read_text().splitlines()
    assert (lines[0], lines[3], lines[4]) == ("'@<i>%,'=a_b", "100%,100%", "'=1+1,'=1+1")


def test_a_metric_in_prose_is_not_an_email_address(shown):
    outputs.say("dR1@0.5 rose")
    assert shown == [{"text/markdown": r"dR1\@0.5 rose", "text/plain": "dR1@0.5 rose"}]


def test_a_file_name_stays_text_in_csv(out, tmp_path):
    out.table("files", pd.DataFrame({"file": [Path("=1+1")]}), **ABOUT)
    assert (tmp_path / "files.csv").read_text() == "file\n'=1+1\n"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_and_fits_the_page(out, tmp_path):
    out.table("scores", scores(), **ABOUT)
    out.table("words", awkward(), **ABOUT)
    out.table("signs", pd.DataFrame({"all": list(escaping._LATEX)}), **ABOUT)
    out.table("large", pd.DataFrame(np.ones((80, 30))), **ABOUT)
    body = r"\input{scores}\input{words}\input{signs}\input{large}"
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout
    assert "Overfull" not in result.stdout and "too large" not in result.stdout


def test_a_figure_is_shown_once_and_carries_its_basis(out, shown, tmp_path):
    fig, drawn = bars(), set()
    fig.canvas.mpl_connect("draw_event", lambda _: drawn.update(text.get_text() for text in fig.texts))
    out.figure("bars", fig, caption="Bars.", rests_on=[])
    assert drawn == {"Schematic: rests on no data."}
    assert not plt.fignum_exists(fig.number)
    image, caption = shown
    assert image.data == (tmp_path / "bars.png").read_bytes()
    assert caption["text/plain"] == "bars. Bars. Schematic: rests on no data."
    assert not fig.axes[0].get_yticklabels()[1].get_parse_math()
    assert all(label.get_parse_math() for label in fig.axes[0].get_xticklabels())


def test_reruns_are_byte_identical_and_listed(out, tmp_path):
    def write():
        out.table("scores", scores(), seeds=[7], **ABOUT)
        out.figure("bars", bars(), **ABOUT)
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    first = write()
    assert write() == first
    assert b"CreationDate" not in first["bars.pdf"]
    manifest = json.loads(first.pop("manifest.json"))
    figure, table = manifest["outputs"].values()
    assert manifest["format"] == 1
    assert sorted(first) == sorted(figure["files"] + table["files"])
    assert (figure["notebook"], figure["seeds"], table["seeds"]) == ("01_lesson", [0, 1], [7])
    assert table["data"] == ["real annotations", "published"]
    assert table["versions"]["numpy"] == np.__version__


@pytest.mark.parametrize(("name", "rests_on"), [("t", ["real data"]), ("t", "published"), ("../t", [])])
def test_bad_names_and_labels_write_nothing(out, tmp_path, name, rests_on):
    with pytest.raises(VmrlibError):
        out.table(name, scores(), caption="", rests_on=rests_on)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("text", ["{", "[]", '{"format": 2, "outputs": {}}'])
def test_an_unreadable_manifest_is_named(tmp_path, text):
    (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(VmrlibError, match="manifest.json"):
        read_manifest(tmp_path)


def test_prose_and_source_are_markdown(shown):
    say("""One
        two""")
    show_source(Outputs.table, say)
    assert shown[0]["text/markdown"] == "One\ntwo"
    assert shown[1]["text/markdown"].startswith("````python\ndef table(")
    assert "\ndef say(" in shown[1]["text/markdown"]


def report_progress(monkeypatch, relay):
    """Resume at 500 of 1000, then do one unit a second for 70 seconds."""
    clock, stream = [0.0], io.StringIO()
    monkeypatch.setenv(progress.RELAY, relay)
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    monkeypatch.setattr("sys.stderr", stream)
    with progress.Progress(1000, "training") as bar:
        for clock[0] in range(70):
            bar.update_to(500 + clock[0])
    return stream.getvalue()


def test_progress_in_a_log_is_sparse_and_ignores_resumed_work(monkeypatch):
    assert report_progress(monkeypatch, "0:02, ").splitlines() == [
        "02, training: 53%, 00:30 spent, about 07:50 left",
        "02, training: 56%, 01:00 spent, about 07:20 left",
    ]


def test_progress_in_a_terminal_redraws_one_line_and_clears_it(monkeypatch):
    text = report_progress(monkeypatch, "80:")
    assert "\n" not in text
    assert text.endswith("about 07:11 left\r\r\x1b[K\r")


def test_each_output_is_shown_beside_its_saved_namesake(tmp_path, shown):
    public = Outputs(tmp_path / "public", "01_lesson", [0])
    public.table("scores", scores() + 50, **ABOUT)
    public.table("awkward", awkward(), **ABOUT)
    public.figure("bars", bars(), numbers=scores(), **ABOUT)
    pd.testing.assert_frame_equal(read_table(tmp_path / "public" / "bars.csv", 2, 2), scores())
    shown.clear()

    demo = Outputs(tmp_path / "demo", "01_lesson", [0], beside=tmp_path / "public")
    generated = {"caption": "Mine.", "rests_on": ["generated annotations"]}
    demo.table("scores", scores(), decimals=1, **generated)
    own, saved = (item["text/html"] for item in shown)
    assert "33.3" in own and "83.3" not in own
    assert "83.3" in saved and "real annotations" in saved and "<b> $" not in saved
    demo.table("awkward", awkward(), **generated)
    assert "&lt;script&gt;" in shown[-1]["text/html"] and "<script>" not in shown[-1]["text/html"]
    demo.figure("bars", bars(), **generated)
    assert "data:image/png" in shown[-1]["text/html"]
    demo.table("scores", pd.concat({"one more factor": scores()}), decimals=1, hide=["gain"], **generated)
    assert "83.3" in shown[-1]["text/html"] and "gain" not in shown[-1]["text/html"]
    demo.table("new", scores(), **generated)
    assert "For comparison" not in shown[-1]["text/html"]
    assert "83.3" not in (tmp_path / "demo" / "scores.csv").read_text()
