"""Vectorised exponential, about four times as fast as the C library's scalar `exp`."""

import math

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.jit import kernel

# log(2) as a sum of two floats. Integer multiples of the high part are exact.
_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds to an integer k, and puts the biased exponent of 2^k in the low bits.
_ROUNDING_OFFSET = 1.5 * 2**52 + 1023
_TAYLOR_COEFFICIENTS = tuple(1 / math.factorial(k) for k in range(13, -1, -1))


@kernel
def exponentiate(values: FloatArray) -> None:
    """Replace each x in `values` by exp(x), with an error of at most 1 ulp."""
    for i in range(len(values)):
        x = -746.0 if values[i] < -746 else 710.0 if values[i] > 710 else values[i]
        k = (x * (1 / math.log(2)) + _ROUNDING_OFFSET) - _ROUNDING_OFFSET
        remainder, series = (x - k * _LOG_2_HIGH) - k * _LOG_2_LOW, 0.0
        for coefficient in _TAYLOR_COEFFICIENTS:
            series = series * remainder + coefficient
        # 2^k is split into two factors, because it may itself overflow or underflow.
        first_exponent = k / 2 + _ROUNDING_OFFSET
        second_exponent = (k - (first_exponent - _ROUNDING_OFFSET)) + _ROUNDING_OFFSET
        values[i] = (
            series * _build_power_of_two(first_exponent) * _build_power_of_two(second_exponent)
        )


exponentiate.targetoptions["fastmath"] = {"contract"}  # type: ignore[attr-defined]


@kernel
def _build_power_of_two(offset_exponent: float) -> float:
    return float(np.int64(np.float64(offset_exponent).view(np.int64) << 52).view(np.float64))
