"""The chart specification and the shared palette. This module does not import matplotlib."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
BLUE = "#0072b2"
FLAGGED_COLOR = "#d55e00"  # Reserved for flagged rows.
PALETTE = (BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#000000")
TEXT_COLOR = "#222831"
GREY = "#9aa1a9"
# Opaque tints, because PostScript has no transparency.
BAND_COLOR = "#d6e6f2"
OUTER_BAND_COLOR = "#edf3f9"
GRID_COLOR = "#e9ebee"
COLORMAP = "viridis"
_LINE_STYLES = ("-", "--", ":", "-.")
_MARKERS = "os^vPX"


def get_series_style(series_index: int, *, with_marker: bool = False) -> dict[str, Any]:
    """Return the style of line `series_index`. The line style changes with each palette cycle.

    >>> get_series_style(6)
    {'color': '#0072b2', 'linestyle': '--'}
    """
    cycle, color_index = divmod(series_index, len(PALETTE))
    style = {"color": PALETTE[color_index], "linestyle": _LINE_STYLES[cycle % len(_LINE_STYLES)]}
    return style | {"marker": _MARKERS[color_index]} if with_marker else style


@dataclass(frozen=True)
class Chart:
    """A deferred plot. `description` explains how to interpret it.

    `draw(canvas, **options)` gets its axes from `canvas.create_panels` and draws on them.
    `create_interactive` returns a plotly figure, which a report shows too when plotly is installed.

    >>> from steadfit.rendering.drawing import render_chart
    >>> def draw(canvas, *, slope=1):
    ...     canvas.create_panel().plot([0, 1], [0, slope])
    >>> len(render_chart(Chart("A line", "It rises.", draw), slope=2).axes)
    1
    """

    title: str
    description: str
    draw: Callable[..., object]
    create_interactive: Callable[[], Any] | None = None
    unit_name: str = "Row"  # The prefix of a report's tooltips.


# A factory for each kind of plot. Its parameters are options of `plot`.
ChartFactories = dict[str, Callable[..., Chart]]
