"""The nine contrast codings of a class variable."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.errors import SteadfitError
from steadfit.solvers.linalg.storage import MatrixEntries

ORTHOGONAL_BASE_CODINGS = {
    "ortheffect": "effect",
    "orthordinal": "ordinal",
    "orthpoly": "polynomial",
    "orthref": "reference",
}
CODINGS = ("reference", "glm", "effect", "ordinal", "polynomial", *ORTHOGONAL_BASE_CODINGS)
CODINGS_WITHOUT_REFERENCE = ("ordinal", "polynomial", "orthordinal", "orthpoly")
INDICATOR_CODINGS = ("reference", "glm")  # Each coded column is the indicator of one level.
# Above this condition number, raw powers of the level values keep fewer than eight digits.
MAX_CONDITION_NUMBER = 1e8


def build_indicators(
    levels: Sequence[Any], reference: int | None = None
) -> tuple[MatrixEntries, list[str]]:
    """Return the indicator matrix of `levels` without the level `reference`, and its labels."""
    indices, labels = np.arange(len(levels)), [str(level) for level in levels]
    if reference is not None:
        indices = indices[indices != reference]
        labels = [f"T.{label}" for k, label in enumerate(labels) if k != reference]
    return MatrixEntries.from_selection(indices, len(levels)), labels


def build_contrasts(
    name: str, coding: str, levels: Sequence[Any], reference: int
) -> tuple[MatrixEntries, list[str]]:
    """Return the contrast matrix, of shape (level_count, level_count - 1), and its labels."""
    if coding == "reference":
        return build_indicators(levels, reference)
    matrix, labels = _build_dense_contrasts(name, coding, levels, reference)
    return MatrixEntries.from_array(matrix), labels


def _build_dense_contrasts(
    name: str, coding: str, levels: Sequence[Any], reference: int
) -> tuple[FloatArray, list[str]]:
    level_count = len(levels)
    if coding in ORTHOGONAL_BASE_CODINGS:
        if coding == "orthpoly":
            matrix = _build_orthogonal_polynomials(_compute_level_scores(levels))
        else:
            base = build_contrasts(name, ORTHOGONAL_BASE_CODINGS[coding], levels, reference)[0]
            matrix = _orthogonalize(base.to_matrix(use_sparse=False))
        return matrix * np.sqrt(level_count), [f"orth.{k}" for k in range(1, level_count)]
    if coding == "polynomial":
        return _build_power_contrasts(name, _compute_level_scores(levels)), [
            f"^{k}" for k in range(1, level_count)
        ]
    if coding == "ordinal":
        return np.tri(level_count, level_count - 1, -1), [f"D.{level}" for level in levels[1:]]
    matrix = build_indicators(levels, reference)[0].to_matrix(use_sparse=False)
    matrix[reference] = -1.0
    return matrix, [f"S.{level}" for k, level in enumerate(levels) if k != reference]


def _compute_level_scores(levels: Sequence[Any]) -> FloatArray:
    if all(isinstance(level, Real) and not isinstance(level, bool) for level in levels):
        return np.array(levels, dtype=float)
    return np.arange(1.0, len(levels) + 1)


def _build_power_contrasts(name: str, scores: FloatArray) -> FloatArray:
    if len(scores) <= 30:
        scaled_vandermonde = np.vander(scores / np.abs(scores).max(), increasing=True)
        if np.linalg.cond(scaled_vandermonde) < MAX_CONDITION_NUMBER:
            return np.vander(scores, increasing=True)[:, 1:].astype(float)
    raise SteadfitError(
        f"The powers of the {len(scores):,} levels of {name} are too nearly collinear to compute "
        'with. coding="orthpoly" fits the same model and makes the same tests.'
    )


def _orthogonalize(matrix: FloatArray) -> FloatArray:
    """Apply Gram-Schmidt to a constant column and `matrix`, then drop the constant column."""
    basis, r_factor = np.linalg.qr(np.column_stack([np.ones(len(matrix)), matrix]))
    return np.asarray(basis * np.sign(np.diag(r_factor)))[:, 1:]


def _build_orthogonal_polynomials(scores: FloatArray) -> FloatArray:
    """Orthonormalize the powers of `scores` by Arnoldi iteration, without forming them."""
    centered = scores - scores.mean()
    basis = np.full((len(scores), len(scores)), len(scores) ** -0.5)
    for k in range(1, len(scores)):
        column = centered * basis[k - 1]
        for _ in range(2):
            column -= (basis[:k] @ column) @ basis[:k]
        basis[k] = column / np.linalg.norm(column)
    return basis[1:].T
