"""Tests of each group against the ordinary variation between the other groups.

A group's estimate is normal about a common centre, with variance `inflation * se**2 + tau**2`.
`tau` is the between-group SD, and `inflation` allows for dependence that `se` omits. Both are
integrated over their posterior given the other groups, so few groups give wide limits.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray

# The prior of tau is a half t, evaluated at these multiples of its scale.
_TAU_GRID = np.geomspace(0.02, 40, 40)
_TAU_PRIOR_DF = 4
# The prior probability of each inflation. Most models describe the dependence within a group.
_INFLATION_PRIOR = {1.0: 0.7, 1.6: 0.1, 2.5: 0.1, 4.0: 0.06, 7.0: 0.04}
# A group this many robust SDs from the median is no reference, so it cannot mask another.
_MAX_REFERENCE_DISTANCE = 4.5
_MIN_TRIMMED_GROUP_COUNT = 8  # The median absolute deviation of fewer groups is too variable.
_ORDINARY_ALPHA = 0.01  # A group that is significant at this overall level is not in the funnel.
_MAD_TO_SD = 1.4826
_MIN_GROUP_COUNT = 3
_BISECTION_COUNT = 30


@dataclass(frozen=True, eq=False)
class GroupMeasure:
    """An estimate for each group, NaN where it is undefined, with its standard error.

    `deviates` are the normal deviates of the exact tail probabilities, if all groups were alike.
    """

    estimates: FloatArray
    errors: FloatArray
    tau_scale: float  # A plausible between-group SD.
    deviates: FloatArray | None = None

    @np.errstate(all="ignore")
    def compute_effective_errors(self) -> FloatArray:
        """Return the standard errors under which a normal estimate has the exact tail."""
        if self.deviates is None:
            return self.errors
        secants = self.estimates / self.deviates
        return np.where((np.abs(self.deviates) > 1) & (secants > 0), secants, self.errors)


@dataclass(frozen=True, eq=False)
class Heterogeneity:
    """The two-sided p-values, and the posterior given the ordinary groups, on a grid."""

    p: FloatArray
    centre: float
    probabilities: FloatArray
    inflations: FloatArray
    variances: FloatArray  # Of a new group's true value about `centre`.
    tau: float  # The posterior median.

    def compute_margins(self, errors: FloatArray, tail: float) -> FloatArray:
        """Return the distance from `centre` with two-sided probability `tail`, for each error."""
        scales = np.sqrt(errors[:, None] ** 2 * self.inflations + self.variances)
        low, high = np.zeros(len(errors)), -special.ndtri(tail / 2) * scales.max(axis=1)
        for _ in range(_BISECTION_COUNT):
            middle = (low + high) / 2
            is_inside = 2 * special.ndtr(-middle[:, None] / scales) @ self.probabilities > tail
            low, high = np.where(is_inside, middle, low), np.where(is_inside, high, middle)
        return np.asarray(high)


def assess_heterogeneity(measure: GroupMeasure) -> Heterogeneity | None:
    """Test every group that has an estimate, or return None if fewer than three do."""
    errors = measure.compute_effective_errors()
    is_valid = np.isfinite(measure.estimates) & np.isfinite(errors) & (errors > 0)
    if np.count_nonzero(is_valid) < _MIN_GROUP_COUNT:
        return None
    y, errors = measure.estimates[is_valid, None], errors[is_valid, None]
    taus = np.tile(measure.tau_scale * _TAU_GRID, len(_INFLATION_PRIOR))
    inflations = np.repeat(list(_INFLATION_PRIOR), len(_TAU_GRID))
    tau_prior = _TAU_GRID * (1 + _TAU_GRID**2 / _TAU_PRIOR_DF) ** (-(_TAU_PRIOR_DF + 1) / 2)
    log_prior = np.log(np.outer(list(_INFLATION_PRIOR.values()), tau_prior).ravel())
    variances = inflations * errors**2 + taus**2
    # Each reference group's contribution to the restricted likelihood, at each grid point.
    terms = np.array([1 / variances, y / variances, y**2 / variances, np.log(variances)])
    terms *= _select_reference_groups(y[:, 0], errors[:, 0])[:, None]

    def compute_posterior(sums: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        precision, centres = sums[0], sums[1] / sums[0]
        deviance = sums[2] - centres * sums[1] + sums[3] + np.log(precision)
        return special.softmax(log_prior - deviance / 2, axis=-1), centres, 1 / precision

    totals = terms.sum(axis=1)
    probabilities, centres, centre_variances = compute_posterior(totals[:, None] - terms)
    tails = special.ndtr(-np.abs(y - centres) / np.sqrt(variances + centre_variances))
    p = np.full(len(is_valid), np.nan)
    p[is_valid] = np.minimum(2 * np.sum(probabilities * tails, axis=1), 1.0)
    is_ordinary = p[is_valid] > _ORDINARY_ALPHA / len(y)
    if np.count_nonzero(terms[0, is_ordinary, 0]) >= _MIN_GROUP_COUNT - 1:
        totals = terms[:, is_ordinary].sum(axis=1)
    probabilities, centres, centre_variances = compute_posterior(totals)
    cumulative = probabilities.reshape(-1, len(_TAU_GRID)).sum(axis=0).cumsum()
    tau = float(taus[np.searchsorted(cumulative, 0.5)])
    centre = float(probabilities @ centres)
    return Heterogeneity(p, centre, probabilities, inflations, taus**2 + centre_variances, tau)


def _select_reference_groups(estimates: FloatArray, errors: FloatArray) -> BoolArray:
    if len(estimates) < _MIN_TRIMMED_GROUP_COUNT:
        return np.ones(len(estimates), dtype=bool)
    distances = np.abs(estimates - np.median(estimates))
    spread = _MAD_TO_SD * np.median(distances)
    return np.asarray(distances <= _MAX_REFERENCE_DISTANCE * np.maximum(errors, spread))
