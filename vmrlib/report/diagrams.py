"""The two papers' overview figures, redrawn for the methods as they are built here."""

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

Boxes = Mapping[str, tuple[float, float, str, str]]  # name -> x, y, text, kind


def _diagram(boxes: Boxes, paths: Sequence[str], headings: Mapping[str, float]) -> Figure:
    """Boxes, joined by arrows along each path of names."""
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


def dea_diagram() -> Figure:
    """Kong's Figure 3."""
    boxes = {
        "data": (0, 3, "original\ntraining data", "data"),
        "encoder": (1, 3, "encoder", "learns"),
        "head": (2, 3, "head", "learns"),
        "answers": (3, 3, "answers on the\ntraining split", "data"),
        "density": (4, 3, "reverse density T\n(eq. 7-10)", "data"),
        "warp": (5, 3, "warped training,\nvalidation and\ntest videos", "data"),
        "both": (0, 0.8, "reversed data,\nand original data\n(replay)", "data"),
        "old": (1.3, 1.3, "old encoder", "learns"),
        "new": (1.3, 0.3, "new encoder", "added by the method"),
        "join": (2.5, 0.8, "W [old, new]\n(eq. 12)", "added by the method"),
        "frozen": (3.6, 0.8, "head", "frozen"),
        "own": (4.9, 1.3, "the model's own loss", "loss"),
        "fair": (4.9, 0.3, "λ × fair loss\n(eq. 13-16)", "loss"),
    }
    paths = [
        "data encoder head answers density warp",
        "both old join frozen own",
        "both new join",
        "frozen fair",
    ]
    return _diagram(
        boxes, paths, {"1. Train, then reverse (ReDis)": 3.55, "2. Grow, freeze and train again (DEA)": 1.85}
    )


def diversified_diagram() -> Figure:
    """Ren's Figure 2."""
    boxes = {
        "video": (0, 2, "video and query", "data"),
        "edit": (0, 1, "shorten or lengthen\n(eq. 4-5)", "added by the method"),
        "partner": (0, 0, "partner video,\nsame query", "data"),
        "encoder": (1.25, 1, "shared encoder:\nco-attention,\ntransformer, gate\n(eq. 1)", "learns"),
        "clips": (2.3, 1.8, "gated clips\nof both videos", "data"),
        "head": (3.4, 1.8, "decoder:\nstart, then end", "learns"),
        "own": (4.8, 2.2, "localisation loss on\nboth videos (eq. 2, 3, 9)", "loss"),
        "apart": (4.8, 1.3, "divergence between the\ntwo answers (eq. 8)", "loss"),
        "pooled": (2.3, 0.2, "[CLS] vectors\nof both videos", "data"),
        "reversal": (3.2, 0.2, "gradient\nreversal", "added by the method"),
        "judge": (4.05, 0.2, "discriminator\n(eq. 6)", "added by the method"),
        "domain": (5, 0.2, "domain loss\n(eq. 7)", "loss"),
    }
    paths = [
        "video edit partner encoder clips head own",
        "video encoder pooled reversal judge domain",
        "head apart",
    ]
    return _diagram(boxes, paths, {})
