"""Firth's (1993) estimate under a canonical link: the likelihood is penalized by Jeffreys's prior.

The objective is the deviance minus the log determinant of the information. Its minimum is finite
even under separation (Heinze and Schemper 2002).
"""

import math
from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.glm.family import CountFamily
from steadfit.solvers.glm.newton import generate_starting_values
from steadfit.solvers.glm.problem import GLMIterate, GLMProblem
from steadfit.solvers.glm.solve import DEFAULT_TOLERANCE, GLMSolution, build_failed_solution
from steadfit.solvers.linalg.columns import combine_columns, convert_to_array
from steadfit.solvers.linalg.gram_cholesky import (
    factor_dense_information,
    invert_factor,
    solve_factored,
)
from steadfit.solvers.status import Status

_MAX_ITERATIONS = 500
_MAX_HALVING_COUNT = 50
_MAX_PREDICTOR_STEP = 5.0  # Times the larger of 1 and a fifth of the row's current predictor.
# The exact Hessian costs n p^3 operations. Beyond this, that of the pseudo-data replaces it.
_MAX_HESSIAN_OPERATION_COUNT = 1e8
# With many rows the approximation converges within this many iterations, at a fraction of the cost.
_APPROXIMATE_ITERATION_COUNT = 4


class _PenalizedIterate(NamedTuple):
    point: GLMIterate
    root: FloatArray  # Of the inverse information of the penalty's whitened design.
    penalty: float

    @property
    def objective(self) -> float:
        return self.point.deviance + self.penalty


def _whiten_design(problem: GLMProblem) -> tuple[FloatArray, FloatArray] | None:
    """Return the design with orthonormal columns and its triangular factor, or None if singular."""
    if (factor := factor_dense_information(problem.x, problem.weights)) is None:
        return None
    whitened = convert_to_array(combine_columns(problem.x, invert_factor(factor)))
    return np.asfortranarray(whitened), factor


def _compute_log_determinant(factor: FloatArray) -> float:
    return 2 * float(np.log(np.abs(factor.diagonal())).sum())


class FirthSolver:
    """Fits `problem`, or any constrained version of it, under the penalty of the full design.

    A constrained fit keeps that penalty, or the two objectives would not be comparable.
    """

    def __init__(self, problem: GLMProblem) -> None:
        assert isinstance(problem.family, CountFamily)
        self._family, self._full_design = problem.family, _whiten_design(problem)
        # The variance function is quadratic, so its second derivative is constant.
        slopes = self._family.compute_variance_derivative(np.array([0.0, 1.0]))
        self._variance_curvature = float(slopes[1] - slopes[0])

    @np.errstate(all="ignore")
    def __call__(
        self,
        problem: GLMProblem,
        start: FloatArray | None = None,
        tolerance: float = DEFAULT_TOLERANCE,
    ) -> GLMSolution:
        if self._full_design is None or (design := _whiten_design(problem)) is None:
            return build_failed_solution(problem, Status.SINGULAR)
        (x, factor), whitened = design, problem.replace_design(design[0])
        current = None if start is None else self._evaluate(whitened, factor @ start)
        if current is None:
            starts = (self._evaluate(whitened, item) for item in generate_starting_values(whitened))
            current = next(filter(None, starts), None)
        magnitude = problem.family.compute_deviance_magnitude(problem.y, problem.weights)
        for iteration in range(1, _MAX_ITERATIONS + 1):
            if (
                current is None
                or (newton := self._compute_step(whitened, current, iteration)) is None
            ):
                break
            step, decrement = newton
            current = self._search_step_length(whitened, current, step, magnitude)
            if current is not None and decrement <= tolerance + 1e-24 * magnitude:
                point = current.point
                upper = factor_dense_information(x, problem.weights * point.terms.information)
                if upper is None:
                    break
                basis = invert_factor(factor)
                return GLMSolution(
                    Status.CONVERGED,
                    basis @ point.coefficients,
                    basis @ invert_factor(upper),
                    point.deviance,
                    iteration,
                    upper @ factor,
                    penalty=current.penalty,
                )
        return build_failed_solution(problem, Status.FAILED)

    def _evaluate(self, problem: GLMProblem, coefficients: FloatArray) -> _PenalizedIterate | None:
        assert self._full_design is not None
        (x, design_factor), point = self._full_design, problem.evaluate_likelihood(coefficients)
        if not math.isfinite(point.deviance):
            return None
        if (
            factor := factor_dense_information(x, problem.weights * point.terms.information)
        ) is None:
            return None
        penalty = -_compute_log_determinant(factor) - _compute_log_determinant(design_factor)
        return _PenalizedIterate(point, invert_factor(factor), penalty)

    def _compute_step(
        self, problem: GLMProblem, current: _PenalizedIterate, iteration: int
    ) -> tuple[FloatArray, float] | None:
        """Return the Newton step and the decrease of the objective that it predicts."""
        assert self._full_design is not None
        x, terms = convert_to_array(problem.x), current.point.terms
        weights = problem.weights * terms.information
        basis = self._full_design[0] @ current.root * np.sqrt(weights)[:, None]
        leverage = np.einsum("ij,ij->i", basis, basis)
        mean = problem.link.compute_mean(current.point.eta)
        slope = self._family.compute_variance_derivative(mean)
        gradient = (problem.weights * terms.score + leverage * slope / 2) @ x
        weights = weights - leverage * terms.information * self._variance_curvature / 2
        is_affordable = 0 < x.size * basis.shape[1] ** 2 <= _MAX_HESSIAN_OPERATION_COUNT
        if is_affordable and iteration > _APPROXIMATE_ITERATION_COUNT:
            products = np.array([((basis.T * (slope * v)) @ basis).ravel() for v in x.T])
            hessian = (x.T * (weights - leverage * slope**2 / 2)) @ x + products @ products.T / 2
            values, vectors = np.linalg.eigh(hessian)
            if values[0] > 0:
                step = vectors @ (gradient @ vectors / values)
                return step, float(gradient @ step)
        if (factor := factor_dense_information(x, weights)) is None:
            return None
        step = solve_factored(factor, gradient)
        return step, float(gradient @ step)

    def _search_step_length(
        self, problem: GLMProblem, current: _PenalizedIterate, step: FloatArray, magnitude: float
    ) -> _PenalizedIterate | None:
        limits = _MAX_PREDICTOR_STEP * np.maximum(np.abs(current.point.eta) / 5, 1)
        step = step / max(float((np.abs(problem.x.dot(step)) / limits).max()), 1.0)
        max_objective = current.objective + 1e-12 * (abs(current.objective) + magnitude + 1)
        for _ in range(_MAX_HALVING_COUNT):
            trial = self._evaluate(problem, current.point.coefficients + step)
            if trial is not None and trial.objective <= max_objective:
                return trial
            step = step / 2
        return None
