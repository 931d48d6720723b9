"""The search of a Cox model by subject or cluster.

The mean and scatter of row residuals, which `ClusterAdapter` tests, depend on how follow-up is
split into rows: every short interval looks ordinary. Events and hazards add up instead.
"""

import numpy as np
import pandas as pd

from steadfit.arrays import BoolArray, FloatArray
from steadfit.inference.sandwich import sum_by_cluster
from steadfit.models.coxph import CoxFit
from steadfit.search.adapters.capabilities import SupportsFlagReasons
from steadfit.search.adapters.coxph.base import CoxAdapter, CoxWarmStart
from steadfit.solvers.cox.group_scores import GroupScorer
from steadfit.solvers.cox.hazards import RowHazards
from steadfit.solvers.cox.scores import SurvivalScores


class CoxGroupAdapter(CoxAdapter, SupportsFlagReasons[CoxWarmStart]):
    """Moves the groups of the column `cluster`."""

    view_path = "search.models.coxph:CoxGroupSearchView"

    def __init__(self, fit: CoxFit, cluster: str) -> None:
        super().__init__(fit)
        codes, labels = fit.sample.encode_classes(cluster)
        self.units = self.units.group_by(codes, pd.Index(labels, name=cluster))
        self.row_units = self.units.repeat_rows(codes)
        x = np.column_stack([np.ones(len(codes)), fit.design.x])
        self.design_matrix = sum_by_cluster(x, codes) / np.bincount(codes)[:, None]
        sets = self.problem.sets
        self.scorer = GroupScorer(sets, codes[self.data.order[sets.sorted_index]], self.size)

    def _score_hazards(self, hazards: RowHazards, inliers: BoolArray) -> SurvivalScores:
        return self.scorer.compute_scores(self.scorer.sum_hazards(hazards), inliers)

    def _describe_outcomes(self, hazards: RowHazards) -> tuple[FloatArray, FloatArray]:
        return self.scorer.event_counts, self.scorer.sum_hazards(hazards).expected_events

    def explain_flags(self, flagged: BoolArray, warm_start: CoxWarmStart | None) -> list[str]:
        return ["level"] * int(np.count_nonzero(flagged))
