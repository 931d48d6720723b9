"""The negative binomial family, and the estimation of its theta."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from support import load_reference

import steadfit as sf
from steadfit.solvers.glm.links import LINKS
from steadfit.solvers.glm.negative_binomial import NegativeBinomial

REFERENCE = load_reference("glm_estimators")
BREAKS_FORMULA = "breaks ~ wool + tension"


def fit_negbin(formula, data, **options):
    return sf.glm(formula, data, family="negbin", **options)


def simulate_counts(seed, row_count=150, theta=3.0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=row_count), "arm": np.arange(row_count) % 2})
    mean = np.exp(2 + 0.4 * data.x - 0.3 * data.arm)
    return data.assign(y=rng.poisson(mean * rng.gamma(theta, 1 / theta, row_count)))


@pytest.fixture(scope="module")
def breaks():
    return sf.datasets.load("warpbreaks")


@pytest.mark.parametrize(
    "case", REFERENCE["negbin"], ids=lambda c: f"{c['formula']} {c['options']}"
)
def test_fit_matches_mass(case):
    fit = fit_negbin(case["formula"], sf.datasets.load(case["data"]), **case["options"])
    for name in ("params", "bse", "theta", "llf", "aic", "deviance", "null_deviance"):
        assert_allclose(getattr(fit, name), case[name], rtol=2e-6, err_msg=name)
    # MASS evaluates the information one Newton step before its last.
    assert fit.theta_se == pytest.approx(case["theta_se"], rel=1e-3)


def test_tests_and_profile_limits_estimate_theta_anew(breaks):
    fit, expected = fit_negbin(BREAKS_FORMULA, breaks), REFERENCE["negbin_tests"]
    for test_type in (2, 3):
        assert_allclose(fit.anova(test_type)["chisq"], expected["chisq"], rtol=1e-6)
    assert_allclose(fit.conf_int(method="profile").iloc[1], expected["wool_limits"], atol=1e-6)
    expected_p = special.chdtrc(1, expected["poisson_chisq"]) / 2
    assert fit.overdispersion_p == pytest.approx(expected_p, rel=1e-5, abs=0)


def test_geometric_mean_has_its_closed_form():
    fit = fit_negbin("y ~ 1", {"y": [0, 1, 3, 8]}, theta=1)
    assert (fit.params.iloc[0], fit.bse.iloc[0]) == pytest.approx((math.log(3), (1 / 3) ** 0.5))
    assert fit.llf == pytest.approx(12 * math.log(3 / 4) + 4 * math.log(1 / 4))
    assert (fit.theta, fit.theta_se, fit.aic) == (1, None, pytest.approx(2 - 2 * fit.llf))


@pytest.mark.parametrize("link", ["log", "sqrt", "identity"])
def test_terms_are_the_derivatives_of_the_density(link):
    family, y, mean = NegativeBinomial(2.5), np.array([0.0, 2, 9]), np.array([1.5, 4, 3])
    eta, ones = LINKS[link].compute_predictor(mean), np.ones(3)
    below, at, above = (
        family.compute_terms(LINKS[link], y, family.compute_response_logs(y), eta + step, True)
        for step in (-1e-5, 0, 1e-5)
    )
    law = stats.nbinom(2.5, 2.5 / (2.5 + mean))
    assert_allclose(family.compute_saturated_llf(y, ones) - at.half_deviance, law.logpmf(y))
    assert_allclose(at.score, (below.half_deviance - above.half_deviance) / 2e-5, rtol=1e-7)
    assert_allclose(at.observed_information, (below.score - above.score) / 2e-5, rtol=1e-7)
    assert_allclose(family.compute_tails(y, mean, ones), [law.cdf(y), law.sf(y - 1)])
    assert_allclose(family.compute_excess_kurtosis(mean, ones), law.stats("k"))


def test_underdispersed_counts_give_the_poisson_fit():
    data = {"y": [2, 3, 3, 4, 5, 6, 6, 7], "g": list("aaaabbbb")}
    with pytest.warns(sf.SteadfitWarning, match="theta is infinite"):
        fit = fit_negbin("y ~ g", data)
    poisson = sf.glm("y ~ g", data, family="poisson")
    assert_allclose(fit.coefficient_table(), poisson.coefficient_table())
    assert_allclose(fit.anova(), poisson.anova())
    assert (fit.theta, fit.llf, fit.overdispersion_p) == (math.inf, pytest.approx(poisson.llf), 1)
    assert "Theta" in str(fit.summary())


def test_theta_near_the_poisson_limit_is_accurate():
    # The variance exceeds the mean of 1 by 1 / 5000.
    fit = fit_negbin("y ~ 1", {"y": [0, 1, 2, 3], "n": [4001, 2999, 1999, 1001]}, freq="n")
    values = [
        fit_negbin("y ~ 1", fit.sample.to_frame(), freq="n", theta=fit.theta * ratio).llf
        for ratio in (0.8, 1.25)
    ]
    assert 1e3 < fit.theta < 1e5
    assert fit.llf > max(values)


def test_frequencies_equal_repeated_rows(breaks):
    data = breaks.assign(n=1 + breaks.index % 3)
    repeated = data.loc[data.index.repeat(data.n)].sample(frac=1, random_state=0)
    for options in ({}, {"cov_type": "HC3"}):
        actual = fit_negbin(BREAKS_FORMULA, data, freq="n", **options)
        expected = fit_negbin(BREAKS_FORMULA, repeated, **options)
        for name in ("params", "bse", "theta", "theta_se", "bic"):
            assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-6)


def test_level_of_zero_counts_leaves_the_other_estimates(breaks):
    data = breaks.assign(breaks=breaks.breaks.where(breaks.tension != "M", 0))
    with pytest.warns(sf.SteadfitWarning, match="separates zero counts"):
        fit = fit_negbin(BREAKS_FORMULA, data, cov_type="HC0")
    expected = fit_negbin(BREAKS_FORMULA, data[data.tension != "M"], cov_type="HC0")
    assert fit.params["tension[T.M]"] == -math.inf
    assert fit.theta == pytest.approx(expected.theta)
    assert fit.bse["wool[T.B]"] == pytest.approx(expected.bse["wool[T.B]"])


def test_prediction_limits_are_those_of_the_negative_binomial():
    fit = fit_negbin("y ~ 1", simulate_counts(0, 5000))
    mean, *limits = fit.predict({"x": [0]}, interval="prediction").iloc[0]
    assert (
        limits == stats.nbinom.ppf([0.025, 0.975], fit.theta, 1 / (1 + mean / fit.theta)).tolist()
    )


def test_saved_model_keeps_theta_and_the_robust_covariance(breaks, tmp_path):
    fit = fit_negbin(BREAKS_FORMULA, breaks, cov_type="HC3")
    fit.save(tmp_path / "model.json")
    for interval in ("confidence", "prediction"):
        actual = sf.load_model(tmp_path / "model.json").predict(breaks, interval=interval)
        assert_allclose(actual, fit.predict(breaks, interval=interval))


def test_overdispersion_advice_names_the_family(breaks):
    advice = sf.glm(BREAKS_FORMULA, breaks, family="poisson").describe_overdispersion()
    assert 'family="negbin"' in advice
    assert fit_negbin(BREAKS_FORMULA, breaks).describe_overdispersion() is None


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(breaks / 7) ~ wool", {}, "must be a whole number"),
        ("breaks ~ wool", {"theta": 0}, "theta must be positive"),
        ("breaks ~ wool", {"dispersion": "pearson"}, "dispersion must be 1"),
        ("breaks ~ wool", {"family": "poisson", "theta": 2}, "theta requires"),
        ("breaks ~ wool", {"method": "firth"}, "not the negbin family"),
    ],
)
def test_invalid_options_are_errors(breaks, formula, options, message):
    with pytest.raises(sf.SteadfitError, match=message):
        sf.glm(formula, breaks, **{"family": "negbin"} | options)


def test_search_unmasks_counts_that_lower_theta(tmp_path):
    data = simulate_counts(1)
    assert sf.forward_search(fit_negbin("y ~ x + arm", data)).outliers == []
    data.loc[:7, "y"] = np.rint(15 * np.exp(2 + 0.4 * data.x[:8])).astype(int)
    fit = fit_negbin("y ~ x + arm", data)
    search = sf.forward_search(fit)
    assert search.outliers == list(range(8))
    assert_allclose(search.params.iloc[-1], fit.params, rtol=1e-5)
    assert_allclose(search.steps[["theta", "llf"]].iloc[-1], [fit.theta, fit.llf], rtol=1e-4)
    assert search.steps.loc[142, "theta"] == pytest.approx(search.clean_fit.theta, rel=1e-4)
    assert "heta" not in str(search.blinded("arm").summary())
