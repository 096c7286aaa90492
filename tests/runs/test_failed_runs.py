"""A failed write, a damaged file and a lack of memory each end in one line, and lose nothing."""

import errno
import os
import re
import resource
import traceback
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from gates import stored
from toys import needs_cuda, toy_run

from vmrlib.errors import VmrlibError
from vmrlib.files import replacing
from vmrlib.methods import Plain
from vmrlib.runs.memory import explaining_memory
from vmrlib.runs.result import Result
from vmrlib.runs.run import View
from vmrlib.runs.store import Store

TEST = [View("test")]


@contextmanager
def one_line(pattern):
    with pytest.raises(VmrlibError, match=pattern) as caught:
        yield
    assert "\n" not in str(caught.value)
    assert "".join(traceback.format_exception(caught.value)).count("Traceback") == 1


@contextmanager
def files_up_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return stored(*Store(tmp_path_factory.mktemp("whole"), jobs=1).complete([(toy_run(epochs=2), TEST)]))


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_checkpoint_that_the_system_refuses_is_named(tmp_path, jobs, whole):
    wanted = [(toy_run(epochs=2), TEST)]
    with one_line(r"Cannot write .*/checkpoint\.safetensors: File too large"), files_up_to(20_000):
        Store(tmp_path, jobs=jobs).complete(wanted)
    (folder,) = tmp_path.iterdir()
    assert {path.name for path in folder.iterdir()} <= {"run.json", "lock"}
    (folder / ".checkpoint.0123abcd.safetensors").write_text("as a kill would leave it")
    assert stored(*Store(tmp_path, jobs=1).complete(wanted)) == whole


@pytest.mark.parametrize("name", ["run.json", "curve.json", "weights.safetensors", "test-"])
def test_a_full_disk_loses_no_finished_epoch(tmp_path, monkeypatch, whole, name):
    def full(source, target):
        if target.name.startswith(name):
            raise OSError(errno.ENOSPC, "whatever the library says\nof it")
        move(source, target)

    move, store, run = os.replace, Store(tmp_path, jobs=1), toy_run(epochs=2)
    with monkeypatch.context() as patch, one_line(f"Cannot write .*/{name}.*: No space left on device"):
        patch.setattr(os, "replace", full)
        store.complete([(run, TEST)])
    assert len(store.folders([run])[0].curve()) == (0 if name.endswith("json") else 2)
    assert stored(*store.complete([(run, TEST)])) == whole


def test_a_store_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with one_line("Cannot write .*/file/.*: Not a directory"):
        Store(tmp_path / "file", jobs=1).complete([(toy_run(), TEST)])


def test_a_failed_write_keeps_the_old_file_and_names_the_innermost(tmp_path):
    (tmp_path / "b.csv").write_text("old")
    with (
        one_line(re.escape(f"Cannot write {tmp_path}/b.csv: File too large.") + "$"),
        replacing(tmp_path / "a.csv"),
        replacing(tmp_path / "b.csv") as scratch,
        files_up_to(20_000),
    ):
        scratch.write_text("x" * 30_000)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"b.csv": "old"}


@pytest.mark.parametrize("name", ["run.json", "curve.json", "weights.safetensors", "test-*"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_file_is_named_and_left_as_it_is(tmp_path, whole, name, kept):
    store, run = Store(tmp_path, jobs=1), toy_run(epochs=2)
    (folder,) = store.folders([run])
    folder.path.mkdir()
    for file, content in whole.items():
        cut = (folder.path / file).match(name)
        (folder.path / file).write_bytes(content[: int(kept * len(content))] if cut else content)
    before, result = stored(folder), Result(run, folder, store)
    with one_line(f"{name}.* is damaged"):
        result.curve(), result.answers(*TEST), result.answers(View("val"))
    assert stored(folder) == before


@pytest.mark.parametrize(
    ("allocate", "place"),
    [
        (lambda: np.ones(2**59), "This machine"),
        (lambda: torch.ones(2**59), "This machine"),
        (lambda: bytes(2**62), "This machine"),
        pytest.param(lambda: torch.ones(2**40, device="cuda"), "The GPU", marks=needs_cuda),
    ],
)
def test_each_way_of_running_out_of_memory_is_told(allocate, place):
    with one_line(f"^{place} ran out of memory. Do this.$"), explaining_memory("Do this."):
        allocate()


def test_the_gpus_errors_are_told_apart_from_other_faults():
    for error in (
        torch.OutOfMemoryError(),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling"),
    ):
        with one_line("^The GPU ran out"), explaining_memory("Do this."):
            raise error
    with pytest.raises(RuntimeError, match="must match"), explaining_memory("Do this."):
        torch.ones(2) + torch.ones(3)


@dataclass(frozen=True)
class Greedy(Plain):
    def losses(self, model, step):
        torch.ones(2**59 if step.progress > 0.5 else 1)
        return super().losses(model, step)


@pytest.mark.parametrize(("jobs", "advice"), [(1, "batch_size"), (2, "fewer --jobs")])
def test_training_that_runs_out_of_memory_keeps_its_finished_epochs(tmp_path, jobs, advice):
    store, run = Store(tmp_path, jobs=jobs), toy_run(epochs=2, method=Greedy())
    with one_line(f"ran out of memory.*{advice}"):
        store.complete([(run, TEST)])
    (folder,) = store.folders([run])
    assert len(folder.curve()) == 1 and (folder.path / "checkpoint.safetensors").exists()
