"""A real Dask scheduler and two workers, all on loopback."""

import importlib
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import dask
import psutil
import pytest
from distributed import Client
from filelock import FileLock
from gates import GATED, in_background, steps, stored, until
from toys import toy_corpus, toy_run

from vmrlib.data.features import open_features
from vmrlib.errors import VmrlibError
from vmrlib.models import vslnet
from vmrlib.runs import parallel
from vmrlib.runs.run import View
from vmrlib.runs.store import Store

TEST = [View("test")]
TESTS = Path(__file__).parents[1]
# Without a host, Dask looks for a public address and listens on every interface.
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("cluster")
    (home / "gated.py").write_text(GATED)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, [TESTS.parent, TESTS, home])),
        "DASK_TEMPORARY_DIRECTORY": str(home),
    }
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:

        def start(*args):
            log = stack.enter_context((home / "log").open("a"))
            command = [sys.executable, *map(str, args)]
            process = subprocess.Popen(command, cwd=home, env=environment, stderr=log, start_new_session=True)
            stack.enter_context(process)
            stack.callback(kill, process)
            return process

        def kill(process):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

        def read_address():
            with suppress(OSError, ValueError):
                return json.loads((home / "scheduler.json").read_text())["address"]

        def add_workers():
            """Bring the cluster to two workers: one with two threads, one under Dask's usual nanny."""
            for options in ("--nthreads", "2", "--no-nanny"), ("--nthreads", "1"):
                if options not in workers or workers[options].poll() is not None:
                    workers[options] = start("-m", "dask", "worker", address, *LOOPBACK, *options)
            client.wait_for_workers(2, timeout=300)

        patch.syspath_prepend(home)
        start("-m", "dask", "scheduler", *LOOPBACK, "--port", "0", "--scheduler-file", "scheduler.json")
        address, workers = until(read_address), {}
        client = stack.enter_context(Client(address, set_as_default=False))
        gated = importlib.import_module("gated").Gated
        yield SimpleNamespace(**locals())


def gated_run(cluster, folder, name="log", **settings):
    return toy_run(
        epochs=4, method=cluster.gated(log=str(folder / name), gate=str(folder / "gate")), **settings
    )


def test_a_cluster_gives_the_numbers_of_a_local_run_and_loses_only_unfinished_work(cluster, tmp_path, capfd):
    held = [gated_run(cluster, tmp_path, f"log{seed}", seed=seed) for seed in range(3)]
    held = [replace(run, model=replace(run.model, dropout=0.2)) for run in held]
    logs = [tmp_path / f"log{seed}" for seed in range(3)]
    wanted = [(run, TEST) for run in [*held, replace(toy_run(), base=toy_run())]]
    local = Store(tmp_path / "local", jobs=1).complete(wanted)
    whole = [share for _, share in steps(logs[0])]
    for log in logs:
        log.unlink()

    (tmp_path / "gate").touch()
    remote = in_background(lambda: Store(tmp_path / "remote", scheduler=cluster.address).complete(wanted))
    if not cluster.workers:
        until(lambda: "Waiting for a worker" in capfd.readouterr().err or remote.done() and remote.result())
    cluster.add_workers()
    # Three runs at once, two of them on one worker.
    until(lambda: all(steps(log)[len(whole) // 2 :] for log in logs) or remote.done() and remote.result())
    processes = [steps(log)[0][0] for log in logs]
    assert len({*processes, os.getpid()}) == 4
    victim = cluster.workers["--nthreads", "1"]
    hit = [os.getpgid(process) == victim.pid for process in processes]
    cluster.kill(victim)
    (tmp_path / "gate").unlink()

    assert list(map(stored, remote.result())) == list(map(stored, local))
    assert sum(hit) == 1
    for log, was_hit in zip(logs, hit, strict=True):
        half = len(whole) // 2
        assert [share for _, share in steps(log)] == (whole[: half + 1] + whole[half:] if was_hit else whole)
        assert len({process for process, _ in steps(log)} - {os.getpid()}) == 1 + was_hit


def test_a_worker_with_other_code_or_files_is_an_error_and_nothing_trains_here(
    cluster, tmp_path, monkeypatch
):
    cluster.add_workers()
    store = Store(tmp_path / "store", scheduler=cluster.address)
    with monkeypatch.context() as patch:
        patch.setattr(vslnet, "clip_cross_entropy", lambda *args, **kwargs: 0)
        with pytest.raises(VmrlibError, match="The worker tcp://127.0.0.1.* holds other code"):
            store.complete([(toy_run(), TEST)])

    # The caller's files vanish as each job is sent, as if they were on its own disk.
    def sent_without(path, run):
        def dumps(job):
            for found in tmp_path.glob(path):
                found.rename(tmp_path / f"moved-{found.name}")
            return real_dumps(job)

        real_dumps = parallel.cloudpickle.dumps
        with monkeypatch.context() as patch:
            patch.setattr(parallel, "cloudpickle", SimpleNamespace(dumps=dumps))
            store.complete([(run, TEST)])

    toy_corpus().features.load().save(tmp_path / "features.h5")
    run = replace(toy_run(), corpus=replace(toy_corpus(), features=open_features(tmp_path / "features.h5")))
    with pytest.raises(VmrlibError, match="The worker .* cannot read .*features.h5"):
        sent_without("features.h5", run)
    with pytest.raises(VmrlibError, match="The worker .* cannot see the store"):
        sent_without("store/.caller-*", toy_run())
    assert list(store.path.iterdir()) == []


def test_a_class_from_a_cell_is_sent_to_the_workers(cluster, tmp_path):
    cluster.add_workers()
    cell = {"__name__": "__main__"}
    exec(GATED, cell)
    run = toy_run(method=cell["Gated"](log=str(tmp_path / "log")))
    (folder,) = Store(tmp_path / "store", scheduler=cluster.address).complete([(run, TEST)])
    assert len(folder.curve()) == 1 and steps(tmp_path / "log")[0][0] != os.getpid()


def test_the_device_is_the_workers_business(cluster, tmp_path):
    cluster.add_workers()
    store = Store(tmp_path, device="cuda:99", scheduler=cluster.address)
    store.check()
    with pytest.raises(VmrlibError, match="no device 'cuda:99'"):
        store.complete([(toy_run(), TEST)])


def test_ctrl_c_stops_the_clusters_work(cluster, tmp_path, monkeypatch):
    def interrupting(*args, **kwargs):
        if steps(tmp_path / "log"):
            raise KeyboardInterrupt
        return wait(*args, **kwargs)

    cluster.add_workers()
    wait = parallel.wait
    monkeypatch.setattr(parallel, "wait", interrupting)
    (tmp_path / "gate").touch()
    with pytest.raises(KeyboardInterrupt):
        Store(tmp_path / "store", scheduler=cluster.address).complete([(gated_run(cluster, tmp_path), TEST)])
    until(lambda: not psutil.pid_exists(steps(tmp_path / "log")[0][0]))
    (folder,) = (tmp_path / "store").iterdir()
    with FileLock(folder / "lock", timeout=0):
        assert not (folder / "weights.safetensors").exists()


def test_an_unreachable_scheduler_is_named(tmp_path):
    with socket.socket() as ours, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        ours.bind(("127.0.0.1", 0))  # reserved, and not listening
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        store = Store(tmp_path, scheduler=address)
        for action in store.check, lambda: store.complete([(toy_run(), TEST)]):
            with pytest.raises(VmrlibError, match=f"No Dask scheduler answers at {address}"):
                action()
    assert list(tmp_path.iterdir()) == []
