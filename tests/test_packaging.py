"""The shape of the package: its layers and its dependencies."""

import ast
import subprocess
import sys
import tomllib
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from importlib.util import resolve_name
from pathlib import Path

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
    "study profiles",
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
    return ranks[parts[0]]


def test_imports_point_one_way():
    ours = [(a, b) for a, b in imports() if b.split(".")[0] == "vmrlib"]
    assert ours
    assert [(a, b) for a, b in ours if layer(a) < layer(b)] == []


def test_no_modules_import_each_other():
    needs = defaultdict(set)
    modules = {importer for importer, _ in imports()}
    for importer, name in imports():
        needs[importer] |= {name, name.rpartition(".")[0]} & modules
    assert "vmrlib.runs.store" in needs["vmrlib.study"]
    TopologicalSorter(needs).prepare()  # raises, with the circle


def test_every_import_is_a_declared_dependency():
    cluster = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"][
        "cluster"
    ]
    declared = {canonicalize_name(Requirement(line).name) for line in DEPENDENCIES + cluster}
    providers = packages_distributions()
    used = {name.split(".")[0] for _, name in imports()} - sys.stdlib_module_names - {"vmrlib"}
    assert [name for name in used if not declared & set(map(canonicalize_name, providers[name]))] == []


def test_every_way_to_install_names_one_python():
    wanted = (ROOT / ".python-version").read_text().strip()
    listed = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    assert listed == [f"python={wanted}", "pip", {"pip": ["-e ."]}]
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"] == f">={wanted}"
    assert f"Python {wanted}" in (ROOT / "README.md").read_text(encoding="utf-8")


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
