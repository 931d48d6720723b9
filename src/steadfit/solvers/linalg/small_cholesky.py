"""Cholesky kernels for small matrices, in plain loops: `np.linalg` takes seconds to compile.

Each writes into arrays that the caller owns, so that a loop over steps allocates nothing.
"""

import math

from steadfit.arrays import FloatArray
from steadfit.solvers.jit import kernel

# Cross-products carry about 15 digits, so a pivot this small relative to its diagonal is rounding.
PIVOT_TOLERANCE = 1e-12


@kernel
def factor_cholesky(matrix: FloatArray, lower: FloatArray) -> bool:
    """Factor `matrix` as `lower @ lower.T`. Return False if it is not positive definite.

    Only lower triangles are read and written. The two arguments may be the same array.
    """
    for i in range(matrix.shape[0]):
        diagonal = matrix[i, i]
        for j in range(i + 1):
            total = matrix[i, j]
            for k in range(j):
                total -= lower[i, k] * lower[j, k]
            if j < i:
                lower[i, j] = total / lower[j, j]
            elif total > PIVOT_TOLERANCE * diagonal:
                lower[i, i] = math.sqrt(total)
            else:
                return False
    return True


@kernel
def solve_lower_triangular(lower: FloatArray, vector: FloatArray) -> None:
    """Overwrite `vector` with `lower^-1 @ vector`."""
    for i in range(lower.shape[0]):
        total = vector[i]
        for k in range(i):
            total -= lower[i, k] * vector[k]
        vector[i] = total / lower[i, i]


@kernel
def solve_cholesky(lower: FloatArray, vector: FloatArray) -> None:
    """Overwrite `vector` with `(lower @ lower.T)^-1 @ vector`."""
    solve_lower_triangular(lower, vector)
    for i in range(lower.shape[0] - 1, -1, -1):
        vector[i] /= lower[i, i]
        for k in range(i):
            vector[k] -= lower[i, k] * vector[i]
