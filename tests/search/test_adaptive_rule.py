"""The adaptive rule: what it flags, what it explains, and that each threshold matters."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import steadfit as sf
from steadfit.search.detection import tails
from steadfit.search.detection.antimode import find_antimode_outliers
from steadfit.search.detection.confirmation import AdaptiveRule
from steadfit.search.detection.envelopes import Envelopes
from steadfit.search.detection.populations import find_second_population


def create_data(row_count, seed=0, sample_errors=lambda rng, x: rng.standard_normal(len(x))):
    rng = np.random.default_rng(seed)
    x, z = rng.standard_normal((2, row_count))
    return pd.DataFrame({"x": x, "z": z, "y": x + sample_errors(rng, x)})


def run_search(data, formula="y ~ x + z", **options):
    return sf.forward_search(sf.lm(formula, data), **options)


def sample_t5(rng, x):
    return rng.standard_t(5, len(x))


def sample_trend(rng, x, slope=0.5):
    return rng.standard_normal(len(x)) * np.exp(slope * x)


def test_bayes_factor_of_one_value_equals_direct_summation():
    values = np.array([7.0, 1.9, 1.2, 0.8, 0.3])
    prior = np.repeat(np.exp(tails.get_df_log_prior()), len(tails._LOG_SCALE_GRID))
    df, scale = np.meshgrid(tails.DF_GRID, np.exp(tails._LOG_SCALE_GRID), indexing="ij")
    densities = 2 * stats.t.pdf(values[:, None], df.ravel(), scale=scale.ravel())
    # One outlier is any of 5 values, and its logarithm is flat at the height 1 / 3.5.
    expected = (
        (densities[1:].prod(axis=0) @ prior) / (5 * 3.5 * 7) / (densities.prod(axis=0) @ prior)
    )
    actual = tails._compute_log_bayes_factors(values, np.array([1]), np.log(prior), 1.0)
    assert math.exp(actual[0]) == pytest.approx(expected, rel=1e-6)


def test_outlier_density_equals_numerical_integration():
    values = np.array([30.0, 12.0, 9.0])
    centres, log_variances = np.linspace(-25, 30, 1500), np.linspace(-6, 6, 40)
    sds = np.exp(log_variances / 2)[:, None, None]
    likelihood = stats.lognorm.pdf(values, sds, scale=np.exp(centres)[:, None]).prod(axis=2)
    weights = stats.invgamma.pdf(np.exp(log_variances), 0.5, scale=0.01) * np.exp(log_variances)
    expected = integrate.trapezoid(
        integrate.trapezoid(likelihood, centres) * weights, log_variances
    )
    actual = tails._compute_log_outlier_density(values, np.array([3]))
    assert math.exp(actual[0]) == pytest.approx(expected / 3.5, rel=1e-3)


def test_diagnostics_are_deletion_residuals_under_a_t_distribution():
    data = create_data(40)
    data.loc[3, "y"] += 15
    search, clean = run_search(data), sf.lm("y ~ x + z", data.drop(3))
    table = search.row_diagnostics
    assert table.index[0] == 3
    assert table["reason"].tolist() == ["response", *[""] * 39]
    assert table["p"].is_monotonic_increasing
    np.testing.assert_allclose(table["expected"].sort_index(), clean.predict(data))
    ratios = table["residual"] / clean.influence()["standardized"]
    np.testing.assert_allclose(ratios.dropna(), ratios.median())
    assert ratios.median() == pytest.approx(1, abs=0.05)
    np.testing.assert_allclose(table["p"], 2 * stats.t.sf(table["residual"].abs(), 36))


@pytest.mark.parametrize(
    ("sample_errors", "phrase"),
    [
        (sample_t5, "heavy-tailed"),
        (lambda rng, x: rng.laplace(size=len(x)), "heavy-tailed"),
        (lambda rng, x: rng.gamma(2, size=len(x)), "skewed to the right"),
        (sample_trend, "SD that changes with"),
    ],
)
def test_non_gaussian_errors_are_described_and_not_flagged(sample_errors, phrase):
    data = create_data(3000, 1, sample_errors)
    search = run_search(data)
    assert search.outliers == []
    assert phrase in search.error_model.description
    assert phrase in search.summary()
    assert "The most extreme rows" in search.summary()
    assert len(run_search(data, rule="normal").outliers) > 20
    data.loc[:29, "y"] -= 60
    assert run_search(data).outliers == list(range(30))


def test_an_overfitted_subset_of_clean_data_flags_nothing():
    # With many coefficients the envelopes can signal near half of the data.
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": rng.integers(60, size=600), "y": rng.standard_normal(600)})
    search = run_search(data, "y ~ C(g)")
    candidates = ~data.index.isin(search.subset(350))
    rule = AdaptiveRule(search.adapter, None)
    assert not rule.confirm_outliers(candidates, np.zeros(600, dtype=bool)).any()


@pytest.mark.parametrize("shares", [(1, 3, 10, 50, 20, 12, 4), (70, 12, 8, 4, 3, 2, 1)])
def test_clinical_score_is_not_flagged_but_a_missing_code_is(shares):
    rng = np.random.default_rng(0)
    score = rng.choice(np.arange(1, 8), 231, p=np.divide(shares, 100))
    data = pd.DataFrame({"y": score, "arm": rng.choice(list("abc"), 231)})
    assert run_search(data, "y ~ arm").outliers == []
    data.loc[:5, "y"] = 99
    assert run_search(data, "y ~ arm").outliers == list(range(6))


def fit_with_covariate(model, x, true_x, rng):
    data = pd.DataFrame({"x": x, "a": rng.random(len(x)), "b": rng.random(len(x))})
    data["g"], eta = np.arange(len(x)) % 20, (true_x - 50) / 10
    data["y"] = eta + 0.5 * rng.standard_normal(len(x))
    if model == "glm":
        events = rng.random(len(x)) < special.expit(eta - 2)
        events[:6] = False  # An event there would agree with the mistyped value.
        return sf.glm("y ~ x", data.assign(y=events), family="binomial")
    if model == "coxph":
        return sf.coxph("Surv(y, a) ~ x", data.assign(y=rng.exponential(np.exp(-eta / 3)), a=1))
    formula, options = {
        "lme": ("y ~ x", {"random": "1 | g"}),
        "nls": ("y ~ c + d * x", {"start": {"c": 0, "d": 1}}),
        "cgam": ("y ~ s.incr(a) + s(b) + x", {}),
        "wps": ("y ~ ii(a, b) + x", {}),
    }.get(model, ("y ~ x", {}))
    return getattr(sf, model)(formula, data, **options)


@pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
@pytest.mark.parametrize("model", ["lm", "glm", "lme", "coxph", "nls", "wps", "cgam", "redmon"])
def test_covariate_errors_are_flagged_and_named_in_every_model(model):
    rng = np.random.default_rng(0)
    true_x = rng.normal(50, 10, 400)
    true_x[:6] = np.linspace(36, 44, 6)
    x = true_x * np.where(np.arange(400) < 6, 10, 1)
    search = sf.forward_search(fit_with_covariate(model, x, true_x, rng))
    assert search.outliers == list(range(6))
    assert set(search.row_diagnostics["reason"][:6]) == {"covariate x"}
    assert "Check x there" in search.summary()


def test_good_leverage_points_are_not_flagged():
    data = create_data(200)
    data.loc[:9, ["x", "y"]] += 25
    search = run_search(data)
    assert search.outliers == []
    assert "values of x are far from all others" in " ".join(search.notes)
    assert "rows 0, 1, 2, 3, 4, 5, 6, 7, 8 and 9." in " ".join(search.notes)


def test_good_leverage_points_among_covariate_errors_are_not_flagged():
    data = create_data(200)
    data.loc[:11, "x"] += 25
    data.loc[9:11, "y"] += 25
    assert run_search(data).outliers == list(range(9))


@pytest.mark.parametrize("shift", [4.5, -4.5])
def test_large_cluster_beyond_an_antimode_is_flagged_in_any_row_order(shift):
    data = create_data(20_000)
    data.loc[:1999, "y"] += shift
    outliers = np.array(run_search(data).outliers)
    assert (outliers < 2000).sum() > 1800
    assert (outliers >= 2000).sum() < 80
    assert sorted(run_search(data[::-1], seed=1).outliers) == outliers.tolist()


@pytest.mark.parametrize(("width", "expected"), [(0.0, True), (1.0, False)])
def test_antimode_of_a_coarse_response_is_ignored(width, expected):
    values = np.random.default_rng(0).standard_normal(5000) + 6 * (np.arange(5000) < 500)
    assert find_antimode_outliers(values, np.full(5000, width)).any() == expected


def test_gradual_disagreement_is_called_a_nonlinear_effect():
    data = create_data(500).assign(x=lambda d: np.exp(d.x))
    search = run_search(data)
    assert search.outliers == []
    assert "spline(x)" in search.summary()


def test_size_change_changes_the_conclusion():
    data = create_data(300)
    data.loc[:29, "x"] += 8
    search = run_search(data)
    assert search.impact.loc["x", ["size_changes", "significance_changes"]].tolist() == [
        True,
        False,
    ]
    assert "the conclusion changes: the estimate of x goes from" in search.conclusion


def test_verdict_under_a_steep_trend_is_invariant_to_order_and_seed():
    data = create_data(70, 2, lambda rng, x: sample_trend(rng, x, 1.0))
    data.loc[data.x.idxmin(), "y"] += 30
    verdicts = {
        frozenset(run_search(data.sample(frac=1, random_state=seed), seed=seed).outliers)
        for seed in range(6)
    }
    assert verdicts == {frozenset([data.x.idxmin()])}


def create_peaked_statistic(peak_probability):
    envelopes, sizes = Envelopes(3, True), np.arange(4, 100)
    statistic = np.append(np.full(4, np.nan), envelopes.compute_quantile(0.5, sizes, 100))
    statistic[49] = envelopes.compute_quantile(peak_probability, np.array([49]), 100)[0]
    return statistic, envelopes


def test_second_population_is_reported():
    assert find_second_population(*create_peaked_statistic(0.999999)) == 49
    rng = np.random.default_rng(0)
    x, is_second = rng.standard_normal(200), np.arange(200) >= 94
    data = pd.DataFrame({"x": x, "y": x + np.where(is_second, 12, 0) + rng.standard_normal(200)})
    search = run_search(data, "y ~ x", start=range(10))
    assert "two populations" in search.summary()
    assert search.alternatives == [list(range(94, 200))]


def test_second_population_is_reported_from_the_default_start():
    data = create_data(120)
    data.loc[56:, "y"] += np.random.default_rng(100).normal(10, 3, 64)
    search = run_search(data)
    assert search.outliers == []
    (members,) = search.alternatives
    assert np.mean(np.array(members) >= 56) > 0.95
    assert sorted(run_search(data[::-1], seed=1).alternatives[0]) == members


@pytest.mark.parametrize("rule", ["adaptive", "normal"])
def test_outlier_test_plot_agrees_with_the_verdict(rule):
    search = run_search(create_data(3000, 1, sample_t5), rule=rule)
    legend = [text.get_text() for text in search.plot("outlier_test").axes[0].get_legend().texts]
    assert ("Fitted errors, 1% to 99%" in legend) == (rule == "adaptive")
    sizes = np.arange(2800, 3000)
    statistic = search.steps.loc[sizes, "min_deletion_residual"]
    if rule == "adaptive":
        assert (statistic < search.diagnostics.compute_envelopes(0.9999, sizes)).all()
        assert (statistic > search.diagnostics.compute_envelopes(0.0001, sizes)).all()
        assert (statistic > search.envelope(0.9999, sizes)).any()
