"""The residuals of all rows from the isotonic fit of a subset, and their robust scale."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.search.detection.envelopes import compute_trimmed_variance
from steadfit.solvers.concentration import concentrate_fit
from steadfit.solvers.isotonic import RowRuns, fit_isotonic
from steadfit.solvers.isotonic_median import fit_isotonic_median
from steadfit.solvers.step_function import SortedRows

_DF_PER_LEVEL = 1.5  # Meyer and Woodroofe (2000): a level takes between 1 and 2.
_MAX_INLIER_RESIDUAL = 3.0  # Deletion residuals up to this contribute to the error variance.
_LOSS_CAP = 2.0  # The directions are compared by their squared residuals, capped at this many SDs.
_MAX_CONCENTRATION_STEPS = 4
_MAX_REWEIGHTING_STEPS = 29
# The direction is ambiguous if this fraction of the rows are inliers only of the opposite one.
_MIN_AMBIGUOUS_FRACTION = 0.2
_NORMAL_MAD = 0.6745  # The median absolute value of a standard normal variable.


@dataclass(frozen=True, eq=False)
class IsotonicResiduals:
    """Every row against the isotonic fit of a subset. Residuals are scaled by root weights."""

    residuals: FloatArray
    leverage: FloatArray
    variance: float

    def compute_deletion_residuals(self, min_variance: float) -> FloatArray:
        variance = max(self.variance, min_variance)
        return np.abs(self.residuals) / np.sqrt(variance * (1 + self.leverage))


@dataclass(frozen=True, eq=False)
class _RobustFit:
    """A reweighted fit in one direction."""

    variance: float
    inliers: BoolArray
    residuals: FloatArray


class IsotonicResidualScorer:
    """Scores rows of frequency 1, with an error variance from a robust isotonic fit.

    An isotonic fit overfits a trimmed subset far more than a line does, so the subset's own
    variance is too small even after the correction for trimming. `variance` is its lower bound.
    """

    def __init__(self, rows: SortedRows, method: str) -> None:
        self.rows, self.method = rows, method
        rounding_sd = max(_compute_median_gap(rows.y) / 2, 4 * rows.scaling.rounding_error, 1e-15)
        self.rounding_variance = rounding_sd**2 * float(np.median(rows.weights))
        directions = ("up", "down") if method == "best" else (method,)
        fits = [self._fit_robustly(direction) for direction in directions]
        # With its own scale, the wrong direction would absorb its lack of fit in the variance.
        sd = math.sqrt(min(fit.variance for fit in fits))
        fits.sort(key=lambda fit: np.sum(np.minimum((fit.residuals / sd) ** 2, _LOSS_CAP**2)))
        self.variance, self.inliers = fits[0].variance, fits[0].inliers
        self.robust_residuals = fits[0].residuals
        best, opposite = (np.abs(fits[i].residuals) <= _MAX_INLIER_RESIDUAL * sd for i in (0, -1))
        self.is_direction_ambiguous = bool(
            opposite.mean() > 0.5 and np.mean(opposite & ~best) > _MIN_AMBIGUOUS_FRACTION
        )

    def _fit_robustly(self, direction: str) -> _RobustFit:
        """Refit the inliers until they repeat."""
        coverage = float(special.erf(_MAX_INLIER_RESIDUAL / math.sqrt(2)))
        consistency_factor = float(compute_trimmed_variance(np.array([coverage]), 1)[0])

        def refit(inliers: BoolArray, previous: _RobustFit | None = None) -> _RobustFit:
            result = self._fit_direction(direction, np.flatnonzero(inliers), inliers)
            variance = max(result.variance / consistency_factor, self.rounding_variance)
            next_inliers = result.compute_deletion_residuals(variance) <= _MAX_INLIER_RESIDUAL
            return _RobustFit(variance, next_inliers, result.residuals)

        sd, distances = self._compute_initial_distances(direction)
        initial = distances <= _MAX_INLIER_RESIDUAL * max(sd, self.rounding_variance**0.5)
        return concentrate_fit(
            refit(initial),
            lambda fit: fit.inliers,
            refit,
            _MAX_REWEIGHTING_STEPS,
            initial_subset=initial,
        )

    def _compute_initial_distances(self, direction: str) -> tuple[float, FloatArray]:
        """Return a robust SD and the distances, by concentration from the isotonic median."""
        rows = self.rows
        initial = np.abs(rows.y - fit_isotonic_median(rows.x, rows.y, direction))
        initial *= np.sqrt(rows.weights)
        # The median fit interpolates one row of each level, which says nothing of the variance.
        probability = 0.5 + min(np.mean(initial == 0), 0.5) / 2

        def select_rows(distances: FloatArray) -> BoolArray:
            limit = np.quantile(distances, probability) + self.rounding_variance**0.5
            return np.asarray(distances <= limit)

        def refit(inliers: BoolArray, previous: FloatArray) -> FloatArray:
            result = self._fit_direction(direction, np.flatnonzero(inliers), inliers)
            return np.abs(result.residuals)

        distances = concentrate_fit(initial, select_rows, refit, _MAX_CONCENTRATION_STEPS)
        return float(np.quantile(distances, probability)) / _NORMAL_MAD, distances

    def fit_subset(self, subset: IntArray, inliers: BoolArray | None = None) -> IsotonicResiduals:
        """Fit the rows at the sorted indices `subset`, and return the residuals of all rows."""
        return self._fit_direction(self.method, subset, inliers)

    def _fit_direction(
        self, method: str, subset: IntArray, inliers: BoolArray | None
    ) -> IsotonicResiduals:
        subset_rows = self.rows.select_rows(subset)
        levels, is_increasing = fit_isotonic(
            subset_rows.ties, method, subset_rows.scaling.rounding_error
        )
        return self.compute_residuals(subset_rows, levels, is_increasing, inliers)

    def compute_residuals(
        self,
        subset_rows: SortedRows,
        levels: RowRuns,
        is_increasing: bool,
        inliers: BoolArray | None = None,
    ) -> IsotonicResiduals:
        """Return the residuals of all rows from the `levels` that were fitted to `subset_rows`.

        Between two levels a monotone fit may take any intermediate value, so a residual there is
        the distance to that interval. Beyond its ends the fit is unbounded on one side. That
        applies only to `inliers`: an outlier that entered there would give large residuals to the
        valid rows beyond it.
        """
        rows, level_count = self.rows, len(levels.means)
        inliers = self.inliers if inliers is None else inliers
        subset_size = len(subset_rows.x)
        low, high, ends = find_bounding_levels(rows.x, subset_rows.x, levels.starts, is_increasing)
        residuals = rows.y - np.clip(rows.y, levels.means[low], levels.means[high])
        for end, is_unbounded_above in ends:
            residuals[end][inliers[end] & ((residuals[end] > 0) == is_unbounded_above)] = 0.0
        leverage = rows.weights / levels.weights[np.where(residuals > 0, high, low)]
        # Where nearly every row is its own level, the few pooled rows understate the variance.
        df = max(subset_size - _DF_PER_LEVEL * level_count, (subset_size - level_count) / 3, 1.0)
        return IsotonicResiduals(residuals * np.sqrt(rows.weights), leverage, levels.deviance / df)

    def compute_deletion_residuals(self, result: IsotonicResiduals, subset_size: int) -> FloatArray:
        """Return each row's deletion residual from the fit of `subset_size` rows."""
        trimming = float(compute_trimmed_variance(np.array([subset_size]), len(self.rows.x))[0])
        min_variance = max(self.variance * trimming, self.rounding_variance)
        return result.compute_deletion_residuals(min_variance)


def find_bounding_levels(
    x: FloatArray, subset_x: FloatArray, level_starts: IntArray, is_increasing: bool
) -> tuple[IntArray, IntArray, list[tuple[slice, bool]]]:
    """Return, for each sorted `x`, the indices of the lower and the upper adjacent level.

    They are equal within a level. The third item has the rows beyond each end of `subset_x`, and
    whether the fit is unbounded above there.
    """
    row_count, level_indices = len(x), np.arange(len(level_starts))
    last_rows = np.append(level_starts[1:], len(subset_x)) - 1
    starts = np.searchsorted(x, subset_x[level_starts], side="left")
    stops = np.searchsorted(x, subset_x[last_rows], side="right")
    left = np.repeat(level_indices, np.diff(np.concatenate([[0], starts[1:], [row_count]])))
    right = np.repeat(level_indices, np.diff(np.concatenate([[0], stops[:-1], [row_count]])))
    ends = [(slice(starts[0]), not is_increasing), (slice(stops[-1], row_count), is_increasing)]
    return (left, right, ends) if is_increasing else (right, left, ends)


def _compute_median_gap(y: FloatArray) -> float:
    """Return the median distance from a response to the nearest different one: 1 for counts."""
    values, codes = np.unique(y, return_inverse=True)
    if len(values) == 1:
        return 0.0
    gaps = np.diff(values)
    return float(np.median(np.minimum(np.append(np.inf, gaps), np.append(gaps, np.inf))[codes]))
