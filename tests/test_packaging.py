"""The shape of the package: its layers, its dependency lists and its launcher."""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from importlib.util import resolve_name
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]

# A module may import from its own line and from those above it.
LAYERS = [
    "errors files progress settings version spans metrics",
    "data",
    "bias edits evaluation",
    "models",
    "methods",
    "runs",
    "report.style report.escaping report.tex report.outputs profiles",
    "study",
    "report",
    "commands execution reproduction",
    "cli __main__ __init__",
]


def imports():
    """Every (importer, imported) pair of dotted names, imports inside functions included."""
    for path in (ROOT / "vmrlib").rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((".".join(parts), alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                yield from ((".".join(parts), f"{module}.{alias.name}") for alias in node.names)


def layer(module):
    ranks = {name: rank for rank, line in enumerate(LAYERS) for name in line.split()}
    parts = module.split(".")[1:] or ["__init__"]
    assert parts[0] in ranks, f"give {module} a place in LAYERS"
    return ranks.get(".".join(parts[:2]), ranks[parts[0]])


def test_imports_point_one_way():
    ours = [(a, b) for a, b in imports() if b.split(".")[0] == "vmrlib"]
    assert ours
    assert [(a, b) for a, b in ours if layer(a) < layer(b)] == []


def test_every_import_is_a_declared_dependency():
    cluster = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"][
        "cluster"
    ]
    declared = {canonicalize_name(Requirement(line).name) for line in DEPENDENCIES + cluster}
    providers = packages_distributions()
    used = {name.split(".")[0] for _, name in imports()} - sys.stdlib_module_names - {"vmrlib"}
    assert [name for name in used if not declared & set(map(canonicalize_name, providers[name]))] == []


def test_environment_yml_matches_pyproject():
    listed = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    on_conda = ["py" + line if Requirement(line).name == "torch" else line for line in DEPENDENCIES]
    assert listed == ["python>=3.14", *on_conda, "pip", {"pip": ["-e ."]}]


def test_audit_and_evaluate_do_not_import_torch(tmp_path, write):
    rows = [{"qid": i, "vid": f"v{i}", "query": f"door {i % 3}", "duration": 30} for i in range(40)]
    write([row | {"relevant_windows": [[i % 20, i % 20 + 3 + i % 7]]} for i, row in enumerate(rows)], "a")
    write([row | {"pred_relevant_windows": [[2, 9, 1.0]]} for row in rows], "b")
    script = """
import sys, vmrlib.cli
for command in ("audit --train a --test a --json", "evaluate --truth a --predictions b --json"):
    assert vmrlib.cli.main(command.split()) == 0
assert "torch" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "bias_ratio" in result.stdout and "mIoU" in result.stdout


@pytest.fixture
def launch(tmp_path):
    """Run a copy of run_all.sh from outside its checkout, with a stand-in for Python that logs its calls."""
    (tmp_path / "a checkout").mkdir()
    shutil.copy(ROOT / "run_all.sh", tmp_path / "a checkout")
    (tmp_path / "bin").mkdir()
    python = tmp_path / "bin" / "python3"
    python.write_text("""#!/bin/sh
case "$*" in
"- "*) test -e "$0.fits" && test ! -e .venv/installing ;;
*realpath*) echo "$0" ;;
"-m venv"*) echo venv; mkdir .venv/bin; cp "$0" .venv/bin/python ;;
"-m pip install"*) touch "$0.fits"; echo install; exit "${PIP_STATUS:-0}" ;;
"-m pip"*) ;;
*) shift 2; echo "$* $VMRLIB_DATA" ;;
esac
""")
    python.chmod(0o755)

    def run(*args, **variables):
        env = {"PATH": f"{python.parent}:{os.environ['PATH']}", **variables}
        command = ["bash", "a checkout/run_all.sh", *args]
        result = subprocess.run(
            command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        return result.returncode, [line for line in result.stdout.split("\n") if not line.startswith("Inst")]

    return run


def test_the_launcher_installs_once_and_again_when_needs_change(launch, tmp_path):
    assert launch() == (0, ["venv", "install", "reproduce ", ""])
    assert launch() == (0, ["reproduce ", ""])
    (tmp_path / "a checkout/.venv/bin/python.fits").unlink()
    assert launch() == (0, ["install", "reproduce ", ""])


def test_the_launcher_installs_dask_only_for_a_scheduler(launch, tmp_path):
    python = tmp_path / "bin/python3"
    python.write_text(python.read_text().replace("echo install;", 'echo "$*" | sed "s/.* //";'))
    assert launch()[1][1] == "."
    (tmp_path / "a checkout/.venv/bin/python.fits").unlink()
    assert launch("--scheduler", "ADDRESS")[1][:2] == [".[cluster]", "reproduce --scheduler ADDRESS "]


def test_the_launcher_starts_over_after_a_killed_install(launch):
    assert launch(PIP_STATUS="137")[0] == 1
    assert launch() == (0, ["venv", "install", "reproduce ", ""])


def test_the_launcher_uses_an_active_environment_and_the_callers_paths(launch, tmp_path):
    (tmp_path / "bin/python3.fits").touch()
    expected = f"reproduce {tmp_path}/my.toml --only 01 {tmp_path}/data"
    assert launch("my.toml", "--only", "01", VMRLIB_DATA="data") == (0, [expected, ""])
    assert not (tmp_path / "a checkout/.venv").exists()
