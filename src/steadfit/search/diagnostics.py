"""The evidence behind a verdict: each unit's residual, p-value and reason, and the error model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic

import numpy as np
import pandas as pd
from scipy import special

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.search.adapters.base import Adapter, FitT
from steadfit.search.adapters.capabilities import SupportsFlagReasons
from steadfit.search.detection import thresholds
from steadfit.search.detection.confirmation import AdaptiveRule
from steadfit.search.detection.error_model import ErrorModel, fit_error_model
from steadfit.search.detection.leverage import measure_remoteness
from steadfit.search.detection.scores import UnitScores
from steadfit.search.detection.standardization import StandardizedScores, standardize_scores
from steadfit.solvers.linalg.block_matrix import BlockMatrix
from steadfit.solvers.linalg.qr import compute_r_factor

RESPONSE_REASON = "response"
COVARIATE_REASON = "covariate {}"
_MAGNITUDES = np.geomspace(1e-2, 1e4, 600)  # The grid of the distribution of absolute residuals.
_SCALE_COUNT = 50  # The number of quantiles that represent the SDs of all units.
_UNIT_LEVERAGE_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Diagnostics(Generic[FitT]):
    """Computed on demand, against the fit without the `flagged` units."""

    adapter: Adapter[FitT, Any]
    flagged: BoolArray
    warm_start: Any

    @cached_property
    def _rule(self) -> AdaptiveRule:
        return AdaptiveRule(self.adapter, self.warm_start)

    @cached_property
    def standardized(self) -> StandardizedScores:
        with np.errstate(all="ignore"):
            if (scores := self._rule.standardize(self.flagged)) is not None:
                return scores
        missing = np.full(len(self.flagged), np.nan)
        return standardize_scores(
            UnitScores(missing, missing, missing), self.flagged, self.flagged, [], None
        )

    @cached_property
    def error_model(self) -> ErrorModel:
        df = int(np.count_nonzero(~self.flagged)) - self.adapter.rank
        return fit_error_model(self.standardized, self.flagged, df)

    @cached_property
    def faulty_covariates(self) -> dict[str, BoolArray]:
        """By covariate, the flagged units that are more remote in it than in any other."""
        if not self.flagged.any() or not (remote := self._rule.remote_rows):
            return {}
        max_remoteness = np.max(list(remote.values()), axis=0)
        is_faulty = self.flagged & (max_remoteness > 0)
        masks = {name: is_faulty & (values == max_remoteness) for name, values in remote.items()}
        return {name: units for name, units in masks.items() if units.any()}

    @cached_property
    def unflagged_remote_units(self) -> dict[str, BoolArray]:
        """By covariate, the units that are remote in it but do not contradict the fit."""
        remote = self._rule.remote_rows
        masks = {name: ~self.flagged & (values > 0) for name, values in remote.items()}
        return {name: units for name, units in masks.items() if units.any()}

    @cached_property
    def first_units(self) -> IntArray:
        """For each label, its first unit."""
        return np.flatnonzero(np.diff(self.adapter.units.label_indices, prepend=-1))

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each label, in the order of the labels."""
        standardized, reasons = self.standardized, np.full(len(self.flagged), "", dtype=object)
        reasons[self.flagged] = RESPONSE_REASON
        if self.flagged.any() and isinstance(self.adapter, SupportsFlagReasons):
            with np.errstate(all="ignore"):
                reasons[self.flagged] = self.adapter.explain_flags(self.flagged, self.warm_start)
        for name, units in self.faulty_covariates.items():
            reasons[units] = COVARIATE_REASON.format(name)
        columns = {
            "observed": standardized.scores.observed,
            "expected": standardized.scores.expected,
            "residual": standardized.residuals,
            "p": self.error_model.compute_p_values(standardized.residuals),
            "reason": reasons,
        }
        by_label = {name: values[self.first_units] for name, values in columns.items()}
        return pd.DataFrame(by_label, self.adapter.units.labels)

    @cached_property
    def ranking(self) -> IntArray:
        """The indices of the labels: the flagged first, and each part from the most extreme."""
        table = self.table
        keys = -table["residual"].abs().to_numpy(), table["p"].to_numpy(), table["reason"] == ""
        return np.lexsort(keys)

    def compute_envelopes(self, probability: float, sizes: IntArray) -> FloatArray:
        """Return that quantile of the monitored statistic under the fitted errors, by subset size.

        As for the normal envelopes, the statistic is an order statistic of the unflagged units'
        absolute residuals, over the trimmed SD. Beyond their number it stays at its last value.
        """
        count = int(np.count_nonzero(~self.flagged))
        scales = self.standardized.trend.scales[~self.flagged]
        scales = np.quantile(scales, (np.arange(_SCALE_COUNT) + 0.5) / _SCALE_COUNT)
        survival = self.error_model.compute_p_values(_MAGNITUDES[:, None] / scales).mean(axis=1)
        sizes = np.minimum(sizes, count - 1)
        log_tails = np.log(special.betainccinv(count - sizes, sizes + 1, probability))
        values = np.interp(-log_tails, -np.log(np.maximum(survival, 1e-300)), _MAGNITUDES)
        if not self.adapter.scale_is_estimated:
            return np.asarray(values * max(self.standardized.scale, 1.0))
        squares = np.cumsum(-np.diff(survival) * _MAGNITUDES[1:] * _MAGNITUDES[:-1])
        fractions = sizes / count
        return np.asarray(
            values / np.sqrt(np.interp(fractions, 1 - survival[1:], squares) / fractions)
        )

    @np.errstate(all="ignore")
    def find_nonlinear_covariates(self) -> list[str]:
        """Return the covariates whose unflagged tail deviates from the fit of the other rows."""
        names, rule = [], self._rule
        for predictor in rule.predictors:
            if predictor.is_class:
                continue
            tail = ~self.flagged & (
                np.abs(measure_remoteness(predictor.values)) > thresholds.TRIM_LIMIT
            )
            if 1 < np.count_nonzero(tail) <= thresholds.MAX_REMOTE_SHARE * len(tail):
                p_value = rule.test_shift(
                    ~self.flagged & ~tail, tail, 2, self.standardized.trend.scales
                )
                names += [predictor.name] * (p_value < thresholds.DESCRIPTION_LEVEL)
        return names

    @np.errstate(all="ignore")
    def find_unit_leverage_rows(self) -> IntArray:
        """Return the unflagged rows of leverage 1, which the clean fit interpolates."""
        x = self.adapter.standardized_design
        if x is None or self.adapter.units.is_grouped or not x.size:
            return np.empty(0, dtype=np.int64)
        unflagged = np.flatnonzero(~self.flagged)
        factor = compute_r_factor(x := x[unflagged])
        inverse_factor = np.eye(x.shape[1])[:, ~factor.aliased] @ factor.invert()
        return unflagged[
            BlockMatrix.from_array(x).compute_row_norms(inverse_factor)
            > 1 - _UNIT_LEVERAGE_TOLERANCE
        ]
