"""Estimability of linear functions of the coefficients."""

from dataclasses import dataclass

import numpy as np

from steadfit.arrays import BoolArray, FloatArray

# Relative null-space component: rounding error is far below, a non-estimable function far above.
ESTIMABILITY_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class NullSpace:
    """The null space of a design matrix, scaled to be invariant to the columns' units."""

    basis: FloatArray  # orthonormal, for coefficients that were multiplied by `scales`
    scales: FloatArray

    @classmethod
    def from_vectors(cls, vectors: FloatArray, scales: FloatArray) -> "NullSpace":
        scales = np.where(scales > 0, scales, 1.0)
        return cls(np.linalg.qr(vectors * scales[:, None])[0], scales)

    @property
    def estimable_coefficients(self) -> BoolArray:
        """The mask of the coefficients that are estimable on their own."""
        return np.asarray(np.linalg.norm(self.basis, axis=1) <= ESTIMABILITY_TOLERANCE)

    def is_estimable(self, rows: FloatArray) -> BoolArray:
        scaled = rows / self.scales
        null_norms, row_norms = (
            np.linalg.norm(part, axis=1) for part in (scaled @ self.basis, scaled)
        )
        return np.asarray(null_norms <= ESTIMABILITY_TOLERANCE * row_norms)


def compute_orthonormal_basis(columns: FloatArray) -> FloatArray:
    """Return an orthonormal basis of `columns`, whose nonzero entries must be of order one."""
    vectors, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(vectors[:, singular_values > ESTIMABILITY_TOLERANCE])
