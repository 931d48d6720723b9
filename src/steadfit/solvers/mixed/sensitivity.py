"""Derivatives of the coefficient covariance with respect to the variance parameters."""

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.linalg.symmetric import decompose_symmetric
from steadfit.solvers.mixed.likelihood import evaluate_objective
from steadfit.solvers.mixed.merging import merge_equal_levels
from steadfit.solvers.mixed.problem import MixedProblem
from steadfit.solvers.mixed.solve import MixedSolution

# The parameters are of order one, and both functions that are differenced are exact.
_DIFFERENCE_STEP = 1e-4


def compute_sensitivity(problem: MixedProblem, solution: MixedSolution) -> FloatArray:
    """Return the derivative stack for `SatterthwaiteEstimates`, for a fit of all rows.

    The parameters are the Cholesky factors of each term's covariance, with only as many columns
    as its rank, so a zero variance stays fixed. With σ² profiled out, its remaining variation is
    uncorrelated with them.
    """
    pattern, widths = problem.pattern, problem.pattern.widths
    values, vectors = decompose_symmetric(solution.warm_start.shape, widths)
    factor, free_indices = np.zeros_like(vectors), []
    for t, (width, rank) in enumerate(zip(widths, solution.ranks, strict=True)):
        factor[t, range(rank), range(rank)] = np.sqrt(values[t, :rank])
        free_indices += [(t, i, j) for j in range(rank) for i in range(j, width)]
    basis = solution.warm_start.basis @ vectors
    equations = problem.build_equations(None, solution.warm_start.center)
    pattern, equations = merge_equal_levels(pattern, equations)
    whitening = np.linalg.inv(solution.root)
    hessian, derivatives = (
        np.zeros((len(free_indices), len(free_indices))),
        np.zeros((len(free_indices), *whitening.shape)),
    )
    for k, index in enumerate(free_indices):
        for step in (_DIFFERENCE_STEP, -_DIFFERENCE_STEP):
            perturbed = factor.copy()
            perturbed[index] += step
            shape = perturbed @ perturbed.mT
            gradient = 2 * evaluate_objective(pattern, equations, basis, shape)[1] @ perturbed
            hessian[k] += np.array([gradient[other] for other in free_indices]) / (2 * step)
            root = whitening @ problem.compute_covariance_root(equations)
            derivatives[k] += root @ root.T * (equations.scale / solution.scale / (2 * step))
    curvatures, directions = np.linalg.eigh((hessian + hessian.T) / 2)
    kept = curvatures > 1e-8
    return np.tensordot((directions[:, kept] / np.sqrt(curvatures[kept])).T, derivatives, 1)
