"""The search of a Cox model by row."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.models.coxph import CoxFit
from steadfit.search.adapters.base import Adapter
from steadfit.search.adapters.clusters import list_cluster_factories
from steadfit.search.adapters.coxph.base import CoxAdapter
from steadfit.search.adapters.coxph.groups import CoxGroupAdapter
from steadfit.solvers.cox.hazards import RowHazards
from steadfit.solvers.cox.scores import SurvivalScores, compute_time_scores


class CoxRowAdapter(CoxAdapter):
    """Scores each row's time, given that the row was at risk from its start."""

    def __init__(self, fit: CoxFit) -> None:
        super().__init__(fit)
        x = self.units.repeat_rows(fit.design.x)
        self.design_matrix = np.column_stack([np.ones(self.size), x])

    @classmethod
    def list_factories(cls, fit: CoxFit) -> Mapping[str, Callable[[CoxFit], Adapter[CoxFit, Any]]]:
        return list_cluster_factories(cls, fit.cluster, CoxGroupAdapter)

    @cached_property
    def _set_indices(self) -> IntArray:
        """For each unit, its index in the risk sets of all rows, or -1 if it is in none."""
        indices, positions = np.full(len(self.data.order), -1), self.problem.sets.sorted_index
        indices[positions] = np.arange(len(positions))
        return indices[self.sorted_indices]

    def _gather_units(self, values: FloatArray, fill_value: float) -> FloatArray:
        return np.append(values, fill_value)[self._set_indices]

    def _score_hazards(self, hazards: RowHazards, inliers: BoolArray) -> SurvivalScores:
        scores = compute_time_scores(hazards, self.data.event[self.problem.sets.sorted_index])
        # A row in no risk set was censored with a cumulative hazard of zero.
        return SurvivalScores(*map(self._gather_units, scores, (0.0, -1.0, 0.0)))

    def _describe_outcomes(self, hazards: RowHazards) -> tuple[FloatArray, FloatArray]:
        medians = self.baseline.find_median_times(hazards)
        return self.data.time[self.sorted_indices], medians[self.sorted_indices]
