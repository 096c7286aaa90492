"""Plots and summaries that notebooks rely on, on data that the profiles do not have."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from vmrlib.data.annotations import Annotations
from vmrlib.report import adaptation, bias_plots, bias_tables


def test_a_query_beside_a_span_is_never_read_as_a_formula():
    fig, ax = plt.subplots()
    bias_plots.draw_spans(ax, np.array([[0, 1]]), [r"pays $\nope$"], ["black"])
    fig.draw_without_rendering()
    assert not ax.get_yticklabels()[0].get_parse_math()
    plt.close(fig)


def test_the_word_that_stands_in_for_a_rare_one_finds_its_queries():
    rows = Annotations.of(["a", "b"], [9, 9], [[0, 1], [1, 2]], ["horses run", "horses eat"])
    word = adaptation.word_or_commonest("lead", rows)
    assert word == "horses" and adaptation.says(rows, word).all()


def test_model_bias_foretells_only_where_the_most_biased_guesser_wins():
    index = pd.MultiIndex.from_arrays([list("aabbbc"), list("xyxyzx")], names=["data set", "guesser"])
    check = pd.DataFrame({"model bias": [80, 60, 80, 60, 60.2, 70], "R1@0.5": [9, 5, 1, 2, 7, 3]}, index)
    assert bias_tables.foretelling(check) == ([True, False], 5)
