"""Many steps of the least-squares search, from one exact fit."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.incremental_least_squares import Counts, bands
from steadfit.solvers.incremental_least_squares.bands import (
    SQUARED_NORM,
    build_inner_bands,
    compute_distances,
    count_valid_bands,
)
from steadfit.solvers.incremental_least_squares.updates import (
    compute_eigenvalue_bound,
    compute_leverage,
    compute_residual,
    find_min_deletion_residual,
    select_subset_changes,
    update_inverse,
)
from steadfit.solvers.jit import kernel

# Updating stops before a step that would amplify the rounding error of the cross-products or the
# deviance by this factor. The caller then computes that step by an exact refit.
MAX_ERROR_AMPLIFICATION = 1e5
MIN_PIVOT = 1e-3
# The kernel returns after this many operations or moves, so that Ctrl-C is handled.
_MAX_OPERATIONS_PER_CALL = 2e8
_MAX_MOVES_PER_CALL = 1 << 16
# Once remote rows have entered, the initial whitening bounds leverages poorly, and many rows need
# their exact leverage. Updating stops when the excess has cost as much as a refit, which whitens
# the columns again.
_EXPECTED_LEVERAGES_PER_COLUMN = 4  # In each step.
_REFIT_LEVERAGES_PER_ROW = 6
_REFIT_OVERHEAD_ROW_COUNT = 3_000
_DEVIANCE, _DELETION, _CHANGE, _INFLUENCE = range(4)
_STEP, _DEPTH, _MOVE_COUNT, _EXCESS_LEVERAGE_COUNT = range(4)


@dataclass(frozen=True, eq=False)
class IncrementalSteps:
    """Statistics with one row for the initial subset and one for each subsequent step."""

    fits: FloatArray  # The coefficients of the whitened columns.
    variances: FloatArray  # The diagonal of the inverse cross-products, in the caller's units.
    deviance: FloatArray
    deletion: FloatArray  # The minimum of |e| / sqrt(1 + h) outside the subset.
    change: FloatArray  # The squared length of the change in the fitted values of the subset.
    influence: FloatArray  # The largest |e| sqrt(h) / (1 - h) of an entering row.
    # For each move: the step, the row, its previous subset count, and the change in that count.
    moves: IntArray


def run_incremental_steps(
    x: FloatArray,
    whitening: FloatArray,
    residuals: FloatArray,
    copies: Counts,
    subset_counts: Counts,
    back_transform: FloatArray,
    step_count: int,
    report_progress: Callable[[int], None],
) -> IncrementalSteps:
    """Take `step_count` steps, stopping early before a loss of rank or precision.

    Each row has `copies`, of which `subset_counts` are in the subset; some must remain outside.
    `residuals` are from the subset's fit, over which `x @ whitening` has identity mean
    cross-products. `back_transform` converts the coefficients of those columns to the caller's
    units. `report_progress` receives the number of newly completed steps.
    """
    row_count, rank = x.shape
    starts = bands.compute_band_offsets(row_count, rank)
    table = np.empty((rank + 3, starts[-1]))
    whitened = np.matmul(whitening.T, x.T, out=table[:rank, :row_count])
    table[bands.RESPONSE, :row_count] = residuals
    squared_norms = np.einsum("ij,ij->j", whitened, whitened, out=table[SQUARED_NORM, :row_count])
    table[bands.SENSITIVITY, :row_count] = bands.compute_sensitivities(squared_norms, rank)
    initial_size, subset_counts, rows = (
        int(subset_counts.sum()),
        subset_counts.copy(),
        np.arange(starts[-1], dtype=np.int32),
    )
    fits, variances = np.zeros((2, step_count + 1, rank))
    record = np.full((step_count + 1, 4), np.nan)
    variances[0], record[0, _DEVIANCE] = (
        (back_transform**2).sum(axis=1) / initial_size,
        subset_counts @ residuals**2,
    )
    band_state = (table, rows, starts, starts[1:].copy(), np.empty((len(starts), rank + 2)))
    # The largest deviance so far, and a bound on how much the cross-products have grown.
    fit_state = (
        np.eye(rank) / initial_size,
        back_transform.T.copy(),
        np.array([record[0, _DEVIANCE], 1.0]),
    )
    scratch = (
        np.empty(starts[-1]),
        np.empty(2 * row_count),
        *np.empty((3, 2 * row_count), dtype=np.int64),
    )
    buffer, counters = (
        np.empty((row_count + _MAX_MOVES_PER_CALL, 4), dtype=np.int64),
        np.zeros(4, dtype=np.int64),
    )
    arguments: list[Any] = [copies, subset_counts, initial_size, *band_state, *fit_state, *scratch]
    arguments += [fits, variances, record, buffer, counters]
    moves, finished, completed_steps = [], False, 0
    while not finished:
        finished = _advance_steps(*arguments)
        moves.append(buffer[: counters[_MOVE_COUNT]].copy())
        report_progress(int(counters[_STEP]) - completed_steps)
        completed_steps = int(counters[_STEP])
    deviance, deletion, change, influence = record[: completed_steps + 1].T
    return IncrementalSteps(
        fits[: completed_steps + 1],
        variances[: completed_steps + 1],
        deviance,
        deletion,
        change,
        influence,
        np.concatenate(moves),
    )


@kernel
def _advance_steps(
    copies: Counts,
    subset_counts: Counts,
    initial_size: int,
    table: FloatArray,
    rows: Counts,
    starts: IntArray,
    ends: IntArray,
    centers: FloatArray,
    inverse: FloatArray,
    back_transform: FloatArray,
    running_maxima: FloatArray,
    distances: FloatArray,
    keys: FloatArray,
    indices: IntArray,
    count_changes: IntArray,
    selected: IntArray,
    fits: FloatArray,
    variances: FloatArray,
    record: FloatArray,
    moves: IntArray,
    counters: IntArray,
) -> bool:
    """Resume from the step in `counters`. Return False if another call is required."""
    rank, step, depth, operation_count = len(inverse), counters[_STEP], counters[_DEPTH], 0
    coefficients, variance, gradient = np.empty(rank), np.empty(rank), np.empty(rank)
    product, scratch = np.empty(rank), np.empty(rank)
    for j in range(rank):
        coefficients[j], variance[j] = fits[step, j], variances[step, j]
    bound, move_count = compute_eigenvalue_bound(inverse, scratch), 0
    counters[_MOVE_COUNT] = 0
    while operation_count < _MAX_OPERATIONS_PER_CALL and move_count < _MAX_MOVES_PER_CALL:
        # Rank the innermost valid band. The bands inside it are rebuilt below.
        band = depth
        while True:
            low, high = starts[band], ends[band]
            compute_distances(table, low, high, coefficients, distances)
            count, nearest, threshold = select_subset_changes(
                distances, rows, low, high, copies, subset_counts, keys, indices, count_changes
            )
            operation_count += (high - low) * (rank + 8) + (count + 4) * rank * rank
            valid_band_count = count_valid_bands(centers, band, coefficients, threshold, bound)
            if valid_band_count == band:
                break
            # A band with no row outside the subset has no threshold, so try its parent.
            band = valid_band_count if count else band - 1
        record[step, _DELETION], leverage_count = find_min_deletion_residual(
            table,
            distances,
            rows,
            low,
            high,
            copies,
            subset_counts,
            nearest,
            inverse,
            bound,
            product,
        )
        counters[_EXCESS_LEVERAGE_COUNT] += max(
            leverage_count - _EXPECTED_LEVERAGES_PER_COLUMN * rank, 0
        )
        operation_count += leverage_count * rank * rank
        refit_cost = _REFIT_LEVERAGES_PER_ROW * (len(copies) + _REFIT_OVERHEAD_ROW_COUNT)
        if step + 1 == len(record) or counters[_EXCESS_LEVERAGE_COUNT] > refit_cost:
            return True

        # Add rows before removing any, so that the cross-products stay positive definite.
        deviance = record[step, _DEVIANCE]
        for j in range(rank):
            gradient[j] = 0.0
        for iteration in range(2 * count):
            index, count_change = indices[iteration % count], count_changes[iteration % count]
            if count_change > 0 if iteration < count else count_change < 0:
                pivot = 1 + count_change * compute_leverage(table, index, inverse, product)
                if not pivot > MIN_PIVOT:
                    return True
                update_inverse(
                    inverse, product, count_change / pivot, back_transform, variance, scratch
                )
                error = compute_residual(table, index, coefficients)
                deviance += count_change * error * error
                running_maxima[0] = max(running_maxima[0], deviance)
                running_maxima[1] += (
                    max(count_change, 0) * table[SQUARED_NORM, index] / (initial_size + step)
                )
                for j in range(rank):
                    gradient[j] += count_change * error * table[j, index]
        if band < depth or (step % 16 == 0 and band + 2 < len(starts)):
            depth = build_inner_bands(
                table,
                rows,
                distances,
                starts,
                ends,
                centers,
                band,
                coefficients,
                threshold,
                selected,
            )
        change = 0.0
        for j in range(rank):
            shift = 0.0
            for k in range(rank):
                shift += inverse[j, k] * gradient[k]
            coefficients[j] += shift
            change += shift * gradient[j]
        deviance -= change
        bound = compute_eigenvalue_bound(inverse, scratch)
        if not (
            running_maxima[0] < MAX_ERROR_AMPLIFICATION * deviance
            and running_maxima[1] * bound * initial_size < MAX_ERROR_AMPLIFICATION
        ):
            return True

        # Accept the step. Record its exits before its entries.
        step, influence = step + 1, math.nan
        for iteration in range(2 * count):
            index, count_change = indices[iteration % count], count_changes[iteration % count]
            if count_change < 0 if iteration < count else count_change > 0:
                row = rows[index]
                moves[move_count, 0], moves[move_count, 1] = step, row
                moves[move_count, 2], moves[move_count, 3] = subset_counts[row], count_change
                subset_counts[row] += count_change
                move_count += 1
                row_leverage = (
                    compute_leverage(table, index, inverse, product) if count_change > 0 else 1.0
                )
                if row_leverage < 1 - 1e-10:
                    value = (
                        abs(compute_residual(table, index, coefficients))
                        * math.sqrt(abs(row_leverage))
                        / (1 - row_leverage)
                    )
                    if not value < influence:
                        influence = value
        for j in range(rank):
            fits[step, j], variances[step, j] = coefficients[j], variance[j]
        record[step, _DEVIANCE], record[step, _CHANGE] = deviance, change
        record[step, _INFLUENCE] = influence
        counters[_STEP], counters[_DEPTH], counters[_MOVE_COUNT] = step, depth, move_count
    return False
