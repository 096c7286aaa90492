"""What the committed notebooks say and show, against the committed results."""

import base64
import csv
import html
import re
from pathlib import Path

import nbformat
import pytest

from vmrlib.report.evidence import Tables
from vmrlib.report.outputs import read_manifest, read_table

ROOT = Path(__file__).parents[2]
PUBLIC = ROOT / "figures" / "public"
R1 = "R1@0.5"


def notebook(number):
    return nbformat.read(next(ROOT.glob(f"notebooks/{number}_*.ipynb")), 4)


def displayed(number):
    return [output.get("data", {}) for cell in notebook(number).cells for output in cell.get("outputs", [])]


@pytest.mark.parametrize("name", read_manifest(PUBLIC))
def test_a_notebook_shows_the_committed_result(name):
    """Sentences that quote numbers are computed beside these, so they are as current as these are."""
    entry = read_manifest(PUBLIC)[name]
    shown = displayed(entry["notebook"][:2])
    (place,) = (i for i, data in enumerate(shown) if f"<b>{name}.</b>" in data.get("text/html", ""))
    if f"{name}.png" in entry["files"]:
        assert base64.b64decode(shown[place - 1]["image/png"]) == (PUBLIC / f"{name}.png").read_bytes()
        return
    body = shown[place]["text/html"].partition("<tbody>")[2]
    rows = [re.findall(r"<td>(.*?)</td>", row) for row in body.split("<tr>")[1:]]
    saved = list(csv.reader((PUBLIC / f"{name}.csv").read_text(encoding="utf-8").splitlines()))
    assert rows
    for cells, values in zip(rows, saved[-len(rows) :], strict=True):
        for cell, value in zip(cells, values[-len(cells) :], strict=True):
            if re.fullmatch(r"-?[\d.]+", cell):
                assert float(cell) == round(float(value), len(cell.partition(".")[2]))
            else:
                assert html.unescape(cell) == (value or "–")


@pytest.mark.parametrize("number", [path.name[:2] for path in sorted(ROOT.glob("notebooks/*.ipynb"))])
def test_committed_outputs_are_free_of_litter(number):
    for cell in notebook(number).cells:
        for output in cell.get("outputs", []):
            text = output.get("text", "") + output.get("data", {}).get("text/plain", "")
            assert output.output_type != "error" and output.get("name") != "stderr"
            assert not re.search(r"Warning|\d%\||\r|(?<![\w.$])/(home|root|tmp|Users|work)/", text)


def shortcuts(folder, column):
    return read_table(folder / "shortcuts.csv", 2, 2)[column].unstack("protocol")


def same_kind_splits_look_alike(folder):
    return read_table(folder / "bias_ratios.csv", 1, 3)["data bias"].iloc[0] > 95  # Charades' usual split


def a_moved_label_cannot_be_found(folder):
    return (
        Tables(folder)["redis_readings"].loc["generated times", ("gain over best fixed span", "low")].max()
    ) < 0


def longer_videos_are_harder_to_guess(folder):
    guesser = Tables(folder)["ren_lengths"]["ours", R1].sort_index()["footage", "text (blind)"]
    return guesser[3] < guesser[1]


def edits_are_easy_to_spot(folder):
    return Tables(folder)["ren_domains"]["low"].iloc[0] > 60


def a_resplit_spoils_the_usual_place(folder):
    prior = shortcuts(folder, (R1, "prior"))
    return (prior["resplit (CD)"] < prior["standard"]).all()


def shift_leaves_least(folder):
    return (shortcuts(folder, ("shortcut share", "share")).idxmin(axis=1) == "shift").all()


def shift_is_harder(folder):
    plain = shortcuts(folder, (R1, "plain"))
    return (plain["shift"] < plain["standard"]).all()


@pytest.mark.parametrize("profile", ["public", "charades-clip"])
@pytest.mark.parametrize(
    ("number", "words", "holds"),
    [
        ("01", "Any split made at random has a data bias near 100", same_kind_splits_look_alike),
        ("02", "no amount of watching can find it", a_moved_label_cannot_be_found),
        ("04", "a smaller target in a longer video, even for a guesser", longer_videos_are_harder_to_guess),
        ("04", "Blank clips are easy to spot", edits_are_easy_to_spot),
        ("06", "A resplit makes the usual place a bad guess", a_resplit_spoils_the_usual_place),
        ("06", "a protocol that leaves less open", shift_leaves_least),
        ("06", "scores under `shift` are lower", shift_is_harder),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_findings_in_fixed_prose_hold_under_both_committed_profiles(profile, number, words, holds):
    assert any(words in cell.source for cell in notebook(number).cells)
    assert holds(PUBLIC.with_name(profile))
