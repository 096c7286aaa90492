"""Files that are safe to interrupt while written, and known by their content when read."""

import hashlib
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pooch

from vmrlib.errors import VmrlibError

SETTLED_S = 2.0
NOTED_BYTES = 100 * 2**20


class WriteError(VmrlibError, OSError):
    """A file could not be written."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write, such as a full disk, into one line that names `path` and the cause."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else " ".join(str(error).split())
        raise WriteError(f"Cannot write {path}: {cause}.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and move it into place once the block succeeds."""
    # The suffix is kept because NumPy and Matplotlib choose the format from it.
    scratch = path.with_name(f".{path.stem}.{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            os.replace(scratch, path)
    finally:
        with suppress(OSError):  # it is gone already, or could not be made
            scratch.unlink()


def working_folder() -> Path:
    """Where figures and runs go. A notebook opened by hand runs one folder further down."""
    return Path.cwd().parent if Path.cwd().name == "notebooks" else Path.cwd()


def cache_folder() -> Path:
    return Path(os.environ.get("VMRLIB_CACHE") or pooch.os_cache("vmrlib")).expanduser()


class InputFile:
    """A file or folder that runs depend on. Moving it retrains nothing; changing its content does."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).resolve()
        self._hashes: dict[str, str] = {}  # travels to the workers with the run
        if not self.path.exists():
            raise VmrlibError(f"{self.path} does not exist. Correct the path, or put the file there.")

    def files(self) -> list[str]:
        """The files that count, relative to `path`."""
        return [""]

    def fingerprint(self) -> str:
        """SHA-256 of the content, read again only when a file has been touched."""
        try:
            states = {name: os.stat(f"{self.path}/{name}".rstrip("/")) for name in self.files()}
            stamps = [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in states.items()]
            version = hashlib.sha256(repr((str(self.path), stamps)).encode()).hexdigest()
            if version in self._hashes:
                return self._hashes[version]
            # Time stamps are coarse, so a file written just now could change again and keep them.
            if any(abs(time.time() - state.st_ctime) < SETTLED_S for state in states.values()):
                return self._hash(states)
            large = sum(state.st_size for state in states.values()) > NOTED_BYTES
            self._hashes[version] = self._noted_hash(states, version) if large else self._hash(states)
            return self._hashes[version]
        except OSError as error:
            raise VmrlibError(f"{error.filename or self.path}: {error.strerror}") from None

    def _hash(self, names: Iterable[str]) -> str:
        total = hashlib.sha256()
        for name in names:
            with (self.path / name).open("rb") as content:
                total.update(repr((name, hashlib.file_digest(content, "sha256").hexdigest())).encode())
        return total.hexdigest()

    def _noted_hash(self, names: Iterable[str], version: str) -> str:
        """Each notebook is a new process, so a slow hash is kept on disk where that can be written."""
        note = cache_folder() / "hashes-1" / version
        with suppress(OSError):
            if noted := note.read_text():
                return noted
        value = self._hash(names)
        with suppress(OSError), replacing(note) as scratch:
            scratch.write_text(value)
        return value
