"""The adapter of a generalized linear model: rows are ranked by their deviance residual."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.inference.information_criteria import compute_information_criteria
from steadfit.models.glm import GLMFit
from steadfit.search.adapters.base import Adapter, EffectsAdapter
from steadfit.search.adapters.capabilities import (
    SupportsLeverage,
    SupportsResiduals,
    SupportsSuspects,
)
from steadfit.search.adapters.clusters import list_cluster_factories
from steadfit.search.adapters.glm import ranking
from steadfit.search.adapters.glm.scores import score_glm_rows
from steadfit.search.adapters.glm.subset_solver import GLMWarmStart, SubsetFit, solve_subset
from steadfit.search.adapters.glm.theta import ThetaEstimator
from steadfit.search.detection.scores import UnitScores
from steadfit.search.engine.concentration import compute_concentrated_distances
from steadfit.search.engine.model import Step
from steadfit.solvers.concentration import concentrate_fit
from steadfit.solvers.glm import statistics
from steadfit.solvers.glm.negative_binomial import NegativeBinomial
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.glm.solve import (
    compute_null_deviance,
    solve_glm,
)
from steadfit.solvers.linalg.block_matrix import MatrixProduct
from steadfit.solvers.linalg.columns import DesignColumns
from steadfit.solvers.linalg.gram_cholesky import (
    compute_leverages,
    factor_information,
    invert_factor,
)
from steadfit.solvers.linalg.storage import densify

# Measured: with fewer columns, dense cross-products are faster than indexed ones.
_MIN_INDEXED_COLUMN_COUNT = 30
_MIN_COLUMNS_PER_ROW_ENTRY = 5
_MAX_DISPERSION_REFIT_COUNT = 3
_DISPERSION_REFIT_TOLERANCE = 1e-4


class _DispersionCheck(NamedTuple):
    coefficients: FloatArray
    is_nominal: bool
    rows_to_refit: IntArray | None  # The inliers, if a refit could change `is_nominal`.


class GLMAdapter(
    EffectsAdapter[GLMFit, GLMWarmStart],
    SupportsResiduals[GLMWarmStart],
    SupportsLeverage[GLMWarmStart],
    SupportsSuspects,
):
    view_path = "search.models.glm:GLMSearchView"
    statistic_names: tuple[str, ...] = (
        "scale",
        "dispersion",
        "deviance",
        "null_deviance",
        "llf",
        "aic",
        "bic",
    )

    def __init__(self, fit: GLMFit) -> None:
        super().__init__(fit)
        response, settings, offset = (
            fit.response,
            fit.options,
            fit.options.compute_offset(fit.sample),
        )
        repeat_rows = self.units.repeat_rows
        self.design_matrix = np.asfortranarray(repeat_rows(fit.design.x))
        self.problem = GLMProblem.from_arrays(
            settings.family,
            settings.link,
            self._select_design_storage(),
            repeat_rows(response.values),
            repeat_rows(response.weights),
            None if offset is None else repeat_rows(offset),
        )
        self.is_binary = response.is_binary
        # The weights that set a response's distribution. A binary outcome is one trial.
        self.trial_counts = np.ones(self.size) if self.is_binary else self.problem.weights
        trials = repeat_rows(response.trials) * (1.0 if response.is_integer else math.nan)
        self.likelihood = statistics.LogLikelihood(
            self.problem, trials, np.ones(self.size), settings.fixed_dispersion
        )
        self.class_rows = [np.flatnonzero(self.problem.y == value) for value in (0, 1)]
        self.theta_estimator = None
        if settings.estimates_theta:
            self.theta_estimator = ThetaEstimator(self.problem, fit.solution.coefficients)
            self.statistic_names = (*self.statistic_names, "theta")
        self.has_indicator_counts = fit.has_binary_counts and not settings.family.is_proportion
        is_nominal = self.is_binary or self.has_indicator_counts or settings.estimates_theta
        self.scale_is_estimated = not (is_nominal or self._has_nominal_dispersion())

    @classmethod
    def list_factories(cls, fit: GLMFit) -> Mapping[str, Callable[[GLMFit], Adapter[GLMFit, Any]]]:
        robust = fit.options.robust
        return list_cluster_factories(cls, robust.cluster if robust else None)

    def _select_design_storage(self) -> DesignColumns:
        """Return the design with its indicator columns as indices, if they are most of many."""
        assert self.design_matrix is not None
        tall, coding = self.fit.design.matrix.tall, self.fit.design.matrix.small
        entry_count = len(tall.dense) + len(tall.scatters)
        if self.rank < _MIN_COLUMNS_PER_ROW_ENTRY * entry_count + _MIN_INDEXED_COLUMN_COUNT:
            return self.design_matrix
        # With a dense coding the solver returns dense factors, which the step statistics need.
        return MatrixProduct(tall.select_rows(self.units.row_indices), densify(coding))

    def _select_problem(self, subset: IntArray) -> GLMProblem:
        """Return the problem of all rows, under the family of the step that fits `subset`."""
        estimator = self.theta_estimator
        return self.problem if estimator is None else estimator.estimate_step_problem(subset)

    def find_suspects(self) -> BoolArray:
        """Each outlier that enters lowers theta, and so masks those that follow it."""
        estimator = self.theta_estimator
        return np.zeros(self.size, dtype=bool) if estimator is None else ~estimator.inliers

    @property
    def has_robust_errors(self) -> bool:
        return self.fit.options.robust is not None

    @np.errstate(all="ignore")
    def _has_nominal_dispersion(self) -> bool:
        """Whether the counts, apart from gross errors, vary no more than their family implies."""
        problem = self.problem
        if not (problem.family.is_discrete and self.fit.response.is_integer):
            return False

        def check_dispersion(coefficients: FloatArray, mean: FloatArray) -> _DispersionCheck:
            check = ranking.check_dispersion(problem, mean, self.trial_counts, self.half_size)
            return _DispersionCheck(coefficients, *check)

        # Gross errors bias the fit, which makes all other rows look overdispersed.
        def refit(rows: IntArray, previous: _DispersionCheck) -> _DispersionCheck:
            solution = solve_glm(
                problem.select_rows(rows), previous.coefficients, _DISPERSION_REFIT_TOLERANCE
            )
            mean = problem.link.compute_mean(problem.compute_predictor(solution.coefficients))
            return check_dispersion(solution.coefficients, mean)

        fitted = self.units.repeat_rows(self.fit.fitted)
        return concentrate_fit(
            check_dispersion(self.fit.solution.coefficients, fitted),
            lambda check: check.rows_to_refit,
            refit,
            _MAX_DISPERSION_REFIT_COUNT,
            has_converged=lambda *subsets: False,  # A refit of the same rows refines the last.
        ).is_nominal

    @property
    def has_trimmed_standard_errors(self) -> bool:
        """Standard errors use the fit's own dispersion, whichever scale the envelopes use."""
        return self.fit.options.fixed_dispersion is None

    def _solve_subset(self, subproblem: GLMProblem, warm_start: GLMWarmStart | None) -> SubsetFit:
        return solve_subset(
            subproblem,
            warm_start,
            row_count=self.size,
            has_intercept=self.fit.design.formula.intercept,
            is_firth=self.fit.options.is_firth,
        )

    def fit_subset(self, subset: IntArray, warm_start: GLMWarmStart | None) -> Step[GLMWarmStart]:
        problem = self._select_problem(subset)
        subproblem = problem.select_rows(subset)
        status, solution, finite_solution, warm_start = self._solve_subset(subproblem, warm_start)
        if not finite_solution.status.has_estimates:
            return Step(status)
        eta = problem.compute_predictor(finite_solution.coefficients)
        terms = problem.compute_terms(eta)
        residuals = statistics.compute_absolute_deviance_residuals(problem, terms)
        distances = ranking.compress_distances(residuals, eta) if self.is_binary else residuals
        if solution is None:
            return Step(status, distances, deletion_residuals=math.nan, warm_start=warm_start)
        coefficients, df = solution.coefficients, len(subset) - self.rank or math.nan
        if solution.undetermined is None:
            pearson = statistics.compute_squared_pearson_residuals(problem.weights, terms)[
                subset
            ].sum()
        else:
            coefficients = np.where(solution.undetermined.any(axis=1), np.nan, coefficients)
            limit_terms = statistics.compute_limiting_terms(
                subproblem, solution.compute_predictor(subproblem)
            )
            pearson = statistics.compute_squared_pearson_residuals(
                subproblem.weights, limit_terms
            ).sum()
        scale = self.fit.options.compute_scale(pearson, solution.deviance, df)
        # Pearson's statistic of person-time data is large without any overdispersion.
        dispersion, thetas = math.nan if self.has_indicator_counts else pearson / df, []
        if self.theta_estimator is not None and isinstance(problem.family, NegativeBinomial):
            counts, indices = self._distinct_counts
            saturated = problem.family.compute_saturated_llf(counts, np.ones(len(counts)))
            llf = float(subproblem.weights @ saturated[indices[subset]]) - solution.deviance / 2
            thetas.append(problem.family.theta)
        else:
            llf = self.likelihood(solution.deviance, subset)
        criteria = compute_information_criteria(llf, self.fit.parameter_count, len(subset))
        deviances = (
            solution.deviance,
            compute_null_deviance(subproblem, self.fit.design.formula.intercept),
        )
        variances = (solution.root**2).sum(axis=1) + 0 * coefficients  # NaN where undetermined.
        weights = problem.apply_weights(terms.information)
        leverage = compute_leverages(problem.x, weights, finite_solution.root)
        influence = np.sqrt(leverage)
        influence *= residuals
        influence *= math.sqrt(df / max(self.rank, 1)) if df > 0 else math.nan
        influence /= 1 - leverage
        factor = solution.factor
        return Step(
            status,
            distances,
            coefficients,
            standard_errors=np.sqrt(scale * variances),
            information=factor.T @ factor / scale if factor is not None and self.rank else None,
            statistics=(scale, dispersion, *deviances, llf, *criteria, *thetas),
            deletion_residuals=ranking.compute_deletion_residuals(
                problem,
                subset,
                eta,
                residuals,
                leverage,
                df=df,
                deviance=solution.deviance if self.scale_is_estimated else None,
                trial_counts=self.trial_counts,
            ),
            warm_start=warm_start,
            influence=influence,
        )

    @cached_property
    def _distinct_counts(self) -> tuple[FloatArray, IntArray]:
        """The distinct responses, and each row's index in them."""
        return np.unique(self.problem.y, return_inverse=True)

    def select_subset(self, distances: FloatArray, size: int) -> IntArray:
        if self.is_binary:
            return ranking.select_balanced_subset(self.class_rows, distances, size)
        return super().select_subset(distances, size)

    def compute_robust_distances(
        self, central: BoolArray, candidate_count: int, rng: np.random.Generator
    ) -> FloatArray:
        """Concentrate from a robust linear fit of the link-transformed response, if finite."""
        # Half of a binary response is always fitted perfectly, so trimming finds nothing there.
        if self.is_binary:
            distances = self.fit_subset(np.flatnonzero(central), None).distances
            if distances is not None:
                return distances
        initial = ranking.compute_linear_distances(self.problem, central, candidate_count, rng)
        return compute_concentrated_distances(self, central, candidate_count, rng, initial)

    def score_units(self, inside: BoolArray, warm_start: GLMWarmStart | None) -> UnitScores | None:
        subset, estimator = np.flatnonzero(inside), self.theta_estimator
        problem = self.problem if estimator is None else estimator.estimate_problem(inside)
        solution = self._solve_subset(problem.select_rows(subset), warm_start).finite
        if not solution.status.has_estimates:
            return None
        return score_glm_rows(
            problem,
            problem.compute_predictor(solution.coefficients),
            compute_leverages(problem.x, np.ones(self.size), solution.root),
            inside,
            model_df=problem.column_count,
            trial_counts=self.trial_counts,
            resolution=None if self.problem.family.is_discrete else self.resolution,
            is_binary=self.is_binary,
            is_integer=self.fit.response.is_integer,
            has_indicator_counts=self.has_indicator_counts,
        )

    def compute_residuals(
        self, subset: IntArray, warm_start: GLMWarmStart | None
    ) -> FloatArray | None:
        """Return the deviance residuals, divided by the square root of the full fit's scale."""
        if warm_start is None:
            return None
        problem = self._select_problem(subset)
        eta = problem.compute_predictor(warm_start.coefficients)
        signs = np.sign(problem.y - problem.link.compute_mean(eta))
        magnitudes = statistics.compute_absolute_deviance_residuals(
            problem, problem.compute_terms(eta)
        )
        return np.asarray(signs * magnitudes / math.sqrt(self.fit.scale or 1.0))

    def compute_leverage(
        self, subset: IntArray, warm_start: GLMWarmStart | None
    ) -> FloatArray | None:
        if warm_start is None or warm_start.is_penalized:
            return None
        subproblem = self._select_problem(subset).select_rows(subset)
        weights = (
            subproblem.weights
            * subproblem.evaluate_likelihood(warm_start.coefficients).terms.information
        )
        if (factor := factor_information(subproblem.x, weights)) is None:
            return None
        return compute_leverages(subproblem.x, weights, invert_factor(factor))
