"""Fits that succeed with a warning: separation, boundaries, exact fits and fractional counts."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import steadfit as sf


def fit_with_warning(message, formula, data, **options):
    """Fit, assert that the warning `message` is also in the summary, and build all outputs."""
    with pytest.warns(sf.SteadfitWarning, match=message) as caught:
        fit = sf.glm(formula, data, **options)
    assert str(caught[0].message).split()[:3] == fit.notes[0].split()[:3]
    assert " ".join(fit.notes[0].split()) in " ".join(str(fit.summary()).split())
    json.dumps(fit.to_dict(), allow_nan=False)
    assert len(fit.tables()["rows"]) == len(fit.influence()) == len(fit.resid_working)
    return fit


def test_quasi_complete_separation_is_the_limit_of_the_likelihood():
    data = {"x": [1, 2, 3, 3, 4, 5], "y": [0, 0, 0, 1, 1, 1]}
    fit = fit_with_warning("x separates the outcome: 4 of 6", "y ~ x", data, family="binomial")
    assert_array_equal(fit.params, [-np.inf, np.inf])
    assert fit.pvalues.isna().all()
    assert_allclose(fit.fittedvalues, [0, 0, 0.5, 0.5, 1, 1])
    assert_allclose(fit.predict({"x": [2.9, 3, 3.1]}), [0, 0.5, 1])
    assert_allclose(fit.anova().loc["x", "chisq"], 8 * np.log(2))
    assert_allclose(fit.estimate([1, 3]).iloc[0][["estimate", "se"]], [0, 2**0.5], atol=1e-9)


def test_complete_separation_gives_nan_for_undetermined_coefficients():
    data = {"x": [1, 1, 2, 2, 5, 5, 6, 6], "z": [0, 1] * 4, "y": [0] * 4 + [1] * 4}
    fit = fit_with_warning("^x separates", "y ~ x + z", data, family="binomial")
    assert_array_equal(fit.params, [-np.inf, np.inf, np.nan])
    assert_array_equal(fit.predict({"x": [0, 3, 4, 9], "z": [0.5] * 4}), [0, np.nan, np.nan, 1])


def test_a_level_without_events_leaves_the_other_comparisons_valid():
    data = pd.DataFrame({"y": [0, 0, 3, 5, 7, 9], "g": list("aabbcc")})
    fit = fit_with_warning("zero counts", "y ~ g", data, family="poisson")
    expected = sf.glm("y ~ g", data[2:], family="poisson")
    assert_allclose(fit.lsmeans("g")[1:], expected.lsmeans("g"))
    assert fit.lsmeans("g").loc["a", "mean"] == 0
    assert_allclose(fit.pairwise("g", adjust="none").iloc[2], expected.pairwise("g").iloc[0])


def test_profile_limits_of_a_finite_coefficient_ignore_separated_rows():
    data = pd.DataFrame({"y": [3, 5, 7, 9, 0, 0], "g": list("aabbcc")})
    fit = fit_with_warning("zero counts", "y ~ g", data, family="poisson")
    expected = sf.glm("y ~ g", data[:4], family="poisson").conf_int(method="profile")
    assert_allclose(
        fit.conf_int(method="profile"), [*expected.to_numpy(), [-np.inf, -1.3042902672]], 1e-6
    )


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_all_zero_response_has_zero_deviance(family):
    fit = fit_with_warning(
        "is 0 in every row", "y ~ x", {"x": [1, 2, 3], "y": [0, 0, 0]}, family=family
    )
    assert fit.deviance == fit.null_deviance == 0


def test_a_maximum_on_the_boundary_names_its_row():
    data = {"x": [0, 1, 2, 3], "y": [0, 0, 2, 7]}
    fit = fit_with_warning("boundary.*row 0 at", "y ~ x", data, family="poisson", link="identity")
    assert_allclose(fit.params, [0, 1.5], atol=1e-8)
    assert fit.bse.isna().all()


@pytest.mark.parametrize(("size", "message"), [(2, "no residual"), (5, "fits exactly")])
@pytest.mark.parametrize("family", ["gamma", "gaussian", "quasipoisson"])
def test_exact_fit_has_nan_p_values(family, size, message):
    data = {"x": range(size), "y": 3.0 ** np.arange(size)}
    fit = fit_with_warning(message, "y ~ x", data, family=family, link="log")
    assert_allclose(fit.params, [0, np.log(3)], atol=1e-10)
    assert fit.pvalues.isna().all()
    assert fit.anova()["p"].isna().all()


def test_proportions_without_trials_warn():
    data = {"x": [1, 2, 3], "y": [0.1, 0.5, 0.7]}
    assert np.isnan(fit_with_warning("cbind", "y ~ x", data, family="binomial").llf)
    assert not sf.glm("y ~ x", data, family="quasibinomial").notes
