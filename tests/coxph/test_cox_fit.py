"""Cox fits against an analytic solution, R's survival package, and their invariances."""

import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import load_reference

import steadfit as sf

VETERAN = sf.datasets.load("veteran").assign(
    month=lambda d: np.ceil(d.time / 30),
    w=0.5 + np.arange(1, 138) % 4 / 2,
    many=10_000,
    shift=lambda d: d.diagtime / 50,
)
CLASS_FORMULA = "Surv(month, status) ~ karno + celltype + age"
NUMERIC_FORMULA = "Surv(month, status) ~ karno + age + trt"
CASES = {
    "lung": ("Surv(time, status) ~ age + C(sex) + ph_ecog + wt_loss", {}),
    "efron": (CLASS_FORMULA, {}),
    "breslow": (CLASS_FORMULA, {"ties": "breslow"}),
    "efron_weights_strata": (NUMERIC_FORMULA, {"weights": "w", "strata": "celltype"}),
    "breslow_weights_strata": (
        NUMERIC_FORMULA,
        {"weights": "w", "strata": "celltype", "ties": "breslow"},
    ),
    "offset": ("Surv(month, status) ~ karno + age", {"offset": "shift"}),
    "discrete_strata": (NUMERIC_FORMULA, {"strata": "celltype", "ties": "discrete"}),
}
NEW_DATA = {"karno": [30, 80], "age": [70, 50], "trt": [1, 2], "celltype": ["adeno", "large"]}


def fit_case(name):
    formula, options = CASES[name]
    return sf.coxph(formula, sf.datasets.load("lung") if name == "lung" else VETERAN, **options)


def test_three_rows_match_analytic_solution():
    # With r = exp(b), the likelihood r / (2r + 1) / (r + 1) is greatest at r^2 = 1/2.
    fit = sf.coxph("Surv(t) ~ x", {"t": [3, 1, 2], "x": [1, 1, 0]})
    r = math.sqrt(0.5)
    assert fit.params["x"] == pytest.approx(math.log(r))
    assert fit.bse["x"] ** -2 == pytest.approx(2 * r / (2 * r + 1) ** 2 + r / (r + 1) ** 2)
    assert fit.llnull == pytest.approx(-math.log(6))
    assert fit.resid[1] == pytest.approx(1 - r / (2 * r + 1))


@pytest.mark.parametrize("name", CASES)
def test_fit_matches_r(name):
    fit, expected = fit_case(name), load_reference("coxph")["cases"][name]
    for key in {"params", "bse", "llf", "llnull", "aic", "bic", "wald", "score"} & set(expected):
        assert_allclose(getattr(fit, key), expected[key], rtol=1e-7, err_msg=key)
    assert fit.concordance == pytest.approx(expected["concordance"])
    assert_allclose(fit.resid, expected["martingale"], atol=1e-8)
    assert_allclose(fit.resid_deviance, expected["deviance"], atol=1e-7)
    for transform, chisq in expected.get("ph", {}).items():
        assert_allclose(fit.ph_test(transform)["chisq"], chisq, rtol=1e-6)
        assert_allclose((fit.resid_schoenfeld**2).sum(), expected["schoenfeld_squares"], 1e-7)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("efron", "breslow"))])
def test_survival_curves_match_r(name):
    curves = fit_case(name).survival(NEW_DATA, times=[1, 2, 3, 5])
    for row, expected in enumerate(load_reference("coxph")["cases"][name]["curves"]):
        for column, values in expected.items():
            assert_allclose(curves.loc[row, column], values, rtol=1e-6)


def test_anova_matches_r():
    fit = sf.coxph("Surv(time, status) ~ karno + celltype + age", VETERAN)
    expected = load_reference("coxph")["terms"]
    assert_allclose(fit.anova(1)["chisq"], expected["sequential"], rtol=1e-7)
    assert_allclose(fit.anova(2)["chisq"], expected["partial"], rtol=1e-7)
    assert_allclose(fit.anova(3, test="lr")["chisq"], expected["partial"], rtol=1e-7)
    assert_allclose(fit.anova()["chisq"], expected["wald"], rtol=1e-7)


@pytest.mark.parametrize("coding", ["effect", "glm"])
def test_fit_is_invariant_to_order_units_and_coding(coding):
    formula = "Surv(month, status) ~ karno + celltype * C(trt)"
    other = VETERAN.sample(frac=1, random_state=0).eval("karno = karno * 1e6 + 1e11")
    first = sf.coxph(formula, VETERAN)
    second = sf.coxph(formula, other.eval("month = month / 7"), coding=coding)
    assert_allclose(second.fittedvalues.sort_index(), first.fittedvalues, atol=1e-8)
    assert second.concordance == pytest.approx(first.concordance)
    for test in ("wald", "lr"):
        assert_allclose(second.anova(test=test), first.anova(test=test), rtol=1e-7)
    assert_allclose(second.ph_test().loc["GLOBAL"], first.ph_test().loc["GLOBAL"], rtol=1e-7)


@pytest.mark.parametrize("ties", ["efron", "breslow", "discrete"])
def test_freq_equals_repeated_rows(ties):
    data = VETERAN.assign(n=np.arange(137) % 3)
    frequency_fit = sf.coxph(CLASS_FORMULA, data, freq="n", ties=ties)
    repeated = sf.coxph(CLASS_FORMULA, data.loc[data.index.repeat(data.n)], ties=ties)
    for key in ("params", "bse", "llf", "bic", "score", "concordance", "events"):
        assert_allclose(getattr(frequency_fit, key), getattr(repeated, key), rtol=1e-8)
    assert_allclose(frequency_fit.ph_test(), repeated.ph_test(), rtol=1e-7)
    assert_allclose(frequency_fit.survival(), repeated.survival(), rtol=1e-7)


def test_ill_conditioned_cubic_keeps_precision():
    data = VETERAN.eval("year = 2000 + age / 5")
    raw = sf.coxph("Surv(time, status) ~ year + I(year^2) + I(year^3)", data)
    assert raw.llf == pytest.approx(sf.coxph("Surv(time, status) ~ poly(age, 3)", data).llf)


def test_extreme_covariate_is_not_reported_as_unbounded():
    # The extreme row has zero risk at the maximum, so the fit equals that of the other rows.
    data = VETERAN.astype({"karno": float})
    row = data.query("status == 0").time.idxmax()
    data.loc[row, "karno"] = 99_999_999
    fit, expected = sf.coxph(NUMERIC_FORMULA, data), sf.coxph(NUMERIC_FORMULA, data.drop(row))
    assert_allclose(fit.params, expected.params, rtol=1e-6)
    assert_allclose(fit.bse, expected.bse, rtol=1e-6)


def test_times_that_differ_by_rounding_are_tied():
    noisy = VETERAN.eval("month = (month / 10 + age) - age")
    assert noisy.month.nunique() > VETERAN.month.nunique()
    assert sf.coxph(CLASS_FORMULA, noisy).llf == pytest.approx(fit_case("efron").llf, rel=1e-12)


@pytest.mark.parametrize("ties", ["efron", "discrete"])
def test_level_without_events_leaves_other_estimates_finite(ties):
    data = VETERAN.assign(spared=(VETERAN.status == 0) & (VETERAN.age > 55))
    with pytest.warns(sf.SteadfitWarning, match=r"Unbounded coefficient: spared\[T.True\]\. "):
        fit = sf.coxph(f"{NUMERIC_FORMULA} + spared", data, ties=ties)
    expected = sf.coxph(NUMERIC_FORMULA, data[~data.spared], ties=ties)
    assert_allclose(fit.params.iloc[:3], expected.params, rtol=1e-6)
    assert_allclose(fit.bse.iloc[:3], expected.bse, rtol=1e-5)
    assert np.isnan([fit.pvalues.iloc[3], fit.wald, fit.anova().loc["spared", "p"]]).all()
    assert fit.anova(test="lr").loc["spared", "p"] < 0.05
    assert "Unbounded" in str(fit.summary())


def test_a_perfect_ordering_is_unbounded():
    rng = np.random.default_rng(0)
    with pytest.warns(sf.SteadfitWarning, match="Unbounded coefficient: x"):
        sf.coxph("Surv(t) ~ x", {"x": np.sort(rng.normal(size=200)), "t": np.arange(200)})


def test_columns_constant_within_risk_sets_are_aliased():
    data = VETERAN.assign(site=VETERAN.trt * 2.5, gone=0)
    data.loc[0, ["month", "status", "gone"]] = 0, 0, 1
    with pytest.warns(sf.SteadfitWarning, match="not estimated: site and gone"):
        fit = sf.coxph("Surv(month, status) ~ site + karno + gone", data, strata="trt")
    with pytest.warns(sf.SteadfitWarning, match="NaN for row 1"):
        actual = fit.predict({"site": [2.5, 9], "karno": 60, "gone": 0, "trt": 1})
    assert actual.isna().tolist() == [False, True]


def test_null_model_gives_nelson_aalen_estimate():
    fit = sf.coxph("Surv(t, d) ~ 1", {"t": [1, 2, 3, 4], "d": [1, 0, 1, 0]})
    curve = fit.survival(times=[0, 1, 2.5, 4, 5])
    assert_allclose(curve["cumulative_hazard"], [0, 1 / 4, 1 / 4, 3 / 4, np.nan])
    assert "Events" in str(fit.summary())
    assert fit.to_dict()["params"] == {}


def test_prediction_by_stratum():
    fit = sf.coxph("Surv(time, status) ~ karno", VETERAN, strata=["trt", "prior"], offset="shift")
    assert_allclose(fit.predict(VETERAN), fit.fittedvalues, atol=1e-12)
    new = pd.DataFrame({"karno": [50, 51, None], "trt": 1, "prior": 0, "shift": 0})
    risk = fit.predict(new, scale="risk", interval="confidence")
    assert risk["fit"][1] / risk["fit"][0] == pytest.approx(fit.hazard_ratios().iloc[0, 0])
    assert risk.loc[2].isna().all()
    assert fit.survival(new, times=[30])["survival"].isna().tolist() == [False, False, True]
    with pytest.raises(sf.SteadfitError, match="trt:prior has the level 3:0"):
        fit.predict(new.assign(trt=3))


def test_outputs_name_the_tie_rule_and_the_transform():
    fit = pickle.loads(pickle.dumps(fit_case("breslow")))
    assert "ties=breslow, transform=rank" in str(fit.ph_test("rank"))
    assert json.loads(json.dumps(fit.to_dict()))["ph_test"]["transform"] == "km"
    panels = {kind: len(fit.plot(kind).axes) for kind in fit.charts()}
    assert panels == {"residuals": 2, "survival": 1, "hazard_ratios": 1, "proportionality": 5}


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("time ~ age", {}, "Surv"),
        ("Surv(age, time, status) ~ karno", {}, "age must be less than time"),
        ("Surv(time, trt) ~ age", {}, "trt == 2"),
        ("Surv(time, celltype) ~ age", {}, "celltype == 'squamous'"),
        ("Surv(time, status > 1) ~ age", {}, "no events"),
        ("Surv(time - 5, status) ~ age", {}, "negative"),
        ("Surv(time, status) ~ strata(trt)", {}, "strata="),
        (NUMERIC_FORMULA, {"ties": "exact"}, "R and SAS"),
        (NUMERIC_FORMULA, {"ties": "discrete", "weights": "w"}, "not weights"),
        (NUMERIC_FORMULA, {"ties": "discrete", "freq": "many"}, "too long"),
        (NUMERIC_FORMULA, {"strata": np.ones(137)}, "must name a column"),
        (NUMERIC_FORMULA, {"offset": np.ones(137)}, "must name a column"),
    ],
)
def test_invalid_input_raises(formula, options, message):
    with pytest.raises(sf.SteadfitError, match=message):
        sf.coxph(formula, VETERAN, **options)
