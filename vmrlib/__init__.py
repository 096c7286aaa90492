"""Measure and remove position bias in video moment retrieval."""

from importlib import import_module
from typing import Any

from vmrlib.errors import VmrlibError as VmrlibError

# Imported on first use, so that `vmrlib --help` is quick and scoring never loads torch.
_MODULE_OF = {
    "audit": "vmrlib.bias.audit",
    "compare": "vmrlib.commands.compare",
    "evaluate": "vmrlib.evaluation",
    "generate": "vmrlib.commands.generate",
    "load_dataset": "vmrlib.data.catalog",
    "predict": "vmrlib.commands.predict",
    "read_annotations": "vmrlib.data.readers",
    "read_predictions": "vmrlib.data.predictions",
    "reproduce": "vmrlib.reproduction",
    "save": "vmrlib.runs.saved",
    "train": "vmrlib.commands.train",
}
__all__ = ["VmrlibError", *_MODULE_OF]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'vmrlib' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
