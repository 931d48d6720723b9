"""The change of the error variance along x, which a plain permutation would ignore."""

from typing import NamedTuple

import numpy as np
from scipy import special

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.isotonic import RowRuns

# Bin edges, as the distance of a row's rank from the median. Bins narrow towards the ends, where
# most false steps arise.
_RANK_DISTANCES = np.array([0.08, 0.23, 0.35, 0.43, 0.475, 0.494, 0.499])
_MIN_BIN_SIZE = 6
_MIN_END_LEVEL_SIZE = 2 * _MIN_BIN_SIZE
_MAX_END_LEVEL_SHARE = 0.2  # Of the observations. It limits the minimum size in small samples.
# The quasi-deviance that each model must gain: the 90% point of chi-squared(1) for the first term.
_LINEAR_PENALTY = 2.7
_QUADRATIC_PENALTY = _LINEAR_PENALTY + 4.0
_PENALTY_PER_BIN = 3.5  # Of the model with a free value in each bin.
_MIN_RELATIVE_SPREAD = 0.01
_SCORING_ITERATIONS = 8
_WINSORIZING_FACTOR = 5.0  # Times the mean absolute residual: 4 SDs of a normal distribution.
_MAX_WINSORIZING_STEPS = 20
_NEGLIGIBLE_SHARE = 0.02


class SpreadProfile(NamedTuple):
    """A piecewise constant standard deviation. Only the ratios of `scales` matter."""

    first_groups: IntArray  # The index of the first tie group of each bin.
    scales: FloatArray


def find_rank_bins(group_sizes: FloatArray) -> IntArray:
    """Return the first tie group of each bin. Reversing x reverses the bins."""
    cumulative_sizes = np.cumsum(group_sizes)
    total = cumulative_sizes[-1]
    distances = _RANK_DISTANCES * total
    distances = distances[distances <= total / 2 - _MIN_BIN_SIZE]
    # Twice the distance of each group's middle from the median, which is an exact integer.
    ranks = 2 * cumulative_sizes - group_sizes - total
    edges = np.append(
        np.searchsorted(ranks, -2 * distances, "left"),
        np.searchsorted(ranks, 2 * distances, "right"),
    )
    return np.union1d(0, edges[edges < len(group_sizes)])


def pool_end_levels(levels: RowRuns, freq: FloatArray) -> RowRuns:
    """Pool the small levels at each end of an isotonic fit. The result has no deviance.

    They absorb the largest errors there. Their residuals would understate the spread in exactly
    the samples that have a false step.
    """
    sizes = np.add.reduceat(freq, levels.starts)
    sizes_below, total = np.cumsum(sizes) - sizes, sizes.sum()
    min_size = min(_MIN_END_LEVEL_SIZE, _MAX_END_LEVEL_SHARE * total)
    first_levels = np.append(
        0, np.flatnonzero(np.minimum(sizes_below, total - sizes_below) >= min_size)
    )
    weights = np.add.reduceat(levels.weights, first_levels)
    means = np.add.reduceat(levels.weights * levels.means, first_levels) / weights
    return RowRuns(weights, means, levels.starts[first_levels], np.nan)


def winsorize_residuals(
    residuals: FloatArray, freq: FloatArray, level_starts: IntArray, first_rows: IntArray
) -> FloatArray:
    """Return absolute residuals in which a few extreme rows do not look like a larger spread.

    An extreme row also shifts the residuals of its whole level, so the levels are centred again.
    """
    limit, total = np.inf, freq.sum()
    for _ in range(_MAX_WINSORIZING_STEPS):
        magnitudes = np.abs(residuals)
        mean = freq @ np.minimum(magnitudes, limit) / total
        if _WINSORIZING_FACTOR * mean >= (1 - _NEGLIGIBLE_SHARE) * limit:
            break
        limit = _WINSORIZING_FACTOR * mean
        if freq @ np.minimum(magnitudes, limit) >= (1 - _NEGLIGIBLE_SHARE) * (freq @ magnitudes):
            return np.asarray(magnitudes)
        shifts = _average_runs(np.clip(residuals, -limit, limit), freq, level_starts)
        residuals = residuals - shifts
    # Where a whole bin has large residuals, they are not extreme.
    bin_limits = _WINSORIZING_FACTOR * _average_runs(
        np.minimum(magnitudes, limit), freq, first_rows
    )
    return np.minimum(magnitudes, np.maximum(bin_limits, limit))


def _average_runs(values: FloatArray, freq: FloatArray, starts: IntArray) -> FloatArray:
    """Return for each row the mean of its run."""
    means = np.add.reduceat(freq * values, starts) / np.add.reduceat(freq, starts)
    return np.repeat(means, np.diff(starts, append=len(values)))


def fit_spread(
    values: FloatArray, weights: FloatArray, freq: FloatArray, first_rows: IntArray
) -> FloatArray | None:
    """Return the expected spread in each bin, or None if it is not significantly nonconstant.

    `values` are nonnegative measures of each row's spread, with `weights` (0 to omit a row) and
    frequencies `freq`. The log spread is linear or quadratic in the normal score of the rank, or
    free in each bin, whichever has the least penalized gamma quasi-deviance.
    """
    total_weights = weights * freq
    bin_weights = np.add.reduceat(total_weights, first_rows)
    bin_totals = np.add.reduceat(total_weights * values, first_rows)
    if np.count_nonzero(bin_weights) < 2 or not bin_totals.any():
        return None
    mean = bin_totals.sum() / bin_weights.sum()
    ratios = np.divide(
        bin_totals, mean * bin_weights, np.ones(len(first_rows)), where=bin_weights > 0
    )
    ratios = np.maximum(ratios, _MIN_RELATIVE_SPREAD)
    sizes = np.add.reduceat(freq, first_rows)
    normal_scores = special.ndtri((np.cumsum(sizes) - sizes / 2) / sizes.sum())
    candidates = [
        (np.ones(len(ratios)), 0.0),
        (_fit_log_polynomial(normal_scores, ratios, bin_weights, 1), _LINEAR_PENALTY),
        (_fit_log_polynomial(normal_scores, ratios, bin_weights, 2), _QUADRATIC_PENALTY),
        (ratios, _LINEAR_PENALTY + _PENALTY_PER_BIN * (len(ratios) - 2)),
    ]

    def select_candidate(current_index: int, first_index: int) -> int:
        """Return the index of the best candidate, given the dispersion about the current one."""
        row_counts = np.diff(first_rows, append=len(values))
        errors = weights * (values / np.repeat(mean * candidates[current_index][0], row_counts) - 1)
        dispersion = float(freq @ (errors * errors)) / bin_weights.sum()
        criteria = [
            2 * bin_weights @ (ratios / fitted - 1 - np.log(ratios / fitted)) + dispersion * penalty
            for fitted, penalty in candidates[first_index:]
        ]
        return first_index + int(np.nanargmin(criteria))

    # A spread that changes inflates the dispersion about the constant, so the choice is repeated.
    best_index = select_candidate(0, 0)
    return candidates[select_candidate(best_index, 1)][0] if best_index else None


@np.errstate(all="ignore")
def _fit_log_polynomial(
    x: FloatArray, values: FloatArray, weights: FloatArray, degree: int
) -> FloatArray:
    """Fit a gamma regression with the log link, by Fisher scoring, within the range of `values`."""
    basis, root_weights = np.vander(x, degree + 1), np.sqrt(weights)
    smoother = basis @ np.linalg.pinv(basis * root_weights[:, None]) * root_weights
    eta = smoother @ np.log(values)
    for _ in range(_SCORING_ITERATIONS):
        eta = smoother @ (eta + np.minimum(values * np.exp(-eta) - 1, 2.0))
    return np.asarray(np.clip(np.exp(eta), values.min(), values.max()))
