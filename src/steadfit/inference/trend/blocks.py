"""Random blocks of rows that are equivalent to the full sequence under the null hypothesis.

For tie groups of equal size, the level sets of an isotonic fit to exchangeable responses are
distributed as blocks from uniform stick-breaking, sorted by their means. The fit to a longer
sequence equals the fit to the level sets of its segments. The groups are therefore partitioned into
segments of similar group size, and the cost of a replicate is logarithmic in segment length.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.jit import kernel

# Up to this count, each group is one block and the simulation is exact.
_MAX_EXACT_GROUP_COUNT = 32
# The probability of a false step near a point depends on sqrt(group size / distance to the nearer
# end). This is the maximum error of that quantity within a segment.
_SQRT_SIZE_TOLERANCE = 0.03


@dataclass(frozen=True, eq=False)
class GroupSegments:
    """Consecutive segments of tie groups, each treated as `group_counts` groups of equal size."""

    sizes: FloatArray
    group_counts: IntArray
    first_groups: IntArray  # The index of each segment's first tie group.

    @property
    def is_deterministic(self) -> bool:
        """Whether every replicate has the same blocks, in the order of x."""
        return bool((self.group_counts == 1).all())


@dataclass(frozen=True, eq=False)
class ReplicateBlocks:
    """The concatenated blocks of a batch of replicates."""

    sizes: FloatArray
    segment_indices: IntArray
    starts: IntArray  # Replicate r has the blocks from starts[r] up to starts[r + 1].


class BlockMeans(NamedTuple):
    """The sampled responses of `ReplicateBlocks`."""

    weights: FloatArray
    means: FloatArray
    within_ss: FloatArray  # Of each replicate.


def find_segments(sizes: FloatArray, required_starts: IntArray) -> GroupSegments:
    """Partition tie groups with the given `sizes`, in the order of x, into segments.

    A segment starts at each of the group indices `required_starts`, which include 0.
    """
    group_count = len(sizes)
    if group_count <= _MAX_EXACT_GROUP_COUNT:
        return GroupSegments(sizes, np.ones(group_count, np.int64), np.arange(group_count))
    if sizes.min() == sizes.max():
        counts = np.diff(required_starts, append=group_count)
        return GroupSegments(counts * sizes[0], counts, required_starts)
    middle = int(np.searchsorted(np.cumsum(sizes), sizes.sum() / 2))
    right_edges = group_count - _compute_bin_edges(sizes[middle:][::-1])
    edges = np.union1d(_compute_bin_edges(sizes[:middle]), right_edges)[:-1]
    # Small groups between large ones contribute little, so groups are weighted by size.
    weighted_roots = sizes * np.sqrt(sizes)
    bin_sizes = np.add.reduceat(sizes, edges)
    first_bins = _merge_bins(bin_sizes, np.add.reduceat(weighted_roots, edges) / bin_sizes)
    starts = np.union1d(edges[first_bins], required_starts)
    totals = np.add.reduceat(sizes, starts)
    typical_sizes = (np.add.reduceat(weighted_roots, starts) / totals) ** 2
    counts = np.maximum(np.rint(totals / typical_sizes), 1).astype(np.int64)
    return GroupSegments(totals, counts, starts)


def _compute_bin_edges(sizes: FloatArray) -> IntArray:
    """Return edges of bins that double in cumulative size. A dominant group is its own bin."""
    cumulative_sizes = np.cumsum(sizes)
    singleton_indices = np.flatnonzero(sizes > cumulative_sizes / 6)
    edges = [0]
    while edges[-1] < len(sizes):
        doubled = np.searchsorted(cumulative_sizes, 2 * cumulative_sizes[edges[-1]], side="right")
        edges.append(max(int(doubled), edges[-1] + 1))
    return np.union1d(edges, np.append(singleton_indices, singleton_indices + 1))


def _merge_bins(bin_sizes: FloatArray, sqrt_sizes: FloatArray) -> list[int]:
    """Merge adjacent bins of similar group size. Return the first bin index of each segment."""
    distance = np.minimum(np.cumsum(bin_sizes), np.cumsum(bin_sizes[::-1])[::-1]) - bin_sizes / 2
    tolerances = _SQRT_SIZE_TOLERANCE * np.sqrt(distance)
    first_bins = [0]
    for last in range(1, len(bin_sizes)):
        merged = slice(first_bins[-1], last + 1)
        mean_sqrt_size = bin_sizes[merged] @ sqrt_sizes[merged] / bin_sizes[merged].sum()
        if (np.abs(sqrt_sizes[merged] - mean_sqrt_size) > tolerances[merged]).any():
            first_bins.append(last)
    return first_bins


def sample_blocks(
    segments: GroupSegments, max_replicates: int, has_integer_sizes: bool, rng: np.random.Generator
) -> ReplicateBlocks:
    """Sample the blocks of at most `max_replicates` replicates."""
    # The expected number of blocks in a segment is about log(group count) + 0.6.
    capacity = int(max_replicates * (np.log(segments.group_counts) + 1).sum()) + 1000
    sizes, segment_indices = np.empty(capacity), np.empty(capacity, np.int64)
    starts = np.zeros(max_replicates + 1, np.int64)
    replicate_count = _sample_stick_breaking(
        segments.sizes,
        segments.group_counts,
        has_integer_sizes,
        rng,
        sizes,
        segment_indices,
        starts,
    )
    return ReplicateBlocks(
        sizes[: starts[replicate_count]],
        segment_indices[: starts[replicate_count]],
        starts[: replicate_count + 1],
    )


@kernel
def _sample_stick_breaking(
    totals: FloatArray,
    group_counts: IntArray,
    has_integer_sizes: bool,
    rng: np.random.Generator,
    sizes: FloatArray,
    segment_indices: IntArray,
    starts: IntArray,
) -> int:
    block_count = 0
    for replicate in range(len(starts) - 1):
        for segment in range(len(totals)):
            remaining_groups, remaining_size, group_size = (
                group_counts[segment],
                totals[segment],
                totals[segment] / group_counts[segment],
            )
            while remaining_groups > 0:
                if block_count == len(sizes):
                    return replicate
                remaining_groups = (
                    int(rng.random() * remaining_groups) if remaining_groups > 1 else 0
                )
                next_remaining_size = (
                    np.floor(remaining_groups * group_size + 0.5)
                    if has_integer_sizes
                    else remaining_groups * group_size
                )
                sizes[block_count], segment_indices[block_count] = (
                    remaining_size - next_remaining_size,
                    segment,
                )
                block_count, remaining_size = block_count + 1, next_remaining_size
        starts[replicate + 1] = block_count
    return len(starts) - 1
