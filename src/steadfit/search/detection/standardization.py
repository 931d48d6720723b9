"""Deletion residuals on one scale, with their location and variance trend removed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steadfit.arrays import BoolArray, FloatArray
from steadfit.search.detection.scores import UnitScores
from steadfit.search.detection.tails import estimate_trimmed_scale
from steadfit.search.detection.variance_trend import Predictor, VarianceTrend, fit_variance_trend
from steadfit.solvers.robust import compute_median

EXPECTED_VALUE = "the expected value"
_EXPECTED_PRECISION = 1e-12 * math.pi  # Irrational, so that no round value lies on a boundary.
_MEDIAN_NOISE = 2.5  # Two standard errors of the median of n normal values, times sqrt(n).


@dataclass(frozen=True, eq=False)
class StandardizedScores:
    """Residuals in trimmed SDs of each unit's own spread, and NaN where there is none."""

    scores: UnitScores
    residuals: FloatArray
    imputed: FloatArray  # Spread over the interval of a coarse response.
    certain: FloatArray  # The point of that interval nearest to zero.
    bounds: tuple[FloatArray, FloatArray]  # The ends of that interval.
    scale: float  # The trimmed SD, in the units of `scores.residuals`.
    trend: VarianceTrend
    is_exact: bool  # Whether the included units are all within the model's least scale of the fit.


def standardize_scores(
    scores: UnitScores,
    excluded: BoolArray,
    remote: BoolArray,
    predictors: Sequence[Predictor],
    uniforms: FloatArray | None,
) -> StandardizedScores:
    """Estimate the centre, spread and variance trend from the units that are not `excluded`.

    Units that are `remote` in a covariate never count in the trend while they are excluded.
    """
    imputed = scores.residuals if uniforms is None else scores.impute_residuals(uniforms)
    used = ~excluded & np.isfinite(imputed)
    min_scale = max(scores.min_scale, 1e-150)
    is_exact = not (np.abs(imputed[used]) > min_scale).any()
    if is_exact or scores.is_calibrated:
        trend, centre, scale = VarianceTrend(np.ones(len(imputed)), {}), 0.0, min_scale
    else:
        readmissible = excluded & ~remote & np.isfinite(imputed)
        expected = Predictor(EXPECTED_VALUE, _round_expected_values(scores))
        trend = fit_variance_trend(imputed, used, readmissible, [expected, *predictors])
        centre, scale = _estimate_centre_and_scale((imputed / trend.scales)[used])
    offsets, spreads = centre * trend.scales, np.maximum(scale * trend.scales, min_scale)

    def standardize(values: FloatArray) -> FloatArray:
        return np.asarray((values - offsets) / spreads)

    residuals = certain = standardize(scores.residuals)
    if scores.bounds is None:
        imputed, bounds = residuals, (residuals, residuals)
    else:
        bounds = standardize(scores.bounds[0]), standardize(scores.bounds[1])
        imputed, certain = standardize(imputed), np.clip(0.0, *bounds)
    return StandardizedScores(scores, residuals, imputed, certain, bounds, scale, trend, is_exact)


def _round_expected_values(scores: UnitScores) -> FloatArray:
    """Equal expected values differ by rounding errors that grow with the residual. Remove those."""
    quantum = _EXPECTED_PRECISION * np.abs(scores.observed).max() or 1.0
    values = scores.expected if scores.trend_values is None else scores.trend_values
    return np.asarray(np.fmin(np.rint(values / quantum), np.inf))


def _estimate_centre_and_scale(values: FloatArray) -> tuple[float, float]:
    median, start = compute_median(values), math.sqrt(values @ values / len(values))
    # Only skewness moves the median from zero by more than its own error.
    shift = abs(median) - _MEDIAN_NOISE * start / math.sqrt(len(values))
    centre = math.copysign(max(shift, 0.0), median)
    return centre, estimate_trimmed_scale(values - centre, start)
