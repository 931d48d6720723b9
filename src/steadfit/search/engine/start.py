"""The initial subset: robust to outliers and guarded against high leverage, or user-specified."""

from dataclasses import dataclass

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.errors import SteadfitError
from steadfit.search.engine.model import SubsetModel, WarmStartT, select_full_rank_subset
from steadfit.search.engine.subsets import (
    create_mask,
    exclude_units,
    select_smallest,
    select_spanning_rows,
)
from steadfit.solvers.robust import (
    INLIER_CUTOFF,
    MAD_TO_SD,
    compute_median,
    is_discrete,
    standardize_columns,
    subsample_evenly,
)
from steadfit.solvers.status import Status

_MAX_CENTRAL_Z_SCORE = 3.0  # Robust standard deviations from a predictor's median.
_MAX_SPARSE_COLUMN_DENSITY = 0.75


@dataclass(frozen=True)
class Start:
    """The initial subset. Only `central` units may enter below subset size `release_size`."""

    subset: IntArray
    distances: FloatArray
    central: BoolArray | None = None
    release_size: int = 0


def create_robust_start(
    model: SubsetModel[WarmStartT], central: BoolArray, distances: FloatArray, size: int
) -> Start:
    """Start with the `size` central units that have the smallest robust `distances`."""
    distances = np.where(np.isnan(distances), np.inf, distances)
    subset = select_full_rank_subset(model, exclude_units(distances, central), size)
    if central.all():
        return Start(subset, distances)
    # Excluding the high-leverage units any longer would force the central outliers in.
    inlier_count = (distances[central] <= INLIER_CUTOFF * np.median(distances[central])).sum()
    return Start(subset, distances, central, min(model.half_size, int(inlier_count)))


def create_explicit_start(model: SubsetModel[WarmStartT], subset: IntArray) -> Start:
    """Start with `subset`, or raise if it does not determine the coefficients."""
    distances = np.where(create_mask(subset, model.size), 0.0, np.inf)
    x = model.standardized_design
    if len(subset) and x is not None:
        subset_rank = len(select_spanning_rows(x[subset], distances[subset]))
        is_full_rank = subset_rank >= len(select_spanning_rows(x, distances))
    else:
        is_full_rank = len(subset) > 0 and model.fit_subset(subset, None).status != Status.SINGULAR
    if not is_full_rank:
        raise SteadfitError(
            f"The {len(subset):,} {model.units.kind}s in start do not determine the model's "
            f"{model.rank:,} coefficients. List more, from every level of each class variable."
        )
    return Start(subset, distances)


def are_fits_consistent(first: FloatArray, second: FloatArray, half_size: int) -> bool:
    """Whether each of two robust fits, given by its distances, accepts the other's best half."""
    for distances, other in ((first, second), (second, first)):
        limit = INLIER_CUTOFF * np.partition(distances, half_size - 1)[half_size - 1]
        if (distances[select_smallest(other, half_size)] > limit).any():
            return False
    return True


def find_central_rows(x: FloatArray, min_count: int) -> BoolArray:
    """Mark the rows near the median of every continuous column: at least `min_count`, of full rank.

    >>> find_central_rows(np.array([[1.0], [2], [3], [4], [50]]), 3)
    array([ True,  True,  True,  True, False])
    """
    z_scores = np.zeros(len(x))
    for column in x.T:
        if not is_discrete(column):
            np.maximum(z_scores, _compute_robust_z_scores(column), out=z_scores)
    central = z_scores <= _MAX_CENTRAL_Z_SCORE
    if not central.all():
        central[select_smallest(z_scores, min_count)] = True
        central[select_spanning_rows(standardize_columns(x)[0], z_scores)] = True
    return central


def _compute_robust_z_scores(column: FloatArray) -> FloatArray:
    # The structural zeros of a slope within one level carry no information on its location.
    included = column != 0
    if included.mean() > _MAX_SPARSE_COLUMN_DENSITY:
        included[:] = True
    values = subsample_evenly(column[included])
    median = compute_median(values)
    deviations = np.abs(values - median)
    scale = MAD_TO_SD * compute_median(deviations) or deviations.mean() or np.inf
    z_scores: FloatArray = np.where(included, np.abs(column - median) / scale, 0.0)
    return z_scores
