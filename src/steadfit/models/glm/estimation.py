"""GLM estimation from a design and a response, with notes or errors for degenerate fits."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.dense_limit import check_dense_shape
from steadfit.design.description import build_aliasing_notes
from steadfit.design.matrix import Design
from steadfit.errors import SteadfitError, format_list
from steadfit.inference.wald import Estimates
from steadfit.models.coefficients import EXACT_FIT, NO_RESIDUAL_DF
from steadfit.models.glm.options import GLMOptions
from steadfit.models.glm.response import GLMResponse
from steadfit.models.glm.separation import add_separation, describe_separation
from steadfit.models.robust import apply_robust_options
from steadfit.notes import Note
from steadfit.solvers.glm import statistics
from steadfit.solvers.glm.family import CountFamily, LikelihoodTerms
from steadfit.solvers.glm.negative_binomial import NegativeBinomial
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.glm.solve import DEFAULT_TOLERANCE, find_boundary_rows
from steadfit.solvers.linalg.block_matrix import CHUNK_SIZE
from steadfit.solvers.linalg.storage import MAX_ELEMENT_COUNT, is_finite
from steadfit.solvers.status import Status

# Squared residuals below this fraction of the squared responses are rounding error.
_EXACT_FIT_TOLERANCE = 1e-28

POISSON_LIMIT = Note(
    "poisson_limit",
    "The counts vary no more than the Poisson family allows, so theta is infinite and the fit "
    'equals that of family="poisson".',
)


def build_problem(design: Design, response: GLMResponse, options: GLMOptions) -> GLMProblem:
    sample = design.sample
    is_small = design.singular.absorbed is None and sample.size * design.rank < CHUNK_SIZE
    x = design.x if is_small else design.matrix
    weights, offset = response.weights * sample.freq, options.compute_offset(sample)
    return GLMProblem.from_arrays(options.family, options.link, x, response.values, weights, offset)


@np.errstate(all="ignore")
def estimate_fit_fields(
    design: Design, response: GLMResponse, options: GLMOptions
) -> dict[str, Any]:
    """Fit the model and return the fields of `GLMFit`."""
    problem, sample = build_problem(design, response, options), design.sample
    if options.is_firth:
        check_dense_shape(design.singular.width, design.rank)
    solution = options.create_solver(problem)(problem, None, DEFAULT_TOLERANCE)
    if solution.status > Status.UNBOUNDED:
        raise SteadfitError(_describe_failure(options, solution.status, design.rank))
    if solution.family is not None:
        problem = replace(problem, family=solution.family)
        options = replace(options, family=solution.family)
    eta, separation = solution.compute_predictor(problem), solution.separation
    terms, notes = (
        statistics.compute_limiting_terms(problem, eta),
        list(build_aliasing_notes(design)),
    )
    pearson = float(statistics.compute_squared_pearson_residuals(problem.weights, terms).sum())
    deviance, df = solution.deviance, sample.nobs - design.rank
    if not df or pearson <= _EXACT_FIT_TOLERANCE * options.family.compute_deviance_magnitude(
        problem.y, problem.weights
    ):
        pearson = deviance = 0.0
        if options.fixed_dispersion is None:
            notes.append(EXACT_FIT if df else NO_RESIDUAL_DF)
    scale_and_df = (
        options.compute_scale(pearson, deviance, df),
        df if options.fixed_dispersion is None else math.inf,
    )
    estimates = Estimates(solution.coefficients, solution.root, *scale_and_df)
    fitted = np.where(np.isfinite(eta), options.link.compute_mean(eta), response.values)
    if options.robust is not None:
        weights = response.weights * terms.information
        scores = _compute_scores(design, response, options, solution.root, terms, fitted)
        residuals = np.where(weights > 0, scores / np.sqrt(weights), 0.0)
        estimates, robust_notes = apply_robust_options(
            options.robust, design, estimates, weights, residuals
        )
        notes += robust_notes
    if solution.family == NegativeBinomial(math.inf):
        notes.append(POISSON_LIMIT)
    if separation is not None and solution.undetermined is not None:
        estimates = add_separation(estimates, separation, solution.undetermined)
        text = describe_separation(design, estimates, problem.y, options)
        notes.append(Note("separation", text))
    if not is_finite(solution.root):
        rows = sample.labels[find_boundary_rows(problem, terms.half_deviance) & np.isfinite(eta)]
        notes.append(
            Note(
                "boundary_maximum",
                f"The maximum lies on the boundary: the {options.link.name} link puts the mean "
                f"of row {format_list(rows)} at the end of its range. Standard errors and Wald "
                f"tests are NaN. The {options.family.default_link} link has no such boundary.",
            )
        )
    if not response.is_integer and options.fixed_dispersion == 1 and options.robust is None:
        suggestion = "cbind(events, others)" if response.event else "counts with an offset"
        notes.append(
            Note(
                "fractional_counts",
                f"{design.formula.response.text} has fractions of counts, so there is no "
                f"likelihood, and the standard errors may be far off. Use {suggestion}, or "
                'dispersion="pearson".',
            )
        )
    return {
        "formula": design.formula.text,
        "sample": sample,
        "design": design,
        "observed": response.values,
        "fitted": fitted,
        "options": options,
        "estimates": estimates,
        "notes": tuple(notes),
        "response": response,
        "solution": solution,
        "eta": eta,
        "deviance": deviance,
        "pearson_chi2": pearson,
    }


def _compute_scores(
    design: Design,
    response: GLMResponse,
    options: GLMOptions,
    root: FloatArray,
    terms: LikelihoodTerms,
    fitted: FloatArray,
) -> FloatArray:
    """Return the term of one copy of each row in the estimating equations, per unit of x."""
    scores = response.weights * terms.score
    if options.is_firth and isinstance(options.family, CountFamily):
        leverage = response.weights * terms.information * design.matrix.compute_row_norms(root) ** 2
        scores += leverage * options.family.compute_variance_derivative(fitted) / 2
    return scores


def _describe_failure(options: GLMOptions, status: Status, rank: int) -> str:
    family, link = options.family, options.link.name
    fallback_link = family.fallback_link
    cause = {
        Status.SINGULAR: "the rows that carry weight do not determine every coefficient",
        Status.ITERATION_LIMIT: "the estimates grow towards means that the link cannot reach",
    }.get(status, "no maximum was found among coefficients that keep every mean valid")
    if status == Status.FAILED and rank**2 > MAX_ELEMENT_COUNT:
        cause = (
            f"no finite, interior maximum was found. With {rank:,} coefficients, infinite "
            "estimates are computed only for the levels of the largest class term, and another "
            "term may separate the outcome"
        )
    suggestion = "Check the offset" if link == fallback_link else f'Try link="{fallback_link}"'
    return (
        f"The {family.name} model with the {link} link did not converge: {cause}. "
        f"{suggestion}, look for extreme rows, or use fewer terms."
    )
