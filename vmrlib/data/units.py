"""Predicted times that are not in seconds: converting them, and noticing when nobody said so."""

import math

import numpy as np

from vmrlib.data.annotations import Annotations
from vmrlib.errors import VmrlibError
from vmrlib.spans import iou

UNITS = ("seconds", "percent", "fraction", "frames")
MISFIT_SHARE = 0.25  # of a file's answers; models do overshoot, but far less often than this
IOU_TOLERANCE = 0.05  # a file's own IoU may be rounded, or worked out from rounded times
PLAIN_GAIN = 0.12  # in mean IoU, from reading the same numbers in another unit

type Unit = tuple[str | None, float | None]  # its name, and the frames a second
_GUESSES: list[Unit] = [("seconds", None), ("percent", None), ("fraction", None)]
_GUESSES += [("frames", fps) for fps in (0.25, 0.5, 2, 3, 4, 8, 16, 24, 25, 30, 1000)]


def seconds_per_unit(unit: str | None, fps: float | None, duration_s: np.ndarray) -> np.ndarray:
    """What each query's times are multiplied by to give seconds: (n,)."""
    if unit not in (None, *UNITS):
        raise VmrlibError(f"unknown unit {unit!r}; choose from {', '.join(UNITS)}")
    if (unit == "frames") != (fps is not None):
        raise VmrlibError("--unit frames and --fps N go together: the model saw N frames a second")
    if fps is not None and not 0 < fps < math.inf:
        raise VmrlibError(f"--fps must be above zero, not {fps:g}")
    if unit in ("percent", "fraction"):
        return duration_s / (100 if unit == "percent" else 1)
    return np.full(len(duration_s), 1 / (fps or 1))


def _misfits(end_s: np.ndarray, duration_s: np.ndarray) -> dict[str, np.ndarray]:
    """Masks of the ends that look like another unit's, by what is wrong with them."""
    return {
        "end long after their video": end_s > 1.25 * duration_s + 1,
        "end within the video's first second": (end_s > 0) & (end_s <= 1) & (duration_s > 10),
    }


def unit_problem(spans: np.ndarray, truth: Annotations, own_iou: np.ndarray, given: Unit) -> str | None:
    """Why first spans (n, 2) are plainly not in the unit given. `own_iou` is the file's, or NaN."""
    usable = spans[:, 1] > spans[:, 0]
    if (lost := (own_iou[~usable] > 0).sum()) > max(1, MISFIT_SHARE * len(spans)):
        return f"{lost} answers have an IoU above zero in the file, but no span; give pred_start and pred_end"
    spans, truth, own_iou = spans[usable], truth[usable], own_iou[usable]
    if not (count := len(spans)):
        return None

    def wrong(reason: str, best: Unit | None) -> str:
        flag = f" (--unit {best[0]}{f' --fps {best[1]:g}' if best[1] else ''} fits best)" if best else ""
        flags = "--unit percent, --unit fraction, --unit frames --fps N or --unit seconds"
        return f"{reason}, so the times do not seem to be in {given[0] or 'seconds'}; give {flags}{flag}"

    # Row 0 is the unit given. A query's few windows are scored apart from the padding after them.
    units = [given, *_GUESSES]
    spans_s = spans * np.array([seconds_per_unit(*unit, truth.duration_s) for unit in units])[..., None]
    query, window = np.nonzero(~np.isnan(truth.windows_s[..., 0]))
    overlap = np.zeros((len(units), count))
    for row, values in zip(overlap, iou(spans_s[:, query], truth.windows_s[query, window]), strict=True):
        np.maximum.at(row, query, values)

    own_iou = own_iou / 100 if (own_iou > 1.5).any() else own_iou
    known = (own_iou > 0) | (own_iou == 0) & (overlap[0] > 0)
    differing = (abs(overlap - own_iou)[:, known] > IOU_TOLERANCE).sum(axis=1) / max(1, known.sum())
    if differing[0] > MISFIT_SHARE:
        reason = f"{differing[0]:.0%} of the file's own IoUs differ from ours"
        if differing.min() <= MISFIT_SHARE:
            return wrong(reason, units[differing.argmin()])
        return f"{reason} in any usual unit; check --unit and the annotations, or remove that field"

    best = int(overlap.mean(axis=1).argmax())
    gain = overlap[best] - overlap[0]
    plain = count > 3 and gain.mean() > max(PLAIN_GAIN, 3 * gain.std(ddof=1) / math.sqrt(count))
    usual = _misfits(truth.windows_s[:, 0, 1], truth.duration_s)
    share = 2 / 3 if given[0] == "seconds" else MISFIT_SHARE  # the user's word takes more to overturn
    for fault, mask in _misfits(spans_s[0, :, 1], truth.duration_s).items():
        if (found := (mask & ~usual[fault]).sum()) > share * count and found >= min(2, count):
            return wrong(f"{found} of {count} answers {fault}", units[best] if plain else None)
    if plain and not given[0]:
        means = 100 * overlap.mean(axis=1)
        return wrong(f"mIoU is {means[0]:.1f}, and {means[best]:.1f} in another unit", units[best])
    return None
