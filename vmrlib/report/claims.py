"""The rule that judges a claim, and arithmetic on its evidence.

Evidence is an estimate for each comparison that the claim covers, above zero if the claim is true.
It may have a `published` column, with the same comparison in the paper.
"""

from typing import Any

import numpy as np
import pandas as pd

VERDICTS = SUPPORTED, NOT_SUPPORTED, INCONCLUSIVE, NEEDS_REAL = (
    "supported",
    "not supported",
    "inconclusive",
    "needs real features",
)
BIAS_ERROR = 1.0  # bias has no sampling interval; the choice of grid moves it by up to about this


def give_or_take(values: pd.Series, error: float = 0, published: Any = np.nan) -> pd.DataFrame:
    """Values that have no sampling interval, as evidence."""
    cells = {"value": values, "low": values - error, "high": values + error}
    return pd.DataFrame(cells).assign(published=published)


def minus(a: pd.DataFrame, b: pd.DataFrame) -> pd.DataFrame:
    """Row by row, with errors added as if independent. Scores on the same videos make that cautious."""
    a, b = _evidence(a).align(_evidence(b), join="inner", axis=0)
    value = a["value"] - b["value"]
    below = np.hypot(a["value"] - a["low"], b["high"] - b["value"])
    above = np.hypot(a["high"] - a["value"], b["value"] - b["low"])
    return (a - b).assign(low=value - below, high=value + above)


def negated(gains: pd.DataFrame) -> pd.DataFrame:
    """The same comparisons, the other way round."""
    return (-gains).assign(low=-gains["high"], high=-gains["low"], **gains.filter(["seed sd"]))


def signed(evidence: pd.DataFrame, change_in_bias: pd.Series) -> pd.DataFrame:
    """Each comparison, turned round where bias went the other way, and left out where it hardly changed."""
    change = change_in_bias.reindex(evidence.index)
    return pd.concat([evidence[change > BIAS_ERROR], negated(evidence[change < -BIAS_ERROR])])


def _evidence(estimates: pd.DataFrame) -> pd.DataFrame:
    cells = estimates[["low", "high"]].assign(published=estimates.get("published", np.nan))
    cells.insert(0, "value", estimates.iloc[:, 0])
    return cells.dropna(subset="value")


def votes(evidence: pd.DataFrame) -> tuple[int, int]:
    """How many intervals lie wholly above zero, as the claim says they should, and how many wholly below."""
    return int((evidence["low"] > 0).sum()), int((evidence["high"] < 0).sum())


def verdict(evidence: pd.DataFrame) -> str:
    agree, disagree = votes(evidence)
    if agree > len(evidence) / 2 and not disagree:
        return SUPPORTED
    return NOT_SUPPORTED if disagree >= max(agree, 1) else INCONCLUSIVE


def judge(estimates: pd.DataFrame, can_tell: bool = True) -> dict[str, Any]:
    """The verdict and its votes. Our value, its bounds and the published one are means over comparisons."""
    evidence = _evidence(estimates)
    counted = evidence if can_tell else evidence[:0]
    return {
        "verdict": verdict(counted) if can_tell else NEEDS_REAL,
        "published": evidence["published"].mean(),
        **counted[["value", "low", "high"]].mean().rename({"value": "ours"}),
        **dict(zip(("for", "against"), votes(counted), strict=True)),
        "of": len(counted),
    }
