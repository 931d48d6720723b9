"""Dense quadratic programs on a polyhedral cone: minimise b'Qb - 2c'b subject to Ab >= 0."""

import daqp
import numpy as np
from scipy.linalg import lapack

from steadfit.arrays import BoolArray, FloatArray
from steadfit.solvers.linalg.qr import solve_upper

# Unit constraint rows with a singular value below this are linearly dependent.
_RANK_TOLERANCE = 1e-10
# For a target and constraint rows of unit length.
_PRIMAL_TOLERANCE = 1e-11


def factor_positive_definite(matrix: FloatArray) -> FloatArray | None:
    """Return the upper Cholesky factor, or None if `matrix` is not positive definite."""
    factor, info = lapack.dpotrf(matrix)
    return None if info or not np.isfinite(factor.diagonal()).all() else factor


def whiten_constraints(constraints: FloatArray, factor: FloatArray) -> FloatArray:
    """Return the constraints on Rb, where R is `factor`, as rows of unit length."""
    rows = solve_upper(factor, constraints.T, transposed=True).T
    return np.ascontiguousarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def compute_multipliers(rows: FloatArray, target: FloatArray) -> FloatArray:
    """Return m >= 0 such that `target + m @ rows` is the projection on the cone `rows @ x >= 0`.

    The caller must verify the result, by `compute_duality_gap`, if it depends on its accuracy.
    """
    if not len(rows) or (rows @ target).min() >= 0:
        return np.zeros(len(rows))
    length = np.linalg.norm(target)
    info = daqp.solve(
        np.eye(len(target)),
        target / length,
        rows,
        np.zeros(len(rows)),
        primal_tol=_PRIMAL_TOLERANCE,
        iter_limit=100 + 20 * len(rows),
    )[3]
    # DAQP solved for -x, so that the constraints are upper bounds with nonnegative multipliers.
    return np.asarray(np.fmax(info["lam"], 0.0) * length)


def compute_multipliers_by_qr(rows: FloatArray, target: FloatArray) -> FloatArray:
    """Return the result of `compute_multipliers` for nearly parallel `rows`, where DAQP fails.

    DAQP factorizes their Gram matrix, which squares the condition number. The caller must verify
    this result too.
    """
    from scipy.optimize import nnls  # Slow to import, and rarely needed.

    try:
        return np.asarray(nnls(rows.T, -target, maxiter=30 * len(rows))[0])
    except RuntimeError:
        return np.zeros(len(rows))


def compute_duality_gap(
    rows: FloatArray, target: FloatArray, multipliers: FloatArray, point: FloatArray
) -> float:
    """Return an upper bound on the excess of the feasible `point`'s objective over the minimum."""
    residual = point - target - multipliers @ rows
    return float(residual @ residual + 2 * multipliers @ (rows @ point))


def compute_null_space(rows: FloatArray) -> FloatArray:
    """Return an orthonormal basis of the vectors that are orthogonal to the unit `rows`."""
    if not len(rows):
        return np.eye(rows.shape[1])
    _, values, right = np.linalg.svd(rows)
    return np.asarray(right[np.count_nonzero(values > _RANK_TOLERANCE) :].T)


def find_violations(constraints: FloatArray, point: FloatArray, tolerance: float) -> BoolArray:
    """Return a mask of the constraints that `point` violates by more than `tolerance`."""
    return np.asarray(constraints @ point < -tolerance)
