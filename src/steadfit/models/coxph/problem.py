"""Conversion between a Cox model's design and outcome and the solver's arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.design.estimability import NullSpace
from steadfit.design.matrix import Design, to_dense_array
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError
from steadfit.inference.sandwich import RobustOptions
from steadfit.models.coxph.outcome import Strata, SurvArguments
from steadfit.models.coxph.robust import (
    compute_robust_chisq,
    compute_robust_ph_statistics,
    compute_robust_root,
    compute_robust_score_statistic,
)
from steadfit.solvers.cox.baseline import BaselineHazard
from steadfit.solvers.cox.discrete import count_tied_events
from steadfit.solvers.cox.likelihood import BRESLOW, DISCRETE, EFRON, evaluate_likelihood
from steadfit.solvers.cox.newton import CoxSolution, compute_score_statistic
from steadfit.solvers.cox.proportionality import compute_ph_statistics, transform_event_times
from steadfit.solvers.cox.risk_sets import RiskSets, SurvivalData
from steadfit.solvers.linalg.block_matrix import MatrixProduct
from steadfit.solvers.status import Status

TIES = {"efron": EFRON, "breslow": BRESLOW, "discrete": DISCRETE}
# Bound on rows times tied events times state size: a few seconds per Newton step.
MAX_DISCRETE_OPERATION_COUNT = 5e9


@dataclass(frozen=True)
class CoxOptions:
    ties: str
    strata: tuple[str, ...]
    offset: str | None
    robust: RobustOptions | None = None

    @property
    def columns(self) -> list[str]:
        """The columns required in addition to those of the formula."""
        return [*self.strata, *([] if self.offset is None else [self.offset])]

    def read_offset(self, sample: Sample) -> FloatArray:
        return (
            np.zeros(sample.size) if self.offset is None else sample.evaluate_numeric(self.offset)
        )


@dataclass(frozen=True, eq=False)
class CoxProblem:
    """The solver's inputs. Columns are orthogonal, so coding and collinearity lose no precision."""

    design: Design
    options: CoxOptions
    strata: Strata
    time: FloatArray
    event: BoolArray
    offset: FloatArray
    data: SurvivalData
    sets: RiskSets
    to_coded: FloatArray  # Maps the solver's coefficients to the design's.
    clusters: IntArray | None  # By sorted row.

    @classmethod
    def from_design(cls, design: Design, settings: CoxOptions) -> "CoxProblem":
        """Build from a `design` without intercept, recomputing aliasing within risk sets."""
        sample = design.sample
        arguments = SurvArguments.from_response(design.formula.response)
        start, time, event = arguments.read_columns(sample)
        strata, offset = Strata.from_sample(settings.strata, sample), settings.read_offset(sample)
        data = SurvivalData.from_unsorted(
            np.zeros((sample.size, 0)),
            time,
            event,
            stratum=strata.codes,
            offset=offset,
            weight=sample.weights,
            count=sample.freq,
            start=start,
        )
        if data.start is not None:
            arguments.validate_intervals(
                sample, data.restore_input_order(data.time - data.start) <= 0
            )
        sets = data.build_risk_sets()
        design = replace(design, strata=_find_comparison_groups(data, sets, settings.ties))
        whitener = design.r_factor.invert()
        data = data.replace_columns(
            to_dense_array(MatrixProduct(design.singular, design.matrix.small @ whitener))
        )
        sets = sets._replace(x=data.x.take(sets.sorted_index, axis=1))
        if settings.ties == "discrete":
            _validate_discrete_cost(sets)
        codes = None if settings.robust is None else settings.robust.encode_clusters(sample)
        clusters, to_coded = None if codes is None else codes[data.order], whitener / data.scale
        return cls(design, settings, strata, time, event, offset, data, sets, to_coded, clusters)

    @property
    def ties(self) -> int:
        return TIES[self.options.ties]

    @cached_property
    def from_coded(self) -> FloatArray:
        """The inverse of `to_coded`."""
        return np.asarray(self.data.scale[:, None] * self.design.r_factor.square)

    @cached_property
    def means(self) -> FloatArray:
        """Each stratum's mean of the solver's columns, stratum by column."""
        data = self.data
        weights, starts = data.weight * data.count, data.stratum_starts
        return np.asarray(
            np.add.reduceat(data.x * weights, starts, 1) / np.add.reduceat(weights, starts)
        ).T

    @property
    def coded_means(self) -> FloatArray:
        """`means` in the design's coded columns."""
        return np.asarray((self.means + self.data.centre.T / self.data.scale) @ self.from_coded)

    def compute_null_coordinates(self, null_space: NullSpace) -> FloatArray:
        """Return the component in `null_space` that the rows at risk in each stratum share."""
        data = self.data
        # A stratum's latest row can be in no risk set if it has a start time, but an event is not.
        references = data.stratum_starts.copy()
        events = self.sets.sorted_index[self.sets.event_starts[self.sets.is_stratum_start]]
        references[data.stratum[events]] = events
        reference_rows = self.design.singular.select_rows(data.order[references])
        return reference_rows.dot(null_space.basis / null_space.scales[:, None])

    def find_unbounded_coefficients(self, solution: CoxSolution) -> BoolArray:
        """Return a mask of the coefficients that diverge to infinity."""
        column_norms = np.linalg.norm(self.design.r_factor.square, axis=0)
        scaled_step = np.abs(self.to_coded @ solution.step) * column_norms
        return np.asarray(
            (scaled_step > 1e-5 * scaled_step.max(initial=0))
            & (solution.status == Status.UNBOUNDED)
        )

    @cached_property
    def term_bases(self) -> dict[str, FloatArray]:
        """Orthonormal row bases of each term's columns, and of all columns (`GLOBAL`)."""
        layout = self.design.layout
        effect_indices = layout.effect_indices[~self.design.aliased]
        term_columns = {
            effect.name: self.from_coded[:, effect_indices == k]
            for k, effect in enumerate(layout.effects)
            if effect.factors
        }
        term_columns["GLOBAL"] = self.from_coded
        return {name: np.linalg.qr(part)[0].T.copy() for name, part in term_columns.items()}

    @cached_property
    def _stacked_bases(self) -> tuple[FloatArray, IntArray]:
        bases = list(self.term_bases.values())
        return np.vstack(bases), np.array([len(basis) for basis in bases])

    def compute_covariance_root(self, sets: RiskSets, solution: CoxSolution) -> FloatArray:
        """Return a square root of the covariance of `solution`: a sandwich, with clusters."""
        if self.clusters is None or not len(sets.x):
            return solution.root
        baseline = BaselineHazard(self.data, sets, solution.coefficients, self.ties)
        return compute_robust_root(baseline, self.clusters, solution.root)

    def compute_wald_statistic(self, solution: CoxSolution, root: FloatArray) -> float:
        """Test all coefficients of `solution`, whose covariance has the square root `root`."""
        if self.clusters is None or solution.status != Status.CONVERGED:
            return solution.wald
        return compute_robust_chisq(solution.coefficients, root, solution.root)

    def compute_score_statistic(self) -> float:
        sets, zeros = self.sets, np.zeros(len(self.sets.x))
        if self.clusters is None or not len(zeros):
            return compute_score_statistic(sets, self.ties)
        information = evaluate_likelihood(sets, zeros, self.ties, np.ones(len(sets.event_starts)))[
            2
        ]
        baseline = BaselineHazard(self.data, sets, zeros, self.ties)
        return compute_robust_score_statistic(baseline, self.clusters, information)

    def compute_ph_tests(
        self, sets: RiskSets, beta: FloatArray | None, transform: str, counts: FloatArray
    ) -> dict[str, Any]:
        """Test proportional hazards for a fit in which the sorted rows have frequencies `counts`.

        `beta` is None for a fit that has no finite maximum.
        """
        bases, df = self._stacked_bases
        if beta is None:
            return {"chisq": np.full(len(df), np.nan), "df": df, "p": np.full(len(df), np.nan)}
        g = transform_event_times(self.data, sets, transform, counts)
        if self.clusters is None or not len(beta):
            chisq = compute_ph_statistics(sets, self.ties, beta, g, bases, df)
        else:
            baseline = BaselineHazard(self.data, sets, beta, self.ties)
            term_bases = list(self.term_bases.values())
            chisq = compute_robust_ph_statistics(baseline, self.clusters, g, term_bases)
        return {"chisq": chisq, "df": df, "p": special.chdtrc(df, chisq)}


def _sum_over_ranges(first: IntArray, end: IntArray, weights: FloatArray | None, size: int) -> Any:
    """Return for each index below `size` the weight of the ranges `first:end` that contain it."""
    changes = np.bincount(first, weights, size + 1) - np.bincount(end, weights, size + 1)
    return np.cumsum(changes)[:size]


def _find_comparison_groups(data: SurvivalData, sets: RiskSets, ties: str) -> IntArray:
    """Return by input row the groups that shared risk sets connect. Other rows are singletons."""
    (first, end), time_count = sets.time_ranges, len(sets.event_starts)
    if ties == "discrete":
        # If every row at risk fails at once, the conditional likelihood of that time is constant.
        has_survivors = _sum_over_ranges(first + sets.is_event, end, None, time_count) > 0
        indices = np.append(0, np.cumsum(has_survivors))
        first, end = indices[first], indices[end]
    is_compared = end > first
    first, end = first[is_compared], end[is_compared]
    is_linked = _sum_over_ranges(first + 1, end, None, time_count) > 0  # To the previous time.
    groups = time_count + np.arange(len(data.order))
    groups[data.order[sets.sorted_index[is_compared]]] = (np.cumsum(~is_linked) - 1)[first]
    return groups


def _validate_discrete_cost(sets: RiskSets) -> None:
    events, max_ties, is_restart = count_tied_events(sets)
    at_risk = _sum_over_ranges(*sets.time_ranges, sets.frequency, len(events))
    added_counts = np.where(is_restart, at_risk, np.add.reduceat(sets.frequency, sets.bounds[:-1]))
    if max_ties @ added_counts * (len(sets.x) + 3) ** 2 > MAX_DISCRETE_OPERATION_COUNT:
        raise SteadfitError(
            f"With up to {events.max():,.0f} events at one time among {sets.frequency.sum():,.0f} "
            'rows, ties="discrete" would take too long. Use ties="efron", or a binomial glm with '
            "a row for each subject and period."
        )
