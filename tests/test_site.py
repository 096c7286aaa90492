"""The site that `./run_all.sh site` builds, and the API page."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from html import unescape
from pathlib import Path
from pkgutil import resolve_name
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

import vmrlib
from vmrlib.runs.protocols import Original

ROOT = Path(__file__).parents[1]
API = (ROOT / "docs/api.md").read_text(encoding="utf-8")
SIGNATURES = dict(re.findall(r"^(vmrlib[\w.]+)(\(.*?\))$", API, re.MULTILINE | re.DOTALL))


def build(checkout):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    return subprocess.run(["bash", checkout / "run_all.sh", "site"], env=env, capture_output=True, text=True)


def write_lesson(path, prose, computed):
    output = new_output("display_data", {"text/markdown": computed, "text/plain": "<Markdown>"})
    cells = [new_markdown_cell(f"# A new lesson\n\n{prose}"), new_code_cell("1 / 0", outputs=[output])]
    path.parent.mkdir(exist_ok=True)
    nbformat.write(new_notebook(cells=cells, metadata={"language_info": {"name": "python"}}), path)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The real pages, and one more notebook."""
    checkout = tmp_path_factory.mktemp("a checkout")
    for path in ROOT.iterdir():
        if path.name in ("docs", "notebooks", "figures", "vmrlib", "benchmarks", "tests", ".ci", ".github"):
            shutil.copytree(path, checkout / path.name)
        elif path.is_file() and path.stat().st_size < 1e6:  # a user's features may lie here too
            shutil.copy(path, checkout)
    write_lesson(
        checkout / "notebooks/99_new.ipynb",
        "![A figure](../figures/public/kong_fig1.png) [Its table](../figures/public/bias_ratios.csv)",
        "**Computed**: $a_1 < b$, as [the docs](../docs/running.md#the-site) say.",
    )
    result = build(checkout)
    assert result.returncode == 0, result.stderr
    return checkout / "build/site"


def test_the_readme_is_the_front_page_and_lists_every_page(site):
    front = (site / "index.html").read_text(encoding="utf-8")
    assert "./run_all.sh" in front and 'href="notebooks/99_new.html"' in front
    for source in [*ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")]:
        assert f'href="{source.parent.name}/{source.stem}.html"' in front


def test_computed_prose_is_rendered_with_its_equations_and_links(site):
    page = (site / "notebooks/99_new.html").read_text(encoding="utf-8")
    assert "<strong>Computed</strong>" in page and 'href="../docs/running.html#the-site"' in page
    assert "<msub><mi>a</mi><mn>1</mn></msub>" in page
    assert "_images/kong_fig1.png" in page and "/bias_ratios.csv" in page


def test_links_lead_somewhere_and_nothing_loads_from_the_network(site):
    pages = {path.resolve(): path.read_text(encoding="utf-8") for path in site.rglob("*.html")}
    for path, page in pages.items():
        for tag, target in re.findall(r'<(\w+)\b[^>]*? (?:href|src)="([^"]*)"', page):
            url = urlsplit(unescape(target))
            if url.scheme or url.netloc:
                assert tag == "a" or url.scheme == "data", (path, target)
                continue
            file = (path.parent / unquote(url.path)).resolve() if url.path else path
            assert file.is_file(), (path, target)
            assert not url.fragment or f'id="{url.fragment}"' in pages[file], (path, target)


def test_a_broken_link_or_equation_fails_the_build(tmp_path):
    (tmp_path / "docs").mkdir()
    for name in (
        "run_all.sh",
        ".python-version",
        "pyproject.toml",
        "CHANGELOG.md",
        "docs/conf.py",
        "docs/site.css",
    ):
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "README.md").write_text("# Front\n\n[A page](docs/gone.md) [A heading](docs/a.md#renamed)")
    (tmp_path / "docs/a.md").write_text("# A page")
    write_lesson(tmp_path / "notebooks/00_a.ipynb", "![A figure](lost.png)", r"$\misspelt$")
    result = build(tmp_path)
    assert result.returncode == 1
    for cause in ("gone", "renamed", "lost.png", "misspelt"):
        assert cause in result.stderr


def test_the_api_page_has_every_public_function():
    assert {f"vmrlib.{name}" for name in vmrlib.__all__} - set(SIGNATURES) == {"vmrlib.VmrlibError"}


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_api_page_gives_the_real_signature(name):
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, p.default) for p in found if p.name != "self"]

    written = eval(f"lambda {' '.join(SIGNATURES[name][1:-1].split())}: None", {"Original": Original})
    assert parameters(written) == parameters(resolve_name(name))


def test_the_api_page_names_real_members():
    classes = {}
    for name in SIGNATURES:
        classes |= vars(inspect.getmodule(resolve_name(name)))
    rows = re.findall(r"^\| (?:`(\w+)` )?\| (`.*?`) \|", API, re.MULTILINE)
    assert rows
    owner = None
    for name, members in rows:
        owner = classes[name] if name else owner
        assert set(re.findall(r"`(\w+)[^`]*`", members)) <= {*dir(owner), *owner.__dataclass_fields__}
