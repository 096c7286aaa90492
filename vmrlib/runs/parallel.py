"""Handing jobs to an executor. Each is done in a process of its own, which has its own random state.

A Dask scheduler imports this file, and has no use for torch.
"""

import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from multiprocessing.util import Finalize
from typing import Any, NamedTuple

import cloudpickle
import loky

from vmrlib.errors import VmrlibError

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# `reproduce` sets this to a lock file, so that two notebooks running side by side take turns to train.
TURN = "VMRLIB_TURN"
RUNS_PER_GPU = "VMRLIB_RUNS_PER_GPU"  # tells a worker how many share its GPU's memory
IDLE_S = 60  # a process waits this long for more work, and then gives its memory back
MAX_DEATHS = 3  # of one job's workers, within one epoch
_ENVIRONMENT = dict.fromkeys(THREAD_VARIABLES, "1") | {
    # Otherwise glibc hands each step's tensors back to the system, and faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "LOKY_MAX_MEMORY_LEAK_SIZE": str(2**60),  # a loaded feature table is not a leak
}


class Refused(Exception):
    """A process would not do a job, because it holds other code or data than the caller."""


class Workers(NamedTuple):
    """An executor that takes pickled jobs."""

    submit: Callable[[bytes], Future[None]]
    capacity: Callable[[], int]  # how many jobs can be under way just now
    deaths: tuple[type[Exception], ...] = (BrokenExecutor,)


def hand_out[Job](jobs: list[Job], workers: Workers, epochs_done: Callable[[Job], int]) -> list[Job]:
    """Do the jobs in order, and again if a worker dies. Gives back those that were refused."""
    waiting, refused = list(jobs), []
    running: dict[Future[None], Job] = {}
    deaths: Counter[tuple[Job, int]] = Counter()
    while waiting or running:
        for job in waiting[: max(0, workers.capacity() - len(running))]:
            waiting.remove(job)
            # cloudpickle sends classes defined in a notebook, which the standard executors cannot.
            running[workers.submit(cloudpickle.dumps(job))] = job
        if not running:
            time.sleep(1)
        for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
            job = running.pop(future)
            try:
                future.result()
            except Refused:
                refused.append(job)
            except VmrlibError as error:
                raise error from None  # without the worker's traceback
            except workers.deaths:
                deaths[job, epochs_done(job)] += 1
                if MAX_DEATHS in deaths.values():
                    advice = "Run again, with fewer --jobs, to resume."
                    raise VmrlibError(
                        f"A run's workers keep dying, perhaps for lack of memory. {advice}"
                    ) from None
                waiting.insert(0, job)
    return refused


def call(pickled_job: bytes, *args: object) -> Any:
    try:
        job = cloudpickle.loads(pickled_job)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise Refused(f"holds other code than the caller ({error})") from None
    return job(*args)


def new_process(**environment: str) -> loky.ProcessPoolExecutor:
    """One process, which loads its code from the files as they are now."""
    return loky.ProcessPoolExecutor(
        1, timeout=IDLE_S, env=_ENVIRONMENT | environment, initializer=_serve, initargs=(os.getpid(),)
    )


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it: an orphan would keep its run's lock."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def gpus_for(device: str | None) -> list[int]:
    """The GPUs that a device's name allows. Counting them opens no CUDA context."""
    import torch

    present = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    return [gpu for gpu in present if str(device or "cuda") in ("cuda", f"cuda:{gpu}")]


class Pool:
    """`size` numbered processes, kept between jobs with their imports, their features and their GPU.

    Each is a loky executor of its own, because in a shared one a death would end every run under way.
    """

    def __init__(self, size: int, device: str | None) -> None:
        self.size, self.gpus = size, gpus_for(device)
        self._device = "cuda" if self.gpus else device  # a process sees only its own GPU
        self._idle: dict[int, loky.ProcessPoolExecutor] = {}
        self._busy: set[int] = set()
        self._lock = threading.Lock()
        # A process started by multiprocessing, as Dask's workers are, joins its children before any atexit.
        Finalize(self, _end, (self._idle,), exitpriority=100)

    @contextmanager
    def workers(self) -> Iterator[Workers]:
        """Leaving the block ends any job that is still under way."""
        wanted = True
        with ThreadPoolExecutor(self.size) as threads:
            try:
                yield Workers(lambda job: threads.submit(self.do, job, lambda: wanted), lambda: self.size)
            finally:
                wanted = False

    def do(self, pickled_job: bytes, wanted: Callable[[], bool]) -> None:
        """Do a job in the first free process of the least busy GPU. It is killed once it is not `wanted`."""
        with self._lock:
            loads = Counter(map(self._gpu, self._busy))
            free = set(range(max(self.size, len(self._busy) + 1))) - self._busy
            self._busy.add(slot := min(free, key=lambda slot: (loads[self._gpu(slot)], slot)))
        try:
            if slot in self._idle:
                with suppress(Refused):  # it may refuse only because it dates from before an edit
                    return self._attempt(slot, self._idle.pop(slot), pickled_job, wanted)
            self._attempt(slot, new_process(**self._environment(slot)), pickled_job, wanted)
        finally:
            with self._lock:
                self._busy.remove(slot)

    def _attempt(self, slot: int, process: Any, pickled_job: bytes, wanted: Callable[[], bool]) -> None:
        try:
            future = process.submit(call, pickled_job, self._device)
            while not wait([future], timeout=0.2).done:
                if not wanted():
                    raise BrokenExecutor
            future.result()
            self._idle[slot] = process
        finally:
            if slot not in self._idle:
                process.shutdown(kill_workers=True)

    def _gpu(self, slot: int) -> int | None:
        return self.gpus[slot % len(self.gpus)] if self.gpus else None

    def _environment(self, slot: int) -> dict[str, str]:
        if (gpu := self._gpu(slot)) is None:
            return {}
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        # The other notebook's workers keep their features loaded while they wait for their turn.
        sharing = list(map(self._gpu, range(self.size))).count(gpu) * (2 if TURN in os.environ else 1)
        return {
            "CUDA_VISIBLE_DEVICES": visible.split(",")[gpu].strip() if visible else str(gpu),
            RUNS_PER_GPU: os.environ.get(RUNS_PER_GPU, str(max(sharing, 1))),
        }


def _end(processes: dict[int, loky.ProcessPoolExecutor]) -> None:
    for process in list(processes.values()):
        process.shutdown(wait=False, kill_workers=True)
