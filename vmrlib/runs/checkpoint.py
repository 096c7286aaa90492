"""A run's state after its latest epoch, as one file, so that a kill at any instant leaves a whole one."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from vmrlib.errors import VmrlibError
from vmrlib.files import replacing

WEIGHTS, CURVE, CHECKPOINT = "weights.safetensors", "curve.json", "checkpoint.safetensors"

type Curve = list[dict[str, float]]  # one row an epoch


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """A stored file can be cut short by a power cut or a broken copy. It is named, and left as it is."""
    try:
        yield
    except OSError as error:
        raise VmrlibError(f"Cannot read {path}: {error.strerror or error}.") from None
    except ValueError, EOFError, BadZipFile, SafetensorError:
        raise VmrlibError(f"{path} is damaged. Restore it, or delete its folder to train it again.") from None


class Checkpoint:
    def __init__(self, folder: Path, model: nn.Module, optimiser: torch.optim.Optimizer) -> None:
        self.folder, self.model, self.optimiser = folder, model, optimiser
        self.best: dict[str, Tensor] = {}

    def resume(self) -> Curve:
        """Restore the model and optimiser, and give the epochs so far: none, for a new run."""
        path = self.folder / CHECKPOINT
        if not path.exists():
            return []
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        with reading(path):
            tensors = load_file(path)
        for name, tensor in tensors.items():
            part, _, name = name.partition("/")
            parts[part][name] = tensor.clone()
        self.model.load_state_dict(parts.pop("model"))
        self.best = parts.pop("best")
        moments = {int(parameter): state for parameter, state in parts.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        with safe_open(path, "pt") as file:
            return json.loads(file.metadata()["curve"])

    def save(self, curve: Curve, is_best: bool) -> None:
        weights = self.model.state_dict()
        if is_best:
            self.best = {name: tensor.cpu().clone() for name, tensor in weights.items()}
        parts = {"model": weights, "best": self.best, **self.optimiser.state_dict()["state"]}
        tensors = {
            f"{part}/{name}": tensor for part, named in parts.items() for name, tensor in named.items()
        }
        self._write(CHECKPOINT, tensors, curve)
        self._write_curve(curve)  # second, so that it counts no epoch that a failed write lost

    def finish(self, curve: Curve) -> None:
        """Write the chosen weights, which mark the run as finished."""
        self._write_curve(curve)
        self._write(WEIGHTS, self.best, curve)
        (self.folder / CHECKPOINT).unlink()

    def _write_curve(self, curve: Curve) -> None:
        with replacing(self.folder / CURVE) as scratch:
            scratch.write_text(json.dumps(curve))

    def _write(self, name: str, tensors: dict[str, Tensor], curve: Curve) -> None:
        # Copies, because safetensors refuses the shared buffers that cuDNN gives recurrent layers.
        tensors = {name: tensor.cpu().clone().contiguous() for name, tensor in tensors.items()}
        with replacing(self.folder / name) as scratch:
            try:
                save_file(tensors, scratch, {"curve": json.dumps(curve)})
            except SafetensorError as error:
                raise OSError(str(error).rpartition("I/O error: ")[2]) from None
