"""The least-squares updates give the same path as a refit at every step."""

import numpy as np
import pandas as pd
import pytest

import steadfit as sf
from steadfit.search.adapters.lm.adapter import LinearAdapter


def create_data(rng, n, columns=3):
    data = pd.DataFrame(rng.standard_normal((n, columns))).add_prefix("x")
    return data.assign(y=data.sum(axis=1) + rng.standard_normal(n))


def fit_masked_cluster(rng):
    data = create_data(rng, 1500)
    data.loc[:449, ["x0", "y"]] = [4, -4] + 0.3 * rng.standard_normal((450, 2))
    return sf.lm("y ~ x0 + x1 + x2", data)


def fit_heavy_tails(rng):
    data = pd.DataFrame(rng.standard_cauchy((900, 3)), columns=["x0", "x1", "y"])
    return sf.lm("y ~ x0 + x1", data.assign(y=data.sum(axis=1)))


def fit_extreme_weights(rng):
    data = create_data(rng, 900).assign(w=np.exp(3 * rng.standard_normal(900)))
    return sf.lm("y ~ x0 + x1", data, weights="w")


def fit_gross_errors(rng):
    data = create_data(rng, 700)
    data.loc[:5, "y"] *= 1e9
    data.loc[6:9, "x0"] *= 1e7
    return sf.lm("y ~ x0 + x1 + x2", data)


def fit_many_predictors(rng):
    return sf.lm("y ~ " + " + ".join(f"x{j}" for j in range(12)), create_data(rng, 1000, 12))


def fit_without_intercept(rng):
    return sf.lm("y ~ x0 - 1", create_data(rng, 900))


def fit_frequencies(rng):
    return sf.lm("y ~ x0 + x1", create_data(rng, 300).assign(f=rng.integers(1, 6, 300)), freq="f")


def fit_rare_levels(rng):
    levels = rng.choice(list("abcdef"), 900, p=[0.5, 0.3, 0.17, 0.02, 0.005, 0.005])
    return sf.lm("y ~ x0 + g", create_data(rng, 900).assign(g=levels))


def fit_mostly_exact(rng):
    data = create_data(rng, 600)
    data.loc[200:, "y"] = 2 + data.x0
    return sf.lm("y ~ x0 + x1", data)


@pytest.mark.parametrize("has_explicit_start", [False, True])
@pytest.mark.parametrize(
    "scenario",
    [
        fit_masked_cluster,
        fit_heavy_tails,
        fit_extreme_weights,
        fit_gross_errors,
        fit_many_predictors,
        fit_without_intercept,
        fit_frequencies,
        fit_rare_levels,
        fit_mostly_exact,
    ],
)
def test_updates_equal_refits(scenario, has_explicit_start, monkeypatch):
    fit = scenario(np.random.default_rng(5))
    options = (
        {"start": range(0, 300, 1 if scenario is fit_rare_levels else 9)}
        if has_explicit_start
        else {}
    )
    refits = []
    fit_subset = LinearAdapter.fit_subset
    monkeypatch.setattr(
        LinearAdapter, "fit_subset", lambda *args: refits.append(1) or fit_subset(*args)
    )
    incremental = sf.forward_search(fit, **options)
    assert len(refits) < 60
    monkeypatch.setattr(LinearAdapter, "run_incremental_steps", lambda *args: None)
    refitted = sf.forward_search(fit, **options)
    assert incremental.outliers == refitted.outliers
    histories = [
        search.history.sort_values(["m", "row"], ignore_index=True)
        for search in (incremental, refitted)
    ]
    pd.testing.assert_frame_equal(*histories)
    assert incremental.order == refitted.order
    pd.testing.assert_frame_equal(incremental.steps, refitted.steps, rtol=1e-6, atol=1e-8)
    pd.testing.assert_frame_equal(incremental.params, refitted.params, rtol=1e-7, atol=1e-9)
    pd.testing.assert_frame_equal(incremental.bse, refitted.bse, rtol=1e-7, atol=0)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x0 + x1 + g", {}),
        ("y ~ x0 + g + h", {"weights": "w", "coding": "effect"}),
        ("y ~ g - 1", {"weights": "w"}),
    ],
)
@np.errstate(all="ignore")
def test_steps_with_an_eliminated_class_equal_least_squares(formula, options, monkeypatch):
    rng = np.random.default_rng(3)
    codes = np.r_[np.arange(50), rng.integers(49, size=250)]  # The last level has one row.
    data = create_data(rng, 300).assign(g=pd.Categorical(codes), h=rng.choice(list("ab"), 300))
    data = data.assign(y=data.y + codes + 9 * (data.index % 30 == 0), w=rng.lognormal(size=300))
    fit = sf.lm(formula, data, **options)
    monkeypatch.delattr(LinearAdapter, "_run_dense_updates")
    search = sf.forward_search(fit)
    adapter, path = search.adapter, search.path
    previous = None
    for index, (subset, _) in enumerate(path.iterate_subsets(path.sizes[:-1], 300)):
        step = adapter.fit_subset(subset, None)
        np.testing.assert_allclose(path.coefficients[index], step.coefficients, atol=1e-8)
        np.testing.assert_allclose(path.standard_errors[index], step.standard_errors, rtol=1e-7)
        np.testing.assert_allclose(path.statistics[index], step.statistics, rtol=1e-7)
        if len(subset) > adapter.half_size + 1:  # Earlier, rows of high leverage are held back.
            expected_minimum = np.delete(step.deletion_residuals, subset).min()
            assert path.min_deletion_residual[index] == pytest.approx(expected_minimum)
            previous_subset, previous_step = previous
            change = step.coefficients - previous_step.coefficients
            assert path.cook[index] == pytest.approx(
                change @ step.information @ change / adapter.rank
            )
            influence = step.influence[np.setdiff1d(subset, previous_subset)].max()
            expected_cook = influence / previous_step.statistics[0] ** 0.5
            assert path.modified_cook[index] == pytest.approx(expected_cook)
            # Only a level's single row may be farther than a row outside.
            shared = subset[np.bincount(codes[subset])[codes[subset]] > 1]
            distances = previous_step.distances
            assert distances[shared].max() <= np.delete(distances, subset).min() + 1e-9
        previous = subset, step


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_tails_of_a_spline_need_few_refits(seed, monkeypatch):
    """Rows just past the outer knots made every subset singular, and every step a repair."""
    x, errors = np.random.default_rng(seed).standard_normal((2, 20_000))
    fit = sf.lm("y ~ spline(x, knots=8)", {"x": x, "y": x + errors})
    refits, fit_subset = [], LinearAdapter.fit_subset

    def count_refits(*arguments):
        refits.append(1)
        assert len(refits) < 60
        return fit_subset(*arguments)

    monkeypatch.setattr(LinearAdapter, "fit_subset", count_refits)
    assert (sf.forward_search(fit).steps["status"] == "converged").all()
