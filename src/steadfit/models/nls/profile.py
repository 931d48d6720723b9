"""Profile confidence limits of a curve's parameters (Bates and Watts 1988, section 6.1)."""

import math
from functools import cache

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.inference.profile import compute_relative_excess, find_profile_root
from steadfit.solvers.nonlinear import CurveProblem, CurveSolution, solve_curve

# In Wald half-widths. A short first step keeps each fit in the basin of the previous one.
_FIRST_STEP = 0.25
_MAX_ITERATIONS = 200


def compute_profile_limits(
    problem: CurveProblem, solution: CurveSolution, index: int, critical_root: float
) -> list[float]:
    """Return where the sum of squares, with parameter `index` fixed, rises by `critical_root`^2.

    A limit is the parameter's bound, which may be infinite, if it rises less until there.
    """
    estimate, low, high = solution.parameters[index], problem.lower[index], problem.upper[index]
    if low == high:
        return [math.nan, math.nan]
    row = solution.covariance_root[index]
    if solution.is_fixed[index]:  # At a bound, only the conditional standard error exists.
        error = 1 / (float(np.linalg.norm(solution.r_factor[:, index])) or 1.0)
        direction = np.eye(len(row))[index]
    else:
        error = float(np.linalg.norm(row))
        direction = solution.covariance_root @ row / error**2
    half_width = error * critical_root
    solved: dict[float, FloatArray] = {estimate: solution.parameters}

    @cache
    def compute_sse(value: float) -> float:
        lower, upper = problem.lower.copy(), problem.upper.copy()
        lower[index] = upper[index] = value
        constrained = problem._replace(lower=lower, upper=upper)
        # Continue from the nearest solution on the estimate's side, and then along the tangent.
        inner = (known for known in solved if (known - value) * (known - estimate) <= 0)
        nearest = min(inner, key=lambda known: abs(known - value))
        min_sse = math.inf
        for start in (solved[nearest], solved[nearest] + (value - nearest) * direction):
            trial = solve_curve(
                constrained, np.clip(start, lower, upper), max_iterations=_MAX_ITERATIONS
            )
            if trial.sse < min_sse:
                min_sse, solved[value] = trial.sse, trial.parameters
            if trial.status.has_estimates:
                break
        return min_sse

    def get_value(position: float) -> float:
        return float(np.clip(estimate + position * half_width, low, high))

    def compute_excess(position: float) -> float:
        increase = compute_sse(get_value(position)) - solution.sse if position else 0.0
        return compute_relative_excess(increase, critical_root)

    return [get_value(find_profile_root(compute_excess, side * _FIRST_STEP)) for side in (-1, 1)]
