"""Knowing a kind of feature again. A model answers from any rows of the right width, however wrongly."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import h5py
import numpy as np

from vmrlib.data.feature_files import GENERATED_FORMAT, FeatureFiles, Parts, generated_notes
from vmrlib.data.features import Centred, FeatureSource, StoredFeatures
from vmrlib.data.row_rate import Rate
from vmrlib.errors import VmrlibError

SAMPLE_SIZE = 128  # videos or queries, evenly spaced among the sorted ids
# Footage of another sort moves every figure a little, so a mismatch must be both large and beyond chance.
SCALE_FACTOR, SCALE_DEVIATIONS = 1.5, 3
MIN_LIKENESS_SHARE, MIN_CORRELATION, STANDARD_ERRORS = 1 / 3, 0.3, 6
KEPT_ERRORS = 3  # of a correlation between unrelated patterns
STRONG_LIKENESS = 0.5
COPY_SHARE = 0.01  # arrays whose figures differ by less are one array, rounded twice
MIN_SAMPLE = 5  # fewer say nothing of how much videos differ


@dataclass(frozen=True)
class Pattern:
    """A figure for each channel, which is much the same from video to video until the extractor changes."""

    mean: list[float]  # of the videos' figures, each centred and made of unit length
    likeness: float  # a video's mean correlation with the others
    deviation: float  # of that, among videos

    @classmethod
    def of(cls, figures: np.ndarray) -> Self:
        """From (videos, channels)."""
        centred = figures - figures.mean(axis=1, keepdims=True)
        unit = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-30)
        likeness = (unit * (unit.sum(axis=0) - unit)).sum(axis=1) / max(len(unit) - 1, 1)
        return cls(unit.mean(axis=0).round(5).tolist(), float(likeness.mean()), float(likeness.std()))

    def is_kept_in(self, given: Self) -> bool:
        own, other = np.array(self.mean), np.array(given.mean)
        chance = np.linalg.norm(own) * np.linalg.norm(other) / np.sqrt(len(own))
        return bool(own @ other > KEPT_ERRORS * chance)

    def is_lost_in(self, given: Self, counts: tuple[int, int]) -> bool:
        own, other = np.array(self.mean), np.array(given.mean)
        likeness, lengths = own @ other, np.linalg.norm(own) * np.linalg.norm(other)
        chance = np.linalg.norm(own) / np.sqrt(len(own))  # with few channels, any two videos may be unlike
        error = max(self.deviation, chance) * np.sqrt(1 / counts[0] + 1 / counts[1])
        return bool(
            likeness < MIN_LIKENESS_SHARE * self.likeness
            and likeness < MIN_CORRELATION * lengths
            and likeness < self.likeness - STANDARD_ERRORS * error
        )


@dataclass(frozen=True)
class Kind:
    """One extractor's features, before any joining or centring. Format 1 knew only a name and a width."""

    name: str
    width: int
    count: int = 0  # the distinct arrays that were measured; those of all zeros are not
    rate: Rate | None = None
    log_scale: tuple[float, float] = (0, 0)  # of an array's root mean square: the median and the deviation
    patterns: tuple[Pattern, ...] = ()
    is_still: bool = False  # every array is one row repeated, which centring turns to zeros

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        rate = Rate(**saved["rate"]) if saved.get("rate") else None
        patterns = tuple(Pattern(**pattern) for pattern in saved.get("patterns", ()))
        if any(np.array(pattern.mean, float).shape != (saved["width"],) for pattern in patterns):
            raise ValueError("a pattern is not as wide as its kind")
        return cls(**{**saved, "rate": rate, "patterns": patterns})

    def differences(self, given: Self, check_lengths: bool) -> list[str]:
        """The clear signs that `given`, which is as wide, is another kind."""
        if not (self.count and given.count):
            return []
        found = []
        if check_lengths and self.rate and given.rate and not self.rate.admits(given.rate):
            found.append(f"it has {given.rate}, not {self.rate}")
        (own, deviation), other = self.log_scale, given.log_scale[0]
        if abs(other - own) > np.log(SCALE_FACTOR) + SCALE_DEVIATIONS * (deviation + 1 / self.count):
            found.append(f"its values are {np.exp(other - own):.3g} times as large")
        if given.is_still and not self.is_still:
            found.append("its rows never change within a video")
        pairs = list(zip(self.patterns, given.patterns, strict=True))
        lost = [ours.likeness for ours, theirs in pairs if ours.is_lost_in(theirs, (self.count, given.count))]
        # A weak pattern may be the scenery's, as the level of standardised features is: no other may survive.
        is_kept = any(ours.is_kept_in(theirs) for ours, theirs in pairs)
        if lost and self.count >= MIN_SAMPLE and (max(lost) > STRONG_LIKENESS or not is_kept):
            found.append("its channels follow another pattern, as another extractor's would")
        return found


def describe(source: FeatureSource, duration_s: Mapping[str, float | None]) -> list[Kind]:
    """Each kind that `source` joins, from the videos in `duration_s`. A query's duration is None."""
    if isinstance(source, Centred):
        return describe(source.source, duration_s)
    names = sorted(duration_s)[:: -(-len(duration_s) // SAMPLE_SIZE)]
    seconds = [duration_s[name] for name in names]
    if not isinstance(source, StoredFeatures):
        return [_measured(type(source).__name__, map(source.load(names).__getitem__, names), seconds)]
    kinds = []
    for files, keys in zip(source.kinds, source.check(names), strict=True):
        # Edited videos are known by what they were cut from, unless that is a join within a join.
        recorded = _recorded(files)
        if recorded and (len(source.kinds) == 1 if recorded[1:] else recorded[0].count):
            kinds += recorded
        else:
            kind = _measured(files.path.name, files.arrays(keys.values()), seconds)
            kinds.append(kind if recorded is None else replace(kind, rate=None))  # editing changes the rate
    return kinds


def record_kinds(file: h5py.File, kinds: Sequence[Kind]) -> None:
    """Note in a generated file what its rows were cut from. `describe` then gives these kinds for it."""
    file.attrs["vmrlib_format"] = GENERATED_FORMAT
    file.attrs["widths"] = [kind.width for kind in kinds]
    file.attrs["kinds"] = json.dumps(list(map(asdict, kinds)))


def mismatch(known: Sequence[Kind], given: Sequence[Kind], *, lengths: bool, values: bool = True) -> str:
    """How `given` clearly differs from `known`, or nothing. Without `values`, by widths and names alone."""
    (widths, names), (given_widths, given_names) = (
        ([kind.width for kind in kinds], [kind.name for kind in kinds]) for kinds in (known, given)
    )
    # Each kind is scaled before it is joined, so the same channels split another way are other features.
    if widths != given_widths:
        return f"the kinds should be {widths} wide, in order, not {given_widths}"
    order = f"the kinds should be {' '.join(names)}, in that order"
    if names != given_names and sorted(names) == sorted(given_names):
        return order  # RGB and flow are often equally wide
    faults = [
        f"{other.name} is unlike {kind.name}: {', and '.join(found)}"
        for kind, other in zip(known, given, strict=True)
        if values and (found := kind.differences(other, lengths))
    ]
    return "; ".join([*faults, order] if faults and known[1:] else faults)


def check_parts(parts: Parts, duration_s: Mapping[str, float | None], check_lengths: bool) -> None:
    """Raise VmrlibError unless files that are read as one kind, such as one for each split, are alike."""
    first, *others = (
        describe(StoredFeatures((part,)), {name: duration_s[name] for name in part.find(list(duration_s))[0]})
        for part in parts.parts
    )
    # Other files' lengths have been checked together already.
    check_lengths = check_lengths and bool(generated_notes(parts))
    for part, kinds in zip(parts.parts[1:], others, strict=True):
        if fault := mismatch(first, kinds, lengths=check_lengths):
            raise VmrlibError(
                f"{part.path} does not hold the features that {parts.parts[0].path} does: {fault}."
            )


def _recorded(files: FeatureFiles) -> list[Kind] | None:
    if "kinds" not in (noted := generated_notes(files)):
        return [Kind("", int(width)) for width in noted["widths"]] if noted else None
    try:
        return list(map(Kind.from_json, json.loads(noted["kinds"])))
    except ValueError, LookupError, TypeError, AttributeError:
        raise VmrlibError(f"{files.path}: its attribute `kinds` is damaged. Generate it again.") from None


def _measured(name: str, arrays: Iterable[np.ndarray], duration_s: Sequence[float | None]) -> Kind:
    counts, scales, figures = [], [], []
    for rows in arrays:
        counts.append(len(rows))
        if len(rows := rows[rows.any(axis=1)].astype(float)):  # silence says nothing of the extractor
            level = rows.mean(axis=0)
            change = rows - level
            spread = np.sqrt((change**2).mean(axis=0))
            steps = change / np.where(spread > 0, spread, 1)
            # Each channel's level, its change within the video, and its correlation with its neighbour.
            figures.append([level, spread, (steps * np.roll(steps, 1, axis=1)).mean(axis=0)])
            scales.append(np.log((level**2 + spread**2).mean()) / 2)
    if not figures:
        return Kind(name, rows.shape[1])
    by_pattern = np.array(figures).swapaxes(0, 1)
    # One sentence asked of many videos is one piece of evidence, and not many.
    products = by_pattern @ by_pattern.mT
    sizes = np.einsum("pii->pi", products)
    sums = sizes[:, None] + sizes[:, :, None]
    is_copy = np.tril((sums - 2 * products <= COPY_SHARE**2 * sums).all(axis=0), -1).any(axis=1)
    patterns, count = tuple(map(Pattern.of, by_pattern[:, ~is_copy])), int((~is_copy).sum())
    is_unclear = None in duration_s and max(counts) == 1 and count < MIN_SAMPLE  # one word, or pooled?
    rate = None if is_unclear else Rate.of(counts, duration_s)
    scale, is_still = (float(np.median(scales)), float(np.std(scales))), not by_pattern[1].any()
    return Kind(name, rows.shape[1], count, rate, scale, patterns, is_still and max(counts) > 1)
