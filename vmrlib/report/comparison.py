"""A fair contest between methods: each is tuned on data carved from the training split, at one cost."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import pandas as pd

from vmrlib.bias.resplit import resplit
from vmrlib.data.annotations import Annotations, Dataset
from vmrlib.methods import DEA, METHODS, Diversified, Method, Plain, Recipe, Shuffle
from vmrlib.report.probes import MAX_BET_CLIPS, best_bet
from vmrlib.report.published import MODEL_TITLES
from vmrlib.report.scores import (
    BLIND,
    HEADLINE,
    Group,
    Row,
    averaged,
    blind_scores,
    gain,
    in_words,
    paired,
    scores,
    summary,
    table,
    under,
)
from vmrlib.runs.corpus import Corpus
from vmrlib.runs.protocols import WrongVideo
from vmrlib.runs.result import Result
from vmrlib.runs.run import Run, Schedule, View
from vmrlib.runs.saved import name_of
from vmrlib.study import Study

# Each paper's own setting, and three others.
RIVALS = (
    *(
        Shuffle(),
        Shuffle(match_weight=5),
        Shuffle(match_weight=0.2),
        Shuffle(divergence_weight=0, order_weight=0),
    ),
    *(DEA(), DEA(fair_weight=0.1), DEA(fair_weight=0), DEA(grow=False, fair_weight=0)),
    Diversified(),
    Diversified(divergence_weight=0),
    Diversified(divergence_weight=0, domain_weight=0),
    Diversified(divergence_weight=0, shorten_beta_s=2, lengthen_beta_s=2),
)
ABLATIONS = {
    "shifting": Recipe(shift_share=0),
    "other footage": Recipe(extra_footage=0),
    "the matcher": Recipe(match=False),
    "the matcher's loss": Recipe(match_weight=0),
}
AVERAGE = "average"
_TRIAL_COLUMNS = ["ood", "ood gain", "iid", "iid gain", "playing for hits"]

Groups = Mapping[tuple[str, str, str], Group]  # by data set, model and method


def changes_in(method: Method) -> str:
    """The settings that differ from the method's defaults."""
    defaults = asdict(type(method)())
    return ", ".join(f"{k}={v}" for k, v in asdict(method).items() if v != defaults[k]) or "defaults"


def twice_as_long(schedule: Schedule) -> Schedule:
    """The same course of learning rates, over twice the epochs."""
    step_epochs = schedule.step_epochs * (2 if schedule.decay == "step" else 1)
    return replace(schedule, epochs=2 * schedule.epochs, step_epochs=step_epochs)


def encoder_passes(run: Run) -> int:
    """How often training sends each query through an encoder, a base run's epochs included."""
    method = run.method.inner if isinstance(run.method, DEA) else run.method
    videos = 2 if isinstance(method, Shuffle | Diversified) else 1
    encoders = 2 if isinstance(run.method, DEA) and run.method.grow else 1
    return run.schedule.epochs * videos * encoders + (encoder_passes(run.base) if run.base else 0)


def within_budget(study: Study, bases: Group, method: Method) -> list[Run]:
    """Runs of a method for twice the encoder passes of plainly trained `bases`.

    The recipe's matcher and longer videos cost more than passes show, so it is given only half of them.
    """
    if isinstance(method, DEA):
        stages = study.second_stage(bases, method)
        return [run if method.grow else replace(run, schedule=twice_as_long(run.schedule)) for run in stages]
    runs = [replace(base.run, method=method) for base in bases]
    return [replace(run, schedule=twice_as_long(run.schedule)) if method == Plain() else run for run in runs]


def carved(corpus: Corpus) -> Corpus:
    """The training split resplit, so that `test` is out of distribution and no real test query is used."""
    parts = resplit(Dataset("training", "The training split", {"train": corpus.splits["train"]}, ())).splits
    for part in parts.values():
        part.qid[:] = [qid.removeprefix("train:") for qid in part.qid]  # query features go by id
    iid = Annotations.concat([parts["test_iid"], corpus.splits["val"]])
    splits = {"train": parts["train"], "val": parts["val"], "test": parts["test_ood"], "test_iid": iid}
    return replace(corpus, splits=splits)


def tuning_grounds(study: Study, datasets: Sequence[str]) -> dict[str, str]:
    """Where each data set's methods are tuned: on the first, unless that would show its test videos."""
    first = study.corpus(datasets[0]).splits
    seen = {*first["train"].video, *first["val"].video}
    return {d: datasets[0] if seen.isdisjoint(study.corpus(d).splits["test"].video) else d for d in datasets}


def tune(study: Study, dataset: str, model: str) -> dict[Method, list[Result]]:
    """One seed of plain training, of `RIVALS`, and of the recipe and its `ABLATIONS`, on carved data."""
    run = replace(study.runs(model, dataset)[0], corpus=carved(study.corpus(dataset)))
    base = study.train({model: [run]})[model]
    runs = {
        method: within_budget(study, base, method)
        for method in (Plain(), *RIVALS, Recipe(), *ABLATIONS.values())
    }
    return study.train(runs, also=[View("test_iid")])


def chosen(trials: Mapping[Method, Group]) -> dict[str, Method]:
    """Each paper's method at its best setting out of distribution. The recipe keeps its defaults."""
    ranked = sorted(RIVALS, key=lambda method: scores(trials[method])[0][HEADLINE].mean())
    best = {name_of(type(method)): method for method in ranked}
    return {name: best.get(name, kind()) for name, kind in METHODS.items()}


def _trials(trials: Mapping[Method, Group]) -> pd.DataFrame:
    """Every trial against plain training, and what decoding by `best_bet` would add to it."""
    rows = {}
    for method, group in trials.items():
        row: Row = {}
        for split, view in ("ood", View("test")), ("iid", View("test_iid")):
            own = scores(group, view)
            row |= summary(own, split, [HEADLINE], main="")
            if method != Plain():
                row |= gain(own, scores(trials[Plain()], view), f"{split} gain")
            if method in (Plain(), Recipe()) and group[0].run.model.max_clips <= MAX_BET_CLIPS:
                betting = scores(group, replace(view, decode=best_bet))
                row["playing for hits", split] = (betting[0][HEADLINE] - own[0][HEADLINE]).mean()
        rows[name_of(type(method)), changes_in(method)] = row
    return table(rows, "method", "setting").reindex(columns=_TRIAL_COLUMNS, level=0)


def tuning(study: Study, trials: Mapping[str, Mapping[Method, Group]]) -> pd.DataFrame:
    """The trials that `tune` made on each data set."""
    return pd.concat({study.title(name): _trials(own) for name, own in trials.items()}, names=["data set"])


def ablations(trials: Mapping[Method, Group]) -> str:
    """In words, the change out of distribution from taking each part of the recipe away."""
    changes = {part: in_words(paired(trials[method], trials[Recipe()])) for part, method in ABLATIONS.items()}
    return "the recipe changes by " + "; by ".join(f"{text} without {k}" for k, text in changes.items()) + "."


def tested_views(corpus: Corpus) -> dict[str, View]:
    """A corpus's test splits by label, the main one first."""
    return (
        {"ood": View("test"), "iid": View("test_iid")}
        if "test_iid" in corpus.splits
        else {"test": View("test")}
    )


def train_contest(
    study: Study, methods: Mapping[str, Mapping[str, Method]], models: Sequence[str]
) -> dict[tuple[str, str, str], list[Result]]:
    """Every model under each data set's named methods, within one budget."""
    bases = study.train({(dataset, m): study.runs(m, dataset) for dataset in methods for m in models})
    runs = {
        (dataset, model, name): within_budget(study, base, method)
        for (dataset, model), base in bases.items()
        for name, method in methods[dataset].items()
    }
    return study.train(runs, also=[View("test", WrongVideo())])


def contest(study: Study, groups: Groups) -> pd.DataFrame:
    """Each method against plain training, for each model and on average, beside blind baselines."""
    rows: dict[tuple[str, str, str], Row] = {}
    for dataset in dict.fromkeys(key[0] for key in groups):
        own = {(MODEL_TITLES[m], method): group for (d, m, method), group in groups.items() if d == dataset}
        title, first = study.title(dataset), next(iter(own.values()))
        views = tested_views(study.corpus(dataset)) | {"wrong video": View("test", WrongVideo())}
        for label, view in views.items():
            # The main split of every data set shares its columns, whatever kind of split it is.
            label, is_control = "test" if view == View("test") else label, label == "wrong video"
            metrics = [HEADLINE, "mIoU"] if label == "test" else [HEADLINE]
            for name, baseline in () if is_control else (("prior (blind)", "prior"), (BLIND, "text")):
                blind = blind_scores(first[:1], view, baseline)
                rows.setdefault((title, "no model", name), {}).update(summary(blind, label, metrics, main=""))
            found = {key: scores(group, view) for key, group in own.items()}
            for method in dict.fromkeys(method for _, method in own):
                found[AVERAGE, method] = averaged([found[key] for key in own if key[1] == method])
            for (model, method), seeds in found.items():
                row = rows.setdefault((title, model, method), {})
                row |= summary(seeds, label, metrics, main="")
                if method != "plain" and not is_control:
                    row |= gain(seeds, found[model, "plain"], f"{label} gain")
        for key, group in own.items():
            rows[title, *key] |= under("cost", {"encoder passes": encoder_passes(group[0].run)})
    order = {part: rank for rank, part in enumerate(dict.fromkeys(key[:2] for key in rows))}
    return table(
        dict(sorted(rows.items(), key=lambda item: order[item[0][:2]])), "data set", "model", "method"
    )


def standing(rows: pd.DataFrame) -> str:
    """How the recipe compares, from one data set's rows of `contest`."""
    averages = rows.xs(AVERAGE, level="model")
    gains = averages["test gain"]
    rival = gains[HEADLINE].drop(["plain", "recipe"]).idxmax()
    text = (
        f"the recipe changes R1@0.5 by {in_words(gains.loc['recipe'])}, and the best of the others, "
        f"{rival}, by {in_words(gains.loc[rival])}. "
        f"The recipe scores {averages.loc['recipe', ('test', HEADLINE)]:.1f}, "
        f"and the query alone {rows.loc[('no model', BLIND), ('test', HEADLINE)]:.1f}."
    )
    if "iid gain" in averages and averages["iid gain"].notna().any(axis=None):
        text += f" In distribution, the recipe's change is {in_words(averages['iid gain'].loc['recipe'])}."
    return text
