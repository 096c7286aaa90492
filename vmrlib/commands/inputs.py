"""What the commands share: opening a user's annotations and features, and saying what is in them."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import cast

from vmrlib.data.annotations import Annotations
from vmrlib.data.feature_files import gathered
from vmrlib.data.features import FeatureSource, StoredFeatures, inspect_features, open_features
from vmrlib.data.readers import PathLike, dirt, read_annotations
from vmrlib.errors import VmrlibError
from vmrlib.evaluation import dirt_in_words
from vmrlib.runs.corpus import Corpus
from vmrlib.runs.loading import Features, Paths


def note(text: object) -> None:
    print(text, file=sys.stderr, flush=True)


def paths_in(*given: object) -> list[Path]:
    """The paths among arguments that are each a path, several paths, or something already read."""
    flat = [item for value in given for item in (value if isinstance(value, list | tuple) else [value])]
    return [Path(item) for item in flat if isinstance(item, str | Path)]


def opened(features: Features, names: Iterable[str]) -> FeatureSource:
    """Paths that hold different ones of `names` are parts of one kind. Kinds are joined."""
    if hasattr(features, "load"):
        return cast(FeatureSource, features)
    if not (paths := paths_in(features)):
        raise VmrlibError("Give at least one file or folder of features.")
    return StoredFeatures(gathered(open_features(*paths).kinds, sorted(set(names))))


def as_annotations(given: PathLike | Annotations, durations: Paths, **options: bool) -> Annotations:
    return given if isinstance(given, Annotations) else read_annotations(given, durations, **options)


def summary(annotations: Annotations, title: str) -> str:
    """How many rows are usable, and what was dirty."""
    clean = annotations.clean()
    lines = [f"{title}: {len(clean):,} queries in {len(set(clean.video)):,} videos."]
    if faults := dirt_in_words(dirt(annotations)):
        lines.append(f"  Dirty rows: {faults}.")
    if dropped := len(annotations) - len(clean):
        lines.append(f"  Left out, having no moment inside the video: {dropped:,}.")
    return "\n".join(lines)


def inspected(corpus: Corpus, check_lengths: bool) -> str:
    """Describe each of the corpus's features, or raise with their faults."""
    queries = Annotations.concat(list(corpus.splits.values()))
    for name, split in corpus.splits.items():
        if not len(split):
            raise VmrlibError(f"{name}: no moment lies inside its video. Check the times and the durations.")
    lines = [f"features: {inspect_features(corpus.features, queries, check_lengths=check_lengths)}"]
    if corpus.speech:
        lines.append(f"speech: {inspect_features(corpus.speech, queries, check_lengths=check_lengths)}")
    if corpus.query_features:
        lines.append(f"query features: {inspect_features(corpus.query_features, queries, per_query=True)}")
    return "\n".join(lines)


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**32:
        raise VmrlibError(f"--seed must be from 0 to {2**32 - 1}, not {seed}.")


def json_id(qid: str) -> int | str:
    """A query's id as QVHighlights' own scripts expect it: a number, where that loses nothing."""
    return int(qid) if qid.isdecimal() and len(qid) < 16 and str(int(qid)) == qid else qid
