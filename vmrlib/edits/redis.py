"""ReDis (Kong et al., eq. 7-10): move each moment to where a trained model rarely looks."""

from dataclasses import replace

import numpy as np

from vmrlib.bias.density import DENSITY_FLOOR, density, summed_iou
from vmrlib.edits.shift import uniforms
from vmrlib.edits.time_map import ROUNDING_CLIPS, TimeMap, around_ring, cuts_through, nearest_clip, pick, snap
from vmrlib.spans import GRID_STEPS, grid_spans

MAX_REDRAWS = 32


def prediction_density(predicted: np.ndarray) -> np.ndarray:
    """Eq. 7-8: F over `grid_spans()`, from a model's predictions (n, 2) as fractions."""
    cells = grid_spans()
    return density(cells, weights=summed_iou(cells, predicted))


def reverse_density(forward: np.ndarray) -> np.ndarray:
    """Eq. 9-10: T, high where F is low, summing to one."""
    gap = forward.max() - forward
    return gap / gap.sum()


def sample_spans(probabilities: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """One span of `grid_spans()` for each uniform draw in [0, 1)."""
    cumulative = np.cumsum(probabilities)
    return grid_spans()[np.searchsorted(cumulative, draws * cumulative[-1], side="right")]


def _three_pieces(source: np.ndarray, target: np.ndarray, lengths: np.ndarray, clips: int) -> np.ndarray:
    """Resample the ranges `source` (B, 3, 2) to lie before, in and after `target` (B, 2)."""
    position = np.arange(clips)
    piece = (position >= target[:, :1]).astype(int) + (position >= target[:, 1:])
    edges = np.column_stack([np.zeros_like(lengths), target, lengths])
    pieces = np.stack([source[..., 0], source[..., 1] - source[..., 0], edges[:, :3], np.diff(edges)])
    first, count, start, size = pieces.reshape(4, -1).take(piece + 3 * np.arange(len(edges))[:, None], axis=1)
    return first + nearest_clip(position - start, count, size)


def is_warpable(videos: TimeMap) -> np.ndarray:
    """A moment that fills its video leaves no footage to put around it."""
    return np.diff(videos.moment)[:, 0] < videos.lengths


def _warped_clips(videos: TimeMap, spans: np.ndarray) -> np.ndarray:
    """The clip to play at each time (B, T), so that the moment lands on `spans`."""
    lengths, (start, stop) = videos.lengths, videos.moment.T
    target = snap(spans, lengths)
    source = np.stack([np.zeros_like(start), start, start, stop, stop, lengths], axis=1).reshape(-1, 3, 2)

    # With footage on one side only, share it out between both sides of the new span.
    one_sided = (start == 0) | (stop == lengths)
    first, last = np.where(start == 0, stop, 0), np.where(start == 0, lengths, start)
    before, after = target[:, 0], lengths - target[:, 1]
    cut = first + (last - first) * before // np.maximum(before + after, 1)
    source[one_sided, 0] = np.column_stack([first, np.maximum(cut, first + 1)])[one_sided]
    source[one_sided, 2] = np.column_stack([np.minimum(cut, last - 1), last])[one_sided]
    return _three_pieces(source, target, lengths, videos.rows.shape[1])


def warp(videos: TimeMap, spans: np.ndarray) -> TimeMap:
    """Cut at the annotated times and resample the three pieces, so that the moment lands on `spans`.

    The pieces play at different speeds, which marks the moment. A video stays as it is if the warp would
    lose or break another of its windows.
    """
    clips = _warped_clips(videos, spans)
    is_safe = videos.windows.shape[1] == 1 or videos.keeps_windows(clips)
    return videos.rearranged(clips).where(is_warpable(videos) & is_safe, videos)


def warp_targets(videos: TimeMap, probabilities: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """A span for each video to be warped to. One that would lose or break a window is drawn again."""
    spans = sample_spans(probabilities, draws)
    unsure = np.flatnonzero(np.isfinite(videos.windows[:, 1:]).any(axis=(1, 2)))
    for again in uniforms(draws, MAX_REDRAWS).T:
        if not len(unsure):
            break
        unsure = unsure[~videos[unsure].keeps_windows(_warped_clips(videos[unsure], spans[unsure]))]
        spans[unsure] = sample_spans(probabilities, again[unsure])
    return spans


def relabel(videos: TimeMap, spans: np.ndarray) -> TimeMap:
    """Cut at the generated times, as the paper's text reads: the footage stays and only the label moves."""
    return replace(warp(videos, spans), rows=videos.rows)


def free_delays(videos: TimeMap, keep_whole: np.ndarray) -> np.ndarray:
    """Whether rotating by 0, 1, ... clips cuts no window: (B, T). With `keep_whole`, only 0 is free."""
    delay, lengths = np.arange(videos.rows.shape[1]), videos.lengths[:, None]
    possible = delay < np.where(keep_whole[:, None], 1, lengths)
    return possible & ~cuts_through(videos.windows * lengths[..., None], lengths - delay)


def relocate(
    videos: TimeMap, probabilities: np.ndarray, keep_whole: np.ndarray, draws: np.ndarray
) -> TimeMap:
    """Rotate each video in time, so that its moment lands on a likely span of its own length.

    Every clip plays once, at its own speed. A rotation is as likely as the spans that its windows land on.
    """
    clip, lengths = np.arange(videos.rows.shape[1]), videos.lengths[:, None]
    edges = videos.windows * lengths[..., None]
    video, window = np.nonzero(~np.isnan(edges[..., 0]))
    landings = around_ring(edges[video, window, None], clip[:, None], lengths[video, None])  # (windows, T, 2)
    start, stop = snap(landings, np.array(GRID_STEPS)).transpose(2, 0, 1)
    cell = start * GRID_STEPS - start * (start + 1) // 2 + stop - 1  # its place in `grid_spans()`
    weights = np.add.reduceat(probabilities[cell] + DENSITY_FLOOR, np.flatnonzero(window == 0))
    delay = pick(weights * free_delays(videos, keep_whole), draws)[:, None]

    # A mark on the cut goes with the window that starts there, if there is one.
    opens_window = (np.abs(edges[..., 0] + delay - lengths) < ROUNDING_CLIPS).any(axis=1, keepdims=True)
    marks = videos.marks * lengths + delay
    marks -= lengths * (marks > lengths + np.where(opens_window, -ROUNDING_CLIPS, ROUNDING_CLIPS))
    return replace(
        videos,
        rows=videos.rows_at((clip - delay) % lengths, videos.lengths),
        windows=around_ring(edges, delay[..., None], lengths[..., None]),
        marks=(marks / lengths).clip(0, 1),
    )
