#!/usr/bin/env bash
# ./run_all.sh [PROFILE] [options]   regenerate the tables and figures (--help lists the options)
# ./run_all.sh test [pytest args]    run the tests
# ./run_all.sh lint                  run ruff and mypy
# ./run_all.sh site                  build the notebooks and docs as web pages, in build/site/
# Written for bash 3.2, which macOS ships.
set -eo pipefail
trap 'exit 130' INT

fail() { echo "run_all.sh: $1" >&2; exit 1; }

# The work happens in the checkout, so the caller's relative paths are anchored first.
absolute() { case $1 in /* | '~'*) printf '%s\n' "$1" ;; *) printf '%s\n' "$PWD/$1" ;; esac; }
[ -z "$VMRLIB_DATA" ] || VMRLIB_DATA=$(absolute "$VMRLIB_DATA")
extra=
case $1 in test | lint | site) extra=$1; shift ;; esac
args=()
for arg in "$@"; do
    case $arg in
    --scheduler | --scheduler=*) extra=${extra:-cluster} ;;
    -*) ;;
    *.toml) arg=$(absolute "$arg") ;;
    esac
    args+=("$arg")
done
CDPATH='' cd -- "$(dirname -- "$0")"

# Does this interpreter have everything that pyproject.toml asks for, from an install that finished?
fits() {
    "$1" - "$extra" >/dev/null 2>&1 <<'PYTHON'
import os, platform, sys, tomllib
from importlib.metadata import version
from packaging.requirements import Requirement

project = tomllib.load(open("pyproject.toml", "rb"))["project"]
needs = map(Requirement, project["dependencies"] + project["optional-dependencies"].get(sys.argv[1], []))
met = all(need.specifier.contains(version(need.name), prereleases=True) for need in needs)
met = met and Requirement("python" + project["requires-python"]).specifier.contains(platform.python_version())
sys.exit(not met or os.path.exists(sys.prefix + "/installing"))
PYTHON
}

# Not the newest Python, for as long as one of our libraries has no build for that.
wanted=$(cat .python-version)

# If this command is the wanted Python, print its base interpreter: it may belong to a .venv about to go.
base_of() {
    "$@" -c 'import os, sys
sys.exit(1) if "%d.%d" % sys.version_info[:2] != sys.argv[1] else print(os.path.realpath(sys.executable))' "$wanted"
}

wanted_python() {
    local fetched=$PWD/.vmrlib/python
    for name in "python$wanted" python3 python "$fetched/bin/python"; do
        base_of "$name" 2>/dev/null && return
    done
    for tool in uv micromamba mamba conda; do
        command -v $tool >/dev/null || continue
        echo "Getting Python $wanted through $tool." >&2
        if [ $tool = uv ]; then
            base_of uv run --quiet --no-project --python "$wanted" python && return
        else
            rm -rf "$fetched"
            $tool create --quiet --yes --prefix "$fetched" --override-channels --channel conda-forge "python=$wanted" >&2 &&
                base_of "$fetched/bin/python" && return
        fi
    done
    fail "Python $wanted is needed. Install it from https://www.python.org/downloads/, or install uv (pipx install uv), and run this again."
}

install() {
    # The marker holds the installer's process id, and outlives it only after an interruption.
    if [ -e .venv/installing ] && kill -0 "$(cat .venv/installing)" 2>/dev/null; then
        fail "another run is installing into .venv. Wait for it, or delete .venv if there is none."
    fi
    if [ -e .venv/installing ] || ! { base_of "$python" && "$python" -m pip --version; } >/dev/null 2>&1; then
        base=$(wanted_python)
        rm -rf .venv
        mkdir .venv
        echo $$ >.venv/installing
        "$base" -m venv .venv || fail "could not create .venv. On Debian or Ubuntu, install python$wanted-venv."
    fi
    echo "Installing into .venv; the first time takes a few minutes." >&2
    echo $$ >.venv/installing
    status=0
    # Wheels only: where a library has none for this system, pip says so and starts no compiler.
    "$python" -m pip install --quiet --disable-pip-version-check --only-binary :all: -e ".${extra:+[$extra]}" >&2 ||
        status=$?
    [ $status -gt 128 ] || rm .venv/installing # pip tidies up after itself unless a signal ends it
    [ $status -eq 0 ] || fail "pip could not install the dependencies; its message is above."
}

python=python3
if ! fits "$python"; then
    python=$PWD/.venv/bin/python
    fits "$python" || install
fi

# An active environment may hold another copy of vmrlib, or none.
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}
case $extra in
test)
    # Workers that each start a thread for every core slow one another down.
    export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1
    exec "$python" -m pytest -n auto --maxprocesses 4 --dist worksteal "${args[@]}"
    ;;
lint)
    "$python" -m ruff check .
    "$python" -m ruff format --check .
    exec "$python" -m mypy
    ;;
site)
    # From nothing, since Sphinx keeps deleted pages and does not repeat an unchanged page's warnings.
    rm -rf build/site build/doctrees
    "$python" -m sphinx --quiet --fail-on-warning -c docs -d build/doctrees . build/site "${args[@]}"
    echo "Open $PWD/build/site/index.html"
    ;;
*) exec "$python" -m vmrlib reproduce "${args[@]}" ;;
esac
