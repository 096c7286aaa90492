"""A job is a run and the views that it lacks. This orders jobs, and hands them out as workers free up."""

import os
import threading
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import sleep

import cloudpickle
import torch

from vmrlib.errors import VmrlibError
from vmrlib.runs.devices import choose_device
from vmrlib.runs.parallel import Refusal, Workers
from vmrlib.runs.run import Run, View
from vmrlib.runs.run_folder import RunFolder, run_digest

MAX_DEATHS = 3  # of one job's workers, within one epoch
_one_at_a_time = threading.Lock()  # an executor's threads would draw from one random state


@dataclass(eq=False)
class Job:
    """A run, the views to answer, and the names that the caller's code gave both."""

    run: Run
    folder: RunFolder
    device: str | None
    views: dict[Path, View] = field(default_factory=dict)
    base: RunFolder | None = None  # set while this job has to wait for it
    epochs_done: int = 0

    def __call__(self, slot: int = 0) -> Refusal:
        """Do the work, unless this process holds other code or data than the caller did."""
        with _one_at_a_time:  # taken first, since data can change during the wait
            if refusal := self._refusal():
                return refusal
            self.refresh()
            device = device_for(self.device, slot)
            if device.type == "cuda":
                torch.cuda.set_device(device)
            try:
                self.folder.complete(self.run, list(self.views.values()), device)
            except torch.OutOfMemoryError:
                raise VmrlibError(f"{device} ran out of memory. Run again with fewer --jobs.") from None
        return None

    def _refusal(self) -> Refusal:
        try:
            same = run_digest(self.run).hex == self.folder.path.name
        except VmrlibError as error:
            return f"cannot read the run's data ({error})"
        if not same or any(self.folder.answers_path(view) != path for path, view in self.views.items()):
            return "holds other code or data than the caller"
        return None

    def refresh(self) -> None:
        """NFS remembers a missing file for up to a minute, unless its folder is opened."""
        for folder in self.folder.path.parent, self.folder.path, (self.base or self.folder).path:
            with suppress(FileNotFoundError):
                os.listdir(folder)

    def count_epochs(self) -> int:
        with suppress(OSError):  # another machine may be replacing the file
            self.epochs_done = len(self.folder.curve())
        return self.epochs_done

    def queries_left(self) -> int:
        return (self.run.schedule.epochs - self.count_epochs()) * len(self.run.corpus.splits["train"])

    def waits_for(self, others: Iterable[Job]) -> bool:
        return any(other.folder == self.base for other in others)


def device_for(name: str | None, slot: int) -> torch.device:
    """The device of a pool's slot, chosen on the machine that trains."""
    device = choose_device(name)
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", slot % torch.cuda.device_count())
    return device


def longest_first(jobs: list[Job]) -> list[Job]:
    """Short jobs go last, to fill the gaps. A corpus's jobs stay together, as a worker keeps one loaded."""

    def length(job: Job) -> int:
        return job.queries_left() + max((length(then) for then in jobs if then.base == job.folder), default=0)

    jobs = sorted(jobs, key=length, reverse=True)
    corpora = [job.run.corpus for job in jobs]
    return sorted(jobs, key=lambda job: corpora.index(job.run.corpus))


def dispatch(jobs: list[Job], workers: Workers) -> list[Job]:
    """Do the jobs, each once its own base is done. Gives back those refused, and those that wait for them."""
    waiting = list(jobs)
    refused: list[Job] = []
    running: dict[Future[Refusal], Job] = {}
    deaths: Counter[tuple[Job, int]] = Counter()
    while True:
        unfinished = [*waiting, *refused, *running.values()]
        ready = [job for job in waiting if not (job.base and job.waits_for(unfinished))]
        if not ready and not running:
            return refused + waiting
        for job in ready[: max(0, workers.count() - len(running))]:
            waiting.remove(job)
            # cloudpickle sends classes defined in a notebook, which the standard executors cannot.
            running[workers.submit(cloudpickle.dumps(job))] = job
        if not running:
            sleep(1)
        for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
            job = running.pop(future)
            job.refresh()
            try:
                if future.result():
                    refused.append(job)
            except workers.deaths:
                deaths[job, job.count_epochs()] += 1
                if deaths[job, job.epochs_done] == MAX_DEATHS:
                    raise VmrlibError(
                        "A run's workers keep dying, perhaps for lack of memory. "
                        "Run again, with fewer --jobs, to resume."
                    ) from None
                waiting.insert(0, job)
