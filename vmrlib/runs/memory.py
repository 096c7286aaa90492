"""Running out of memory, told in one line."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from vmrlib.errors import VmrlibError

# torch raises a plain RuntimeError from its CPU allocator and from the libraries that it calls.
_MAIN_MEMORY = ("DefaultCPUAllocator", "std::bad_alloc", "Cannot allocate memory")
_GPU_MEMORY = ("out of memory", "_STATUS_ALLOC_FAILED", "_ALLOCATION_FAILED")


@contextmanager
def explaining_memory(advice: str) -> Iterator[None]:
    """Turn any way of running out of memory into a VmrlibError that ends with `advice`, a whole sentence."""
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        if isinstance(error, MemoryError) or any(sign in str(error) for sign in _MAIN_MEMORY):
            raise VmrlibError(f"This machine ran out of memory. {advice}") from None
        if isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in _GPU_MEMORY):
            raise VmrlibError(f"The GPU ran out of memory. {advice}") from None
        raise
