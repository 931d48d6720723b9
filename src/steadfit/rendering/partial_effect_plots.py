"""The partial effects of an additive model: a panel for each curve or surface."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from steadfit.arrays import BoolArray, FloatArray
from steadfit.rendering import marks
from steadfit.rendering.figures import BAND_COLOR, BLUE, COLORMAP, GREY, TEXT_COLOR, Chart
from steadfit.rendering.formatting import format_label
from steadfit.validation import validate_boolean

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from steadfit.rendering.canvas import Canvas

_MAX_RUG_COUNT = 300


@dataclass(frozen=True, eq=False)
class PartialEffect:
    """One term. `table` has `effect`, `lower` and `upper`, indexed by the predictors' values."""

    name: str
    table: pd.DataFrame
    predictors: Sequence[FloatArray]  # By row.
    partial_residuals: FloatArray


def create_partial_effects_chart(
    effects: Sequence[PartialEffect],
    labels: Any,
    effect_label: str,
    *,
    shows_residuals: bool,
    confidence: str,
) -> Chart:
    """Plot `effects`. `shows_residuals` is the default of the plot option `data`."""

    def draw(
        canvas: "Canvas", *, data: bool = shows_residuals, flagged: BoolArray | None = None
    ) -> None:
        data = validate_boolean("data", data)
        panels = canvas.create_panels(len(effects))
        for ax, effect in zip(panels, effects, strict=True):
            ax.set_title(format_label(effect.name, 40))
            ax.set_xlabel(format_label(effect.table.index.names[0], 40))
            if len(effect.predictors) == 2:
                _draw_contours(ax, effect)
                first, second = effect.predictors
                marks.draw_points(ax, first, second, labels, flagged=flagged)
                continue
            _draw_curve(ax, effect)
            ax.set_ylabel(format_label(effect_label, 40))
            if data:
                x, y = effect.predictors[0], effect.partial_residuals
                marks.draw_points(ax, x, y, labels, flagged=flagged)
            else:
                _draw_rug(ax, effect.predictors[0])

    rows = "Dots are partial residuals." if shows_residuals else "Ticks show where the rows lie."
    description = (
        "Each curve is one term's contribution with the others held fixed, centred on the rows, "
        f"inside its pointwise {confidence} limits. {rows}"
    )
    if any(len(effect.predictors) == 2 for effect in effects):
        description += " A surface is drawn as contours."
    return Chart("Partial effects", description, draw)


def _draw_curve(ax: "Axes", effect: PartialEffect) -> None:
    table = effect.table
    ax.fill_between(
        table.index, table["lower"], table["upper"], color=BAND_COLOR, linewidth=0, zorder=1.5
    )
    marks.draw_reference_line(ax)
    marks.draw_line(ax, table.index, table["effect"], color=BLUE, zorder=3)


def _draw_rug(ax: "Axes", x: FloatArray) -> None:
    ticks = np.quantile(x, np.linspace(0, 1, min(len(x), _MAX_RUG_COUNT)), method="nearest")
    ax.vlines(ticks, 0, 0.03, transform=ax.get_xaxis_transform(), color=GREY, linewidth=0.6)


def _draw_contours(ax: "Axes", effect: PartialEffect) -> None:
    values = effect.table["effect"].unstack()
    ax.set_ylabel(format_label(effect.table.index.names[1], 40))
    if np.ptp(values.to_numpy()) > 0:
        lines = ax.contour(values.index, values.columns, values.T, cmap=COLORMAP, zorder=3)
        ax.clabel(lines, fontsize=7.5, colors=TEXT_COLOR)
