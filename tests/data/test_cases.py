"""Small invented files in other projects' layouts. Each case.json names its source and its right result."""

import json
from pathlib import Path

import pytest

from vmrlib.cli import main

CASES = sorted(Path(__file__).with_name("cases").iterdir())


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_the_command_gives_the_right_scores_or_refuses(folder, monkeypatch, capsys):
    case = json.loads((folder / "case.json").read_text())
    monkeypatch.chdir(folder)
    status = main(case["args"])
    out, error = capsys.readouterr()
    if "refuse" in case:
        (line,) = error.splitlines()
        assert (status, out) == (1, "") and case["refuse"] in line
    else:
        assert (status, error) == (0, "")
        scores = json.loads(out)
        assert {name: scores[name] for name in case["expect"]} == pytest.approx(case["expect"], abs=1e-3)
