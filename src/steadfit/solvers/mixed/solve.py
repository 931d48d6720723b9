"""A mixed model's fit on any subset of the rows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.linalg.small_cholesky import factor_cholesky, solve_cholesky
from steadfit.solvers.linalg.sparse_ldl import compute_selected_inverse
from steadfit.solvers.linalg.sparse_pattern import SparsityPattern
from steadfit.solvers.linalg.symmetric import (
    compute_matrix_power,
    decompose_symmetric,
    multiply_stacks,
)
from steadfit.solvers.mixed.likelihood import MixedModelEquations, compute_deviance
from steadfit.solvers.mixed.merging import merge_equal_levels
from steadfit.solvers.mixed.optimize import ZERO_VARIANCE_TOLERANCE, minimize_deviance
from steadfit.solvers.mixed.problem import MixedProblem, select_rows
from steadfit.solvers.mixed.rows import compute_row_variances
from steadfit.solvers.status import Status

# With few levels the likelihood can have several local maxima, so a small problem is started from
# each of these multiples of the residual standard deviation.
_START_SCALES = (1.0, 0.03, 30.0)
_MAX_MULTISTART_LEVELS = 30
_MAX_MULTISTART_ENTRIES = 20_000
# A residual sum of squares below this fraction of the response's is rounding error.
_EXACT_FIT_TOLERANCE = 1e-27


class MixedWarmStart(NamedTuple):
    """Starting values for another fit, with ΛΛ' = `basis @ shape @ basis.T`."""

    center: FloatArray
    basis: FloatArray
    shape: FloatArray


@dataclass(frozen=True, eq=False)
class MixedSolution:
    """A fit. Its row statistics cover all the problem's rows, fitted or not.

    With UNBOUNDED the rows are fitted exactly, and only the coefficients and residuals are valid.
    """

    status: Status
    coefficients: FloatArray
    root: FloatArray  # Their covariance is scale * root @ root.T.
    scale: float
    llf: float
    loadings: FloatArray  # Λ by term, in the problem's order and columns.
    ranks: IntArray  # Of each term's covariance, in the problem's order.
    warm_start: MixedWarmStart
    problem: MixedProblem
    equations: MixedModelEquations
    is_factored: bool  # False if the estimates came from merged equations.

    @cached_property
    def _factored_equations(self) -> MixedModelEquations:
        if self.is_factored:
            return self.equations
        factor, solution = map(np.empty_like, (self.equations.factor, self.equations.solution))
        equations = self.equations._replace(factor=factor, solution=solution)
        compute_deviance(self.problem.pattern, equations, self.loadings)
        return equations

    @property
    def spherical_effects(self) -> FloatArray:
        """The predicted u."""
        return self._factored_equations.solution[: len(self.problem.pattern.term)]

    @cached_property
    def residuals(self) -> FloatArray:
        """Each row's residual, given the predicted random effects."""
        solution = np.concatenate([self.spherical_effects, self.warm_start.center])
        return self.problem.compute_residuals(self.loadings, solution)

    @cached_property
    def inverse(self) -> FloatArray:
        """M⁻¹ without the response, where the pattern has entries."""
        pattern, factor = self.problem.pattern, self._factored_equations.factor
        inverse = np.zeros(len(factor))
        compute_selected_inverse(pattern, factor, len(pattern.diagonal) - 1, inverse)
        return inverse

    @cached_property
    def _row_variances(self) -> FloatArray:
        problem = self.problem
        return compute_row_variances(
            problem.pattern, problem.columns, problem.z, problem.x, self.loadings, self.inverse
        )

    @property
    def prediction_variance(self) -> FloatArray:
        """Each row's prediction error variance, excluding residual noise, divided by σ²."""
        return np.asarray(self._row_variances[0])

    @property
    def marginal_leverage(self) -> FloatArray:
        """The diagonal of X(X'V⁻¹X)⁻¹X'V⁻¹, before the row's weight."""
        return np.asarray(self._row_variances[1])


def solve_mixed_model(
    problem: MixedProblem, rows: IntArray | None = None, start: MixedWarmStart | None = None
) -> MixedSolution | Status:
    """Fit `rows` (default: all rows). Return only a `Status` if there are no estimates."""
    center = np.zeros(len(problem.fixed_root)) if start is None else start.center
    equations = problem.build_equations(rows, center)
    gram = equations.cross_products[problem.fixed_entries]
    lower = gram[:-1, :-1].copy()
    if not factor_cholesky(lower, lower):
        return Status.SINGULAR
    shift = gram[-1, :-1].copy()
    solve_cholesky(lower, shift)
    # Recentre the response to avoid cancellation in the sums of squares.
    for _ in range(3):
        if not shift @ gram[-1, :-1] > 0.999 * gram[-1, -1]:
            break
        center = center + shift
        equations = problem.build_equations(rows, center)
        gram = equations.cross_products[problem.fixed_entries]
        shift = gram[-1, :-1].copy()
        solve_cholesky(lower, shift)
    merged = merge_equal_levels(problem.pattern, equations)
    build_solution = partial(_build_solution, problem, equations, merged, rows, center)
    if gram[-1, -1] <= _EXACT_FIT_TOLERANCE * (center @ gram[:-1, :-1] @ center):
        zeros = 0 * problem.random_roots
        return build_solution(Status.UNBOUNDED, zeros, zeros)
    code = int(Status.FAILED)
    if start is not None:
        code, _, basis, shape = minimize_deviance(*merged, start.basis, start.shape)
    if code > Status.UNBOUNDED:
        code, _, basis, shape = _minimize_from_cold_start(*merged)
    if code > Status.UNBOUNDED:
        return Status(code)
    return build_solution(Status(code), basis, shape)


def _minimize_from_cold_start(
    pattern: SparsityPattern, equations: MixedModelEquations
) -> tuple[int, float, FloatArray, FloatArray]:
    widths = pattern.widths
    identity = np.eye(widths.max()) * (np.arange(widths.max()) < widths[:, None, None])
    level_counts = np.bincount(pattern.term, equations.multiplicities) / widths
    has_few_levels = level_counts.min() <= _MAX_MULTISTART_LEVELS
    start_scales = (
        _START_SCALES
        if has_few_levels and len(pattern.rows) <= _MAX_MULTISTART_ENTRIES
        else _START_SCALES[:1]
    )
    results = [
        minimize_deviance(pattern, equations, start_scale * identity, identity)
        for start_scale in start_scales
    ]
    # Prefer a finite local maximum to an unbounded likelihood.
    return min(results, key=lambda result: result[:2])


def _build_solution(
    problem: MixedProblem,
    full_equations: MixedModelEquations,
    merged: tuple[SparsityPattern, MixedModelEquations],
    rows: IntArray | None,
    center: FloatArray,
    status: Status,
    basis: FloatArray,
    shape: FloatArray,
) -> MixedSolution | Status:
    """Evaluate at the optimum itself, without the ridge."""
    (pattern, equations), widths = merged, problem.pattern.widths
    values, vectors = decompose_symmetric(shape, widths)
    kept = values > ZERO_VARIANCE_TOLERANCE
    ranks = kept.sum(axis=1)
    if status is Status.CONVERGED and ranks.sum() < widths.sum():
        status = Status.BOUNDARY
    loadings = multiply_stacks(
        basis, compute_matrix_power(values * kept, vectors, widths, 0.5), widths
    )
    value = compute_deviance(pattern, equations, loadings)
    if value == math.inf:
        return Status.FAILED
    coefficients = equations.solution[len(pattern.term) :] + center
    log_precision = float(select_rows(problem.log_precision, rows).sum())
    result = MixedSolution(
        status,
        problem.fixed_root @ coefficients,
        problem.compute_covariance_root(equations),
        equations.scale,
        -0.5 * (value + problem.log_determinant_correction - log_precision),
        loadings,
        ranks,
        MixedWarmStart(coefficients, basis, shape),
        problem,
        full_equations,
        equations is full_equations,
    )
    # With as many effects as rows, the residual variance can drift to zero at finite likelihood.
    if len(problem.y if rows is None else rows) <= len(full_equations.solution):
        residual_df = problem.freq - problem.weights * result.prediction_variance
        if select_rows(residual_df, rows).sum() < 1e-3:
            return replace(result, status=Status.UNBOUNDED)
    return result


def compute_random_covariances(problem: MixedProblem, solution: MixedSolution) -> list[FloatArray]:
    """The covariance of one level's effects, for each of the caller's terms."""
    roots = problem.random_roots @ solution.loadings
    stacked = solution.scale * (roots @ roots.transpose(0, 2, 1))
    widths = problem.pattern.widths
    return [stacked[t, : widths[t], : widths[t]] for t in problem.term_positions]


def compute_random_sd(problem: MixedProblem, solution: MixedSolution) -> FloatArray:
    """The standard deviation of each effect of each of the caller's terms."""
    blocks = compute_random_covariances(problem, solution)
    variances: FloatArray = np.concatenate([block.diagonal() for block in blocks])
    return np.sqrt(variances)


def compute_random_effects(problem: MixedProblem, solution: MixedSolution) -> list[FloatArray]:
    """The predicted effects, level by variable, for each of the caller's terms."""
    roots = problem.random_roots @ solution.loadings
    pattern = problem.pattern
    return [
        solution.spherical_effects[pattern.term == t].reshape(-1, k) @ roots[t, :k, :k].T
        for t, k in zip(problem.term_positions, pattern.widths[problem.term_positions], strict=True)
    ]
