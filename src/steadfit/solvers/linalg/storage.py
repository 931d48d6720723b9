"""Matrices over the coefficients, which are SciPy sparse arrays if an effect is absorbed.

`scipy.sparse` is imported on first use, because most fits do not need it.
"""

from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from steadfit.arrays import FloatArray, IntArray

# Cross-products of this many columns take 200 MB, and their factorisation some seconds.
MAX_COLUMN_COUNT = 5_000
# The size limit of a dense matrix with a row or a column for each coefficient: 400 MB.
MAX_ELEMENT_COUNT = 2 * MAX_COLUMN_COUNT**2

SparseArray: TypeAlias = Any  # SciPy has no type annotations.
StoredMatrix: TypeAlias = FloatArray | SparseArray


class MatrixEntries(NamedTuple):
    """The nonzero entries of a matrix."""

    rows: IntArray
    columns: IntArray
    values: FloatArray
    shape: tuple[int, int]

    @classmethod
    def from_array(cls, array: StoredMatrix) -> Self:
        """Return the entries of `array`, ordered by row."""
        if not isinstance(array, np.ndarray):
            entries = array.tocsr().tocoo()
            return cls(entries.row, entries.col, entries.data, entries.shape)
        rows, columns = np.nonzero(array)
        return cls(rows, columns, array[rows, columns], (array.shape[0], array.shape[1]))

    @classmethod
    def from_selection(cls, rows: IntArray, row_count: int) -> Self:
        """Return the columns `rows` of the identity matrix of size `row_count`."""
        return cls(rows, np.arange(len(rows)), np.ones(len(rows)), (row_count, len(rows)))

    def to_matrix(self, use_sparse: bool) -> StoredMatrix:
        if use_sparse:
            from scipy import sparse

            return sparse.csc_array((self.values, (self.rows, self.columns)), self.shape)
        array = np.zeros(self.shape)
        array[self.rows, self.columns] = self.values
        return array


def is_sparse(matrix: StoredMatrix) -> bool:
    return not isinstance(matrix, np.ndarray)


def build_diagonal(values: FloatArray, use_sparse: bool) -> StoredMatrix:
    indices = np.arange(len(values))
    return MatrixEntries(indices, indices, values, (len(values),) * 2).to_matrix(use_sparse)


def build_identity(like: StoredMatrix) -> StoredMatrix:
    """Return the identity matrix with the row count and the storage of `like`."""
    return build_diagonal(np.ones(like.shape[0]), True) if is_sparse(like) else np.eye(len(like))


def densify(matrix: StoredMatrix) -> FloatArray:
    if isinstance(matrix, np.ndarray):
        return matrix
    return np.asarray(matrix.toarray())


def compute_row_lengths(matrix: StoredMatrix) -> FloatArray:
    """Return the Euclidean norm of each row."""
    return np.asarray(np.sqrt((matrix * matrix).sum(axis=1)))


def is_finite(matrix: StoredMatrix) -> bool:
    return bool(np.isfinite(matrix.data if is_sparse(matrix) else matrix).all())
