"""The tables of a step function: its levels, its elimination path and its survival curves."""

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.inference.wald import compute_critical_value
from steadfit.models.redmon.estimation import StepEstimate
from steadfit.solvers.kaplan_meier import SurvivalCurve, estimate_survival
from steadfit.solvers.step_levels import LevelFit
from steadfit.solvers.step_problem import StepProblem

# Added to both counts of a level that lacks events or non-events, so that its weight of evidence
# is finite: the Haldane-Anscombe correction.
_EMPTY_CELL_CORRECTION = 0.5


def build_level_table(
    estimate: StepEstimate, problem: StepProblem, fit: LevelFit, reference: int
) -> pd.DataFrame:
    """Describe the levels of `fit`, a fit of `problem`. `reference` is a level index."""
    data, rows, family, starts = estimate.data, problem.rows, problem.family, fit.levels.starts
    sizes, weights = np.add.reduceat(problem.sizes, starts), np.add.reduceat(rows.weights, starts)
    totals = np.add.reduceat(rows.weights * rows.y, starts)
    means = fit.levels.means if problem.has_closed_form else totals / weights
    columns = {
        "n": _convert_to_counts(sizes),
        "x_min": data.axis.decode_values(rows.x[starts]),
        "x_max": data.axis.decode_values(rows.x[np.append(starts[1:], len(rows.x)) - 1]),
    }
    if not family.has_fixed_scale:
        squares = rows.weights * (rows.y - rows.expand_to_rows(fit.levels, means)) ** 2
        variances = np.add.reduceat(squares, starts) / np.where(sizes > 1, sizes - 1, np.nan)
        columns["mean"] = rows.scaling.inverse_transform(means)
        columns["sd"] = np.ldexp(np.sqrt(variances), rows.scaling.exponent)
    elif family.distribution.is_proportion:
        columns |= {"events": _convert_to_counts(totals), "mean": means}
    else:
        if problem.time is not None:
            weights = np.add.reduceat(rows.weights * problem.time, starts)
        with np.errstate(divide="ignore", invalid="ignore"):
            rates = totals / weights
        columns |= {"events": _convert_to_counts(totals), "exposure": weights, "mean": rates}
    if data.sample.is_weighted and "exposure" not in columns:
        columns["weight"] = weights
    if not family.distribution.is_gaussian or fit.coefficients.size:
        level_means = estimate.compute_level_means(fit)
        columns[family.contrast_name] = family.compute_contrasts(level_means, reference)
    if family.distribution.is_proportion:
        columns["woe"], columns["iv"] = _compute_weights_of_evidence(totals, weights - totals)
    if family.is_survival:
        curves = _estimate_level_curves(problem, starts)
        columns["median"] = np.array([curve.compute_median() for curve in curves])
    return pd.DataFrame(columns, index=pd.RangeIndex(1, len(starts) + 1, name="level"))


def _convert_to_counts(values: FloatArray) -> FloatArray | IntArray:
    """Return `values` as integers if they differ from integers only by rounding error."""
    counts = np.rint(values)
    is_whole = (np.abs(values - counts) <= 1e-9 * counts).all() and counts.max() < 2**63
    return counts.astype(np.int64) if is_whole else values


@np.errstate(divide="ignore", invalid="ignore")
def _compute_weights_of_evidence(
    events: FloatArray, nonevents: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return log(share of non-events / share of events), and each level's information value."""
    if not events.any() or not nonevents.any():
        return np.zeros(len(events)), np.zeros(len(events))
    corrections = _EMPTY_CELL_CORRECTION * ((events <= 0) | (nonevents <= 0))
    event_shares = (events + corrections) / events.sum()
    nonevent_shares = (nonevents + corrections) / nonevents.sum()
    evidence = np.log(nonevent_shares / event_shares)
    return evidence, (nonevent_shares - event_shares) * evidence


def build_path_table(estimate: StepEstimate) -> pd.DataFrame:
    path, problem = estimate.selection.path, estimate.problem
    merges, exponent = path.merges, 2 * problem.rows.scaling.exponent
    level_counts = np.arange(len(merges.costs) + 1, 1, -1)
    is_gaussian = problem.family.distribution.is_gaussian
    cost_name, deviance_name = ("sum_sq", "sse") if is_gaussian else ("lr", "deviance")
    is_tested = (path.df_resid > 0) | problem.rule.has_fixed_scale
    columns = {
        "cut": problem.rows.compute_cuts(path.levels.starts)[merges.removed_boundaries - 1],
        cost_name: np.ldexp(merges.costs, exponent),
        deviance_name: np.ldexp(merges.deviances + merges.costs, exponent),
    }
    if not problem.rule.has_fixed_scale:
        columns["F"] = np.where(is_tested, path.statistics, np.nan)
        columns["df_resid"] = path.df_resid.astype(np.int64)
    columns["p"] = np.where(is_tested, np.exp(path.log_p), np.nan)
    columns["merged"] = level_counts > len(estimate.level_starts)
    if merges.is_forced.any():
        columns["forced"] = merges.is_forced
    return pd.DataFrame(columns, index=pd.Index(level_counts, name="levels"))


def _estimate_level_curves(problem: StepProblem, starts: IntArray) -> list[SurvivalCurve]:
    # The times of the Cox solver, in which near ties are exact.
    time = problem.survival_data.restore_input_order(problem.survival_data.time)
    parts = (np.split(array, starts[1:]) for array in (time, problem.rows.y, problem.rows.weights))
    return [estimate_survival(*level) for level in zip(*parts, strict=True)]


def build_survival_table(
    estimate: StepEstimate, times: FloatArray | None, alpha: float
) -> pd.DataFrame:
    """Tabulate each level's curve at `times`, or at its event times and its last time."""
    curves = _estimate_level_curves(estimate.problem, estimate.reduced.levels.starts)
    critical_value, tables = float(compute_critical_value(np.inf, alpha)), {}
    for level, curve in enumerate(curves, 1):
        is_shown = (curve.events > 0) | (curve.time == curve.time[-1])
        level_times = curve.time[is_shown] if times is None else times
        indices = np.searchsorted(curve.time, level_times, side="right")
        # After the last follow-up, only a curve that has reached 0 is known.
        is_known = (level_times <= curve.time[-1]) | (curve.survival[-1] == 0)
        columns = {
            "at_risk": np.append(curve.at_risk, 0.0)[np.searchsorted(curve.time, level_times)],
            "events": np.diff(np.append(0.0, np.cumsum(curve.events))[indices], prepend=0.0),
        }
        estimates = curve.survival, *curve.compute_limits(critical_value)
        for name, values in zip(("survival", "lower", "upper"), estimates, strict=True):
            columns[name] = np.where(is_known, np.append(1.0, values)[indices], np.nan)
        tables[level] = pd.DataFrame(columns, index=pd.Index(level_times, name="time"))
    return pd.concat(tables, names=["level"])
