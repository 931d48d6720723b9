"""Least squares: by hand, against R, and on ill-conditioned data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import load_reference

import steadfit as sf

R_REFERENCE = load_reference("lm")
DATA = pd.DataFrame(R_REFERENCE["data"])
# R sorts terms by degree; ours stay as written.
FORMULA_IN_R_ORDER = "y ~ a + b + x + a:b"


@pytest.fixture(scope="module")
def fit():
    return sf.lm(FORMULA_IN_R_ORDER, DATA, weights="w")


def test_a_line_solved_by_hand():
    fit = sf.lm("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
    # Sxx = 5, Sxy = 7 and Syy = 14, which leaves 14 - 49/5 on two degrees of freedom.
    assert_allclose(fit.params, [0.9, 1.4])
    assert_allclose(fit.scale, 2.1)
    assert_allclose(fit.cov_params(), 2.1 * np.array([[0.7, -0.3], [-0.3, 0.2]]))
    assert_allclose(fit.overall_anova()["sum_sq"], [9.8, 4.2, 14])
    assert_allclose(fit.influence()["leverage"], [0.7, 0.3, 0.3, 0.7])


def test_coefficients_and_statistics_match_r(fit):
    table = fit.coefficient_table(alpha=0.1)
    assert_allclose(table[["estimate", "se", "t", "p"]], R_REFERENCE["coefficients"], rtol=1e-9)
    assert_allclose(fit.conf_int(0.1), R_REFERENCE["limits"], rtol=1e-9)
    assert_allclose(
        [fit.sigma, fit.rsquared, fit.rsquared_adj, fit.fvalue], R_REFERENCE["statistics"]
    )
    assert_allclose([fit.llf, fit.aic, fit.bic], R_REFERENCE["likelihood"])


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
def test_limits_of_predictions_match_r(fit, interval):
    assert_allclose(
        fit.predict(R_REFERENCE["new"], interval=interval), R_REFERENCE[interval], rtol=1e-9
    )


def test_influence_matches_r(fit):
    table = fit.influence()
    assert_allclose(table.iloc[:, :5], R_REFERENCE["influence"], rtol=1e-8)
    assert_allclose(table.iloc[:, 5:], R_REFERENCE["dfbetas"], atol=1e-10)


def test_influence_of_a_hundred_thousand_rows_equals_deleting_one():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(100_000, 5)), columns=list("yabcd"))
    full_fit, reduced_fit = (sf.lm("y ~ a + b + c + d", rows) for rows in (data, data[1:]))
    expected = (full_fit.params - reduced_fit.params) / (
        full_fit.bse * reduced_fit.sigma / full_fit.sigma
    )
    assert_allclose(full_fit.influence().iloc[0, 5:], expected, rtol=1e-7)


def test_influence_under_freq_is_that_of_one_copy():
    freq_data = DATA.assign(f=np.arange(60) % 3 + 1)
    repeated = sf.lm("y ~ a + x", freq_data.loc[freq_data.index.repeat(freq_data.f)]).influence()
    actual = sf.lm("y ~ a + x", freq_data, freq="f").influence()
    assert_allclose(actual, repeated[~repeated.index.duplicated()], atol=1e-11)


def test_singleton_level_has_no_deletion_statistics():
    data = DATA.assign(a=["lone", *DATA.a[1:]])
    first = sf.lm("y ~ a + x", data).influence().iloc[0]
    assert first["leverage"] == pytest.approx(1)
    assert first.drop("leverage").isna().all()


def test_longley_matches_nist_certified_values():
    from statsmodels.datasets import longley

    fit = sf.lm("TOTEMP ~ GNPDEFL + GNP + UNEMP + ARMED + POP + YEAR", longley.load_pandas().data)
    # NIST's certified values.
    assert_allclose(fit.params.iloc[:2], [-3482258.63459582, 15.0618722713733], rtol=1e-10)
    assert_allclose(fit.bse.iloc[:2], [890420.383607373, 84.9149257747669], rtol=1e-10)


def test_large_covariate_offset_causes_no_aliasing():
    shifted_fit = sf.lm("y ~ a * x", DATA.assign(x=DATA.x + 1e8))
    baseline = sf.lm("y ~ a * x", DATA)
    assert_allclose(shifted_fit.fittedvalues, baseline.fittedvalues, atol=1e-5)
    assert_allclose(
        shifted_fit.anova().loc[["x", "a:x"]], baseline.anova().loc[["x", "a:x"]], rtol=1e-4
    )
    assert_allclose(shifted_fit.lsmeans("a"), baseline.lsmeans("a"), rtol=1e-5)


def test_an_exact_fit_has_no_tests():
    with pytest.warns(sf.SteadfitWarning, match="exactly"):
        fit = sf.lm("y ~ x + a", DATA.assign(y=0.1 + 0.3 * DATA.x))
    assert fit.scale == 0
    assert fit.pvalues.isna().all()
    assert fit.anova()["p"].isna().all()
    assert "exactly" in fit.summary()


def test_small_noise_with_a_large_mean_is_not_an_exact_fit():
    fit = sf.lm("y ~ x", DATA.assign(y=1e9 + DATA.y / 1000))
    assert fit.tvalues["x"] == pytest.approx(sf.lm("y ~ x", DATA).tvalues["x"], rel=1e-3)


def test_without_residual_df_there_are_only_estimates():
    with pytest.warns(sf.SteadfitWarning, match="degrees of freedom"):
        fit = sf.lm("y ~ x", {"x": [1, 3], "y": [2, 8]})
    assert_allclose(fit.params, [-1, 3])
    assert fit.bse.isna().all()
    assert fit.to_dict()["pvalues"] == {"Intercept": None, "x": None}


def test_non_estimable_prediction_is_nan():
    with pytest.warns(sf.SteadfitWarning, match="twice"):
        fit = sf.lm("y ~ x + twice", DATA.assign(twice=2 * DATA.x))
    with pytest.warns(sf.SteadfitWarning, match="row 1"):
        actual = fit.predict({"x": [3, 3], "twice": [6, 7]})
    assert actual[0] == pytest.approx(sf.lm("y ~ x", DATA).predict({"x": [3]})[0])
    assert np.isnan(actual[1])


def test_r_squared_is_uncentered_without_an_intercept():
    fit = sf.lm("y ~ x - 1", {"x": [1, 2, 2], "y": [1, 1, 3]})
    assert_allclose([fit.params["x"], fit.rsquared], [1, 9 / 11])
    assert fit.overall_anova().index[-1] == "Uncorrected total"


def test_a_refit_keeps_knots_and_centring():
    fit = sf.lm("y ~ center(x) + spline(w) + a", DATA)
    subset_fit = fit.refit(np.arange(10, 60))
    assert_allclose(subset_fit.design_matrix(), fit.design_matrix()[10:])
    expected = np.linalg.lstsq(subset_fit.design_matrix(), DATA.y[10:], rcond=None)[0]
    assert_allclose(subset_fit.params, expected, rtol=1e-7)
