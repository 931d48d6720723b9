"""The result of `lme`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.matrix import Design
from steadfit.design.random_terms import RandomTerm, orthonormalize_design
from steadfit.errors import SteadfitError
from steadfit.inference.satterthwaite import SatterthwaiteEstimates
from steadfit.inference.wald import Estimates
from steadfit.models.coefficients import EXACT_FIT, NO_RESIDUAL_DF
from steadfit.models.lme import components
from steadfit.models.lme.base import BaseMixedFit
from steadfit.models.lme.estimates import adjust_random_term_estimates
from steadfit.models.lme.identification import check_nonzero_effects
from steadfit.models.lme.options import MixedOptions
from steadfit.models.lme.prediction import build_residual_variances
from steadfit.prediction.mixed import ResidualVariances
from steadfit.prediction.mixed_equations import RandomEquations
from steadfit.solvers.mixed.problem import (
    MAX_FACTOR_ENTRIES,
    MixedProblem,
    OrthonormalTerm,
    RandomTermArrays,
    build_mixed_problem,
)
from steadfit.solvers.mixed.sensitivity import compute_sensitivity
from steadfit.solvers.mixed.solve import (
    MixedSolution,
    MixedWarmStart,
    compute_random_covariances,
    compute_random_effects,
    solve_mixed_model,
)
from steadfit.solvers.status import Status


def _compute_fitted(fit: "MixedFit") -> FloatArray:
    """The fitted value of each usable row, with the predicted random effects."""
    return fit.observed - fit.solution.residuals


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MixedFit(BaseMixedFit):
    """The result of `lme`. Fitted values and residuals include the predicted random effects."""

    problem: MixedProblem
    solution: MixedSolution
    # Computed on first use, because the estimates need no predicted effects.
    fitted: FloatArray = field(init=False, default=cast(Any, cached_property(_compute_fitted)))

    @property
    def scale(self) -> float:
        """The residual variance."""
        return self.estimates.scale

    @property
    def llf(self) -> float:
        """The maximised log-likelihood, restricted under REML."""
        return self.solution.llf if self.solution.status.has_estimates else math.inf

    @cached_property
    def covariance_parameter_count(self) -> int:
        """The number of variances and covariances that were estimated."""
        widths = self.problem.pattern.widths
        return int(widths @ (widths + 1)) // 2 + 1

    @property
    def _variance_multiplier(self) -> float:
        """1, or NaN for an exact fit, whose variances are undetermined."""
        return 1.0 if self.solution.status.has_estimates else math.nan

    @cached_property
    def _covariances(self) -> list[FloatArray]:
        return [
            self._variance_multiplier * block
            for block in compute_random_covariances(self.problem, self.solution)
        ]

    @cached_property
    def _effects(self) -> list[FloatArray]:
        return compute_random_effects(self.problem, self.solution)

    @property
    def _residual_variances(self) -> ResidualVariances:
        return build_residual_variances(None, np.full((1, 1), self.scale))

    @cached_property
    def _equations(self) -> RandomEquations:
        from scipy import sparse

        problem = self.problem
        roots, widths = problem.random_roots @ self.solution.loadings, problem.pattern.widths
        return RandomEquations.from_rows(
            self.design.x,
            build_solver_terms(self.terms),
            [roots[t, : widths[t], : widths[t]] for t in problem.term_positions],
            sparse.diags_array(self.sample.total_weights),
            self.solution.root,
        )

    def refit(self, rows: IntArray) -> "MixedFit":
        terms = tuple(term.select_rows(rows) for term in self.terms)
        return fit_mixed(self.design.select_rows(rows), terms, self.options)


def build_solver_terms(terms: Sequence[RandomTerm]) -> list[RandomTermArrays]:
    return [
        RandomTermArrays(term.grouping.levels, term.grouping.level_count, term.design.x)
        for term in terms
    ]


def build_checked_problem(*arrays: Any, **options: Any) -> MixedProblem:
    """Call `build_mixed_problem`, and raise if the factor would exceed the size limit."""
    problem = build_mixed_problem(*arrays, **options)
    if problem is None:
        raise SteadfitError(
            f"The equations of these random effects need over {MAX_FACTOR_ENTRIES:,} entries. Drop "
            "a crossed term or a random slope, or use fewer groups or fixed effects."
        )
    return problem


def _solve_or_raise(
    problem: MixedProblem, rows: IntArray | None = None, start: MixedWarmStart | None = None
) -> MixedSolution:
    solution = solve_mixed_model(problem, rows, start)
    if isinstance(solution, Status):
        raise SteadfitError(
            "The variances did not converge. Simplify the random effects: remove a slope, make "
            'it independent as in "1 + x || g", or drop a term with few levels.'
        )
    return solution


def fit_mixed(design: Design, terms: tuple[RandomTerm, ...], options: MixedOptions) -> MixedFit:
    sample, reml = design.sample, options.reml
    check_nonzero_effects(terms)
    observed = sample.evaluate_numeric(design.formula.response)
    random = [
        OrthonormalTerm(term.grouping.levels, term.grouping.level_count, term.orthonormal_design)
        for term in terms
    ]
    arrays = orthonormalize_design(design), observed, random, sample.weights, sample.freq
    problem = build_checked_problem(*arrays, reml=reml)
    solution, df = _solve_or_raise(problem), sample.nobs - design.rank
    notes = components.build_design_notes(design, terms)
    values, root = solution.coefficients, solution.root
    estimates = Estimates(values, root, 0.0 if df else math.nan, df)
    if solution.status.has_estimates:
        notes += components.build_boundary_notes(terms, solution.ranks[problem.term_positions])
        slopes, residual_variance_df = (
            partial(compute_sensitivity, problem, solution),
            df if reml else sample.nobs,
        )
        estimates = SatterthwaiteEstimates(
            values, root, solution.scale, residual_variance_df, sensitivity=slopes
        )
        if options.adjusts_covariance:
            covariances = compute_random_covariances(problem, solution)
            estimates, adjustment_notes = adjust_random_term_estimates(
                design, terms, options, covariances, solution.scale
            )
            notes += adjustment_notes
    else:
        notes += (EXACT_FIT if df else NO_RESIDUAL_DF,)
    return MixedFit(
        formula=design.formula.text,
        sample=sample,
        design=design,
        observed=observed,
        estimates=estimates,
        notes=notes,
        terms=terms,
        problem=problem,
        solution=solution,
        options=options,
    )
