"""Smaller equations with the same likelihood, for one random term with one effect per level.

Levels with equal z'Wz have the same pivot, so the likelihood depends on their sums z'W[X y] only
through the cross-products of those sums. The rows of a square root of that matrix can stand for
all of them, with one more level, whose sums are zero, counted as often as restores their number.
"""

from itertools import pairwise

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray
from steadfit.solvers.linalg.sparse_pattern import SparsityPattern, build_sparsity_pattern
from steadfit.solvers.mixed.likelihood import MixedModelEquations, create_equations

# With fewer entries in the factor, merging takes longer than the evaluations that it shortens.
_MIN_ENTRY_COUNT = 10_000
_MIN_REDUCTION_FACTOR = 4


def merge_equal_levels(
    pattern: SparsityPattern, equations: MixedModelEquations
) -> tuple[SparsityPattern, MixedModelEquations]:
    """Return equations with the same deviance, gradient and β, or the arguments if none is smaller.

    The random effects of the result are not those of the original levels.
    """
    level_count, entry_count = len(pattern.term), len(pattern.rows)
    if entry_count < _MIN_ENTRY_COUNT or pattern.widths.sum() > 1:
        return pattern, equations
    # One row for each level: z'Wz, then z'W[X y].
    entries = equations.cross_products[: pattern.starts[level_count]].reshape(level_count, -1)
    classes, pivots = pd.factorize(entries[:, 0])
    width = entries.shape[1]
    merged_count = len(pivots) * width
    if _MIN_REDUCTION_FACTOR * merged_count > level_count:
        return pattern, equations
    sizes = np.bincount(classes)
    # NumPy sorts small integer types by radix.
    order = np.argsort(classes.astype(np.min_scalar_type(len(pivots))), kind="stable")
    bounds = pairwise([0, *np.cumsum(sizes).tolist()])
    blocks = (entries.take(order[start:stop], axis=0) for start, stop in bounds)
    grams = np.array([np.dot(block.T, block) for block in blocks])
    merged = np.zeros((len(pivots), width, width))
    merged[:, :, 0] = pivots[:, None]
    merged[:, 1:, 1:] = _compute_gram_roots(grams[:, 1:, 1:])
    multiplicities = np.ones((len(pivots), width))
    multiplicities[:, 0] = sizes - (width - 1)  # Negative if the root has more rows than the class.
    no_rows, counts = np.empty((0, 1), dtype=np.int64), np.array([merged_count])
    layout = build_sparsity_pattern(no_rows, counts, pattern.widths, width - 2, entry_count)
    assert layout is not None
    cross_products = np.append(merged, equations.cross_products[entries.size :])
    reml_rank = equations.determinant_column_count - level_count
    return layout[0], create_equations(
        layout[0], cross_products, reml_rank, equations.df, multiplicities.ravel()
    )


def _compute_gram_roots(grams: FloatArray) -> FloatArray:
    """Return R with R'R equal to each of `grams`. Scaling keeps the digits of small columns."""
    norms = np.sqrt(np.einsum("gaa->ga", grams))[:, None, :]
    divisors = np.where(norms > 0, norms, 1.0)
    values, vectors = np.linalg.eigh(grams / divisors / divisors.mT)
    return np.asarray(np.sqrt(np.maximum(values, 0.0))[:, :, None] * vectors.mT * norms)
