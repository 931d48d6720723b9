"""The compiled pass over the rows of a design that has an absorbed effect."""

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.jit import kernel
from steadfit.solvers.linalg.vector_sums import dot

_CHUNK_ROW_COUNT = 512  # So that a chunk of every column fits in the L1 cache.


@kernel
def compute_level_products(
    columns: FloatArray,
    codes: IntArray,
    weights: FloatArray,
    start: int,
    stop: int,
    code_count: int,
) -> FloatArray:
    """Return the weighted products of the k `columns` in the rows `start` to `stop`.

    The result has k + 1 columns. Its first `code_count` rows hold the sum of each column and of the
    weights by code, and its last k rows hold the cross-products. Empty `weights` stand for ones.
    """
    width = len(columns)
    products = np.zeros((code_count + width, width + 1))
    weighted = np.ones((width + 1, _CHUNK_ROW_COUNT))
    for first in range(start, stop, _CHUNK_ROW_COUNT):
        last = min(first + _CHUNK_ROW_COUNT, stop)
        chunk_weights, chunk_codes = weighted[width, : last - first], codes[first:last]
        source = weights[first:last]
        for i in range(len(source)):
            chunk_weights[i] = source[i]
        for k in range(width):
            source, target = columns[k, first:last], weighted[k, : last - first]
            for i in range(len(target)):
                target[i] = chunk_weights[i] * source[i]
            for h in range(k + 1):
                products[code_count + k, h] += dot(columns[h, first:last], target)
                products[code_count + h, k] = products[code_count + k, h]
        for i in range(len(chunk_codes)):
            # An unsigned index spares the test for a negative one.
            code = np.uint64(chunk_codes[i])
            for k in range(width + 1):
                products[code, k] += weighted[k, i]
    return products
