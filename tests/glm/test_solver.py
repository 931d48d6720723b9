"""The GLM solver: derivatives, degenerate optima, and separation against its definition."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from steadfit.solvers.glm.families import FAMILIES
from steadfit.solvers.glm.links import LINKS, build_power_link
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.glm.separation import find_separation
from steadfit.solvers.glm.solve import solve_glm
from steadfit.solvers.status import Status

ALL_LINKS = [*LINKS.values(), build_power_link(-2), build_power_link(1 / 3)]


def build_problem(family, link, x, y, weights=None):
    y = np.asarray(y, dtype=float)
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, dtype=float)
    design = np.column_stack([np.ones(len(y)), x])
    return GLMProblem.from_arrays(FAMILIES[family], LINKS[link], design, y, weights)


@pytest.mark.parametrize("link", ALL_LINKS, ids=lambda link: link.name)
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_scores_and_curvatures_are_derivatives_of_the_deviance(family, link):
    y, mean = np.array([0.25, 0.5, 0.9]), np.array([0.4, 0.3, 0.7])
    eta, step = link.compute_predictor(mean), 1e-5
    below, center, above = (
        family.compute_terms(link, y, family.compute_response_logs(y), eta + shift, True)
        for shift in (-step, 0, step)
    )
    np.testing.assert_allclose(link.compute_mean(eta), mean)
    slope = (below.half_deviance - above.half_deviance) / (2 * step)
    np.testing.assert_allclose(center.score, slope, 1e-6)
    np.testing.assert_allclose(
        center.observed_information, (below.score - above.score) / (2 * step), 1e-6
    )
    np.testing.assert_allclose(
        center.information, link.compute_derivative(eta) ** 2 / family.compute_variance(mean)
    )


@pytest.mark.parametrize("link", ALL_LINKS, ids=lambda link: link.name)
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_two_groups_are_fitted_by_their_means(family, link):
    x = np.array([[1.0, 0], [1, 0], [1, 1], [1, 1]])
    y, weights = np.array([0.1, 0.4, 0.5, 0.9]), np.array([20.0, 10, 10, 10])
    solution = solve_glm(GLMProblem.from_arrays(family, link, x, y, weights))
    np.testing.assert_allclose(
        link.compute_mean(x @ solution.coefficients), [0.2, 0.2, 0.7, 0.7], 1e-10
    )


@pytest.mark.parametrize(
    ("family", "y", "law"),
    [
        ("binomial", [0, 0.25, 1], stats.binom(4, 0.3)),
        ("poisson", [0, 0.25, 3], stats.poisson(1.2)),
        ("gamma", [0.01, 0.25, 3], stats.gamma(4, scale=0.3)),
        ("gaussian", [-1, 0.25, 3], stats.norm(1.2, 2)),
    ],
)
def test_tails_are_those_of_the_distribution(family, y, law):
    y = np.array(y, dtype=float)
    lower, upper = FAMILIES[family].compute_tails(y, np.full(3, 0.3), np.full(3, 4.0))
    np.testing.assert_allclose(lower, law.cdf(4 * y))
    np.testing.assert_allclose(upper, law.sf(4 * y - FAMILIES[family].is_discrete))


def test_a_maximum_on_the_boundary_is_reached():
    # With mu(0) = 0 the slope is sum(y) / sum(x), and the score there points out of the domain.
    solution = solve_glm(build_problem("poisson", "identity", [0, 1, 2, 3], [0, 0, 2, 7]))
    assert solution.status == Status.BOUNDARY
    np.testing.assert_allclose(solution.coefficients, [0, 1.5], atol=1e-8)


def test_a_log_binomial_maximum_agrees_with_a_constrained_optimiser():
    x, y = np.arange(8.0), np.array([0, 0, 1, 0, 1, 1, 1, 1.0])

    def deviance(slope):
        return -2 * stats.bernoulli.logpmf(y, np.exp(slope * (x - 7))).sum()

    optimum = optimize.minimize_scalar(deviance, bounds=(0.01, 2), options={"xatol": 1e-10})
    solution = solve_glm(build_problem("binomial", "log", x, y))
    np.testing.assert_allclose(solution.coefficients, [-7 * optimum.x, optimum.x], 1e-6)


def test_misclassified_extreme_row_does_not_underflow():
    x, y = np.array([0, 0, 1, 1, 9999]), np.array([0, 1, 0, 1, 0])
    weights = np.array([9e5, 1e5, 1e5, 9e5, 1])
    solution = solve_glm(build_problem("binomial", "logit", x, y, weights))
    # The last row is predicted with certainty, so it only moves 9,999 and 9,998 events.
    expected = special.logit([0.1 + 9998e-6, 0.9 - 9999e-6])
    np.testing.assert_allclose(np.cumsum(solution.coefficients), expected, 1e-10)


def find_reference_separation(x, signs):
    """Return the separated rows, by maximizing the sum of per-row margins in [0, 1]."""
    size, width = x.shape
    result = optimize.linprog(
        np.r_[np.zeros(width), -np.abs(signs)],
        A_ub=np.c_[-x * signs[:, None], np.eye(size)],
        b_ub=np.zeros(size),
        A_eq=np.c_[x * (signs == 0)[:, None], np.zeros((size, size))],
        b_eq=np.zeros(size),
        bounds=[(None, None)] * width + [(0, 1)] * size,
    )
    return result.x[width:] > 0.5


@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("binomial", "logit"),
        ("binomial", "cloglog"),
        ("binomial", "cauchit"),
        ("binomial", "log"),
        ("poisson", "log"),
        ("poisson", "inverse"),
    ],
)
def test_separation_is_found_exactly_in_any_units(family, link):
    rng, outcomes = np.random.default_rng(1), set()
    for _ in range(40):
        x = rng.integers(0, 3, (10, 3)).astype(float)
        y = rng.random(10) < 0.3
        unscaled = build_problem(family, link, x, y)
        if np.linalg.matrix_rank(unscaled.x) < 4:
            continue
        expected = find_reference_separation(unscaled.x, unscaled.compute_limit_signs())
        solution = solve_glm(build_problem(family, link, x * [1e-6, 1, 1e6] + [0, 2000, 0], y))
        assert (solution.status == Status.UNBOUNDED) == expected.any()
        if expected.any():
            np.testing.assert_array_equal(solution.separation.rows, expected)
        outcomes.add(expected.any())
    assert outcomes == {True, False}


def test_one_overlapping_pair_among_many_rows_is_not_separation():
    x = np.linspace(-1, 1, 5000)
    y = (x > 0).astype(float)
    design = np.c_[np.ones(5000), x]
    assert find_separation(design, 2 * y - 1, np.zeros(2)).rows.all()
    y[[2499, 2500]] = 1, 0
    assert solve_glm(build_problem("binomial", "logit", x, y)).status == Status.CONVERGED


def test_singular_and_infeasible_models_return_a_status():
    assert (
        solve_glm(build_problem("poisson", "log", [2, 2, 2], [1, 2, 3])).status == Status.SINGULAR
    )
    infeasible = build_problem("gamma", "identity", [0, 0], [1, 2]).replace_design(
        np.array([[-1.0], [1.0]])
    )
    assert solve_glm(infeasible).status == Status.FAILED


def test_warm_start_saves_iterations_and_invalid_start_is_ignored():
    counts = build_problem("poisson", "identity", range(6), [2, 3, 7, 6, 12, 11])
    cold = solve_glm(counts)
    assert solve_glm(counts, cold.coefficients).iterations == 1 < cold.iterations
    np.testing.assert_allclose(
        solve_glm(counts, np.array([-5.0, 0])).coefficients, cold.coefficients
    )


def test_pilot_fit_does_not_change_estimates():
    rng = np.random.default_rng(2)
    x = np.c_[rng.standard_normal(50_000), np.arange(50_000) == 5]
    large = build_problem("poisson", "log", x, rng.poisson(np.exp(2 + x[:, 0] / 2)))
    np.testing.assert_allclose(
        solve_glm(large).coefficients, solve_glm(large, np.zeros(3)).coefficients
    )
    reduced = large.replace_design(large.x[:, :2])
    np.testing.assert_allclose(
        solve_glm(reduced).coefficients, solve_glm(reduced, np.zeros(2)).coefficients
    )
