"""Weighted least squares from a factor of the inverse cross-products."""

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.linalg.block_matrix import Matrix
from steadfit.solvers.linalg.row_blocks import sum_products
from steadfit.solvers.linalg.storage import StoredMatrix

# A correction below this fraction of the residuals' norm leaves them unchanged to rounding.
_REFINEMENT_TOLERANCE = 1e-13


def solve_least_squares(
    matrix: Matrix, root: StoredMatrix, response: FloatArray, weights: FloatArray | None
) -> tuple[FloatArray, FloatArray]:
    """Return coefficients and residuals, given `root @ root.T`, the inverse cross-products.

    The second and third passes refine the first (Bjorck's corrected seminormal equations).
    """
    coefficients = np.zeros(root.shape[0])
    residuals = response
    for index in range(3):
        weighted = residuals if weights is None else weights * residuals
        whitened = root.T @ matrix.transpose_dot(weighted)
        coefficients = coefficients + root @ whitened
        if index and whitened @ whitened < _REFINEMENT_TOLERANCE**2 * sum_products(
            weighted, residuals
        ):
            break
        residuals = matrix.dot(coefficients)
        np.subtract(response, residuals, out=residuals)
    return coefficients, residuals
