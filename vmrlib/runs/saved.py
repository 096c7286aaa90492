"""A trained model as a folder that needs nothing else: JSON and safetensors, and never any code."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from safetensors.torch import save as serialised

from vmrlib.data.features import Centred
from vmrlib.data.kinds import Kind
from vmrlib.data.parsing import read_text, shown
from vmrlib.errors import VmrlibError
from vmrlib.files import replacing
from vmrlib.methods import METHODS
from vmrlib.methods.base import Method
from vmrlib.models import MODELS
from vmrlib.models.base import Architecture, Model
from vmrlib.models.batch import FIRST_WORD, Inputs
from vmrlib.models.precision import set_precision
from vmrlib.runs.checkpoint import CURVE, WEIGHTS
from vmrlib.runs.devices import reproducibly
from vmrlib.runs.folder import NewFolder
from vmrlib.runs.loading import kinds_of
from vmrlib.runs.memory import explaining_memory
from vmrlib.runs.result import Result
from vmrlib.runs.run import Run, Schedule
from vmrlib.settings import Settings
from vmrlib.version import VERSION

MODEL_FORMAT = 2
DESCRIPTION = "model.json"
FILES = (WEIGHTS, CURVE, DESCRIPTION)
WORD_VECTORS = "inputs/word_vectors"
_BUILT_IN: dict[str, type[Settings]] = {**MODELS, **METHODS, "schedule": Schedule}


def save(result: Result, out: str | Path) -> Path:
    """Save a finished run's chosen weights in a new folder, for `vmrlib.predict`."""
    with NewFolder(Path(out), FILES).filling() as scratch:
        write(result, scratch)
    return Path(out)


def write(result: Result, folder: Path) -> None:
    run, model = result.run, result.model()
    inputs = {field.name: getattr(model.inputs, field.name) for field in fields(Inputs)}
    tensors = {name: tensor.cpu().clone().contiguous() for name, tensor in model.state_dict().items()}
    if (vectors := inputs.pop("word_vectors")) is not None:
        tensors[WORD_VECTORS] = torch.tensor(vectors)
    description = {
        "format": MODEL_FORMAT,
        "vmrlib": VERSION,
        **describe(run),
        "centred": isinstance(run.corpus.features, Centred),
        "inputs": inputs,
        "vocabulary": result.feeder().vocabulary,
        "trained_on": {role: list(map(asdict, kinds)) for role, kinds in kinds_of(run.corpus).items()},
    }
    texts = [json.dumps(content, indent=1).encode() for content in (result.folder.curve(), description)]
    for name, content in zip(FILES, [serialised(tensors), *texts], strict=True):
        with replacing(folder / name) as scratch:  # which names the file if the disk is full
            scratch.write_bytes(content)


def describe(run: Run) -> dict[str, Any]:
    """The run's architecture and each stage's method, as JSON values. Raises if a setting has none."""
    stage = {"method": _encoded(run.method), "schedule": _encoded(run.schedule), "seed": run.seed}
    return {
        "model": _encoded(run.model),
        "stages": [*(describe(run.base)["stages"] if run.base else []), stage],
    }


def name_of(kind: type) -> str:
    return next((name for name, known in _BUILT_IN.items() if known is kind), kind.__name__)


def _encoded(value: Any) -> Any:
    if isinstance(value, Settings):
        settings = {field.name: _encoded(getattr(value, field.name)) for field in fields(value)}
        return {"name": name_of(type(value)), "settings": settings}
    if isinstance(value, tuple):
        return [_encoded(item) for item in value]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise VmrlibError(f"The setting {shown(value)} cannot be saved: use numbers, text and tuples of them.")


def _decoded(value: Any, kinds: dict[str, type[Settings]]) -> Any:
    if isinstance(value, list):
        return tuple(_decoded(item, kinds) for item in value)
    if not isinstance(value, dict):
        return value
    if value["name"] not in kinds:
        raise VmrlibError(
            f"it was trained with {shown(value['name'])}, which is not part of vmrlib. "
            "In Python, pass that class: vmrlib.predict(..., own=[TheClass])."
        )
    settings = {name: _decoded(setting, kinds) for name, setting in value["settings"].items()}
    return kinds[value["name"]].from_mapping(settings)


def _built(architecture: Architecture, methods: Sequence[Method], inputs: Inputs) -> Model:
    model = Model(architecture, inputs)
    for stage, method in enumerate(methods):
        method.adapt(model, partial(_built, architecture, methods[:stage], inputs))
    return model


@dataclass(frozen=True)
class SavedModel:
    model: Model  # on the CPU
    vocabulary: list[str]
    centred: bool  # each video's mean was taken from its features
    trained_on: dict[str, list[Kind]]  # as `kinds_of` gives them
    batch_size: int

    @classmethod
    def load(cls, folder: str | Path, own: Sequence[type[Settings]] = ()) -> Self:
        """Read a saved folder. `own` gives any architecture or method classes that are not built in."""
        path = Path(folder) / DESCRIPTION
        if NewFolder(path.parent, FILES).scratch.is_dir() and not path.exists():
            raise VmrlibError(f"Training in {folder} has not finished. Repeat its command to resume it.")
        if not path.is_file():
            raise VmrlibError(f"{folder} is not a folder saved by `vmrlib train`: it has no {DESCRIPTION}.")
        text, kinds = read_text(path), _BUILT_IN | {name_of(kind): kind for kind in own}
        try:
            with explaining_memory("Close other programs."):  # or it would pass for damage
                return cls._of(json.loads(text), load_file(path.with_name(WEIGHTS)), kinds)
        except (SafetensorError, OSError) as error:
            raise VmrlibError(f"{path.with_name(WEIGHTS)} is not a whole safetensors file: {error}") from None
        except VmrlibError as error:
            raise VmrlibError(f"{path}: {error}") from None
        except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
            raise VmrlibError(f"{path} is damaged, or is not vmrlib's: {shown(error)}") from error

    @classmethod
    def _of(cls, saved: Any, tensors: dict[str, torch.Tensor], kinds: dict[str, type[Settings]]) -> Self:
        if saved["format"] not in range(1, MODEL_FORMAT + 1):
            raise VmrlibError(
                f"its format is {shown(saved['format'])}, and this vmrlib reads up to {MODEL_FORMAT}."
            )
        vectors = tensors.pop(WORD_VECTORS).numpy() if WORD_VECTORS in tensors else None
        inputs = Inputs(**saved["inputs"], word_vectors=vectors)
        if inputs.vocabulary_size != FIRST_WORD + len(set(saved["vocabulary"])):
            raise VmrlibError("its vocabulary is not the one that the model was trained with.")
        methods = [_decoded(stage["method"], kinds) for stage in saved["stages"]]
        with reproducibly():
            model = _built(_decoded(saved["model"], kinds), methods, inputs)
        shapes = [{name: t.shape for name, t in named.items()} for named in (model.state_dict(), tensors)]
        if odd := shapes[0].items() ^ shapes[1].items():
            raise VmrlibError(f"{WEIGHTS} does not fit the model described here, at {shown(min(odd)[0])}.")
        model.load_state_dict(tensors)
        schedule = _decoded(saved["stages"][-1]["schedule"], kinds)
        set_precision(model, schedule.precision)
        return cls(
            model.eval(), saved["vocabulary"], saved["centred"], _trained_on(saved), schedule.batch_size
        )


def _trained_on(saved: Any) -> dict[str, list[Kind]]:
    if saved["format"] > 1:
        return {role: list(map(Kind.from_json, kinds)) for role, kinds in saved["trained_on"].items()}
    # Format 1 has the video features' widths and file names. A generated file has one name for all its kinds.
    widths, names = saved["widths"], saved["kinds"]
    names = names if len(names) == len(widths) else [""] * len(widths)
    return {"features": list(map(Kind, names, widths, strict=True))}
