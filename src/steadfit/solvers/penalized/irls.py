"""The fitting routine of `wps` and `cgam`: iteratively reweighted, constrained least squares.

Each iteration solves the quadratic program of the working response, and halves the step until the
penalised deviance decreases. The feasible set is convex, so every iterate is feasible. The penalty
parameters are selected on the working problems of the first iterations, and then stay fixed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.glm.family import Family, LikelihoodTerms
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.penalized.basis import ConstrainedSolution, Equations, PenalizedBasis
from steadfit.solvers.penalized.mean_bounds import find_mean_bounds, impose_mean_bounds
from steadfit.solvers.status import Status

_MAX_ITERATION_COUNT = 200
_MAX_HALVING_COUNT = 40
# Later iterations also try half the step, because Fisher scoring can oscillate about the optimum.
_MAX_FULL_STEP_COUNT = 30
_MAX_SELECTION_COUNT = 12
# Selection ends once a step changes the deviance by less than this many units of dispersion.
_SELECTION_TOLERANCE = 1e-2
# The squared length of the last step, as a fraction of the deviance.
_CONVERGENCE_TOLERANCE = 1e-12
# A converged fit whose last step still moves a boundary response's predictor this far is diverging.
_DIVERGENCE_STEP = 0.02
# Below this fraction of the deviance, a step that cannot be improved on is rounding error.
_STALL_TOLERANCE = 1e-7
# A floor on the information, relative to its mean, that keeps the working response finite.
_MIN_RELATIVE_INFORMATION = 1e-12
# The multipliers of the penalties that are tried in turn while the equations are singular.
_PENALTY_REDUCTIONS = (1.0, 1e-2, 1e-4, 1e-6)


@dataclass(frozen=True, eq=False)
class PenalizedFit(Generic[Equations]):
    """A fit with the status CONVERGED, or UNBOUNDED if some means tend to a boundary."""

    status: Status
    solution: ConstrainedSolution
    penalties: FloatArray
    equations: Equations  # Of the last working problem.
    eta: FloatArray  # Includes the offset.
    family: Family


class _Iterate(NamedTuple):
    parameters: FloatArray
    eta: FloatArray
    terms: LikelihoodTerms
    deviance: float


def is_least_squares(problem: GLMProblem) -> bool:
    """Whether the working problem is the problem itself."""
    return problem.family.is_gaussian and problem.link.name == problem.family.canonical_link


@np.errstate(all="ignore")
def compute_working_values(
    problem: GLMProblem, eta: FloatArray, terms: LikelihoodTerms | None = None
) -> tuple[FloatArray, FloatArray]:
    """Return the working response, without the offset, and the working weights at `eta`."""
    if is_least_squares(problem):
        response, weights = problem.y, problem.weights
    else:
        terms = problem.compute_terms(eta) if terms is None else terms
        information = np.fmax(
            terms.information, _MIN_RELATIVE_INFORMATION * np.nanmean(terms.information)
        )
        response, weights = eta + terms.score / information, problem.weights * information
    return response if problem.offset is None else response - problem.offset, weights


@np.errstate(all="ignore")
def find_initial_level(problem: GLMProblem) -> float:
    """Return a constant predictor, without the offset, that gives valid means if one does."""
    mean = np.average(
        problem.family.compute_initial_mean(problem.y, problem.weights), weights=problem.weights
    )
    level, offset = float(problem.link.compute_predictor(np.array([mean]))[0]), problem.offset
    if offset is None:
        return level
    candidates = level - np.array(
        [np.average(offset, weights=problem.weights), offset.min(), offset.max()]
    )
    deviances = [
        problem.weights @ problem.compute_terms(offset + candidate).half_deviance
        for candidate in candidates
    ]
    return float(candidates[np.nan_to_num(deviances, nan=np.inf).argmin()])


@np.errstate(all="ignore")
def fit_penalized(
    problem: GLMProblem,
    basis: PenalizedBasis[Equations],
    nobs: int,
    *,
    penalties: FloatArray | None = None,
    scale: float | None = None,
    initial: ConstrainedSolution | None = None,
) -> PenalizedFit[Equations] | Status:
    """Minimise the penalised deviance under the constraints of `basis`. `problem.x` is not used.

    With `penalties=None` they are selected, for the dispersion `scale` (None if unknown).
    """
    face = None if initial is None else initial.face
    if is_least_squares(problem):
        equations = basis.build_equations(*compute_working_values(problem, problem.y), nobs)
        if penalties is None:
            penalties = basis.select_penalties(equations, scale, None)
        solution, penalties = _solve_equations(basis, equations, penalties, face)
        if isinstance(solution, Status):
            return solution
        eta = _compute_eta(problem, basis, solution.parameters)
        return PenalizedFit(Status.CONVERGED, solution, penalties, equations, eta, problem.family)

    point = None if initial is None else _evaluate(problem, basis, initial.parameters)
    if point is None or not math.isfinite(point.deviance):
        point = _evaluate(problem, basis, basis.build_constant(find_initial_level(problem)))
    if not math.isfinite(point.deviance):
        return Status.FAILED
    magnitude = problem.family.compute_deviance_magnitude(problem.y, problem.weights)
    # The deviance of a separated fit tends to zero, so the tolerances need a floor.
    min_deviance = magnitude * (1e-3 if problem.family.is_discrete else 1e-14)
    is_selecting, last_fit = penalties is None, None
    bounds = find_mean_bounds(problem, point.eta)
    for iteration in range(1, _MAX_ITERATION_COUNT + 1):
        response, weights = compute_working_values(problem, point.eta, point.terms)
        if bounds is not None:
            predictor = basis.compute_predictor(point.parameters)
            response, weights = bounds.clip_weights(predictor, response, weights)
        equations = basis.build_equations(response, weights, nobs)
        if is_selecting or penalties is None:
            penalties = basis.select_penalties(equations, scale, penalties)
        solution, penalties = _solve_equations(basis, equations, penalties, face)
        if isinstance(solution, Status):
            return last_fit or solution
        if bounds is not None:
            solve = partial(_solve_working_problem, basis, nobs, penalties, solution.face)
            solution = impose_mean_bounds(bounds, basis, solve, response, weights, solution)
        target, face = _evaluate(problem, basis, solution.parameters), solution.face
        step, reference = target.eta - point.eta, point.deviance + min_deviance
        decrement = float(weights @ step**2)
        last_fit = None
        if decrement <= _STALL_TOLERANCE * reference and math.isfinite(target.deviance):
            is_diverging = (problem.compute_limit_signs() * step).max() > _DIVERGENCE_STEP
            status = Status.UNBOUNDED if is_diverging else Status.CONVERGED
            last_fit = PenalizedFit(
                status, solution, penalties, equations, target.eta, problem.family
            )
            if decrement <= _CONVERGENCE_TOLERANCE * reference:
                return last_fit
        is_selecting &= iteration < _MAX_SELECTION_COUNT and decrement > _SELECTION_TOLERANCE * (
            scale or point.deviance / nobs
        )
        roughness = partial(basis.compute_roughness, equations, penalties)
        if iteration > _MAX_FULL_STEP_COUNT:
            midpoint = _evaluate(problem, basis, (point.parameters + target.parameters) / 2)
            gain = target.deviance - midpoint.deviance
            if gain > roughness(midpoint.parameters) - roughness(target.parameters):
                target = midpoint
        next_point = _search_step_length(problem, basis, roughness, point, target, reference)
        if next_point is None:
            return last_fit or Status.FAILED
        point = next_point
    return last_fit or Status.ITERATION_LIMIT


def _solve_equations(
    basis: PenalizedBasis[Equations], equations: Equations, penalties: FloatArray, face: Any
) -> tuple[ConstrainedSolution | Status, FloatArray]:
    """Return the solution and its penalties, which are reduced if the equations are singular.

    With one remote predictor value, the other rows have so little information on an unpenalised
    slope that the rounding error of a large penalty exceeds it.
    """
    for reduction in _PENALTY_REDUCTIONS:
        if (solution := basis.solve(equations, reduction * penalties, face)) != Status.SINGULAR:
            break
    return solution, reduction * penalties


def _solve_working_problem(
    basis: PenalizedBasis[Any],
    nobs: int,
    penalties: FloatArray,
    face: Any,
    response: FloatArray,
    weights: FloatArray,
) -> ConstrainedSolution | Status:
    return basis.solve(basis.build_equations(response, weights, nobs), penalties, face)


def _compute_eta(
    problem: GLMProblem, basis: PenalizedBasis[Any], parameters: FloatArray
) -> FloatArray:
    eta = basis.compute_predictor(parameters)
    return eta if problem.offset is None else eta + problem.offset


def _evaluate(problem: GLMProblem, basis: PenalizedBasis[Any], parameters: FloatArray) -> _Iterate:
    terms = problem.compute_terms(eta := _compute_eta(problem, basis, parameters))
    return _Iterate(parameters, eta, terms, 2 * float(problem.weights @ terms.half_deviance))


def _search_step_length(
    problem: GLMProblem,
    basis: PenalizedBasis[Any],
    compute_roughness: Callable[[FloatArray], float],
    point: _Iterate,
    target: _Iterate,
    reference_deviance: float,
) -> _Iterate | None:
    """Halve the step to `target` until the means are valid and the objective does not increase."""
    limit = point.deviance + compute_roughness(point.parameters)
    limit += 1e-13 * reference_deviance
    for _ in range(_MAX_HALVING_COUNT):
        objective = target.deviance + compute_roughness(target.parameters)
        if -math.inf < objective <= limit:
            return target
        target = _evaluate(problem, basis, (point.parameters + target.parameters) / 2)
    return None
