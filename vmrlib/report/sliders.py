"""Pictures that redraw as a slider moves. They need a live kernel, so a notebook shows a still one first."""

from collections.abc import Callable, Sequence
from io import BytesIO
from math import ceil
from typing import Any

import ipywidgets as widgets
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from vmrlib.bias.density import density
from vmrlib.data.annotations import Annotations
from vmrlib.edits import redis
from vmrlib.edits.time_map import TimeMap
from vmrlib.errors import VmrlibError
from vmrlib.methods import Diversified
from vmrlib.report.adaptation import augmented_moments
from vmrlib.report.bias_plots import plot_bandwidths, plot_densities, plot_dial
from vmrlib.report.kong_plots import plot_edits
from vmrlib.runs.corpus import Corpus

MAX_BETA_QUERIES = 4000  # an edit takes memory for every clip of every query


class Slider(widgets.VBox):
    """A `control` above a `picture` of `draw(control.value)`, whose latest `figure` is kept."""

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


def bias() -> Slider:
    """The annotation generator's dial: where moments fall, and what guessing earns."""
    control = widgets.FloatSlider(0.5, min=0, max=1, step=0.1, readout_format=".1f", description="bias")
    return Slider(control, lambda value: plot_dial([value]))


def bandwidth(moments: np.ndarray) -> Slider:
    """The density of moments (n, 2), at a multiple of Silverman's bandwidth."""
    control = widgets.FloatLogSlider(1, base=2, min=-2, max=3, step=0.25, description="h ×")
    return Slider(control, lambda scale: plot_bandwidths(moments, [scale]))


def warp(video: TimeMap, span: Sequence[float] = (0.5, 0.9)) -> Slider:
    """One video from `without_features`, with its moment moved to a span under both readings of ReDis."""

    def draw(new_span: Sequence[float]) -> Figure:
        spans = np.array([new_span])
        return plot_edits(
            {
                "original": video,
                "cut at the annotated times": redis.warp(video, spans),
                "cut at the generated times": redis.relabel(video, spans),
            }
        )

    control = widgets.FloatRangeSlider(value=tuple(span), min=0, max=1, step=0.02, description="new span")
    return Slider(control, draw)


def beta(data: Corpus | Annotations) -> Slider:
    """Where moments lie once Ren et al.'s edits use this β. Of a corpus, the training split is shown."""
    rows = (data.splits["train"] if isinstance(data, Corpus) else data).clean()
    if not len(rows):
        raise VmrlibError("No query has a moment inside its video: check the times and durations.")
    rows = rows[:: ceil(len(rows) / MAX_BETA_QUERIES)]
    original = rows.fractions[:, 0]

    def draw(beta_s: float) -> Figure:
        partners = augmented_moments(rows, Diversified(shorten_beta_s=beta_s, lengthen_beta_s=beta_s))
        panels = {
            "original": original,
            f"partners, β = {beta_s:g} s": partners,
            "both together": np.concatenate([original, partners]),
        }
        return plot_densities({title: density(moments) for title, moments in panels.items()}, same_scale=True)

    return Slider(
        widgets.FloatSlider(10, min=1, max=60, step=1, readout_format=".0f", description="β (s)"), draw
    )
