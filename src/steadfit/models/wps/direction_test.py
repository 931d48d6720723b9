"""The test of a surface's directions, against the unconstrained fit of its last working problem."""

import math

import numpy as np

from steadfit.inference.shape_tests import UNDEFINED_TEST, ShapeTest, compute_constraint_test
from steadfit.models.wps.problem import SurfaceProblem
from steadfit.solvers.penalized.irls import PenalizedFit
from steadfit.solvers.surface.penalty import compute_roughness


def compute_direction_test(optimum: PenalizedFit[SurfaceProblem], scale: float | None) -> ShapeTest:
    """`scale` is the dispersion, or None to estimate it from the unconstrained fit."""
    problem, solution = optimum.equations, optimum.solution
    grid, equations = problem.grid, problem.equations
    if solution.face.max() + 1 == grid.parameter_count:
        return ShapeTest(0.0, 1.0, 1.0)
    pen = problem.scale_penalty(optimum.penalties[0])
    if (factor := equations.factorize(pen)) is None:
        return UNDEFINED_TEST
    free_sse, sse = (
        equations.total_ss + float((equations.compute_gradient(0.0, b) - equations.moments) @ b)
        for b in (equations.solve(pen, factor), solution.parameters)
    )
    free_edf = equations.compute_surface_edf(pen, np.arange(grid.parameter_count))
    df = problem.nobs - free_edf - grid.covariate_count
    if scale is None:
        variance = free_sse / df if df > 0 else math.nan
    else:
        variance, df = scale / problem.variance_factor, math.inf
    return compute_constraint_test(
        sse - free_sse,
        free_edf - equations.compute_surface_edf(pen, solution.face),
        compute_roughness(grid, solution.parameters) * problem.nobs / grid.knot_count,
        variance,
        df,
    )
