"""Choosing a device, loading a corpus on it, and computing there in the same way every time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.utils import deterministic

from vmrlib.errors import VmrlibError
from vmrlib.runs.corpus import Corpus, Feeder
from vmrlib.runs.digest import Digest
from vmrlib.runs.memory import explaining_memory

_last_feeder: dict[tuple[str, str], Feeder] = {}


def choose_device(name: str | None) -> torch.device:
    """The named device, or CUDA when there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        with explaining_memory("Free some, or choose another --device."):
            torch.zeros(1, device=device).item()
    except RuntimeError, AssertionError, ImportError:
        raise VmrlibError(
            f"There is no device {name!r} here: use cpu, or cuda with a CUDA build of torch."
        ) from None
    return device


def feeder_for(corpus: Corpus, device: torch.device) -> Feeder:
    """Runs on one corpus come in a row, so the last one stays loaded."""
    if device.type == "cuda" and device.index is None:  # one GPU under two names
        device = torch.device("cuda", torch.cuda.current_device())
    key = Digest(corpus).hex, str(device)
    if key not in _last_feeder:
        _last_feeder.clear()
        _last_feeder[key] = corpus.load(device)
    return _last_feeder[key]


@contextmanager
def reproducibly() -> Iterator[None]:
    """One thread, so that no result depends on how many runs share the machine. The caller's RNG is kept."""
    # A CPU compiles kernels for each shape of batch, and an epoch has more than the 1,024 kept by default.
    for cache in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
        os.environ.setdefault(cache, "8192")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # vanishing probabilities are otherwise many times slower on a CPU
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


@contextmanager
def in_fixed_order(device: torch.device) -> Iterator[None]:
    """Some GPU kernels add up their terms in whatever order these arrive, which changes the last bits."""
    if device.type != "cuda":
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    was = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(max(was, 1))  # a kernel with no such form warns, and still runs
    # Otherwise each new tensor would first be filled, at the cost of a kernel.
    deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        with torch.cuda.device(device), torch.random.fork_rng([device]):
            yield
    finally:
        torch.set_deterministic_debug_mode(was)
