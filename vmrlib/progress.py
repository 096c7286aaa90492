"""Progress and time remaining: one line redrawn in a terminal or a notebook, or sparse lines in a log."""

import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from tqdm import tqdm

# `reproduce` forwards a kernel's standard error, and sets this to say what lies behind it:
# "COLUMNS:PREFIX", with 0 columns for a log.
RELAY = "VMRLIB_PROGRESS"
LOG_EVERY_SECONDS = 30.0


def terminal_columns() -> int:
    """The width of the terminal behind standard error, or 0 without one."""
    return shutil.get_terminal_size().columns if sys.stderr.isatty() else 0


def announce(line: str) -> None:
    """Print a line that stays, over any line of progress."""
    print(("\x1b[K" if terminal_columns() else "") + line + "\n", end="", file=sys.stderr, flush=True)


class Progress:
    """`with Progress(total, label) as progress: progress.update_to(done)`. The line goes when it ends."""

    def __init__(self, total: int, label: str) -> None:
        columns, _, prefix = os.environ.get(RELAY, f"{terminal_columns()}:").partition(":")
        self.total, self.label, self._columns = total, prefix + label, int(columns)
        self._in_notebook = RELAY not in os.environ and "ipykernel" in type(sys.stderr).__module__
        self._first: tuple[float, int] | None = None
        self._started = self._logged = time.monotonic()
        self._handle: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._draw("")

    @contextmanager
    def following(self, count: Callable[[], int]) -> Iterator[None]:
        """Report `count()` once a second while the block runs, for work that cannot report itself."""
        stop = threading.Event()

        def follow() -> None:
            while not stop.wait(1):
                self.update_to(count())

        with self:
            self.update_to(count())
            thread = threading.Thread(target=follow, daemon=True)
            thread.start()
            try:
                yield
            finally:
                stop.set()
                thread.join()

    def update_to(self, done: int) -> None:
        """Report `done` units in all. The first report may include resumed work, so it sets no pace."""
        now = time.monotonic()
        since, resumed = self._first = self._first or (now, done)
        share = done / self.total if self.total else 1.0
        line = f"{self.label}: {share:.0%}, {tqdm.format_interval(now - self._started)} spent"
        if resumed < done < self.total:
            line += (
                f", about {tqdm.format_interval((now - since) * (self.total - done) / (done - resumed))} left"
            )
        if self._in_notebook or self._columns:
            self._draw(line)
        elif now - self._logged >= LOG_EVERY_SECONDS:
            self._logged = now
            print(line, file=sys.stderr, flush=True)

    def _draw(self, line: str) -> None:
        if self._in_notebook:
            from IPython.display import display

            if self._handle:
                self._handle.update({"text/plain": line} if line else {}, raw=True)
            elif line:
                self._handle = display({"text/plain": line}, raw=True, display_id=True)
        elif self._columns:
            # The tail holds the time remaining, and a line that wraps cannot be redrawn.
            print(f"\r\x1b[K{line[1 - self._columns :]}\r", end="", file=sys.stderr, flush=True)
