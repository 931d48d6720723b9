"""Starting values for a curve by variable projection (Golub and Pereyra 1973).

In `a * exp(b * year)`, a small change of b must be offset by a change of a by many orders of
magnitude, which steps in both cannot follow. Solving for the linear parameters at each value of
the others removes that curvature.
"""

import numpy as np

from steadfit.arrays import BoolArray, FloatArray
from steadfit.solvers import tape
from steadfit.solvers.nonlinear import CurveProblem

_MAX_EVALUATION_COUNT = 200
_TOLERANCE = 1e-12


def find_linear_parameters(problem: CurveProblem, theta: FloatArray) -> BoolArray:
    """Return a mask of free parameters in which the curve is jointly linear."""
    jacobian = tape.evaluate_jacobian(problem.tape, theta, problem.data)
    is_linear = np.zeros(len(theta), dtype=bool)
    for index in np.flatnonzero(problem.lower < problem.upper):
        is_linear[index] = True
        perturbed = np.where(is_linear, 1.5 * theta + 0.7, theta)
        columns = tape.evaluate_jacobian(problem.tape, perturbed, problem.data)[:, is_linear]
        is_linear[index] = columns[:, -1].any() and np.array_equal(columns, jacobian[:, is_linear])
    return is_linear


@np.errstate(all="ignore")
def compute_projected_start(problem: CurveProblem, start: FloatArray) -> FloatArray | None:
    """Minimize over the nonlinear parameters alone. Return None if the curve does not allow it."""
    from scipy.optimize import least_squares

    is_linear = find_linear_parameters(problem, start)
    is_nonlinear = ~is_linear & (problem.lower < problem.upper)
    if not (is_linear.any() and is_nonlinear.any()):
        return None
    sqrt_weights = problem.sqrt_weights / (np.linalg.norm(problem.sqrt_weights * problem.y) or 1.0)

    def solve_linear(nonlinear: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return all parameters, the residuals, and the scaled columns of the linear ones."""
        theta = np.where(is_linear, 0.0, start)
        theta[is_nonlinear] = nonlinear
        target = sqrt_weights * (tape.evaluate_curve(problem.tape, theta, problem.data) - problem.y)
        basis = (
            sqrt_weights[:, None]
            * tape.evaluate_jacobian(problem.tape, theta, problem.data)[:, is_linear]
        )
        scales = np.abs(basis).max(axis=0)
        basis /= scales
        if not (np.isfinite(basis).all() and np.isfinite(target).all()):
            return theta, np.full(len(target), np.inf), basis
        coefficients = np.linalg.lstsq(basis, -target)[0]
        theta[is_linear] = coefficients / scales
        return theta, target + basis @ coefficients, basis

    def compute_jacobian(nonlinear: FloatArray) -> FloatArray:
        """Return Kaufman's (1975) approximate Jacobian, which gives the exact gradient."""
        theta, _, basis = solve_linear(nonlinear)
        columns = (
            sqrt_weights[:, None]
            * tape.evaluate_jacobian(problem.tape, theta, problem.data)[:, is_nonlinear]
        )
        return np.asarray(columns - basis @ np.linalg.lstsq(basis, columns)[0])

    try:
        result = least_squares(
            lambda nonlinear: solve_linear(nonlinear)[1],
            start[is_nonlinear],
            compute_jacobian,
            bounds=(problem.lower[is_nonlinear], problem.upper[is_nonlinear]),
            x_scale="jac",
            ftol=_TOLERANCE,
            xtol=None,
            gtol=None,
            max_nfev=_MAX_EVALUATION_COUNT,
        )
    except (ValueError, np.linalg.LinAlgError):  # The residuals or the Jacobian overflowed.
        return None
    return np.clip(solve_linear(result.x)[0], problem.lower, problem.upper)
