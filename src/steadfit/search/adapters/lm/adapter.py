"""The adapter of a linear model: rows are ranked by their weighted residual."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.design.matrix import to_dense_array
from steadfit.models.lm import LinearFit
from steadfit.search.adapters.base import Adapter, EffectsAdapter
from steadfit.search.adapters.capabilities import (
    SupportsLeverage,
    SupportsResiduals,
    SupportsTrimmedFit,
)
from steadfit.search.adapters.clusters import list_cluster_factories
from steadfit.search.adapters.least_squares import (
    STATISTIC_NAMES,
    compute_step_statistics,
    sum_log_weights,
)
from steadfit.search.adapters.lm.duplicates import DuplicateRuns, find_first_occurrences
from steadfit.search.adapters.lm.trimmed_fit import compute_trimmed_residuals
from steadfit.search.detection.scores import (
    UnitScores,
    build_continuous_scores,
    compute_deletion_factors,
)
from steadfit.search.engine.model import (
    IncrementalSteps,
    ProgressCallback,
    Step,
    SupportsIncrementalSteps,
)
from steadfit.search.engine.path import SearchPath
from steadfit.search.engine.start import find_central_rows
from steadfit.search.engine.subsets import create_mask
from steadfit.solvers.incremental_least_squares import SUBSET_TIE_BREAK_FACTOR
from steadfit.solvers.linalg.block_matrix import BlockMatrix
from steadfit.solvers.linalg.qr import compute_r_factor
from steadfit.solvers.robust import compute_robust_residuals, standardize_columns
from steadfit.solvers.status import Status

if TYPE_CHECKING:  # These modules import numba.
    from steadfit.solvers.incremental_least_squares.levels import LevelDesign
    from steadfit.solvers.incremental_least_squares.steps import IncrementalSteps as UpdateSteps

# A residual SD below this fraction of the fitted terms is rounding error. A text file keeps 15
# digits, so the tolerance is wider than floating-point arithmetic alone would need.
_RELATIVE_ROUNDING_ERROR = 1e-14
# After the subset has grown by this factor, it is refitted and the columns are whitened again.
_MAX_GROWTH_FACTOR = 12
_MAX_INCREMENTAL_STEP_COUNT = 1 << 17  # Bounds the kernel's workspace.
# A class is eliminated if it has this many levels, which repays the compilation of a second kernel,
# and if a pass over all rows costs less than a dense step. Both were measured.
_MIN_ELIMINATED_LEVEL_COUNT = 40
_MAX_ELIMINATED_COST_RATIO = 30


class _Updates(NamedTuple):
    steps: "UpdateSteps"  # Its `fits` are changes in the original coefficients.
    runs: DuplicateRuns
    residuals: FloatArray  # Of every row, after the last step.


@dataclass(frozen=True, eq=False)
class _SubsetFit:
    coefficients: FloatArray  # Of the standardized columns.
    inverse_factor: FloatArray
    factor: FloatArray  # `factor.T @ factor` is the subset's cross-product matrix.
    residuals: FloatArray  # Of every row.
    deviance: float


@dataclass(slots=True, kw_only=True)
class _LinearStep(Step[None]):
    subset_fit: _SubsetFit


class LinearAdapter(
    EffectsAdapter[LinearFit, None],
    SupportsIncrementalSteps[None],
    SupportsResiduals[None],
    SupportsLeverage[None],
    SupportsTrimmedFit,
):
    statistic_names = STATISTIC_NAMES
    has_exact_envelopes = True

    def __init__(self, fit: LinearFit) -> None:
        super().__init__(fit)
        repeat_rows = self.units.repeat_rows
        # Standardized columns keep their precision in any units. The two matrices convert
        # coefficients between the standardized and the original columns.
        self.x, self.to_original = standardize_columns(
            repeat_rows(to_dense_array(fit.design.matrix))
        )
        self.to_standardized = np.linalg.inv(self.to_original)
        self.design_matrix = self.standardized_design = self.x
        self.y = repeat_rows(fit.observed)
        self.log_weights: FloatArray | None = None
        if fit.sample.is_weighted:
            root_weights = np.sqrt(repeat_rows(fit.sample.weights))
            self.x, self.y = self.x * root_weights[:, None], self.y * root_weights
            self.log_weights = 2 * np.log(root_weights)

    @classmethod
    def list_factories(
        cls, fit: LinearFit
    ) -> Mapping[str, Callable[[LinearFit], Adapter[LinearFit, Any]]]:
        return list_cluster_factories(cls, fit.robust.cluster if fit.robust else None)

    @property
    def has_robust_errors(self) -> bool:
        return self.fit.robust is not None

    @property
    def default_start_size(self) -> int:
        return min(3 * self.rank + 1, self.half_size)

    def find_central_units(self) -> BoolArray:
        # Centring would hide the structural zeros of a slope within one level.
        x = self.units.repeat_rows(to_dense_array(self.fit.design.matrix))
        return find_central_rows(x, self.half_size)

    def compute_robust_distances(
        self, central: BoolArray, candidate_count: int, rng: np.random.Generator
    ) -> FloatArray:
        return np.abs(compute_robust_residuals(self.x, self.y, central, candidate_count, rng))

    def compute_trimmed_distances(self) -> FloatArray | None:
        order, distances = self.compute_canonical_order(), np.empty(self.size)
        if (residuals := compute_trimmed_residuals(self.x[order], self.y[order])) is None:
            return None
        distances[order] = np.abs(residuals)
        return distances

    def _solve_subset(self, subset: IntArray) -> _SubsetFit | None:
        """Solve by QR with one step of iterative refinement, or return None if singular."""
        x, y = self.x.take(subset, axis=0), self.y[subset]
        factor = compute_r_factor(x)
        if factor.aliased.any():
            return None
        inverse = factor.invert()
        coefficients = inverse @ ((y @ x) @ inverse)
        coefficients += inverse @ (((y - x @ coefficients) @ x) @ inverse)
        residuals = self.y - self.x @ coefficients
        subset_residuals = residuals[subset]
        deviance = float(subset_residuals @ subset_residuals)
        return _SubsetFit(coefficients, inverse, factor.rows, residuals, deviance)

    def _estimate_rounding_sd(self, fit: _SubsetFit, size: int) -> float:
        """Return the residual SD that rounding error alone gives a fit of `size` rows."""
        column_norms = np.linalg.norm(fit.factor @ self.to_standardized, axis=0)
        magnitude = column_norms @ np.abs(self.to_original @ fit.coefficients)
        return max(float(_RELATIVE_ROUNDING_ERROR * magnitude / size**0.5), 1e-150)

    def fit_subset(self, subset: IntArray, warm_start: None) -> Step[None]:
        if (fit := self._solve_subset(subset)) is None:
            return Step(Status.SINGULAR)
        size = len(subset)
        df = size - self.rank or math.nan
        leverage = BlockMatrix.from_array(self.x).compute_row_norms(fit.inverse_factor) ** 2
        distances, deviance = np.abs(fit.residuals), fit.deviance
        prediction_errors = distances / np.sqrt(1 + leverage)
        factor = fit.factor @ self.to_standardized
        rounding_sd = self._estimate_rounding_sd(fit, size)
        if deviance <= size * rounding_sd**2:
            # All rows on an exact fit tie, and rank after those in the subset.
            is_exact = prediction_errors <= 10 * rounding_sd
            distances[is_exact] = prediction_errors[is_exact] = deviance = 0.0
            distances += rounding_sd
            distances[subset] = 0.0
        influence = np.sqrt(df / max(self.rank, 1) * leverage) * distances / (1 - leverage)
        distances[subset] *= SUBSET_TIE_BREAK_FACTOR
        scale, log_weight_sum = deviance / df, sum_log_weights(self.log_weights, subset)
        unscaled_variances = _compute_squared_row_norms(self.to_original @ fit.inverse_factor)
        return _LinearStep(
            Status.CONVERGED,
            distances,
            coefficients=self.to_original @ fit.coefficients,
            standard_errors=np.sqrt(scale * unscaled_variances),
            information=factor.T @ factor / scale if scale > 0 and self.rank else None,
            statistics=compute_step_statistics(
                np.array([size]), np.array([deviance]), log_weight_sum, self.rank
            )[0],
            deletion_residuals=prediction_errors / np.maximum(np.sqrt(scale), rounding_sd),
            influence=np.where(leverage < 1 - 1e-10, influence, np.nan),
            subset_fit=replace(fit, deviance=deviance),
        )

    def run_incremental_steps(
        self,
        subset: IntArray,
        step: Step[None],
        eligible: BoolArray | None,
        max_size: int,
        report_progress: ProgressCallback,
    ) -> IncrementalSteps | None:
        """Advance by rank-one updates, ranking only the rows near the boundary of the subset."""
        assert isinstance(step, _LinearStep)
        fit, size, inside = step.subset_fit, len(subset), create_mask(subset, self.size)
        units = np.arange(self.size) if eligible is None else np.flatnonzero(eligible | inside)
        max_size = min(max_size, _MAX_GROWTH_FACTOR * size, len(units) - 1)
        step_count = min(max_size - size, _MAX_INCREMENTAL_STEP_COUNT)
        if step_count < 1 or size <= self.rank:
            return None
        if fit.deviance == 0:
            return self._add_exactly_fitted_rows(step, inside, units, step_count, report_progress)
        # These are already recorded, and the kernel's workspace is the peak in memory.
        step.deletion_residuals = step.influence = None
        run_updates = self._run_dense_updates if self._levels is None else self._run_level_updates
        result = run_updates(fit, units, inside, step_count, report_progress)
        if result is None or len(result.steps.fits) == 1:
            return None
        updates, runs, residuals = result
        moves = runs.expand_moves(updates.moves)
        moves[:, 0] += size
        df = size + np.arange(len(updates.fits)) - self.rank
        scale = updates.deviance / df
        path = self._build_path(
            subset,
            moves,
            updates.deviance[1:],
            coefficients=self.to_original @ fit.coefficients + updates.fits[1:],
            standard_errors=np.sqrt(updates.variances[1:] * scale[1:, None]),
            min_deletion_residual=(updates.deletion / np.sqrt(scale))[1:],
            cook=(updates.change / (self.rank * scale))[1:],
            modified_cook=updates.influence[1:] * np.sqrt(df[1:] / max(self.rank, 1) / scale[:-1]),
        )
        inside = inside + np.bincount(moves[:, 1], moves[:, 2], self.size) > 0
        distances = np.abs(residuals)
        return IncrementalSteps(
            path, inside, np.where(inside, SUBSET_TIE_BREAK_FACTOR * distances, distances)
        )

    def _run_dense_updates(
        self,
        fit: _SubsetFit,
        units: IntArray,
        inside: BoolArray,
        step_count: int,
        report_progress: ProgressCallback,
    ) -> _Updates | None:
        from steadfit.solvers.incremental_least_squares.steps import run_incremental_steps

        runs = DuplicateRuns.from_units(units, self._first_occurrences, inside)
        x, residuals = self.x, fit.residuals
        if len(units) < self.size or self._first_occurrences is not None:
            distinct_rows = runs.members[runs.starts]
            x, residuals = x.take(distinct_rows, axis=0), residuals[distinct_rows]
        whitening = fit.inverse_factor * math.sqrt(np.count_nonzero(inside))
        to_original = self.to_original @ whitening
        steps = run_incremental_steps(
            x,
            whitening,
            residuals,
            runs.counts,
            runs.inside_counts,
            to_original,
            step_count,
            report_progress,
        )
        residuals = fit.residuals - self.x @ (whitening @ steps.fits[-1])
        return _Updates(replace(steps, fits=steps.fits @ to_original.T), runs, residuals)

    def _run_level_updates(
        self,
        fit: _SubsetFit,
        units: IntArray,
        inside: BoolArray,
        step_count: int,
        report_progress: ProgressCallback,
    ) -> _Updates | None:
        from steadfit.solvers.incremental_least_squares.levels import run_level_steps

        assert self._levels is not None
        runs = DuplicateRuns.from_units(units, None, inside)
        weights = self.units.repeat_rows(self.fit.sample.weights)
        root_weights = np.sqrt(weights)
        result = run_level_steps(
            self._levels,
            units,
            weights[units],
            (fit.residuals / root_weights)[units],
            runs.inside_counts,
            step_count,
            report_progress,
        )
        if result is None:
            return None
        return _Updates(result[0], runs, fit.residuals - root_weights * result[1])

    @cached_property
    def _levels(self) -> "LevelDesign | None":
        """The design with its largest class effect eliminated, if that makes a step cheaper."""
        matrix, repeat_rows = self.fit.design.matrix, self.units.repeat_rows
        classes = [part.columns for part in matrix.tall.scatters if part.values is None]
        level_counts = [len(np.unique(codes)) for codes in classes]
        if (level_count := max(level_counts, default=0)) < _MIN_ELIMINATED_LEVEL_COUNT:
            return None
        # Besides the other columns, a pass reads six vectors.
        width = self.rank - level_count
        if self.size * (width + 6) + self.rank * width**2 > (
            _MAX_ELIMINATED_COST_RATIO * self.rank**2
        ):
            return None
        from steadfit.solvers.incremental_least_squares.levels import LevelDesign

        codes = classes[level_counts.index(level_count)]
        return LevelDesign.from_matrix(repeat_rows(to_dense_array(matrix)), repeat_rows(codes))

    def _add_exactly_fitted_rows(
        self,
        step: Step[None],
        inside: BoolArray,
        units: IntArray,
        max_step_count: int,
        report_progress: ProgressCallback,
    ) -> IncrementalSteps | None:
        """Add the `units` that lie on an exact fit, which leave its estimates unchanged."""
        assert isinstance(step.deletion_residuals, np.ndarray)
        assert step.distances is not None
        candidates = units[~inside[units] & (step.deletion_residuals[units] == 0)]
        if (step_count := min(max_step_count, len(candidates) - 1)) < 1:
            return None
        subset, entering = np.flatnonzero(inside), candidates[:step_count]
        sizes = len(subset) + np.arange(1, step_count + 1)
        path = self._build_path(
            subset,
            np.column_stack([sizes, entering, np.ones_like(sizes)]),
            np.zeros(step_count),
            coefficients=np.tile(np.asarray(step.coefficients), (step_count, 1)),
            standard_errors=np.zeros((step_count, self.rank)),
            min_deletion_residual=np.zeros(step_count),
            cook=np.full(step_count, np.nan),
            modified_cook=np.full(step_count, np.nan),
        )
        report_progress(step_count)
        inside = inside | create_mask(entering, self.size)
        return IncrementalSteps(path, inside, np.where(inside, 0.0, step.distances))

    def _build_path(
        self, subset: IntArray, moves: IntArray, deviances: FloatArray, **columns: FloatArray
    ) -> SearchPath:
        """Return the path of the single steps after `subset`, given its other `columns`."""
        step_count = len(deviances)
        log_weight_sums: FloatArray | float = sum_log_weights(self.log_weights, subset)
        if self.log_weights is not None:
            changes = self.log_weights[moves[:, 1]] * moves[:, 2]
            increments = np.bincount(moves[:, 0] - len(subset) - 1, changes)
            log_weight_sums = np.asarray(log_weight_sums + np.cumsum(increments))
        sizes = len(subset) + np.arange(1, step_count + 1)
        return SearchPath(
            moves=moves,
            sizes=sizes,
            status=np.zeros(step_count, dtype=np.int64),
            statistics=compute_step_statistics(sizes, deviances, log_weight_sums, self.rank),
            random_sd=np.empty((step_count, 0)),
            warm_starts=np.full(step_count, None),
            **columns,
        )

    @cached_property
    def _first_occurrences(self) -> IntArray | None:
        return find_first_occurrences(self.x, self.y)

    def score_units(self, inside: BoolArray, warm_start: None) -> UnitScores | None:
        if (fit := self._solve_subset(np.flatnonzero(inside))) is None:
            return None
        root_weights = 1.0 if self.log_weights is None else np.exp(self.log_weights / 2)
        leverage = BlockMatrix.from_array(self.x).compute_row_norms(fit.inverse_factor) ** 2
        factors = root_weights * compute_deletion_factors(leverage, inside)
        observed = self.units.repeat_rows(self.fit.observed)
        min_scale = 10 * self._estimate_rounding_sd(fit, int(np.count_nonzero(inside)))
        expected = observed - fit.residuals / root_weights
        return build_continuous_scores(observed, expected, factors, self.resolution, min_scale)

    def compute_residuals(self, subset: IntArray, warm_start: None) -> FloatArray | None:
        """Return the weighted residuals, divided by the full fit's residual SD."""
        fit = self._solve_subset(subset)
        return None if fit is None else fit.residuals / (self.fit.sigma or 1.0)

    def compute_leverage(self, subset: IntArray, warm_start: None) -> FloatArray | None:
        if (fit := self._solve_subset(subset)) is None:
            return None
        return _compute_squared_row_norms(self.x[subset] @ fit.inverse_factor)


def _compute_squared_row_norms(matrix: FloatArray) -> FloatArray:
    squared_norms: FloatArray = np.einsum("ij,ij->i", matrix, matrix)
    return squared_norms
