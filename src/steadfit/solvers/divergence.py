"""The deviance of pooled means, for the kernels that merge the levels of a step function.

In every exponential family the pooled estimate is the weighted mean, and the deviance splits into
parts within and between groups. A level is therefore fully described by its weight and its mean.
"""

import math

from steadfit.arrays import FloatArray
from steadfit.solvers.jit import kernel

SQUARED, BINOMIAL, POISSON, GAMMA = range(4)


@kernel
def compute_pooling_cost(weight_a: float, weight_b: float, mean_difference: float) -> float:
    """Return the increase in the residual sum of squares from pooling two means."""
    return weight_a * (weight_b / (weight_a + weight_b)) * mean_difference * mean_difference


@kernel
def compute_merge_cost(
    divergence: int, weight_a: float, mean_a: float, weight_b: float, mean_b: float
) -> float:
    """Return the increase in the deviance from pooling two means."""
    if divergence == SQUARED:
        return compute_pooling_cost(weight_a, weight_b, mean_b - mean_a)
    mean = (weight_a * mean_a + weight_b * mean_b) / (weight_a + weight_b)
    cost = weight_a * compute_unit_deviance(divergence, mean_a, mean)
    return max(cost + weight_b * compute_unit_deviance(divergence, mean_b, mean), 0.0)


@kernel
def compute_pooled_deviance(
    divergence: int, weights: FloatArray, means: FloatArray, count: int
) -> float:
    """Return the deviance of the first `count` means from their weighted mean."""
    total_weight = total = deviance = 0.0
    for i in range(count):
        total_weight, total = total_weight + weights[i], total + weights[i] * means[i]
    for i in range(count):
        deviance += weights[i] * compute_unit_deviance(divergence, means[i], total / total_weight)
    return max(deviance, 0.0)


@kernel
def compute_unit_deviance(divergence: int, value: float, mean: float) -> float:
    if divergence == SQUARED or value == mean:
        return (value - mean) ** 2
    if divergence == GAMMA:
        return 2 * (value / mean - 1 - math.log(value / mean))
    deviance = _compute_poisson_deviance(value, mean)
    if divergence == BINOMIAL:
        deviance += _compute_poisson_deviance(1 - value, 1 - mean)
    return deviance


@kernel
def _compute_poisson_deviance(value: float, mean: float) -> float:
    # A mean of 0 beside a positive value is rounding error, from a value of negligible weight.
    if value <= 0 or mean <= 0:
        return 2 * abs(mean - value)
    return 2 * (value * math.log(value / mean) - (value - mean))
