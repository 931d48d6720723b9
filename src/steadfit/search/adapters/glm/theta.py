"""The theta of a negative binomial model along its search.

The best-fitting rows vary less than Poisson counts, so their own theta would be infinite. A step
therefore takes the theta of its subset together with the inliers of a robust fit. That is constant
until outliers enter, and equals the full fit's at the last step.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.search.engine.subsets import create_mask
from steadfit.solvers.concentration import concentrate_fit
from steadfit.solvers.glm.negative_binomial import solve_negative_binomial
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.glm.scores import compute_normal_scores

_TOLERANCE = 1e-9
_INITIAL_INLIER_FRACTION = 0.8
_MAX_CONCENTRATION_STEPS = 3
_MAX_REWEIGHTING_STEPS = 20
_MAX_INLIER_SCORE = 3.3  # Trimming here changes theta by about 1% in clean data.


class _ThetaFit(NamedTuple):
    inliers: BoolArray
    problem: GLMProblem  # Of all rows, with the theta of `inliers`.
    coefficients: FloatArray


class ThetaEstimator:
    """Estimates theta from subsets of `problem`, whose full fit has `coefficients`."""

    @np.errstate(all="ignore")
    def __init__(self, problem: GLMProblem, coefficients: FloatArray) -> None:
        def select_best(fit: _ThetaFit) -> BoolArray:
            scores = _compute_scores(fit)
            return np.asarray(scores <= np.quantile(scores, _INITIAL_INLIER_FRACTION))

        def select_inliers(fit: _ThetaFit) -> BoolArray:
            return select_best(fit) | (_compute_scores(fit) < _MAX_INLIER_SCORE)

        # Outliers mask each other by lowering theta, so trim deeply before readmitting rows.
        full = _ThetaFit(np.ones(len(problem.y), dtype=bool), problem, coefficients)
        trimmed = concentrate_fit(full, select_best, _refit, _MAX_CONCENTRATION_STEPS)
        self._robust = concentrate_fit(trimmed, select_inliers, _refit, _MAX_REWEIGHTING_STEPS)
        self._last_step = self._robust

    @property
    def inliers(self) -> BoolArray:
        return self._robust.inliers

    def estimate_problem(self, inside: BoolArray) -> GLMProblem:
        """Return the problem of all rows with the theta of the rows `inside`."""
        return _refit(inside, self._robust).problem

    def estimate_step_problem(self, subset: IntArray) -> GLMProblem:
        """Return the problem of all rows with the theta of the step that fits `subset`."""
        inside = self.inliers | create_mask(subset, len(self.inliers))
        last_step = self._last_step
        if not np.array_equal(inside, last_step.inliers):
            self._last_step = last_step = _refit(inside, self._robust)
        return last_step.problem


def _refit(inside: BoolArray, previous: _ThetaFit) -> _ThetaFit:
    """Fit the rows `inside`. If they do not determine the model, keep the `previous` estimates."""
    subproblem = previous.problem.select_rows(np.flatnonzero(inside))
    solution = solve_negative_binomial(subproblem, previous.coefficients, _TOLERANCE)
    if solution.family is None:
        return previous._replace(inliers=inside)
    coefficients = solution.coefficients if solution.status.has_estimates else previous.coefficients
    return _ThetaFit(inside, replace(previous.problem, family=solution.family), coefficients)


def _compute_scores(fit: _ThetaFit) -> FloatArray:
    problem = fit.problem
    mean = problem.link.compute_mean(problem.compute_predictor(fit.coefficients))
    return np.fmin(compute_normal_scores(problem.family, problem.y, mean, problem.weights), 1e3)
