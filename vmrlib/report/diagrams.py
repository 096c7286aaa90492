"""Boxes and arrows, for the overview of a method."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from matplotlib.patches import Patch

# Each kind has its own outline too, so the diagrams read without colour.
_KINDS: dict[str, dict[str, Any]] = {
    "data": {"facecolor": "white", "edgecolor": "0.4", "linestyle": "-", "linewidth": 0.8},
    "learns": {"facecolor": "#CCE3F0", "edgecolor": "#0072B2", "linestyle": "-", "linewidth": 1.2},
    "added by the method": {
        "facecolor": "#FBE3CC",
        "edgecolor": "#D55E00",
        "linestyle": "-",
        "linewidth": 2.4,
    },
    "frozen": {"facecolor": "0.9", "edgecolor": "0.3", "linestyle": "--", "linewidth": 1.2},
    "loss": {"facecolor": "#FCF9D9", "edgecolor": "0.3", "linestyle": ":", "linewidth": 1.2},
}

type Boxes = Mapping[str, tuple[float, float, str, str]]  # name -> x, y, text, kind


def diagram(boxes: Boxes, paths: Sequence[str], headings: Mapping[str, float]) -> Figure:
    """Boxes, joined by arrows along each path of names. Each heading is written at its height."""
    fig, ax = plt.subplots(figsize=(9.6, 4.4))
    drawn = {
        name: ax.text(
            x, y, text, ha="center", va="center", size=9, bbox={"boxstyle": "round,pad=0.5", **_KINDS[kind]}
        )
        for name, (x, y, text, kind) in boxes.items()
    }
    for names in map(str.split, paths):
        for a, b in zip(names, names[1:], strict=False):
            ends = {"patchA": drawn[a].get_bbox_patch(), "patchB": drawn[b].get_bbox_patch()}
            ax.annotate(
                "", boxes[b][:2], boxes[a][:2], arrowprops={"arrowstyle": "-|>", "color": "0.25", **ends}
            )
    for heading, y in headings.items():
        ax.text(-0.5, y, heading, weight="bold", size=10)
    xs, ys, *_ = zip(*boxes.values(), strict=True)
    ax.set(xlim=(-0.55, max(xs) + 0.55), ylim=(min(ys) - 0.45, max([*ys, *headings.values()]) + 0.35))
    ax.set_axis_off()
    kinds = [kind for kind in _KINDS if any(box[3] == kind for box in boxes.values())]
    fig.legend([Patch(**_KINDS[kind]) for kind in kinds], kinds, loc="outside lower center", ncols=len(kinds))
    return fig
