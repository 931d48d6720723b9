"""Estimates of a Cox model whose partial likelihood has no maximum."""

from dataclasses import dataclass

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.inference.sandwich import RobustEstimates
from steadfit.inference.wald import Estimates, build_inference_table

_CANCELLATION_TOLERANCE = 1e-5  # The relative accuracy of the last Newton step as a direction.


@dataclass(frozen=True, eq=False, kw_only=True)
class UnboundedEstimates(Estimates):
    """`values` is the last iterate, and the likelihood keeps rising along `direction`."""

    direction: FloatArray

    def compute_limits(self, rows: FloatArray) -> FloatArray:
        """Return each linear function's limit, which is infinite if `direction` changes it."""
        change = rows @ self.direction
        diverges = np.abs(change) > _CANCELLATION_TOLERANCE * np.abs(rows) @ np.abs(self.direction)
        return np.where(
            diverges & self.find_untestable_rows(rows),
            np.copysign(np.inf, change),
            rows @ self.values,
        )

    def build_table(self, rows: FloatArray, alpha: float = 0.05) -> dict[str, FloatArray]:
        return build_inference_table(
            self.compute_limits(rows),
            self.compute_standard_errors(rows),
            self.compute_row_df(rows),
            alpha,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class UnboundedRobustEstimates(UnboundedEstimates, RobustEstimates):
    """`UnboundedEstimates` with a sandwich covariance."""
