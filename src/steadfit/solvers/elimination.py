"""Backward elimination of the steps of an isotonic fit (Schell and Singh 1997), in any family."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.solvers.divergence import SQUARED, compute_merge_cost
from steadfit.solvers.f_tail import compute_log_f_tail
from steadfit.solvers.isotonic import RowRuns
from steadfit.solvers.jit import kernel

# Costs are rounded to 36 bits, so that exact ties remain ties under a change of units.
_VELTKAMP_FACTOR = 2.0**17 + 1


class EliminationRule(NamedTuple):
    """The test of a step, and the constraints on the levels that remain."""

    divergence: int = SQUARED
    has_fixed_scale: bool = False  # True: the chi-squared test. False: the F test.
    min_size: float = 0.0  # In observations.
    max_levels: float = math.inf


class Merges(NamedTuple):
    """A sequence of merges of adjacent levels."""

    # Index of the isotonic level whose left boundary each merge removes.
    removed_boundaries: IntArray
    costs: FloatArray  # The increase in the deviance.
    deviances: FloatArray  # Before the merge.
    is_forced: BoolArray  # True if the levels before the merge violate a constraint.


@dataclass(frozen=True, eq=False)
class EliminationPath:
    """An isotonic fit and the sequence of merges that reduces it to one level."""

    levels: RowRuns
    is_increasing: bool
    merges: Merges
    df_resid: FloatArray  # Before each merge.
    statistics: FloatArray  # The F or likelihood-ratio statistic of each merge.
    log_p: FloatArray

    @classmethod
    def from_merges(
        cls, levels: RowRuns, is_increasing: bool, merges: Merges, df: float, rule: EliminationRule
    ) -> "EliminationPath":
        """Test each of `merges`. `df` is the observation count less the covariate count."""
        level_counts = np.arange(len(levels.means), 1, -1.0)
        merges = merges._replace(is_forced=merges.is_forced | (level_counts > rule.max_levels))
        df_resid, (statistics, log_p) = df - level_counts, np.empty((2, len(level_counts)))
        _test_merges(
            merges.costs, merges.deviances, df_resid, rule.has_fixed_scale, statistics, log_p
        )
        return cls(levels, is_increasing, merges, df_resid, statistics, log_p)

    @property
    def min_log_p(self) -> float:
        """The test statistic. The reduced fit is constant if and only if it exceeds log(sls)."""
        return float(self.log_p.min(initial=0.0, where=~self.merges.is_forced))

    def count_merges(self, log_sls: float) -> int:
        """Return the number of merges before the first optional one with `log_p <= log_sls`."""
        significant_indices = np.flatnonzero((self.log_p <= log_sls) & ~self.merges.is_forced)
        return int(significant_indices[0]) if len(significant_indices) else len(self.log_p)

    def find_level_starts(self, log_sls: float) -> IntArray:
        """Return the first row of each level that remains at the threshold `log_sls`."""
        retained = self.merges.removed_boundaries[self.count_merges(log_sls) :]
        return np.asarray(self.levels.starts[np.append(0, np.sort(retained))])


def order_merges(
    levels: RowRuns, sizes: FloatArray, is_increasing: bool, rule: EliminationRule
) -> Merges:
    """Merge monotone `levels`, of `sizes` observations, down to one: the cheapest pair first."""
    stride, level_count = 1 if is_increasing else -1, len(levels.means)
    keys, boundaries = np.empty(level_count - 1), np.empty(level_count, np.int64)
    weights, means, sizes = (
        item[::stride].copy() for item in (levels.weights, levels.means, sizes)
    )
    compute_merge_keys(
        rule.divergence, rule.min_size, weights, means, sizes, boundaries, level_count, keys
    )
    order = _argsort_stable(keys)
    costs = keys[order]
    is_forced = costs < 0
    costs[is_forced] = -1 / costs[is_forced]
    deviances = levels.deviance + np.append(0.0, np.cumsum(costs))[:-1]
    removed_boundaries = order + 1 if is_increasing else level_count - 1 - order
    return Merges(removed_boundaries, costs, deviances, is_forced)


def _argsort_stable(keys: FloatArray) -> IntArray:
    """Compute a stable argsort by two unstable sorts, which is several times faster in NumPy."""
    order = np.argsort(keys)
    sorted_keys, ranks = keys[order], np.zeros(len(keys), np.int64)
    np.cumsum(sorted_keys[1:] > sorted_keys[:-1], out=ranks[1:])
    return np.sort(ranks << 32 | order) & (2**32 - 1)


@kernel
def compute_merge_keys(
    divergence: int,
    min_size: float,
    weights: FloatArray,
    means: FloatArray,
    sizes: FloatArray,
    boundaries: IntArray,
    level_count: int,
    keys: FloatArray,
) -> None:
    """Set `keys[j]` to the key of the merge that removes the step after increasing level j.

    The key is the cost, or -1 / cost if one of the two levels is smaller than `min_size`, which
    puts those merges first. A merge only increases the adjacent keys. A pair whose key is less than
    both its neighbours' can therefore be merged immediately, and sorting the keys gives the order
    of a priority queue. Ties go to the lowest step. `weights`, `means`, `sizes` and `boundaries`
    are overwritten: they hold a stack of levels with decreasing keys up to `top`, and the
    unprocessed levels from `next_index`.
    """
    for i in range(level_count):
        boundaries[i] = i - 1
    top, next_index = 0, 1
    while top > 0 or next_index < level_count:
        next_key = math.inf
        if next_index < level_count:
            cost = compute_merge_cost(
                divergence, weights[top], means[top], weights[next_index], means[next_index]
            )
            next_key = _convert_to_key(cost, min(sizes[top], sizes[next_index]) < min_size)
        # Until its merge, the key of a step is that of the two levels beside it on the stack.
        if top > 0 and not keys[boundaries[top]] > next_key:
            weight, mean_difference = weights[top - 1] + weights[top], means[top] - means[top - 1]
            next_index -= 1
            means[next_index] = means[top - 1] + mean_difference * (weights[top] / weight)
            weights[next_index], sizes[next_index] = weight, sizes[top - 1] + sizes[top]
            boundaries[next_index] = boundaries[top - 1]
            top -= 2
            if top >= 0:
                continue
        top += 1
        weights[top], means[top] = weights[next_index], means[next_index]
        sizes[top], boundaries[top] = sizes[next_index], boundaries[next_index]
        if top > 0:
            keys[boundaries[top]] = next_key
        next_index += 1


@kernel
def compute_f_statistic(cost: float, deviance: float, df: float) -> float:
    """Return the F statistic of a merge, given the `deviance` and the residual `df` before it."""
    if df <= 0 or cost == 0:
        return 0.0
    return cost * df / deviance if deviance > 0 else math.inf


@kernel
def _convert_to_key(cost: float, is_forced: bool) -> float:
    scaled = cost * _VELTKAMP_FACTOR
    rounded = scaled - (scaled - cost)
    return -1 / rounded if is_forced else rounded


@kernel
def _test_merges(
    costs: FloatArray,
    deviances: FloatArray,
    df: FloatArray,
    has_fixed_scale: bool,
    statistics: FloatArray,
    log_p: FloatArray,
) -> None:
    for k in range(len(costs)):
        statistics[k] = (
            costs[k] if has_fixed_scale else compute_f_statistic(costs[k], deviances[k], df[k])
        )
        log_p[k] = compute_log_f_tail(statistics[k], math.inf if has_fixed_scale else df[k])
