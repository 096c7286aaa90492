"""run_all.sh's choice and upkeep of an environment, with stand-ins for Python, uv and conda."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
WANTED = (ROOT / ".python-version").read_text().strip()
PYTHON = """#!/bin/sh
case "$*" in
"- "*) test -e "$0.fits" && test ! -e .venv/installing ;;
*realpath*) test "$3" = VERSION && echo "$0" ;;
"-m venv"*) echo venv VERSION; mkdir .venv/bin; cp "$0" .venv/bin/python ;;
"-m pip install"*"--only-binary :all:"*)
    touch "$0.fits"; for last; do :; done; echo "install $last"; exit "${PIP_STATUS:-0}" ;;
"-m pip --version") ;;
*) shift 2; echo "$*" $VMRLIB_DATA ;;
esac
"""
FROM_NOTHING = [f"venv {WANTED}", "install .", "reproduce"]


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def python(path, version=WANTED):
    return script(path, PYTHON.replace("VERSION", version))


@pytest.fixture
def launch(tmp_path):
    """Run a copy from outside its checkout, where `python3` is too new and the wanted one is beside it."""
    (tmp_path / "a checkout").mkdir()
    for name in "run_all.sh", ".python-version":
        shutil.copy(ROOT / name, tmp_path / "a checkout")
    python(tmp_path / "bin/python3", "3.99")
    python(tmp_path / f"bin/python{WANTED}")
    for tool in "bash", "cat", "cp", "dirname", "mkdir", "rm", "touch":
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))

    def run(*args, **variables):
        command, env = ["bash", "a checkout/run_all.sh", *args], {"PATH": str(tmp_path / "bin"), **variables}
        done = subprocess.run(
            command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        return done.returncode, [s for s in done.stdout.splitlines() if not s.startswith(("Inst", "Getting"))]

    return run


def test_it_installs_once_and_again_when_needs_change(launch, tmp_path):
    assert launch() == (0, FROM_NOTHING)
    assert launch() == (0, ["reproduce"])
    (tmp_path / "a checkout/.venv/bin/python.fits").unlink()
    assert launch() == (0, ["install .", "reproduce"])


def test_it_rebuilds_an_environment_left_by_another_python(launch, tmp_path):
    python(tmp_path / "a checkout/.venv/bin/python", "3.11")
    assert launch() == (0, FROM_NOTHING)


@pytest.mark.parametrize("tool", ["uv", "conda"])
def test_it_fetches_python_or_says_how_and_keeps_the_old_environment_until_then(launch, tmp_path, tool):
    (tmp_path / f"bin/python{WANTED}").unlink()
    old = python(tmp_path / "a checkout/.venv/bin/python", "3.11")
    status, (line,) = launch()
    assert status == 1 and f"Python {WANTED} is needed" in line and "uv" in line and old.exists()

    far = python(tmp_path / "far/python")
    body = {"uv": f'shift 6; exec "{far}" "$@"', "conda": f'mkdir -p "$5/bin"; cp "{far}" "$5/bin"'}
    script(tmp_path / "bin" / tool, f"#!/bin/sh\n{body[tool]}\n")
    assert launch() == (0, FROM_NOTHING)


def test_it_installs_dask_only_for_a_scheduler(launch):
    assert launch("--scheduler", "ADDRESS")[1][1:] == ["install .[cluster]", "reproduce --scheduler ADDRESS"]


def test_it_starts_over_after_a_killed_install(launch):
    assert launch(PIP_STATUS="137")[0] == 1
    assert launch() == (0, FROM_NOTHING)


def test_it_uses_an_active_environment_and_the_callers_paths(launch, tmp_path):
    (tmp_path / "bin/python3.fits").touch()
    expected = f"reproduce {tmp_path}/my.toml --only 01 {tmp_path}/data"
    assert launch("my.toml", "--only", "01", VMRLIB_DATA="data") == (0, [expected])
    assert not (tmp_path / "a checkout/.venv").exists()
