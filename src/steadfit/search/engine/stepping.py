"""The main loop of every search: fit the subset, rank all units, and select a larger subset."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.search.engine.model import (
    ProgressCallback,
    Step,
    SubsetModel,
    SupportsIncrementalSteps,
    WarmStartT,
    select_full_rank_subset,
    select_well_conditioned_subset,
)
from steadfit.search.engine.path import PathBuilder, SearchPath
from steadfit.search.engine.start import Start
from steadfit.search.engine.subsets import create_mask, exclude_units
from steadfit.solvers.status import Status

# A multi-unit step adds only units whose distances differ by less than this fraction. Steps
# therefore shrink to one unit where the distances are sparse: before a gap, and at the end.
_MAX_RELATIVE_DISTANCE_SPREAD = 0.005
_MAX_UNMONITORED_DISTANCE_SPREAD = 0.1  # Below the half size, which the verdict ignores.
_FINAL_SINGLE_STEP_COUNT = 20
# Above this many units, the spread and the default stride grow in proportion, up to a factor.
_MAX_FINE_UNIT_COUNT = 20_000
_MAX_COARSENING_FACTOR = 5.0


def compute_coarsening_factor(unit_count: int) -> float:
    """Return the factor on the relative size of a step, which bounds the cost of a long search."""
    return min(max(unit_count / _MAX_FINE_UNIT_COUNT, 1.0), _MAX_COARSENING_FACTOR)


@dataclass(frozen=True)
class StepSizePolicy:
    """A step adds at most `stride` units, and exactly one at the sizes in `single_step_sizes`."""

    stride: int = 1
    single_step_sizes: range = range(0)

    def compute_next_size(
        self, size: int, distances: FloatArray, release_size: int, half_size: int
    ) -> int:
        """Return the subset size after `size`, skipping neither `release_size` nor `half_size`."""
        final_size = len(distances) - _FINAL_SINGLE_STEP_COUNT
        if self.stride == 1 or size >= final_size or size in self.single_step_sizes:
            return size + 1
        required_sizes = release_size, half_size, self.single_step_sizes.start, final_size
        max_size = min(required for required in required_sizes if required > size)
        spread = _MAX_UNMONITORED_DISTANCE_SPREAD
        if size >= half_size:
            spread = _MAX_RELATIVE_DISTANCE_SPREAD * compute_coarsening_factor(len(distances))
        max_distance = np.partition(distances, size)[size] * (1 + spread)
        close_count = int(np.count_nonzero(distances <= max_distance))
        return max(min(size + self.stride, max_size, close_count), size + 1)


def run_steps(
    model: SubsetModel[WarmStartT],
    start: Start,
    policy: StepSizePolicy,
    report_progress: ProgressCallback = lambda increment: None,
    previous_path: SearchPath | None = None,
) -> SearchPath:
    """Grow the subset from `start` until it holds every unit.

    With `previous_path`, recompute only from `policy.single_step_sizes` until the paths rejoin.
    """
    unit_count, half_size, recorder = model.size, model.half_size, _StepRecorder(model)
    subset, distances, warm_start = start.subset, start.distances, None
    repairs = [select_full_rank_subset, select_well_conditioned_subset]
    if previous_path is not None:
        resume_size = max(policy.single_step_sizes.start, previous_path.sizes[0])
        prefix = previous_path.slice_through(resume_size)
        subset, warm_start = prefix.build_subset(prefix.sizes[-1]), prefix.warm_starts[-1]
        recorder.add_segment(prefix, create_mask(subset, unit_count))
    while True:
        size = len(subset)
        step = model.fit_subset(subset, warm_start)
        is_singular = step.status == Status.SINGULAR
        if is_singular and model.design_matrix is not None and size > recorder.size:
            for index, repair_subset in enumerate(repairs):
                subset = repair_subset(model, distances, size)
                step = model.fit_subset(subset, warm_start)
                if step.status != Status.SINGULAR:
                    repairs = repairs[index:]  # Later steps skip a repair that has failed.
                    break
        warm_start = warm_start if step.warm_start is None else step.warm_start
        report_progress(size - recorder.size)
        monitored = start.central if size <= start.release_size else None
        recorder.add_step(step, create_mask(subset, unit_count), warm_start, distances, monitored)
        if size == unit_count:
            return recorder.build_path()
        may_rejoin = size >= policy.single_step_sizes.stop
        if previous_path is not None and may_rejoin and previous_path.contains_subset(subset):
            recorder.add_segment(previous_path.slice_after(size), np.ones(unit_count, dtype=bool))
            return recorder.build_path()
        eligible = start.central if size < start.release_size else None
        if step.distances is not None:
            distances = np.fmin(step.distances, np.inf)
            if policy.stride == 1 and isinstance(model, SupportsIncrementalSteps):
                max_size = (unit_count if eligible is None else start.release_size) - 1
                steps = model.run_incremental_steps(
                    subset, step, eligible, max_size, report_progress
                )
                if steps is not None:
                    recorder.add_segment(steps.path, steps.inside)
                    size, distances = recorder.size, steps.distances
                del steps  # Free the segment before the next one is allocated.
        if eligible is not None:
            distances = exclude_units(distances, eligible)
        next_size = policy.compute_next_size(size, distances, start.release_size, half_size)
        if previous_path is not None and size >= policy.single_step_sizes.stop:
            # The paths can rejoin only at a size that both contain.
            next_size = min(next_size, int(previous_path.slice_after(size).sizes[0]))
        subset = model.select_subset(distances, next_size)


class _StepRecorder(Generic[WarmStartT]):
    """Accumulates a path, and computes the statistics that compare consecutive steps."""

    def __init__(self, model: SubsetModel[WarmStartT]) -> None:
        self.size = 0  # Of the last recorded subset.
        self._model, self._builder = model, PathBuilder(model.size)
        self._pending_steps: list[tuple[Any, ...]] = []
        self._pending_moves: list[tuple[int, IntArray, IntArray]] = []
        self._inside = np.zeros(model.size, dtype=bool)
        self._coefficients: FloatArray | None = None
        self._scale = math.nan
        names = model.statistic_names
        self._scale_index = names.index("scale") if "scale" in names else None

    def add_step(
        self,
        step: Step[WarmStartT],
        inside: BoolArray,
        warm_start: WarmStartT | None,
        previous_distances: FloatArray,
        monitored: BoolArray | None,
    ) -> None:
        """Record `step`, unless its size repeats. `previous_distances` selected its subset."""
        size = int(np.count_nonzero(inside))
        if size == self.size:
            return
        moved = (inside != self._inside).nonzero()[0]
        is_entering = inside[moved]
        if len(moved) > 1:
            order = np.lexsort((previous_distances[moved], is_entering))
            moved, is_entering = moved[order], is_entering[order]
        self._pending_moves.append((size, moved, np.where(is_entering, 1, -1)))
        cook = modified_cook = math.nan
        previous = self._coefficients
        if not (step.information is None or step.coefficients is None or previous is None):
            change = step.coefficients - previous
            cook = float(change @ step.information @ change) / max(len(change), 1)
        if step.influence is not None and self._scale > 0:
            max_influence = np.fmax.reduce(step.influence[moved[is_entering]])
            modified_cook = max_influence / math.sqrt(self._scale)
        outside = ~inside if monitored is None else monitored & ~inside
        estimates = step.coefficients, step.standard_errors, step.statistics, step.random_sd
        diagnostics = _compute_min_deletion_residual(step, outside), cook, modified_cook
        self._pending_steps.append((size, step.status, *estimates, *diagnostics, warm_start))
        self.size, self._inside, self._coefficients = size, inside, step.coefficients
        self._update_scale(step.statistics)

    def add_segment(self, segment: SearchPath, inside: BoolArray) -> None:
        """Record precomputed steps, after which the subset is `inside`."""
        self._flush_steps()
        self._builder.append(segment)
        self.size, self._inside = int(segment.sizes[-1]), inside
        self._coefficients = segment.coefficients[-1]
        self._update_scale(segment.statistics[-1])

    def build_path(self) -> SearchPath:
        self._flush_steps()
        return self._builder.build()

    def _update_scale(self, statistics: Sequence[float] | None) -> None:
        if self._scale_index is not None:
            self._scale = math.nan if statistics is None else statistics[self._scale_index]

    def _flush_steps(self) -> None:
        if not self._pending_steps:
            return
        model, columns = self._model, zip(*self._pending_steps, strict=True)
        sizes, status, *estimates, min_residuals, cook, modified_cook, warm_starts = columns
        coefficients, standard_errors, statistics, random_sd = estimates
        move_sizes, units, signs = zip(*self._pending_moves, strict=True)
        repeated_sizes = np.repeat(move_sizes, list(map(len, units)))
        segment = SearchPath(
            moves=np.column_stack([repeated_sizes, np.concatenate(units), np.concatenate(signs)]),
            sizes=np.array(sizes),
            status=np.array(status, dtype=np.int64),
            coefficients=_stack_rows(coefficients, len(model.coefficient_names)),
            standard_errors=_stack_rows(standard_errors, len(model.coefficient_names)),
            statistics=_stack_rows(statistics, len(model.statistic_names)),
            random_sd=_stack_rows(random_sd, len(model.random_effect_names)),
            min_deletion_residual=np.array(min_residuals, dtype=float),
            cook=np.array(cook, dtype=float),
            modified_cook=np.array(modified_cook, dtype=float),
            warm_starts=np.fromiter(warm_starts, dtype=object, count=len(warm_starts)),
        )
        self._builder.append(segment)
        self._pending_steps, self._pending_moves = [], []


def _compute_min_deletion_residual(step: Step[WarmStartT], outside: BoolArray) -> float:
    values = step.distances if step.deletion_residuals is None else step.deletion_residuals
    if values is None or not outside.any():
        return math.nan
    return float(np.fmin.reduce(values[outside]) if isinstance(values, np.ndarray) else values)


def _stack_rows(
    rows: Sequence[Sequence[float] | FloatArray | None], column_count: int
) -> FloatArray:
    """Stack `rows` into a matrix, with NaN for each row that is None."""
    missing = np.full(column_count, np.nan)
    matrix = np.array([missing if row is None else row for row in rows], dtype=float)
    return matrix.reshape(len(rows), column_count)
