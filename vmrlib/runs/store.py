"""Getting many runs done: in parallel, once each, and never with code other than what names them."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import loky
import psutil
import torch
from filelock import FileLock

from vmrlib.errors import VmrlibError
from vmrlib.progress import Progress
from vmrlib.runs.devices import choose_device
from vmrlib.runs.jobs import Job, dispatch, longest_first
from vmrlib.runs.parallel import TURN, Pool, Workers, call, new_process
from vmrlib.runs.run import Run, View
from vmrlib.runs.run_folder import RunFolder, run_digest

# These models leave a GPU idle between kernel launches, so several runs share one.
MAX_RUNS_PER_GPU = 4
GPU_BYTES_PER_RUN = 5 * 10**9

_STARTED_S = psutil.Process().create_time()
_confirmed: set[tuple[str, float]] = set()


def _digests(runs: Sequence[Run]) -> list[str]:
    return [run_digest(run).hex for run in runs]


def _gpus(device_name: str | None) -> list[int]:
    device = choose_device(device_name)
    if device.type != "cuda":
        return []
    return list(range(torch.cuda.device_count())) if device.index is None else [device.index]


def _default_jobs(gpus: list[int]) -> int:
    """One a core; or as many as the GPUs hold, so long as each has a core to launch its kernels."""
    if not gpus:
        return loky.cpu_count()
    memory_bytes = min(torch.cuda.get_device_properties(gpu).total_memory for gpu in gpus)
    each = min(MAX_RUNS_PER_GPU, memory_bytes // GPU_BYTES_PER_RUN, loky.cpu_count() // len(gpus))
    return len(gpus) * max(each, 1)


class Store:
    """A folder of runs. `jobs` local processes fill it, or an `executor`, or a Dask `scheduler`'s workers."""

    def __init__(
        self,
        path: Path,
        jobs: int | None = None,
        device: str | None = None,
        executor: Executor | None = None,
        scheduler: str | None = None,
    ) -> None:
        if executor and scheduler:
            raise VmrlibError("Give an executor or a scheduler, not both.")
        self.path, self.executor, self.scheduler = Path(path).absolute(), executor, scheduler
        # Other machines may have a device that this one lacks.
        self._worker_device, self.device = device, None if executor or scheduler else device
        gpus = _gpus(self.device)
        self.jobs, self._limit, self._pool = jobs or _default_jobs(gpus), jobs, Pool(len(gpus))

    def check(self) -> None:
        """Raise VmrlibError now if the scheduler cannot be used."""
        if self.scheduler:
            from vmrlib.runs.cluster import connect

            with connect(self.scheduler):
                pass

    def folders(self, runs: Sequence[Run]) -> list[RunFolder]:
        """Where each run belongs. Refuses if its code has been edited on disk since it was loaded."""
        digests = [run_digest(run) for run in runs]
        files = {file for digest in digests for file in digest.files}
        edited = {file: os.path.getmtime(file) for file in files if os.path.exists(file)}
        latest = max(edited, key=edited.__getitem__, default=None)
        if latest and edited[latest] > _STARTED_S:
            claims = {(digest.hex, edited[latest]) for digest in digests}
            if not claims <= _confirmed:
                with new_process() as fresh:
                    if fresh.submit(_digests, runs).result() != [digest.hex for digest in digests]:
                        raise VmrlibError(
                            f"{latest} has changed since it was loaded. Restart the kernel to use it."
                        )
                _confirmed.update(claims)
        return [RunFolder(self.path / digest.hex) for digest in digests]

    def complete(self, wanted: Iterable[tuple[Run, Sequence[View]]]) -> list[RunFolder]:
        """Train each run and answer its views, where that is not stored yet. Bases are trained first."""
        jobs: dict[RunFolder, Job] = {}
        folders = self._plan(list(wanted), jobs)
        if jobs:
            with FileLock(os.environ[TURN]) if TURN in os.environ else nullcontext():
                self._run([job for job in jobs.values() if job.folder.lacks(list(job.views.values()))])
        return folders

    def _plan(self, wanted: list[tuple[Run, Sequence[View]]], jobs: dict[RunFolder, Job]) -> list[RunFolder]:
        """Add to `jobs` whatever the store lacks, and give each run's folder."""
        folders = self.folders([run for run, _ in wanted])
        for folder, (run, views) in zip(folders, wanted, strict=True):
            if unknown := {view.split for view in views} - set(run.corpus.splits):
                raise VmrlibError(
                    f"There is no split {min(unknown)!r}; choose from {list(run.corpus.splits)}."
                )
            if folder.lacks(views):
                job = jobs.setdefault(folder, Job(run, folder, self._worker_device))
                job.views |= {folder.answers_path(view): view for view in views}
                if run.base and not folder.weights.exists():
                    (job.base,) = self._plan([(run.base, ())], jobs)
        return folders

    def _workers(self, jobs: list[Job], training: list[Job]) -> AbstractContextManager[Workers | None]:
        if self.scheduler and jobs:
            from vmrlib.runs.cluster import cluster_workers

            return cluster_workers(self.scheduler, self.path, self._limit)
        if executor := self.executor:
            return nullcontext(
                Workers(lambda job: executor.submit(call, job), lambda: self._limit or len(jobs))
            )
        return self._pool.workers(self.jobs) if self.jobs > 1 and (training or jobs[2:]) else nullcontext()

    def _run(self, jobs: list[Job]) -> None:
        training = [job for job in jobs if not job.folder.weights.exists()]
        total = sum(job.run.schedule.epochs * job.run.steps_per_epoch for job in training)
        jobs = longest_first(jobs)

        def report() -> None:
            if training:
                progress.update_to(sum(job.count_epochs() * job.run.steps_per_epoch for job in training))

        with Progress(total, f"training {len(training)} runs") as progress, _repeating(report):
            with self._workers(jobs, training) as workers:
                jobs = dispatch(jobs, workers) if workers else jobs
            # What is left needs this process: a class patched in a notebook exists nowhere else.
            # A cluster leaves nothing, since its refusals are errors.
            while jobs:
                job = next(job for job in jobs if not job.waits_for(jobs))
                if job():
                    raise VmrlibError("A run's code or data changed while it waited. Run it again.")
                jobs.remove(job)


@contextmanager
def _repeating(action: Callable[[], None]) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(1):
            action()

    action()
    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
