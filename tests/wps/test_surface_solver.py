"""The sparse active-set solver against dense linear algebra and a general QP solver."""

import itertools

import daqp
import numpy as np
import pytest

from steadfit.solvers.status import Status
from steadfit.solvers.surface import monotone
from steadfit.solvers.surface.equations import (
    build_normal_equations,
    compute_quadratic_forms,
    evaluate_surface,
)
from steadfit.solvers.surface.grid import KnotGrid
from steadfit.solvers.surface.monotone import is_optimal, solve_monotone
from steadfit.solvers.surface.order import split_blocks
from steadfit.solvers.surface.penalty import (
    compute_gcv_score,
    compute_max_penalty,
    compute_reml_score,
    select_penalty,
)


class RandomSurfaceProblem:
    """A small problem, often degenerate: tied predictors, empty cells, flat or exact responses."""

    def __init__(self, seed, n=None):
        rng = np.random.default_rng(seed)
        self.row_count = n = n or rng.choice([15, 40, 200])
        a, b = rng.random((2, n)).round(1 if seed % 2 else 9)
        noise = rng.standard_normal(n)
        y = [noise, a, a > 0.5, a * b, a + b + noise / 10, b - a][seed // 2 % 6]
        knots = tuple(np.linspace(0, 1, m) ** rng.choice([1, 2]) for m in rng.integers(2, 10, 2))
        covariate_count = rng.integers(3)
        self.grid = KnotGrid(knots, tuple(rng.choice([-1, 1], 2)), covariate_count, bool(seed % 3))
        self.points = self.grid.locate_points(a, b, rng.standard_normal((n, covariate_count)))
        self.y, self.weights = (y - y.mean()) / y.std(), rng.uniform(0.2, 1.8, n)
        self.equations = build_normal_equations(self.grid, self.points, self.y, self.weights)
        self.x = np.column_stack(
            [
                evaluate_surface(self.grid, self.points, unit)
                for unit in np.eye(self.grid.parameter_count)
            ]
        )
        self.gram, self.moments = (
            self.x.T @ (self.x.T * self.weights).T,
            self.x.T @ (self.weights * self.y),
        )
        triples, contrasts = self.grid.penalty_stencils
        differences = np.zeros((len(triples), self.grid.parameter_count))
        np.put_along_axis(differences, triples, contrasts, axis=1)
        self.penalty_matrix = differences.T @ differences

    def solve_dense(self, pen):
        lower, upper = self.grid.edges
        constraints, constraint_count = (
            np.eye(self.grid.parameter_count)[upper] - np.eye(self.grid.parameter_count)[lower],
            len(lower),
        )
        bounds = (
            np.full(constraint_count, 1e30),
            np.zeros(constraint_count),
            np.zeros(constraint_count, dtype=np.intc),
        )
        b, _, exit_flag, _ = daqp.solve(
            self.gram + pen * self.penalty_matrix,
            -self.moments,
            constraints,
            *bounds,
            primal_tol=1e-11,
        )
        assert exit_flag == 1
        return b


@pytest.mark.parametrize("pen", [1e-6, 0.01, 1, 100])
def test_solution_matches_dense_quadratic_program(pen):
    for seed in range(100):
        problem = RandomSurfaceProblem(seed)
        actual = solve_monotone(problem.equations, pen).face.parameters
        np.testing.assert_allclose(
            problem.x @ actual, problem.x @ problem.solve_dense(pen), atol=1e-7
        )


def test_solver_converges_at_max_penalty():
    for seed in range(200):
        problem = RandomSurfaceProblem(seed)
        pen = min(compute_max_penalty(problem.equations, problem.row_count), 1e12)
        assert solve_monotone(problem.equations, pen).status == Status.CONVERGED


def test_warm_start_matches_cold_start():
    for seed in range(30):
        equations = RandomSurfaceProblem(seed).equations
        cold = solve_monotone(equations, 0.1).face
        for other_pen in (1e-6, 1e4):
            warm = solve_monotone(
                equations, 0.1, solve_monotone(equations, other_pen).face.blocks
            ).face
            np.testing.assert_allclose(warm.parameters, cold.parameters, atol=1e-8)


def test_optimality_check_rejects_suboptimal_parameters():
    problem = RandomSurfaceProblem(8, n=200)
    equations, optimum = problem.equations, solve_monotone(problem.equations, 0.1).face.parameters
    assert is_optimal(equations, 0.1, optimum)
    assert not is_optimal(
        equations,
        0.1,
        np.linalg.solve(problem.gram + 0.1 * problem.penalty_matrix, problem.moments),
    )
    assert not is_optimal(equations, 0.1, optimum + 1e-6)
    assert not is_optimal(equations, 0.1, solve_monotone(equations, 0.11).face.parameters)


def test_premature_termination_returns_failed_status(monkeypatch):
    grid = KnotGrid((np.arange(3.0), np.arange(2.0)), (1, 1), 0, True)
    a, b = np.array([0.0, 1, 2, 0, 1, 2]), np.repeat([0.0, 1], 3)
    equations = build_normal_equations(
        grid, grid.locate_points(a, b, np.empty((6, 0))), a + b, np.ones(6)
    )
    monkeypatch.setattr(monotone._ActiveSetSolver, "find_better_face", lambda self, face: None)
    solution = solve_monotone(equations, 0.1, np.zeros(6, dtype=np.int64))
    assert (solution.status, solution.face) == (Status.FAILED, None)


def test_unidentified_plane_returns_singular_status():
    grid, a = KnotGrid((np.arange(2.0), np.arange(2.0)), (1, 1), 0, True), np.array([0.0, 0.5, 1])
    equations = build_normal_equations(
        grid, grid.locate_points(a, 0 * a, np.empty((3, 0))), a, np.ones(3)
    )
    assert solve_monotone(equations, 1.0).status == Status.SINGULAR


def test_split_finds_minimum_cost_upper_set():
    rng, oriented_indices = np.random.default_rng(0), np.arange(12).reshape(3, 4)
    boundary_paths = [s for s in itertools.product(range(5), repeat=3) if s[0] >= s[1] >= s[2]]
    for costs in rng.standard_normal((50, 12)):
        optimum = min(
            costs.reshape(3, 4)[np.arange(4) >= np.c_[list(s)]].sum() for s in boundary_paths
        )
        is_upper = split_blocks(oriented_indices, np.zeros(12, dtype=np.int64), costs) > 0
        assert costs[is_upper].sum() == pytest.approx(optimum)


@pytest.mark.parametrize("seed", range(12))
def test_traces_and_variances_match_dense_inverse(seed):
    problem = RandomSurfaceProblem(seed)
    equations, grid, q = (
        problem.equations,
        problem.grid,
        problem.gram + 0.3 * problem.penalty_matrix,
    )
    inverse = equations.compute_inverse(equations.factorize(0.3))
    forms = np.sum(problem.x @ np.linalg.inv(q) * problem.x, axis=1)
    np.testing.assert_allclose(
        compute_quadratic_forms(grid, problem.points, inverse), forms, rtol=1e-8
    )
    blocks = solve_monotone(equations, 0.3).face.blocks
    membership = np.eye(grid.parameter_count)[blocks][:, : blocks.max() + 1 - grid.covariate_count]
    trace = np.trace(
        np.linalg.solve(membership.T @ q @ membership, membership.T @ problem.gram @ membership)
    )
    assert equations.compute_surface_edf(0.3, blocks) == pytest.approx(trace)


@pytest.mark.parametrize("seed", [0, 1, 8, 9, 12, 20, 21, 32])
def test_coarse_scan_matches_exhaustive_penalty_search(seed):
    problem = RandomSurfaceProblem(seed, n=80)
    pens, scores = np.logspace(-4, 6, 101), {compute_reml_score: [], compute_gcv_score: []}
    for pen in pens:
        q = problem.gram + pen * problem.penalty_matrix
        b = np.linalg.solve(q, problem.moments)
        sse, edf = (
            problem.weights @ (problem.y - problem.x @ b) ** 2,
            np.linalg.solve(q, problem.gram),
        )
        scores[compute_reml_score].append(
            (76 - problem.grid.covariate_count) * np.log(sse + pen * b @ problem.penalty_matrix @ b)
            + np.linalg.slogdet(q)[1]
            - (problem.grid.knot_count - 4) * np.log(pen)
        )
        scores[compute_gcv_score].append(sse / max(1 - 1.2 * np.trace(edf) / 80, 1e-9) ** 2)
    for criterion, values in scores.items():
        chosen = np.log(select_penalty(problem.equations, 80, criterion))
        assert np.interp(chosen, np.log(pens), values) == pytest.approx(min(values), rel=1e-6)
