"""Tails and quantiles of a normal-theory statistic that is divided by an estimated deviation."""

from collections.abc import Callable

import numpy as np

from steadfit.arrays import FloatArray

# The log survival function of the statistic when the standard deviation is known.
LogTail = Callable[[FloatArray], FloatArray]

_MAX_DF = 1e12  # Indistinguishable from infinite df in double precision.
_BISECTION_COUNT = 40


def compute_studentized_tail(log_tail: LogTail, q: FloatArray, df: FloatArray) -> FloatArray:
    """Return the probability that the statistic exceeds each `q`, on the matching `df`."""
    tail = np.full(len(q), np.nan)
    valid = np.flatnonzero(np.isfinite(q) & (df > 0))
    for rows in np.array_split(valid, len(valid) // 2000 + 1):
        tail[rows] = _integrate_tail(log_tail, q[rows, None], np.minimum(df[rows, None], _MAX_DF))
    return tail


def _integrate_tail(log_tail: LogTail, q: FloatArray, df: FloatArray) -> FloatArray:
    """The trapezoid rule in the log of the estimated deviation, whose density is smooth."""
    half_width = 9 / np.sqrt(2 * df)
    # For large q the integrand is concentrated at small standard deviations.
    shift = np.log1p(np.maximum(q, 0) ** 2 / (2 * df)) / 2
    low, high = -shift - half_width - 25 / df, np.minimum(half_width, 3.0)
    t = low + (high - low) * np.linspace(0, 1, 128 if df.min(initial=30) >= 30 else 1024)
    log_density = df * (t - np.expm1(2 * t) / 2)
    integral = np.exp(log_density + log_tail(q * np.exp(t))).sum(axis=1)
    return np.asarray(np.minimum(integral / np.exp(log_density).sum(axis=1), 1.0))


def compute_studentized_quantile(
    log_tail: LogTail,
    alpha: float,
    df: FloatArray,
    compute_bracket: Callable[[FloatArray], tuple[FloatArray, FloatArray]],
) -> FloatArray:
    """Return the upper `alpha` quantile for each `df`, by bisection of `compute_bracket(df)`."""
    distinct, inverse_index = np.unique(df, return_inverse=True)
    low, high = compute_bracket(distinct)
    for _ in range(_BISECTION_COUNT):
        middle = (low + high) / 2
        is_too_low = compute_studentized_tail(log_tail, middle, distinct) > alpha
        low, high = np.where(is_too_low, middle, low), np.where(is_too_low, high, middle)
    return np.asarray(low[inverse_index])
