"""Pictures that several notebooks draw. A plot that only one uses is written in that notebook."""

from collections.abc import Callable, Mapping, Sequence
from io import BytesIO
from math import ceil
from textwrap import shorten
from typing import Any

import ipywidgets as widgets
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from vmrlib.bias.density import as_square
from vmrlib.data.features import BLANK_ROW
from vmrlib.edits.time_map import TimeMap
from vmrlib.report.scores import Groups
from vmrlib.report.style import colour
from vmrlib.runs.prediction import Answers
from vmrlib.spans import iou


def grid(count: int, columns: int, size: tuple[float, float], **sharing: Any) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, each of about `size` inches, in rows of up to `columns`."""
    columns = min(columns, count)
    rows = ceil(count / columns)
    spaced = ConstrainedLayoutEngine(hspace=0.1)  # or a title is read with the axis label above it
    inches = max(size[0] * columns, 5), size[1] * rows
    fig, axes = plt.subplots(rows, columns, figsize=inches, squeeze=False, layout=spaced, **sharing)
    for spare in axes.flat[count:]:
        spare.remove()
    return fig, fig.axes


def legend_above(fig: Figure, columns: int = 4, **options: Any) -> Figure:
    """One legend for every panel's labels."""
    handles = {text: h for ax in fig.axes for h, text in zip(*ax.get_legend_handles_labels(), strict=True)}
    fig.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=columns, **options)
    fig.set_figheight(fig.get_figheight() + 0.25 * ceil(len(handles) / columns))
    return fig


def draw_density(ax: Axes, probabilities: np.ndarray, title: str) -> None:
    """One density over `grid_spans`, in multiples of the uniform one, with its own colour bar."""
    image = as_square(probabilities * len(probabilities))
    shown = ax.imshow(image.T, origin="lower", extent=(0, 1, 0, 1), vmin=0, interpolation="nearest")
    ax.set(title=title, xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], aspect="equal")
    ax.set(xlabel="start (fraction of video)", ylabel="end (fraction of video)")
    # No span ends before it starts, which leaves the lower corner free.
    bar = ax.figure.colorbar(shown, cax=ax.inset_axes((0.55, 0.14, 0.4, 0.04)), orientation="horizontal")
    bar.ax.set_title("× uniform", size=8, pad=3)
    bar.ax.tick_params(labelsize=8, length=2, pad=1)


def plot_densities(densities: Mapping[str, np.ndarray], columns: int = 3, same_scale: bool = False) -> Figure:
    """A panel for each titled density."""
    fig, axes = grid(len(densities), columns, (3.1, 3.2))
    for ax, (title, probabilities) in zip(axes, densities.items(), strict=True):
        draw_density(ax, probabilities, title)
    if same_scale:
        images = [ax.images[0] for ax in axes]
        plt.setp(images, clim=(0, max(image.get_clim()[1] for image in images)))
    return fig


def draw_spans(ax: Axes, spans: np.ndarray, labels: Sequence[str], colours: Sequence[str]) -> None:
    """Spans (n, 2) as bars on a time line, the first on top."""
    ax.barh(range(len(spans)), spans[:, 1] - spans[:, 0], left=spans[:, 0], height=0.6, color=colours)
    ax.set_yticks(range(len(spans)), labels, parse_math=False)
    ax.invert_yaxis()


def plot_edits(edits: Mapping[str, TimeMap]) -> Figure:
    """The first video of each map, made by `without_features`. The first map is the unedited one."""
    fig, ax = plt.subplots(figsize=(9.5, 0.6 * len(edits) + 0.9))
    start, stop = next(iter(edits.values())).moment[0]
    for line, videos in enumerate(edits.values()):
        for time, row in enumerate(videos.rows[0, : videos.lengths[0]]):
            fill = "white" if row == BLANK_ROW else "#F0E442" if start < row <= stop else "0.88"
            ax.add_patch(Rectangle((time, line - 0.3), 1, 0.6, facecolor=fill, edgecolor="0.6", lw=0.5))
            number = "" if row == BLANK_ROW else str(row - 1)
            ax.text(time + 0.5, line, number, ha="center", va="center", size=7)
        first, last = videos.windows[0, 0] * videos.lengths[0]
        ax.add_patch(Rectangle((first, line - 0.36), last - first, 0.72, fill=False, edgecolor="black", lw=2))
    ax.set_yticks(range(len(edits)), list(edits))
    longest = max(videos.lengths[0] for videos in edits.values())
    ax.set(xlim=(-0.2, longest + 0.2), ylim=(len(edits) - 0.5, -0.5), xlabel="time (clips)")
    key = "Numbers are source clips; yellow is the moment's footage; the black frame is the label"
    ax.set_title(key, size=9)
    return fig


def plot_curves(panels: Mapping[str, Groups], columns: int = 3, same_scale: bool = False) -> Figure:
    """Validation mIoU by epoch, a line for each seed of each group. A dot marks the chosen epoch."""
    fig, axes = grid(len(panels), columns, (3.3, 2.4), sharey=same_scale)
    for ax, (title, groups) in zip(axes, panels.items(), strict=True):
        for name, result in ((name, result) for name, group in groups.items() for result in group):
            curve, base = result.curve()["val mIoU"], result.run.base
            curve.index += base.schedule.epochs if base else 0
            label = f"{name} (original and reversed validation)" if base else str(name)
            ax.plot(curve, color=colour(name), lw=1.3, label=label)
            ax.plot(curve.idxmax(), curve.max(), "o", color=colour(name), ms=4)
        ax.set(title=title, xlabel="epoch", ylabel="validation mIoU (%)")
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return legend_above(fig, 2 * min(columns, len(panels)))  # any more would run off the figure


def draw_band(ax: Axes, x: Sequence[float], estimates: pd.DataFrame, label: str, marker: str = "o") -> None:
    """A line through the estimates, in a band from `low` to `high`."""
    ax.plot(x, estimates.iloc[:, 0], marker=marker, ms=4, color=colour(label), label=label)
    ax.fill_between(x, estimates["low"], estimates["high"], color=colour(label), alpha=0.15, lw=0)


def draw_gains(ax: Axes, gains: pd.DataFrame, shift: float = 0, **look: Any) -> None:
    """A dot and a bar for each gain, coloured by its last label, the first on top."""
    keys = gains.index.to_frame().astype(str).to_numpy()
    for line, (key, (_, cells)) in enumerate(zip(keys, gains.iterrows(), strict=True)):
        ax.plot(cells[["low", "high"]], [line + shift] * 2, color=colour(key[-1]), lw=2)
        ax.plot(cells.iloc[0], line + shift, "o", color=colour(key[-1]), **look)
    ax.axvline(0, color=colour("plain"), lw=1)
    ax.set_yticks(range(len(keys)), list(map(", ".join, keys)))
    ax.set(xlabel=f"gain in {gains.columns[0]} (points)", ylim=(len(keys) - 0.5, -0.5))


def at_percentiles(
    before: Answers, after: Answers, percentiles: Sequence[int] = (90, 50, 10), among: Any = slice(None)
) -> dict[int, int]:
    """The query at each percentile of the change in IoU, so that no case is picked by eye."""
    old, new = (iou(part.spans_s[:, :1], part.truth.windows_s).max(axis=1) for part in (before, after))
    rows = np.arange(len(old))[among]
    ranked = rows[np.argsort((new - old)[rows], kind="stable")]
    return {percentile: ranked[round(percentile / 100 * (len(rows) - 1))] for percentile in percentiles}


def draw_case(ax: Axes, answers: Mapping[str, Answers], row: int, title: str) -> None:
    """One query's moment above each labelled answer."""
    truth = next(iter(answers.values())).truth
    spans_s = {name: part.spans_s[row, 0] for name, part in answers.items()}
    labels = [f"{name}, IoU {iou(span, truth.windows_s[row]).max():.2f}" for name, span in spans_s.items()]
    colours = [colour(name) for name in ("truth", *answers)]
    draw_spans(ax, np.stack([truth.windows_s[row, 0], *spans_s.values()]), ["moment", *labels], colours)
    ax.set(xlim=(0, truth.duration_s[row]), xlabel="time (s)")
    ax.set_title(f"{title}\n“{shorten(truth.query[row], 50, placeholder='…')}”", size=9, parse_math=False)


class Slider(widgets.VBox):
    """A `control` above a `picture` of `draw(control.value)`. It needs a live kernel."""

    def __init__(self, control: widgets.ValueWidget, draw: Callable[[Any], Figure]) -> None:
        # An Output widget would swallow errors, and a broken slider would pass a headless run.
        picture = widgets.Image(format="png")
        super().__init__([control, picture], layout={"align_items": "flex-start"})
        self.control, self.picture, self._draw = control, picture, draw
        control.continuous_update = False  # drawing is slower than dragging
        control.layout.width, control.style.description_width = "32em", "initial"
        control.observe(self._redraw, "value")
        self._redraw()

    def _redraw(self, change: object = None) -> None:
        self.figure, png = self._draw(self.control.value), BytesIO()
        plt.close(self.figure)  # or the notebook would also show it as a still
        self.figure.savefig(png, format="png", dpi=100)
        self.picture.value = png.getvalue()
