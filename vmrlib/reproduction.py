"""Regenerating every table and figure by running the notebooks."""

import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import loky
import nbformat
from tqdm import tqdm

from vmrlib.errors import VmrlibError
from vmrlib.execution import execute, normalise, read_notebook
from vmrlib.files import replacing, working_folder
from vmrlib.progress import RELAY, announce, terminal_columns
from vmrlib.report.manifest import read_manifest, update_manifest
from vmrlib.runs.parallel import THREAD_VARIABLES, TURN
from vmrlib.study import Study

PATTERN = "[0-9][0-9]_*.ipynb"
SIDE_BY_SIDE = 2


def reproduce(
    profile: str | Path = "demo",
    only: Sequence[str] = (),
    datasets: Sequence[str] = (),
    seeds: int | None = None,
    jobs: int | None = None,
    device: str | None = None,
    fresh: bool = False,
    publish: bool = False,
    scheduler: str | None = None,
) -> Path:
    """Run the notebooks under `profile` and return the folder of figures.

    `only` picks notebooks by number, name or output, `fresh` first empties the profile's run store, and
    `publish` saves the outputs into notebooks/. A notebook changes the figures only if it finishes and writes
    all that its metadata promises; otherwise this raises VmrlibError. Other `datasets` or `seeds` than the
    profile's get a folder of their own. `scheduler` is the address of a Dask cluster to train on.
    """
    root = working_folder()
    notebooks = _choose(_find(root), only)
    if publish and notebooks[0].parent != root / "notebooks":
        raise VmrlibError("--publish rewrites a checkout's notebooks/: run it from the checkout.")
    # A notebook that sums up the others' tables runs once those have been saved.
    sums_up = {path: bool(read_notebook(path).metadata.vmrlib.get("sums_up")) for path in notebooks}
    notebooks.sort(key=sums_up.__getitem__)
    if (profile := str(profile)).endswith(".toml"):
        profile = str(Path(profile).expanduser().absolute())
    options: dict[str, Any] = {"datasets": list(datasets), "seeds": seeds, "jobs": jobs, "device": device}
    if scheduler:
        options["scheduler"] = scheduler
    study = Study(profile, **options)
    study.check()
    figures = study.saved_figures
    read_manifest(figures)  # a damaged one should stop us now, not after hours of training
    if fresh and study.store.exists():
        shutil.rmtree(study.store)

    # MPLBACKEND would replace the kernel's inline backend, and figures would vanish from the notebooks.
    environment = {key: value for key, value in os.environ.items() if key != "MPLBACKEND"}
    local_paths = {f"{Path.home()}/": "~/", f"{root}/": "", f"{sys.prefix}/": ".venv/"}
    if data := environment.get("VMRLIB_DATA"):
        environment["VMRLIB_DATA"] = data = str(Path(data).expanduser().resolve())
        local_paths[data] = "$VMRLIB_DATA"

    # Imports and plots use one core, so two notebooks run side by side. Only one trains at a time.
    side_by_side = min(SIDE_BY_SIDE, len(notebooks), jobs or loky.cpu_count())
    environment = dict.fromkeys(THREAD_VARIABLES, str(max(loky.cpu_count() // side_by_side, 1))) | environment
    scratch = tempfile.TemporaryDirectory()  # our own, as another command may be running the same notebooks
    saved, staged = root / ".vmrlib" / "notebooks" / figures.name, Path(scratch.name)
    environment[TURN] = str(staged / "turn.lock")
    stop, failed = threading.Event(), threading.Event()

    def run(path: Path) -> tuple[nbformat.NotebookNode, nbformat.NotebookNode]:
        """The notebook as it was read, and with its outputs."""
        if failed.is_set():
            raise CancelledError
        announce(f"[{notebooks.index(path) + 1}/{len(notebooks)}] {path.stem} ({study.name})")
        started, source, staging = time.monotonic(), read_notebook(path), staged / path.stem
        staging.mkdir()
        folders = {"store": str(study.store), "figures": str(staging)}
        relay = {RELAY: f"{terminal_columns()}:{path.stem}, "}
        try:
            parameters = {"PROFILE": profile, "OPTIONS": options | folders}
            executed = execute(source, saved / path.name, parameters, environment | relay, stop)
        except Exception:
            failed.set()
            raise
        announce(f"      {path.stem} done in {tqdm.format_interval(time.monotonic() - started)}")
        return source, normalise(source, executed, local_paths | {str(staging): f"figures/{figures.name}"})

    threads = ThreadPoolExecutor(side_by_side)
    try:
        waves = (threads.map(run, wave) for _, wave in groupby(notebooks, sums_up.__getitem__))
        for path, (source, tidy) in zip(notebooks, chain.from_iterable(waves), strict=True):
            _promote(path.stem, source.metadata.vmrlib.outputs, staged / path.stem, figures)
            _write(tidy, saved / path.name)
            if publish:
                if read_notebook(path) != source:
                    raise VmrlibError(
                        f"{path.name} was edited while it ran, so it was not published: run it again."
                    )
                _write(tidy, path)
    finally:
        failed.set()
        stop.set()
        threads.shutdown()
        scratch.cleanup()
    announce(f"Tables and figures: {figures}\nExecuted notebooks: {saved}")
    return figures


def _find(root: Path) -> list[Path]:
    """The working folder's lessons, or else those in the wheel, or else those of an editable install."""
    package = Path(__file__).parent
    for folder in (root / "notebooks", package / "notebooks", package.parent / "notebooks"):
        paths = sorted(folder.glob(PATTERN))
        if any(b'"vmrlib"' in path.read_bytes() for path in paths):  # a user may have unrelated notebooks
            return paths
    raise VmrlibError(f"Found no vmrlib notebooks in {root / 'notebooks'}: run this from a checkout.")


def _choose(paths: list[Path], only: Sequence[str]) -> list[Path]:
    names = {name: path for path in paths for name in (path.name[:2], path.stem, path.name)}
    if not {name.zfill(2) for name in only} <= names.keys():
        outputs = {name: path for path in paths for name in read_notebook(path).metadata.vmrlib.outputs}
        names = outputs | names
        for name in only:
            if name.zfill(2) not in names:
                choices = ", ".join([*(path.stem for path in paths), *outputs])
                raise VmrlibError(f"No notebook or output {name!r}: choose from {choices}.")
    return sorted({names[name.zfill(2)] for name in only}) or paths


def _promote(notebook: str, promised: Sequence[str], staging: Path, figures: Path) -> None:
    """Replace the notebook's outputs in `figures` with those in `staging`, if none is missing."""
    written = {
        name: entry
        for name, entry in read_manifest(staging).items()
        if all((staging / file).is_file() for file in entry["files"])
    }
    if missing := [name for name in promised if name not in written]:
        raise VmrlibError(f"{notebook} finished without writing {', '.join(missing)}.")
    files = {file for entry in written.values() for file in entry["files"]}
    for file in files:
        with replacing(figures / file) as scratch:
            shutil.copyfile(staging / file, scratch)
    # What the notebook no longer writes must not pass for a current result.
    owners = {notebook, *(entry["notebook"] for entry in written.values())}
    earlier = {name: entry for name, entry in read_manifest(figures).items() if entry["notebook"] in owners}
    update_manifest(figures, dict.fromkeys(earlier) | written)
    for file in {file for entry in earlier.values() for file in entry["files"]} - files:
        (figures / Path(file).name).unlink(missing_ok=True)


def _write(notebook: nbformat.NotebookNode, path: Path) -> None:
    with replacing(path) as scratch:
        nbformat.write(notebook, scratch)
