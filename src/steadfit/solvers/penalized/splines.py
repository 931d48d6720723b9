"""The bases of additive terms: a B-spline curve, and a bilinear surface.

Each sums to 1, has few nonzero entries in a row, and states its shape as linear inequalities on its
coefficients that imply the shape at every value of the predictors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.linalg.block_matrix import BlockMatrix, ScatterBlock
from steadfit.solvers.surface.grid import KnotGrid

# The next four values were calibrated on the first four truths of simulations/cgam_accuracy.py.
# The length over which the penalty expects curvature to persist, as a fraction of the knots. It is
# long for a convex or concave curve, whose curvature cannot change sign.
_CURVATURE_RANGE = 0.05
_SIGNED_CURVATURE_RANGE = 3.0
# A contrast is divided by (its pilot's relative local mean square + offset) ** exponent.
_ADAPTATION_OFFSET = 0.05
_ADAPTATION_EXPONENT = 0.75


@dataclass(frozen=True, eq=False)
class CurveSpline:
    """A B-spline that continues as a straight line beyond its knots, which preserves its shape."""

    knots: FloatArray
    slope_sign: int  # 0 if unconstrained
    curvature_sign: int
    degree: int = 3

    nullity = 2

    @property
    def penalty_factor(self) -> float:
        """The multiplier of REML's penalty. REML ignores the constraints, which also smooth."""
        return 0.5 if self.slope_sign or self.curvature_sign else 1.0

    @property
    def width(self) -> int:
        return len(self.knots) + self.degree - 1

    @property
    def axis_knots(self) -> tuple[FloatArray, ...]:
        return (self.knots,)

    @cached_property
    def _padded_knots(self) -> FloatArray:
        """The knots, mapped to [0, 1], with the end knots repeated `degree` more times."""
        return np.pad((self.knots - self.knots[0]) / np.ptp(self.knots), self.degree, mode="edge")

    @cached_property
    def _slopes(self) -> FloatArray:
        """The map from the coefficients to those of the first derivative."""
        padded, degree = self._padded_knots, self.degree
        spans = (padded[degree + 1 : -1] - padded[1 : -degree - 1]) / degree
        return np.diff(np.eye(self.width), axis=0) / spans[:, None]

    def build_constraints(self) -> FloatArray:
        """Return rows whose products with the coefficients are nonnegative under the shape."""
        slopes = self.slope_sign * self._slopes if self.slope_sign else self._slopes[:0]
        if not self.curvature_sign:
            return slopes
        # The derivative is then monotone, so only its least value needs a constraint.
        end_slope = slopes[:1] if self.slope_sign == self.curvature_sign else slopes[-1:]
        return np.vstack([end_slope, self.curvature_sign * np.diff(self._slopes, axis=0)])

    def build_contrasts(self) -> FloatArray:
        """Return the scaled changes of slope of a cubic spline.

        Their sum of squares approximates the integral of h³ f''², where h is the local knot gap. It
        is free of units, and with quantile knots allows more curvature where the data are dense.
        """
        gaps = np.diff(self.knots) / np.ptp(self.knots)
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(gaps, 2, mode="reflect"), 4)
        widths = np.convolve(gaps, [0.5, 0.5])
        weights = np.sqrt(np.median(windows, axis=1) ** 3 / widths)
        return np.asarray(weights[:, None] * np.diff(self._slopes, axis=0))

    def build_penalty_root(self, pilot: FloatArray | None) -> FloatArray:
        """Return the penalised rows: the contrasts, and their differences.

        They are weighted down where the coefficients `pilot` curve most, so that one penalty
        parameter suits both a steep rise and a plateau.
        """
        contrasts = self.build_contrasts()
        if pilot is not None and (squares := (contrasts @ pilot) ** 2).any():
            padded = np.pad(squares / squares.mean(), 2, mode="edge")
            local_means = np.convolve(padded, np.array([1, 4, 6, 4, 1]) / 16, mode="valid")
            contrasts /= ((local_means + _ADAPTATION_OFFSET) ** _ADAPTATION_EXPONENT)[:, None]
        length = _SIGNED_CURVATURE_RANGE if self.curvature_sign else _CURVATURE_RANGE
        return np.vstack([contrasts, length * len(contrasts) * np.diff(contrasts, axis=0)])

    def evaluate_basis(self, predictors: Sequence[FloatArray]) -> tuple[IntArray, FloatArray]:
        """Return the column indices and the values of the nonzero entries, a column per row."""
        padded, degree = self._padded_knots, self.degree
        position = (predictors[0] - self.knots[0]) / np.ptp(self.knots)
        x = np.clip(position, 0.0, 1.0)
        interval = np.searchsorted(padded[degree + 1 : -degree - 1], x, side="right")
        left = [x - padded[degree - k :][interval] for k in range(degree)]
        right = [padded[degree + 1 + k :][interval] - x for k in range(degree)]
        values = np.zeros((degree + 1, len(x)))
        values[0] = 1.0
        for order in range(1, degree + 1):  # The Cox-de Boor recurrence.
            carried = np.zeros(len(x))
            for k in range(order):
                ratio = values[k] / (right[k] + left[order - 1 - k])
                values[k], carried = carried + right[k] * ratio, left[order - 1 - k] * ratio
            values[order] = carried
        excess = position - x
        values[:2, excess < 0] += np.outer(self._slopes[0, :2], excess[excess < 0])
        values[-2:, excess > 0] += np.outer(self._slopes[-1, -2:], excess[excess > 0])
        return interval + np.arange(degree + 1)[:, None], values

    def coarsen(self, predictors: Sequence[FloatArray]) -> "CurveSpline":
        """Return a linear spline of the same shape, with half as many knots, at observed values."""
        knots = _select_observed_knots(predictors[0], max(len(self.knots) // 2, 5))
        return CurveSpline(knots, self.slope_sign, self.curvature_sign, degree=1)


@dataclass(frozen=True, eq=False)
class SurfaceSpline:
    """The bilinear spline of `wps`, which holds its boundary value beyond its knots."""

    grid: KnotGrid

    nullity = 4
    penalty_factor = 1.0

    @property
    def width(self) -> int:
        return self.grid.knot_count

    @property
    def axis_knots(self) -> tuple[FloatArray, ...]:
        return self.grid.knots

    def build_constraints(self) -> FloatArray:
        """Return the difference along each grid edge."""
        identity, (lower, upper) = np.eye(self.width), self.grid.edges
        return identity[upper] - identity[lower]

    def build_contrasts(self) -> FloatArray:
        """Return the penalised changes of slope."""
        triples, values = self.grid.penalty_stencils
        contrasts = np.zeros((len(triples), self.width))
        np.put_along_axis(contrasts, triples, values, axis=1)
        return contrasts

    def build_penalty_root(self, pilot: FloatArray | None) -> FloatArray:
        """Return the penalised rows, which are those of `wps` whatever `pilot` is."""
        return self.build_contrasts()

    def evaluate_basis(self, predictors: Sequence[FloatArray]) -> tuple[IntArray, FloatArray]:
        """Return the column indices and the values of the nonzero entries, a column per row."""
        first, second = predictors
        points = self.grid.locate_points(first, second, np.zeros((len(first), 0)))
        indices, values = self.grid.corners[points.cell_indices], points.compute_corner_weights()
        return np.ascontiguousarray(indices.T), np.ascontiguousarray(values.T)

    def coarsen(self, predictors: Sequence[FloatArray]) -> "SurfaceSpline":
        """Return a surface with the same directions, and at most 3 by 3 knots."""
        first, second = (_select_observed_knots(values, 3) for values in predictors)
        return SurfaceSpline(KnotGrid((first, second), self.grid.signs, 0, True))


Spline = CurveSpline | SurfaceSpline


def build_spline_matrix(
    covariates: FloatArray, splines: Sequence[Spline], predictors: Sequence[Sequence[FloatArray]]
) -> BlockMatrix:
    """Return the columns `covariates`, followed by the sparse basis of each spline."""
    width = covariates.shape[1]
    scatters: list[ScatterBlock] = []
    for spline, values in zip(splines, predictors, strict=True):
        indices, entries = spline.evaluate_basis(values)
        indices += width
        scatters += map(ScatterBlock, indices, entries)
        width += spline.width
    return BlockMatrix(covariates.T, np.arange(covariates.shape[1]), tuple(scatters), width)


def _select_observed_knots(x: FloatArray, count: int) -> FloatArray:
    return np.unique(np.quantile(np.unique(x), np.linspace(0, 1, count), method="nearest"))
