import json
import re
from pathlib import Path

import nbformat
import pytest
from toys import TINY

from vmrlib.report.outputs import read_manifest
from vmrlib.reproduction import reproduce

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem[:2])


def promises(path):
    return json.loads(path.read_bytes())["metadata"]["vmrlib"]["outputs"]


def solutions(notebook):
    """The code inside each folded solution."""
    folded = [
        part for cell in notebook.cells for part in re.findall(r"<details>.*?</details>", cell.source, re.S)
    ]
    return [code for part in folded for code in re.findall(r"^```python\n(.*?)^```", part, re.S | re.M)]


@each_notebook
def test_every_notebook_and_its_solutions_run_on_the_tiny_profile(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, 4)
    notebook.cells += map(nbformat.v4.new_code_cell, solutions(notebook))
    (tmp_path / "notebooks").mkdir()
    nbformat.write(notebook, tmp_path / "notebooks" / path.name)
    monkeypatch.chdir(tmp_path)
    manifest = read_manifest(reproduce(str(TINY), only=[path.stem], jobs=1))
    assert sorted(manifest) == sorted(promises(path))
    # Generated data is never passed off as real, or set beside a published figure.
    assert {label for entry in manifest.values() for label in entry["data"]} <= {
        "generated annotations",
        "simulated features",
    }
    executed = nbformat.read(tmp_path / ".vmrlib" / "notebooks" / "tiny" / path.name, 4)
    prose = [
        o.data.get("text/markdown", "") for c in executed.cells for o in c.get("outputs", []) if "data" in o
    ]
    assert not [
        text for text in prose if not text.startswith("````") and "nan" in text.replace("+", " ").split()
    ]


@each_notebook
def test_committed_notebooks_ran_in_order_and_their_figures_are_committed(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    manifest = read_manifest(ROOT / "figures" / "public")
    for name in promises(path):
        assert "generated annotations" not in manifest[name]["data"]
        assert all((ROOT / "figures" / "public" / file).is_file() for file in manifest[name]["files"])


def test_every_table_and_figure_of_both_papers_is_promised():
    kong = [f"kong_table{n}" for n in range(1, 4)] + [f"kong_fig{n}" for n in range(1, 7)]
    ren = [f"ren_{kind}{n}" for kind in ("table", "fig") for n in range(1, 5)]
    assert {*kong, *ren} <= {name for path in NOTEBOOKS for name in promises(path)}
