"""Which job goes where and when, and what local workers survive."""

import importlib
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import psutil
import pytest
import torch
from filelock import FileLock, Timeout
from gates import GATED, in_background, steps, stored, until
from toys import needs_cuda, toy_corpus, toy_run

from vmrlib import progress
from vmrlib.data.features import open_features
from vmrlib.errors import VmrlibError
from vmrlib.runs import store as store_module
from vmrlib.runs.parallel import RUNS_PER_GPU, TURN, Pool, Refused, Workers, hand_out
from vmrlib.runs.run import View
from vmrlib.runs.run_folder import RunFolder
from vmrlib.runs.store import Job, Store, longest_first

TEST = [View("test")]
TESTS = Path(__file__).parents[1]
PATHS = {"PYTHONPATH": f"{TESTS.parent}{os.pathsep}{TESTS}"}


def pretend_gpus(monkeypatch, gigabytes):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gigabytes))
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda gpu: SimpleNamespace(total_memory=gigabytes[gpu] * 10**9)
    )


@pytest.mark.parametrize(
    ("gigabytes", "cores", "device", "count"),
    [
        ([80, 80], 16, None, 8),
        ([80, 80], 16, "cuda:1", 4),
        ([80, 80, 80], 7, "cuda", 6),
        ([80, 11], 16, None, 4),
        ([4], 16, None, 1),
        ([80], 16, "cpu", 16),
    ],
)
def test_runs_share_gpus_within_their_memory_and_the_cores(monkeypatch, gigabytes, cores, device, count):
    pretend_gpus(monkeypatch, gigabytes)
    monkeypatch.setattr(store_module.loky, "cpu_count", lambda: cores)
    assert Store("unused", device=device).jobs == count


def test_a_device_that_is_not_here_is_refused_at_once():
    with pytest.raises(VmrlibError, match="no device 'cuda:99'"):
        Store("unused", device="cuda:99")


def start_probe(pool, folder, name):
    """Hold a worker until `folder / name` is deleted. Gives its process, GPU, sharers and device."""
    path = folder / name

    def probe(device):
        seen = os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"], os.environ[RUNS_PER_GPU], device
        path.write_text(" ".join(map(str, seen)))
        while path.exists():
            time.sleep(0.02)

    future = in_background(lambda: pool.do(cloudpickle.dumps(probe), folder.exists))
    seen = until(lambda: path.exists() and path.read_text().split() or future.done() and future.result())
    return SimpleNamespace(process=seen[0], sees=seen[1:], end=lambda: (path.unlink(), future.result()))


def test_a_job_starts_on_the_least_busy_gpu_in_a_worker_that_sees_no_other(tmp_path, monkeypatch):
    pretend_gpus(monkeypatch, [80, 80])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-abc")  # as a batch system might leave it
    pool = Pool(3, None)
    a, b, c = (start_probe(pool, tmp_path, name) for name in "abc")
    a.end(), b.end()
    d, e = (start_probe(pool, tmp_path, name) for name in "de")
    c.end(), d.end(), e.end()
    assert a.sees == c.sees == e.sees == ["5", "2", "cuda"] and b.sees == d.sees == ["GPU-abc", "1", "cuda"]
    assert (d.process, e.process) == (b.process, a.process)


def test_a_named_gpu_is_shared_with_the_workers_of_the_notebook_that_waits(tmp_path, monkeypatch):
    pretend_gpus(monkeypatch, [80, 80])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv(TURN, "turn.lock")
    probe = start_probe(Pool(3, "cuda:1"), tmp_path, "a")
    probe.end()
    assert probe.sees == ["1", "6", "cuda"]


@needs_cuda
def test_the_caller_opens_no_context_on_a_gpu(tmp_path):
    script = """
import toys, torch
from vmrlib.runs.run import View
from vmrlib.runs.store import Store
store = Store("store", jobs=2)
for views in [], [View("test")]:
    folders = store.complete([(toys.toy_run(seed=seed), views) for seed in range(2)])
assert [folder.settings()["device"] for folder in folders] == ["cuda", "cuda"]
assert not any(map(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | PATHS, check=True)


def test_long_jobs_start_first_and_a_corpus_stays_together(tmp_path):
    one, two = toy_corpus(), toy_corpus()
    plan = [("a", 2, one), ("b", 1, two), ("c", 5, one), ("d", 9, two), ("e", 1, one)]
    jobs = [
        Job(replace(toy_run(epochs=epochs), corpus=corpus), RunFolder(tmp_path / name))
        for name, epochs, corpus in plan
    ]
    assert "".join(job.folder.path.name for job in longest_first(jobs)) == "dbcae"


def stand_in(**outcomes):
    """Two workers, on which each try at the job `name` raises the next of `outcomes[name]`."""

    def submit(pickled_job):
        future, errors = Future(), outcomes.get(pickle.loads(pickled_job))
        future.set_exception(errors.pop(0)) if errors else future.set_result(None)
        return future

    return Workers(submit, lambda: 2)


def test_a_job_is_given_up_only_after_three_deaths_in_one_epoch():
    assert hand_out(list("abc"), stand_in(a=[BrokenExecutor()] * 2, b=[Refused()]), lambda job: 0) == ["b"]
    epochs = iter([0, 0, 1, 1, 2, 2])
    assert hand_out(["a"], stand_in(a=[BrokenExecutor()] * 6), lambda job: next(epochs)) == []
    with pytest.raises(VmrlibError, match="keep dying"):
        hand_out(["a"], stand_in(a=[BrokenExecutor()] * 3), lambda job: 0)


def test_each_stage_follows_its_base_in_whatever_order_they_are_asked_for(tmp_path):
    first = toy_run()
    second = replace(toy_run(epochs=2), base=first)
    third = replace(toy_run(epochs=3), base=second)  # the longest, which would otherwise start first
    with ThreadPoolExecutor(1) as executor:
        last, base = Store(tmp_path, executor=executor).complete([(third, TEST), (first, TEST)])
    middle = RunFolder(tmp_path / last.settings()["base"])
    assert middle.settings()["base"] == base.path.name
    assert [len(folder.curve()) for folder in (base, middle, last)] == [1, 2, 3]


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
    monkeypatch.setattr(store_module, "_one_at_a_time", waiting())
    with pytest.raises(VmrlibError, match="changed while it waited"):
        Store(tmp_path / "store", jobs=1).complete([(run, TEST)])
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_notebook_trains_only_in_its_turn_and_reads_stored_runs_at_any_time(tmp_path, monkeypatch):
    def fit_in_turn(*args):
        with pytest.raises(Timeout):
            turn.acquire()
        return complete(*args)

    turn, complete = FileLock(tmp_path / "turn", timeout=0), RunFolder.complete
    monkeypatch.setenv(TURN, turn.lock_file)
    monkeypatch.setattr(RunFolder, "complete", fit_in_turn)
    store = Store(tmp_path / "store", jobs=1)
    (folder,) = store.complete([(toy_run(), TEST)])
    with turn:
        assert store.complete([(toy_run(), TEST)]) == [folder] and folder.weights.exists()


@pytest.fixture
def gated(tmp_path, monkeypatch):
    (tmp_path / "held.py").write_text(GATED)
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
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | PATHS, check=True)
        assert not (tmp_path / "gate").exists()
    finally:
        (tmp_path / "gate").unlink(missing_ok=True)
    assert stored(first.result()[0]) == stored(alone)
    assert steps(tmp_path / "log") == [(os.getpid(), share) for share in whole]
    assert os.listdir(tmp_path / "shared") == [alone.path.name]


def test_progress_counts_the_epochs_that_workers_have_stored(tmp_path, gated, monkeypatch, capfd):
    monkeypatch.setattr(progress, "LOG_EVERY_SECONDS", 0)
    (tmp_path / "gate").touch()
    done = in_background(
        lambda: Store(tmp_path / "a", jobs=2).complete([(toy_run(epochs=2, method=gated), [])])
    )
    try:
        until(lambda: "training 1 runs: 50%" in capfd.readouterr().err or done.done() and done.result())
        assert not done.done()
    finally:
        (tmp_path / "gate").unlink()
    assert len(done.result()[0].curve()) == 2


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
def test_a_stopped_caller_leaves_no_worker_and_its_run_resumes_to_the_same_numbers(tmp_path, gated, how):
    run, log = toy_run(epochs=2, method=gated), tmp_path / "log"
    script = f"""
import signal, sys, held, toys
from vmrlib.runs.store import Store
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    Store("cut", jobs=2).complete([(toys.toy_run(epochs=2, method=held.{gated!r}), [])])
except KeyboardInterrupt:
    sys.exit(130)
"""
    (tmp_path / "gate").touch()  # the run cannot end by itself
    options = {
        "cwd": tmp_path,
        "env": os.environ | PATHS,
        "stderr": subprocess.PIPE,
        "start_new_session": True,
    }
    with subprocess.Popen([sys.executable, "-c", script], **options) as caller:
        try:
            until(lambda: any(share > 0.5 for _, share in steps(log)) or caller.poll() is not None)
            children = psutil.Process(caller.pid).children(recursive=True)
            assert steps(log)[0][0] in [child.pid for child in children]
            # A terminal sends Ctrl-C to the whole group.
            os.killpg(caller.pid, signal.SIGINT) if how == "ctrl-c" else caller.kill()
            until(lambda: caller.poll() is not None and all(map(has_ended, children)))
        finally:
            (tmp_path / "gate").unlink()
        assert how == "kill" or (caller.returncode, caller.stderr.read()) == (130, b"")
    log.unlink()
    (resumed,) = Store(tmp_path / "cut", jobs=1).complete([(run, [])])
    assert len(steps(log)) == run.steps_per_epoch
    assert stored(resumed) == stored(*Store(tmp_path / "whole", jobs=1).complete([(run, [])]))


def test_a_class_from_a_cell_trains_in_a_worker_to_the_same_numbers(tmp_path):
    store, log = Store(tmp_path / "workers", jobs=2), tmp_path / "log"
    for source in GATED, GATED.replace("step.progress, file", "-1, file"):  # the cell is edited and run again
        cell = {"__name__": "__main__"}
        exec(source, cell)
        run = toy_run(method=cell["Gated"](log=str(log)))
        (folder,) = store.complete([(run, TEST)])
    (worker,) = {process for process, _ in steps(log)}
    assert worker != os.getpid() and steps(log)[0][1] > 0 > steps(log)[-1][1]
    assert stored(folder) == stored(*Store(tmp_path / "here", jobs=1).complete([(run, TEST)]))
