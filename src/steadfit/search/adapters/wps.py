"""The adapter of a least-squares surface: the knots and the penalty stay fixed in the search."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.models.wps import WarpedPlaneFit
from steadfit.models.wps.problem import SurfaceProblem, standardise_response
from steadfit.search.adapters.base import Adapter, EffectsAdapter
from steadfit.search.adapters.capabilities import (
    SupportsLeverage,
    SupportsResiduals,
)
from steadfit.search.adapters.predictors import list_numeric_predictors
from steadfit.search.adapters.shape.surface import GeneralizedSurfaceAdapter, SurfaceImpact
from steadfit.search.detection.scores import (
    UnitScores,
    build_continuous_scores,
    compute_deletion_factors,
)
from steadfit.search.detection.variance_trend import Predictor
from steadfit.search.engine.model import Step, select_full_rank_subset
from steadfit.search.engine.subsets import create_mask
from steadfit.solvers.concentration import concentrate_fit
from steadfit.solvers.penalized.irls import compute_working_values
from steadfit.solvers.robust import INLIER_CUTOFF, compute_robust_residuals
from steadfit.solvers.status import Status
from steadfit.solvers.surface.equations import (
    NormalEquations,
    build_normal_equations,
    compute_quadratic_forms,
)
from steadfit.solvers.surface.monotone import FaceSolution, solve_monotone

_MAX_PILOT_ITERATIONS = 12
_PILOT_CANDIDATE_COUNT = 300
# The penalty is selected without the rows beyond 4 robust SDs. `INLIER_CUTOFF` corresponds to 2.5.
_PENALTY_INLIER_MULTIPLIER = 4.0 / 2.5 * INLIER_CUTOFF

SurfaceWarmStart = NDArray[np.int16]  # For each knot, its block of equal values.


@dataclass(frozen=True, eq=False)
class _SubsetFit:
    """The fit of a subset, with values for all rows, on the solver's scale."""

    problem: SurfaceProblem
    equations: NormalEquations
    penalty: float
    face: FaceSolution
    residuals: FloatArray  # Times the square root of the weight.
    leverage: FloatArray  # Of the spline without its order constraints.


@dataclass(frozen=True, eq=False)
class _PilotFit:
    """A robust fit that selects its own penalty. Outliers distort that of the full fit."""

    subset_fit: _SubsetFit
    distances: FloatArray
    prediction_errors: FloatArray  # Leave-one-out, in the units of the response.


class SurfaceAdapter(
    EffectsAdapter[WarpedPlaneFit, SurfaceWarmStart],
    SupportsResiduals[SurfaceWarmStart],
    SupportsLeverage[SurfaceWarmStart],
    SurfaceImpact,
):
    view_path = "search.models.wps:SurfaceSearchView"
    statistic_names = ("scale", "deviance", "edf", "gcv")
    needs_leverage_guard = False  # The pilot fit has its own.

    def __init__(self, fit: WarpedPlaneFit) -> None:
        super().__init__(fit)
        repeat_rows = self.units.repeat_rows
        self.observed = repeat_rows(
            compute_working_values(fit.likelihood, fit.fitted)[0]
        )  # Without the offset.
        weights = repeat_rows(fit.sample.weights) / fit.problem.mean_weight
        points = fit.problem.points.select_rows(self.units.row_indices)
        response = replace(fit.problem.response, y=repeat_rows(fit.problem.response.y))
        self.full_problem = replace(fit.problem, points=points, response=response, weights=weights)
        self.root_weights = np.sqrt(weights)
        x1, x2 = (x - np.median(x) for x in repeat_rows(fit.predictor_matrix().to_numpy()).T)
        covariates = repeat_rows(fit.design.x)
        self.design_matrix = np.column_stack([np.ones(self.size), x1, x2, x1 * x2, covariates])
        self.model_df = float(self.design_matrix.shape[1])  # Until the pilot fit estimates it.
        self.central = self.find_central_units()
        self.pilot_problem = self.full_problem.whiten_on_core(covariates, self.central)
        self.density_weights = _compute_density_weights(x1, x2)
        self._pilot_cache: dict[bytes, _PilotFit | None] = {}  # Keyed by the initial subset.
        penalty_fit = self._fit_for_penalty()
        self.problem, self.penalty = penalty_fit.problem, penalty_fit.penalty
        self.reported_penalty = self.penalty * self.problem.mean_weight  # As the option `pen`.
        edf = self._compute_edf(penalty_fit)
        self.model_df = self.size - self._compute_residual_df(self.size, edf)

    @classmethod
    def list_factories(
        cls, fit: WarpedPlaneFit
    ) -> Mapping[str, Callable[[WarpedPlaneFit], Adapter[WarpedPlaneFit, Any]]]:
        return {"row": cls if fit.is_least_squares else GeneralizedSurfaceAdapter}

    @property
    def rank(self) -> int:
        return min(round(self.model_df), self.size - 1)

    def compute_robust_distances(
        self, central: BoolArray, candidate_count: int, rng: np.random.Generator
    ) -> FloatArray:
        pilot = self._select_pilot(candidate_count, rng)
        self._pilot_cache.clear()
        return np.abs(self._solve_all_rows().residuals) if pilot is None else pilot.distances

    def _solve(
        self,
        problem: SurfaceProblem,
        subset: IntArray,
        penalty: float | None,
        warm_start: SurfaceWarmStart | None,
    ) -> _SubsetFit | Status:
        """Fit `subset`. If `penalty` is None, select it as `wps` would."""
        grid, points, weights = problem.grid, problem.points, problem.weights
        equations = build_normal_equations(
            grid, points.select_rows(subset), problem.response.y[subset], weights[subset]
        )
        if penalty is None:
            penalty = self.fit.options.resolve_solver_penalty(
                equations, len(subset), problem.mean_weight
            )
        if (factor := equations.factorize(penalty)) is None:
            return Status.SINGULAR
        blocks = None if warm_start is None else warm_start.astype(np.int64)
        projection = solve_monotone(equations, penalty, blocks)
        if projection.face is None:
            return projection.status
        residuals = self.root_weights * problem.compute_residuals(projection.face.parameters)
        leverage = weights * compute_quadratic_forms(
            grid, points, equations.compute_inverse(factor)
        )
        return _SubsetFit(problem, equations, penalty, projection.face, residuals, leverage)

    def _solve_subset(
        self, subset: IntArray, warm_start: SurfaceWarmStart | None
    ) -> _SubsetFit | Status:
        if len(subset) == self.size:
            return self._solve(self.full_problem, subset, self.fit.solver_pen, warm_start)
        return self._solve(self.problem, subset, self.penalty, warm_start)

    def _solve_all_rows(self) -> _SubsetFit:
        result = self._solve_subset(np.arange(self.size), None)
        assert isinstance(result, _SubsetFit), "the fit of all rows has already succeeded"
        return result

    def _compute_edf(self, result: _SubsetFit) -> float:
        surface_edf = result.equations.compute_surface_edf(result.penalty, result.face.blocks)
        return surface_edf + len(self.coefficient_names)

    def _compute_residual_df(self, size: int, edf: float) -> float:
        return self.fit.compute_residual_df(size, edf)

    # The pilot fit.

    def _fit_for_penalty(self) -> _SubsetFit:
        """Return the fit that sets the penalty, which depends on neither `seed` nor `start`."""
        if (pilot := self._select_pilot(_PILOT_CANDIDATE_COUNT, np.random.default_rng(0))) is None:
            return self._solve_all_rows()
        inliers = self._select_inliers(pilot.distances, _PENALTY_INLIER_MULTIPLIER)
        return (self._fit_pilot(inliers) or pilot).subset_fit

    def _select_pilot(self, candidate_count: int, rng: np.random.Generator) -> _PilotFit | None:
        """Concentrate from all rows, a robust bilinear fit, and the rows outside dense clusters."""
        assert self.design_matrix is not None
        x, y = self.design_matrix * self.root_weights[:, None], self.observed * self.root_weights
        distances = np.abs(compute_robust_residuals(x, y, self.central, candidate_count, rng))
        subsets = [np.arange(self.size), self._select_inliers(distances, INLIER_CUTOFF)]
        if self.density_weights.min() < 1:
            subsets.append(np.flatnonzero(self.density_weights == 1))
        if not (pilots := [pilot for pilot in map(self._concentrate_pilot, subsets) if pilot]):
            return None
        cap = INLIER_CUTOFF * min(np.median(pilot.prediction_errors) for pilot in pilots)
        return min(
            pilots,
            key=lambda pilot: self.density_weights @ np.minimum(pilot.prediction_errors, cap) ** 2,
        )

    def _select_inliers(self, distances: FloatArray, multiplier: float) -> IntArray:
        limit = multiplier * np.partition(distances, self.half_size - 1)[self.half_size - 1]
        return select_full_rank_subset(self, distances, int(np.count_nonzero(distances <= limit)))

    def _fit_pilot(self, subset: IntArray) -> _PilotFit | None:
        problem, inside = self.pilot_problem, create_mask(subset, self.size)
        response = standardise_response(self.observed, problem.points.z, problem.weights * inside)
        result = self._solve(replace(problem, response=response), subset, None, None)
        if isinstance(result, Status):
            return None
        magnitudes = np.maximum(np.abs(result.residuals), response.rounding_error)
        variances = np.maximum(1 + np.where(inside, -result.leverage, result.leverage), 1e-6)
        prediction_errors = response.scale * magnitudes / np.minimum(variances, 1.0)
        return _PilotFit(result, magnitudes / np.sqrt(variances), prediction_errors)

    def _concentrate_pilot(self, subset: IntArray) -> _PilotFit | None:
        """Fit `subset`, then refit the inliers until they repeat."""
        if (key := subset.tobytes()) not in self._pilot_cache:
            pilot = self._fit_pilot(subset)
            if pilot is not None:
                pilot = concentrate_fit(
                    pilot,
                    lambda fit: self._select_inliers(fit.distances, INLIER_CUTOFF),
                    lambda inliers, previous: self._fit_pilot(inliers),
                    _MAX_PILOT_ITERATIONS,
                    initial_subset=subset,
                )
            self._pilot_cache[key] = pilot
        return self._pilot_cache[key]

    # The steps.

    def fit_subset(
        self, subset: IntArray, warm_start: SurfaceWarmStart | None
    ) -> Step[SurfaceWarmStart]:
        if isinstance(result := self._solve_subset(subset, warm_start), Status):
            return Step(result)
        problem, size, edf = result.problem, len(subset), self._compute_edf(result)
        df, sse = self._compute_residual_df(size, edf), float(np.sum(result.residuals[subset] ** 2))
        variance = sse / df if df > 0 else math.nan
        residual_sd = max(math.sqrt(variance), problem.response.rounding_error)
        distances = np.abs(result.residuals)
        scale, deviance = variance * problem.variance_factor, sse * problem.variance_factor
        root = problem.compute_covariance_root(result.face)
        inverse_root = np.linalg.inv(root)
        return Step(
            Status.CONVERGED,
            distances=distances,
            coefficients=problem.compute_coefficients(result.face.parameters),
            standard_errors=np.linalg.norm(root, axis=1) * math.sqrt(scale),
            information=inverse_root.T @ inverse_root / scale,
            statistics=(scale, deviance, edf, deviance / np.square(1 - edf / size)),
            deletion_residuals=distances / (residual_sd * np.sqrt(1 + result.leverage)),
            warm_start=result.face.blocks.astype(np.int16),
        )

    def compute_residuals(
        self, subset: IntArray, warm_start: SurfaceWarmStart | None
    ) -> FloatArray | None:
        if isinstance(result := self._solve_subset(subset, warm_start), Status):
            return None
        return (
            result.residuals * math.sqrt(result.problem.variance_factor) / (self.fit.sigma or 1.0)
        )

    def compute_leverage(
        self, subset: IntArray, warm_start: SurfaceWarmStart | None
    ) -> FloatArray | None:
        result = self._solve_subset(subset, warm_start)
        return None if isinstance(result, Status) else result.leverage[subset]

    def test_subset_terms(
        self, subset: IntArray, warm_start: SurfaceWarmStart | None, test_type: int
    ) -> dict[str, float]:
        penalty = self.fit.pen if len(subset) == self.size else self.reported_penalty
        subset_fit = self.fit.refit_with_penalties(
            self.units.select_rows(subset), np.array([penalty])
        )
        return dict(subset_fit.anova(test_type)["p"].items())

    # The verdict.

    def score_units(
        self, inside: BoolArray, warm_start: SurfaceWarmStart | None
    ) -> UnitScores | None:
        if isinstance(result := self._solve_subset(np.flatnonzero(inside), warm_start), Status):
            return None
        response = result.problem.response
        observed = self.units.repeat_rows(self.fit.observed)
        expected = observed - response.scale * result.residuals / self.root_weights
        factors = self.root_weights * compute_deletion_factors(result.leverage, inside)
        min_scale = response.scale * response.rounding_error
        return build_continuous_scores(observed, expected, factors, self.resolution, min_scale)

    def list_row_predictors(self) -> list[Predictor]:
        axes = list_numeric_predictors(self.fit.sample, self.fit.options.term.predictors)
        return [*axes, *super().list_row_predictors()]


def _compute_density_weights(x1: FloatArray, x2: FloatArray) -> FloatArray:
    """Return weights that cap the total of each grid cell at twice the median cell count.

    At full weight, a dense cluster would attract the surface and inflate the nearby residuals.
    """
    edge_count = math.ceil(math.sqrt(len(x1) / 2))
    cells = np.zeros(len(x1), dtype=np.int64)
    for x in (x1, x2):
        low, high = np.quantile(x, [0.02, 0.98])
        edges = np.linspace(low, high, edge_count) + 1e-9 * (high - low)
        cells = cells * (edge_count + 1) + np.searchsorted(edges, x)
    counts = np.bincount(cells)
    weights: FloatArray = np.minimum(2 * np.median(counts[counts > 0]) / counts[cells], 1.0)
    return weights
