"""`reproduce`, on stand-in notebooks and a stand-in for the study."""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import nbformat
import psutil
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from vmrlib import reproduction
from vmrlib.errors import VmrlibError
from vmrlib.report.manifest import read_manifest, update_manifest
from vmrlib.reproduction import reproduce

PARAMETERS = 'PROFILE = "demo"\nOPTIONS = {}'
# Writes what Outputs would, without the seconds that importing it costs each kernel.
WRITE = """
import json, os, pathlib, sys
folder = pathlib.Path(OPTIONS["figures"])
(folder / "scores.csv").write_text("new")
entry = {"files": ["scores.csv"], "notebook": "01_lesson"}
_ = (folder / "manifest.json").write_text(json.dumps({"format": 1, "outputs": {"scores": entry}}))
"""


class Study:
    def __init__(self, profile, **options):
        self.name, self.options = Path(profile).stem, options
        self.store = Path.cwd() / ".vmrlib/runs" / self.name
        self.saved_figures = Path.cwd() / "figures" / self.name

    def check(self):
        if self.options["datasets"]:
            raise VmrlibError("missing data")


@pytest.fixture(autouse=True)
def figures(tmp_path, monkeypatch):
    """A working folder, with braces in its name, that holds figures from an earlier run."""
    folder = tmp_path / "my {work}" / "figures" / "demo"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder.parents[1])
    monkeypatch.setattr(reproduction, "Study", Study)
    for name, notebook in [("scores", "01_lesson"), ("dropped", "01_lesson"), ("other", "02_other")]:
        (folder / f"{name}.csv").write_text("old")
        update_manifest(folder, {name: {"files": [f"{name}.csv"], "notebook": notebook}})
    return folder


def lesson(*cells, name="01_lesson", outputs=("scores",), parameters=PARAMETERS, tags=("parameters",)):
    first = new_code_cell(parameters, metadata={"tags": list(tags)})
    notebook = new_notebook(cells=[new_markdown_cell("# Title"), first, *map(new_code_cell, cells)])
    notebook.metadata.vmrlib = {} if outputs is None else {"outputs": list(outputs)}
    path = Path("notebooks", f"{name}.ipynb")
    path.parent.mkdir(exist_ok=True)
    nbformat.write(notebook, path)
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_run_updates_its_own_figures_and_publishes_a_tidy_notebook(figures, monkeypatch, capfd):
    monkeypatch.setenv("VMRLIB_DATA", "../data")
    monkeypatch.setenv("MPLBACKEND", "Agg")
    path = lesson(
        WRITE,
        "print(folder, OPTIONS['seeds'], flush=True)\nprint('a warning', file=sys.stderr, flush=True)\n"
        "print(OPTIONS['store'], os.environ['VMRLIB_DATA'], 'inline' in os.environ['MPLBACKEND'])",
        "from vmrlib import progress\nprogress.LOG_EVERY_SECONDS = 0\n"
        "with progress.Progress(4, 'training') as bar: bar.update_to(1)",
        "import ipywidgets\ndisplay(ipywidgets.IntSlider())\nPROFILE",
    )
    lesson("1 / 0", name="02_other")
    source = path.read_bytes()
    stores = [Path(".vmrlib/runs", name) for name in ("demo", "public")]
    for store in stores:
        store.mkdir(parents=True)

    assert reproduce(only=["1"], seeds=2) == figures
    assert path.read_bytes() == source
    assert all(store.exists() for store in stores)
    assert "01_lesson, training: 25%" in capfd.readouterr().err
    assert {file.name: file.read_text() for file in figures.glob("*.csv")} == {
        "scores.csv": "new",
        "other.csv": "old",
    }
    assert list(read_manifest(figures)) == ["other", "scores"]
    first = Path(".vmrlib/notebooks/demo", path.name).read_text()

    reproduce(only=["01_lesson"], seeds=2, fresh=True, publish=True)
    assert [store.exists() for store in stores] == [False, True]
    assert path.read_text() == first
    assert not any(litter in first for litter in ("papermill", "injected", "widget-", "{work}", "iopub"))
    published = nbformat.read(path, as_version=4)
    nbformat.validate(published)
    printed, trained, last = (cell.outputs for cell in published.cells[3:])
    assert [output.text for output in printed] == ["figures/demo 2\n.vmrlib/runs/demo $VMRLIB_DATA True\n"]
    assert trained == []
    assert [(output.execution_count, output.data) for output in last] == [(5, {"text/plain": "'demo'"})]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("raise ValueError('bad\\nloss')", "01_lesson failed with ValueError: bad loss"),
        ("sys.exit(0)", "SystemExit"),
        ("import ipywidgets\nwith ipywidgets.Output(): 1 / 0", "ZeroDivisionError"),
        ("(folder / 'scores.csv').unlink()", "without writing scores"),
        ("os._exit(0)", "kernel died"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
    ],
)
def test_a_failure_is_named_and_changes_nothing(figures, cell, cause):
    path = lesson(WRITE, cell)
    before = contents(figures), path.read_bytes()
    with pytest.raises(VmrlibError, match=cause):
        reproduce(publish=True)
    assert (contents(figures), path.read_bytes()) == before


def test_an_output_is_regenerated_by_its_name(figures):
    lesson(WRITE)
    lesson("1 / 0", name="02_other", outputs=["other"])
    reproduce(only=["scores"])
    assert [(figures / f"{name}.csv").read_text() for name in ("scores", "other")] == ["new", "old"]


def after(file):
    return f"import os, time\nwhile not os.path.lexists({file!r}): time.sleep(0.05)"


def test_notebooks_run_side_by_side_and_a_failure_stops_the_later_ones(figures):
    lesson(WRITE, after("second"), "1 / 0")
    lesson("import os\nos.symlink(str(os.getpid()), 'second')", after("never"), name="02_other")
    lesson("open('third', 'w')", name="03_last")
    before = contents(figures)
    with pytest.raises(VmrlibError, match="01_lesson failed with ZeroDivisionError"):
        reproduce(jobs=2)
    assert not psutil.pid_exists(int(Path("second").readlink().name))
    assert contents(figures) == before and not Path("third").exists()


def test_an_earlier_notebook_keeps_its_figures_when_a_later_one_fails_first(figures):
    lesson(after("second"), WRITE)
    lesson("open('second', 'w')\n1 / 0", name="02_other")
    with pytest.raises(VmrlibError, match="02_other failed"):
        reproduce(jobs=2)
    assert (figures / "scores.csv").read_text() == "new"


def test_publishing_spares_edits_made_during_the_run():
    path = lesson(
        WRITE,
        "me = pathlib.Path('notebooks/01_lesson.ipynb')\n"
        "me.write_text(me.read_text().replace('Title', 'Edit', 1))",
    )
    with pytest.raises(VmrlibError, match="edited while it ran"):
        reproduce(publish=True)
    assert nbformat.read(path, as_version=4).cells[0].source == "# Edit"


@pytest.mark.parametrize(
    ("second", "options", "cause"),
    [
        ({"outputs": None}, {}, "metadata"),
        ({"tags": []}, {}, "tagged 'parameters'"),
        ({"parameters": 'PROFIL = "demo"\nOPTIONS = {}'}, {}, "PROFILE and OPTIONS"),
        ({"parameters": 'PROFILE = "demo"\nOPTIONS = dict()'}, {}, "literals"),
        ({}, {"only": ["09"]}, "choose from 01_lesson, 02_other"),
        ({}, {"datasets": ["absent"]}, "missing data"),
    ],
)
def test_mistakes_are_caught_before_anything_runs_or_is_deleted(second, options, cause):
    lesson(WRITE)
    lesson(name="02_other", **second)
    Path(".vmrlib/runs/demo").mkdir(parents=True)
    with pytest.raises(VmrlibError, match=cause):
        reproduce(fresh=True, **options)
    assert sorted(Path(".vmrlib").rglob("*")) == [Path(".vmrlib/runs"), Path(".vmrlib/runs/demo")]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_kernel_or_worker_outlives_an_interruption(how):
    path = lesson(
        "import subprocess, sys\nworker = subprocess.Popen(['sh', '-c', 'trap \"\" INT; exec sleep 100'])\n"
        "print('working', file=sys.stderr, flush=True)\nworker.wait()"
    )
    script = f"""
import os, pathlib, signal
from vmrlib.execution import execute, read_notebook
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
execute(read_notebook(pathlib.Path("{path}")), pathlib.Path("ran.ipynb"), {{}}, os.environ)
"""
    with psutil.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True) as parent:
        assert "working\n" in iter(parent.stderr.readline, "")
        family = parent.children(recursive=True)
        parent.send_signal(how)
        assert "never retrieved" not in parent.communicate(timeout=60)[1]
    assert len(family) >= 3 and parent.returncode != 0
    for _ in range(600):
        for process in family[:]:
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    continue
            family.remove(process)
        psutil.wait_procs(family, timeout=0.05)
    assert family == []


def test_a_notebook_that_sums_up_reads_what_the_others_saved(figures):
    path = lesson("print(open('figures/demo/scores.csv').read())", name="00_summary", outputs=())
    notebook = nbformat.read(path, 4)
    notebook.metadata.vmrlib.sums_up = True
    nbformat.write(notebook, path)
    lesson("import time; time.sleep(1)", WRITE)
    reproduce(publish=True)
    assert nbformat.read(path, 4).cells[-1].outputs[0].text == "new\n"
