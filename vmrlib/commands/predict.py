"""Answering queries with a saved model: `vmrlib predict`."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from vmrlib.commands import limits
from vmrlib.commands.inputs import Features, Paths, as_annotations, inspected, json_id, note, opened, paths_in
from vmrlib.data.annotations import Annotations
from vmrlib.data.features import Centred
from vmrlib.data.predictions import Predictions
from vmrlib.data.readers import PathLike
from vmrlib.errors import VmrlibError
from vmrlib.files import replacing
from vmrlib.metrics import MAX_RANK
from vmrlib.models.batch import Inputs
from vmrlib.runs import prediction
from vmrlib.runs.corpus import Corpus
from vmrlib.runs.devices import choose_device, reproducibly
from vmrlib.runs.run import View
from vmrlib.runs.saved import SavedModel, kind_names, kind_widths
from vmrlib.runs.training import PREDICTION_BATCHES
from vmrlib.settings import Settings


def predict(
    model: PathLike,
    annotations: PathLike | Annotations,
    features: Features,
    out: PathLike | None = None,
    *,
    query_features: Features | None = None,
    speech: Features | None = None,
    durations: Paths = (),
    device: str | None = None,
    check_lengths: bool = True,
    own: Sequence[type[Settings]] = (),
) -> Predictions:
    """Rank spans for every query with the model saved in the folder `model`, and write them to any `out`.

    The queries need no labels. `own` gives the classes of an architecture or method that is not built in.
    """
    if out is not None:
        _check_out(Path(out), paths_in(annotations, features, query_features, speech, durations))
    saved, on = SavedModel.load(model, own), choose_device(device)
    with_ids = bool(query_features) and saved.model.inputs.query_features
    queries = as_annotations(annotations, durations, labelled=False, with_ids=with_ids)
    source = opened(features, queries.video)
    # The model never meets the labels, so missing or dirty ones change nothing.
    whole_s = np.outer(queries.duration_s, [0, 1])
    queries = Annotations.of(queries.video, queries.duration_s, whole_s, queries.query, queries.qid)
    corpus = Corpus(
        {"queries": queries},
        Centred(source) if saved.centred else source,
        query_features=opened(query_features, queries.qid) if query_features else None,
        speech=opened(speech, queries.video) if speech else None,
        vocabulary=saved.vocabulary,
    )
    found = inspected(corpus, check_lengths)
    feeder = corpus.load(on)
    _check_inputs(saved.model.inputs, feeder.inputs)
    _check_kinds(saved, corpus)
    note("\n".join([found, *limits.losses(saved.model.architecture, feeder, "queries")]))
    with reproducibly():
        view, batch_size = View("queries", top=MAX_RANK), PREDICTION_BATCHES * saved.batch_size
        answers = prediction.predict(saved.model.to(on), feeder, view, batch_size)
    if np.isnan(answers.spans_s[:, 0]).any() or np.isnan(answers.confidence[:, 0]).any():
        raise VmrlibError(f"{model} gives NaN on these features. Are they the kind it was trained on?")
    if out is not None:
        with replacing(Path(out)) as scratch, scratch.open("w", encoding="utf-8") as file:
            file.writelines(_lines(queries, answers))
        note(f"Wrote predictions for {len(queries):,} queries to {out}.")
    return Predictions(answers.spans_s, answers.confidence)


def _check_out(out: Path, inputs: list[Path]) -> None:
    """Earlier predictions may be replaced, but nothing else: a slip would cost a user their annotations."""
    if out.is_dir():
        raise VmrlibError(f"{out} is a folder. Give --out a file name, such as {out / 'predictions.jsonl'}.")
    if out.is_file() and out.stat().st_size:
        with out.open("rb") as file:
            is_predictions = b'"pred_relevant_windows"' in file.readline(2**20)
        if not is_predictions or any(path.exists() and out.samefile(path) for path in inputs):
            raise VmrlibError(f"{out} exists and holds more than earlier predictions. Give another --out.")


def _check_inputs(trained: Inputs, given: Inputs) -> None:
    def channels(inputs: Inputs) -> dict[str, int]:
        return {
            "--features": inputs.clip_dim - inputs.speech_dim,
            "--speech": inputs.speech_dim,
            "--query-features": inputs.word_dim * inputs.query_features,
        }

    for (option, wanted), found in zip(channels(trained).items(), channels(given).values(), strict=True):
        if wanted != found:
            was, now = (f"{option} of {n} channels" if n else f"no {option}" for n in (wanted, found))
            raise VmrlibError(f"The model was trained with {was}, but is given {now}.")


def _check_kinds(saved: SavedModel, corpus: Corpus) -> None:
    """Each kind is scaled before it is joined, so the same channels split another way are other features."""
    widths, names = kind_widths(corpus), kind_names(corpus)
    if widths and saved.widths and widths != saved.widths:
        raise VmrlibError(f"The model was trained on --features {saved.widths} wide, in order, not {widths}.")
    # RGB and flow are often equally wide.
    if names != saved.kinds and sorted(names) == sorted(saved.kinds):
        raise VmrlibError(f"The model was trained on --features {' '.join(saved.kinds)}, in that order.")


def _lines(queries: Annotations, answers: prediction.Answers) -> Iterator[str]:
    ranked = np.dstack([answers.spans_s, answers.confidence])
    for qid, query, video, windows in zip(queries.qid, queries.query, queries.video, ranked, strict=True):
        found = windows[~np.isnan(windows).any(axis=1)].tolist()
        yield (
            json.dumps({"qid": json_id(qid), "query": query, "vid": video, "pred_relevant_windows": found})
            + "\n"
        )
