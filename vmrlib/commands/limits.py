"""A model's limits on clips and words, against a user's data: an hour in 48 clips has no short answer."""

from collections import Counter
from dataclasses import replace

import numpy as np

from vmrlib.errors import VmrlibError
from vmrlib.models.base import Architecture
from vmrlib.runs.corpus import Feeder, Samples
from vmrlib.runs.run import Schedule
from vmrlib.spans import iou, is_hit

ENOUGH_SHARE = 0.8  # of the mIoU that the features' own rows allow
# Attention and span scores have a cell for each pair of clips. These two keep a step to a few GB.
MAX_QUERY_CELLS, MAX_BATCH_CELLS = 2**20, 2**24
MIN_BATCH_SIZE = 4
MAX_WORDS = 128


def as_asked(model: Architecture, max_clips: int) -> Architecture:
    if not 1 <= max_clips <= (most := model.max_answer_steps):
        raise VmrlibError(f"--max-clips must be from 1 to {most} for this model, not {max_clips}.")
    return model.with_clips(max_clips)


def _steps(model: Architecture, samples: Samples) -> np.ndarray:
    return samples.lengths.clip(model.answer_steps if model.resampling == "fixed" else 1, model.answer_steps)


def best_iou(windows: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Each query's highest IoU between its windows (n, W, 2), as fractions, and a span of whole steps."""
    edges = (windows * steps[:, None, None])[:, :, None]
    return iou(np.floor(edges) + [[0, 0], [0, 1], [1, 0], [1, 1]], edges).max(axis=(1, 2))


def _is_coarse(model: Architecture, samples: Samples) -> bool:
    own, finest = (best_iou(samples.windows, steps) for steps in (_steps(model, samples), samples.lengths))
    return own.mean() < ENOUGH_SHARE * finest.mean()


def _word_counts(feeder: Feeder, split: str) -> np.ndarray:
    samples = feeder.samples[split]
    if feeder.query_table is not None:
        return feeder.query_table.locate(samples.annotations.qid)[1]
    return np.array([len(words) for words in samples.tokens])


def fitted(model: Architecture, feeder: Feeder) -> Architecture:
    """The model with room for the training queries, and its clips doubled until they resolve the moments."""
    longest = int(_word_counts(feeder, "train").max())
    model = replace(model, max_words=max(model.max_words, min(longest, MAX_WORDS)))
    while _is_coarse(model, feeder.samples["train"]):
        if (finer := model.with_clips(2 * model.answer_steps)).cells > MAX_QUERY_CELLS:
            break
        model = finer
    return model


def within_memory(schedule: Schedule, model: Architecture, samples: Samples) -> Schedule:
    """The schedule with smaller batches, if the model is to see many clips."""
    cells = model.with_clips(int(_steps(model, samples).max())).cells
    size = max(MIN_BATCH_SIZE, MAX_BATCH_CELLS // cells)
    return replace(schedule, batch_size=min(schedule.batch_size, size))


def ceiling(model: Architecture, samples: Samples) -> list[str]:
    """The most that the model could score, and what would raise that if it is low."""
    steps = _steps(model, samples)
    best, advice = best_iou(samples.windows, steps), []
    if _is_coarse(model, samples):
        advice.append("Warning: the clips are too long for these moments. Raise --max-clips.")
    elif best.mean() < ENOUGH_SHARE**2:
        advice.append("Warning: the features' rows are too far apart for these moments.")
    if model.answer_lengths:
        sizes = np.outer(steps, model.answer_lengths).round().clip(1)[:, None] / steps[:, None, None]
        ratios = np.nan_to_num(np.diff(samples.windows), nan=np.inf) / sizes
        alike = np.where(ratios > 1, 1 / ratios, ratios).max(axis=(1, 2))
        if alike.mean() < ENOUGH_SHARE * best.mean():
            advice.append("Warning: the model's length_fractions miss these moments. Set them in a profile.")
        best = np.minimum(best, alike)
    scores = f"R1@0.5 {100 * is_hit(best, 0.5).mean():.1f} and mIoU {100 * best.mean():.1f}"
    return [f"On val, no answers within this model's reach can score above {scores}.", *advice]


def losses(model: Architecture, feeder: Feeder, split: str) -> list[str]:
    """What the model will not see of a split: detail within a clip, late words, and unknown words."""
    samples, lines = feeder.samples[split], []
    steps = _steps(model, samples)
    if (long := samples.lengths > steps).any():
        clip_s = (samples.annotations.duration_s / steps)[long].max()
        count = len(set(samples.annotations.video[long]))
        lines.append(
            f"{count:,} videos are resampled to {model.answer_steps} clips, of up to {clip_s:.1f} s."
        )
    if cut := np.count_nonzero(_word_counts(feeder, split) > model.max_words):
        lines.append(f"{cut:,} of {len(samples):,} queries are cut to {model.max_words} words (max_words).")
    known = set(feeder.vocabulary)
    words = [word for query in samples.tokens for word in query if word]
    if feeder.query_table is None and (unseen := Counter(word for word in words if word not in known)):
        examples = ", ".join(word for word, _ in unseen.most_common(3))
        lines.append(
            f"{unseen.total():,} of {len(words):,} words are unknown to the model, such as: {examples}."
        )
    return [f"{split}: {line}" for line in lines]
