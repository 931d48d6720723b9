"""Normal scores of groups of rows: the number of events against the cumulative hazard.

Both add up over a subject's rows, however its follow-up is split. The count is negative binomial,
because the hazard is uncertain and groups may differ in frailty.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.solvers.cox.hazards import RowHazards
from steadfit.solvers.cox.risk_sets import RiskSets
from steadfit.solvers.cox.scores import SurvivalScores, convert_tails_to_scores

# A gamma factor approximates a log-normal one up to this variance. Any more widens the score.
_MAX_GAMMA_VARIANCE = 0.25
# A log-normal frailty of SD 0.7 has the upper 0.01% point of a gamma with twice its variance.
_UPPER_TAIL_FRAILTY_FACTOR = 2.0
_MIN_DISPERSION = 1e-8
_MIN_LOG_RATIO = 0.5  # Keeps the secant slope of a score finite near zero.
_MAX_LOG_HAZARD = 100.0
_FRAILTY_ITERATION_COUNT = 6


class GroupHazards(NamedTuple):
    """By group. The `*_before` values exclude the time of an event that ends its follow-up."""

    log_discounted: FloatArray
    log_discounted_before: FloatArray
    log_full: FloatArray
    log_full_before: FloatArray
    baseline_variance: FloatArray  # Relative to the squared hazard.
    predictor_variance: FloatArray

    @property
    def expected_events(self) -> FloatArray:
        return np.exp(np.minimum(self.log_discounted, _MAX_LOG_HAZARD))


@dataclass(frozen=True, eq=False)
class GroupScorer:
    """`groups` gives the group index of each row of `sets`, below `group_count`."""

    sets: RiskSets
    groups: IntArray
    group_count: int

    def _sum_rows(self, values: FloatArray) -> FloatArray:
        return np.asarray(np.bincount(self.groups, values, self.group_count), float)

    @cached_property
    def event_counts(self) -> FloatArray:
        return self._sum_rows(self.sets.frequency * self.sets.is_event)

    @cached_property
    def _final_events(self) -> tuple[BoolArray, BoolArray]:
        """The mask of the events at their group's last time, and that of the groups with one."""
        times, last = self.sets.entry_times, np.full(self.group_count, len(self.sets.event_starts))
        np.minimum.at(last, self.groups, times)
        is_final = self.sets.is_event & (times == last[self.groups])
        return is_final, self._sum_rows(is_final * 1.0) > 0

    @cached_property
    def _max_overlap(self) -> FloatArray:
        """The largest number of each group's observations that are at risk together."""
        groups, times = np.tile(self.groups, 2), np.concatenate(self.sets.time_ranges)
        changes = np.append(self.sets.frequency, -self.sets.frequency)
        order, overlap = np.lexsort((changes, times, groups)), np.zeros(self.group_count)
        np.maximum.at(overlap, groups[order], np.cumsum(changes[order]))
        return overlap

    def sum_hazards(self, rows: RowHazards) -> GroupHazards:
        """Add up the hazards of each group's rows, in units of its highest risk."""
        log_scale = np.full(self.group_count, -np.inf)
        np.maximum.at(log_scale, self.groups, rows.eta)
        frequency, is_final = self.sets.frequency, self._final_events[0]
        risk = frequency * np.exp(rows.eta - log_scale[self.groups])
        totals = [
            self._sum_rows(risk * values)
            for after, before in (
                (rows.after.discounted, rows.before.discounted),
                (rows.after.full, rows.before.full),
            )
            for values in (after, np.where(is_final, before, after))
        ]
        shares = risk * rows.after.discounted / np.where(totals[0] > 0, totals[0], 1.0)[self.groups]
        errors = shares * np.sqrt(rows.after.relative_variance)
        # Two upper bounds. The first is exact for disjoint intervals, the second for equal ones.
        baseline_variance = np.minimum(
            self._max_overlap * self._sum_rows(errors**2 / frequency), self._sum_rows(errors) ** 2
        )
        predictor_variance = np.zeros(self.group_count)
        for column in rows.gradient:
            predictor_variance += self._sum_rows(shares * column) ** 2
        with np.errstate(divide="ignore"):
            logs = np.log(totals) + log_scale
        return GroupHazards(*logs, baseline_variance, predictor_variance)  # type: ignore[call-arg]

    def estimate_frailty_variance(self, hazards: GroupHazards, reference: BoolArray) -> float:
        """Return the weighted moment estimate from the `reference` groups.

        Under the model, (events - hazard)^2 has the mean of events + variance * hazard^2.
        """
        counts, expected = self.event_counts[reference], hazards.expected_events[reference]
        # Without a second event in any group, the free baseline absorbs the frailty.
        if self.event_counts.max() <= 1 or not expected.any():
            return 0.0
        excess, variance = (counts - expected) ** 2 - counts, 1.0
        for _ in range(_FRAILTY_ITERATION_COUNT):
            weights = (1 + variance * expected) ** -2.0
            variance = max(float(weights @ excess / (weights @ expected**2)), 0.0)
        return variance

    def compute_scores(self, hazards: GroupHazards, reference: BoolArray) -> SurvivalScores:
        """Score every group, with the frailty variance of the `reference` groups."""
        gamma_variance = np.minimum(hazards.predictor_variance, _MAX_GAMMA_VARIANCE)
        dispersion = gamma_variance + hazards.baseline_variance + _MIN_DISPERSION
        frailty, counts = self.estimate_frailty_variance(hazards, reference), self.event_counts

        def compute_below(count: FloatArray, log_hazard: FloatArray) -> FloatArray:
            shape = 1 / (dispersion + frailty)
            share = special.expit(np.log(shape) - log_hazard)
            return np.where(count > 0, special.betainc(shape, np.maximum(count, 1), share), 0.0)

        def compute_at_least(count: FloatArray, log_hazard: FloatArray) -> FloatArray:
            shape = 1 / (dispersion + _UPPER_TAIL_FRAILTY_FACTOR * frailty)
            share = special.expit(log_hazard - np.log(shape))
            return np.where(count > 0, special.betainc(np.maximum(count, 1), shape, share), 1.0)

        # Follow-up that ends in an event shows only how long the earlier events took.
        next_counts = counts + ~self._final_events[1]
        too_few = compute_below(next_counts, hazards.log_discounted_before)
        too_many = compute_at_least(counts, hazards.log_full)
        scores = convert_tails_to_scores(
            (too_few + compute_below(counts, hazards.log_discounted)) / 2,
            (too_many + compute_at_least(next_counts, hazards.log_full_before)) / 2,
            np.minimum(too_few, too_many),
        )
        log_ratios = np.abs(hazards.log_discounted - np.log(counts + 0.5))
        slopes = scores.magnitude / np.maximum(log_ratios, _MIN_LOG_RATIO)
        widths = np.sqrt(1 + (hazards.predictor_variance - gamma_variance) * slopes**2)
        return SurvivalScores(scores.magnitude / widths, scores.sign, scores.conservative / widths)
