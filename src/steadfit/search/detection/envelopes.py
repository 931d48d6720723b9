"""The null distribution of the monitored statistic.

The minimum residual outside a subset of m among n units is the (m + 1)th order statistic of the
absolute residuals, whose tail probability has a beta distribution (Riani, Atkinson and Cerioli,
2009).
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from steadfit.arrays import FloatArray, IntArray

# With both shapes above this, Paulson's cube-root formula gives a beta's normal deviate to 0.001.
_MIN_APPROXIMATED_SHAPE = 1000
# Below this m / n, the faster closed form of the trimmed variance loses digits to cancellation.
_MIN_CLOSED_FORM_FRACTION = 0.25


def compute_trimmed_variance(m: IntArray | FloatArray, n: IntArray | int) -> FloatArray:
    """Return the variance of the central m of n standard normal values.

    >>> compute_trimmed_variance(np.array([50, 100]), 100).round(4)
    array([0.1427, 1.    ])
    """
    fraction = m / n
    limit = special.erfinv(fraction)
    if np.min(fraction, initial=1.0) < _MIN_CLOSED_FORM_FRACTION:
        return np.asarray(special.gammainc(1.5, limit**2) / fraction)
    limit = np.minimum(limit, 30.0)  # It is infinite at m = n.
    return np.asarray(1 - 2 / np.sqrt(np.pi) * limit * np.exp(-(limit**2)) / fraction)


@dataclass(frozen=True)
class Envelopes:
    """Of a deletion residual with `rank` coefficients, or of a normal score with a known scale."""

    rank: int
    scale_is_estimated: bool

    def compute_quantile(self, probability: float, m: IntArray, n: int) -> FloatArray:
        """Return the `probability` quantile of the statistic at subset sizes `m` of `n`."""
        tail = special.betainccinv(n - m, m + 1, probability) / 2
        if not self.scale_is_estimated:
            return np.asarray(-special.ndtri(tail))
        trimmed_sd = np.sqrt(compute_trimmed_variance(m, n))
        return np.asarray(-special.stdtrit(m - self.rank, tail) / trimmed_sd)

    def compute_cdf(self, statistic: FloatArray, m: IntArray, n: IntArray | int) -> FloatArray:
        """Return the distribution function at `statistic`: the inverse of `compute_quantile`.

        It is much cheaper than a quantile, and one evaluation serves every envelope.
        """
        if self.scale_is_estimated:
            statistic = statistic * np.sqrt(compute_trimmed_variance(m, n))
            p_values = 2 * special.stdtr(m - self.rank, -statistic)
        else:
            p_values = 2 * special.ndtr(-statistic)
        return _compute_beta_survival((n - m).astype(float), (m + 1).astype(float), p_values)


def _compute_beta_survival(a: FloatArray, b: FloatArray, x: FloatArray) -> FloatArray:
    is_large = (np.minimum(a, b) > _MIN_APPROXIMATED_SHAPE) & (x < 1)
    survival = np.empty(len(x))
    survival[~is_large] = special.betainc(b[~is_large], a[~is_large], 1 - x[~is_large])
    a, b, x = a[is_large], b[is_large], x[is_large]
    cube_root = np.cbrt(b * x / (a * (1 - x)))
    sd = np.sqrt(1 / (9 * a) + cube_root**2 / (9 * b))
    survival[is_large] = special.ndtr((1 - 1 / (9 * a) - (1 - 1 / (9 * b)) * cube_root) / sd)
    return survival
