"""One look for every figure, and one colour for each method."""

from itertools import cycle
from pathlib import Path

import matplotlib.pyplot as plt

# Okabe and Ito's palette, which readers with the common kinds of colour blindness can tell apart.
# Its vermilion is darkened, since thin lines of it pass for the orange.
COLOURS = {
    "plain": "#0072B2",
    "shuffle": "#E69F00",
    "dea": "#A63603",
    "diversified": "#009E73",
    "blind": "#999999",
    "published": "#CC79A7",
    "truth": "#000000",
    "recipe": "#56B4E9",
}
# Other labels take turns at colours from Paul Tol's muted palette.
_SPARE, _GIVEN = cycle(["#332288", "#999933", "#AA4499", "#44AA99", "#882255", "#DDCC77"]), dict[str, str]()


def colour(name: object) -> str:
    """A label's colour, the same in every plot of a notebook. Add to `COLOURS` to choose one."""
    label = "blind" if str(name).endswith("(blind)") else str(name)
    if label not in COLOURS | _GIVEN:
        _GIVEN[label] = next(_SPARE)
    return (_GIVEN | COLOURS)[label]


def use_style() -> None:
    """Apply the look to every later Matplotlib figure. Figures lay themselves out: no `tight_layout`."""
    plt.style.use(Path(__file__).with_name("vmrlib.mplstyle"))
    plt.rc("axes", prop_cycle=plt.cycler(color=list(COLOURS.values())))
