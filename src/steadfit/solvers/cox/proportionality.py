"""Grambsch and Therneau's score test of proportional hazards, along a function of time."""

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.solvers.cox.likelihood import compute_time_interaction_sums
from steadfit.solvers.cox.risk_sets import RiskSets, SurvivalData
from steadfit.solvers.jit import kernel
from steadfit.solvers.linalg.small_cholesky import factor_cholesky, solve_lower_triangular
from steadfit.solvers.linalg.vector_sums import dot

TRANSFORMS = ("km", "rank", "identity", "log")


@kernel
def compute_ph_statistics(
    sets: RiskSets, ties: int, beta: FloatArray, g: FloatArray, bases: FloatArray, sizes: IntArray
) -> FloatArray:
    """Return the chi-squared statistic for adding x times g(t), for each term.

    A term is spanned by `sizes[k]` consecutive rows of `bases`. The statistic is NaN where x times
    g(t) is collinear with x.
    """
    p, centred = len(beta), np.empty(len(g))
    mean = dot(g, np.ones(len(g))) / len(g)
    for j in range(len(g)):
        centred[j] = g[j] - mean
    score, lower, cross, squares = compute_time_interaction_sums(sets, beta, ties, centred)
    is_valid, variance = factor_cholesky(lower, lower), squares.copy()
    for k in range(p):
        solve_lower_triangular(lower, cross[k])
        for h in range(k + 1):
            variance[k, h] = variance[h, k] = squares[k, h] - dot(cross[k], cross[h])
    statistics, first = np.empty(len(sizes)), 0
    for k in range(len(sizes)):
        basis, first = bases[first : first + sizes[k]], first + sizes[k]
        statistics[k] = (
            _compute_quadratic_form(score, variance, squares, basis) if is_valid else np.nan
        )
    return statistics


@kernel
def _compute_quadratic_form(
    score: FloatArray, variance: FloatArray, squares: FloatArray, basis: FloatArray
) -> float:
    """Return the quadratic form of `score` in the subspace spanned by the rows of `basis`."""
    size, p = basis.shape
    projected_score, lower, min_pivot = np.empty(size), np.zeros((size, size)), np.zeros(size)
    for k in range(size):
        projected_score[k] = dot(basis[k], score)
        for i in range(p):
            min_pivot[k] += 1e-9 * basis[k, i] * dot(squares[i], basis[k])
            product = dot(variance[i], basis[k])
            for h in range(k + 1):
                lower[k, h] += basis[h, i] * product
    is_valid = size > 0 and factor_cholesky(lower, lower)
    for k in range(size):
        is_valid &= lower[k, k] * lower[k, k] > min_pivot[k]
    solve_lower_triangular(lower, projected_score)
    return dot(projected_score, projected_score) if is_valid else np.nan


def transform_event_times(
    data: SurvivalData, sets: RiskSets, transform: str, count: FloatArray
) -> FloatArray:
    """Return `transform` at each event time. `count` is the frequency of each sorted row.

    As in R's `cox.zph`, ranks and the Kaplan-Meier curve pool the strata and ignore weights.
    """
    positions = sets.sorted_index[sets.event_starts]
    if transform in ("identity", "log"):
        times = data.time[positions]
        return times if transform == "identity" else np.log(times)
    pending = np.zeros(len(count))
    if data.start is not None:
        order = np.argsort(data.start)
        later_counts = np.append(np.cumsum(count[order][::-1])[::-1], 0.0)
        pending = later_counts[np.searchsorted(data.start[order], data.time)]
    return _compute_pooled_transform(
        data.time, data.event, count, pending, data.time_order, transform == "km"
    )[positions]


@kernel
def _compute_pooled_transform(
    time: FloatArray,
    event: BoolArray,
    count: FloatArray,
    pending: FloatArray,
    order: IntArray,
    kaplan_meier: bool,
) -> FloatArray:
    """Return one minus the left-continuous Kaplan-Meier curve at each time, or its mean rank.

    `pending` is the number of rows that start at or after each time.
    """
    values, total = np.empty(len(time)), 0.0
    for row_count in count:
        total += row_count
    first, cumulative_count, survival = 0, 0.0, 1.0
    while first < len(time):
        last, row_count, events = first, 0.0, 0.0
        while last < len(time) and time[order[last]] == time[order[first]]:
            index = order[last]
            row_count, events = row_count + count[index], events + count[index] * event[index]
            last += 1
        for i in range(first, last):
            values[order[i]] = (
                1 - survival if kaplan_meier else cumulative_count + (row_count + 1) / 2
            )
        if events > 0:
            survival *= 1 - events / (total - cumulative_count - pending[order[first]])
        first, cumulative_count = last, cumulative_count + row_count
    return values
