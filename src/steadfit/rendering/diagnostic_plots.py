"""Residual diagnostic plots shared by all models."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from steadfit.arrays import FloatArray
from steadfit.rendering import marks
from steadfit.rendering.figures import BAND_COLOR, BLUE, GREY, Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from steadfit.rendering.canvas import Canvas

_LABELLED_POINT_COUNT = 3


def create_residual_chart(
    fitted: ArrayLike | None,
    residuals: ArrayLike,
    labels: Any,
    leverage: ArrayLike | None = None,
    *,
    fitted_name: str = "Fitted value",
    residual_name: str = "Residual",
    flagged: ArrayLike | None = None,
    is_binary: bool = False,
) -> Chart:
    """Plot residuals against fitted values, normal quantiles, row order and leverage.

    A panel is omitted if its `fitted` or `leverage` is None. `flagged` masks the rows to colour.

    >>> create_residual_chart([1, 2, 3], [0.5, -1, 0.5], ["a", "b", "c"]).title
    'Residual diagnostics'
    """

    def draw(canvas: "Canvas", *, flagged: ArrayLike | None = flagged) -> None:
        import pandas as pd

        values, names = np.asarray(residuals, float), pd.Index(labels)
        x_candidates = {
            fitted_name: fitted,
            "Normal quantile": compute_normal_quantiles(values),
            "Position in the data": np.arange(1, len(values) + 1),
            "Leverage": leverage,
        }
        x_by_name = {
            name: np.asarray(x, float) for name, x in x_candidates.items() if x is not None
        }
        axes = canvas.create_panels(4 if len(x_by_name) > 2 else 2)
        largest_indices = np.argsort(-np.nan_to_num(np.abs(values)))[:_LABELLED_POINT_COUNT]
        for ax, (name, x) in zip(axes, x_by_name.items(), strict=False):
            marks.draw_points(ax, x, values, names, flagged=flagged)
            if name == "Normal quantile":
                draw_quartile_line(ax, values)
            else:
                marks.draw_reference_line(ax)
            if flagged is None:
                marks.label_points(
                    ax, x[largest_indices], values[largest_indices], names[largest_indices]
                )
            ax.set(xlabel=name, ylabel=residual_name)
            ax.locator_params(axis="x", nbins=5)
        if len(x_by_name) == 3:
            _draw_histogram(axes[3], values[np.isfinite(values)])
            axes[3].set(xlabel=residual_name, ylabel="Rows")

    description = (
        "Rows that follow the model form a level band around zero, and lie near the line on the "
        "normal plot. A curve, a funnel or a drift points to the model; a lone point, to its row."
    )
    if is_binary:
        description = (
            "A binary response gives two bands of residuals and no straight normal plot, even if "
            "the model is right. Look for a lone point far from zero, or a drift along the rows."
        )
    return Chart("Residual diagnostics", description, draw)


def compute_normal_quantiles(values: FloatArray) -> FloatArray:
    """Return Blom's expected normal order statistics, in the order of `values`."""
    from scipy.special import ndtri

    rows = np.flatnonzero(np.isfinite(values))
    quantiles = np.full(len(values), np.nan)
    ranks = np.arange(1, len(rows) + 1)
    quantiles[rows[np.argsort(values[rows])]] = ndtri((ranks - 0.375) / (len(rows) + 0.25))
    return quantiles


def draw_quartile_line(ax: "Axes", values: FloatArray) -> None:
    if np.isfinite(values).any():
        low, high = np.quantile(values[np.isfinite(values)], [0.25, 0.75])
        x_limits = np.array(ax.get_xlim())
        ax.plot(
            x_limits, (low + high) / 2 + x_limits * (high - low) / 1.349, color=BLUE, linewidth=1.2
        )


def _draw_histogram(ax: "Axes", values: FloatArray) -> None:
    if len(values):
        bins = int(np.clip(np.sqrt(len(values)), 5, 50))
        # Pad the range, so that bins have nonzero width when residuals differ only by rounding.
        margin = np.abs(values).max() * 1e-6 or 0.5
        counts, edges = np.histogram(values, bins, (values.min() - margin, values.max() + margin))
        ax.stairs(counts, edges, fill=True, facecolor=BAND_COLOR, edgecolor=GREY, linewidth=0.8)
