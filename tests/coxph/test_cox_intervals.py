"""Start-stop data, clusters, medians and profile limits: by hand, against R, and by invariance."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import steadfit as sf
from steadfit.solvers.cox.likelihood import BRESLOW, evaluate_likelihood
from steadfit.solvers.cox.risk_sets import SurvivalData

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/coxph_intervals.json").read_text())
CGD = pd.DataFrame(REFERENCE["data"])
FORMULA = "Surv(start, stop, status) ~ treated + age + previous"
NEW = {"treated": [0, 1], "age": [5, 10], "previous": [1, 2], "region": [0, 1]}
OPTION_COLUMNS = {"weights": "w", "strata": "region", "cluster": "id", "offset": "shift"}
LUNG = sf.datasets.load("lung")


def split_intervals(data, fraction=0.4):
    cut = data.start + fraction * (data.stop - data.start)
    return pd.concat([data.assign(stop=cut, status=0), data.assign(start=cut)])


def test_four_rows_match_the_analytic_solution():
    # The risk sets are {0, 1} at time 2 and {1, 2, 3} at time 4: L = r / (r + 1) / (2 r + 1).
    data = {"start": [0, 0, 2, 3], "stop": [2, 4, 5, 6], "status": [1, 1, 0, 0], "x": [1, 0, 1, 1]}
    fit, r = sf.coxph("Surv(start, stop, status) ~ x", data), 0.5**0.5
    assert fit.params["x"] == pytest.approx(np.log(r))
    assert fit.llf == pytest.approx(np.log(r / (r + 1) / (2 * r + 1)))
    assert fit.bse["x"] ** -2 == pytest.approx(r / (r + 1) ** 2 + 2 * r / (2 * r + 1) ** 2)
    first, second = 1 / (r + 1), 1 / (2 * r + 1)
    assert_allclose(fit.resid, [1 - r * first, 0, -r * second, -r * second], atol=1e-12)
    assert fit.concordance == pytest.approx(2 / 3)
    assert fit.median_survival({"x": [0]})["median"].tolist() == [4]


@pytest.mark.parametrize("name", REFERENCE["cases"])
def test_fit_matches_r(name):
    ties, *options = name.split("_")
    fit = sf.coxph(
        FORMULA, CGD, ties=ties, **{option: OPTION_COLUMNS[option] for option in options}
    )
    expected = REFERENCE["cases"][name]
    for key in ("params", "bse", "llf", "llnull", "wald", "score", "concordance"):
        assert_allclose(getattr(fit, key), expected[key], rtol=1e-7, err_msg=key)
    assert_allclose(fit.resid, expected["martingale"], atol=1e-8)
    assert_allclose((fit.resid_schoenfeld**2).sum(), expected["schoenfeld_squares"], rtol=1e-7)
    for transform, chisq in expected.get("ph", {}).items():
        assert_allclose(fit.ph_test(transform)["chisq"], chisq, rtol=1e-6, err_msg=transform)
    for row, curve in enumerate(expected.get("curves", [])):
        actual = fit.survival(NEW, times=[5, 15, 30]).loc[row, list(curve)]
        assert_allclose(actual, pd.DataFrame(curve), rtol=1e-6)
        assert_allclose(
            fit.median_survival(NEW).loc[row], np.array(expected["medians"][row], float)
        )


def test_discrete_ties_match_the_conditional_logit():
    fit = sf.coxph(FORMULA, CGD, ties="discrete")
    for key, expected in REFERENCE["discrete"].items():
        assert_allclose(getattr(fit, key), expected, rtol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "w", "strata": "region", "offset": "shift", "cluster": "id"},
        {"ties": "breslow"},
        {"ties": "discrete", "strata": "region"},
    ],
)
def test_splitting_and_shuffling_rows_changes_nothing(options):
    parts = split_intervals(CGD).sample(frac=1, random_state=0)
    whole, split = (sf.coxph(FORMULA, data, **options) for data in (CGD, parts))
    for key in ("params", "bse", "llf", "llnull", "wald", "score", "concordance"):
        assert_allclose(getattr(split, key), getattr(whole, key), rtol=1e-8, err_msg=key)
    assert_allclose(split.resid.groupby(level=0).sum(), whole.resid, atol=1e-9)
    assert_allclose(split.ph_test(), whole.ph_test(), rtol=1e-7)
    new = NEW | {"shift": [0, 1]}
    assert_allclose(split.survival(new), whole.survival(new), rtol=1e-7)


def test_a_start_at_zero_is_right_censoring():
    censored = sf.coxph("Surv(time, status) ~ age + sex", LUNG, cluster="inst")
    intervals = sf.coxph("Surv(0, time, status) ~ age + sex", LUNG, cluster="inst")
    assert_allclose(intervals.coefficient_table(), censored.coefficient_table(), rtol=1e-10)


@pytest.mark.parametrize("options", [{"cluster": "id"}, {"ties": "discrete"}])
def test_frequencies_equal_repeated_rows(options):
    data = CGD.assign(n=1 + CGD.index % 3)
    counted = sf.coxph(FORMULA, data, freq="n", **options)
    repeated = sf.coxph(FORMULA, data.loc[data.index.repeat(data.n)], **options)
    assert_allclose(counted.coefficient_table(), repeated.coefficient_table(), rtol=1e-7)
    assert_allclose(counted.ph_test(), repeated.ph_test(), rtol=1e-7)


@pytest.mark.parametrize("spread", [1.0, 40.0, 2000.0])
def test_rows_of_extreme_risk_leave_without_cancellation(spread):
    rng, ones = np.random.default_rng(0), np.ones(300)
    start, x, offset = (
        rng.uniform(0, 10, 300),
        rng.normal(size=(300, 1)),
        rng.normal(0, spread, 300),
    )
    stop, event, stratum = (
        start + rng.exponential(2, 300),
        rng.random(300) < 0.7,
        np.arange(300) % 3,
    )
    data = SurvivalData.from_unsorted(
        x, stop, event, stratum=stratum, offset=offset, weight=ones, count=ones, start=start
    )
    sets = data.build_risk_sets()
    llf, score, _ = evaluate_likelihood(sets, np.zeros(1), BRESLOW, np.ones(event.sum()))
    times = stop[event, None]
    at_risk = (start < times) & (stop >= times) & (stratum == stratum[event, None])
    log_shares = special.log_softmax(np.where(at_risk, offset, -np.inf), axis=1)
    assert llf == pytest.approx(np.trace(log_shares[:, event]), rel=1e-13)
    assert score * data.scale == pytest.approx(np.sum(x[event] - np.exp(log_shares) @ x), rel=1e-11)


def test_a_function_of_time_alone_is_aliased():
    early, late = CGD[CGD.start < 15], CGD[CGD.stop > 15]
    early = early.assign(status=early.status * (early.stop <= 15), stop=early.stop.clip(upper=15))
    data = pd.concat([early.assign(period=0), late.assign(start=late.start.clip(15), period=1)])
    with pytest.warns(sf.SteadfitWarning, match="period"):
        fit = sf.coxph(FORMULA + " + period", data)
    assert fit.aliased == ["period"]
    assert_allclose(fit.params[:3], REFERENCE["cases"]["efron"]["params"], rtol=1e-8)


@pytest.mark.parametrize(
    ("start", "message"),
    [(30, "30 and 21 in row 0"), (21, "21 and 21"), (21 - 1e-12, "rounding"), (-9, "negative")],
)
def test_an_invalid_interval_names_its_row(start, message):
    data = CGD.astype({"start": float})
    data.loc[0, "start"] = start
    with pytest.raises(sf.SteadfitError, match=message):
        sf.coxph(FORMULA, data)


def test_a_start_within_rounding_of_an_event_time_is_not_at_risk():
    fit = sf.coxph(FORMULA, CGD.assign(start=CGD.start * (1 - 1e-13)))
    assert_allclose(fit.params, REFERENCE["cases"]["efron"]["params"], rtol=1e-8)


def test_only_the_start_may_be_a_covariate():
    assert np.isfinite(sf.coxph(FORMULA + " + treated:start", CGD).bse).all()
    with pytest.raises(sf.SteadfitError, match="interaction with start"):
        sf.coxph(FORMULA + " + treated:stop", CGD)


def test_every_test_is_robust_to_copies_within_a_cluster():
    single, double = (
        sf.coxph(FORMULA + " + C(region)", data, cluster="id", ties="breslow")
        for data in (CGD, pd.concat([CGD, CGD]))
    )
    for compute_table in (
        lambda fit: fit.hazard_ratios(),
        lambda fit: fit.global_tests(),
        lambda fit: fit.ph_test(),
        lambda fit: fit.anova(1),
        lambda fit: fit.anova(2),
        lambda fit: fit.anova(3),
        lambda fit: fit.pairwise("region"),
        lambda fit: fit.predict(NEW, interval="confidence"),
    ):
        assert_allclose(compute_table(double), compute_table(single), rtol=1e-7)
    assert f"{CGD.id.nunique()} clusters of id" in str(single.summary())


def test_clusters_reject_methods_that_assume_independence():
    fit = sf.coxph(FORMULA, CGD, cluster="id")
    with pytest.raises(sf.SteadfitError, match="independent rows"):
        fit.anova(test="lr")
    with pytest.raises(sf.SteadfitError, match="independent rows"):
        fit.conf_int(method="profile")
    with pytest.raises(sf.SteadfitError, match="no cluster"):
        sf.coxph(FORMULA, CGD, cluster="id", ties="discrete")


def test_too_few_clusters_give_a_warning_and_no_joint_test():
    with pytest.warns(sf.SteadfitWarning, match="singular"):
        assert np.isnan(sf.coxph(FORMULA, CGD, cluster="region").wald)


def test_profile_limits_match_r():
    ratios = sf.coxph(FORMULA, CGD).hazard_ratios(method="profile")
    assert_allclose(np.log(ratios.loc["treated", ["lower", "upper"]]), REFERENCE["profile"], 1e-7)


def test_a_monotone_likelihood_has_one_finite_profile_limit():
    # L = r / (2 r + 2) * r / (r + 2) / 2, whose supremum is 1 / 4.
    with pytest.warns(sf.SteadfitWarning, match="Unbounded"):
        fit = sf.coxph("Surv(time) ~ x", {"time": [1, 2, 3, 4], "x": [1, 1, 0, 0]})
    ratio = np.exp(-stats.chi2.ppf(0.95, 1) / 2)
    lower = optimize.brentq(lambda r: r * r / (r + 1) / (r + 2) - ratio, 1e-3, 1e3)
    assert_allclose(fit.conf_int(method="profile").loc["x"], [np.log(lower), np.inf], rtol=1e-7)


@pytest.mark.filterwarnings("ignore:Unbounded")
def test_a_level_without_events_leaves_the_other_limits_valid():
    data = CGD.assign(rare=((CGD.status == 0) & (CGD.id % 7 == 0)) * 1)
    fits = [(FORMULA + " + rare", data), (FORMULA, data[data.rare == 0])]
    actual, expected = (sf.coxph(*case).conf_int(method="profile") for case in fits)
    assert_allclose(actual[:3], expected, rtol=1e-6)
    assert -np.inf == actual.loc["rare", "lower"] < actual.loc["rare", "upper"] < 0
    actual, expected = (sf.coxph(*case, cluster="id").bse for case in fits)
    assert_allclose(actual, [*expected, np.nan], rtol=1e-6)


def test_a_median_beyond_follow_up_or_of_a_missing_row_is_nan():
    new = {"treated": [1, 0, 0], "age": [60, None, 5], "previous": [0, 0, 1]}
    medians = sf.coxph(FORMULA, CGD).median_survival(new)["median"]
    assert medians.isna().tolist() == [True, True, False]
