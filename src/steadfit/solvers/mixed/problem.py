"""A mixed model's arrays, arranged once for fits on any subset of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dtrtri

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.linalg.orthonormal import OrthonormalColumns
from steadfit.solvers.linalg.sparse_pattern import SparsityPattern, build_sparsity_pattern
from steadfit.solvers.mixed.likelihood import MixedModelEquations, create_equations
from steadfit.solvers.mixed.rows import accumulate_cross_products, compute_residuals

# The limit on the factor's entries; four arrays of this length are allocated.
MAX_FACTOR_ENTRIES = 40_000_000


class RandomTermArrays(NamedTuple):
    levels: IntArray  # The level index of each row.
    size: int  # The number of levels, of which some may have no rows.
    z: FloatArray


def select_rows(values: FloatArray, rows: IntArray | None) -> FloatArray:
    """Return `values[rows]`, or all of them for None."""
    return values if rows is None else values[rows]


@dataclass(frozen=True, eq=False)
class MixedProblem:
    """The data, with terms in elimination order and each block of columns made orthonormal."""

    pattern: SparsityPattern
    columns: IntArray
    z: FloatArray
    fixed: OrthonormalColumns
    y: FloatArray
    weights: FloatArray  # Precision times frequency.
    freq: FloatArray
    log_precision: FloatArray  # Frequency times the logarithm of precision.
    reml: bool
    random_roots: FloatArray  # Stacked by term: the caller's z times this is the field `z`.
    term_positions: IntArray  # The index of each input term in elimination order.

    @property
    def x(self) -> FloatArray:
        return self.fixed.values

    @property
    def fixed_root(self) -> FloatArray:
        return self.fixed.root

    @cached_property
    def fixed_entries(self) -> IntArray:
        """The storage indices of the fixed-effect and response block, as a symmetric matrix.

        They count from the end, so they also apply to the equations of `merge_equal_levels`.
        """
        index = np.arange(len(self.fixed_root) + 1)
        start = self.pattern.diagonal[len(self.pattern.term) + np.minimum.outer(index, index)]
        start -= len(self.pattern.rows)
        return np.asarray(start + np.abs(np.subtract.outer(index, index)))

    @cached_property
    def log_determinant_correction(self) -> float:
        """The term that orthonormalizing X removes from the restricted deviance."""
        return -2 * float(np.log(np.diag(self.fixed_root)).sum()) if self.reml else 0.0

    def build_equations(self, rows: IntArray | None, center: FloatArray) -> MixedModelEquations:
        """Build the cross-products of `rows`, with the response centred at `X @ center`.

        None means all rows, in chunks, so that a single fit needs no dense copy of X.
        """
        cross = np.zeros(len(self.pattern.rows))  # NumPy requests huge pages, and numba does not.
        for chunk, x in self.fixed.iterate_chunks() if rows is None else [(slice(None), self.x)]:
            arrays = self.columns[chunk], self.z[chunk], x, self.y[chunk], self.weights[chunk]
            subset = np.arange(len(x)) if rows is None else rows
            accumulate_cross_products(self.pattern, *arrays, subset, center, cross)
        reml_rank = len(center) if self.reml else 0
        df = max(float(select_rows(self.freq, rows).sum()) - reml_rank, 1.0)
        return create_equations(self.pattern, cross, reml_rank, df, np.ones(len(self.pattern.term)))

    def compute_residuals(self, loadings: FloatArray, solution: FloatArray) -> FloatArray:
        """Return every row's residual, given Λ and the `solution` [u β]."""
        return compute_residuals(
            self.pattern.widths, self.columns, self.z, self.x, self.y, loadings, solution
        )

    def compute_covariance_root(self, equations: MixedModelEquations) -> FloatArray:
        """A triangular square root of (X'V⁻¹X)⁻¹, from factored equations."""
        unit = equations.factor[self.fixed_entries[:-1, :-1]]
        if not unit.size:
            return unit
        inverse = dtrtri(unit, unitdiag=1)[0] * self._above_diagonal
        inverse.flat[:: len(unit) + 1] = 1.0
        return np.asarray(self.fixed_root @ (inverse / np.sqrt(unit.diagonal())))

    def compute_residual_fractions(self, inverse: FloatArray) -> FloatArray:
        """Return the fraction of each coefficient's variance not due to the random effects."""
        fixed_count, random_count = len(self.fixed_root), len(self.pattern.term)
        indices = (
            self.pattern.starts[1 : random_count + 1, None]
            - 1
            - fixed_count
            + np.arange(fixed_count)
        )
        random_variance = np.sum((inverse[indices] @ self.fixed_root.T) ** 2, axis=0)
        block = inverse[self.fixed_entries[:-1, :-1]]
        return np.asarray(
            1 - random_variance / np.sum(self.fixed_root @ block * self.fixed_root, axis=1)
        )

    @cached_property
    def _above_diagonal(self) -> FloatArray:
        return np.triu(np.ones_like(self.fixed_root), 1)


class OrthonormalTerm(NamedTuple):
    levels: IntArray
    size: int
    z: OrthonormalColumns  # Under weights that are divided by the number of observations.


def build_mixed_problem(
    fixed: OrthonormalColumns,
    y: FloatArray,
    terms: Sequence[OrthonormalTerm],
    precision: FloatArray,
    freq: FloatArray,
    *,
    reml: bool,
) -> MixedProblem | None:
    """Arrange the arrays for fitting. How nearly orthonormal they are affects only rounding.

    Returns None if the factor would exceed `MAX_FACTOR_ENTRIES` entries.
    """
    # The largest term goes first: its block is diagonal, and nested terms then add no entries.
    order = np.argsort([-term.size * len(term.z.root) for term in terms], kind="stable")
    ordered = [terms[index] for index in order]
    widths = np.array([len(term.z.root) for term in ordered], dtype=np.int64)
    levels = _join_columns([term.levels[:, None] for term in ordered])
    counts = np.array([term.size for term in ordered])
    layout = build_sparsity_pattern(levels, counts, widths, len(fixed.root), MAX_FACTOR_ENTRIES)
    if layout is None:
        return None
    random_roots = np.zeros((len(widths), widths.max(), widths.max()))
    for stacked, term, k in zip(random_roots, ordered, widths, strict=True):
        stacked[:k, :k] = term.z.root
    weights, log_precision = freq, np.broadcast_to(0.0, len(y))
    if (precision != 1).any():
        weights, log_precision = precision * freq, freq * np.log(precision)
    z = _join_columns([term.z.values for term in ordered])
    data = z, fixed, y, weights, freq, log_precision
    pattern, columns = layout
    return MixedProblem(pattern, columns, *data, reml, random_roots, np.argsort(order))


def _join_columns(blocks: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return np.ascontiguousarray(blocks[0] if len(blocks) == 1 else np.hstack(blocks))
