"""An output folder that appears whole or not at all, and never replaces what a user has."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from vmrlib.errors import VmrlibError


@dataclass(frozen=True)
class NewFolder:
    """`path`, to be filled with the files `names`. The last one marks it as finished."""

    path: Path
    names: Sequence[str]

    @property
    def scratch(self) -> Path:
        """Where the work is done. It outlives a kill, so that training can resume."""
        return self.path / f"unfinished-{self.names[-1]}.d"

    def check(self) -> None:
        """Raise VmrlibError unless the folder is new, empty, or left unfinished by the same kind of job."""
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise VmrlibError(f"{self.path} is a file. Give a new or empty folder to write to.")
        held = sorted(entry.name for entry in self.path.iterdir() if not entry.name.startswith("."))
        if self.names[-1] in held or (held and not self.scratch.is_dir()):
            example = self.names[-1] if self.names[-1] in held else held[0]
            raise VmrlibError(
                f"{self.path} already holds {example!r}. Give a new or empty folder to write to."
            )

    @contextmanager
    def filling(self, resumable: bool = False) -> Iterator[Path]:
        """Yield the scratch folder, and move the files out of it once the block succeeds.

        After a failure the scratch folder, which may have filled the disk, is kept only if `resumable`.
        """
        self.check()
        self.scratch.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.scratch / "lock").acquire(blocking=False)
        except Timeout:
            raise VmrlibError(f"Another process is writing to {self.path}.") from None
        try:
            with lock:
                yield self.scratch
                for name in self.names:
                    os.replace(self.scratch / name, self.path / name)
            resumable = False
        except OSError as error:
            if error.filename or not error.strerror:
                raise
            raise VmrlibError(f"Cannot write to {self.path}: {error.strerror}.") from None
        finally:
            if not resumable:
                shutil.rmtree(self.scratch)
