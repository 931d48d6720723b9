"""Maximum likelihood for the levels of a step function, jointly with the covariates.

Given the coefficients, the levels are weighted means of working rows, pooled over a fixed partition
or by isotonic regression. The coefficients take Newton steps on the resulting profile likelihood.
One iteration is linear in the rows, whatever the number of levels.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.divergence import SQUARED, compute_pooled_deviance
from steadfit.solvers.isotonic import RowRuns, fit_isotonic, has_lower_deviance, pool_ties
from steadfit.solvers.step_function import SortedRows
from steadfit.solvers.step_problem import RowTerms, StepProblem

# Bounds on the Newton decrement, in units of the dispersion: about the error of the deviance.
PATH_TOLERANCE = 1e-6
FINAL_TOLERANCE = 1e-15
_MAX_ITERATIONS = 100
# The largest change of a log or logit predictor in one step. The information vanishes far out.
_MAX_PREDICTOR_STEP = 5.0
# Relative to the total information. It keeps a covariate that the levels determine solvable.
_RIDGE = 1e-12
_ROUNDING_VARIANCE = 1e-28  # Of a linear predictor of magnitude 1.


@dataclass(frozen=True, eq=False)
class LevelFit:
    """The means of `levels` are at covariates and offset 0. Its deviance is that of the model."""

    levels: RowRuns
    working_rows: SortedRows
    coefficients: FloatArray
    covariate_means: FloatArray  # Level by covariate, weighted by the information.
    level_information: FloatArray
    covariance: FloatArray  # Of `coefficients`, at unit dispersion.

    def compute_predictor(self, problem: StepProblem) -> FloatArray:
        """Return the linear predictor of the rows of `problem`, to which this is the fit."""
        effects = problem.family.compute_effects(self.levels.means)
        row_effects = problem.rows.expand_to_rows(self.levels, effects)
        return row_effects + problem.compute_offset(self.coefficients)


def fit_fixed_levels(
    problem: StepProblem,
    starts: IntArray,
    initial: LevelFit | None = None,
    tolerance: float = PATH_TOLERANCE,
) -> LevelFit:
    """Fit one level to each run of rows. `starts` holds their first rows."""
    labels = np.repeat(np.arange(float(len(starts))), np.diff(starts, append=len(problem.rows.x)))

    def pool_rows(rows: SortedRows) -> RowRuns:
        return pool_ties(labels, rows.y, rows.weights)

    if problem.has_closed_form:
        return _build_closed_form_fit(problem, pool_rows(problem.rows))
    return _maximize_likelihood(problem, pool_rows, initial, tolerance)


def fit_monotone_levels(
    problem: StepProblem, method: str, initial: LevelFit | None = None
) -> tuple[LevelFit, bool]:
    """Return the isotonic fit, and whether it is increasing."""
    rows = problem.rows
    if problem.has_closed_form:
        levels, is_increasing = fit_isotonic(
            rows.ties, method, rows.scaling.rounding_error, problem.rule.divergence
        )
        return _build_closed_form_fit(problem, levels), is_increasing
    if method == "best":
        up, down = (fit_monotone_levels(problem, name, initial) for name in ("up", "down"))
        return down if has_lower_deviance(down[0].levels.deviance, up[0].levels.deviance) else up
    pool_rows = partial(_pool_monotone, method)
    return _maximize_likelihood(problem, pool_rows, initial, PATH_TOLERANCE), method == "up"


def _pool_monotone(method: str, rows: SortedRows) -> RowRuns:
    return fit_isotonic(rows.ties, method, rows.scaling.rounding_error)[0]


def _build_closed_form_fit(problem: StepProblem, levels: RowRuns) -> LevelFit:
    """`levels.deviance` is the sum of squares, which is the deviance for Gaussian errors only."""
    if (divergence := problem.rule.divergence) != SQUARED:
        count = len(levels.means)
        explained = compute_pooled_deviance(divergence, levels.weights, levels.means, count)
        levels = replace(levels, deviance=max(problem.flat_deviance - explained, 0.0))
    covariate_means = np.empty((len(levels.means), 0))
    return LevelFit(
        levels, problem.rows, np.empty(0), covariate_means, levels.weights, np.empty((0, 0))
    )


@np.errstate(all="ignore")
def _maximize_likelihood(
    problem: StepProblem,
    pool_rows: Callable[[SortedRows], RowRuns],
    initial: LevelFit | None,
    tolerance: float,
) -> LevelFit:
    rows, family = problem.rows, problem.family
    if initial is None:
        coefficients, effects = np.zeros(problem.covariates.shape[1]), np.zeros(len(rows.x))
    else:
        coefficients = initial.coefficients
        effects = rows.expand_to_rows(initial.levels, family.compute_effects(initial.levels.means))
    fit: LevelFit | None = None
    step, effect_step = np.zeros_like(coefficients), np.zeros_like(effects)
    for _ in range(_MAX_ITERATIONS):
        offset = problem.compute_offset(coefficients + step)
        working_rows = problem.absorb_offset(offset, effects + effect_step)
        levels = pool_rows(working_rows)
        new_effects = rows.expand_to_rows(levels, family.compute_effects(levels.means))
        terms = problem.compute_terms(offset + new_effects)
        if fit is not None and step.any() and _has_increased(terms.deviance, fit.levels.deviance):
            step, effect_step = step / 4, effect_step / 4
            continue
        coefficients, effects = coefficients + step, new_effects
        levels = replace(levels, deviance=terms.deviance)
        fit, step, decrement = _compute_newton_step(
            problem, levels, working_rows, coefficients, terms
        )
        scale = 1.0 if family.has_fixed_scale else terms.deviance / problem.nobs
        if not decrement > tolerance * scale + _ROUNDING_VARIANCE * terms.information.sum():
            break
        if not family.distribution.is_gaussian:
            step /= max(1.0, np.abs(problem.covariates @ step).max() / _MAX_PREDICTOR_STEP)
        effect_step = -rows.expand_to_rows(levels, fit.covariate_means @ step)
    assert fit is not None
    return fit


def _has_increased(deviance: float, previous_deviance: float) -> bool:
    return not np.isfinite(deviance) or has_lower_deviance(previous_deviance, deviance)


def _compute_newton_step(
    problem: StepProblem,
    levels: RowRuns,
    working_rows: SortedRows,
    coefficients: FloatArray,
    terms: RowTerms,
) -> tuple[LevelFit, FloatArray, float]:
    """Return the fit, the step of its coefficients with the levels profiled, and the decrement."""
    starts, covariates = levels.starts, problem.covariates
    level_information = np.add.reduceat(terms.information, starts) + np.finfo(float).tiny
    level_scores = np.add.reduceat(terms.scores, starts)
    weighted_sums = np.add.reduceat(covariates * terms.information[:, None], starts)
    means = weighted_sums / level_information[:, None]
    centred = covariates - np.repeat(means, np.diff(starts, append=len(covariates)), axis=0)
    information = centred.T @ (centred * terms.information[:, None])
    ridge = _RIDGE * level_information.sum() + _ROUNDING_VARIANCE
    covariance = np.linalg.inv(information + ridge * np.eye(len(information)))
    gradient = terms.scores @ centred
    step = covariance @ gradient
    # The score of a level on the boundary is that of its clipped effect, and is negligible.
    low, high = problem.family.distribution.bounds
    is_interior = (low < levels.means) & (levels.means < high)
    decrement = gradient @ step + np.sum(level_scores**2 / level_information, where=is_interior)
    fit = LevelFit(levels, working_rows, coefficients, means, level_information, covariance)
    return fit, step, float(decrement)
