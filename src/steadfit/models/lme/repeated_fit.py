"""The result of `lme` with `repeated`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.declarations.models.lme import REPEATED_DECLARATION
from steadfit.design.matrix import Design
from steadfit.design.random_terms import RandomTerm
from steadfit.design.repeated_term import RepeatedTerm
from steadfit.errors import SteadfitError
from steadfit.models.lme import components, residual_covariance
from steadfit.models.lme.base import BaseMixedFit
from steadfit.models.lme.blocks import BlockArrays, arrange_subjects
from steadfit.models.lme.estimates import build_estimates
from steadfit.models.lme.identification import check_nonzero_effects
from steadfit.models.lme.options import MixedOptions
from steadfit.models.lme.prediction import build_residual_precision, build_residual_variances
from steadfit.models.lme.repeated_diagnosis import build_failure_error, build_singularity_notes
from steadfit.models.lme.residual_covariance import GroupCovariance
from steadfit.prediction.mixed import ResidualVariances
from steadfit.prediction.mixed_equations import RandomEquations
from steadfit.solvers.repeated import prediction
from steadfit.solvers.repeated.likelihood import Evaluation
from steadfit.solvers.repeated.problem import BlockProblem
from steadfit.solvers.repeated.solve import compute_coefficients, solve_block_model

# Least-squares residuals below this fraction of the response are rounding error.
_EXACT_FIT_TOLERANCE = 1e-13


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RepeatedFit(BaseMixedFit):
    """The result of `lme` with `repeated`. Fitted values include any predicted random effects."""

    declaration = REPEATED_DECLARATION

    repeated_term: RepeatedTerm
    group_covariances: list[GroupCovariance]
    arrays: BlockArrays
    problem: BlockProblem
    evaluation: Evaluation

    @property
    def repeated(self) -> str:
        """The residual covariance as it was written."""
        return self.repeated_term.formula.text

    @property
    def subject_count(self) -> int:
        """The number of subjects with a usable row, frequencies included."""
        return len(self.problem.data)

    @property
    def llf(self) -> float:
        """The maximised log-likelihood, restricted under REML."""
        return -self.evaluation.deviance / 2

    @property
    def scale(self) -> float:
        """The residual variance, averaged over the observations if it differs between them."""
        return self.estimates.scale

    @property
    def covariance_parameter_count(self) -> int:
        """The number of variances, covariances and correlations that were estimated."""
        return self.problem.parameter_count

    @cached_property
    def _covariances(self) -> list[FloatArray]:
        roots = prediction.compute_term_roots(self.problem, self.evaluation.parameters)
        return [root @ root.T for root in roots]

    @cached_property
    def _effects(self) -> list[FloatArray]:
        return prediction.predict_random_effects(self.problem, self.evaluation, self.arrays.terms)

    @property
    def residual_cov(self) -> pd.DataFrame:
        """The covariance of a subject's residuals, visit by visit. Groups are stacked."""
        term, covariances = self.repeated_term, self.group_covariances
        return residual_covariance.build_matrix_frame(term, covariances, is_correlation=False)

    @property
    def residual_corr(self) -> pd.DataFrame:
        """The correlations of a subject's residuals, visit by visit. Groups are stacked."""
        term, covariances = self.repeated_term, self.group_covariances
        return residual_covariance.build_matrix_frame(term, covariances, is_correlation=True)

    @property
    def correlation_params(self) -> pd.Series:
        """The structure's correlations `rho`, or its `range`. It is empty for us and diag."""
        term = self.repeated_term
        values: dict[str, float] = {}
        for covariance in self.group_covariances:
            group = residual_covariance.format_group(term, covariance.group)
            suffix = "" if group is None else f" | {group}"
            values |= {name + suffix: value for name, value in covariance.parameters.items()}
        return pd.Series(values, dtype=float, name="estimate")

    @cached_property
    def _variances(self) -> FloatArray:
        return residual_covariance.compute_variances(
            self.repeated_term, self.problem, self.evaluation.parameters
        )

    def _list_residual_variances(self) -> dict[str, tuple[int, float]]:
        term, counts = self.repeated_term, np.zeros(self._variances.shape)
        np.add.at(counts, residual_covariance.find_variance_indices(term), self.sample.freq)
        return {
            residual_covariance.format_variance_name(term, group, index): (
                int(counts[group, index]),
                self._variances[group, index],
            )
            for group, index in np.argwhere(counts > 0)
        }

    def _select_first_copies(self, values: FloatArray) -> FloatArray:
        return values[np.searchsorted(self.arrays.source_rows, np.arange(self.sample.size))]

    @cached_property
    def conditional_residuals(self) -> FloatArray:
        """Each row's standardized error when it is predicted from all other rows."""
        problem, is_inside = self.problem, np.ones(self.nobs, dtype=bool)
        errors, sd = prediction.compute_deletion_errors(
            problem, problem.find_patterns(), self.evaluation, is_inside
        )
        return self._select_first_copies(errors / sd)

    def compute_scaled_residuals(self) -> FloatArray:
        """Return each residual over the residual SD of its visit and group."""
        variances = self._variances[residual_covariance.find_variance_indices(self.repeated_term)]
        return np.asarray((self.observed - self.fitted) * np.sqrt(self.sample.weights / variances))

    @property
    def _residual_variances(self) -> ResidualVariances:
        return build_residual_variances(self.repeated_term, self._variances)

    @cached_property
    def _equations(self) -> RandomEquations:
        problem, parameters = self.problem, self.evaluation.parameters
        return RandomEquations.from_rows(
            self.design.x[self.arrays.source_rows],
            self.arrays.terms,
            [root / self.sigma for root in prediction.compute_term_roots(problem, parameters)],
            self.scale * build_residual_precision(problem, parameters),
            compute_coefficients(problem, self.evaluation)[1] / self.sigma,
        )

    def refit(self, rows: IntArray) -> "RepeatedFit":
        terms = tuple(term.select_rows(rows) for term in self.terms)
        repeated = self.repeated_term.select_rows(rows)
        return fit_repeated(self.design.select_rows(rows), repeated, terms, self.options)

    def compute_row_columns(self) -> dict[str, FloatArray]:
        return super().compute_row_columns() | {"conditional": self.conditional_residuals}

    def tables(self) -> dict[str, pd.DataFrame]:
        matrices = {"residual_cov": self.residual_cov, "residual_corr": self.residual_corr}
        return super().tables() | matrices

    def build_export_dict(self) -> dict[str, Any]:
        matrix = self.residual_cov
        return super().build_export_dict() | {
            "repeated": self.repeated,
            "residual_cov": {
                "index": matrix.index.tolist(),
                "columns": matrix.columns.tolist(),
                "data": matrix.to_numpy().tolist(),
            },
            "correlation_params": self.correlation_params.to_dict(),
        }


def fit_repeated(
    design: Design, repeated: RepeatedTerm, terms: tuple[RandomTerm, ...], options: MixedOptions
) -> RepeatedFit:
    check_nonzero_effects(terms)
    sample, arrays = design.sample, arrange_subjects(design, repeated, terms)
    problem = arrays.build_problem(design, options.reml)
    observed = sample.evaluate_numeric(design.formula.response)
    magnitude = np.abs(observed * np.sqrt(sample.weights)).max()
    is_exact = np.abs(problem.data[:, :, -1]).max() <= _EXACT_FIT_TOLERANCE * magnitude
    if is_exact or (solution := solve_block_model(problem, problem.find_patterns())) is None:
        raise SteadfitError.create_blind_safe(
            f"The fixed effects fit {design.formula.response.text} exactly, or are nearly "
            f"collinear, so {repeated.formula.text} cannot be estimated. Use fewer terms."
        )
    if not solution.status.has_estimates:
        raise build_failure_error(repeated, terms, problem, solution)
    evaluation, parameters = solution.evaluation, solution.evaluation.parameters
    covariances = residual_covariance.build_group_covariances(repeated, problem, parameters)
    variances = residual_covariance.compute_variances(repeated, problem, parameters)
    scale = sample.freq @ variances[residual_covariance.find_variance_indices(repeated)]
    estimates, notes = build_estimates(problem, evaluation, options, float(scale) / sample.nobs)
    fitted, random_variance = design.matrix.dot(compute_coefficients(problem, evaluation)[0]), 0.0
    roots = prediction.compute_term_roots(problem, parameters)
    effects = prediction.predict_random_effects(problem, evaluation, arrays.terms)
    for term, root, values in zip(terms, roots, effects, strict=True):
        fitted = fitted + np.sum(term.design.x * values[term.grouping.levels], axis=1)
        random_variance += np.sum((term.design.x @ root) ** 2) / sample.size
    notes += components.build_boundary_notes(terms, np.array([root.shape[1] for root in roots]))
    notes += build_singularity_notes(repeated, covariances, random_variance)
    return RepeatedFit(
        formula=design.formula.text,
        sample=sample,
        design=design,
        observed=observed,
        fitted=fitted,
        estimates=estimates,
        notes=components.build_design_notes(design, terms) + notes,
        terms=terms,
        options=options,
        repeated_term=repeated,
        group_covariances=covariances,
        arrays=arrays,
        problem=problem,
        evaluation=evaluation,
    )
