"""LS-means with their confidence limits, for one class effect or an interaction."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray
from steadfit.rendering import marks
from steadfit.rendering.figures import BLUE, GREY, Chart, get_series_style
from steadfit.rendering.formatting import format_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from steadfit.rendering.canvas import Canvas

_MAX_TICK_COUNT = 40
_MAX_LEGEND_ENTRIES = 18


def create_lsmeans_chart(
    table: pd.DataFrame, term: str, response: str = "LS-mean", confidence: str = "95%"
) -> Chart:
    """Plot `estimate`, `lower` and `upper` by level. A MultiIndex gives an interaction plot.

    The first index level is the x axis, with one line per combination of the other levels.

    >>> table = pd.DataFrame({"estimate": [2, 3], "lower": [1, 2], "upper": [3, 4]}, ["a", "b"])
    >>> create_lsmeans_chart(table, "drug").title
    'LS-means of drug'
    """
    is_interaction = table.index.nlevels > 1

    def draw(canvas: "Canvas") -> None:
        ax = canvas.create_panel(height=3.2 if is_interaction else 2.4)
        x_positions, levels = pd.factorize(table.index.get_level_values(0))
        if is_interaction:
            _draw_interaction(ax, table, x_positions)
        else:
            _draw_intervals(ax, x_positions, table, color=BLUE, marker="o", linestyle="none")
        _format_level_axis(ax, levels)
        ax.set(
            xlabel=format_label(table.index.names[0] or term, 60), ylabel=format_label(response, 45)
        )
        if missing_count := int(table["estimate"].isna().sum()):
            ax.set_title(
                f"Not estimable: {missing_count:,} of {len(table):,}", loc="right", fontsize=8
            )

    description = (
        f"Each point is a mean adjusted for the other terms, with its {confidence} limits. "
    )
    if is_interaction:
        description += "Parallel lines mean that the effects add; other lines, that they interact."
        return Chart(f"Interaction of {term}", description, draw)
    return Chart(
        f"LS-means of {term}", description + "Overlap is not a test of a difference.", draw
    )


def _draw_interaction(ax: "Axes", table: pd.DataFrame, x_positions: FloatArray) -> None:
    group_index = table.index.droplevel(0)
    codes, groups = pd.factorize(group_index)
    entries = {}
    for series_index, group in enumerate(groups):
        rows = np.flatnonzero(codes == series_index)
        rows = rows[np.argsort(x_positions[rows])]
        # Offset each line horizontally, so that the intervals do not overlap.
        x_offset = (series_index - (len(groups) - 1) / 2) * min(0.06, 0.4 / len(groups))
        style = (
            get_series_style(series_index, with_marker=True)
            if series_index < _MAX_LEGEND_ENTRIES
            else {"color": GREY, "zorder": 1.5}
        )
        entries[_draw_intervals(ax, x_positions[rows] + x_offset, table.iloc[rows], **style)] = (
            group
        )
    title = format_label(tuple(name for name in group_index.names if name is not None), 30)
    marks.draw_side_legend(ax, dict(list(entries.items())[:_MAX_LEGEND_ENTRIES]), title=title)


def _draw_intervals(ax: "Axes", x: FloatArray, table: pd.DataFrame, **style: Any) -> Any:
    ax.vlines(x, table["lower"], table["upper"], color=style["color"], linewidth=1.2)
    marker_size = 5.5 if len(table) <= _MAX_TICK_COUNT else 2.5
    return ax.plot(x, table["estimate"].to_numpy(float), markersize=marker_size, lw=1.3, **style)[0]


def _format_level_axis(ax: "Axes", levels: pd.Index) -> None:
    ticks = np.arange(0, len(levels), -(-len(levels) // _MAX_TICK_COUNT))
    names = [format_label(level, 24) for level in levels[ticks]]
    needs_rotation = len(names) * (max(map(len, names)) + 2) > 90
    rotation_style: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(ticks, names, **(rotation_style if needs_rotation else {}))
    ax.set_xlim(-0.5, len(levels) - 0.5)
    ax.grid(False, axis="x")
