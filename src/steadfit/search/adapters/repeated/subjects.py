"""The search by subject, ranked by the Mahalanobis distance of all of a subject's residuals.

The distance has two independent parts: a shift of every visit, and the scatter about that shift.
Each has an F test, and the smaller p-value ranks the subject.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.models.lme.repeated_fit import RepeatedFit
from steadfit.search.adapters.capabilities import SupportsFlagReasons
from steadfit.search.adapters.lme.groups import compute_trimmed_chi_square_mean
from steadfit.search.adapters.repeated.base import RepeatedAdapter, SubsetFit
from steadfit.search.detection.envelopes import compute_trimmed_variance
from steadfit.search.detection.scores import UnitScores
from steadfit.search.engine.concentration import concentrate_distances
from steadfit.search.engine.model import Step
from steadfit.search.engine.subsets import create_mask
from steadfit.solvers.repeated.prediction import decompose_block_distances
from steadfit.solvers.repeated.solve import compute_coefficients
from steadfit.solvers.status import Status

_MAX_CONCENTRATION_STEPS = 4
_MIN_P_VALUE = 1e-100  # Below this, the inverse of the t distribution is unreliable.


class SubjectTests(NamedTuple):
    p_values: FloatArray
    levels: FloatArray  # The shift of each subject, in its standard errors.
    is_shifted: BoolArray  # Whether the level is more extreme than the scatter.
    distances: FloatArray  # Normal scores, which keep their order where the p-value underflows.


class SubjectAdapter(RepeatedAdapter, SupportsFlagReasons[FloatArray]):
    view_path = "search.models.repeated:SubjectSearchView"

    def __init__(self, fit: RepeatedFit) -> None:
        super().__init__(fit)
        subjects = fit.repeated_term.subjects
        self.units = self.units.group_by(subjects.levels, subjects.labels)
        assert self.units.group_indices is not None
        self.subjects = self.units.group_indices
        first_rows = np.unique(self.subjects, return_index=True)[1]
        self.blocks = fit.problem.blocks[first_rows]  # With `freq`, the first copy of each.
        self.row_counts = np.bincount(fit.problem.blocks)[self.blocks]
        is_constant = (self.x == self.x[first_rows][self.subjects]).all(axis=0)
        self.design_matrix = self.x[first_rows][:, is_constant]
        self._rank = max(int(is_constant.sum()), 1)

    @property
    def rank(self) -> int:
        """The number of coefficients that are constant within every subject."""
        return self._rank

    def _test_subjects(self, result: SubsetFit, inside: BoolArray, share: float) -> SubjectTests:
        """Test each subject against the fit of `inside`: the best `share` of the clean ones."""
        problem, is_fitted = result.problem, inside[self.subjects]
        parts = decompose_block_distances(problem, result.evaluation, is_fitted)
        levels, scatter = (part[self.blocks] for part in parts)
        row_df = self.count_degrees_of_freedom(is_fitted)
        # The visit with the fewest subjects limits the precision of a subject's inverse covariance.
        df, conditional_df = np.full((2, self.size), np.inf)
        for minima, values in zip((df, conditional_df), row_df, strict=True):
            np.minimum.at(minima, self.subjects, values)
        # Hotelling's correction applies to a subject that did not shape the covariance.
        shrinkage = np.where(inside, 1.0, conditional_df / df)
        level_df = np.minimum(self._compute_means(row_df[0]), max(inside.sum() - self.rank, 1))
        level_df[inside] = 1e6
        scatter_df, root_share = np.maximum(self.row_counts - 1, 1), math.sqrt(share)
        level_ratios = levels**2 * compute_trimmed_chi_square_mean(1, root_share)
        scatter_ratios = scatter / scatter_df * shrinkage
        scatter_ratios *= compute_trimmed_chi_square_mean(scatter_df[inside].mean(), root_share)
        level_p = special.fdtrc(1, level_df, level_ratios)
        scatter_p = special.fdtrc(scatter_df, np.where(inside, 1e6, conditional_df), scatter_ratios)
        test_counts = np.minimum(self.row_counts, 2)
        p_values = -np.expm1(test_counts * np.log1p(-np.minimum(level_p, scatter_p)))
        distances = -special.ndtri(np.maximum(p_values, _MIN_P_VALUE) / 2)
        distances += np.log1p(levels**2 + scatter) * (p_values < _MIN_P_VALUE)
        is_shifted = (level_p < scatter_p) | ((level_p == scatter_p) & (levels**2 > scatter))
        return SubjectTests(np.maximum(p_values, _MIN_P_VALUE), levels, is_shifted, distances)

    def _fit_and_test(
        self, inside: BoolArray, warm_start: FloatArray | None
    ) -> tuple[SubsetFit, SubjectTests] | None:
        result = self.solve_rows(inside[self.subjects], warm_start)
        if isinstance(result, Status) or inside.sum() <= self.rank:
            return None
        return result, self._test_subjects(result, inside, 1.0)

    def fit_subset(self, subset: IntArray, warm_start: FloatArray | None) -> Step[FloatArray]:
        inside, size = create_mask(subset, self.size), len(subset)
        result = self.solve_rows(inside[self.subjects], warm_start)
        step = self.create_step(result, inside[self.subjects])
        if not isinstance(result, Status) and size > self.rank:
            tests = self._test_subjects(result, inside, size / self.size)
            # The deletion residual with the same p-value, so that the usual envelopes apply.
            spread = math.sqrt(compute_trimmed_variance(np.array([size]), self.size)[0])
            p_value = np.fmax.reduce(tests.p_values[~inside], initial=0.0)
            step.distances = tests.distances
            step.deletion_residuals = -special.stdtrit(size - self.rank, p_value / 2) / spread
        return step

    def compute_robust_distances(
        self, central: BoolArray, candidate_count: int, rng: np.random.Generator
    ) -> FloatArray:
        """Rank by the robust fit of the rows, then apply concentration steps."""
        self.configure_reference(candidate_count, rng)
        # The reference fit would not do: a shifted subject has small conditional residuals.
        distances = np.sqrt(self._compute_means(self.marginal_distances**2))
        return concentrate_distances(
            self, distances, central, self.half_size, _MAX_CONCENTRATION_STEPS
        )

    def _compute_means(self, values: FloatArray) -> FloatArray:
        return np.asarray(np.bincount(self.subjects, values) / np.bincount(self.subjects))

    def score_units(self, inside: BoolArray, warm_start: FloatArray | None) -> UnitScores | None:
        """Return a normal score inside, and a t statistic outside, with the sign of the level."""
        if (tested := self._fit_and_test(inside, None)) is None:
            return None
        result, tests = tested
        means = self.x @ compute_coefficients(result.problem, result.evaluation)[0]
        t_values = -special.stdtrit(inside.sum() - self.rank, tests.p_values / 2)
        residuals = np.copysign(np.where(inside, tests.distances, t_values), tests.levels)
        return UnitScores(
            self._compute_means(self.y), self._compute_means(means), residuals, None, 1.0
        )

    def explain_flags(self, flagged: BoolArray, warm_start: FloatArray | None) -> list[str]:
        tested = self._fit_and_test(~flagged, warm_start)
        is_shifted = flagged if tested is None else tested[1].is_shifted
        return ["level" if value else "scatter" for value in is_shifted[flagged]]

    def compute_trimming_factors(self, sizes: IntArray) -> FloatArray:
        """The tests of level and scatter share the trimming."""
        return compute_trimmed_chi_square_mean(1, np.sqrt(sizes / self.size))[:, None]

    def compute_residuals(
        self, subset: IntArray, warm_start: FloatArray | None
    ) -> FloatArray | None:
        """Return each subject's mean residual, over the SD of those of the full fit."""
        result = self.solve_rows(create_mask(subset, self.size)[self.subjects], warm_start)
        if isinstance(result, Status):
            return None
        coefficients = compute_coefficients(result.problem, result.evaluation)[0]
        means, full_means = (
            self._compute_means(self.y - self.x @ values)
            for values in (coefficients, self.fit.estimates.values)
        )
        return means / (math.sqrt(np.mean(full_means**2)) or 1.0)

    def compute_leverage(
        self, subset: IntArray, warm_start: FloatArray | None
    ) -> FloatArray | None:
        """Return the sum over each subject's rows."""
        inside = create_mask(subset, self.size)[self.subjects]
        leverage = self.compute_row_leverage(inside, warm_start)
        return (
            None if leverage is None else np.bincount(self.subjects, leverage)[subset].astype(float)
        )
