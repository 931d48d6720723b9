"""Satterthwaite's degrees of freedom, for estimates whose covariance has several parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.inference.wald import Estimates


@dataclass(frozen=True, eq=False, kw_only=True)
class SatterthwaiteEstimates(Estimates):
    """`df` belongs to the residual variance alone, and the other parameters can only lower it.

    `sensitivity` is called when a test first needs it. It returns a stack of the derivatives of
    the covariance of root⁻¹β, relative to `scale`, along directions that are uncorrelated with
    each other and with the residual variance, and have sampling variance 2. Without
    `is_scale_profiled`, the directions cover every parameter, and `df` is not used.
    """

    sensitivity: Callable[[], FloatArray]
    is_scale_profiled: bool = True

    @cached_property
    def covariance_derivatives(self) -> FloatArray:
        return self.sensitivity()

    def _whiten_rows(self, rows: FloatArray) -> FloatArray:
        return rows @ self.root

    def _compute_whitened_df(self, rows: FloatArray) -> FloatArray:
        """2v²/Var(v), where v is the variance of each function."""
        variances = np.sum(rows**2, axis=1)
        variances[variances == 0] = 1.0
        inverse_df: FloatArray = np.full(len(rows), self.is_scale_profiled / self.df)
        for derivative in self.covariance_derivatives:
            inverse_df += (np.sum(rows @ derivative * rows, axis=1) / variances) ** 2
        return 1 / np.where(inverse_df == 0, 1 / self.df, inverse_df)

    def compute_row_df(self, rows: FloatArray) -> FloatArray:
        return self._compute_whitened_df(self._whiten_rows(rows))

    def compute_joint_df(self, rows: FloatArray) -> float:
        """Fai and Cornelius: match the mean of F to that of independent squared t statistics."""
        component_df = self._compute_whitened_df(
            np.linalg.svd(self._whiten_rows(rows), full_matrices=False)[2]
        )
        if np.ptp(component_df) < 1e-6 * component_df[0]:
            return float(component_df.mean())
        if component_df.min() <= 2:
            return 2.0  # F has no mean, and this is the limit from above.
        return float(2 + 1 / np.mean(1 / (component_df - 2)))
