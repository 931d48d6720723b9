"""Normal scores of survival times, from their tail probabilities given the time at risk."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray
from steadfit.solvers.cox.hazards import BaselineSums, RowHazards
from steadfit.solvers.jit import kernel

_MIN_TAIL_PROBABILITY = 1e-300


class SurvivalScores(NamedTuple):
    """Normal scores of rows or of groups."""

    magnitude: FloatArray  # From the smaller mid-p tail; used for ranking.
    sign: FloatArray  # As for a residual: +1 for an early event, -1 for long survival.
    conservative: FloatArray  # From the full tail, so conservative under ties and censoring.


def compute_time_scores(hazards: RowHazards, event: BoolArray) -> SurvivalScores:
    """Score the time of every row of `hazards`."""
    predictor_variance = np.einsum("ij,ij->j", hazards.gradient, hazards.gradient)
    tails = _compute_tail_probabilities(
        event, hazards.eta, hazards.before, hazards.after, predictor_variance
    )
    return convert_tails_to_scores(*tails)


def convert_tails_to_scores(
    upper_tail: FloatArray, lower_tail: FloatArray, full_tail: FloatArray
) -> SurvivalScores:
    """Convert the mid-p tails of long survival and of early events, and the smaller full tail."""
    magnitude, conservative = -special.ndtri(
        np.maximum([np.minimum(upper_tail, lower_tail), full_tail], _MIN_TAIL_PROBABILITY)
    )
    sign = np.where(lower_tail < upper_tail, 1.0, -1.0)
    return SurvivalScores(magnitude, sign, np.maximum(conservative, 0))


@kernel
def _compute_survival_probability(
    log_hazard: float, baseline_variance: float, predictor_variance: float
) -> float:
    """Return the mean of exp(-H), for a cumulative hazard H with two random factors.

    The gamma factor has `baseline_variance`, and the log-normal factor has `predictor_variance`.
    The second integral uses Laplace's method.
    """
    if log_hazard == -math.inf:
        return 1.0
    target, ratio = log_hazard + math.log(baseline_variance), predictor_variance / baseline_variance
    # The mode solves s + ratio * expit(s) = target. Newton's method cannot overshoot from a start
    # between the mode and the inflection at 0.
    s, fraction, slope = min(target, 0.0), 0.5, 1.0
    for _ in range(50):
        fraction = 1 / (1 + math.exp(-s))
        slope = 1 + ratio * fraction * (1 - fraction)
        change = (target - s - ratio * fraction) / slope
        s += change
        if abs(change) < 1e-6:
            break
    softplus = max(s, 0.0) + math.log1p(math.exp(-abs(s)))
    return math.exp(-(softplus + ratio * fraction * fraction / 2) / baseline_variance) / math.sqrt(
        slope
    )


@kernel
def _compute_event_probability(log_hazard: float, predictor_variance: float) -> float:
    """Return E[1 - exp(-H)], replacing log-normal H by its minimum moment of order <= 1."""
    if log_hazard < -predictor_variance:
        log_hazard += predictor_variance / 2
    elif log_hazard < 0:
        log_hazard *= -log_hazard / (2 * predictor_variance)
    return -math.expm1(-math.exp(log_hazard))


@kernel
def _compute_tail_probabilities(
    event: BoolArray,
    eta: FloatArray,
    before: BaselineSums,
    after: BaselineSums,
    predictor_variance: FloatArray,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the upper and lower mid-p tails of each time, and the smaller full tail."""
    upper_tail, lower_tail, full_tail = np.empty(len(eta)), np.ones(len(eta)), np.empty(len(eta))
    for i in range(len(eta)):
        variance = predictor_variance[i]
        full_tail[i] = _compute_survival_probability(
            eta[i] + math.log(after.discounted[i]), after.relative_variance[i], variance
        )
        upper_tail[i] = full_tail[i] / 2
        if event[i]:
            reached = _compute_survival_probability(
                eta[i] + math.log(before.discounted[i]), before.relative_variance[i], variance
            )
            failed_before = _compute_event_probability(eta[i] + math.log(before.full[i]), variance)
            failed = _compute_event_probability(eta[i] + math.log(after.full[i]), variance)
            upper_tail[i] += reached / 2
            lower_tail[i], full_tail[i] = (failed_before + failed) / 2, min(reached, failed)
    return upper_tail, lower_tail, full_tail
