"""The adapter of a step function with covariates, missing x or a non-Gaussian response.

The best-fitting half of a set of counts or survival times is far too regular to score other rows
with. Each step therefore reports the subset's own steps, but ranks by the monotone fit of the
subset together with the inliers of a robust fit.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.models.redmon import StepFit
from steadfit.search.adapters.capabilities import SupportsSuspects
from steadfit.search.adapters.coxph.base import mark_accepted, mark_smallest
from steadfit.search.adapters.redmon.base import StepAdapter
from steadfit.search.adapters.redmon.scores import LikelihoodScorer
from steadfit.search.detection.scores import UnitScores
from steadfit.search.engine.subsets import create_mask, select_smallest
from steadfit.solvers.concentration import concentrate_fit
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.step_problem import StepProblem
from steadfit.solvers.step_selection import StepSelection

_INITIAL_INLIER_FRACTION = 0.75
_MAX_TRIMMED_SCORE = 2.0  # Concentration keeps smaller scores, whatever their rank.
_MAX_CONCENTRATION_STEPS = 4
_MAX_REWEIGHTING_STEPS = 10
_REJECTION_FDR = 0.2  # The false discovery rate among the rows that the robust fit rejects.
_NORMAL_MAD = 0.6745  # The median absolute value of a standard normal variable.
_EVENT_PRIORITY = 1e-6  # The factor of the distances of the better half of the events.


class _Ranking(NamedTuple):
    """Normal scores of the sorted rows, from the fit of `inliers`."""

    inliers: BoolArray
    residuals: FloatArray
    magnitudes: FloatArray  # The smallest that a count or a censored time allows.


class LikelihoodAdapter(StepAdapter, SupportsSuspects):
    scale_is_estimated = False

    def __init__(self, fit: StepFit) -> None:
        super().__init__(fit)
        data, family = fit.estimate.data, self.problem.family
        rows = self.units.row_indices[self.order]
        offset = data.offset[rows] if data.offset is not None and family.has_closed_form else None
        response = data.response.select_rows(rows)
        resolution = None if family.has_fixed_scale else self.resolution
        self.scorer = LikelihoodScorer(
            self.problem,
            fit.method,
            GLMProblem.from_arrays(
                *(family.distribution, family.link, np.empty((self.size, 0))),
                *(response.values, response.weights, offset),
            ),
            response.trials,
            None if resolution is None else resolution[self.order],
            response.is_integer,
        )
        # The rows of the rarer outcome, without which a subset has no trend to find.
        is_event = self.problem.rows.y > 0
        if self.problem.is_bernoulli and is_event.mean() > 0.5:
            is_event = ~is_event
        self.events = np.flatnonzero(is_event & family.has_fixed_scale)
        self._latest_ranking: _Ranking | None = None

    def _compute_ranking(
        self, inliers: BoolArray, previous: _Ranking | None = None, has_open_ends: bool = True
    ) -> _Ranking | None:
        if (scores := self.scorer.score_rows(inliers, has_open_ends)) is None:
            return None
        residuals = magnitudes = np.nan_to_num(scores.residuals)
        if scores.bounds is not None:
            magnitudes = np.nan_to_num(np.clip(0.0, *scores.bounds))
        scale = max(scores.min_scale, np.finfo(float).tiny)
        if not self.problem.family.is_survival and not self.problem.is_bernoulli:
            # The median of all rows is robust, and unlike that of `inliers` it is not trimmed.
            scale = max(scale, float(np.median(np.abs(residuals))) / _NORMAL_MAD)
        return _Ranking(inliers, residuals / scale, np.abs(magnitudes) / scale)

    def _find_better_events(self, ranking: _Ranking) -> IntArray:
        distances = (np.abs(ranking.residuals) + self.tie_breakers)[self.events]
        return self.events[select_smallest(distances, (len(self.events) + 1) // 2)]

    @cached_property
    def _robust_ranking(self) -> _Ranking:
        """Concentrate from the fit of all rows, then add all that an FDR test accepts.

        The ends open last. An outlier that entered there first would give large residuals to the
        valid rows beyond it.
        """
        count = int(np.ceil(_INITIAL_INLIER_FRACTION * self.size))

        def select_closest(ranking: _Ranking) -> BoolArray:
            is_close = ranking.magnitudes < _MAX_TRIMMED_SCORE
            is_close[self._find_better_events(ranking)] |= self.problem.is_bernoulli
            return is_close | mark_smallest(ranking.magnitudes, count)

        def select_accepted(ranking: _Ranking) -> BoolArray:
            return mark_accepted(ranking.magnitudes, _REJECTION_FDR)

        refit_closed = partial(self._compute_ranking, has_open_ends=False)
        ranking = refit_closed(np.ones(self.size, dtype=bool))
        assert ranking is not None, "the fit has rows with an x"
        for select_rows, refit, max_step_count in (
            (select_closest, refit_closed, _MAX_CONCENTRATION_STEPS),
            (select_accepted, refit_closed, _MAX_REWEIGHTING_STEPS),
            (select_accepted, self._compute_ranking, _MAX_REWEIGHTING_STEPS),
        ):
            ranking = concentrate_fit(ranking, select_rows, refit, max_step_count)
        return ranking

    def _get_ranking(self, indices: IntArray) -> _Ranking:
        """Return the ranking by the robust inliers and the sorted rows `indices`."""
        latest = self._latest_ranking or self._robust_ranking
        inliers = self._robust_ranking.inliers | create_mask(indices, self.size)
        if not np.array_equal(inliers, latest.inliers):
            latest = self._latest_ranking = self._compute_ranking(inliers) or latest
        return latest

    def _compute_distances(self, ranking: _Ranking) -> FloatArray:
        distances = np.abs(ranking.residuals) + self.tie_breakers
        if 2 * len(self.events) < self.size or self.problem.family.is_survival:
            distances[self._find_better_events(ranking)] *= _EVENT_PRIORITY
        return np.asarray(distances)

    def compute_robust_distances(
        self, central: BoolArray, candidate_count: int, rng: np.random.Generator
    ) -> FloatArray:
        return self._compute_distances(self._robust_ranking)[self.sorted_indices]

    def rank_rows(
        self, indices: IntArray, subproblem: StepProblem, selection: StepSelection
    ) -> tuple[FloatArray, FloatArray]:
        ranking = self._get_ranking(indices)
        return self._compute_distances(ranking), ranking.magnitudes

    def find_suspects(self) -> BoolArray:
        return ~self._robust_ranking.inliers[self.sorted_indices]

    def score_units(self, inside: BoolArray, warm_start: float | None) -> UnitScores | None:
        if (scores := self.scorer.score_rows(inside[self.order], has_open_ends=True)) is None:
            return None
        indices, bounds, trend_values = self.sorted_indices, scores.bounds, scores.trend_values
        return UnitScores(
            scores.observed[indices],
            scores.expected[indices],
            scores.residuals[indices],
            None if bounds is None else (bounds[0][indices], bounds[1][indices]),
            scores.min_scale,
            None if trend_values is None else trend_values[indices],
        )

    def compute_residuals(self, subset: IntArray, warm_start: float | None) -> FloatArray:
        return self._get_ranking(self.find_sorted_rows(subset)).residuals[self.sorted_indices]
