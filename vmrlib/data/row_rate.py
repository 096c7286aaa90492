"""Whether features' lengths fit their videos' durations. One that is cut short would shift every moment."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from vmrlib.data.parsing import listed

# Extractors round, and drop the last part of a window, so short videos stray furthest from the rate.
SLACK_ROWS, SLACK_S, SLACK_SHARE = 2, 2.0, 0.1
_MIN_PADDED_VIDEOS = 5
_FRAME_RATES_HZ = np.array([10, 12, 15, 20, 24, 25, 30, 50, 60])
_FRAME_RATIO_RANGE = (0.15, 2.6)  # of the usual frame rate
RATE_FACTOR = 1.25  # 25 against 30 frames a second is still one rate


@dataclass(frozen=True)
class Rate:
    """How a collection's rows relate to time. Queries have no time, so they are either pooled or not."""

    rows: int  # these two are of the video with the median rate
    duration_s: float | None
    is_fixed: bool  # every array has that many rows
    least_hz: float = 0
    most_hz: float = 0

    @classmethod
    def of(cls, counts: Sequence[int], duration_s: Sequence[float | None]) -> Self:
        if None in duration_s:
            return cls(max(counts), None, max(counts) == 1)
        rows, seconds = np.array(counts), np.array(duration_s, float)
        at = np.argsort(rows / seconds)[len(rows) // 2]
        # A row more or less is rounding, which would make much of a short video's rate.
        least_hz = float(min(rows[at] / seconds[at], *(rows + 1) / seconds))
        most_hz = float(max(rows[at] / seconds[at], *(rows - 1) / seconds))
        return cls(counts[at], float(seconds[at]), len(set(counts)) == 1, least_hz, most_hz)

    @property
    def _ignores_time(self) -> bool:
        return self.is_fixed and self.most_hz > RATE_FACTOR * self.least_hz

    def admits(self, other: Self) -> bool:
        """Whether the same extractor, at the same settings, could have given both."""
        if self.duration_s is None or other.duration_s is None:
            return self.is_fixed == other.is_fixed
        if self._ignores_time:
            return other.rows == self.rows
        # The rows that are lost at a video's end weigh differently in a video of another length.
        slack = 1 + (SLACK_ROWS + SLACK_S * self.least_hz) * abs(other.duration_s / self.duration_s - 1)
        least, most = self.least_hz * other.duration_s, self.most_hz * other.duration_s
        fits = least / RATE_FACTOR - slack <= other.rows <= most * RATE_FACTOR + slack
        return fits or (self.is_fixed and other.rows == self.rows)

    def __str__(self) -> str:
        if self.duration_s is None:
            return "one row a query" if self.is_fixed else "a row for each word"
        rule = f"{self.rows / self.duration_s:.3g} rows a second"
        return f"{self.rows} rows a video" if self._ignores_time else rule


def row_rate(names: Sequence[str], rows: np.ndarray, duration_s: np.ndarray) -> tuple[str, list[str]]:
    """How rows relate to time, in words, and a fault that lists the videos which break that rule."""
    rate_hz = float(np.quantile(rows / duration_s, 0.5, method="higher"))
    expected = rate_hz * duration_s
    rule = f"{rate_hz:.3g} rows a second"
    slack = SLACK_ROWS + SLACK_S * rate_hz
    odd = np.abs(rows - expected) > slack + SLACK_SHARE * expected
    usual_rows = np.bincount(rows).argmax()
    if (rows != usual_rows).sum() < odd.sum():
        rule, odd = f"{usual_rows} rows a video", rows != usual_rows
    elif odd.sum() >= max(10, 0.02 * len(rows)) and _follow_frame_rates(rows[odd], expected[odd]):
        rule += ", varying as frame rates do"
        least, most = np.outer(_FRAME_RATIO_RANGE, expected)
        odd = (rows < least - slack) | (rows > most + slack)
    if not odd.any():
        return rule, []
    cases = [f"{names[i]!r} has {rows[i]} rows for {duration_s[i]:g} s" for i in np.flatnonzero(odd).tolist()]
    return rule, [
        f"{len(cases)} of {len(rows)} lengths do not fit {rule}: {listed(cases)} (cut short, or wrong "
        "durations? If these rows do span their videos evenly, turn off check_lengths)"
    ]


def padding_faults(counts: np.ndarray, zeros: np.ndarray, duration_s: np.ndarray) -> list[str]:
    """Videos padded to one count pass for resampled ones, until the zeros are seen to follow the duration."""
    filled, duration_s = (counts - zeros)[zeros > 0], duration_s[zeros > 0]
    if len(filled) < _MIN_PADDED_VIDEOS or not np.ptp(filled) or not np.ptp(duration_s):
        return []
    expected = np.median(filled / duration_s) * duration_s
    fits = np.abs(filled - expected) <= SLACK_ROWS + SLACK_SHARE * expected
    if fits.mean() < 0.8 or np.corrcoef(filled, duration_s)[0, 1] < 0.8:
        return []
    return [f"{len(filled)} videos end in zero padding, which would shift every moment: drop those rows"]


def _follow_frame_rates(rows: np.ndarray, expected: np.ndarray) -> bool:
    """C3D and I3D often give a row every 16 frames, at whatever rate each video was filmed."""
    for usual_hz in 24, 25, 30:
        options = np.outer(expected, _FRAME_RATES_HZ / usual_hz)
        if (np.abs(rows[:, None] - options) <= SLACK_ROWS + 0.02 * options).any(axis=1).mean() >= 0.9:
            return True
    return False
