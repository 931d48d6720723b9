"""The passes over the data: cross-products before a fit, and row statistics after it.

`columns` is (rows, terms), from `build_sparsity_pattern`. `z` has each term's random-effect
variables, and `x` the fixed-effect columns.
"""

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.compiler_hints import prefetch
from steadfit.solvers.jit import kernel
from steadfit.solvers.linalg.sparse_pattern import SparsityPattern
from steadfit.solvers.linalg.vector_sums import add_gram

# Rows per block. Not a power of two, at which the block's columns would share cache sets.
_BLOCK_SIZE = 248


@kernel
def _find_row_index(rows: IntArray, low: int, high: int, row: int) -> int:
    """Return the index of `row` in the sorted `rows[low:high]`, which must contain it."""
    while rows[low] != row:
        middle = (low + high) // 2
        if rows[middle] <= row:
            low = middle
        else:
            high = middle
    return low


@kernel
def accumulate_cross_products(
    pattern: SparsityPattern,
    columns: IntArray,
    z: FloatArray,
    x: FloatArray,
    y: FloatArray,
    weights: FloatArray,
    subset: IntArray,
    center: FloatArray,
    cross: FloatArray,
) -> None:
    """Add [Z X r]' W [Z X r] over `subset` to `cross`.

    r = y - X center keeps the sums of squares small. Each inner loop is a short one over a block
    of rows, so that their cache misses overlap.
    """
    starts, rows, widths, p = pattern.starts, pattern.rows, pattern.widths, len(center)
    fixed_block = np.zeros((p + 1, p + 1))
    block, block_weights = np.zeros((p + 1, _BLOCK_SIZE)), np.zeros(_BLOCK_SIZE)
    weighted_z = np.zeros(_BLOCK_SIZE)
    begins, ends = np.empty(_BLOCK_SIZE, np.int64), np.empty(_BLOCK_SIZE, np.int64)
    for first in range(0, len(subset), _BLOCK_SIZE):
        block_rows = subset[first : first + _BLOCK_SIZE]
        size = len(block_rows)
        for m in range(size):
            i = np.uint64(block_rows[m])  # An unsigned index needs no test for wraparound.
            # The first term has the most levels, so its entries are the least likely to be cached.
            prefetch(cross, starts[columns[i, 0]])
            prefetch(cross, starts[columns[i, 0] + 1] - 1)
            residual = y[i]
            for c in range(p):
                block[c, m] = x[i, c]
                residual -= x[i, c] * center[c]
            block[p, m], block_weights[m] = residual, weights[i]
        add_gram(block, block_weights[:size], fixed_block)
        offset = 0
        for t in range(len(widths)):
            for a in range(widths[t]):
                for m in range(size):
                    i = np.uint64(block_rows[m])
                    j, weighted_z[m] = columns[i, t] + a, block_weights[m] * z[i, offset + a]
                    begins[m], ends[m] = starts[j], starts[j + 1] - p - 1
                for c in range(p + 1):
                    for m in range(size):
                        cross[np.uint64(ends[m] + c)] += weighted_z[m] * block[c, m]
                other_offset = offset
                for s in range(t, len(widths)):
                    if s > t:
                        for m in range(size):
                            row = columns[block_rows[m], s]
                            begins[m] = _find_row_index(rows, begins[m], ends[m], row)
                    for b in range(widths[s]):
                        for m in range(size):
                            value = z[np.uint64(block_rows[m]), other_offset + b]
                            cross[np.uint64(begins[m] + b)] += weighted_z[m] * value
                    other_offset += widths[s]
            offset += widths[t]
    for d in range(p + 1):
        for c in range(d, p + 1):
            cross[starts[len(pattern.term) + d] + c - d] += fixed_block[c, d]


@kernel
def compute_residuals(
    widths: IntArray,
    columns: IntArray,
    z: FloatArray,
    x: FloatArray,
    y: FloatArray,
    loadings: FloatArray,
    solution: FloatArray,
) -> FloatArray:
    """Return y - [zΛ x] solution for every row."""
    residuals, coefficients = np.zeros(len(y)), solution[len(solution) - x.shape[1] :]
    for i in range(len(y)):
        residual = y[i]
        for c in range(len(coefficients)):
            residual -= x[i, c] * coefficients[c]
        residuals[i] = residual
    offset = 0
    for t in range(len(widths)):
        for a in range(widths[t]):
            for b in range(widths[t]):
                loading = loadings[t, b, a]
                for i in range(len(y)):
                    effect = loading * solution[np.uint64(columns[i, t] + a)]
                    residuals[i] -= z[i, offset + b] * effect
        offset += widths[t]
    return residuals


@kernel
def compute_row_variances(
    pattern: SparsityPattern,
    columns: IntArray,
    z: FloatArray,
    x: FloatArray,
    loadings: FloatArray,
    inverse: FloatArray,
) -> FloatArray:
    """For every row t = [zΛ x]: t M⁻¹ t', and x (M⁻¹ t')[fixed]."""
    starts, rows, widths = pattern.starts, pattern.rows, pattern.widths
    q, p, k = len(pattern.term), x.shape[1], z.shape[1]
    out, loaded = np.zeros((2, len(x))), np.zeros(k)
    for i in range(len(x)):
        random = mixed = fixed = 0.0
        for c in range(p):
            index = starts[q + c] - c
            total = 0.5 * inverse[index + c] * x[i, c]
            for d in range(c + 1, p):
                total += inverse[index + d] * x[i, d]
            fixed += 2 * total * x[i, c]
        offset = k
        for t in range(len(widths) - 1, -1, -1):
            offset -= widths[t]
            for a in range(widths[t]):
                total = 0.0
                for b in range(widths[t]):
                    total += z[i, offset + b] * loadings[t, b, a]
                loaded[offset + a] = total
            for a in range(widths[t]):
                j, za = columns[i, t] + a, loaded[offset + a]
                end = starts[j + 1] - p - 1
                total = 0.0
                for c in range(p):
                    total += inverse[end + c] * x[i, c]
                mixed += za * total
                other_offset = offset
                for s in range(t, len(widths)):
                    index = (
                        starts[j]
                        if s == t
                        else _find_row_index(rows, starts[j], end, columns[i, s])
                    )
                    for b in range(widths[s]):
                        product = za * inverse[index + b] * loaded[other_offset + b]
                        random += product if s == t else 2 * product
                    other_offset += widths[s]
        out[0, i], out[1, i] = random + 2 * mixed + fixed, mixed + fixed
    return out
