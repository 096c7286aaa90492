"""Which job goes where and when, and what local workers survive."""

import importlib
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock, Timeout
from gates import GATED, in_background, steps, stored, until
from hypothesis import given
from hypothesis import strategies as st
from toys import toy_corpus, toy_run

from vmrlib.data.features import open_features
from vmrlib.errors import VmrlibError
from vmrlib.runs import jobs
from vmrlib.runs import store as executor
from vmrlib.runs.jobs import Job, device_for, dispatch, longest_first
from vmrlib.runs.parallel import Pool, WorkerDied, Workers
from vmrlib.runs.run import View
from vmrlib.runs.run_folder import RunFolder
from vmrlib.runs.store import Store

TEST = [View("test")]
TESTS = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("gigabytes", "cores", "device", "count", "used"),
    [
        ([80, 80], 16, None, 8, [0, 1, 0, 1]),
        ([80, 80], 16, "cuda:1", 4, [1, 1, 1, 1]),
        ([80, 80, 80], 7, "cuda", 6, [0, 1, 2, 0]),
        ([80, 11], 16, None, 4, [0, 1, 0, 1]),
        ([4], 16, None, 1, [0, 0, 0, 0]),
        ([80], 16, "cpu", 16, [None] * 4),
    ],
)
def test_runs_share_gpus_within_their_memory_and_the_cores(
    monkeypatch, gigabytes, cores, device, count, used
):
    for module in executor, jobs:
        monkeypatch.setattr(module, "choose_device", lambda name: torch.device(name or "cuda"))
    monkeypatch.setattr(executor.loky, "cpu_count", lambda: cores)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gigabytes))
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda gpu: SimpleNamespace(total_memory=gigabytes[gpu] * 10**9)
    )
    assert Store("unused", device=device).jobs == count
    assert [device_for(device, slot).index for slot in range(4)] == used


@given(st.integers(1, 4), st.lists(st.none() | st.integers(0, 99), max_size=30))
def test_a_job_starts_on_the_least_busy_gpu_whichever_jobs_have_ended(gpus, events):
    pool, busy = Pool(gpus), {}
    for ending in events:
        if ending is None:
            loads = [sum(slot % gpus == gpu for slot in busy) for gpu in range(gpus)]
            stack = ExitStack()
            slot = stack.enter_context(pool.slot())
            assert slot not in busy and loads[slot % gpus] == min(loads)
            busy[slot] = stack
        elif busy:
            busy.pop(list(busy)[ending % len(busy)]).close()


def job(folder, name, epochs=1, corpus=None, base=None):
    run = toy_run(epochs=epochs)
    run = replace(run, corpus=corpus or run.corpus)
    return Job(run, RunFolder(folder / name), None, base=base and RunFolder(folder / base))


def names(some):
    return "".join(job.folder.path.name for job in some)


def test_long_jobs_start_first_and_a_corpus_stays_together(tmp_path):
    one, two = toy_corpus(), toy_corpus()
    plan = [("a", 2, one), ("b", 1, two), ("c", 5, one), ("d", 9, two), ("e", 1, one), ("f", 6, one, "e")]
    assert names(longest_first([job(tmp_path, *row) for row in plan])) == "dbefca"


class StandIn:
    """Two workers that take `outcomes[name]` in turn. "slow" lasts until job `c` has started."""

    def __init__(self, **outcomes):
        self.outcomes, self.started, self.slow = outcomes, "", Future()
        self.workers = Workers(self.submit, lambda: 2)

    def submit(self, pickled_job):
        name, future = names([pickle.loads(pickled_job)]), Future()
        self.started += name
        outcome = (self.outcomes.get(name) or [None]).pop(0)
        if name == "c" and not self.slow.done():
            self.slow.set_result(None)
        (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)
        return self.slow if outcome == "slow" else future


def test_a_second_stage_waits_for_its_own_base_alone(tmp_path):
    plan = [
        job(tmp_path, "d", base="a"),
        job(tmp_path, "c", base="b"),
        job(tmp_path, "a"),
        job(tmp_path, "b"),
    ]
    stand_in = StandIn(a=["slow"])
    assert dispatch(plan, stand_in.workers) == [] and stand_in.started == "abcd"
    stand_in = StandIn(a=["other code"])
    assert names(dispatch(plan, stand_in.workers)) == "ad" and stand_in.started == "abc"


def test_a_job_that_keeps_killing_its_worker_is_given_up(tmp_path):
    assert dispatch([job(tmp_path, "a")], StandIn(a=[WorkerDied()] * 2).workers) == []
    with pytest.raises(VmrlibError, match="keep dying"):
        dispatch([job(tmp_path, "a")], StandIn(a=[WorkerDied()] * 3).workers)


def test_an_executors_threads_do_not_share_random_numbers(tmp_path):
    runs = [toy_run(epochs=2, seed=seed) for seed in range(2)]
    wanted = [(replace(run, model=replace(run.model, dropout=0.2)), TEST) for run in runs]
    with ThreadPoolExecutor(2) as threads:
        together = Store(tmp_path / "a", executor=threads).complete(wanted)
    assert list(map(stored, together)) == list(map(stored, Store(tmp_path / "b", jobs=1).complete(wanted)))


def test_features_that_change_while_a_job_waits_are_not_trained_on(tmp_path, monkeypatch):
    @contextmanager
    def waiting():
        toy_corpus(noise=2.0).features.load().save(tmp_path / "video.h5")
        yield

    toy_corpus().features.load().save(tmp_path / "video.h5")
    run = toy_run()
    run = replace(run, corpus=replace(run.corpus, features=open_features(tmp_path / "video.h5")))
    monkeypatch.setattr(jobs, "_one_at_a_time", waiting())
    with pytest.raises(VmrlibError, match="changed while it waited"):
        Store(tmp_path / "store", jobs=1).complete([(run, TEST)])
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_notebook_trains_only_in_its_turn_and_reads_stored_runs_at_any_time(tmp_path, monkeypatch):
    def fit_in_turn(*args):
        with pytest.raises(Timeout):
            turn.acquire()
        return complete(*args)

    turn, complete = FileLock(tmp_path / "turn", timeout=0), RunFolder.complete
    monkeypatch.setenv(executor.TURN, turn.lock_file)
    monkeypatch.setattr(RunFolder, "complete", fit_in_turn)
    store = Store(tmp_path / "store", jobs=1)
    (folder,) = store.complete([(toy_run(), TEST)])
    with turn:
        assert store.complete([(toy_run(), TEST)]) == [folder] and folder.weights.exists()


@pytest.fixture
def gated(tmp_path, monkeypatch):
    (tmp_path / "held.py").write_text(GATED)
    os.utime(tmp_path / "held.py", (0, 0))  # or it would count as edited under this process
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("held").Gated(log=str(tmp_path / "log"), gate=str(tmp_path / "gate"))
    del sys.modules["held"]


def test_a_local_worker_is_replaced_when_killed_or_stale_and_otherwise_kept(tmp_path, gated):
    store, log, run = Store(tmp_path / "store", jobs=2), tmp_path / "log", toy_run(epochs=2, method=gated)
    (tmp_path / "gate").touch()
    first = in_background(lambda: store.complete([(run, TEST)]))
    until(lambda: any(share > 0.5 for _, share in steps(log)) or first.done() and first.result())
    os.kill(steps(log)[0][0], signal.SIGKILL)
    (tmp_path / "gate").unlink()
    assert len(first.result()[0].curve()) == 2 and len(steps(log)) == 2 * run.steps_per_epoch + 1
    kept = steps(log)[-1][0]
    store.complete([(replace(run, seed=1), TEST)])
    assert steps(log)[-1][0] == kept

    (tmp_path / "held.py").write_text(GATED.replace("step.progress, file", "-1, file"))
    os.utime(tmp_path / "held.py", (9, 9))
    edited = importlib.reload(sys.modules["held"]).Gated(log=gated.log)
    store.complete([(replace(run, method=edited), TEST)])
    process, share = steps(log)[-1]
    assert share == -1 and process not in (kept, os.getpid())


def test_two_processes_sharing_a_store_train_each_run_once(tmp_path, gated):
    run = toy_run(epochs=2, method=gated)
    (alone,) = Store(tmp_path / "alone", jobs=1).complete([(run, TEST)])
    whole = [share for _, share in steps(tmp_path / "log")]
    (tmp_path / "log").unlink()
    (tmp_path / "gate").touch()
    # The second process finds the run half done, and opens the gate just before it asks for the lock.
    script = f"""
import os, held, toys
from vmrlib.runs.store import Store
from vmrlib.runs.run import View
from vmrlib.runs.run_folder import RunFolder
complete = RunFolder.complete
RunFolder.complete = lambda *args: (os.unlink("gate"), complete(*args))
Store("shared", jobs=1).complete([(toys.toy_run(epochs=2, method=held.{gated!r}), [View("test")])])
"""
    first = in_background(lambda: Store(tmp_path / "shared", jobs=1).complete([(run, TEST)]))
    until(lambda: steps(tmp_path / "log") or first.done() and first.result())
    try:
        environment = os.environ | {"PYTHONPATH": f"{TESTS.parent}{os.pathsep}{TESTS}"}
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
        assert not (tmp_path / "gate").exists()
    finally:
        (tmp_path / "gate").unlink(missing_ok=True)
    assert stored(first.result()[0]) == stored(alone)
    assert steps(tmp_path / "log") == [(os.getpid(), share) for share in whole]
    assert os.listdir(tmp_path / "shared") == [alone.path.name]
