"""The residuals by which every model presents its units to the adaptive rule."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray

MAX_LEVERAGE = 1 - 1e-8  # A unit with more determines a coefficient alone, and has no residual.
_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2
_TIE_TOLERANCE = 1e-4  # Values that differ by less than this share of their spread are tied.
_ATOM_SHARE = 1 / 3  # A value that this share of the rows hold is a floor or a ceiling.
_MIN_OFF_ATOM_SHARE = 0.08  # Fewer rows than this off such a value are exceptions to a constant.


@dataclass(frozen=True, eq=False)
class UnitScores:
    """Every unit against the fit of a subset from which it is deleted.

    Under the model `residuals` are normal with one variance; NaN marks a unit that cannot be
    tested. A rounded, counted or censored response fixes its residual only within `bounds`.
    """

    observed: FloatArray
    expected: FloatArray
    residuals: FloatArray
    bounds: tuple[FloatArray, FloatArray] | None = None
    min_scale: float = 0.0  # The SD that the model itself implies, or that of rounding error.
    # Replaces `expected` in the variance trend, if the unit's own outcome enters `expected`.
    trend_values: FloatArray | None = None
    # True if the model has itself estimated the error distribution, as a baseline hazard does.
    is_calibrated: bool = False

    def impute_residuals(self, uniforms: FloatArray) -> FloatArray:
        """Spread the residuals over their intervals, so that ties do not look like clusters."""
        if self.bounds is None:
            return self.residuals
        lower, upper = self.bounds
        imputed: FloatArray = lower + uniforms * (upper - lower)
        # A one-sided interval has no uniform distribution, so it takes the model's normal one.
        for sign, limit, is_open in ((1, upper, lower == -np.inf), (-1, lower, upper == np.inf)):
            log_tail = special.log_ndtr(sign * limit[is_open]) + np.log(uniforms[is_open])
            imputed[is_open] = sign * special.ndtri_exp(log_tail)
        return imputed


def create_uniforms(count: int) -> FloatArray:
    """Return a low-discrepancy sequence in (0, 1): any run of it is evenly spread."""
    return np.asarray((0.5 + np.arange(count) * _GOLDEN_RATIO_CONJUGATE) % 1)


def compute_deletion_factors(leverage: FloatArray, inside: BoolArray) -> FloatArray:
    """Return what turns residuals from the fit on `inside` into deletion residuals.

    >>> compute_deletion_factors(np.array([0.75, 3.0, 1.0]), np.array([True, False, True]))
    array([2. , 0.5, nan])
    """
    inside_variances = np.where(leverage < MAX_LEVERAGE, 1 - leverage, np.nan)
    return np.asarray(1 / np.sqrt(np.where(inside, inside_variances, 1 + leverage)))


def build_continuous_scores(
    observed: FloatArray,
    expected: FloatArray,
    factors: FloatArray,
    resolution: FloatArray | None,
    min_scale: float,
) -> UnitScores:
    """Score a response whose residual is `observed - expected` times `factors`."""
    residuals = (observed - expected) * factors
    if resolution is None:
        return UnitScores(observed, expected, residuals, None, min_scale)
    half_widths = resolution * factors / 2
    bounds = residuals - half_widths, residuals + half_widths
    return UnitScores(observed, expected, residuals, bounds, min_scale)


def estimate_resolution(values: FloatArray) -> FloatArray | None:
    """Return the width of the interval that each value stands for, or None if few are tied.

    The width is local, because the logarithm of a count is coarser at its low end. A gap that is
    much wider than the next one is not rounding, so a code such as 99 stays apart.

    >>> estimate_resolution(np.array([1.0, 1, 2, 2, 3, 3, 4, 4, 99, 99]))[::2]
    array([1., 1., 1., 1., 2.])
    """
    ordered, count = np.sort(values), len(values)
    spread = ordered[(3 * count) // 4] - ordered[count // 4]
    is_first = np.append(True, np.diff(ordered) > _TIE_TOLERANCE * spread * min(1, 100 / count))
    if not 1 < np.count_nonzero(is_first) <= 0.75 * count:
        return None
    distinct = ordered[is_first]
    counts = np.diff(np.flatnonzero(is_first), append=count)
    gaps = np.pad(np.diff(distinct), 2, constant_values=np.inf)
    nearest_gaps = np.minimum(gaps[1:-2], gaps[2:-1])
    widths = np.minimum(nearest_gaps, 2 * np.minimum(gaps[:-3], gaps[3:]))
    mode = int(counts.argmax())
    off_mode_count = count - counts[mode]
    if off_mode_count < max(_MIN_OFF_ATOM_SHARE * count, 4):
        # Exceptions to a constant are rounded only if they are a step from it, as 1 is from 0.
        if len(distinct) > 2 or off_mode_count < 4:
            widths = np.minimum(widths, np.diff(distinct).min()) * (len(distinct) > 2)
    elif counts[mode] > _ATOM_SHARE * count:
        distances = np.repeat(np.abs(distinct - distinct[mode]), counts)
        widths[mode] = np.median(distances[distances > 0])
    return np.asarray(widths[np.searchsorted(distinct, values, side="right") - 1])
