"""The replicates of a simulation under no trend: permuted rows, or Gaussian errors."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.inference.trend.approximate_permutation import ApproximatePermutationSampler
from steadfit.inference.trend.blocks import (
    BlockMeans,
    GroupSegments,
    ReplicateBlocks,
    find_segments,
    sample_blocks,
)
from steadfit.inference.trend.shuffle import MAX_CHUNK_COUNT, ShuffleSampler
from steadfit.inference.trend.spread import SpreadProfile
from steadfit.inference.trend.statistic import compute_trend_statistics
from steadfit.rendering.progress import track_progress
from steadfit.solvers.divergence import BINOMIAL, SQUARED
from steadfit.solvers.elimination import EliminationRule
from steadfit.solvers.isotonic import OPPOSITE_DIRECTION, ResponseScaling

_BATCH_SIZE = 2048
_SKEWNESS_TOLERANCE = 1e-8  # Relative. A smaller third moment is rounding error.
CONSTANT_SPREAD = SpreadProfile(np.zeros(1, np.int64), np.ones(1))

BlockSampler = Callable[[ReplicateBlocks, np.random.Generator], BlockMeans]


class ResponsePool(NamedTuple):
    """Exchangeable rows, in ascending order of `values`."""

    values: FloatArray
    counts: IntArray
    weights: FloatArray | None  # With mean 1. None if they are equal.
    bounds: tuple[float, float]  # Of the mean of a block.
    flat_deviance: float


class Replicates(NamedTuple):
    """The results of `compute_trend_statistics`. Two sides are from separate one-sided fits."""

    statistics: FloatArray
    deviances: FloatArray
    side_count: int


@dataclass(frozen=True, eq=False)
class TrendSimulation:
    """The inputs that both null distributions share. `rule.min_size` is in units of `sizes`."""

    sizes: FloatArray  # Of the tie groups, in the order of x.
    nobs: int
    rule: EliminationRule
    method: str
    draw_count: int
    seed: int
    spread: SpreadProfile = CONSTANT_SPREAD

    def permute_rows(self, pool: ResponsePool) -> Replicates:
        """Permute the rows of `pool` over the tie groups, whose `sizes` count observations."""
        simulation, divergence = self, self.rule.divergence
        scaling = ResponseScaling.from_values(pool.values, pool.counts)
        scaled = scaling.transform(pool.values)
        if divergence in (SQUARED, BINOMIAL) and _is_left_skewed(pool, scaled):
            # Normalise the sign of the response, so that the p-value is invariant to negation.
            pool = _reflect_pool(pool, 1.0 if divergence == BINOMIAL else 0.0)
            simulation = replace(self, method=OPPOSITE_DIRECTION[self.method])
            scaling = ResponseScaling.from_values(pool.values, pool.counts)
            scaled = scaling.transform(pool.values)
        weights = np.ones(len(scaled)) if pool.weights is None else pool.weights
        sampler: BlockSampler = (
            ApproximatePermutationSampler(scaled, pool.counts)
            if pool.weights is None and self.nobs > MAX_CHUNK_COUNT
            else ShuffleSampler(scaled, weights, pool.counts)
        )
        simulation = simulation._normalize_direction()
        segments = find_segments(simulation.sizes, simulation.spread.first_groups)
        if len(self.spread.scales) > 1:
            bins = np.searchsorted(simulation.spread.first_groups, segments.first_groups, "right")
            scales = simulation.spread.scales[bins - 1]
            mean = float(np.average(scaled, weights=weights * pool.counts))
            sampler = partial(_scale_deviations, sampler, scales, mean, self.nobs)
        if divergence != SQUARED:
            sampler = partial(_restore_units, sampler, scaling, pool.bounds)
        return simulation._run(segments, sampler, True, pool.flat_deviance)

    def draw_gaussian_errors(self) -> Replicates:
        """Draw errors of unit variance for tie groups whose `sizes` are total weights."""
        unit = self.sizes.max()
        # Rounding makes the segmentation invariant to the scale of the weights.
        sizes = np.round(self.sizes / unit, 12).clip(1e-12)
        min_size = self.rule.min_size / unit * (1 - 1e-9)
        # Equal groups need few blocks, so more draws are affordable, and they match the published
        # significance levels more closely.
        draw_count = self.draw_count * (3 if sizes.min() == 1 else 1)
        rule = self.rule._replace(divergence=SQUARED, min_size=min_size)
        simulation = replace(self, sizes=sizes, rule=rule, draw_count=draw_count)
        simulation = simulation._normalize_direction()
        segments = find_segments(simulation.sizes, CONSTANT_SPREAD.first_groups)
        return simulation._run(segments, partial(_sample_gaussian_means, self.nobs), False, 0.0)

    def _normalize_direction(self) -> "TrendSimulation":
        """Make the result invariant to the sign of x: start from the end that sorts first."""
        sizes, (first_groups, scales) = self.sizes, self.spread
        index = int(np.argmax(sizes != sizes[::-1]))
        opposite = OPPOSITE_DIRECTION[self.method]
        if (sizes[index], scales[0], self.method) <= (sizes[-1 - index], scales[-1], opposite):
            return self
        first_groups = len(sizes) - np.append(first_groups[1:], len(sizes))[::-1]
        spread = SpreadProfile(first_groups, scales[::-1])
        return replace(self, sizes=sizes[::-1].copy(), method=opposite, spread=spread)

    def _run(
        self,
        segments: GroupSegments,
        sampler: BlockSampler,
        has_integer_sizes: bool,
        flat_deviance: float,
    ) -> Replicates:
        # Stick-breaking gives the fit in each direction, but not which has the lower deviance. The
        # sum of the two tail probabilities is an upper bound, and the tails rarely overlap.
        side_count = 2 if self.method == "best" and not segments.is_deterministic else 1
        is_symmetric = len(segments.sizes) == 1
        methods = [self.method] if side_count == 1 else ["up"] if is_symmetric else ["up", "down"]
        remaining_count = self.draw_count * side_count // len(methods)
        rng = np.random.Generator(np.random.SFC64(self.seed))
        futures: list[Future[tuple[FloatArray, FloatArray]]] = []
        # The worker thread processes one batch while the next is sampled.
        with (
            track_progress("Calibrating", remaining_count) as advance,
            ThreadPoolExecutor(1) as executor,
        ):
            while remaining_count > 0:
                batch_size = min(remaining_count, _BATCH_SIZE)
                blocks = sample_blocks(segments, batch_size, has_integer_sizes, rng)
                sample = sampler(blocks, rng)
                wait(futures[-1:])  # Bounds the number of batches in memory.
                compute_statistics = partial(
                    compute_trend_statistics, blocks, sample, self.nobs, self.rule, flat_deviance
                )
                futures += [executor.submit(compute_statistics, method) for method in methods]
                remaining_count -= len(sample.within_ss)
                advance(len(sample.within_ss))
        statistics, deviances = np.concatenate([future.result() for future in futures], axis=1)
        return Replicates(statistics, deviances, side_count)


def _is_left_skewed(pool: ResponsePool, scaled: FloatArray) -> bool:
    weights = pool.counts * (1.0 if pool.weights is None else pool.weights)
    centred = scaled - weights @ scaled / weights.sum()
    squares = weights * centred * centred
    return bool(squares @ centred < -_SKEWNESS_TOLERANCE * (squares @ np.abs(centred)))


def _reflect_pool(pool: ResponsePool, origin: float) -> ResponsePool:
    return pool._replace(
        values=origin - pool.values[::-1],
        counts=pool.counts[::-1],
        weights=None if pool.weights is None else pool.weights[::-1],
        bounds=(origin - pool.bounds[1], origin - pool.bounds[0]),
    )


def _sample_gaussian_means(
    nobs: int, blocks: ReplicateBlocks, rng: np.random.Generator
) -> BlockMeans:
    means = rng.standard_normal(len(blocks.sizes)) / np.sqrt(blocks.sizes)
    within_ss = 2 * rng.standard_gamma((nobs - np.diff(blocks.starts)) / 2)
    return BlockMeans(blocks.sizes, means, within_ss)


def _scale_deviations(
    sampler: BlockSampler,
    scales: FloatArray,
    mean: float,
    nobs: int,
    blocks: ReplicateBlocks,
    rng: np.random.Generator,
) -> BlockMeans:
    """Multiply the deviations from `mean` by the scale of each block's segment."""
    sample = sampler(blocks, rng)
    deviations, block_counts = sample.means - mean, np.diff(blocks.starts)
    first_blocks = slice(block_counts[0])
    total_ss = sample.within_ss[0] + sample.weights[first_blocks] @ deviations[first_blocks] ** 2
    # A permutation fixes the sum of the errors. That matters once they have unequal scales.
    mean_errors = rng.standard_normal(len(block_counts)) * (np.sqrt(total_ss) / nobs)
    deviations += np.repeat(mean_errors, block_counts)
    return sample._replace(means=mean + scales[blocks.segment_indices] * deviations)


def _restore_units(
    sampler: BlockSampler,
    scaling: ResponseScaling,
    bounds: tuple[float, float],
    blocks: ReplicateBlocks,
    rng: np.random.Generator,
) -> BlockMeans:
    """Undo `scaling`, to which only the squared deviance is invariant."""
    sample = sampler(blocks, rng)
    return sample._replace(means=np.clip(scaling.inverse_transform(sample.means), *bounds))
