"""Profile limits, the range of predictions, and the dispersion of sparse counts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import steadfit as sf

CRITICAL_DEVIANCE = special.chdtri(1, 0.05)
TRIALS = pd.DataFrame(
    {"x": [1, 2, 3, 4, 5, 6], "trials": [7, 49, 12, 30, 11, 3], "events": [0, 9, 4, 17, 9, 3]}
)
ZERO_COUNTS = {"g": list("aaaabbbbcccc"), "y": [0, 0, 0, 0, 2, 1, 3, 2, 5, 7, 4, 8]}


@pytest.mark.parametrize("offset", [0, 2_000, 1.7e9])
@pytest.mark.parametrize("repeat_count", [1, 8_000])
def test_profile_limits_do_not_depend_on_the_predictor_offset(offset, repeat_count):
    data = TRIALS.loc[TRIALS.index.repeat(repeat_count)]
    data = data.assign(x=offset + 10 * data.x, w=1 / repeat_count)
    fit = sf.glm("cbind(events, trials - events) ~ x", data, family="binomial", weights="w")
    limits = fit.conf_int(method="profile")
    # The roots of the profile deviance of R's glm, on x from 1 to 6.
    assert_allclose(limits.loc["x"] * 10, [0.63932955651, 1.44891835192], rtol=1e-5)
    assert limits.lower["Intercept"] < fit.params["Intercept"] < limits.upper["Intercept"]


def test_all_zero_level_has_one_finite_profile_limit():
    with pytest.warns(sf.SteadfitWarning, match="separate"):
        fits = [sf.glm("y ~ g", ZERO_COUNTS, family="poisson", ref=level) for level in "ba"]
    # With b's 8 events the deviance rises by 16 log(1 + exp(beta)); alone, by 8 exp(beta).
    limit = np.log(np.expm1(CRITICAL_DEVIANCE / 16))
    assert_allclose(fits[0].conf_int(method="profile").loc["g[T.a]"], [-np.inf, limit])
    expected = [[-np.inf, np.log(CRITICAL_DEVIANCE / 8)], [-limit, np.inf]]
    assert_allclose(fits[1].conf_int(method="profile").iloc[:2], expected)


def test_complete_separation_has_one_finite_profile_limit():
    x = np.array([-2.0, -1, 1, 2])
    with pytest.warns(sf.SteadfitWarning, match="separate"):
        fit = sf.glm("y ~ x", {"x": x, "y": x > 0}, family="binomial")
    # By symmetry the profiled intercept is 0.
    limit = optimize.brentq(
        lambda slope: 2 * np.logaddexp(0, -slope * np.abs(x)).sum() - CRITICAL_DEVIANCE, 0, 5
    )
    assert_allclose(fit.conf_int(method="profile"), [[-np.inf, np.inf], [limit, np.inf]])


def test_boundary_maximum_has_profile_limits():
    data = {"g": ["a", "b"], "events": [5, 10]}
    with pytest.warns(sf.SteadfitWarning, match="boundary"):
        fit = sf.glm("cbind(events, 10 - events) ~ g", data, family="binomial", link="log")
    lower, upper = fit.conf_int(method="profile").iloc[1]
    # At the upper limit b keeps a risk of 1, and a's risk p raises the deviance by -10 log(4pq).
    assert upper == pytest.approx(-np.log(0.5 - np.sqrt(-np.expm1(-CRITICAL_DEVIANCE / 10)) / 2))
    # At the lower limit the maximum is interior, where 15 / p = 5 / (1 - p) gives p = 3 / 4.
    deviance_increase = -10 * np.log(4 * 0.75 * 0.25) - 20 * np.log(0.75 * np.exp(lower))
    assert deviance_increase == pytest.approx(CRITICAL_DEVIANCE)


@pytest.mark.parametrize(
    ("response", "family", "link", "x", "expected"),
    [
        ("cbind(y, 10 - y)", "binomial", "log", 5, 1),
        ("cbind(y, 10 - y)", "binomial", "identity", -2, 0),
        ("y", "poisson", "identity", -2, 0),
        ("y", "poisson", "sqrt", -4, 0),
        ("y", "gamma", "inverse", 9, np.nan),
    ],
)
def test_predicted_mean_stays_in_range(response, family, link, x, expected):
    data = {"x": [0, 1, 2, 3], "y": [2, 3, 5, 7]}
    fit = sf.glm(f"{response} ~ x", data, family=family, link=link)
    with pytest.warns(sf.SteadfitWarning, match=f"no valid {family} mean for row 1,"):
        table = fit.predict({"x": [1, x]}, interval="confidence")
    assert_allclose(table["fit"], [fit.fittedvalues[1], expected])
    assert_allclose(table["fit"].clip(table["lower"], table["upper"]), table["fit"])
    assert table.iloc[1].isna().tolist() == [np.isnan(expected)] * 3


def simulate_person_time(seed, row_count=2_000):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(row_count)
    lifetime = rng.weibull(0.6, row_count) * 20 * np.exp(-0.5 * x)
    return pd.DataFrame({"x": x, "years": np.minimum(lifetime, 5), "deaths": 1 * (lifetime < 5)})


def test_binary_events_with_person_time_are_not_overdispersed():
    data = simulate_person_time(0)
    fit = sf.glm("deaths ~ x", data, family="poisson", offset="log(years)")
    assert fit.dispersion > 5
    assert np.isnan(fit.overdispersion_p)
    assert "Overdispersion" not in str(fit.summary())
    assert "Pearson / df" not in str(fit.summary())
    rates = sf.glm("I(deaths / years) ~ x", data, family="poisson", weights="years")
    assert np.isnan(rates.overdispersion_p)


def test_sparse_person_time_with_a_few_pooled_rows_is_not_overdispersed():
    data = simulate_person_time(1)
    pooled = data.iloc[:40].sum().to_frame().T.assign(x=0.0)
    data = pd.concat([data.iloc[40:], pooled], ignore_index=True)
    fit = sf.glm("deaths ~ x", data, family="poisson", offset="log(years)")
    assert fit.dispersion > 5
    assert fit.overdispersion_p > 0.5


def test_sparse_negative_binomial_counts_are_overdispersed():
    rng = np.random.default_rng(2)
    years = rng.uniform(0.1, 2, 2_000)
    data = {"years": years, "y": rng.poisson(0.3 * years * rng.exponential(size=2_000))}
    fit = sf.glm("y ~ 1", data, family="poisson", offset="log(years)")
    assert "Overdispersion" in str(fit.summary())


def test_pairwise_table_names_its_direction_and_adjustment():
    fit = sf.glm("breaks ~ tension", sf.datasets.load("warpbreaks"), family="poisson")
    table, means = fit.pairwise("tension", adjust="bonferroni"), fit.lsmeans("tension")["mean"]
    assert "first minus second, adjust=bonferroni" in str(table)
    assert table.attrs["adjust"] == "bonferroni"
    first, second = table.index[0]
    assert table["rate_ratio"].iloc[0] == pytest.approx(means[first] / means[second])
