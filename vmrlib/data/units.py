"""Predicted times that are not in seconds: converting them, and noticing when nobody said so."""

import math

import numpy as np

from vmrlib.errors import VmrlibError

UNITS = ("seconds", "percent", "fraction", "frames")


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
