"""Tests of whole clusters, from the deletion residuals of their rows.

A cluster has a level (its mean residual) and a scatter (the variance about that mean). A model with
`cluster=` does not say how either varies between clusters, so each is compared with its sampling
variance plus a between-cluster variance that is estimated from the reference clusters.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.search.detection.envelopes import compute_trimmed_variance
from steadfit.search.detection.scores import UnitScores

# Midpoints at which the interval of a counted, rounded or censored response is averaged.
_INTERVAL_NODES = (np.arange(8) + 0.5) / 8
_VARIANCE_ITERATION_COUNT = 8
# The least within-cluster variance, as a share of the row variance that the model implies.
_MIN_WITHIN_SHARE = 0.1
_MIN_P_VALUE = 1e-100  # Below this, the inverse of the t distribution is unreliable.


class ClusterMoments(NamedTuple):
    """Each field has one value for each cluster."""

    counts: FloatArray  # The rows that have a residual.
    levels: FloatArray
    level_uncertainty: FloatArray  # The variance of the level within the rows' intervals.
    within_squares: FloatArray


class ClusterTests(NamedTuple):
    """t statistics by cluster. They are NaN where the cluster has too few rows."""

    level: FloatArray
    scatter: FloatArray  # Positive if the scatter is wide. A narrow one is not tested.

    def compute_magnitudes(self, df: float) -> FloatArray:
        """Return the absolute t statistic on `df` with Sidak's p-value for both tests."""
        level_p = 2 * special.stdtr(df, -np.abs(self.level))
        min_p = np.fmin(level_p, special.stdtr(df, -self.scatter))
        p_values = -np.expm1(np.where(np.isnan(self.scatter), 1, 2) * np.log1p(-min_p))
        larger = np.fmax(np.abs(self.level), self.scatter)
        return np.asarray(
            np.where(min_p < _MIN_P_VALUE, larger, -special.stdtrit(df, p_values / 2))
        )

    def find_shifted(self) -> BoolArray:
        """Mark the clusters whose level is more extreme than their scatter."""
        return np.asarray(~(self.scatter > np.abs(self.level)))


def compute_cluster_moments(scores: UnitScores, clusters: IntArray) -> ClusterMoments:
    """Summarize the rows of each cluster.

    A residual that is known only within an interval contributes its mean and variance there. One
    random draw would have the same distribution, but could flag a cluster by itself.
    """
    means, variances = scores.residuals, np.zeros(len(clusters))
    if scores.bounds is not None:
        draws = [scores.impute_residuals(np.full(len(means), node)) for node in _INTERVAL_NODES]
        means, variances = np.mean(draws, axis=0), np.var(draws, axis=0)
    is_scored = np.isfinite(means + variances)

    def sum_rows(values: FloatArray) -> FloatArray:
        return np.asarray(np.bincount(clusters, np.where(is_scored, values, 0.0)), dtype=float)

    counts, uncertainty = sum_rows(np.ones(len(means))), sum_rows(variances)
    levels = sum_rows(means) / counts
    squares = sum_rows((means - levels[clusters]) ** 2) + uncertainty * (1 - 1 / counts)
    return ClusterMoments(counts, levels, uncertainty / counts**2, squares)


def compare_clusters(
    moments: ClusterMoments, reference: BoolArray, fraction: float, min_scale: float
) -> ClusterTests:
    """Compare every cluster with those in `reference`: the best `fraction` of the clean ones.

    `min_scale` is `UnitScores.min_scale` of the rows.
    """
    counts, min_variance = moments.counts, max(min_scale**2, 1e-300)
    reference = reference & (counts > 0)
    scatter_reference, within_df = reference & (counts > 1), counts - 1
    scatter, within_variance = np.full(len(counts), np.nan), 0.0
    if np.count_nonzero(scatter_reference) > 1:
        fraction = math.sqrt(fraction)  # The two tests share the trimming.
        pooled = moments.within_squares[scatter_reference].sum() / within_df[reference].sum()
        within_variance = max(float(pooled), _MIN_WITHIN_SHARE * min_variance)
        scatter = _test_scatter(
            moments.within_squares / within_variance, within_df, scatter_reference, fraction
        )
    deviations = moments.levels - moments.levels[reference].mean()
    trimmed_variance = compute_trimmed_variance(np.array([fraction]), 1)
    squares = (deviations**2 + moments.level_uncertainty) / trimmed_variance
    sampling = max(within_variance, min_variance) / counts
    between = _estimate_between_variance(squares[reference], sampling[reference])
    return ClusterTests(deviations / np.sqrt(sampling + between), scatter)


def _test_scatter(
    squares: FloatArray, df: FloatArray, reference: BoolArray, fraction: float
) -> FloatArray:
    """Standardize the cube root of each variance, which is nearly normal (Wilson-Hilferty)."""
    df = np.where(df > 0, df, np.nan)
    bias = 1 - 2 / (9 * df)
    roots, relative_variances = np.cbrt(squares / df) / bias, 2 / (9 * df) / bias**2
    centre = float(np.average(roots[reference], weights=df[reference] ** 0.5))
    centre = max(centre, _MIN_WITHIN_SHARE ** (1 / 3))
    # The mean and variance of a standard normal without its upper 1 - fraction.
    cut = float(special.ndtri(min(fraction, 1 - 1e-12)))
    shift = math.exp(-cut * cut / 2) / math.sqrt(2 * math.pi) / fraction
    trimmed_variance = 1 - cut * shift - shift * shift
    sampling, deviations = centre**2 * relative_variances, roots - centre
    count = np.count_nonzero(reference)
    reference_squares = deviations[reference] ** 2 * count / (count - 1) / trimmed_variance
    between = _estimate_between_variance(reference_squares, sampling[reference])
    return np.asarray(deviations / np.sqrt(sampling + between) - shift)


def _estimate_between_variance(squares: FloatArray, sampling: FloatArray) -> float:
    """Return the maximum likelihood v >= 0, where each of `squares` has mean `sampling` + v."""
    between = float(squares.mean())
    for _ in range(_VARIANCE_ITERATION_COUNT):
        totals = sampling + between
        weights = (totals.min() / totals) ** 2
        between = max(float(weights @ (squares - sampling) / weights.sum()), 0.0)
    return between
