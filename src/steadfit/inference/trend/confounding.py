"""The effect of covariates that are correlated with x on the probability of a false trend.

The statistic of each cut is still chi-squared, but adjacent cuts become less correlated, so the
largest is more often extreme. The ratio of the expected numbers of upcrossings, with and without
the covariates, scales the tail probabilities of a simulation that has no covariates.
"""

import numpy as np
from scipy import special

from steadfit.arrays import FloatArray, IntArray

_TYPICAL_THRESHOLD = 3.0  # In standard deviations. The ratio depends on it only slightly.
# Bounds the factor where the covariates nearly determine a cut, whose statistic is then unstable.
_MAX_EXPLAINED_SHARE = 0.99


def compute_tail_inflation(
    covariates: FloatArray, information: FloatArray, group_starts: IntArray
) -> float:
    """Return the factor, given each row's `information` and the first row of each tie group."""
    weights = np.add.reduceat(information, group_starts)
    total = weights.sum()
    if not covariates.size or len(weights) < 3 or not total > 0:
        return 1.0
    centred = covariates - information @ covariates / total
    weighted = centred * information[:, None]
    cumulative = np.cumsum(np.add.reduceat(weighted, group_starts), axis=0)[:-1]
    explained = np.sum(cumulative @ np.linalg.pinv(centred.T @ weighted) * cumulative, axis=1)
    below = np.cumsum(weights)[:-1]
    variances = below * (total - below) / total
    is_informative = variances > 1e-9 * total / len(weights)
    variances, explained = variances[is_informative], explained[is_informative]
    if len(variances) < 2:
        return 1.0
    gaps = np.diff(below[is_informative])
    adjusted = variances - np.minimum(explained, _MAX_EXPLAINED_SHARE * variances)
    return _count_upcrossings(gaps, adjusted) / _count_upcrossings(gaps, variances)


def _count_upcrossings(gaps: FloatArray, variances: FloatArray) -> float:
    """Return the expected upcrossings, in units of the tail probability of one cut.

    `variances` are those of the cumulative scores, and `gaps` the information between cuts. The
    overshoot function is the approximation of Siegmund and Yakir (2007).
    """
    half_steps = _TYPICAL_THRESHOLD / 2 * np.sqrt(gaps / np.sqrt(variances[1:] * variances[:-1]))
    half_steps = half_steps[half_steps > 0]
    cdf, density = special.ndtr(half_steps), np.exp(-(half_steps**2) / 2) / np.sqrt(2 * np.pi)
    return float(1 + np.sum(2 * half_steps * (cdf - 0.5) / (half_steps * cdf + density)))
