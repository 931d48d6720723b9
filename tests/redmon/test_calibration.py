"""Kernels against reference implementations, and the null distribution against permutation."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import steadfit as sf
from steadfit.solvers.elimination import EliminationRule
from steadfit.solvers.f_tail import compute_log_f_tail
from steadfit.solvers.isotonic import ResponseScaling
from steadfit.solvers.step_families import STEP_FAMILIES
from steadfit.solvers.step_function import SortedRows
from steadfit.solvers.step_problem import StepProblem
from steadfit.solvers.step_selection import eliminate_steps


def run_elimination(x, y, method, weights=None, family="gaussian"):
    freq, family = np.ones(len(y)), STEP_FAMILIES[family]
    arrays = np.asarray(x, float), np.asarray(y, float), freq if weights is None else weights, freq
    rows = SortedRows(*arrays, ResponseScaling(0, 0.0, 0.0))
    rule = EliminationRule(family.divergence, family.has_fixed_scale)
    return eliminate_steps(StepProblem(rows, family, rule, np.empty((len(y), 0))), method).path


@pytest.mark.parametrize("df", [1, 2, 7, 39, 40, 300, 10**6])
def test_log_f_tail_matches_scipy(df):
    f = np.geomspace(1e-3, 500, 40)
    actual = [compute_log_f_tail(value, float(df)) for value in f]
    assert_allclose(actual, np.log(2 * special.stdtr(df, -np.sqrt(f))), rtol=1e-8)


def test_log_f_tail_does_not_underflow():
    assert compute_log_f_tail(4e4, 1e15) == pytest.approx(
        np.log(2) + special.log_ndtr(-200), rel=1e-9
    )


@pytest.mark.parametrize("seed", range(5))
def test_merge_order_matches_naive_greedy_search(seed):
    rng = np.random.default_rng(seed)
    y, weights = np.arange(120) / 4 + rng.standard_normal(120), rng.uniform(0.2, 3, 120)
    elimination, levels = (
        run_elimination(range(120), y, "up", weights),
        optimize.isotonic_regression(y, weights=weights),
    )
    edges, costs, removed = levels.blocks.tolist(), [], []
    while len(edges) > 2:
        totals = np.add.reduceat(weights, edges[:-1])
        means = np.add.reduceat(weights * y, edges[:-1]) / totals
        pair_costs = np.diff(means) ** 2 / (1 / totals[1:] + 1 / totals[:-1])
        costs.append(pair_costs.min())
        removed.append(edges.pop(pair_costs.argmin() + 1))
    assert elimination.levels.starts[elimination.merges.removed_boundaries].tolist() == removed
    assert_allclose(elimination.merges.costs, costs, rtol=1e-9)


@pytest.mark.parametrize("method", ["up", "best"])
def test_pvalue_matches_exhaustive_permutation(method):
    x, y = [1, 2, 2, 3, 4, 5, 5], [0.0, 1.0, 0.0, 4.0, 2.0, 9.0, 3.5]
    observed = run_elimination(x, y, method).min_log_p
    permuted_statistics = [
        run_elimination(x, order, method).min_log_p for order in itertools.permutations(y)
    ]
    exact = np.mean(np.array(permuted_statistics) <= observed + 1e-9)
    fit = sf.redmon("y ~ x", {"x": x, "y": y}, method=method, sls=0.01)
    assert abs(fit.pvalue - exact) < 4 * np.sqrt(exact / 10_000)


RESPONSES = {
    "skewed": lambda rng, n: rng.lognormal(size=n),
    "binary": lambda rng, n: rng.binomial(1, 0.3, n),
    "one huge": lambda rng, n: np.append(rng.standard_normal(n - 1), 1e4),
}


@pytest.mark.filterwarnings("ignore:The data have the opposite trend")
@pytest.mark.parametrize("response", RESPONSES)
@pytest.mark.parametrize(("n", "tied", "method"), [(300, False, "best"), (4500, True, "down")])
def test_approximations_preserve_permutation_error_rate(response, n, tied, method):
    rng, replicate_count, alpha = np.random.default_rng(n), 2000, 0.2
    x = np.sort(np.round(40 * rng.exponential(size=n)) if tied else rng.random(n))
    y = RESPONSES[response](rng, n)
    fit = sf.redmon("y ~ x", {"x": x, "y": rng.permutation(y)}, method=method, alpha=alpha)
    permuted_statistics = np.array(
        [
            run_elimination(x, rng.permutation(y), method, family=fit.family).min_log_p
            for _ in range(replicate_count)
        ]
    )
    rate, standard_error = (
        np.mean(permuted_statistics <= fit.estimate.log_sls),
        np.sqrt(alpha * (1 - alpha) / replicate_count),
    )
    # Doubling one tail double-counts the few samples that are significant in both directions.
    assert (
        alpha * (0.85 if method == "best" else 1) - 3.5 * standard_error
        < rate
        < alpha + 3.5 * standard_error
    )


@pytest.mark.parametrize(("n", "method", "sls"), [(10, "up", 0.0138), (200, "best", 0.00169)])
def test_gaussian_sls_matches_direct_simulation(n, method, sls):
    data = {"x": np.arange(n), "y": np.arange(n) + np.arange(n) % 3}
    assert sf.redmon("y ~ x", data, method=method, null="normal").sls == pytest.approx(sls, rel=0.1)
    implied = sf.redmon("y ~ x", data, method=method, null="normal", sls=sls).alpha
    assert implied == pytest.approx(0.05, rel=0.1)


@pytest.mark.filterwarnings("ignore:No ordering")
def test_fit_is_flat_exactly_when_pvalue_exceeds_alpha():
    rng, is_flat = np.random.default_rng(1), []
    for _ in range(60):
        n, alpha = rng.integers(6, 40), rng.choice([0.05, 0.2, 0.6])
        y = np.append(rng.binomial(2, np.linspace(0.2, 0.6, n)), [0, 1])
        fit = sf.redmon("y ~ x", {"x": np.arange(n + 2) // 2, "y": y}, alpha=alpha)
        assert (len(fit.levels) == 1) == (fit.pvalue > alpha)
        is_flat.append(len(fit.levels) == 1)
    assert 10 < sum(is_flat) < 50


def test_sls_is_reproducible_and_stable_across_seeds():
    cars = sf.datasets.load("cars")
    levels = [sf.redmon("dist ~ speed", cars, seed=seed).sls for seed in (0, 0, 1, 2, 3)]
    assert levels[0] == levels[1] != levels[2]
    assert max(levels) < 1.25 * min(levels)
