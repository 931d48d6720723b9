"""Block means under permutation, from explicit shuffles of the rows."""

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.inference.trend.blocks import BlockMeans, ReplicateBlocks
from steadfit.solvers.jit import kernel

# More rows are shuffled once per batch, and then in at most this many chunks of consecutive rows.
MAX_CHUNK_COUNT = 4096


class ShuffleSampler:
    """Permutes pairs of a response and its weight, each repeated `counts` times."""

    def __init__(self, values: FloatArray, weights: FloatArray, counts: IntArray) -> None:
        self._values, self._weights = np.repeat(values, counts), np.repeat(weights, counts)
        self._mean = float(np.average(self._values, weights=self._weights))
        self._total_ss = float(self._weights @ (self._values - self._mean) ** 2)
        self._chunk_bits = ((len(self._values) - 1) // MAX_CHUNK_COUNT).bit_length()
        # A random rotation of a uniform permutation is uniform, and takes constant time. Replicates
        # that share a permutation are nearly independent if the row count is much larger than their
        # count.
        self._replicates_per_shuffle = int(np.clip(len(self._values) // 32, 1, 8))

    def __call__(self, blocks: ReplicateBlocks, rng: np.random.Generator) -> BlockMeans:
        order = rng.permutation(len(self._values))
        values, weights = self._values[order], self._weights[order]
        # One complex sum carries the weight in its real part and the response in its imaginary.
        row_sums = np.append(0.0, np.cumsum(weights * (1 + 1j * values)))
        chunk_order = np.arange((len(values) >> self._chunk_bits) + 1)
        block_weights, means = np.empty((2, len(blocks.sizes)))
        result = BlockMeans(block_weights, means, np.empty(len(blocks.starts) - 1))
        _sample_block_means(
            values,
            weights,
            row_sums,
            float(weights.min()),
            self._mean,
            self._total_ss,
            self._chunk_bits,
            chunk_order,
            np.zeros(len(chunk_order), complex),
            self._replicates_per_shuffle,
            blocks.sizes,
            blocks.starts,
            rng,
            *result,
        )
        return result


@kernel
def _sample_block_means(
    values: FloatArray,
    weights: FloatArray,
    row_sums: np.ndarray,
    min_weight: float,
    grand_mean: float,
    total_ss: float,
    chunk_bits: int,
    chunk_order: IntArray,
    chunk_sums: np.ndarray,
    replicates_per_shuffle: int,
    sizes: FloatArray,
    starts: IntArray,
    rng: np.random.Generator,
    block_weights: FloatArray,
    means: FloatArray,
    within_ss: FloatArray,
) -> None:
    row_count, mask = len(values), (1 << chunk_bits) - 1
    for replicate in range(len(within_ss)):
        if replicate % replicates_per_shuffle == 0:
            _shuffle_chunks(row_sums, chunk_bits, chunk_order, chunk_sums, rng)
        position = offset = int(rng.random() * row_count)
        residual_ss, previous_sum = total_ss, 0j
        # The first pass only evaluates the prefix sum at `offset`.
        for block in range(starts[replicate] - 1, starts[replicate + 1]):
            is_block = block >= starts[replicate]
            position += int(sizes[block]) if is_block else 0
            if position >= row_count:
                position, previous_sum = position - row_count, previous_sum - row_sums[row_count]
            first_row = chunk_order[position >> chunk_bits] << chunk_bits
            prefix_sum = chunk_sums[position >> chunk_bits] + (
                row_sums[first_row + (position & mask)] - row_sums[first_row]
            )
            if is_block:
                block_sum = prefix_sum - previous_sum
                block_weights[block] = max(block_sum.real, min_weight)
                means[block] = block_sum.imag / block_weights[block]
                residual_ss -= block_weights[block] * (means[block] - grand_mean) ** 2
            previous_sum = prefix_sum
        # Catastrophic cancellation: sum the squared deviations directly.
        if residual_ss < 1e-5 * total_ss:
            residual_ss, position = 0.0, offset
            for block in range(starts[replicate], starts[replicate + 1]):
                for _ in range(int(sizes[block])):
                    row = (chunk_order[position >> chunk_bits] << chunk_bits) + (position & mask)
                    residual_ss += weights[row] * (values[row] - means[block]) ** 2
                    position = position + 1 if position + 1 < row_count else 0
        within_ss[replicate] = residual_ss


@kernel
def _shuffle_chunks(
    row_sums: np.ndarray,
    chunk_bits: int,
    chunk_order: IntArray,
    chunk_sums: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Shuffle `chunk_order` (Fisher-Yates) but for its last, partial chunk; fill `chunk_sums`."""
    chunk_count, total, uniform = len(chunk_order) - 1, 0j, 0.0
    for i in range(chunk_count):
        # Two indices below a few thousand use less than half of the 53 bits of one variate.
        uniform = (rng.random() if i % 2 == 0 else uniform) * (chunk_count - i)
        swap_offset = int(uniform)
        uniform -= swap_offset
        chunk = chunk_order[i + swap_offset]
        chunk_order[i + swap_offset] = chunk_order[i]
        chunk_order[i] = chunk
        total += row_sums[(chunk + 1) << chunk_bits] - row_sums[chunk << chunk_bits]
        chunk_sums[i + 1] = total
