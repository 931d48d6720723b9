"""Mixed models: a case by hand, dense algebra, invariances and bad input."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfit as sf

allow_boundary = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
ONE_WAY_DATA = {"g": list("cabacb"), "y": [11.0, 1, 4, 3, 9, 8]}


def simulate_data(seed=0, n=90, groups=9, sd=1.0):
    rng = np.random.default_rng(seed)
    g, h = rng.integers(groups, size=n), rng.integers(5, size=n)
    x, a = rng.standard_normal(n), rng.choice(list("pqr"), n)
    b = sd * rng.standard_normal((3, max(groups, 5)))
    y = x + b[0, g] + b[1, g] * x + b[2, h] + rng.standard_normal(n)
    extras = {"w": rng.uniform(0.5, 2, n), "f": rng.integers(0, 4, n)}
    return pd.DataFrame({"y": y, "x": x, "a": a, "g": g, "h": h} | extras)


def collect_statistics(fit):
    tests = fit.anova()[["F", "den_df"]].to_numpy(float).ravel()
    return [fit.sigma, *tests]


def test_one_way_layout_by_hand():
    # Means 2, 6 and 10. The mean squares are 32 between and 4 within, so the variance is 14.
    fit = sf.lme("y ~ 1", ONE_WAY_DATA, random="1 | g")
    assert_allclose([fit.scale, *fit.random_sd**2], [4, 14], 1e-7)
    assert_allclose(fit.coefficient_table().iloc[0, :3], [6, np.sqrt(32 / 6), 2], 1e-6)
    assert_allclose(fit.random_effects["g"]["Intercept"], [-3.5, 0, 3.5], atol=1e-7)
    limits = fit.predict({"g": ["z"]}, random=False, interval="prediction").iloc[0]
    assert_allclose(limits["upper"] - 6, 4.302653 * np.sqrt(32 / 6 + 14 + 4), 1e-6)


def test_likelihood_and_predictions_equal_dense_algebra():
    data = simulate_data()
    fit = sf.lme("y ~ x", data.iloc[:30], random=["1 + x | g", "1 | h"], weights="w")
    x, cov = np.c_[np.ones(len(data)), data.x], fit.random_cov.to_numpy()
    same_g, same_h = (np.equal.outer(*[data[name].to_numpy()] * 2) for name in "gh")
    random_covariance = same_g * (x @ cov[:2, :2] @ x.T) + same_h * cov[2, 2]
    precision = np.linalg.inv(random_covariance[:30, :30] + np.diag(fit.scale / data.w[:30]))
    information, r = x[:30].T @ precision @ x[:30], data.y[:30] - x[:30] @ fit.params
    logs = np.linalg.slogdet(information)[1] - np.linalg.slogdet(precision)[1]
    assert_allclose(-2 * fit.llf, logs + r @ precision @ r + 28 * np.log(2 * np.pi))
    assert_allclose(fit.cov_params(), np.linalg.inv(information))
    # Most later rows cross the levels in ways that the fit has not seen.
    gain = random_covariance[:, :30] @ precision
    adjusted_x = x - gain @ x[:30]
    variance = np.diag(
        random_covariance
        - gain @ random_covariance[:30]
        + adjusted_x @ np.linalg.solve(information, adjusted_x.T)
    )
    within, average = (fit.predict(data, random=r, interval="confidence") for r in (True, False))
    multiplier = (average.upper - average.fit) / np.sqrt(np.diag(x @ fit.cov_params() @ x.T))
    assert_allclose(within.fit, x @ fit.params + gain @ r)
    assert_allclose(within.upper - within.fit, multiplier * np.sqrt(variance), 1e-5)
    assert_allclose(fit.predict(interval="confidence"), within.iloc[:30], 1e-5)


@pytest.mark.parametrize("coding", ["reference", "effect", "glm"])
def test_fit_is_invariant_to_order_units_and_coding(coding):
    data, random = simulate_data(), ["1 + x | g", "1 | h"]
    fit = sf.lme("y ~ a * x", data, random=random)
    other = data.sample(frac=1, random_state=0).assign(x=data.x * 1e6, y=data.y + 1e6)
    transformed_fit = sf.lme("y ~ a * x", other, random=random[::-1], coding=coding, ref="q")
    assert_allclose(collect_statistics(transformed_fit), collect_statistics(fit), 1e-5)
    assert_allclose(transformed_fit.fittedvalues.sort_index() - 1e6, fit.fittedvalues, atol=1e-6)


def test_freq_equals_repeated_rows():
    data = simulate_data()
    frequency_fit = sf.lme("y ~ x + a", data, random="x | g", freq="f", weights="w")
    repeated = sf.lme("y ~ x + a", data.loc[data.index.repeat(data.f)], random="x | g", weights="w")
    assert_allclose(
        [frequency_fit.bic, *collect_statistics(frequency_fit)],
        [repeated.bic, *collect_statistics(repeated)],
        1e-6,
    )


def test_notations_agree():
    notations = ["x || g", "~ (1 | g) + (0 + x | g)", ["1 | C(g)", "x - 1 | C(g)"]]
    assert (
        np.ptp([sf.lme("y ~ x", simulate_data(), random=notation).llf for notation in notations])
        < 1e-9
    )


@allow_boundary
@pytest.mark.parametrize("sd", [0.0, 0.3, 1e4])
def test_small_sample_likelihood_is_at_least_that_of_a_nested_model(sd):
    """Guards against slow convergence of projected steps at singular covariances."""
    for seed in range(25):
        data = simulate_data(seed, 24, 5, sd)
        correlated_llf, independent_llf = (
            sf.lme("y ~ x", data, random=r).llf for r in ("x | g", "x || g")
        )
        assert independent_llf - 1e-6 < correlated_llf < np.inf


def test_many_groups_converge_despite_deviance_rounding_error():
    rng, g = np.random.default_rng(0), np.arange(300_000) // 5
    y = rng.standard_normal(60_000)[g] + rng.standard_normal(len(g))
    fit, table = sf.lme("y ~ 1", {"y": y, "g": g}, random="1 | g"), y.reshape(-1, 5)
    within = table.var(axis=1, ddof=1).mean()
    assert_allclose(fit.random_sd**2, table.mean(axis=1).var(ddof=1) - within / 5, 1e-6)


def test_a_zero_variance_is_named_and_gives_least_squares():
    data = {"g": list("aabbcc"), "y": [1, 5, 2, 4.5, 0, 6]}
    with pytest.warns(sf.SteadfitWarning, match=r"Intercept \| g is estimated as zero"):
        fit = sf.lme("y ~ 1", data, random="1 | g")
    assert fit.random_sd.iloc[0] == 0
    assert_allclose(fit.coefficient_table(), sf.lm("y ~ 1", data).coefficient_table())


@pytest.mark.parametrize("response", ["0 * x", "3 * x + 1", "3 * x + g ** 2"])
def test_an_exact_fit_has_no_tests(response):
    data = simulate_data().assign(y=lambda d: d.eval(response))
    with pytest.warns(sf.SteadfitWarning, match="fits exactly"):
        fit = sf.lme("y ~ x", data, random="1 | g")
    assert_allclose(fit.fittedvalues, data.y, atol=1e-6)
    assert fit.pvalues.isna().all()
    assert "fits exactly" in str(fit.summary())


def test_no_residual_df_gives_estimates():
    with pytest.warns(sf.SteadfitWarning, match="no residual degrees"):
        fit = sf.lme("y ~ x", {"y": [1, 5], "x": [0, 2], "g": ["a", "b"]}, random="1 | g")
    assert_allclose(fit.params, [1, 2])
    assert fit.bse.isna().all()


@pytest.mark.parametrize(
    ("formula", "random", "message"),
    [
        ("y ~ x", None, "lme requires random"),
        ("y ~ x", "g", "effects, a bar and a group"),
        ("y ~ x", "0 | g", "needs an effect"),
        ("y ~ x", "1 | gg", "no column 'gg'"),
        ("y ~ x", "y | g", "is the response"),
        ("y ~ x", "1 | one", "only one level"),
        ("y ~ x", "1 | w", "too few rows"),
        ("y ~ x", "0 + zero | g", "zero in every row"),
        ("y ~ C(g)", "1 | g", "already fit each level of g"),
        ("y ~ x", ["1 | g", "x | g"], "not identifiable"),
        ("y ~ x", "1 | g/one", "not identifiable"),
        ("y ~ x", "1 + I(g > 3) | g", "constant within each group"),
    ],
)
def test_invalid_random_terms_raise(formula, random, message):
    with pytest.raises(sf.SteadfitError, match=message):
        sf.lme(formula, simulate_data().assign(one=1, zero=0.0), random=random)


@allow_boundary
def test_prediction_names_a_new_level_and_keeps_missing_rows():
    fit = sf.lme("y ~ x", simulate_data(), random="1 | g/a")
    predictions = fit.predict({"x": [0, np.nan, 1], "g": [1, 1, None], "a": ["p"] * 3})
    assert predictions.isna().tolist() == [False, True, True]
    with pytest.raises(sf.SteadfitError, match=r"level 1:'z'.*random=False"):
        fit.predict({"x": [0], "g": [1], "a": ["z"]})
    assert_allclose(fit.predict({"x": [2]}, random=False), fit.params @ [1, 2])


def test_a_fit_pickles_reports_and_exports(tmp_path):
    fit = sf.lme("y ~ x + a", simulate_data(), random=["1 + x | g", "1 | h"])
    assert str(pickle.loads(pickle.dumps(fit)).summary()) == str(fit.summary())
    assert len(fit.tables()["random_effects"]) == 2 * 9 + 5
    assert fit.to_dict()["random_sd"] == fit.random_sd.to_dict()
    assert len(fit.plot("random_effects", group="g").axes) == 2
    fit.report(tmp_path / "fit.html")
    assert "Predicted random effects" in (tmp_path / "fit.html").read_text()
