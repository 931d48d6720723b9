"""The selection of the steps, rows and coefficients of a plot, and the panels drawn from them."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.errors import SteadfitError, format_list
from steadfit.models.base import Fit
from steadfit.rendering import search_plots
from steadfit.rendering.search_plots import ENVELOPE_LEVELS, StepRange
from steadfit.search.adapters.base import FitT
from steadfit.search.detection.tails import get_tail_size
from steadfit.search.result import Search
from steadfit.validation import validate_integer
from steadfit.views.search.statistics import StatisticCatalog

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_LINE_COUNT = 400
MAX_FLAGGED_LINE_COUNT = 120
_ENVELOPE_POINTS_PER_END = 150
# Budgets of rows times steps. A trajectory costs a pass over the data per step, a test a refit.
_TRAJECTORY_ROW_BUDGET = 4_000_000
_REFIT_ROW_BUDGET = 400_000
_TRAJECTORY_STEP_LIMITS = (24, 80)
_REFIT_STEP_LIMITS = (10, 48)


class SearchPanels:
    """Draws one search over a range of steps. `steps` is the first and last m, each optional."""

    def __init__(self, search: Search[Fit], steps: Any = None) -> None:
        self.search, self.timeline = search, create_timeline(search, steps)

    def _select_sizes(self, row_budget: int, limits: tuple[int, int]) -> IntArray:
        """Return the subset sizes that `row_budget` allows, denser where the outliers enter."""
        search, timeline = self.search, self.timeline
        # The row count of an equally expensive model with five coefficients.
        cost = int(search.fit.nobs * max(len(search.adapter.coefficient_names) / 5, 1))
        count = int(np.clip(row_budget // cost, *limits))
        first, last, sizes = timeline.first, timeline.last, search.sizes
        sizes = sizes[(sizes >= first) & (sizes <= last)]
        if len(sizes) <= count:
            return np.asarray(sizes)
        entry = min(timeline.clean_size or last, last)
        knot = timeline.stretched_from or max(min(2 * entry - last, last - count // 3), first)
        segments = [(first, knot, count // 2), (knot, entry, count // 6), (entry, last, count // 3)]
        targets = np.concatenate([np.linspace(low, high, max(n, 2)) for low, high, n in segments])
        indices = np.searchsorted(sizes, np.r_[targets, last - 1]).clip(0, len(sizes) - 1)
        return np.asarray(sizes[np.unique(indices)])

    @property
    def refit_sizes(self) -> IntArray:
        """The subset sizes at which to compute a statistic that needs a refit."""
        return self._select_sizes(_REFIT_ROW_BUDGET, _REFIT_STEP_LIMITS)

    @cached_property
    def coefficients_by_shift(self) -> list[str]:
        """The coefficients by decreasing absolute shift, with the intercept last."""
        names = self.search.params.columns
        shifts = self.search.impact["shift"].reindex(names).abs().fillna(-1.0)
        shifts = shifts.mask(names == "Intercept", -2.0)
        return list(shifts.sort_values(ascending=False, kind="stable").index)

    def draw_outlier_test(self, ax: "Axes") -> None:
        search = self.search
        statistic = self.timeline.select_steps(search.steps["min_deletion_residual"])
        sizes = statistic.index.to_numpy()
        sizes = sizes[(sizes > search.adapter.rank) & (sizes < search.size)]
        # Envelopes curve sharply only at their ends, so the points are concentrated there.
        point_count = _ENVELOPE_POINTS_PER_END if len(sizes) else 0
        offsets = np.geomspace(1, max(len(sizes), 1), point_count).astype(int)
        knot = np.flatnonzero(sizes == self.timeline.stretched_from)
        sizes = sizes[np.unique(np.r_[offsets - 1, len(sizes) - offsets, knot])]
        envelopes = {level: search.envelope(level, steps=sizes) for level in ENVELOPE_LEVELS}
        gaussian_envelope = None
        if not has_normal_envelopes(search):
            # The adaptive rule tests only the tails of the distribution.
            gaussian_envelope = envelopes[0.99]
            clean_count = int(np.count_nonzero(~search.unit_flags))
            tail_size = min(2 * get_tail_size(clean_count // 2), clean_count // 4)
            sizes = sizes[sizes >= clean_count - tail_size]
            compute = search.diagnostics.compute_envelopes
            envelopes = {
                level: pd.Series(compute(level, sizes), sizes) for level in ENVELOPE_LEVELS
            }
        name = "deletion residual" if search.adapter.scale_is_estimated else "normal score"
        search_plots.draw_outlier_test(
            ax,
            self.timeline,
            statistic,
            envelopes,
            search.entering,
            search.labels.to_flat_index()[search.flagged],
            f"Minimum {name}",
            gaussian_envelope,
        )

    def draw_residuals(self, ax: "Axes", rows: Any = None) -> None:
        search = self.search
        self._draw_trajectories(ax, search.residuals, search.clean_size, "Scaled residual", rows)

    def draw_leverage(self, ax: "Axes", rows: Any = None) -> None:
        self._draw_trajectories(ax, self.search.leverage, self.search.size, "Leverage", rows)

    def draw_cuts(self, ax: "Axes") -> None:
        search_plots.draw_cuts(ax, self.timeline, self.search.cuts(steps=self.refit_sizes))

    def draw_statistic(self, catalog: StatisticCatalog, column: str, ax: "Axes") -> None:
        """Draw one column of `Search.steps`."""
        table = self.search.steps[[column]]
        if column in catalog.p_value_columns:
            search_plots.draw_p_values(
                ax, self.timeline, table.rename(columns=catalog.p_value_columns)
            )
        else:
            search_plots.draw_monitoring_lines(
                ax, self.timeline, table, catalog.labels.get(column, column)
            )

    def _draw_trajectories(
        self,
        ax: "Axes",
        compute: Callable[..., pd.DataFrame],
        reference_size: int,
        axis_label: str,
        rows: Any,
    ) -> None:
        """Draw a line for each of `rows`, or for a sample by the values at `reference_size`."""
        search, note = self.search, ""
        if rows is not None:
            indices = self._find_label_indices(rows)
        elif len(search.labels) <= MAX_LINE_COUNT:
            indices = np.arange(len(search.labels))
        else:
            values = compute(steps=[reference_size]).to_numpy(float)[0]
            flagged = _thin_indices(np.flatnonzero(search.flagged), values, MAX_FLAGGED_LINE_COUNT)
            count = MAX_LINE_COUNT - len(flagged)
            unflagged = _thin_indices(np.flatnonzero(~search.flagged), values, count)
            indices = np.sort(np.r_[flagged, unflagged])
            note = f"{len(indices):,} of {len(search.labels):,} {search.unit}s"
        sizes = self._select_sizes(_TRAJECTORY_ROW_BUDGET, _TRAJECTORY_STEP_LIMITS)
        table, is_flagged = compute(steps=sizes, positions=indices), search.flagged[indices]
        search_plots.draw_trajectories(ax, self.timeline, table, is_flagged, axis_label, note)

    def _find_label_indices(self, rows: Any) -> IntArray:
        labels, requested = self.search.labels, _convert_to_list(rows)
        indices = labels.get_indexer_for(requested)
        if not requested or (indices < 0).any():
            unknown = format_list(repr(row) for row in requested if row not in labels)
            raise SteadfitError(
                f"rows must hold labels of the search's {self.search.unit}s"
                + (f", which do not include {unknown}." if unknown else ", and is empty.")
            )
        return np.unique(indices)


def create_timeline(search: Search[FitT], steps: Any) -> StepRange:
    """Return the step axis of a plot of `search`, for the plot option `steps`."""
    sizes, clean_size = search.sizes, None
    first, last = _validate_step_range(steps, sizes)
    if search.unit_flags.any():
        # Under a variance trend the flagged units need not be the last to enter.
        entry = search.path.moves[search.path.find_last_entries()[search.unit_flags], 0].min()
        clean_size = min(search.clean_size, int(sizes.max(where=sizes < entry, initial=first)))
    # The monitored steps set the vertical scale, unless the requested range ends before them.
    monitored_size = max(search.first_monitored_size, int(sizes[0]))
    return StepRange(first, last, monitored_size if monitored_size < last else first, clean_size)


def has_normal_envelopes(search: Search[Fit]) -> bool:
    """Whether the envelopes for Gaussian errors are consistent with the verdict."""
    if search.rule == "normal":
        return True
    return search.error_model.is_gaussian and search.signal_count <= 1.2 * search.unit_flags.sum()


def select_columns(
    table: pd.DataFrame, option: str, names: Any, default: Iterable[str]
) -> pd.DataFrame:
    """Return the columns `names`, which the user passed as `option`, or else those in `default`."""
    if names is None:
        return table.loc[:, table.columns.isin(list(default))]
    requested = _convert_to_list(names)
    unknown = [name for name in requested if name not in table.columns] if requested else [names]
    if unknown:
        raise SteadfitError(
            f"{option} must be among {format_list(map(repr, table.columns), 20)}, not "
            f"{unknown[0]!r}."
        )
    return table[list(dict.fromkeys(requested))]


def _convert_to_list(values: Any) -> list[Any]:
    return list(values) if pd.api.types.is_list_like(values) else [values]


def _thin_indices(indices: IntArray, values: FloatArray, max_count: int) -> IntArray:
    """Return at most `max_count` of `indices`: the extremes of `values`, and an even sample."""
    if len(indices) <= max_count:
        return indices
    keys = np.nan_to_num(values[indices], posinf=0, neginf=0)
    order, extreme_count = np.argsort(keys, kind="stable"), max_count // 20
    by_rank = np.linspace(0, len(indices) - 1, max_count // 2 - extreme_count).astype(int)
    # Spacing by rank alone would skip the sparse tails, and show gaps that the data do not have.
    by_value = np.searchsorted(keys[order], np.linspace(keys.min(), keys.max(), len(by_rank)))
    ranks = np.r_[:extreme_count, by_rank, by_value, len(indices) - extreme_count : len(indices)]
    return np.asarray(indices[order[np.unique(ranks)]])


def _validate_step_range(steps: Any, sizes: IntArray) -> tuple[int, int]:
    low, high = int(sizes[0]), int(sizes[-1])
    if steps is None:
        steps = None, None
    elif isinstance(steps, range) and len(steps):
        steps = min(steps), max(steps)
    if not isinstance(steps, tuple | list) or len(steps) != 2:
        raise SteadfitError(f"steps must be a first and a last m, such as ({low}, {high}).")
    first = low if steps[0] is None else max(validate_integer("The first step", steps[0]), low)
    last = high if steps[1] is None else min(validate_integer("The last step", steps[1]), high)
    if np.count_nonzero((sizes >= first) & (sizes <= last)) < min(2, len(sizes)):
        raise SteadfitError(
            f"steps must span at least two steps of the search, which runs from {low} to {high}."
        )
    return first, last
