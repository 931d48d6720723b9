"""The Cox search: its steps equal direct fits, and it flags simulated outliers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import steadfit as sf
from steadfit.solvers.cox.scores import _compute_survival_probability

FORMULA = "Surv(time, event) ~ x + z"


def create_data(n=200, outlier_count=0, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.standard_normal((2, n))
    time, censoring_time = rng.exponential(np.exp(-x - z / 2)), rng.exponential(6, n)
    x[:outlier_count], z[:outlier_count], time[:outlier_count], censoring_time[:outlier_count] = (
        rng.normal(3, 0.2, outlier_count),
        0,
        4,
        np.inf,
    )
    data = {
        "x": x,
        "z": z,
        "time": np.minimum(time, censoring_time),
        "event": time <= censoring_time,
    }
    return pd.DataFrame(data).assign(s=np.arange(n) % 3, w=rng.uniform(0.5, 2, n))


@pytest.mark.parametrize(
    "options", [{"strata": "s", "weights": "w"}, {"ties": "discrete"}, {"ties": "breslow"}]
)
def test_a_step_is_the_fit_of_its_subset(options):
    data = create_data().round({"time": 1})
    search = sf.forward_search(sf.coxph(FORMULA, data, **options))
    for m in (170, 200):
        fit = sf.coxph(FORMULA, data.loc[search.subset(m)], **options)
        assert_allclose(search.params.loc[m], fit.params, rtol=1e-8)
        assert_allclose(search.bse.loc[m], fit.bse, rtol=1e-5)
        actual = search.steps.loc[m, ["llf", "null_llf", "lrt", "wald", "events"]].astype(float)
        assert_allclose(actual, [fit.llf, fit.llnull, fit.lrt, fit.wald, fit.events], rtol=1e-5)
        assert_allclose(search.proportionality(m).loc[m], fit.ph_test()["p"], rtol=1e-5)
        assert search.leverage(m).sum(axis=1)[m] == pytest.approx(2)


@pytest.mark.parametrize("outlier_count", [5, 30])
def test_a_masked_cluster_is_found_and_its_impact_shown(outlier_count):
    search = sf.forward_search(sf.coxph(FORMULA, create_data(outlier_count=outlier_count)))
    assert set(range(outlier_count)) <= set(search.outliers)
    assert len(search.outliers) <= outlier_count + 2
    assert search.impact.loc["x", "estimate"] < 0.6 < 0.8 < search.clean_fit.params["x"]
    assert (search.residuals(search.clean_size, range(outlier_count)) < -3).all(axis=None)


def test_extreme_covariate_flags_only_its_row():
    data = create_data()
    row = (data.time - 1).abs().idxmin()
    data.loc[row, "x"] = 999
    assert sf.forward_search(sf.coxph(FORMULA, data)).outliers == [row]


def test_administratively_censored_rows_are_not_flagged():
    data = create_data(1000).eval("x = x > 0").eval("event = event & (time < 2)")
    fit = sf.coxph(FORMULA, data.assign(time=data.time.clip(upper=2)))
    assert sf.forward_search(fit).outliers == []


def test_row_order_units_and_repeats_do_not_change_the_verdict():
    data = create_data(outlier_count=4).assign(n=1 + np.arange(200) % 2)
    frequency_search = sf.forward_search(sf.coxph(FORMULA, data, freq="n"))
    repeated = data.loc[data.index.repeat(data.n)].sample(frac=1, random_state=1)
    other = sf.forward_search(sf.coxph(FORMULA, repeated.eval("x = 50 * x").eval("time = time**2")))
    assert set(other.outliers) == set(frequency_search.outliers) >= {0, 1, 2, 3}
    assert_allclose(other.steps["llf"].iloc[-50:], frequency_search.steps["llf"].iloc[-50:])


def test_stride_does_not_change_the_verdict():
    fit = sf.coxph(FORMULA, create_data(1500, outlier_count=30))
    strided = sf.forward_search(fit, stride=20)
    assert strided.stride > 1
    assert strided.outliers == sf.forward_search(fit, stride=1).outliers != []


def test_unbounded_steps_are_recorded_and_the_search_continues():
    search = sf.forward_search(sf.coxph(FORMULA, create_data(60)), start_size=3)
    assert search.steps["status"].iloc[0] != "converged"
    assert search.params.iloc[0].isna().any()
    assert search.steps["status"].iloc[-1] == "converged"


@pytest.mark.parametrize("case", [(1.0, 0.05, 0.1), (4.0, 0.3, 0.2), (30.0, 0.02, 20.0)])
def test_survival_probability_matches_numerical_integration(case):
    log_hazard, baseline, slope = case
    z = np.linspace(-15, 15, 30_001)
    conditional_survival = (1 + baseline * np.exp(log_hazard + z * slope**0.5)) ** (-1 / baseline)
    exact = integrate.trapezoid(conditional_survival * stats.norm.pdf(z), z)
    assert _compute_survival_probability(*case) == pytest.approx(exact, rel=0.05)


@pytest.mark.parametrize(("value", "time"), [(9, 900), (99, 400)])
def test_first_outlier_to_enter_does_not_mask_the_others(value, time):
    data = sf.datasets.load("lung")
    data.loc[[3, 7, 10], ["ph_ecog", "time"]] = value, time
    fit = sf.coxph("Surv(time, status) ~ age + C(sex) + ph_ecog", data)
    assert sf.forward_search(fit).outliers == [3, 7, 10]


def test_mild_members_of_a_cluster_do_not_mask_it_again():
    rng = np.random.default_rng([2, 0])
    x = rng.standard_normal((200, 2))
    time = rng.exponential(np.exp(-x[:, 0] - 0.5 * x[:, 1]))
    x[:30, 0], time[:30] = 2.5 + 0.2 * rng.standard_normal(30), rng.uniform(3, 5, 30)
    data = {"time": time, "event": np.ones(200), "x": x[:, 0], "z": x[:, 1]}
    outliers = set(sf.forward_search(sf.coxph("Surv(time, event) ~ x + z", data)).outliers)
    assert len(outliers & set(range(30))) >= 20
    assert len(outliers) <= 33
