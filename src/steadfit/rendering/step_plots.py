"""Plots of a step function over its data, and of the backward elimination path."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.arrays import BoolArray, FloatArray
from steadfit.rendering import marks
from steadfit.rendering.figures import (
    BAND_COLOR,
    BLUE,
    FLAGGED_COLOR,
    GREY,
    PALETTE,
    TEXT_COLOR,
    Chart,
)
from steadfit.rendering.formatting import format_label

if TYPE_CHECKING:
    from steadfit.rendering.canvas import Canvas

_MAX_MARKER_COUNT = 60
_MAX_TICK_COUNT = 12


class StepFunction(NamedTuple):
    """A step function. It has one more edge than heights."""

    edges: FloatArray
    heights: FloatArray

    def compute_vertices(self) -> tuple[FloatArray, FloatArray]:
        return np.repeat(self.edges, 2)[1:-1], np.repeat(self.heights, 2)

    def format_legend_label(self, name: str) -> str:
        return f"{name}, {len(self.heights):,} level{'s' * (len(self.heights) > 1)}"


class StepPoints(NamedTuple):
    """The data under a step function: the rows, or the means of groups of adjacent rows."""

    row_x: FloatArray  # NaN where it is missing.
    labels: Any  # Of the rows.
    y: FloatArray
    group_x: FloatArray | None = None  # If set, `y` has one value for each group.


def create_step_chart(
    points: StepPoints,
    isotonic: StepFunction,
    reduced: StepFunction,
    *,
    names: tuple[str, str],
    band: tuple[pd.DataFrame, float] | None = None,
    classes: Sequence[Any] | None = None,
    missing_height: float | None = None,
) -> Chart:
    """Plot the data and both fits. `band` is a frame of `lower` and `upper` by x, and its level.

    `classes` label the integers of x. `missing_height` is the fit of the rows without an x.
    """

    def draw(canvas: "Canvas", *, flagged: BoolArray | None = None) -> None:
        ax = canvas.create_panel()
        if points.group_x is None:
            marks.draw_points(ax, points.row_x, points.y, points.labels, flagged=flagged)
        else:
            marks.draw_points(ax, points.group_x, points.y)
            if flagged is not None:
                x, transform = points.row_x[flagged], ax.get_xaxis_transform()
                ax.plot(x, np.full(len(x), 0.02), "|", color=FLAGGED_COLOR, transform=transform)
        isotonic_line = marks.draw_line(
            ax, *isotonic.compute_vertices(), color=PALETTE[1], lw=1.2, zorder=3
        )
        reduced_line = marks.draw_line(
            ax, *reduced.compute_vertices(), color=BLUE, lw=2.4, zorder=4
        )
        entries: dict[Any, object] = {
            reduced_line: reduced.format_legend_label("Reduced fit"),
            isotonic_line: isotonic.format_legend_label("Isotonic fit"),
        }
        if missing_height is not None:
            missing_line = ax.axhline(missing_height, color=TEXT_COLOR, lw=1.0, ls=":")
            entries[missing_line] = "Level of missing values"
        if classes is not None:
            indices = range(0, len(classes), len(classes) // _MAX_TICK_COUNT + 1)
            ax.set_xticks(indices, [format_label(classes[index], 14) for index in indices])
        if band is not None:
            limits, level = band
            style: dict[str, Any] = {
                "step": "mid",
                "color": BAND_COLOR,
                "linewidth": 0,
                "zorder": 1,
            }
            band_artist = ax.fill_between(limits.index, limits["lower"], limits["upper"], **style)
            entries[band_artist] = f"{100 * level:g}% bootstrap band, pointwise"
        is_increasing = isotonic.heights[-1] >= isotonic.heights[0]
        marks.draw_legend(ax, entries, loc="upper left" if is_increasing else "upper right")
        ax.set(xlabel=names[0], ylabel=names[1])

    description = (
        "The thin line is the closest monotone fit. The thick line keeps only those of its steps "
        "that chance does not explain."
    )
    if points.group_x is not None:
        description += " Each point pools adjacent rows."
    return Chart(f"Steps of {names[1]} in {names[0]}", description, draw)


def create_elimination_chart(log_p: FloatArray, log_sls: float, retained_count: int) -> Chart:
    """Plot the largest step p-value at each level count, from the isotonic fit down to two."""

    def draw(canvas: "Canvas") -> None:
        from matplotlib.ticker import MaxNLocator

        ax = canvas.create_panel()
        levels, heights = np.arange(len(log_p) + 1, 1, -1), -log_p / math.log(10)
        threshold = -log_sls / math.log(10)
        finite = np.append(heights, threshold)[np.isfinite(np.append(heights, threshold))]
        is_exact = np.isinf(heights)  # A perfect fit has p = 0: draw it above all the others.
        heights = np.where(is_exact, 1.1 * finite.max(initial=1.0), heights)
        marker = "o" if len(levels) <= _MAX_MARKER_COUNT else ""
        line = marks.draw_line(ax, levels[::-1], heights[::-1], color=GREY, marker=marker, ms=4)
        entries: dict[Any, object] = {line: "Weakest step"}
        if math.isfinite(threshold):
            entries[ax.axhline(threshold, color=TEXT_COLOR, lw=0.9, ls="--")] = "Level to stay"
        if retained_count > 1:
            (stop_marker,) = ax.plot(
                retained_count, heights[levels == retained_count], "o", color=BLUE, ms=8
            )
            entries[stop_marker] = f"Stopped at {retained_count:,} levels" + " (p = 0)" * bool(
                is_exact[1 - retained_count]
            )
        if marker:
            ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            ax.set_xlim(len(levels) + 1.5, 1.5 if len(levels) else 0.5)
        else:
            ax.set_xscale("log")
            ax.invert_xaxis()
        if heights.max(initial=0.0) > 30 * max(threshold, 1.0):
            ax.set_yscale("symlog", linthresh=1.0)
        ax.set_ylim(bottom=0)
        ax.set(xlabel="Levels", ylabel="\N{MINUS SIGN}log10 of the nominal p-value")
        marks.draw_legend(ax, entries, loc="upper left")

    description = (
        "From the left, the weakest step is merged away until one reaches the dashed line. "
        "If none does, the fit is flat."
    )
    return Chart("Backward elimination", description, draw)
