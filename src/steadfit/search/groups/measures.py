"""Each group's level, spread and share of repeated values, with their sampling errors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.search.groups.heterogeneity import GroupMeasure

# The prior scales of the between-group SDs. The data override them from about ten groups.
_LEVEL_TAU_SCALE = 0.25  # In SDs of a subject's residual, or in log rate, odds or hazard.
_SPREAD_TAU_SCALE = 0.12  # In log SD.
_REPEAT_TAU_SCALE = 0.1  # In twice the arcsine of the root of a share: 0.05 at a share of 0.5.
_MIN_CENTRED_SIZE = 5  # The median of fewer subjects adds more noise than it removes.
_WINSORIZED_SHARE = 0.02  # At each end, so that a gross error has a bounded effect on a level.
# A rank test is more precise than a mean under skewed errors, but by no more than this factor.
_MAX_RANK_GAIN = 1.5
_MIN_VARIANCE_RATIO = 1e-12  # Keeps the logarithm of a constant group's spread finite.
_MIN_TAIL = 1e-300


@dataclass(frozen=True, eq=False)
class Nesting:
    """The subject of each row and the group of each subject, numbered from 0 without gaps."""

    row_subjects: IntArray
    subject_groups: IntArray

    @cached_property
    def row_groups(self) -> IntArray:
        return self.subject_groups[self.row_subjects]

    @cached_property
    def subject_sizes(self) -> IntArray:
        return np.bincount(self.row_subjects)

    @cached_property
    def subject_counts(self) -> IntArray:
        return np.bincount(self.subject_groups)

    def sum_by_subject(self, row_values: FloatArray) -> FloatArray:
        return np.asarray(np.bincount(self.row_subjects, row_values), dtype=float)

    def sum_by_group(self, subject_values: FloatArray) -> FloatArray:
        return np.asarray(np.bincount(self.subject_groups, subject_values), dtype=float)


def compute_percentiles(values: FloatArray, groups: IntArray) -> FloatArray:
    """Rank each value among the other groups' values, on a scale from 0 to 1.

    An ordinary group's percentiles are uniform, whatever the errors' distribution. A group's values
    between the same two others are spaced evenly, so that only equal values are tied.
    """
    series = pd.Series(values)
    ranks = (series.rank() - series.groupby(groups).rank()).to_numpy()
    gaps = series.groupby(groups * (2 * len(values) + 1) + (2 * ranks).astype(np.int64))
    fractions = (gaps.rank() / (gaps.transform("size") + 1)).to_numpy()
    return np.asarray((ranks + fractions) / (len(values) - np.bincount(groups)[groups] + 1))


def _compute_folded_scores(deviations: FloatArray, groups: IntArray) -> FloatArray:
    """Give each deviation the half-normal score of its size, as Fligner and Killeen (1976) do."""
    # The two values around a median are equally far from it, which rounding error must not alter.
    percentiles = compute_percentiles(np.abs(deviations).astype(np.float32).astype(float), groups)
    return np.asarray(np.sign(deviations) * special.ndtri((1 + percentiles) / 2))


def _compute_centres(means: FloatArray, nesting: Nesting) -> FloatArray:
    """Return the median of each subject's group, or the overall median if the group is small."""
    medians = pd.Series(means).groupby(nesting.subject_groups).median().to_numpy()
    centres = np.where(nesting.subject_counts >= _MIN_CENTRED_SIZE, medians, np.median(means))
    return np.asarray(centres[nesting.subject_groups])


def _compute_subject_means(
    residuals: FloatArray, nesting: Nesting
) -> tuple[FloatArray, FloatArray]:
    """Return each subject's mean, and its relative SD if the correlation is exchangeable."""
    sizes = nesting.subject_sizes
    means = nesting.sum_by_subject(residuals) / sizes
    if sizes.min() == sizes.max():
        return means, np.ones(len(means))
    scores = special.ndtri((pd.Series(residuals).rank().to_numpy() - 0.5) / len(residuals))
    deviations = scores - (nesting.sum_by_subject(scores) / sizes)[nesting.row_subjects]
    within_share = min(deviations @ deviations / np.sum(sizes - 1), 1.0)
    return means, np.sqrt(1 - within_share + within_share / sizes)


def measure_level(residuals: FloatArray, nesting: Nesting, spread: GroupMeasure) -> GroupMeasure:
    """The subjects' winsorized mean, in SDs within groups, with the tail of a rank test."""
    means, deviations = _compute_subject_means(residuals, nesting)
    counts, centres = nesting.subject_counts, _compute_centres(means, nesting)
    scaled = (means - centres) / deviations
    clipped = np.clip(scaled, *np.quantile(scaled, [_WINSORIZED_SHARE, 1 - _WINSORIZED_SHARE]))
    values = (centres + clipped * deviations) / (clipped.std() or scaled.std() or 1.0)
    precisions = nesting.sum_by_group(deviations**-2)
    estimates = nesting.sum_by_group((values - values.mean()) / deviations**2) / precisions
    # A group with a wide spread has a less certain mean.
    spreads = np.exp(np.fmax(spread.estimates, 0))
    errors = spreads / np.sqrt(precisions)
    percentiles = compute_percentiles(
        (means - np.median(means)) / deviations, nesting.subject_groups
    )
    deviates = nesting.sum_by_group(special.ndtri(percentiles)) / np.sqrt(counts) / spreads
    limits = _MAX_RANK_GAIN * np.abs(estimates) / errors
    return GroupMeasure(estimates, errors, _LEVEL_TAU_SCALE, np.clip(deviates, -limits, limits))


@np.errstate(divide="ignore", invalid="ignore")
def measure_spread(residuals: FloatArray, nesting: Nesting) -> GroupMeasure:
    """The log SD of the normal scores, pooled between and within subjects."""
    groups, counts, sizes = nesting.subject_groups, nesting.subject_counts, nesting.subject_sizes
    means, deviations = _compute_subject_means(residuals, nesting)
    scores = _compute_folded_scores((means - _compute_centres(means, nesting)) / deviations, groups)
    squares = nesting.sum_by_group((scores - (nesting.sum_by_group(scores) / counts)[groups]) ** 2)
    df = counts - 1.0
    if sizes.max() > 1:
        subject_squares, subject_df = _compute_within_squares(residuals, means, nesting)
        squares = squares + nesting.sum_by_group(subject_squares)
        df = df + nesting.sum_by_group(subject_df)
    df = np.where(df >= 1, df, np.nan)
    ratios = np.maximum(squares / df, _MIN_VARIANCE_RATIO)
    lower, upper = special.chdtr(df, df * ratios), special.chdtrc(df, df * ratios)
    deviates = np.sign(upper - lower) * special.ndtri(np.maximum(np.fmin(lower, upper), _MIN_TAIL))
    estimates = np.log(ratios * df / special.chdtri(df, 0.5)) / 2  # Median-unbiased.
    return GroupMeasure(estimates, 1 / np.sqrt(2 * df), _SPREAD_TAU_SCALE, deviates)


def _compute_within_squares(
    residuals: FloatArray, means: FloatArray, nesting: Nesting
) -> tuple[FloatArray, FloatArray]:
    """Return each subject's sum of squares and df, scaled to vary as a chi-squared does."""
    subjects, sizes = nesting.row_subjects, nesting.subject_sizes
    rows = np.flatnonzero(sizes[subjects] > 1)
    shares = 1 - 1 / sizes[subjects[rows]]
    deviations = (residuals - means[subjects])[rows] / np.sqrt(shares)
    groups = nesting.row_groups[rows]
    if groups.min() == groups.max():  # No other group has repeated rows to compare with.
        return np.zeros(len(sizes)), np.zeros(len(sizes))
    scores = _compute_folded_scores(deviations, groups)
    squares = np.asarray(np.bincount(subjects[rows], shares * scores**2, len(sizes)), dtype=float)
    df = (sizes - 1).astype(float)
    # Serial correlation and subjects' own variances make the sums vary more than that.
    group_variances = nesting.sum_by_group(squares) / np.maximum(nesting.sum_by_group(df), 1)
    relative = squares / np.maximum(group_variances, _MIN_VARIANCE_RATIO)[nesting.subject_groups]
    excess = max(np.sum((relative - df) ** 2) / (2 * df.sum()), 1.0)
    return squares / excess, df / excess


@np.errstate(divide="ignore", invalid="ignore")
def measure_event_level(
    events: FloatArray, expected: FloatArray, trials: FloatArray | None, nesting: Nesting
) -> GroupMeasure:
    """The log ratio of observed to expected events, or of their odds if there are `trials`.

    The variance is binomial or Poisson, times the subjects' dispersion within their groups.
    """
    variances = expected if trials is None else expected * (1 - expected / trials)
    events, expected, variances = map(nesting.sum_by_subject, (events, expected, variances))
    total, mean, variance = map(nesting.sum_by_group, (events, expected, variances))
    mean = np.where(variance > 0, mean, np.nan)
    dispersion = _estimate_dispersion(events, expected, variances, nesting)
    estimates = np.log((total + 0.5) / (mean + 0.5))
    if trials is None:
        # A negative binomial has the skewness of a sum of overdispersed counts.
        size = mean / max(dispersion - 1, 1e-6)
        half_deviance = special.xlogy(total, total / mean) - (total + size) * np.log1p(
            (total - mean) / (mean + size)
        )
        information = mean / dispersion
    else:
        size = nesting.sum_by_group(nesting.sum_by_subject(trials))
        information = mean * (1 - mean / size)
        scale = dispersion * variance / information
        half_deviance = (
            special.rel_entr(total, mean) + special.rel_entr(size - total, size - mean)
        ) / scale
        estimates -= np.log((size - total + 0.5) / (size - mean + 0.5))
        information /= scale
    deviates = np.sign(total - mean) * np.sqrt(2 * np.maximum(half_deviance, 0))
    return GroupMeasure(estimates, 1 / np.sqrt(information), _LEVEL_TAU_SCALE, deviates)


def _estimate_dispersion(
    events: FloatArray, expected: FloatArray, variances: FloatArray, nesting: Nesting
) -> float:
    """Return the variance of subjects' totals within groups over the nominal one, at least 1."""
    groups, residuals = nesting.subject_groups, events - expected
    shares = np.nan_to_num(variances / nesting.sum_by_group(variances)[groups])
    centred = residuals - shares * nesting.sum_by_group(residuals)[groups]
    nominal = variances @ (1 - shares)
    return max(float(centred @ centred / nominal), 1.0) if nominal > 0 else 1.0


def find_repeats(
    values: FloatArray, times: FloatArray, nesting: Nesting
) -> tuple[BoolArray, BoolArray]:
    """Return the masks of rows that follow another of their subject, and that repeat its value."""
    order = np.lexsort((times, nesting.row_subjects))
    follows, repeats = np.zeros((2, len(values)), dtype=bool)
    follows[order[1:]] = np.diff(nesting.row_subjects[order]) == 0
    repeats[order[1:]] = np.diff(values[order]) == 0
    return follows, follows & repeats


@np.errstate(divide="ignore", invalid="ignore")
def measure_repeats(follows: BoolArray, repeats: BoolArray, nesting: Nesting) -> GroupMeasure:
    """The share of repeated values, less all the other groups', on the arcsine scale."""
    events, trials = (nesting.sum_by_subject(mask.astype(float)) for mask in (repeats, follows))
    total, size = nesting.sum_by_group(events), nesting.sum_by_group(trials)
    size = np.where(size > 0, size, np.nan)
    rates = np.nan_to_num(total / size)[nesting.subject_groups]
    dispersion = _estimate_dispersion(events, trials * rates, trials * rates * (1 - rates), nesting)
    other_size, pooled = trials.sum() - size, total.sum() / trials.sum()
    half_deviance = sum(
        special.rel_entr(count, n * pooled) + special.rel_entr(n - count, n * (1 - pooled))
        for count, n in ((total, size), (total.sum() - total, other_size))
    )
    own, others = np.arcsin(np.sqrt([total / size, (total.sum() - total) / other_size]))
    estimates = 2 * (own - others)
    deviates = np.sign(estimates) * np.sqrt(2 * np.maximum(half_deviance, 0) / dispersion)
    errors = np.sqrt(dispersion / size)
    return GroupMeasure(estimates, errors, _REPEAT_TAU_SCALE, deviates)
