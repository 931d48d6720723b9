"""Minimization of the deviance over the covariance parameters."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.repeated.components import VisitComponent
from steadfit.solvers.repeated.information import (
    compute_derivative_grams,
    compute_expected_information,
    compute_hessian,
    decompose_information,
)
from steadfit.solvers.repeated.likelihood import Evaluation, compute_scores, evaluate_deviance
from steadfit.solvers.repeated.problem import BlockProblem, Patterns
from steadfit.solvers.status import Status

# On the squared distance to the optimum, in standard errors, before the final step.
_CONVERGENCE_TOLERANCE = 1e-11
# Below this predicted decrease, rounding error can hide the change in the deviance.
_ROUNDING_DECREMENT = 1e-6
_MAX_ITERATION_COUNT = 300
_MAX_HALVING_COUNT = 30
# No parameter moves further in one step. For a variance it is a factor of e².
_MAX_STEP = 2.0
# The exact Hessian replaces the average information once a step reduces the decrement by less.
_SLOW_DECREMENT_RATIO = 0.2
# An eigenvalue of a unit-diagonal information matrix below this is rounding error.
SINGULARITY_TOLERANCE = 1e-11
# A block with a larger variance inflation is singular to working precision.
_MAX_INFLATION = 1e11
# A variance that tends to zero at a finite likelihood converges at a larger logarithm than this.
_MIN_PARAMETER = -60.0
# With random terms the likelihood can have several local maxima. These are the residual's shares
# of the variance at each start. A larger problem uses only the first.
_START_SHARES = (0.5, 0.95, 0.1)
_MAX_MULTISTART_ROW_COUNT = 5_000
_START_SHRINKAGES = (1.0, 0.8, 0.5, 0.2, 0.01)


class BlockSolution(NamedTuple):
    """A fit, or the last iterate if `status` has no estimates.

    With SINGULAR, `null_direction` is a change of the parameters that the data do not determine.
    """

    status: Status
    evaluation: Evaluation
    null_direction: FloatArray | None = None


def solve_block_model(problem: BlockProblem, patterns: Patterns) -> BlockSolution | None:
    """Fit from default start values. Return None if the rows do not determine β."""
    shares = _START_SHARES if problem.term_components else (1.0,)
    solutions = []
    for share in shares if patterns.row_count <= _MAX_MULTISTART_ROW_COUNT else shares[:1]:
        solutions.append(minimize_deviance(problem, patterns, _list_starts(problem, share)))
        if solutions[0] is None or solutions[0].status is Status.SINGULAR:
            return solutions[0]
    return min(filter(None, solutions), key=lambda s: (s.status, round(s.evaluation.deviance, 6)))


def _list_starts(problem: BlockProblem, residual_share: float) -> list[FloatArray]:
    term_count = len(problem.term_components)
    shares = [residual_share] * problem.group_count
    shares += [(1 - residual_share) / max(term_count, 1)] * term_count
    return [
        np.concatenate(
            [
                component.compute_start(share, shrinkage * residual_share)
                for component, share in zip(problem.components, shares, strict=True)
            ]
        )
        for shrinkage in _START_SHRINKAGES
    ]


@np.errstate(all="ignore")
def minimize_deviance(
    problem: BlockProblem,
    patterns: Patterns,
    starts: list[FloatArray],
    tolerance: float = _CONVERGENCE_TOLERANCE,
    max_iteration_count: int = _MAX_ITERATION_COUNT,
) -> BlockSolution | None:
    """Run Newton's method from the first feasible of `starts`. Return None if there is none."""
    current = next(filter(None, (evaluate_deviance(problem, patterns, s) for s in starts)), None)
    if current is None:
        return None
    previous_decrement, is_exact = math.inf, False
    for iteration in range(max_iteration_count):
        if current.max_inflation > _MAX_INFLATION or current.parameters.min() < _MIN_PARAMETER:
            return BlockSolution(Status.UNBOUNDED, current)
        scores = compute_scores(problem, patterns, current)
        hessian = scores.average_information
        if is_exact:
            grams = compute_derivative_grams(problem, current, scores)
            expected = compute_expected_information(problem, patterns, current, scores, grams)
            hessian = compute_hessian(problem, current, scores, expected)
        if not np.isfinite(hessian).all():
            return BlockSolution(Status.FAILED, current)
        values, directions = decompose_information(hessian)
        # At a local maximum the average information is positive definite, so also at almost
        # every other point.
        if not iteration and values[0] < SINGULARITY_TOLERANCE:
            return BlockSolution(Status.SINGULAR, current, directions[:, 0])
        curvatures = np.maximum(np.abs(values), SINGULARITY_TOLERANCE)
        step = -directions @ (scores.gradient @ directions / curvatures)
        decrement = -float(step @ scores.gradient)
        is_near = decrement < _ROUNDING_DECREMENT and values[0] > -1e-4
        has_converged = (decrement < tolerance and values[0] > -1e-4) or (
            is_exact and is_near and decrement >= previous_decrement
        )
        trial = _search_line(problem, patterns, current, step, decrement)
        if has_converged or (trial is None and is_near):
            return BlockSolution(Status.CONVERGED, trial or current)
        if trial is None and is_exact:
            return BlockSolution(Status.FAILED, current)
        is_slow = iteration > 2 and decrement > _SLOW_DECREMENT_RATIO * previous_decrement
        previous_decrement = decrement
        if not is_exact and (is_slow or trial is None):
            is_exact, previous_decrement = True, math.inf
        current = trial or current
    return BlockSolution(Status.ITERATION_LIMIT, current)


def _search_line(
    problem: BlockProblem,
    patterns: Patterns,
    current: Evaluation,
    step: FloatArray,
    decrement: float,
) -> Evaluation | None:
    """Halve `step` until the deviance falls by a tenth of the first-order prediction."""
    length = _MAX_STEP / max(np.abs(step).max(), _MAX_STEP)
    slack = _ROUNDING_DECREMENT * (decrement < _ROUNDING_DECREMENT)
    for _ in range(_MAX_HALVING_COUNT):
        trial = evaluate_deviance(problem, patterns, current.parameters + length * step)
        if trial and trial.deviance <= current.deviance - 0.1 * length * decrement + slack:
            return trial
        length /= 2
    return None


def compute_coefficients(
    problem: BlockProblem, evaluation: Evaluation
) -> tuple[FloatArray, FloatArray]:
    """Return β in the caller's columns, and a triangular square root of (X'V⁻¹X)⁻¹."""
    fixed = slice(problem.shared_column_count, None)
    values = problem.fixed_root @ (problem.center + evaluation.coefficients[fixed])
    return values, problem.fixed_root @ evaluation.root[fixed, fixed]


def encode_parameters(
    problem: BlockProblem, residual_variance: float, covariances: Sequence[FloatArray]
) -> FloatArray:
    """Return the parameters for independent residuals and these covariances of the terms."""
    parameters, residual = np.zeros(problem.parameter_count), problem.block_components[0]
    assert isinstance(residual, VisitComponent)
    parameters[0] = math.log(residual_variance / residual.scales[0] ** 2)
    terms = zip(problem.term_components, problem.term_roots, covariances, strict=True)
    for index, root, covariance in terms:
        inverse_root = np.linalg.inv(root)
        values, vectors = np.linalg.eigh(inverse_root @ covariance @ inverse_root.T)
        # A triangular root whose last columns are exactly zero if the covariance is singular.
        values[values < SINGULARITY_TOLERANCE * values[-1]] = 0.0
        lower = np.asarray(np.linalg.qr((vectors * np.sqrt(values)).T[::-1], mode="r")).T
        parameters[problem.parameter_slices[index]] = lower[np.tril_indices(len(lower))]
    return parameters
