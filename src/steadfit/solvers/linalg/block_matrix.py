"""A tall matrix whose indicator columns are stored as one column index per row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.linalg.row_blocks import MAX_SERIAL_LENGTH, map_row_blocks, sum_row_blocks
from steadfit.solvers.linalg.storage import (
    SparseArray,
    StoredMatrix,
    compute_row_lengths,
    densify,
    is_sparse,
)

# Elements per chunk of dense work, chosen to fit in the CPU cache.
CHUNK_SIZE = 1 << 17
# Up to this width, per-column products are faster than one matrix product.
_MAX_COLUMNWISE_WIDTH = 8


@dataclass(frozen=True, eq=False)
class ScatterBlock:
    """One entry per row: `values[i]` (1 if `values` is None) in column `columns[i]`."""

    columns: IntArray
    values: FloatArray | None = None

    def multiply_values(self, vector: FloatArray | None) -> FloatArray | None:
        if self.values is None or vector is None:
            return self.values if vector is None else vector
        return self.values * vector

    def add_products(self, totals: FloatArray, vector: FloatArray) -> None:
        """Add `block.T @ vector` to `totals`."""
        np.add.at(totals, self.columns, vector if self.values is None else vector * self.values)

    def select_rows(self, rows: IntArray | slice) -> "ScatterBlock":
        return ScatterBlock(self.columns[rows], None if self.values is None else self.values[rows])


class AbsorbedBlock(NamedTuple):
    """The indicator columns `start` to `stop`, which `scatters[scatter_index]` fills."""

    scatter_index: int
    start: int
    stop: int


class ColumnPartition(NamedTuple):
    """The columns of a `MatrixProduct` that are absorbed indicators, and the others."""

    absorbed: IntArray
    levels: IntArray  # The index of each absorbed column within the block.
    others: IntArray
    coding: StoredMatrix  # From the columns of `tall` outside the block to `others`.


class BlockGram(NamedTuple):
    """Cross-products after elimination of the mutually orthogonal columns `absorbed`."""

    absorbed: IntArray
    others: IntArray
    squares: FloatArray  # The sum of squares of each column, before the elimination.
    means: FloatArray  # Of `others`, within each absorbed column.
    complement: FloatArray  # The Schur complement: cross-products of `others` about `means`.

    @classmethod
    def from_array(cls, gram: FloatArray) -> Self:
        """Return `gram` with no absorbed column."""
        return cls(np.arange(0), np.arange(len(gram)), gram.diagonal(), gram[:0], gram)

    def expand_coefficients(self, coefficients: FloatArray) -> FloatArray:
        """Return the combination of all columns that is that of `others` about `means`."""
        combination = np.empty(len(self.squares))
        combination[self.others] = coefficients
        combination[self.absorbed] = -(self.means @ coefficients)
        return combination


def _split_for_one_thread(row_count: int) -> list[slice]:
    step = MAX_SERIAL_LENGTH
    return [slice(start, start + step) for start in range(0, row_count, step)]


def _compute_wide_gram(columns: FloatArray, weights: FloatArray | None) -> FloatArray:
    """Return `columns @ diag(weights) @ columns.T`."""
    if weights is not None and not weights.min() >= 0:
        return (columns * weights) @ columns.T
    # A symmetric product halves the operation count.
    scaled = columns if weights is None else columns * np.sqrt(weights)
    return scaled @ scaled.T


@dataclass(frozen=True, eq=False)
class BlockMatrix:
    """Row k of `dense` is the matrix's column `dense_columns[k]`; `scatters` fill the others."""

    dense: FloatArray
    dense_columns: IntArray
    scatters: tuple[ScatterBlock, ...]
    width: int
    absorbed: AbsorbedBlock | None = None

    @classmethod
    def from_array(cls, array: FloatArray) -> "BlockMatrix":
        return cls(array.T, np.arange(array.shape[1]), (), array.shape[1])

    @property
    def height(self) -> int:
        return int(self.dense.shape[1])

    def select_rows(self, rows: IntArray | slice) -> "BlockMatrix":
        scatters = tuple(scatter.select_rows(rows) for scatter in self.scatters)
        return BlockMatrix(
            self.dense[:, rows], self.dense_columns, scatters, self.width, self.absorbed
        )

    def split_rows(self, width: int) -> list[slice]:
        """Return row slices such that a result with `width` columns fits in `CHUNK_SIZE`."""
        step = max(CHUNK_SIZE // max(width, 1), 256)
        return [slice(start, start + step) for start in range(0, self.height, step)]

    def dot(self, right: FloatArray) -> FloatArray:
        """Return `self @ right`, for a vector or a matrix."""
        result = np.empty((self.height, *right.shape[1:]))
        if self._is_narrow and right.ndim == 1:
            map_row_blocks(lambda rows: self.multiply_rows(rows, right, result[rows]), self.height)
        else:
            for rows in self.split_rows(result[:1].size):
                self.multiply_rows(rows, right, result[rows])
        return result

    def multiply_rows(self, rows: slice, right: FloatArray, out: FloatArray) -> None:
        """Write `self[rows] @ right` to `out`."""
        dense, dense_part = self.dense[:, rows].T, right[self.dense_columns]
        if not self._is_narrow or right.ndim > 1:
            np.matmul(dense, dense_part, out=out)
        else:
            for chunk in _split_for_one_thread(len(dense)):
                np.matmul(dense[chunk], dense_part, out=out[chunk])
        for scatter in self.scatters:
            gathered = right.take(scatter.columns[rows], axis=0)
            out += gathered if scatter.values is None else (gathered.T * scatter.values[rows]).T

    @property
    def _is_narrow(self) -> bool:
        """Whether passes over the rows are shared by our threads. Wide ones are left to BLAS."""
        return len(self.dense) <= _MAX_COLUMNWISE_WIDTH

    def _sum_over_rows(
        self, function: Callable[["BlockMatrix", slice], FloatArray], size: int
    ) -> FloatArray:
        """Sum `function` of each block of rows and its slice. `size` is that of the result."""
        if not self._is_narrow or self.height <= MAX_SERIAL_LENGTH:
            return function(self, slice(None))
        return sum_row_blocks(
            lambda rows: function(self.select_rows(rows), rows), self.height, size
        )

    def to_sparse(self) -> SparseArray:
        from scipy import sparse

        entry_count = len(self.dense) + len(self.scatters)
        values = np.ones((self.height, entry_count))
        columns = np.empty(values.shape, dtype=np.int64)
        values[:, : len(self.dense)], columns[:, : len(self.dense)] = (
            self.dense.T,
            self.dense_columns,
        )
        for index, scatter in enumerate(self.scatters, len(self.dense)):
            columns[:, index] = scatter.columns
            if scatter.values is not None:
                values[:, index] = scatter.values
        row_starts = np.arange(self.height + 1) * entry_count
        shape = (self.height, self.width)
        return sparse.csr_array((values.ravel(), columns.ravel(), row_starts), shape)

    def compute_row_norms(self, right: StoredMatrix) -> FloatArray:
        """Return the row norms of `self @ right` without materializing the product."""
        norms = np.empty(self.height)
        if not isinstance(right, np.ndarray):
            right = right.tocsr()
            for rows in self.split_rows(right.nnz // self.width):
                norms[rows] = compute_row_lengths(self.select_rows(rows).to_sparse() @ right)
            return norms
        for rows in self.split_rows(right.shape[1]):
            chunk = self.select_rows(rows).dot(right)
            norms[rows] = np.sqrt(np.einsum("ij,ij->i", chunk, chunk))
        return norms

    def transpose_dot(self, vector: FloatArray) -> FloatArray:
        """Return `self.T @ vector`."""
        return self._sum_over_rows(lambda block, rows: block._sum_rows(vector[rows]), self.width)

    def _sum_rows(self, vector: FloatArray) -> FloatArray:
        result = np.zeros(self.width)
        for rows in _split_for_one_thread(self.height) if self._is_narrow else [slice(None)]:
            result[self.dense_columns] += self.dense[:, rows] @ vector[rows]
        for scatter in self.scatters:
            scatter.add_products(result, vector)
        return result

    def compute_gram(self, weights: FloatArray | None) -> FloatArray:
        """Return `self.T @ diag(weights) @ self`."""
        return self._sum_over_rows(
            lambda block, rows: block._sum_outer_products(
                None if weights is None else weights[rows]
            ),
            self.width**2,
        )

    def _sum_outer_products(self, weights: FloatArray | None) -> FloatArray:
        gram = np.zeros((self.width, self.width))
        dense_gram = np.zeros((len(self.dense), len(self.dense)))
        is_narrow = self._is_narrow
        for rows in (
            _split_for_one_thread(self.height) if is_narrow else self.split_rows(len(self.dense))
        ):
            chunk = self.dense[:, rows]
            chunk_weights = None if weights is None else weights[rows]
            weighted_chunk = chunk
            if chunk_weights is not None and (is_narrow or self.scatters):
                weighted_chunk = chunk * chunk_weights
            if is_narrow:
                for k, values in enumerate(weighted_chunk):
                    dense_gram[k, : k + 1] += chunk[: k + 1] @ values
            else:
                dense_gram += _compute_wide_gram(chunk, chunk_weights)
            for scatter in self.scatters:
                block = scatter.select_rows(rows)
                for column, values in zip(self.dense_columns, weighted_chunk, strict=True):
                    block.add_products(gram[column], values)
        for index, scatter in enumerate(self.scatters):
            weighted = scatter.multiply_values(weights)
            for other in self.scatters[:index]:
                cells = scatter.columns * self.width + other.columns
                gram += np.bincount(cells, other.multiply_values(weighted), gram.size).reshape(
                    gram.shape
                )
            squares = np.bincount(scatter.columns, scatter.multiply_values(weighted), self.width)
            gram[np.diag_indices(self.width)] += squares / 2
        gram += gram.T.copy()
        order = np.arange(len(dense_gram))
        dense_gram = np.where(order[:, None] >= order, dense_gram, dense_gram.T)
        gram[self.dense_columns[:, None], self.dense_columns] = dense_gram
        return gram

    def compute_gram_blocks(
        self, weights: FloatArray | None
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the cross-products in three blocks: absorbed (a diagonal), mixed, and others."""
        from steadfit.solvers.linalg.level_products import compute_level_products

        assert self.absorbed is not None
        scatter_index, start, stop = self.absorbed
        codes, others = np.ascontiguousarray(self.scatters[scatter_index].columns), self._unabsorbed
        row_weights = np.empty(0) if weights is None else np.ascontiguousarray(weights)
        products = sum_row_blocks(
            lambda rows: compute_level_products(
                others.dense, codes, row_weights, rows.start, rows.stop, stop
            ),
            self.height,
            stop * len(others.dense),
        )
        mixed = np.zeros((stop, others.width))
        mixed[:, others.dense_columns] = products[:stop, :-1]
        for scatter in others.scatters:
            values, cells = scatter.multiply_values(weights), codes * others.width + scatter.columns
            np.add.at(mixed.ravel(), cells, 1.0 if values is None else values)
        gram = others.compute_gram(weights) if others.scatters else products[stop:, :-1]
        return products[start:stop, -1], mixed[start:], gram

    @cached_property
    def _unabsorbed(self) -> "BlockMatrix":
        """The columns outside the absorbed block, in order."""
        assert self.absorbed is not None
        scatter_index, start, stop = self.absorbed

        def renumber_columns(columns: IntArray) -> IntArray:
            return np.where(columns < start, columns, columns - (stop - start))

        scatters = tuple(
            replace(scatter, columns=renumber_columns(scatter.columns))
            for index, scatter in enumerate(self.scatters)
            if index != scatter_index
        )
        dense, width = np.ascontiguousarray(self.dense), self.width - (stop - start)
        return BlockMatrix(dense, renumber_columns(self.dense_columns), scatters, width)


@dataclass(frozen=True, eq=False)
class MatrixProduct:
    """The lazy product `tall @ small`."""

    tall: BlockMatrix
    small: StoredMatrix

    @property
    def width(self) -> int:
        return int(self.small.shape[1])

    @cached_property
    def _compact(self) -> StoredMatrix:
        """`small`, as a sparse array if it is mostly zeros, as for a class with many levels."""
        if not isinstance(self.small, np.ndarray):
            return self.small.tocsc()
        if self.small.size <= CHUNK_SIZE or 20 * np.count_nonzero(self.small) >= self.small.size:
            return self.small
        from scipy import sparse

        return sparse.csc_array(self.small)

    @cached_property
    def partition(self) -> ColumnPartition | None:
        """None unless each column is a distinct absorbed indicator, or involves none of them."""
        if self.tall.absorbed is None or not is_sparse(self.small):
            return None
        small: SparseArray = self._compact
        _, start, stop = self.tall.absorbed
        entry_counts = np.diff(small.indptr)
        is_in_block = (small.indices >= start) & (small.indices < stop)
        absorbed = np.repeat(np.arange(self.width), entry_counts)[is_in_block]
        levels = small.indices[is_in_block].astype(np.int64) - start
        is_indicator = (entry_counts[absorbed] == 1) & (small.data[is_in_block] == 1)
        if not is_indicator.all() or np.bincount(levels).max(initial=0) > 1:
            return None
        others = np.delete(np.arange(self.width), absorbed)
        coding = small[:, others][np.r_[:start, stop : self.tall.width]]
        is_small = coding.shape[0] * coding.shape[1] <= CHUNK_SIZE
        return ColumnPartition(absorbed, levels, others, densify(coding) if is_small else coding)

    def dot(self, right: FloatArray) -> FloatArray:
        return self.tall.dot(self._compact @ right)

    def expand_coefficients(self, coefficients: FloatArray) -> FloatArray:
        """Return the coefficients of `tall` that are equivalent to `coefficients`."""
        return np.asarray(self._compact @ coefficients)

    def compute_row_norms(self, right: StoredMatrix) -> FloatArray:
        return self.tall.compute_row_norms(self._compact @ right)

    def transpose_dot(self, vector: FloatArray) -> FloatArray:
        return np.asarray(self._compact.T @ self.tall.transpose_dot(vector))

    def compute_gram(self, weights: FloatArray | None) -> FloatArray:
        return np.asarray(self._compact.T @ self.tall.compute_gram(weights) @ self._compact)

    def compute_block_gram(self, weights: FloatArray | None) -> BlockGram:
        """Return the cross-products with the absorbed columns of `partition` eliminated."""
        assert self.partition is not None
        absorbed, levels, others, coding = self.partition
        diagonal, mixed, gram = self.tall.compute_gram_blocks(weights)
        diagonal, mixed, gram = diagonal[levels], mixed[levels] @ coding, coding.T @ gram @ coding
        squares = np.empty(self.width)
        squares[absorbed], squares[others] = diagonal, gram.diagonal()
        means = mixed / np.where(diagonal == 0, 1.0, diagonal)[:, None]
        return BlockGram(absorbed, others, squares, means, gram - mixed.T @ means)


Matrix = BlockMatrix | MatrixProduct
