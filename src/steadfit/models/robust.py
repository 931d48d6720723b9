"""Applies `cov_type` and `cluster` to a fit by weighted or reweighted least squares."""

from dataclasses import replace

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.dense_limit import densify_within_limit
from steadfit.design.matrix import Design, to_dense_array
from steadfit.inference.sandwich import RobustEstimates, RobustOptions, build_robust_estimates
from steadfit.inference.wald import Estimates
from steadfit.notes import Note
from steadfit.solvers.linalg.block_matrix import MatrixProduct

SINGULAR_SANDWICH = Note(
    "singular_sandwich",
    "The robust covariance is singular: there are too few clusters for the coefficients, or a "
    "term fits one cluster or row exactly. Standard errors of such a term, and of means that "
    "include it, are too small. Tests that the covariance cannot support are NaN.",
)


def apply_robust_options(
    options: RobustOptions,
    design: Design,
    estimates: Estimates,
    weights: FloatArray,
    residuals: FloatArray,
) -> tuple[Estimates, tuple[Note, ...]]:
    """Return `estimates` with the covariance that `options` selects, and notes on its validity.

    `weights` is the working weight of one copy of each row, and `residuals` is the working residual
    times the square root of that weight.
    """
    clusters, matrix, root = (
        options.encode_clusters(design.sample),
        design.matrix,
        densify_within_limit(estimates.root),
    )
    if not (estimates.scale > 0 and root.size and np.isfinite(root).all()):
        return estimates, ()  # There are no standard errors to replace.
    whitened = to_dense_array(MatrixProduct(matrix.tall, matrix.small @ root))
    whitened *= np.sqrt(weights)[:, None]
    robust = build_robust_estimates(
        replace(estimates, root=root),
        whitened,
        residuals,
        design.sample.freq,
        options.cov_type,
        clusters,
    )
    return robust, (SINGULAR_SANDWICH,) if robust.is_singular else ()


def build_robust_export(options: RobustOptions | None, estimates: Estimates) -> dict[str, object]:
    """Return the entries of `to_dict` that identify a robust covariance."""
    if options is None:
        return {}
    count = estimates.cluster_count if isinstance(estimates, RobustEstimates) else None
    return {"cov_type": options.cov_type, "cluster": options.cluster, "cluster_count": count}
