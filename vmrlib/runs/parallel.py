"""Processes that each do one job at a time, since torch's random state belongs to a whole process.

Dask's scheduler and workers import this file, so it leaves torch to the processes that it starts.
"""

import itertools
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.util import Finalize
from typing import Any

import cloudpickle
import loky

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# `reproduce` sets this to a lock file, so that notebooks running side by side take turns to train.
TURN = "VMRLIB_TURN"
IDLE_S = 60  # a process waits this long for more work, and then gives its memory back
_ENVIRONMENT = dict.fromkeys(THREAD_VARIABLES, "1") | {
    # Otherwise glibc hands each step's tensors back to the system, and faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "LOKY_MAX_MEMORY_LEAK_SIZE": str(2**60),  # a loaded feature table is not a leak
}

Refusal = str | None  # why a process would not do a job


class WorkerDied(Exception):
    """The process ended in the middle of a job."""


@dataclass(frozen=True)
class Workers:
    """Somewhere to send pickled jobs."""

    submit: Callable[[bytes], Future[Refusal]]
    count: Callable[[], int]  # how many jobs can be under way just now
    deaths: tuple[type[Exception], ...] = (WorkerDied,)


def call(pickled_job: bytes, slot: int = 0) -> Refusal:
    try:
        job = cloudpickle.loads(pickled_job)
    except (ImportError, AttributeError) as error:
        return f"holds other code than the caller ({error})"
    return job(slot)


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it: an orphan would keep its run's lock."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def new_process() -> loky.ProcessPoolExecutor:
    """One process, which loads its code from the files as they are now."""
    return loky.ProcessPoolExecutor(
        1, timeout=IDLE_S, env=_ENVIRONMENT, initializer=_serve, initargs=(os.getpid(),)
    )


def _end(processes: dict[int, Any]) -> None:
    for process in list(processes.values()):
        process.shutdown(wait=False, kill_workers=True)


class Pool:
    """Numbered processes, kept between jobs with their imports and features. Slot n uses GPU n % `gpus`."""

    def __init__(self, gpus: int = 0) -> None:
        self._gpus = max(gpus, 1)
        self._processes: dict[int, Any] = {}
        self._busy: set[int] = set()
        self._lock = threading.Lock()
        # A process started by multiprocessing, as Dask's workers are, joins its children before any atexit.
        Finalize(self, _end, (self._processes,), exitpriority=100)

    @contextmanager
    def slot(self) -> Iterator[int]:
        """The lowest free slot on the least busy GPU."""
        with self._lock:
            gpu = min(range(self._gpus), key=[slot % self._gpus for slot in self._busy].count)
            slot = next(slot for slot in itertools.count(gpu, self._gpus) if slot not in self._busy)
            self._busy.add(slot)
        try:
            yield slot
        finally:
            with self._lock:
                self._busy.remove(slot)

    def do(self, pickled_job: bytes, wanted: Callable[[], bool]) -> Refusal:
        """Do a job in a free process, which is killed if the job stops being `wanted`."""
        with self.slot() as slot:
            # A kept process may refuse only because it dates from before an edit.
            if slot in self._processes and not self._attempt(slot, pickled_job, wanted):
                return None
            return self._attempt(slot, pickled_job, wanted)

    def _attempt(self, slot: int, pickled_job: bytes, wanted: Callable[[], bool]) -> Refusal:
        process = self._processes.pop(slot, None) or new_process()
        try:
            future = process.submit(call, pickled_job, slot)
            while not wait([future], timeout=0.2).done:
                if not wanted():
                    raise CancelledError
            if not (refusal := future.result()):
                self._processes[slot] = process
            return refusal
        except loky.BrokenProcessPool:
            raise WorkerDied from None
        finally:
            if slot not in self._processes:
                process.shutdown(kill_workers=True)

    @contextmanager
    def workers(self, count: int) -> Iterator[Workers]:
        """`count` processes. Leaving the block ends any job that is still under way."""
        wanted = True
        with ThreadPoolExecutor(count) as threads:
            try:
                yield Workers(lambda job: threads.submit(self.do, job, lambda: wanted), lambda: count)
            finally:
                wanted = False
