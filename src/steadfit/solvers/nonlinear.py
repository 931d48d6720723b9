"""Bound-constrained nonlinear least squares by trust-region Levenberg-Marquardt steps.

The Jacobian J is reduced to its R factor block by block, so neither J nor J'J is formed.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.solvers.jit import kernel
from steadfit.solvers.linalg.householder import update_r_factor
from steadfit.solvers.linalg.small_cholesky import solve_lower_triangular
from steadfit.solvers.linalg.vector_sums import dot
from steadfit.solvers.opcodes import Tape
from steadfit.solvers.status import Status
from steadfit.solvers.tape import BLOCK_ROW_COUNT, execute_block, initialize_registers

# A Jacobian column within this relative distance of the span of the others is rank deficient.
RANK_TOLERANCE = 1e-9
_MIN_RELATIVE_RIDGE = RANK_TOLERANCE / 100
_RELATIVE_ROUNDING_ERROR = 1e-15
_MACHINE_EPSILON = 2.0**-52


class CurveProblem(NamedTuple):
    """A curve, its data and its bounds. `data` has shape (inputs, rows)."""

    tape: Tape
    data: FloatArray
    y: FloatArray
    sqrt_weights: FloatArray
    lower: FloatArray
    upper: FloatArray

    def select_rows(self, rows: IntArray) -> "CurveProblem":
        data = self.data.take(rows, axis=1)
        return CurveProblem(
            self.tape, data, self.y[rows], self.sqrt_weights[rows], self.lower, self.upper
        )


@dataclass(frozen=True, eq=False)
class CurveSolution:
    """The solver's result.

    `covariance_root @ covariance_root.T` is the inverse of J'WJ for the free parameters, and zero
    for those that are fixed at a bound (`is_fixed`).
    """

    parameters: FloatArray
    sse: float
    r_factor: FloatArray  # R, where R'R = J'WJ.
    covariance_root: FloatArray
    is_fixed: BoolArray
    iteration_count: int
    status: Status


def solve_curve(
    problem: CurveProblem,
    start: FloatArray,
    *,
    tolerance: float = 1e-10,
    max_iterations: int = 2000,
) -> CurveSolution:
    """Iterate until the relative norm of the residuals' tangent component is below `tolerance`."""
    theta, sse, r_factor, covariance_root, is_fixed, iteration_count, status_code = _minimise_sse(
        problem, start.copy(), tolerance, max_iterations
    )
    return CurveSolution(
        theta,
        sse,
        r_factor[:-1, :-1],
        covariance_root,
        is_fixed,
        iteration_count,
        Status(status_code),
    )


@kernel
def compute_residuals_and_leverage(
    problem: CurveProblem, theta: FloatArray, covariance_root: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the weighted residual at `theta` and the leverage of each row."""
    row_count, parameter_count = len(problem.y), len(theta)
    registers, block = (
        initialize_registers(problem.tape, theta, row_count),
        np.empty((parameter_count + 1, min(row_count, BLOCK_ROW_COUNT))),
    )
    residuals, leverage, whitened = (
        np.empty(row_count),
        np.zeros(row_count),
        np.empty(BLOCK_ROW_COUNT),
    )
    for start_row in range(0, row_count, BLOCK_ROW_COUNT):
        block_row_count = _fill_weighted_block(problem, registers, start_row, block)
        block_residuals, block_leverage = residuals[start_row:], leverage[start_row:]
        for i in range(block_row_count):
            block_residuals[i] = block[parameter_count, i]
        for k in range(parameter_count):
            whitened.fill(0.0)
            for h in range(parameter_count):
                factor, derivatives = covariance_root[h, k], block[h]
                if factor != 0:
                    for i in range(block_row_count):
                        whitened[i] += factor * derivatives[i]
            for i in range(block_row_count):
                block_leverage[i] += whitened[i] * whitened[i]
    return residuals, leverage


def is_exact_fit(problem: CurveProblem, solution: CurveSolution) -> bool:
    """Return whether the residuals are within the rounding error of `y` and the parameters."""
    column_norms = np.linalg.norm(solution.r_factor, axis=0)
    response_norm = _compute_scaled_norm(problem.sqrt_weights, problem.y)
    magnitude = response_norm + column_norms @ np.abs(solution.parameters)
    return bool(math.sqrt(solution.sse) <= _RELATIVE_ROUNDING_ERROR * magnitude)


def find_unidentified_parameters(solution: CurveSolution) -> BoolArray:
    """Return a mask of the parameters in the Jacobian's smallest right singular vectors."""
    free_columns = solution.r_factor[:, ~solution.is_fixed]
    column_norms = np.linalg.norm(free_columns, axis=0)
    _, singular_values, singular_vectors = np.linalg.svd(
        free_columns / np.where(column_norms > 1e-130, column_norms, np.inf)
    )
    null_vectors = singular_vectors[
        singular_values <= max(singular_values[-1], 100 * RANK_TOLERANCE)
    ]
    is_unidentified = ~solution.is_fixed
    is_unidentified[~solution.is_fixed] = np.linalg.norm(null_vectors, axis=0) > 1e-3
    return is_unidentified


@kernel
def _compute_column_norms(r_factor: FloatArray) -> FloatArray:
    norms = np.zeros(len(r_factor))
    for k in range(len(r_factor)):
        for h in range(k + 1):
            norms[k] += r_factor[h, k] * r_factor[h, k]
        norms[k] = math.sqrt(norms[k])
    return norms


@kernel
def _fill_weighted_block(
    problem: CurveProblem, registers: FloatArray, start_row: int, block: FloatArray
) -> int:
    """Fill `block` with weighted [Jacobian, residuals] from `start_row`; return the row count."""
    tape, parameter_count, block_row_count = (
        problem.tape,
        len(block) - 1,
        min(BLOCK_ROW_COUNT, len(problem.y) - start_row),
    )
    execute_block(tape, registers, problem.data, start_row, block_row_count, len(registers))
    sqrt_weights, y = problem.sqrt_weights[start_row:], problem.y[start_row:]
    for k in range(parameter_count):
        source, target = registers[tape.output_registers[k]], block[k]
        for i in range(block_row_count):
            target[i] = sqrt_weights[i] * source[i]
    source, target = registers[tape.output_registers[parameter_count]], block[parameter_count]
    for i in range(block_row_count):
        target[i] = sqrt_weights[i] * (y[i] - source[i])
    return block_row_count


@kernel
def _linearise_model(problem: CurveProblem, theta: FloatArray) -> tuple[FloatArray, float]:
    """Return the R factor of the weighted [Jacobian, residuals], and the SSE (inf on overflow)."""
    row_count, parameter_count = len(problem.y), len(theta)
    registers, block = (
        initialize_registers(problem.tape, theta, row_count),
        np.empty((parameter_count + 1, min(row_count, BLOCK_ROW_COUNT))),
    )
    r_factor = np.zeros((parameter_count + 1, parameter_count + 1))
    for start_row in range(0, row_count, BLOCK_ROW_COUNT):
        update_r_factor(r_factor, block, _fill_weighted_block(problem, registers, start_row, block))
    norms = _compute_column_norms(r_factor)
    return r_factor, norms[parameter_count] * norms[parameter_count] if math.isfinite(
        dot(norms, norms)
    ) else math.inf


@kernel
def _solve_damped_step(
    r_factor: FloatArray, is_fixed: BoolArray, ridge: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the step under the penalty (ridge * step)^2, and its lower triangular factor.

    The step is zero where `is_fixed` is True.
    """
    parameter_count = len(is_fixed)
    block, damped_r_factor = (
        np.zeros((parameter_count + 1, 2 * parameter_count)),
        np.zeros((parameter_count + 1, parameter_count + 1)),
    )
    for k in range(parameter_count + 1):
        if k == parameter_count or not is_fixed[k]:
            for h in range(min(k + 1, parameter_count)):
                block[k, h] = r_factor[h, k]
        if k < parameter_count:
            block[k, parameter_count + k] = (
                ridge[k] if ridge[k] > 1e-150 and not is_fixed[k] else 1.0
            )
    update_r_factor(damped_r_factor, block, 2 * parameter_count)
    step, lower_factor = np.zeros(parameter_count), np.zeros((parameter_count, parameter_count))
    for k in range(parameter_count - 1, -1, -1):
        total = damped_r_factor[k, parameter_count]
        for h in range(k, parameter_count):
            lower_factor[h, k] = damped_r_factor[k, h]
            total -= damped_r_factor[k, h] * step[h]
        step[k] = 0.0 if is_fixed[k] else total / damped_r_factor[k, k]
    return step, lower_factor


@kernel
def _predict_reduction(r_factor: FloatArray, step: FloatArray) -> float:
    """Return the reduction in the sum of squares that the linearised model predicts for `step`."""
    parameter_count, reduction = len(step), 0.0
    for k in range(parameter_count):
        fitted_change = dot(r_factor[k, k:parameter_count], step[k:])
        reduction += fitted_change * (2 * r_factor[k, parameter_count] - fitted_change)
    return reduction


@kernel
def _compute_scaled_norm(scales: FloatArray, step: FloatArray) -> float:
    sum_of_squares = 0.0
    for k in range(len(step)):
        sum_of_squares += (scales[k] * step[k]) ** 2
    return math.sqrt(sum_of_squares)


@kernel
def _solve_gauss_newton_step(
    problem: CurveProblem, r_factor: FloatArray, theta: FloatArray
) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Return the undamped step, its factor, and the mask of parameters with an active bound."""
    parameter_count, ridge = len(theta), _compute_column_norms(r_factor)
    is_fixed = np.empty(parameter_count, np.bool_)
    for k in range(parameter_count):
        ridge[k] *= _MIN_RELATIVE_RIDGE
        negative_gradient = 0.0
        for h in range(k + 1):
            negative_gradient += r_factor[h, k] * r_factor[h, parameter_count]
        is_at_lower, is_at_upper = theta[k] <= problem.lower[k], theta[k] >= problem.upper[k]
        is_fixed[k] = (is_at_lower and negative_gradient <= 0) or (
            is_at_upper and negative_gradient >= 0
        )
    step, lower_factor = _solve_damped_step(r_factor, is_fixed, ridge)
    return step, lower_factor, is_fixed


@kernel
def _solve_trust_region_step(
    r_factor: FloatArray, is_fixed: BoolArray, scales: FloatArray, radius: float
) -> FloatArray:
    """Return the best step of scaled norm <= 1.1 * `radius`, by Newton's method on the damping."""
    parameter_count, damping = len(is_fixed), 0.0
    norms, ridge, norm_gradient, step = (
        _compute_column_norms(r_factor),
        np.empty(parameter_count),
        np.empty(parameter_count),
        np.zeros(parameter_count),
    )
    for _ in range(50):
        for k in range(parameter_count):
            ridge[k] = max(math.sqrt(damping) * scales[k], _MIN_RELATIVE_RIDGE * norms[k])
        step, lower_factor = _solve_damped_step(r_factor, is_fixed, ridge)
        step_norm = _compute_scaled_norm(scales, step)
        if step_norm <= 1.1 * radius:
            break
        for k in range(parameter_count):
            norm_gradient[k] = scales[k] * scales[k] * step[k] / step_norm
        solve_lower_triangular(lower_factor, norm_gradient)
        damping += max(
            damping / 10, (step_norm / radius - 1) / dot(norm_gradient, norm_gradient), 1e-300
        )
    return step


@kernel
def _propose_feasible_step(
    problem: CurveProblem,
    r_factor: FloatArray,
    theta: FloatArray,
    is_fixed: BoolArray,
    scales: FloatArray,
    radius: float,
) -> FloatArray:
    """Return a damped step, fixing each parameter that is on a bound and would cross it."""
    is_fixed = is_fixed.copy()
    while True:
        step, is_blocked = _solve_trust_region_step(r_factor, is_fixed, scales, radius), False
        for k in range(len(theta)):
            if step[k] != 0 and theta[k] == (problem.lower if step[k] < 0 else problem.upper)[k]:
                is_fixed[k] = is_blocked = True
        if not is_blocked:
            return step


@kernel
def _apply_bounded_step(problem: CurveProblem, theta: FloatArray, step: FloatArray) -> FloatArray:
    """Return `theta + step`, truncated exactly at the first bound. `step` is scaled in place."""
    step_fraction, trial = 1.0, theta.copy()
    for k in range(len(theta)):
        if step[k] != 0:
            bound = (problem.lower if step[k] < 0 else problem.upper)[k]
            step_fraction = min(step_fraction, (bound - theta[k]) / step[k])
    for k in range(len(theta)):
        if step[k] != 0:
            bound = (problem.lower if step[k] < 0 else problem.upper)[k]
            trial[k] = (
                bound
                if (bound - theta[k]) / step[k] <= step_fraction
                else theta[k] + step_fraction * step[k]
            )
            step[k] *= step_fraction
    return trial


@kernel
def _minimise_sse(
    problem: CurveProblem, theta: FloatArray, tolerance: float, max_iterations: int
) -> tuple[FloatArray, float, FloatArray, FloatArray, BoolArray, int, int]:
    parameter_count, response_error = (
        len(theta),
        _RELATIVE_ROUNDING_ERROR * _compute_scaled_norm(problem.sqrt_weights, problem.y),
    )
    r_factor, sse = _linearise_model(problem, theta)
    scales, radius, iteration = np.zeros(parameter_count), math.nan, 0
    newton_step, lower_factor, is_fixed = _solve_gauss_newton_step(problem, r_factor, theta)
    status = Status.ITERATION_LIMIT.value if sse < math.inf else Status.FAILED.value
    while sse < math.inf and iteration < max_iterations:
        # The change in the curve from rounding the parameters. It is significant for a location
        # parameter that is an epoch timestamp.
        norms = _compute_column_norms(r_factor)
        resolution = _MACHINE_EPSILON * _compute_scaled_norm(norms, theta)
        newton_reduction, response_sse_error = (
            _predict_reduction(r_factor, newton_step),
            response_error * (response_error + math.sqrt(sse)),
        )
        sse_error = max(response_sse_error, resolution * (resolution + math.sqrt(sse)))
        if newton_reduction <= max(
            tolerance * tolerance * sse, response_error * response_error / 100, resolution**2 / 4
        ):
            theta, status = _apply_bounded_step(problem, theta, newton_step), Status.CONVERGED.value
            break
        iteration += 1
        for k in range(parameter_count):
            scales[k] = max(scales[k], norms[k] if norms[k] > 0 or iteration > 1 else 1.0)
        if iteration == 1:
            radius = (
                _compute_scaled_norm(scales, theta)
                if _compute_scaled_norm(scales, theta) > response_error
                else norms[parameter_count]
            )
        step = _propose_feasible_step(problem, r_factor, theta, is_fixed, scales, radius)
        step_norm = _compute_scaled_norm(scales, step)
        trial = _apply_bounded_step(problem, theta, step)
        trial_r_factor, trial_sse = _linearise_model(problem, trial)
        trial_newton_step, trial_lower_factor, trial_is_fixed = _solve_gauss_newton_step(
            problem, trial_r_factor, trial
        )
        reduction = _predict_reduction(r_factor, step)
        ratio = (sse - trial_sse) / reduction
        if reduction <= sse_error and trial_sse <= sse + sse_error:
            # The change in the sum of squares is below rounding error, so compare the predicted
            # Gauss-Newton reductions instead.
            is_closer = (
                _predict_reduction(trial_r_factor, trial_newton_step) < 0.99 * newton_reduction
            )
            ratio = 0.5 if is_closer or _compute_scaled_norm(scales, step) < step_norm else 0.0
        if not ratio > 0.25:
            radius = min(radius, step_norm) * (0.5 if ratio > -1 else 0.25)
        elif ratio > 0.75:
            radius = max(radius, 2 * step_norm)
        if ratio > 1e-4:
            theta, r_factor, sse = trial, trial_r_factor, trial_sse
            newton_step, lower_factor, is_fixed = (
                trial_newton_step,
                trial_lower_factor,
                trial_is_fixed,
            )
        elif not reduction > sse_error / 100:
            is_stationary = newton_reduction <= max(
                1e-10 * sse, 100 * response_sse_error, sse_error
            )
            status = Status.CONVERGED.value if is_stationary else Status.FAILED.value
            break
    covariance_root, norms = (
        np.zeros((parameter_count, parameter_count)),
        _compute_column_norms(r_factor),
    )
    for k in range(parameter_count):
        covariance_root[k, k] = 0.0 if is_fixed[k] else 1.0
        solve_lower_triangular(lower_factor, covariance_root[k])
        if is_fixed[k]:
            status = Status.BOUNDARY.value if status == Status.CONVERGED.value else status
        elif sse < math.inf and not (
            norms[k] > 1e-130 and abs(lower_factor[k, k]) > RANK_TOLERANCE * norms[k]
        ):
            status = Status.SINGULAR.value
    return theta, sse, r_factor, covariance_root, is_fixed, iteration, status
