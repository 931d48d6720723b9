"""The base of the adapters for repeated measures: fits of subsets, and a robust reference fit."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from steadfit.arrays import BoolArray, FloatArray
from steadfit.models.lme.repeated_fit import RepeatedFit
from steadfit.models.lme.residual_covariance import compute_variances, find_variance_indices
from steadfit.search.adapters.base import EffectsAdapter
from steadfit.search.adapters.capabilities import (
    ImpactRow,
    SupportsImpactRows,
    SupportsLeverage,
    SupportsResiduals,
)
from steadfit.search.adapters.lme.base import compute_sd_impact_rows
from steadfit.search.engine.model import Step
from steadfit.search.engine.start import find_central_rows
from steadfit.solvers.concentration import compute_half_size
from steadfit.solvers.repeated import prediction
from steadfit.solvers.repeated.likelihood import Evaluation
from steadfit.solvers.repeated.problem import BlockProblem, Patterns
from steadfit.solvers.repeated.solve import (
    compute_coefficients,
    minimize_deviance,
    solve_block_model,
)
from steadfit.solvers.robust import MAD_TO_SD, compute_median_magnitude, compute_robust_residuals
from steadfit.solvers.status import Status

# In SDs: a row with a larger conditional residual is not used to predict its subject's other rows.
INLIER_LIMIT = 3.0
# The limits of successive reference fits. The first ones are strict, to exclude a cluster.
_REFERENCE_LIMITS = (2.5, 2.5, 2.75, INLIER_LIMIT)
# On the squared distance to the optimum, in standard errors, before the final Newton step.
_STEP_TOLERANCE = 1e-3
_MAX_STEP_ITERATION_COUNT = 30
_DEFAULT_CANDIDATE_COUNT = 1000
_MIN_ROW_COUNT_FOR_MEDIAN = 10


class SubsetFit(NamedTuple):
    problem: BlockProblem
    patterns: Patterns
    evaluation: Evaluation


class Reference(NamedTuple):
    """A fit without the outlying rows. Its `problem` has units that they do not affect."""

    problem: BlockProblem
    evaluation: Evaluation
    is_inlier: BoolArray


class RepeatedAdapter(
    EffectsAdapter[RepeatedFit, FloatArray],
    SupportsResiduals[FloatArray],
    SupportsLeverage[FloatArray],
    SupportsImpactRows[RepeatedFit],
):
    """A warm start is the covariance parameters, in the units of the reference's problem."""

    statistic_names = ("scale", "llf", "aic", "bic")

    def __init__(self, fit: RepeatedFit) -> None:
        super().__init__(fit)
        repeat_rows = self.units.repeat_rows
        self.x, self.y = repeat_rows(fit.design.x), repeat_rows(fit.observed)
        self.random_effect_names = list(fit.variance_components().index)
        groups, visits = map(repeat_rows, find_variance_indices(fit.repeated_term))
        # A cell is the rows that share a residual variance.
        self.cell_indices, self.cells = np.unique(
            np.column_stack([groups, visits]), axis=0, return_inverse=True
        )
        self._robust_options = _DEFAULT_CANDIDATE_COUNT, np.random.default_rng(0)

    @property
    def has_robust_errors(self) -> bool:
        return self.fit.options.adjusts_covariance

    def configure_reference(self, candidate_count: int, rng: np.random.Generator) -> None:
        """Set the options of the robust fit, which take effect when `reference` is first used."""
        self._robust_options = candidate_count, rng

    def _standardize_robustly(self, residuals: FloatArray) -> FloatArray:
        """Divide `residuals` by the median magnitude in their cell, as an SD."""
        pooled = compute_median_magnitude(residuals) or float(np.abs(residuals).mean())
        scales = np.full(len(self.cell_indices), pooled or 1.0)
        for cell in np.flatnonzero(np.bincount(self.cells) >= _MIN_ROW_COUNT_FOR_MEDIAN):
            scales[cell] = compute_median_magnitude(residuals[self.cells == cell]) or scales[cell]
        return np.asarray(np.abs(residuals) / (MAD_TO_SD * scales[self.cells]))

    @cached_property
    def marginal_distances(self) -> FloatArray:
        """The absolute residuals of a trimmed linear fit, in robust SDs of their cells."""
        is_central = find_central_rows(self.x, compute_half_size(*self.x.shape))
        residuals = compute_robust_residuals(self.x, self.y, is_central, *self._robust_options)
        return self._standardize_robustly(residuals * self.fit.problem.root_weights)

    @cached_property
    def reference(self) -> Reference:
        """Start from a trimmed linear fit, then alternate fits and the removal of outlying rows."""
        fit, distances = self.fit, self.marginal_distances
        conditioning_weights = (INLIER_LIMIT / np.maximum(distances, INLIER_LIMIT)) ** 4
        problem = fit.arrays.build_problem(fit.design, fit.options.reml, conditioning_weights)
        reference = Reference(fit.problem, fit.evaluation, np.ones(len(self.y), dtype=bool))
        is_inlier = distances <= INLIER_LIMIT
        for limit in _REFERENCE_LIMITS:
            patterns, solution = problem.find_patterns(is_inlier), None
            if reference.problem is problem:
                starts = [reference.evaluation.parameters]
                solution = minimize_deviance(problem, patterns, starts, _STEP_TOLERANCE)
            solution = solution or solve_block_model(problem, patterns)
            if solution is None or not solution.status.has_estimates:
                break
            evaluation = solution.evaluation
            errors, sd = prediction.compute_deletion_errors(
                problem, patterns, evaluation, is_inlier
            )
            # Outliers that are still fitted inflate the SDs, but not the median.
            scale = MAD_TO_SD * compute_median_magnitude(np.nan_to_num(errors / sd))
            is_inlier = prediction.select_consistent_rows(
                problem, evaluation, limit * min(scale or 1.0, 1.0)
            )
            reference = Reference(problem, evaluation, is_inlier)
        return reference

    def solve_rows(self, inside: BoolArray, warm_start: FloatArray | None) -> SubsetFit | Status:
        """Fit the rows `inside`. All rows give the fit itself."""
        fit, reference = self.fit, self.reference
        patterns = reference.problem.find_patterns(inside)
        if inside.all():
            return SubsetFit(fit.problem, fit.problem.find_patterns(), fit.evaluation)
        starts = [reference.evaluation.parameters]
        starts = starts if warm_start is None else [warm_start, *starts]
        limits = _STEP_TOLERANCE, _MAX_STEP_ITERATION_COUNT
        problem = reference.problem
        solution = minimize_deviance(problem, patterns, starts, *limits)
        if solution and not solution.status.has_estimates and (inside > reference.is_inlier).any():
            # With gross outliers inside, the fit of all rows is the nearer start.
            problem, patterns = fit.problem, fit.problem.find_patterns(inside)
            solution = minimize_deviance(problem, patterns, [fit.evaluation.parameters], *limits)
        if solution is None:
            return Status.SINGULAR
        if not solution.status.has_estimates:
            return Status.FAILED
        return SubsetFit(problem, patterns, solution.evaluation)

    def create_step(self, result: SubsetFit | Status, inside: BoolArray) -> Step[FloatArray]:
        """Return the step of a fit of the rows `inside`, without distances."""
        if isinstance(result, Status):
            return Step(result, deletion_residuals=math.nan)
        problem, patterns, evaluation = result
        coefficients, root = compute_coefficients(problem, evaluation)
        variances = compute_variances(self.fit.repeated_term, problem, evaluation.parameters)
        variances = variances[tuple(self.cell_indices.T)]
        roots = prediction.compute_term_roots(problem, evaluation.parameters)
        factor, llf = np.linalg.inv(root), -evaluation.deviance / 2
        scale = float(variances[self.cells[inside]].mean())
        return Step(
            Status.CONVERGED,
            coefficients=coefficients,
            standard_errors=np.linalg.norm(root, axis=1),
            information=factor.T @ factor,
            statistics=(scale, llf, *self.fit.compute_criteria(llf, patterns.row_count)),
            random_sd=np.sqrt(np.concatenate([*((r * r).sum(axis=1) for r in roots), variances])),
            deletion_residuals=math.nan,
            warm_start=evaluation.parameters if problem is self.reference.problem else None,
        )

    def count_degrees_of_freedom(self, inside: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Return, by row, the df of its cell's variance, and the part left by its correlations.

        With an unstructured covariance, a visit is in effect regressed on all the others.
        """
        cell_count, problem = len(self.cell_indices), self.fit.problem
        counts = np.bincount(self.cells[inside], minlength=cell_count)
        df = np.maximum(counts * (1 - self.x.shape[1] / counts.sum()), 1.0)
        regressor_count = 2 * (problem.parameter_count - cell_count) / cell_count
        return df[self.cells], np.maximum(df - regressor_count, 1.0)[self.cells]

    def compute_row_leverage(
        self, inside: BoolArray, warm_start: FloatArray | None
    ) -> FloatArray | None:
        """Return the diagonal of X(X'V⁻¹X)⁻¹X'V⁻¹ for every row."""
        if isinstance(result := self.solve_rows(inside, warm_start), Status):
            return None
        return prediction.compute_leverage(result.problem, result.evaluation)

    def compute_impact_rows(self, clean_fit: RepeatedFit) -> Mapping[str, ImpactRow]:
        return compute_sd_impact_rows(self.fit, clean_fit)
