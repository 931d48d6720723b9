"""The null distribution of the trend statistic for the rows of one fit."""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from steadfit.arrays import FloatArray
from steadfit.inference.trend.confounding import compute_tail_inflation
from steadfit.inference.trend.null_distribution import TrendNullDistribution
from steadfit.inference.trend.replicates import CONSTANT_SPREAD, ResponsePool, TrendSimulation
from steadfit.inference.trend.spread import (
    SpreadProfile,
    find_rank_bins,
    fit_spread,
    pool_end_levels,
    winsorize_residuals,
)
from steadfit.solvers.divergence import compute_pooled_deviance
from steadfit.solvers.step_function import SortedRows, count_distinct_values
from steadfit.solvers.step_problem import StepProblem
from steadfit.solvers.step_selection import StepSelection

# Fewer rows of counts are a table, such as a bioassay's. They have too few distinct permutations.
MIN_PERMUTED_COUNT_ROWS = 30
_MIN_PERMUTED_WEIGHTED_ROWS = 8
# Weighted rows are expanded by their frequencies, up to this count. Beyond it, means are Gaussian.
_MAX_EXPANDED_COUNT = 2**21
# A table without a violator has no estimate of its dispersion. This deviance stands in for one.
_PRIOR_DEVIANCE = 0.5
# An isotonic fit that explains more deviance, in units of the dispersion, has a certain trend: a
# false one explains about 10 to 30.
_MAX_FALSE_TREND_DEVIANCE = 40.0


def is_count_table(problem: StepProblem) -> bool:
    """Whether the rows are a few binomial or Poisson counts, each of many events."""
    has_counts = problem.family.has_fixed_scale and not problem.family.is_survival
    return has_counts and problem.nobs < MIN_PERMUTED_COUNT_ROWS and not problem.is_bernoulli


def select_null(problem: StepProblem, requested: str) -> str:
    """Return the name of the null distribution: "normal" if the rows cannot be permuted."""
    if problem.is_bernoulli or (
        problem.has_equal_weights and problem.family.distribution.is_gaussian
    ):
        return requested
    is_weighted = not (problem.has_equal_weights and problem.has_closed_form)
    max_count = max(_MAX_EXPANDED_COUNT, len(problem.rows.y))
    is_permutable = not is_weighted or _MIN_PERMUTED_WEIGHTED_ROWS <= problem.nobs <= max_count
    return requested if is_permutable and not is_count_table(problem) else "normal"


def simulate_null(
    problem: StepProblem,
    selection: StepSelection,
    *,
    null: str,
    method: str,
    draw_count: int,
    seed: int,
) -> TrendNullDistribution:
    """Simulate the trend statistic under no trend, from the residuals of the flat fit."""
    flat, rule = selection.flat, problem.rule
    rows = problem.rows if flat is None or problem.is_bernoulli else flat.working_rows
    # The simulation knows only the weight of a level, so it applies `min_size` where that is its
    # size. Elsewhere it omits the constraint, which is conservative.
    size_ratios = rows.weights / problem.sizes if rule.min_size else np.ones(1)
    is_proportional = size_ratios.max() <= size_ratios.min() * (1 + 1e-12)
    min_weight = float(rule.min_size * size_ratios[0] * (1 - 1e-9) * is_proportional)
    mean_weight = float(rows.weights.sum() / problem.nobs)
    simulation = TrendSimulation(
        rows.ties.weights,
        problem.nobs,
        rule._replace(min_size=min_weight),
        method,
        draw_count,
        seed,
    )
    if null == "normal":
        replicates = simulation.draw_gaussian_errors()
    else:
        spread = _estimate_spread(problem, selection)
        pool = _build_pool(problem, rows, spread, mean_weight)
        replicates = replace(
            simulation,
            sizes=problem.rows.count_observations(problem.rows.ties),
            rule=rule._replace(min_size=min_weight / mean_weight),
            spread=spread,
        ).permute_rows(pool)
    draws = replicates.statistics
    if rule.has_fixed_scale:
        if problem.is_bernoulli:
            draws = draws * mean_weight
        elif null == "normal":
            draws = draws * _scale_gaussian_draws(problem, selection, rows, replicates.deviances)
        else:
            deviances = replicates.deviances / (pool.flat_deviance or 1.0)
            draws = draws * mean_weight * _scale_permuted_draws(problem, selection, rows, deviances)
        draws = math.log(2) + special.log_ndtr(-np.sqrt(draws))
    inflation = 1.0
    if flat is not None and problem.covariates.size:
        information = problem.compute_terms(flat.compute_predictor(problem)).information
        starts = problem.rows.ties.starts
        inflation = compute_tail_inflation(problem.covariates, information, starts)
    return TrendNullDistribution(np.sort(draws), replicates.side_count * inflation)


def _scale_permuted_draws(
    problem: StepProblem, selection: StepSelection, rows: SortedRows, deviance_shares: FloatArray
) -> FloatArray | float:
    """Return the factor of each likelihood ratio that removes a real trend from the dispersion.

    To a permutation, a trend is overdispersion. The ratio of the observed to the replicate's
    isotonic deviance cancels it, as an F statistic does, but not to below the nominal dispersion.
    """
    if problem.family.is_survival:
        return _compute_df_correction(problem)
    ratios = _compute_deviance_share(problem, selection) / np.maximum(deviance_shares, 1e-12)
    min_ratio = 1 / max(_estimate_dispersion(problem, rows), 1.0)
    return np.maximum(ratios, min_ratio) * _compute_df_correction(problem)


def _scale_gaussian_draws(
    problem: StepProblem, selection: StepSelection, rows: SortedRows, deviances: FloatArray
) -> FloatArray | float:
    """Return the dispersion of each replicate: the ratio of the deviances, and at least 1."""
    if problem.family.is_survival:
        return _estimate_dispersion(problem, rows) * _compute_df_correction(problem)
    deviance = selection.isotonic.levels.deviance
    if not is_count_table(problem):
        # The deviance of sparse counts does not estimate their dispersion.
        pearson = _estimate_dispersion(problem, rows) * problem.nobs
        deviance = pearson * _compute_deviance_share(problem, selection)
    deviance *= _compute_df_correction(problem)
    return np.maximum((deviance + _PRIOR_DEVIANCE) / (deviances + _PRIOR_DEVIANCE), 1.0)


def _compute_df_correction(problem: StepProblem) -> float:
    """Return the factor by which fitting the covariates has reduced the residual variance."""
    return (problem.nobs - 1) / max(problem.nobs - 1 - problem.covariates.shape[1], 1)


def _compute_deviance_share(problem: StepProblem, selection: StepSelection) -> float:
    """Return the isotonic deviance over that of the flat fit."""
    flat = selection.flat
    flat_deviance = problem.flat_deviance if flat is None else flat.levels.deviance
    return selection.isotonic.levels.deviance / flat_deviance if flat_deviance > 0 else 1.0


def _estimate_dispersion(problem: StepProblem, rows: SortedRows) -> float:
    """Return the variance of the total of `rows`, over its nominal variance."""
    mean = np.average(rows.y, weights=rows.weights, keepdims=True)
    nominal = rows.weights.sum() * problem.family.distribution.compute_variance(mean)[0]
    variance = np.sum((rows.weights * (rows.y - mean)) ** 2 / rows.freq)
    return float(variance / nominal) if nominal > 0 else 1.0


def _estimate_spread(problem: StepProblem, selection: StepSelection) -> SpreadProfile:
    """Estimate the change of the dispersion along x, from the residuals of the isotonic fit."""
    if problem.is_bernoulli or problem.family.is_survival:
        return CONSTANT_SPREAD
    rows, levels = selection.isotonic.working_rows, selection.isotonic.levels
    ties, share = problem.rows.ties, _compute_deviance_share(problem, selection)
    if problem.nobs * (1 - share) < _MAX_FALSE_TREND_DEVIANCE * share:
        levels = pool_end_levels(levels, rows.freq)
    first_groups = find_rank_bins(problem.rows.count_observations(ties))
    precisions = rows.weights / rows.freq
    variances = np.broadcast_to(
        problem.family.distribution.compute_variance(levels.means), len(levels.means)
    )
    # Each residual's variance, at unit weight and dispersion, allowing for its leverage.
    # Rows of equal precision share it within a level, which saves several passes over the rows.
    is_uniform = precisions.min() == precisions.max()
    level_weights, level_variances = (
        values if is_uniform else rows.expand_to_rows(levels, values)
        for values in (levels.weights, variances)
    )
    precisions = precisions[:1] if is_uniform else precisions
    shares = 1 - precisions / level_weights
    is_informative = (shares > 1e-6) & (level_variances > 0)
    factors = np.sqrt(precisions / np.where(is_informative, level_variances * shares, np.inf))
    weights, first_rows = (
        is_informative * (precisions / precisions.max()),
        ties.starts[first_groups],
    )
    if is_uniform:
        factors, weights = (rows.expand_to_rows(levels, values) for values in (factors, weights))
    residuals = rows.y - rows.expand_to_rows(levels, levels.means)
    residuals *= factors
    # Absolute residuals resist heavy tails, but measure the variance only if rows have one shape.
    has_one_shape = problem.has_equal_weights and not problem.family.has_fixed_scale
    if has_one_shape:
        values = winsorize_residuals(residuals, rows.freq, levels.starts, first_rows)
    else:
        values = residuals * residuals
    if (spreads := fit_spread(values, weights, rows.freq, first_rows)) is None:
        return CONSTANT_SPREAD
    variances = spreads**2 if has_one_shape else spreads
    sizes = np.add.reduceat(rows.freq, first_rows)
    return SpreadProfile(first_groups, np.sqrt(variances / np.average(variances, weights=sizes)))


def _build_pool(
    problem: StepProblem, rows: SortedRows, spread: SpreadProfile, mean_weight: float
) -> ResponsePool:
    """Standardize `rows` to a common spread, and sort them so that their order has no effect."""
    values = rows.y
    weights = np.ones(1) if rows.weights is rows.freq else rows.weights / (rows.freq * mean_weight)
    if len(spread.scales) > 1:
        first_rows = problem.rows.ties.starts[spread.first_groups]
        mean = np.average(values, weights=rows.weights)
        deviations = values - mean
        scaled = deviations / np.repeat(spread.scales, np.diff(first_rows, append=len(values)))
        scaled -= np.average(scaled, weights=rows.weights)
        values = mean + scaled * math.sqrt(
            (rows.weights @ deviations**2) / (rows.weights @ scaled**2)
        )
    flat_deviance = problem.flat_deviance
    if rows is not problem.rows:
        flat_deviance = compute_pooled_deviance(
            problem.rule.divergence, rows.weights, rows.y, len(values)
        )
    summary = (rows.y.min(), rows.y.max()), flat_deviance / mean_weight
    if weights.max() <= weights.min() * (1 + 1e-12):
        return ResponsePool(*count_distinct_values(values, rows.freq), None, *summary)
    order = np.lexsort((weights, values))
    return ResponsePool(values[order], rows.freq[order].astype(np.int64), weights[order], *summary)
