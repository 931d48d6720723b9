"""Tests for shape-constrained terms: of a flat term, and of the constraints themselves."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from steadfit.arrays import FloatArray
from steadfit.solvers.linalg.qr import solve_upper
from steadfit.solvers.penalized import cone

# A mixing weight has a standard error of 0.015 at most, and a p-value near 0.05 about 0.002.
_DRAW_COUNT = 1_000
# The next three values were calibrated on flat, stepped and creased surfaces.
# A spline overshoots a jump in a monotone function. Removing the overshoot costs at most this
# multiple of the weight per coefficient times the fit's roughness.
_OVERSHOOT_COST = 0.15
# The penalty is selected on the same data, which inflates the degrees of freedom.
_DF_MULTIPLIER = 1.4
_DF_INCREMENT = 0.5


class ShapeTest(NamedTuple):
    """A statistic on the chi-squared scale, its mean degrees of freedom, and its p-value."""

    chisq: float
    df: float
    p: float


UNDEFINED_TEST = ShapeTest(math.nan, math.nan, math.nan)


def _compute_upper_tail(chisq: float, df: FloatArray | float, residual_df: float) -> FloatArray:
    if math.isinf(residual_df):
        return np.asarray(special.chdtrc(df, chisq))
    return np.asarray(special.fdtrc(df, residual_df, chisq / df))


def compute_cone_test(
    score: FloatArray, information: FloatArray, constraints: FloatArray, residual_df: float
) -> ShapeTest:
    """Test that parameters are zero, against the alternative that they satisfy `constraints`.

    The statistic is the squared length of the standardised score's projection on the cone. Its null
    distribution is a mixture of chi-squared distributions, weighted by the probability that normal
    noise projects on a face of each dimension. The weights are simulated with a fixed seed.
    """
    if (factor := cone.factor_positive_definite(information)) is None:
        return UNDEFINED_TEST
    rows, size = cone.whiten_constraints(constraints, factor), len(score)
    target = solve_upper(factor, score, transposed=True)
    chisq = float(np.sum((target + cone.compute_multipliers(rows, target) @ rows) ** 2))
    draws = np.random.default_rng(0).standard_normal((_DRAW_COUNT if len(rows) else 1, size))
    dimensions = [size - np.count_nonzero(cone.compute_multipliers(rows, draw)) for draw in draws]
    weights = np.bincount(dimensions, minlength=size + 1) / len(draws)
    df = float(np.mean(dimensions))
    if chisq <= 1e-12 * (target @ target):
        return ShapeTest(0.0, df, 1.0)
    tails = _compute_upper_tail(chisq, np.arange(1.0, size + 1), residual_df)
    return ShapeTest(chisq, df, float(weights[1:] @ tails))


def compute_constraint_test(
    sse_increase: float,
    edf_decrease: float,
    weighted_roughness: float,
    scale: float,
    residual_df: float,
) -> ShapeTest:
    """Test a shape against the unconstrained fit with the same penalty.

    The test is conditional on the active constraints, so its degrees of freedom are those that they
    remove. `weighted_roughness` is the constrained fit's roughness times the weight per
    coefficient. It discounts the part of `sse_increase` that approximation error can explain.
    """
    df = max(_DF_MULTIPLIER * edf_decrease + _DF_INCREMENT, 1.0)
    if not (scale > 0 and residual_df > 0):
        return UNDEFINED_TEST
    chisq = max(sse_increase - _OVERSHOOT_COST * weighted_roughness, 0.0) / scale
    return ShapeTest(chisq, df, float(_compute_upper_tail(chisq, df, residual_df)))
