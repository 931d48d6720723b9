"""Newton's method for the Cox model."""

import math
from dataclasses import dataclass

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.cox.likelihood import (
    DISCRETE,
    EFRON,
    compute_linear_predictor,
    compute_risk_set_sums,
    evaluate_likelihood,
)
from steadfit.solvers.cox.risk_sets import RiskSets
from steadfit.solvers.jit import kernel
from steadfit.solvers.linalg.small_cholesky import (
    factor_cholesky,
    solve_cholesky,
)
from steadfit.solvers.linalg.vector_sums import dot
from steadfit.solvers.signals import poll_signals
from steadfit.solvers.status import Status

MAX_ITERATIONS = 200
# A pivot of the information below this fraction of its diagonal entry indicates singularity.
_MIN_RELATIVE_PIVOT = 1e-11
# A predicted log-likelihood gain per event below this is rounding error.
_GAIN_TOLERANCE = 1e-11
# The largest final Newton step, in log hazard (the columns have a range of 1).
_MAX_FINAL_STEP = 0.01
# A step that leaves less of a pivot has overshot: a divergent step leaves 1/e. The information
# would become singular before the other coefficients converge.
_MIN_PIVOT_RATIO = 1e-3
_MAX_OVERSHOOT_HALVINGS = 6
# Below this gain per event, a singular information is the end of a divergence and no overshoot.
_MIN_OVERSHOOT_GAIN = 1e-8


@dataclass(frozen=True, eq=False)
class CoxSolution:
    """The result of Newton's method, in the units of the scaled columns."""

    coefficients: FloatArray
    information: FloatArray
    root: FloatArray  # `root @ root.T` is the inverse of the information.
    llf: float
    step: FloatArray  # The last step; the direction of divergence if the status is UNBOUNDED.
    gain: float  # Twice the increase in `llf` that `step` predicts.
    status: Status

    @property
    def wald(self) -> float:
        """The Wald statistic of the hypothesis that all coefficients are zero."""
        if self.status != Status.CONVERGED:
            return math.nan
        return float(self.coefficients @ self.information @ self.coefficients)


def solve_cox(
    sets: RiskSets, ties: int, *, start: FloatArray | None = None, tolerance: float = 1e-9
) -> CoxSolution:
    """Maximize the partial likelihood, until a step is below `tolerance` standard errors."""
    initial_beta = np.zeros(len(sets.x)) if start is None else start.copy()
    beta, information, root, llf, step, gain, code = _run_newton(
        sets, initial_beta, ties, tolerance
    )
    return CoxSolution(beta, information, root, llf, step, gain, Status(code))


@kernel
def sum_event_weights(sets: RiskSets) -> tuple[float, float]:
    """Return the total weight and the count of the events."""
    weight = count = 0.0
    for j in range(len(sets.event_starts)):
        for i in range(sets.event_starts[j], sets.bounds[j + 1]):
            weight, count = weight + sets.total_weight[i], count + sets.frequency[i]
    return weight, count


@kernel
def _factorize_information(information: FloatArray, lower: FloatArray) -> bool:
    is_valid = factor_cholesky(information, lower)
    for k in range(len(lower)):
        is_valid &= lower[k, k] * lower[k, k] > _MIN_RELATIVE_PIVOT * information[k, k]
    return is_valid


@kernel
def _is_likelihood_monotone(sets: RiskSets, step: FloatArray, ties: int) -> bool:
    """Whether the likelihood is monotone along `step`: each event is maximal in its risk set."""
    eta_change = compute_linear_predictor(sets.x, np.zeros(len(sets.total_weight)), step)
    tolerance, max_change = 1e-10 * _compute_max_norm(eta_change), 0.0
    rows, bounds, times, is_start = sets.chains
    limits = np.empty(len(sets.event_starts))
    for j in range(len(limits)):
        limits[j] = math.inf
        for i in range(sets.event_starts[j], sets.bounds[j + 1]):
            limits[j] = min(limits[j], eta_change[i] + tolerance)
    for t in range(len(times)):
        is_new_chain = bounds[t] < bounds[t + 1] and is_start[bounds[t]]
        max_change = max_comparator_change = -math.inf if is_new_chain else max_change
        for piece in range(bounds[t], bounds[t + 1]):
            max_change = max(max_change, eta_change[rows[piece]])
            # Under discrete ties, the events of one time are not compared with each other.
            if rows[piece] < sets.event_starts[times[t]] or ties != DISCRETE:
                max_comparator_change = max(max_comparator_change, eta_change[rows[piece]])
        if limits[times[t]] < max_comparator_change:
            return False
    return True


@kernel
def _compute_max_norm(vector: FloatArray) -> float:
    max_norm = 0.0
    for value in vector:
        max_norm = max(max_norm, abs(value))
    return max_norm


@kernel
def _run_newton(
    sets: RiskSets, beta: FloatArray, ties: int, tolerance: float
) -> tuple[FloatArray, FloatArray, FloatArray, float, FloatArray, float, int]:
    p, unit_weights = len(beta), np.ones(len(sets.event_starts))
    weight, events = sum_event_weights(sets)
    new_lower = np.zeros((p, p))
    lower, root, step = np.zeros((p, p)), np.zeros((p, p)), np.zeros(p)
    llf, score, information = evaluate_likelihood(sets, beta, ties, unit_weights)
    if not _factorize_information(information, lower):
        return beta, information, root, llf, step, math.inf, Status.SINGULAR.value
    status, gain = Status.ITERATION_LIMIT.value, math.inf
    # Discrete ties cost up to one more factor of the event count per evaluation.
    operation_count = 0
    evaluation_cost = sets.x.size * (p + 10) * (int(min(events, 1e3)) if ties == DISCRETE else 1)
    for _ in range(MAX_ITERATIONS):
        step = score.copy()
        solve_cholesky(lower, step)
        previous_gain, gain = gain, dot(score, step)
        # Gains decrease quadratically near a finite maximum, and by a factor of e under divergence.
        is_stalled = previous_gain / 10 < gain < _GAIN_TOLERANCE * weight
        is_long = _compute_max_norm(step) > _MAX_FINAL_STEP
        if not is_long and (is_stalled or gain * events <= tolerance * tolerance * weight):
            for k in range(p):
                beta[k] += step[k]
            llf, status = llf + gain / 2, Status.CONVERGED.value
            break
        # An extreme covariate value also stalls progress, but only until its row's risk vanishes.
        if is_stalled and _is_likelihood_monotone(sets, step, ties):
            status = Status.UNBOUNDED.value
            break
        # Limit the step length, because the information can vanish after an overshoot.
        length = min(1.0, (10 + _compute_max_norm(beta)) / _compute_max_norm(step))
        trial, is_regular = np.empty(p), True
        halving_count = _MAX_OVERSHOOT_HALVINGS if gain > _MIN_OVERSHOOT_GAIN * weight else 0
        while True:
            operation_count = poll_signals(operation_count + evaluation_cost)
            for k in range(p):
                trial[k] = beta[k] + length * step[k]
            new_llf, score, new_information = evaluate_likelihood(sets, trial, ties, unit_weights)
            length /= 2
            if not length > 1e-12:
                break
            if new_llf >= llf - _GAIN_TOLERANCE * (weight - llf):
                is_gradual = is_regular = _factorize_information(new_information, new_lower)
                for k in range(p):
                    is_gradual &= (new_lower[k, k] / lower[k, k]) ** 2 > _MIN_PIVOT_RATIO
                if is_gradual or halving_count == 0:
                    break
                halving_count -= 1
        if not length > 1e-12:
            status = Status.FAILED.value
            break
        if not is_regular:
            status = Status.UNBOUNDED.value
            break
        beta, llf, information = trial, new_llf, new_information
        lower, new_lower = new_lower, lower
    for k in range(p):
        root[k, k] = 1 / lower[k, k]
        for h in range(k + 1, p):
            root[k, h] = -dot(lower[h, k:h], root[k, k:h]) / lower[h, h]
    return beta, information, root, llf, step, gain, status


def compute_null_llf(sets: RiskSets, ties: int) -> float:
    """Return the log-likelihood with every coefficient at zero."""
    null_sets, empty_beta = sets._replace(x=sets.x[:0]), np.zeros(0)
    if ties == DISCRETE:
        return evaluate_likelihood(null_sets, empty_beta, ties, np.ones(len(sets.event_starts)))[0]
    return compute_risk_set_sums(null_sets, empty_beta, ties == EFRON).llf


def compute_score_statistic(sets: RiskSets, ties: int) -> float:
    """Return the global score statistic, which for one class effect is the log-rank statistic."""
    _, score, information = evaluate_likelihood(
        sets, np.zeros(len(sets.x)), ties, np.ones(len(sets.event_starts))
    )
    return float(score @ np.linalg.solve(information, score))
