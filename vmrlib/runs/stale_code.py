"""Noticing that training code was edited on disk after this process loaded it."""

import os
import re
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import ModuleType

import cloudpickle
import loky
import psutil

from vmrlib.errors import VmrlibError
from vmrlib.runs.digest import Digest
from vmrlib.runs.parallel import call, new_process
from vmrlib.runs.run import Run
from vmrlib.runs.run_folder import run_digest

_STARTED_S = psutil.Process().create_time()  # up to a second early, which only costs a needless check
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_IMPORT = re.compile(r"^ *(?:from|import) [^(\n]*(?:\([^)]*\))?", re.MULTILINE)


def refuse_stale_code(runs: Sequence[Run], digests: Sequence[Digest]) -> None:
    """If a file that they use has been touched, a newer process has to give the runs the same names."""
    files = {file for digest in digests for file in digest.files}
    modules = _own_modules(tuple(m for m in sys.modules.copy().values() if issubclass(type(m), ModuleType)))
    touched = {}
    for file in files | modules.keys():
        with suppress(OSError):
            # Unlike the time of modification, this one is not set back by `cp -p`, `mv` or `rsync`.
            if (changed_s := os.stat(file).st_ctime) > _STARTED_S:
                touched[file] = changed_s
    if not touched or not (suspects := touched.keys() & _with_imports(files, modules)):
        return
    process, confirmed = _witness(frozenset(touched.items()))
    if not confirmed.issuperset(names := [digest.hex for digest in digests]):
        with suppress(Exception):  # an edit can break an import in any way
            naming = cloudpickle.dumps(lambda: [run_digest(run).hex for run in runs])
            if process.submit(call, naming).result() == names:
                return confirmed.update(names)
        _witness.cache_clear()
        latest = max(suspects, key=touched.__getitem__)
        raise VmrlibError(f"{latest} has changed since it was loaded. Restart the kernel to use it.")


@lru_cache(1)
def _witness(touched: frozenset[tuple[str, float]]) -> tuple[loky.ProcessPoolExecutor, set[str]]:
    """A process that is newer than these edits, and the names that it has confirmed."""
    return new_process(), set()


@lru_cache(1)
def _own_modules(modules: tuple[ModuleType, ...]) -> dict[str, str]:
    """The file and the last name of each of these modules that belongs to no installed library."""
    found = {}
    for module in modules:
        file, name = vars(module).get("__file__"), vars(module).get("__name__", "")
        if file and name != "__main__" and "-packages" not in file and not file.startswith(_STANDARD_LIBRARY):
            found[file] = name.rpartition(".")[2]
    return found


def _with_imports(files: set[str], modules: dict[str, str]) -> set[str]:
    """`from settings import RATE` leaves no trace of its file in a digest, so import lines are followed."""
    unread = set(files)
    while unread:
        with suppress(OSError):
            source = Path(unread.pop()).read_text(errors="replace")
            words = set(re.findall(r"\w+", " ".join(_IMPORT.findall(source))))
            imported = {file for file, name in modules.items() if name in words} - files
            files, unread = files | imported, unread | imported
    return files
