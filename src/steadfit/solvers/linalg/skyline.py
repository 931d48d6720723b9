"""Cholesky factors of sparse matrices whose parameters may be pooled into blocks.

Row i of a factor is stored from its first nonzero column to the diagonal, and entry (i, j)
is `values[offset[i] + j]`. Nothing fills in outside that skyline, so a band with a few
long rows costs little more than the band.
"""

from dataclasses import dataclass

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.jit import kernel
from steadfit.solvers.linalg.vector_sums import dot

# A pivot below this fraction of its diagonal entry is rounding error.
_MIN_RELATIVE_PIVOT = 1e-14


@dataclass(frozen=True, eq=False)
class SkylineFactor:
    """LL' = N'AN, where the 0/1 matrix N gives parameter i the value of block `blocks[i]`."""

    blocks: IntArray
    first: IntArray
    offset: IntArray
    values: FloatArray

    def solve(self, right: FloatArray) -> FloatArray:
        """Return N (N'AN)⁻¹ N' `right`."""
        pooled = np.bincount(self.blocks, right).astype(float, copy=False)
        _solve_in_place(self.first, self.offset, self.values, pooled)
        return pooled[self.blocks]

    def compute_log_determinant(self) -> float:
        diagonal = self.values[self.offset + np.arange(len(self.offset))]
        return 2 * float(np.log(diagonal).sum())

    def extract_trailing_block(self, count: int) -> FloatArray:
        """Return the last `count` rows and columns of L, which the skyline must cover."""
        size, (i, j) = len(self.offset), np.tril_indices(count)
        corner = np.zeros((count, count))
        corner[i, j] = self.values[self.offset[size - count + i] + size - count + j]
        return corner

    def compute_inverse_entries(self, rows: IntArray, columns: IntArray) -> FloatArray:
        """Return entries of N (N'AN)⁻¹ N', at indices that were listed when A was factored."""
        inverse = np.zeros_like(self.values)
        _invert_within_skyline(self.first, self.offset, self.values, inverse)
        i, j = self.blocks[rows], self.blocks[columns]
        return inverse[self.offset[np.maximum(i, j)] + np.minimum(i, j)]


def factor_skyline(
    rows: IntArray, columns: IntArray, entries: FloatArray, blocks: IntArray
) -> SkylineFactor | None:
    """Factor N'AN, or return None if it is not positive definite.

    A is the sum of `entries` at (`rows`, `columns`), which list both triangles.
    """
    diagonal = np.arange(blocks.max() + 1)
    first = diagonal.copy()
    _find_skyline(rows, columns, blocks, first)
    ends = np.cumsum(diagonal - first + 1)
    offset = ends - 1 - diagonal
    values = np.zeros(ends[-1])
    _assemble_matrix(rows, columns, entries, blocks, offset, values)
    return (
        SkylineFactor(blocks, first, offset, values)
        if _factor_in_place(first, offset, values)
        else None
    )


@kernel
def _find_skyline(rows: IntArray, columns: IntArray, blocks: IntArray, first: IntArray) -> None:
    for k in range(len(rows)):
        i, j = blocks[rows[k]], blocks[columns[k]]
        if j < first[i]:
            first[i] = j


@kernel
def _assemble_matrix(
    rows: IntArray,
    columns: IntArray,
    entries: FloatArray,
    blocks: IntArray,
    offset: IntArray,
    values: FloatArray,
) -> None:
    for k in range(len(rows)):
        i, j = blocks[rows[k]], blocks[columns[k]]
        if j <= i:
            values[offset[i] + j] += entries[k]


@kernel
def _factor_in_place(first: IntArray, offset: IntArray, values: FloatArray) -> bool:
    for i in range(len(first)):
        for j in range(first[i], i + 1):
            k = first[i] if first[i] > first[j] else first[j]
            entry = values[offset[i] + j]
            row_i = values[offset[i] + k : offset[i] + j]
            row_j = values[offset[j] + k : offset[j] + j]
            remainder = entry - dot(row_i, row_j)
            if j < i:
                values[offset[i] + j] = remainder / values[offset[j] + j]
            elif remainder > _MIN_RELATIVE_PIVOT * entry:
                values[offset[i] + i] = np.sqrt(remainder)
            else:
                return False
    return True


@kernel
def _solve_in_place(first: IntArray, offset: IntArray, values: FloatArray, x: FloatArray) -> None:
    for i in range(len(first)):
        total = x[i]
        for j in range(first[i], i):
            total -= values[offset[i] + j] * x[j]
        x[i] = total / values[offset[i] + i]
    for i in range(len(first) - 1, -1, -1):
        x[i] /= values[offset[i] + i]
        for j in range(first[i], i):
            x[j] -= values[offset[i] + j] * x[i]


@kernel
def _invert_within_skyline(
    first: IntArray, offset: IntArray, values: FloatArray, inverse: FloatArray
) -> None:
    """Takahashi's recurrence: the inverse within the skyline needs no entry outside it."""
    size = len(first)
    rows_below, column, product = np.empty(size, np.int64), np.empty(size), np.empty(size)
    for j in range(size - 1, -1, -1):
        pivot = values[offset[j] + j]
        count = 0
        for i in range(j + 1, size):
            if first[i] <= j:
                rows_below[count], column[count] = i, values[offset[i] + j] / pivot
                count += 1
        for a in range(count):
            row = offset[rows_below[a]]
            total = inverse[row + rows_below[a]] * column[a]
            for b in range(a):
                entry = inverse[row + rows_below[b]]
                total += entry * column[b]
                product[b] += entry * column[a]
            product[a] = total
        total = 1 / (pivot * pivot)
        for a in range(count):
            inverse[offset[rows_below[a]] + j] = -product[a]
            total += product[a] * column[a]
        inverse[offset[j] + j] = total
