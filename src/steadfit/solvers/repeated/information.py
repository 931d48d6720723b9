"""The expected information and the exact Hessian of the deviance, in `likelihood`'s notation."""

from collections.abc import Iterator

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.repeated.likelihood import (
    Evaluation,
    Scores,
    get_trace_root,
    sum_outer_products,
)
from steadfit.solvers.repeated.problem import BlockProblem, Patterns, iterate_chunks


def compute_derivative_grams(
    problem: BlockProblem, evaluation: Evaluation, scores: Scores
) -> FloatArray:
    """Return A'W Vₕ WA for each parameter of the block components."""
    (block_count, slot_count, width), grams = problem.data.shape, []
    for component, stack in zip(problem.block_components, scores.block_derivatives, strict=True):
        total, blocks = np.zeros((len(stack), width, width)), np.arange(block_count)
        blocks = blocks[component.members[problem.templates] > 0]
        if stack.shape[1] == 1 and len(stack) > slot_count:
            # The products of each pair of slots serve all the parameters.
            for chunk in iterate_chunks(len(blocks), slot_count * width // 16):
                weighted = evaluation.weighted_data[blocks[chunk]]
                for slot in range(slot_count):
                    products = weighted[:, slot].T @ weighted.reshape(len(weighted), -1)
                    by_slot = products.reshape(width, slot_count, width)
                    total += np.tensordot(stack[:, 0, slot], by_slot, (1, 1))
        else:
            for chunk in iterate_chunks(len(blocks), slot_count * max(width, slot_count) // 16):
                weighted = evaluation.weighted_data[blocks[chunk]]
                templates = problem.templates[blocks[chunk]] if stack.shape[1] > 1 else 0
                for gram, derivative in zip(total, stack, strict=True):
                    products = (derivative[templates] @ weighted).reshape(-1, width)
                    gram += weighted.reshape(-1, width).T @ products
        grams.append(total[:, :-1, :-1])
    return np.concatenate(grams)


def iterate_pattern_derivatives(
    problem: BlockProblem, patterns: Patterns, scores: Scores
) -> Iterator[tuple[slice, FloatArray]]:
    """Yield chunks of patterns, and their Vₕ with shape (patterns, parameters, slots, slots)."""
    entry_count = problem.parameter_count * problem.data.shape[1] ** 2
    for chunk in iterate_chunks(len(patterns.counts), entry_count):
        stacks = zip(problem.block_components, scores.block_derivatives, strict=True)
        parts = [part.select_templates(stack, patterns.templates[chunk]) for part, stack in stacks]
        yield chunk, np.ascontiguousarray(np.concatenate(parts).swapaxes(0, 1))


def _compute_traces(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return tr(left[h] @ right[j]) for each h and j."""
    return np.tensordot(left, right, ((1, 2), (2, 1)))


def compute_expected_information(
    problem: BlockProblem,
    patterns: Patterns,
    evaluation: Evaluation,
    scores: Scores,
    derivative_grams: FloatArray,
) -> FloatArray:
    """Return tr(P Vₕ P Vⱼ), the expected Hessian. Under ML, V⁻¹ replaces P."""
    trace_root, count = get_trace_root(problem, evaluation), len(derivative_grams)
    explained = sum_outer_products(patterns, evaluation, np.pad(trace_root, ((0, 1), (0, 0))))
    outer = patterns.counts[:, None, None] * evaluation.precisions - 2 * explained
    whitened = trace_root.T @ derivative_grams @ trace_root
    within = _compute_traces(whitened, whitened)
    for chunk, derivatives in iterate_pattern_derivatives(problem, patterns, scores):
        stacked = derivatives.reshape(len(derivatives), -1, derivatives.shape[-1])
        left = (stacked @ evaluation.precisions[chunk]).reshape(derivatives.shape)
        right = (stacked @ outer[chunk]).reshape(derivatives.shape)
        within += np.tensordot(left, right, ((0, 2, 3), (0, 3, 2)))
    information = np.zeros((problem.parameter_count,) * 2)
    information[:count, :count] = within
    if problem.shared_components:
        # PA = WA @ residual_map
        residual_map = np.eye(len(trace_root)) - trace_root @ (trace_root.T @ evaluation.gram)
        mapped = residual_map @ scores.shared_derivatives @ residual_map.T
        information[:count, count:] = 2 * _compute_traces(derivative_grams, mapped)
        products = scores.shared_derivatives @ (evaluation.gram @ residual_map)
        information[count:, count:] = _compute_traces(products, products)
    return (information + information.T) / 2


def compute_hessian(
    problem: BlockProblem, evaluation: Evaluation, scores: Scores, expected: FloatArray
) -> FloatArray:
    """Return the Hessian of the deviance, given the `expected` information."""
    hessian = 2 * scores.average_information - expected
    parts = zip(problem.components, problem.parameter_slices, scores.matrix_gradients, strict=True)
    for component, own, gradient in parts:
        structure = component.structure
        hessian[own, own] += structure.compute_curvature(evaluation.parameters[own], gradient)
    return (hessian + hessian.T) / 2


def decompose_information(information: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return eigenvalues and directions, after scaling `information` to a unit diagonal.

    The inverse is `directions / values @ directions.T`. Parameters are of order one, so a diagonal
    entry below 1e-8 means no information, and is not scaled up.
    """
    norms = np.sqrt(np.maximum(np.abs(information.diagonal()), 1e-8))
    values, vectors = np.linalg.eigh(information / norms / norms[:, None])
    return values, vectors / norms[:, None]
