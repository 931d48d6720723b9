"""Quantile residuals: the standard normal deviate with the tail probability of a response."""

import numpy as np
from scipy import special

from steadfit.arrays import FloatArray
from steadfit.solvers.glm.family import CountFamily, Family


def compute_normal_scores(
    family: Family, y: FloatArray, mean: FloatArray, size: FloatArray
) -> FloatArray:
    """Return absolute quantile residuals, using mid-p values for counts."""
    lower, upper = family.compute_tails(y, mean, size)
    tail = _compute_mid_p(lower, upper) if family.is_discrete else np.minimum(lower, upper)
    return np.asarray(np.abs(special.ndtri(tail)))


def _compute_mid_p(lower: FloatArray, upper: FloatArray) -> FloatArray:
    return np.asarray((np.minimum(lower, upper) + (1 - np.maximum(lower, upper))) / 2)


def compute_score_bounds(
    lower_tail: FloatArray, upper_tail: FloatArray, fallback: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the minimum, mid-p and maximum normal score of counts, given both tails.

    `fallback` replaces all three where a tail probability underflows.
    """
    middle = special.ndtri(_compute_mid_p(lower_tail, upper_tail))
    middle *= np.where(upper_tail < lower_tail, -1, 1)
    scores = -special.ndtri(upper_tail), middle, special.ndtri(lower_tail)
    lower, middle, upper = np.where(np.isfinite(middle), scores, fallback)
    return lower, middle, upper


def compute_overdispersed_tails(
    family: CountFamily, y: FloatArray, mean: FloatArray, size: FloatArray, dispersion: float
) -> tuple[FloatArray, FloatArray]:
    """Return P(Y <= y) and P(Y >= y) for counts with this mean Pearson `dispersion`.

    The variance may be a constant multiple of the family's, or a multiple that grows with the
    expected count (Poisson) or the trials (binomial). Each row gets the larger of the two.
    """
    exposure = family.compute_overdispersion_exposure(mean, size)
    typical = np.mean(np.minimum(exposure, np.nanquantile(exposure, 0.95))) or 1.0
    inflation = 1 + (dispersion - 1) * np.maximum(exposure / typical, 1.0)
    return family.compute_inflated_tails(y, mean, size, inflation)
