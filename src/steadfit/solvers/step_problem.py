"""The likelihood of a step function in x, with an offset and linear covariates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.cox.likelihood import compute_expected_events, compute_risk_set_sums
from steadfit.solvers.cox.risk_sets import RiskSets, SurvivalData
from steadfit.solvers.divergence import compute_pooled_deviance
from steadfit.solvers.elimination import EliminationRule
from steadfit.solvers.step_families import StepFamily
from steadfit.solvers.step_function import SortedRows

# The expected events of a row that is in no risk set. Working weights must be positive.
_MIN_EXPECTED_EVENTS = 1e-30
_COVARIATE_KEY_DECIMALS = 9  # Orthogonalization leaves rounding error in equal rows.


class RowTerms(NamedTuple):
    """The deviance, and each row's derivatives of the log-likelihood in its linear predictor."""

    deviance: float
    scores: FloatArray
    information: FloatArray


@dataclass(frozen=True, eq=False)
class StepProblem:
    """Rows in ascending x, which is infinite where it is missing.

    For the Cox likelihood, `rows.y` is the event indicator.
    """

    rows: SortedRows
    family: StepFamily
    rule: EliminationRule
    covariates: FloatArray  # Row by column: centred and orthogonal, with unit variance.
    offset: FloatArray | None = None  # None if the family has absorbed it into `rows`.
    trials: FloatArray | None = None  # The observations in one row of binomial counts.
    time: FloatArray | None = None

    @property
    def has_closed_form(self) -> bool:
        """Whether the estimate of each level is the weighted mean of its rows."""
        return not self.covariates.size and self.offset is None and self.time is None

    @cached_property
    def nobs(self) -> int:
        return int(self.rows.freq.sum())

    @cached_property
    def sizes(self) -> FloatArray:
        """The contribution of each row to the size of its level."""
        return self.rows.freq if self.trials is None else self.rows.freq * self.trials

    @cached_property
    def has_equal_weights(self) -> bool:
        rows = self.rows
        if rows.weights is rows.freq:
            return True
        precisions = rows.weights / rows.freq
        return bool(precisions.max() <= precisions.min() * (1 + 1e-12))

    @cached_property
    def is_bernoulli(self) -> bool:
        """Whether the rows are single trials of equal weight, which cannot be overdispersed."""
        y = self.rows.y
        is_proportion = self.family.distribution.is_proportion
        return is_proportion and self.has_equal_weights and bool(((y == 0) | (y == 1)).all())

    @cached_property
    def flat_deviance(self) -> float:
        """The deviance of `rows` from their weighted mean."""
        rows = self.rows
        return compute_pooled_deviance(self.rule.divergence, rows.weights, rows.y, len(rows.y))

    @property
    def ordered(self) -> "StepProblem":
        """The rows that have an x."""
        return self._rows_with_x if self.rows.x[-1] == np.inf else self

    @cached_property
    def _rows_with_x(self) -> "StepProblem":
        return self.select_rows(slice(int(np.searchsorted(self.rows.x, np.inf))))

    def append_missing_level(self, starts: IntArray) -> IntArray:
        """Extend the level `starts` of `ordered` by the level of the rows without an x, if any."""
        return starts if self.ordered is self else np.append(starts, len(self.ordered.rows.x))

    def select_rows(self, rows: IntArray | slice, freq: FloatArray | None = None) -> "StepProblem":
        """Select the rows at the ascending indices `rows`, with new positive frequencies `freq`."""
        selected = self.rows.select_rows(rows)
        if freq is not None:
            selected = replace(selected, weights=selected.weights / selected.freq * freq, freq=freq)
        optional = (self.offset, self.trials, self.time)
        arrays = (None if array is None else array[rows] for array in optional)
        return StepProblem(selected, self.family, self.rule, self.covariates[rows], *arrays)

    def build_sort_keys(self) -> FloatArray:
        """Return keys for `np.lexsort` that order the rows by x, and then by all other values."""
        rows = self.rows
        optional = [array for array in (self.offset, self.trials, self.time) if array is not None]
        covariates = self.covariates.T.round(_COVARIATE_KEY_DECIMALS)
        return np.vstack([covariates, *optional, rows.weights / rows.freq, rows.y, rows.x])

    def compute_offset(self, coefficients: FloatArray) -> FloatArray:
        """Return each row's linear predictor without the effect of its level."""
        linear = self.covariates @ coefficients
        return linear if self.offset is None else linear + self.offset

    def absorb_offset(self, offset: FloatArray, effects: FloatArray) -> SortedRows:
        """Return working rows, whose weighted means update the level `effects` of the rows."""
        rows = self.rows
        if self.time is None:
            y, weights = self.family.absorb_offset(rows.y, rows.weights, offset, effects)
            return replace(rows, y=y, weights=weights)
        exposure = self._compute_expected_events(offset + effects)[1] * np.exp(-effects)
        # The baseline hazard has an arbitrary scale. This one gives the rows a pooled mean of 1.
        events = rows.weights * rows.y
        exposure *= events.sum() / (exposure.sum() or 1.0)
        exposure = np.maximum(exposure, _MIN_EXPECTED_EVENTS * rows.weights)
        return replace(rows, y=events / exposure, weights=exposure)

    def compute_terms(self, eta: FloatArray) -> RowTerms:
        """Evaluate the likelihood at `eta`. The Cox information is its diagonal upper bound."""
        rows, family = self.rows, self.family
        if self.time is not None:
            deviance, expected = self._compute_expected_events(eta)
            return RowTerms(deviance, rows.weights * rows.y - expected, expected)
        terms = family.distribution.compute_terms(
            family.link, rows.y, self._response_logs, eta, True
        )
        assert terms.observed_information is not None
        return RowTerms(
            2 * float(rows.weights @ terms.half_deviance),
            rows.weights * terms.score,
            rows.weights * np.maximum(terms.observed_information, 0.0),
        )

    @cached_property
    def _response_logs(self) -> FloatArray:
        return self.family.distribution.compute_response_logs(self.rows.y)

    @cached_property
    def survival_data(self) -> SurvivalData:
        """The outcomes in the order of the Cox solver, without covariates."""
        rows, row_count = self.rows, len(self.rows.y)
        assert self.time is not None
        return SurvivalData.from_unsorted(
            np.empty((row_count, 0)),
            self.time,
            rows.y > 0,
            stratum=np.zeros(row_count, np.int64),
            offset=np.zeros(row_count),
            weight=rows.weights / rows.freq,
            count=rows.freq,
        )

    @cached_property
    def _risk_sets(self) -> tuple[RiskSets, IntArray]:
        """The risk sets, and the index in `rows` of each of their members."""
        sets = self.survival_data.build_risk_sets()
        return sets, self.survival_data.order[sets.sorted_index]

    def _compute_expected_events(self, eta: FloatArray) -> tuple[float, FloatArray]:
        """Return -2 times Efron's partial log-likelihood, and each row's expected events."""
        sets, indices = self._risk_sets
        sets = sets._replace(offset=eta[indices])
        sums, expected = compute_risk_set_sums(sets, np.empty(0), True), np.zeros(len(eta))
        expected[indices] = compute_expected_events(sets, sums, np.ones(len(sets.event_starts)))
        return -2 * sums.llf, expected
