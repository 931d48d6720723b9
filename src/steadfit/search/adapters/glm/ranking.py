"""How the searches of `glm`, `wps` and `cgam` rank and monitor the rows of a GLM family."""

import math
from collections.abc import Sequence

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.search.adapters.glm.scores import compute_rounding_deviance
from steadfit.search.engine.subsets import create_mask, select_smallest
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.glm.scores import compute_normal_scores
from steadfit.solvers.linalg.columns import convert_to_array
from steadfit.solvers.robust import compute_robust_residuals

# The minimum normal score outside the subset is sought among this many rows of least deviance.
_SCORED_ROW_COUNT = 8
_MAX_INLIER_SCORE = 3.0
# The mean and standard deviation of min(z^2, 4) for a standard normal z.
_CAPPED_SQUARE_MEAN = 0.92
_CAPPED_SQUARE_SD = 1.11


def check_dispersion(
    problem: GLMProblem, mean: FloatArray, trial_counts: FloatArray, min_inlier_count: int
) -> tuple[bool, IntArray | None]:
    """Return whether the inliers' counts vary no more than their family implies.

    The second value is the inliers, if a refit to them could change the first.
    """
    scores = compute_normal_scores(problem.family, problem.y, mean, trial_counts)
    inliers = np.flatnonzero(scores < _MAX_INLIER_SCORE)
    if len(inliers) < min_inlier_count:
        return False, None
    limit = _CAPPED_SQUARE_MEAN + 2 * _CAPPED_SQUARE_SD / math.sqrt(len(inliers))
    is_nominal = bool(np.minimum(scores[inliers] ** 2, 4).mean() <= limit)
    return is_nominal, None if is_nominal else inliers


def compress_distances(residuals: FloatArray, eta: FloatArray) -> FloatArray:
    """Return a root of a binary response's `residuals`, which preserves their order.

    Near separation they span hundreds of decades, so every pair would look like a gap to the step
    size policy, which would then allow no multi-unit step.
    """
    return np.asarray(residuals ** (1 / max(float(eta.std()), 1.0)))


def select_balanced_subset(
    class_rows: Sequence[IntArray], distances: FloatArray, size: int
) -> IntArray:
    """Keep a binary response's class balance, or the best rows would all be of one class."""
    zeros, ones = class_rows
    if not len(zeros) or not len(ones):
        return select_smallest(distances, size)
    is_forced = distances == -np.inf
    min_count, max_count = max(is_forced[ones].sum(), 1), size - max(is_forced[zeros].sum(), 1)
    target_count = min(max(round(size * len(ones) / len(distances)), min_count), max_count)
    one_count = int(np.clip(target_count, max(size - len(zeros), 0), len(ones)))
    selected_ones = ones[select_smallest(distances[ones], one_count)]
    selected_zeros = zeros[select_smallest(distances[zeros], size - one_count)]
    return np.sort(np.concatenate([selected_ones, selected_zeros]))


def compute_linear_distances(
    problem: GLMProblem, central: BoolArray, candidate_count: int, rng: np.random.Generator
) -> FloatArray | None:
    """Return the distances from a robust linear fit of the link-transformed response, if finite."""
    eta = problem.link.compute_predictor(
        problem.family.compute_initial_mean(problem.y, problem.weights)
    )
    if not np.isfinite(eta).all():
        return None
    x, y = convert_to_array(problem.x), eta if problem.offset is None else eta - problem.offset
    return np.abs(compute_robust_residuals(x, y, central, candidate_count, rng))


def compute_deletion_residuals(
    problem: GLMProblem,
    subset: IntArray,
    eta: FloatArray,
    residuals: FloatArray,
    leverage: FloatArray,
    *,
    df: float,
    deviance: float | None,
    trial_counts: FloatArray,
) -> FloatArray:
    """Return the deletion residuals, or NaN for rows that cannot be the minimum outside.

    The scale is estimated from `deviance`, that of the subset. With None, they are normal scores.
    """
    row_count = len(residuals)
    if not df > 0 or len(subset) == row_count:
        return np.full(row_count, np.nan)
    if deviance is not None:
        deviance = max(deviance, compute_rounding_deviance(problem, subset))
        return np.asarray(residuals / np.sqrt(deviance / df * (1 + leverage)))
    outside = (~create_mask(subset, row_count)).nonzero()[0]
    count, scores = min(len(outside), _SCORED_ROW_COUNT), np.full(row_count, np.nan)
    rows = outside[residuals[outside].argpartition(count - 1)[:count]]
    y, mean = problem.y[rows], problem.link.compute_mean(eta[rows])
    exact_scores = compute_normal_scores(problem.family, y, mean, trial_counts[rows])
    finite_scores = np.where(exact_scores < np.inf, exact_scores, residuals[rows])
    scores[rows] = finite_scores / np.sqrt(1 + leverage[rows])
    return scores
