"""Funnel plots: a measure of each group against its size, inside limits that narrow with size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from steadfit.arrays import BoolArray, FloatArray
from steadfit.rendering import marks
from steadfit.rendering.figures import BAND_COLOR, BLUE, OUTER_BAND_COLOR, Chart

if TYPE_CHECKING:
    from steadfit.rendering.canvas import Canvas


@dataclass(frozen=True, eq=False)
class Funnel:
    """`bands` has the inner and then the outer (lower, upper) limits, at each of `band_sizes`."""

    axis_label: str
    values: FloatArray
    is_flagged: BoolArray
    centre: float
    band_sizes: FloatArray
    bands: Sequence[tuple[FloatArray, FloatArray]]
    is_log: bool = False


def create_funnel_chart(funnels: Sequence[Funnel], sizes: FloatArray, labels: pd.Index) -> Chart:
    """Plot one panel for each of `funnels`, with the flagged groups labelled."""

    def draw(canvas: "Canvas") -> None:
        panels = canvas.create_panels(max(len(funnels), 1), column_count=1, height=2.6)
        for ax, funnel in zip(panels, funnels, strict=False):
            colors = BAND_COLOR, OUTER_BAND_COLOR
            for (lower, upper), color in reversed(list(zip(funnel.bands, colors, strict=True))):
                ax.fill_between(funnel.band_sizes, lower, upper, color=color, lw=0, zorder=0.5)
            ax.set(xlabel="Observations in the group", ylabel=funnel.axis_label)
            ax.set_xlim(funnel.band_sizes[0], funnel.band_sizes[-1])
            if funnel.is_log:
                ax.set_yscale("log", base=2)
                ax.yaxis.set_major_formatter("{x:.3g}")
            marks.draw_reference_line(ax, funnel.centre)
            values = np.asarray(funnel.values)
            marks.draw_points(ax, sizes, values, labels, flagged=funnel.is_flagged, color=BLUE)

    description = (
        "Each point is a group. About 95% of ordinary groups lie in the dark band, and a group "
        "outside the light band is flagged. The bands are for a group of typical composition, so a "
        "point near an edge may fall on the other side of its own limit."
    )
    return Chart("Funnel plots", description, draw, unit_name="Group")
