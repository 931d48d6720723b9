"""Sums over long vectors, for kernels that cannot call BLAS."""

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.jit import kernel

_BLOCK_SIZE = 256  # Rows per block, so that a block of every column fits in the cache.


@kernel
def dot(a: FloatArray, b: FloatArray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


# The compiler uses vector instructions for a sum only if it may reorder the terms.
dot.targetoptions["fastmath"] = {"reassoc", "contract"}  # type: ignore[attr-defined]


@kernel
def add_gram(x: FloatArray, weights: FloatArray, gram: FloatArray) -> None:
    """Add `(x * weights) @ x.T` to the symmetric `gram`."""
    weighted = np.empty(_BLOCK_SIZE)
    for first in range(0, len(weights), _BLOCK_SIZE):
        last = min(first + _BLOCK_SIZE, len(weights))
        block = weights[first:last]
        for k in range(len(x)):
            column = x[k, first:last]
            for i in range(len(block)):
                weighted[i] = block[i] * column[i]
            for h in range(k + 1):
                gram[k, h] += dot(x[h, first:last], weighted)
                gram[h, k] = gram[k, h]
