"""The adaptive rule: a unit is an outlier only if no smooth error distribution explains it.

The search supplies a subset that is free of masked clusters. Two iterations follow, whose fixed
points depend on that subset only through the clusters that it leaves out: one trims the fit at
TRIM_LIMIT, and the next readmits every unit that the tail test does not flag.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.search.detection import leverage, thresholds
from steadfit.search.detection.antimode import find_antimode_outliers
from steadfit.search.detection.error_model import fit_error_model
from steadfit.search.detection.scores import UnitScores, create_uniforms
from steadfit.search.detection.standardization import StandardizedScores, standardize_scores
from steadfit.search.detection.tails import find_normal_outliers, find_tail_outliers, has_candidates
from steadfit.search.detection.variance_trend import Predictor

_MAX_ITERATION_COUNT = 15
_UNITS_PER_NEGLIGIBLE_CHANGE = 500  # So few trimmed units cannot move a reference fit.
_MIN_SETTLED_GAP = 0.5  # In SDs. Without a gap the test seldom agrees, and would only cost time.
_MIN_RESIDUAL_DF = 6  # With fewer, no tail can be estimated, and nothing is flagged.


class ScoringModel(Protocol):
    """What the rule needs of a model."""

    has_exact_envelopes: bool

    @property
    def size(self) -> int: ...

    @property
    def rank(self) -> int: ...

    def list_predictors(self) -> Sequence[Predictor]: ...

    def score_units(self, inside: BoolArray, warm: Any) -> UnitScores | None: ...

    def estimate_coefficients(
        self, inside: BoolArray, warm: Any
    ) -> tuple[FloatArray, FloatArray] | None: ...

    def restore_rank(self, inside: BoolArray, distances: FloatArray) -> BoolArray: ...

    def compute_canonical_order(self) -> IntArray: ...


class AdaptiveRule:
    """The rule for one model. `warm` starts every fit that it makes."""

    def __init__(self, model: ScoringModel, warm: Any) -> None:
        self.model, self.warm = model, warm
        self._last: tuple[bytes, StandardizedScores | None] = b"", None

    @cached_property
    def predictors(self) -> Sequence[Predictor]:
        return self.model.list_predictors()

    @cached_property
    def remote_rows(self) -> dict[str, FloatArray]:
        """By covariate, the remoteness of each row that is apart from its distribution."""
        return leverage.find_remote_rows(self.predictors)

    @cached_property
    def _is_remote(self) -> BoolArray:
        return np.asarray(np.any([np.zeros(self.model.size), *self.remote_rows.values()], axis=0))

    @cached_property
    def _uniforms(self) -> FloatArray:
        uniforms = np.empty(self.model.size)
        uniforms[self.model.compute_canonical_order()] = create_uniforms(self.model.size)
        return uniforms

    def standardize(self, excluded: BoolArray) -> StandardizedScores | None:
        """Score all units against the fit of those not `excluded`; None if that fit fails."""
        if (key := excluded.tobytes()) != self._last[0]:
            standardized = None
            if (scores := self.model.score_units(~excluded, self.warm)) is not None:
                uniforms = None if scores.bounds is None else self._uniforms
                standardized = standardize_scores(
                    scores, excluded, self._is_remote, self.predictors, uniforms
                )
            self._last = key, standardized
        return self._last[1]

    def confirm_outliers(self, candidates: BoolArray, suspects: BoolArray) -> BoolArray:
        """Mark the outliers, given the normal rule's `candidates` and the model's `suspects`."""
        nothing = np.zeros(self.model.size, dtype=bool)
        if self.model.size - self.model.rank < _MIN_RESIDUAL_DF:
            return nothing
        held_out = self._is_remote
        start = candidates | suspects
        if held_out.any() and self.standardize(start | held_out) is None:
            held_out = nothing
        if not held_out.any() and self._is_settled(start):
            return start
        tolerance = self.model.size // _UNITS_PER_NEGLIGIBLE_CHANGE
        flagged = self._iterate(start | held_out, held_out, self._trim, tolerance)
        flagged = self._iterate(flagged, held_out, self._test_tails)
        contradicting = nothing
        if held_out.any():
            contradicting = self._test_remote_rows(held_out, flagged)
            start = (flagged & ~held_out) | contradicting
            flagged = self._iterate(start, contradicting, self._test_tails)
        return np.asarray(self._adopt_boundary(flagged, candidates) | contradicting)

    def _adopt_boundary(self, flagged: BoolArray, candidates: BoolArray) -> BoolArray:
        """Where both rules find one cluster, release its marginal units that are no candidates."""
        size = max(int(flagged.sum()), int(candidates.sum()))
        is_same = (flagged & candidates).sum() >= thresholds.MIN_SHARED_BOUNDARY_SHARE * size
        if not (is_same and self.model.has_exact_envelopes and (flagged & ~candidates).any()):
            return flagged
        standardized = self.standardize(flagged)
        is_extreme = standardized is None or self._find_extreme_units(standardized)
        return np.asarray(flagged & (candidates | is_extreme))

    def _find_extreme_units(self, standardized: StandardizedScores) -> BoolArray:
        """Mark the units that are significant alone under normal errors, by Bonferroni's bound."""
        limit = -special.ndtri(thresholds.CANDIDATE_FDR / 2 / self.model.size)
        return np.asarray(np.abs(standardized.certain) > limit)

    def _is_settled(self, excluded: BoolArray) -> bool:
        """Whether the tail test flags just the `excluded` units, and no other comes near it."""
        standardized = self.standardize(excluded)
        if standardized is None or has_candidates(standardized.certain[~excluded]):
            return False
        magnitudes = np.abs(standardized.certain)
        gap = magnitudes[excluded].min(initial=np.inf) - np.fmax.reduce(magnitudes[~excluded])
        if not gap > _MIN_SETTLED_GAP:
            return False
        flagged = self._test_tails(standardized, excluded, np.zeros_like(excluded))
        return bool(np.array_equal(flagged, excluded))

    def _iterate(
        self,
        excluded: BoolArray,
        held_out: BoolArray,
        select: Callable[[StandardizedScores, BoolArray, BoolArray], BoolArray],
        tolerance: int = 0,
    ) -> BoolArray:
        """Refit without the selected units until they repeat. A cycle gives what it shares."""
        history: list[BoolArray] = []
        while len(history) < _MAX_ITERATION_COUNT:
            if (standardized := self.standardize(excluded)) is None:
                if not history:
                    if not excluded.any():
                        return excluded
                    excluded = held_out = np.zeros_like(excluded)
                    continue
                return history[-1]
            history.append(excluded)
            selected = select(standardized, excluded, held_out) | held_out
            if np.count_nonzero(selected != excluded) <= tolerance:
                return excluded
            if selected.any() and self.standardize(selected) is None:
                selected = ~self.model.restore_rank(~selected, np.abs(standardized.residuals))
            for index, earlier in enumerate(history):
                if np.array_equal(selected, earlier):
                    return np.asarray(np.all(history[index:], axis=0))
            excluded = selected
        return excluded

    def _trim(
        self, standardized: StandardizedScores, excluded: BoolArray, held_out: BoolArray
    ) -> BoolArray:
        is_far = np.abs(standardized.certain) > thresholds.TRIM_LIMIT
        # Calibrated scores are bounded by ranks, so a cluster may lie within the limit.
        return np.asarray(is_far | (excluded & standardized.scores.is_calibrated))

    def _test_tails(
        self, standardized: StandardizedScores, excluded: BoolArray, held_out: BoolArray
    ) -> BoolArray:
        if standardized.scores.is_calibrated:  # A second error distribution would explain anything.
            return find_normal_outliers(np.where(held_out, 0.0, standardized.certain), excluded)
        if standardized.is_exact:  # There is no tail to estimate, so the least scale is taken.
            return np.asarray(~held_out & self._find_extreme_units(standardized))
        tested = np.flatnonzero(~held_out & ~np.isnan(standardized.imputed))
        inside_count = int(np.count_nonzero(~excluded))
        df_share = max(1 - self.model.rank / inside_count, 1 / inside_count)
        values, certain = standardized.imputed[tested], standardized.certain[tested]
        flagged = np.zeros(self.model.size, dtype=bool)
        flagged[tested] = find_tail_outliers(values, certain, excluded[tested], df_share)
        lower, upper = standardized.bounds
        flagged[tested] |= find_antimode_outliers(values, upper[tested] - lower[tested])
        return flagged

    def _test_remote_rows(self, remote: BoolArray, excluded: BoolArray) -> BoolArray:
        if (standardized := self.standardize(excluded)) is None:
            return np.zeros_like(remote)
        df = int(np.count_nonzero(~excluded)) - self.model.rank
        errors = fit_error_model(standardized, excluded, df)
        p_values = np.ones(self.model.size)
        p_values[remote] = errors.compute_p_values(standardized.certain[remote])
        scales = standardized.trend.scales

        def test_group(rows: BoolArray) -> float:
            return self.test_shift(~excluded, rows, len(self.remote_rows), scales)

        contradicting = leverage.select_contradicting_rows(
            remote, standardized.residuals, p_values, test_group
        )
        members = [
            leverage.find_error_cluster_members(remoteness, contradicting, standardized)
            for remoteness in self.remote_rows.values()
        ]
        return np.asarray(np.any([contradicting, *members], axis=0))

    def test_shift(self, inside: BoolArray, added: BoolArray, df: int, scales: FloatArray) -> float:
        """Return the p-value of the change in the coefficients when `added` units join `inside`."""
        before = self.model.estimate_coefficients(inside, self.warm)
        after = self.model.estimate_coefficients(inside | added, self.warm)
        if before is None or after is None:
            return 1.0
        inflation = max(float(np.mean(scales[added] ** 2) / np.mean(scales[inside] ** 2)), 1.0)
        df = min(df, int(np.count_nonzero(added)))
        return leverage.compute_shift_p_value(after[0] - before[0], before[1] / inflation, df)
