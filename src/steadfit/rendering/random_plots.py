"""The predicted random effects of a mixed model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from steadfit.rendering import marks
from steadfit.rendering.diagnostic_plots import compute_normal_quantiles, draw_quartile_line
from steadfit.rendering.figures import Chart
from steadfit.rendering.formatting import format_label

if TYPE_CHECKING:
    from steadfit.rendering.canvas import Canvas

_LABELLED_POINT_COUNT = 3


def create_random_effects_chart(effects: Mapping[str, pd.Series]) -> Chart:
    """Create a normal Q-Q plot of each Series in `effects`, which is indexed by level.

    >>> intercepts = pd.Series([-1, 0, 1], ["a", "b", "c"])
    >>> create_random_effects_chart({"Intercept | site": intercepts}).title
    'Predicted random effects'
    """

    def draw(canvas: "Canvas") -> None:
        for ax, (name, series) in zip(
            canvas.create_panels(len(effects)), effects.items(), strict=True
        ):
            values, levels = series.to_numpy(float), series.index.to_flat_index()
            quantiles = compute_normal_quantiles(values)
            marks.draw_points(ax, quantiles, values, levels)
            draw_quartile_line(ax, values)
            largest_indices = np.argsort(-np.abs(values))[: _LABELLED_POINT_COUNT * values.any()]
            marks.label_points(
                ax, quantiles[largest_indices], values[largest_indices], levels[largest_indices]
            )
            ax.set(xlabel="Normal quantile", ylabel=format_label(name, 40))

    description = (
        "Each point is a group. Normal effects lie near the line; a point far off it is a group "
        "unlike the others. Groups with few rows are pulled towards zero."
    )
    return Chart("Predicted random effects", description, draw, unit_name="Group")
