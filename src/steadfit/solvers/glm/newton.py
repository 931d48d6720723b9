"""Newton's method with step halving. Under a canonical link it is reweighted least squares."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.glm.problem import GLMIterate, GLMProblem
from steadfit.solvers.linalg.columns import transpose_dot
from steadfit.solvers.linalg.gram_cholesky import (
    InformationFactor,
    factor_information,
    solve_factored,
)
from steadfit.solvers.status import Status

_MAX_HALVING_COUNT = 60


class NewtonResult(NamedTuple):
    """The final iterate of Newton's method, and the next step from it."""

    point: GLMIterate
    status: Status
    iterations: int
    step: FloatArray
    decrement: float  # The deviance reduction predicted for `step`.
    factor: InformationFactor | None  # Of the information that gave the step.


def maximize_likelihood(
    problem: GLMProblem, point: GLMIterate, tolerance: float, max_iterations: int
) -> NewtonResult:
    """Iterate from a valid `point` until the squared step, in standard errors, is `tolerance`.

    A criterion on the change in deviance would give only half the significant digits.
    """
    x, weights = problem.x, problem.weights
    magnitude = problem.family.compute_deviance_magnitude(problem.y, weights)
    use_observed = problem.link.name != problem.family.canonical_link
    step, decrement, factor = np.zeros(problem.column_count), math.inf, None
    spare_storage = None
    for iteration in range(1, max_iterations + 1):
        terms = point.terms
        factor = None
        if terms.observed_information is not None:
            factor = factor_information(x, problem.apply_weights(terms.observed_information))
        if factor is None:
            factor = factor_information(x, problem.apply_weights(terms.information))
        if factor is None:
            return NewtonResult(point, Status.SINGULAR, iteration, step, decrement, None)
        gradient = transpose_dot(x, problem.apply_weights(terms.score))
        step = solve_factored(factor, gradient)
        previous, decrement = decrement, float(gradient.dot(step))
        mean_deviance = abs(point.deviance) / len(weights)
        is_at_rounding_limit = previous <= decrement <= 1e-8 * mean_deviance + 1e-18 * magnitude
        if decrement <= tolerance * mean_deviance + 1e-28 * magnitude or is_at_rounding_limit:
            return NewtonResult(point, Status.CONVERGED, iteration, step, decrement, factor)
        # Expected information is more stable far from the optimum; observed information converges
        # quadratically near it.
        max_deviance = point.deviance + 1e-13 * (abs(point.deviance) + magnitude)
        is_near_optimum = decrement < 10 * mean_deviance or iteration > 3
        next_point = _search_step_length(
            problem, point, step, max_deviance, use_observed and is_near_optimum, spare_storage
        )
        if next_point is None:
            return NewtonResult(point, Status.FAILED, iteration, step, decrement, factor)
        # The first point belongs to the caller.
        point, spare_storage = next_point, point.storage if iteration > 1 else None
    return NewtonResult(point, Status.ITERATION_LIMIT, max_iterations, step, decrement, factor)


def _search_step_length(
    problem: GLMProblem,
    point: GLMIterate,
    step: FloatArray,
    max_deviance: float,
    use_observed: bool,
    storage: FloatArray | None,
) -> GLMIterate | None:
    """Halve `step` until the means are valid and the deviance is at most `max_deviance`."""
    for _ in range(_MAX_HALVING_COUNT):
        trial = problem.evaluate_likelihood(point.coefficients + step, use_observed, storage)
        if -math.inf < trial.deviance <= max_deviance:
            return trial
        step = step / 2
    return None


def generate_starting_values(problem: GLMProblem) -> Iterator[FloatArray]:
    """Yield starting coefficients: a fit to the linked responses, then constant predictors."""
    x, link, row_count = problem.x, problem.link, len(problem.y)
    offset = np.zeros(row_count) if problem.offset is None else problem.offset
    mean = problem.family.compute_initial_mean(problem.y, problem.weights)
    eta = link.compute_predictor(mean)
    terms = problem.compute_terms(eta)
    is_finite = np.isfinite(eta + terms.information + terms.score)
    weights = np.where(is_finite, problem.weights * terms.information, 0.0)
    factor = factor_information(x, weights)
    if factor is not None:
        working = weights * (eta - offset) + problem.weights * terms.score
        yield solve_factored(factor, transpose_dot(x, np.where(is_finite, working, 0.0)))
    factor = factor_information(x, np.ones(row_count))
    if factor is None:
        return
    for level in link.compute_predictor(np.array([np.average(mean, weights=problem.weights), 0.5])):
        for shift in (offset, offset.min(), offset.max()):
            yield solve_factored(factor, transpose_dot(x, np.full(row_count, level - shift)))
