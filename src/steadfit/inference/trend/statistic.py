"""The trend statistic of each replicate: the minimum p-value during backward elimination."""

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.inference.trend.blocks import BlockMeans, ReplicateBlocks
from steadfit.solvers.divergence import SQUARED, compute_pooled_deviance
from steadfit.solvers.elimination import EliminationRule, compute_f_statistic, compute_merge_keys
from steadfit.solvers.f_tail import compute_log_f_tail
from steadfit.solvers.isotonic import has_lower_deviance, pool_violators
from steadfit.solvers.jit import kernel

# Responses are scaled to at most 1, so a smaller sum of squares is rounding error.
_EXACT_FIT_SSE = 1e-27


def compute_trend_statistics(
    blocks: ReplicateBlocks,
    sample: BlockMeans,
    nobs: float,
    rule: EliminationRule,
    flat_deviance: float,
    method: str,
) -> tuple[FloatArray, FloatArray]:
    """Return the trend statistic and the isotonic deviance of each replicate.

    The statistic is the minimum log p-value, or under a fixed scale the maximum likelihood ratio.
    `rule.min_size` is in units of weight. `flat_deviance` is not used for Gaussian errors.
    """
    max_block_count = int(np.diff(blocks.starts).max())
    statistics, deviances = np.empty((2, len(sample.within_ss)))
    weights, means, sizes, keys, f_statistics = np.empty((5, 2 * max_block_count))
    _eliminate_replicates(
        blocks.segment_indices,
        blocks.starts,
        sample.weights,
        sample.means,
        sample.within_ss,
        float(nobs),
        float(flat_deviance),
        rule.divergence,
        rule.has_fixed_scale,
        rule.min_size,
        method == "down",
        method != "up",
        weights,
        means,
        sizes,
        keys,
        f_statistics,
        np.zeros(2 * max_block_count, np.int64),
        statistics,
        deviances,
    )
    return statistics, deviances


@kernel
def _eliminate_replicates(
    segment_indices: IntArray,
    starts: IntArray,
    block_weights: FloatArray,
    block_means: FloatArray,
    within_ss: FloatArray,
    nobs: float,
    flat_deviance: float,
    divergence: int,
    has_fixed_scale: bool,
    min_size: float,
    skip_increasing: bool,
    fit_decreasing: bool,
    weights: FloatArray,
    means: FloatArray,
    sizes: FloatArray,
    keys: FloatArray,
    f_statistics: FloatArray,
    boundaries: IntArray,
    statistics: FloatArray,
    deviances: FloatArray,
) -> None:
    for replicate in range(len(statistics)):
        start, stop = starts[replicate], starts[replicate + 1]
        level_count, deviance = 0, 0.0
        for is_decreasing in range(int(skip_increasing), int(fit_decreasing) + 1):
            # The second direction uses the buffer after the first, and is copied to the front if
            # its deviance is lower.
            trial_weights, trial_means = weights[level_count:], means[level_count:]
            _copy_sorted_blocks(
                block_weights,
                segment_indices,
                block_means,
                start,
                stop,
                is_decreasing,
                trial_weights,
                trial_means,
            )
            trial_count, pooling_sse = pool_violators(
                trial_weights, trial_means, boundaries, stop - start, 1e-15
            )
            trial_deviance = within_ss[replicate] + pooling_sse
            if divergence != SQUARED:
                trial_deviance = flat_deviance - compute_pooled_deviance(
                    divergence, trial_weights, trial_means, trial_count
                )
            if level_count == 0 or has_lower_deviance(trial_deviance, deviance):
                for i in range(trial_count):
                    weights[i], means[i] = trial_weights[i], trial_means[i]
                    sizes[i] = weights[i]
                level_count, deviance = trial_count, trial_deviance
        compute_merge_keys(
            divergence, min_size, weights, means, sizes, boundaries, level_count, keys
        )
        _sort_by_insertion(keys, level_count - 1)
        deviances[replicate] = deviance = deviance if deviance > _EXACT_FIT_SSE else 0.0
        if has_fixed_scale:
            statistics[replicate] = max(keys[level_count - 2], 0.0) if level_count > 1 else 0.0
            continue
        for k in range(level_count - 1):
            cost, df = -1 / keys[k] if keys[k] < 0 else keys[k], nobs - level_count + k
            f_statistics[k] = 0.0 if keys[k] < 0 else compute_f_statistic(cost, deviance, df)
            deviance += cost
        # An earlier merge has fewer degrees of freedom, so only a larger F can lower the p-value.
        min_log_p, max_f = 0.0, 0.0
        for k in range(level_count - 2, -1, -1):
            if f_statistics[k] > max_f:
                max_f = f_statistics[k]
                min_log_p = min(min_log_p, compute_log_f_tail(max_f, nobs - level_count + k))
        statistics[replicate] = min_log_p


@kernel
def _copy_sorted_blocks(
    sizes: FloatArray,
    segment_indices: IntArray,
    means: FloatArray,
    start: int,
    stop: int,
    is_decreasing: int,
    weights: FloatArray,
    level_means: FloatArray,
) -> None:
    """Copy the blocks, reversed if `is_decreasing`, and sort them by mean within each segment."""
    segment_start, current_segment = 0, -1
    for i in range(stop - start):
        block = stop - 1 - i if is_decreasing else start + i
        if segment_indices[block] != current_segment:
            segment_start, current_segment = i, segment_indices[block]
        j = i
        while j > segment_start and level_means[j - 1] > means[block]:
            weights[j], level_means[j] = weights[j - 1], level_means[j - 1]
            j -= 1
        weights[j], level_means[j] = sizes[block], means[block]


@kernel
def _sort_by_insertion(values: FloatArray, count: int) -> None:
    """Sort `values[:count]` by insertion, which is fastest for about a dozen values."""
    for i in range(1, count):
        value, j = values[i], i
        while j > 0 and values[j - 1] > value:
            values[j] = values[j - 1]
            j -= 1
        values[j] = value
