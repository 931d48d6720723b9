"""The maximum likelihood fit of a subset, and the finite fit that ranks the rows."""

from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.glm.continuation import (
    continue_boundary_fit,
    continue_separated_fit,
    extract_direction,
)
from steadfit.solvers.glm.firth import FirthSolver
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.glm.solve import GLMSolution, solve_glm, solve_penalized_glm
from steadfit.solvers.status import Status

_TOLERANCE = 1e-9  # The last step is still taken, so estimates are good to 1e-9 standard errors.
# A subset that is separated to within rounding error has no computable maximum, and finding that
# out costs as much as 50 regular steps. The interval between attempts doubles within these
# shares of all rows.
_MIN_RETRY_INTERVAL = 0.002
_MAX_RETRY_INTERVAL = 0.02


class GLMWarmStart(NamedTuple):
    """What a step passes to the next."""

    coefficients: FloatArray  # Those that ranked the rows.
    is_penalized: bool = False
    status: Status = Status.CONVERGED
    # The separating direction and the finite part of the maximum, when they were last computed.
    separation: tuple[FloatArray, FloatArray] | None = None
    deferred_sizes: range = range(0)  # After a failure, the sizes that attempt no maximum.


class SubsetFit(NamedTuple):
    status: Status
    maximum: GLMSolution | None  # None if it has no estimates, as under complete separation.
    finite: GLMSolution  # The maximum, or else a penalized fit.
    warm_start: GLMWarmStart


def solve_subset(
    problem: GLMProblem,
    previous: GLMWarmStart | None,
    *,
    row_count: int,
    has_intercept: bool,
    is_firth: bool,
) -> SubsetFit:
    """Fit `problem`, a subset of `row_count` rows, after the step that gave `previous`."""
    start, size = None if previous is None else previous.coefficients, len(problem.y)
    penalized = solution = None
    if is_firth:
        solution = FirthSolver(problem)(problem, start, _TOLERANCE)
    elif previous is not None and previous.status == Status.BOUNDARY:
        solution = continue_boundary_fit(problem, previous.coefficients)
    elif previous is not None and previous.is_penalized:
        penalized = solve_penalized_glm(problem, start)
        if penalized.status.has_estimates:
            warm_start = previous._replace(coefficients=penalized.coefficients)
            candidates = previous.coefficients, penalized.coefficients
            if _separates_all_rows(problem, candidates, has_intercept):
                warm_start = warm_start._replace(status=Status.UNBOUNDED)
                return SubsetFit(Status.UNBOUNDED, None, penalized, warm_start)
            if size in previous.deferred_sizes:
                return SubsetFit(Status.FAILED, None, penalized, warm_start)
            if previous.separation is not None:
                solution = continue_separated_fit(problem, *previous.separation, _TOLERANCE)
    solution = solution or solve_glm(problem, start, _TOLERANCE)
    status, separation = solution.status, solution.separation
    has_failed = status in (Status.FAILED, Status.ITERATION_LIMIT)
    if separation is None and not (has_failed and problem.compute_limit_signs().any()):
        warm_start = GLMWarmStart(solution.coefficients, status=status)
        return SubsetFit(status, solution if status.has_estimates else None, solution, warm_start)
    penalized = penalized or solve_penalized_glm(problem, start)
    warm_start = GLMWarmStart(penalized.coefficients, True, status)
    if separation is not None:
        warm_start = warm_start._replace(
            separation=(extract_direction(solution), solution.coefficients)
        )
    else:
        previous_interval = 0 if previous is None else len(previous.deferred_sizes)
        interval = max(2 * previous_interval, int(_MIN_RETRY_INTERVAL * row_count))
        interval = min(interval, int(_MAX_RETRY_INTERVAL * row_count))
        deferred_sizes = range(size + 1, min(size + 1 + interval, row_count))
        warm_start = warm_start._replace(deferred_sizes=deferred_sizes)
    has_estimates = separation is not None and not separation.rows.all()
    return SubsetFit(status, solution if has_estimates else None, penalized, warm_start)


def _separates_all_rows(
    problem: GLMProblem, candidates: tuple[FloatArray, ...], has_intercept: bool
) -> bool:
    """Whether a threshold on some candidate's predictor proves complete separation."""
    signs = problem.compute_limit_signs()
    for coefficients in candidates if signs.all() else ():
        eta = problem.x.dot(coefficients)
        low, high = eta[signs < 0].max(initial=-np.inf), eta[signs > 0].min(initial=np.inf)
        if low < high if has_intercept else low < 0 < high:
            return True
    return False
