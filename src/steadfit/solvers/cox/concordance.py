"""Harrell's concordance of a risk score with survival, in n log n time."""

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.cox.likelihood import compute_linear_predictor
from steadfit.solvers.cox.risk_sets import RiskSets
from steadfit.solvers.jit import kernel


def compute_concordance(sets: RiskSets, beta: FloatArray) -> float:
    """Return the fraction of comparable pairs in which the higher-risk row has its event first.

    Pairs share a risk set. Tied risks count one half, and tied events are not comparable.
    """
    stratum = np.repeat(np.cumsum(sets.is_stratum_start), np.diff(sets.bounds))
    eta = compute_linear_predictor(sets.x, sets.offset, beta)
    order = np.lexsort((eta, stratum))
    # Risks that differ only by rounding are equal, whatever the coding.
    is_increase = np.diff(eta[order]) > 1e-12 * np.abs(eta).max()
    ranks = np.zeros(len(eta), dtype=np.int64)
    ranks[order[1:]] = np.cumsum(is_increase | (np.diff(stratum) > 0))
    return _compute_weighted_concordance(sets, ranks, np.argsort(sets.exit_times))


@kernel
def _add_to_tree(tree: FloatArray, rank: int, weight: float) -> None:
    rank += 1
    while rank < len(tree):
        tree[rank] += weight
        rank += rank & -rank


@kernel
def _sum_below_rank(tree: FloatArray, rank: int) -> float:
    total = 0.0
    while rank > 0:
        total += tree[rank]
        rank -= rank & -rank
    return total


@kernel
def _compute_weighted_concordance(sets: RiskSets, ranks: IntArray, exit_order: IntArray) -> float:
    """Count pairs with a Fenwick tree of longer survivors. Previous strata have lower ranks."""
    tree = np.zeros(len(ranks) + 1)
    total_weight = 0.0
    previous_strata_weight = 0.0
    concordant_weight = 0.0
    pair_weight = 0.0
    exit_count = 0
    for j in range(len(sets.event_starts)):
        while exit_count < len(exit_order) and sets.exit_times[exit_order[exit_count]] <= j:
            i = exit_order[exit_count]
            _add_to_tree(tree, ranks[i], -sets.total_weight[i])
            total_weight, exit_count = total_weight - sets.total_weight[i], exit_count + 1
        previous_strata_weight = (
            total_weight if sets.is_stratum_start[j] else previous_strata_weight
        )
        for i in range(sets.bounds[j], sets.event_starts[j]):
            _add_to_tree(tree, ranks[i], sets.total_weight[i])
            total_weight += sets.total_weight[i]
        for i in range(sets.event_starts[j], sets.bounds[j + 1]):
            lower = (_sum_below_rank(tree, ranks[i]) + _sum_below_rank(tree, ranks[i] + 1)) / 2
            concordant_weight += sets.total_weight[i] * (lower - previous_strata_weight)
            pair_weight += sets.total_weight[i] * (total_weight - previous_strata_weight)
        for i in range(sets.event_starts[j], sets.bounds[j + 1]):
            _add_to_tree(tree, ranks[i], sets.total_weight[i])
            total_weight += sets.total_weight[i]
    return concordant_weight / pair_weight
