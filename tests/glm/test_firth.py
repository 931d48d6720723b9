"""Firth's penalized likelihood."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import load_reference

import steadfit as sf
from steadfit.solvers.glm import firth

TABLE = {"ill": [0, 6], "well": [10, 4], "exposed": [0, 1]}


def fit_firth(formula, data, family="binomial", **options):
    return sf.glm(formula, data, family=family, method="firth", **options)


@pytest.mark.parametrize("case", load_reference("glm_estimators")["firth"], ids=lambda c: c["data"])
def test_fit_matches_the_definition_in_r(case):
    fit = fit_firth(case["formula"], sf.datasets.load(case["data"]))
    for name in ("params", "bse", "penalized_llf"):
        assert_allclose(getattr(fit, name), case[name], rtol=1e-5, err_msg=name)
    assert_allclose(fit.anova()["chisq"], case["chisq"], rtol=1e-6)
    assert_allclose(fit.anova(2)["chisq"], case["chisq"], rtol=1e-6)
    assert_allclose(fit.conf_int(method="profile")[1:], case["limits"], rtol=1e-5)


def test_saturated_models_add_one_half_to_each_cell():
    fit = fit_firth("cbind(ill, well) ~ exposed", TABLE)
    assert_allclose(np.exp(fit.params), [0.5 / 10.5, (6.5 / 4.5) / (0.5 / 10.5)])
    assert_allclose(fit_firth("ill ~ exposed", TABLE, "poisson").fittedvalues, [0.5, 6.5])


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}])
def test_frequencies_equal_repeated_rows(options):
    counts = pd.DataFrame({"y": [1, 0, 1, 0], "exposed": [0, 0, 1, 1], "n": [1, 10, 6, 4]})
    actual = fit_firth("y ~ exposed", counts, freq="n", **options)
    expected = fit_firth("y ~ exposed", counts.loc[counts.index.repeat(counts.n)], **options)
    assert_allclose(actual.coefficient_table(), expected.coefficient_table())
    assert np.exp(actual.params["Intercept"]) == pytest.approx(1.5 / 10.5)


def test_estimates_do_not_depend_on_units_or_on_the_hessian(monkeypatch):
    cars = sf.datasets.load("mtcars")
    expected = fit_firth("am ~ wt + qsec", cars)
    shifted = fit_firth("am ~ wt + qsec", cars.assign(qsec=1e8 + 1e3 * cars.qsec))
    assert_allclose(shifted.fittedvalues, expected.fittedvalues, rtol=1e-6)
    assert_allclose(shifted.anova(), expected.anova(), rtol=1e-6)
    monkeypatch.setattr(firth, "_MAX_HESSIAN_OPERATION_COUNT", 0)
    assert_allclose(fit_firth("am ~ wt + qsec", cars).params, expected.params, rtol=1e-6)


def test_summary_has_profile_limits_and_penalized_tests():
    fit = fit_firth("cbind(ill, well) ~ exposed", TABLE)
    text = str(fit.summary())
    assert "with 95% profile limits" in text
    assert "by penalized likelihood ratio" in text
    pd.testing.assert_frame_equal(fit.tables()["ratios"], fit.ratios(method="profile"))


def test_separation_advice_names_the_method():
    with pytest.warns(sf.SteadfitWarning, match='method="firth"'):
        sf.glm("cbind(ill, well) ~ exposed", TABLE, family="binomial")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"link": "probit"}, "the probit link"), ({"dispersion": "pearson"}, "dispersion must be 1")],
)
def test_unsupported_models_are_errors(options, message):
    with pytest.raises(sf.SteadfitError, match=message):
        fit_firth("cbind(ill, well) ~ exposed", TABLE, **options)


def test_every_step_of_the_search_has_finite_estimates():
    cars = sf.datasets.load("mtcars")
    search = sf.forward_search(fit_firth("am ~ wt + qsec", cars))
    expected = fit_firth("am ~ wt + qsec", cars.loc[search.subset(25)])
    assert search.outliers == []
    assert (search.steps["status"] == "converged").all()
    assert_allclose(search.params.loc[25], expected.params, rtol=1e-6)
