"""Sandwich covariances: HC0 to HC3, by observation or by cluster.

Any estimator can use `compute_sandwich_root` and `RobustEstimates`, given each row's influence on
the coefficients. `build_robust_estimates` adds the small-sample corrections of least squares, as in
R's sandwich package (Zeileis, Koell and Graham 2020, J. Stat. Softw. 95(1)).
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError
from steadfit.inference.wald import Estimates
from steadfit.solvers.linalg.qr import solve_upper
from steadfit.validation import validate_choice

# The power of one minus the leverage that divides a residual (MacKinnon and White 1985).
_LEVERAGE_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}
# A leverage this close to 1 means that the residual is zero by construction.
LEVERAGE_TOLERANCE = 1e-10
# A robust standard error below this fraction of the model-based one is rounding error.
_MIN_ERROR_RATIO = 1e-6
# Satterthwaite's df cost more than the fit beyond these sizes, so only HC2 then computes them.
_MAX_DF_CLUSTER_COUNT = 500
_MAX_DF_COLUMN_COUNT = 100


@dataclass(frozen=True)
class RobustOptions:
    """The validated options `cov_type` and `cluster`."""

    cov_type: str
    cluster: str | None = None

    @property
    def sources(self) -> tuple[str, ...]:
        """The columns that must be non-missing, for `build_design(extra_sources=)`."""
        return () if self.cluster is None else (self.cluster,)

    def encode_clusters(self, sample: Sample) -> IntArray | None:
        """Return each row's cluster, numbered from 0 without gaps, or None without `cluster`."""
        if self.cluster is None:
            return None
        codes, labels = sample.encode_classes(self.cluster)
        if len(labels) < 2:
            raise SteadfitError.create_blind_safe(
                f"cluster={self.cluster!r} has one value in the usable rows. A cluster-robust "
                "covariance requires at least two clusters."
            )
        return codes


def parse_robust_options(
    cov_type: str | None, cluster: str | None, cluster_default: str = "HC0"
) -> RobustOptions | None:
    """Validate the options, or return None for the model-based covariance.

    `cluster_default` is the `cov_type` that `cluster` alone implies.
    """
    if not isinstance(cluster, str | None):
        raise SteadfitError(f"cluster must name one column, not be a {type(cluster).__name__}.")
    if cov_type is None:
        return None if cluster is None else RobustOptions(cluster_default, cluster)
    return RobustOptions(validate_choice("cov_type", cov_type, _LEVERAGE_POWERS), cluster)


def sum_by_cluster(values: FloatArray, clusters: IntArray) -> FloatArray:
    """Sum the rows of the matrix `values` within each cluster."""
    cluster_count = int(clusters.max()) + 1
    sums = np.empty((values.shape[1], cluster_count))
    for index, column in enumerate(values.T):
        sums[index] = np.bincount(clusters, column, cluster_count)
    return sums.T


def compute_sandwich_root(
    influence: FloatArray, clusters: IntArray | None = None, freq: FloatArray | None = None
) -> FloatArray:
    """Return a square root of the sandwich covariance, without any small-sample factor.

    Row i of `influence` is the weighted score of one copy of observation i, times the inverse
    information. The `freq` copies of a row are independent, or all belong to its cluster.
    """
    if freq is not None:
        influence = influence * (np.sqrt(freq) if clusters is None else freq)[:, None]
    if clusters is not None:
        influence = sum_by_cluster(influence, clusters)
    root = np.zeros((influence.shape[1],) * 2)
    upper = np.asarray(np.linalg.qr(influence, mode="r"))
    root[:, : len(upper)] = upper.T
    return root


@dataclass(frozen=True, eq=False)
class ClusterLeverage:
    """Satterthwaite degrees of freedom of a cluster-robust covariance.

    They match the variance of the covariance estimator under the working model: Bell and McCaffrey
    (2002) for one function, and Pustejovsky and Tipton (2018) for several.
    """

    orthonormal: FloatArray  # Q, the design with orthonormal columns.
    adjusted: FloatArray  # Q with each cluster's rows multiplied by a power of I - H.
    clusters: IntArray

    @classmethod
    def from_design(cls, orthonormal: FloatArray, clusters: IntArray, power: float) -> Self:
        """Only Q'Q within each cluster matters, so a tall cluster is replaced by its R factor."""
        sizes, width = np.bincount(clusters), orthonormal.shape[1]
        order, ends = np.argsort(clusters, kind="stable"), np.cumsum(sizes)
        tall, is_short = np.flatnonzero(sizes > width), (sizes <= width)[clusters]
        blocks = [
            np.asarray(np.linalg.qr(orthonormal[order[ends[k] - sizes[k] : ends[k]]], mode="r"))
            for k in tall
        ]
        reduced = np.vstack([orthonormal[is_short], *blocks])
        codes = np.append(clusters[is_short], np.repeat(tall, width))
        return cls(
            reduced, _adjust_cluster_rows(reduced, codes, power) if power else reduced, codes
        )

    def compute_df(self, directions: FloatArray) -> float:
        """Return the Wishart degrees of freedom of the functions `directions`, in Q's basis."""
        count, clusters = len(directions), self.clusters
        loadings = self.adjusted @ np.linalg.qr(directions.T)[0]
        # In terms of the errors, the covariance of the clusters' contributions to functions s and
        # t is diag(own[:, s, t]) - shared[:, s] @ shared[:, t].T.
        own = np.stack([sum_by_cluster(loadings * g[:, None], clusters) for g in loadings.T], 1)
        shared = np.stack(
            [sum_by_cluster(self.orthonormal * g[:, None], clusters) for g in loadings.T], 1
        )
        within = shared @ shared.transpose(0, 2, 1)
        values, vectors = np.linalg.eigh((own - within).sum(axis=0))
        if not values[0] > LEVERAGE_TOLERANCE:
            return math.nan
        whitening = vectors / np.sqrt(values)
        own, within = (whitening.T @ part @ whitening for part in (own, within))
        shared = whitening.T @ shared
        flat = shared.reshape(len(shared), -1)
        if len(flat) <= flat.shape[1]:
            blocks = np.tensordot(shared, shared, (2, 2))
            total = np.einsum("isjt,itjs->", blocks, blocks) + np.sum((flat @ flat.T) ** 2)
        else:
            blocks = (flat.T @ flat).reshape(count, -1, count, shared.shape[2])
            total = np.einsum("satb,tasb->", blocks, blocks) + np.sum(blocks**2)
        for sign, part in ((1, own - within), (-1, within)):
            total += sign * (np.sum(part**2) + np.sum(np.trace(part, axis1=1, axis2=2) ** 2))
        return float(count * (count + 1) / total)


@dataclass(frozen=True, eq=False, kw_only=True)
class RobustEstimates(Estimates):
    """Estimates whose `scale * root @ root.T` is a sandwich covariance.

    `scale` remains the model's dispersion, and `model_root` is the model-based `root`. With
    clusters, `df` is normally `cluster_count - 1`, and `leverage` lowers it for each hypothesis.
    """

    model_root: FloatArray
    cluster_count: int | None = None
    leverage: ClusterLeverage | None = None

    @property
    def is_singular(self) -> bool:
        """Whether some function with a model-based variance has no robust variance."""
        lengths = np.linalg.norm(self.model_root, axis=1, keepdims=True)
        lengths[lengths == 0] = 1.0
        whitened = np.linalg.lstsq(self.model_root / lengths, self.root / lengths, rcond=None)[0]
        return bool(np.linalg.svd(whitened, compute_uv=False).min() < _MIN_ERROR_RATIO)

    def _is_singular_in(self, rows: FloatArray) -> bool:
        """Whether some function in the span of `rows` has no robust variance."""
        upper = np.asarray(np.linalg.qr((rows @ self.model_root).T, mode="r"))
        if not np.diag(upper).all():
            return True
        whitened = solve_upper(upper, rows @ self.root, transposed=True)
        return not (
            np.isfinite(whitened).all()
            and np.linalg.svd(whitened, compute_uv=False).min() >= _MIN_ERROR_RATIO
        )

    def find_untestable_rows(self, rows: FloatArray) -> BoolArray:
        """Also mask the functions to which no residual contributes."""
        robust, model = (np.linalg.norm(rows @ r, axis=1) for r in (self.root, self.model_root))
        return np.asarray(super().find_untestable_rows(rows) | (robust < _MIN_ERROR_RATIO * model))

    def compute_row_df(self, rows: FloatArray) -> FloatArray:
        if self.leverage is None:
            return super().compute_row_df(rows)
        return np.array([self.compute_joint_df(row[None]) for row in rows])

    def compute_joint_df(self, rows: FloatArray) -> float:
        """With clusters, return the denominator df of Hotelling's test."""
        if self.cluster_count is None:
            return self.df
        df = self.df
        if self.leverage is not None and len(rows) <= df:
            df = min(self.leverage.compute_df(rows @ self.model_root), df)
        return df - len(rows) + 1 if df - len(rows) + 1 > 0 else math.nan

    def compute_sum_of_squares(self, rows: FloatArray) -> float:
        """Return NaN if the sandwich is singular in the span of `rows`."""
        if len(rows) and (self.find_untestable_rows(rows).any() or self._is_singular_in(rows)):
            return math.nan
        return super().compute_sum_of_squares(rows)

    def test_hypothesis(self, rows: FloatArray) -> dict[str, float]:
        """With clusters, refer the Wald statistic to Hotelling's T-squared distribution.

        The unscaled F test is anticonservative unless there are many more clusters than `rows`.
        """
        test = super().test_hypothesis(rows)
        count, df = len(rows), test["den_df"]
        if self.cluster_count is None or not count or math.isinf(df):
            return test
        statistic = test["F"] * df / (df + count - 1)
        return test | {"F": statistic, "p": float(special.fdtrc(count, df, statistic))}


def build_robust_estimates(
    estimates: Estimates,
    whitened: FloatArray,
    residuals: FloatArray,
    freq: FloatArray,
    cov_type: str,
    clusters: IntArray | None,
) -> RobustEstimates:
    """Replace the covariance of weighted least squares `estimates` by a sandwich.

    With w the (working) weight of one copy of a row, `whitened` is sqrt(w) X `estimates.root`, and
    `residuals` is sqrt(w) times the (working) residual. `estimates.scale` must be positive.
    """
    power, nobs, rank = _LEVERAGE_POWERS[cov_type], float(freq.sum()), whitened.shape[1]
    cluster_count, df, leverage, factor = None, estimates.df, None, 1.0
    if clusters is None:
        if power:
            leverages = np.einsum("ij,ij->i", whitened, whitened)
            residuals = residuals * _compute_inflation(leverages, power)
        meat_root = compute_sandwich_root(whitened * residuals[:, None], None, freq)
    else:
        cluster_count = int(clusters.max()) + 1
        df = cluster_count - 1
        orthonormal = adjusted = whitened * np.sqrt(freq)[:, None]
        if power:
            adjusted = _adjust_cluster_rows(orthonormal, clusters, power)
        else:
            factor = cluster_count / df
        is_small = cluster_count <= _MAX_DF_CLUSTER_COUNT and rank <= _MAX_DF_COLUMN_COUNT
        if is_small or cov_type == "HC2":
            leverage = ClusterLeverage.from_design(orthonormal, clusters, power)
        meat_root = compute_sandwich_root(adjusted * (residuals * np.sqrt(freq))[:, None], clusters)
    if cov_type == "HC1" and nobs > rank:
        factor *= (nobs - (clusters is not None)) / (nobs - rank)
    return RobustEstimates(
        estimates.values,
        estimates.root @ meat_root * math.sqrt(factor / estimates.scale),
        estimates.scale,
        df,
        estimates.untestable,
        model_root=estimates.root,
        cluster_count=cluster_count,
        leverage=leverage,
    )


def _compute_inflation(leverages: FloatArray, power: float) -> FloatArray:
    """Return (1 - leverage)^-power, or 0 at leverage 1, as a pseudo-inverse does."""
    complement = 1 - leverages
    return np.asarray(np.where(complement > LEVERAGE_TOLERANCE, complement, np.inf) ** -power)


def _adjust_cluster_rows(orthonormal: FloatArray, clusters: IntArray, power: float) -> FloatArray:
    """Multiply each cluster's rows by (I - H)^-power, where H is its block of the hat matrix."""
    order, sizes = np.argsort(clusters, kind="stable"), np.bincount(clusters)
    starts, adjusted = np.cumsum(sizes) - sizes, np.empty_like(orthonormal)
    for size in np.unique(sizes):
        rows = order[starts[sizes == size, None] + np.arange(size)]
        left, singular, right = np.linalg.svd(orthonormal[rows], full_matrices=False)
        adjusted[rows] = left * (singular * _compute_inflation(singular**2, power))[:, None] @ right
    return adjusted
