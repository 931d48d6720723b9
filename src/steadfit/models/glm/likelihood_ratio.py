"""Likelihood-ratio tests of GLM terms, by refitting under constraints."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy import linalg

from steadfit.arrays import FloatArray
from steadfit.design.dense_limit import check_dense_shape
from steadfit.design.effect import Effect
from steadfit.design.matrix import Design
from steadfit.inference.hypotheses import build_hypothesis
from steadfit.inference.submodels import build_submodel, find_comparison
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.glm.solve import GLMSolution, GLMSolver
from steadfit.solvers.linalg.columns import DesignColumns, combine_columns

_TOLERANCE = 1e-8  # The deviance is flat at its minimum, so this leaves it exact to rounding.


def compute_deviance_reductions(
    design: Design, problem: GLMProblem, solution: GLMSolution, solve: GLMSolver, test_type: int
) -> Iterator[tuple[str, int, float]]:
    """Yield each term's name, degrees of freedom and reduction in the objective of `solve`."""

    def compute_objective(x: DesignColumns) -> float:
        return solve(problem.replace_design(x), None, _TOLERANCE).objective

    @cache
    def fit_submodel(effects: tuple[Effect, ...]) -> tuple[int, float]:
        if effects == design.layout.effects:
            return design.rank, solution.objective
        x = build_submodel(design, effects)[0]
        return x.width, compute_objective(x)

    for effect in design.layout.terms:
        if comparison := find_comparison(design.layout.effects, effect, test_type):
            (reduced_rank, reduced), (full_rank, full) = map(fit_submodel, comparison)
            rank = full_rank - reduced_rank
            yield effect.name, rank, reduced - full if rank else 0.0
        elif len(rows := build_hypothesis(design, effect, test_type)):
            x = combine_columns(problem.x, _compute_null_basis(rows, design))
            yield effect.name, len(rows), compute_objective(x) - solution.objective
        else:
            yield effect.name, 0, 0.0


def _compute_null_basis(rows: FloatArray, design: Design) -> FloatArray:
    """Return a basis of the null space of `rows`, by elimination, which keeps zeros exact."""
    lengths = design.factor.column_norms[~design.aliased]
    check_dense_shape(design.rank, design.rank)
    basis = np.eye(design.rank)
    scaled = rows / lengths
    scaled /= np.linalg.norm(scaled, axis=1, keepdims=True)
    order = linalg.qr(scaled, mode="r", pivoting=True)[1]
    pivots, free = order[: len(rows)], np.sort(order[len(rows) :])
    basis[pivots] = -np.linalg.solve(scaled[:, pivots], scaled)
    basis[np.abs(basis) < 1e-12] = 0.0
    return np.asarray(basis[:, free] / lengths[:, None] * lengths[free])
