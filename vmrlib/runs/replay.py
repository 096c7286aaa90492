"""Replaying training steps as CUDA graphs. Otherwise a GPU waits for Python between small kernels.

A graph repeats the kernels of one step on new values of the same shapes, and runs no Python. That is sound
only for code that decides nothing from values, so a user's own model or method is never replayed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from vmrlib.methods.base import Examples, Method, Step
from vmrlib.models.base import Model
from vmrlib.models.batch import Batch

MAX_EXAMPLE_BYTES = 2**26  # a larger step keeps the GPU busy anyway, and a graph would double its memory
MAX_KEPT_BYTES = 2**31  # each graph keeps a copy of its examples

type Losses = dict[str, Tensor]


def can_replay(model: Model, method: Method) -> bool:
    parts = [*model.modules(), model.architecture, method, method.first_stage or method]
    return all(type(part).__module__.startswith(("vmrlib.", "torch.")) for part in parts)


@dataclass(frozen=True)
class Prepared:
    """Stands in for a `Step`. It holds only tensors, so nothing that a graph would freeze is in reach."""

    ready: Examples

    def examples(self, method: Method) -> Examples:
        return self.ready

    @cached_property
    def tensors(self) -> list[Tensor]:
        parts = (vars(part).values() if isinstance(part, Batch) else [part] for part in self.ready)
        return [tensor for part in parts for tensor in part if tensor is not None]


class Replayed:
    """`learn`, which runs as usual on the first step of each shape and is recorded on the second."""

    def __init__(self, learn: Callable[[Any], Losses], method: Method) -> None:
        self._learn, self._method = learn, method
        self._seen: set[tuple] = set()
        self._graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, Prepared, Losses]] = {}
        self._memory, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self._kept_bytes = 0

    def __call__(self, step: Step) -> Losses:
        given = Prepared(step.examples(self._method))
        shapes = tuple(tensor.shape for tensor in given.tensors)
        if shapes not in self._graphs:
            size_bytes = sum(tensor.nbytes for tensor in given.tensors)
            if shapes not in self._seen or size_bytes > min(
                MAX_EXAMPLE_BYTES, MAX_KEPT_BYTES - self._kept_bytes
            ):
                self._seen.add(shapes)
                return self._learn(given)
            self._kept_bytes += size_bytes
            self._graphs[shapes] = self._recorded(given)
        graph, kept, losses = self._graphs[shapes]
        for old, new in zip(kept.tensors, given.tensors, strict=True):
            old.copy_(new)
        graph.replay()
        return {name: loss.clone() for name, loss in losses.items()}  # the graphs share their memory

    def _recorded(self, given: Prepared) -> tuple[torch.cuda.CUDAGraph, Prepared, Losses]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream):
            graph.capture_begin(self._memory, capture_error_mode="thread_local")
            try:
                return graph, given, self._learn(given)
            finally:
                graph.capture_end()
