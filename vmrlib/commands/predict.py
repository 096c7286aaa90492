"""Answering queries with a saved model: `vmrlib predict`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from vmrlib.commands import limits
from vmrlib.commands.inputs import json_id, note
from vmrlib.data.annotations import Annotations
from vmrlib.data.features import Centred
from vmrlib.data.kinds import mismatch
from vmrlib.data.predictions import Predictions
from vmrlib.data.readers import PathLike
from vmrlib.errors import VmrlibError
from vmrlib.files import replacing
from vmrlib.metrics import MAX_RANK
from vmrlib.runs import prediction
from vmrlib.runs.corpus import Corpus
from vmrlib.runs.devices import choose_device, reproducibly
from vmrlib.runs.loading import Features, Paths, kinds_of, open_corpus, read_splits
from vmrlib.runs.memory import explaining_memory
from vmrlib.runs.run import View
from vmrlib.runs.saved import SavedModel
from vmrlib.runs.training import PREDICTION_BATCHES
from vmrlib.settings import Settings

MAX_LINE_BYTES = 2**20


@explaining_memory("Answer fewer queries at a time, or use --device cpu.")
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
    check_features: bool = True,
    own: Sequence[type[Settings]] = (),
) -> Predictions:
    """Rank spans for every query with the model saved in the folder `model`, and write them to any `out`.

    The queries need no labels. `own` gives the classes of an architecture or method that is not built in.
    Features that are clearly not the model's own kind are refused, unless `check_features` is off.
    """
    if out is not None:
        _check_out(Path(out))
    saved, on = SavedModel.load(model, own), choose_device(device)
    by_id = bool(query_features) and saved.model.inputs.query_features
    queries = read_splits({"queries": annotations}, durations, by_id=by_id, labelled=False)["queries"]
    # The model never meets the labels, so missing or dirty ones change nothing.
    whole_s = np.outer(queries.duration_s, [0, 1])
    queries = Annotations.of(queries.video, queries.duration_s, whole_s, queries.query, queries.qid)
    corpus, found = open_corpus(
        {"queries": queries},
        features,
        speech=speech,
        query_features=query_features,
        centre=saved.centred,
        check_lengths=check_lengths,
    )
    _check_features(saved, corpus, check_lengths, check_features)
    feeder = replace(corpus, vocabulary=saved.vocabulary).load(on)
    note("\n".join([*found, *limits.losses(saved.model.architecture, feeder, "queries")]))
    with reproducibly():
        view, batch_size = View("queries", top=MAX_RANK), PREDICTION_BATCHES * saved.batch_size
        answers = prediction.predict(saved.model.to(on), feeder, view, batch_size)
    if np.isnan(answers.spans_s[:, 0]).any() or np.isnan(answers.confidence[:, 0]).any():
        raise VmrlibError(f"{model} gives NaN on these features. Are they the kind it was trained on?")
    if out is not None:
        with replacing(Path(out)) as scratch, scratch.open("w", encoding="utf-8") as file:
            for row in zip(
                queries.qid, queries.query, queries.video, answers.spans_s, answers.confidence, strict=True
            ):
                print(_line(*row), file=file)
        note(f"Wrote predictions for {len(queries):,} queries to {out}.")
    return Predictions(answers.spans_s, answers.confidence)


def _check_out(out: Path) -> None:
    """Earlier predictions may be replaced, but nothing else: a slip would cost a user their annotations."""
    if not out.exists():
        return
    if not out.is_file():
        raise VmrlibError(f"{out} is a folder or a device. Give --out a file name, such as test.jsonl.")
    with out.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
            if line.strip() and not _is_ours(line):
                raise VmrlibError(f"{out}, line {number}: predict did not write this. Give another --out.")


def _is_ours(line: bytes) -> bool:
    """Whether we would have written this very line. Other code has the same fields, but rounds scores."""
    try:
        qid, query, video, windows = json.loads(line).values()
        ranked = np.array(windows, float).reshape(len(windows), 3)
    except ValueError, TypeError, AttributeError, OverflowError, RecursionError:
        return False
    ours = _line(str(qid), str(query), str(video), ranked[:MAX_RANK, :2], ranked[:MAX_RANK, 2])
    return len(ranked) > 0 and line.strip() == ours.encode()


def _check_features(saved: SavedModel, corpus: Corpus, lengths: bool, values: bool) -> None:
    inputs, given = saved.model.inputs, kinds_of(corpus)
    channels = {
        "features": inputs.clip_dim - inputs.speech_dim,
        "speech": inputs.speech_dim,
        "query_features": inputs.word_dim * inputs.query_features,
    }
    for role, wanted in channels.items():
        option, known = f"--{role.replace('_', '-')}", saved.trained_on.get(role)
        if wanted != (found := sum(kind.width for kind in given[role])):
            was, now = (f"{option} of {n} channels" if n else f"no {option}" for n in (wanted, found))
            raise VmrlibError(f"The model was trained with {was}, but is given {now}.")
        if known and (fault := mismatch(known, given[role], lengths=lengths, values=values)):
            can_waive = not mismatch(known, given[role], lengths=lengths, values=False)
            advice = " If they are the right ones, add --no-check-features." if can_waive else ""
            raise VmrlibError(f"These are not the {option} that the model was trained on: {fault}.{advice}")
    if isinstance(corpus.features, Centred) and not saved.centred:
        raise VmrlibError("The model was trained on features that were not centred, but these are.")


def _line(qid: str, query: str, video: str, spans_s: np.ndarray, confidence: np.ndarray) -> str:
    ranked = np.column_stack([spans_s, confidence.astype(np.float32)])
    windows = ranked[~np.isnan(ranked).any(axis=1)].tolist()
    return json.dumps({"qid": json_id(qid), "query": query, "vid": video, "pred_relevant_windows": windows})
