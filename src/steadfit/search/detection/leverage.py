"""Covariate errors: rows that are remote in a covariate and contradict the fit of the others.

A mistyped covariate attenuates its coefficient until the row fits, so no residual of the full fit
shows it. Remote rows are therefore held out first, and readmitted if they agree.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray
from steadfit.search.detection import thresholds
from steadfit.search.detection.scores import create_uniforms, estimate_resolution
from steadfit.search.detection.standardization import StandardizedScores
from steadfit.search.detection.tails import (
    estimate_trimmed_scale,
    find_tail_outliers,
    has_candidates,
)
from steadfit.search.detection.variance_trend import Predictor
from steadfit.solvers.robust import MAD_TO_SD, compute_median

_MAX_DESIGN_LEVEL_COUNT = 12  # A number with so few values may be a dose, remote by design.
_MIN_RELATIVE_REMOTENESS = (
    0.5  # Of the median in a cluster of errors: nearer values are no members.
)


def measure_remoteness(values: FloatArray) -> FloatArray:
    """Return each value's signed distance from the median, in robust SDs."""
    deviations = values - compute_median(values)
    magnitudes = np.abs(deviations)
    if not (start := compute_median(magnitudes)):
        if not magnitudes.any():
            return np.asarray(deviations)
        return np.asarray(deviations / np.median(magnitudes[magnitudes > 0]))
    return np.asarray(deviations / estimate_trimmed_scale(deviations, MAD_TO_SD * start))


def find_remote_rows(predictors: Sequence[Predictor]) -> dict[str, FloatArray]:
    """For each covariate with values apart from its own distribution, their remoteness; else 0."""
    found = {}
    for predictor in predictors:
        if not predictor.is_class and (remoteness := _find_remote_values(predictor.values)).any():
            found[predictor.name] = remoteness
    return found


def _find_remote_values(values: FloatArray) -> FloatArray:
    count, remoteness = len(values), measure_remoteness(values)
    if not has_candidates(remoteness):
        return np.zeros(count)
    suspected = np.abs(remoteness) > thresholds.TRIM_LIMIT
    imputed = certain = remoteness
    if (resolution := estimate_resolution(remoteness)) is not None:
        uniforms = np.empty(count)
        uniforms[np.argsort(remoteness, kind="stable")] = create_uniforms(count)
        imputed = remoteness + resolution * (uniforms - 0.5)
        certain = np.sign(remoteness) * np.maximum(np.abs(remoteness) - resolution / 2, 0)
    remote = find_tail_outliers(imputed, certain, suspected)
    if remote.any():
        remote = np.isin(values, values[remote])
        distinct, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
        if len(distinct) <= _MAX_DESIGN_LEVEL_COUNT:
            remote &= 2 * sizes[codes] < count / len(distinct)
    return np.asarray(
        np.abs(remoteness) * (remote & (remote.mean() <= thresholds.MAX_REMOTE_SHARE))
    )


def select_contradicting_rows(
    remote: BoolArray,
    residuals: FloatArray,
    p_values: FloatArray,
    test_group: Callable[[BoolArray], float],
) -> BoolArray:
    """Mark the `remote` rows that do not share the fit of the others.

    `p_values` test the `residuals` from that fit, and `test_group` tests some rows together.
    """
    p_values = np.where(remote & ~np.isnan(p_values), p_values, 1.0)
    kept = remote & (p_values > thresholds.REMOTE_LEVEL / np.count_nonzero(remote))
    if np.array_equal(kept, remote) and not test_group(remote) < thresholds.REMOTE_LEVEL:
        return np.zeros_like(remote)
    # One kind of error gives a continuum of residuals, whose mild end is no better than the rest.
    while kept.any() and len(faulty := residuals[remote & ~kept]):
        mean, sd = faulty.mean(), max(faulty.std(), 1.0)
        log_odds = np.log(len(faulty) / kept.sum() / sd)
        is_faulty = kept & (log_odds + (residuals**2 - ((residuals - mean) / sd) ** 2) / 2 > 0)
        if not is_faulty.any():
            break
        kept &= ~is_faulty
    # Rows that each fit may still move a coefficient together: drop the worse half until not.
    while kept.any() and test_group(kept) < thresholds.REMOTE_AGREEMENT_LEVEL:
        kept &= p_values > np.median(p_values[kept])
    return remote & ~kept


def find_error_cluster_members(
    remoteness: FloatArray, contradicting: BoolArray, standardized: StandardizedScores
) -> BoolArray:
    """Mark the rows that are as remote in one covariate as a majority of `contradicting` rows.

    An event or an early censoring agrees with any high risk, so it cannot confirm a remote value.
    A row is excepted if its residual's whole interval is apart from the contradicting residuals.
    """
    faulty = contradicting & (remoteness > 0)
    if not faulty.any():
        return faulty
    cluster = remoteness >= _MIN_RELATIVE_REMOTENESS * np.median(remoteness[faulty])
    if not contradicting[cluster].mean() > thresholds.MIN_ERROR_CLUSTER_SHARE:
        return faulty
    residuals, (lower, upper) = standardized.residuals[faulty & cluster], standardized.bounds
    # Errors of both signs may lie on either side of a good row, so each sign has its own range.
    gaps = [
        np.maximum(lower - side.max(), side.min() - upper)
        for side in (residuals[residuals < 0], residuals[residuals >= 0])
        if len(side)
    ]
    return np.asarray(
        cluster & (np.min([np.full(len(lower), np.inf), *gaps], axis=0) < thresholds.TRIM_LIMIT)
    )


def compute_shift_p_value(change: FloatArray, information: FloatArray, df: int) -> float:
    """Test a change of the coefficients when rows are added, by a bound on Hausman's statistic.

    The change has less variance than the estimates without those rows, whose `information` it uses.
    """
    return float(special.chdtrc(df, change @ information @ change))
