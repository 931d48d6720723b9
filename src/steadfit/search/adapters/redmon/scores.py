"""The deletion residuals of all rows from the monotone fit of a subset, in any family."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from steadfit.arrays import BoolArray, FloatArray
from steadfit.search.adapters.coxph.base import build_survival_scores
from steadfit.search.adapters.glm.scores import score_glm_rows
from steadfit.search.adapters.redmon.distances import find_bounding_levels
from steadfit.search.detection.scores import UnitScores
from steadfit.solvers.cox.hazards import RobustBaseline
from steadfit.solvers.cox.scores import SurvivalScores, compute_time_scores
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.step_levels import fit_fixed_levels, fit_monotone_levels
from steadfit.solvers.step_problem import StepProblem

# Jeffreys's prior adds this many events to each level. Without it, a level that trimming has left
# without events would give any event an infinite residual.
_PRIOR_EVENTS = 0.5


class _Predictions(NamedTuple):
    """For each sorted row."""

    eta: FloatArray
    loadings: FloatArray  # Row by source of error: `eta` has the variance of their squared norm.
    open_signs: FloatArray  # Beyond an end of the fit, the sign in which it is unbounded; else 0.


@dataclass(frozen=True, eq=False)
class LikelihoodScorer:
    """Scores the sorted rows of `problem`, whose frequencies are 1."""

    problem: StepProblem
    method: str
    # The response in the units of the data, with any offset that `problem` absorbed.
    response: GLMProblem
    trial_counts: FloatArray
    resolution: FloatArray | None
    is_integer: bool

    def score_rows(self, inside: BoolArray, has_open_ends: bool) -> UnitScores | None:
        """Score every row against the fit of `inside`, or return None if they have no x.

        With `has_open_ends`, a row beyond an end of the fit has no residual on its unbounded side.
        """
        if not (inside & (self.problem.rows.x < np.inf)).any():
            return None
        predictions = self._predict_rows(inside)
        score = self._score_times if self.problem.family.is_survival else self._score_responses
        scores = score(predictions, inside)
        is_open = has_open_ends & (scores.residuals * predictions.open_signs > 0)
        bounds = scores.bounds
        if bounds is not None:
            bounds = np.where(is_open, 0.0, bounds[0]), np.where(is_open, 0.0, bounds[1])
        return replace(scores, residuals=np.where(is_open, 0.0, scores.residuals), bounds=bounds)

    def _predict_rows(self, inside: BoolArray) -> _Predictions:
        problem, family = self.problem, self.problem.family
        subproblem = problem.select_rows(np.flatnonzero(inside))
        fit, is_increasing = fit_monotone_levels(subproblem.ordered, self.method)
        starts, level_count = fit.levels.starts, len(fit.levels.starts)
        low, high, ends = find_bounding_levels(
            problem.ordered.rows.x, subproblem.ordered.rows.x, starts, is_increasing
        )
        open_signs = np.zeros(len(inside))
        for end, is_unbounded_above in ends:
            open_signs[end] = 1.0 if is_unbounded_above else -1.0
        if subproblem.ordered is not subproblem:
            fit = fit_fixed_levels(subproblem, subproblem.append_missing_level(starts))
        weights, means = fit.levels.weights, fit.levels.means
        if family.has_fixed_scale:
            prior = _PRIOR_EVENTS * np.median(self.response.weights / self.trial_counts)
            prior_weight = 2 * prior * family.distribution.is_proportion
            means = (weights * means + prior) / (weights + prior_weight)
            # The prior dominates a level of little weight, which must not exceed the next one.
            descending = means[:level_count][:: -1 if is_increasing else 1]
            np.minimum.accumulate(descending, out=descending)
        # Rows without an x have the last level. If the subset has none of them, they have no test.
        missing_count = len(inside) - len(low)
        low, high = (
            np.append(item, np.full(missing_count, len(means) - 1)) for item in (low, high)
        )
        # Between two levels the fit may take any intermediate value: the nearest to the row's own.
        offset, effects = problem.compute_offset(fit.coefficients), family.compute_effects(means)
        own_means = problem.absorb_offset(offset, effects[low]).y
        row_means = np.clip(own_means, means[low], means[high])
        levels = np.where(own_means > row_means, high, low)
        information = weights * (
            family.distribution.compute_variance(means) if family.has_fixed_scale else 1.0
        )
        level_errors = 1 / np.sqrt(information[levels])
        if len(means) == level_count and missing_count:
            row_means[-missing_count:] = own_means[-missing_count:]
        covariates = problem.covariates - fit.covariate_means[levels]
        variances, vectors = np.linalg.eigh(fit.covariance)
        loadings = np.column_stack(
            [level_errors, covariates @ vectors * np.sqrt(np.abs(variances))]
        )
        return _Predictions(family.compute_effects(row_means) + offset, loadings, open_signs)

    def _score_responses(self, predictions: _Predictions, inside: BoolArray) -> UnitScores:
        offset = self.response.offset
        problem, column_count = self.problem, predictions.loadings.shape[1]
        eta = problem.rows.scaling.inverse_transform(predictions.eta)
        counts = self.response.y * self.trial_counts
        is_rate = problem.family.has_fixed_scale and not problem.family.distribution.is_proportion
        return score_glm_rows(
            self.response,
            eta if offset is None else eta + offset,
            np.square(predictions.loadings).sum(axis=1),
            inside,
            model_df=column_count,
            trial_counts=self.trial_counts,
            resolution=self.resolution,
            is_binary=problem.is_bernoulli,
            is_integer=self.is_integer,
            has_indicator_counts=is_rate and self.is_integer and np.rint(counts).max() <= 1,
        )

    def _score_times(self, predictions: _Predictions, inside: BoolArray) -> UnitScores:
        data, column_count = self.problem.survival_data, predictions.loadings.shape[1]
        loadings = predictions.loadings * np.sqrt(np.median(data.weight))
        data = replace(
            data, x=np.ascontiguousarray(loadings[data.order].T), offset=predictions.eta[data.order]
        )
        sets = data.build_risk_sets()
        baseline = RobustBaseline(data, sets)
        hazards = baseline.compute_hazards(
            inside[data.order], np.zeros(column_count), np.eye(column_count)
        )
        # A row in no risk set was censored with a cumulative hazard of zero.
        scores = np.tile([[0.0], [-1.0], [0.0]], len(inside))
        scores[:, data.order[sets.sorted_index]] = compute_time_scores(
            hazards, data.event[sets.sorted_index]
        )
        time, medians = map(
            data.restore_input_order, (data.time, baseline.find_median_times(hazards))
        )
        return build_survival_scores(
            SurvivalScores(*scores), self.problem.rows.y > 0, time, medians
        )
