"""For each smooth term, the test that it is flat and the test of its shape."""

import math

import numpy as np

from steadfit.inference.shape_tests import (
    UNDEFINED_TEST,
    ShapeTest,
    compute_cone_test,
    compute_constraint_test,
)
from steadfit.models.cgam.terms import SplineTerm
from steadfit.models.shape.fit import ShapeFit
from steadfit.solvers.linalg import columns
from steadfit.solvers.linalg.qr import solve_upper
from steadfit.solvers.penalized.additive import AdditiveBasis, DenseEquations
from steadfit.solvers.penalized.cone import factor_positive_definite
from steadfit.solvers.penalized.irls import PenalizedFit, compute_working_values, fit_penalized
from steadfit.solvers.penalized.splines import build_spline_matrix
from steadfit.solvers.status import Status

# Keeps the information positive definite where the other terms absorb part of the tested one.
_RELATIVE_RIDGE = 1e-8


def compute_flatness_test(
    fit: ShapeFit, basis: AdditiveBasis, term: SplineTerm, index: int
) -> ShapeTest:
    """Return the score test of the term `index`, from the fit without it.

    The alternative is a coarse, unpenalised spline of the term's shape, so the null distribution
    does not depend on a penalty that was selected for this term.
    """
    is_kept = np.ones(basis.membership.shape[1], dtype=bool)
    is_kept[basis.slices[index]] = False
    reduced = AdditiveBasis.from_blocks(
        columns.combine_columns(basis.x, np.eye(len(is_kept))[:, is_kept]),
        basis.whitening,
        basis.blocks[:index] + basis.blocks[index + 1 :],
    )
    penalties = np.delete(fit.optimum.penalties, index)
    null = fit_penalized(fit.likelihood, reduced, fit.nobs, penalties=penalties)
    if isinstance(null, Status) or not fit.scale > 0:
        return UNDEFINED_TEST
    response, weights = compute_working_values(fit.likelihood, null.eta)
    equations = reduced.build_equations(response, weights, fit.nobs)
    if (factor := factor_positive_definite(reduced.build_matrix(equations, penalties))) is None:
        return UNDEFINED_TEST
    predictors = term.evaluate_predictors(fit.sample)
    spline = term.spline.coarsen(predictors)
    matrix = build_spline_matrix(np.zeros((len(weights), 0)), [spline], [predictors])
    # The first coefficient is fixed at zero, because the intercept absorbs a constant.
    cross_products = np.column_stack(
        [
            columns.transpose_dot(reduced.x, weights * matrix.dot(unit))
            for unit in np.eye(spline.width)[1:]
        ]
    )
    whitened = solve_upper(factor, cross_products, transposed=True)
    score = matrix.transpose_dot(weights * (response - equations.centre))[1:]
    score -= solve_upper(factor, equations.moments, transposed=True) @ whitened
    gram = matrix.compute_gram(weights)[1:, 1:]
    information = gram - whitened.T @ whitened
    information += _RELATIVE_RIDGE * gram.diagonal().mean() * np.eye(len(gram))
    return compute_cone_test(
        score / math.sqrt(fit.scale),
        information,
        spline.build_constraints()[:, 1:],
        fit.estimates.df,
    )


def compute_shape_test(
    basis: AdditiveBasis,
    optimum: PenalizedFit[DenseEquations],
    term: SplineTerm,
    index: int,
    scale: float | None,
) -> ShapeTest:
    """Compare the fit with the one that releases the constraints of the term `index`.

    `scale` is the dispersion, or None to estimate it from the fit without those constraints.
    """
    equations, penalties, solution = optimum.equations, optimum.penalties, optimum.solution
    is_own = basis.constraint_terms == index
    if not is_own.any():
        return UNDEFINED_TEST
    if not solution.face[is_own].any():
        return ShapeTest(0.0, 1.0, 1.0)
    released = basis.release_constraints(index)
    if isinstance(free := released.solve(equations, penalties, None), Status):
        return UNDEFINED_TEST
    free_edf = released.compute_edf(equations, penalties, free.face)
    free_sse, df = equations.compute_sse(free.parameters), equations.nobs - free_edf
    coefficients = basis.compute_term_coefficients(solution.parameters)[index]
    roughness = np.sum((term.spline.build_contrasts() @ coefficients) ** 2)
    return compute_constraint_test(
        equations.compute_sse(solution.parameters) - free_sse,
        free_edf - basis.compute_edf(equations, penalties, solution.face),
        roughness * equations.gram[0, 0] / basis.blocks[index].width,
        scale or (free_sse / df if df > 0 else math.nan),
        df if scale is None else math.inf,
    )
