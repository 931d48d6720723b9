"""The selection and estimation of the steps, from `StepData` to `StepEstimate`."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.description import build_aliasing_notes
from steadfit.errors import SteadfitError
from steadfit.inference.trend.calibration import select_null
from steadfit.inference.trend.null_distribution import TrendNullDistribution
from steadfit.models.redmon.data import StepData
from steadfit.models.redmon.options import RedmonOptions
from steadfit.notes import Note
from steadfit.solvers.isotonic import OPPOSITE_DIRECTION, ResponseScaling
from steadfit.solvers.step_function import SortedRows, count_distinct_values
from steadfit.solvers.step_levels import FINAL_TOLERANCE, LevelFit, fit_fixed_levels
from steadfit.solvers.step_problem import StepProblem
from steadfit.solvers.step_selection import StepSelection, eliminate_steps

_IDENTITY_SCALING = ResponseScaling(0, 0.0, 0.0)
# A combination of covariates with less than this share of the information is not determined.
_MIN_INFORMATION_SHARE = 1e-9


class CovariateTransform(NamedTuple):
    """The solver's covariates are `(columns - centre) @ matrix`."""

    centre: FloatArray
    matrix: FloatArray


@dataclass(frozen=True, eq=False)
class StepEstimate:
    """All that the solver found. Its rows are sorted by x."""

    data: StepData
    options: RedmonOptions
    problem: StepProblem
    sort_order: IntArray  # The sample index of each sorted row.
    transform: CovariateTransform
    selection: StepSelection
    reduced: LevelFit  # It includes the level of missing values.
    log_sls: float

    @cached_property
    def level_starts(self) -> IntArray:
        """The first row of each level, without that of missing values."""
        return self.selection.path.find_level_starts(self.log_sls)

    @property
    def cuts(self) -> FloatArray:
        return self.problem.rows.compute_cuts(self.level_starts)

    def compute_coefficients(self, fit: LevelFit) -> FloatArray:
        """Return the coefficients of the columns of `adjust`, in the units of the data."""
        exponent = self.problem.rows.scaling.exponent
        return np.ldexp(self.transform.matrix @ fit.coefficients, exponent)

    def compute_level_means(self, fit: LevelFit) -> FloatArray:
        """Return the mean of each level at the mean covariates and an offset of 0."""
        return self.problem.rows.scaling.inverse_transform(fit.levels.means)

    @np.errstate(divide="ignore")
    def compute_row_means(self, fit: LevelFit) -> FloatArray:
        """Return the mean of each row under `fit`, which has all rows, in sample order."""
        data, rows, means = self.data, self.problem.rows, np.empty(len(self.sort_order))
        means[self.sort_order] = rows.expand_to_rows(fit.levels, self.compute_level_means(fit))
        if data.offset is None and not fit.coefficients.size:
            return means
        eta = data.family.link.compute_predictor(means)
        linear = np.ldexp(self.problem.covariates @ fit.coefficients, rows.scaling.exponent)
        eta[self.sort_order] += linear
        return data.family.link.compute_mean(eta if data.offset is None else eta + data.offset)


def estimate_steps(
    data: StepData, options: RedmonOptions
) -> tuple[StepEstimate, TrendNullDistribution]:
    """Run backward elimination, and stop it at the calibrated significance level."""
    order = np.argsort(data.x)
    covariates, transform = _orthogonalize_covariates(data)
    problem = _build_problem(data, options, order, covariates)
    selection = eliminate_steps(problem.ordered, options.method)
    null = options.simulate_null(problem.ordered, selection)
    log_sls = options.compute_log_sls(null)
    starts = problem.append_missing_level(selection.path.find_level_starts(log_sls))
    reduced = fit_fixed_levels(problem, starts, tolerance=FINAL_TOLERANCE)
    return StepEstimate(data, options, problem, order, transform, selection, reduced, log_sls), null


def _orthogonalize_covariates(data: StepData) -> tuple[FloatArray, CovariateTransform]:
    sample = data.sample
    if data.design is None or data.design.rank == 1:
        return np.empty((sample.size, 0)), CovariateTransform(np.empty(0), np.empty((0, 0)))
    if data.design.rank >= sample.nobs - 1:
        raise SteadfitError(
            f"adjust has {data.design.rank - 1:,} coefficients, too many for {sample.nobs:,} "
            "observations. Use fewer terms."
        )
    # The intercept is the first column, so the other columns of Q are centred.
    columns, weights = data.design.x[:, 1:], sample.total_weights
    matrix = data.design.r_factor.invert()[1:, 1:] * np.sqrt(weights.sum())
    centre = np.average(columns, axis=0, weights=weights)
    return (columns - centre) @ matrix, CovariateTransform(centre, matrix)


def _build_problem(
    data: StepData, options: RedmonOptions, order: IntArray, covariates: FloatArray
) -> StepProblem:
    sample, family, offset = data.sample, data.family, data.offset
    y, precisions, scaling = data.response.values, data.response.weights, _IDENTITY_SCALING
    if offset is not None and family.has_closed_form:
        (y, precisions), offset = family.absorb_offset(y, precisions, offset, 0.0), None
    if family.distribution.is_gaussian:
        # Rows that count once need only be sorted, which takes half the time.
        is_unit = sample.nobs == sample.size
        sorted_y = (np.sort(y), sample.freq) if is_unit else count_distinct_values(y, sample.freq)
        scaling = ResponseScaling.from_values(*sorted_y)
        y = scaling.transform(y)
    # Gathering a million ones would cost as much as the fit.
    freq = sample.freq if sample.nobs == sample.size else sample.freq[order]
    weights = freq if (precisions == 1).all() else precisions[order] * freq
    rows = SortedRows(data.x[order], y[order], weights, freq, scaling)
    total_size = sample.nobs if data.trials is None else sample.freq @ data.trials
    optional = (None if item is None else item[order] for item in (offset, data.trials, data.time))
    rule = options.build_rule(family, float(total_size))
    sorted_covariates = covariates[order] if covariates.size else covariates
    return StepProblem(rows, family, rule, sorted_covariates, *optional)


def build_notes(estimate: StepEstimate, null: TrendNullDistribution) -> list[Note]:
    data, problem = estimate.data, estimate.problem.ordered
    notes = [] if data.design is None else list(build_aliasing_notes(data.design))
    if data.time is None and data.offset is None and np.ptp(data.response.values) == 0:
        text = f"The response {data.formula.response.text} is constant, so the fit is flat."
        return [*notes, Note("constant_response", text)]
    if 2 * problem.rule.min_size > problem.sizes.sum():
        text = (
            f"min_size={estimate.options.min_size:g} exceeds half of the observations, so the fit "
            "is flat regardless of the trend."
        )
        return [*notes, Note("min_size_too_large", text, is_blind_safe=True)]
    notes += _build_direction_notes(estimate) + _build_coefficient_notes(estimate.reduced)
    if len(estimate.level_starts) == 1:
        notes += _build_unreachable_alpha_notes(problem, null, estimate.options)
    return notes


def _build_direction_notes(estimate: StepEstimate) -> list[Note]:
    method, problem = estimate.options.method, estimate.problem.ordered
    if method == "best":
        return []
    opposite = eliminate_steps(problem, OPPOSITE_DIRECTION[method]).path
    deviances = [
        path.levels.deviance + path.merges.costs[: path.count_merges(estimate.log_sls)].sum()
        for path in (opposite, estimate.selection.path)
    ]
    if not opposite.min_log_p <= estimate.log_sls or deviances[0] >= deviances[1]:
        return []
    text = (
        f'The data have the opposite trend: method="{method}" was specified, but direction '
        f'"{OPPOSITE_DIRECTION[method]}" fits better. Check the direction, or use method="best".'
    )
    return [Note("opposite_direction", text)]


def _build_coefficient_notes(fit: LevelFit) -> list[Note]:
    if np.trace(fit.covariance) * fit.level_information.sum() * _MIN_INFORMATION_SHARE < 1:
        return []
    text = (
        "Some coefficient of adjust is infinite or undetermined: a class has no events or only "
        "events, or the levels determine a covariate. Merge such classes, or remove the term."
    )
    return [Note("separation", text)]


def _build_unreachable_alpha_notes(
    problem: StepProblem, null: TrendNullDistribution, options: RedmonOptions
) -> list[Note]:
    if options.alpha is None or null.is_attainable(options.alpha):
        return []
    suggestion = "Use more rows."
    is_permuted = select_null(problem, options.null) == "permutation"
    if is_permuted and problem.nobs > 2 and not problem.family.has_fixed_scale:
        suggestion = 'Use more rows, or null="normal" if the errors are Gaussian.'
    text = (
        f"No ordering of these responses can be significant at alpha = {options.alpha:g}, so the "
        f"fit is flat regardless of the trend. {suggestion}"
    )
    return [Note("unreachable_alpha", text)]
