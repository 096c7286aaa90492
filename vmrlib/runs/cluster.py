"""Sending jobs to a Dask cluster whose machines share the store's file system.

A Dask worker only watches over a child process for each of its threads. So runs share no random state,
training never delays a heartbeat, a long-lived worker picks up edited code, and a job can be stopped.
"""

import logging
import multiprocessing
import os
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Future
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from vmrlib.errors import VmrlibError
from vmrlib.files import writing
from vmrlib.runs.parallel import Pool, Refused, Workers

try:
    import distributed
except ImportError:
    raise VmrlibError("--scheduler needs Dask: pip install distributed, or vmrlib's cluster extra.") from None

_pool, _finding_pool = cache(Pool), threading.Lock()
# Closing a client that has lost its scheduler would log a page of traceback before our own error.
logging.getLogger("distributed.client").addFilter(lambda record: not record.exc_info)


def _supervise(pickled_job: bytes, device: str | None, marker: Path) -> None:
    """The Dask task. `marker` tells the caller's store from a local folder with the same path."""
    worker = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    name = f"The worker {worker.address} on {socket.gethostname()}"
    with suppress(OSError):
        os.listdir(marker.parent)  # makes NFS forget which files it has found missing
    if not marker.exists():
        raise VmrlibError(f"{name} cannot see the store {marker.parent}. Work on a shared file system.")
    # Dask starts workers as daemons, which may have no children lest they outlive it. Ours never do.
    multiprocessing.current_process().daemon = False
    with _finding_pool:
        pool = _pool(worker.state.nthreads, device)
    try:
        pool.do(
            pickled_job, lambda: task.state != "cancelled" and worker.status.name in ("running", "paused")
        )
    except Refused as reason:
        raise VmrlibError(f"{name} {reason}. All machines need the same code, libraries and files.") from None


@contextmanager
def connect(address: str) -> Iterator[distributed.Client]:
    """A client of a scheduler that answers, and whose workers so far have vmrlib."""
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise VmrlibError(
            f"No Dask scheduler answers at {address} ({error}). `dask scheduler` prints its tcp://HOST:PORT."
        ) from None
    with client:
        found = client.run(find_spec, "vmrlib", on_error="ignore")
        for name, spec in ({address: client.run_on_scheduler(find_spec, "vmrlib")} | found).items():
            if spec is None:
                raise VmrlibError(f"Dask at {name} cannot import vmrlib. Start it from this environment.")
        yield client


@contextmanager
def cluster_workers(address: str, store: Path, device: str | None, limit: int) -> Iterator[Workers]:
    """The cluster's threads, as they come and go. Leaving the block, or dying, stops their jobs."""
    lost = VmrlibError(f"Lost the Dask scheduler at {address}. Run again to resume.")
    with writing(store):
        store.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=store, prefix=".caller-")
    with scratch as marker, connect(address) as client:
        executor, threads = client.get_executor(pure=False), -1

        def submit(pickled_job: bytes) -> Future[None]:
            with warnings.catch_warnings():
                # A job carries its annotations, but only those under way are in the scheduler's memory.
                warnings.filterwarnings("ignore", "Sending large graph")
                return executor.submit(_supervise, pickled_job, device, Path(marker))

        def capacity() -> int:
            nonlocal threads
            if client.status != "running":
                raise lost
            try:
                before, threads = threads, sum(client.nthreads().values())
            except OSError:
                raise lost from None
            if before and not threads:  # no error: a batch queue can hold them for hours
                print(f"Waiting for a worker: start one with `dask worker {address}`.", file=sys.stderr)
            return min(threads, limit)

        try:
            yield Workers(submit, capacity, (BrokenExecutor, distributed.KilledWorker))
        except CancelledError:
            raise lost from None
