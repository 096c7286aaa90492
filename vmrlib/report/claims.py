"""Each empirical claim of the two papers, as differences that are above zero if it is true."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from vmrlib.report.evidence import (
    COLUMNS,
    NEEDS_REAL,
    VERDICTS,
    NotSaved,
    Tables,
    estimates,
    minus,
    negated,
    rows,
    verdict,
    votes,
)
from vmrlib.report.outputs import LABELS
from vmrlib.report.scores import BLIND, HEADLINE

KONG, REN = "Kong et al.", "Ren et al."
BIAS_ERROR = 1.0  # bias has no sampling interval; the choice of grid moves it by up to about this
_SOURCES = {"Charades-CD": "Charades-STA", "ActivityNet-CD": "ActivityNet"}


class Claim(NamedTuple):
    paper: str
    text: str
    shown_in: str  # the paper's own evidence
    measure: str  # in points of R1@0.5, unless it says otherwise
    evidence: Callable[[Tables], pd.DataFrame]
    # "real" is for a claim about a score itself, which simulated features cannot speak to.
    features: Literal["none", "any", "real"] = "any"


def _blind(tables: Tables, method: str, resplit: bool = False) -> pd.DataFrame:
    """A blind baseline on each main test split, of the resplit data sets or of the others."""
    scores = rows(tables["blind_baselines"], "method", method).groupby("data set", sort=False).head(1)
    is_resplit = scores.index.get_level_values("split") == "test_ood"
    return estimates(scores[is_resplit == resplit].droplevel("split"), HEADLINE)


def _guesser(tables: Tables, name: str, column: str = HEADLINE) -> pd.DataFrame:
    return estimates(rows(tables["model_bias_check"], "guesser", name), column)


def _over_chance(tables: Tables, method: str = "text", resplit: bool = True) -> pd.DataFrame:
    return minus(_blind(tables, method, resplit), _guesser(tables, "random pick, all"))


def _words_over_position(tables: Tables) -> pd.DataFrame:
    return minus(_blind(tables, "text"), _blind(tables, "prior"))


def _untrained_viga(tables: Tables) -> pd.DataFrame:
    return minus(_guesser(tables, "untrained ViGA"), _guesser(tables, "untrained VSLNet"))


def _bias_foretells(tables: Tables) -> pd.DataFrame:
    pair = "random pick, ViGA", "random pick, all"
    lead = minus(*(_guesser(tables, name) for name in pair))
    return _signed(lead, minus(*(_guesser(tables, name, "model bias") for name in pair)))


def _signed(evidence: pd.DataFrame, change_in_bias: pd.DataFrame) -> pd.DataFrame:
    """Each comparison, turned round where bias went the other way, and left out where it hardly changed."""
    change = change_in_bias["value"].reindex(evidence.index)
    return pd.concat([evidence[change > BIAS_ERROR], negated(evidence[change < -BIAS_ERROR])])


def _bias_fall(tables: Tables, name: str, column: tuple[str, str], before: str, after: str) -> pd.DataFrame:
    """A measure of bias under one protocol less that under another. A resplit is paired with its source."""
    table = tables[name].rename(index=_source, level="data set")
    parts = []
    for protocol in before, after:
        part = rows(table, "protocol", protocol)
        bias = estimates(part, column, part.get((column[0], "published"), np.nan))
        parts.append(bias.assign(low=bias["value"] - BIAS_ERROR, high=bias["value"] + BIAS_ERROR))
    return minus(*parts)


def _source(title: str) -> str:
    return _SOURCES.get(title, title.removesuffix(", resplit"))


def _figure2(kind: str, before: str, after: str) -> Callable[[Tables], pd.DataFrame]:
    return lambda tables: _bias_fall(tables, "redis_bias_ratios", ("ours", kind), before, after)


def _ratio_fall(tables: Tables, protocol: str = "Traditional") -> pd.DataFrame:
    return _bias_fall(tables, "kong_table1", ("bias ratio", "ours"), protocol, "ReDis")


def _viga_falls_most(tables: Tables) -> pd.DataFrame:
    fall = _ratio_fall(tables).groupby("model").mean()
    return _first_over_rest(fall.reindex(["ViGA", "VSLNet", "Shuffle"]))


def _first_over_rest(evidence: pd.DataFrame) -> pd.DataFrame:
    rest = evidence.iloc[1:]
    return minus(evidence.iloc[[0] * len(rest)].set_axis(rest.index), rest).dropna(subset="value")


def _charades_falls_most(tables: Tables) -> pd.DataFrame:
    fall = _ratio_fall(tables)
    return minus(*(rows(fall, "data set", title) for title in _SOURCES.values()))


def _no_redis_shortcut(tables: Tables) -> pd.DataFrame:
    mute = rows(tables["redis_readings"], "model", "trained on it without queries")
    return negated(estimates(mute.loc[["annotated times"]], ("gain over best fixed span", HEADLINE)))


def _published(table: pd.DataFrame) -> pd.Series:
    return table.get(("published", HEADLINE), pd.Series(np.nan, table.index))


def _dea(tables: Tables, *protocols: str, name: str = "kong_table1") -> pd.DataFrame:
    table = tables[name]  # each DEA row follows its base's
    return rows(
        estimates(table, ("gain from DEA", HEADLINE), _published(table).diff()), "protocol", *protocols
    )


def _dea_where_less_biased(tables: Tables) -> pd.DataFrame:
    lead = minus(_dea(tables, "ReDis"), _dea(tables, "Traditional"))
    lead = lead.rename(index=lambda model: model.removesuffix(" + DEA"), level="model")
    return _signed(lead, _ratio_fall(tables))


def _small_weights_help(tables: Tables) -> pd.DataFrame:
    gains = estimates(tables["kong_fig5"], ("gain", "mIoU"))  # over the smallest weight
    return gains[(gains.index > 0) & (gains.index <= 1) & (gains.index.min() == 0)]


def _weight_one_is_best(tables: Tables) -> pd.DataFrame:
    return negated(estimates(tables["kong_fig5"], ("gain over λ = 1", "mIoU")))


def _gain(name: str, rival: str, *variants: str) -> Callable[[Tables], pd.DataFrame]:
    """Each variant's paired gain over a rival, in a table whose rows end with the variant."""

    def evidence(tables: Tables) -> pd.DataFrame:
        table = tables[name]
        if f"gain over {rival}" not in table:
            raise NotSaved(f"{name}'s gain over {rival}")
        level = str(table.index.names[-1])
        gains = estimates(table, (f"gain over {rival}", HEADLINE), _published(table))
        theirs = _published(rows(table, level, rival))
        parts = [rows(gains, level, variant) for variant in variants]
        return pd.concat(part.assign(published=part["published"] - theirs) for part in parts)

    return evidence


def _loss(name: str, rival: str, *variants: str) -> Callable[[Tables], pd.DataFrame]:
    return lambda tables: negated(_gain(name, rival, *variants)(tables))


def _diversified(tables: Tables, split: str) -> pd.DataFrame:
    table = tables["ren_table1"]
    quoted = rows(table, "source", "published").get((split, "dR1@0.5"))
    ours = rows(table, "source", "ours")
    theirs = np.nan if quoted is None else quoted.diff().reindex(ours.index)  # plain is the row above
    return estimates(ours, (f"{split} gain", "dR1@0.5"), theirs)


def _state_of_the_art(tables: Tables) -> pd.DataFrame:
    table = tables["ren_table1"]
    if "ood" not in table:
        return pd.DataFrame(columns=COLUMNS, dtype=float)
    quoted, ours = (rows(table["ood"], "source", source) for source in ("published", "ours"))
    is_theirs = quoted.index.get_level_values("method").isin(["plain", "diversified"])
    best = quoted[~is_theirs].groupby("data set")[["dR1@0.5"]].max()
    method = estimates(rows(ours, "method", "diversified"), "dR1@0.5")
    method["published"] = rows(quoted, "method", "diversified")["dR1@0.5"]
    return minus(method, estimates(best, "dR1@0.5", best["dR1@0.5"]))


def _any_threshold(tables: Tables) -> pd.DataFrame:
    return estimates(tables["ren_fig3"], ("gain", "R1@0.3"))


def _middle_thresholds(tables: Tables) -> pd.DataFrame:
    sweep = estimates(tables["ren_fig3"], ("ours", "R1@0.3"))
    betas_s = sweep.index.get_level_values("β (s)")
    inside = (betas_s >= 5) & (betas_s <= 20)
    return minus(*(sweep[part].groupby("edit").mean() for part in (inside, ~inside)))


def _longer_is_harder(tables: Tables) -> pd.DataFrame:
    # A moment is a smaller target in a longer video, for a guesser too.
    lengths = estimates(tables["ren_lengths"], ("ours", HEADLINE))
    margin = minus(*(rows(lengths, "training", name) for name in ("plain", BLIND)))
    return minus(rows(margin, "factor", 1), rows(margin, "factor", 2))


def _domains_align(tables: Tables) -> pd.DataFrame:
    probes = estimates(tables["ren_domains"], "accuracy")
    return minus(*(probes.iloc[[row]].reset_index(drop=True) for row in (0, 1)))


_ALL_OF_DEA = "growth + replay + fair"
_PAIRS = "growth + replay", "growth + fair", "replay + fair"
_LOSSES, _EDITS = ("with domain loss", "with divergence loss"), ("shortened only", "lengthened only")
_kong, _ren = partial(Claim, KONG), partial(Claim, REN)
# fmt: off
CLAIMS = (
    _kong("A model can score well without the video", "Figure 1", "text over a random span",
          partial(_over_chance, resplit=False), "none"),
    _kong("Untrained, ViGA beats VSLNet", "argued", "its lead", _untrained_viga),
    _kong("Model bias foretells the score without training", "eq. 2-5",
          "random picks: the more biased candidate set over the other", _bias_foretells, "none"),
    _kong("Resplitting leaves data bias", "Figure 2", "prior over a random span, on resplits",
          partial(_over_chance, method="prior"), "none"),
    _kong("A resplit can still be guessed", "argued", "text over a random span, on resplits",
          _over_chance, "none"),
    _kong("Resplitting raises model bias", "Figure 2", "rise in model bias",
          _figure2("model bias", "Resplit", "Traditional"), "none"),
    _kong("ReDis lowers data bias", "Figure 2", "fall in data bias",
          _figure2("data bias", "Traditional", "ReDis")),
    _kong("ReDis lowers model bias", "Figure 2", "fall in model bias",
          _figure2("model bias", "Traditional", "ReDis")),
    _kong("ReDis is less biased than the usual split", "Table 1", "fall in bias ratio", _ratio_fall),
    _kong("ReDis is less biased than a resplit", "Table 1", "fall in bias ratio",
          partial(_ratio_fall, protocol="Resplit")),
    _kong("ReDis lowers ViGA's bias most", "Table 1", "its mean fall in bias ratio, over the others'",
          _viga_falls_most),
    _kong("ReDis lowers Charades' bias more than ActivityNet's", "Table 1",
          "one fall in bias ratio over the other", _charades_falls_most),
    _kong("A score under ReDis shows real matching", "argued",
          "the best fixed span over a model with no query", _no_redis_shortcut),
    _kong("DEA helps on the usual split", "Table 1", "gain", lambda tables: _dea(tables, "Traditional")),
    _kong("DEA helps on a resplit", "Table 1", "gain", lambda tables: _dea(tables, "Resplit")),
    _kong("DEA helps under ReDis", "Table 1", "gain", lambda tables: _dea(tables, "ReDis")),
    _kong("DEA helps more where bias is lower", "Table 1",
          "gain under the less biased of ReDis and the usual split, over the other", _dea_where_less_biased),
    _kong("Growth alone helps ViGA", "Table 2", "gain", _gain("kong_table2", "base run", "growth")),
    _kong("Any two of DEA's parts help ViGA", "Table 2", "gain", _gain("kong_table2", "base run", *_PAIRS)),
    _kong("The fair loss adds to the other two", "Table 2", "DEA over growth and replay",
          _gain("kong_table2", "growth + replay", _ALL_OF_DEA)),
    _kong("Any λ up to 1 beats none", "Figure 5", "gain in mIoU", _small_weights_help),
    _kong("λ = 1 is best", "Figure 5", "its mIoU over each other weight's", _weight_one_is_best),
    _kong("DEA carries over to CLIP and DETR models", "Table 3", "gain",
          lambda tables: _dea(tables, "Traditional", "ReDis", name="kong_table3")),
    _ren("A query's words give its place away", "Figures 1 and 4", "text over prior", _words_over_position),
    _ren("Models do worse at unfamiliar lengths", "argued",
         "fall in the margin over text, at twice the length", _longer_is_harder),
    _ren("Varying the length beats shuffling", "argued", "diversified over shuffle",
         _gain("methods_by_structure", "shuffle", "diversified")),
    _ren("The method helps in distribution", "Table I", "gain in dR1@0.5",
         partial(_diversified, split="iid")),
    _ren("The method helps out of distribution", "Table I", "gain in dR1@0.5",
         partial(_diversified, split="ood")),
    _ren("The method is the state of the art", "Table I", "dR1@0.5 over the best other published method",
         _state_of_the_art, "real"),
    _ren("Augmentation alone helps", "Table II", "gain", _gain("ren_table2", "plain", "augmentation only")),
    _ren("Either extra loss alone harms", "Table II", "augmentation alone, over it with one loss",
         _loss("ren_table2", "augmentation only", *_LOSSES)),
    _ren("Both extra losses together help", "Table II", "the method over augmentation alone",
         _gain("ren_table2", "augmentation only", "diversified")),
    _ren("The domain loss makes the edit harder to detect", "argued", "fall in a probe's accuracy",
         _domains_align),
    _ren("Either edit alone helps", "Table III", "gain", _gain("ren_table3", "plain", *_EDITS)),
    _ren("Both edits beat either", "Table III", "the method over one edit",
         _loss("ren_table3", "diversified", *_EDITS)),
    _ren("The gain holds across thresholds", "Figure 3", "gain in R1@0.3", _any_threshold),
    _ren("β from 5 to 20 is best", "Figure 3", "mean R1@0.3 in that range, over outside it",
         _middle_thresholds),
    _ren("The method helps every structure", "Table IV", "gain", _gain("ren_table4", "plain", "diversified")),
)
# fmt: on


def judge(claim: Claim, folder: Path) -> dict[str, Any]:
    """One row of `claims`. Its value, bounds and published value are means over the claim's comparisons."""
    tables = Tables(folder)
    try:
        evidence = claim.evidence(tables)
    except NotSaved as missing:
        evidence, basis = pd.DataFrame(columns=COLUMNS, dtype=float), f"{missing} is not saved yet"
    else:
        labels = {label for entry in tables.used.values() for label in entry["data"]}
        labels -= {
            "published",
            *(("real features", "simulated features") if claim.features == "none" else ()),
        }
        basis = ", ".join(label for label in LABELS if label in labels)
    is_real = "real features" in basis and "simulated features" not in basis
    unjudged, mean = claim.features == "real" and not is_real, evidence.mean()
    return {
        "verdict": NEEDS_REAL if unjudged else verdict(evidence),
        "measure": claim.measure,
        "shown in": claim.shown_in,
        "published": mean["published"],
        **({} if unjudged else {"ours": mean["value"], "low": mean["low"], "high": mean["high"]}),
        **dict(zip(("for", "against"), (0, 0) if unjudged else votes(evidence), strict=True)),
        "of": 0 if unjudged else len(evidence),
        "seeds": max((len(entry["seeds"]) for entry in tables.used.values()), default=0),
        "ours rests on": basis,
    }


def claims(folder: Path) -> pd.DataFrame:
    """A verdict on every claim, from the tables saved in `folder`."""
    index = pd.MultiIndex.from_tuples([claim[:2] for claim in CLAIMS], names=["paper", "claim"])
    table = pd.DataFrame([judge(claim, folder) for claim in CLAIMS], index)
    return table.drop(columns=["published"] * bool(table["published"].isna().all()))


def rests_on(table: pd.DataFrame) -> list[str]:
    labels = [label for label in LABELS if table["ours rests on"].str.contains(label).any()]
    return labels + ["published"] * ("published" in table)


def in_brief(table: pd.DataFrame) -> str:
    """Markdown: each paper's count of verdicts, and the tables still to be made."""
    lines = []
    for paper, verdicts in table["verdict"].groupby("paper", sort=False):
        counts = ", ".join(f"{name}: {(verdicts == name).sum()}" for name in VERDICTS)
        lines.append(f"- **{paper}**, {len(verdicts)} claims. {counts.capitalize()}.")
    if waiting := table["ours rests on"].str.endswith("not saved yet").sum():
        lines.append(f"- {waiting} of these lack their table under this profile: run notebooks 01 to 05.")
    return "\n".join(lines)
