"""Confidence limits of a surface that allow for smoothing bias.

A penalty that minimises the error on average leaves a bias of several standard errors along a
crease. The limits therefore come from an undersmoothed, unconstrained spline, whose bias is small
beside its standard error, and are extended to include the fit.
"""

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.models.wps.problem import SurfaceProblem
from steadfit.prediction.surface import SurfaceLimits

# Both values were calibrated on the surfaces of simulations/wps.py, with other seeds. The first
# divides the fit's penalty. The second bounds the result, per row and knot, because a crease can be
# too faint for the fit to select any curvature.
_UNDERSMOOTHING_FACTOR = 50.0
_MAX_RELATIVE_PENALTY = 0.1
_DIFFERENCE_STEP = 0.01  # Relative to the penalty.


def build_surface_limits(
    problem: SurfaceProblem, parameters: FloatArray, pen: float, dispersion: float
) -> SurfaceLimits:
    """`parameters` and `pen` are those of the constrained fit, on the solver's scale."""
    grid, equations, unit = problem.grid, problem.equations, problem.response.scale
    pen = min(pen / _UNDERSMOOTHING_FACTOR, _MAX_RELATIVE_PENALTY * problem.nobs / grid.knot_count)
    pen = problem.scale_penalty(pen * problem.mean_weight)
    factor = equations.factorize(pen)
    shifted_inverse = problem.compute_inverse(pen * (1 + _DIFFERENCE_STEP))
    correction, covariance = parameters * np.nan, equations.gram * np.nan
    if factor is not None and shifted_inverse is not None:
        # The sampling covariance Q⁻¹GQ⁻¹ is the derivative of pen Q⁻¹ with respect to pen, which
        # needs only the entries of the inverse on the sparse pattern.
        difference = (1 + _DIFFERENCE_STEP) * shifted_inverse - equations.compute_inverse(factor)
        covariance = difference / _DIFFERENCE_STEP * dispersion / problem.mean_weight
        correction = unit * (equations.solve(pen, factor) - parameters)
    twists = unit * np.abs(parameters[grid.corners] @ [1.0, -1.0, -1.0, 1.0])
    return SurfaceLimits(grid, correction, *grid.split_gram(covariance), twists)
