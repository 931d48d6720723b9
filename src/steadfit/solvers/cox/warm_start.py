"""Fits of a sequence of similar subsets, each started from the previous one."""

import math

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.cox.likelihood import (
    DISCRETE,
    EFRON,
    compute_expected_events,
    compute_risk_set_sums,
)
from steadfit.solvers.cox.newton import CoxSolution, solve_cox
from steadfit.solvers.cox.risk_sets import RiskSets
from steadfit.solvers.status import Status

# From this many columns, the information costs several times as much as the score alone.
_MIN_QUASI_NEWTON_COLUMN_COUNT = 25
_MAX_QUASI_NEWTON_STEPS = 15
_MAX_REPEATED_STEP_COUNT = 20
# Relative to the log-likelihood. Above it, a divergent fit stopped short of its supremum.
_MAX_DIVERGENT_GAIN = 1e-10


def compute_next_start(solution: CoxSolution) -> FloatArray:
    """Return starting values for a similar subset, from a converged or unbounded `solution`."""
    if solution.status == Status.CONVERGED:
        return solution.coefficients
    # Each divergent step divides the gain by e. The next fit repeats the last few, while its finite
    # coefficients converge; from any further out, its information would become singular first.
    ratio = _MAX_DIVERGENT_GAIN * abs(solution.llf) / max(solution.gain, 1e-300)
    step_count = min(math.log(max(ratio, 1.0)), _MAX_REPEATED_STEP_COUNT)
    return solution.coefficients - step_count * solution.step


def solve_from_start(
    sets: RiskSets, ties: int, start: FloatArray | None, root: FloatArray | None, tolerance: float
) -> CoxSolution:
    """Maximize the likelihood from `start`, or from zero if that fails.

    `root`, if given, is a square root of the covariance of a similar subset.
    """
    if start is not None:
        if root is not None and len(start) >= _MIN_QUASI_NEWTON_COLUMN_COUNT and ties != DISCRETE:
            start = _run_quasi_newton(sets, ties, start, root, tolerance)
        solution = solve_cox(sets, ties, start=start, tolerance=tolerance)
        is_supremum = solution.gain <= _MAX_DIVERGENT_GAIN * abs(solution.llf)
        if solution.status == Status.CONVERGED or (
            solution.status == Status.UNBOUNDED and is_supremum
        ):
            return solution
    return solve_cox(sets, ties, tolerance=tolerance)


def _run_quasi_newton(
    sets: RiskSets, ties: int, start: FloatArray, root: FloatArray, tolerance: float
) -> FloatArray:
    """Approach the maximum by BFGS steps, in coordinates whitened by `root`."""
    observed, unit_weights = sets.total_weight * sets.is_event, np.ones(len(sets.event_starts))
    best, beta, llf, inverse = start, start, -math.inf, np.eye(len(start))
    step = previous_score = np.zeros(len(start))
    for _ in range(_MAX_QUASI_NEWTON_STEPS):
        sums = compute_risk_set_sums(sets, beta, ties == EFRON)
        if not sums.llf > llf:
            break
        best, llf = beta, sums.llf
        score = sets.x @ (observed - compute_expected_events(sets, sums, unit_weights)) @ root
        if (curvature := step @ (change := previous_score - score)) > 0:
            mapped = inverse @ change
            update = step * (1 + change @ mapped / curvature) / 2 - mapped
            inverse += np.array([step, update]).T @ np.array([update, step]) / curvature
        step, previous_score = inverse @ score, score
        beta = beta + root @ step
        if step @ score <= tolerance**2:
            return np.asarray(beta)
    return best
