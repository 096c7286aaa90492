"""The one path from files to a `Corpus`, for a profile's data sets and for every command."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from vmrlib.bias.resplit import resplit
from vmrlib.data.annotations import GLANCE, Annotations, Dataset
from vmrlib.data.catalog import DATASETS, load_dataset
from vmrlib.data.feature_files import FeatureFiles, Parts, gathered
from vmrlib.data.features import Centred, FeatureSource, StoredFeatures, inspect_features, open_features
from vmrlib.data.generator import generate
from vmrlib.data.kinds import Kind, check_parts, describe
from vmrlib.data.readers import PathLike, read_annotations
from vmrlib.data.simulation import SimulatedFeatures
from vmrlib.data.text import Glove, StemVectors
from vmrlib.errors import VmrlibError
from vmrlib.files import working_folder
from vmrlib.runs.corpus import Corpus
from vmrlib.runs.profile import DataSettings, Profile

HELD_OUT_SHARE = 0.1

Paths = PathLike | Sequence[PathLike]
Features = Paths | FeatureSource
type Splits = dict[str, Annotations]


def read_splits(
    files: Mapping[str, PathLike | Annotations],
    durations: Paths,
    *,
    by_id: bool = False,
    labelled: bool = True,
) -> Splits:
    """Each split as annotated. If features are to be found `by_id`, each query gets an id of its own."""

    def read(with_ids: bool) -> Splits:
        return {
            name: file
            if isinstance(file, Annotations)
            else read_annotations(file, durations, labelled=labelled, with_ids=with_ids)
            for name, file in files.items()
        }

    splits = read(False)
    if not by_id:
        return splits
    # A bare row number would find another file's query features.
    return _with_distinct_ids(splits) if _share_ids(splits) else read(True)


def open_corpus(
    splits: Splits,
    features: Features,
    *,
    speech: Features | None = None,
    query_features: Features | None = None,
    glove: PathLike | None = None,
    centre: bool = False,
    check_lengths: bool = True,
) -> tuple[Corpus, list[str]]:
    """The clean splits on their features, and a line on each. Every array is read, and any fault raised."""
    splits = {name: split.clean() for name, split in splits.items()}
    for name, split in splits.items():
        if not len(split):
            raise VmrlibError(f"{name}: no moment lies inside its video. Check the times and the durations.")
    queries, notes = Annotations.concat(list(splits.values())), []

    def opened(what: str, given: Features, per_query: bool = False, centre: bool = False) -> FeatureSource:
        duration_s = _durations(queries, per_query)
        kinds: tuple[FeatureFiles, ...] = ()
        if hasattr(given, "load"):
            source = cast(FeatureSource, given)
        else:
            places = open_features(*([given] if isinstance(given, str | Path) else given)).kinds
            source = StoredFeatures(kinds := gathered(places, sorted(duration_s)))
        source = Centred(source) if centre and not isinstance(source, Centred) else source
        report = inspect_features(
            source, queries, per_query=per_query, check_lengths=check_lengths, may_be_silent=what == "speech"
        )
        notes.append(f"{what} for {report}")
        for kind in kinds:
            if isinstance(kind, Parts):
                check_parts(kind, duration_s, check_lengths)
        return source

    corpus = Corpus(
        splits,
        opened("features", features, centre=centre),
        Glove(Path(glove).expanduser()) if glove and not query_features else None,
        opened("query features", query_features, per_query=True) if query_features else None,
        opened("speech", speech) if speech else None,
    )
    return corpus, notes + overlap_warnings(splits)


def kinds_of(corpus: Corpus) -> dict[str, list[Kind]]:
    """The kinds in `features`, `speech` and `query_features`, from the training split if there is one."""
    queries = corpus.splits.get("train") or Annotations.concat(list(corpus.splits.values()))
    sources = {"features": corpus.features, "speech": corpus.speech, "query_features": corpus.query_features}
    return {
        role: describe(source, _durations(queries, role == "query_features")) if source else []
        for role, source in sources.items()
    }


def overlap_warnings(splits: Splits) -> list[str]:
    """A line for each split that shares videos with `train`, as they are or under an edit."""
    videos = {name: {video.removeprefix("v_"): video for video in s.source} for name, s in splits.items()}
    trained = videos.pop("train", {})
    return [
        f"Warning: {len(shared):,} of {len(own):,} {'validation' if name == 'val' else name} videos are also "
        f"training videos, such as {own[min(shared)]!r}. Memorising them passes for watching: split by video."
        for name, own in videos.items()
        if (shared := own.keys() & trained)
    ]


def dataset_of(profile: Profile, name: str, settings: DataSettings | None = None) -> Dataset:
    """A built-in data set, the user's own files, or a resplit of either."""
    settings = settings or profile.data(name)
    if name in DATASETS:
        dataset = load_dataset(name)
    elif name == "generated":
        dataset = generate(settings.videos, settings.bias)
    elif (source := settings.resplit_of) and not profile.data(source).resplit_of:
        inherited = replace(settings, resplit_of="", title=profile.data(source).title)
        dataset = replace(resplit(dataset_of(profile, source, inherited)), name=name)
        if settings.query_features:  # they go by the source's ids, which resplitting prefixes
            for split in dataset.splits.values():
                split.qid[:] = [qid.partition(":")[2] for qid in split.qid]
    elif settings.train and not source:
        durations = [_path(name, "durations", path) for path in settings.durations]
        files = {
            split: _path(name, f"{split} split", path)
            for split in ("train", "val", "test")
            if (path := getattr(settings, split))
        }
        splits = read_splits(files, durations, by_id=bool(settings.query_features))
        dataset = Dataset(name, name, splits, ("test",))
    else:
        raise VmrlibError(
            f"There is no data set {name!r}: choose from {', '.join(DATASETS)}, generated, or give its "
            "train and test files, or the resplit_of one that is not itself a resplit."
        )
    splits = _with_distinct_ids(dataset.splits) if settings.query_features else dataset.splits
    return replace(dataset, title=settings.title or dataset.title, splits=splits)


def corpus_of(dataset: Dataset, settings: DataSettings) -> tuple[Corpus, list[str]]:
    """A profile's corpus, on its files or else on simulated features, and any lines on what is in it."""
    splits = _splits(dataset, settings)
    if settings.features:
        features, speech, query_features = (
            [_path(dataset.name, what, path) for path in paths]
            for what, paths in [
                ("features", settings.features),
                ("speech features", settings.speech),
                ("query features", settings.query_features),
            ]
        )
        glove = (
            _path(dataset.name, "glove", settings.glove) if settings.glove and not query_features else None
        )
        return open_corpus(
            splits,
            features,
            speech=speech,
            query_features=query_features,
            glove=glove,
            centre=settings.centre,
            check_lengths=settings.check_lengths,
        )
    # Simulated clips do not show how they were rated, so ratings could only be memorised.
    unrated = np.where(np.arange(3) == GLANCE, 1, np.nan)
    splits = {name: replace(split, marks_s=split.marks_s * unrated) for name, split in splits.items()}
    simulated = SimulatedFeatures(Annotations.concat(list(splits.values())), settings.noise, settings.clip_s)
    corpus = Corpus(splits, Centred(simulated) if settings.centre else simulated, StemVectors(simulated.dim))
    return corpus, overlap_warnings(splits)


def _splits(dataset: Dataset, settings: DataSettings) -> Splits:
    """Clean and capped. Without a validation split, whole training videos are held out."""
    tests = {split: dataset.splits[split].clean() for split in dataset.test_splits}
    train = dataset.train.clean()
    if "val" in dataset.splits and "val" not in tests:
        val = dataset.splits["val"].clean()
    else:
        val, train = train.split_videos(min(settings.max_val_queries, round(HELD_OUT_SHARE * len(train))))
    return {
        "train": train.split_videos(settings.max_train_queries, seed=1)[0],
        "val": val.split_videos(settings.max_val_queries, seed=1)[0],
        # The main test split goes by one name, whatever its source calls it.
        "test": tests.pop(dataset.test_splits[0]),
        **tests,
    }


def _durations(queries: Annotations, per_query: bool) -> Mapping[str, float | None]:
    if per_query:
        return dict.fromkeys(queries.qid)
    return dict(zip(queries.video, queries.duration_s, strict=True))


def _share_ids(splits: Splits) -> bool:
    return len({qid for split in splits.values() for qid in split.qid}) < sum(map(len, splits.values()))


def _with_distinct_ids(splits: Splits) -> Splits:
    """Where each split numbers its queries from 0, an id becomes `SPLIT/NUMBER`."""
    if not _share_ids(splits):
        return splits
    return {name: replace(split, qid=f"{name}/" + split.qid) for name, split in splits.items()}


def _path(name: str, what: str, setting: str) -> Path:
    path = working_folder() / os.path.expanduser(os.path.expandvars(setting))
    if path.exists():
        return path
    if unset := [word for word in re.findall(r"\$\{?(\w+)", setting) if word not in os.environ]:
        raise VmrlibError(f"{name} needs its {what} at {setting}, but {unset[0]} is not set.")
    advice = " docs/features.md says how to get them." if "features" in what or what == "glove" else ""
    raise VmrlibError(f"{name} needs its {what} at {path}, which does not exist.{advice}")
