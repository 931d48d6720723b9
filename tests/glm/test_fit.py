"""`sf.glm` against analytic solutions, R, and its invariances."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from support import load_reference

import steadfit as sf

R_REFERENCE = load_reference("glm")
load = sf.datasets.load
RATE_FORMULA = "Claims ~ C(District) + C(Age) + Group"


def test_two_by_two_table_matches_analytic_solution():
    data = {"ill": [10, 20], "well": [90, 60], "g": ["a", "b"]}
    fit = sf.glm("cbind(ill, well) ~ g", data, family="binomial")
    assert_allclose(fit.params, np.log([1 / 9, 3]))
    assert_allclose(fit.bse["g[T.b]"], math.sqrt(1 / 10 + 1 / 90 + 1 / 20 + 1 / 60))
    table = stats.chi2_contingency([[10, 90], [20, 60]], False, "log-likelihood")
    assert_allclose(fit.anova().loc["g", ["chisq", "p"]], [table.statistic, table.pvalue])
    assert_allclose(fit.lsmeans("g")["mean"], [0.1, 0.25])
    assert_allclose(fit.pairwise("g")["odds_ratio"], [1 / 3])
    risks = sf.glm("cbind(ill, well) ~ g", data, family="binomial", link="log").ratios()
    assert_allclose(risks["risk_ratio"], [2.5])


@pytest.mark.parametrize(
    "case", R_REFERENCE["links"], ids=lambda case: f"{case['family']} {case['link']}"
)
def test_families_and_links_match_r(case):
    fit = sf.glm(case["formula"], load(case["data"]), family=case["family"], link=case["link"])
    for name in ("params", "bse", "scale", "deviance", "null_deviance", "aic", "bic"):
        assert_allclose(getattr(fit, name), case[name], 1e-7, err_msg=name)
    assert_allclose(fit.pvalues, case["pvalues"], 1e-5)


WEIGHTED_CASES = {
    "rates": ("insurance", RATE_FORMULA, {"family": "poisson", "offset": "log_holders"}, [2, 39]),
    "weighted_gamma": (
        "trees",
        "Volume ~ Girth",
        {"family": "gamma", "link": "log", "weights": "Height"},
        [2, 29],
    ),
    "weighted_gaussian": ("trees", "Volume ~ Girth", {"link": "log", "weights": "Height"}, [2, 29]),
    "weighted_counts": (
        "esoph",
        "cbind(ncases, ncontrols) ~ agegp + alcgp",
        {"family": "binomial", "weights": "tobgp"},
        [2, 39],
    ),
}


@pytest.mark.parametrize("name", WEIGHTED_CASES)
def test_weights_offsets_residuals_and_predictions_match_r(name):
    source, formula, options, rows = WEIGHTED_CASES[name]
    data, expected = load(source), R_REFERENCE[name]
    fit = sf.glm(formula, data, **options)
    influence = fit.influence()
    new = fit.predict(data.iloc[rows], interval="confidence", scale="link")
    critical = stats.t.ppf(0.975, fit.estimates.df)
    actual = {
        **{key: getattr(fit, key) for key in ("params", "bse", "deviance", "null_deviance", "aic")},
        "scale": fit.scale,
        "eta": new["fit"],
        "eta_se": (new["upper"] - new["fit"]) / critical,
        "deviance_residual": fit.resid_deviance[:6],
        "pearson_residual": fit.resid_pearson[:6],
        "working_residual": fit.resid_working[:6],
        "leverage": influence["leverage"][:6],
        "standardized_residual": influence["standardized"][:6],
        "cook": influence["cook"][:6],
    }
    if name == "weighted_gamma":
        # R treats these weights as frequencies in the likelihood only; here they are precisions.
        shape = data.Height * len(data) / fit.deviance
        density = stats.gamma.logpdf(data.Volume, shape, scale=fit.fittedvalues / shape)
        expected = expected | {"aic": 6 - 2 * density.sum()}
    assert actual.keys() == expected.keys()
    for key, values in actual.items():
        assert_allclose(values, expected[key], 1e-7, err_msg=key)


@pytest.mark.parametrize("coding", ["reference", "glm", "orthpoly"])
@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
def test_anova_and_lsmeans_match_car_and_emmeans(family, coding):
    data, expected = load("warpbreaks").drop([0, 1, 2, 11, 29, 46]), R_REFERENCE[f"{family}_terms"]
    fit = sf.glm("breaks ~ wool * tension", data, family=family, coding=coding)
    for test_type, p in enumerate(expected["lr"], 1):
        assert_allclose(fit.anova(test_type)["p"], p, 1e-6)
    wald = fit.anova(test="wald")
    chisq = wald["chisq"] if family == "poisson" else wald["F"] * wald["df"]
    assert_allclose(chisq, expected["wald_chisq"], 1e-6)
    means = fit.lsmeans("tension")
    assert_allclose(
        means[["estimate", "se"]].T, [expected["lsmeans"], expected["lsmeans_se"]], 1e-6
    )
    assert_allclose(means["mean_upper"], np.exp(means["upper"]))


def test_profile_limits_match_r():
    fit = sf.glm("low ~ lwt + smoke", load("birthwt"), family="binomial")
    assert_allclose(fit.conf_int(method="profile"), R_REFERENCE["profile"], 1e-5)


@pytest.mark.parametrize("test", ["lr", "wald"])
def test_the_gaussian_family_is_the_linear_model(test):
    data = load("mtcars")
    formula, options = "mpg ~ wt + C(cyl) * C(gear)", {"weights": "qsec"}
    fit, linear = sf.glm(formula, data, **options), sf.lm(formula, data, **options)
    for test_type in (1, 2, 3, 4):
        columns = ["df", "F", "p"]
        assert_allclose(
            fit.anova(test_type, test=test)[columns], linear.anova(test_type)[columns], 1e-7
        )
    assert_allclose(fit.conf_int(method="profile"), linear.conf_int(), 1e-6)
    assert_allclose(*(item.predict(data, interval="prediction") for item in (fit, linear)))
    assert_allclose([fit.aic, fit.bic], [linear.aic, linear.bic])


def test_binomial_response_formats_are_equivalent():
    table = pd.DataFrame({"x": [1, 2, 3, 4], "yes": [1, 2, 6, 4], "n": [8, 5, 9, 5]})
    long = pd.concat([table.assign(y=1, k=table.yes), table.assign(y=0, k=table.n - table.yes)])
    long = long.assign(text=np.where(long.y, "yes", "no"), truth=long.y == 1, code=long.y + 1)
    expected = sf.glm("cbind(yes, n - yes) ~ x", table, family="binomial")
    proportion_fit = sf.glm("I(yes / n) ~ x", table, family="binomial", weights="n")
    assert_allclose(proportion_fit.llf, expected.llf)
    for response in ("y", "text", "truth", "code == 2", "text == 'yes'"):
        fit = sf.glm(f"{response} ~ x", long, family="binomial", freq="k")
        assert_allclose(fit.coefficient_table(), expected.coefficient_table(), 1e-7)
    assert "text == 'yes'" in str(sf.glm("text ~ x", long, family="binomial").summary())


def test_offset_formats_are_equivalent():
    data = load("insurance").assign(held=lambda frame: np.exp(frame.log_holders))
    expected = sf.glm(RATE_FORMULA, data, family="poisson", offset="log_holders")
    rates = RATE_FORMULA.replace("Claims", "I(Claims / held)")
    for fit in (
        sf.glm(RATE_FORMULA, data, family="poisson", offset="log(held)"),
        sf.glm(f"{RATE_FORMULA} + offset(log(held))", data, family="poisson"),
        sf.glm(rates, data, family="poisson", weights="held"),
    ):
        assert_allclose(
            [*fit.params, *fit.bse, fit.llf], [*expected.params, *expected.bse, expected.llf]
        )


def test_a_row_without_trials_is_deleted_with_its_level():
    data = pd.DataFrame({"yes": [0, 3, 5, 2], "no": [0, 4, 1, 2], "g": list("abcc")})
    fit = sf.glm("cbind(yes, no) ~ g", data, family="binomial")
    assert fit.params.to_dict() == pytest.approx({"Intercept": -0.287682, "g[T.c]": 1.134980})
    assert (fit.nobs, fit.df_resid) == (3, 1)


@pytest.mark.parametrize(("family", "link"), [("poisson", "sqrt"), ("gamma", "log")])
def test_fit_is_invariant_to_freq_order_and_units(family, link):
    data = load("mtcars")
    fit = sf.glm("carb ~ hp + C(am)", data, family=family, link=link, freq="gear")
    long = data.loc[data.index.repeat(data.gear)[::-1]].assign(
        hp=lambda frame: 1e9 + 1e3 * frame.hp
    )
    other = sf.glm("carb ~ hp + C(am)", long, family=family, link=link, coding="effect")
    for name in ("deviance", "null_deviance", "dispersion", "aic", "bic", "overdispersion_p"):
        assert_allclose(getattr(other, name), getattr(fit, name), 1e-8, err_msg=name)
    assert_allclose(other.anova(), fit.anova(), 1e-6)
    assert_allclose(other.pvalues["hp"], fit.pvalues["hp"], 1e-6)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(data), fit.fittedvalues)


def test_large_table_matches_aggregated_fit():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"g": rng.choice(list("abcdef"), 60_000), "x": rng.integers(5, size=60_000)}
    )
    data["y"] = rng.poisson(np.exp(0.2 * data.x)) * (data.g != "f")
    counts = data.value_counts().reset_index()
    with pytest.warns(sf.SteadfitWarning, match=r"g\[T.f\] separates zero counts"):
        large, small = (
            sf.glm("y ~ g + x", frame, family="poisson", freq=freq)
            for frame, freq in ((data, None), (counts, "count"))
        )
    assert_allclose(large.coefficient_table(), small.coefficient_table(), 1e-6)
    assert_allclose(large.anova(), small.anova(), 1e-6)


def test_custom_link():
    data, formula = load("menarche"), "cbind(Menarche, Not) ~ Age"
    probit = (special.ndtri, special.ndtr, stats.norm.pdf)
    custom, named = (sf.glm(formula, data, family="binomial", link=k) for k in (probit, "probit"))
    assert_allclose(custom.coefficient_table(), named.coefficient_table(), 1e-6)
    with pytest.raises(sf.SteadfitError, match="not the derivative"):
        sf.glm(formula, data, family="binomial", link=(*probit[:2], special.ndtr))
    with pytest.raises(sf.SteadfitError, match="not the inverse"):
        sf.glm(formula, data, family="binomial", link=(special.logit, *probit[1:]))


def test_dispersion_options_and_overdispersion_note():
    def fit(dispersion):
        data = load("warpbreaks")
        return sf.glm("breaks ~ wool + tension", data, family="poisson", dispersion=dispersion)

    default_fit = fit(None)
    assert "Overdispersion: the counts vary 4.26 times" in str(default_fit.summary())
    for option, scale in {
        "pearson": default_fit.dispersion,
        "deviance": default_fit.deviance / 50,
        4: 4,
    }.items():
        assert_allclose(fit(option).bse, default_fit.bse * math.sqrt(scale))
        assert "Overdispersion" not in str(fit(option).summary())
        assert math.isnan(fit(option).aic)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_prediction_limits_are_the_quantiles_once_the_mean_is_known(family):
    data = {"y": [6, 8, 10, 16], "k": [10**12] * 4}
    fit = sf.glm("y ~ 1", data, family=family, freq="k")
    distribution = stats.poisson(10) if family == "poisson" else stats.gamma(1 / 0.14, scale=1.4)
    limits = fit.predict(interval="prediction").iloc[0]
    assert_allclose(limits, [10, *distribution.ppf([0.025, 0.975])], 1e-8)
    small_sample_limits = (
        sf.glm("y ~ 1", data, family=family).predict(interval="prediction").iloc[0]
    )
    assert small_sample_limits["upper"] > limits["upper"]


def test_limits_of_a_mean_stop_at_the_pole_of_the_inverse_link():
    fit = sf.glm("y ~ x", {"x": range(1, 7), "y": [1, 1, 1, 1, 30, 1]}, family="gamma")
    limits = fit.predict(interval="confidence").iloc[-1]
    assert 0 < limits["lower"] < limits["fit"] < limits["upper"] == np.inf


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"family": "binomial"}, "y is 2 in row 1.*y == 4"),
        ("g ~ x", {"family": "binomial"}, "g has 3"),
        ("cbind(y, 3 - y) ~ x", {"family": "binomial"}, "3 - y is -1 in row 3"),
        ("cbind(y) ~ x", {"family": "binomial"}, "events and the other"),
        ("cbind(0 * y, 0) ~ x", {"family": "binomial"}, "trials"),
        ("cbind(y, x) ~ 1", {"family": "poisson"}, "binomial"),
        ("I(y - 1) ~ x", {"family": "poisson"}, "negative"),
        ("y ~ x", {"family": "gamma"}, "positive"),
        ("y ~ x", {"family": "tweedie"}, "family must be"),
        ("y ~ x", {"link": "logg"}, "link"),
        ("y ~ x", {"link": np.log}, "three functions"),
        ("y ~ x", {"dispersion": 0}, "positive"),
        ("y ~ x", {"offset": [1, 2, 3, 4]}, "name a column"),
        ("y ~ x", {"offset": "log(y)"}, "infinite in row 0"),
        ("I(-1 - y) ~ x", {"link": "log"}, "did not converge"),
    ],
)
def test_invalid_input_raises(formula, options, message):
    with pytest.raises(sf.SteadfitError, match=message):
        sf.glm(formula, {"y": [0, 2, 1, 4], "x": [1, 2, 3, 4], "g": list("abca")}, **options)


def test_many_levels_match_analytic_solution():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.repeat(np.arange(400), 5), "y": 1 + rng.poisson(4, 2000)})
    fit = sf.glm("y ~ C(g) - 1", data, family="poisson")
    totals = data.groupby("g").y.sum()
    assert_allclose(fit.params, np.log(totals / 5), rtol=1e-10)
    assert_allclose(fit.bse, totals**-0.5, rtol=1e-7)
