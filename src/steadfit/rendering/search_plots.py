"""Panels of a forward search, drawn from tables indexed by the subset size m."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from steadfit.arrays import BoolArray, FloatArray
from steadfit.rendering import marks
from steadfit.rendering.diagnostic_plots import compute_normal_quantiles
from steadfit.rendering.figures import (
    BAND_COLOR,
    BLUE,
    FLAGGED_COLOR,
    GREY,
    OUTER_BAND_COLOR,
    TEXT_COLOR,
    get_series_style,
)
from steadfit.rendering.formatting import format_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ENVELOPE_LEVELS = (0.01, 0.5, 0.99, 0.9999)
MIN_PLOTTED_P_VALUE = 1e-8
_MAX_VECTOR_LINES = 80
_LOG_SCALE_RATIO = 3  # Use a log scale if the statistic exceeds its envelopes by this factor.
_MIN_STRETCHED_STEPS = 20
_MIN_UNSTRETCHED_FRACTION = 0.05  # Stretch the final steps if they span less of the axis.
_STRETCHED_AXIS_FRACTION = 0.3
_LIGHT_GREY = "#c3c8ce"


@dataclass(frozen=True)
class StepRange:
    """The range of subset sizes to plot, with two reference steps.

    Only steps from `stable_from` on set the y limits, because earlier ones are unstable.
    `clean_size` is the last step before the flagged rows enter, or None if there are none.
    """

    first: int
    last: int
    stable_from: int
    clean_size: int | None

    def select_steps(self, table: Any) -> Any:
        """Return the rows of `table`, indexed by m, that are in the plotted range."""
        return table.loc[self.first : self.last]

    @property
    def stretched_from(self) -> int | None:
        """The subset size from which the x axis is stretched, or None for a linear axis."""
        clean = self.last if self.clean_size is None else min(self.clean_size, self.last)
        width = max(2 * (self.last - clean), _MIN_STRETCHED_STEPS)
        return (
            self.last - width
            if width < _MIN_UNSTRETCHED_FRACTION * (self.last - self.first)
            else None
        )

    def downsample(self, values: pd.Series, max_points: int = marks.MAX_LINE_POINTS) -> pd.Series:
        """Downsample `values` to about `max_points`, separately on each part of the axis."""
        split = values.index.searchsorted(self.stretched_from or self.last + 1)
        head, tail = values.iloc[:split], values.iloc[split:]
        indices = np.r_[
            marks.downsample_line(head, max_points * 3 // 4),
            split + marks.downsample_line(tail, max_points // 4),
        ]
        return values.iloc[indices]


def _configure_axes(
    ax: "Axes", step_range: StepRange, values: pd.DataFrame, *, include: Any = ()
) -> None:
    """Set the limits from the stable steps and `include`, and mark where flagged rows enter."""
    stable_values = values.loc[step_range.stable_from :].to_numpy(float)
    limit_values = stable_values if np.isfinite(stable_values).any() else values.to_numpy(float)
    limit_values = np.r_[limit_values[np.isfinite(limit_values)], include]
    if len(limit_values):
        forward, inverse = ax.yaxis.get_transform(), ax.yaxis.get_transform().inverted()
        low, high = forward.transform(np.array([limit_values.min(), limit_values.max()]))
        # The minimum margin keeps rounding error in a constant series invisible.
        margin = max(0.1 * (high - low), 1e-9 * max(abs(low), abs(high))) or 1.0
        ax.set_ylim(*inverse.transform(np.array([low - margin, high + margin])))
    if not np.isfinite(values.to_numpy(float)).any():
        ax.text(0.5, 0.5, "Not defined at these steps", ha="center", transform=ax.transAxes)
    _format_step_axis(ax, step_range)
    if (
        step_range.clean_size is not None
        and step_range.first <= step_range.clean_size <= step_range.last
    ):
        ax.axvline(
            step_range.clean_size,
            color=FLAGGED_COLOR,
            linewidth=1,
            linestyle=(0, (2, 2)),
            gid="entry",
        )


def _format_step_axis(ax: "Axes", step_range: StepRange) -> None:
    from matplotlib.ticker import MaxNLocator

    first, last, breakpoint_size = step_range.first, step_range.last, step_range.stretched_from
    label_width = (6 * len(f"{last:,}") + 20) / (ax.bbox.width * 72 / ax.figure.dpi)
    unstretched_fraction = 1.0 if breakpoint_size is None else 1 - _STRETCHED_AXIS_FRACTION
    bins = int(np.clip(unstretched_fraction / label_width, 2, 9))
    # A scale needs two ticks; a stretched axis gets additional ticks below.
    min_tick_count = 2 if breakpoint_size is None else 1
    locator = MaxNLocator(bins, integer=True, steps=[1, 2, 5, 10], min_n_ticks=min_tick_count)
    if breakpoint_size is None:
        margin = max(0.02 * (last - first), 0.5)
        ax.set(xlim=(first - margin, last + margin), xlabel="Subset size m")
        ax.xaxis.set_major_locator(locator)
    else:
        # The knots extend one segment beyond each end, so that the transform covers the margins.
        sizes, positions = (
            [2 * first - breakpoint_size, breakpoint_size, 2 * last - breakpoint_size],
            [-unstretched_fraction, unstretched_fraction, 2 - unstretched_fraction],
        )
        forward, inverse = (
            partial(np.interp, xp=sizes, fp=positions),
            partial(np.interp, xp=positions, fp=sizes),
        )
        ax.set_xscale("function", functions=(forward, inverse))
        ticks = np.asarray(locator.tick_values(first, breakpoint_size))
        ticks = ticks[
            (forward(ticks) > -0.02) & (forward(ticks) < unstretched_fraction - 0.8 * label_width)
        ]
        ax.set_xticks(
            [*ticks, *([breakpoint_size] if label_width < _STRETCHED_AXIS_FRACTION else []), last]
        )
        name = "Subset size m" if bins > 2 else "m"
        ax.set(
            xlim=inverse([-0.02, 1.02]),
            xlabel=f"{name} (last {last - breakpoint_size:,} stretched)",
        )
        ax.axvline(breakpoint_size, color=GREY, linewidth=0.8, zorder=1)
    ax.xaxis.set_major_formatter(lambda value, _: f"{value:,.0f}")


def draw_monitoring_lines(
    ax: "Axes",
    step_range: StepRange,
    table: pd.DataFrame,
    name: str,
    *,
    band: tuple[Any, Any] | None = None,
    include: Sequence[float] = (),
    legend_position: Literal["beside", "inside"] = "beside",
) -> None:
    """Draw a line for each column of `table`, over a shaded `band` between two y values."""
    table = step_range.select_steps(table)
    lines = {
        _draw_series(ax, step_range, values, **get_series_style(k)): column
        for k, (column, values) in enumerate(table.items())
    }
    if band is not None:
        ax.axhspan(*band, color=BAND_COLOR, linewidth=0, zorder=0.4)
    _configure_axes(ax, step_range, table, include=include)
    ax.set_ylabel(format_label(name, 34))
    if ax.get_yscale() == "linear" and (table.dropna() % 1 == 0).all(axis=None):
        ax.locator_params(axis="y", integer=True)
    if legend_position == "inside":
        marks.draw_legend(
            ax,
            {line: format_label(name, 22) for line, name in lines.items()},
            loc="upper left",
            fontsize=7,
        )
    elif len(lines) > 1:
        marks.draw_side_legend(ax, lines)


def _draw_series(ax: "Axes", step_range: StepRange, values: pd.Series, **style: Any) -> Any:
    indices, width = (
        step_range.downsample(values),
        1.5 if len(values) < marks.MAX_LINE_POINTS else 1.0,
    )
    return ax.plot(
        indices.index,
        indices.to_numpy(float),
        lw=width,
        **style,
        **_get_isolated_point_style(values),
    )[0]


def _get_isolated_point_style(values: pd.Series) -> dict[str, Any]:
    """Return a marker style if `values` has points between NaNs, which a line would not show."""
    is_present = values.notna().to_numpy()
    isolated = is_present & ~np.r_[False, is_present[:-1]] & ~np.r_[is_present[1:], False]
    return {"marker": "."} if isolated.any() and is_present.sum() < marks.MAX_VECTOR_POINTS else {}


def draw_p_values(ax: "Axes", step_range: StepRange, table: pd.DataFrame) -> None:
    """Draw p-values on a log scale, with the region above 0.05 shaded."""
    ax.set_yscale("log")
    table = table.clip(lower=MIN_PLOTTED_P_VALUE)
    name = "p-value" if table.shape[1] != 1 else f"p-value of {table.columns[0]}"
    draw_monitoring_lines(ax, step_range, table, name, band=(0.05, 1), include=(0.01, 1))
    ax.set_ylim(top=1.5)
    ax.yaxis.set_major_formatter(
        lambda value, _: (
            f"≤{value:g}" if np.isclose(value / MIN_PLOTTED_P_VALUE, 1) else f"{value:g}"
        )
    )


def draw_cuts(ax: "Axes", step_range: StepRange, table: pd.DataFrame) -> None:
    """Draw a marker for each `cut` of a step function at each `m`."""
    cut_table = table.reset_index().set_index("m")[["cut"]].sort_index()
    ax.plot(cut_table.index, cut_table["cut"], "_", color=BLUE, markersize=6, markeredgewidth=1.8)
    _configure_axes(ax, step_range, cut_table)
    ax.set_ylabel("Cut")


def draw_outlier_test(
    ax: "Axes",
    step_range: StepRange,
    statistic: pd.Series,
    envelopes: Mapping[float, pd.Series],
    entering_labels: pd.Series,
    flagged: pd.Index,
    name: str,
    gaussian: pd.Series | None = None,
) -> None:
    """Draw `statistic` over `envelopes`. `entering_labels` has the row added after each step.

    If the envelopes are for fitted errors, `gaussian` is the 99% one for Gaussian errors.
    """
    statistic = step_range.select_steps(statistic.dropna())
    bands = step_range.select_steps(pd.DataFrame(envelopes).dropna())
    low, median, high, extreme = (bands[level] for level in ENVELOPE_LEVELS)
    if (
        max_statistic := statistic.loc[step_range.stable_from :].max()
    ) > _LOG_SCALE_RATIO * extreme.max():
        _set_symlog_scale(ax, max_statistic)
    outer = ax.fill_between(bands.index, high, extreme, color=OUTER_BAND_COLOR, lw=0, zorder=0.3)
    inner = ax.fill_between(bands.index, low, high, color=BAND_COLOR, linewidth=0, zorder=0.4)
    ax.plot(bands.index, extreme, color=GREY, linewidth=0.5)
    ax.plot(bands.index, median, color=BLUE, linewidth=0.7, linestyle=(0, (4, 3)))
    path = _draw_series(ax, step_range, statistic, color=TEXT_COLOR)
    stable_bands = (
        bands.loc[step_range.stable_from :] if step_range.stable_from < step_range.last else bands
    )
    # Cap the y limit, because the final envelopes of a heavy-tailed distribution are very wide.
    upper_limit = np.inf if gaussian is None else 1.5 * np.fmax(max_statistic, gaussian.max())
    _configure_axes(
        ax,
        step_range,
        statistic.to_frame(),
        include=np.fmin(stable_bands.to_numpy().ravel(), upper_limit),
    )
    ax.set_ylabel(name)
    _mark_entering_rows(ax, step_range, statistic, entering_labels, flagged)
    entries = {path: "These data", inner: "Clean data, 1% to 99%", outer: "Up to 99.99%"}
    if gaussian is not None:
        (reference,) = ax.plot(gaussian.index, gaussian, color=GREY, linewidth=1, linestyle=":")
        entries |= {inner: "Fitted errors, 1% to 99%", reference: "Gaussian errors, 99%"}
    entry = {line: "Outliers enter" for line in ax.lines if line.get_gid() == "entry"}
    marks.draw_legend(ax, {**entries, **entry}, loc="upper left", fontsize=7)


def draw_error_distribution(
    ax: "Axes",
    residuals: FloatArray,
    flagged: BoolArray,
    labels: pd.Index,
    compute_quantiles: Callable[[FloatArray], FloatArray],
) -> None:
    """Plot ordered `residuals` against the quantiles of the unflagged ones' fitted distribution."""
    from scipy.special import ndtr

    scores = compute_normal_quantiles(np.where(flagged, np.nan, residuals))
    if len(indices := np.flatnonzero(np.isfinite(scores))):
        indices = indices[np.argsort(scores[indices])]
        scores[flagged] = np.interp(residuals[flagged], residuals[indices], scores[indices])
        grid = np.linspace(scores[indices[0]], scores[indices[-1]], 201)
        fitted = compute_quantiles(ndtr(grid))
        marks.draw_points(ax, np.interp(scores, grid, fitted), residuals, labels, flagged=flagged)
        (line,) = ax.plot(fitted, fitted, color=BLUE, linewidth=1.2)
        (curve,) = ax.plot(fitted, grid, color=TEXT_COLOR, linewidth=1, linestyle=":")
        marks.draw_legend(
            ax, {line: "Fitted errors", curve: "Gaussian errors"}, loc="upper left", fontsize=7
        )
    ax.set(xlabel="Quantile of the fitted error distribution", ylabel="Standardized residual")


def _set_symlog_scale(ax: "Axes", max_statistic: float) -> None:
    """Use a log scale above 1 only, because the statistic is 0 while the fit is exact."""
    from matplotlib.ticker import FixedLocator, NullLocator

    ax.set_yscale("symlog", linthresh=1, linscale=0.3)
    decades = int(np.log10(min(max_statistic, 1e300)))
    powers = 10.0 ** np.arange(0, decades + 2, decades // 7 + 1)
    ticks = powers if decades > 2 else np.outer(powers, [1, 2, 5]).ravel()
    ax.yaxis.set(major_locator=FixedLocator(ticks.tolist()), minor_locator=NullLocator())


def _mark_entering_rows(
    ax: "Axes",
    step_range: StepRange,
    statistic: pd.Series,
    entering_labels: pd.Series,
    flagged: pd.Index,
) -> None:
    """Label the row entering at each step. Late ones may be inliers displaced by outliers."""
    is_late = statistic.index >= (
        step_range.clean_size or step_range.last
    )  # Earlier rows may share a label.
    is_flagged = entering_labels.reindex(statistic.index).isin(flagged) & is_late
    unflagged_values, flagged_values = (statistic[mask] for mask in (~is_flagged, is_flagged))
    unflagged_values, flagged_values = (
        step_range.downsample(part, 400) for part in (unflagged_values, flagged_values)
    )
    for part in (unflagged_values, flagged_values):
        marks.register_tooltips(ax, part.index, part, entering_labels.loc[part.index])
    ax.plot(
        flagged_values.index,
        flagged_values,
        "D",
        color=FLAGGED_COLOR,
        markersize=3.5 if len(flagged_values) < 50 else 2,
    )
    highest = flagged_values.nlargest(marks.MAX_LABEL_COUNT)
    marks.label_points(
        ax, highest.index, highest, entering_labels.loc[highest.index], color=FLAGGED_COLOR
    )


def draw_trajectories(
    ax: "Axes",
    step_range: StepRange,
    table: pd.DataFrame,
    flagged: BoolArray,
    name: str,
    note: str = "",
) -> None:
    """Draw a line for each data row (a column of `table`), with `flagged` rows on top."""
    from matplotlib.collections import LineCollection

    m, values = table.index.to_numpy(float), table.to_numpy(float).T
    has_few_lines = len(values) <= 6  # User-selected rows, each coloured and labelled.
    for mask, color in (
        (~flagged, BLUE if has_few_lines else _LIGHT_GREY),
        (flagged, FLAGGED_COLOR),
    ):
        lines = values[mask]
        is_rasterized = len(lines) > _MAX_VECTOR_LINES
        paths = list(np.stack([np.broadcast_to(m, lines.shape), lines], axis=-1))
        width = 0.5 if is_rasterized else 0.9
        ax.add_collection(
            LineCollection(paths, colors=color, linewidths=width, rasterized=is_rasterized)
        )
        # A row that is in the subset only at the last step has no line to show.
        isolated = lines[np.isfinite(lines).sum(axis=1) == 1, -1]
        ax.plot(np.full(len(isolated), m[-1]), isolated, "o", color=color, markersize=3)
    _configure_axes(ax, step_range, table, include=[0])
    ax.set_ylabel(name)
    if note:
        ax.set_title(note, loc="right", fontsize=7.5, color=TEXT_COLOR)
    marks.register_tooltips(ax, m, values, table.columns)
    for mask, color in ((flagged, FLAGGED_COLOR), (~flagged & has_few_lines, TEXT_COLOR)):
        _label_lines(ax, step_range, m, values[mask], table.columns[mask], color)


def _label_lines(
    ax: "Axes", step_range: StepRange, m: FloatArray, lines: FloatArray, names: pd.Index, color: str
) -> None:
    """Label the most extreme lines at staggered steps, so that labels do not overlap."""
    (bottom, top), is_stable = ax.get_ylim(), m >= min(step_range.stable_from, m[-1])
    is_visible = (lines > bottom + 0.05 * (top - bottom)) & (lines < top - 0.05 * (top - bottom))
    height = np.where(is_visible & is_stable, np.abs(lines), -1).max(axis=1)
    rows = np.argsort(-height, kind="stable")[: min(marks.MAX_LABEL_COUNT, (height >= 0).sum())]
    last = np.clip(step_range.clean_size or m[-1], m[0], m[-1])
    to_axis_position = ax.xaxis.get_transform().transform
    right, left = to_axis_position(np.array([last, m[0]]))
    targets = np.linspace(right, left, max(len(rows), 3) + 2)[1 : len(rows) + 1]
    steps = np.where(
        is_visible[rows], np.abs(to_axis_position(m) - targets[:, None]), np.inf
    ).argmin(axis=1)
    are_lines_complete = bool(
        np.isfinite(lines[rows][:, -3:]).all()
    )  # A label would hide a short line.
    marks.label_points(
        ax, m[steps], lines[rows, steps], names[rows], color=color, on_line=are_lines_complete
    )
