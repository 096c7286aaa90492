"""A trained model as a folder that needs nothing else: JSON and safetensors, and never any code."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from safetensors.torch import save as serialised

from vmrlib.data.feature_files import FeatureFiles, generated_widths
from vmrlib.data.features import Centred, StoredFeatures
from vmrlib.data.parsing import read_text, shown
from vmrlib.errors import VmrlibError
from vmrlib.methods import METHODS
from vmrlib.methods.base import Method
from vmrlib.models import MODELS
from vmrlib.models.base import Architecture, Model
from vmrlib.models.batch import FIRST_WORD, Inputs
from vmrlib.models.precision import set_precision
from vmrlib.runs.checkpoint import CURVE, WEIGHTS
from vmrlib.runs.corpus import Corpus
from vmrlib.runs.devices import reproducibly
from vmrlib.runs.folder import NewFolder
from vmrlib.runs.result import Result
from vmrlib.runs.run import Run, Schedule
from vmrlib.settings import Settings
from vmrlib.version import VERSION

MODEL_FORMAT = 1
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
        "kinds": kind_names(run.corpus),
        "widths": kind_widths(run.corpus),
        "inputs": inputs,
        "vocabulary": result.feeder().vocabulary,
    }
    (folder / WEIGHTS).write_bytes(serialised(tensors))
    (folder / CURVE).write_text(json.dumps(result.folder.curve(), indent=1))
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=1))


def _kinds(corpus: Corpus) -> tuple[FeatureFiles, ...]:
    source = corpus.features.source if isinstance(corpus.features, Centred) else corpus.features
    return source.kinds if isinstance(source, StoredFeatures) else ()


def kind_names(corpus: Corpus) -> list[str]:
    return [kind.path.name for kind in _kinds(corpus)]


def kind_widths(corpus: Corpus) -> list[int]:
    """The channels of each kind of video feature that is joined, in order."""
    kinds = _kinds(corpus)
    if len(kinds) == 1 and (joined := generated_widths(kinds[0])) is not None:
        return joined
    return [StoredFeatures((kind,)).load(corpus.names("video")[:1]).rows.shape[1] for kind in kinds]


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
    kinds: list[str]  # the names of the features' files or folders
    widths: list[int]
    batch_size: int

    @classmethod
    def load(cls, folder: str | Path, own: Sequence[type[Settings]] = ()) -> Self:
        """Read a saved folder. `own` gives any architecture or method classes that are not built in."""
        path = Path(folder) / DESCRIPTION
        if NewFolder(path.parent, FILES).scratch.is_dir() and not path.exists():
            raise VmrlibError(f"Training in {folder} has not finished. Repeat its command to resume it.")
        if not path.is_file():
            raise VmrlibError(f"{folder} is not a folder saved by `vmrlib train`: it has no {DESCRIPTION}.")
        text = read_text(path)
        try:
            tensors = load_file(path.with_name(WEIGHTS))
        except (SafetensorError, OSError) as error:
            raise VmrlibError(f"{path.with_name(WEIGHTS)} is not a whole safetensors file: {error}") from None
        try:
            return cls._of(json.loads(text), tensors, _BUILT_IN | {name_of(kind): kind for kind in own})
        except VmrlibError as error:
            raise VmrlibError(f"{path}: {error}") from None
        except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
            raise VmrlibError(f"{path} is damaged, or is not vmrlib's: {shown(error)}") from error

    @classmethod
    def _of(cls, saved: Any, tensors: dict[str, torch.Tensor], kinds: dict[str, type[Settings]]) -> Self:
        if saved["format"] != MODEL_FORMAT:
            raise VmrlibError(
                f"its format is {shown(saved['format'])}, and this vmrlib reads {MODEL_FORMAT}."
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
        batch_size = schedule.batch_size
        set_precision(model, schedule.precision)
        features = saved["centred"], list(saved["kinds"]), list(saved["widths"])
        return cls(model.eval(), saved["vocabulary"], *features, batch_size)
