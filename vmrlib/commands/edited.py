"""Playing each query's time map on its features, and writing the edited videos with their labels."""

import json
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5p, h5s, h5t

from vmrlib.commands.inputs import json_id, note, summary
from vmrlib.data.annotations import Annotations
from vmrlib.data.kinds import record_kinds
from vmrlib.data.language import may_have_order_word
from vmrlib.data.readers import PathLike
from vmrlib.edits.redis import is_warpable
from vmrlib.errors import VmrlibError
from vmrlib.progress import Progress
from vmrlib.runs.corpus import Samples
from vmrlib.runs.folder import NewFolder
from vmrlib.runs.loading import Features, kinds_of, open_corpus
from vmrlib.runs.protocols import Protocol, Relocated, Reversed, Shifted

ANNOTATIONS = "annotations.jsonl"
BATCH_CLIPS = 2**15
MAX_UNMOVED_SHARE = 0.9  # beyond this, a "relocated" test set would be the original under another name


def write_edited(
    protocol: str,
    given: Annotations,
    density: np.ndarray | None,
    features: Features,
    speech: Features | None,
    out: PathLike,
    seed: int,
    check_lengths: bool,
    keep_order: bool,
) -> dict[str, int]:
    """Write the features, any speech and the annotations. Gives the counts that `Generated` holds."""
    roles = ("features", "speech") if speech else ("features",)
    folder = NewFolder(Path(out), (*(f"{role}.h5" for role in roles), ANNOTATIONS))
    folder.check()
    if density is not None:
        edit: Protocol = Relocated(density) if protocol == "redis" else Reversed(density)
    elif any(name.startswith("shift-") for name in given.video[given.video != given.source]):
        raise VmrlibError(
            "These videos already hold each other's footage, so shifting them again would add unlabelled "
            "answers. Give the annotations that they were made from."
        )
    else:
        edit = Shifted()
    corpus, notes = open_corpus({"annotations": given}, features, speech=speech, check_lengths=check_lengths)
    table = corpus.features.load(corpus.names("video"))
    channels = {"features": slice(table.rows.shape[1]), "speech": slice(table.rows.shape[1], None)}
    if corpus.speech:
        table = table.beside(corpus.speech.load(corpus.names("video")))
    samples, kinds = Samples(protocol, corpus.splits["annotations"], table), kinds_of(corpus)
    samples.has_order_word &= keep_order
    if protocol == "redis" and keep_order:
        notes += _free_to_rotate(samples)
    elif protocol == "redis-warp":
        notes.append("Warning: the warp's changes of speed give the moment away. To test a model, use redis.")
    note("\n".join([summary(given, "annotations"), *notes]))

    counts = dict.fromkeys(["unchanged", "unwarpable", "with_added_windows"], 0)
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
                _add_dataset(store, entry["vid"], table.rows[rows, channels[role]])
            lines.write(json.dumps(entry) + "\n")
    return counts | {"queries": len(samples), "with_order_word": int(samples.has_order_word.sum())}


def _free_to_rotate(samples: Samples) -> list[str]:
    """A video that `redis` may not cut cannot move, so it takes a sign of an order word or of a language."""
    kept = may_have_order_word(samples.tokens, needs_sign=True)
    if kept.sum() > MAX_UNMOVED_SHARE * len(samples):
        raise VmrlibError(
            f"{kept.sum():,} of {len(samples):,} queries have an order word or are not English, so redis "
            "may not cut their videos. Use shift, or --no-keep-order if the order of events does not matter."
        )
    unknown, samples.has_order_word = (samples.has_order_word & ~kept).sum(), kept
    line = f"{unknown:,} queries are in no language that we know. If they refer to order, use shift."
    return [line] if unknown else []


def _add_dataset(file: h5py.File, name: str, rows: np.ndarray) -> None:
    """As `file[name] = rows` for float32 rows, in half the time."""
    options = h5p.create(h5p.DATASET_CREATE)
    options.set_obj_track_times(False)  # runs are named by a file's bytes
    dataset = h5d.create(file.id, name.encode(), h5t.IEEE_F32LE, h5s.create_simple(rows.shape), options)
    dataset.write(h5s.ALL, h5s.ALL, np.ascontiguousarray(rows))


def _edited_queries(
    samples: Samples, protocol: str, edit: Protocol, seed: int, counts: dict[str, int]
) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Each query's new annotation, and the rows of the feature table that it plays. Adds to `counts`."""
    queries, draws = samples.annotations, np.random.default_rng(seed).random(len(samples))
    source_at = dict(zip(samples.first_row.tolist(), queries.source, strict=True))
    size = max(1, BATCH_CLIPS // samples.lengths.max())
    with Progress(len(samples), "writing") as progress:
        for index in np.split(np.arange(len(samples)), range(size, len(samples), size)):
            progress.update_to(int(index[0]))
            before, after = samples.videos(index), edit.videos(samples, index, draws[index])
            had, has = (np.isfinite(videos.windows[..., 0]) for videos in (before, after))
            counts["unwarpable"] += int((~is_warpable(before)).sum())
            counts["with_added_windows"] += int((has.sum(axis=1) > had.sum(axis=1)).sum())
            for at, row in enumerate(index):
                rows, windows = after.rows[at, : after.lengths[at]], after.windows[at, has[at]]
                # Borrowed videos play whole, so each shows its first row.
                shown = {source_at[first] for first in source_at.keys() & rows.tolist()}
                # So that these labels never find another split's footage, or another model's edit.
                mark = zlib.crc32(queries.video[row].encode() + windows.tobytes())
                entry = {
                    "qid": json_id(queries.qid[row]),
                    "query": queries.query[row],
                    "vid": f"{protocol}-{seed}-{row:06d}-{mark:08x}",
                    "duration": after.duration_s[at],
                    "relevant_windows": (windows.clip(0, 1) * after.duration_s[at]).tolist(),
                    "source_vid": queries.source[row],
                    "borrowed_vids": sorted(shown - {queries.source[row]}),
                    "edited": not np.array_equal(rows, before.rows[at, : before.lengths[at]]),
                    "order_word": bool(samples.has_order_word[row]),
                }
                counts["unchanged"] += not entry["edited"]
                yield entry, rows
