"""The adapter of nonlinear least squares: the linear rules, applied to the tangent plane."""

import math

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.models.nls import CurveFit
from steadfit.search.adapters.base import Adapter
from steadfit.search.adapters.capabilities import SupportsLeverage, SupportsResiduals
from steadfit.search.adapters.least_squares import (
    STATISTIC_NAMES,
    compute_step_statistics,
    sum_log_weights,
)
from steadfit.search.adapters.predictors import list_numeric_predictors
from steadfit.search.detection.scores import (
    UnitScores,
    build_continuous_scores,
    compute_deletion_factors,
)
from steadfit.search.detection.variance_trend import Predictor
from steadfit.search.engine.concentration import compute_trimmed_sum_of_squares
from steadfit.search.engine.model import Step
from steadfit.search.engine.subsets import select_smallest
from steadfit.solvers import tape
from steadfit.solvers.concentration import compute_half_size, concentrate_fit
from steadfit.solvers.nonlinear import (
    CurveProblem,
    CurveSolution,
    compute_residuals_and_leverage,
    solve_curve,
)
from steadfit.solvers.robust import INLIER_CUTOFF, compute_robust_residuals
from steadfit.solvers.status import Status

_TOLERANCE = 1e-7
_MAX_ITERATIONS = 200
_RELATIVE_ROUNDING_ERROR = 1e-13  # Smaller residuals, relative to the response, are an exact fit.
_CANDIDATES_PER_FIT = 20  # One nonlinear fit counts as this many of `candidates`.
_CANDIDATE_TOLERANCE = 1e-3
_MAX_CANDIDATE_ITERATIONS = 30
_MAX_SUBSAMPLE_SIZE = 2_000
_FINALIST_COUNT = 4
_MAX_CONCENTRATION_STEPS = 10


class CurveAdapter(
    Adapter[CurveFit, FloatArray], SupportsResiduals[FloatArray], SupportsLeverage[FloatArray]
):
    """The warm start is the parameter vector."""

    statistic_names = STATISTIC_NAMES
    has_exact_envelopes = True
    needs_leverage_guard = False  # High-leverage rows often determine the ends of the curve.

    def __init__(self, fit: CurveFit) -> None:
        super().__init__(fit)
        self.coefficient_names = list(fit.names)
        weights = self.units.repeat_rows(fit.sample.weights)
        self.problem = fit.problem.select_rows(self.units.row_indices)._replace(
            sqrt_weights=np.sqrt(weights)
        )
        self.log_weights = np.log(weights) if fit.sample.is_weighted else None
        magnitudes = np.abs(self.problem.sqrt_weights * self.problem.y)
        min_magnitude = np.median(magnitudes) or magnitudes.max() or 1.0
        self.rounding_errors = _RELATIVE_ROUNDING_ERROR * np.maximum(magnitudes, min_magnitude)
        # The initial values of a fit without a warm start. The robust start adds its estimates.
        self.initial_values = [fit.estimates.values]
        jacobian = tape.evaluate_jacobian(
            self.problem.tape, fit.estimates.values, self.problem.data
        )
        self.design_matrix = (
            jacobian[:, ~fit.solution.is_fixed] * self.problem.sqrt_weights[:, None]
        )

    @property
    def rank(self) -> int:
        return int(np.sum(self.problem.lower < self.problem.upper))

    def _solve_subset(self, subset: IntArray, warm_start: FloatArray | None) -> CurveSolution:
        """Solve from `warm_start`; if it is None or fails, from each of `initial_values`."""
        if len(subset) == self.size:
            return self.fit.solution
        problem = self.problem.select_rows(subset)
        if warm_start is not None:
            solution = solve_curve(
                problem, warm_start, tolerance=_TOLERANCE, max_iterations=_MAX_ITERATIONS
            )
            if solution.status.has_estimates:
                return solution
        return min(
            (
                solve_curve(problem, theta, max_iterations=_MAX_ITERATIONS)
                for theta in self.initial_values
            ),
            key=lambda solution: (not solution.status.has_estimates, solution.sse),
        )

    def fit_subset(self, subset: IntArray, warm_start: FloatArray | None) -> Step[FloatArray]:
        solution = self._solve_subset(subset, warm_start)
        if not solution.status.has_estimates:
            return Step(solution.status)
        theta, size = solution.parameters, len(subset)
        residuals, leverage = compute_residuals_and_leverage(
            self.problem, theta, solution.covariance_root
        )
        rank = len(theta) - int(np.count_nonzero(solution.is_fixed))
        log_weight_sum = sum_log_weights(self.log_weights, subset)
        statistics = compute_step_statistics(
            np.array([size]), np.array([solution.sse]), log_weight_sum, rank
        )[0]
        scale, distances = statistics[0], np.abs(residuals)
        standard_errors = np.sqrt(scale * np.square(solution.covariance_root).sum(axis=1))
        standard_errors[solution.is_fixed] = np.nan
        scaled_distances = distances / np.maximum(math.sqrt(scale), self.rounding_errors)
        return Step(
            solution.status,
            distances,
            theta,
            standard_errors,
            information=solution.r_factor.T @ solution.r_factor / scale if scale > 0 else None,
            statistics=statistics,
            deletion_residuals=scaled_distances / np.sqrt(1 + leverage),
            warm_start=theta,
            influence=np.sqrt((size - rank) / max(rank, 1) * leverage) * distances / (1 - leverage),
        )

    def compute_robust_distances(
        self, central: BoolArray, candidate_count: int, rng: np.random.Generator
    ) -> FloatArray:
        """Fit least trimmed squares, from subsets that are stratified by the fitted value."""
        assert self.design_matrix is not None
        fit, repeat_rows, full_theta = self.fit, self.units.repeat_rows, self.fit.estimates.values
        rows = np.argsort(repeat_rows(fit.fitted), kind="stable")
        if self.size > _MAX_SUBSAMPLE_SIZE:
            rows = rows[np.sort(rng.choice(self.size, _MAX_SUBSAMPLE_SIZE, replace=False))]
        subsample, half_size = (
            self.problem.select_rows(rows),
            compute_half_size(len(rows), self.rank),
        )

        def compute_objective(theta: FloatArray) -> float:
            return compute_trimmed_sum_of_squares(_compute_distances(subsample, theta), half_size)

        # With many parameters few random subsets are clean, so add a robust tangent-plane fit.
        residuals = self.problem.sqrt_weights * repeat_rows(fit.observed - fit.fitted)
        tangent_residuals = compute_robust_residuals(
            self.design_matrix, residuals, central, candidate_count // 10 + 1, rng
        )
        subsets = [select_smallest(np.abs(tangent_residuals)[rows], half_size)]
        strata = np.arange(min(self.rank + 1, half_size))
        for uniforms in rng.random((candidate_count // _CANDIDATES_PER_FIT, len(strata))):
            subsets.append(((strata + uniforms) * len(rows) / len(strata)).astype(np.int64))
        candidates = [full_theta, *(_fit_candidate(subsample, s, full_theta) for s in subsets)]
        finalists = [
            _concentrate_parameters(subsample, theta, half_size, 1.0)
            for theta in sorted(candidates, key=compute_objective)[:_FINALIST_COUNT]
        ]
        # The best half may leave part of the curve undetermined, so refit with all inliers.
        best = min(finalists, key=compute_objective)
        best = _concentrate_parameters(self.problem, best, self.half_size, INLIER_CUTOFF)
        self.initial_values = [full_theta, best]
        return _compute_distances(self.problem, best)

    def score_units(self, inside: BoolArray, warm_start: FloatArray | None) -> UnitScores | None:
        solution = self._solve_subset(np.flatnonzero(inside), warm_start)
        if not solution.status.has_estimates:
            return None
        residuals, leverage = compute_residuals_and_leverage(
            self.problem, solution.parameters, solution.covariance_root
        )
        observed, root_weights = self.problem.y, self.problem.sqrt_weights
        factors = root_weights * compute_deletion_factors(leverage, inside)
        expected = observed - residuals / root_weights
        min_scale = float(self.rounding_errors[inside].max())
        return build_continuous_scores(observed, expected, factors, self.resolution, min_scale)

    def list_row_predictors(self) -> list[Predictor]:
        return list_numeric_predictors(self.fit.sample, self.fit.specification.curve.inputs)

    def refit(self, subset: IntArray) -> CurveFit:
        theta = self._solve_subset(subset, None).parameters
        return self.fit.refit_from(self.units.select_rows(subset), theta)

    def compute_residuals(
        self, subset: IntArray, warm_start: FloatArray | None
    ) -> FloatArray | None:
        if not (solution := self._solve_subset(subset, warm_start)).status.has_estimates:
            return None
        residuals = compute_residuals_and_leverage(
            self.problem, solution.parameters, solution.covariance_root
        )[0]
        return np.asarray(residuals / np.fmax(self.fit.sigma, self.rounding_errors))

    def compute_leverage(
        self, subset: IntArray, warm_start: FloatArray | None
    ) -> FloatArray | None:
        if not (solution := self._solve_subset(subset, warm_start)).status.has_estimates:
            return None
        return compute_residuals_and_leverage(
            self.problem.select_rows(subset), solution.parameters, solution.covariance_root
        )[1]


def _compute_distances(problem: CurveProblem, theta: FloatArray) -> FloatArray:
    residuals = problem.sqrt_weights * (
        problem.y - tape.evaluate_curve(problem.tape, theta, problem.data)
    )
    return np.asarray(np.fmin(np.abs(residuals), np.inf))


def _fit_candidate(problem: CurveProblem, rows: IntArray, theta: FloatArray) -> FloatArray:
    """Return a low-precision fit of `rows` from `theta`, or `theta` if that fit is singular."""
    solution = solve_curve(
        problem.select_rows(rows),
        theta,
        tolerance=_CANDIDATE_TOLERANCE,
        max_iterations=_MAX_CANDIDATE_ITERATIONS,
    )
    return theta if solution.status == Status.SINGULAR else solution.parameters


def _concentrate_parameters(
    problem: CurveProblem, initial_theta: FloatArray, half_size: int, multiplier: float
) -> FloatArray:
    """Refit the rows within `multiplier` times the `half_size`th distance, until they repeat."""

    def select_rows(theta: FloatArray) -> IntArray:
        distances = _compute_distances(problem, theta)
        limit = multiplier * np.partition(distances, half_size - 1)[half_size - 1]
        return np.flatnonzero(distances <= limit)

    def refit(rows: IntArray, theta: FloatArray) -> FloatArray:
        return _fit_candidate(problem, rows, theta)

    return concentrate_fit(initial_theta, select_rows, refit, _MAX_CONCENTRATION_STEPS)
