"""The R factor of a QR factorization, at the cost of cross-products, and triangular solves."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.blas import dtrsm

from steadfit.arrays import BoolArray, FloatArray
from steadfit.solvers.linalg.block_matrix import BlockGram, BlockMatrix, Matrix
from steadfit.solvers.linalg.row_blocks import sum_products

# A pivot below this fraction of its column's sum of squares has lost three digits to cancellation.
MIN_RELATIVE_PIVOT = 1e-3
# A column's residual is rounding error below this fraction of the norms of the combined columns.
ALIASING_TOLERANCE = 1e-12
# OpenBLAS solves a larger right side on SciPy's threads, which contend with NumPy's. Up to the next
# two limits, serial solves of a few columns at a time are quicker.
_MAX_SERIAL_SIZE = 1_000
_MAX_SPLIT_SIZE = 30_000
_MAX_SPLIT_ORDER = 150


@dataclass(frozen=True, eq=False)
class RFactor:
    """The R factor of a QR factorization that skips linearly dependent columns."""

    rows: FloatArray  # rank by width; `rows.T @ rows` equals the cross-products
    aliased: BoolArray
    null_space: FloatArray  # width by the number of aliased columns

    @property
    def square(self) -> FloatArray:
        """The upper triangular factor of the columns that are not aliased."""
        return self.rows[:, ~self.aliased]

    @property
    def column_norms(self) -> FloatArray:
        return np.asarray(np.linalg.norm(self.rows, axis=0))

    def invert(self) -> FloatArray:
        """The inverse of `square`: a square root of the inverse cross-products."""
        return solve_upper(self.square, np.eye(len(self.rows)))


def solve_upper(upper: FloatArray, right: FloatArray, transposed: bool = False) -> FloatArray:
    """Solve by substitution, for a vector or a matrix.

    SciPy's `solve_triangular` uses threads at any size, which takes milliseconds on busy cores.
    """
    if not right.size:
        return right
    columns = right.reshape(len(right), -1)
    solution: FloatArray
    if _MAX_SERIAL_SIZE < columns.size <= _MAX_SPLIT_SIZE and len(upper) <= _MAX_SPLIT_ORDER:
        upper, step = np.asfortranarray(upper), _MAX_SERIAL_SIZE // len(upper)
        parts = (columns[:, start : start + step] for start in range(0, columns.shape[1], step))
        solution = np.hstack([dtrsm(1.0, upper, part, trans_a=transposed) for part in parts])
    else:
        solution = dtrsm(1.0, upper, columns, trans_a=transposed)
    return solution.reshape(right.shape)


def compute_r_factor(matrix: Matrix | FloatArray, weights: FloatArray | None = None) -> RFactor:
    """Factor the weighted columns from left to right."""
    if isinstance(matrix, np.ndarray):
        matrix = BlockMatrix.from_array(matrix)
    return factor_complement(matrix, weights, BlockGram.from_array(matrix.compute_gram(weights)))


def factor_complement(
    matrix: Matrix,
    weights: FloatArray | None,
    gram: BlockGram,
    min_pivot: float = MIN_RELATIVE_PIVOT,
) -> RFactor:
    """Factor the columns `gram.others`, given the absorbed ones. Null vectors span all columns.

    This is the Cholesky algorithm, except that a column whose relative pivot is below `min_pivot`
    is orthogonalized against earlier ones on the data rows, which avoids the cancellation.
    """
    complement, norms = gram.complement, np.sqrt(gram.squares)
    upper = np.zeros_like(complement)
    aliased = np.zeros(len(upper), dtype=bool)
    null_vectors = []
    for j, sum_of_squares in enumerate(gram.squares[gram.others].tolist()):
        row = complement[j, j:] - upper[:j, j] @ upper[:j, j:]
        if not row[0] > min_pivot * sum_of_squares:
            row, combination = _orthogonalize_column(matrix, weights, gram, upper, aliased, j)
            if not row[0] > (ALIASING_TOLERANCE * (np.abs(combination) @ norms)) ** 2:
                # The unit pivot keeps later triangular solves defined, and gives this column zero.
                aliased[j], upper[j, j] = True, 1.0
                null_vectors.append(combination)
                continue
        upper[j, j:] = row / np.sqrt(row[0])
    null_space = np.array(null_vectors).reshape((len(null_vectors), matrix.width)).T
    return RFactor(upper[~aliased], aliased, null_space)


def _orthogonalize_column(
    matrix: Matrix,
    weights: FloatArray | None,
    gram: BlockGram,
    upper: FloatArray,
    aliased: BoolArray,
    j: int,
) -> tuple[FloatArray, FloatArray]:
    """Return the cross-products of column j's residual with columns j on, and its combination."""
    leading = np.asfortranarray(upper[:j, :j])
    coefficients = np.zeros(len(upper))
    coefficients[j] = 1.0
    coefficients[:j] = -solve_upper(leading, upper[:j, j])
    residual = matrix.dot(gram.expand_coefficients(coefficients))
    weighted = residual if weights is None else weights * residual
    all_products = matrix.transpose_dot(weighted)
    level_sums, diagonal = all_products[gram.absorbed], gram.squares[gram.absorbed]
    level_means = level_sums / np.where(diagonal > 0, diagonal, 1.0)
    products = all_products[gram.others] - level_sums @ gram.means
    correction = solve_upper(leading, products[:j], transposed=True) * ~aliased[:j]
    coefficients[:j] -= solve_upper(leading, correction)
    combination = gram.expand_coefficients(coefficients)
    combination[gram.absorbed] -= level_means
    row = products[j:] - correction @ upper[:j, j:]
    row[0] = sum_products(weighted, residual) - level_sums @ level_means - correction @ correction
    return row, combination
