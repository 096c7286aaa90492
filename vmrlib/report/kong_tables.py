"""The tables of Kong et al.'s ReDis and DEA experiments, from stored answers."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from vmrlib.bias.blind import ORACLE
from vmrlib.bias.ratio import bias_ratio
from vmrlib.data.catalog import DATASETS
from vmrlib.metrics import HEADLINE_METRICS
from vmrlib.report import published
from vmrlib.report.published import MODEL_TITLES
from vmrlib.report.scores import (
    BLIND,
    HEADLINE,
    Group,
    Row,
    Scores,
    answers,
    averaged,
    blind_scores,
    gain,
    reversed_view,
    scores,
    summary,
    table,
    under,
)
from vmrlib.runs.profile import KONG_TABLE3_DATASETS
from vmrlib.runs.result import Result
from vmrlib.runs.run import View
from vmrlib.study import Study

Groups = Mapping[tuple[str, str], Group]  # by data set and model
PARTS = ("growth", "replay", "fair")
PROTOCOLS = {"traditional": "Traditional", "resplit": "Resplit", "redis": "ReDis"}


def _protocols(study: Study, dataset: str) -> dict[str, str]:
    """The paper's protocols that a data set serves, and the test set of each."""
    return (
        {"resplit": "original"} if study.source_of(dataset) else {"traditional": "original", "redis": "redis"}
    )


def _bias(group: Group, test: str, train_on_both: bool = False) -> dict[str, float]:
    """Eq. 1-6 between the queries that a model really trained and was tested on, averaged over seeds."""

    def training_moments(result: Result) -> np.ndarray:
        if train_on_both:
            return result.answers(View("train"), reversed_view(result, "train")).truth.moments
        return result.run.corpus.splits["train"].moments

    candidates = group[0].run.model.head().candidates()
    ratios = [
        bias_ratio(training_moments(result), part.truth.moments, candidates).as_dict()
        for result, part in zip(group, answers(group, test), strict=True)
    ]
    return pd.DataFrame(ratios).mean().rename(lambda name: name.replace("_", " ")).to_dict()


def _published(dataset: str, model: str, protocol: str, dea: bool) -> Row:
    return under(
        "published", {m: published.kong_value(dataset, model, protocol, m, dea) for m in HEADLINE_METRICS}
    )


def bias_by_protocol(study: Study, bases: Groups) -> pd.DataFrame:
    """Figure 2's numbers, and two other ways to measure ReDis."""
    rows = {}
    for (dataset, model), group in bases.items():
        key = study.title(dataset), MODEL_TITLES[model]
        for protocol, test in _protocols(study, dataset).items():
            quoted = {"bias ratio": published.kong_value(dataset, model, protocol, "bias_ratio")}
            rows[*key, PROTOCOLS[protocol]] = under("ours", _bias(group, test)) | under("published", quoted)
        if not study.source_of(dataset):
            rows[*key, "reversed half alone"] = under("ours", _bias(group, "reversed"))
            rows[*key, "union against union"] = under("ours", _bias(group, "redis", train_on_both=True))
    return table(rows, "data set", "model", "protocol")


def readings(base: Group, adapted: Mapping[str, Group], no_query: Mapping[str, Group]) -> pd.DataFrame:
    """For each place to cut, what the reversed test half gives a model before and after DEA, and probes."""
    rows = {}
    for cut, group in adapted.items():
        views = [reversed_view(result) for result in group]
        tested = {"VSLNet": base, "VSLNet + DEA": group, "trained on it without queries": no_query[cut]}
        fixed = blind_scores(group, "reversed", ORACLE)
        for label, results in tested.items():
            seeds = [result.scores(view) for result, view in zip(results, views, strict=True)]
            rows[f"{cut} times", label] = summary(seeds) | gain(seeds, fixed, "gain over best fixed span")
        rows[f"{cut} times", BLIND] = summary(blind_scores(group, "reversed"))
        rows[f"{cut} times", "best fixed span (oracle)"] = summary(fixed)
    return table(rows, "cut at", "model")


def with_and_without_dea(study: Study, bases: Groups, adapted: Groups) -> pd.DataFrame:
    """Tables 1 and 3. Under ReDis each model has its own test set, and so its own blind row."""
    rows: dict[tuple[str, str, str], Row] = {}
    for (dataset, model), base in bases.items():
        title = MODEL_TITLES[model]
        for protocol, test in _protocols(study, dataset).items():
            key = study.title(dataset), PROTOCOLS[protocol]
            before, after = scores(base, test), scores(adapted[dataset, model], test)
            ratios = {
                "ours": _bias(base, test)["bias ratio"],
                "published": published.kong_value(dataset, model, protocol, "bias_ratio"),
            }
            blind = f"{BLIND}, {title}'s test set" if protocol == "redis" else BLIND
            rows[*key, blind] = summary(blind_scores(base, test))
            rows[*key, title] = summary(before) | under("bias ratio", ratios)
            rows[*key, f"{title} + DEA"] = summary(after) | gain(after, before, "gain from DEA")
            for label, group in {title: base, f"{title} + DEA": adapted[dataset, model]}.items():
                rows[*key, label] |= _published(dataset, model, protocol, dea=group is not base)
                if protocol == "redis":
                    rows[*key, label] |= summary(
                        scores(group, "reversed"), "reversed half", [HEADLINE], main=""
                    )
    sections = list(dict.fromkeys(key[:2] for key in rows))
    return table(
        dict(sorted(rows.items(), key=lambda row: sections.index(row[0][:2]))),
        "data set",
        "protocol",
        "model",
    )


def own_datasets(study: Study, stand_in: str) -> dict[str, str]:
    """Table 3's data set for each model: the profile's choice, the paper's, or failing those `stand_in`."""
    wanted = KONG_TABLE3_DATASETS | study.profile.own_datasets
    return {model: data if data in study.datasets else stand_in for model, data in wanted.items()}


def stand_ins(study: Study, own: Mapping[str, str]) -> str:
    """Sentences to end Table 3's caption with, for each of the paper's data sets that it lacks."""
    return "".join(
        f" The paper's {MODEL_TITLES[model]} rows need {DATASETS[data].title}, which is lacking here; "
        f"{study.title(own[model])} stands in."
        for model, data in KONG_TABLE3_DATASETS.items()
        if own[model] != data
    )


def no_better_than_blind(comparison: pd.DataFrame) -> list[str]:
    """From `with_and_without_dea`, the base runs whose R1@0.5 on unedited videos is within `text`'s reach."""
    ours = comparison["ours"].to_dict("index")
    return [
        f"{model} on {title}"
        for (title, protocol, model), cells in ours.items()
        if protocol != PROTOCOLS["redis"] and model in MODEL_TITLES.values()
        if cells[HEADLINE] <= ours[title, protocol, BLIND]["high"]
    ]


def controls(bases: Mapping[str, Group], stages: Mapping[tuple[str, str], Group]) -> pd.DataFrame:
    """DEA beside second stages of the same length that lack it. `stages` is keyed by model and label."""
    rows = {}
    for model, base in bases.items():
        groups = {"base run": base} | {label: group for (m, label), group in stages.items() if m == model}
        dea = scores(groups["DEA"], "redis")
        for label, group in ({BLIND: base} | groups).items():
            measure = blind_scores if label == BLIND else scores
            union = measure(group, "redis")
            row = summary(union, "ReDis", [HEADLINE, "mIoU"])
            for half in ("original", "reversed"):
                row |= summary(measure(group, half), f"{half} half", [HEADLINE], main="")
            rows[MODEL_TITLES[model], label] = row | (
                {} if label == "DEA" else gain(dea, union, "DEA's lead")
            )
    return table(rows, "model", "training")


def ablation(study: Study, bases: Mapping[str, Group], variants: Mapping[tuple, Group]) -> pd.DataFrame:
    """Table 2. `variants` is keyed by data set and the three switches: growth, replay and fair loss."""
    rows = {}
    for dataset, base in bases.items():
        title, before = study.title(dataset), scores(base, "redis")
        rows[title, BLIND] = summary(blind_scores(base, "redis"))
        rows[title, "base run"] = summary(before) | _published(dataset, "viga", "redis", dea=False)
        for (name, *switches), group in variants.items():
            if name == dataset:
                after = scores(group, "redis")
                parts = [part for part, on in zip(PARTS, switches, strict=True) if on]
                row = summary(after) | gain(after, before, "gain over base run")
                if all(switches):
                    unfair = scores(variants[dataset, True, True, False], "redis")
                    row |= gain(after, unfair, "gain over growth + replay")
                    row |= _published(dataset, "viga", "redis", dea=True)
                rows[title, " + ".join(parts) or "fine-tuning alone"] = row
    return table(rows, "data set", "second stage")


def main_effects(study: Study, variants: Mapping[tuple, Group]) -> pd.DataFrame:
    """Each switch's effect under ReDis: its four runs with it on, against the four with it off."""
    seeds, rows = {key: scores(group, "redis") for key, group in variants.items()}, {}

    def mean(dataset: str, place: int, state: bool) -> Scores:
        return averaged([own for key, own in seeds.items() if (key[0], key[place]) == (dataset, state)])

    for dataset in dict.fromkeys(key[0] for key in variants):
        for place, part in enumerate(PARTS, start=1):
            rows[study.title(dataset), part] = gain(
                mean(dataset, place, True), mean(dataset, place, False), "effect"
            )
    return table(rows, "data set", "part")


def fair_weight_sweep(groups: Mapping[float, Group], base: Group) -> pd.DataFrame:
    """Figure 5's numbers: ReDis scores at each lambda, gains over the smallest and 1, and two baselines."""
    seeds = {weight: scores(group, "redis") for weight, group in sorted(groups.items())}
    first = seeds[min(seeds)]
    metrics = HEADLINE, "mIoU"
    references = summary(scores(base, "redis"), "base run", metrics, main="")
    references |= summary(blind_scores(base, "redis"), BLIND, metrics, main="")
    rows = {
        weight: {k: v for m in metrics for k, v in summary(own, m, [m], main=m).items()}
        | gain(own, first, metric="mIoU")
        | (gain(own, seeds[1], "gain over λ = 1", "mIoU") if weight != 1 and 1 in seeds else {})
        | references
        for weight, own in seeds.items()
    }
    return table(rows, "λ")
