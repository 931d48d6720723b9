"""Survival model plots: residuals, curves, hazard ratios and time-varying coefficients."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from steadfit.arrays import BoolArray, FloatArray
from steadfit.rendering import marks
from steadfit.rendering.figures import BAND_COLOR, BLUE, GREY, TEXT_COLOR, Chart, get_series_style
from steadfit.rendering.formatting import format_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from steadfit.rendering.canvas import Canvas

_MAX_CURVE_COUNT = 12
_MAX_PANEL_COUNT = 12
_MAX_RATIO_COUNT = 60
_LABELLED_POINT_COUNT = 3


def create_deviance_chart(
    fitted: FloatArray,
    residuals: FloatArray,
    event: BoolArray,
    leverage: FloatArray,
    labels: pd.Index,
) -> Chart:
    """Plot deviance residuals against log hazard and leverage, coloured by censoring status."""

    def draw(canvas: "Canvas", *, flagged: BoolArray | None = None) -> None:
        largest_indices = np.argsort(-np.abs(residuals))[:_LABELLED_POINT_COUNT]
        x_by_name = {"Fitted log hazard": fitted, "Leverage": leverage}
        for ax, (name, x) in zip(canvas.create_panels(2), x_by_name.items(), strict=True):
            legend_entries = {}
            for rows, color, legend_label in ((event, BLUE, "Event"), (~event, GREY, "Censored")):
                group_flagged = None if flagged is None else flagged[rows]
                marks.draw_points(
                    ax, x[rows], residuals[rows], labels[rows], color=color, flagged=group_flagged
                )
                legend_entries[ax.plot([], [], "o", color=color, markersize=4)[0]] = legend_label
            marks.draw_reference_line(ax)
            if flagged is None:
                marks.label_points(
                    ax, x[largest_indices], residuals[largest_indices], labels[largest_indices]
                )
            ax.set(xlabel=name, ylabel="Deviance residual")
        marks.draw_side_legend(ax, dict(legend_entries))

    description = (
        "A row far above zero had its event much sooner than its risk predicts, and one far below "
        "lasted much longer. Censored rows always lie below zero."
    )
    return Chart("Residual diagnostics", description, draw)


def create_survival_chart(table: pd.DataFrame, time_name: str, confidence: str = "95%") -> Chart:
    """Plot curves from `table`, indexed by subject and time, with limits for up to two subjects."""

    def draw(canvas: "Canvas") -> None:
        ax, legend_entries = canvas.create_panel(), {}
        codes, subjects = pd.factorize(table.index.get_level_values(0))
        for series_index, subject in enumerate(subjects[:_MAX_CURVE_COUNT]):
            curve, series_style = table[codes == series_index], get_series_style(series_index)
            time = np.append(0.0, curve.index.get_level_values(1))
            for column in ("survival", "lower", "upper")[: 3 if len(subjects) <= 2 else 1]:
                style = {} if column == "survival" else {"lw": 0.8, "linestyle": ":"}
                values = np.append(1.0, curve[column])
                line = marks.draw_line(
                    ax, time, values, drawstyle="steps-post", **series_style | style
                )
                if column == "survival":
                    legend_entries[line] = subject
        ax.set(xlabel=format_label(time_name, 60), ylabel="Survival probability", ylim=(0, 1.02))
        if len(subjects) > 1:
            marks.draw_legend(
                ax, legend_entries, title=format_label(table.index.names[0], 30), loc="upper right"
            )
        _annotate_truncation(ax, _MAX_CURVE_COUNT, len(subjects))

    description = (
        "The share expected to last until each time, for the given rows or else the mean row of "
        f"each stratum. Dotted lines are {confidence} limits at each time."
    )
    return Chart("Survival curves", description, draw)


def create_hazard_ratio_chart(table: pd.DataFrame, confidence: str = "95%") -> Chart:
    """Plot each hazard ratio with its confidence limits, on a logarithmic axis."""

    def draw(canvas: "Canvas") -> None:
        finite_ratios = table[np.isfinite(table["upper"]) & (table["lower"] > 0)]
        shown = finite_ratios[:_MAX_RATIO_COUNT]
        ax, y_positions = canvas.create_panel(height=1.1 + 0.26 * len(shown)), np.arange(len(shown))
        ax.hlines(y_positions, shown["lower"], shown["upper"], color=BLUE, linewidth=1.4)
        ax.plot(shown["hazard_ratio"].to_numpy(), y_positions, "o", color=BLUE, markersize=5)
        ax.axvline(1, color=TEXT_COLOR, linewidth=0.7, linestyle=(0, (4, 3)))
        ax.set_yticks(y_positions, [format_label(name, 36) for name in shown.index])
        ax.set(xscale="log", xlabel="Hazard ratio", ylim=(len(shown) - 0.4, -0.6))
        _format_log_ticks(ax)
        _annotate_truncation(ax, len(shown), len(table))

    description = (
        "The factor by which one unit, or one level against its reference, multiplies the hazard, "
        f"with {confidence} limits. Right of the dashed line, events come sooner."
    )
    return Chart("Hazard ratios", description, draw)


def _format_log_ticks(ax: "Axes") -> None:
    from matplotlib import ticker

    decades = np.ptp(np.log10(ax.get_xlim()))
    log_locator = ticker.LogLocator(subs=(1, 2, 5) if decades < 3 else (1,))
    ax.xaxis.set_major_locator(ticker.MaxNLocator(6) if decades < 1 else log_locator)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())


def create_schoenfeld_chart(
    time: FloatArray, scaled: pd.DataFrame, weights: FloatArray, time_name: str
) -> Chart:
    """Plot each coefficient's scaled Schoenfeld residuals, with their means in time bins."""

    def draw(canvas: "Canvas") -> None:
        names, bin_count = scaled.columns[:_MAX_PANEL_COUNT], int(np.clip(len(time) ** 0.4, 2, 20))
        edges = np.quantile(time, np.linspace(0, 1, bin_count + 1)[1:-1])
        group = np.unique(np.searchsorted(edges, time), return_inverse=True)[1]
        totals = np.bincount(group, weights)
        mean_times = np.bincount(group, weights * time) / totals
        for ax, name in zip(canvas.create_panels(len(names)), names, strict=True):
            values = scaled[name].to_numpy()
            means = np.bincount(group, weights * values) / totals
            residual_sd = np.sqrt(np.average((values - means[group]) ** 2, weights=weights))
            margin = 2 * residual_sd * np.sqrt(np.bincount(group, weights**2)) / totals
            ax.fill_between(
                mean_times, means - margin, means + margin, color=BAND_COLOR, zorder=1.5
            )
            marks.draw_points(ax, time, values, scaled.index)
            ax.plot(mean_times, means, color=BLUE, linewidth=1.8, zorder=3)
            marks.draw_reference_line(ax, float(np.average(values, weights=weights)))
            ax.set(xlabel=time_name[0].upper() + time_name[1:], ylabel=format_label(name, 28))
        _annotate_truncation(ax, len(names), scaled.shape[1])

    description = (
        "Each point is one event's estimate of the coefficient, and the solid line joins their "
        "means. Under proportional hazards it stays near the dashed line, the fitted coefficient."
    )
    return Chart("Coefficients over time", description, draw)


def _annotate_truncation(ax: "Axes", shown_count: int, total_count: int) -> None:
    if shown_count < total_count:
        ax.set_title(f"Showing {shown_count} of {total_count:,}", loc="right", fontsize=8)
