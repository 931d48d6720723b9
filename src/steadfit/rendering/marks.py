"""Points, lines, labels and legends that scale to a million rows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from steadfit.arrays import FloatArray, IntArray
from steadfit.rendering.figures import FLAGGED_COLOR, GREY, GRID_COLOR, TEXT_COLOR
from steadfit.rendering.formatting import format_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_VECTOR_POINTS = 600
MAX_LINE_POINTS = 1200
MAX_TOOLTIP_POINTS = 600
MAX_LABEL_COUNT = 12
_BINNING_THRESHOLD = 3000
_BINS_PER_AXIS = 160


class TooltipPoints(NamedTuple):
    """Data coordinates at which a report shows a tooltip, and the tooltip labels."""

    x: FloatArray
    y: FloatArray
    names: list[str]


TOOLTIPS_BY_AXES: "WeakKeyDictionary[Axes, list[TooltipPoints]]" = WeakKeyDictionary()


def register_tooltips(ax: "Axes", x: ArrayLike, y: ArrayLike, labels: Any) -> None:
    """Register each of `labels` as the report tooltip of its point.

    If `y` is a matrix, each label has a line: its row of `y` against `x`.
    """
    tooltips = TooltipPoints(
        np.asarray(x, float), np.asarray(y, float), [format_label(k, 60) for k in labels]
    )
    TOOLTIPS_BY_AXES.setdefault(ax, []).append(tooltips)


def draw_points(
    ax: "Axes",
    x: ArrayLike,
    y: ArrayLike,
    labels: Any = None,
    *,
    flagged: ArrayLike | None = None,
    color: str = GREY,
) -> None:
    """Draw a scatter plot, with the rows in the mask `flagged` coloured, labelled and on top.

    `labels` is an Index or array. Above `_BINNING_THRESHOLD` points, one point is drawn per
    occupied 2-D bin, darker for higher counts, so isolated points are always drawn.
    """
    x, y = np.asarray(x, float), np.asarray(y, float)
    is_finite = np.isfinite(x) & np.isfinite(y)
    is_flagged = np.zeros(len(x), bool) if flagged is None else np.asarray(flagged, bool)
    for mask, point_color, marker in ((~is_flagged, color, "o"), (is_flagged, FLAGGED_COLOR, "D")):
        rows = np.flatnonzero(mask & is_finite)
        if len(rows):
            rows = rows[
                _draw_scatter(ax, x[rows], y[rows], point_color, marker)[:MAX_TOOLTIP_POINTS]
            ]
            if labels is not None:
                register_tooltips(ax, x[rows], y[rows], labels[rows])
    rows = np.flatnonzero(is_flagged & is_finite)
    if labels is not None and len(rows):
        rows = rows[np.argsort(-np.abs(y[rows] - np.median(y[is_finite])))[:MAX_LABEL_COUNT]]
        label_points(ax, x[rows], y[rows], labels[rows], color=FLAGGED_COLOR)


def _draw_scatter(ax: "Axes", x: FloatArray, y: FloatArray, color: str, marker: str) -> IntArray:
    """Draw the points, and return the indices of those drawn, by increasing local density."""
    from matplotlib.colors import to_rgb

    x_bin, y_bin = _compute_bin_indices(x), _compute_bin_indices(y)
    bin_index, coarse_bin_index = (
        x_bin * (_BINS_PER_AXIS + 1) + y_bin,
        x_bin // 8 * _BINS_PER_AXIS + y_bin // 8,
    )
    counts = np.bincount(bin_index)
    drawn_indices = np.arange(len(x))
    colors = np.array([to_rgb(color)])
    if len(x) > _BINNING_THRESHOLD:
        representatives = np.zeros(len(counts), np.int64)
        representatives[bin_index] = drawn_indices
        drawn_indices = representatives[counts > 0]
    drawn_indices = drawn_indices[np.argsort(counts[bin_index[drawn_indices]], kind="stable")]
    if len(x) > _BINNING_THRESHOLD:
        darkness = 0.75 * np.log(counts[bin_index[drawn_indices], None]) / np.log(counts.max() + 1)
        colors = colors * (1 - darkness) + np.array(to_rgb(TEXT_COLOR)) * darkness
    is_rasterized = len(x) > MAX_VECTOR_POINTS
    style: dict[str, Any] = {
        "marker": marker,
        "linewidths": 0,
        "rasterized": is_rasterized,
        "zorder": 2,
    }
    ax.scatter(x[drawn_indices], y[drawn_indices], s=7 if is_rasterized else 18, c=colors, **style)
    return drawn_indices[
        np.argsort(np.bincount(coarse_bin_index)[coarse_bin_index[drawn_indices]], kind="stable")
    ]


def _compute_bin_indices(values: FloatArray) -> IntArray:
    halves = values / 2  # Halving prevents overflow of the range.
    return np.asarray((halves - halves.min()) / (np.ptp(halves) or 1.0) * _BINS_PER_AXIS, np.int64)


def label_points(
    ax: "Axes",
    x: ArrayLike,
    y: ArrayLike,
    labels: Any,
    *,
    color: str = TEXT_COLOR,
    on_line: bool = False,
) -> None:
    """Annotate points with `labels` in priority order, skipping any label that would overlap.

    With `on_line`, each label is centred on its line, over an opaque background.
    """
    ax.get_xlim(), ax.get_ylim()  # Applies pending autoscaling, which `transData` depends on.
    data_points = np.column_stack([np.asarray(x, float), np.asarray(y, float)])
    display_points = (ax.transData.transform(data_points) - ax.bbox.min) * 72 / ax.figure.dpi
    axes_width = ax.bbox.width * 72 / ax.figure.dpi
    style: dict[str, Any] = {"fontsize": 7.5, "color": color, "in_layout": False}
    if on_line:
        style |= {"va": "center", "bbox": {"facecolor": "white", "linewidth": 0, "pad": 0.8}}
    occupied_extents: list[tuple[float, float, float]] = []
    for data_point, (x_position, y_position), name in zip(
        data_points, display_points, labels, strict=True
    ):
        text = format_label(name, 18)
        text_width = 4.8 * len(text) + 5
        direction = 1 if x_position + text_width < axes_width else -1
        low, high = sorted((x_position, x_position + direction * text_width))
        if all(
            high < other_low or low > other_high or abs(y_position - other_y) > 8
            for other_low, other_high, other_y in occupied_extents
        ):
            occupied_extents.append((low, high, y_position))
            offset, align = (
                (0, 0) if on_line else (4 * direction, 2),
                "left" if direction > 0 else "right",
            )
            ax.annotate(text, data_point, offset, textcoords="offset points", ha=align, **style)


def downsample_line(y: ArrayLike, max_points: int = MAX_LINE_POINTS) -> IntArray:
    """Return the indices of the endpoints of `y` and of each bucket's minimum and maximum.

    >>> spike = np.arange(1_000_000) == 777_777
    >>> len(downsample_line(spike)) <= MAX_LINE_POINTS + 2, 777_777 in downsample_line(spike)
    (True, True)
    """
    y = np.asarray(y, float)
    if len(y) <= max_points:
        return np.arange(len(y))
    bucket_size = -(-2 * len(y) // max_points)
    padded = np.pad(y, (0, -len(y) % bucket_size), constant_values=np.nan).reshape(-1, bucket_size)
    starts, missing = np.arange(len(padded)) * bucket_size, np.isnan(padded)
    min_indices = starts + np.where(missing, np.inf, padded).argmin(axis=1)
    max_indices = starts + np.where(missing, -np.inf, padded).argmax(axis=1)
    return np.unique(np.r_[0, min_indices, max_indices, len(y) - 1])


def draw_line(ax: "Axes", x: ArrayLike, y: ArrayLike, **style: Any) -> Any:
    """Draw a line through points sorted by `x`, and return it. `style` is passed to `Axes.plot`."""
    indices = downsample_line(y)
    return ax.plot(np.asarray(x)[indices], np.asarray(y, float)[indices], **style)[0]


def draw_reference_line(ax: "Axes", y: float = 0.0) -> None:
    """Draw a thin dashed horizontal line at `y`."""
    ax.axhline(y, color=TEXT_COLOR, linewidth=0.7, linestyle=(0, (4, 3)), zorder=2.5)


def draw_legend(ax: "Axes", entries: Mapping[Any, object] | None = None, **style: Any) -> None:
    """Draw a legend of `entries` (artist to name), or by default of the labelled artists."""
    handles, names = (entries, entries.values()) if entries else ax.get_legend_handles_labels()
    style = {"fontsize": 8, "title_fontsize": 8, "framealpha": 1, "edgecolor": GRID_COLOR, **style}
    # Names are set afterwards, because matplotlib hides one that begins with an underscore.
    legend = ax.legend(list(handles), ["name"] * len(handles), **style)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(format_label(name, 40))


def draw_side_legend(ax: "Axes", entries: Mapping[Any, object], **style: Any) -> None:
    """Draw a legend outside the right edge of `ax`."""
    draw_legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, **style)
