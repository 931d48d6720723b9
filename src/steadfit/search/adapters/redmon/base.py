"""What the adapters of a reduced monotonic fit share: the steps of each subset."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.inference.trend.null_distribution import TrendNullDistribution
from steadfit.models.redmon import StepFit
from steadfit.prediction.steps import find_levels
from steadfit.search.adapters.base import Adapter
from steadfit.search.adapters.capabilities import (
    ImpactRow,
    SupportsCuts,
    SupportsImpactRows,
    SupportsResiduals,
)
from steadfit.search.adapters.predictors import list_design_predictors, list_numeric_predictors
from steadfit.search.detection.variance_trend import Predictor
from steadfit.search.engine.model import Step
from steadfit.solvers.status import Status
from steadfit.solvers.step_levels import fit_fixed_levels
from steadfit.solvers.step_problem import StepProblem
from steadfit.solvers.step_selection import StepSelection, eliminate_steps

# The null distribution is simulated again when the subset's size, kurtosis or dispersion has
# changed by this factor.
_RECALIBRATION_FACTOR = 1.25
# A step precedes a gap if its minimum deletion residual exceeds this value, and this multiple of
# the previous step's.
_MIN_GAP_RESIDUAL = 3.0
_MIN_GAP_RATIO = 1.1
_INVERSE_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, eq=False)
class _Calibration:
    log_summary: FloatArray  # Of the subset for which it was simulated.
    null: TrendNullDistribution
    log_sls: float


class StepAdapter(
    Adapter[StepFit, float],
    SupportsResiduals[float],
    SupportsCuts[float],
    SupportsImpactRows[StepFit],
):
    """The warm start is the logarithm of `sls`, the significance level to stay."""

    view_path = "search.models.redmon:MonotoneSearchView"
    statistic_names = ("scale", "deviance", "levels", "pvalue")
    is_direction_ambiguous = False

    def __init__(self, fit: StepFit) -> None:
        super().__init__(fit)
        problem = fit.estimate.problem
        rows = self.units.repeat_rows(np.argsort(fit.estimate.sort_order))
        self.order = np.lexsort(problem.build_sort_keys()[:, rows])
        self.sorted_indices = np.argsort(self.order)  # For each unit, its index in `problem`.
        self.problem = problem.select_rows(rows[self.order], np.ones(self.size))
        # Many rows have equal distances. A low-discrepancy sequence makes them enter evenly along
        # x, whatever the row order.
        self.tie_breakers = np.arange(self.size) * _INVERSE_GOLDEN_RATIO % 1 * 1e-10
        self._calibration: _Calibration | None = None
        self._previous_min_residual = 0.0

    @property
    def rank(self) -> int:
        return 1 + int(self.problem.covariates.shape[1])

    @abstractmethod
    def rank_rows(
        self, indices: IntArray, subproblem: StepProblem, selection: StepSelection
    ) -> tuple[FloatArray, FloatArray]:
        """Return each sorted row's distance and deletion residual, given the subset `indices`."""

    def find_sorted_rows(self, subset: IntArray) -> IntArray:
        return np.sort(self.sorted_indices[subset])

    def _select_rows(self, indices: IntArray) -> StepProblem | None:
        """Return the problem of the sorted rows `indices`, or None if they cannot have steps."""
        problem = self.problem.select_rows(indices)
        if np.count_nonzero(problem.rows.x < np.inf) < 2:
            return None
        rule = self.fit.options.build_rule(problem.family, float(problem.sizes.sum()))
        return replace(problem, rule=rule)

    def fit_subset(self, subset: IntArray, warm_start: float | None) -> Step[float]:
        indices, size = self.find_sorted_rows(subset), len(subset)
        if (problem := self._select_rows(indices)) is None:
            return Step(Status.SINGULAR)
        selection = eliminate_steps(problem.ordered, self.fit.method)
        distances, deletion_residuals = self.rank_rows(indices, problem, selection)
        min_residual = np.delete(deletion_residuals, indices).min(initial=np.inf)
        gap_limit = max(_MIN_GAP_RESIDUAL, _MIN_GAP_RATIO * self._previous_min_residual)
        self._previous_min_residual = min_residual
        # The last step and a step before a gap must equal the full fit and the clean fit.
        is_required = size == self.size or min_residual > gap_limit
        calibration = self._calibrate(problem.ordered, selection, is_required)
        starts = selection.path.find_level_starts(calibration.log_sls)
        reduced = fit_fixed_levels(problem, problem.append_missing_level(starts))
        deviance = math.ldexp(reduced.levels.deviance, 2 * problem.rows.scaling.exponent)
        df = size - len(reduced.levels.means) - len(reduced.coefficients)
        scale = 1.0 if problem.rule.has_fixed_scale else deviance / df if df > 0 else math.nan
        p_value = calibration.null.compute_pvalue(selection.path.min_log_p)
        return Step(
            Status.CONVERGED,
            distances[self.sorted_indices],
            statistics=(scale, deviance, len(starts), p_value),
            deletion_residuals=deletion_residuals[self.sorted_indices],
            warm_start=calibration.log_sls,
        )

    def _calibrate(
        self, problem: StepProblem, selection: StepSelection, is_required: bool
    ) -> _Calibration:
        """Return the null distribution of a subset, whose tails depend on its outliers."""
        y, cached = problem.rows.y, self._calibration
        squares = (y - y.mean()) ** 2
        kurtosis = len(y) * (squares @ squares) / squares.sum() ** 2 if squares.any() else 1.0
        dispersion = selection.isotonic.levels.deviance / len(y)
        # A nominal likelihood ratio depends on the dispersion, unlike an F statistic.
        is_dispersed = problem.rule.has_fixed_scale and not problem.family.is_survival
        summary = np.log([len(y), kurtosis, max(dispersion, 1.0) if is_dispersed else 1.0])
        if (
            cached is None
            or is_required
            or np.abs(summary - cached.log_summary).max() > math.log(_RECALIBRATION_FACTOR)
        ):
            null = self.fit.options.simulate_null(problem, selection)
            log_sls = self.fit.options.compute_log_sls(null)
            cached = self._calibration = _Calibration(summary, null, log_sls)
        return cached

    def list_row_predictors(self) -> list[Predictor]:
        data = self.fit.estimate.data
        predictors = [] if data.design is None else list_design_predictors(data.design)
        if data.axis.classes is not None or self.problem.ordered is not self.problem:
            return predictors
        return list_numeric_predictors(data.sample, [data.axis.source]) + predictors

    def compute_impact_rows(self, clean_fit: StepFit) -> Mapping[str, ImpactRow]:
        """The trend is the last level's effect minus the first level's, on the link scale."""
        fits = self.fit, clean_fit
        level_counts = [len(fit.cuts) + 1 for fit in fits]
        trends = [
            float(np.diff(self.problem.family.compute_effects(means[[0, count - 1]]))[0])
            for means, count in zip(
                (fit.step_predictor.means for fit in fits), level_counts, strict=True
            )
        ]
        return {
            "levels": ImpactRow(level_counts[0], level_counts[1]),
            "trend": ImpactRow(trends[0], trends[1], self.fit.pvalue, clean_fit.pvalue),
        }

    def compute_reassigned_fraction(self, clean_fit: StepFit) -> float:
        """Return the fraction of the rows of `clean_fit` whose level differs in the full fit."""
        rows = clean_fit.estimate.problem.ordered.rows
        levels, clean_levels = (find_levels(fit.cuts, rows.x) for fit in (self.fit, clean_fit))
        return float(np.average(levels != clean_levels, weights=rows.freq))

    def compute_cuts(self, subset: IntArray, warm_start: float | None) -> FloatArray | None:
        problem = self._select_rows(self.find_sorted_rows(subset))
        if problem is None or warm_start is None:
            return None
        path = eliminate_steps(problem.ordered, self.fit.method).path
        return problem.rows.compute_cuts(path.find_level_starts(warm_start))
