"""Maximum likelihood for a GLM, including boundary and infinite maxima."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from steadfit.arrays import BoolArray, FloatArray
from steadfit.solvers.glm.family import Family
from steadfit.solvers.glm.level_separation import find_level_separation
from steadfit.solvers.glm.newton import NewtonResult, generate_starting_values, maximize_likelihood
from steadfit.solvers.glm.problem import GLMIterate, GLMProblem
from steadfit.solvers.glm.separation import (
    Separation,
    find_separation,
    split_coefficient_space,
)
from steadfit.solvers.linalg.absorption import AbsorbedFactor, orthogonalize_others
from steadfit.solvers.linalg.block_matrix import CHUNK_SIZE, MatrixProduct
from steadfit.solvers.linalg.columns import (
    DesignColumns,
    combine_columns,
    convert_to_array,
    transpose_dot,
)
from steadfit.solvers.linalg.gram_cholesky import (
    InformationFactor,
    factor_information,
    invert_factor,
    is_ill_conditioned,
    solve_factored,
)
from steadfit.solvers.linalg.storage import MAX_ELEMENT_COUNT, StoredMatrix
from steadfit.solvers.status import Status

DEFAULT_TOLERANCE = 1e-15
_INITIAL_ITERATION_COUNT = 12  # A regular fit converges within this; otherwise test for separation.
_MAX_ITERATIONS = 200
_EXACT_FIT_TOLERANCE = 1e-8  # A row with a smaller half deviance counts as fitted exactly.
# Upper bound on a separated row's half deviance after the initial iterations.
_SEPARATION_THRESHOLD = 1e-3
_MIN_PILOT_ROW_COUNT = 40_000
_BARRIER_SHRINKAGES = np.logspace(-1, -11, 6)
_WARM_BARRIER_ITERATION_COUNT = 6


@dataclass(frozen=True, eq=False)
class GLMSolution:
    """A GLM solution. Under separation it is `coefficients` plus infinity times the direction.

    `coefficients` then fits the non-separated rows, whose null space is `undetermined`.
    """

    status: Status
    coefficients: FloatArray
    root: StoredMatrix  # `root @ root.T` is the inverse expected information, at unit dispersion.
    deviance: float = math.nan
    iterations: int = 0
    factor: FloatArray | None = (
        None  # R, where R'R is the information, at an ordinary dense maximum.
    )
    separation: Separation | None = None
    undetermined: StoredMatrix | None = None
    family: Family | None = None  # The fitted family, if the solver estimated its parameter.
    penalty: float = 0.0  # What the solver added to the deviance: see `objective`.

    @property
    def objective(self) -> float:
        """Minus twice the maximized (penalized) log-likelihood, up to a constant of the data."""
        return self.deviance + self.penalty

    def compute_predictor(self, problem: GLMProblem) -> FloatArray:
        """Return the linear predictor of the fitted rows, infinite in separated rows."""
        eta = problem.compute_predictor(self.coefficients)
        if self.separation is not None:
            eta[self.separation.rows] = problem.compute_limit_signs()[self.separation.rows] * np.inf
        return eta


# Takes a problem, optional starting coefficients and a tolerance, as `solve_glm` does.
GLMSolver = Callable[[GLMProblem, FloatArray | None, float], GLMSolution]


@np.errstate(all="ignore")
def solve_glm(
    problem: GLMProblem, start: FloatArray | None = None, tolerance: float = DEFAULT_TOLERANCE
) -> GLMSolution:
    """Fit the model. `start` is ignored if it gives invalid means."""
    if (solution := _solve_separated_levels(problem, tolerance)) is not None:
        return solution
    point = _find_initial_point(problem, start)
    if point is None:
        singular = factor_information(problem.x, problem.weights) is None
        return build_failed_solution(problem, Status.SINGULAR if singular else Status.FAILED)
    result = maximize_likelihood(problem, point, tolerance, _INITIAL_ITERATION_COUNT)
    if result.status == Status.CONVERGED and _is_provably_interior(problem, result):
        return _build_solution(problem, result)
    return _solve_degenerate(problem, result, tolerance)


def solve_penalized_glm(problem: GLMProblem, start: FloatArray | None = None) -> GLMSolution:
    """Return an approximate fit, finite under separation, with shrinkage similar to Firth's.

    It adds one pseudo-observation per coefficient, distributed over the rows (Clogg et al. 1991).
    """
    size, width = len(problem.y), problem.column_count
    total = max(float(problem.weights.sum()), size)
    return solve_glm(problem.shrink_response(width / (total + width)), start, tolerance=1e-4)


def _find_initial_point(problem: GLMProblem, start: FloatArray | None) -> GLMIterate | None:
    use_observed = False
    if start is None and len(problem.y) > _MIN_PILOT_ROW_COUNT + 200 * problem.column_count:
        # A pilot fit on a subsample halves the number of passes over all rows.
        pilot = problem.select_rows(np.arange(0, len(problem.y), 17))
        start = solve_glm(pilot.shrink_response(1e-4), tolerance=1e-2).coefficients
        use_observed = problem.link.name != problem.family.canonical_link
    if start is not None and math.isfinite(
        (point := problem.evaluate_likelihood(start, use_observed)).deviance
    ):
        return point
    points = map(problem.evaluate_likelihood, generate_starting_values(problem))
    return next((point for point in points if math.isfinite(point.deviance)), None)


def _is_provably_interior(problem: GLMProblem, result: NewtonResult) -> bool:
    """Test a sufficient condition for a finite, interior maximum, without a linear program.

    After one more step the scores sum to zero in every column. If no score changes sign during that
    step, Stiemke's lemma excludes a separating direction. A score cannot change sign while its
    squared Pearson residual exceeds the decrement. It suffices that this holds for a full-rank
    subset.
    """
    if not problem.family.boundary_values:
        return True
    terms = result.point.terms
    decrement, min_weight = result.decrement, problem.weights.min()
    if terms.half_deviance.min() > max(_EXACT_FIT_TOLERANCE, 4 * decrement / min_weight):
        return True
    is_exact = terms.half_deviance < _EXACT_FIT_TOLERANCE
    if is_exact.any() and (is_exact := is_exact & problem.find_boundary_responses()).any():
        if not problem.compute_limit_signs()[is_exact].all():
            return False
        weights = np.where(is_exact, 0.0, problem.weights)
        factor = factor_information(problem.x, weights * terms.information)
        if factor is None:
            return False
        gradient = transpose_dot(problem.x, weights * terms.score)
        decrement = float(gradient @ solve_factored(factor, gradient))
    if 4 * decrement < _EXACT_FIT_TOLERANCE * min_weight:
        return True
    is_inconclusive = problem.weights * terms.half_deviance <= 4 * decrement
    return not (is_inconclusive & ~is_exact & problem.find_boundary_responses()).any()


def _solve_degenerate(problem: GLMProblem, result: NewtonResult, tolerance: float) -> GLMSolution:
    factor = factor_information(problem.x, problem.weights)
    if factor is None:
        return build_failed_solution(problem, Status.SINGULAR)
    if is_ill_conditioned(factor):
        solution = _solve_orthogonalized(problem, factor, tolerance)
        # Separation is decided on the original columns, whose zeros are exact.
        if solution.status in (Status.CONVERGED, Status.BOUNDARY):
            return solution
    if problem.column_count**2 > MAX_ELEMENT_COUNT:
        # The remaining cases need dense matrices, but slow convergence does not.
        result = maximize_likelihood(problem, result.point, tolerance, _MAX_ITERATIONS)
        if result.status == Status.CONVERGED and _is_provably_interior(problem, result):
            return _build_solution(problem, result)
        return build_failed_solution(problem, Status.FAILED)
    signs = problem.compute_limit_signs()
    candidate_signs = signs * ~_find_nonseparable_rows(problem, result.point, signs)
    if candidate_signs.any() and (
        separation := find_separation(problem.x, candidate_signs, result.point.coefficients)
    ):
        return solve_separated(problem, separation, tolerance)
    if (problem.find_boundary_responses() & (signs == 0)).any():
        return solve_on_boundary(problem, result.iterations)
    continued = maximize_likelihood(problem, result.point, tolerance, _MAX_ITERATIONS)
    continued = continued._replace(iterations=result.iterations + continued.iterations)
    # If the link reaches a mean only asymptotically, the deviance converges while eta diverges.
    is_diverging = (
        np.abs(problem.x.dot(continued.step)).max()
        > 1e-3 * np.abs(continued.point.eta).max() + 1e-6
    )
    if continued.status == Status.CONVERGED and not is_diverging:
        return _build_solution(problem, continued)
    return build_failed_solution(problem, Status.ITERATION_LIMIT if is_diverging else Status.FAILED)


def _solve_orthogonalized(
    problem: GLMProblem, factor: InformationFactor, tolerance: float
) -> GLMSolution:
    """Fit on `x @ inv(factor)`, and transform the estimates back.

    With a predictor such as epoch seconds, rounding error in eta makes the line search fail.
    """
    x: DesignColumns
    if isinstance(factor, AbsorbedFactor):
        assert isinstance(problem.x, MatrixProduct)
        x, basis = orthogonalize_others(problem.x, factor)
    else:
        basis = invert_factor(factor)
        x = convert_to_array(combine_columns(problem.x, basis))
    inner = solve_glm(problem.replace_design(x), tolerance=tolerance)
    if inner.status > Status.UNBOUNDED:
        return inner
    return replace(
        inner,
        coefficients=basis @ inner.coefficients,
        root=basis @ inner.root,
        factor=None
        if inner.factor is None or isinstance(factor, AbsorbedFactor)
        else inner.factor @ factor,
    )


def _find_nonseparable_rows(problem: GLMProblem, point: GLMIterate, signs: FloatArray) -> BoolArray:
    """Return a mask of rows that cannot be separated, because their own maximum is finite.

    On a large design this restricts the linear program to the few candidate rows.
    """
    is_interior: BoolArray = signs == 0
    is_nonseparable: BoolArray = (point.terms.half_deviance > _SEPARATION_THRESHOLD) | is_interior
    if (
        len(signs) * problem.column_count < CHUNK_SIZE
        or is_nonseparable.all()
        or not is_nonseparable.any()
    ):
        return is_interior
    subproblem = problem.select_rows(np.flatnonzero(is_nonseparable))
    inner = solve_glm(
        subproblem.replace_design(
            combine_columns(subproblem.x, split_coefficient_space(subproblem.x)[0])
        ),
        tolerance=1e-10,
    )
    if inner.separation is not None:
        is_nonseparable[is_nonseparable] = ~inner.separation.rows
    return is_nonseparable if inner.status in (Status.CONVERGED, Status.UNBOUNDED) else is_interior


def solve_on_boundary(
    problem: GLMProblem, iterations: int, start: FloatArray | None = None
) -> GLMSolution:
    """Find a boundary maximum by a log barrier: reduce the shrinkage of the responses to zero.

    Step halving alone stalls at the first mean of 0 or 1, before it reaches the maximum.
    From a `start` with the same rows on the boundary, the last shrinkage alone suffices.
    """
    result = None
    if start is not None:
        result = _maximize_barrier(
            problem, _BARRIER_SHRINKAGES[-1], start, _WARM_BARRIER_ITERATION_COUNT
        )
    if result is None or result.status != Status.CONVERGED:
        start = None
        for shrinkage in _BARRIER_SHRINKAGES:
            if (result := _maximize_barrier(problem, shrinkage, start, _MAX_ITERATIONS)) is None:
                break
            start, iterations = result.point.coefficients, iterations + result.iterations
    if result is None or result.status != Status.CONVERGED:
        return build_failed_solution(problem, Status.FAILED)
    point = problem.evaluate_likelihood(result.point.coefficients)
    if not find_boundary_rows(problem, point.terms.half_deviance).any():
        return _build_solution(problem, result._replace(point=point, iterations=iterations))
    nan_root = np.full((len(point.coefficients),) * 2, np.nan)
    return GLMSolution(Status.BOUNDARY, point.coefficients, nan_root, point.deviance, iterations)


def _maximize_barrier(
    problem: GLMProblem, shrinkage: float, start: FloatArray | None, max_iterations: int
) -> NewtonResult | None:
    barrier = problem.shrink_response(shrinkage)
    if (point := _find_initial_point(barrier, start)) is None:
        return None
    point = barrier.evaluate_likelihood(point.coefficients, use_observed=True)
    return maximize_likelihood(barrier, point, 1e-3 * shrinkage, max_iterations)


def find_boundary_rows(problem: GLMProblem, half_deviance: FloatArray) -> BoolArray:
    """Return a mask of the rows whose mean is 0 or 1 at a finite eta."""
    is_exact = half_deviance < 1e-5 * np.average(problem.y, weights=problem.weights) + 1e-10
    return np.asarray(
        is_exact & problem.find_boundary_responses() & (problem.compute_limit_signs() == 0)
    )


def _solve_separated_levels(problem: GLMProblem, tolerance: float) -> GLMSolution | None:
    """Return the limiting fit if levels of the absorbed effect are the only separation."""
    if not isinstance(problem.x, MatrixProduct) or problem.x.partition is None:
        return None
    if (found := find_level_separation(problem.x, problem.compute_limit_signs())) is None:
        return None
    separation, basis = found
    subproblem = problem.select_rows(np.flatnonzero(~separation.rows))
    inner = solve_glm(
        subproblem.replace_design(combine_columns(subproblem.x, basis)), tolerance=tolerance
    )
    if inner.status != Status.CONVERGED:
        return None
    return _build_limiting_solution(inner, basis, separation, separation.basis)


def solve_separated(
    problem: GLMProblem, separation: Separation, tolerance: float, start: FloatArray | None = None
) -> GLMSolution:
    """Return the limiting fit: exact in separated rows, maximum likelihood in the others.

    If those others are themselves separated, the result's `separation.rows` includes theirs.
    """
    subproblem = problem.select_rows(np.flatnonzero(~separation.rows))
    basis, undetermined = np.empty((problem.column_count, 0)), np.eye(problem.column_count)
    if len(subproblem.y):
        basis, undetermined = split_coefficient_space(subproblem.x)
        if start is not None:  # The same linear predictor, without the aliased columns.
            start = (start - undetermined @ start[~basis.any(axis=1)]) @ basis
        inner = solve_glm(
            subproblem.replace_design(combine_columns(subproblem.x, basis)), start, tolerance
        )
        if not inner.status.has_estimates:
            return build_failed_solution(problem, Status.FAILED)
        if inner.separation is not None:
            rows = separation.rows.copy()
            rows[~rows] = inner.separation.rows
            separation = replace(separation, rows=rows)
    else:
        inner = GLMSolution(Status.CONVERGED, np.empty(0), np.empty((0, 0)), 0.0)
    return _build_limiting_solution(inner, basis, separation, undetermined)


def _build_limiting_solution(
    inner: GLMSolution, basis: StoredMatrix, separation: Separation, undetermined: StoredMatrix
) -> GLMSolution:
    """Extend `inner`, the fit of the non-separated rows on the columns `x @ basis`."""
    return GLMSolution(
        Status.UNBOUNDED,
        basis @ inner.coefficients,
        basis @ inner.root,
        inner.deviance,
        inner.iterations,
        separation=separation,
        undetermined=undetermined,
    )


def _build_solution(problem: GLMProblem, result: NewtonResult) -> GLMSolution:
    """Apply the final step, which needs no line search, and invert the information."""
    point, factor = result.point, result.factor
    if point.terms.observed_information is not None or factor is None:
        factor = factor_information(problem.x, problem.weights * point.terms.information)
    if factor is None:
        return build_failed_solution(problem, Status.SINGULAR)
    return GLMSolution(
        Status.CONVERGED,
        point.coefficients + result.step,
        invert_factor(factor),
        max(point.deviance - result.decrement, 0.0),
        result.iterations,
        None if isinstance(factor, AbsorbedFactor) else factor,
    )


def build_failed_solution(problem: GLMProblem, status: Status) -> GLMSolution:
    size = problem.column_count
    return GLMSolution(status, np.full(size, np.nan), np.broadcast_to(np.nan, (size, size)))


@np.errstate(all="ignore")
def compute_null_deviance(problem: GLMProblem, intercept: bool) -> float:
    """Return the deviance of the offset-only model, with an intercept if `intercept` is true."""
    y, weights = problem.y, problem.weights
    if intercept and (
        problem.offset is None or problem.family.has_closed_form_intercept(problem.link)
    ):
        mean = float(weights.dot(y)) / float(weights.sum())
        if mean in problem.family.boundary_values:
            return 0.0
        eta = problem.link.compute_predictor(np.array([mean]))
        if problem.offset is not None:
            offset = problem.offset - problem.offset.max()
            eta = eta + offset - math.log(weights.dot(np.exp(offset)) / weights.sum())
        return max(2 * float(weights.dot(problem.compute_terms(eta).half_deviance)), 0.0)
    return solve_glm(
        problem.replace_design(np.ones((len(y), int(intercept)))), tolerance=1e-8
    ).deviance
