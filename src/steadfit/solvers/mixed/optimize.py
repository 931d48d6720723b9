"""Minimise the deviance over covariance matrices, boundary included.

Each term's covariance is basis shape basis', with the basis chosen so that an average level has
unit information. Fisher's information for `shape` is then about the number of levels times the
identity, whatever the units. Two steps alternate. A scoring step, projected on the positive
semi-definite matrices, lets a variance reach zero or leave it. BFGS on the Cholesky factor then
converges quickly, also along the curved boundary, where projected steps converge slowly.
"""

import math

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.compiler_hints import inline
from steadfit.solvers.jit import kernel
from steadfit.solvers.linalg.sparse_pattern import SparsityPattern
from steadfit.solvers.linalg.symmetric import (
    combine_linearly,
    compute_matrix_power,
    compute_sandwich_product,
    decompose_symmetric,
    multiply_flattened,
    multiply_stacks,
    transpose_stack,
)
from steadfit.solvers.linalg.vector_sums import dot
from steadfit.solvers.mixed.likelihood import MixedModelEquations, evaluate_objective
from steadfit.solvers.status import Status

_CONVERGED, _UNBOUNDED = int(Status.CONVERGED), int(Status.UNBOUNDED)
_ITERATION_LIMIT, _FAILED = int(Status.ITERATION_LIMIT), int(Status.FAILED)

# A residual sum of squares below this fraction of the total has fewer than four correct digits.
_EXACT_FIT_TOLERANCE = 1e-12
# A variance below this fraction of one level's sampling variance is rounding error.
ZERO_VARIANCE_TOLERANCE = 1e-10
# Tolerance on the squared distance to the optimum, in standard errors, before the final step.
_CONVERGENCE_TOLERANCE = 1e-12


@kernel
def minimize_deviance(
    pattern: SparsityPattern, equations: MixedModelEquations, basis: FloatArray, shape: FloatArray
) -> tuple[int, float, FloatArray, FloatArray]:
    """Minimize from `basis` and `shape`. Return the status, deviance, basis and shape."""
    widths, has_converged = pattern.widths, False
    level_counts = _count_levels(pattern, equations)
    value, gradient, information = evaluate_objective(pattern, equations, basis, shape)
    for _ in range(200):
        if not value < math.inf:
            return _FAILED, value, basis, shape
        if equations.factor[-1] < _EXACT_FIT_TOLERANCE * equations.cross_products[-1]:
            return _UNBOUNDED, value, basis, shape
        changed, basis, shape = _rescale_basis(information, level_counts, widths, basis, shape)
        if changed:
            value, gradient, information = evaluate_objective(pattern, equations, basis, shape)
        target, decrement = _compute_scoring_step(shape, gradient, level_counts, widths)
        if (
            has_converged
            and decrement < 1e-7 + 1e3 * _estimate_rounding_error(pattern, equations)[0]
        ):
            return _CONVERGED, value, basis, shape
        step_size = 1.0
        while step_size > 1e-6:
            trial = combine_linearly(1 - step_size, shape, step_size, target)
            evaluation = evaluate_objective(pattern, equations, basis, trial)
            if evaluation[0] <= value or step_size < 1e-5:
                shape, (value, gradient, information) = trial, evaluation
                break
            step_size *= 0.25
        has_converged, basis, shape, value, gradient, information = _run_bfgs(
            pattern, equations, level_counts, basis, shape, value, gradient, information
        )
    return _ITERATION_LIMIT, value, basis, shape


@kernel
def _estimate_rounding_error(
    pattern: SparsityPattern, equations: MixedModelEquations
) -> tuple[float, float]:
    """Return the rounding errors of the predicted decrement and of the deviance."""
    rounding = (
        1e-15 * math.sqrt(len(pattern.term)) * equations.cross_products[-1] / equations.factor[-1]
    )
    return equations.df * rounding**2, equations.df * (10 * rounding + 1e-8)


@inline
@kernel
def _count_levels(pattern: SparsityPattern, equations: MixedModelEquations) -> FloatArray:
    """Count each term's nonempty levels, with a minimum of one."""
    level_counts = np.zeros(len(pattern.widths))
    for j in range(len(pattern.term)):
        if pattern.first[j] == j and equations.cross_products[pattern.diagonal[j]] > 0:
            level_counts[pattern.term[j]] += equations.multiplicities[j]
    for t in range(len(level_counts)):
        level_counts[t] = max(level_counts[t], 1.0)
    return level_counts


@inline
@kernel
def _rescale_basis(
    information: FloatArray,
    level_counts: FloatArray,
    widths: IntArray,
    basis: FloatArray,
    shape: FloatArray,
) -> tuple[bool, FloatArray, FloatArray]:
    """Change the basis if an average level's information has drifted far from the identity."""
    values, vectors = decompose_symmetric(information, widths)
    needs_rescaling = False
    for t in range(len(widths)):
        for a in range(widths[t]):
            mean = values[t, a] / level_counts[t]
            # A smaller value is rounding error: the direction has no information and is not
            # rescaled.
            values[t, a] = mean if mean > 1e-6 else 1.0
            needs_rescaling = needs_rescaling or not 1 / 2 < values[t, a] < 2
    if not needs_rescaling:
        return False, basis, shape
    basis = multiply_stacks(basis, compute_matrix_power(values, vectors, widths, -0.5), widths)
    return (
        True,
        basis,
        compute_sandwich_product(compute_matrix_power(values, vectors, widths, 0.5), shape, widths),
    )


@inline
@kernel
def _compute_scoring_step(
    shape: FloatArray, gradient: FloatArray, level_counts: FloatArray, widths: IntArray
) -> tuple[FloatArray, float]:
    """Return the projected Fisher scoring update and its squared length in standard errors."""
    size = shape.size // len(widths)
    unconstrained, decrement = np.zeros(shape.shape), 0.0
    for a in range(shape.size):
        unconstrained.flat[a] = shape.flat[a] - gradient.flat[a] / level_counts[a // size]
    values, vectors = decompose_symmetric(unconstrained, widths)
    target = compute_matrix_power(values, vectors, widths, 1.0)
    for a in range(shape.size):
        decrement += level_counts[a // size] * (target.flat[a] - shape.flat[a]) ** 2
    return target, decrement


@inline
@kernel
def _run_bfgs(
    pattern: SparsityPattern,
    equations: MixedModelEquations,
    level_counts: FloatArray,
    basis: FloatArray,
    shape: FloatArray,
    value: float,
    gradient: FloatArray,
    information: FloatArray,
) -> tuple[bool, FloatArray, FloatArray, float, FloatArray, FloatArray]:
    """Run BFGS at the rank of `shape`, until convergence or until the basis needs rescaling."""
    widths, k = pattern.widths, shape.shape[1]
    values, vectors = decompose_symmetric(shape, widths)
    inverse_rotation = transpose_stack(vectors)
    basis = multiply_stacks(basis, vectors, widths)
    gradient = multiply_stacks(inverse_rotation, multiply_stacks(gradient, vectors, widths), widths)
    information = multiply_stacks(
        inverse_rotation, multiply_stacks(information, vectors, widths), widths
    )
    factor, inverse_hessian = np.zeros(shape.shape), np.zeros((shape.size, shape.size))
    for t in range(len(widths)):
        for j in range(widths[t]):
            if values[t, j] > ZERO_VARIANCE_TOLERANCE:
                factor[t, j, j] = math.sqrt(values[t, j])
                for i in range(j, widths[t]):
                    fisher = (4 if i == j else 2) * values[t, j] * information[t, j, j]
                    curvature = fisher * information[t, i, i] / level_counts[t]
                    index = (t * k + i) * k + j
                    inverse_hessian[index, index] = 1 / (
                        curvature + 2 * abs(gradient[t, i, i]) + 1e-9
                    )
    factor_gradient, has_converged = (
        multiply_stacks(combine_linearly(2.0, gradient, 0.0, gradient), factor, widths),
        False,
    )
    for _ in range(50 + 5 * shape.size):
        direction = multiply_flattened(inverse_hessian, factor_gradient)
        decrement = dot(direction.ravel(), factor_gradient.ravel())
        decrement_error, deviance_error = _estimate_rounding_error(pattern, equations)
        if decrement < _CONVERGENCE_TOLERANCE + decrement_error:
            factor, has_converged = combine_linearly(1.0, factor, -1.0, direction), True
            break
        # Bracket a step that meets Wolfe's conditions.
        low, step_size, high = (
            0.0,
            min(1.0, 1 / math.sqrt(dot(direction.ravel(), direction.ravel()))),
            math.inf,
        )
        for _ in range(30):
            trial = combine_linearly(1.0, factor, -step_size, direction)
            evaluation = evaluate_objective(
                pattern, equations, basis, multiply_stacks(trial, transpose_stack(trial), widths)
            )
            new_gradient = multiply_stacks(
                combine_linearly(2.0, evaluation[1], 0.0, evaluation[1]), trial, widths
            )
            descent_rate = dot(direction.ravel(), new_gradient.ravel())
            # Near the optimum the deviance change is below rounding error, but the derivative is
            # accurate.
            is_approximate_wolfe = (
                evaluation[0] <= value + deviance_error and descent_rate >= -0.9 * decrement
            )
            if not (evaluation[0] <= value - 1e-4 * step_size * decrement or is_approximate_wolfe):
                high = step_size
            elif (
                descent_rate > 0.9 * decrement
                and dot(trial.ravel(), trial.ravel()) < 100 * shape.size
            ):
                low = step_size
            else:
                break
            step_size = 4 * step_size if high == math.inf else (low + high) / 2
        else:
            # The line search found no Wolfe step in 30 trials; treat as converged.
            has_converged = True
            break
        step, gradient_change = (
            combine_linearly(1.0, trial, -1.0, factor),
            combine_linearly(1.0, new_gradient, -1.0, factor_gradient),
        )
        _update_inverse_hessian(inverse_hessian, step, gradient_change)
        factor, factor_gradient, (value, gradient, information) = trial, new_gradient, evaluation
        if dot(factor.ravel(), factor.ravel()) > 10 * k * len(widths):
            break
    shape = multiply_stacks(factor, transpose_stack(factor), widths)
    return has_converged, basis, shape, value, gradient, information


@kernel
def _update_inverse_hessian(
    inverse_hessian: FloatArray, step: FloatArray, gradient_change: FloatArray
) -> None:
    """Apply the BFGS update to `inverse_hessian` in place."""
    hessian_product = multiply_flattened(inverse_hessian, gradient_change).ravel()
    flat_step, flat_change = step.ravel(), gradient_change.ravel()
    curvature = dot(flat_step, flat_change)
    if curvature > 0:
        step_weight = 1 + dot(flat_change, hessian_product) / curvature
        for a in range(step.size):
            for b in range(step.size):
                cross_term = hessian_product[a] * flat_step[b] + flat_step[a] * hessian_product[b]
                inverse_hessian[a, b] += (
                    step_weight * flat_step[a] * flat_step[b] - cross_term
                ) / curvature
