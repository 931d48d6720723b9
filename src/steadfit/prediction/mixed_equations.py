"""The prediction error variance of xβ + zb, from Henderson's mixed-model equations.

With b = Λu and residual precision W relative to the scale, let A = I + Λ'Z'WZΛ and
B = A⁻¹Λ'Z'WX. The variance is then zΛA⁻¹Λ'z' + (x - zΛB) Φ (x - zΛB)', where Φ is that of β.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from steadfit.arrays import FloatArray, IntArray

# Rows times eliminated columns per chunk: 32 MB if the rows fill in completely.
_CHUNK_ENTRY_COUNT = 4_000_000
# Above this fraction of nonzero entries, a dense product is faster than a sparse one.
_MIN_DENSE_FRACTION = 0.2


class _Elimination(NamedTuple):
    """One step of block elimination, which removes the columns of one term."""

    inverse: Any  # Of the term's block, in the Schur complement of the earlier terms.
    random_slopes: Any  # `inverse` times the block's entries in the later terms' columns.
    fixed_slopes: FloatArray


@dataclass(frozen=True, eq=False)
class RandomEquations:
    """The rows of the equations for u, ordered by term, then group, then effect."""

    loadings: tuple[FloatArray, ...]  # Λ of each term: square.
    group_counts: tuple[int, ...]
    random_products: Any  # Λ'Z'WZΛ, as a sparse array.
    fixed_products: FloatArray  # Λ'Z'WX
    fixed_root: FloatArray  # A square root of Φ, without any small-sample adjustment.

    @classmethod
    def from_rows(
        cls,
        x: FloatArray,
        terms: Sequence[tuple[IntArray, int, FloatArray]],
        loadings: Sequence[FloatArray],
        precision: Any,
        fixed_root: FloatArray,
    ) -> Self:
        """Each of `terms` is the rows' groups, the group count and z. `precision` is sparse."""
        from scipy import sparse

        square = tuple(np.pad(root, ((0, 0), (0, len(root) - root.shape[1]))) for root in loadings)
        design = sparse.hstack(
            [_scatter_rows(*term, root) for term, root in zip(terms, square, strict=True)], "csr"
        )
        weighted = design.T @ precision
        products, counts = weighted @ design, tuple(count for _, count, _ in terms)
        return cls(square, counts, ((products + products.T) / 2).tocsr(), weighted @ x, fixed_root)

    @cached_property
    def _sizes(self) -> IntArray:
        return np.asarray(np.multiply(self.group_counts, [len(root) for root in self.loadings]))

    @cached_property
    def _term_order(self) -> list[int]:
        """The largest term goes first: its block is diagonal, and nested terms add no entries."""
        return list(np.argsort(-self._sizes, kind="stable"))

    @cached_property
    def _eliminations(self) -> list[_Elimination]:
        from scipy import sparse

        sizes = self._sizes
        columns = np.split(np.arange(sizes.sum()), np.cumsum(sizes)[:-1])
        order = np.concatenate([columns[term] for term in self._term_order])
        matrix = (self.random_products[order][:, order] + sparse.eye_array(len(order))).tocsr()
        fixed, eliminations = self.fixed_products[order], []
        for size in sizes[self._term_order]:
            inverse, border = _invert_components(matrix[:size, :size]), matrix[:size, size:]
            slopes, fixed_slopes = inverse @ border, inverse @ fixed[:size]
            matrix = (matrix[size:, size:] - border.T @ slopes).tocsr()
            fixed = fixed[size:] - border.T @ fixed_slopes
            is_dense = inverse.nnz > _MIN_DENSE_FRACTION * size**2
            inverse = inverse.toarray() if is_dense else inverse
            eliminations.append(_Elimination(inverse, slopes, fixed_slopes))
        return eliminations

    def compute_variances(
        self, x: FloatArray, groups: Sequence[IntArray], columns: Sequence[FloatArray]
    ) -> FloatArray:
        """Return the variance of each row, relative to the scale, given its z in each term."""
        from scipy import sparse

        parts = [
            _scatter_rows(groups[t], self.group_counts[t], columns[t], self.loadings[t])
            for t in self._term_order
        ]
        design, variances = sparse.hstack(parts, "csr"), np.zeros(len(x))
        step = _CHUNK_ENTRY_COUNT // max(self._max_row_entry_count, x.shape[1]) + 1
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            remaining, fixed = design[rows], x[rows]
            for inverse, random_slopes, fixed_slopes in self._eliminations:
                z, remaining = remaining[:, : len(fixed_slopes)], remaining[:, len(fixed_slopes) :]
                variances[rows] += z.multiply(z @ inverse).sum(axis=1)
                remaining, fixed = remaining - z @ random_slopes, fixed - z @ fixed_slopes
            variances[rows] += np.sum((fixed @ self.fixed_root) ** 2, axis=1)
        return variances

    @property
    def _max_row_entry_count(self) -> int:
        """The most entries in a row of any inverse, which bounds a product with one group's z."""
        inverses = (item.inverse for item in self._eliminations)
        return max(
            len(item) if isinstance(item, np.ndarray) else int(np.diff(item.indptr).max())
            for item in inverses
        )


def _scatter_rows(groups: IntArray, group_count: int, z: FloatArray, loadings: FloatArray) -> Any:
    """Return ZΛ of one term as a sparse array."""
    from scipy import sparse

    width = len(loadings)
    indices, starts = groups[:, None] * width + np.arange(width), width * np.arange(len(z) + 1)
    entries = (z @ loadings).ravel(), indices.ravel(), starts
    return sparse.csr_array(entries, shape=(len(z), group_count * width))


def _invert_components(matrix: Any) -> Any:
    """Invert a sparse symmetric matrix, densely within each connected component."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    labels = connected_components(matrix, directed=False)[1]
    sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
    triplets = []
    for size in np.unique(sizes):
        members = order[sizes[labels[order]] == size].reshape(-1, size)
        entries = matrix[members.ravel()][:, members.ravel()].tocoo()
        blocks = np.zeros((members.size, size))
        np.add.at(blocks, (entries.row, entries.col % size), entries.data)
        inverses = np.linalg.inv(blocks.reshape(-1, size, size))
        triplets.append(np.broadcast_arrays(inverses, members[:, :, None], members[:, None, :]))
    values, rows, columns = (
        np.concatenate([part.ravel() for part in parts]) for parts in zip(*triplets, strict=True)
    )
    return sparse.csr_array((values, (rows, columns)), shape=matrix.shape)
