"""Figures of the shift protocol, the shortcut probes and the contest between methods."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from vmrlib.report.comparison import AVERAGE
from vmrlib.report.scores import HEADLINE
from vmrlib.report.shortcuts import SHARE
from vmrlib.report.style import COLOURS
from vmrlib.runs.corpus import Corpus
from vmrlib.runs.devices import feeder_for
from vmrlib.runs.protocols import Original, Shifted

_MARKS = {"prior": "s", "text": "^", "video only": "D"}


def plot_shift(corpus: Corpus, protocol: Shifted, draws: tuple[float, ...] = (0.2, 0.5, 0.9)) -> Figure:
    """The first training query with no order word: its own video, a rotation, and a shift for each draw."""
    samples = feeder_for(corpus, torch.device("cpu")).samples["train"]
    query, firsts = np.argmin(samples.has_order_word, keepdims=True), np.unique(samples.first_row)
    edits = [("annotated", Original(), 0), ("rotation", Shifted(1, 1), 0.3)]
    edits += [("shift", protocol, draw) for draw in draws]
    fig, ax = plt.subplots(figsize=(9, 2.6))
    for line, (_, edit, draw) in enumerate(edits):
        video = edit.videos(samples, query, np.array([draw], float))
        rows, duration_s = video.rows[0], video.duration_s[0]
        source = firsts[np.searchsorted(firsts, rows, side="right") - 1]
        cuts = np.flatnonzero(np.r_[True, (np.diff(rows) != 1) | (np.diff(source) != 0), True])
        colours = np.where(source[cuts[:-1]] == samples.first_row[query], "#9CC7E4", "0.85")
        edges_s = cuts * duration_s / len(rows)
        ax.barh(line, np.diff(edges_s), 0.7, edges_s[:-1], color=colours, edgecolor="white", lw=1.5)
        ax.plot(
            video.windows[0, 0] * duration_s,
            [line, line],
            color=COLOURS["truth"],
            lw=4,
            solid_capstyle="butt",
        )
    ax.set_yticks(range(len(edits)), [label for label, _, _ in edits])
    ax.set(xlabel="time (s)", title="The moment (black) in its own video (blue), among others (grey)")
    ax.invert_yaxis()
    return fig


def plot_shortcuts(shortcuts: pd.DataFrame) -> Figure:
    """For each protocol, the plain model's score as a bar, and the three probes as marks on it."""
    panels = shortcuts.groupby(level="data set", sort=False)
    fig, axes = plt.subplots(1, len(panels), figsize=(1 + 4.5 * len(panels), 3.2), squeeze=False, sharex=True)
    for ax, (title, rows) in zip(axes[0], panels, strict=True):
        lines = np.arange(len(rows))
        ax.barh(lines, rows[HEADLINE, "plain"], 0.7, color=COLOURS["plain"], alpha=0.45, label="plain model")
        for offset, (name, mark) in zip((-0.2, 0, 0.2), _MARKS.items(), strict=True):
            ax.plot(rows[HEADLINE, name], lines + offset, mark, color="0.15", mfc="white", ms=5, label=name)
        labels = [f"{protocol}\nshare {share:.2f}" for (_, protocol), share in rows[SHARE, "share"].items()]
        ax.set_yticks(lines, labels)
        ax.set(title=title, xlabel="R1@0.5 (%)")
        ax.invert_yaxis()
    fig.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return fig


def plot_contest(contest: pd.DataFrame) -> Figure:
    """Each method's gain over plain training, averaged over models, on every test split."""
    average = contest.xs(AVERAGE, level="model")
    panels = average.groupby(level="data set", sort=False)
    fig, axes = plt.subplots(1, len(panels), figsize=(1 + 4 * len(panels), 3), squeeze=False, sharex=True)
    for ax, (title, rows) in zip(axes[0], panels, strict=True):
        rows = rows.droplevel("data set").drop("plain")
        for split, offset, hollow in ("test", -0.13, False), ("iid", 0.13, True):
            if f"{split} gain" not in rows:
                continue
            for line, (method, cells) in enumerate(rows[f"{split} gain"].iterrows()):
                colour = COLOURS[str(method)]
                ax.plot(cells[["low", "high"]], [line + offset] * 2, color=colour, lw=2)
                ax.plot(cells.iloc[0], line + offset, "o", color=colour, mfc="white" if hollow else colour)
        ax.axvline(0, color=COLOURS["plain"], lw=1)
        ax.set_yticks(range(len(rows)), rows.index)
        ax.set(title=title, xlabel="R1@0.5 over plain training (points)", ylim=(len(rows) - 0.5, -0.5))
    keys = [plt.Line2D([], [], marker="o", ls="", color="0.3", mfc=fill) for fill in ("0.3", "white")]
    fig.legend(keys, ["main test split (ood, in a resplit)", "iid"], loc="outside upper center", ncols=2)
    return fig
