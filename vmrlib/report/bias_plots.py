"""Pictures of where moments fall, and of what guessing earns."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from vmrlib.bias import blind
from vmrlib.bias.density import as_square, bandwidth, density
from vmrlib.bias.ratio import candidate_density
from vmrlib.data.annotations import Dataset
from vmrlib.data.generator import generate
from vmrlib.report.style import COLOURS
from vmrlib.spans import grid_spans, iou, is_hit

_SPAN_AXES = {"xlabel": "start (fraction of video)", "ylabel": "end (fraction of video)", "aspect": "equal"}
# Hatching marks what is quoted, for readers who cannot tell pink from grey.
_BAR_STYLES: dict[str, dict[str, Any]] = {
    "blind": {"color": COLOURS["blind"]},
    "blind oracle": {"color": "white", "edgecolor": COLOURS["blind"]},
    "published, blind": {"color": COLOURS["blind"], "hatch": "///"},
    "published, with video": {"color": COLOURS["published"], "hatch": "///"},
}


def draw_density(ax: Axes, probabilities: np.ndarray, title: str) -> None:
    """One density over `grid_spans`, in multiples of the uniform one, with its own colour bar."""
    image = as_square(probabilities * len(probabilities))
    shown = ax.imshow(image.T, origin="lower", extent=(0, 1, 0, 1), vmin=0, interpolation="nearest")
    ax.set(title=title, xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], **_SPAN_AXES)
    # No span ends before it starts, which leaves the lower corner free.
    bar = ax.figure.colorbar(shown, cax=ax.inset_axes((0.55, 0.14, 0.4, 0.04)), orientation="horizontal")
    bar.ax.set_title("× uniform", size=8, pad=3)
    bar.ax.tick_params(labelsize=8, length=2, pad=1)


def draw_spans(ax: Axes, spans: np.ndarray, labels: Sequence[str], colours: Sequence[str]) -> None:
    """Spans (n, 2) as bars on a time line, the first on top."""
    ax.barh(range(len(spans)), spans[:, 1] - spans[:, 0], left=spans[:, 0], height=0.6, color=colours)
    ax.set_yticks(range(len(spans)), labels, parse_math=False)
    ax.invert_yaxis()


def _spaced(size: tuple[float, float]) -> Figure:
    """A figure with room between its rows, so that a title is not read with the axis label above it."""
    return plt.figure(figsize=size, layout=ConstrainedLayoutEngine(hspace=0.1))


def plot_densities(densities: Mapping[str, np.ndarray], columns: int = 3, same_scale: bool = False) -> Figure:
    """A panel for each titled density."""
    rows = ceil(len(densities) / columns)
    fig = _spaced((3.1 * columns, 3.4 * rows - 0.3))
    for place, (title, probabilities) in enumerate(densities.items(), start=1):
        draw_density(fig.add_subplot(rows, columns, place), probabilities, title)
    if same_scale:
        images = [ax.images[0] for ax in fig.axes]
        plt.setp(images, clim=(0, max(image.get_clim()[1] for image in images)))
    return fig


def plot_bandwidths(moments: np.ndarray, scales: Sequence[float]) -> Figure:
    """The density of moments (n, 2) at each multiple of Silverman's bandwidth."""
    h = bandwidth(moments)
    panels = {f"h × {k:.3g} = {k * h:.3f}": density(moments, bandwidth_scale=k) for k in scales}
    return plot_densities(panels, len(panels))


def plot_dial(biases: Sequence[float]) -> Figure:
    """For each setting of the generator's dial, its training moments above two blind scores."""
    size = (3.3 * len(biases), 4.2)
    fig, axes = plt.subplots(2, len(biases), figsize=size, height_ratios=(5, 1), squeeze=False)
    for (above, below), bias in zip(axes.T, biases, strict=True):
        data = generate(videos=1000, bias=bias)
        draw_density(above, density(data.train.moments), f"Generated, bias {bias:.2g}")
        above.set_aspect("auto")
        guesses_s = [guesser(data.train, data.test) for guesser in (blind.prior, blind.text)]
        recall = 100 * is_hit(iou(guesses_s, data.test.windows_s[:, 0]), 0.5).mean(axis=1)
        bars = below.barh(["prior", "text"], recall, color=COLOURS["blind"])
        below.bar_label(bars, fmt="%.1f", size=8, padding=2)
        below.set(xlim=(0, 100), xlabel="R1@0.5 without the video (%)")
        below.invert_yaxis()
    return fig


def plot_moments(moments: np.ndarray) -> Figure:
    """Four moments, from early to late, as bars, and up to 3,000 as points."""
    fig, (bars, points) = plt.subplots(1, 2, figsize=(7.5, 3.4))
    by_centre = moments[moments.mean(axis=1).argsort()]
    few, letters = by_centre[(np.array([0.1, 0.4, 0.65, 0.9]) * len(moments)).astype(int)], list("ABCD")
    draw_spans(bars, few, letters, [COLOURS["truth"]])
    bars.set(xlim=(0, 1), xlabel="time (fraction of video)", ylabel="moment", title="A moment is a span")
    points.scatter(*moments[:: ceil(len(moments) / 3000)].T, s=4, color=COLOURS["blind"], alpha=0.5, lw=0)
    points.scatter(*few.T, color=COLOURS["truth"], clip_on=False)
    for letter, point in zip(letters, few, strict=True):
        points.annotate(letter, point, xytext=(5, -11), textcoords="offset points", weight="bold")
    points.set(xlim=(0, 1), ylim=(0, 1), **_SPAN_AXES)
    points.set_title("and also a point", pad=10)
    return fig


def plot_guess(query: str, duration_s: float, truth_s: np.ndarray, guess_s: np.ndarray) -> Figure:
    """One query's annotated moment above a blind guess at it."""
    fig, ax = plt.subplots(figsize=(7, 1.7))
    labels = ["annotated", f"blind guess (IoU {iou(truth_s, guess_s):.2f})"]
    draw_spans(ax, np.stack([truth_s, guess_s]), labels, [COLOURS["truth"], COLOURS["blind"]])
    ax.set(xlim=(0, duration_s), xlabel="time (s)")
    ax.set_title(f"“{query.strip()}”", parse_math=False)
    return fig


def plot_kong_fig1(dataset: Dataset, candidates: np.ndarray, candidates_title: str) -> Figure:
    """Kong's Figure 1: training, test and candidate densities, each above its three likeliest spans."""
    panels = {
        f"(a) {dataset.title}: training": density(dataset.train.moments),
        f"(b) {dataset.title}: test": density(dataset.test.moments),
        f"(c) {candidates_title}": candidate_density(candidates),
    }
    fig, axes = plt.subplots(2, 3, figsize=(9.6, 4.5), height_ratios=(4, 1), sharex=True)
    for (above, below), (title, probabilities) in zip(axes.T, panels.items(), strict=True):
        draw_density(above, probabilities, title)
        above.set_aspect("auto")
        above.tick_params(labelbottom=True)
        peaks = _peaks(probabilities, 3)
        above.scatter(*peaks.T, facecolor="white", edgecolor="black", clip_on=False, zorder=3)
        draw_spans(below, peaks, ["1st", "2nd", "3rd"], [COLOURS["blind"]])
        below.set(xlim=(0, 1), xlabel="time (fraction of video)", ylabel="likeliest")
    return fig


def _peaks(probabilities: np.ndarray, count: int) -> np.ndarray:
    spans, peaks = grid_spans(), []
    for _ in range(count):
        peaks.append(spans[probabilities.argmax()])
        probabilities = probabilities * (iou(spans, peaks[-1]) < 0.3)
    return np.array(peaks)


def plot_blind_baselines(table: pd.DataFrame, max_columns: int = 3) -> Figure:
    """`bias_tables.blind_baselines` as bars of R1@0.5, a panel for each test split."""
    panels = table.groupby(level=["data set", "split"], sort=False)
    columns = min(max_columns, len(panels))
    rows = ceil(len(panels) / columns)
    most_bars = max(len(part) for _, part in panels)
    fig = _spaced((3.6 * columns, (1.1 + 0.18 * most_bars) * rows + 0.3))
    handles = {}
    for place, ((title, split), part) in enumerate(panels, start=1):
        ax = fig.add_subplot(rows, columns, place)
        for row, (kind, score, low, high) in enumerate(part[["kind", "R1@0.5", "low", "high"]].to_numpy()):
            handles[kind] = ax.barh(row, score, **_BAR_STYLES[kind])[0]
            ax.plot([low, high], [row, row], color="black", lw=1)
            ax.text(np.fmax(score, high) + 1, row, f"{score:.2f}", va="center", size=8)
        ax.set_yticks(range(len(part)), part.index.get_level_values("method"))
        ax.set(title=f"{title}, {split}", xlabel="R1@0.5 (%)", xlim=(0, 1.2 * table["R1@0.5"].max() + 8))
        ax.set_ylim(most_bars - 0.4, -0.6)  # bars are equally thick in every panel
    fig.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=2 * min(columns, 2))
    return fig
