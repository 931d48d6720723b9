"""Mahalanobis distances of groups, split into between-group and within-group parts."""

from collections.abc import Sequence

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.linalg.sparse_ldl import compute_selected_inverse
from steadfit.solvers.linalg.symmetric import compute_matrix_power, decompose_symmetric
from steadfit.solvers.mixed.likelihood import compute_deviance
from steadfit.solvers.mixed.problem import MixedProblem

# A group's shift is measured by its predicted effect, which requires a positive variance.
_RIDGE = 1e-7


def decompose_group_distances(
    problem: MixedProblem,
    rows: IntArray,
    covariances: Sequence[FloatArray],
    errors: FloatArray,
    ranks: IntArray,
) -> tuple[FloatArray, FloatArray]:
    """Divide each group's squared Mahalanobis distance, times σ², into two independent parts.

    The groups are the levels of the caller's first term, and `ranks` counts the effects that the
    rows of each determine. The first part is what a shift of those effects would explain.
    `covariances` are divided by σ². `errors` are the rows' leave-group-out prediction errors, so
    that their inner product with the residuals of `rows` is the total distance.
    """
    pattern, widths, group_term = problem.pattern, problem.pattern.widths, problem.term_positions[0]
    stack = np.zeros_like(problem.random_roots)
    for t, covariance in zip(problem.term_positions, covariances, strict=True):
        k = len(covariance)
        inverse_root = np.linalg.inv(problem.random_roots[t, :k, :k])
        stack[t, :k, :k] = inverse_root @ covariance @ inverse_root.T
    values, vectors = decompose_symmetric(stack, widths)
    loadings = compute_matrix_power(np.maximum(values, 0.0) + _RIDGE, vectors, widths, 0.5)
    equations = problem.build_equations(rows, np.zeros(len(problem.fixed_root)))
    if compute_deviance(pattern, equations, loadings) == np.inf:
        return np.full(len(ranks), np.nan), np.full(len(ranks), np.nan)
    compute_selected_inverse(pattern, equations.factor, len(equations.solution), equations.inverse)
    residuals = problem.compute_residuals(loadings, equations.solution)

    k = widths[group_term]
    columns = np.flatnonzero(pattern.term == group_term).reshape(-1, k)
    # I - M⁻¹ is the covariance of the predicted u.
    prediction_covariance = (
        np.eye(k) - equations.inverse[pattern.starts[columns][..., None] + np.arange(k)]
    )
    variances, eigenvectors = decompose_symmetric(prediction_covariance, np.full(len(columns), k))
    is_identified = (np.arange(k) < ranks[:, None]) & (variances > 1e-11)
    projections = np.einsum("ga,gab->gb", equations.solution[columns], eigenvectors)
    between = np.sum(projections**2 / np.where(is_identified, variances, np.inf), axis=1)
    groups = (problem.columns[:, group_term] - columns[0, 0]) // k
    total = np.bincount(groups, problem.weights * errors * residuals, len(columns))
    return between, np.maximum(total - between, 0.0)
