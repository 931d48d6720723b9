"""One step within a band: the rows that enter or leave, and the rank-one updates."""

import math

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.incremental_least_squares import SUBSET_TIE_BREAK_FACTOR, Counts
from steadfit.solvers.incremental_least_squares.bands import RESPONSE, SQUARED_NORM
from steadfit.solvers.jit import kernel

_LARGE_DISTANCE = 1e300


@kernel
def select_subset_changes(
    distances: FloatArray,
    rows: Counts,
    low: int,
    high: int,
    copies: Counts,
    subset_counts: Counts,
    keys: FloatArray,
    indices: IntArray,
    count_changes: IntArray,
) -> tuple[int, int, float]:
    """Select the next subset, whose size is one more than the total of `subset_counts`.

    Fill `indices` with the table columns that may enter or leave, by increasing distance, and
    `count_changes` with the changes in their counts. Return their number, the index of the nearest
    row outside the subset, and the threshold.
    """
    max_inside, min_outside, nearest = 0.0, _LARGE_DISTANCE, -1
    for i in range(low, high):
        row, distance = np.uint64(rows[np.uint64(i)]), distances[np.uint64(i)]
        # Branch-free, because subset membership defeats branch prediction.
        inside_distance = distance * (subset_counts[row] > 0)
        outside_distance = distance + _LARGE_DISTANCE * (subset_counts[row] == copies[row])
        max_inside = inside_distance if inside_distance > max_inside else max_inside
        nearest = i if outside_distance < min_outside else nearest
        min_outside = outside_distance if outside_distance < min_outside else min_outside
    if nearest < 0:
        return 0, nearest, math.inf
    max_inside *= SUBSET_TIE_BREAK_FACTOR
    if max_inside <= min_outside:
        indices[0], count_changes[0] = nearest, 1
        return 1, nearest, min_outside
    count, quota = 0, 1
    for i in range(low, high):
        distance = distances[np.uint64(i)]
        if (distance >= min_outside) & (distance * SUBSET_TIE_BREAK_FACTOR <= max_inside):
            subset_count = subset_counts[rows[i]]
            if subset_count > 0 and distance * SUBSET_TIE_BREAK_FACTOR > min_outside:
                keys[count], indices[count], count_changes[count] = (
                    distance * SUBSET_TIE_BREAK_FACTOR,
                    i,
                    -subset_count,
                )
                count, quota = count + 1, quota + subset_count
            if subset_count < copies[rows[i]] and distance < max_inside:
                keys[count], indices[count], count_changes[count] = (
                    distance,
                    i,
                    copies[rows[i]] - subset_count,
                )
                count += 1
    # Shell sort by key, then by index. NumPy's sort would take seconds to compile.
    gap = count
    while gap > 1:
        gap = max(gap * 5 // 11, 1)
        for k in range(gap, count):
            key, index, count_change, position = keys[k], indices[k], count_changes[k], k
            while position >= gap and (
                keys[position - gap] > key
                or (keys[position - gap] == key and indices[position - gap] > index)
            ):
                keys[position], indices[position] = keys[position - gap], indices[position - gap]
                count_changes[position] = count_changes[position - gap]
                position -= gap
            keys[position], indices[position], count_changes[position] = key, index, count_change
    threshold = min_outside
    for k in range(count):
        selected_count = min(abs(count_changes[k]), quota)
        if selected_count:
            quota, threshold = quota - selected_count, keys[k]
        count_changes[k] = selected_count + min(count_changes[k], 0)
    return count, nearest, threshold


@kernel
def compute_leverage(
    table: FloatArray, index: int, inverse: FloatArray, product: FloatArray
) -> float:
    """Return x' inverse x for the row at `index`, and store inverse x in `product`."""
    rank = len(product)
    for k in range(rank):
        product[k] = 0.0
    for j in range(rank):
        value = table[j, index]
        for k in range(rank):
            product[k] += value * inverse[j, k]
    total = 0.0
    for j in range(rank):
        total += table[j, index] * product[j]
    return total


@kernel
def compute_residual(table: FloatArray, index: int, coefficients: FloatArray) -> float:
    total: float = table[RESPONSE, index]
    for j in range(len(coefficients)):
        total -= table[j, index] * coefficients[j]
    return total


@kernel
def find_min_deletion_residual(
    table: FloatArray,
    distances: FloatArray,
    rows: Counts,
    low: int,
    high: int,
    copies: Counts,
    subset_counts: Counts,
    nearest: int,
    inverse: FloatArray,
    bound: float,
    product: FloatArray,
) -> tuple[float, int]:
    """Return the minimum |e| / sqrt(1 + h) outside the subset, and how many h it computed.

    `bound`, on the eigenvalues of `inverse`, excludes the other rows.
    """
    norm_row, leverage_count = len(table) + SQUARED_NORM, 1
    min_square = distances[nearest] ** 2 / (1 + compute_leverage(table, nearest, inverse, product))
    for index in range(low, high):
        i = np.uint64(index)
        row, square = np.uint64(rows[i]), distances[i] ** 2
        is_candidate = square < min_square * (1 + bound * table[norm_row, i])
        if is_candidate & (subset_counts[row] < copies[row]) & (index != nearest):
            min_square = min(
                min_square, square / (1 + compute_leverage(table, index, inverse, product))
            )
            leverage_count += 1
    return math.sqrt(min_square), leverage_count


@kernel
def update_inverse(
    inverse: FloatArray,
    product: FloatArray,
    weight: float,
    back_transform: FloatArray,
    variances: FloatArray,
    scratch: FloatArray,
) -> None:
    """Subtract `weight * outer(product, product)` from `inverse` (Sherman-Morrison).

    `variances`, the diagonal of `back_transform.T @ inverse @ back_transform`, is updated too.
    """
    rank = len(product)
    for k in range(rank):
        scratch[k] = 0.0
    for j in range(rank):
        value = product[j]
        for k in range(rank):
            inverse[j, k] -= weight * (value * product[k])
        for k in range(rank):
            scratch[k] += value * back_transform[j, k]
    for k in range(rank):
        variances[k] -= weight * scratch[k] ** 2


@kernel
def compute_eigenvalue_bound(matrix: FloatArray, scratch: FloatArray) -> float:
    """Return the largest absolute column sum, which no eigenvalue exceeds."""
    rank, largest = len(scratch), 0.0
    for k in range(rank):
        scratch[k] = 0.0
    for j in range(rank):
        for k in range(rank):
            scratch[k] += abs(matrix[j, k])
    for k in range(rank):
        largest = max(largest, scratch[k])
    return largest
