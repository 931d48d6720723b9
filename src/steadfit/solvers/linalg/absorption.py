"""Factorization of a design whose largest class effect is eliminated as a diagonal block.

With L indicator columns and q others, it takes O(L q^2 + q^3) operations after the pass over the
rows. The inverse cross-products are a diagonal matrix plus one of rank q, so their root is sparse.
"""

from dataclasses import dataclass

import numpy as np

from steadfit.arrays import BoolArray, FloatArray
from steadfit.solvers.linalg.block_matrix import (
    AbsorbedBlock,
    BlockGram,
    BlockMatrix,
    MatrixProduct,
)
from steadfit.solvers.linalg.qr import (
    ALIASING_TOLERANCE,
    MIN_RELATIVE_PIVOT,
    RFactor,
    compute_r_factor,
    factor_complement,
)
from steadfit.solvers.linalg.storage import (
    MatrixEntries,
    SparseArray,
    compute_row_lengths,
    densify,
)


@dataclass(frozen=True, eq=False)
class AbsorbedFactor:
    """The counterpart of `RFactor` that stores no matrix with a column for each level."""

    root: SparseArray  # Square, over the columns that are not aliased.
    aliased: BoolArray
    null_space: FloatArray  # width by the number of aliased columns
    column_norms: FloatArray
    min_relative_pivot: float  # The least share of a column's norm that earlier ones leave.

    def invert(self) -> SparseArray:
        """Return a square root of the inverse cross-products."""
        return self.root


ColumnFactor = RFactor | AbsorbedFactor


def factor_columns(matrix: MatrixProduct, weights: FloatArray | None) -> ColumnFactor:
    """Factor the weighted columns, starting with the absorbed ones if there are any."""
    if matrix.partition is None:
        return compute_r_factor(matrix, weights)
    return factor_block_gram(matrix, weights, matrix.compute_block_gram(weights))


def factor_columns_in_order(matrix: MatrixProduct, weights: FloatArray | None) -> ColumnFactor:
    """Factor the weighted columns. A column is aliased if it depends on those to its left."""
    factor = factor_columns(matrix, weights)
    if isinstance(factor, RFactor) or not factor.aliased.any():
        return factor
    aliased, null_space = _reduce_null_space(factor)
    inner = factor_columns(MatrixProduct(matrix.tall, matrix.small[:, ~aliased]), weights)
    if not isinstance(inner, AbsorbedFactor) or inner.aliased.any():
        return factor  # The rank is at the tolerance, where only the first order is consistent.
    return AbsorbedFactor(
        inner.root, aliased, null_space, factor.column_norms, inner.min_relative_pivot
    )


def factor_block_gram(
    matrix: MatrixProduct,
    weights: FloatArray | None,
    gram: BlockGram,
    min_pivot: float = MIN_RELATIVE_PIVOT,
) -> AbsorbedFactor:
    """Factor `gram`, the cross-products of `matrix`. `min_pivot` is that of `factor_complement`."""
    factor = factor_complement(matrix, weights, gram, min_pivot)
    is_empty = gram.squares[gram.absorbed] == 0
    aliased = np.zeros(matrix.width, dtype=bool)
    aliased[gram.absorbed], aliased[gram.others] = is_empty, factor.aliased
    null_space = factor.null_space
    if empty_count := int(is_empty.sum()):
        null_space = np.column_stack([null_space, np.zeros((matrix.width, empty_count))])
        null_space[gram.absorbed[is_empty], np.arange(-empty_count, 0)] = 1.0
    norms = np.sqrt(gram.squares)
    pivots = factor.square.diagonal() / norms[gram.others[~factor.aliased]]
    root = _build_root(gram, factor, aliased)
    return AbsorbedFactor(root, aliased, null_space, norms, float(pivots.min(initial=1.0)))


def _build_root(gram: BlockGram, factor: RFactor, aliased: BoolArray) -> SparseArray:
    """Invert the block triangular factor. Each row has one diagonal entry and q others."""
    from scipy import sparse

    inverse, is_kept = factor.invert(), ~factor.aliased
    rank, other_count = int(np.count_nonzero(~aliased)), len(inverse)
    occupied = gram.absorbed[~aliased[gram.absorbed]]
    values = np.zeros((len(aliased), other_count + 1))
    values[occupied, 0] = gram.squares[occupied] ** -0.5
    values[gram.absorbed, 1:] = -gram.means[:, is_kept] @ inverse
    values[gram.others[is_kept], 1:] = inverse
    columns = np.zeros(values.shape, dtype=np.int32)
    columns[occupied, 0] = np.arange(len(occupied))
    columns[:, 1:] = np.arange(len(occupied), rank)
    is_stored = (values != 0) & ~aliased[:, None]
    row_starts = np.append(0, is_stored.sum(axis=1)[~aliased].cumsum()).astype(np.int32)
    return sparse.csr_array((values[is_stored], columns[is_stored], row_starts), (rank, rank))


def _reduce_null_space(factor: AbsorbedFactor) -> tuple[BoolArray, FloatArray]:
    """Return the columns that depend on earlier ones, and for each a null vector that ends there.

    An entry is rounding error if the vector without it is still null, by `ALIASING_TOLERANCE`.
    """
    norms = np.where(factor.column_norms > 0, factor.column_norms, 1.0)
    residual_norms = norms.copy()  # Of each column, given all the others.
    residual_norms[~factor.aliased] = 1 / compute_row_lengths(factor.root)
    pending, vectors = factor.null_space.T.copy(), {}
    magnitudes = np.abs(pending) @ norms
    last_columns = np.zeros(len(pending), dtype=np.int64)
    changed = np.arange(len(pending))
    for _ in range(len(pending)):
        sizes = np.abs(pending[changed]) * residual_norms / magnitudes[changed, None]
        is_nonzero = sizes >= np.minimum(ALIASING_TOLERANCE, sizes.max(axis=1, keepdims=True))
        pending[changed] *= is_nonzero
        last_columns[changed] = len(norms) - 1 - is_nonzero[:, ::-1].argmax(axis=1)
        column = int(last_columns.max())
        candidates = np.flatnonzero(last_columns == column)
        pivot = candidates[np.argmax(np.abs(pending[candidates, column]) / magnitudes[candidates])]
        vectors[column], last_columns[pivot] = pending[pivot] / pending[pivot, column], -1
        changed = candidates[candidates != pivot]
        multipliers = pending[changed, column] / pending[pivot, column]
        pending[changed] -= multipliers[:, None] * pending[pivot]
        pending[changed, column] = 0.0
        magnitudes[changed] += np.abs(multipliers) * magnitudes[pivot]
    aliased = np.zeros(len(norms), dtype=bool)
    aliased[list(vectors)] = True
    return aliased, np.column_stack([vectors[column] for column in sorted(vectors)])


def orthogonalize_others(
    matrix: MatrixProduct, factor: AbsorbedFactor
) -> tuple[MatrixProduct, SparseArray]:
    """Return `matrix @ basis` and `basis`, given the full-rank `factor` of `matrix`.

    The product has the same absorbed columns, then orthonormal ones that are orthogonal to them.
    """
    from scipy import sparse

    assert matrix.partition is not None
    assert matrix.tall.absorbed is not None
    absorbed, levels, others, _ = matrix.partition
    scatter_index, start, stop = matrix.tall.absorbed
    combinations, dense_columns = factor.root[:, len(absorbed) :], stop + np.arange(len(others))
    tall = BlockMatrix(
        np.ascontiguousarray(matrix.dot(densify(combinations)).T),
        dense_columns,
        (matrix.tall.scatters[scatter_index],),
        stop + len(others),
        AbsorbedBlock(0, start, stop),
    )
    selection = MatrixEntries.from_selection(np.append(start + levels, dense_columns), tall.width)
    units = MatrixEntries.from_selection(absorbed, matrix.width).to_matrix(use_sparse=True)
    basis = sparse.hstack([units, combinations], "csr")
    return MatrixProduct(tall, selection.to_matrix(use_sparse=True)), basis
