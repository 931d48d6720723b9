"""The base of a mixed model's adapters: fits of subsets of rows, and their step statistics."""

import math
from collections.abc import Mapping

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.models.lme.base import BaseMixedFit
from steadfit.models.lme.fit import MixedFit, build_checked_problem, build_solver_terms
from steadfit.search.adapters.base import EffectsAdapter
from steadfit.search.adapters.capabilities import (
    ImpactRow,
    SupportsImpactRows,
    SupportsLeverage,
    SupportsResiduals,
)
from steadfit.search.engine.model import Step
from steadfit.solvers.linalg.orthonormal import orthonormalize_columns
from steadfit.solvers.mixed.problem import MixedProblem, OrthonormalTerm, RandomTermArrays
from steadfit.solvers.mixed.solve import (
    MixedSolution,
    MixedWarmStart,
    compute_random_sd,
    solve_mixed_model,
)
from steadfit.solvers.robust import standardize_columns
from steadfit.solvers.status import Status

# A standardized row with a larger mean square is downweighted when the solver scales the columns.
_MAX_ROW_MEAN_SQUARE = 100.0


class MixedAdapter(
    EffectsAdapter[MixedFit, MixedWarmStart],
    SupportsResiduals[MixedWarmStart],
    SupportsLeverage[MixedWarmStart],
    SupportsImpactRows[MixedFit],
):
    statistic_names = ("scale", "llf", "aic", "bic")

    def __init__(self, fit: MixedFit) -> None:
        super().__init__(fit)
        repeat_rows = self.units.repeat_rows
        self.random_effect_names = list(fit.random_sd.index)
        self.x, self.y = repeat_rows(fit.design.x), repeat_rows(fit.observed)
        self.weights = repeat_rows(fit.sample.weights)
        self.terms = [
            RandomTermArrays(repeat_rows(levels), level_count, repeat_rows(z))
            for levels, level_count, z in build_solver_terms(fit.terms)
        ]
        columns = standardize_columns(np.hstack([self.x, *(term.z for term in self.terms)]))[0]
        mean_squares = np.mean(columns**2, axis=1)
        self.scaling_weights = _MAX_ROW_MEAN_SQUARE / np.maximum(mean_squares, _MAX_ROW_MEAN_SQUARE)
        self.problem = self.build_problem(self.x, self.terms)

    def build_problem(self, x: FloatArray, terms: list[RandomTermArrays]) -> MixedProblem:
        weights, freq = self.weights * self.scaling_weights, np.ones(len(self.y))
        random = [
            OrthonormalTerm(levels, size, orthonormalize_columns(z, weights / len(weights)))
            for levels, size, z in terms
        ]
        arrays = orthonormalize_columns(x, weights), self.y, random, self.weights, freq
        return build_checked_problem(*arrays, reml=self.fit.problem.reml)

    def solve_rows(
        self, rows: IntArray, warm_start: MixedWarmStart | None
    ) -> MixedSolution | Status:
        """Fit `rows`. The full sample ignores `warm_start`, to reach the same optimum as `fit`."""
        return solve_mixed_model(
            self.problem, rows, warm_start if len(rows) < len(self.y) else None
        )

    def create_step(
        self, solution: MixedSolution, row_count: int, distances: FloatArray | None
    ) -> Step[MixedWarmStart]:
        """Return the step of a fit of `row_count` rows, without its deletion residuals."""
        step: Step[MixedWarmStart] = Step(solution.status, distances, solution.coefficients)
        step.deletion_residuals = math.nan
        if solution.status.has_estimates:
            root, scale, llf = solution.root, solution.scale, solution.llf
            factor = np.linalg.inv(root)
            step.standard_errors = np.sqrt(scale * (root * root).sum(axis=1))
            step.information = factor.T @ factor / scale if len(root) else None
            step.statistics = (scale, llf, *self.fit.compute_criteria(llf, row_count))
            step.random_sd, step.warm_start = (
                compute_random_sd(self.problem, solution),
                solution.warm_start,
            )
        return step

    def compute_residual_variance_fractions(self) -> FloatArray:
        """Return the fraction of each coefficient's variance that is due to the residuals."""
        solution = self.solve_rows(np.arange(len(self.y)), None)
        if isinstance(solution, Status) or not solution.status.has_estimates:
            return np.ones(len(self.coefficient_names))
        return self.problem.compute_residual_fractions(solution.inverse)

    def compute_impact_rows(self, clean_fit: MixedFit) -> Mapping[str, ImpactRow]:
        return compute_sd_impact_rows(self.fit, clean_fit)

    @property
    def has_robust_errors(self) -> bool:
        return self.fit.options.adjusts_covariance


def compute_sd_impact_rows(fit: BaseMixedFit, clean_fit: BaseMixedFit) -> dict[str, ImpactRow]:
    """Compare the standard deviation of each variance component."""
    sds, clean_sds = (item.variance_components()["sd"] for item in (fit, clean_fit))
    return {f"sd({name})": ImpactRow(sd, clean_sds.get(name, math.nan)) for name, sd in sds.items()}


def find_argmin_by_level(levels: IntArray, distances: FloatArray) -> IntArray:
    """Return the index of the smallest distance within each non-empty level.

    >>> find_argmin_by_level(np.array([0, 0, 2, 2]), np.array([3.0, 1, 2, 5]))
    array([1, 2])
    """
    level_count = levels.max() + 1
    minima, indices = np.full(level_count, np.inf), np.full(level_count, -1)
    np.minimum.at(minima, levels, distances)
    minimizers = (distances == minima[levels]).nonzero()[0]
    indices[levels[minimizers]] = minimizers
    return indices[indices >= 0]
