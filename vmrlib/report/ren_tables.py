"""The tables of Ren et al.'s augmentation experiments, from stored answers."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from vmrlib.report import published
from vmrlib.report.comparison import encoder_passes, tested_views
from vmrlib.report.published import MODEL_TITLES
from vmrlib.report.scores import (
    BLIND,
    HEADLINE,
    Group,
    Row,
    answers,
    blind_scores,
    gain,
    scores,
    summary,
    table,
    under,
)
from vmrlib.runs.protocols import Resized
from vmrlib.runs.run import View
from vmrlib.study import Study

Groups = Mapping[tuple[str, str, str], Group]  # by data set, model and variant
THRESHOLDS = ("0.3", "0.5", "0.7")


def discounted_recall(study: Study, groups: Groups) -> pd.DataFrame:
    """Table I: dR@1 in and out of distribution, ours above the published rows."""
    rows: dict[tuple[str, str, str], Row] = {}
    metrics = [f"dR1@{threshold}" for threshold in THRESHOLDS]
    for dataset in dict.fromkeys(key[0] for key in groups):
        own = {variant: group for (name, _, variant), group in groups.items() if name == dataset}
        title = study.title(dataset)
        for split, view in reversed(tested_views(study.corpus(dataset)).items()):
            seeds = {BLIND: blind_scores(own["plain"], view)} | {k: scores(v, view) for k, v in own.items()}
            for label, values in seeds.items():
                row = rows.setdefault((title, "ours", label), {})
                row |= summary(values, split, metrics, main="dR1@0.5")
                if label == "diversified":
                    row |= gain(values, seeds["plain"], f"{split} gain", "dR1@0.5")
        for method, cells in published.ren_table1(dataset).iterrows():
            rows[title, "published", str(method)] = {
                (split, f"dR1@{t}"): cells[f"{split}@{t}"] for split in ("iid", "ood") for t in THRESHOLDS
            }
    return table(rows, "data set", "source", "method")


def variants(study: Study, groups: Groups, rival: str = "plain") -> pd.DataFrame:
    """Tables II to IV: R@1 on the main test split, each variant against plain training and `rival`."""
    rows = {}
    for dataset in dict.fromkeys(key[0] for key in groups):
        own = {(model, variant): group for (name, model, variant), group in groups.items() if name == dataset}
        title = study.title(dataset)
        rows[title, "no model", BLIND] = summary(blind_scores(next(iter(own.values()))))
        for (model, variant), group in own.items():
            seeds = scores(group)
            row = summary(seeds) | under("published", published.ren_scores(dataset, model, variant))
            for other in dict.fromkeys(("plain", rival)):
                if variant not in ("plain", other):
                    row |= gain(seeds, scores(own[model, other]), f"gain over {other}")
            rows[title, MODEL_TITLES[model], variant] = row
    return table(rows, "data set", "model", "training")


def threshold_sweep(groups: Mapping[tuple[str, float], Group], plain: Group) -> pd.DataFrame:
    """Figure 3's numbers: R1@0.3 for each edit's beta, and its paired gain over plain training."""
    before, rows = scores(plain), {}
    for key, group in groups.items():
        seeds = scores(group)
        rows[key] = summary(seeds, metrics=["R1@0.3"], main="R1@0.3") | gain(seeds, before, metric="R1@0.3")
    return table(rows, "edit", "β (s)")


def by_length(
    groups: Mapping[str, Group], factors: Sequence[float] = (0.5, 0.75, 1, 1.5, 2, 3)
) -> pd.DataFrame:
    """R1@0.5 as test videos shrink or grow. `ratio` is the mean change achieved, as moments are never cut."""
    rows = {}
    first = next(iter(groups.values()))
    duration_s = first[0].run.corpus.splits["test"].duration_s
    for filler in ("blank", "footage"):
        for factor in factors:
            view = View("test", Resized(factor, filler if factor > 1 else "blank"))
            ratio = {("length", "ratio"): np.mean(answers(first[:1], view)[0].truth.duration_s / duration_s)}
            seeds = {BLIND: blind_scores(first, view)} | {k: scores(v, view) for k, v in groups.items()}
            for label, values in seeds.items():
                rows[filler, label, factor] = ratio | summary(values, metrics=[HEADLINE])
    return table(rows, "filler", "training", "factor")


def methods_by_structure(study: Study, dataset: str, groups: Mapping[tuple[str, str], Group]) -> pd.DataFrame:
    """Each method against plain training of the same model. `groups` is keyed by model and method."""
    rows: dict[tuple[str, str], Row] = {("no model", BLIND): {}}
    for split, view in tested_views(study.corpus(dataset)).items():
        rows["no model", BLIND] |= summary(blind_scores(next(iter(groups.values())), view), split, [HEADLINE])
        for (model, method), group in groups.items():
            row, seeds = rows.setdefault((MODEL_TITLES[model], method), {}), scores(group, view)
            row |= under("cost", {"encoder passes": encoder_passes(group[0].run)}) | summary(
                seeds, split, [HEADLINE]
            )
            if method != "plain":
                row |= gain(seeds, scores(groups[model, "plain"], view), f"{split} gain")
    for model, method in groups:
        if method == "diversified" and (model, "shuffle") in groups:
            pair = scores(groups[model, method]), scores(groups[model, "shuffle"])
            rows[MODEL_TITLES[model], method] |= gain(*pair, "gain over shuffle")
    return table(rows, "model", "method")
