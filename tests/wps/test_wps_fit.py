"""End-to-end tests of `wps`."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import load_reference

import steadfit as sf
from steadfit.solvers.surface import monotone

RUBBER = sf.datasets.load("rubber")
AIR = sf.datasets.load("airquality").assign(w=lambda data: 100 / data.temp)
FORMULA = "y ~ ii(a, b) + z + g"
R_CASES = {
    "rubber": (
        "loss ~ dd(hard, tens, knots=((45, 58, 66, 80, 89), (119, 150, 175, 200, 237)))",
        RUBBER,
        None,
        0.05,
    ),
    "air": (
        "ozone ~ di(wind, temp, knots=((2, 6, 9, 12, 15, 21), (57, 65, 72, 78, 84, 90, 97)))"
        " + solar",
        AIR,
        "w",
        0.5,
    ),
}


def generate_data(size=120, seed=0):
    rng = np.random.default_rng(seed)
    a, b, w = rng.random((3, size))
    z, g = rng.standard_normal(size), rng.choice(list("pqr"), size)
    y = 3 / (1 + np.exp(8 - 8 * (a + b))) + 0.7 * z + (g == "q") + rng.normal(0, 0.4, size)
    return pd.DataFrame({"a": a, "b": b, "z": z, "g": g, "w": w + 0.5, "y": y})


def assert_fits_close(fit, other, unit=1.0):
    assert_allclose(fit.knot_values, unit * other.knot_values, rtol=1e-6, atol=1e-7 * unit)
    assert_allclose([fit.edf, fit.df_resid], [other.edf, other.df_resid], rtol=1e-7)
    assert_allclose(fit.tvalues, other.tvalues, rtol=1e-6)


def test_two_by_two_grid_matches_hand_calculation():
    # The cell means are 0, 3, 1 and 2: the second exceeds the last, so those two are pooled.
    data = {"a": [0, 0, 1, 1] * 3, "b": [0, 1, 0, 1] * 3}
    data["y"] = np.add([0, 3, 1, 2] * 3, np.repeat([-1, 0, 1], 4))
    fit = sf.wps("y ~ ii(a, b)", data, cpar=1)
    assert_allclose(fit.knot_values, [[0, 2.5], [1, 2.5]], atol=1e-12)
    assert_allclose(fit.unconstrained.knot_values, [[0, 3], [1, 2]], atol=1e-12)
    assert_allclose([fit.sse, fit.sse_linear, fit.edf, fit.df_resid], [9.5, 23, 3, 8])
    assert_allclose([fit.gcv, fit.unconstrained.gcv], [9.5 / 0.75**2, 18])
    limits = fit.predict({"a": [0], "b": [0]}, interval="confidence").loc[0]
    assert limits["upper"] == pytest.approx(2.306004 * np.sqrt(9.5 / 8 / 3))


@pytest.mark.parametrize("name", R_CASES)
def test_fit_matches_mgcv(name):
    (formula, data, weights, pen), expected = R_CASES[name], load_reference("wps")[name]
    fit = sf.wps(formula, data, weights=weights, pen=pen)
    assert expected["active"] > 0
    assert_allclose([*fit.knot_values.ravel(), *fit.params], expected["coefficients"], rtol=1e-6)
    assert_allclose(fit.fittedvalues, expected["fitted"], rtol=1e-6)
    assert_allclose(fit.unconstrained.fittedvalues, expected["free_fitted"], rtol=1e-7)
    assert fit.unconstrained.edf == pytest.approx(expected["free_edf"])
    variances = fit.basis.compute_variances(fit.problem, fit.optimum.penalties)
    assert_allclose(np.sqrt(variances), expected["unit_errors"])
    for criterion, reference_key in (("auto", "reml"), ("gcv", "gcv")):
        chosen = sf.wps(formula, data, weights=weights, pen=criterion).pen
        # Half the spacing of the penalty grid.
        assert abs(np.log10(chosen / expected[reference_key])) <= 0.051


def test_two_knots_per_axis_match_linear_model():
    data = generate_data().eval("y = y + 5 * (a + b)")
    fit = sf.wps("y ~ ii(a, b, numknots=2) + z + g", data, weights="w")
    plane = sf.lm("y ~ a * b + z + g", data, weights="w")
    assert_allclose(fit.fittedvalues, plane.fittedvalues)
    assert_allclose(fit.bse / fit.sigma, plane.bse[fit.bse.index] / plane.sigma)
    assert_allclose(fit.anova()["F"] * fit.scale, plane.anova().loc[["z", "g"], "mean_sq"])
    assert fit.sse_linear == pytest.approx(sf.lm("y ~ z + g", data, weights="w").deviance)
    assert fit.llf == pytest.approx(plane.llf)
    assert (fit.aic, fit.bic) == pytest.approx((plane.aic, plane.bic))


def test_exact_product_is_recovered_with_covariates():
    data = generate_data(40).assign(y=lambda d: d.a * d.b + 3 * (d.g == "q") + 2 * d.z)
    with pytest.warns(sf.SteadfitWarning, match="fits exactly"):
        fit = sf.wps("y ~ ii(a, b, numknots=(2, 2)) + z + g", data, pen=0)
    assert_allclose(fit.params, [2, 3, 0], atol=1e-12)
    assert_allclose(fit.knot_values, np.outer(*fit.knots), atol=1e-12)
    assert fit.pvalues.isna().all()


def test_constant_response_gives_flat_surface():
    with pytest.warns(sf.SteadfitWarning, match="fits exactly"):
        fit = sf.wps(FORMULA, generate_data().assign(y=0.1))
    assert_allclose(fit.knot_values, 0.1)
    assert (fit.sse, fit.sse_linear) == (0, 0)


@pytest.mark.parametrize("pen", ["auto", "gcv", 0])
def test_fit_is_invariant_to_units_row_order_and_coding(pen):
    data = generate_data()
    baseline = sf.wps(FORMULA, data, weights="w", pen=pen)
    other = data.assign(y=data.y * 1e30, a=data.a * 1e-20, b=data.b + 2000, w=data.w * 1e-9)
    assert_fits_close(sf.wps(FORMULA, other[::-1], weights="w", pen=pen), baseline, 1e30)
    recoded = sf.wps(FORMULA, data.assign(z=data.z + 1e6), weights="w", pen=pen, coding="effect")
    assert_allclose(recoded.fittedvalues, baseline.fittedvalues, atol=1e-7)
    assert_allclose(recoded.anova()["F"], baseline.anova()["F"], rtol=1e-6)


def test_large_covariate_effect_preserves_surface_precision():
    data = generate_data()
    large_effect_fit = sf.wps(FORMULA, data.assign(y=data.y + 1e8 * data.z))
    assert_allclose(large_effect_fit.knot_values, sf.wps(FORMULA, data).knot_values, atol=1e-6)


def test_decreasing_term_matches_reflected_increasing_term():
    data = generate_data().query("a < 0.3 or a > 0.6")
    increasing = sf.wps("y ~ ii(a, b, numknots=(12, 5))", data)
    decreasing = sf.wps("y ~ id(b, a, numknots=(5, 12))", data.assign(a=-data.a))
    assert len(increasing.knots[0]) < 12
    assert_allclose(decreasing.knots[1], -increasing.knots[0][::-1])
    assert_allclose(decreasing.knot_values, increasing.knot_values[::-1].T)


@pytest.mark.parametrize("space", ["E", "Q"])
@pytest.mark.filterwarnings("ignore:The data contradict")
def test_freq_equals_repeated_rows(space):
    data = generate_data().assign(f=np.arange(120) % 4 * 5)
    formula = f"y ~ ii(a, b, space={space!r}) + z + g"
    repeated = sf.wps(formula, data.loc[data.index.repeat(data.f)], weights="w")
    assert_fits_close(sf.wps(formula, data, weights="w", freq="f"), repeated)


def test_reported_penalty_reproduces_fit():
    fit = sf.wps(FORMULA, generate_data(), weights="w")
    assert_fits_close(sf.wps(FORMULA, generate_data(), weights="w", pen=fit.pen), fit)


def test_max_penalty_gives_bilinear_fit():
    data = generate_data().eval("y = y + 5 * (a + b)")
    plane = sf.lm("y ~ a * b", data).fittedvalues
    assert_allclose(sf.wps("y ~ ii(a, b)", data, pen=1e300).fittedvalues, plane, atol=1e-6)


@pytest.mark.parametrize("knots", ["(4, 7)", "(7, 4)"])
def test_basis_and_design_matrices_reproduce_fit(knots):
    fit = sf.wps(f"y ~ ii(a, log(b), numknots={knots}) + z + g", generate_data())
    for spline in (fit, fit.unconstrained):
        surface = fit.basis_matrix() @ spline.knot_values.ravel()
        assert_allclose(surface + fit.design_matrix() @ spline.params, spline.fittedvalues)
        assert_allclose(spline.predict(generate_data()), spline.fittedvalues)
    assert_allclose(fit.predictor_matrix()["log(b)"], np.log(generate_data().b))


def test_prediction_clips_to_knot_range_and_keeps_missing_rows():
    fit = sf.wps("loss ~ dd(hard, tens)", RUBBER)
    new = pd.DataFrame({"hard": [0, np.nan, 500], "tens": [0, 150, 500]}, index=list("xyx"))
    expected = [fit.knot_values[0, 0], np.nan, fit.knot_values[-1, -1]]
    assert_allclose(fit.predict(new), expected)
    assert list(fit.predict(new, interval="prediction").index) == list("xyx")
    assert fit.predict(new[:0], interval="confidence").shape == (0, 3)


def test_prediction_limits_include_weighted_residual_variance():
    data = generate_data()
    fit = sf.wps(FORMULA, data, weights="w")
    mean, row = (fit.predict(data, interval=kind) for kind in ("confidence", "prediction"))
    squared_margin_difference = (row["upper"] - row["fit"]) ** 2 - (
        mean["upper"] - mean["lower"]
    ) ** 2 / 4
    critical_value = (fit.conf_int()["upper"] - fit.params)["z"] / fit.bse["z"]
    assert_allclose(squared_margin_difference, critical_value**2 * fit.scale / data.w)


def test_refit_keeps_knots_and_reports_absent_level():
    data = generate_data()
    fit = sf.wps(FORMULA, data)
    subset_fit = fit.refit(np.flatnonzero((data.g != "r") & (data.a > 0.2)))
    assert_allclose(subset_fit.knots[0], fit.knots[0])
    assert subset_fit.aliased == ["g[T.r]"]
    with pytest.warns(sf.SteadfitWarning, match="NaN"):
        assert (subset_fit.predict(data).isna() == (data.g == "r")).all()


def test_aliased_covariate_warns():
    with pytest.warns(sf.SteadfitWarning, match="Aliased.*twice"):
        fit = sf.wps(f"{FORMULA} + twice", generate_data().eval("twice = 2 * z + 1"))
    assert np.isnan(fit.params["twice"])
    assert_allclose(fit.fittedvalues, sf.wps(FORMULA, generate_data()).fittedvalues)


def test_no_residual_df_gives_nan_inference():
    with pytest.warns(sf.SteadfitWarning, match="leaves none"):
        fit = sf.wps("y ~ ii(a, b) + z", generate_data(7).eval("y = y + 9 * (a + b)"), pen=0)
    assert np.isfinite(fit.params).all()
    assert fit.pvalues.isna().all()
    assert fit.predict(interval="confidence")["lower"].isna().all()
    assert "NaN" in fit.summary()
    assert fit.plot("slices").axes


def test_summary_reports_flat_direction():
    with pytest.warns(sf.SteadfitWarning, match="contradict.*decreasing in a"):
        summary = sf.wps("y ~ di(a, b)", generate_data().eval("y = y + 9 * a")).summary()
    assert "flat in a" in summary
    assert "flat in b" not in summary


def test_summary_reports_uneven_knot_coverage():
    data = generate_data().eval("a = a ** -2")
    assert "knots of a holds" in sf.wps("y ~ di(a, b)", data).summary()
    assert "holds" not in sf.wps("y ~ di(a, b, space='Q')", data).summary()


def test_solver_failure_raises_error(monkeypatch):
    monkeypatch.setattr(monotone, "is_optimal", lambda *_: False)
    with pytest.raises(sf.SteadfitError, match="optimality check"):
        sf.wps(FORMULA, generate_data())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a + b", {}, "exactly one surface term"),
        ("y ~ ii(a, b) + dd(z, w)", {}, "exactly one surface term"),
        ("y ~ ii(a, b):g", {}, "in no interaction"),
        ("y ~ ii(a, b) - 1", {}, "holds the intercept"),
        ("y ~ ii(a)", {}, "two predictors"),
        ("y ~ ii(a, y)", {}, "both sides"),
        ("y ~ ii(a, a)", {}, "a and a are collinear"),
        ("y ~ ii(a, 3 - 2 * a)", {}, "are collinear"),
        ("y ~ ii(a, 0 * b)", {}, "is constant"),
        ("y ~ ii(a * (z > 0), b * (z < 0))", {}, "only one of them varies"),
        ("y ~ ii(a, b) + z + a", {}, "collinear with a,"),
        ("y ~ ii(a, b) + a:b", {}, "collinear with a:b"),
        ("y ~ ii(a, g)", {}, "g "),
        ("y ~ ii(a, b, knots=((0.2, 1), 0))", {}, "cover the data"),
        ("y ~ ii(a, b, knots=((1, 0), 0))", {}, "increasing"),
        ("y ~ ii(a, b, knots=((0, 1), 0), numknots=3)", {}, "only one"),
        ("y ~ ii(a, b, numknots=(61, 60))", {}, "at most 3,600"),
        ("y ~ ii(a, b, numknots=1)", {}, "at least 2"),
        ("y ~ ii(a, b, numknots=(3, 3, 3))", {}, "two entries"),
        ("y ~ ii(a, b, space='X')", {}, "space must be"),
        ("y ~ ii(a, b)", {"pen": -1}, "pen must be at least 0"),
        ("y ~ ii(a, b)", {"pen": "reml"}, "'auto', 'gcv' or a number"),
        ("y ~ ii(a, b)", {"penalty": "ridge"}, "penalty must be"),
        ("y ~ ii(a, b)", {"cpar": -1}, "cpar must be"),
    ],
)
def test_invalid_input_raises_descriptive_error(formula, options, message):
    with pytest.raises(sf.SteadfitError, match=message):
        sf.wps(formula, generate_data(), **options)


def test_too_few_rows_error_states_minimum():
    with pytest.raises(sf.SteadfitError, match="at least 5 distinct rows"):
        sf.wps("y ~ ii(a, b) + z", generate_data(4))


def test_exports_are_correct_after_pickle_round_trip():
    fit = pickle.loads(pickle.dumps(sf.wps(FORMULA, generate_data())))
    exported, surface = json.loads(json.dumps(fit.to_dict())), fit.tables()["surface"]
    assert_allclose(exported["knot_values"], fit.knot_values)
    assert exported["unconstrained"]["edf"] == fit.unconstrained.edf
    assert_allclose(surface["value"].unstack(), fit.knot_values)


def test_perspective_plot_has_one_surface_per_level():
    fit = sf.wps(FORMULA, generate_data())

    def count_surfaces(**options):
        plotted = fit.plot(**options).axes[0].collections
        return sum(type(item).__name__ == "Poly3DCollection" for item in plotted)

    assert (count_surfaces(), count_surfaces(by=False, surface="unconstrained")) == (3, 1)
    with pytest.raises(sf.SteadfitError, match="This model has g"):
        fit.plot(by="z")


def test_slices_show_the_predictions_and_their_limits():
    fit = sf.wps("loss ~ dd(hard, tens)", RUBBER)
    ax = fit.plot("slices", slices=1).axes[0]
    tens = np.quantile(RUBBER.tens, 0.5, method="nearest")
    band = fit.predict(
        pd.DataFrame({"hard": ax.lines[0].get_xdata(), "tens": tens}), interval="confidence"
    )
    plotted = np.transpose([line.get_ydata() for line in ax.lines])
    assert_allclose(plotted, band[["lower", "upper", "fit"]])
    assert fit.plot("contour").axes[0].get_xlabel() == "hard"
