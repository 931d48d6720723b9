"""The adapter of a Gaussian step function: rows are ranked by their isotonic residual."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.models.redmon import StepFit
from steadfit.search.adapters.base import Adapter
from steadfit.search.adapters.capabilities import SupportsLeverage
from steadfit.search.adapters.redmon.base import StepAdapter
from steadfit.search.adapters.redmon.distances import IsotonicResidualScorer
from steadfit.search.adapters.redmon.likelihood import LikelihoodAdapter
from steadfit.search.detection.scores import (
    UnitScores,
    build_continuous_scores,
    compute_deletion_factors,
)
from steadfit.solvers.step_problem import StepProblem
from steadfit.solvers.step_selection import StepSelection


class MonotoneAdapter(StepAdapter, SupportsLeverage[float]):
    """For Gaussian errors without covariates or missing x. Other fits use `LikelihoodAdapter`."""

    def __init__(self, fit: StepFit) -> None:
        super().__init__(fit)
        self.sorted_y = self.units.repeat_rows(fit.observed)[self.order]
        self.scorer = IsotonicResidualScorer(self.problem.rows, fit.method)
        self.is_direction_ambiguous = self.scorer.is_direction_ambiguous

    @classmethod
    def list_factories(
        cls, fit: StepFit
    ) -> Mapping[str, Callable[[StepFit], Adapter[StepFit, Any]]]:
        problem = fit.estimate.problem
        is_plain = fit.is_gaussian and problem.has_closed_form and problem.ordered is problem
        return {"row": cls if is_plain else LikelihoodAdapter}

    def compute_robust_distances(
        self, central: BoolArray, candidate_count: int, rng: np.random.Generator
    ) -> FloatArray:
        return self._compute_distances(self.scorer.robust_residuals)[self.sorted_indices]

    def _compute_distances(self, residuals: FloatArray) -> FloatArray:
        return np.abs(residuals) + self.tie_breakers * math.sqrt(self.scorer.variance)

    def rank_rows(
        self, indices: IntArray, subproblem: StepProblem, selection: StepSelection
    ) -> tuple[FloatArray, FloatArray]:
        path = selection.path
        result = self.scorer.compute_residuals(subproblem.rows, path.levels, path.is_increasing)
        deletion_residuals = self.scorer.compute_deletion_residuals(result, len(indices))
        return self._compute_distances(result.residuals), deletion_residuals

    def score_units(self, inside: BoolArray, warm_start: float | None) -> UnitScores:
        rows = self.problem.rows
        sorted_inside, root_weights = inside[self.order], np.sqrt(rows.weights)
        result = self.scorer.fit_subset(np.flatnonzero(sorted_inside), inliers=~sorted_inside)
        response_scale = math.ldexp(1.0, rows.scaling.exponent)
        expected = self.sorted_y - response_scale * result.residuals / root_weights
        factors = root_weights * compute_deletion_factors(result.leverage, sorted_inside)
        observed, expected, factors = (
            values[self.sorted_indices] for values in (self.sorted_y, expected, factors)
        )
        # An isotonic fit overfits its rows, so their residuals understate the error variance.
        min_scale = response_scale * math.sqrt(self.scorer.variance)
        return build_continuous_scores(observed, expected, factors, self.resolution, min_scale)

    def compute_residuals(self, subset: IntArray, warm_start: float | None) -> FloatArray:
        deviance = self.fit.estimate.reduced.levels.deviance
        variance = max(deviance / self.fit.df_resid, self.scorer.rounding_variance)
        result = self.scorer.fit_subset(self.find_sorted_rows(subset))
        return result.residuals[self.sorted_indices] / math.sqrt(variance)

    def compute_leverage(self, subset: IntArray, warm_start: float | None) -> FloatArray:
        result = self.scorer.fit_subset(self.find_sorted_rows(subset))
        return result.leverage[self.sorted_indices[subset]]
