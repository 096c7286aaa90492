"""The run store: each run is trained once, and never with code or data other than what names it."""

import os
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

import loky
import torch
from filelock import FileLock

from vmrlib.errors import VmrlibError
from vmrlib.progress import Progress
from vmrlib.runs.devices import choose_device
from vmrlib.runs.memory import explaining_memory
from vmrlib.runs.parallel import TURN, Pool, Refused, Workers, call, gpus_for, hand_out
from vmrlib.runs.run import Run, View
from vmrlib.runs.run_folder import RunFolder, run_digest
from vmrlib.runs.stale_code import refuse_stale_code

# These models leave a GPU idle between kernel launches, so several runs share one.
MAX_RUNS_PER_GPU = 4
GPU_BYTES_PER_RUN = 5 * 10**9
_one_at_a_time = threading.Lock()  # an executor's threads would draw from one random state


@dataclass(eq=False)
class Job:
    """A run, the views to answer, and the names that the caller's code gave both."""

    run: Run
    folder: RunFolder
    views: dict[Path, View] = field(default_factory=dict)
    stage: int = 0  # how many untrained bases come before it
    _epochs: int = 0

    def __call__(self, device: str | None, advice: str = "Run again with fewer --jobs to resume.") -> None:
        with _one_at_a_time, explaining_memory(advice):  # locked first, as data can change during the wait
            try:
                same = run_digest(self.run).hex == self.folder.path.name
            except VmrlibError as error:
                raise Refused(f"cannot read the run's data ({error})") from None
            if not same or any(self.folder.answers_path(view) != path for path, view in self.views.items()):
                raise Refused("holds other code or data than the caller")
            chosen = choose_device(device)
            with torch.cuda.device(chosen) if chosen.type == "cuda" else nullcontext():
                self.folder.complete(self.run, list(self.views.values()), chosen)
                torch.cuda.empty_cache()  # for the others on this GPU

    def epochs_done(self) -> int:
        with suppress(VmrlibError):  # another machine may be replacing the file
            self._epochs = len(self.folder.curve())
        return self._epochs

    def queries_left(self) -> int:
        return (self.run.schedule.epochs - self.epochs_done()) * len(self.run.corpus.splits["train"])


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
        if not (gpus := gpus_for(self.device)):
            choose_device(self.device)  # refuses a wrong name
        self.jobs, self._limit = jobs or _default_jobs(gpus), jobs
        self._pool = Pool(self.jobs, self.device)

    def check(self) -> None:
        """Raise VmrlibError now if the scheduler cannot be used."""
        if self.scheduler:
            from vmrlib.runs.cluster import connect

            with connect(self.scheduler):
                pass

    def folders(self, runs: Sequence[Run]) -> list[RunFolder]:
        """Where each run belongs. Refuses if its code has been edited on disk since it was loaded."""
        digests = [run_digest(run) for run in runs]
        refuse_stale_code(runs, digests)
        return [RunFolder(self.path / digest.hex) for digest in digests]

    def complete(self, wanted: Iterable[tuple[Run, Sequence[View]]]) -> list[RunFolder]:
        """Train each run and answer its views, where that is not stored yet. Bases are trained first."""
        jobs: dict[RunFolder, Job] = {}
        folders = self._plan(list(wanted), jobs)
        if jobs:
            with FileLock(os.environ[TURN]) if TURN in os.environ else nullcontext():
                self._do([job for job in jobs.values() if job.folder.lacks(list(job.views.values()))])
        return folders

    def _plan(self, wanted: list[tuple[Run, Sequence[View]]], jobs: dict[RunFolder, Job]) -> list[RunFolder]:
        """Add to `jobs` whatever the store lacks, and give each run's folder."""
        folders = self.folders([run for run, _ in wanted])
        for folder, (run, views) in zip(folders, wanted, strict=True):
            if unknown := {view.split for view in views} - set(splits := list(run.corpus.splits)):
                raise VmrlibError(f"There is no split {min(unknown)!r}; choose from {splits}.")
            if folder.lacks(views):
                job = jobs.setdefault(folder, Job(run, folder))
                job.views |= {folder.answers_path(view): view for view in views}
                if run.base and folder.lacks([]):
                    (base,) = self._plan([(run.base, ())], jobs)
                    job.stage = jobs[base].stage + 1 if base.lacks([]) else 0
        return folders

    def _do(self, jobs: list[Job]) -> None:
        training = [job for job in jobs if job.folder.lacks([])]
        total = sum(job.run.schedule.epochs * job.run.steps_per_epoch for job in training)

        def steps_done() -> int:
            return sum(job.epochs_done() * job.run.steps_per_epoch for job in training)

        progress = Progress(total, f"training {len(training)} runs").following(steps_done)
        with progress if training else nullcontext(), self._workers(jobs, training) as workers:
            for stage in sorted({job.stage for job in jobs}):
                ready = longest_first([job for job in jobs if job.stage == stage])
                # What is refused needs this process: a class patched in a notebook exists nowhere else.
                # A cluster leaves nothing, since its refusals are errors.
                for job in hand_out(ready, workers, Job.epochs_done) if workers else ready:
                    try:
                        job(self._worker_device, "Free some and run again to resume, or lower batch_size.")
                    except Refused:
                        raise VmrlibError(
                            "A run's code or data changed while it waited. Run it again."
                        ) from None
        for job in jobs:
            job.folder.refresh()

    def _workers(self, jobs: list[Job], training: list[Job]) -> AbstractContextManager[Workers | None]:
        device, limit = self._worker_device, self._limit or len(jobs)
        if self.scheduler and jobs:
            from vmrlib.runs.cluster import cluster_workers

            return cluster_workers(self.scheduler, self.path, device, limit)
        if executor := self.executor:
            return nullcontext(Workers(lambda job: executor.submit(call, job, device), lambda: limit))
        # A view or two is answered here sooner than a process starts, but would claim memory on a GPU.
        worth_it = training or len(jobs) > 2 or self._pool.gpus
        return self._pool.workers() if self.jobs > 1 and worth_it else nullcontext()


def longest_first(jobs: list[Job]) -> list[Job]:
    """Short jobs go last, to fill the gaps. A corpus's jobs stay together, as a worker keeps one loaded."""
    jobs = sorted(jobs, key=Job.queries_left, reverse=True)
    corpora = [job.run.corpus for job in jobs]
    return sorted(jobs, key=lambda job: corpora.index(job.run.corpus))


def _default_jobs(gpus: list[int]) -> int:
    """One a core; or as many as the GPUs hold, so long as each has a core to launch its kernels."""
    if not gpus:
        return loky.cpu_count()
    memory_bytes = min(torch.cuda.get_device_properties(gpu).total_memory for gpu in gpus)
    each = min(MAX_RUNS_PER_GPU, memory_bytes // GPU_BYTES_PER_RUN, loky.cpu_count() // len(gpus))
    return len(gpus) * max(each, 1)
