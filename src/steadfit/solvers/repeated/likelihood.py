"""The deviance with β profiled out, its gradient, and the average information.

A is the design [Z X], and W the inverse of the block-diagonal part of V. The projection of REML is
P = W - WA C A'W, where C is the covariance of the prediction errors of A's coefficients.
"""

import math
from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.linalg.qr import solve_upper
from steadfit.solvers.repeated.problem import BlockProblem, Patterns, iterate_chunks

# A smaller pivot, relative to its diagonal entry, is rounding error.
_MIN_RELATIVE_PIVOT = 1e-14


class Evaluation(NamedTuple):
    """The generalized least-squares fit at one value of the covariance parameters."""

    parameters: FloatArray
    deviance: float
    precisions: FloatArray  # W by pattern, with zeros in the unused slots.
    weighted_data: FloatArray  # W [A y]
    gram: FloatArray  # A'WA
    root: FloatArray  # C = root @ root.T. Its leading columns give V⁻¹ instead of P.
    coefficients: FloatArray
    weighted_residuals: FloatArray  # Py, by block and slot.
    max_inflation: float  # The largest ratio of a row's variance to that given its block.


class Scores(NamedTuple):
    """The derivatives of the deviance and of V, with respect to the covariance parameters."""

    gradient: FloatArray
    average_information: FloatArray  # y'P Vₕ P Vⱼ P y, which estimates the Hessian.
    block_derivatives: list[FloatArray]  # By component: (parameters, templates or 1, slots, slots).
    shared_derivatives: FloatArray  # Eₕ, where Vₕ = A Eₕ A'.
    matrix_gradients: list[FloatArray]  # By component: the gradient in its structure's matrix.


def evaluate_deviance(
    problem: BlockProblem, patterns: Patterns, parameters: FloatArray
) -> Evaluation | None:
    """Return None if a block is not positive definite, or the rows do not determine β."""
    data, column_count = problem.data, problem.column_count
    shared_count = problem.shared_column_count
    covariances = problem.build_covariances(parameters, patterns.templates)
    covariances = covariances * patterns.pair_mask + patterns.padding
    loadings = np.eye(column_count)
    for component, own in problem.iterate_shared_components():
        loadings[component.entries] = component.structure.build_factor(parameters[own])
    try:
        pivots = np.linalg.cholesky(covariances).diagonal(axis1=1, axis2=2)
        precisions = np.linalg.inv(covariances) * patterns.pair_mask
        weighted = precisions[patterns.indices] @ data
        cross = data.reshape(-1, column_count + 1).T @ weighted.reshape(-1, column_count + 1)
        equations = loadings.T @ cross[:-1, :-1] @ loadings
        equations[range(shared_count), range(shared_count)] += 1.0
        lower = np.asarray(np.linalg.cholesky(equations), dtype=np.float64)
    except np.linalg.LinAlgError:
        return None
    if (lower.diagonal() ** 2 < _MIN_RELATIVE_PIVOT * equations.diagonal()).any():
        return None
    inverse = solve_upper(lower.T, np.eye(column_count))
    root = loadings @ inverse
    spherical = inverse @ (cross[-1, :-1] @ root)
    coefficients = loadings @ spherical
    combination = np.append(-coefficients, 1.0)
    # A product of the flattened array is one BLAS call instead of one for each block.
    residuals, weighted_residuals = (
        np.tensordot(values, combination, 1) for values in (data, weighted)
    )
    reml_rank = len(problem.fixed_root) * problem.reml
    deviance = float(
        2 * patterns.counts @ np.log(pivots).sum(axis=1)
        + 2 * np.log(lower.diagonal()[: shared_count + reml_rank]).sum()
        - 2 * np.log(problem.fixed_root.diagonal()[:reml_rank]).sum()
        + np.vdot(residuals, weighted_residuals)
        + spherical[:shared_count] @ spherical[:shared_count]
        + (patterns.row_count - reml_rank) * math.log(2 * math.pi)
        - patterns.log_weight_sum
    )
    if not math.isfinite(deviance):
        return None
    inflation = float(np.einsum("gaa,gaa->ga", precisions, covariances).max())
    results = cross[:-1, :-1], root, coefficients, weighted_residuals, inflation
    return Evaluation(parameters, deviance, precisions, weighted, *results)


def get_trace_root(problem: BlockProblem, evaluation: Evaluation) -> FloatArray:
    """Return the root of the C in the deviance's traces: that of P for REML, and of V⁻¹ for ML."""
    return evaluation.root if problem.reml else evaluation.root[:, : problem.shared_column_count]


def sum_outer_products(
    patterns: Patterns, evaluation: Evaluation, combinations: FloatArray
) -> FloatArray:
    """Sum BB' over the blocks of each pattern, where B is W [A y] @ `combinations`."""
    weighted = evaluation.weighted_data
    block_count, slot_count, width = weighted.shape
    products = np.empty((block_count, slot_count, slot_count))
    for chunk in iterate_chunks(block_count, slot_count * width):
        columns = np.tensordot(weighted[chunk], combinations, 1)
        products[chunk] = columns @ np.ascontiguousarray(columns.mT)
    return patterns.sum_blocks(products)


def compute_scores(problem: BlockProblem, patterns: Patterns, evaluation: Evaluation) -> Scores:
    parameters, gram, column_count = evaluation.parameters, evaluation.gram, problem.column_count
    trace_root = get_trace_root(problem, evaluation)
    combinations = np.zeros((column_count + 1, trace_root.shape[1] + 1))
    combinations[:-1, :-1], combinations[:-1, -1] = trace_root, -evaluation.coefficients
    combinations[-1, -1] = 1.0
    # The gradient in V is P - Pyy'P. A component needs only its diagonal blocks.
    by_pattern = patterns.counts[:, None, None] * evaluation.precisions
    by_pattern -= sum_outer_products(patterns, evaluation, combinations)
    by_template = np.zeros((len(problem.block_components[0].members), *by_pattern.shape[1:]))
    np.add.at(by_template, patterns.templates, by_pattern)
    derivatives = [
        component.structure.compute_derivatives(parameters[own])
        for component, own in zip(problem.components, problem.parameter_slices, strict=True)
    ]
    matrix_gradients = [part.reduce_gradient(by_template) for part in problem.block_components]
    block_derivatives = [
        component.expand_matrix(stack)
        for component, stack in zip(problem.block_components, derivatives, strict=False)
    ]
    shared_derivatives = np.zeros((0, column_count, column_count))
    totals = np.zeros(column_count)  # A'Py
    if problem.shared_components:
        totals = np.tensordot(evaluation.weighted_residuals, problem.data, 2)[:-1]
        explained = gram @ trace_root
        by_column = gram - explained @ explained.T - np.outer(totals, totals)
        matrix_gradients += [by_column[part.entries].sum(0) for part in problem.shared_components]
        stacks = zip(problem.shared_components, derivatives[len(block_derivatives) :], strict=True)
        shared_derivatives = np.concatenate(
            [component.expand_matrices(stack, column_count) for component, stack in stacks]
        )
    gradient = np.concatenate(
        [
            stack.reshape(len(stack), -1) @ matrix.ravel()
            for stack, matrix in zip(derivatives, matrix_gradients, strict=True)
        ]
    )
    information = _compute_average_information(
        problem, patterns, evaluation, block_derivatives, shared_derivatives @ totals
    )
    return Scores(gradient, information, block_derivatives, shared_derivatives, matrix_gradients)


def _compute_average_information(
    problem: BlockProblem,
    patterns: Patterns,
    evaluation: Evaluation,
    block_derivatives: list[FloatArray],
    shared_effects: FloatArray,
) -> FloatArray:
    """Return U'PU, where U has a column Vₕ Py for each parameter (Gilmour and others, 1995)."""
    (block_count, slot_count, width), count = problem.data.shape, problem.parameter_count
    information, cross = np.zeros((count, count)), np.zeros((width, count))
    # With the parameter last, a common component needs one matrix product for all blocks.
    stacks = [
        stack.transpose(1, 2, 3, 0).reshape(stack.shape[1], slot_count, -1)
        for stack in block_derivatives
    ]
    for chunk in iterate_chunks(block_count, slot_count * max(count, slot_count)):
        residuals, templates = evaluation.weighted_residuals[chunk], problem.templates[chunk]
        columns = np.empty((len(residuals), slot_count, count))
        for (component, own), stack in zip(problem.iterate_block_components(), stacks, strict=True):
            masked = residuals * component.members[templates, None]
            products = masked @ stack[0] if len(stack) == 1 else masked[:, None] @ stack[templates]
            columns[:, :, own] = products.reshape(len(residuals), slot_count, -1)
        if len(shared_effects):
            columns[:, :, -len(shared_effects) :] = problem.data[chunk, :, :-1] @ shared_effects.T
        weighted = (evaluation.precisions[patterns.indices[chunk]] @ columns).reshape(-1, count)
        information += columns.reshape(-1, count).T @ weighted
        cross += problem.data[chunk].reshape(-1, width).T @ weighted
    explained = evaluation.root.T @ cross[:-1]
    return np.asarray(information - explained.T @ explained)
