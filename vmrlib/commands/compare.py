"""Several models in one table, beside blind guesses and people: `vmrlib compare`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vmrlib.bias.audit import check_output, write_output
from vmrlib.bias.blind import ORACLE
from vmrlib.bias.control import with_control
from vmrlib.bias.findings import Audit, trusted_interval
from vmrlib.bias.references import MAIN_METRIC, references
from vmrlib.bias.wording import GUESSES, broken_answers, doubt, warnings
from vmrlib.commands import compare_table
from vmrlib.data.annotations import Annotations, Dataset
from vmrlib.data.catalog import RELEASES, Release
from vmrlib.data.predictions import Predictions
from vmrlib.data.readers import PathLike
from vmrlib.errors import VmrlibError
from vmrlib.evaluation import evaluate
from vmrlib.metrics import HEADLINE_METRICS, MIN_VIDEOS

type Answers = PathLike | Predictions | Release


@dataclass(frozen=True, eq=False)
class Comparison:
    """Each model's `Audit` by name, all on the same queries. Figures are in per cent."""

    audits: dict[str, Audit]

    @property
    def _first(self) -> Audit:
        return next(iter(self.audits.values()))

    @cached_property
    def best(self) -> str:
        """The model with the highest R1@0.5."""
        return max(self.audits, key=lambda name: self._values(name, MAIN_METRIC).mean())

    def _values(self, name: str, metric: str) -> np.ndarray:
        model = self.audits[name].model
        assert model
        return model.per_query[metric]

    def difference(
        self, first: str, second: str, metric: str = MAIN_METRIC, rows: np.ndarray | None = None
    ) -> dict[str, Any]:
        """One model's paired lead over another, on all queries or on those in the mask `rows`."""
        picked = slice(None) if rows is None else rows
        lead = (self._values(first, metric) - self._values(second, metric))[picked]
        bounds = trusted_interval(lead, self._first.test.source[picked])
        return {"first": first, "second": second, "difference": float(lead.mean()), "interval": bounds}

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each blind guess, people and each model; docs/bias.md explains the columns."""
        return pd.DataFrame(self._rows(), columns=compare_table.COLUMNS).set_index("name")

    def _rows(self) -> Iterator[dict[str, Any]]:
        def row(name: str, kind: str, scores: Any) -> dict[str, Any]:
            found = {"name": name, "kind": kind} | {m: scores[m] for m in ("queries", *HEADLINE_METRICS)}
            return found | _figure(MAIN_METRIC, scores[MAIN_METRIC], scores["intervals"].get(MAIN_METRIC))

        first = self._first
        for name, guess in first.blind.items():
            fixed = {"missed": first.blind_missed[ORACLE]} if name == ORACLE and first.blind_missed else {}
            yield row(GUESSES[name][0], "blind", guess) | fixed
        if first.people:
            yield row("Another person", "people", first.people)
        for name, audit in self.audits.items():
            lead, found = audit.margins[MAIN_METRIC], row(name, "model", audit.model)
            trusted = audit.main["videos"]["test"] >= MIN_VIDEOS  # a table for a paper carries no warning
            found |= _figure("margin", lead["margin"], lead["interval"] if trusted else None)
            if name != self.best:
                gap = self.difference(name, self.best)
                found |= _figure("to_best", gap["difference"], gap["interval"])
            if share := audit.video_share:
                found |= _figure("lost", share.lost, share.interval)
                found |= {"lost_of": share.own, "lost_from": share.source, "lost_queries": share.queries}
            if missed := audit.blind_missed:
                found |= _figure("missed", missed["model"], missed["interval"])
            yield found

    @property
    def caption(self) -> str:
        first, source = self._first, self.table["lost_from"]
        fair = f"the first {len(first.rivals)} guesses"
        parts = [
            f"Scores in per cent on {len(first.test):,} test queries ({first.references.title}).",
            f"The first {len(first.blind)} rows never see the video; Ordered knows each query's place among "
            "its video's queries, and the oracle is chosen on the test split.",
        ]
        if people := first.people:
            parts.append(f"Another person is from Otani et al. (2020), on {people['queries']:,} queries.")
        parts += [
            f"The columns after mIoU use {MAIN_METRIC}; brackets hold paired 95% intervals over videos.",
            f"Over guessing: the lead over {GUESSES[first.best_rival()][0]}, the best of {fair}.",
        ]
        if len(self.audits) > 1:
            parts.append(f"To best: the gap to {self.best}, with no allowance for the number of models.")
        if source.notna().any():
            parts.append("From video: the points lost with answers made on another video of similar length.")
        if len(twins := self.table["lost_queries"][source == "twins"]):
            parts.append(f"†Only on the {twins.iloc[0]:,.0f} queries whose sentence recurs on such a video.")
        if missed := first.blind_missed:
            parts.append(
                f"Missed: the score on the queries that {fair} all miss ({missed['queries']:,}), for which "
                "the oracle is chosen anew."
            )
        return " ".join(parts)

    @property
    def notes(self) -> list[str]:
        """What the table does not show: broken answers, and shares that cannot be told or need a check."""
        notes = warnings(self._first.main)
        for name, audit in self.audits.items():
            verdict, check = doubt(audit.main)
            own = [f"{verdict} {check}"] if verdict or (check and audit.control) else []
            notes += [f"{name}: {note.strip()}" for note in (*broken_answers(audit.main), *own)]
        if untold := [name for name, audit in self.audits.items() if not audit.video_share]:
            notes.append(
                f"The video's share cannot be told for {', '.join(untold)}. Run each on the test that "
                "`vmrlib generate --protocol wrong-video` writes, and add --control NAME=FILE."
            )
        return notes

    def as_dict(self) -> dict[str, Any]:
        own = ("model", "margin", "video_share")
        return {
            "queries": len(self._first.test),
            **{key: self._first.main[key] for key in ("blind", "best_blind", "leak")},
            "people": self._first.people and {k: v for k, v in self._first.people.items() if k != "model"},
            "models": {
                name: {"answers": audit.answers, "blind_missed": audit.blind_missed}
                | {key: audit.main[key] for key in own}
                for name, audit in self.audits.items()
            },
            "differences": [self.difference(*pair) for pair in combinations(self.audits, 2)],
            "notes": self.notes,
        }

    def __getitem__(self, key: str) -> Any:
        return self.as_dict()[key]

    def __repr__(self) -> str:
        return compare_table.terminal(self.table, self.caption, self.notes)

    def _repr_html_(self) -> str:
        return compare_table.html_table(self.table, self.caption)


def _figure(column: str, value: float, interval: Sequence[float] | None) -> dict[str, float]:
    low, high = interval or (np.nan, np.nan)
    return {column: value, f"{column}_low": low, f"{column}_high": high}


def compare(
    predictions: Mapping[str, Answers] | Sequence[PathLike] | None = None,
    dataset: str | Dataset | None = None,
    train: PathLike | Annotations | None = None,
    test: PathLike | Annotations | None = None,
    durations: Sequence[PathLike] | PathLike = (),
    *,
    controls: Mapping[str, PathLike | Predictions] | None = None,
    unit: str | Sequence[str] | None = None,
    fps: float | Sequence[float] | None = None,
    subset: bool = False,
    out: PathLike | None = None,
) -> Comparison:
    """Audit several models on one test split; with no `predictions`, those released for `dataset`.

    `controls` holds answers on the wrong-video test, by model. `unit` is one for all files or one for each,
    and `fps` likewise for the files in frames. `subset` keeps the queries that every model answers. `out` is
    a .tex, .csv or .html file to write the table to.
    """
    if predictions is None:
        predictions = {release.model: release for release in RELEASES if release.dataset == dataset}
    models = dict(predictions) if isinstance(predictions, Mapping) else named(predictions)
    controls = controls or {}
    if not models:
        raise VmrlibError("give at least one file of predictions to compare")
    if unknown := [name for name in controls if name not in models]:
        raise VmrlibError(
            f"no model is named {unknown[0]!r}; give --control NAME=FILE for {', '.join(models)}"
        )
    if out is not None:
        check_output(Path(out), list(compare_table.WRITERS), compare_table.is_ours, "table")

    units = _spread(unit, [name for name in models if isinstance(models[name], PathLike)], "--unit", "file")
    rates = _spread(fps, [name for name in units if units[name] == "frames"], "--fps", "file in frames")
    files: dict[str, Any] = {}
    readings: dict[str, dict[str, Any]] = {}
    for name, given in models.items():
        files[name], readings[name] = given, {"unit": units.get(name), "fps": rates.get(name)}
        if isinstance(given, Release):  # which knows its own
            files[name], readings[name] = given.path, {"unit": given.unit, "fps": given.fps}
    data = references(dataset, train, test, durations)
    scored = {name: evaluate(data.test, files[name], subset=subset, **readings[name]) for name in models}
    rows = np.all([found.rows for found in scored.values()], axis=0)
    if not rows.any():
        raise VmrlibError("no query is answered by every file; are they all for this split?")
    blind, audits = data.blind(rows), {}
    for name, model in scored.items():
        if (model.rows != rows).any():
            model = replace(evaluate(data.test[rows], model.predictions[rows[model.rows]]), rows=rows)
        audits[name] = Audit(data, rows, blind, model)
        if name in controls:
            audits[name] = with_control(audits[name], files[name], controls[name], **readings[name])
    result = Comparison(audits)
    if out is not None:
        write_output(Path(out), compare_table.WRITERS[Path(out).suffix.lower()](result.table, result.caption))
    return result


def named(files: Sequence[PathLike]) -> dict[str, Any]:
    """Each file under its name: NAME of NAME=FILE, or its stem, or its whole path if stems are shared."""
    found, stems = {}, [Path(file).stem for file in files]
    for file, stem in zip(map(str, files), stems, strict=True):
        name = stem if stems.count(stem) == 1 else str(Path(file).with_suffix(""))
        name, path = file.split("=", 1) if "=" in file and not Path(file).exists() else (name, file)
        if name in found:
            raise VmrlibError(f"two files are named {name!r}; tell them apart as NAME=FILE")
        found[name] = path
    return found


def _spread(given: Any, names: list[str], option: str, what: str) -> dict[str, Any]:
    """The option's value for each of the names, from one for all or one for each."""
    values = np.atleast_1d(given).tolist()
    if len(values) not in (1, len(names)) or (given is not None and not names):
        raise VmrlibError(f"{option} takes one value, or one for each {what}; there are {len(names)}")
    return dict(zip(names, values * len(names), strict=False))
