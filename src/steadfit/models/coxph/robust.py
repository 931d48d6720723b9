"""Cluster-robust covariances and score tests of a Cox model (Lin and Wei 1989)."""

import math

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.inference.sandwich import RobustEstimates, compute_sandwich_root, sum_by_cluster
from steadfit.solvers.cox.baseline import BaselineHazard
from steadfit.solvers.cox.likelihood import compute_time_interaction_sums

# A time interaction with less than this fraction of its information left is collinear with x.
_MIN_RELATIVE_INFORMATION = 1e-9


def _sum_scores(
    baseline: BaselineHazard, clusters: IntArray, g: FloatArray | None = None
) -> FloatArray:
    """Return each cluster's term of the score. `clusters` is by sorted row."""
    residuals = baseline.compute_score_residuals(g)
    return sum_by_cluster(residuals.T, clusters[baseline.sets.sorted_index])


def compute_robust_root(
    baseline: BaselineHazard, clusters: IntArray, model_root: FloatArray
) -> FloatArray:
    """Return a square root of the sandwich covariance. As in R, it has no small-sample factor."""
    meat_root = compute_sandwich_root(_sum_scores(baseline, clusters) @ model_root)
    return np.asarray(model_root @ meat_root)


def compute_robust_chisq(values: FloatArray, root: FloatArray, model_root: FloatArray) -> float:
    """Return the quadratic form of `values` with covariance root `root`; NaN if singular."""
    if not len(values):
        return 0.0
    estimates = RobustEstimates(values, root, model_root=model_root)
    return estimates.compute_sum_of_squares(np.eye(len(values)))


def compute_robust_score_statistic(
    null_baseline: BaselineHazard, clusters: IntArray, information: FloatArray
) -> float:
    """Return the global score statistic, with the empirical variance of the clusters' terms."""
    scores = _sum_scores(null_baseline, clusters)
    root = compute_sandwich_root(scores)
    model_root = np.asarray(np.linalg.cholesky(information), float)
    return compute_robust_chisq(scores.sum(axis=0), root, model_root)


def compute_robust_ph_statistics(
    baseline: BaselineHazard, clusters: IntArray, g: FloatArray, bases: list[FloatArray]
) -> FloatArray:
    """Return the robust score statistic for adding x times g(t), in the row span of each basis."""
    centred = g - g.mean()
    score, information, cross, squares = compute_time_interaction_sums(
        baseline.sets, baseline.beta, baseline.ties, centred
    )
    # Project out the score of x, whose coefficients are estimated.
    slopes = np.linalg.solve(information, cross)
    scores = _sum_scores(baseline, clusters, centred) - _sum_scores(baseline, clusters) @ slopes
    variance, statistics = squares - cross @ slopes, np.full(len(bases), math.nan)
    for index, basis in enumerate(bases):
        values, vectors = np.linalg.eigh(basis @ variance @ basis.T)
        threshold = _MIN_RELATIVE_INFORMATION * np.trace(basis @ squares @ basis.T)
        if len(values) and values[0] > threshold:
            root = compute_sandwich_root(scores @ basis.T)
            statistics[index] = compute_robust_chisq(basis @ score, root, vectors * np.sqrt(values))
    return statistics
