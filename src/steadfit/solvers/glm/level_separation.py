"""Separation by the levels of an absorbed effect, in which every response is 0 or every one is 1.

The indicator of such a level is a separating direction. If nothing else separates, the cone of
directions is the orthant of those indicators, so it needs no linear program and no dense matrix.
"""

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.solvers.glm.separation import Separation
from steadfit.solvers.least_squares import solve_least_squares
from steadfit.solvers.linalg.absorption import AbsorbedFactor, factor_columns
from steadfit.solvers.linalg.block_matrix import MatrixProduct
from steadfit.solvers.linalg.storage import (
    MatrixEntries,
    SparseArray,
    StoredMatrix,
    build_diagonal,
    compute_row_lengths,
)

_SPAN_TOLERANCE = 1e-8  # The largest residual of an indicator that lies in the span of the design.
_ZERO_TOLERANCE = 1e-11  # Relative to the terms of a sum, as in `project_rows`.


def find_level_separation(
    x: MatrixProduct, signs: FloatArray
) -> tuple[Separation, SparseArray] | None:
    """Return the separation by levels, and a selection of the columns that other rows determine.

    The result is None if no level is separated, or if those rows leave more directions open.
    """
    from scipy import sparse

    assert x.partition is not None
    assert x.tall.absorbed is not None
    scatter_index, start, stop = x.tall.absorbed
    row_columns = x.tall.scatters[scatter_index].columns
    sums, counts = (np.bincount(row_columns, weights, stop)[start:] for weights in (signs, None))
    level_signs = np.trunc(sums / np.maximum(counts, 1))
    if not level_signs.any() or level_signs[counts > 0].all():
        return None
    codes = row_columns - start
    rows = level_signs[codes] != 0
    is_separated = level_signs[x.partition.levels] != 0
    columns, levels = x.partition.absorbed[is_separated], x.partition.levels[is_separated]
    reference_levels = np.setdiff1d(np.flatnonzero(level_signs), levels)
    if len(reference_levels) > len(x.partition.others):
        return None
    kept = np.delete(np.arange(x.width), columns)
    remaining = MatrixProduct(x.tall.select_rows(np.flatnonzero(~rows)), x.small[:, kept])
    aliased = factor_columns(remaining, None).aliased
    if aliased.sum() != len(reference_levels):
        return None
    directions = _express_indicators(x, codes, reference_levels)
    if directions is None:
        return None
    units = MatrixEntries.from_selection(columns, x.width).to_matrix(use_sparse=True)
    orientation = build_diagonal(level_signs[np.append(levels, reference_levels)], use_sparse=True)
    basis = sparse.hstack([units, sparse.csc_array(directions)], "csc") @ orientation
    selection = MatrixEntries.from_selection(kept[~aliased], x.width).to_matrix(use_sparse=True)
    return build_orthant(rows, basis), selection


def build_orthant(rows: BoolArray, basis: SparseArray) -> Separation:
    """Return the separation of `rows` along non-negative combinations of the columns of `basis`."""
    constraints = build_diagonal(np.ones(basis.shape[1]), use_sparse=True)
    return Separation(rows, basis.sum(axis=1), basis, constraints)


def _express_indicators(x: MatrixProduct, codes: IntArray, levels: IntArray) -> FloatArray | None:
    """Return the coefficients that give the indicator of each of `levels`, or None if none do."""
    directions = np.zeros((x.width, len(levels)))
    if not len(levels):
        return directions
    factor, weights = factor_columns(x, None), np.ones(len(codes))
    if not isinstance(factor, AbsorbedFactor) or factor.aliased.any():
        return None
    errors = compute_row_lengths(factor.root)
    for direction, level in zip(directions.T, levels, strict=True):
        values, residuals = solve_least_squares(x, factor.root, weights * (codes == level), weights)
        if np.abs(residuals).max() > _SPAN_TOLERANCE:
            return None
        is_nonzero = np.abs(values) > _SPAN_TOLERANCE * errors
        # Most of them are exactly 1 or -1, and their differences must cancel.
        is_integer = np.abs(values - values.round()) < _SPAN_TOLERANCE * np.abs(values)
        direction[is_nonzero] = np.where(is_integer, values.round(), values)[is_nonzero]
    return directions


def compute_level_limits(rows: StoredMatrix | MatrixProduct, basis: SparseArray) -> FloatArray:
    """Return each row's limit in the orthant of `basis`: 0, infinite, or NaN for mixed signs."""
    from scipy import sparse

    if isinstance(rows, MatrixProduct):
        tall, small = rows.tall.to_sparse(), sparse.csr_array(rows.small)
        product, bounds = tall @ (small @ basis), abs(tall) @ (abs(small) @ abs(basis))
    else:
        matrix = sparse.csr_array(rows)
        product, bounds = matrix @ basis, abs(matrix) @ abs(basis)
    is_positive, is_negative = (
        (sign * product - _ZERO_TOLERANCE * bounds > 0).sum(axis=1) > 0 for sign in (1, -1)
    )
    return np.select(
        [is_positive & is_negative, is_positive, is_negative], [np.nan, np.inf, -np.inf]
    )
