"""A mixed model's search by row: each row is predicted from the other rows of its groups."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.models.lme.fit import MixedFit
from steadfit.search.adapters.lme.base import MixedAdapter, find_argmin_by_level
from steadfit.search.adapters.lme.groups import MixedGroupAdapter
from steadfit.search.detection.envelopes import compute_trimmed_variance
from steadfit.search.detection.scores import (
    UnitScores,
    build_continuous_scores,
    compute_deletion_factors,
)
from steadfit.search.engine.model import Step
from steadfit.solvers.concentration import concentrate_fit
from steadfit.solvers.linalg.qr import compute_r_factor
from steadfit.solvers.mixed.solve import MixedSolution, MixedWarmStart
from steadfit.solvers.robust import (
    INLIER_CUTOFF,
    MAD_TO_SD,
    compute_median_magnitude,
    compute_robust_residuals,
)
from steadfit.solvers.status import Status

_MAX_GROUP_OFFSET = 4 * MAD_TO_SD  # In median absolute deviations among the groups.
_ALTERNATION_COUNT = 2
_REWEIGHTING_COUNT = 4
_MIN_ROWS_FOR_GROUP_MEDIAN = 4
_MAX_INTERPOLATED_SHARE = 0.8  # An exact fit of more of the rows than this is taken as real.
_MIN_DISTINCT_DF_SHARE = 1 / 3  # Of the residual df of the distinct rows, for a reference fit.
_HIGH_LEVERAGE_PENALTY = 1e100  # Finite, so that a group without central rows still has a minimum.


class _ReweightedFit(NamedTuple):
    solution: MixedSolution | None
    distances: FloatArray


class MixedRowAdapter(MixedAdapter):
    view_path = "search.models.lme:MixedRowSearchView"

    def __init__(self, fit: MixedFit) -> None:
        super().__init__(fit)
        self.design_matrix = self.x
        groupings = fit.groupings.values()
        innermost = [
            grouping
            for grouping in groupings
            if not any(
                other.level_count > grouping.level_count and other.is_nested_in(grouping)
                for other in groupings
            )
        ]
        self.innermost_levels = [self.units.repeat_rows(grouping.levels) for grouping in innermost]
        self.random_effect_count = 0
        for grouping, levels in zip(innermost, self.innermost_levels, strict=True):
            terms = [term for term in fit.terms if term.grouping.name == grouping.name]
            effects_per_level = sum(term.design.rank for term in terms)
            self.random_effect_count += int(
                np.minimum(np.bincount(levels), effects_per_level).sum()
            )

    @classmethod
    def list_factories(cls, fit: MixedFit) -> Mapping[str, Callable[[MixedFit], MixedAdapter]]:
        """The unit "group" is the first grouping of the fit. Any grouping can also be named."""
        by_name = {
            name: partial(MixedGroupAdapter, grouping=grouping)
            for name, grouping in fit.groupings.items()
        }
        # A column may itself be called "row" or "group".
        others = {name: factory for name, factory in by_name.items() if name.lower() != "row"}
        return {"row": cls, "group": next(iter(by_name.values())), **others}

    @property
    def rank(self) -> int:
        """The random effects take degrees of freedom from the rows much as coefficients do."""
        fixed_count = len(self.coefficient_names)
        return max(min(fixed_count + self.random_effect_count, self.size - 1), fixed_count)

    @cached_property
    def _central(self) -> BoolArray:
        return self.find_central_units()

    @cached_property
    def _rounding_sd(self) -> float:
        return 1e-12 * compute_median_magnitude(self.y * np.sqrt(self.weights)) or 1e-300

    def fit_subset(
        self, subset: IntArray, warm_start: MixedWarmStart | None
    ) -> Step[MixedWarmStart]:
        solution = self.solve_rows(subset, warm_start)
        if isinstance(solution, Status):
            return Step(solution)
        subset_weights = np.zeros(self.size)
        subset_weights[subset] = self.weights[subset]
        errors = self._compute_prediction_errors(solution, subset_weights)
        step = self.create_step(solution, len(subset), self._prioritize_groups(errors, solution))
        # Ties can give small groups an exact fit early, which says nothing of the other rows.
        if solution.status.has_estimates or self.size - len(subset) < (self.size - self.rank) / 4:
            step.deletion_residuals = errors / max(math.sqrt(solution.scale), self._rounding_sd)
        return step

    def _compute_prediction_errors(
        self, solution: MixedSolution, subset_weights: FloatArray
    ) -> FloatArray:
        """Return each row's absolute leave-one-out error, scaled to the residual variance."""
        one_minus_leverage = np.maximum(1 - subset_weights * solution.prediction_variance, 1e-12)
        variances = one_minus_leverage * (
            one_minus_leverage / self.weights + solution.prediction_variance
        )
        return np.asarray(np.abs(solution.residuals) / np.sqrt(variances))

    def _prioritize_groups(self, errors: FloatArray, solution: MixedSolution) -> FloatArray:
        """Rank first the best row of each innermost group, unless it is far from all groups."""
        distances = errors.copy()
        penalized = np.where(self._central, errors, errors + _HIGH_LEVERAGE_PENALTY)
        for levels in self.innermost_levels:
            rows = find_argmin_by_level(levels, penalized)
            offsets = self.y[rows] - self.x[rows] @ solution.coefficients
            offsets = np.abs(offsets - _compute_upper_median(offsets))
            distances[rows[offsets <= _MAX_GROUP_OFFSET * _compute_upper_median(offsets)]] = 0.0
        return distances

    def compute_robust_distances(
        self, central: BoolArray, candidate_count: int, rng: np.random.Generator
    ) -> FloatArray:
        """Alternate a trimmed fit of the fixed effects with mixed fits of its inliers."""

        def select_inliers(fit: _ReweightedFit) -> BoolArray:
            # With smooth weights, a cluster would attract the fit a little more in each iteration.
            limit = INLIER_CUTOFF * np.median(fit.distances[central])
            return np.asarray(central & (fit.distances <= limit))

        def refit(inliers: BoolArray, previous: _ReweightedFit) -> _ReweightedFit | None:
            warm_start = None if previous.solution is None else previous.solution.warm_start
            solution = self.solve_rows(np.flatnonzero(inliers), warm_start)
            if isinstance(solution, Status) or not solution.status.has_estimates:
                return None
            errors = self._compute_prediction_errors(solution, self.weights * inliers)
            return _ReweightedFit(solution, errors)

        (x, y), solution = self._centre_within_groups(), None
        for _ in range(_ALTERNATION_COUNT):
            residuals = compute_robust_residuals(x, y, central, candidate_count, rng)
            solution, distances = concentrate_fit(
                _ReweightedFit(solution, np.abs(residuals) * np.sqrt(self.weights)),
                select_inliers,
                refit,
                _REWEIGHTING_COUNT,
                has_converged=lambda *subsets: False,  # A refit of the same rows refines the last.
            )
            if solution is not None:
                x, y = self.x, solution.residuals + self.x @ solution.coefficients
        for levels in self.innermost_levels:
            penalized = np.where(central, distances, distances + _HIGH_LEVERAGE_PENALTY)
            distances[find_argmin_by_level(levels, penalized)] = 0.0
        return distances

    def _centre_within_groups(self) -> tuple[FloatArray, FloatArray]:
        """Return x and y minus their group medians, whose spread would mask a cluster."""
        levels = max(self.innermost_levels, key=np.max)
        if np.quantile(np.bincount(levels)[levels], 0.25) < _MIN_ROWS_FOR_GROUP_MEDIAN:
            return self.x, self.y
        columns = np.column_stack([self.x, self.y])
        columns -= pd.DataFrame(columns).groupby(levels).transform("median").to_numpy()
        x = np.column_stack([np.ones(self.size), columns[:, :-1]])
        return x[:, ~compute_r_factor(x, self.scaling_weights).aliased], columns[:, -1]

    @cached_property
    def _repeat_codes(self) -> IntArray:
        """For each unit, a code that it shares with the identical units of its group."""
        table = pd.DataFrame(np.column_stack([self.y, self.x, *self.innermost_levels]))
        return np.asarray(table.groupby(list(table), sort=False).ngroup())

    def _interpolates_repeats(self, inside: BoolArray) -> bool:
        """Whether `inside` is little more than the repeats of one row in each group."""
        if inside.mean() > _MAX_INTERPOLATED_SHARE:
            return False
        if len(counts := np.bincount(self._repeat_codes, inside)) == self.size:
            return False
        df, full_df = np.count_nonzero(counts) - self.rank, len(counts) - self.rank
        return bool(df < _MIN_DISTINCT_DF_SHARE * full_df)

    def score_units(
        self, inside: BoolArray, warm_start: MixedWarmStart | None
    ) -> UnitScores | None:
        # The random effects fit such a subset exactly, which is no evidence against other rows.
        if self._interpolates_repeats(inside):
            return None
        if isinstance(solution := self.solve_rows(np.flatnonzero(inside), warm_start), Status):
            return None
        leverage = self.weights * solution.prediction_variance
        # All repeats of a row are deleted together, or each would be predicted by the others.
        joint_leverage = np.bincount(self._repeat_codes, leverage * inside)[self._repeat_codes]
        factors = compute_deletion_factors(np.where(inside, joint_leverage, leverage), inside)
        factors *= np.sqrt(self.weights / np.where(inside, 1 - joint_leverage + leverage, 1.0))
        expected, min_scale = self.y - solution.residuals, self._rounding_sd
        return build_continuous_scores(self.y, expected, factors, self.resolution, min_scale)

    def find_ambiguous_rows(self, flagged: BoolArray) -> IntArray:
        """Return the flagged rows of which an innermost group has exactly one unflagged row."""
        is_ambiguous = np.zeros(self.size, dtype=bool)
        for levels in self.innermost_levels:
            is_ambiguous |= flagged & (np.bincount(levels, ~flagged)[levels] == 1)
        return np.flatnonzero(is_ambiguous)

    def compute_trimming_factors(self, sizes: IntArray) -> FloatArray:
        """Rows are trimmed within their groups, which does not bias the between-group variance."""
        bias = 1 - compute_trimmed_variance(sizes, self.size)
        return 1 - np.outer(bias, self.compute_residual_variance_fractions())

    def compute_residuals(
        self, subset: IntArray, warm_start: MixedWarmStart | None
    ) -> FloatArray | None:
        """Return the conditional residuals, divided by the full fit's residual SD."""
        if isinstance(solution := self.solve_rows(subset, warm_start), Status):
            return None
        return np.asarray(solution.residuals * np.sqrt(self.weights) / (self.fit.sigma or 1.0))

    def compute_leverage(
        self, subset: IntArray, warm_start: MixedWarmStart | None
    ) -> FloatArray | None:
        """Return the leverage on the fixed effects: the diagonal of X(X'V⁻¹X)⁻¹X'V⁻¹."""
        if isinstance(solution := self.solve_rows(subset, warm_start), Status):
            return None
        return np.asarray((self.weights * solution.marginal_leverage)[subset])


def _compute_upper_median(values: FloatArray) -> float:
    """Return the upper median, at a tenth of the cost of `np.median`, or 0 if there is no value."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2]) if len(values) else 0.0
