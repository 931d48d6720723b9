"""The conditional-logit likelihood of discrete ties, and its derivatives."""

import math

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.solvers.cox.risk_sets import RiskSets
from steadfit.solvers.jit import kernel


@kernel
def _add_to_risk_set(
    log_sums: FloatArray,
    means: FloatArray,
    covariances: FloatArray,
    max_ties: int,
    eta: float,
    x: FloatArray,
    difference: FloatArray,
) -> None:
    """Add a row to the risk set in the discrete-ties recursion.

    Entry d holds the log normalizer, mean and covariance of the sum of x over a random selection of
    d rows. The new row is either selected or not, so the updated distribution is a mixture of two
    previous ones, which avoids cancellation and overflow. `difference` is workspace.
    """
    p = len(x)
    for d in range(max_ties, 0, -1):
        log_selected = log_sums[d - 1] + eta
        odds = math.exp(-abs(log_selected - log_sums[d]))
        fraction = (1 if log_selected > log_sums[d] else odds) / (1 + odds)
        log_sums[d] = max(log_selected, log_sums[d]) + math.log1p(odds)
        for k in range(p):
            difference[k] = means[d - 1, k] + x[k] - means[d, k]
            means[d, k] += fraction * difference[k]
            for h in range(k + 1):
                retained = (1 - fraction) * (
                    covariances[d, k, h] + fraction * difference[k] * difference[h]
                )
                covariances[d, k, h] = retained + fraction * covariances[d - 1, k, h]


@kernel
def count_tied_events(sets: RiskSets) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Return by time the event count, its maximum until the next restart, and the restart mask.

    The recursion cannot remove a row, so it restarts at each stratum and wherever a row leaves.
    """
    time_count = len(sets.event_starts)
    events, max_ties = np.zeros(time_count), np.zeros(time_count)
    is_restart = sets.is_stratum_start.copy()
    for j in sets.exit_times:
        if j < time_count:
            is_restart[j] = True
    for j in range(time_count - 1, -1, -1):
        for i in range(sets.event_starts[j], sets.bounds[j + 1]):
            events[j] += sets.frequency[i]
        earlier_max = 0.0 if j + 1 == time_count or is_restart[j + 1] else max_ties[j + 1]
        max_ties[j] = max(events[j], earlier_max)
    return events, max_ties, is_restart


@kernel
def _retain_rows(rows: IntArray, row_count: int, exit_times: IntArray, time: int) -> int:
    """Move those of `rows[:row_count]` that are at risk at `time` to the front, and count them."""
    retained_count = 0
    for index in range(row_count):
        if exit_times[rows[index]] > time:
            rows[retained_count] = rows[index]
            retained_count += 1
    return retained_count


@kernel
def evaluate_discrete(
    sets: RiskSets, eta: FloatArray, g: FloatArray
) -> tuple[float, FloatArray, FloatArray]:
    """Evaluate the likelihood at the linear predictor `eta`, by a recursion over nested sets."""
    p = len(sets.x)
    events, max_ties, is_restart = count_tied_events(sets)
    size = 1
    for d in max_ties:
        size = max(size, int(d) + 1)
    log_sums, means, covariances = np.zeros(size), np.zeros((size, p)), np.zeros((size, p, p))
    llf, score, information = 0.0, np.zeros(p), np.zeros((p, p))
    x, workspace, rows = np.empty(p), np.empty(p), np.empty(len(eta), np.int64)
    row_count = at_risk = 0
    for j in range(len(g)):
        first_new = row_count
        if is_restart[j]:
            row_count = 0 if sets.is_stratum_start[j] else row_count
            row_count, first_new, at_risk = _retain_rows(rows, row_count, sets.exit_times, j), 0, 0
            for d in range(1, int(max_ties[j]) + 1):
                log_sums[d] = -math.inf
        for i in range(sets.bounds[j], sets.bounds[j + 1]):
            rows[row_count] = i
            row_count += 1
        for i in range(sets.event_starts[j], sets.bounds[j + 1]):
            llf += sets.frequency[i] * eta[i]
            for k in range(p):
                score[k] += g[j] * sets.frequency[i] * sets.x[k, i]
        for index in range(first_new, row_count):
            i = rows[index]
            for k in range(p):
                x[k] = sets.x[k, i]
            for _ in range(int(sets.frequency[i])):
                at_risk += 1
                depth = min(at_risk, int(max_ties[j]))
                _add_to_risk_set(log_sums, means, covariances, depth, eta[i], x, workspace)
        tied = int(events[j])
        llf -= log_sums[tied]
        for k in range(p):
            score[k] -= g[j] * means[tied, k]
            for h in range(k + 1):
                information[k, h] += g[j] * covariances[tied, k, h]
                information[h, k] = information[k, h]
    return llf, score, information
