"""Detection of complete and quasi-complete separation.

Each row has a sign: +1 or -1 if its likelihood increases monotonically as eta tends to that
infinity, else 0. The estimates are infinite exactly when some direction d has sign * x'd >= 0 in
the rows with a nonzero sign, x'd = 0 in the others, and x'd != 0 in at least one (Albert and
Anderson 1984). A linear program decides this independently of the Newton iteration.
"""

from dataclasses import dataclass

import numpy as np

from steadfit.arrays import BoolArray, FloatArray
from steadfit.solvers.linalg.columns import (
    DesignColumns,
    compute_absolute_values,
    count_columns,
    select_rows,
)
from steadfit.solvers.linalg.qr import compute_r_factor

_ZERO_TOLERANCE = 1e-9  # For products of unit vectors. The linear program uses a tenth of this.
_CERTIFICATE_TOLERANCE = 1e-8
_CONSTRAINT_BATCH_SIZE = 500


@dataclass(frozen=True, eq=False)
class Separation:
    rows: BoolArray  # Every row that some direction fits perfectly.
    direction: FloatArray  # One direction that fits them all.
    # The separating directions are `basis @ d`, for each d with `constraints @ d >= 0`.
    basis: FloatArray
    constraints: FloatArray

    def compute_limits(self, functions: FloatArray) -> FloatArray:
        """Return the infinite limit of each undetermined linear function, or NaN if it has none.

        The sign is determined if every separating direction agrees on it. By Farkas's lemma the
        function is then a non-negative combination of the constraints.
        """
        from scipy.optimize import nnls

        signs = np.sign(project_rows(functions, self.direction))
        targets = signs[:, None] * functions @ self.basis
        targets /= compute_column_norms(targets.T)[:, None]
        limits, pending = np.full(len(signs), np.nan), np.flatnonzero(signs)
        while len(pending):
            # The certificate or counterexample for one function also resolves many others.
            multipliers = nnls(
                self.constraints.T, targets[pending[0]], maxiter=50 * len(self.constraints)
            )[0]
            active_constraints, pending_targets = (
                self.constraints[multipliers > 0],
                targets[pending],
            )
            weights = pending_targets @ np.linalg.pinv(active_constraints)
            is_certified = (
                np.abs(np.maximum(weights, 0) @ active_constraints - pending_targets).max(axis=1)
                < _CERTIFICATE_TOLERANCE
            )
            residual = pending_targets[0] - multipliers @ self.constraints
            is_resolved = (
                is_certified
                if is_certified[0]
                else is_certified | (pending_targets @ residual > _CERTIFICATE_TOLERANCE)
            )
            limits[pending[is_certified]] = signs[pending[is_certified]] * np.inf
            pending = pending[1:][~is_resolved[1:]]
        return limits


def reduce_separation(separation: Separation, undetermined: FloatArray) -> Separation:
    """Return the same cone within the span of `undetermined`, without redundant constraints.

    `separation` has a constraint for almost every row. The result has none of the row mask.
    """
    from scipy.optimize import nnls

    subspace = np.linalg.qr(np.linalg.lstsq(separation.basis, undetermined)[0])[0]
    candidates = separation.constraints @ subspace
    norms = np.linalg.norm(candidates, axis=1)
    is_nonzero = norms > _CERTIFICATE_TOLERANCE
    candidates = candidates[is_nonzero] / norms[is_nonzero, None]
    candidates = candidates[np.unique(candidates.round(12), axis=0, return_index=True)[1]]

    def compute_residual(index: int, generators: list[int]) -> FloatArray:
        if not generators:
            return np.asarray(candidates[index])
        weights = nnls(candidates[generators].T, candidates[index], maxiter=50 * len(generators))[0]
        return np.asarray(candidates[index] - weights @ candidates[generators])

    kept: list[int] = []
    for index in range(len(candidates)):
        while np.linalg.norm(residual := compute_residual(index, kept)) > _ZERO_TOLERANCE:
            # The most violated candidate also covers many of those that follow.
            farthest = int(np.argmax(candidates @ residual))
            kept.append(index if farthest in kept else farthest)
            if kept[-1] == index:
                break
    for index in list(kept):
        others = [other for other in kept if other != index]
        if np.linalg.norm(compute_residual(index, others)) <= _ZERO_TOLERANCE:
            kept = others
    no_rows = np.zeros(0, dtype=bool)
    return Separation(no_rows, separation.direction, separation.basis @ subspace, candidates[kept])


def split_coefficient_space(x: DesignColumns) -> tuple[FloatArray, FloatArray]:
    """Return bases of the coefficient directions that `x` determines, and of its null space."""
    r_factor = compute_r_factor(x)
    sizes = np.abs(r_factor.null_space) * compute_column_norms(r_factor.rows)[:, None]
    null_basis = np.where(
        sizes > _ZERO_TOLERANCE * sizes.max(axis=0, initial=0.0), r_factor.null_space, 0.0
    )
    null_basis[r_factor.aliased] = np.eye(null_basis.shape[1])
    return np.eye(len(null_basis))[:, ~r_factor.aliased], null_basis


def compute_column_norms(x: FloatArray) -> FloatArray:
    """Return the Euclidean norm of each column, or 1 for a column of zeros."""
    lengths = np.sqrt(np.einsum("ij,ij->j", x, x))
    return np.where(lengths > 0, lengths, 1.0)


def project_rows(x: DesignColumns, directions: FloatArray) -> FloatArray:
    """Return `x @ directions`, with entries at the level of rounding error set to zero."""
    product = x.dot(directions)
    return np.where(
        np.abs(product) > 1e-11 * compute_absolute_values(x).dot(np.abs(directions)), product, 0.0
    )


def find_separation(
    x: DesignColumns, signs: FloatArray, initial_direction: FloatArray
) -> Separation | None:
    """Return the separation of the full-rank design `x`, or None if all estimates are finite.

    The linear program is skipped if `initial_direction` separates every row.
    """
    signed_rows = np.flatnonzero(signs)
    null_basis = np.eye(count_columns(x))
    if len(signed_rows) < len(signs):
        null_basis = split_coefficient_space(select_rows(x, np.flatnonzero(signs == 0)))[1]
    constraints = signs[signed_rows, None] * project_rows(select_rows(x, signed_rows), null_basis)
    separable_rows = np.flatnonzero(constraints.any(axis=1))
    if not len(separable_rows):
        return None
    # Orthonormal columns and unit rows make the answer independent of units and centring.
    lengths = compute_column_norms(constraints)
    whitener = (
        np.linalg.pinv(np.linalg.qr(constraints[separable_rows] / lengths, mode="r"))
        / lengths[:, None]
    )
    constraints = constraints[separable_rows] @ whitener
    constraints /= np.linalg.norm(constraints, axis=1, keepdims=True)
    basis = null_basis @ whitener
    if (signs * project_rows(x, initial_direction) > 0).all():
        return Separation(signs != 0, initial_direction, basis, constraints)
    direction, is_separated = np.zeros(constraints.shape[1]), np.zeros(len(constraints), dtype=bool)
    while not is_separated.all():
        objective = constraints[~is_separated].sum(axis=0)
        if (increment := _project_onto_cone(constraints, objective)) is None:
            increment = _maximize_direction(constraints, objective)
        is_newly_separated = (constraints @ increment > _ZERO_TOLERANCE) & ~is_separated
        if not is_newly_separated.any():
            break
        direction, is_separated = direction + increment, is_separated | is_newly_separated
    rows = np.zeros(len(signs), dtype=bool)
    rows[signed_rows[separable_rows[is_separated]]] = True
    return Separation(rows, basis @ direction, basis, constraints) if is_separated.any() else None


def _project_onto_cone(constraints: FloatArray, objective: FloatArray) -> FloatArray | None:
    """Return the unit d with constraints @ d >= 0 that maximizes objective'd, if positive, or 0.

    Non-negative least squares takes a fraction of a linear program's time, but can fail on
    degenerate constraints. Either answer is therefore verified, and None means that it failed.
    """
    from scipy.optimize import nnls

    try:
        multipliers = nnls(constraints.T, -objective, maxiter=20 * len(objective))[0]
    except RuntimeError:
        return None
    projection = objective + multipliers @ constraints
    # For any non-negative multipliers, no feasible unit d has objective'd above this norm.
    if (norm := float(np.linalg.norm(projection))) < _ZERO_TOLERANCE:
        return np.zeros_like(objective)
    direction: FloatArray = projection / norm
    is_feasible = (constraints @ direction).min() >= -_ZERO_TOLERANCE / 10
    return direction if is_feasible and objective @ direction > norm / 2 else None


def _maximize_direction(constraints: FloatArray, objective: FloatArray) -> FloatArray:
    """Maximize objective'd in the unit box with constraints @ d >= 0, by constraint generation."""
    if constraints.shape[1] == 1:
        return np.sign(objective) * float((constraints * objective >= 0).all())
    from scipy.optimize import linprog

    is_active = np.zeros(len(constraints), dtype=bool)
    is_active[:: max(len(constraints) // _CONSTRAINT_BATCH_SIZE, 1)] = True
    while True:
        result = linprog(
            -objective / (np.abs(objective).max() or 1.0),
            A_ub=-constraints[is_active],
            b_ub=np.zeros(is_active.sum()),
            bounds=(-1, 1),
            options={"primal_feasibility_tolerance": _ZERO_TOLERANCE / 10, "presolve": False},
        )
        direction: FloatArray = result.x if result.success else np.zeros_like(objective)
        slack = np.where(is_active, 0.0, constraints @ direction)
        violated = np.flatnonzero(slack < -_ZERO_TOLERANCE / 10)
        if not len(violated):
            return direction
        is_active[violated[np.argsort(slack[violated])[:_CONSTRAINT_BATCH_SIZE]]] = True
