"""What the committed notebooks say and show, against the committed results."""

import base64
import csv
import html
import re
from pathlib import Path

import nbformat
import pytest

from vmrlib.report.manifest import read_manifest, read_table

ROOT = Path(__file__).parents[2]
PUBLIC = ROOT / "figures" / "public"
R1 = "R1@0.5"


def notebook(number):
    return nbformat.read(next(ROOT.glob(f"notebooks/{number}_*.ipynb")), 4)


def displayed(number):
    return [output.get("data", {}) for cell in notebook(number).cells for output in cell.get("outputs", [])]


def is_rounded(cell, value):
    if re.fullmatch(r"-?[\d.]+", cell) and re.fullmatch(r"-?[\d.]+(e-?\d+)?", value):
        return float(cell) == round(float(value), len(cell.partition(".")[2]))
    return html.unescape(cell) == (value or "–")


@pytest.mark.parametrize("name", [name for name in read_manifest(PUBLIC) if not name.endswith("_claims")])
def test_a_notebook_shows_the_committed_result(name):
    """Under `demo`, it follows the notebook's own. Under `public`, it is the notebook's own."""
    entry = read_manifest(PUBLIC)[name]
    shown = displayed(entry["notebook"][:2])
    (place,) = (i for i, data in enumerate(shown) if f"<b>{name}.</b>" in data.get("text/html", ""))
    if not entry["data"]:  # a schematic is the same under every profile
        return
    is_demo = "generated annotations" in shown[place]["text/html"]
    page = shown[place + is_demo]["text/html"]
    if f"{name}.png" in entry["files"]:
        picture = re.search(r'base64,([^"]*)', page)[1] if is_demo else shown[place - 1]["image/png"]
        assert base64.b64decode(picture) == (PUBLIC / f"{name}.png").read_bytes()
        return
    rows = [re.findall(r"<td>(.*?)</td>", row) for row in page.partition("<tbody>")[2].split("<tr>")[1:]]
    saved = list(csv.reader((PUBLIC / f"{name}.csv").read_text(encoding="utf-8").splitlines()))
    assert rows
    for cells, values in zip(rows, map(iter, saved[-len(rows) :]), strict=True):
        assert all(any(is_rounded(cell, value) for value in values) for cell in cells)  # some are hidden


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
    readings = read_table(folder / "redis_readings.csv", 2, 2)
    return readings.loc["generated times", ("gain over best fixed span", "low")].max() < 0


def longer_videos_are_harder_to_guess(folder):
    guesser = read_table(folder / "ren_lengths.csv", 2, 3)["ours", R1].sort_index()["footage", "text (blind)"]
    return guesser[3] < guesser[1]


def edits_are_easy_to_spot(folder):
    return read_table(folder / "ren_domains.csv", 1, 1)["low"].iloc[0] > 60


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
