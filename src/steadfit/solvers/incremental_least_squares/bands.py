"""Nested bands of the rows whose absolute residual is near the subset's threshold.

A band is selected from its parent at coefficients b0 and threshold t0. With k = sqrt(p), let

    D = sqrt(|b - b0|^2 + (t - t0)^2 / k^2).

By the Cauchy-Schwarz inequality, the absolute residual of a row x has since changed relative to the
threshold by at most D times the row's *sensitivity*, which is at least sqrt(|x|^2 + k^2). The band
contains the rows that were within `radius` times their sensitivity of the threshold, so while D <
radius no other row can have crossed it.

A row's deletion residual is its residual divided by sqrt(1 + h), and h is at most L |x|^2, where L
bounds the inverse cross-products. The sensitivity is also at least |x|^2 / 2k, so a further margin
of t L k keeps the minimum deletion residual in the band too.

All bands share one `table`, with a column for each observation. Its rows are the p predictors
followed by the three fields below. Loops use unsigned indices, which numba can vectorize.
"""

import math

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.incremental_least_squares import Counts
from steadfit.solvers.jit import kernel

RESPONSE, SQUARED_NORM, SENSITIVITY = -3, -2, -1
# A band's row of `centers` holds b0 followed by these fields.
THRESHOLD, RADIUS = -2, -1
# The target ratio of parent size to band size. A band's capacity is twice its target size.
BAND_SIZE_RATIO = 3
_SAMPLE_SIZE = 32


def compute_sensitivities(squared_norms: FloatArray, rank: int) -> FloatArray:
    """Return the bound on each row's residual change per unit of D."""
    k_squared = max(rank, 1)
    return np.maximum(
        np.sqrt(squared_norms + k_squared), squared_norms / (2 * math.sqrt(k_squared))
    )


def compute_band_offsets(size: int, rank: int) -> IntArray:
    """Return each band's start offset in the table, followed by the total length."""
    # The slack in the bound on D grows with the rank, so smaller bands are invalid immediately.
    min_band_size = 20 + 6 * rank
    starts = [0, size]
    while (size := size // BAND_SIZE_RATIO) >= min_band_size:
        starts.append(starts[-1] + 2 * size)
    return np.array(starts)


@kernel
def compute_distances(
    table: FloatArray, low: int, high: int, coefficients: FloatArray, distances: FloatArray
) -> None:
    """Fill in the absolute residuals of a band."""
    first, last, response = np.uint64(low), np.uint64(high), len(table) + RESPONSE
    for i in range(first, last):
        distances[i] = table[response, i]
    for j in range(len(coefficients)):
        coefficient = coefficients[j]
        for i in range(first, last):
            distances[i] -= coefficient * table[j, i]
    for i in range(first, last):
        distances[i] = abs(distances[i])


@kernel
def count_valid_bands(
    centers: FloatArray, depth: int, coefficients: FloatArray, threshold: float, bound: float
) -> int:
    """Return how many of the first `depth` bands provably contain every candidate row."""
    k_squared = max(len(coefficients), 1)
    margin = threshold * bound * math.sqrt(k_squared)
    for band in range(1, depth + 1):
        squared_shift = (threshold - centers[band, THRESHOLD]) ** 2 / k_squared
        for j in range(len(coefficients)):
            squared_shift += (coefficients[j] - centers[band, j]) ** 2
        if not math.sqrt(squared_shift) + margin < centers[band, RADIUS]:
            return band - 1
    return depth


@kernel
def build_inner_bands(
    table: FloatArray,
    rows: Counts,
    distances: FloatArray,
    starts: IntArray,
    ends: IntArray,
    centers: FloatArray,
    parent: int,
    coefficients: FloatArray,
    threshold: float,
    selected: IntArray,
) -> int:
    """Build bands inside `parent`, whose distances are current. Return the innermost's index."""
    sensitivity_row = len(table) + SENSITIVITY
    sample = np.empty(_SAMPLE_SIZE)
    while parent + 2 < len(starts):
        low, high, child = starts[parent], ends[parent], starts[parent + 1]
        capacity = starts[parent + 2] - child
        for k in range(_SAMPLE_SIZE):
            i = low + (high - low) * (2 * k + 1) // (2 * _SAMPLE_SIZE)
            gap, index = abs(distances[i] - threshold) / table[sensitivity_row, i], k
            while index > 0 and sample[index - 1] > gap:
                sample[index] = sample[index - 1]
                index -= 1
            sample[index] = gap
        radius, count = (
            2 * sample[min(_SAMPLE_SIZE * capacity // (2 * (high - low)), _SAMPLE_SIZE - 1)],
            capacity + 1,
        )
        for _ in range(8):
            radius, count = radius / 2, 0
            for i in range(np.uint64(low), np.uint64(high)):
                selected[count] = i
                count += abs(distances[i] - threshold) <= radius * table[sensitivity_row, i]
            if count <= capacity:
                break
        if count > capacity or count == 0:
            break  # Too many rows tie at the threshold.
        for j in range(len(table)):
            for k in range(count):
                table[j, np.uint64(child + k)] = table[j, np.uint64(selected[k])]
        for k in range(count):
            rows[child + k], distances[child + k] = rows[selected[k]], distances[selected[k]]
        parent += 1
        ends[parent] = child + count
        for j in range(len(coefficients)):
            centers[parent, j] = coefficients[j]
        centers[parent, THRESHOLD], centers[parent, RADIUS] = threshold, radius
    return parent
