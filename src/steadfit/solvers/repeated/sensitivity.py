"""The effect of estimating the covariance parameters on the covariance Φ of β."""

from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.repeated.information import (
    compute_derivative_grams,
    compute_expected_information,
    compute_hessian,
    decompose_information,
    iterate_pattern_derivatives,
)
from steadfit.solvers.repeated.likelihood import Evaluation, Scores, compute_scores
from steadfit.solvers.repeated.problem import BlockProblem, Patterns, iterate_chunks
from steadfit.solvers.repeated.solve import SINGULARITY_TOLERANCE

# A parameter with less expected information has converged to its boundary.
_MIN_INFORMATION = 1e-9


class Sensitivity(NamedTuple):
    """In coordinates in which Φ is the identity: those of the root of `compute_coefficients`."""

    derivatives: FloatArray  # Of Φ, along uncorrelated directions with sampling variance 2.
    # Kenward and Roger's (1997) adjusted covariance is I + first_order - second_order.
    first_order: FloatArray | None = None
    second_order: FloatArray | None = None


def compute_sensitivity(
    problem: BlockProblem,
    evaluation: Evaluation,
    *,
    adjusts_covariance: bool = False,
    uses_expected_information: bool = False,
) -> Sensitivity:
    """Differentiate Φ at `evaluation`, a fit of all rows. A zero variance stays fixed."""
    patterns = problem.find_patterns()
    scores = compute_scores(problem, patterns, evaluation)
    grams = compute_derivative_grams(problem, evaluation, scores)
    information = compute_expected_information(problem, patterns, evaluation, scores, grams)
    is_free = information.diagonal() > _MIN_INFORMATION
    if not uses_expected_information:
        information = compute_hessian(problem, evaluation, scores, information)
    values, directions = decompose_information(information * np.outer(is_free, is_free))
    is_kept = values > SINGULARITY_TOLERANCE
    directions = directions[:, is_kept] / np.sqrt(values[is_kept])
    # B = V⁻¹XΦ^½ is WA @ fixed_map.
    fixed_map = evaluation.root[:, problem.shared_column_count :]
    totals = evaluation.gram @ fixed_map  # A'B
    block_products = grams @ fixed_map  # A'W Vₕ B
    shared_products = scores.shared_derivatives @ totals  # Vₕ B = A @ shared_products[h]
    derivatives = np.concatenate([fixed_map.T @ block_products, totals.T @ shared_products])
    derivatives = np.tensordot(directions.T, derivatives, 1)
    if not adjusts_covariance:
        return Sensitivity(derivatives)

    # The first-order term is 2 Σ Wₕⱼ (Vₕ B)' P (Vⱼ B), where W = 2 directions @ directions.T.
    block_directions, shared_directions = np.split(directions, [len(grams)])
    block_products = np.tensordot(block_directions.T, block_products, 1)
    shared_products = np.tensordot(shared_directions.T, shared_products, 1)
    products = block_products + evaluation.gram @ shared_products
    explained = evaluation.root.T @ products
    between = (
        shared_products.mT @ products
        + block_products.mT @ shared_products
        - explained.mT @ explained
    ).sum(axis=0)
    covariance = 2 * directions @ directions.T
    within = _sum_derivative_products(problem, patterns, evaluation, scores, covariance)
    bias = np.zeros_like(within)
    for component, own in problem.iterate_block_components():
        matrix = component.structure.compute_bias(evaluation.parameters[own], covariance[own, own])
        if matrix is not None:
            bias += component.select_templates(component.expand_matrix(matrix), patterns.templates)
    first_order, second_order = (
        _sum_quadratic_forms(patterns, evaluation, fixed_map, by_pattern)
        for by_pattern in (2 * within, bias / 2)
    )
    return Sensitivity(derivatives, first_order + 4 * between, second_order)


def _sum_derivative_products(
    problem: BlockProblem,
    patterns: Patterns,
    evaluation: Evaluation,
    scores: Scores,
    covariance: FloatArray,
) -> FloatArray:
    """Return Σ covariance[h, j] Vₕ W Vⱼ for each pattern, over the block components."""
    total = np.empty_like(evaluation.precisions)
    for chunk, derivatives in iterate_pattern_derivatives(problem, patterns, scores):
        pattern_count, count, slot_count, _ = derivatives.shape
        combined = covariance[:count, :count] @ derivatives.reshape(pattern_count, count, -1)
        right = evaluation.precisions[chunk, None] @ combined.reshape(derivatives.shape)
        shape = pattern_count, -1, slot_count
        total[chunk] = derivatives.reshape(shape).mT @ right.reshape(shape)
    return total


def _sum_quadratic_forms(
    patterns: Patterns, evaluation: Evaluation, fixed_map: FloatArray, by_pattern: FloatArray
) -> FloatArray:
    """Return B'MB, where M is block-diagonal with the blocks `by_pattern`."""
    block_count, slot_count, width = evaluation.weighted_data.shape
    total = np.zeros((fixed_map.shape[1],) * 2)
    for chunk in iterate_chunks(block_count * by_pattern.any(), slot_count * width):
        columns = evaluation.weighted_data[chunk, :, :-1] @ fixed_map
        products = by_pattern[patterns.indices[chunk]] @ columns
        total += np.tensordot(columns, products, ((0, 1), (0, 1)))
    return total
