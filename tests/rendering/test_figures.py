"""Invariants of all plots: literal text, user-supplied axes, no global state, any data size."""

import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from steadfit import SteadfitError, SteadfitWarning
from steadfit.rendering import marks
from steadfit.rendering.canvas import save_figure, show_figures
from steadfit.rendering.diagnostic_plots import create_residual_chart
from steadfit.rendering.drawing import render_chart
from steadfit.rendering.effect_plots import create_lsmeans_chart
from steadfit.rendering.figures import Chart

MARKUP_STRINGS = ["$a_{$", "<b>x</b>", r"\$1 & $2", "_hidden"]
RESIDUAL_CHART = create_residual_chart([1, 2, 3, 4], [0.5, -3, 2, 1], MARKUP_STRINGS)


def extract_svg_texts(figure):
    stream = io.BytesIO()
    save_figure(figure, stream, "svg")
    return [node.text for node in ElementTree.fromstring(stream.getvalue()).findall(".//{*}text")]


def create_interaction_table():
    index = pd.MultiIndex.from_product([MARKUP_STRINGS, MARKUP_STRINGS], names=["$x_$", "g"])
    estimate = np.r_[np.nan, 1:16]
    return pd.DataFrame({"estimate": estimate, "lower": estimate - 1, "upper": estimate + 2}, index)


def test_text_is_literal_in_ticks_legends_titles_and_captions():
    chart = create_lsmeans_chart(create_interaction_table(), "x:g")
    texts = extract_svg_texts(render_chart(chart, title="$t^$\x00", caption="$c_$"))
    assert [texts.count(text) for text in MARKUP_STRINGS] == [2] * 4
    assert {"$x_$", r"$t^$\x00", "$c_$", "Not estimable: 1 of 16"} <= set(texts)


def test_an_interaction_plot_has_a_line_and_intervals_for_each_level():
    (ax,) = render_chart(create_lsmeans_chart(create_interaction_table(), "x:g")).axes
    assert ax.lines[1].get_ydata().tolist() == [1, 5, 9, 13]
    assert ax.collections[1].get_segments()[2][:, 1].tolist() == [8, 11]


def test_log_axes_have_plain_labels():
    chart = Chart("", "", lambda canvas: canvas.create_panel().semilogy([1, 1000]))
    assert {"10", "100"} <= set(extract_svg_texts(render_chart(chart)))


def test_global_state_is_unchanged():
    from matplotlib import pyplot

    before = dict(matplotlib.rcParams), pyplot.get_fignums()
    extract_svg_texts(render_chart(RESIDUAL_CHART))
    assert (dict(matplotlib.rcParams), pyplot.get_fignums()) == before


def test_single_axes_is_subdivided_and_other_axes_are_unchanged():
    figure = Figure()
    other_axes, target_axes = figure.subplots(1, 2)
    other_axes.set_title("$x^2$")
    assert render_chart(RESIDUAL_CHART, ax=target_axes) is figure
    assert len(figure.axes) == 6
    assert all(ax.get_position().x0 > 0.5 for ax in figure.axes[2:])
    assert other_axes.title.get_parse_math()


def test_one_axes_per_panel_is_used_directly():
    axes = Figure().subplots(2, 2)
    assert render_chart(RESIDUAL_CHART, ax=axes).axes == list(axes.flat)
    assert axes[0, 1].get_xlabel() == "Normal quantile"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"colour": 1}, "no option 'colour'"), ({"ax": "left"}, "must be a matplotlib Axes")],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(SteadfitError, match=message):
        render_chart(RESIDUAL_CHART, **options)


def test_binning_preserves_isolated_points():
    x, y = np.random.default_rng(0).standard_normal((2, 200_000))
    x[7], y[7] = 4.5, -6
    (ax,) = render_chart(
        Chart("", "", lambda c: marks.draw_points(c.create_panel(), x, y, np.arange(len(x))))
    ).axes
    drawn = ax.collections[0].get_offsets().tolist()
    assert len(drawn) < 20_000
    assert [4.5, -6] in drawn
    assert "7" in marks.TOOLTIPS_BY_AXES[ax][0].names


@pytest.mark.parametrize("residuals", [[0, 0, 0], [np.nan] * 3, [1e300, -1e300, 0], [1e-300, 0, 0]])
def test_degenerate_residuals_render(residuals):
    assert "Fitted value" in extract_svg_texts(
        render_chart(create_residual_chart([1, 1, 1], residuals, list("abc")))
    )


def test_figure_displays_in_notebook_or_window_and_warns_when_headless(monkeypatch):
    from matplotlib import pyplot

    figure = render_chart(RESIDUAL_CHART)
    assert figure._repr_png_().startswith(b"\x89PNG")
    pyplot.switch_backend("agg")
    with pytest.warns(SteadfitWarning, match="no screen"):
        show_figures([figure])
    shown = []
    monkeypatch.setattr(pyplot, "get_backend", lambda: "TkAgg")
    monkeypatch.setattr(pyplot, "show", lambda: shown.append(pyplot.gcf()))
    figure.show()
    assert shown == [figure]
    pyplot.close(figure)
