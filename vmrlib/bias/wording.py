"""An audit's figures, as its JSON holds them, in plain sentences that claim no more than the intervals do."""

import textwrap
from collections.abc import Sequence
from typing import Any

from vmrlib.bias.blind import ORACLE
from vmrlib.bias.references import LEAK, MAIN_METRIC
from vmrlib.evaluation import bounds_in_words, dirt_in_words
from vmrlib.metrics import HEADLINE_METRICS, MIN_VIDEOS

QUESTIONS = {
    "guessing": "How far does guessing get here?",
    "margin": "Does this model beat that?",
    "video": "How much of its own score comes from the video?",
}
# Each blind guess's name in a table, and what it answers from.
GUESSES = {
    "whole_video": ("Whole video", "always answers with all of the video"),
    "prior": ("Prior", "always answers with the span that is most often right in training"),
    "text": ("Text", "learns from the query's words"),
    "learned": ("Learned", "learns from the query and the video's duration, for each metric"),
    LEAK: ("Ordered (a leak)", "also knows the query's place among its video's queries"),
    ORACLE: ("Best fixed span (an oracle)", "is the prior, chosen on the test answers themselves"),
}
BIASES = {
    "data_bias": ("Data bias", "100 if test moments fall just where training moments do"),
    "model_bias": ("Model bias", "100 if they fall just like the spans that a model can answer with"),
    "bias_ratio": ("Bias ratio", "the mean of the two"),
}
WIDTH = 88

type Figures = dict[str, Any]


def answers(found: Figures) -> dict[str, str]:
    """The answer to each of `QUESTIONS`. Each opens with its conclusion, and can be quoted alone."""
    return {"guessing": _guessing(found), "margin": _margin(found), "video": _video(found)}


def _bounds(interval: Sequence[float]) -> str:
    return f"95% interval {interval[0]:z.1f} to {interval[1]:z.1f}"


def _guessing(found: Figures) -> str:
    name = found["best_blind"]
    best = found["blind"][name]
    bounds = f" ({_bounds(best['intervals'][MAIN_METRIC])})" if found["videos"]["test"] >= MIN_VIDEOS else ""
    text = (
        f"A guess that never sees the video scores {best[MAIN_METRIC]:.1f} at {MAIN_METRIC}. "
        f"That is our best, '{name}'{bounds}."
    )
    if found["leak"]["interval"] and found["leak"]["interval"][0] > 0:
        text += (
            f" Told each query's place among its video's queries, a guess scores "
            f"{found['blind'][LEAK][MAIN_METRIC]:.1f}: a leak, open to a model that sees a video's sentences "
            "together, or their ids."
        )
    if people := found["people"]:
        text += (
            f" On {people['queries']:,} queries that were labelled again, another person scores "
            f"{people[MAIN_METRIC]:.1f} against the first label, and the guess {people['blind']:.1f}."
        )
    return text


def _margin(found: Figures) -> str:
    blind = found["blind"][found["best_blind"]][MAIN_METRIC]
    if "model" not in found:
        return (
            f"No model was given. A score of {blind:.1f} or less here is no evidence that a model watches, "
            "so report this guess beside any result. Add --predictions to test a model against it."
        )
    lead = found["margin"][MAIN_METRIC]
    scores = f"It scores {found['model'][MAIN_METRIC]:.1f} against {blind:.1f}"
    if found["videos"]["test"] < MIN_VIDEOS:
        return f"There are too few test videos to say whether the model beats guessing. {scores}."
    low, high = lead["interval"]
    verdict = "beats" if low > 0 else "loses to" if high < 0 else "is not shown to beat"
    close = ", which is too close to call" if low <= 0 <= high else ""
    margin = f"a margin of {lead['margin']:+z.1f} points ({_bounds(lead['interval'])})"
    return f"The model {verdict} guessing. {scores}: {margin}{close}."


def _video(found: Figures) -> str:
    share = found["video_share"]
    if "model" not in found:
        return (
            "Annotations alone cannot tell that. A model can use the video and still lose to guessing, or "
            "beat our guess with a better one."
        )
    if share is None:
        return (
            "What it owes to the video cannot be told from these answers. Too few sentences recur on another "
            "video of the same length, so run the model again on wrong videos."
        )
    own, other, lost = share["own"], share["other_video"], share["lost"]
    if share["from"] == "control":
        scores = f"It scores {own:.1f} on the right videos and {other:.1f} on wrong ones of the same length"
    else:
        scores = (
            f"Of the {found['queries']['test']:,} queries, {share['queries']:,} have a twin: the same "
            f"sentence on another video of about the same length. On those it scores {own:.1f} with its own "
            f"answers and {other:.1f} with its answers to their twins"
        )
    if not share["interval"]:
        return f"There are too few test videos to say whether it uses the video. {scores}."
    loss = f"a loss of {lost:z.1f} points ({_bounds(share['interval'])})"
    verdict, check = doubt(found)
    if share["interval"][0] > 0:
        text = f"{verdict or 'It uses the video.'} {scores}: {loss}, or {lost / own:.0%} of that score."
    else:
        text = f"{verdict or 'None of its score is shown to come from the video.'} {scores}: {loss}."
    return f"{text} {check}".strip()


def doubt(found: Figures) -> tuple[str, str]:
    """A verdict in place of the interval's, and why the video's share may mislead. Either may be ""."""
    share = found["video_share"]
    if not share or not share["interval"]:
        return "", ""
    low, high = share["interval"]
    if share["from"] == "twins" and low > 0 and (credit := found["leak"]["twins"]):
        verdict = "It uses the video, or else the order of the queries." if low <= credit else ""
        return (
            verdict,
            f"A blind model that sees the queries' order could lose some too: ours loses {credit:.1f}.",
        )
    if share["from"] == "control" and low <= 0 and not found["control"]["confirmed"]:
        # If it beats guessing and loses nothing, it may well have been run on the right videos twice.
        unlikely = high < 0 or found["margin"][MAIN_METRIC]["interval"][0] > 0
        check = "was not swapped with the predictions" if high < 0 else "was really made on the wrong videos"
        verdict = "This control cannot settle whether it uses the video." if unlikely else ""
        return verdict, f"The control names no video, so check that it {check}, and give each answer its vid."
    return "", ""


def missed(found: Figures) -> str:
    """How the model does where guessing fails."""
    if not (rest := found["blind_missed"]):
        return "Some fair guess finds every test moment."
    bounds = f" ({_bounds(rest['interval'])})" if rest["interval"] else ""
    return (
        f"The fair guesses all miss {rest['queries']:,} of the {found['queries']['test']:,} queries. "
        f"On those the model's {MAIN_METRIC} is {rest['model']:.1f}{bounds}. The best fixed span for those "
        f"very queries, which is blind too, scores {rest[ORACLE]:.1f}."
    )


def warnings(found: Figures) -> list[str]:
    """What could make the three answers mislead, whatever the model."""
    notes = []
    if found["videos"]["test"] < MIN_VIDEOS:
        notes.append(f"With fewer than {MIN_VIDEOS} test videos, scores are rough and intervals too narrow.")
    if shared := found["shared_videos"]:
        notes.append(f"Videos in both splits: {shared:,}. A model can score on those by remembering.")
    return notes


def broken_answers(found: Figures) -> list[str]:
    control = [f"In the control: {note}" for note in (found["control"] or {}).get("notes", ())]
    return [*found.get("model", {}).get("notes", ()), *control]


def terminal(title: str, found: Figures) -> str:
    """The whole audit as the command prints it."""
    queries, model = found["queries"], found.get("model")
    lines = [f"{title}: {queries['train']:,} training and {queries['test']:,} test queries."]
    lines += [textwrap.fill(note, WIDTH) for note in (*warnings(found), *broken_answers(found))]
    for number, (key, question) in enumerate(QUESTIONS.items(), 1):
        lines += ["", f"{number}. {question}", _indented(found["answers"][key])]
    if found["commands"] and not found["video_share"]:
        lines += [f"     {command}" for command in found["commands"]]
    elif found["commands"]:
        lines.append(_indented("Twins are the commoner sentences; a --control measures every query."))

    rows = {
        {LEAK: f"{LEAK} (leak)", ORACLE: f"{ORACLE} (oracle)"}.get(n, n): s for n, s in found["blind"].items()
    }
    rows |= {f"people ({people['queries']:,} queries)": people} if (people := found["people"]) else {}
    heading = "".join(f"{metric:>8}" for metric in HEADLINE_METRICS)
    lines += ["", f"{'Scores, %':<25}{heading}  {MAIN_METRIC} interval"]
    for name, scores in (rows | ({"model": model} if model else {})).items():
        cells = "".join(f"{scores[metric]:8.2f}" for metric in HEADLINE_METRICS)
        lines.append(f"{name:<25}{cells}{bounds_in_words(scores['intervals'].get(MAIN_METRIC))}")
    lines.append(f"The first {len(found['blind'])} rows see no video. Intervals are 95%, over whole videos.")
    if model:
        lines += ["", "The model's margin over the best guess, leak and oracle aside, and its interval:"]
        for metric, lead in found["margin"].items():
            bounds = bounds_in_words(lead["interval"])
            lines.append(f"{metric:<8}{lead['margin']:+7.2f} over {lead['baseline']:<12}{bounds}")
        lines.append(textwrap.fill(missed(found), WIDTH))

    lines += ["", *(f"{name:<11}{found[key]:7.2f}  ({meaning})" for key, (name, meaning) in BIASES.items())]
    words = ", ".join(entry["word"] for entry in found["biased_words"])
    lines += ["", f"Words that give the moment away: {words or 'none found'}."]
    for name, counts in zip(("training", "test"), found["dirt"].values(), strict=True):
        lines.append(f"Dirty {name} rows: {dirt_in_words(counts) or 'none'}.")
    return "\n".join(lines)


def _indented(text: str) -> str:
    # A conclusion is never split over two lines, since it opens the paragraph.
    return textwrap.fill(text, WIDTH, initial_indent="   ", subsequent_indent="   ", break_on_hyphens=False)
