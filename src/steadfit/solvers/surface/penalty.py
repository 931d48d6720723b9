"""Selection of the penalty parameter, from fits without the order constraints."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.surface.equations import NormalEquations
from steadfit.solvers.surface.grid import KnotGrid

# For weights that average 1.
_CANDIDATE_PENALTIES = np.logspace(-4, 6, 101)
_MIN_PENALTY = 1e-6
_COARSE_STRIDE = 5
# Plain GCV sometimes undersmooths; inflating the degrees of freedom prevents that.
_GCV_INFLATION = 1.2
_MIN_RELATIVE_SSE = 1e-12


def compute_max_penalty(equations: NormalEquations, nobs: float) -> float:
    """Return the penalty above which the rounding error of `pen` S dominates X'WX."""
    contrasts = equations.grid.penalty_stencils[1]
    return 1e9 * nobs / float(np.sum(contrasts**2)) if len(contrasts) else math.inf


def clip_penalty(equations: NormalEquations, nobs: float, pen: float) -> float:
    """Clip `pen` to the numerically stable range, outside which the fit no longer changes.

    A tiny penalty replaces zero, so that knots with no adjacent data are determined.
    """
    return min(max(pen, _MIN_PENALTY, nobs * _MIN_PENALTY**2), compute_max_penalty(equations, nobs))


def compute_roughness(grid: KnotGrid, parameters: FloatArray) -> float:
    """Return b'Sb at b = `parameters`."""
    triples, contrasts = grid.penalty_stencils
    return float(np.sum(np.sum(parameters[triples] * contrasts, axis=1) ** 2))


def compute_reml_score(
    equations: NormalEquations, nobs: float, pen: float, variance: float | None = None
) -> float:
    """Return -2 log restricted likelihood, up to a constant. `variance` is None if unknown."""
    grid, factorization = equations.grid, equations.factorize(pen)
    if factorization is None:
        return math.inf
    penalised_sse = equations.total_ss - float(
        equations.moments @ factorization.solve(equations.moments)
    )
    misfit = (
        (nobs - 4 - grid.covariate_count)
        * math.log(max(penalised_sse, _MIN_RELATIVE_SSE * equations.total_ss))
        if variance is None
        else penalised_sse / variance
    )
    return misfit + factorization.compute_log_determinant() - (grid.knot_count - 4) * math.log(pen)


def compute_gcv_score(equations: NormalEquations, nobs: float, pen: float) -> float:
    """Return the generalised cross-validation score."""
    factorization = equations.factorize(pen)
    if factorization is None:
        return math.inf
    parameters = factorization.solve(equations.moments)
    roughness = compute_roughness(equations.grid, parameters)
    sse = float(equations.total_ss - equations.moments @ parameters - pen * roughness)
    residual_df_fraction = (
        1 - _GCV_INFLATION * float(equations.gram @ equations.compute_inverse(factorization)) / nobs
    )
    return (
        max(sse, _MIN_RELATIVE_SSE * equations.total_ss) / residual_df_fraction**2
        if residual_df_fraction > 0
        else math.inf
    )


PenaltyCriterion = Callable[[NormalEquations, float, float], float]
PENALTY_CRITERIA: dict[str, PenaltyCriterion] = {
    "auto": compute_reml_score,
    "gcv": compute_gcv_score,
}


def select_penalty(equations: NormalEquations, nobs: float, criterion: PenaltyCriterion) -> float:
    """Return the candidate penalty that minimises `criterion`. Ties go to the largest."""
    max_penalty = compute_max_penalty(equations, nobs)
    candidates = _CANDIDATE_PENALTIES * min(1.0, max_penalty / _CANDIDATE_PENALTIES[-1])
    if equations.total_ss == 0 or equations.grid.knot_count == 4:
        return float(candidates[-1])

    @cache
    def compute_score(k: int) -> tuple[float, int]:
        is_in_range = 0 <= k < len(candidates)
        return criterion(equations, nobs, float(candidates[k])) if is_in_range else math.inf, -k

    # Both criteria are smooth in log(pen), so refine only around the local minima of a coarse scan.
    stride = _COARSE_STRIDE
    coarse_indices = range(0, len(candidates), stride)
    local_minima = [
        k
        for k in coarse_indices
        if compute_score(k)[0] <= min(compute_score(k - stride)[0], compute_score(k + stride)[0])
    ]
    fine_indices = [
        k for minimum in local_minima for k in range(minimum - stride + 1, minimum + stride)
    ]
    return float(
        candidates[min((k for k in fine_indices if 0 <= k < len(candidates)), key=compute_score)]
    )
