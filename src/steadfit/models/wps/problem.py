"""The standardised surface problem, and the conversion of its results to the original units."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from steadfit.arrays import BoolArray, FloatArray
from steadfit.design.matrix import Design
from steadfit.design.surface_term import SurfaceTerm
from steadfit.errors import SteadfitError, format_list
from steadfit.solvers.glm.links import PowerLink
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.linalg.block_matrix import BlockMatrix
from steadfit.solvers.linalg.qr import RFactor, compute_r_factor
from steadfit.solvers.penalized.irls import (
    compute_working_values,
    find_initial_level,
    is_least_squares,
)
from steadfit.solvers.surface.equations import (
    NormalEquations,
    build_normal_equations,
    evaluate_surface,
)
from steadfit.solvers.surface.grid import GridPoints, KnotGrid
from steadfit.solvers.surface.monotone import FaceSolution
from steadfit.solvers.surface.penalty import clip_penalty

# Residuals below this fraction of the response are rounding error.
_RELATIVE_ROUNDING_ERROR = 1e-14
_SOLVER_TOLERANCE = 1e-10  # Maximum solver error in a standardised fit.


@dataclass(frozen=True, eq=False)
class StandardisedResponse:
    """Standardised residuals: y = (observed - centre) / scale - z @ linear_coefficients."""

    y: FloatArray
    centre: float
    scale: float
    linear_coefficients: FloatArray
    rounding_error: float  # Smaller residuals of `y` are numerically zero.


def standardise_response(
    observed: FloatArray, z: FloatArray, weights: FloatArray
) -> StandardisedResponse:
    """Regress `observed` on `z`, and scale the residuals to weighted mean 0 and variance 1."""
    total_weight, reference_value = float(weights.sum()), observed[weights.argmax()]
    centre = float(reference_value + weights @ (observed - reference_value) / total_weight)
    y, linear_coefficients = observed - centre, np.zeros(z.shape[1])
    if len(linear_coefficients):
        means = weights @ z / total_weight
        gram = BlockMatrix.from_array(z).compute_gram(weights) - total_weight * np.outer(
            means, means
        )
        inverse = np.linalg.pinv(gram, rtol=1e-12, hermitian=True)
        for _ in range(2):  # The second pass is iterative refinement.
            linear_coefficients += (correction := inverse @ ((weights * y) @ z))
            centre -= float(means @ correction)
            y -= z @ correction - means @ correction
    scale = math.sqrt((weights * y) @ y / total_weight)
    rounding_error = _RELATIVE_ROUNDING_ERROR * math.sqrt(
        (weights * observed) @ observed / total_weight
    )
    if scale <= rounding_error:
        y[weights > 0], scale = 0.0, rounding_error or 1.0
    return StandardisedResponse(
        y / scale,
        centre,
        scale,
        linear_coefficients / scale,
        max(rounding_error / scale, _SOLVER_TOLERANCE),
    )


@dataclass(frozen=True, eq=False)
class SurfaceProblem:
    """The solver's input. Covariates x are whitened to z = (x - means) @ whitening."""

    term: SurfaceTerm
    grid: KnotGrid
    points: GridPoints
    response: StandardisedResponse
    weights: FloatArray  # Precision times frequency, divided by `mean_weight`.
    nobs: int
    mean_weight: float
    means: FloatArray
    whitening: FloatArray

    @cached_property
    def equations(self) -> NormalEquations:
        return build_normal_equations(self.grid, self.points, self.response.y, self.weights)

    @property
    def variance_factor(self) -> float:
        """The factor that converts a weighted sum of squares of `y` to the response's units."""
        return self.mean_weight * self.response.scale**2

    def scale_penalty(self, pen: float) -> float:
        """Return the penalty that the solver uses for `pen`: scaled to `weights`, and clipped."""
        return clip_penalty(self.equations, self.nobs, float(pen) / self.mean_weight)

    def compute_inverse(self, solver_pen: float) -> FloatArray | None:
        """Return Q⁻¹ on the pattern of the Gram matrix, or None if Q is singular."""
        factor = self.equations.factorize(solver_pen)
        return None if factor is None else self.equations.compute_inverse(factor)

    def whiten_on_core(self, x: FloatArray, is_core: BoolArray) -> "SurfaceProblem":
        """Whiten `x` on the rows `is_core` alone, so that high-leverage rows have no effect.

        The response then no longer matches z, and must be standardised again.
        """
        weights = self.weights * is_core
        x = x - (means := weights @ x / weights.sum())
        if (r_factor := compute_r_factor(x, weights)).aliased.any():
            return self
        whitening = r_factor.invert() * math.sqrt(weights.sum())
        return replace(
            self, points=replace(self.points, z=x @ whitening), means=means, whitening=whitening
        )

    def compute_residuals(self, parameters: FloatArray) -> FloatArray:
        """Return the residuals of the standardised response."""
        return self.response.y - evaluate_surface(self.grid, self.points, parameters)

    def predict_values(self, points: GridPoints, parameters: FloatArray) -> FloatArray:
        """Return the linear predictor at `points`, in the original units, without the offset."""
        full_parameters = parameters.copy()
        full_parameters[self.grid.knot_count :] += self.response.linear_coefficients
        return self.response.centre + self.response.scale * evaluate_surface(
            self.grid, points, full_parameters
        )

    def compute_coefficients(self, parameters: FloatArray) -> FloatArray:
        """Return the coefficients of the covariate columns, in the original units."""
        return (
            self.response.scale
            * self.whitening
            @ (parameters[self.grid.knot_count :] + self.response.linear_coefficients)
        )

    def compute_covariance_root(self, face: FaceSolution) -> FloatArray:
        """Return a square root of the coefficient covariance for unit residual variance."""
        inverse = np.linalg.inv(face.factor.extract_trailing_block(self.grid.covariate_count))
        return self.whitening @ inverse.T / math.sqrt(self.mean_weight)

    def compute_knot_values(self, parameters: FloatArray) -> FloatArray:
        """Return the surface at the knots, with every covariate column at zero."""
        intercept = self.response.centre - float(self.means @ self.compute_coefficients(parameters))
        return intercept + self.response.scale * parameters[self.grid.parameter_indices]


def build_surface_problem(
    design: Design,
    likelihood: GLMProblem,
    term: SurfaceTerm,
    knots: tuple[FloatArray, FloatArray],
    penalises_slopes: bool,
) -> SurfaceProblem:
    """Build the standardised problem. `design` holds the covariates, without an intercept."""
    sample, nobs, covariate_count = design.sample, design.sample.nobs, design.rank
    mean_weight = float(likelihood.weights.sum()) / nobs
    weights = likelihood.weights / mean_weight
    first, second = map(sample.evaluate_numeric, term.predictors)
    means = weights @ design.x / nobs
    x = design.x - means
    r_factor = _factorize_unpenalised_columns(x, first, second, weights)
    _validate_identifiability(r_factor, design, term)
    whitening = r_factor.invert()[1 : covariate_count + 1, 1 : covariate_count + 1] * math.sqrt(
        nobs
    )
    z = x @ whitening
    if is_least_squares(likelihood):
        response = standardise_response(
            compute_working_values(likelihood, likelihood.y)[0], z, weights
        )
    else:
        # Each iteration replaces y. Only under a power link does the predictor have units.
        level = find_initial_level(likelihood)
        unit = abs(level) if level and isinstance(likelihood.link, PowerLink) else 1.0
        response = StandardisedResponse(
            np.zeros(len(z)), level, unit, np.zeros(covariate_count), _SOLVER_TOLERANCE
        )
    grid = KnotGrid(
        knots, (term.axes[0].sign, term.axes[1].sign), covariate_count, penalises_slopes
    )
    return SurfaceProblem(
        term=term,
        grid=grid,
        points=grid.locate_points(first, second, z),
        response=response,
        weights=weights,
        nobs=nobs,
        mean_weight=mean_weight,
        means=means,
        whitening=whitening,
    )


def _factorize_unpenalised_columns(
    x: FloatArray, first: FloatArray, second: FloatArray, weights: FloatArray
) -> RFactor:
    """Return the R factor of the unpenalised columns: intercept, `x` and the bilinear terms."""
    columns = np.ones((x.shape[1] + 4, len(x)))
    columns[1:-3] = x.T
    for column, values in zip(columns[-3:], (first, second), strict=False):
        column[:] = (values - values.mean()) / (np.ptp(values) or 1.0)
    columns[-1] = columns[-3] * columns[-2]
    return compute_r_factor(BlockMatrix.from_array(columns.T), weights)


def _validate_identifiability(r_factor: RFactor, design: Design, term: SurfaceTerm) -> None:
    covariate_count, (a, b) = design.rank, (predictor.text for predictor in term.predictors)
    if design.sample.size < covariate_count + 4:
        raise SteadfitError(
            f"{term.text} needs at least {covariate_count + 4} distinct rows: 4 for a warped "
            f"plane and 1 for each covariate column. There are {design.sample.size}."
        )
    if not r_factor.aliased.any():
        return
    contributions = np.abs(r_factor.null_space[:, 0]) * np.linalg.norm(r_factor.rows, axis=0)
    is_collinear = contributions[1:-3] > 1e-6 * contributions.max()
    if is_collinear.any():
        names = format_list(np.array(design.kept_names)[is_collinear])
        raise SteadfitError(
            f"The surface in {a} and {b} is collinear with {names}, so their effects cannot be "
            f"separated. The surface already includes {a}, {b} and their product: remove the "
            "covariate."
        )
    if r_factor.aliased[-3:-1].any():
        raise SteadfitError(
            f"{a} and {b} are collinear in the usable rows, and a surface needs two predictors "
            "that vary independently. For a monotone fit on one predictor, use redmon."
        )
    raise SteadfitError(
        f"The product of {a} and {b} is collinear with {a} and {b} in the usable rows, as when "
        "only one of them varies at a time, so the rows do not determine a surface. Add rows in "
        "which both vary, or fit an additive model with lm."
    )
