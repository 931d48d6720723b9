"""The deletion residuals of a generalized linear model, on the normal scale."""

import math

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.search.detection.scores import UnitScores, compute_deletion_factors
from steadfit.solvers.glm import statistics
from steadfit.solvers.glm.family import CountFamily
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.glm.scores import compute_overdispersed_tails, compute_score_bounds

_BISECTION_COUNT = 30
# Non-integer counts have no natural unit. They are rescaled to this dispersion.
_FRACTIONAL_DISPERSION = 20.0
# The log link lets a mean pass 1, which is a fault of the model and not of a row with a zero.
_MAX_INDICATOR_PROBABILITY = 0.95


def compute_rounding_deviance(problem: GLMProblem, rows: IntArray | slice = slice(None)) -> float:
    """Return the deviance that rounding error alone gives an exact fit of `problem`."""
    return 1e-22 * problem.family.compute_deviance_magnitude(problem.y[rows], problem.weights[rows])


def score_glm_rows(
    problem: GLMProblem,
    eta: FloatArray,
    variances: FloatArray,
    inside: BoolArray,
    *,
    model_df: int,
    trial_counts: FloatArray,
    resolution: FloatArray | None,
    is_binary: bool,
    is_integer: bool,
    has_indicator_counts: bool = False,
) -> UnitScores:
    """Score every row against the fit of the rows `inside`: `eta`, with its `variances`."""
    terms, mean = problem.compute_terms(eta), problem.link.compute_mean(eta)
    residuals = np.sign(problem.y - mean) * statistics.compute_absolute_deviance_residuals(
        problem, terms
    )
    leverage = np.fmax(variances * problem.apply_weights(terms.information), 0.0)
    factors = compute_deletion_factors(leverage, inside)
    if len(outside := np.flatnonzero(~inside)):
        ratios = _compute_deviance_ratios(
            problem.select_rows(outside), eta[outside], variances[outside]
        )
        factors[outside] = np.fmin(factors[outside], np.sqrt(ratios))
    df = max(int(np.count_nonzero(inside)) - model_df, 1)
    rounding_deviance = compute_rounding_deviance(problem)
    if not isinstance(problem.family, CountFamily):
        bounds = None
        if resolution is not None:
            half_width = (
                resolution * np.sqrt(problem.weights / problem.family.compute_variance(mean)) / 2
            )
            bounds = (residuals - half_width) * factors, (residuals + half_width) * factors
        return UnitScores(
            problem.y, mean, residuals * factors, bounds, math.sqrt(rounding_deviance / df)
        )
    if has_indicator_counts:
        tails = _compute_indicator_tails(problem.y, mean * trial_counts, problem.offset is not None)
        lower, middle, upper = compute_score_bounds(*tails, residuals)
        bounds = lower * factors, upper * factors
        # The exposure is a person's outcome too, so the spread is compared by rate.
        rates = problem.link.compute_mean(eta if problem.offset is None else eta - problem.offset)
        return UnitScores(problem.y, mean, middle * factors, bounds, 1.0, rates / rates.mean())
    pearson = float(
        statistics.compute_squared_pearson_residuals(problem.weights, terms)[inside].sum()
    )
    count_scale = (
        1.0 if is_integer else _FRACTIONAL_DISPERSION * df / max(pearson, rounding_deviance)
    )
    dispersion, sizes = count_scale * pearson / df, count_scale * trial_counts
    if is_binary or dispersion < 1 + 2 * math.sqrt(2 / df):
        dispersion, tails = 1.0, problem.family.compute_tails(problem.y, mean, sizes)
    else:
        tails = compute_overdispersed_tails(problem.family, problem.y, mean, sizes, dispersion)
    lower, middle, upper = compute_score_bounds(
        *tails, residuals * math.sqrt(count_scale / dispersion)
    )
    return UnitScores(problem.y, mean, middle * factors, (lower * factors, upper * factors), 1.0)


def _compute_indicator_tails(
    y: FloatArray, mean: FloatArray, has_offset: bool
) -> tuple[FloatArray, FloatArray]:
    """Return P(Y <= y) and P(Y >= y) for Poisson counts that are all 0 or 1.

    Pearson's statistic estimates no dispersion for them. With an offset they are person-time data,
    in which an event ends the exposure, so it is scored as an exact exponential time and a zero as
    a censored one. Without an offset, the mean is a probability.
    """
    if has_offset:
        return np.exp(-mean), np.where(y > 0, -np.expm1(-mean), 1.0)
    probability = np.minimum(mean, _MAX_INDICATOR_PROBABILITY)
    return np.where(y > 0, 1.0, 1 - probability), np.where(y > 0, probability, 1.0)


def _compute_deviance_ratios(
    rows: GLMProblem, eta: FloatArray, variances: FloatArray
) -> FloatArray:
    """Return the rise in deviance when each row is added to the fit, over its current deviance.

    In a linear model that is 1 / (1 + leverage). A remote binary row has no weight and so no
    leverage, yet the fit would move far to accommodate it. `variances` are those of `eta`.
    """
    terms = rows.compute_terms(eta)
    deviances, signs = 2 * rows.weights * terms.half_deviance, np.sign(terms.score)
    low, high = np.zeros(len(eta)), np.sqrt(variances * np.abs(deviances))
    for _ in range(_BISECTION_COUNT):
        middle = (low + high) / 2
        score = signs * rows.weights * rows.compute_terms(eta + signs * middle).score
        is_below_root = score * variances > middle
        low, high = np.where(is_below_root, middle, low), np.where(is_below_root, high, middle)
    remaining = 2 * rows.weights * rows.compute_terms(eta + signs * low).half_deviance
    return np.asarray((remaining + low**2 / variances) / deviances)
