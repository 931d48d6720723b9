"""The vector exponential that curves and Cox models share."""

import math

import numpy as np

from steadfit.solvers.exponential import exponentiate


def test_error_is_at_most_one_ulp_over_full_range():
    rng = np.random.default_rng(0)
    values = np.r_[rng.uniform(-745, 709.7, 100_000), rng.normal(size=100_000), 0.0, 1e-300]
    expected = np.array([math.exp(value) for value in values])
    exponentiate(values)
    np.testing.assert_array_max_ulp(values, expected, maxulp=1)


def test_overflow_underflow_and_nan_are_handled():
    values = np.array([709.8, 1e300, np.inf, -746.0, -1e300, -np.inf, np.nan, 0.0])
    exponentiate(values)
    np.testing.assert_array_equal(values, [np.inf] * 3 + [0.0] * 3 + [np.nan, 1.0])
