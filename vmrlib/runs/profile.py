"""Profiles: TOML files that say which data sets, model sizes, schedules and seeds an experiment uses."""

import math
import os
import tomllib
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import numpy as np

from vmrlib.data.annotations import Annotations
from vmrlib.data.catalog import DATASETS
from vmrlib.errors import VmrlibError
from vmrlib.methods.base import Method
from vmrlib.models import MODELS
from vmrlib.models.base import Architecture
from vmrlib.runs.protocols import Protocol, Reversed
from vmrlib.runs.result import Result
from vmrlib.runs.run import Run, Schedule
from vmrlib.settings import Settings

ANSWER_LENGTHS = 7  # as many as ViGA's authors chose for Charades
BUILT_IN = Path(str(files("vmrlib") / "profiles"))
_PATH_LISTS = ("durations", "features", "query_features", "speech")
_PATH_SETTINGS = ("train", "val", "test", "glove", *_PATH_LISTS)

type Table = dict[str, Any]


@dataclass(frozen=True)
class DataSettings(Settings):
    """One `[datasets.NAME]` table. A resplit inherits the settings of the data set it comes from."""

    title: str = ""
    train: str = ""  # these four are for the user's own annotations
    val: str = ""
    test: str = ""
    durations: tuple[str, ...] = ()
    resplit_of: str = ""
    main: bool = True  # false for a data set that only its own model is trained on
    videos: int = 2000  # these two shape generated annotations
    bias: float = 0.8
    features: tuple[str, ...] = ()  # one kind, or several to join; simulated when empty
    centre: bool = False
    check_lengths: bool = True
    glove: str = ""
    query_features: tuple[str, ...] = ()
    speech: tuple[str, ...] = ()
    noise: float = 1.0  # these two shape simulated features
    clip_s: float = 1.0
    max_train_queries: int = 10**9
    max_val_queries: int = 10**9
    models: Table = field(default_factory=dict)
    schedules: Table = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("title", "resplit_of", *_PATH_SETTINGS):
            value = getattr(self, name)
            texts = value if name in _PATH_LISTS and isinstance(value, list | tuple) else [value]
            if not all(isinstance(text, str) for text in texts):
                raise VmrlibError(f"{name} must be text in quotes, not {value!r}.")
            if name in _PATH_LISTS:
                object.__setattr__(self, name, tuple(filter(None, texts)))
        super().__post_init__()
        if (self.train or self.val or self.test or self.durations) and not (self.train and self.test):
            raise VmrlibError("a data set of your own needs both a train and a test file.")


@dataclass(frozen=True)
class Profile(Settings):
    seeds: int = 1
    datasets: Table = field(default_factory=dict)
    models: Table = field(default_factory=dict)
    schedules: Table = field(default_factory=dict)
    compare_on: tuple[str, ...] = ()  # where methods are compared; by default on the resplits
    own_datasets: Table = field(default_factory=dict)  # model -> the data set that it was designed for
    second_stage_share: Table = field(default_factory=dict)  # model -> of its base's epochs; else a half
    fair_weights: tuple[float, ...] = (0.0, 0.001, 0.01, 0.1, 1.0, 10.0)
    betas_s: tuple[float, ...] = (2.0, 5.0, 10.0, 20.0)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a profile and check every setting in it."""
        table = _read(path, ())
        try:
            profile = cls.from_mapping(table)
            if not profile.datasets:
                raise VmrlibError("it lists no data set. Add a table such as [datasets.charades-sta].")
            numbers = [*profile.fair_weights, *profile.betas_s, *profile.second_stage_share.values()]
            if not all(isinstance(number, int | float) and number >= 0 for number in numbers):
                raise VmrlibError("fair_weights, betas_s and second_stage_share take numbers from 0.")
            if unknown := [name for name in profile.compare_on if str(name) not in profile.datasets]:
                raise VmrlibError(f"compare_on names {unknown[0]!r}, which is not among its data sets.")
            for dataset in profile.datasets:
                data = profile.data(dataset)
                # Published figures are looked up by a benchmark's name, and would pass for comparable.
                if data.train and {dataset, data.resplit_of} & {*DATASETS, "generated"}:
                    raise VmrlibError(
                        f"{dataset} has its own files, so it cannot take a built-in set's name."
                    )
                named = {*profile.models, *data.models, *profile.own_datasets, *profile.second_stage_share}
                named |= {*profile.schedules, *data.schedules} - {"default"}
                for model in sorted(named | set(MODELS)):
                    profile.architecture(model, dataset)
                    profile.schedule(model, dataset)
        except VmrlibError as error:
            raise VmrlibError(f"{path}: {error}") from None
        return profile

    def data(self, dataset: str) -> DataSettings:
        return DataSettings.from_mapping(_with_source(self.datasets, dataset))

    def architecture(self, model: str, dataset: str, train: Annotations | None = None) -> Architecture:
        """A model at this profile's size. Window lengths that it leaves open follow the `train` moments."""
        if model not in MODELS:
            raise VmrlibError(f"there is no model {model!r}; choose from {', '.join(MODELS)}.")
        given = _table(self.models, model) | _table(self.data(dataset).models, model)
        architecture = MODELS[model].from_mapping(given)
        if train is not None and architecture.answer_lengths and len(lengths := np.diff(train.moments)):
            typical = np.quantile(lengths, (np.arange(ANSWER_LENGTHS) + 0.5) / ANSWER_LENGTHS).round(3)
            fitted = {"length_fractions": np.unique(typical.clip(0.001)).tolist()}
            architecture = MODELS[model].from_mapping(fitted | given)
        if any(share >= 1 for name, share in vars(architecture).items() if name.endswith("dropout")):
            raise VmrlibError(f"{model}: dropout must be below 1.")
        return architecture

    def schedule(self, model: str, dataset: str) -> Schedule:
        """`default`, then the model's own; a data set's tables win at each step."""
        settings: Table = {}
        for name in ("default", model):
            settings |= _table(self.schedules, name) | _table(self.data(dataset).schedules, name)
        return Schedule.from_mapping(settings)

    def second_stage(self, base: Result, method: Method, protocol: Protocol | None = None) -> Run:
        """Continue a base on its own reversed data, unless `protocol` says otherwise.

        Whatever they train on, a base's continuations are all chosen on one pooled validation set.
        """
        redis = protocol if isinstance(protocol, Reversed) else base.redis()
        return replace(self.continued(base.run, method, redis), protocol=protocol or redis)

    def continued(self, base: Run, method: Method, protocol: Protocol) -> Run:
        """A second stage, for this profile's share of the base's epochs."""
        shares = self.second_stage_share.items()
        share = next((share for name, share in shares if isinstance(base.model, MODELS[name])), 0.5)
        return base.then(
            method, protocol, replace(base.schedule, epochs=math.ceil(share * base.schedule.epochs))
        )


def find_profile(name: str | Path, beside: Path = Path()) -> Path:
    """The file of a built-in profile's name, or of a path."""
    built_in = {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}
    path = built_in.get(str(name), beside / name)
    if not path.is_file():
        raise VmrlibError(f"There is no profile {str(name)!r}: give {', '.join(built_in)} or a .toml file.")
    return path.resolve()


def _read(path: Path, children: tuple[Path, ...]) -> Table:
    """A profile over the one it `extends`. If it lists data sets, it uses only those."""
    if path in children:
        raise VmrlibError(f"{path} extends itself.")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise VmrlibError(f"{path} is not TOML: {error}") from None
    datasets = _table(table, "datasets")
    for settings in (_table(datasets, name) for name in datasets):
        for name in settings.keys() & _PATH_SETTINGS:
            settings[name] = _anchored(settings[name], path.parent)
    if "extends" not in table:
        return table
    parent = _read(find_profile(str(table.pop("extends")), path.parent), (*children, path))
    merged = _merged(parent, table)
    if datasets:
        known = merged["datasets"]
        # A source that is being left out hands its settings down first.
        merged["datasets"] = {
            name: known[name] if str(known[name].get("resplit_of")) in datasets else _with_source(known, name)
            for name in datasets
        }
        if "compare_on" not in table:
            merged["compare_on"] = [name for name in datasets if name in parent.get("compare_on", ())]
    return merged


def _anchored(value: Any, folder: Path) -> Any:
    """Paths as seen from the profile's folder. One that starts with a variable is left for `Study`."""
    if isinstance(value, list):
        return [_anchored(item, folder) for item in value]
    is_plain = isinstance(value, str) and value and not value.startswith("$")
    return str(folder / os.path.expanduser(value)) if is_plain else value


def _with_source(datasets: Table, name: str) -> Table:
    """A data set's settings, over those of the one that it is a resplit of."""
    own = _table(datasets, name)
    source = _table(datasets, str(own.get("resplit_of")))
    return _merged({key: value for key, value in source.items() if key != "title"}, own)


def _table(parent: Any, name: str) -> Table:
    table = parent.get(name, {}) if isinstance(parent, dict) else parent
    if not isinstance(table, dict):
        raise VmrlibError(f"{name} must be a table of settings, not {table!r}.")
    return table


def _merged(parent: Table, child: Table) -> Table:
    nested = (key for key in child if isinstance(child[key], dict) and isinstance(parent.get(key), dict))
    return parent | child | {key: _merged(parent[key], child[key]) for key in nested}
