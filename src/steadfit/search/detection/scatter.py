"""The scatter of a group of rows, when the row errors are not Gaussian.

An F test of a group's sum of squares assumes Gaussian errors, and heavy tails make it reject clean
groups. The sum is therefore taken over normal scores under the fitted error distribution.
"""

import math

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.search.detection.error_model import fit_tail
from steadfit.search.detection.tails import DF_GRID

_MIN_SIDE_COUNT = 10  # With fewer residuals of one sign, no tail weight can be estimated.
_MIN_RELATIVE_VARIANCE = 1e-8  # Below it, the group's own effects interpolate the row.


def compute_scatter_factors(
    residuals: FloatArray, z: FloatArray, groups: IntArray, inside: BoolArray
) -> FloatArray:
    """Return, by group, its sum of squared normal scores over its sum of squared residuals.

    `z` has the columns of a group's own effects. The error distribution is fitted to the groups
    that are `inside`, and every factor is 1 if it is Gaussian.
    """
    values = _studentize_within_groups(residuals, z, groups)
    is_reference, factors = inside[groups] & (values != 0), np.ones(len(inside))
    sides = [values < 0, values > 0]
    if min(np.count_nonzero(side & is_reference) for side in sides) < _MIN_SIDE_COUNT:
        return factors
    values /= math.sqrt(np.mean(values[is_reference] ** 2))
    scores = np.abs(values)
    for side in sides:
        if (tail := fit_tail(scores[side & is_reference])).df < DF_GRID[-1]:
            p_values = special.stdtr(tail.df, -scores[side] / tail.scale)
            scores[side] = -special.ndtri(np.maximum(p_values, np.finfo(float).tiny))
    scores /= math.sqrt(np.mean(scores[is_reference] ** 2))
    totals = np.bincount(groups, values**2)
    np.divide(np.bincount(groups, scores**2), totals, out=factors, where=totals > 0)
    return factors


def _studentize_within_groups(residuals: FloatArray, z: FloatArray, groups: IntArray) -> FloatArray:
    """Regress `residuals` on `z` in each group, and scale what remains to equal variances."""
    z = z / np.linalg.norm(z, axis=0)
    grams = np.array([[np.bincount(groups, left * right) for left in z.T] for right in z.T]).T
    projections = np.einsum("ijk,ik->ij", np.linalg.pinv(grams, 1e-10, hermitian=True)[groups], z)
    totals = np.array([np.bincount(groups, column * residuals) for column in z.T]).T
    deviations = residuals - np.einsum("ij,ij->i", projections, totals[groups])
    variances = 1 - np.einsum("ij,ij->i", projections, z)
    variances[variances < _MIN_RELATIVE_VARIANCE] = np.inf
    return np.asarray(deviations / np.sqrt(variances))
