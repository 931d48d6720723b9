"""The elimination path of a step problem, with refits where levels have no closed form."""

from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.divergence import compute_merge_cost
from steadfit.solvers.elimination import EliminationPath, Merges, order_merges
from steadfit.solvers.step_levels import LevelFit, fit_fixed_levels, fit_monotone_levels
from steadfit.solvers.step_problem import StepProblem

# With more levels, one merge barely moves the coefficients or the baseline hazard. They stay at
# their isotonic estimates, which bounds the number of refits.
_MAX_REFITTED_LEVEL_COUNT = 30


class StepSelection(NamedTuple):
    isotonic: LevelFit
    path: EliminationPath
    flat: LevelFit | None  # The fit without a trend, if the path had to compute it.


def eliminate_steps(problem: StepProblem, method: str) -> StepSelection:
    """Fit the isotonic regression, and merge its levels down to one."""
    isotonic, is_increasing = fit_monotone_levels(problem, method)
    levels, flat = isotonic.levels, None
    sizes = levels.weights  # Without `min_size`, any positive sizes give the same order.
    if problem.rule.min_size:
        sizes = np.add.reduceat(problem.sizes, levels.starts)
    merges = order_merges(levels, sizes, is_increasing, problem.rule)
    if not problem.has_closed_form:
        flat = _refit_last_merges(problem, isotonic, is_increasing, merges)
    df = problem.nobs - problem.covariates.shape[1]
    path = EliminationPath.from_merges(levels, is_increasing, merges, df, problem.rule)
    return StepSelection(isotonic, path, flat)


def _refit_last_merges(
    problem: StepProblem, isotonic: LevelFit, is_increasing: bool, merges: Merges
) -> LevelFit:
    """Overwrite the last of `merges` with merges that refit the model, and return the last fit."""
    starts, fit = isotonic.levels.starts, isotonic
    first_index = max(len(starts) - _MAX_REFITTED_LEVEL_COUNT, 0)
    boundaries = np.append(0, np.sort(merges.removed_boundaries[first_index:]))
    if first_index:
        fit = fit_fixed_levels(problem, starts[boundaries], fit)
    for index in range(first_index, len(merges.costs)):
        is_small = np.add.reduceat(problem.sizes, fit.levels.starts) < problem.rule.min_size
        # A refit can reverse a step.
        is_forced = np.diff(fit.levels.means) * (1 if is_increasing else -1) <= 0
        is_forced |= is_small[:-1] | is_small[1:]
        pair = int(np.lexsort((_estimate_profile_costs(problem, fit), ~is_forced))[0])
        merges.removed_boundaries[index] = boundaries[pair + 1]
        merges.deviances[index], merges.is_forced[index] = fit.levels.deviance, is_forced[pair]
        boundaries = np.delete(boundaries, pair + 1)
        fit = fit_fixed_levels(problem, starts[boundaries], fit)
        merges.costs[index] = max(fit.levels.deviance - merges.deviances[index], 0.0)
    return fit


def _estimate_profile_costs(problem: StepProblem, fit: LevelFit) -> FloatArray:
    """Return each pair's cost at fixed coefficients, less the share that a refit would recover."""
    weights, means = fit.levels.weights, fit.levels.means
    costs = [
        compute_merge_cost(problem.rule.divergence, weights[j], means[j], weights[k], means[k])
        for j, k in enumerate(range(1, len(means)))
    ]
    differences = np.diff(fit.covariate_means, axis=0)
    information = 1 / (1 / fit.level_information[:-1] + 1 / fit.level_information[1:])
    added_variances = np.sum(differences @ fit.covariance * differences, axis=1)
    return np.asarray(costs / (1 + information * added_variances))
