"""The wrong-video test: each query is asked of another video of nearly the same length.

Whole videos change places, so a sentence keeps its id, its neighbours and its place among them. A model
that sees no video thus has all that it had before, and whatever a model loses came from the video.
A split has only one such test, so that an audit can tell which video each answer was made on.
"""

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import sparse

from vmrlib.bias.blind import holdings
from vmrlib.data.annotations import Annotations
from vmrlib.data.readers import PathLike, read_annotations
from vmrlib.data.swapping import with_videos_swapped
from vmrlib.data.text import UNSEEN_WORDS, stem, tokenize
from vmrlib.errors import VmrlibError
from vmrlib.files import replacing

ANNOTATIONS = "annotations.jsonl"
NEAR_LENGTH = 0.05  # two durations within this share of each other are nearly the same
# Videos change places within runs of similar length, which keeps the work linear.
RUN_VIDEOS, RUN_QUERIES = 96, 8000
# A length costs log(1 + (gap / NEAR_LENGTH)^2), so these equal gaps of 6% and 60%.
SIMILAR_EVENT_COST, SAME_EVENT_COST = 1.0, 5.0
_NO_COPY = "No copy could be made in the input's own layout"
_CLIP_BOUNDS = re.compile(r"_\d+\.\d+_\d+\.\d+$")  # QVHighlights cuts several clips from one upload


@dataclass(frozen=True)
class WrongVideoTest:
    """Where the test was written, and how well its videos could be matched."""

    out: Path
    queries: int
    copy: Path | None  # in the input's own layout
    median_gap: float  # between the two videos' lengths, in per cent
    far: int  # queries whose two videos are not nearly the same length
    matching: int  # queries whose new video has a sentence like theirs, as no better one was near

    def __repr__(self) -> str:
        copy = f"{self.copy} holds the same in your own layout" if self.copy else _NO_COPY
        return (
            f"Wrote {self.queries:,} queries, each on a wrong video, to {self.out / ANNOTATIONS}.\n"
            f"{copy}.\n"
            f"  Median difference between the two videos' lengths: {self.median_gap:.2f}%\n"
            f"  Queries where it is over {NEAR_LENGTH:.0%}: {self.far:,}\n"
            f"  Queries whose new video has a similar sentence: {self.matching:,}\n"
            "Run your model on it, and add its answers to your `vmrlib audit` command as --control FILE."
        )


def wrong_videos(test: Annotations) -> tuple[np.ndarray, np.ndarray]:
    """For each query, a row of the video that it gets, and whether that video has a sentence like it."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and most audits do without

    _, first_row, video = np.unique(test.video.astype(str), return_index=True, return_inverse=True)
    if len(first_row) < 2:
        raise VmrlibError("The wrong-video test needs annotations of at least two videos.")
    random, duration_s, words = np.random.default_rng(0), test.duration_s[first_row], _event_words(test)
    upload = np.array([_CLIP_BOUNDS.sub("", name) for name in test.source[first_row]])
    by_length = np.lexsort((random.random(len(first_row)), duration_s))
    rank = np.argsort(by_length)[video]
    by_rank = np.argsort(rank, kind="stable")
    size = np.clip(RUN_QUERIES * len(first_row) // len(test), 8, RUN_VIDEOS)
    runs = np.array_split(by_length, -(-len(by_length) // size))
    ends = np.searchsorted(rank[by_rank], np.cumsum([len(run) for run in runs]))
    given, matching = np.empty(len(test), dtype=int), np.empty(len(test), dtype=bool)
    for run, rows in zip(runs, np.split(by_rank, ends[:-1]), strict=True):
        own = rank[rows] - rank[rows[0]]
        clash = _event_costs(words[rows], own)
        cost = np.maximum.reduceat(clash, np.searchsorted(own, np.arange(len(run))))
        cost *= np.minimum(1, 10 / np.bincount(own))[:, None]  # with many sentences, some always clash
        cost += np.log1p((length_gap(duration_s[run, None], duration_s[run]) / NEAR_LENGTH) ** 2)
        cost += 2 * SAME_EVENT_COST * (upload[run, None] == upload[run])
        # Chance chooses among next neighbours in length, and never costs more than half a per cent of it.
        spacing = np.median(length_gap(duration_s[run[1:]], duration_s[run[:-1]]))
        cost += (np.clip(2 * spacing, 1e-6, 0.005) / NEAR_LENGTH) ** 2 * random.random(cost.shape)
        np.fill_diagonal(cost, np.inf)
        other = linear_sum_assignment(cost)[1][own]
        given[rows], matching[rows] = first_row[run[other]], clash[np.arange(len(rows)), other] > 0
    return given, matching


def length_gap(first_s: np.ndarray, second_s: np.ndarray) -> np.ndarray:
    """By what share the longer of two durations exceeds the shorter."""
    return np.maximum(first_s, second_s) / np.minimum(first_s, second_s) - 1


def _event_words(test: Annotations) -> sparse.csr_array:
    """Which word stems each query has, (n, stems), leaving out words that cannot be seen in a video."""
    sentences, stem_of = (set(tokenize(query)) for query in test.query), cache(stem)
    return holdings(map(stem_of, words - UNSEEN_WORDS or words) for words in sentences)[0]


def _event_costs(words: sparse.csr_array, video: np.ndarray) -> np.ndarray:
    """How like each query the likest sentence of each video is, as a cost: (queries, videos).

    Two sentences are similar if they share half of the shorter one's words, and the same if they share all.
    """
    shared, counts = (words @ words.T).tocoo(), np.diff(words.indptr)
    lengths = counts[shared.row], counts[shared.col]
    costs = np.zeros((len(video), video[-1] + 1))
    similar, same = shared.data >= np.minimum(*lengths) / 2, shared.data >= np.maximum(*lengths)
    for cost, alike in (SIMILAR_EVENT_COST, similar), (SAME_EVENT_COST, same):
        costs[shared.row[alike], video[shared.col[alike]]] = cost
    return costs


def on_videos(test: Annotations, rows: np.ndarray) -> Annotations:
    """The same queries and labels, each on the video of another row."""
    return replace(test, video=test.video[rows], duration_s=test.duration_s[rows], source=test.source[rows])


def write_wrong_video(
    annotations: PathLike | Annotations,
    out: PathLike,
    *,
    durations: Sequence[PathLike] | PathLike = (),
    seed: int = 0,
) -> WrongVideoTest:
    """Write the test to the new folder `out`, as `annotations.jsonl` and in the layout of the file given."""
    out = Path(out)
    if out.exists() and (not out.is_dir() or any(not file.name.startswith(".") for file in out.iterdir())):
        raise VmrlibError(f"{out} is already in use. Give a new or empty folder to write to.")
    if seed:
        logging.getLogger(__name__).warning("A split has one wrong-video test, so the seed is not used.")
    test = annotations if isinstance(annotations, Annotations) else read_annotations(annotations, durations)
    rows, matching = wrong_videos(test)
    wrong, copy, files = on_videos(test, rows), None, {}
    if isinstance(annotations, PathLike) and (text := _copy(Path(annotations), test, wrong, durations)):
        name = Path(annotations).name
        copy = out / (f"own-{name}" if name.lower() == ANNOTATIONS else name)
        files[copy] = text
    files[out / ANNOTATIONS] = "".join(_line(test, wrong, row) for row in range(len(test)))
    try:
        for path, text in files.items():
            with replacing(path) as scratch:
                scratch.write_text(text, encoding="utf-8", newline="")
    except BaseException:  # half a test would block the next attempt
        for path in files:
            path.unlink(missing_ok=True)
        raise
    gap = length_gap(test.duration_s, wrong.duration_s)
    far = int((gap > NEAR_LENGTH).sum())
    return WrongVideoTest(out, len(test), copy, float(100 * np.median(gap)), far, int(matching.sum()))


def _line(test: Annotations, wrong: Annotations, row: int) -> str:
    """A query in QVHighlights' layout. Its moment keeps its place as a share of the video."""
    windows, qid = test.fractions[row] * wrong.duration_s[row], test.qid[row]
    entry = {
        "qid": int(qid) if re.fullmatch("0|[1-9][0-9]{0,14}", qid) else qid,
        "query": test.query[row],
        "vid": wrong.video[row],
        "duration": wrong.duration_s[row],
        "relevant_windows": windows[~np.isnan(windows[:, 0])].tolist(),
        "source_vid": test.source[row],
    }
    return json.dumps(entry | ({} if test.rule == "best" else {"scoring_rule": test.rule})) + "\n"


def _copy(
    path: Path, test: Annotations, wrong: Annotations, durations: Sequence[PathLike] | PathLike
) -> str | None:
    """The file's text with its videos swapped, or None unless that reads back as the wrong-video test."""
    with TemporaryDirectory() as folder:
        try:
            text = with_videos_swapped(path, dict(zip(test.video, wrong.video, strict=True)))
            (Path(folder) / path.name).write_text(text, encoding="utf-8", newline="")
            found = read_annotations(Path(folder) / path.name, durations)
        except VmrlibError, KeyError:
            return None
    same = all(np.array_equal(getattr(found, name), getattr(wrong, name)) for name in ("video", "query"))
    # A table's rows may give one video slightly different lengths.
    return text if same and np.allclose(found.duration_s, wrong.duration_s, atol=1) else None
