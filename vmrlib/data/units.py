"""Predicted times that are not in seconds: converting them, and noticing when nobody said so."""

import math
from typing import NoReturn

import numpy as np

from vmrlib.data.annotations import Annotations
from vmrlib.errors import VmrlibError
from vmrlib.spans import iou

UNITS = ("seconds", "percent", "fraction", "frames")
MISFIT_SHARE = 0.25  # of a file's answers; models do overshoot, but far less often than this
IOU_TOLERANCE = 0.05  # a file's own IoU may be rounded, or worked out from rounded times
PLAIN_GAIN = 0.12  # in mean IoU, from reading the same numbers in another unit
_GUESSES: list[tuple[str, float | None]] = [("seconds", None), ("percent", None), ("fraction", None)]
_GUESSES += [("frames", fps) for fps in (0.25, 0.5, 2, 3, 4, 8, 16, 24, 25, 30, 1000)]


def seconds_per_unit(unit: str | None, fps: float | None, duration_s: np.ndarray) -> np.ndarray:
    """What each query's times are multiplied by to give seconds: (n,)."""
    if unit not in (None, *UNITS):
        raise VmrlibError(f"unknown unit {unit!r}; choose from {', '.join(UNITS)}")
    if (unit == "frames") != (fps is not None):
        raise VmrlibError(
            "--unit frames and --fps N go together: N is how many frames the model saw a second"
        )
    if fps is not None and not 0 < fps < math.inf:
        raise VmrlibError(f"--fps must be above zero, not {fps:g}")
    if unit in ("percent", "fraction"):
        return duration_s / (100 if unit == "percent" else 1)
    return np.full(len(duration_s), 1 / (fps or 1))


def misfits(spans_s: np.ndarray, duration_s: np.ndarray) -> dict[str, np.ndarray]:
    """Masks of the spans (n, 2) that look like another unit's, by what is wrong with them."""
    end_s = spans_s[:, 1]
    return {
        "end long after their video": end_s > 1.25 * duration_s + 1,
        "end within the video's first second": (end_s > 0) & (end_s <= 1) & (duration_s > 10),
    }


def check_unit(
    name: str, spans: np.ndarray, truth: Annotations, own_iou: np.ndarray, unit: str | None, fps: float | None
) -> None:
    """Refuse first spans (n, 2) that are plainly not in the unit given. `own_iou` is the file's, or NaN."""
    given = spans[:, 1] > spans[:, 0]
    if (lost := (own_iou[~given] > 0).sum()) > max(1, MISFIT_SHARE * len(spans)):
        raise VmrlibError(
            f"{name}: {lost} answers have an IoU above zero in the file, but no span that can be read; "
            "give the spans as pred_start and pred_end"
        )
    spans, truth, own_iou = spans[given], truth[given], own_iou[given]
    if not len(spans):
        return

    def in_seconds(unit: str | None, fps: float | None) -> np.ndarray:
        return spans * seconds_per_unit(unit, fps, truth.duration_s)[:, None]

    def overlap(unit: str | None, fps: float | None) -> np.ndarray:
        return iou(in_seconds(unit, fps)[:, None], truth.windows_s).max(axis=1)

    def refuse(reason: str, guess: tuple[str, float | None] | None = None) -> NoReturn:
        flag = f"--unit {guess[0]}" + (f" --fps {guess[1]:g}" if guess[1] else "") if guess else ""
        raise VmrlibError(
            f"{name}: {reason}, so the times do not seem to be in {unit or 'seconds'}; give --unit percent, "
            "--unit fraction, --unit frames --fps N or --unit seconds"
            + (f" ({flag} fits best)" if flag else "")
        )

    overlaps, as_given = {guess: overlap(*guess) for guess in _GUESSES}, overlap(unit, fps)
    own_iou = own_iou / 100 if (own_iou > 1.5).any() else own_iou
    known = (own_iou > 0) | (own_iou == 0) & (as_given > 0)

    def differing(values: np.ndarray) -> float:
        return (abs(values - own_iou)[known] > IOU_TOLERANCE).sum() / max(1, known.sum())

    if (share := differing(as_given)) > MISFIT_SHARE:
        closest = min(overlaps, key=lambda guess: differing(overlaps[guess]))
        if differing(overlaps[closest]) <= MISFIT_SHARE:
            refuse(f"{share:.0%} of the file's own IoUs differ from ours", closest)
        raise VmrlibError(
            f"{name}: {share:.0%} of the file's own IoUs differ from ours in any usual unit; check --unit "
            "and the annotations, or remove that field if it means something else"
        )

    # A unit that the user has named is doubted only if most of the file is against it.
    best = max(overlaps, key=lambda guess: overlaps[guess].mean())
    gain = overlaps[best] - as_given
    plain = len(gain) > 3 and gain.mean() > max(PLAIN_GAIN, 3 * gain.std(ddof=1) / math.sqrt(len(gain)))
    usual = misfits(truth.windows_s[:, 0], truth.duration_s)
    for fault, mask in misfits(in_seconds(unit, fps), truth.duration_s).items():
        count = int((mask & ~usual[fault]).sum())
        if count > len(spans) * (2 / 3 if unit == "seconds" else MISFIT_SHARE) and count >= min(
            2, len(spans)
        ):
            refuse(f"{count} of {len(spans)} answers {fault}", best if plain else None)
    if plain and not unit:
        refuse(
            f"mIoU is {100 * as_given.mean():.1f}, and {100 * overlaps[best].mean():.1f} in another unit",
            best,
        )
