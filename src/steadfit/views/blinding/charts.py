"""The only chart of a blind review. It takes counts, so it cannot draw a value of any row."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from steadfit.rendering.figures import Chart

if TYPE_CHECKING:
    from steadfit.rendering.canvas import Canvas


def create_count_chart(
    title: str, guide: str, counts: Mapping[str, int], axis_label: str, color: str
) -> Chart:
    """Return a chart with one horizontal bar for each item of `counts`."""

    def draw_bars(canvas: "Canvas") -> None:
        ax = canvas.create_panel(height=1.0 + 0.4 * len(counts))
        bars = ax.barh(list(counts), list(counts.values()), height=0.6, color=color, zorder=2)
        ax.bar_label(bars, [f"{count:,}" for count in counts.values()], padding=4, fontsize=9)
        ax.set(xlabel=axis_label, xlim=(0, 1.1 * max(1, *counts.values())))
        ax.invert_yaxis()
        ax.locator_params(axis="x", integer=True)
        ax.grid(False, axis="y")

    return Chart(title, guide, draw_bars)
