"""The distribution behind Tukey's comparisons, for many values at once.

SciPy's version integrates each value separately, at about 10 ms per value.
"""

from functools import lru_cache

import numpy as np
from scipy import special

from steadfit.arrays import FloatArray
from steadfit.inference.studentization import (
    LogTail,
    compute_studentized_quantile,
    compute_studentized_tail,
)
from steadfit.inference.wald import compute_critical_value

MAX_NORMAL_RANGE = 52.0  # A range of normal values exceeds this with a probability below 1e-290.


@lru_cache(maxsize=16)
def _build_log_tail_spline(mean_count: int) -> LogTail:
    """Interpolate the log survival function of the range of `mean_count` standard normals."""
    from scipy.interpolate import CubicSpline

    widths = np.concatenate([np.arange(1, 600) / 50, np.linspace(12, MAX_NORMAL_RANGE, 201)])
    step = 0.08
    largest = np.arange(-8, MAX_NORMAL_RANGE / 2 + 8, step)
    cdf = special.ndtr(largest)
    with np.errstate(divide="ignore"):
        cdf_ratio = np.minimum(special.ndtr(largest - widths[:, None]) / cdf, 1.0)
        exceedance = -np.expm1((mean_count - 1) * np.log1p(-cdf_ratio))
    density = mean_count * np.exp(-(largest**2) / 2) / np.sqrt(2 * np.pi) * cdf ** (mean_count - 1)
    tail = exceedance @ density * step
    spline: LogTail = CubicSpline(np.r_[0, widths], np.r_[0, np.log(tail)])
    return lambda width: spline(np.minimum(width, MAX_NORMAL_RANGE))


def compute_range_tail(q: FloatArray, mean_count: int, df: FloatArray) -> FloatArray:
    """Return the probability that the studentized range of `mean_count` means exceeds `q`."""
    return compute_studentized_tail(_build_log_tail_spline(mean_count), q, df)


def compute_range_quantile(alpha: float, mean_count: int, df: FloatArray) -> FloatArray:
    """Return the upper `alpha` quantile, which is between the unadjusted and Bonferroni ones."""
    pair_count = mean_count * (mean_count - 1) / 2
    return compute_studentized_quantile(
        _build_log_tail_spline(mean_count),
        alpha,
        df,
        lambda distinct: (
            np.sqrt(2) * compute_critical_value(distinct, alpha),
            np.sqrt(2) * compute_critical_value(distinct, alpha / pair_count),
        ),
    )
