"""Pictures of ReDis and DEA."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from vmrlib.bias.density import density
from vmrlib.data.features import BLANK_ROW
from vmrlib.edits.time_map import TimeMap
from vmrlib.report.bias_plots import draw_density
from vmrlib.report.kong_tables import PROTOCOLS
from vmrlib.report.run_plots import draw_interval
from vmrlib.report.scores import BLIND, reversed_view
from vmrlib.report.style import COLOURS
from vmrlib.runs.result import Result
from vmrlib.runs.run import View


def plot_edits(edits: Mapping[str, TimeMap]) -> Figure:
    """The first video of each map, made by `without_features`. The first map is the unedited one."""
    fig, ax = plt.subplots(figsize=(9.5, 0.6 * len(edits) + 0.9))
    start, stop = next(iter(edits.values())).moment[0]
    for line, videos in enumerate(edits.values()):
        for time, row in enumerate(videos.rows[0, : videos.lengths[0]]):
            colour = "white" if row == BLANK_ROW else "#F0E442" if start < row <= stop else "0.88"
            ax.add_patch(Rectangle((time, line - 0.3), 1, 0.6, facecolor=colour, edgecolor="0.6", lw=0.5))
            ax.text(
                time + 0.5, line, "" if row == BLANK_ROW else str(row - 1), ha="center", va="center", size=7
            )
        first, last = videos.windows[0, 0] * videos.lengths[0]
        ax.add_patch(Rectangle((first, line - 0.36), last - first, 0.72, fill=False, edgecolor="black", lw=2))
    ax.set_yticks(range(len(edits)), list(edits))
    longest = max(videos.lengths[0] for videos in edits.values())
    ax.set(xlim=(-0.2, longest + 0.2), ylim=(len(edits) - 0.5, -0.5), xlabel="time (clips)")
    ax.set_title(
        "Numbers are source clips; yellow is the moment's footage; the black frame is the label", size=9
    )
    return fig


def plot_stages(results: Mapping[str, Result]) -> Figure:
    """Kong's Figure 4, one row a model."""
    fig, axes = plt.subplots(len(results), 4, figsize=(11.5, 3 * len(results)), squeeze=False)
    for row, (name, result) in zip(axes, results.items(), strict=True):
        panels = {
            "(a) test moments": density(result.run.corpus.splits["test"].moments),
            f"(b) {name}'s training answers": density(result.answers(View("train")).fractions),
            "(c) F, from those answers": result.prediction_density,
            "(d) reversed test moments": density(result.answers(reversed_view(result)).truth.moments),
        }
        for ax, (title, probabilities) in zip(row, panels.items(), strict=True):
            draw_density(ax, probabilities, title)
    return fig


def plot_bias_by_protocol(ratios: pd.DataFrame) -> Figure:
    """Kong's Figure 2, from `bias_by_protocol` for one data set and its resplit."""
    ours = ratios["ours"].droplevel("data set")
    models = ours.index.unique("model")
    fig, axes = plt.subplots(1, len(models), figsize=(4.2 * len(models), 3.2), sharey=True, squeeze=False)
    for ax, model in zip(axes[0], models, strict=True):
        bars = ours.xs(model).reindex(list(PROTOCOLS.values())).dropna()
        for shift, column, colour in (-0.2, "data bias", "0.3"), (0.2, "model bias", "#56B4E9"):
            drawn = ax.bar(np.arange(len(bars)) + shift, bars[column], 0.38, color=colour, label=column)
            ax.bar_label(drawn, fmt="%.1f", size=8)
        ax.set_xticks(range(len(bars)), bars.index)
        ax.set(title=model, xlabel="protocol", ylim=(0, 110))
    axes[0, 0].set_ylabel("bias (%)")
    fig.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return fig


def plot_fair_weights(sweep: pd.DataFrame) -> Figure:
    """Kong's Figure 5, from `fair_weight_sweep`."""
    fig, axes = plt.subplots(1, 2, figsize=(8.5, 3))
    for ax, metric in zip(axes, ("mIoU", "R1@0.5"), strict=True):
        draw_interval(ax, range(len(sweep)), sweep[metric], COLOURS["dea"], "dea")
        for label, colour, dashes in ("base run", "plain", "--"), (BLIND, "blind", ":"):
            ax.axhline(sweep[label, metric].iloc[0], color=COLOURS[colour], ls=dashes, label=label)
        ax.set_xticks(range(len(sweep)), [f"{weight:g}" for weight in sweep.index])
        ax.set(xlabel="λ, the fair loss's weight", ylabel=f"{metric} under ReDis (%)")
    fig.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return fig
