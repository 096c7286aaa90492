"""The notebooks' own sliders, moved as a browser would move them."""

import ipywidgets as widgets
import matplotlib.pyplot as plt
import numpy as np
import pytest
from notebook_cells import definitions, slider_of

from vmrlib.data.annotations import Annotations
from vmrlib.edits.time_map import without_features
from vmrlib.report.plots import Slider


def move(slider, value):
    """Move the slider as a browser does, and give the panels of the new picture."""
    before, figures = bytes(slider.picture.value), plt.get_fignums()
    slider.control.set_state({"value": value})
    after = bytes(slider.picture.value)
    assert after.startswith(b"\x89PNG") and after != before
    assert plt.get_fignums() == figures
    return slider.figure.axes


def heights(ax):
    """A density panel's image, by end and start."""
    return ax.images[0].get_array().filled(0)


def peak(ax):
    image = heights(ax)
    end, start = np.unravel_index(image.argmax(), image.shape)
    return np.array([start, end]) / (len(image) - 1)


def one_video(start_s, end_s, query="a person opens the door"):
    return Annotations.of(["toy"], [20], [[start_s, end_s]], [query])


def test_more_bias_piles_moments_up_and_lets_the_words_give_them_away():
    slider = slider_of(definitions("01"), "bias")
    (flat, weak), (piled, strong) = move(slider, 0), move(slider, 1)
    assert heights(piled).max() > 1.3 * heights(flat).max()
    assert peak(piled)[0] < 0.1
    assert [label.get_text() for label in strong.get_yticklabels()] == ["prior", "text"]
    (weak_prior, weak_text), (prior, text) = (
        [bar.get_width() for bar in ax.patches] for ax in (weak, strong)
    )
    assert abs(weak_text - weak_prior) < 5
    assert prior > weak_prior + 5 and text > prior + 10


def test_the_bandwidth_widens_each_bell():
    # Two tight clusters, far enough apart that each peak is one bell, whose height goes as 1 / h^2.
    slider = slider_of(
        definitions("01", train=np.repeat([[0.125, 0.375], [0.625, 0.875]], 2048, axis=0)), "h ×"
    )
    (narrow,), (wide,) = move(slider, 0.25), move(slider, 0.5)
    assert heights(narrow).max() / heights(wide).max() == pytest.approx(4, rel=0.02)
    assert wide.get_title() == "h × 0.5 = 0.031"


@pytest.mark.parametrize(
    ("span", "first", "last", "footage"),
    [
        ((0.3, 0.7), 6, 14, [2, 2, 3, 3, 4, 4, 5, 5]),
        ((0, 0.1), 0, 2, [3, 5]),
        ((0, 1), 0, 20, np.repeat([2, 3, 4, 5], 5).tolist()),
        ((1, 1), 19, 20, [4]),
    ],
)
def test_the_warp_moves_both_labels_and_only_one_reading_moves_the_footage(span, first, last, footage):
    (ax,) = move(slider_of(definitions("02", video=without_features(one_video(2, 6))), "new span"), span)
    frames = [(p.get_x(), p.get_x() + p.get_width()) for p in ax.patches if not p.get_fill()]
    np.testing.assert_allclose(frames, [(2, 6), (first, last), (first, last)])
    original, warped, relabelled = np.reshape([int(text.get_text()) for text in ax.texts], (3, 20)).tolist()
    assert warped[first:last] == footage
    assert relabelled == original == list(range(20))


def test_beta_delays_an_opening_moment_by_exactly_beta():
    slider = slider_of(definitions("04", lead=one_video(0, 5)), "β (s)")
    for beta_s in 1, 60:
        original, partners, _ = move(slider, beta_s)
        assert peak(original) == pytest.approx([0, 0.25], abs=0.01)
        assert peak(partners) == pytest.approx(np.array([beta_s, beta_s + 5]) / (20 + beta_s), abs=0.01)


def test_a_late_moment_is_shortened_only_while_beta_is_under_its_start():
    slider = slider_of(definitions("04", lead=Annotations.concat([one_video(12, 16)] * 200)), "β (s)")
    early = []
    for beta_s in 11, 12:
        partners = heights(move(slider, beta_s)[1])
        early.append(partners[:, : len(partners) // 2].sum() / partners.sum())
    assert early == pytest.approx([0.5, 0], abs=0.15)


def test_a_picture_that_cannot_be_drawn_is_an_error_of_the_cell():
    with pytest.raises(ZeroDivisionError):
        Slider(widgets.IntSlider(0), lambda value: 1 / value)
