"""The adapter of a shape-constrained GLM: knots, penalties and theta stay fixed in the search."""

import math
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.models.shape.estimation import solve_model
from steadfit.models.shape.fit import ShapeFit
from steadfit.search.adapters.base import EffectsAdapter
from steadfit.search.adapters.capabilities import (
    SupportsLeverage,
    SupportsResiduals,
    SupportsSuspects,
)
from steadfit.search.adapters.glm import ranking
from steadfit.search.adapters.glm.scores import score_glm_rows
from steadfit.search.adapters.predictors import list_numeric_predictors
from steadfit.search.adapters.shape.subset_fit import PilotSelector, SubsetFit, extend_to_all_rows
from steadfit.search.detection.scores import UnitScores
from steadfit.search.detection.variance_trend import Predictor
from steadfit.search.engine.model import Step, select_full_rank_subset
from steadfit.search.engine.subsets import create_mask
from steadfit.solvers.glm import statistics
from steadfit.solvers.penalized.basis import ConstrainedSolution
from steadfit.solvers.penalized.irls import fit_penalized
from steadfit.solvers.status import Status

ShapeFitT = TypeVar("ShapeFitT", bound=ShapeFit)

_PILOT_CANDIDATE_COUNT = 300
_PENALTY_CUTOFF = 4.0  # The penalties are selected without the rows beyond this many robust SDs.
# A separated subset is ranked by the finite fit of responses shrunk by this fraction to their mean.
_SHRINKAGE_FRACTION = 0.02


class ShapeWarmStart(NamedTuple):
    solution: ConstrainedSolution
    is_separated: bool


class ShapeAdapter(
    EffectsAdapter[ShapeFitT, ShapeWarmStart],
    SupportsResiduals[ShapeWarmStart],
    SupportsLeverage[ShapeWarmStart],
    SupportsSuspects,
):
    view_path = "search.models.shape:ShapeSearchView"
    statistic_names = ("scale", "deviance", "edf")

    @np.errstate(all="ignore")
    def __init__(self, fit: ShapeFitT) -> None:
        super().__init__(fit)
        rows, inputs = self.units.row_indices, fit.inputs
        weights = inputs.response.weights[rows]
        self.problem = replace(
            fit.likelihood.select_rows(rows),
            weights=weights,
            is_unweighted=bool((weights == 1).all()),
        )
        self.basis = fit.basis.select_rows(rows)
        axes = [fit.sample.evaluate_numeric(source) for source in fit.shape_predictors]
        self.design_matrix = np.column_stack([inputs.design.x, *axes])[rows]
        self.is_binary = inputs.response.is_binary
        self.trial_counts = np.ones(self.size) if self.is_binary else weights
        self.class_rows = [np.flatnonzero(self.problem.y == value) for value in (0, 1)]
        self.model_df = float(self.design_matrix.shape[1])  # Until the pilot fit estimates it.
        self.central = self.find_central_units()
        self.penalties, self.inliers = fit.optimum.penalties, np.ones(self.size, dtype=bool)
        self.full_problem, edf, mean = self.problem, fit.edf, fit.fitted[rows]
        # Half of a binary response is always fitted perfectly, so trimming finds nothing there.
        if not inputs.has_binary_counts and (pilot := self._fit_for_penalties()) is not None:
            self.problem, self.penalties = pilot.problem, pilot.optimum.penalties
            self.inliers = create_mask(pilot.subset, self.size)
            edf, mean = self._compute_edf(pilot), pilot.problem.link.compute_mean(pilot.eta)
        self.model_df = self.size - fit.compute_residual_df(self.size, edf)
        self.scale_is_estimated = not (
            inputs.has_binary_counts
            or inputs.options.estimates_theta
            or (
                self.problem.family.is_discrete
                and inputs.response.is_integer
                and ranking.check_dispersion(self.problem, mean, self.trial_counts, self.half_size)[
                    0
                ]
            )
        )

    @property
    def rank(self) -> int:
        return min(round(self.model_df), self.size - 1)

    @property
    def has_trimmed_standard_errors(self) -> bool:
        return self.fit.inputs.options.fixed_dispersion is None

    def find_suspects(self) -> BoolArray:
        """An outlier that enters can bend a curve towards those that follow, which masks them."""
        return ~self.inliers

    def list_row_predictors(self) -> list[Predictor]:
        axes = list_numeric_predictors(self.fit.sample, self.fit.shape_predictors)
        return [*axes, *super().list_row_predictors()]

    def select_subset(self, distances: FloatArray, size: int) -> IntArray:
        if self.is_binary:
            return ranking.select_balanced_subset(self.class_rows, distances, size)
        return super().select_subset(distances, size)

    # The pilot fit.

    def _fit_pilot(self, subset: IntArray) -> SubsetFit | None:
        """Fit `subset` with the options of the model, which may select penalties and theta."""
        optimum = solve_model(
            self.fit.inputs.options,
            self.problem.select_rows(subset),
            self.basis.select_rows(subset),
            len(subset),
            self.fit.optimum.penalties if self.fit.has_fixed_penalties else None,
        )
        result = extend_to_all_rows(self.problem, self.basis, subset, optimum)
        return None if isinstance(result, Status) else result

    def _create_pilot_selector(self) -> PilotSelector:
        is_count = self.problem.family.is_discrete and self.fit.inputs.response.is_integer
        return PilotSelector(
            self._fit_pilot,
            lambda distances, size: select_full_rank_subset(self, distances, size),
            self.half_size,
            min_scale=float(is_count),
        )

    def _select_pilot(self, candidate_count: int, rng: np.random.Generator) -> SubsetFit | None:
        """Concentrate from the central rows, and from the inliers of a robust linear fit."""
        assert self.design_matrix is not None
        selector = self._create_pilot_selector()
        is_remote = (~self.central).astype(float)
        subsets = [select_full_rank_subset(self, is_remote, int(self.central.sum()))]
        problem = self.problem.replace_design(self.design_matrix)
        distances = ranking.compute_linear_distances(problem, self.central, candidate_count, rng)
        if distances is not None:
            subsets.append(replace(selector, min_scale=0.0).select_inliers(distances))
        return selector.select_pilot(subsets)

    def _fit_for_penalties(self) -> SubsetFit | None:
        """Return the fit that sets the penalties, which depends on neither `seed` nor `start`."""
        if (pilot := self._select_pilot(_PILOT_CANDIDATE_COUNT, np.random.default_rng(0))) is None:
            return None
        distances = pilot.compute_deletion_distances()
        inliers = self._create_pilot_selector().select_inliers(distances, _PENALTY_CUTOFF)
        return self._fit_pilot(inliers) or pilot

    def compute_robust_distances(
        self, central: BoolArray, candidate_count: int, rng: np.random.Generator
    ) -> FloatArray:
        is_trimmable = not self.fit.inputs.has_binary_counts
        if is_trimmable and (pilot := self._select_pilot(candidate_count, rng)) is not None:
            return pilot.compute_deletion_distances()
        distances = self.fit_subset(np.flatnonzero(central), None).distances
        if distances is None:
            return self.units.repeat_rows(np.asarray(self.fit.resid_deviance.abs(), dtype=float))
        return distances

    # The steps.

    def _solve(
        self, subset: IntArray, warm_start: ShapeWarmStart | None, *, shrinks_response: bool = False
    ) -> SubsetFit | Status:
        problem, penalties = self.problem, self.penalties
        if len(subset) == self.size:
            problem, penalties = self.full_problem, self.fit.optimum.penalties
        subproblem = problem.select_rows(subset)
        optimum = fit_penalized(
            subproblem.shrink_response(_SHRINKAGE_FRACTION) if shrinks_response else subproblem,
            self.basis.select_rows(subset),
            len(subset),
            penalties=penalties,
            initial=None if warm_start is None else warm_start.solution,
        )
        return extend_to_all_rows(problem, self.basis, subset, optimum)

    def _solve_finite(
        self, subset: IntArray, warm_start: ShapeWarmStart | None
    ) -> tuple[SubsetFit | Status, bool]:
        """Return the fit of `subset`, and whether separation made it that of shrunk responses."""
        shrunk = None
        if warm_start is not None and warm_start.is_separated and len(subset) < self.size:
            shrunk = self._solve(subset, warm_start, shrinks_response=True)
            if self.is_binary and isinstance(shrunk, SubsetFit):
                eta, is_event = shrunk.eta[subset], self.problem.y[subset] > 0
                if eta[~is_event].max(initial=-np.inf) < eta[is_event].min(initial=np.inf):
                    return shrunk, True
        result = self._solve(subset, warm_start)
        status = result if isinstance(result, Status) else result.optimum.status
        if status.has_estimates or not self.problem.family.is_discrete:
            return result, False
        return shrunk or self._solve(subset, warm_start, shrinks_response=True), True

    def _compute_edf(self, result: SubsetFit) -> float:
        optimum = result.optimum
        return self.basis.compute_edf(optimum.equations, optimum.penalties, optimum.solution.face)

    def fit_subset(
        self, subset: IntArray, warm_start: ShapeWarmStart | None
    ) -> Step[ShapeWarmStart]:
        result, is_separated = self._solve_finite(subset, warm_start)
        if isinstance(result, Status):
            return Step(result)
        optimum, problem, residuals = result.optimum, result.problem, result.residuals
        warm_start = ShapeWarmStart(optimum.solution, is_separated)
        distances = (
            ranking.compress_distances(residuals, result.eta) if self.is_binary else residuals
        )
        if is_separated:
            return Step(
                Status.UNBOUNDED, distances, deletion_residuals=math.nan, warm_start=warm_start
            )
        edf, deviance = self._compute_edf(result), float(np.sum(residuals[subset] ** 2))
        df = self.fit.compute_residual_df(len(subset), edf)
        pearson = statistics.compute_squared_pearson_residuals(problem.weights, result.terms)
        scale = self.fit.inputs.options.compute_scale(pearson[subset].sum(), deviance, df)
        coefficients, root = self.basis.compute_covariate_estimates(
            optimum.equations, optimum.penalties, optimum.solution
        )
        inverse_root = np.linalg.inv(root)
        return Step(
            Status.CONVERGED,
            distances,
            coefficients,
            standard_errors=np.linalg.norm(root, axis=1) * math.sqrt(scale),
            information=inverse_root.T @ inverse_root / scale,
            statistics=(scale, deviance, edf),
            deletion_residuals=ranking.compute_deletion_residuals(
                problem,
                subset,
                result.eta,
                residuals,
                result.leverage,
                df=df,
                deviance=deviance if self.scale_is_estimated else None,
                trial_counts=self.trial_counts,
            ),
            warm_start=warm_start,
        )

    def compute_residuals(
        self, subset: IntArray, warm_start: ShapeWarmStart | None
    ) -> FloatArray | None:
        if isinstance(result := self._solve_finite(subset, warm_start)[0], Status):
            return None
        signs = np.sign(self.problem.y - self.problem.link.compute_mean(result.eta))
        return np.asarray(signs * result.residuals / math.sqrt(self.fit.scale or 1.0))

    def compute_leverage(
        self, subset: IntArray, warm_start: ShapeWarmStart | None
    ) -> FloatArray | None:
        result, is_separated = self._solve_finite(subset, warm_start)
        return None if isinstance(result, Status) or is_separated else result.leverage[subset]

    def test_subset_terms(
        self, subset: IntArray, warm_start: ShapeWarmStart | None, test_type: int
    ) -> dict[str, float]:
        penalties = self.fit.optimum.penalties if len(subset) == self.size else self.penalties
        subset_fit = self.fit.refit_with_penalties(self.units.select_rows(subset), penalties)
        return dict(subset_fit.anova(test_type)["p"].items())

    # The verdict.

    def score_units(
        self, inside: BoolArray, warm_start: ShapeWarmStart | None
    ) -> UnitScores | None:
        if isinstance(result := self._solve_finite(np.flatnonzero(inside), warm_start)[0], Status):
            return None
        inputs = self.fit.inputs
        return score_glm_rows(
            result.problem,
            result.eta,
            result.variances,
            inside,
            model_df=self.rank,
            trial_counts=self.trial_counts,
            resolution=None if self.problem.family.is_discrete else self.resolution,
            is_binary=self.is_binary,
            is_integer=inputs.response.is_integer,
            has_indicator_counts=inputs.has_binary_counts and not self.is_binary,
        )
