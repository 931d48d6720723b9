"""Mixed models against lme4, lmerTest, emmeans and nlme, on unbalanced data."""

import warnings
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import load_reference

import steadfit as sf

CASES = load_reference("lme")["cases"]
parametrize_cases = pytest.mark.parametrize("name", CASES)


@cache
def fit_reference_case(name):
    case = CASES[name]
    data = sf.datasets.load(case["data"]).reset_index(drop=True)
    data = data.assign(w=1 + data.index % 4 / 2)[data.index**2 % 11 != 3]
    options = {"reml": case["reml"], "weights": "w" if case["weighted"] else None}
    with warnings.catch_warnings(action="ignore", category=sf.SteadfitWarning):
        return sf.lme(case["formula"], data, random=case["random"], **options), case


@parametrize_cases
def test_estimates_match_lme4(name):
    fit, case = fit_reference_case(name)
    assert_allclose([fit.llf, fit.aic], [case["llf"], case["aic"]], atol=1e-6)
    assert_allclose(fit.sigma, case["sigma"], 1e-5)
    assert_allclose(np.sort(fit.random_sd), case["sd"], 1e-5, 1e-7)
    assert_allclose(fit.fittedvalues.iloc[:12], case["fitted"], 1e-6)
    effects = np.concatenate([frame.to_numpy().ravel() for frame in fit.random_effects.values()])
    assert_allclose(np.sort(effects), case["effects"], atol=1e-5 * fit.sigma)
    correlations = fit.variance_components().filter(like="corr").to_numpy()
    assert_allclose(correlations[np.isfinite(correlations)], case["correlations"], atol=1e-5)
    assert bool(fit.notes) == case["singular"]


@parametrize_cases
def test_t_tests_match_lmertest(name):
    fit, case = fit_reference_case(name)
    table = fit.coefficient_table()
    table.index = table.index.str.replace(r"\[T\.|\]", "", regex=True)
    table = table.loc[[label.strip("()") for label in case["names"]]]
    estimate, se, df, t, p = case["coefficients"]
    assert_allclose(table[["estimate", "se", "t"]].T, [estimate, se, t], 1e-5, 1e-7)
    assert_allclose(table["df"], df, 1e-4)
    assert_allclose(table["p"], p, 1e-3, 1e-9)


@parametrize_cases
def test_f_tests_match_lmertest(name):
    fit, case = fit_reference_case(name)
    tests = fit.anova()
    assert_allclose(tests["F"].astype(float), case["F"], 1e-5)
    # With several rows the df depend a little on how the hypothesis is written.
    for (_, test), df in zip(tests.iterrows(), case["den_df"], strict=True):
        assert_allclose(test["den_df"], df, 1e-4 if test["df"] == 1 else 1e-2)
    if len(fit.params) > 2:
        joint = fit.contrast(np.eye(len(fit.params))[1:])
        assert_allclose(joint[["F", "den_df"]], case["joint"][1:], 1e-4)


@pytest.mark.parametrize("name", ["growth", "split_plot", "whole_plot"])
def test_lsmeans_match_emmeans(name):
    fit, case = fit_reference_case(name)
    means, pairs = case["means"], case["pairs"]
    actual = fit.lsmeans(means["term"])[["estimate", "se", "df"]].T
    assert_allclose(actual, [means["emmean"], means["SE"], means["df"]], 1e-4)
    actual = fit.pairwise(means["term"])[["estimate", "df", "p"]].T
    assert_allclose(actual, [pairs["estimate"], pairs["df"], pairs["p.value"]], 1e-4, 1e-8)


@pytest.mark.parametrize("name", ["slopes", "split_plot", "crossed", "class_slopes"])
def test_errors_of_fitted_values_match_lme4s_hat_values(name):
    fit, case = fit_reference_case(name)
    assert_allclose(fit.solution.prediction_variance[:12], case["leverage"], 1e-5)


def test_bic_matches_nlme():
    assert_allclose(fit_reference_case("intercept")[0].bic, load_reference("lme")["nlme_bic"], 1e-8)
