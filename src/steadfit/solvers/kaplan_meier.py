"""The Kaplan-Meier estimator, with Greenwood's variance."""

from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray

_MEDIAN_TOLERANCE = 1e-9  # The rounding error of a product that is exactly one half.


class SurvivalCurve(NamedTuple):
    """One entry for each distinct time, of an event or of censoring."""

    time: FloatArray
    at_risk: FloatArray
    events: FloatArray
    survival: FloatArray
    log_variance: FloatArray  # Of the logarithm of `survival`.

    def compute_median(self) -> float:
        """Return the first time at which `survival` is at most one half, or NaN."""
        times = self.time[self.survival <= 0.5 + _MEDIAN_TOLERANCE]
        return float(times[0]) if len(times) else np.nan

    @np.errstate(divide="ignore", invalid="ignore")
    def compute_limits(self, critical_value: float) -> tuple[FloatArray, FloatArray]:
        """Return pointwise limits from the complementary log-log transformation."""
        exponent = np.exp(-critical_value * np.sqrt(self.log_variance) / np.log(self.survival))
        return self.survival**exponent, self.survival ** (1 / exponent)


@np.errstate(divide="ignore", invalid="ignore")
def estimate_survival(time: FloatArray, event: FloatArray, weights: FloatArray) -> SurvivalCurve:
    """Estimate one curve. `event` is 0 or 1.

    >>> estimate_survival(np.array([1.0, 2, 3, 4]), np.array([1.0, 0, 1, 0]), np.ones(4)).survival
    array([0.75 , 0.75 , 0.375, 0.375])
    """
    times, codes = np.unique(time, return_inverse=True)
    events = np.bincount(codes, weights * event).astype(float)
    at_risk = np.cumsum(np.bincount(codes, weights)[::-1], dtype=np.float64)[::-1]
    log_variance = np.cumsum(events / (at_risk * (at_risk - events)))
    return SurvivalCurve(times, at_risk, events, np.cumprod(1 - events / at_risk), log_variance)
