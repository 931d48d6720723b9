"""Bootstrap of reduced monotonic regression, with the steps reselected in each resample."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.inference.trend.calibration import is_count_table
from steadfit.models.redmon.estimation import StepEstimate
from steadfit.rendering.progress import track_progress
from steadfit.rendering.text import Summary
from steadfit.results import Viewable
from steadfit.solvers.step_function import SortedRows, evaluate_step_function
from steadfit.solvers.step_levels import fit_fixed_levels
from steadfit.solvers.step_problem import StepProblem
from steadfit.solvers.step_selection import eliminate_steps
from steadfit.validation import validate_integer, validate_probability

MAX_RESAMPLE_COUNT = 100_000
_MAX_BAND_POINT_COUNT = 400


@dataclass(frozen=True, eq=False, repr=False)
class StepBootstrap(Viewable):
    """The result of `StepFit.bootstrap`. Each proportion is relative to all resamples.

    Attributes
    ----------
    resamples : int
        The number of resamples.
    alpha : float
        One minus the coverage of the percentile limits.
    """

    view_path = "fits.redmon:StepBootstrapView"

    resamples: int
    alpha: float
    _levels: pd.Series
    _directions: pd.Series
    _cuts: pd.DataFrame
    _all_cuts: pd.Series
    _band: pd.DataFrame

    @property
    def levels(self) -> pd.Series:
        """The proportion of resamples with each number of levels."""
        return self._levels.copy()

    @property
    def directions(self) -> pd.Series:
        """The proportion of resamples with each direction: `up`, `down` or `flat`."""
        return self._directions.copy()

    @property
    def cuts(self) -> pd.DataFrame:
        """For each fitted cut, the proportion of resamples with the `same` cut and one `nearby`.

        `nearby` covers the range from the median row of the level below to that of the level above.
        `lower` and `upper` bound the central 1 - `alpha` of the nearest cuts in that range.
        """
        return self._cuts.copy()

    @property
    def all_cuts(self) -> pd.Series:
        """The proportion of resamples with a cut in each gap between x values, where nonzero."""
        return self._all_cuts.copy()

    @property
    def band(self) -> pd.DataFrame:
        """The `fit` and its pointwise `lower` and `upper` percentiles, at values of x."""
        return self._band.copy()

    def summary(self) -> Summary:
        """Summarise the bootstrap proportions.

        Returns
        -------
        Summary
            Text that a notebook displays as tables.
        """
        return self.view.create_summary()

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


class _CutCounter:
    """Counts the resampled cuts in each gap between adjacent distinct values of x."""

    def __init__(self, rows: SortedRows, starts: IntArray) -> None:
        self.x, self.candidate_cuts = rows.x[rows.ties.starts], rows.compute_cuts(rows.ties.starts)
        self.fitted_gaps = self._find_gap_indices(rows.compute_cuts(starts))
        counts = np.add.reduceat(rows.freq, starts)
        median_indices = np.searchsorted(
            np.cumsum(rows.count_observations(rows.ties)), np.cumsum(counts) - counts / 2
        )
        # Gap indices in [window_edges[j], window_edges[j + 1]) are nearby for fitted cut j.
        self.window_edges = median_indices
        self.cut_counts, self.nearest_counts = np.zeros((2, len(self.candidate_cuts)), np.int64)

    def _find_gap_indices(self, cuts: FloatArray) -> IntArray:
        return np.searchsorted(self.x, cuts) - 1

    def add_cuts(self, cuts: FloatArray) -> None:
        gap_indices = self._find_gap_indices(cuts)
        self.cut_counts[gap_indices] += 1
        window = np.searchsorted(self.window_edges, gap_indices, side="right") - 1
        is_in_window = (window >= 0) & (window < len(self.fitted_gaps))
        gap_indices, window = gap_indices[is_in_window], window[is_in_window]
        distance_order = np.lexsort((np.abs(gap_indices - self.fitted_gaps[window]), window))
        first_indices = np.unique(window[distance_order], return_index=True)[1]
        self.nearest_counts[gap_indices[distance_order[first_indices]]] += 1

    def build_table(self, resamples: int, alpha: float) -> pd.DataFrame:
        cumulative_counts = np.append(0, np.cumsum(self.nearest_counts))
        preceding_counts, window_counts = (
            cumulative_counts[self.window_edges[:-1]],
            np.diff(cumulative_counts[self.window_edges]),
        )
        columns = {
            "same": self.cut_counts[self.fitted_gaps] / resamples,
            "nearby": window_counts / resamples,
        }
        for name, quantile in (("lower", alpha / 2), ("upper", 1 - alpha / 2)):
            gap_indices = (
                np.searchsorted(cumulative_counts, preceding_counts + quantile * window_counts) - 1
            )
            columns[name] = np.where(window_counts > 0, self.candidate_cuts[gap_indices], np.nan)
        return pd.DataFrame(
            columns, index=pd.Index(self.candidate_cuts[self.fitted_gaps], name="cut")
        )

    def compute_proportions(self, resamples: int) -> pd.Series:
        has_cut = self.cut_counts > 0
        cut_index = pd.Index(self.candidate_cuts[has_cut], name="cut")
        return pd.Series(self.cut_counts[has_cut] / resamples, index=cut_index, name="share")


def bootstrap_steps(
    estimate: StepEstimate, resamples: int, alpha: float, seed: int
) -> StepBootstrap:
    """Resample the observations that have an x, and run backward elimination on each resample."""
    resamples = validate_integer("resamples", resamples, 1, MAX_RESAMPLE_COUNT)
    alpha = validate_probability("alpha", alpha)
    rng = np.random.default_rng(validate_integer("seed", seed))
    rows, fitted_starts = estimate.problem.ordered.rows, estimate.level_starts
    counter, grid = _CutCounter(rows, fitted_starts), _select_band_points(rows, fitted_starts)
    resample = _create_resampler(estimate)
    curves, level_counts, directions = np.empty((resamples, len(grid))), [], []
    with track_progress("Resampling", resamples) as advance:
        for curve in curves:
            problem = resample(rng)
            selection = eliminate_steps(problem, estimate.options.method)
            starts = selection.path.find_level_starts(estimate.log_sls)
            cuts = problem.rows.compute_cuts(starts)
            means = fit_fixed_levels(problem, starts, selection.flat).levels.means
            curve[:] = evaluate_step_function(cuts, means, grid)
            counter.add_cuts(cuts)
            level_counts.append(len(starts))
            directions.append(
                "flat" if not len(cuts) else "up" if selection.path.is_increasing else "down"
            )
            advance(1)
    lower, upper = np.quantile(curves, [alpha / 2, 1 - alpha / 2], axis=0)
    fit = evaluate_step_function(estimate.cuts, estimate.reduced.levels.means, grid)
    band = rows.scaling.inverse_transform(np.column_stack([fit, lower, upper]))
    return StepBootstrap(
        resamples,
        alpha,
        _compute_proportions(level_counts, "levels").sort_index(),
        _compute_proportions(directions, "direction").reindex(
            ["up", "down", "flat"], fill_value=0.0
        ),
        counter.build_table(resamples, alpha),
        counter.compute_proportions(resamples),
        pd.DataFrame(band, index=pd.Index(grid, name="x"), columns=["fit", "lower", "upper"]),
    )


def _compute_proportions(values: list[int] | list[str], name: str) -> pd.Series:
    return pd.Series(values, name=name).value_counts(normalize=True).rename("share")


def _create_resampler(estimate: StepEstimate) -> Callable[[np.random.Generator], StepProblem]:
    problem = _collapse_duplicate_rows(estimate.problem.ordered)
    if not is_count_table(problem):
        return partial(_resample_rows, problem)
    isotonic = estimate.selection.isotonic
    df = problem.nobs - len(isotonic.levels.means) - len(isotonic.coefficients)
    return partial(_resample_counts, problem, max(isotonic.levels.deviance / max(df, 1), 1.0))


def _resample_rows(problem: StepProblem, rng: np.random.Generator) -> StepProblem:
    counts = rng.multinomial(problem.nobs, problem.rows.freq / problem.nobs)
    return problem.select_rows(np.flatnonzero(counts), counts[counts > 0].astype(float))


def _resample_counts(
    problem: StepProblem, dispersion: float, rng: np.random.Generator
) -> StepProblem:
    """Resample the events within each row of a table, whose rows are too few to resample."""
    rows = problem.rows
    sizes = rows.weights / dispersion
    if problem.family.distribution.is_proportion:
        trials = np.maximum(np.rint(sizes), 1).astype(np.int64)
        y = rng.binomial(trials, rows.y) / trials
    else:
        y = rng.poisson(sizes * rows.y) / sizes
    return replace(problem, rows=replace(rows, y=y))


def _collapse_duplicate_rows(problem: StepProblem) -> StepProblem:
    """Collapse and sort duplicate rows, so that draws are invariant to `freq` and row order."""
    keys = problem.build_sort_keys()
    order = np.lexsort(keys)
    is_new = (keys[:, order[1:]] != keys[:, order[:-1]]).any(axis=0)
    first_indices = np.flatnonzero(np.append(True, is_new))
    counts = np.add.reduceat(problem.rows.freq[order], first_indices)
    return problem.select_rows(order[first_indices], counts)


def _select_band_points(rows: SortedRows, starts: IntArray) -> FloatArray:
    """Return the distinct x values, or an evenly spaced subset plus those adjacent to the cuts."""
    x, edges = rows.x[rows.ties.starts], starts[1:]
    evenly_spaced = (
        np.linspace(0, len(x) - 1, min(len(x), _MAX_BAND_POINT_COUNT)).round().astype(np.int64)
    )
    edges = edges[:: len(edges) // _MAX_BAND_POINT_COUNT + 1]
    return np.unique(np.concatenate([x[evenly_spaced], rows.x[edges - 1], rows.x[edges]]))
