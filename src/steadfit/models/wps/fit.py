"""The result of `wps`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.declarations.models.wps import DECLARATION, GLM_STATISTICS
from steadfit.design.expressions import Expression
from steadfit.design.matrix import MAX_DENSE_ELEMENT_COUNT
from steadfit.design.surface_term import SurfaceTerm
from steadfit.errors import SteadfitError
from steadfit.inference.shape_tests import ShapeTest
from steadfit.models.shape.estimation import (
    build_fit_fields,
    describe_contradiction,
    find_optimum,
    get_shape_test_scale,
)
from steadfit.models.shape.fit import ShapeFit
from steadfit.models.shape.inputs import ShapeInputs
from steadfit.models.wps.basis import SurfaceBasis
from steadfit.models.wps.direction_test import compute_direction_test
from steadfit.models.wps.limits import build_surface_limits
from steadfit.models.wps.problem import SurfaceProblem, build_surface_problem
from steadfit.models.wps.spline import SplineSurface
from steadfit.prediction.surface import SurfaceLimits, SurfacePredictor
from steadfit.solvers.glm.solve import solve_glm
from steadfit.solvers.penalized.irls import is_least_squares
from steadfit.solvers.surface.equations import NormalEquations
from steadfit.solvers.surface.grid import GridPoints
from steadfit.solvers.surface.penalty import PENALTY_CRITERIA, clip_penalty, select_penalty


@dataclass(frozen=True, eq=False)
class WPSOptions:
    """The options and knots of `wps`, which a refit reuses."""

    term: SurfaceTerm
    knots: tuple[FloatArray, FloatArray]
    pen: float | str
    penalty: str
    cpar: float

    def compute_residual_df(self, covariate_count: int, nobs: int, edf: float) -> float:
        return nobs - (covariate_count + 1) - self.cpar * edf

    def resolve_solver_penalty(
        self, equations: NormalEquations, nobs: int, mean_weight: float
    ) -> float:
        """Return the scaled and clipped penalty of a least-squares fit to `equations`."""
        if isinstance(self.pen, str):
            pen = select_penalty(equations, nobs, PENALTY_CRITERIA[self.pen])
            return clip_penalty(equations, nobs, pen)
        return clip_penalty(equations, nobs, self.pen / mean_weight)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WarpedPlaneFit(ShapeFit):
    """The result of `wps`. `params` and the tests are those of the covariates."""

    declaration = DECLARATION

    basis: SurfaceBasis
    options: WPSOptions
    spline: SplineSurface
    direction_statistics: ShapeTest

    @property
    def statistics(self) -> Mapping[str, str]:
        return DECLARATION.statistics if self.is_least_squares else GLM_STATISTICS

    @property
    def problem(self) -> SurfaceProblem:
        return self.spline.problem

    @property
    def shape_predictors(self) -> list[Expression]:
        return self.options.term.predictors

    @property
    def has_fixed_penalties(self) -> bool:
        return not isinstance(self.options.pen, str)

    @property
    def pen(self) -> float:
        """The penalty weight, specified or selected."""
        return float(self.optimum.penalties[0])

    @property
    def solver_pen(self) -> float:
        return self.problem.scale_penalty(self.pen)

    @property
    def knots(self) -> tuple[FloatArray, FloatArray]:
        """The ascending knots of each predictor."""
        return self.options.knots[0].copy(), self.options.knots[1].copy()

    @property
    def knot_values(self) -> FloatArray:
        """The surface at each pair of knots, where every covariate column is zero."""
        return self.spline.knot_values

    @property
    def directions(self) -> dict[str, str]:
        """For each predictor, "up" or "down"."""
        axes = self.options.term.axes
        return {axis.predictor.text: "up" if axis.sign > 0 else "down" for axis in axes}

    @property
    def penalty(self) -> str:
        """The penalty type: "slopes" or "differences"."""
        return self.options.penalty

    @property
    def cpar(self) -> float:
        """The multiplier of `edf` in `df_resid`."""
        return self.options.cpar

    @property
    def sse(self) -> float:
        """The weighted sum of squared residuals, or in another family the deviance."""
        return self.deviance

    @cached_property
    def sse_linear(self) -> float:
        """`sse` of the regression on an intercept and the covariates."""
        if self.is_least_squares:
            return self.problem.equations.total_ss * self.problem.variance_factor
        return solve_glm(self.likelihood.replace_design(self.inputs.design.x)).deviance

    @property
    def gcv(self) -> float:
        """The generalised cross-validation score, sse / (1 - edf / n)²."""
        return self.spline.gcv

    @property
    def sigma(self) -> float:
        """The residual standard deviation."""
        return math.sqrt(self.scale)

    @cached_property
    def unconstrained(self) -> SplineSurface:
        """The same spline and penalty without the order constraints.

        It has `fittedvalues`, `knot_values`, `params`, `sse`, `edf`, `gcv` and `predict`.
        """
        basis = replace(self.basis, is_constrained=False)
        options = replace(self.inputs.options, estimates_theta=False)
        optimum = find_optimum(options, self.likelihood, basis, self.nobs, self.optimum.penalties)
        edf = basis.compute_edf(optimum.equations, optimum.penalties, None)
        parameters = optimum.solution.parameters
        return SplineSurface(optimum.equations, self.inputs, self.design, parameters, edf)

    def direction_test(self) -> pd.Series:
        """Test the stated directions against the unconstrained fit.

        Returns
        -------
        Series
            `chisq`, `df` and `p`. A small `p` means that the data contradict a direction.
        """
        return pd.Series(self.direction_statistics._asdict())

    @cached_property
    def limits(self) -> SurfaceLimits:
        """The undersmoothed spline from which the limits of `predict` come."""
        parameters = self.spline.parameters
        return build_surface_limits(self.problem, parameters, self.solver_pen, self.scale)

    def compute_standard_error(self, point: GridPoints) -> float:
        """Return the posterior standard error of the unconstrained spline at one `point`."""
        basis = replace(self.basis, template=replace(self.problem, points=point))
        variances = basis.compute_variances(self.problem, self.optimum.penalties)
        return math.nan if variances is None else math.sqrt(variances[0] * self.scale)

    def build_predictor(self, needs_limits: bool = True) -> SurfacePredictor:
        return self.spline.build_predictor(self.estimates, self.limits if needs_limits else None)

    def compute_residual_df(self, nobs: int, edf: float) -> float:
        return self.options.compute_residual_df(self.design.rank, nobs, edf)

    def refit_with_penalties(self, rows: IntArray, penalties: FloatArray) -> "WarpedPlaneFit":
        options = replace(self.options, pen=float(penalties[0]))
        return fit_surface(self.inputs.select_rows(rows), options)

    def refit(self, rows: IntArray) -> "WarpedPlaneFit":
        """Fit a subset of the rows with the same knots and options.

        Parameters
        ----------
        rows : ndarray of int
            Indices among the usable rows. A repeated index counts repeatedly.

        Returns
        -------
        WarpedPlaneFit
            The fit to those rows.

        Raises
        ------
        SteadfitError
            If `rows` do not identify the surface, or the solver fails.
        """
        return fit_surface(self.inputs.select_rows(rows), self.options)

    def predictor_matrix(self) -> pd.DataFrame:
        """Return the values of the two surface predictors.

        Returns
        -------
        DataFrame
            One row per usable row, and one column per predictor.
        """
        values = {
            predictor.text: self.sample.evaluate_numeric(predictor)
            for predictor in self.options.term.predictors
        }
        return pd.DataFrame(values, self.sample.labels)

    def basis_matrix(self) -> pd.DataFrame:
        """Return the bilinear spline basis.

        Returns
        -------
        DataFrame
            One row per usable row, and one column per pair of knots. Its product with
            ``knot_values.ravel()`` is the fitted surface.

        Raises
        ------
        SteadfitError
            If the matrix would exceed the size limit for dense arrays.
        """
        grid, points, row_count = self.problem.grid, self.problem.points, self.sample.size
        if row_count * grid.knot_count > MAX_DENSE_ELEMENT_COUNT:
            raise SteadfitError(
                f"The basis has {row_count:,} rows by {grid.knot_count:,} columns, and the limit "
                f"is {MAX_DENSE_ELEMENT_COUNT:,} entries. Use predict, which does not build the "
                "matrix."
            )
        basis, columns = (
            np.zeros((row_count, grid.knot_count)),
            np.argsort(grid.parameter_indices.ravel()),
        )
        np.put_along_axis(
            basis, columns[grid.corners[points.cell_indices]], points.compute_corner_weights(), 1
        )
        return pd.DataFrame(basis, self.sample.labels, self._build_knot_index(), copy=False)

    def _build_knot_index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_product(self.knots, names=list(self.directions))

    def compute_row_columns(self) -> dict[str, FloatArray]:
        return super().compute_row_columns() | {"unconstrained": self.unconstrained.fitted}

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the result tables.

        Returns
        -------
        dict of str to DataFrame
            The common tables, and `surface`, which has one row per pair of knots.
        """
        first, second = np.meshgrid(*self.knots, indexing="ij")
        columns = {
            "first_knot": first,
            "second_knot": second,
            "value": self.knot_values,
            "unconstrained": self.unconstrained.knot_values,
        }
        surface = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
        return super().tables() | {"surface": surface.set_index(["first_knot", "second_knot"])}

    def build_export_dict(self) -> dict[str, Any]:
        names = ("penalty", "cpar", "directions", "knots", "knot_values")
        unconstrained = {
            name: getattr(self.unconstrained, name) for name in ("sse", "edf", "gcv", "knot_values")
        }
        attributes = {name: getattr(self, name) for name in names}
        return (
            super().build_export_dict()
            | attributes
            | {
                "unconstrained": unconstrained,
                "direction_test": self.direction_statistics._asdict(),
            }
        )


def fit_surface(inputs: ShapeInputs, options: WPSOptions) -> WarpedPlaneFit:
    """Fit the monotone surface, with the penalty that `options` specifies or selects."""
    design, likelihood = inputs.design.absorb_strata(None), inputs.build_problem()
    template = build_surface_problem(
        design, likelihood, options.term, options.knots, options.penalty == "slopes"
    )
    pen = options.pen
    criterion, penalties = (pen, None) if isinstance(pen, str) else ("auto", np.array([pen]))
    basis = SurfaceBasis(template, criterion, is_least_squares(likelihood))
    optimum = find_optimum(inputs.options, likelihood, basis, design.sample.nobs, penalties)
    compute_df = partial(options.compute_residual_df, design.rank)
    fields = build_fit_fields(inputs, likelihood, basis, optimum, compute_df)
    test = compute_direction_test(optimum, get_shape_test_scale(inputs.options, fields["notes"]))
    fields["notes"] += describe_contradiction(
        f"that the surface is {options.term.shape}",
        test,
        "Check the directions, and compare the unconstrained surface.",
    )
    parameters = optimum.solution.parameters
    spline = SplineSurface(optimum.equations, fields["inputs"], design, parameters, fields["edf"])
    return WarpedPlaneFit(
        design=design, options=options, spline=spline, direction_statistics=test, **fields
    )
