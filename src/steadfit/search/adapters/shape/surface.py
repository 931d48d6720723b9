"""The impact of outliers on a monotone surface, and its adapter outside least squares."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from steadfit.models.wps import WarpedPlaneFit
from steadfit.search.adapters.capabilities import ImpactRow, SupportsImpactRows
from steadfit.search.adapters.shape.adapter import ShapeAdapter


class SurfaceImpact(SupportsImpactRows[WarpedPlaneFit]):
    fit: WarpedPlaneFit

    def compute_impact_rows(self, clean_fit: WarpedPlaneFit) -> Mapping[str, ImpactRow]:
        """Compare the surfaces where they differ most, with covariates at the clean rows' means."""
        fit, points = self.fit, self.fit.problem.points
        clean_rows = np.searchsorted(fit.sample.positions, clean_fit.sample.positions)
        means = np.average(points.z[clean_rows], axis=0, weights=clean_fit.problem.weights)
        points = replace(points, z=np.tile(means, (fit.sample.size, 1)))
        values = fit.problem.predict_values(points, fit.spline.parameters)
        clean_points = clean_fit.spline.locate_at_covariate_means(
            *fit.predictor_matrix().to_numpy().T
        )
        clean_values = clean_fit.problem.predict_values(clean_points, clean_fit.spline.parameters)
        row = int(np.abs(clean_values - values).argmax())
        standard_error = fit.compute_standard_error(points.select_rows(np.array([row])))
        shift = (clean_values[row] - values[row]) / standard_error if standard_error else math.nan
        return {
            "edf": ImpactRow(fit.edf, clean_fit.edf),
            "surface": ImpactRow(values[row], clean_values[row], shift=shift),
        }


class GeneralizedSurfaceAdapter(ShapeAdapter[WarpedPlaneFit], SurfaceImpact):
    """The search of a surface in a family or link other than the Gaussian identity."""
