"""The plots of a search show its own numbers, for every model."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import steadfit as sf
from steadfit.rendering.figures import FLAGGED_COLOR
from steadfit.rendering.marks import TOOLTIPS_BY_AXES
from steadfit.rendering.search_plots import StepRange, draw_monitoring_lines

load = sf.datasets.load
FITS = {
    "lm": lambda: sf.lm("Y ~ X1 + X2 + X3", load("hbk")),
    "glm": lambda: sf.glm("breaks ~ wool + tension", load("warpbreaks"), family="poisson"),
    "lme": lambda: sf.lme("distance ~ age", load("orthodont")[:48], random="1 | Subject"),
    "coxph": lambda: sf.coxph("Surv(time, status) ~ karno + age", load("veteran")[:60]),
    "nls": lambda: sf.nls("rate ~ V*conc/(K + conc)", load("puromycin"), start={"V": 200, "K": 1}),
    "wps": lambda: sf.wps("loss ~ dd(hard, tens)", load("rubber")),
    "redmon": lambda: sf.redmon("dist ~ speed", load("cars")),
}
KINDS = {
    "lm": "anova cook leverage params scale tvalues",
    "glm": "aic anova cook deviance leverage params scale tvalues",
    "lme": "anova cook fit_statistics leverage params random_params scale tvalues",
    "coxph": "anova cook leverage llf lrt params proportionality tvalues wald",
    "nls": "cook leverage params scale tvalues",
    "wps": "fit_statistics scale",
    "redmon": "cuts fit_statistics scale",
}


@cache
def get_search(model="lm"):
    with warnings.catch_warnings(action="ignore", category=sf.SteadfitWarning):
        return sf.forward_search(FITS[model]())


def list_entry_marks(ax):
    return [line.get_xdata()[0] for line in ax.lines if line.get_gid() == "entry"]


@pytest.mark.parametrize("model", FITS)
def test_every_model_has_its_plots_and_none_is_empty(model):
    for kind in ["overview", "outlier_test", "residuals", *KINDS[model].split()]:
        for ax in get_search(model).plot(kind).axes:
            assert ax.get_xlabel() == "Subset size m", kind
            assert ax.get_ylabel(), kind
            assert "Not defined at these steps" not in [text.get_text() for text in ax.texts], kind


def test_every_panel_marks_where_the_outliers_enter():
    figures = [
        get_search().plot(kind) for kind in get_search().charts() if kind != "error_distribution"
    ]
    assert {tuple(list_entry_marks(ax)) for figure in figures for ax in figure.axes} == {(65,)}


def test_selected_coefficients_and_steps_match_the_search():
    search = get_search()
    axes = search.plot("params", coefficients=["X3", "X1"], steps=(50, 70)).axes
    assert [ax.get_title() for ax in axes] == ["X3", "X1"]
    x, y = axes[0].lines[0].get_data()
    assert x.tolist() == list(range(50, 71))
    assert y.tolist() == search.params.loc[50:70, "X3"].tolist()


def test_the_t_plot_is_corrected_for_trimming():
    search = get_search()
    (ax,) = search.plot("tvalues", coefficients="X3", steps=(40, None)).axes
    ratios = ax.lines[0].get_ydata() / search.tvalues.loc[40:, "X3"].to_numpy()
    assert ratios[0] < 0.5
    assert ratios[-1] == pytest.approx(1)


def test_flagged_rows_are_coloured_and_labelled_over_the_rest():
    search = get_search()
    (ax,) = search.plot("residuals").axes
    unflagged, flagged = ax.collections
    assert (len(unflagged.get_paths()), len(flagged.get_paths())) == (65, 10)
    assert to_hex(flagged.get_color()[0]) == FLAGGED_COLOR
    assert set() < {text.get_text() for text in ax.texts} <= set(map(str, search.outliers))


def test_selected_rows_are_drawn_with_their_residuals():
    search = get_search()
    (ax,) = search.plot("residuals", rows=[20], steps=(60, 75), ax=Figure().subplots()).axes
    expected = search.residuals(steps=range(60, 76), rows=[20])[20]
    assert ax.collections[0].get_segments()[0][:, 1] == pytest.approx(expected.to_numpy())


def test_the_first_steps_do_not_set_the_scale():
    table = pd.DataFrame({"unstable": [1e6, -1e6, 1, 2, 3]}, index=range(4, 9))
    ax = Figure().subplots()
    draw_monitoring_lines(
        ax, StepRange(first=4, last=8, stable_from=6, clean_size=None), table, "Estimate"
    )
    assert ax.get_ylim() == pytest.approx((0.8, 3.2))


def test_inliers_are_not_coloured_if_they_enter_late_or_share_a_label():
    def get_coloured_sizes(search):
        (ax,) = search.plot("outlier_test").axes
        return next(line for line in ax.lines if line.get_marker() == "D").get_xdata()

    late = get_search().entering.loc[65:]
    assert not late.isin(get_search().outliers).all()
    assert (
        get_coloured_sizes(get_search()).tolist()
        == late.index[late.isin(get_search().outliers)].tolist()
    )
    repeated = sf.lm("Y ~ X1 + X2 + X3", load("hbk").set_axis([7] * 75))
    assert get_coloured_sizes(sf.forward_search(repeated)).min() == 65


def test_many_rows_are_downsampled_with_their_extremes():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((3000, 2)), columns=["x", "y"])
    data.loc[1234, "y"] = 30
    (ax,) = sf.forward_search(sf.lm("y ~ x", data)).plot("residuals").axes
    assert ax.get_xlabel() == "Subset size m (last 20 stretched)"
    left, right = ax.transAxes.inverted().transform(ax.transData.transform([[2980, 0], [3000, 0]]))
    assert right[0] - left[0] == pytest.approx(0.3, abs=0.02)
    names = TOOLTIPS_BY_AXES[ax][0].names
    assert 200 < len(names) <= 400
    assert {"1234", str(data["y"].idxmin())} <= set(names)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("wald", {}, "kind must be one of 'overview'"),
        ("params", {"coefficients": ["X9"]}, "among 'Intercept', 'X1', 'X2' and 'X3', not 'X9'"),
        ("params", {"coefficients": []}, "coefficients must be among"),
        ("params", {"rows": [1]}, "no option 'rows'. It takes steps, coefficients"),
        ("residuals", {"rows": [1, 999]}, "do not include 999"),
        ("anova", {"terms": "X9"}, "terms must be among"),
        ("scale", {"steps": (70, 60)}, "at least two steps"),
        ("scale", {"steps": 60}, "a first and a last m"),
    ],
)
def test_invalid_plot_options_raise(kind, options, message):
    with pytest.raises(sf.SteadfitError, match=message):
        get_search().plot(kind, **options)


def test_small_panels_have_enough_ticks_to_give_a_scale():
    figure = Figure(figsize=(2.2, 2))
    steps = pd.DataFrame({"x": 1.0}, index=range(77, 147))
    draw_monitoring_lines(ax := figure.subplots(), StepRange(77, 146, 77, None), steps, "x")
    assert sum(77 <= tick <= 146 for tick in ax.get_xticks()) >= 2
