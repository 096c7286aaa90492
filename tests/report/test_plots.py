from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from vmrlib.report.plots import draw_spans, plot_curves
from vmrlib.report.style import COLOURS


def test_a_query_beside_a_span_is_never_read_as_a_formula():
    fig, ax = plt.subplots()
    draw_spans(ax, np.array([[0, 1]]), [r"pays $\nope$"], ["black"])
    fig.draw_without_rendering()
    assert not ax.get_yticklabels()[0].get_parse_math()
    plt.close(fig)


def test_any_label_gets_a_colour_of_its_own_and_keeps_it():
    group = [
        SimpleNamespace(run=SimpleNamespace(base=None), curve=lambda: pd.DataFrame({"val mIoU": [1, 2]}))
    ]
    labels = ["plain", "mine", 0.5, ("mine", 2)]
    fig = plot_curves({"a": dict.fromkeys(labels, group), "b": dict.fromkeys(labels[::-1], group)})
    first, second = ([line.get_color() for line in ax.lines[::2]] for ax in fig.axes)
    assert first == second[::-1] and first[0] == COLOURS["plain"]
    assert len({*first[1:]} - {*COLOURS.values()}) == 3
    plt.close(fig)
