"""Predicted random effects, and predictions of each row from the other rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from steadfit.arrays import BoolArray, FloatArray
from steadfit.solvers.mixed.problem import RandomTermArrays
from steadfit.solvers.repeated.likelihood import Evaluation
from steadfit.solvers.repeated.problem import BlockProblem, Patterns

# Relative to the response's variance, a smaller variance of a random term is zero.
_ZERO_VARIANCE_TOLERANCE = 1e-10
# A row of which the other rows determine less than this fraction has no deletion residual.
_MIN_RESIDUAL_FRACTION = 1e-8


def compute_term_roots(problem: BlockProblem, parameters: FloatArray) -> list[FloatArray]:
    """Return a root of each term's covariance, with as many columns as its rank."""
    roots = []
    for index, root in zip(problem.term_components, problem.term_roots, strict=True):
        own = parameters[problem.parameter_slices[index]]
        values, vectors = np.linalg.eigh(problem.components[index].structure.build_matrix(own))
        is_kept = values > _ZERO_VARIANCE_TOLERANCE
        roots.append(root @ (vectors[:, is_kept] * np.sqrt(values[is_kept])))
    return roots


def predict_random_effects(
    problem: BlockProblem, evaluation: Evaluation, terms: Sequence[RandomTermArrays]
) -> list[FloatArray]:
    """Return GZ'Py, level by effect, for each term."""
    residuals = evaluation.weighted_residuals[problem.blocks, problem.slots] * problem.root_weights
    effects = []
    for term, root in zip(terms, compute_term_roots(problem, evaluation.parameters), strict=True):
        totals = [np.bincount(term.levels, residuals * column, term.size) for column in term.z.T]
        effects.append(np.column_stack(totals) @ root @ root.T)
    return effects


class DeletionErrors(NamedTuple):
    """Each row, against its prediction from the fitted rows other than itself."""

    errors: FloatArray
    sd: FloatArray  # Of the error, given the covariance parameters. NaN if there is no prediction.


def _invert_blocks(
    problem: BlockProblem, patterns: Patterns, parameters: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each pattern's covariance over all slots, and the inverse over its own."""
    covariances = problem.build_covariances(parameters, patterns.templates)
    precisions = np.linalg.inv(covariances * patterns.pair_mask + patterns.padding)
    return covariances, precisions * patterns.pair_mask


def condition_rows(
    problem: BlockProblem, patterns: Patterns, parameters: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Subtract from each row of [A y] its regression on its block's other rows in `patterns`.

    Also return the conditional variances.
    """
    rows = problem.blocks, problem.slots
    covariances, precisions = _invert_blocks(problem, patterns, parameters)
    slopes = covariances @ precisions
    conditional_variances = np.einsum("gaa->ga", covariances - slopes @ covariances)
    own_precisions = np.einsum("gaa->ga", precisions)
    is_used = own_precisions > 0
    own_variances = 1 / np.where(is_used, own_precisions, 1.0)
    maps = np.where(
        is_used[:, :, None],
        precisions * own_variances[:, :, None],
        np.eye(slopes.shape[1]) - slopes,
    )
    variances = np.where(is_used, own_variances, conditional_variances)[patterns.indices][rows]
    return (maps[patterns.indices] @ problem.data)[rows], np.where(variances > 0, variances, np.nan)


def select_consistent_rows(
    problem: BlockProblem, evaluation: Evaluation, limit: float
) -> BoolArray:
    """Remove each block's most outlying row until no conditional residual exceeds `limit` SDs."""
    patterns = problem.find_patterns()
    precisions = _invert_blocks(problem, patterns, evaluation.parameters)[1][patterns.indices]
    residuals = problem.data @ np.append(-evaluation.coefficients, 1.0)
    is_kept, blocks = np.einsum("baa->ba", precisions) > 0, np.arange(len(precisions))
    while len(blocks):
        diagonals = np.where(is_kept[blocks], np.einsum("baa->ba", precisions), np.inf)
        weighted = np.einsum("bst,bt->bs", precisions, residuals[blocks] * is_kept[blocks])
        distances = np.abs(weighted) / np.sqrt(diagonals)
        exceeding = np.flatnonzero(distances.max(axis=1) > limit)
        blocks, precisions = blocks[exceeding], precisions[exceeding]
        slots = distances[exceeding].argmax(axis=1)
        is_kept[blocks, slots] = False
        columns = precisions[np.arange(len(blocks)), slots]
        pivots = diagonals[exceeding, slots]
        precisions -= columns[:, :, None] * columns[:, None, :] / pivots[:, None, None]
    return np.asarray(is_kept[problem.blocks, problem.slots])


def compute_inflation(problem: BlockProblem, evaluation: Evaluation) -> FloatArray:
    """Return each row's variance over its variance given the other rows of its block."""
    patterns = problem.find_patterns()
    matrices = _invert_blocks(problem, patterns, evaluation.parameters)
    ratios = np.einsum("gaa,gaa->ga", *matrices)
    return np.asarray(ratios[patterns.indices[problem.blocks], problem.slots])


def decompose_block_distances(
    problem: BlockProblem, evaluation: Evaluation, is_inside: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return each block's standardized shift, and the rest of its squared Mahalanobis distance.

    The shift is the sum of the residuals, each over its own SD. Its variance is one number, which
    few subjects estimate well; the weights of a GLS mean would be noisy with a free covariance.
    `is_inside` marks the fitted rows. The other blocks also have the error of the coefficients.
    """
    patterns, rows = problem.find_patterns(), (problem.blocks, problem.slots)
    covariances = problem.build_covariances(evaluation.parameters, patterns.templates)
    covariances = (covariances * patterns.pair_mask + patterns.padding)[patterns.indices]
    contrasts = np.zeros(problem.data.shape[:2])
    contrasts[rows] = np.einsum("baa->ba", covariances)[rows] ** -0.5
    outside = np.unique(problem.blocks[~is_inside])
    loadings = problem.data[outside, :, :-1] @ evaluation.root
    covariances[outside] += loadings @ loadings.mT
    residuals = problem.data @ np.append(-evaluation.coefficients, 1.0)
    variances = np.einsum("bs,bst,bt->b", contrasts, covariances, contrasts)
    shifts = np.sum(contrasts * residuals, axis=1) / np.sqrt(variances)
    totals = np.sum(residuals * np.linalg.solve(covariances, residuals[..., None])[..., 0], axis=1)
    return shifts, np.maximum(totals - shifts**2, 0.0)


def compute_deletion_errors(
    problem: BlockProblem, patterns: Patterns, evaluation: Evaluation, is_inside: BoolArray
) -> DeletionErrors:
    """Predict from the rows of `patterns`. `is_inside` marks those that `evaluation` fitted."""
    adjusted, variances = condition_rows(problem, patterns, evaluation.parameters)
    errors = adjusted @ np.append(-evaluation.coefficients, 1.0)
    leverage = np.sum((adjusted[:, :-1] @ evaluation.root) ** 2, axis=1) / variances
    fractions = np.where(is_inside, 1 - leverage, 1.0)
    fractions[fractions < _MIN_RESIDUAL_FRACTION] = np.nan
    sd = np.sqrt(variances * np.where(is_inside, 1 / fractions, 1 + leverage))
    return DeletionErrors(errors / fractions / problem.root_weights, sd / problem.root_weights)


def compute_leverage(problem: BlockProblem, evaluation: Evaluation) -> FloatArray:
    """Return the diagonal of X(X'V⁻¹X)⁻¹X'V⁻¹, which is zero outside the fitted rows."""
    fixed, rows = slice(problem.shared_column_count, None), (problem.blocks, problem.slots)
    left = problem.data[rows][:, :-1][:, fixed] @ evaluation.root[fixed, fixed]
    right = evaluation.weighted_data[rows][:, :-1] @ evaluation.root[:, fixed]
    return np.asarray(np.sum(left * right, axis=1))


def whiten_rows(problem: BlockProblem, evaluation: Evaluation) -> tuple[FloatArray, FloatArray]:
    """Return V^-½ XΦ^½ and V^-½ (y - Xβ) by row, for a fit of all rows without shared terms.

    V^-½ is the inverse of the lower Cholesky factor of each block.
    """
    patterns = problem.find_patterns()
    covariances = problem.build_covariances(evaluation.parameters, patterns.templates)
    factors = np.linalg.cholesky(covariances * patterns.pair_mask + patterns.padding)
    data = (np.linalg.inv(factors)[patterns.indices] @ problem.data)[problem.blocks, problem.slots]
    return data[:, :-1] @ evaluation.root, data @ np.append(-evaluation.coefficients, 1.0)
