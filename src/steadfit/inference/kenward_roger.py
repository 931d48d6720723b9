"""Kenward and Roger's (1997) scaled F test, for estimates with their adjusted covariance."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from steadfit.arrays import FloatArray
from steadfit.inference.satterthwaite import SatterthwaiteEstimates

# A₁ within this fraction of its maximum, l·A₂, means an exact F distribution.
_EXACT_TEST_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False, kw_only=True)
class KenwardRogerEstimates(SatterthwaiteEstimates):
    """`root` is of the adjusted covariance, and `sensitivity` is relative to `unadjusted_root`.

    For one function the degrees of freedom are Satterthwaite's, and the statistic is not scaled.
    """

    unadjusted_root: FloatArray

    def _whiten_rows(self, rows: FloatArray) -> FloatArray:
        return rows @ self.unadjusted_root

    def compute_joint_df(self, rows: FloatArray) -> float:
        return self._match_moments(rows)[0]

    def _match_moments(self, rows: FloatArray) -> tuple[float, float]:
        """Return the denominator df and the factor λ of the F statistic. Names are the paper's."""
        count, basis = len(rows), np.linalg.qr(self._whiten_rows(rows).T)[0]
        derivatives = basis.T @ self.covariance_derivatives @ basis
        a1, a2 = 2 * np.sum(np.einsum("dii->d", derivatives) ** 2), 2 * np.sum(derivatives**2)
        if a1 >= count * a2 * (1 - _EXACT_TEST_TOLERANCE):
            return float(2 * count / a2), 1.0
        b = (a1 + 6 * a2) / (2 * count)
        g = ((count + 1) * a1 - (count + 4) * a2) / ((count + 2) * a2)
        c1, c2, c3 = np.array([g, count - g, count + 2 - g]) / (3 * count + 2 * (1 - g))
        inverse_mean = 1 - a2 / count
        with np.errstate(all="ignore"):
            count_times_rho = (inverse_mean / (1 - c2 * b)) ** 2 * (1 + c1 * b) / (1 - c3 * b)
            df = 4 + (count + 2) / (count_times_rho - 1)
            factor = df * inverse_mean / (df - 2)
        if not (0 < df < math.inf and 0 < factor < math.inf):
            # With very few subjects no scaled F distribution has these moments.
            return super().compute_joint_df(rows), 1.0
        return float(df), float(factor)

    def test_hypothesis(self, rows: FloatArray) -> dict[str, float]:
        test = super().test_hypothesis(rows)
        if not len(rows):
            return test
        df, factor = self._match_moments(rows)
        statistic = factor * test["F"]
        return test | {"F": statistic, "p": float(special.fdtrc(len(rows), df, statistic))}
