"""The steps and the robust fit of a Cox model's search, for any kind of unit.

The best-fitting times agree with the covariates far better than a random sample would, so a
subset's coefficients are too large to score other rows with. Each step therefore reports the
subset's own fit, but ranks by the fit of the subset together with the inliers of a robust fit.
"""

from abc import abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.inference.information_criteria import compute_information_criteria
from steadfit.models.coxph import CoxFit
from steadfit.search.adapters.base import EffectsAdapter
from steadfit.search.adapters.capabilities import (
    SupportsLeverage,
    SupportsProportionalityTests,
    SupportsResiduals,
    SupportsSuspects,
)
from steadfit.search.detection.scores import UnitScores
from steadfit.search.engine.model import Step
from steadfit.search.engine.subsets import create_mask, select_smallest, select_spanning_rows
from steadfit.solvers.concentration import concentrate_fit
from steadfit.solvers.cox import newton
from steadfit.solvers.cox.baseline import BaselineHazard
from steadfit.solvers.cox.hazards import RobustBaseline, RowHazards
from steadfit.solvers.cox.risk_sets import RiskSets
from steadfit.solvers.cox.scores import SurvivalScores
from steadfit.solvers.cox.warm_start import compute_next_start, solve_from_start
from steadfit.solvers.robust import is_discrete, standardize_columns
from steadfit.solvers.status import Status

_TOLERANCE = 1e-5  # Standard errors: the size of the last Newton step, which is still taken.
# With more events the tolerance grows in proportion, because the likelihood is nearer to quadratic.
# At 100,000 rows a step's standard errors keep four digits.
_EVENT_COUNT_OF_TOLERANCE = 100
_INITIAL_INLIER_FRACTION = 0.75
_MAX_CONCENTRATION_STEPS = 2
_MAX_REWEIGHTING_STEPS = 19
_UNITS_PER_NEGLIGIBLE_CHANGE = 2_000  # A change in fewer than 1 of this many rows is ignored.
_MAX_BATCH_COUNT = 12  # The number of times that a large search ranks its units anew.
_REJECTION_FDR = 0.2  # The false discovery rate among the rows that the robust fit rejects.
# With few events per coefficient, trimming inflates the estimates. They are shrunk as if each had
# this many more events with no effect. Set by simulation.
_PSEUDO_EVENTS_PER_COEFFICIENT = 2.0
_EVENT_PRIORITY = 100  # Subtracted from a distance. It exceeds any normal score.
# Added to every distance. A step spans a fixed fraction of the distance, but scores near zero need
# no finer steps than others.
_DISTANCE_OFFSET = 5.0


class _Ranking(NamedTuple):
    """Each field has one value for each unit."""

    distances: FloatArray
    deletion_residuals: FloatArray
    residuals: FloatArray


class _TrimmedFit(NamedTuple):
    inliers: BoolArray
    scores: SurvivalScores  # Of every unit, from the fit of `inliers`.


class CoxWarmStart(NamedTuple):
    """The maximum of the partial likelihood at the step of size `subset_size`.

    If that step has no finite maximum, `subset_size` is 0 and `coefficients` only a start.
    """

    subset_size: int
    coefficients: FloatArray


class CoxAdapter(
    EffectsAdapter[CoxFit, CoxWarmStart],
    SupportsResiduals[CoxWarmStart],
    SupportsLeverage[CoxWarmStart],
    SupportsProportionalityTests[CoxWarmStart],
    SupportsSuspects,
):
    view_path = "search.models.coxph:CoxSearchView"
    statistic_names: tuple[str, ...] = ("llf", "null_llf", "lrt", "wald", "aic", "events")
    scale_is_estimated = False
    needs_leverage_guard = False  # `_robust_fit` has its own.

    def __init__(self, fit: CoxFit) -> None:
        super().__init__(fit)
        self.problem, self.data = fit.problem, fit.problem.data
        self.baseline = RobustBaseline(self.data, self.problem.sets)
        # For each repeated row, its index among the sorted rows of `data`, and its unit.
        self.sorted_indices = self.units.repeat_rows(np.argsort(self.data.order))
        self.row_units = np.arange(self.size)
        self._cached_ranking: tuple[IntArray, _Ranking] | None = None
        self._latest_root: FloatArray | None = None  # It speeds up the next fit.
        self._tolerance = _TOLERANCE * max(1.0, fit.events / _EVENT_COUNT_OF_TOLERANCE)
        if fit.cluster is not None:  # The two tests would assume independent rows.
            self.statistic_names = ("llf", "null_llf", "aic", "events")

    @property
    def has_robust_errors(self) -> bool:
        return self.fit.cluster is not None

    def compute_trimming_factors(self, sizes: IntArray) -> FloatArray:
        """No correction is known: trimming inflates the coefficients themselves."""
        return np.ones((len(sizes), 1))

    @abstractmethod
    def _score_hazards(self, hazards: RowHazards, inliers: BoolArray) -> SurvivalScores:
        """Score every unit, given the `hazards` from the fit of `inliers`."""

    @abstractmethod
    def _describe_outcomes(self, hazards: RowHazards) -> tuple[FloatArray, FloatArray]:
        """Return every unit's observed and expected outcome."""

    def _count_rows(self, units: IntArray) -> FloatArray:
        """Return for each sorted row how often it occurs in `units`."""
        if self.units.is_grouped:
            units = np.flatnonzero(create_mask(units, self.size)[self.row_units])
        return np.bincount(self.sorted_indices[units], minlength=len(self.data.order)).astype(float)

    def _compute_unit_maxima(self, values: FloatArray) -> FloatArray:
        """Return each unit's maximum of the non-negative `values`, given by repeated row."""
        maxima = np.zeros(self.size)
        np.maximum.at(maxima, self.row_units, values)
        return maxima

    @cached_property
    def _has_event(self) -> BoolArray:
        return self._compute_unit_maxima(self.data.event[self.sorted_indices].astype(float)) > 0

    def _solve(
        self, counts: FloatArray, initial: FloatArray | None
    ) -> tuple[RiskSets, newton.CoxSolution]:
        risk_sets, ties = self.data.build_risk_sets(counts), self.problem.ties
        solution = solve_from_start(risk_sets, ties, initial, self._latest_root, self._tolerance)
        self._latest_root = solution.root if solution.status == Status.CONVERGED else None
        return risk_sets, solution

    def fit_subset(self, subset: IntArray, warm_start: CoxWarmStart | None) -> Step[CoxWarmStart]:
        counts = self._count_rows(subset)
        risk_sets, solution = self._solve(counts, warm_start.coefficients if warm_start else None)
        ranking = self._rank_units(subset, solution)
        step: Step[CoxWarmStart] = Step(solution.status, ranking.distances)
        step.deletion_residuals = ranking.deletion_residuals
        if solution.status > Status.UNBOUNDED:
            return step
        problem, llf, event_count = self.problem, solution.llf, float(counts @ self.data.event)
        null_llf = newton.compute_null_llf(risk_sets, problem.ties)
        lrt = max(2 * (llf - null_llf), 0.0)
        aic, _ = compute_information_criteria(llf, self.rank, event_count)
        tests = () if self.has_robust_errors else (lrt, solution.wald)
        step.statistics = llf, null_llf, *tests, aic, event_count
        step.coefficients = problem.to_coded @ solution.coefficients
        step.standard_errors = np.sqrt(np.square(problem.to_coded @ solution.root).sum(axis=1))
        if solution.status == Status.CONVERGED:
            step.warm_start = CoxWarmStart(len(subset), solution.coefficients)
            if self.rank:
                step.information = problem.from_coded.T @ solution.information @ problem.from_coded
        else:
            step.warm_start = CoxWarmStart(0, compute_next_start(solution))
            unbounded = problem.find_unbounded_coefficients(solution)
            step.coefficients[unbounded] = step.standard_errors[unbounded] = np.nan
        return step

    def _compute_scores(
        self, inliers: BoolArray, initial: newton.CoxSolution | None = None
    ) -> SurvivalScores:
        return self._score_hazards(self._compute_hazards(inliers, initial), inliers)

    def _compute_hazards(
        self, inliers: BoolArray, initial: newton.CoxSolution | None = None
    ) -> RowHazards:
        """Use the fit of `inliers`, or the full fit if that fails."""
        counts = self._count_rows(np.flatnonzero(inliers))
        if initial is None or initial.status != Status.CONVERGED:
            initial = self.fit.solution
        initial_coefficients = initial.coefficients if initial.status.has_estimates else None
        solution = self._solve(counts, initial_coefficients)[1]
        if solution.status > Status.UNBOUNDED:
            solution = self.fit.solution
        root = solution.root * self._root_mean_event_weight
        event_count = counts @ self.data.event
        shrinkage = event_count / (event_count + _PSEUDO_EVENTS_PER_COEFFICIENT * (self.rank + 1))
        return self.baseline.compute_hazards(counts > 0, solution.coefficients * shrinkage, root)

    @cached_property
    def _root_mean_event_weight(self) -> float:
        """The factor that makes the coefficients' covariance invariant to the weights' scale."""
        total_weight, event_count = newton.sum_event_weights(self.problem.sets)
        return float(np.sqrt(total_weight / event_count))

    def _create_ranking(self, scores: SurvivalScores) -> _Ranking:
        """Rank the better half of the events first, or censored rows could fill the subset."""
        distances = scores.magnitude + _DISTANCE_OFFSET
        events = np.flatnonzero(self._has_event)
        distances[events[select_smallest(distances[events], len(events) // 2)]] -= _EVENT_PRIORITY
        # The engine would otherwise find these units again at each step that lacks a rare level.
        assert self.standardized_design is not None
        distances[select_spanning_rows(self.standardized_design, distances)] -= _EVENT_PRIORITY
        return _Ranking(
            distances, scores.conservative, scores.sign * np.maximum(scores.magnitude, 0)
        )

    def _rank_units(self, subset: IntArray, solution: newton.CoxSolution | None) -> _Ranking:
        inliers, ranking = self._robust_fit
        added = subset[~inliers[subset]]
        # In a large sample a few more units cannot move the fit, so they are added in batches.
        if (batch_size := self.size // _UNITS_PER_NEGLIGIBLE_CHANGE) > 1:
            batch_size = max(batch_size, len(self._rejected_units) // _MAX_BATCH_COUNT)
            added = self._rejected_units[: len(added) - len(added) % batch_size]
        if not len(added):
            return ranking
        if self._cached_ranking is None or not np.array_equal(added, self._cached_ranking[0]):
            scores = self._compute_scores(inliers | create_mask(added, self.size), solution)
            self._cached_ranking = added, self._create_ranking(scores)
        return self._cached_ranking[1]

    @cached_property
    def _rejected_units(self) -> IntArray:
        """The units that the robust fit rejects, in the order of their distances from it."""
        inliers, ranking = self._robust_fit
        units = np.flatnonzero(~inliers)
        return units[np.argsort(ranking.distances[units], kind="stable")]

    @cached_property
    def _robust_fit(self) -> tuple[BoolArray, _Ranking]:
        """The inliers of a robust fit, and the ranking by their fit.

        A masked cluster has either high leverage or the longest times. One start excludes each
        kind of row, and the result with fewer inliers is used.
        """
        x = self.units.repeat_rows(self.fit.design.x)
        x = standardize_columns(np.column_stack([np.ones(len(x)), x]))[0]
        z_scores = np.abs(x[:, [not is_discrete(column) for column in x.T]]).max(axis=1, initial=0)
        keys = map(self._compute_unit_maxima, (z_scores, self.data.time[self.sorted_indices]))
        fits = map(self._fit_trimmed, keys)
        best = min(fits, key=lambda fit: fit.inliers.sum())
        return best.inliers, self._create_ranking(best.scores)

    def _fit_trimmed(self, keys: FloatArray) -> _TrimmedFit:
        """Concentrate from the units of smallest `keys`, then add all that an FDR test accepts."""
        count = int(np.ceil(_INITIAL_INLIER_FRACTION * self.size))
        tolerance = self.size // _UNITS_PER_NEGLIGIBLE_CHANGE

        def refit(inliers: BoolArray, previous: _TrimmedFit | None = None) -> _TrimmedFit:
            return _TrimmedFit(inliers, self._compute_scores(inliers))

        concentrated = concentrate_fit(
            refit(mark_smallest(keys, count)),
            lambda fit: mark_smallest(fit.scores.magnitude, count),
            refit,
            _MAX_CONCENTRATION_STEPS,
        )
        return concentrate_fit(
            concentrated,
            lambda fit: mark_accepted(fit.scores.magnitude, _REJECTION_FDR),
            refit,
            _MAX_REWEIGHTING_STEPS,
            initial_subset=concentrated.inliers,
            has_converged=lambda new, old: bool(np.count_nonzero(new != old) <= tolerance),
        )

    def compute_robust_distances(
        self, central: BoolArray, candidate_count: int, rng: np.random.Generator
    ) -> FloatArray:
        return self._robust_fit[1].distances

    def find_suspects(self) -> BoolArray:
        """One high-risk row can mask all similar rows as it enters, so the signal comes late."""
        return ~self._robust_fit[0]

    def score_units(self, inside: BoolArray, warm_start: CoxWarmStart | None) -> UnitScores:
        hazards = self._compute_hazards(inside)
        scores = self._score_hazards(hazards, inside)
        return build_survival_scores(scores, self._has_event, *self._describe_outcomes(hazards))

    def compute_residuals(self, subset: IntArray, warm_start: CoxWarmStart | None) -> FloatArray:
        return self._rank_units(subset, None).residuals

    def compute_leverage(
        self, subset: IntArray, warm_start: CoxWarmStart | None
    ) -> FloatArray | None:
        counts = self._count_rows(subset)
        risk_sets, solution = self._solve(counts, warm_start.coefficients if warm_start else None)
        if solution.status != Status.CONVERGED:
            return None
        baseline = BaselineHazard(self.data, risk_sets, solution.coefficients, self.problem.ties)
        row_leverage = baseline.compute_leverage()[self.data.order] / np.maximum(counts, 1)
        totals = np.bincount(self.row_units, row_leverage[self.sorted_indices])
        return np.asarray(totals[subset], float)

    def test_proportionality(
        self, subset: IntArray, warm_start: CoxWarmStart | None
    ) -> dict[str, float]:
        counts, coefficients = self._count_rows(subset), None
        if warm_start is not None and warm_start.subset_size == len(subset):
            coefficients = warm_start.coefficients
        tests = self.problem.compute_ph_tests(
            self.data.build_risk_sets(counts), coefficients, "km", counts
        )
        return dict(zip(self.problem.term_bases, tests["p"].tolist(), strict=True))


def build_survival_scores(
    scores: SurvivalScores, is_event: BoolArray, observed: FloatArray, expected: FloatArray
) -> UnitScores:
    """Convert `scores` to residuals, with the bounds that ties and censoring leave."""
    magnitudes = np.maximum(scores.magnitude, 0)
    # A censored row's score lies anywhere below that of its whole tail: twice the mid-p one.
    censored_bound = special.ndtri(np.minimum(2 * special.ndtr(-scores.magnitude), 1 - 1e-12))
    ends = scores.sign * scores.conservative, scores.sign * (2 * magnitudes - scores.conservative)
    lower = np.where(is_event, np.minimum(*ends), -np.inf)
    upper = np.where(is_event, np.maximum(*ends), censored_bound)
    return UnitScores(
        observed, expected, scores.sign * magnitudes, (lower, upper), 1.0, is_calibrated=True
    )


def mark_smallest(values: FloatArray, count: int) -> BoolArray:
    """Mark the `count` smallest values and all ties, so that row order has no effect."""
    return np.asarray(values <= np.partition(values, count - 1)[count - 1])


def mark_accepted(scores: FloatArray, fdr: float) -> BoolArray:
    """Mark the absolute normal scores that Benjamini-Hochberg does not reject: at least half."""
    count = len(scores)
    largest = -np.sort(-scores)[: count // 2]
    limits = fdr * np.arange(1, len(largest) + 1) / count
    rejected = np.flatnonzero(2 * special.ndtr(-largest) <= limits)
    return mark_smallest(scores, count - (rejected[-1] + 1 if len(rejected) else 0))
