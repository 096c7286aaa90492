"""Playing each query's time map on its features, and writing the edited videos with their labels."""

import json
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vmrlib.commands.inputs import json_id, note, summary
from vmrlib.data.annotations import Annotations
from vmrlib.data.kinds import record_kinds
from vmrlib.data.predictions import read_predictions
from vmrlib.data.readers import PathLike
from vmrlib.edits.redis import is_warpable, prediction_density, reverse_density
from vmrlib.errors import VmrlibError
from vmrlib.progress import Progress
from vmrlib.runs.corpus import Samples
from vmrlib.runs.folder import NewFolder
from vmrlib.runs.loading import Features, Paths, kinds_of, open_corpus, read_splits
from vmrlib.runs.protocols import Protocol, Relocated, Reversed, Shifted

ANNOTATIONS = "annotations.jsonl"
BATCH_CLIPS = 2**15
MAX_UNMOVED_SHARE = 0.9  # beyond this, a "relocated" test set would be the original under another name


def write_edited(
    protocol: str,
    annotations: PathLike | Annotations,
    features: Features,
    out: Path,
    *,
    predictions: PathLike | None,
    unit: str,
    fps: float | None,
    train: PathLike | Annotations | None,
    speech: Features | None,
    durations: Paths,
    seed: int,
    check_lengths: bool,
    keep_order: bool,
) -> Mapping[str, int]:
    """Write the features, any speech and the annotations. Gives the counts that `Generated` holds."""
    roles = ("features", "speech") if speech else ("features",)
    folder = NewFolder(out, (*(f"{role}.h5" for role in roles), ANNOTATIONS))
    folder.check()
    files = {"annotations": annotations} | ({} if train is None else {"train": train})
    splits = read_splits(files, durations)
    given = splits["annotations"]
    if protocol == "shift":
        edit: Protocol = _shifted(given)
    else:
        density = _reverse_density(splits.get("train", given), predictions, unit, fps)
        edit = Relocated(density) if protocol == "redis" else Reversed(density)
    corpus, notes = open_corpus({"annotations": given}, features, speech=speech, check_lengths=check_lengths)
    table = corpus.features.load(corpus.names("video"))
    channels = {"features": slice(table.rows.shape[1]), "speech": slice(table.rows.shape[1], None)}
    if corpus.speech:
        table = table.beside(corpus.speech.load(corpus.names("video")))
    samples, kinds = Samples(protocol, corpus.splits["annotations"], table), kinds_of(corpus)
    samples.has_order_word &= keep_order
    if protocol == "redis" and (whole := samples.has_order_word.sum()) > MAX_UNMOVED_SHARE * len(samples):
        raise VmrlibError(
            f"{whole:,} of {len(samples):,} queries have an order word or seem not to be English, so redis "
            "may not cut their videos. Use shift, or --no-keep-order if the order of events does not matter."
        )
    note("\n".join([summary(given, "annotations"), *notes]))

    counts: Counter[str] = Counter()
    with folder.filling() as scratch, ExitStack() as stack:
        lines, stores = stack.enter_context((scratch / ANNOTATIONS).open("w", encoding="utf-8")), {}
        for role in roles:
            # Through a Python file, a full disk is an OSError. HDF5's own driver crashes on one.
            stream = stack.enter_context((scratch / f"{role}.h5").open("w+b"))
            stores[role] = stack.enter_context(h5py.File(stream, "w"))
            stores[role].attrs.update(protocol=protocol, seed=seed)
            record_kinds(stores[role], kinds[role])
        for entry, rows in _edited_queries(samples, protocol, edit, seed, counts):
            for role, store in stores.items():
                store[entry["vid"]] = table.rows[rows, channels[role]]
            lines.write(json.dumps(entry) + "\n")
    return counts


def _shifted(annotations: Annotations) -> Shifted:
    if any(name.startswith("shift-") for name in annotations.video[annotations.video != annotations.source]):
        raise VmrlibError(
            "These videos already hold each other's footage, so shifting them again would add unlabelled "
            "answers. Give the annotations that they were made from."
        )
    return Shifted()


def _reverse_density(
    annotations: Annotations, predictions: PathLike | None, unit: str, fps: float | None
) -> np.ndarray:
    spans = annotations.moments
    if predictions is not None:
        first_s = read_predictions(predictions, annotations, unit=unit, fps=fps).spans_s[:, 0]
        spans = np.clip(first_s / annotations.duration_s[:, None], 0, 1)
    if not len(spans := spans[spans[:, 1] > spans[:, 0]]):
        raise VmrlibError(
            f"{predictions or 'The annotations'}: no span lies inside its video, so none can be avoided."
        )
    return reverse_density(prediction_density(spans))


def _edited_queries(
    samples: Samples, protocol: str, edit: Protocol, seed: int, counts: Counter[str]
) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Each query's new annotation, and the rows of the feature table that it plays. Adds to `counts`."""
    queries, draws = samples.annotations, np.random.default_rng(seed).random(len(samples))
    firsts, example = np.unique(samples.first_row, return_index=True)
    size = max(1, BATCH_CLIPS // samples.lengths.max())
    with Progress(len(samples), "writing") as progress:
        for index in np.split(np.arange(len(samples)), range(size, len(samples), size)):
            progress.update_to(index[0])
            before, after = samples.videos(index), edit.videos(samples, index, draws[index])
            counts["unwarpable"] += int((~is_warpable(before)).sum())
            for at, row in enumerate(index):
                rows = after.rows[at, : after.lengths[at]]
                windows = after.windows[at][~np.isnan(after.windows[at, :, 0])]
                shown = queries.source[example[np.unique(np.searchsorted(firsts, rows, side="right")) - 1]]
                # So that these labels never find another split's footage, or another model's edit.
                mark = zlib.crc32(queries.video[row].encode() + windows.tobytes())
                entry = {
                    "qid": json_id(queries.qid[row]),
                    "query": queries.query[row],
                    "vid": f"{protocol}-{seed}-{row:06d}-{mark:08x}",
                    "duration": after.duration_s[at],
                    "relevant_windows": (windows.clip(0, 1) * after.duration_s[at]).tolist(),
                    "source_vid": queries.source[row],
                    "borrowed_vids": sorted(set(shown) - {queries.source[row]}),
                    "edited": not np.array_equal(rows, before.rows[at, : before.lengths[at]]),
                    "order_word": bool(samples.has_order_word[row]),
                }
                counts.update(
                    queries=1,
                    unchanged=int(not entry["edited"]),
                    with_order_word=int(entry["order_word"]),
                    borrowing=int(bool(entry["borrowed_vids"])),
                    with_added_windows=int(len(windows) > np.isfinite(before.windows[at, :, 0]).sum()),
                )
                yield entry, rows
