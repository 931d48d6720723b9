"""Approximate block means under permutation, in time independent of the row count.

Responses that contribute a large fraction of the variance are assigned to blocks individually. For
the remaining responses, a block samples observed values from the tails, to a depth that depends on
its size, and approximates the sum of the others by matching three moments. The difference from the
known total is then distributed over the large blocks, which corrects sampling with replacement to
sampling without replacement.
"""

import math
from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.inference.trend.blocks import BlockMeans, ReplicateBlocks
from steadfit.solvers.jit import kernel

# Fraction of the total sum of squares above which a response is extreme; at most 128 are.
_EXTREME_SS_FRACTION = 1 / 128
# Bound on the fourth moment of the approximated values, relative to the squared block variance.
_MAX_APPROXIMATED_KURTOSIS = 0.02
_MIN_APPROXIMATED_BLOCK_SIZE = 16  # Smaller blocks sample only observed values.
# Below this fraction of the rows, the finite population correction is negligible.
_LARGE_BLOCK_FRACTION = 0.01
_MAX_VALUE_COUNT = 1024
# A power of two, so that scaling a uniform variate to an index is exact.
_GUIDE_TABLE_SIZE = 1024


class _TailSamplingTable(NamedTuple):
    """Sampling parameters; entry k is for blocks of 2**(k - 1) to 2**k - 1 non-extreme rows."""

    values: FloatArray  # Sorted by descending distance from the median.
    cumulative_counts: FloatArray  # The number of rows up to and including each value.
    tail_counts: IntArray  # The number of leading values that are sampled exactly.
    guide_table: IntArray  # Index of the first tail value in each equal-probability interval.
    # Scale of the exponential gaps between rows that sample a tail value.
    gap_scale: FloatArray
    mean: FloatArray  # Moments of the remaining (central) values.
    sd: FloatArray
    skewness: FloatArray


class ApproximatePermutationSampler:
    """Samples the block means and the within-block sum of squares of each replicate."""

    def __init__(self, values: FloatArray, counts: IntArray) -> None:
        frequencies = counts.astype(float)
        self._mean = float(frequencies @ values / frequencies.sum())
        squares = (values - self._mean) ** 2
        self._total_ss = float(frequencies @ squares)
        is_extreme = squares > _EXTREME_SS_FRACTION * self._total_ss
        self._extremes = np.repeat(values[is_extreme], counts[is_extreme])
        self._lattice_spacing = _find_lattice_spacing(values)
        ordinary = _bin_values(values[~is_extreme], frequencies[~is_extreme])
        self._tail_table = _build_tail_table(*ordinary, self._total_ss / frequencies.sum())
        self._total = float(ordinary[0] @ ordinary[1])

    def __call__(self, blocks: ReplicateBlocks, rng: np.random.Generator) -> BlockMeans:
        sums, unassigned_counts = np.zeros(len(blocks.sizes)), blocks.sizes.copy()
        _assign_extreme_values(self._extremes, unassigned_counts, blocks.starts, rng, sums)
        _add_ordinary_values(
            *self._tail_table, self._total, unassigned_counts, blocks.starts, rng, sums
        )
        if self._lattice_spacing:
            # Sums of lattice values are discrete, and a p-value must include each atom in full.
            sums = np.rint(sums / self._lattice_spacing) * self._lattice_spacing
        means = sums / blocks.sizes
        between_ss = np.add.reduceat(blocks.sizes * (means - self._mean) ** 2, blocks.starts[:-1])
        return BlockMeans(blocks.sizes, means, np.maximum(self._total_ss - between_ss, 0.0))


def _find_lattice_spacing(values: FloatArray) -> float:
    """Return the spacing of which all `values` are multiples, or 0. One centred value is 0."""
    if not 1 < len(values) <= _MAX_VALUE_COUNT:
        return 0.0
    spacing = float(np.diff(values).min())
    if spacing < 1e-9 * (values[-1] - values[0]):
        return 0.0
    multiples = values / spacing
    return spacing if np.abs(multiples - np.rint(multiples)).max() < 1e-6 else 0.0


def _bin_values(values: FloatArray, frequencies: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Replace close values by bin means. Bins are narrow in the tails and span no large gap."""
    if len(values) <= _MAX_VALUE_COUNT:
        return values, frequencies
    cumulative_counts = np.cumsum(frequencies)
    tail_ranks = np.geomspace(1, cumulative_counts[-1] / 2, _MAX_VALUE_COUNT // 4)
    by_rank = np.searchsorted(
        cumulative_counts, np.append(tail_ranks, cumulative_counts[-1] - tail_ranks)
    )
    by_value = np.searchsorted(values, np.linspace(values[0], values[-1], _MAX_VALUE_COUNT // 2))
    bin_starts = np.union1d(by_rank, by_value)
    totals = np.add.reduceat(frequencies, bin_starts)
    return np.add.reduceat(frequencies * values, bin_starts) / totals, totals


def _build_tail_table(
    values: FloatArray, frequencies: FloatArray, variance: float
) -> _TailSamplingTable:
    order = np.argsort(-np.abs(values), kind="stable")
    values, frequencies = values[order], frequencies[order]
    # Row j holds the sums of powers 0 to 4 over the values from j on.
    powers = frequencies[:, None] * values[:, None] ** np.arange(5)
    suffix_sums = np.vstack([np.cumsum(powers[::-1], axis=0)[::-1], np.zeros(5)])
    total = suffix_sums[0, 0]
    sizes = 2.0 ** np.arange(-1, 63)
    tail_counts = np.searchsorted(
        -suffix_sums[:, 4], -_MAX_APPROXIMATED_KURTOSIS * sizes * variance**2 * total
    )
    tail_counts[sizes < _MIN_APPROXIMATED_BLOCK_SIZE] = len(values)
    central_count = suffix_sums[tail_counts, 0]
    mean, second_moment, third_moment = (
        suffix_sums[tail_counts, 1:4] / np.maximum(central_count, 1)[:, None]
    ).T
    sd = np.sqrt(np.maximum(second_moment - mean**2, 0))
    with np.errstate(divide="ignore", invalid="ignore"):
        gap_scale = 1 / np.log(total / central_count)
        skewness = np.where(
            sd > 1e-6 * abs(mean),
            (third_moment - 3 * mean * second_moment + 2 * mean**3) / sd**3,
            0,
        )
    cumulative_counts = np.cumsum(frequencies)
    guide_table = np.searchsorted(
        cumulative_counts,
        np.outer(
            cumulative_counts[tail_counts - 1], np.arange(_GUIDE_TABLE_SIZE) / _GUIDE_TABLE_SIZE
        ),
        "right",
    )
    return _TailSamplingTable(
        values,
        cumulative_counts,
        tail_counts,
        guide_table,
        gap_scale,
        mean.copy(),
        sd,
        np.nan_to_num(skewness),
    )


@kernel
def _assign_extreme_values(
    extremes: FloatArray,
    unassigned_counts: FloatArray,
    starts: IntArray,
    rng: np.random.Generator,
    sums: FloatArray,
) -> None:
    """Assign each of `extremes` to an unassigned row, uniformly at random."""
    for replicate in range(len(starts) - 1):
        start, stop = starts[replicate], starts[replicate + 1]
        row_count = 0.0
        for block in range(start, stop):
            row_count += unassigned_counts[block]
        for k in range(len(extremes)):
            row_index, block = np.floor(rng.random() * (row_count - k)), start
            while row_index >= unassigned_counts[block] and block < stop - 1:
                row_index -= unassigned_counts[block]
                block += 1
            unassigned_counts[block] -= 1
            sums[block] += extremes[k]


@kernel
def _add_ordinary_values(
    values: FloatArray,
    cumulative_counts: FloatArray,
    tail_counts: IntArray,
    guide_table: IntArray,
    gap_scale: FloatArray,
    mean: FloatArray,
    sd: FloatArray,
    skewness: FloatArray,
    total: float,
    unassigned_counts: FloatArray,
    starts: IntArray,
    rng: np.random.Generator,
    sums: FloatArray,
) -> None:
    min_large_size = _LARGE_BLOCK_FRACTION * cumulative_counts[-1]
    for replicate in range(len(starts) - 1):
        excess, large_row_count = -total, 0.0
        for block in range(starts[replicate], starts[replicate + 1]):
            k = math.frexp(unassigned_counts[block])[1]
            block_sum, central_count, row_position = 0.0, unassigned_counts[block], 0.0
            while tail_counts[k] > 0:
                row_position += 1 + np.floor(rng.standard_exponential() * gap_scale[k])
                if row_position > unassigned_counts[block]:
                    break
                uniform = rng.random()
                rank, value_index = (
                    uniform * cumulative_counts[tail_counts[k] - 1],
                    guide_table[k, int(uniform * _GUIDE_TABLE_SIZE)],
                )
                while value_index < tail_counts[k] - 1 and cumulative_counts[value_index] <= rank:
                    value_index += 1
                block_sum, central_count = block_sum + values[value_index], central_count - 1
            if central_count > 0:
                block_sum += _approximate_sum(
                    central_count, mean[k], sd[k], skewness[k], rng.standard_normal()
                )
            sums[block] += block_sum
            excess += block_sum
            large_row_count += unassigned_counts[block] * (
                unassigned_counts[block] >= min_large_size
            )
        for block in range(starts[replicate], starts[replicate + 1]):
            if unassigned_counts[block] >= min_large_size or large_row_count == 0:
                sums[block] -= (
                    excess
                    * unassigned_counts[block]
                    / (large_row_count if large_row_count > 0 else cumulative_counts[-1])
                )


@kernel
def _approximate_sum(count: float, mean: float, sd: float, skewness: float, z: float) -> float:
    """Map the normal deviate `z` to a sum of `count` values, by the Cornish-Fisher expansion."""
    sqrt_count = math.sqrt(count)
    skew_correction = skewness / (6 * sqrt_count)
    return count * mean + sqrt_count * sd * (z + skew_correction * (z * z - 1)) / math.sqrt(
        1 + 2 * skew_correction * skew_correction
    )
