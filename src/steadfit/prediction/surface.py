"""Predictions of a bilinear surface with covariates.

The solver evaluates surfaces in kernels. These are in NumPy, so that scoring imports no numba.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.expressions import Expression
from steadfit.design.matrix import PredictionDesign
from steadfit.inference.wald import Estimates
from steadfit.prediction.base import DesignPredictor, Predictions
from steadfit.prediction.generalized import ResponseModel
from steadfit.solvers.surface.grid import GridPoints, KnotGrid


def interpolate_knots(grid: KnotGrid, points: GridPoints, parameters: FloatArray) -> FloatArray:
    """Return the surface at `points`, without the covariates."""
    corners = parameters[grid.corners].T.copy()
    low_low, low_high, high_low, high_high = (values[points.cell_indices] for values in corners)
    u, v = points.u, points.v
    return np.asarray(
        (1 - u) * ((1 - v) * low_low + v * low_high) + u * ((1 - v) * high_low + v * high_high)
    )


@dataclass(frozen=True, eq=False)
class SurfaceLimits:
    """An undersmoothed spline on the scale of the link, in the parameters of `grid`."""

    grid: KnotGrid
    bias_correction: FloatArray  # Its parameters, minus the fit's.
    # The parts of its covariance that one row can need:
    cell_covariances: FloatArray  # cell by corner by corner
    cross_covariances: FloatArray  # knot by covariate
    covariate_covariance: FloatArray
    twists: FloatArray  # The absolute mixed difference of the fit in each cell.

    def compute_limits(
        self, points: GridPoints, values: FloatArray, multiplier: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the limits at `points`, where the fit is `values`."""
        centres = values + interpolate_knots(self.grid, points, self.bias_correction)
        centres += points.z @ self.bias_correction[self.grid.knot_count :]
        variances = np.maximum(self._compute_variances(points), 0.0)
        # No bilinear cell can follow a crease along its diagonal, whatever the penalty. Allow for
        # the distance to the two planes that would.
        u, v = points.u, points.v
        distances = np.minimum(u, 1 - u), np.minimum(v, 1 - v)
        allowance = np.minimum(*distances) * (1 - np.maximum(*distances))
        margins = multiplier * np.sqrt(variances) + allowance * self.twists[points.cell_indices]
        return np.minimum(values, centres - margins), np.maximum(values, centres + margins)

    def _compute_variances(self, points: GridPoints) -> FloatArray:
        weights, cells, z = points.compute_corner_weights(), points.cell_indices, points.z
        variances: FloatArray = np.einsum("ij,ij->i", z @ self.covariate_covariance, z)
        for corner, knots in enumerate(self.grid.corners.T):
            products = np.einsum("ij,ij->i", self.cell_covariances[cells, corner], weights)
            products += 2 * np.einsum("ij,ij->i", self.cross_covariances[knots[cells]], z)
            variances += weights[:, corner] * products
        return variances


@dataclass(frozen=True, eq=False)
class SurfacePredictor(DesignPredictor):
    """The coded columns of `encoder` are the covariates, without an intercept."""

    estimates: Estimates
    response: ResponseModel
    sources: tuple[Expression, ...]
    grid: KnotGrid
    knot_values: FloatArray  # By parameter of `grid`, with the covariates at `means`.
    means: FloatArray
    whitening: FloatArray  # From centred covariates to those of `limits`.
    limits: SurfaceLimits | None

    def list_sources(self, interval: str | None = None, **options: Any) -> list[Expression | str]:
        return [*self.encoder.sources, *self.sources, *self.response.list_sources(interval)]

    def locate_rows(self, rows: PredictionDesign) -> tuple[GridPoints, FloatArray]:
        """Return the grid points of `rows`, and their centred covariates."""
        first, second = map(rows.sample.evaluate_numeric, self.sources)
        centred = rows.matrix.tall.dot(rows.matrix.small) - self.means
        return self.grid.locate_points(first, second, centred @ self.whitening), centred

    def predict(
        self, new: Any, *, interval: str | None = None, alpha: float = 0.05, scale: str = "response"
    ) -> Predictions:
        rows = self.encoder.encode_rows(new, self.list_sources(interval))
        points, centred = self.locate_rows(rows)
        values = interpolate_knots(self.grid, points, self.knot_values)
        values += centred @ self.estimates.values

        def compute_spread(multiplier: float) -> tuple[FloatArray, FloatArray]:
            assert self.limits is not None
            low, high = self.limits.compute_limits(points, values, multiplier)
            return (low + high) / 2 - values, (high - low) / (2 * multiplier)

        return self.response.build_predictions(
            rows.sample, values, compute_spread, interval, alpha, scale
        )
