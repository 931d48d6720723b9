"""`redmon` for risks, rates and survival: hand calculations, refits by `glm` and `coxph`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import steadfit as sf
from steadfit.sklearn import ReducedMonotonicBinner


def create_data(n=240, seed=0):
    rng = np.random.default_rng(seed)
    x, years = rng.integers(40, size=n) / 40, rng.uniform(0.5, 2, n)
    z = 2 * x - 1 + rng.standard_normal(n)
    eta = 1.5 * (x > 0.3) + 1.5 * (x > 0.7) + 0.5 * z - 1.5
    time, censoring_time = rng.exponential(np.exp(-eta)), rng.exponential(3, n)
    columns = {
        "gaussian": eta + rng.standard_normal(n),
        "binomial": rng.binomial(1, special.expit(eta)),
        "poisson": rng.poisson(years * np.exp(eta)),
        "gamma": rng.gamma(2, np.exp(eta)),
        "time": np.minimum(time, censoring_time).round(1) + 0.1,
        "event": time <= censoring_time,
    }
    return pd.DataFrame(columns | {"x": x, "z": z, "years": years, "k": rng.integers(1, 3, n)})


DATA = create_data()
MODELS = {
    "gaussian": ("gaussian", {}),
    "binomial": ("binomial", {}),
    "poisson": ("poisson", {"offset": "log(years)"}),
    "gamma": ("gamma", {}),
    "cox": ("Surv(time, event)", {}),
}


def fit_family(family, data=DATA, **options):
    response, defaults = MODELS[family]
    return sf.redmon(f"{response} ~ x", data, family=family, **defaults | options)


def refit_steps(family, cuts):
    response, options = MODELS[family]
    formula = f"{response} ~ " + " + ".join([*(f"I(x >= {cut})" for cut in cuts), "z"])
    if family == "cox":
        return sf.coxph(formula, DATA)
    return sf.glm(
        formula, DATA, family=family, link="log" if family == "gamma" else None, **options
    )


def test_binomial_table_matches_hand_calculation():
    table = {"x": [1, 2, 3], "ill": [10, 12, 40], "well": [90, 88, 60]}
    fit = sf.redmon("cbind(ill, well) ~ x", table)
    observed, expected = np.array([22, 178, 40, 60]), np.outer([200, 100], [62, 238]).ravel() / 300
    assert_allclose(fit.path["lr"].iloc[-1], 2 * observed @ np.log(observed / expected))
    levels = fit.levels
    assert levels[["n", "events"]].to_numpy().tolist() == [[200, 22], [100, 40]]
    assert_allclose(levels["odds_ratio"], [1, 40 / 60 / (22 / 178)])
    assert_allclose(levels["woe"], np.log([178 / 238 / (22 / 62), 60 / 238 / (40 / 62)]))
    assert fit.bootstrap(30).cuts["same"].tolist() == [1.0]


@pytest.mark.parametrize("family", MODELS)
def test_adjusted_fit_matches_refits_with_step_indicators(family):
    fit = fit_family(family, adjust="z")
    joint = refit_steps(family, fit.cuts)
    effects = np.append(0, np.cumsum(joint.params[-1 - len(fit.cuts) : -1]))
    contrasts = fit.levels.filter(regex="ratio|difference").iloc[:, 0]
    assert len(fit.cuts)
    assert_allclose(contrasts, effects if family == "gaussian" else np.exp(effects), 1e-6, 1e-9)
    assert_allclose(fit.adjustment.loc["z", "coefficient"], joint.params["z"], rtol=1e-6)
    merge = fit.path.loc[len(fit.cuts) + 1]
    merged = refit_steps(family, fit.cuts[fit.cuts != merge["cut"]])
    cost = 2 * (joint.llf - merged.llf) if family == "cox" else merged.deviance - joint.deviance
    assert_allclose(merge.iloc[1], cost, rtol=1e-5)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(DATA), fit.fittedvalues, rtol=1e-10)
    if family != "cox":
        assert_allclose(fit.fittedvalues, joint.fittedvalues, rtol=1e-6)
    band = fit.bootstrap(8).band
    assert band["lower"].iloc[-1] > band["upper"].iloc[0]


@pytest.mark.parametrize("family", MODELS)
def test_frequencies_equal_shuffled_repeated_rows(family):
    rows = DATA.loc[DATA.index.repeat(DATA.k)].sample(frac=1, random_state=0)
    short, long = fit_family(family, freq="k", adjust="z"), fit_family(family, rows, adjust="z")
    assert_allclose(short.levels, long.levels, rtol=1e-6)
    assert_allclose(short.sls, long.sls, rtol=1e-4)


def test_auto_family_follows_the_response():
    data = DATA.assign(coded=DATA.binomial + 1, rate=(DATA.poisson / DATA.years).round(4))
    assert_allclose(sf.redmon("coded ~ x", data).levels, fit_family("binomial").levels)
    rates = sf.redmon("rate ~ x", data, weights="years")
    assert_allclose(rates.levels, fit_family("poisson").levels, rtol=1e-3)
    assert sf.redmon("gamma ~ x", data, weights="years").family == "gaussian"


def test_overdispersion_and_a_changing_spread_lower_sls():
    rng, x = np.random.default_rng(1), np.arange(400.0)
    errors = rng.standard_normal(400)
    constant, rising = (sf.redmon("y ~ x", {"x": x, "y": sd * errors}) for sd in (1, 1 + x / 200))
    assert rising.sls < constant.sls / 4
    counts = rng.poisson(5, 400), rng.negative_binomial(1, 1 / 6, 400)
    nominal, dispersed = (sf.redmon("y ~ x", {"x": x, "y": y}, family="poisson") for y in counts)
    assert dispersed.sls < 1e-6 < nominal.sls


@pytest.mark.parametrize("adjust", [None, "z"])
def test_size_and_count_constraints_hold(adjust):
    assert fit_family("poisson", adjust=adjust, sls=0.5).levels["n"].min() < 48
    assert fit_family("poisson", adjust=adjust, sls=0.5, min_size=0.2).levels["n"].min() >= 48
    assert len(fit_family("poisson", adjust=adjust, sls=0.5, max_levels=2).levels) == 2


def test_missing_level_and_ordered_classes():
    names = ["low", "mid", "high"]
    data = DATA.assign(x=pd.cut(DATA.x, [-1, 0.3, 0.7, 1], labels=names).mask(DATA.index < 30))
    fit = fit_family("binomial", data, missing=True, ref="last")
    assert fit.levels["x_min"].tolist()[:3] == names
    assert fit.levels["odds_ratio"][3] == 1
    assert_allclose(fit.predict({"x": [None]}), DATA.binomial[:30].mean())
    assert fit.assign_levels({"x": ["high", None, "low"]}).tolist() == [3, 4, 1]
    text = fit_family("binomial", data.astype({"x": object}), order=names)
    assert text.pvalue == fit.pvalue
    with pytest.raises(sf.SteadfitError, match="'other'"):
        fit.predict({"x": ["other"]})


def test_kaplan_meier_matches_hand_calculation():
    data = {"time": [1, 2, 2, 3, 4, 5], "event": [1, 1, 0, 1, 0, 1], "x": [1, 2, 1, 2, 2, 1]}
    fit = sf.redmon("Surv(time, event) ~ x", data, sls=0.001)
    curve = fit.survival([2, 4]).loc[1]
    assert_allclose(curve["survival"], [2 / 3, 4 / 9])
    error = np.sqrt(1 / 30 + 1 / 20) / np.log(3 / 2)
    assert_allclose(curve["lower"][2], (2 / 3) ** np.exp(1.959964 * error), rtol=1e-6)
    assert fit.levels.loc[1, ["events", "exposure", "median"]].tolist() == [4, 17, 3]


def test_search_flags_inflated_counts():
    data = DATA[:80].copy()
    rows = data.index[data.x.between(0.1, 0.6)][:3].tolist()
    data.loc[rows, "poisson"] += 25
    search = sf.forward_search(fit_family("poisson", data, adjust="z"))
    assert search.outliers == rows
    assert search.steps["pvalue"].iloc[-1] == pytest.approx(search.fit.pvalue, rel=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"adjust": "log(x + 1)"}, "function of the predictor"),
        ({"min_size": 2.5}, "whole number"),
        ({"max_levels": 1}, "max_levels must be at least 2"),
        ({"ref": 9}, "ref is 9"),
        ({"offset": "I(100 * years)"}, "For an exposure"),
    ],
)
def test_invalid_option_raises_descriptive_error(options, message):
    with pytest.raises(sf.SteadfitError, match=message):
        fit_family("poisson", **options)


def test_binner_encodes_weights_of_evidence():
    features = pd.DataFrame({"x": DATA.x.mask(DATA.index < 30), "constant": 1.0})
    binner = ReducedMonotonicBinner().fit(features, DATA.binomial.map({0: "no", 1: "yes"}))
    fit = fit_family("binomial", DATA.assign(x=features.x), missing=True)
    expected = fit.levels["woe"][fit.assign_levels()]
    assert_allclose(binner.transform(features), np.column_stack([expected, 0 * expected]))


def test_large_errors_at_an_end_count_towards_its_spread():
    """Small end levels absorb the largest errors. Their residuals alone give p = 0.003."""
    x = np.linspace(0, 1, 60)
    y = (1 + 2 * x) * np.random.default_rng(152).standard_normal(60)
    fit = sf.redmon("y ~ x", {"x": x, "y": y})
    assert len(fit.levels) == 1
    assert sf.redmon("y ~ x", {"x": -x, "y": -y}).pvalue == pytest.approx(fit.pvalue)


@pytest.mark.parametrize(
    ("formula", "adjust", "message"),
    [
        ("Surv(start, stop, event) ~ x", None, "Only coxph takes a start and a stop time"),
        ("Surv(stop, event) ~ x + strata(site)", None, "redmon has no strata"),
        ("Surv(stop, event) ~ x", "strata(site)", "redmon has no strata"),
    ],
)
def test_start_times_and_strata_are_refused(formula, adjust, message):
    data = {"start": [0] * 4, "stop": [1, 2, 3, 4], "event": [1, 0, 1, 1], "x": [1, 2, 3, 4]}
    with pytest.raises(sf.SteadfitError, match=message):
        sf.redmon(formula, data | {"site": list("abab")}, adjust=adjust)
