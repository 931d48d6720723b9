"""Estimation of a shape-constrained GLM, with notes or errors for degenerate fits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.description import build_aliasing_notes
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError, format_list
from steadfit.inference.shape_tests import ShapeTest
from steadfit.inference.wald import Estimates
from steadfit.models.coefficients import EXACT_FIT
from steadfit.models.glm.options import GLMOptions
from steadfit.models.shape.inputs import ShapeInputs
from steadfit.notes import Note
from steadfit.solvers.glm import statistics
from steadfit.solvers.glm.family import CountFamily
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.penalized.basis import ConstrainedSolution, PenalizedBasis
from steadfit.solvers.penalized.irls import PenalizedFit, fit_penalized, is_least_squares
from steadfit.solvers.penalized.mean_bounds import find_mean_bounds
from steadfit.solvers.penalized.theta import fit_with_unknown_theta
from steadfit.solvers.status import Status

# A note says that the data contradict a shape below this p-value.
CONTRADICTION_ALPHA = 0.01
# As in `glm`: overdispersion is reported if it is significant and widens the limits by 5%.
_OVERDISPERSION_ALPHA = 0.01
_MIN_OVERDISPERSION = 1.1
# Residuals below this fraction of the response are rounding error.
_RELATIVE_ROUNDING_ERROR = 1e-14
# Residuals below this fraction of the response's spread are solver error.
_RELATIVE_SOLVER_ERROR = 1e-10


def solve_model(
    options: GLMOptions,
    problem: GLMProblem,
    basis: PenalizedBasis[Any],
    nobs: int,
    penalties: FloatArray | None,
    initial: ConstrainedSolution | None = None,
) -> PenalizedFit[Any] | Status:
    """Fit the model, selecting the penalties if they are None."""
    if options.estimates_theta:
        return fit_with_unknown_theta(problem, basis, nobs, penalties)
    return fit_penalized(
        problem, basis, nobs, penalties=penalties, scale=options.fixed_dispersion, initial=initial
    )


def find_optimum(
    options: GLMOptions,
    problem: GLMProblem,
    basis: PenalizedBasis[Any],
    nobs: int,
    penalties: FloatArray | None,
    initial: ConstrainedSolution | None = None,
) -> PenalizedFit[Any]:
    """Return the result of `solve_model`, or raise an error that gives the cause of its failure."""
    optimum = solve_model(options, problem, basis, nobs, penalties, initial)
    if not isinstance(optimum, Status):
        return optimum
    cause = (
        "The rows do not determine the fit at every knot"
        if optimum == Status.SINGULAR
        else "The solver did not find a fit that passes the optimality check"
    )
    fallback = options.family.fallback_link
    link_advice = "" if options.link.name == fallback else f'link="{fallback}", '
    raise SteadfitError(
        f"{cause}. Try {link_advice}fewer knots, a less extreme pen, or space='Q' for a skewed "
        "predictor, and check for nearly collinear terms."
    )


@np.errstate(all="ignore")
def compute_fit_statistics(problem: GLMProblem, eta: FloatArray) -> tuple[float, float]:
    """Return the deviance and Pearson's statistic, which are zero for an exact fit."""
    weights = problem.weights
    if is_least_squares(problem):
        residuals = problem.y - eta
        sse = float(problem.apply_weights(residuals) @ residuals)
        rounding = _RELATIVE_ROUNDING_ERROR**2 * (problem.apply_weights(problem.y) @ problem.y)
        is_exact = sse <= rounding or (
            sse <= rounding * (_RELATIVE_SOLVER_ERROR / _RELATIVE_ROUNDING_ERROR) ** 2
            and sse <= _RELATIVE_SOLVER_ERROR**2 * weights.sum() * np.var(problem.y)
        )
        return (0.0, 0.0) if is_exact else (sse, sse)
    terms = problem.compute_terms(eta)
    pearson = float(statistics.compute_squared_pearson_residuals(weights, terms).sum())
    return 2 * float(weights @ terms.half_deviance), pearson


def build_fit_fields(
    inputs: ShapeInputs,
    problem: GLMProblem,
    basis: PenalizedBasis[Any],
    optimum: PenalizedFit[Any],
    compute_residual_df: Callable[[int, float], float],
) -> dict[str, Any]:
    """Return the fields of `ShapeFit`, except `design`."""
    problem = replace(problem, family=optimum.family)
    inputs = replace(inputs, options=replace(inputs.options, family=optimum.family))
    design, options, equations = inputs.design, inputs.options, optimum.equations
    sample, fitted = design.sample, options.link.compute_mean(optimum.eta)
    edf = basis.compute_edf(equations, optimum.penalties, optimum.solution.face)
    df = compute_residual_df(sample.nobs, edf)
    deviance, pearson = compute_fit_statistics(problem, optimum.eta)
    notes = list(build_aliasing_notes(design))
    if options.fixed_dispersion is None and not df > 0:
        text = (
            f"The fit uses {edf:.3g} effective degrees of freedom, which leaves none of the "
            f"{sample.nobs} observations for the variance, so standard errors, tests and "
            "limits are NaN. Use more rows, fewer knots or a larger pen."
        )
        notes.append(Note("no_residual_df", text))
    elif options.fixed_dispersion is None and not deviance:
        notes.append(EXACT_FIT)
    if optimum.status == Status.UNBOUNDED:
        notes.append(_describe_separation(sample, problem, fitted))
    notes += _describe_boundary(sample, problem, optimum.eta)
    notes += _describe_overdispersion(inputs, fitted, pearson, df)
    inference_df = math.inf if options.fixed_dispersion is not None else df if df > 0 else math.nan
    values, root = basis.compute_covariate_estimates(equations, optimum.penalties, optimum.solution)
    return {
        "formula": design.formula.text,
        "sample": sample,
        "observed": inputs.response.values,
        "fitted": fitted,
        "estimates": Estimates(
            values, root, options.compute_scale(pearson, deviance, df), inference_df
        ),
        "notes": tuple(notes),
        "inputs": inputs,
        "basis": basis,
        "optimum": optimum,
        "edf": edf,
        "df_resid": df,
        "deviance": deviance,
        "pearson_chi2": pearson,
    }


def get_shape_test_scale(options: GLMOptions, notes: Sequence[Note]) -> float | None:
    """Return the dispersion of a test of a shape, or None if the test must estimate it.

    Overdispersion would otherwise pass for a contradiction.
    """
    is_overdispersed = any(note.code == "overdispersion" for note in notes)
    return None if is_overdispersed else options.fixed_dispersion


def describe_contradiction(claim: str, test: ShapeTest, remedy: str) -> tuple[Note, ...]:
    """Return a note if `test` rejects the shape that `claim` states."""
    if not test.p < CONTRADICTION_ALPHA:
        return ()
    text = (
        f"The data contradict the stated shape, {claim}: the fit without that constraint is "
        f"clearly better ({format_p(test.p)}). The estimates and limits assume the shape. {remedy}"
    )
    return (Note("shape_contradicted", text),)


def format_p(p: float) -> str:
    """Return a p-value as it reads in a sentence."""
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"


def _describe_separation(sample: Sample, problem: GLMProblem, fitted: FloatArray) -> Note:
    is_separated = problem.find_boundary_responses() & (np.abs(problem.y - fitted) < 1e-6)
    return Note(
        "separation",
        f"Separation: the model predicts row {format_list(sample.labels[is_separated])} exactly, "
        "so some estimates tend to infinity. Their printed values, standard errors and limits mean "
        "nothing. Merge the class levels without events, or use fewer terms.",
    )


def _describe_boundary(sample: Sample, problem: GLMProblem, eta: FloatArray) -> list[Note]:
    if (bounds := find_mean_bounds(problem, eta)) is None:
        return []
    if not len(
        rows := bounds.find_active_rows(eta - (0.0 if problem.offset is None else problem.offset))
    ):
        return []
    text = (
        f"The fitted mean of row {format_list(sample.labels[rows])} is at the limit of its range "
        f"under the {problem.link.name} link, so standard errors and limits are approximate. "
        f'link="{problem.family.fallback_link}" has no such limit.'
    )
    return [Note("boundary", text)]


def _describe_overdispersion(
    inputs: ShapeInputs, fitted: FloatArray, pearson: float, df: float
) -> list[Note]:
    family, response = inputs.options.family, inputs.response
    if (
        not isinstance(family, CountFamily)
        or inputs.options.fixed_dispersion != 1
        or inputs.has_binary_counts
        or not pearson > _MIN_OVERDISPERSION * df
    ):
        return []
    p = family.compute_overdispersion_p(
        pearson, df, response.values, fitted, response.weights, inputs.design.sample.freq
    )
    if not p < _OVERDISPERSION_ALPHA:
        return []
    text = (
        f"Overdispersion: the counts vary {pearson / df:.3g} times as much as the {family.name} "
        f"family allows ({format_p(p)}), so the fit is too rough and its limits too narrow. Refit "
        'with dispersion="pearson".'
    )
    return [Note("overdispersion", text)]
