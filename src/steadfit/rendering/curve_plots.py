"""The plot of a fitted curve over its data."""

from typing import TYPE_CHECKING

import pandas as pd

from steadfit.arrays import BoolArray, FloatArray
from steadfit.rendering import marks
from steadfit.rendering.figures import BAND_COLOR, BLUE, Chart
from steadfit.rendering.formatting import format_label

if TYPE_CHECKING:
    from steadfit.rendering.canvas import Canvas


def create_curve_chart(
    rows: pd.DataFrame,
    grid: FloatArray,
    curve: FloatArray,
    margin: FloatArray,
    names: tuple[str, str],
    *,
    is_log: bool,
    confidence: str,
) -> Chart:
    """Plot the `x` and `y` of `rows`, and `curve` on `grid` with a band of half-width `margin`."""

    def draw(canvas: "Canvas", *, flagged: BoolArray | None = None) -> None:
        ax = canvas.create_panel()
        ax.fill_between(
            grid, curve - margin, curve + margin, color=BAND_COLOR, linewidth=0, zorder=1.5
        )
        marks.draw_points(ax, rows["x"], rows["y"], rows.index, flagged=flagged)
        marks.draw_line(ax, grid, curve, color=BLUE, zorder=3)
        ax.set(xlabel=format_label(names[0], 60), ylabel=format_label(names[1], 45))
        if is_log:
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter("{x:g}")

    description = (
        f"The band holds the {confidence} confidence limits of the curve at each point, not those "
        "of a new row. A long run of rows on one side means that the curve has the wrong shape."
    )
    return Chart("Fitted curve", description, draw)
