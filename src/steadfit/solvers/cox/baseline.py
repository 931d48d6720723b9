"""The baseline hazard of a Cox fit, with residuals, leverage and survival curves."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.solvers.cox.likelihood import (
    BRESLOW,
    EFRON,
    RiskSetSums,
    compute_expected_events,
    compute_risk_moments,
    compute_risk_set_sums,
    evaluate_likelihood,
    integrate_risks,
)
from steadfit.solvers.cox.risk_sets import RiskSets, SurvivalData


@dataclass(frozen=True, eq=False)
class BaselineHazard:
    """Efron's estimator under Efron ties, otherwise Breslow's, in the scaled columns."""

    data: SurvivalData
    sets: RiskSets
    beta: FloatArray
    ties: int

    @cached_property
    def _sums(self) -> RiskSetSums:
        return compute_risk_set_sums(self.sets, self.beta, self.ties == EFRON)

    @cached_property
    def _moments(self) -> tuple[FloatArray, FloatArray]:
        return compute_risk_moments(self.sets, self._sums)

    @cached_property
    def _event_positions(self) -> IntArray:
        return self.sets.sorted_index[self.sets.event_starts]

    def _scatter_to_rows(self, values: FloatArray) -> FloatArray:
        """Scatter `values` to input row order, with zero for rows that are never at risk."""
        row_values = np.zeros(len(self.data.order))
        row_values[self.data.order[self.sets.sorted_index]] = values
        return row_values

    @cached_property
    def expected_events(self) -> FloatArray:
        """Each input row's cumulative hazard over its time at risk."""
        unit_weights = np.ones(len(self.sets.event_starts))
        return self._scatter_to_rows(
            compute_expected_events(self.sets, self._sums, unit_weights) / self.sets.total_weight
        )

    def compute_leverage(self) -> FloatArray:
        """Return each input row's fraction of the Breslow information. The sum is p."""
        sets, unit_weights = self.sets, np.ones(len(self.sets.event_starts))
        sums = compute_risk_set_sums(sets, self.beta, False)
        inverse = np.linalg.pinv(
            evaluate_likelihood(sets, self.beta, BRESLOW, unit_weights)[2], hermitian=True
        )
        means = compute_risk_moments(sets, sums)[0] * (sums.variance / sums.increment)
        scaled = inverse @ sets.x
        leverage = (scaled * sets.x).sum(axis=0) * compute_expected_events(sets, sums, unit_weights)
        leverage += compute_expected_events(sets, sums, (means * (inverse @ means)).sum(axis=0))
        for column, mean in zip(scaled, means, strict=True):
            leverage -= 2 * column * compute_expected_events(sets, sums, mean)
        return self._scatter_to_rows(np.maximum(leverage, 0))

    @cached_property
    def _schoenfeld_terms(self) -> tuple[IntArray, IntArray, FloatArray]:
        """The events' indices in `sets`, their time indices, and their residuals (p by event)."""
        sets, sums, (remaining, tied) = self.sets, self._sums, self._moments
        events = np.flatnonzero(sets.is_event)
        times = sets.entry_times[events]
        means = (
            sums.increment * remaining
            + (sums.increment * sums.mean_tie_fraction - sums.tie_correction) * tied
        ) / np.bincount(times, sets.total_weight[events])
        return events, times, sets.x.take(events, axis=1) - means.take(times, axis=1)

    def compute_schoenfeld_residuals(self) -> tuple[IntArray, IntArray, FloatArray]:
        """Return each event's input row index, event time index and Schoenfeld residual."""
        events, times, residuals = self._schoenfeld_terms
        return self.data.order[self.sets.sorted_index[events]], times, residuals.T

    def compute_score_residuals(self, g: FloatArray | None = None) -> FloatArray:
        """Return each row's term of the score, with time j weighted by g[j], as p by m.

        The rows are those of `sets`, and the terms include their total weights (Lin and Wei 1989).
        """
        sets, sums = self.sets, self._sums
        g = np.ones(len(sets.event_starts)) if g is None else g
        events, times, schoenfeld = self._schoenfeld_terms
        residuals = sets.x * -compute_expected_events(sets, sums, g)
        event_weights = sets.total_weight[events] * g[times]
        for k, (remaining, tied) in enumerate(zip(*self._moments, strict=True)):
            increments = g * sums.variance * remaining
            corrections = increments * sums.mean_tie_fraction - g * sums.tie_variance * tied
            residuals[k] += integrate_risks(sets, sums, increments, corrections)
            residuals[k, events] += event_weights * schoenfeld[k]
        return residuals

    def _get_time_indices(self, stratum: int) -> IntArray:
        """Return the indices of the event times of `stratum`, earliest first."""
        first, last = np.searchsorted(self._event_strata, [stratum, stratum + 1])
        return np.arange(last - 1, first - 1, -1)

    @cached_property
    def _event_strata(self) -> IntArray:
        return self.data.stratum[self._event_positions]

    def get_event_times(self, stratum: int) -> FloatArray:
        """Return the event times of `stratum` in increasing order."""
        return self.data.time[self._event_positions[self._get_time_indices(stratum)]]

    def accumulate_increments(self, stratum: int, root: FloatArray) -> tuple[float, FloatArray]:
        """Return a log scale, and totals for x = 0 at the event times, times its exponential.

        Their rows are the hazard, its variance given β (scaled twice), and minus its gradient along
        each column of `root`.
        """
        sums, j = self._sums, self._get_time_indices(stratum)
        # Use the median log scale: one extreme row can make the first or last overflow exp.
        log_scale = float(np.median(sums.risks.log_scale[j])) if len(j) else 0.0
        with np.errstate(over="ignore", invalid="ignore"):
            rescale_factor = np.exp(log_scale - sums.risks.log_scale[j])
            gradients = root.T @ self._moments[0][:, j] * sums.variance[j]
            increments = rescale_factor * np.vstack(
                [sums.increment[j], rescale_factor * sums.variance[j], gradients]
            )
            return log_scale, np.cumsum(increments, axis=1)


def compute_deviance_residuals(event: BoolArray, expected: FloatArray) -> FloatArray:
    """Return deviance residuals from the `event` indicators and cumulative hazards `expected`."""
    martingale = event - expected
    squares = -2 * (martingale + special.xlogy(event, expected))
    return np.asarray(np.sign(martingale) * np.sqrt(np.maximum(squares, 0)))
