"""Comparisons drawn from the tables that other notebooks saved, and the rule that judges them.

Evidence is a frame with a row for each comparison: our value, its interval, and the published value.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vmrlib.report.outputs import read_manifest, read_table

COLUMNS = ["value", "low", "high", "published"]
VERDICTS = SUPPORTED, NOT_SUPPORTED, INCONCLUSIVE, NEEDS_REAL = (
    "supported",
    "not supported",
    "inconclusive",
    "needs real features",
)
# The header rows and index columns of each table's CSV file.
_SHAPES = {
    "blind_baselines": (1, 3),
    "model_bias_check": (1, 2),
    "redis_bias_ratios": (2, 3),
    "redis_readings": (2, 2),
    "kong_table1": (2, 3),
    "kong_table2": (2, 2),
    "kong_table3": (2, 3),
    "kong_fig5": (2, 1),
    "ren_table1": (2, 3),
    "ren_table2": (2, 2),
    "ren_table3": (2, 2),
    "ren_table4": (2, 3),
    "ren_fig3": (2, 2),
    "ren_lengths": (2, 3),
    "ren_domains": (1, 1),
    "methods_by_structure": (2, 2),
}


class NotSaved(Exception):
    """The notebook that writes a table has not been run under this profile."""


class Tables:
    """One folder's tables. `used` holds the manifest entries of those that have been asked for."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._manifest = folder, read_manifest(folder)
        self.used: dict[str, dict[str, Any]] = {}

    def __getitem__(self, name: str) -> pd.DataFrame:
        if f"{name}.csv" not in self._manifest.get(name, {}).get("files", ()):
            raise NotSaved(name)
        self.used[name] = self._manifest[name]
        return read_table(self.folder / f"{name}.csv", *_SHAPES[name])


def rows(frame: pd.DataFrame, level: str, *labels: Any) -> pd.DataFrame:
    """The rows with one of these labels, less that level. Unlike `xs`, it can find none."""
    return frame[frame.index.get_level_values(level).isin(labels)].droplevel(level)


def estimates(cells: pd.DataFrame, column: Any, published: Any = np.nan) -> pd.DataFrame:
    """A column, with the `low` and `high` beside it. A value with none is taken as exact."""
    if isinstance(column, tuple):
        cells, column = cells.get(column[0], cells[[]]), column[1]
    value = cells.get(column, pd.Series(np.nan, cells.index))
    low, high = cells.get("low", value), cells.get("high", value)
    return pd.DataFrame(dict(zip(COLUMNS, (value, low, high, published), strict=True))).dropna(subset="value")


def minus(a: pd.DataFrame, b: pd.DataFrame) -> pd.DataFrame:
    """Row by row, with errors added as if independent. Scores on the same videos make that cautious."""
    a, b = a.align(b, join="inner", axis=0)
    value = a["value"] - b["value"]
    below = np.hypot(a["value"] - a["low"], b["high"] - b["value"])
    above = np.hypot(a["high"] - a["value"], b["value"] - b["low"])
    return (a - b).assign(low=value - below, high=value + above)


def negated(evidence: pd.DataFrame) -> pd.DataFrame:
    return (-evidence).assign(low=-evidence["high"], high=-evidence["low"])


def votes(evidence: pd.DataFrame) -> tuple[int, int]:
    """How many intervals lie wholly above zero, as the claim says they should, and how many wholly below."""
    return int((evidence["low"] > 0).sum()), int((evidence["high"] < 0).sum())


def verdict(evidence: pd.DataFrame) -> str:
    agree, disagree = votes(evidence)
    if agree > len(evidence) / 2 and not disagree:
        return SUPPORTED
    return NOT_SUPPORTED if disagree >= max(agree, 1) else INCONCLUSIVE
