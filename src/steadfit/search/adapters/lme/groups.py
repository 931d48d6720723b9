"""A mixed model's search by whole groups, ranked by their Mahalanobis distance.

The distance has two independent components: the group's own effects (its level and slopes), and
the scatter of its rows about them. In their sum, the many degrees of freedom of the scatter would
mask a shift. Each therefore has its own F test, and the smaller p-value ranks the group.
"""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import block_diag

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.design.random_terms import Grouping
from steadfit.errors import SteadfitError
from steadfit.models.lme.fit import MixedFit
from steadfit.search.adapters.capabilities import SupportsFlagReasons
from steadfit.search.adapters.lme.base import MixedAdapter, find_argmin_by_level
from steadfit.search.detection.envelopes import compute_trimmed_variance
from steadfit.search.detection.scatter import compute_scatter_factors
from steadfit.search.detection.scores import UnitScores
from steadfit.search.engine.concentration import concentrate_distances
from steadfit.search.engine.model import Step
from steadfit.search.engine.subsets import create_mask
from steadfit.solvers.linalg.qr import compute_r_factor
from steadfit.solvers.mixed.group_distances import decompose_group_distances
from steadfit.solvers.mixed.problem import RandomTermArrays
from steadfit.solvers.mixed.solve import (
    MixedSolution,
    MixedWarmStart,
    compute_random_covariances,
    compute_random_effects,
)
from steadfit.solvers.robust import compute_robust_residuals
from steadfit.solvers.status import Status

_MAX_CONCENTRATION_STEPS = 4
# With fewer groups in the subset, estimation error may reorder the nearest groups outside it.
_MIN_STABLE_GROUP_COUNT = 60
_MAX_DELETION_TEST_COUNT = 60  # Each deletion test refactorizes the model.
_MIN_P_VALUE = 1e-100
_SATURATED_SCORE = 21  # Just below the normal score of `_MIN_P_VALUE`.


class MixedGroupAdapter(MixedAdapter, SupportsFlagReasons[MixedWarmStart]):
    view_path = "search.models.lme:MixedGroupSearchView"

    def __init__(self, fit: MixedFit, grouping: Grouping) -> None:
        super().__init__(fit)
        self.grouping = grouping
        self.units = self.units.group_by(grouping.levels, grouping.labels)
        assert self.units.group_indices is not None
        self.groups = self.units.group_indices
        self.row_counts = np.bincount(self.groups)
        group_rows = find_argmin_by_level(self.groups, np.zeros(len(self.groups)))
        # Indices of the terms of the group itself, those nested in it, and those across groups.
        self.own_terms: list[int] = []
        self.nested_terms: list[int] = []
        self.shared_terms: list[int] = []
        self.parent_levels: list[IntArray] = []  # By group, for each term that contains the groups.
        for index, term in enumerate(fit.terms):
            contains_groups = grouping.is_nested_in(term.grouping)
            if term.grouping.is_nested_in(grouping):
                (self.own_terms if contains_groups else self.nested_terms).append(index)
                continue
            self.shared_terms.append(index)
            if contains_groups:
                self.parent_levels.append(self.terms[index].levels[group_rows])
        z = np.hstack([self.terms[index].z for index in self.own_terms])
        if (factor := compute_r_factor(z, self.scaling_weights)).aliased.any():
            raise SteadfitError(
                f"The random terms of {grouping.name} repeat an effect. Write them as one term "
                "to search by group."
            )
        self.group_ranks = _compute_group_ranks(self.groups, z @ factor.invert())
        terms = [
            RandomTermArrays(self.groups, self.size, z),
            *(self.terms[i] for i in self.nested_terms),
        ]
        shared_terms = [self.terms[index] for index in self.shared_terms]
        self.within_problem = self.build_problem(self.x[:, :0], terms)
        self.joint_problem = self.build_problem(self.x, [*terms, *shared_terms])
        is_group_level = (self.x == self.x[group_rows][self.groups]).all(axis=0)
        self.design_matrix = self.x[group_rows][:, is_group_level]
        parent_counts = [len(np.unique(levels)) for levels in self.parent_levels]
        self._rank = max([int(is_group_level.sum()), *parent_counts]) + int(z.shape[1]) - 1

    @property
    def rank(self) -> int:
        """The degrees of freedom of the groups' means and of the covariance of their effects."""
        return self._rank

    def _solve_subset(
        self, subset: IntArray, warm_start: MixedWarmStart | None
    ) -> MixedSolution | Status:
        return self.solve_rows(create_mask(subset, self.size)[self.groups].nonzero()[0], warm_start)

    def fit_subset(
        self, subset: IntArray, warm_start: MixedWarmStart | None
    ) -> Step[MixedWarmStart]:
        solution = self._solve_subset(subset, warm_start)
        if isinstance(solution, Status):
            return Step(solution)
        size, row_count = len(subset), int(self.row_counts[subset].sum())
        if not solution.status.has_estimates or size <= self.rank:
            return self.create_step(solution, row_count, None)
        components, fraction = self._compute_distance_components(solution), size / self.size
        distances = -special.ndtri(self._test_components(components, subset, fraction)[0] / 2)
        # Where the p-value is clipped, the Mahalanobis distance preserves the order.
        distances += np.log1p(components.sum(axis=0)) * (distances > _SATURATED_SCORE)
        step = self.create_step(solution, row_count, distances)
        outside = np.flatnonzero(~create_mask(subset, self.size))
        test_count = 3 if size < _MIN_STABLE_GROUP_COUNT else 1
        if len(nearest := outside[np.argsort(distances[outside])[:test_count]]):
            p_value = np.fmax.reduce(self._test_deleted_groups(solution, subset, nearest, fraction))
            # Convert to the deletion residual with that p-value, so that the usual envelopes apply.
            t_value = -special.stdtrit(size - self.rank, p_value / 2)
            trimmed_sd = math.sqrt(compute_trimmed_variance(np.array([size]), self.size)[0])
            step.deletion_residuals = float(t_value / trimmed_sd)
        self._prioritize_parent_levels(distances)
        return step

    def _prioritize_parent_levels(self, distances: FloatArray) -> None:
        """Set to zero, in place, the distance of the best group in each level of a parent term."""
        for levels in self.parent_levels:
            distances[find_argmin_by_level(levels, distances)] = 0.0

    def _compute_relative_covariances(self, solution: MixedSolution) -> list[FloatArray]:
        """Return the covariances of the terms of `joint_problem`, over the residual variance."""
        blocks = [
            block / solution.scale for block in compute_random_covariances(self.problem, solution)
        ]
        own_blocks = [blocks[index] for index in self.own_terms]
        merged = own_blocks[0] if len(own_blocks) == 1 else block_diag(*own_blocks)
        return [merged, *(blocks[index] for index in (*self.nested_terms, *self.shared_terms))]

    def _compute_marginal_residuals(self, solution: MixedSolution) -> FloatArray:
        """Return each row's residual without the predicted effects of its own group."""
        residuals, effects = (
            solution.residuals.copy(),
            compute_random_effects(self.problem, solution),
        )
        for index in (*self.own_terms, *self.nested_terms):
            term = self.terms[index]
            residuals += np.einsum("ij,ij->i", term.z, effects[index][term.levels])
        return residuals

    def _compute_distance_components(self, solution: MixedSolution) -> FloatArray:
        """Return both components of every group's squared distance, ignoring estimation error."""
        residuals, rows = self._compute_marginal_residuals(solution), np.arange(len(self.y))
        covariances = self._compute_relative_covariances(solution)[: 1 + len(self.nested_terms)]
        problem = replace(self.within_problem, y=residuals)
        components = decompose_group_distances(
            problem, rows, covariances, residuals, self.group_ranks
        )
        return np.array(components) / solution.scale

    def _compute_scatter_factors(self, solution: MixedSolution, inside: BoolArray) -> FloatArray:
        """Return the factors that correct each group's scatter for heavy-tailed row errors."""
        root_weights = np.sqrt(self.weights)
        z = np.hstack([self.terms[index].z for index in self.own_terms]) * root_weights[:, None]
        residuals = self._compute_marginal_residuals(solution) * root_weights
        return compute_scatter_factors(residuals, z, self.groups, inside)

    def _test_deleted_groups(
        self,
        solution: MixedSolution,
        subset: IntArray,
        tested: IntArray,
        fraction: float,
        scatter_factors: FloatArray | float = 1.0,
    ) -> FloatArray:
        """Return the p-values of the `tested` groups outside, allowing for estimation error."""
        inside = create_mask(subset, self.size)[self.groups]
        covariances = self._compute_relative_covariances(solution)
        problem = replace(self.joint_problem, y=self.y - self.x @ solution.coefficients)
        components = np.zeros((2, self.size))
        for group in tested:
            rows = (inside | (self.groups == group)).nonzero()[0]
            pair = decompose_group_distances(
                problem, rows, covariances, solution.residuals, self.group_ranks
            )
            components[:, group] = pair[0][group], pair[1][group]
        components[1] *= scatter_factors
        scaled_components = components[:, tested] / solution.scale
        return self._test_components(scaled_components, subset, fraction, tested)[0]

    def _test_components(
        self,
        components: FloatArray,
        subset: IntArray,
        fraction: float,
        tested: IntArray | slice = slice(None),
    ) -> tuple[FloatArray, BoolArray]:
        """Return each group's p-value, and whether its effects are more extreme than its scatter.

        `subset` is assumed to be the best `fraction` of clean groups, which biases its variances.
        """
        scatter_df, between_df = self.row_counts - self.group_ranks, len(subset) - self.rank
        numerator_df = np.array([self.group_ranks[tested], scatter_df[tested]])
        test_counts = np.maximum(np.count_nonzero(numerator_df, axis=0), 1)
        within_df = max(scatter_df[subset].sum() - len(self.coefficient_names), 1)
        f_values = components / np.maximum(numerator_df, 1)
        # Convert Hotelling's T² to an F statistic.
        f_values[0] *= between_df / (between_df + np.maximum(numerator_df[0] - 1, 0))
        root_fraction = math.sqrt(fraction)
        f_values[0] *= compute_trimmed_chi_square_mean(
            self.group_ranks[subset].mean(), root_fraction
        )
        f_values[1] *= compute_trimmed_chi_square_mean(
            max(scatter_df[subset].mean(), 1), root_fraction
        )
        p_values = special.fdtrc(numerator_df, [[between_df], [within_df]], f_values)
        p_values = np.where(numerator_df > 0, p_values, 1.0)
        sidak_p_values = -np.expm1(test_counts * np.log1p(-p_values.min(axis=0)))
        return np.maximum(sidak_p_values, _MIN_P_VALUE), p_values[0] <= p_values[1]

    def compute_robust_distances(
        self, central: BoolArray, candidate_count: int, rng: np.random.Generator
    ) -> FloatArray:
        """Rank by the residuals of a trimmed linear fit, then apply concentration steps."""
        residuals = compute_robust_residuals(
            self.x, self.y, central[self.groups], candidate_count, rng
        )
        for index in self.shared_terms:
            medians = pd.Series(residuals).groupby(self.terms[index].levels).transform("median")
            residuals = residuals - medians.to_numpy()
        distances = np.sqrt(np.bincount(self.groups, residuals**2) / self.row_counts)
        self._prioritize_parent_levels(distances)
        return concentrate_distances(
            self,
            distances,
            central,
            self.half_size,
            _MAX_CONCENTRATION_STEPS,
            use_warm_starts=False,
        )

    def score_units(
        self, inside: BoolArray, warm_start: MixedWarmStart | None
    ) -> UnitScores | None:
        """Score each group by the t statistic with its p-value, signed by its mean residual."""
        subset, outside = np.flatnonzero(inside), np.flatnonzero(~inside)
        solution = self._solve_subset(subset, warm_start)
        if isinstance(solution, Status) or not solution.status.has_estimates:
            return None
        if (df := len(subset) - self.rank) < 1:
            return None
        components = self._compute_distance_components(solution)
        components[1] *= (scatter_factors := self._compute_scatter_factors(solution, inside))
        p_values = self._test_components(components, subset, 1.0)[0]
        magnitudes = -special.ndtri(p_values / 2)  # A group inside has influenced the variances.
        nearest = outside[np.argsort(-p_values[outside])[:_MAX_DELETION_TEST_COUNT]]
        p_values[nearest] = self._test_deleted_groups(
            solution, subset, nearest, 1.0, scatter_factors
        )
        magnitudes[outside] = -special.stdtrit(df, p_values[outside] / 2)
        observed = self._compute_group_means(self.y)
        expected = self._compute_group_means(self.x @ solution.coefficients)
        residuals = np.where(observed < expected, -magnitudes, magnitudes)
        return UnitScores(observed, expected, residuals, min_scale=1.0)

    def explain_flags(self, flagged: BoolArray, warm_start: MixedWarmStart | None) -> list[str]:
        subset = np.flatnonzero(~flagged)
        solution = self._solve_subset(subset, warm_start)
        if isinstance(solution, Status) or not solution.status.has_estimates:
            return ["level"] * int(flagged.sum())
        components = self._compute_distance_components(solution)
        components[1] *= self._compute_scatter_factors(solution, ~flagged)
        is_shifted = self._test_components(components, subset, 1.0)[1]
        return ["level" if value else "scatter" for value in is_shifted[flagged]]

    def compute_trimming_factors(self, sizes: IntArray) -> FloatArray:
        """Both components share the trimming, but the between-group variance shrinks most."""
        between = compute_trimmed_chi_square_mean(
            self.group_ranks.mean(), np.sqrt(sizes / self.size)
        )
        return 1 - np.outer(1 - between, 1 - self.compute_residual_variance_fractions())

    def compute_residuals(
        self, subset: IntArray, warm_start: MixedWarmStart | None
    ) -> FloatArray | None:
        """Return each group's mean residual, over their root mean square in the full fit."""
        solution = self._solve_subset(subset, warm_start)
        if isinstance(solution, Status):
            return None
        full_residuals = self.fit.observed - self.fit.design.matrix.dot(self.fit.estimates.values)
        full_means = self._compute_group_means(self.units.repeat_rows(full_residuals))
        scale = math.sqrt(np.mean(full_means**2)) or 1.0
        return self._compute_group_means(self.y - self.x @ solution.coefficients) / scale

    def compute_leverage(
        self, subset: IntArray, warm_start: MixedWarmStart | None
    ) -> FloatArray | None:
        """Return the sum of the marginal leverage over each group's rows."""
        solution = self._solve_subset(subset, warm_start)
        if isinstance(solution, Status):
            return None
        sums = np.bincount(self.groups, self.weights * solution.marginal_leverage)
        return np.asarray(sums[subset])

    def _compute_group_means(self, values: FloatArray) -> FloatArray:
        sums = np.bincount(self.groups, self.weights * values)
        return np.asarray(sums / np.bincount(self.groups, self.weights))


def compute_trimmed_chi_square_mean(df: float, fraction: FloatArray | float) -> FloatArray:
    """Return the mean of the lowest `fraction` of a chi-squared distribution, over its mean."""
    quantile = special.gammaincinv(df / 2, fraction)
    return np.asarray(special.gammainc(df / 2 + 1, quantile) / fraction)


def _compute_group_ranks(groups: IntArray, z: FloatArray) -> IntArray:
    """Return the rank of the rows of `z` within each group."""
    products = [[np.bincount(groups, left * right) for left in z.T] for right in z.T]
    eigenvalues = np.linalg.eigvalsh(np.array(products).T)
    return np.asarray(np.count_nonzero(eigenvalues > 1e-9 * eigenvalues[:, -1:], axis=1))
