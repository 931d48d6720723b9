"""One fitted surface, with or without the order constraints."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray
from steadfit.design.matrix import Design
from steadfit.design.sample import Sample
from steadfit.inference.wald import Estimates
from steadfit.models.shape.estimation import compute_fit_statistics
from steadfit.models.shape.inputs import ShapeInputs
from steadfit.models.wps.problem import SurfaceProblem
from steadfit.prediction.surface import SurfaceLimits, SurfacePredictor
from steadfit.solvers.surface.grid import GridPoints


@dataclass(frozen=True, eq=False, repr=False)
class SplineSurface:
    """A fitted surface and its covariates, as `WarpedPlaneFit.unconstrained` returns.

    Attributes
    ----------
    edf : float
        The effective degrees of freedom.
    """

    problem: SurfaceProblem
    inputs: ShapeInputs  # Its design has the intercept, and determines which rows are estimable.
    design: Design  # The covariates alone.
    parameters: FloatArray  # On the solver's scale.
    edf: float

    def __repr__(self) -> str:
        return f"<Spline surface: {self.problem.term.text}, edf {self.edf:.4g}>"

    def _add_offset(self, sample: Sample, points: GridPoints) -> FloatArray:
        values = self.problem.predict_values(points, self.parameters)
        offset = self.inputs.options.compute_offset(sample)
        return values if offset is None else values + offset

    @cached_property
    def fitted(self) -> FloatArray:
        """The fitted means as an array."""
        eta = self._add_offset(self.design.sample, self.problem.points)
        return self.inputs.options.link.compute_mean(eta)

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted value of each usable row."""
        return self.design.sample.to_series(self.fitted, "fitted")

    @property
    def knot_values(self) -> FloatArray:
        """The surface at each pair of knots, where every covariate column is zero."""
        return self.problem.compute_knot_values(self.parameters)

    @property
    def params(self) -> pd.Series:
        """The coefficients of the covariate columns that are not aliased."""
        return pd.Series(self.problem.compute_coefficients(self.parameters), self.design.kept_names)

    @cached_property
    def sse(self) -> float:
        """The weighted sum of squared residuals, or in another family the deviance."""
        eta = self._add_offset(self.design.sample, self.problem.points)
        return compute_fit_statistics(self.inputs.build_problem(), eta)[0]

    @property
    def gcv(self) -> float:
        """The generalised cross-validation score, sse / (1 - edf / n)²."""
        residual_df_fraction = 1 - self.edf / self.problem.nobs
        return self.sse / residual_df_fraction**2 if residual_df_fraction > 1e-9 else math.nan

    def build_predictor(
        self, estimates: Estimates, limits: SurfaceLimits | None
    ) -> SurfacePredictor:
        """Return the row-free predictor, whose covariates have the coefficients `estimates`."""
        problem, design = self.problem, self.design
        knot_parameters = self.parameters[: problem.grid.knot_count]
        return SurfacePredictor(
            replace(
                self.inputs.design.encoder,
                coding=design.matrix.small,
                names=tuple(design.kept_names),
            ),
            estimates,
            self.inputs.options.build_response_model(estimates.scale, estimates.df),
            tuple(problem.term.predictors),
            problem.grid,
            problem.response.centre + problem.response.scale * knot_parameters,
            problem.means,
            problem.whitening,
            limits,
        )

    def predict(self, new: Any = None) -> pd.Series:
        """Predict the response.

        Outside the knot range, the surface takes its value at the nearest boundary.

        Parameters
        ----------
        new : DataFrame or mapping, optional
            Rows to predict. The default is the fitted rows.

        Returns
        -------
        Series
            One prediction per row; NaN where a value is missing or the row is not estimable.

        Raises
        ------
        SteadfitError
            If a required column is absent from `new` or invalid.
        """
        if new is None:
            return self.fittedvalues.rename("fit")
        coefficients = self.problem.compute_coefficients(self.parameters)
        no_covariance = np.zeros((len(coefficients), 0))
        return self.build_predictor(Estimates(coefficients, no_covariance), None).predict(new)

    def locate_at_covariate_means(self, first: FloatArray, second: FloatArray) -> GridPoints:
        """Return the grid points at (`first`, `second`), with the covariates at their means."""
        grid = self.problem.grid
        return grid.locate_points(first, second, np.zeros((len(first), grid.covariate_count)))
