"""The Cox partial likelihood and its derivatives, for Breslow, Efron and discrete ties."""

import math
from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.cox.chains import (
    ChainRisks,
    compute_chain_risks,
    sum_over_risk_sets,
    sum_over_times,
    sum_risks,
)
from steadfit.solvers.cox.discrete import evaluate_discrete
from steadfit.solvers.cox.risk_sets import RiskSets
from steadfit.solvers.jit import kernel
from steadfit.solvers.linalg.vector_sums import add_gram, dot

BRESLOW, EFRON, DISCRETE = range(3)
# The information is a difference of two sums; below this fraction of them it is rounding error.
_CANCELLATION_TOLERANCE = 1e-13


class RiskSetSums(NamedTuple):
    """Sums over the risk sets at one value of the coefficients.

    Risks at time j are in units of exp(risks.log_scale[j]), the maximum risk there.
    With f the fraction of the tied events removed by Efron's approximation, and S the remaining
    risk, each sum runs over the tied events and is multiplied by their mean weight.
    """

    llf: float
    risks: ChainRisks
    tied_risk: FloatArray  # Per row: the risk of an event with Efron ties, and otherwise undefined.
    increment: FloatArray  # Sum of 1 / S: the baseline hazard increment.
    tie_correction: FloatArray  # Sum of f / S: subtracted from the increment for the tied events.
    variance: FloatArray  # Sum of 1 / S^2.
    mean_tie_fraction: FloatArray  # Mean of f, weighted by 1 / S^2.
    tie_variance: FloatArray  # Sum of (f - mean_tie_fraction)^2 / S^2.


@kernel
def compute_linear_predictor(x: FloatArray, offset: FloatArray, beta: FloatArray) -> FloatArray:
    eta = offset.copy()
    for k in range(len(beta)):
        column, b = x[k], beta[k]
        for i in range(len(eta)):
            eta[i] += b * column[i]
    return eta


@kernel
def compute_efron_sums(
    total: float, tied: float, d: float
) -> tuple[float, float, float, float, float, float]:
    """Return the means over f = 0, 1/d, ... of log S, 1/S, f/S, 1/S^2, f/S^2 and f^2/S^2."""
    log_sums = s1 = f1 = s2 = f2 = ff2 = k = 0.0
    while k < d:
        # Frequencies can make d enormous. Far from the end, a run of terms is replaced by its
        # two-point Gauss rule, whose relative error is below 1e-13.
        block_size = max(1.0, float(int((d - k) / 1000)))
        node_count = 1 if block_size == 1 else 2
        half_gap = math.sqrt((block_size * block_size - 1) / 12)
        fraction = block_size / (node_count * d)
        for node in range(node_count):
            f = (k + (block_size - 1) / 2 + (2 * node - 1) * half_gap) / d
            inverse = 1 / (total - f * tied)
            log_sums -= fraction * math.log(inverse)
            s1 += fraction * inverse
            f1 += fraction * inverse * f
            s2 += fraction * inverse * inverse
            f2 += fraction * inverse * inverse * f
            ff2 += fraction * inverse * inverse * f * f
        k += block_size
    return log_sums, s1, f1, s2, f2, ff2


@kernel
def compute_risk_set_sums(sets: RiskSets, beta: FloatArray, efron: bool) -> RiskSetSums:
    """Return the log-likelihood, and the sums over each risk set that its derivatives need."""
    bounds, event_starts, total_weight = sets.bounds, sets.event_starts, sets.total_weight
    eta, frequency = compute_linear_predictor(sets.x, sets.offset, beta), sets.frequency
    risks = compute_chain_risks(sets.chains, eta, total_weight, len(event_starts))
    totals, log_scale, tied_risk = sum_risks(sets.chains, risks), risks.log_scale, eta
    sums = np.zeros((5, len(event_starts)))
    increment, tie_correction, variance = sums[0], sums[1], sums[2]
    mean_tie_fraction, tie_variance = sums[3], sums[4]
    # Successive times of equal weight share one logarithm, that of their product.
    llf, product, common_weight = 0.0, 1.0, 0.0
    for j in range(len(event_starts)):
        total = totals[j]
        weight = tied = d = 0.0
        for i in range(event_starts[j], bounds[j + 1]):
            weight, d = weight + total_weight[i], d + frequency[i]
            llf += total_weight[i] * (eta[i] - log_scale[j])
        if efron and d > 1:
            for i in range(event_starts[j], bounds[j + 1]):
                tied_risk[i] = total_weight[i] * math.exp(eta[i] - log_scale[j])
                tied += tied_risk[i]
            log_sums, s1, f1, s2, f2, ff2 = compute_efron_sums(total, tied, d)
            tie_correction[j] = weight * f1
            mean_tie_fraction[j] = f2 / s2
            tie_variance[j] = weight * (ff2 - f2 * f2 / s2)
            llf -= weight * log_sums
        else:
            if weight != common_weight or not 1e-300 < product * total < 1e300:
                llf, product, common_weight = llf - common_weight * math.log(product), 1.0, weight
            product, s1 = product * total, 1 / total
            s2 = s1 * s1
        increment[j], variance[j] = weight * s1, weight * s2
    llf -= common_weight * math.log(product)
    return RiskSetSums(
        llf,
        risks,
        tied_risk,
        increment,
        tie_correction,
        variance,
        mean_tie_fraction,
        tie_variance,
    )


@kernel
def integrate_risks(
    sets: RiskSets, sums_at_beta: RiskSetSums, increments: FloatArray, corrections: FloatArray
) -> FloatArray:
    """Return each row's risk times the sum of `increments` over the times at which it is at risk.

    For the events with Efron ties at time j, `corrections[j]` is subtracted from that sum.
    """
    totals = sum_over_times(sets.chains, sums_at_beta.risks, increments, len(sets.offset))
    for j in range(len(increments)):
        if sums_at_beta.mean_tie_fraction[j] > 0:
            for i in range(sets.event_starts[j], sets.bounds[j + 1]):
                totals[i] -= sums_at_beta.tied_risk[i] * corrections[j]
    return totals


@kernel
def compute_expected_events(sets: RiskSets, sums_at_beta: RiskSetSums, g: FloatArray) -> FloatArray:
    """Return each row's total weight times its cumulative hazard, with time j weighted by g[j]."""
    increments, corrections = np.empty(len(g)), np.empty(len(g))
    for j in range(len(g)):
        increments[j] = g[j] * sums_at_beta.increment[j]
        corrections[j] = g[j] * sums_at_beta.tie_correction[j]
    return integrate_risks(sets, sums_at_beta, increments, corrections)


@kernel
def compute_risk_moments(
    sets: RiskSets, sums_at_beta: RiskSetSums
) -> tuple[FloatArray, FloatArray]:
    """Return risk-weighted sums of x, p by J, over each risk set and over its tied events.

    The first sum excludes the fraction `mean_tie_fraction` of the tied events.
    """
    x, tied_risk, fractions = sets.x, sums_at_beta.tied_risk, sums_at_beta.mean_tie_fraction
    remaining = sum_over_risk_sets(sets.chains, sums_at_beta.risks, x)
    tied = np.zeros(remaining.shape)
    for j in range(len(fractions)):
        if fractions[j] > 0:
            for k in range(len(x)):
                total = 0.0
                for i in range(sets.event_starts[j], sets.bounds[j + 1]):
                    total += tied_risk[i] * x[k, i]
                tied[k, j] = total
                remaining[k, j] -= fractions[j] * total
    return remaining, tied


@kernel
def _compute_derivatives(
    sets: RiskSets, sums_at_beta: RiskSetSums, moments: tuple[FloatArray, FloatArray], g: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the score and information as sums over rows and times, avoiding p by p updates."""
    p = len(sets.x)
    score, information = np.empty(p), np.zeros((p, p))
    expected = compute_expected_events(sets, sums_at_beta, g)
    add_gram(sets.x, expected, information)
    squares = np.empty(p)
    for k in range(p):
        squares[k] = information[k, k]
    variance, tie_variance, has_ties = np.empty(len(g)), np.empty(len(g)), False
    for j in range(len(g)):
        variance[j] = -g[j] * sums_at_beta.variance[j]
        tie_variance[j] = -g[j] * sums_at_beta.tie_variance[j]
        has_ties |= sums_at_beta.mean_tie_fraction[j] > 0
        for i in range(sets.event_starts[j], sets.bounds[j + 1]):
            expected[i] -= g[j] * sets.total_weight[i]
    remaining, tied = moments
    add_gram(remaining, variance, information)
    if has_ties:
        add_gram(tied, tie_variance, information)
    for k in range(p):
        score[k] = -dot(sets.x[k], expected)
        if abs(information[k, k]) <= _CANCELLATION_TOLERANCE * abs(squares[k]):
            information[k, k] = 0.0
    return score, information


@kernel
def evaluate_likelihood(
    sets: RiskSets, beta: FloatArray, ties: int, g: FloatArray
) -> tuple[float, FloatArray, FloatArray]:
    """Return the log-likelihood, and its score and information with time j weighted by g[j]."""
    if ties == DISCRETE:
        return evaluate_discrete(sets, compute_linear_predictor(sets.x, sets.offset, beta), g)
    sums_at_beta = compute_risk_set_sums(sets, beta, ties == EFRON)
    score, information = _compute_derivatives(
        sets, sums_at_beta, compute_risk_moments(sets, sums_at_beta), g
    )
    return sums_at_beta.llf, score, information


@kernel
def compute_time_interaction_sums(
    sets: RiskSets, beta: FloatArray, ties: int, g: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    """Return the score of x times g(t), and the information with time weights 1, g and g^2."""
    unit_weights, squares = np.ones(len(g)), np.empty(len(g))
    for j in range(len(g)):
        squares[j] = g[j] * g[j]
    if ties == DISCRETE:
        eta = compute_linear_predictor(sets.x, sets.offset, beta)
        _, score, cross = evaluate_discrete(sets, eta, g)
        return (
            score,
            evaluate_discrete(sets, eta, unit_weights)[2],
            cross,
            evaluate_discrete(sets, eta, squares)[2],
        )
    sums_at_beta = compute_risk_set_sums(sets, beta, ties == EFRON)
    moments = compute_risk_moments(sets, sums_at_beta)
    score, cross = _compute_derivatives(sets, sums_at_beta, moments, g)
    information = _compute_derivatives(sets, sums_at_beta, moments, unit_weights)[1]
    return score, information, cross, _compute_derivatives(sets, sums_at_beta, moments, squares)[1]
