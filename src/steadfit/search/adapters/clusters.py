"""A search by whole clusters, for any model that has a search by row.

The row adapter fits each subset and scores the rows. `detection.cluster_scores` turns those scores
into a test of each cluster's level and scatter.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.errors import SteadfitError
from steadfit.inference.sandwich import sum_by_cluster
from steadfit.search.adapters.base import Adapter, EffectsAdapter, EffectsFitT
from steadfit.search.adapters.capabilities import SupportsFlagReasons, SupportsResiduals
from steadfit.search.detection.cluster_scores import (
    ClusterTests,
    compare_clusters,
    compute_cluster_moments,
)
from steadfit.search.detection.envelopes import compute_trimmed_variance
from steadfit.search.detection.scores import UnitScores, compute_deletion_factors
from steadfit.search.engine.concentration import concentrate_distances
from steadfit.search.engine.model import Step, WarmStartT
from steadfit.search.engine.subsets import create_mask, exclude_units
from steadfit.solvers.linalg.qr import compute_r_factor
from steadfit.solvers.robust import standardize_columns

_MAX_CONCENTRATION_STEPS = 4


def list_cluster_factories(
    create_row_adapter: Callable[[EffectsFitT], EffectsAdapter[EffectsFitT, Any]],
    cluster: str | None,
    create_group_adapter: Callable[[EffectsFitT, str], Adapter[EffectsFitT, Any]] | None = None,
) -> Mapping[str, Callable[[EffectsFitT], Adapter[EffectsFitT, Any]]]:
    """Return `Adapter.list_factories` for a model whose option `cluster` has this value.

    `create_group_adapter` takes the fit and `cluster`, and replaces `ClusterAdapter`.
    """

    def create_cluster_adapter(fit: EffectsFitT) -> Adapter[EffectsFitT, Any]:
        if cluster is None:
            raise SteadfitError.create_blind_safe(
                f'unit="group" requires groups. Fit {fit.model} with cluster= to name their column.'
            )
        if create_group_adapter is not None:
            return create_group_adapter(fit, cluster)
        return ClusterAdapter(create_row_adapter(fit), cluster)

    names = ["group"] if cluster is None else [cluster, "group"]
    return dict.fromkeys(names, create_cluster_adapter) | {"row": create_row_adapter}


class ClusterAdapter(
    EffectsAdapter[EffectsFitT, WarmStartT],
    SupportsResiduals[WarmStartT],
    SupportsFlagReasons[WarmStartT],
):
    """Moves the groups of the column `cluster`, which must be in the sample of the fit."""

    view_path = "search.models.clusters:ClusterSearchView"

    def __init__(self, row_adapter: EffectsAdapter[EffectsFitT, WarmStartT], cluster: str) -> None:
        super().__init__(row_adapter.fit)
        self.row_adapter, self.statistic_names = row_adapter, row_adapter.statistic_names
        codes, labels = self.fit.sample.encode_classes(cluster)
        self.units = self.units.group_by(codes, pd.Index(labels, name=cluster))
        assert self.units.group_indices is not None
        self.clusters = self.units.group_indices
        self.row_counts = np.bincount(self.clusters)
        x = self.units.repeat_rows(self.fit.design.x)
        x = np.column_stack([np.ones(len(x)), x])
        representatives = x[np.unique(self.clusters, return_index=True)[1]]
        is_cluster_level = (x == representatives[self.clusters]).all(axis=0)
        cluster_x = standardize_columns(representatives[:, is_cluster_level])[0]
        self._rank = int(np.count_nonzero(~compute_r_factor(cluster_x).aliased))
        # A subset must also contain a cluster with each rare level of a within-cluster term.
        has_level = sum_by_cluster((x[:, ~is_cluster_level] != 0) * 1.0, self.clusters) > 0
        is_rare = 2 * has_level.sum(axis=0) < self.size
        self.design_matrix = np.hstack(
            [representatives[:, is_cluster_level], has_level[:, is_rare]]
        )
        self._x = standardize_columns(x)[0]
        self._mean_x = sum_by_cluster(self._x, self.clusters) / self.row_counts[:, None]

    @property
    def rank(self) -> int:
        """The number of coefficients that are constant within every cluster."""
        return self._rank

    def _compute_means(self, values: FloatArray) -> FloatArray:
        return np.asarray(np.bincount(self.clusters, values) / self.row_counts)

    def _compute_level_factors(self, inside: BoolArray) -> FloatArray:
        """Return the factors that change row deletion into cluster deletion in a mean residual."""
        factor = compute_r_factor(self._x[inside[self.clusters]])
        root = np.eye(self._x.shape[1])[:, ~factor.aliased] @ factor.invert()
        row_leverage = self._compute_means(np.sum((self._x @ root) ** 2, axis=1))
        leverage = self.row_counts * np.sum((self._mean_x @ root) ** 2, axis=1)
        cluster_factors = compute_deletion_factors(leverage, inside)
        return cluster_factors / compute_deletion_factors(row_leverage, inside)

    def _test_clusters(
        self, inside: BoolArray, warm_start: WarmStartT | None, fraction: float = 1.0
    ) -> tuple[UnitScores, ClusterTests] | None:
        """Return the scores of the rows and the tests of the clusters, by the fit of `inside`."""
        if np.count_nonzero(inside) <= self.rank:
            return None
        if (scores := self.row_adapter.score_units(inside[self.clusters], warm_start)) is None:
            return None
        moments = compute_cluster_moments(scores, self.clusters)
        # A cluster that determines a coefficient alone has no level to test.
        levels = np.nan_to_num(moments.levels * self._compute_level_factors(inside))
        moments = moments._replace(levels=levels)
        return scores, compare_clusters(moments, inside, fraction, scores.min_scale)

    def fit_subset(self, subset: IntArray, warm_start: WarmStartT | None) -> Step[WarmStartT]:
        inside = create_mask(subset, self.size)
        step = self.row_adapter.fit_subset(np.flatnonzero(inside[self.clusters]), warm_start)
        distances, min_residual = None, math.nan
        if result := self._test_clusters(inside, step.warm_start, len(subset) / self.size):
            distances = result[1].compute_magnitudes(len(subset) - self.rank)
            # The envelopes expect a scale that is not corrected for trimming.
            trimmed_variance = compute_trimmed_variance(np.array([len(subset)]), self.size)[0]
            nearest = np.fmin.reduce(distances[~inside], initial=np.inf)
            min_residual = float(nearest / math.sqrt(trimmed_variance))
        return replace(step, distances=distances, deletion_residuals=min_residual, influence=None)

    def compute_robust_distances(
        self, central: BoolArray, candidate_count: int, rng: np.random.Generator
    ) -> FloatArray:
        """Rank by the residuals of the rows' robust fit, then apply concentration steps."""
        rows, central_rows = self.row_adapter, central[self.clusters]
        row_distances = np.fmin(
            rows.compute_robust_distances(central_rows, candidate_count, rng), np.inf
        )
        best = rows.select_subset(exclude_units(row_distances, central_rows), rows.half_size)
        inside = rows.restore_rank(create_mask(best, rows.size), row_distances)
        scores = rows.score_units(inside, None)
        residuals = row_distances if scores is None else np.nan_to_num(scores.residuals)
        distances = np.sqrt(self._compute_means(residuals**2))
        return concentrate_distances(
            self, distances, central, self.half_size, _MAX_CONCENTRATION_STEPS
        )

    def score_units(self, inside: BoolArray, warm_start: WarmStartT | None) -> UnitScores | None:
        """Score each cluster by the t statistic with its p-value, signed by its level."""
        if (result := self._test_clusters(inside, warm_start)) is None:
            return None
        scores, tests = result
        magnitudes = tests.compute_magnitudes(int(np.count_nonzero(inside)) - self.rank)
        observed, expected = map(self._compute_means, (scores.observed, scores.expected))
        return UnitScores(observed, expected, np.copysign(magnitudes, tests.level), min_scale=1.0)

    def explain_flags(self, flagged: BoolArray, warm_start: WarmStartT | None) -> list[str]:
        result = self._test_clusters(~flagged, warm_start)
        is_shifted = flagged if result is None else result[1].find_shifted()
        return ["level" if value else "scatter" for value in is_shifted[flagged]]

    def compute_residuals(
        self, subset: IntArray, warm_start: WarmStartT | None
    ) -> FloatArray | None:
        """Return the standardized level of each cluster."""
        inside = create_mask(subset, self.size)
        result = self._test_clusters(inside, warm_start, len(subset) / self.size)
        return None if result is None else result[1].level

    @property
    def has_robust_errors(self) -> bool:
        return self.row_adapter.has_robust_errors

    def compute_trimming_factors(self, sizes: IntArray) -> FloatArray:
        """The tests of level and scatter share the trimming."""
        return compute_trimmed_variance(np.sqrt(sizes * self.size), self.size)[:, None]

    def test_terms(self, fit: EffectsFitT) -> pd.Series:
        return self.row_adapter.test_terms(fit)
