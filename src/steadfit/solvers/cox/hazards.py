"""Each row's cumulative hazard, under a baseline hazard that is robust to outliers.

The trusted rows alone would overestimate the hazard, because long survivors are excluded. Suspect
rows therefore stay in the risk sets, downweighted where their risk far exceeds the others'.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.solvers.cox.chains import (
    ChainRisks,
    compute_chain_risks,
    sum_over_risk_sets,
    sum_over_times,
)
from steadfit.solvers.cox.likelihood import compute_efron_sums
from steadfit.solvers.cox.risk_sets import RiskSets, SurvivalData
from steadfit.solvers.jit import kernel

# Suspect rows have full weight while their risk is at most this fraction of the trusted rows' risk,
# or their mean risk is at most the trusted rows' mean.
_MAX_SUSPECT_RISK_FRACTION = 0.25
_MAX_LOG_RISK = 100.0  # The baseline clips centered log risks to this magnitude.
_MIN_RELATIVE_VARIANCE = 1e-12


class BaselineSums(NamedTuple):
    """Sums of the baseline hazard over each row's time at risk.

    `discounted` also downweights suspect events, and scores long survival times. `full` gives all
    events full weight, and scores early events. Both choices are conservative.
    """

    discounted: FloatArray
    relative_variance: FloatArray  # Of `discounted`, divided by its square.
    full: FloatArray


class RowHazards(NamedTuple):
    """By row of the risk sets. A cumulative hazard is exp(`eta`) times a baseline sum."""

    eta: FloatArray
    sorted_eta: FloatArray  # By sorted row of the data, including those in no risk set.
    before: BaselineSums  # Without the time of the row's own event.
    after: BaselineSums
    gradient: FloatArray  # p by m: of the log cumulative hazard, per standard error of beta.
    increments: FloatArray  # Each event's part of the discounted baseline hazard.


@dataclass(frozen=True, eq=False)
class RobustBaseline:
    """The risk sets of all rows, from which any subset of trusted rows gives a baseline."""

    data: SurvivalData
    sets: RiskSets

    @cached_property
    def _unit_risks(self) -> ChainRisks:
        ones = np.ones(len(self.sets.offset))
        return compute_chain_risks(self.sets.chains, 0 * ones, ones, len(self.sets.event_starts))

    @cached_property
    def _events(self) -> tuple[IntArray, IntArray]:
        """The rows that are events, and their time indices."""
        events = np.flatnonzero(self.sets.is_event)
        return events, self.sets.entry_times[events]

    def _sum_by_time(self, event_values: FloatArray) -> FloatArray:
        return np.asarray(np.bincount(self._events[1], event_values), float)

    def _sum_over_times(self, values: FloatArray) -> FloatArray:
        return sum_over_times(self.sets.chains, self._unit_risks, values, len(self.sets.offset))

    def compute_hazards(self, trusted: BoolArray, beta: FloatArray, root: FloatArray) -> RowHazards:
        """Use `beta`, with covariance `root @ root.T`, from the sorted rows that are `trusted`."""
        data, sets, (events, times) = self.data, self.sets, self._events
        eta = beta @ data.x + data.offset
        totals = np.add.reduceat(eta * trusted, data.stratum_starts)
        counts = np.add.reduceat(trusted, data.stratum_starts, dtype=float)
        centres = np.where(counts > 0, totals / np.maximum(counts, 1), eta[data.stratum_starts])
        sorted_eta = eta - centres[data.stratum]
        eta = sorted_eta[sets.sorted_index]
        discounted, full = self._compute_increments(eta, trusted[sets.sorted_index])
        after, before = [], []
        for values in (discounted, discounted**2 / sets.frequency[events], full):
            increments = self._sum_by_time(values)
            after.append(self._sum_over_times(increments))
            before.append(after[-1].copy())
            before[-1][events] -= increments[times]
        # Events are samples from their risk sets, so their mean estimates the covariate value at
        # which the hazard is insensitive to the coefficients.
        gradient, inverse = root.T @ sets.x, 1 / np.where(after[0] > 0, after[0], np.inf)
        for column in gradient:
            column -= inverse * self._sum_over_times(self._sum_by_time(discounted * column[events]))
        return RowHazards(
            eta, sorted_eta, _normalize_sums(*before), _normalize_sums(*after), gradient, discounted
        )

    def _compute_increments(
        self, eta: FloatArray, trusted: BoolArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each event's part of Efron's hazard increment: discounted, and in full."""
        sets, (events, times) = self.sets, self._events
        risk, weight = np.exp(np.clip(eta, -_MAX_LOG_RISK, _MAX_LOG_RISK)), sets.total_weight
        columns = np.empty((4, len(eta)))
        columns[0], columns[1] = weight * trusted, weight * ~trusted
        np.multiply(columns[:2], risk, out=columns[2:])
        trusted_weight, suspect_weight, trusted_risk, suspect_risk = sum_over_risk_sets(
            sets.chains, self._unit_risks, columns
        )
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            fraction = np.maximum(_MAX_SUSPECT_RISK_FRACTION, suspect_weight / trusted_weight)
            discount = np.fmin(1.0, fraction * trusted_risk / suspect_risk)
        event_weights = weight[events] * np.where(trusted[events], 1.0, discount[times])
        unit_increments = _compute_unit_increments(
            trusted_risk + discount * suspect_risk,
            self._sum_by_time(event_weights * risk[events]),
            self._sum_by_time(sets.frequency[events]),
        )
        discounted = event_weights * (unit_increments * (trusted_risk > 0))[times]
        return discounted, weight[events] * unit_increments[times]

    def find_median_times(self, hazards: RowHazards) -> FloatArray:
        """Return the first time at which each sorted row's hazard since its start reaches log 2."""
        data, positions = self.data, self.sets.sorted_index
        increments = np.zeros(len(data.time))
        # The cap preserves the precision of subsequent strata in the cumulative sum.
        increments[positions[self._events[0]]] = np.minimum(hazards.increments, 1e6)
        cumulative = np.append(0.0, np.cumsum(increments[::-1]))
        origins = cumulative[len(increments) - data.exit_positions]
        risk = np.exp(np.clip(hazards.sorted_eta, -_MAX_LOG_RISK, _MAX_LOG_RISK))
        reached = np.searchsorted(cumulative, origins + np.maximum(math.log(2) / risk, 1e-9)) - 1
        is_reached = np.append(data.stratum[::-1], -1)[reached] == data.stratum
        return np.where(is_reached, np.append(data.time[::-1], np.nan)[reached], np.nan)


def _normalize_sums(discounted: FloatArray, variance: FloatArray, full: FloatArray) -> BaselineSums:
    ratio = variance / np.where(discounted > 0, discounted * discounted, np.inf)
    return BaselineSums(discounted, np.clip(ratio, _MIN_RELATIVE_VARIANCE, 1.0), full)


@kernel
def _compute_unit_increments(total: FloatArray, tied: FloatArray, counts: FloatArray) -> FloatArray:
    """Return Efron's hazard increment per unit of event weight, at each time."""
    increments = np.empty(len(total))
    for j in range(len(total)):
        d = counts[j]
        increments[j] = compute_efron_sums(total[j], tied[j], d)[1] if d > 1 else 1 / total[j]
    return increments
