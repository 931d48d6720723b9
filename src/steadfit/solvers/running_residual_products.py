"""Residual cross-products, updated as rows enter and leave a regression."""

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.jit import kernel
from steadfit.solvers.least_squares import solve_least_squares
from steadfit.solvers.linalg.block_matrix import BlockMatrix
from steadfit.solvers.linalg.qr import compute_r_factor
from steadfit.solvers.linalg.small_cholesky import factor_cholesky, solve_lower_triangular

# A residual sum of squares is rounding error below this fraction of the sum that it was subtracted
# from, or below the squared fraction of the column's sum of squares.
_ROUNDING_TOLERANCE = 1e-13


def compute_residual_products(
    x: FloatArray, pair: FloatArray, moves: IntArray, ends: IntArray, reference_rows: IntArray
) -> FloatArray:
    """Regress two columns on `x` at each step, and return their residuals' uu, uv and vv.

    A row of `moves` is a row of the data, and 1 if it enters or -1 if it leaves. Step k applies
    the first `ends[k]` moves. All columns are first made orthogonal to the earlier ones of `x` on
    `reference_rows`, to limit later cancellation. A singular step gives NaN, and a residual
    that is rounding error gives zero.
    """
    r_factor = compute_r_factor(x[reference_rows])
    kept, root, ones = x[:, ~r_factor.aliased], r_factor.invert(), np.ones(len(reference_rows))
    matrix = BlockMatrix.from_array(kept[reference_rows])
    residuals = [
        column - kept @ solve_least_squares(matrix, root, column[reference_rows], ones)[0]
        for column in pair.T
    ]
    rows = np.column_stack([kept @ root, x[:, r_factor.aliased], *residuals])
    products, width = np.full((len(ends), 3), np.nan), x.shape[1]
    workspace = np.zeros((width + 2, width + 2)), np.zeros((width, width)), np.zeros((2, width))
    _accumulate_products(rows, np.ascontiguousarray(moves), ends, *workspace, products)
    for k, column in enumerate(pair.T):
        column_squares = np.cumsum(moves[:, 1] * column[moves[:, 0]] ** 2)[ends - 1]
        products[products[:, 2 * k] <= _ROUNDING_TOLERANCE**2 * column_squares, k : k + 2] = 0.0
    return products


@kernel
def _accumulate_products(
    rows: FloatArray,
    moves: IntArray,
    ends: IntArray,
    gram: FloatArray,
    lower: FloatArray,
    explained: FloatArray,
    products: FloatArray,
) -> None:
    width, move_index = len(lower), 0
    for step in range(len(ends)):
        while move_index < ends[step]:
            row, sign = rows[moves[move_index, 0]], moves[move_index, 1]
            for i in range(width + 2):
                for j in range(i + 1):
                    gram[i, j] += sign * row[i] * row[j]
            move_index += 1
        if not factor_cholesky(gram[:width, :width], lower):
            continue
        for a in range(2):
            for j in range(width):
                explained[a, j] = gram[width + a, j]
            solve_lower_triangular(lower, explained[a])
            for b in range(a + 1):
                total = remainder = gram[width + a, width + b]
                for j in range(width):
                    remainder -= explained[a, j] * explained[b, j]
                products[step, a + b] = (
                    0.0 if a == b and remainder <= _ROUNDING_TOLERANCE * total else remainder
                )
