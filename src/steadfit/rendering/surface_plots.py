"""Perspective, contour and slice plots of a surface in two predictors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.errors import SteadfitError, format_list, import_extra
from steadfit.rendering import marks
from steadfit.rendering.figures import (
    BAND_COLOR,
    BLUE,
    COLORMAP,
    FLAGGED_COLOR,
    PALETTE,
    TEXT_COLOR,
    Chart,
)
from steadfit.rendering.formatting import format_label, format_numbers
from steadfit.validation import validate_boolean, validate_choice, validate_integer, validate_number

if TYPE_CHECKING:
    from steadfit.rendering.canvas import Canvas

_MAX_POINT_COUNT = 1_500
_MAX_LEVEL_COUNT = 12
_MIN_FACET_COUNT = 24  # Per axis, so that a bilinear cell appears curved.
_SURFACE_KINDS = ("constrained", "unconstrained")


class LevelOffsets(NamedTuple):
    """A class covariate's levels, the surface's shift per level, and each row's level code."""

    levels: Sequence[object]
    shifts: FloatArray
    codes: IntArray


@dataclass(frozen=True, eq=False)
class Surface:
    """A surface and its data, with every covariate adjusted to its mean."""

    evaluate: Callable[[FloatArray, FloatArray], FloatArray]
    response: FloatArray
    classes: Mapping[str, LevelOffsets]
    # Moves fitted means by a level's shift, which is on the scale of the link.
    apply_shift: Callable[[FloatArray, Any], FloatArray]
    adjusts_rows: bool  # False if `response` holds the observed values.

    def shift_rows(
        self, predictors: Sequence[FloatArray], rows: IntArray, shifts: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the fit and the response of `rows`, moved to the surfaces of their levels."""
        fitted = self.evaluate(predictors[0][rows], predictors[1][rows])
        shifted = self.apply_shift(fitted, shifts)
        return shifted, self.response[rows] + (shifted - fitted) * self.adjusts_rows


@dataclass(frozen=True, eq=False)
class SurfacePlotData:
    """The inputs of the plots. `compute_limits` returns the confidence limits."""

    names: tuple[str, str, str]
    knots: tuple[FloatArray, FloatArray]
    signs: tuple[int, int]
    predictors: tuple[FloatArray, FloatArray]
    labels: Any
    get_surface: Callable[[bool], Surface]  # The argument is True for the constrained fit.
    compute_limits: Callable[[FloatArray, FloatArray], tuple[FloatArray, FloatArray]]

    def select_surface(self, kind: object) -> Surface:
        return self.get_surface(
            validate_choice("surface", kind, _SURFACE_KINDS) == _SURFACE_KINDS[0]
        )

    def compute_mesh(self, surface: Surface) -> tuple[FloatArray, FloatArray, FloatArray]:
        x, y = np.meshgrid(*map(_subdivide_knots, self.knots), indexing="ij")
        return x, y, surface.evaluate(x.ravel(), y.ravel()).reshape(x.shape)


def create_surface_charts(
    plot_data: SurfacePlotData, covariate_note: str, confidence: str = "95%"
) -> dict[str, Chart]:
    """Return the perspective, contour and slice charts by name."""
    response = format_label(plot_data.names[2], 40)
    return {
        "surface": Chart(
            f"Fitted surface of {response}",
            "The sheet is the fit and the dots are the rows. Where the sheet is flat, the data "
            f"run level or against the stated direction.{covariate_note}",
            partial(_draw_perspective, plot_data),
            partial(_create_plotly_figure, plot_data),
        ),
        "contour": Chart(
            f"Contours of {response}",
            "Lines join equal fitted values, and crowd where the surface is steep. Far from the "
            f"dots, the penalty shapes the surface more than the data do.{covariate_note}",
            partial(_draw_contours, plot_data),
        ),
        "slices": Chart(
            f"Slices through the surface of {response}",
            f"Each line follows one predictor with the other fixed, inside its {confidence} "
            f"confidence band. Lines that are not parallel show an interaction.{covariate_note}",
            partial(_draw_slices, plot_data),
        ),
    }


def _subdivide_knots(knots: FloatArray) -> FloatArray:
    interval_count = len(knots) - 1
    positions = np.linspace(
        0, interval_count, interval_count * -(-_MIN_FACET_COUNT // interval_count) + 1
    )
    return np.interp(positions, np.arange(len(knots)), knots)


def _select_level_offsets(surface: Surface, by: str | bool) -> tuple[str, LevelOffsets]:
    """Select the class covariate named `by`; True selects the first eligible one, False none."""
    eligible_names = [
        name for name, offsets in surface.classes.items() if len(offsets.levels) <= _MAX_LEVEL_COUNT
    ]
    if isinstance(by, str) and by not in eligible_names:
        raise SteadfitError(
            f"by must name a class covariate with at most {_MAX_LEVEL_COUNT} levels, and {by!r} "
            f"does not. This model has {format_list(eligible_names) or 'none'}."
        )
    if isinstance(by, str) or (validate_boolean("by", by) and eligible_names):
        name = by if isinstance(by, str) else eligible_names[0]
        return name, surface.classes[name]
    return "", LevelOffsets(["fit"], np.zeros(1), np.zeros(len(surface.response), dtype=np.int64))


def _subsample_rows(plot_data: SurfacePlotData, surface: Surface) -> IntArray:
    """Return evenly spaced row indices, plus those with the largest absolute residuals."""
    row_count = len(surface.response)
    distance = np.abs(surface.response - surface.evaluate(*plot_data.predictors))
    farthest_rows = np.argsort(distance)[-_MAX_POINT_COUNT // 10 :]
    return np.union1d(
        np.linspace(0, row_count - 1, min(row_count, _MAX_POINT_COUNT)).astype(np.int64),
        farthest_rows,
    )


def _draw_perspective(
    plot_data: SurfacePlotData,
    canvas: "Canvas",
    *,
    surface: str = "constrained",
    by: str | bool = True,
    data: bool = True,
    azimuth: float | None = None,
    elevation: float = 22,
    flagged: BoolArray | None = None,
) -> None:
    selected = plot_data.select_surface(surface)
    name, offsets = _select_level_offsets(selected, by)
    x, y, z = plot_data.compute_mesh(selected)
    ax: Any = canvas.create_panel(projection="3d", height=5.4)
    ax.computed_zorder = False  # Otherwise a surface would occlude the points in front of it.
    colors = np.resize(PALETTE, len(offsets.levels))
    style = {"rcount": len(x), "ccount": x.shape[1], "linewidth": 0.25, "rasterized": True}
    # Draw the parallel surfaces in back-to-front order.
    elevation = validate_number("elevation", elevation, -90, 90)
    for level in np.argsort(offsets.shifts * (1 if elevation >= 0 else -1)):
        color_style = {
            "color": _lighten_color(colors[level]),
            "edgecolor": colors[level],
            "shade": False,
        }
        color_style = color_style if name else {"cmap": COLORMAP, "edgecolor": "white"}
        ax.plot_surface(
            x, y, selected.apply_shift(z, offsets.shifts[level]), **style, **color_style
        )
    if validate_boolean("data", data):
        rows = _subsample_rows(plot_data, selected)
        codes = offsets.codes[rows]
        point_colors = colors[codes] if name else np.full(len(rows), TEXT_COLOR)
        point_colors = (
            point_colors
            if flagged is None
            else np.where(flagged[rows], FLAGGED_COLOR, point_colors)
        )
        _draw_rows(ax, plot_data, selected, rows, offsets.shifts[codes], point_colors)
    if name:
        handles = [ax.plot([], [], [], color=color, linewidth=4)[0] for color in colors]
        marks.draw_legend(
            ax, dict(zip(handles, offsets.levels, strict=True)), title=format_label(name, 30)
        )
    view_azimuth = (
        _compute_default_azimuth(plot_data.signs)
        if azimuth is None
        else validate_number("azimuth", azimuth)
    )
    ax.view_init(elevation, view_azimuth)
    ax.set_box_aspect((4, 4, 3), zoom=0.95)
    ax.set(
        **{
            f"{axis}label": format_label(n, 40)
            for axis, n in zip("xyz", plot_data.names, strict=True)
        }
    )


def _draw_rows(
    ax: Any,
    plot_data: SurfacePlotData,
    selected: Surface,
    rows: IntArray,
    shifts: FloatArray,
    colors: Any,
) -> None:
    x, y = (values[rows] for values in plot_data.predictors)
    surface_z, z = selected.shift_rows(plot_data.predictors, rows, shifts)
    has_few_rows = len(rows) <= 100
    if has_few_rows:
        stems = [np.column_stack([a, b, np.full(len(x), np.nan)]).ravel() for a, b in
                 ((x, x), (y, y), (z, surface_z))]  # fmt: skip
        ax.plot(*stems, color=TEXT_COLOR, linewidth=0.6, zorder=3)
    style = {
        "edgecolors": "white",
        "linewidths": 0.4 * has_few_rows,
        "rasterized": not has_few_rows,
        "zorder": 4,
    }
    ax.scatter(x, y, z, c=colors, s=20 if has_few_rows else 6, depthshade=False, **style)


def _compute_default_azimuth(signs: tuple[int, int]) -> float:
    """Return the azimuth facing the lowest corner, so that the surface does not occlude itself."""
    return float(np.degrees(np.arctan2(-signs[1], -signs[0]))) + 12


def _lighten_color(color: str) -> Any:
    from matplotlib.colors import to_rgb

    return tuple(0.35 * np.array(to_rgb(color)) + 0.65)


def _draw_contours(
    plot_data: SurfacePlotData,
    canvas: "Canvas",
    *,
    surface: str = "constrained",
    data: bool = True,
    levels: int = 10,
    flagged: BoolArray | None = None,
) -> None:
    x, y, z = plot_data.compute_mesh(plot_data.select_surface(surface))
    ax = canvas.create_panel(height=4.8)
    is_flat = np.ptp(z) <= 1e-10 * np.abs(z).max()
    flat_levels = z.mean() + np.array([-1, 1]) * (abs(z.mean()) / 100 or 1)
    contour_levels: Any = flat_levels if is_flat else validate_integer("levels", levels, 1, 100)
    filled = ax.contourf(x, y, z, levels=contour_levels, cmap=COLORMAP)
    if not is_flat:
        ax.contour(filled, colors="white", linewidths=0.5, linestyles="solid")
    canvas.figure.colorbar(filled, ax=ax).set_label(
        f"Fitted {format_label(plot_data.names[2], 40)}"
    )
    if validate_boolean("data", data):
        ax.use_sticky_edges = False
        ax.margins(0.015)
        marks.draw_points(
            ax, *plot_data.predictors, plot_data.labels, flagged=flagged, color="#c9ced4"
        )
    ax.grid(False)
    ax.set(xlabel=format_label(plot_data.names[0], 40), ylabel=format_label(plot_data.names[1], 40))


def _draw_slices(
    plot_data: SurfacePlotData, canvas: "Canvas", *, surface: str = "constrained", slices: int = 3
) -> None:
    selected, count = (
        plot_data.select_surface(surface),
        validate_integer("slices", slices, 1, len(PALETTE)),
    )
    axes = canvas.create_panels(2, height=3.6)
    axes[1].sharey(axes[0])
    for axis_index, ax in enumerate(axes):
        x, other_index = _subdivide_knots(plot_data.knots[axis_index]), 1 - axis_index
        probabilities = (np.arange(count) + 0.5) / count
        fixed_values = np.unique(
            np.quantile(plot_data.predictors[other_index], probabilities, method="nearest")
        )
        lines: dict[Any, object] = {}
        for value, text, color in zip(
            fixed_values, format_numbers(list(fixed_values), digits=3), PALETTE, strict=False
        ):
            coordinates = (x, np.full(len(x), value))[:: 1 - 2 * axis_index]
            z, limits = selected.evaluate(*coordinates), plot_data.compute_limits(*coordinates)
            ax.fill_between(x, *limits, color=BAND_COLOR, linewidth=0)
            ax.plot(x, np.transpose(limits), color=color, linewidth=0.4)
            lines[marks.draw_line(ax, x, z, color=color, lw=1.8, zorder=3)] = text
        marks.draw_legend(ax, lines, title=format_label(plot_data.names[other_index], 30))
        ax.set(
            xlabel=format_label(plot_data.names[axis_index], 40),
            ylabel=f"Fitted {format_label(plot_data.names[2], 40)}",
        )


def _create_plotly_figure(plot_data: SurfacePlotData) -> Any:
    """Return the perspective plot for plotly, with text escaped because plotly parses HTML."""
    go = import_extra("plotly.graph_objects", "plotly")
    selected = plot_data.get_surface(True)
    name, offsets = _select_level_offsets(selected, True)
    x, y, z = plot_data.compute_mesh(selected)
    colors = np.resize(PALETTE, len(offsets.levels)).tolist()
    figure = go.Figure()
    for level, shift, color in zip(offsets.levels, offsets.shifts, colors, strict=True):
        style: dict[str, Any] = {
            "colorscale": [color, color] if name else COLORMAP,
            "opacity": 0.85,
        }
        style |= {"name": escape(format_label(level)), "showlegend": bool(name), "showscale": False}
        figure.add_surface(x=x[:, 0], y=y[0], z=selected.apply_shift(z.T, shift), **style)
    rows = _subsample_rows(plot_data, selected)
    codes = offsets.codes[rows]
    figure.add_scatter3d(
        x=plot_data.predictors[0][rows],
        y=plot_data.predictors[1][rows],
        z=selected.shift_rows(plot_data.predictors, rows, offsets.shifts[codes])[1],
        text=[escape(format_label(row)) for row in plot_data.labels[rows]],
        mode="markers",
        marker={"size": 2.5, "color": [colors[code] for code in codes] if name else BLUE},
        name="row",
        showlegend=False,
    )
    angle = np.radians(_compute_default_azimuth(plot_data.signs))
    eye = {"x": 2 * np.cos(angle), "y": 2 * np.sin(angle), "z": 0.8}
    titles = {
        f"{a}axis_title": escape(format_label(n))
        for a, n in zip("xyz", plot_data.names, strict=True)
    }
    return figure.update_layout(
        scene={"camera_eye": eye, "aspectmode": "cube", **titles},
        legend_title_text=escape(format_label(name)),
        margin=dict.fromkeys("lrtb", 0),
        template="none",
    )
