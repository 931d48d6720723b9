"""Steps of the least-squares search with one class effect eliminated as a diagonal block.

The fit is the weighted mean of each level, and a regression of the q other columns within levels.
A step then takes O(nq) operations, where the dense update takes O(np + p^2).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.solvers.incremental_least_squares import Counts
from steadfit.solvers.incremental_least_squares.steps import (
    MAX_ERROR_AMPLIFICATION,
    MIN_PIVOT,
    IncrementalSteps,
)
from steadfit.solvers.incremental_least_squares.updates import (
    compute_eigenvalue_bound,
    select_subset_changes,
)
from steadfit.solvers.jit import kernel
from steadfit.solvers.linalg.qr import compute_r_factor

# The kernel returns after this many rows times steps, so that Ctrl-C is handled.
_MAX_OPERATIONS_PER_CALL = 10**7
_DEVIANCE, _DELETION, _CHANGE, _INFLUENCE = range(4)


@dataclass(frozen=True, eq=False)
class LevelDesign:
    """A design of full rank, split into the columns that span the levels and the others."""

    codes: IntArray
    is_level_column: BoolArray
    covariates: FloatArray
    from_levels: Any  # Sparse, p by levels: the coefficients that give each level's indicator.

    @classmethod
    def from_matrix(cls, x: FloatArray, codes: IntArray) -> Self | None:
        """Split `x`, or return None if its columns do not span the indicators of `codes`."""
        _, first_rows, codes = np.unique(codes, return_index=True, return_inverse=True)
        is_level_column = (x == x[first_rows[codes]]).all(axis=0)
        if np.count_nonzero(is_level_column) != len(first_rows):
            return None
        from_levels = np.zeros((x.shape[1], len(first_rows)))
        from_levels[is_level_column] = np.linalg.inv(x[first_rows][:, is_level_column])
        return cls(codes, is_level_column, x[:, ~is_level_column], sparse.csr_array(from_levels))


def run_level_steps(
    design: LevelDesign,
    rows: IntArray,
    weights: FloatArray,
    residuals: FloatArray,
    subset_counts: Counts,
    step_count: int,
    report_progress: Callable[[int], None],
) -> tuple[IncrementalSteps, FloatArray] | None:
    """Take `step_count` steps among `rows`, stopping early before a loss of rank or precision.

    `weights`, the unweighted `residuals` of the subset's fit and `subset_counts` are by row of
    `rows`. A level whose rows would all leave keeps its nearest. The result's `fits` are changes in
    the design's coefficients. The last step's change in the fitted values of all rows follows it.
    """
    codes, from_levels = design.codes[rows], design.from_levels
    rank, level_count = from_levels.shape
    subset_weights = weights * subset_counts
    totals = np.bincount(codes, subset_weights, level_count)
    means = np.zeros((level_count, design.covariates.shape[1]))
    np.add.at(means, codes, design.covariates[rows] * subset_weights[:, None])
    means /= totals[:, None]
    centered = design.covariates - means[design.codes]
    factor = compute_r_factor(centered[rows], subset_weights)
    if factor.aliased.any():
        return None
    whitening = factor.invert()
    whitened = centered @ whitening
    from_slopes = -(from_levels @ (means @ whitening))
    from_slopes[~design.is_level_column] = whitening
    table = np.ascontiguousarray(np.vstack([whitened[rows].T, residuals]))
    effects, slopes = np.zeros(level_count), np.zeros(len(whitening))
    level_sizes = np.bincount(codes[subset_counts > 0], minlength=level_count)
    fits, variances = np.zeros((2, step_count + 1, rank))
    record = np.full((step_count + 1, 4), np.nan)
    record[0, _DEVIANCE] = subset_weights @ residuals**2
    row_count = len(rows)
    buffer = np.empty((2 * row_count, 4), dtype=np.int64)
    arguments: list[Any] = [table, (table[:-1] ** 2).sum(axis=0), codes, np.sqrt(weights)]
    arguments += [subset_counts.copy(), level_sizes, totals, np.zeros((level_count, len(table)))]
    arguments += [np.eye(len(slopes)), effects, slopes, np.array([record[0, _DEVIANCE], 1.0])]
    arguments += [from_levels.indptr.astype(np.int64), from_levels.indices.astype(np.int64)]
    arguments += [from_levels.data, np.ascontiguousarray(from_slopes)]
    arguments += [np.arange(row_count, dtype=np.int32), np.ones(row_count, dtype=np.int32)]
    arguments += [*np.empty((2, row_count)), *np.empty((2, row_count), dtype=np.int64)]
    arguments += [fits, variances, record, buffer]
    moves, is_finished, step = [], False, 0
    while not is_finished:
        previous_step, max_step = step, step + 1 + _MAX_OPERATIONS_PER_CALL // row_count
        is_finished, step, move_count = _advance_steps(step, max_step, *arguments)
        moves.append(buffer[:move_count].copy())
        report_progress(step - previous_step)
    deviance, deletion, change, influence = record[: step + 1].T
    steps = IncrementalSteps(
        fits[: step + 1],
        variances[: step + 1],
        deviance,
        deletion,
        change,
        influence,
        np.concatenate(moves),
    )
    return steps, effects[design.codes] + whitened @ slopes


@kernel
def _compute_within_leverage(
    table: FloatArray, row: int, means: FloatArray, inverse: FloatArray, product: FloatArray
) -> float:
    """Return d' inverse d, where d is `row` less its level's `means`. Store inverse d."""
    total = 0.0
    for j in range(len(product)):
        product[j] = 0.0
        for k in range(len(product)):
            product[j] += inverse[j, k] * (table[k, row] - means[k])
        total += product[j] * (table[j, row] - means[j])
    return total


@kernel
def _retain_emptied_levels(
    distances: FloatArray,
    codes: IntArray,
    level_sizes: IntArray,
    indices: IntArray,
    count_changes: IntArray,
    count: int,
    limit: float,
) -> bool:
    """Rank the nearest row of each level that the changes would empty below `limit`, if any."""
    is_repaired = False
    for k in range(count):
        level_sizes[codes[indices[k]]] += count_changes[k]
    for k in range(count):
        nearest = indices[k]
        if level_sizes[codes[nearest]] == 0:
            for row in range(len(codes)):
                if codes[row] == codes[nearest] and distances[row] < distances[nearest]:
                    nearest = row
            is_repaired |= distances[nearest] > limit
            distances[nearest] = min(distances[nearest], limit)
    for k in range(count):
        level_sizes[codes[indices[k]]] -= count_changes[k]
    return is_repaired


@kernel
def _advance_steps(
    step: int,
    max_step: int,
    table: FloatArray,
    squared_norms: FloatArray,
    codes: IntArray,
    root_weights: FloatArray,
    subset_counts: Counts,
    level_sizes: IntArray,
    totals: FloatArray,
    means: FloatArray,
    inverse: FloatArray,
    effects: FloatArray,
    slopes: FloatArray,
    running_maxima: FloatArray,
    map_offsets: IntArray,
    map_levels: IntArray,
    map_values: FloatArray,
    from_slopes: FloatArray,
    rows: Counts,
    copies: Counts,
    distances: FloatArray,
    keys: FloatArray,
    indices: IntArray,
    count_changes: IntArray,
    fits: FloatArray,
    variances: FloatArray,
    record: FloatArray,
    moves: IntArray,
) -> tuple[bool, int, int]:
    """Resume from `step`. Return whether the run is finished, its step and its move count.

    `table` has a row for each covariate, then the response. `means` are those rows by level.
    """
    width, row_count, move_count = len(slopes), len(codes), 0
    product, direction, next_slopes = np.empty(width), np.empty(width), np.empty(width)
    level_bounds = np.empty(len(totals))
    while step < max_step and move_count <= row_count:
        for row in range(row_count):
            distances[row] = table[width, row] - effects[np.uint64(codes[row])]
        for j in range(width):
            slope = slopes[j]
            for row in range(row_count):
                distances[row] -= slope * table[j, row]
        for row in range(row_count):
            distances[row] = abs(distances[row]) * root_weights[row]

        # The leverage is at most the weight times (level_bounds + bound * squared_norms).
        bound, min_square = 2 * compute_eigenvalue_bound(inverse, product), math.inf
        for level in range(len(totals)):
            level_bounds[level] = 1 / totals[level]
            for j in range(width):
                level_bounds[level] += bound * means[level, j] ** 2
        for row in range(row_count):
            level, weight, square = codes[row], root_weights[row] ** 2, distances[row] ** 2
            max_leverage = weight * (level_bounds[np.uint64(level)] + bound * squared_norms[row])
            if (subset_counts[row] == 0) & (square < min_square * (1 + max_leverage)):
                within = _compute_within_leverage(table, row, means[level], inverse, product)
                min_square = min(min_square, square / (1 + weight * (1 / totals[level] + within)))
        record[step, _DELETION] = math.sqrt(min_square)
        if step + 1 == len(record):
            return True, step, move_count
        while True:
            count, nearest, _ = select_subset_changes(
                distances,
                rows,
                0,
                row_count,
                copies,
                subset_counts,
                keys,
                indices,
                count_changes,
            )
            limit = distances[nearest] * (1 - 1e-9)
            if not _retain_emptied_levels(
                distances, codes, level_sizes, indices, count_changes, count, limit
            ):
                break

        # Add rows before removing any, so that the cross-products stay positive definite.
        deviance = unrefitted_deviance = record[step, _DEVIANCE]
        for j in range(width):
            next_slopes[j] = slopes[j]
        for iteration in range(2 * count):
            row, count_change = indices[iteration % count], count_changes[iteration % count]
            if count_change > 0 if iteration < count else count_change < 0:
                level, weight = codes[row], count_change * root_weights[row] ** 2
                total = totals[level] + weight
                within_weight = weight * totals[level] / total
                within = _compute_within_leverage(table, row, means[level], inverse, product)
                pivot = 1 + within_weight * within
                if not (pivot > MIN_PIVOT and total * MAX_ERROR_AMPLIFICATION > totals[level]):
                    return True, step, move_count
                error = table[width, row] - means[level, width]
                previous_error = table[width, row] - effects[level]
                for j in range(width):
                    error -= next_slopes[j] * (table[j, row] - means[level, j])
                    previous_error -= slopes[j] * table[j, row]
                for j in range(width):
                    next_slopes[j] += within_weight / pivot * error * product[j]
                    for k in range(width):
                        inverse[j, k] -= within_weight / pivot * (product[j] * product[k])
                for j in range(width + 1):
                    means[level, j] += weight / total * (table[j, row] - means[level, j])
                totals[level] = total
                deviance += within_weight / pivot * error**2
                unrefitted_deviance += weight * previous_error**2
                running_maxima[0] = max(running_maxima[0], deviance)
                running_maxima[1] += max(weight, 0.0) * squared_norms[row]
        if not (
            running_maxima[0] < MAX_ERROR_AMPLIFICATION * deviance
            and running_maxima[1] * compute_eigenvalue_bound(inverse, product)
            < MAX_ERROR_AMPLIFICATION
        ):
            return True, step, move_count

        # Accept the step. Record its exits before its entries.
        step, influence = step + 1, math.nan
        for j in range(width):
            slopes[j] = next_slopes[j]
        for level in range(len(totals)):
            effects[level] = means[level, width]
            for j in range(width):
                effects[level] -= slopes[j] * means[level, j]
        for iteration in range(2 * count):
            row, count_change = indices[iteration % count], count_changes[iteration % count]
            if count_change < 0 if iteration < count else count_change > 0:
                level = codes[row]
                moves[move_count, 0], moves[move_count, 1] = step, row
                moves[move_count, 2], moves[move_count, 3] = subset_counts[row], count_change
                subset_counts[row] += count_change
                level_sizes[level] += count_change
                move_count += 1
                within = _compute_within_leverage(table, row, means[level], inverse, product)
                leverage = root_weights[row] ** 2 * (1 / totals[level] + within)
                if count_change > 0 and leverage < 1 - 1e-10:
                    error = table[width, row] - effects[level]
                    for j in range(width):
                        error -= slopes[j] * table[j, row]
                    value = abs(error) * root_weights[row] * math.sqrt(leverage) / (1 - leverage)
                    if not value < influence:
                        influence = value
        for column in range(len(from_slopes)):
            estimate = variance = 0.0
            for j in range(width):
                direction[j] = from_slopes[column, j]
                estimate += direction[j] * slopes[j]
            for entry in range(map_offsets[column], map_offsets[column + 1]):
                level, value = map_levels[entry], map_values[entry]
                estimate += value * effects[level]
                variance += value * value / totals[level]
                for j in range(width):
                    direction[j] -= value * means[level, j]
            for j in range(width):
                for k in range(width):
                    variance += direction[j] * inverse[j, k] * direction[k]
            fits[step, column], variances[step, column] = estimate, variance
        record[step, _DEVIANCE], record[step, _INFLUENCE] = deviance, influence
        record[step, _CHANGE] = max(unrefitted_deviance - deviance, 0.0)
    return False, step, move_count
