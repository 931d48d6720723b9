"""Bell and McCaffrey's degrees of freedom of single functions, without the rows of the design.

For a function g in the basis of `ClusterLeverage.orthonormal`, they are the square of a quadratic
form in g, divided by a quartic form. Both forms are sums over all clusters.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.inference.sandwich import LEVERAGE_TOLERANCE, RobustEstimates, sum_by_cluster
from steadfit.inference.wald import Estimates

# Products of pairs per chunk of rows: 8 MB.
_CHUNK_ENTRY_COUNT = 1_000_000


@dataclass(frozen=True, eq=False, kw_only=True)
class ClusterFormEstimates(Estimates):
    """`quartic` is a quadratic form in the products g[a] g[b], for a <= b in row-major order."""

    model_root: FloatArray
    quadratic: FloatArray
    quartic: FloatArray

    @classmethod
    def from_robust(cls, estimates: RobustEstimates) -> Self:
        leverage = estimates.leverage
        assert leverage is not None
        adjusted, width = leverage.adjusted, len(estimates.values)
        own, shared = (
            np.stack([sum_by_cluster(adjusted * g[:, None], leverage.clusters) for g in left.T], 1)
            for left in (adjusted, leverage.orthonormal)
        )
        within, flat = shared.mT @ shared, shared.reshape(len(shared), -1)
        pairs = (flat.T @ flat).reshape((width,) * 4).transpose(0, 2, 1, 3)
        quartic = sum(
            sign * (forms := _fold_forms(part.reshape(-1, width, width))).T @ forms
            for sign, part in ((1, pairs), (1, own - within), (-1, within))
        )
        return cls(
            estimates.values,
            estimates.root,
            estimates.scale,
            estimates.df,
            model_root=estimates.model_root,
            quadratic=(own - within).sum(axis=0),
            quartic=np.asarray(quartic),
        )

    def compute_row_df(self, rows: FloatArray) -> FloatArray:
        df, (first, second) = np.empty(len(rows)), np.triu_indices(len(self.values))
        step = _CHUNK_ENTRY_COUNT // len(first) + 1
        for start in range(0, len(rows), step):
            g = rows[start : start + step] @ self.model_root
            with np.errstate(invalid="ignore"):
                g /= np.linalg.norm(g, axis=1, keepdims=True)
            means, products = np.sum(g @ self.quadratic * g, axis=1), g[:, first] * g[:, second]
            means[~(means > LEVERAGE_TOLERANCE)] = np.nan
            df[start : start + step] = means**2 / np.sum(products @ self.quartic * products, axis=1)
        return np.minimum(df, self.df)


def _fold_forms(matrices: FloatArray) -> FloatArray:
    """Return each quadratic form's coefficients of the products g[a] g[b], for a <= b."""
    first, second = np.triu_indices(matrices.shape[1])
    return np.asarray((matrices + matrices.mT)[:, first, second] / (1 + (first == second)))
