"""Isotonic regression by pooling adjacent violators."""

from dataclasses import dataclass

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.divergence import SQUARED, compute_pooled_deviance, compute_pooling_cost
from steadfit.solvers.jit import kernel

OPPOSITE_DIRECTION = {"up": "down", "down": "up", "best": "best"}
# Relative difference of two means that is attributed to rounding error.
_MEAN_TIE_TOLERANCE = 1e-13
# Relative difference of the deviances at which the two directions tie.
_DEVIANCE_TIE_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class RowRuns:
    """Consecutive runs of sorted rows: tied rows, or the level sets of a fit."""

    weights: FloatArray
    means: FloatArray
    starts: IntArray  # The first row of each run.
    deviance: float  # Within the runs. For Gaussian errors, the weighted sum of squares.


@dataclass(frozen=True)
class ResponseScaling:
    """An affine transform that prevents overflow and cancellation in sums of squares."""

    exponent: int  # Scaling by a power of two is exact.
    center: float
    rounding_error: float  # Smaller differences are floating-point representation error.

    @classmethod
    def from_values(cls, sorted_values: FloatArray, counts: IntArray) -> "ResponseScaling":
        """Build the transform for distinct `sorted_values` with frequencies `counts`."""
        exponent = int(np.frexp(max(-sorted_values[0], sorted_values[-1]))[1])
        cumulative_counts = np.cumsum(counts)
        quartiles = sorted_values[
            np.searchsorted(cumulative_counts, (np.arange(1, 4) * cumulative_counts[-1] + 3) // 4)
        ]
        lower_quartile, center, upper_quartile = np.ldexp(quartiles, -exponent)
        return cls(exponent, center, np.finfo(float).eps * max(-lower_quartile, upper_quartile))

    def transform(self, values: FloatArray) -> FloatArray:
        return np.ldexp(values, -self.exponent) - self.center

    def inverse_transform(self, values: FloatArray) -> FloatArray:
        return np.ldexp(values + self.center, self.exponent)


def pool_ties(x: FloatArray, y: FloatArray, weights: FloatArray) -> RowRuns:
    """Pool the rows that share an x. `x` ascends and the weights are positive."""
    run_weights, means, starts = np.empty(len(x)), np.empty(len(x)), np.empty(len(x), np.int64)
    run_count, sse = _pool_ties_into(x, y, weights, run_weights, means, starts)
    return RowRuns(run_weights[:run_count], means[:run_count], starts[:run_count], sse)


def fit_isotonic(
    ties: RowRuns, method: str, tolerance: float = 0.0, divergence: int = SQUARED
) -> tuple[RowRuns, bool]:
    """Return the level sets in the order of x, and whether the fit is increasing.

    The level sets are the same for every `divergence`, which only selects the direction under
    "best". The result's `deviance` is always the sum of squares.
    """
    if method == "best":
        up, down = (fit_isotonic(ties, direction, tolerance) for direction in ("up", "down"))
        if divergence == SQUARED:
            return down if has_lower_deviance(down[0].deviance, up[0].deviance) else up
        explained_up, explained_down = (
            compute_pooled_deviance(divergence, runs.weights, runs.means, len(runs.means))
            for runs, _ in (up, down)
        )
        return down if has_lower_deviance(explained_up, explained_down) else up
    # A decreasing fit is an increasing fit of the reversed sequence.
    stride = 1 if method == "up" else -1
    weights, means = ties.weights[::stride].copy(), ties.means[::stride].copy()
    starts = ties.starts[::stride].copy()
    run_count, sse = pool_violators(weights, means, starts, len(means), tolerance)
    indices = np.arange(run_count)[::stride]
    levels = RowRuns(weights[indices], means[indices], starts[indices], ties.deviance + sse)
    return levels, stride == 1


@kernel
def has_lower_deviance(deviance: float, other_deviance: float) -> bool:
    return deviance < other_deviance - _DEVIANCE_TIE_TOLERANCE * abs(other_deviance)


@kernel
def pool_violators(
    weights: FloatArray, means: FloatArray, starts: IntArray, run_count: int, tolerance: float
) -> tuple[int, float]:
    """Pool the first `run_count` runs in place until their means increase strictly.

    Return the number of remaining runs and the increase in the residual sum of squares.
    """
    stack_size, sse = 0, 0.0
    for i in range(run_count):
        weight, mean, start = weights[i], means[i], starts[i]
        while stack_size > 0:
            mean_difference = mean - means[stack_size - 1]
            if mean_difference > tolerance + _MEAN_TIE_TOLERANCE * abs(mean):
                break
            stack_size -= 1
            sse += compute_pooling_cost(weights[stack_size], weight, mean_difference)
            mean = means[stack_size] + mean_difference * (weight / (weight + weights[stack_size]))
            weight += weights[stack_size]
            start = min(start, starts[stack_size])
        weights[stack_size], means[stack_size], starts[stack_size] = weight, mean, start
        stack_size += 1
    return stack_size, sse


@kernel
def _pool_ties_into(
    x: FloatArray,
    y: FloatArray,
    weights: FloatArray,
    run_weights: FloatArray,
    means: FloatArray,
    starts: IntArray,
) -> tuple[int, float]:
    run_count, sse, start = 0, 0.0, 0
    while start < len(x):
        # Summing deviations from the first value makes the mean of a constant run exact.
        stop, total_weight, deviation_sum = start + 1, weights[start], 0.0
        while stop < len(x) and x[stop] == x[start]:
            total_weight += weights[stop]
            deviation_sum += weights[stop] * (y[stop] - y[start])
            stop += 1
        mean = y[start] + deviation_sum / total_weight
        for i in range(start, stop):
            sse += weights[i] * (y[i] - mean) ** 2
        run_weights[run_count], means[run_count], starts[run_count] = total_weight, mean, start
        run_count, start = run_count + 1, stop
    return run_count, sse
