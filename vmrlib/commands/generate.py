"""Writing a test protocol out as files, for a model in any code base: `vmrlib generate`."""

import json
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from vmrlib.commands.inputs import (
    Features,
    Paths,
    as_annotations,
    check_seed,
    inspected,
    json_id,
    note,
    opened,
    summary,
)
from vmrlib.data.annotations import Annotations
from vmrlib.data.predictions import read_predictions
from vmrlib.data.readers import PathLike
from vmrlib.edits.redis import is_warpable, prediction_density, reverse_density
from vmrlib.edits.time_map import TimeMap
from vmrlib.errors import VmrlibError
from vmrlib.progress import Progress
from vmrlib.runs.corpus import Corpus, Samples
from vmrlib.runs.folder import NewFolder
from vmrlib.runs.protocols import Protocol, Reversed, Shifted
from vmrlib.runs.saved import kind_widths

GENERATED_FORMAT = 1
FEATURES, SPEECH, ANNOTATIONS = "features.h5", "speech.h5", "annotations.jsonl"
BATCH_QUERIES = 256


@dataclass(frozen=True)
class Generated:
    """Where the files are, and counts of the queries in them."""

    out: Path
    queries: int
    unchanged: int  # written with their own footage, as it was
    with_order_word: int
    unwarpable: int  # redis only: the moment fills the video

    def __repr__(self) -> str:
        return (
            f"Wrote {self.queries:,} queries to {self.out / ANNOTATIONS} and {self.out / FEATURES}.\n"
            f"  Videos left as they were: {self.unchanged:,}\n"
            f"  Of those, unwarpable because the moment fills the video: {self.unwarpable:,}\n"
            f"  Queries with an order word, whose video keeps its order: {self.with_order_word:,}"
        )


def generate(
    protocol: str,
    annotations: PathLike | Annotations,
    features: Features,
    out: PathLike,
    *,
    predictions: PathLike | None = None,
    train: PathLike | Annotations | None = None,
    speech: Features | None = None,
    durations: Paths = (),
    seed: int = 0,
    check_lengths: bool = True,
) -> Generated:
    """Edit each query's video by `redis` or `shift`, and write the results in the new folder `out`.

    `redis` moves moments away from a model's `predictions` or, without any, from the annotated moments.
    Either is taken on `train` if that is given, as the paper does, and otherwise on `annotations`.
    """
    folder = NewFolder(Path(out), (FEATURES, SPEECH, ANNOTATIONS) if speech else (FEATURES, ANNOTATIONS))
    folder.check()
    check_seed(seed)
    given = as_annotations(annotations, durations)
    if protocol == "redis":
        edit: Protocol = _redis(given if train is None else as_annotations(train, durations), predictions)
    elif protocol != "shift":
        raise VmrlibError(f"There is no protocol {protocol!r}; choose redis or shift.")
    elif predictions is None and train is None:
        edit = Shifted()
    else:
        raise VmrlibError("--predictions and --train are for redis: shift is the same for every model.")
    clean = given.clean()
    corpus = Corpus(
        {"annotations": clean},
        opened(features, clean.video),
        speech=opened(speech, clean.video) if speech else None,
    )
    found = inspected(corpus, check_lengths)
    table = corpus.features.load(corpus.names("video"))
    channels, widths = {FEATURES: slice(table.rows.shape[1])}, {FEATURES: kind_widths(corpus), SPEECH: []}
    if corpus.speech:
        channels[SPEECH] = slice(table.rows.shape[1], None)
        table = table.beside(corpus.speech.load(corpus.names("video")))
    samples = Samples(protocol, clean, table)
    note(f"{summary(given, 'annotations')}\n{found}")

    unchanged = unwarpable = 0
    with folder.filling() as scratch, ExitStack() as stack:
        lines, files = stack.enter_context((scratch / ANNOTATIONS).open("w", encoding="utf-8")), {}
        for file in channels:
            # Through a Python file, a full disk is an OSError. HDF5's own driver crashes on one.
            stream = stack.enter_context((scratch / file).open("w+b"))
            files[file] = stack.enter_context(h5py.File(stream, "w"))
            files[file].attrs.update(
                vmrlib_format=GENERATED_FORMAT, protocol=protocol, seed=seed, widths=widths[file]
            )
        for index, before, after in _batches(samples, edit, seed):
            unwarpable += int((~is_warpable(before)).sum()) if protocol == "redis" else 0
            for at, row in enumerate(index):
                rows = after.rows[at, : after.lengths[at]]
                edited = not np.array_equal(rows, before.rows[at, : before.lengths[at]])
                unchanged += not edited
                windows = after.windows[at][~np.isnan(after.windows[at, :, 0])]
                # So that these labels never find another split's footage, or another model's edit.
                mark = zlib.crc32(clean.video[row].encode() + windows.tobytes())
                name = f"{protocol}-{seed}-{row:06d}-{mark:08x}"
                for file, columns in channels.items():
                    files[file][name] = table.rows[rows, columns]
                entry = {
                    "qid": json_id(clean.qid[row]),
                    "query": clean.query[row],
                    "vid": name,
                    "duration": after.duration_s[at],
                    "relevant_windows": (windows.clip(0, 1) * after.duration_s[at]).tolist(),
                    "source_vid": clean.video[row],
                    "edited": edited,
                    "order_word": bool(samples.has_order_word[row]),
                }
                lines.write(json.dumps(entry) + "\n")
    return Generated(folder.path, len(clean), unchanged, int(samples.has_order_word.sum()), unwarpable)


def _redis(annotations: Annotations, predictions: PathLike | None) -> Reversed:
    spans = annotations.moments
    if predictions is not None:
        first_s = read_predictions(predictions, annotations).spans_s[:, 0]
        spans = np.clip(first_s / annotations.duration_s[:, None], 0, 1)
    if not len(spans := spans[spans[:, 1] > spans[:, 0]]):
        raise VmrlibError(
            f"{predictions or 'The annotations'}: no span lies inside its video, so none can be avoided."
        )
    return Reversed(reverse_density(prediction_density(spans)))


def _batches(samples: Samples, edit: Protocol, seed: int) -> Iterator[tuple[np.ndarray, TimeMap, TimeMap]]:
    """Row numbers, with their videos before and after the edit."""
    draws = np.random.default_rng(seed).random(len(samples))
    with Progress(len(samples), "writing") as progress:
        for first in range(0, len(samples), BATCH_QUERIES):
            progress.update_to(first)
            index = np.arange(first, min(first + BATCH_QUERIES, len(samples)))
            yield index, samples.videos(index), edit.videos(samples, index, draws[index])
