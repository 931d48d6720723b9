"""The charts of a search's coefficients and tests."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from steadfit.models.base import Fit
from steadfit.models.coefficients import CoefficientFit
from steadfit.rendering import search_plots
from steadfit.rendering.figures import Chart
from steadfit.rendering.formatting import format_confidence, format_label
from steadfit.search.result import Search
from steadfit.views.search.panels import SearchPanels, select_columns

if TYPE_CHECKING:
    from steadfit.rendering.canvas import Canvas

MAX_PANEL_COUNT = 9
T_BAND = (-1.96, 1.96)  # Two-sided 95%, for a standard normal statistic.
_MAX_TERM_COUNT = 18
_SELECTION_CAVEAT = "Subsets are chosen for their fit, so these p-values describe and do not test."


def create_params_chart(
    search: Search[Fit], *, steps: Any = None, coefficients: Any = None
) -> Chart:
    assert isinstance(search.clean_fit, CoefficientFit)
    panels, params = SearchPanels(search, steps), search.params
    default = panels.coefficients_by_shift[:MAX_PANEL_COUNT]
    table = select_columns(params, "coefficients", coefficients, default)
    limits = search.clean_fit.conf_int(search.fit.limit_alpha)
    bands = {name: (lower, upper) for name, lower, upper in limits.itertuples()}
    guide = (
        f"Each estimate as the subset grows, over its {format_confidence(search.fit.limit_alpha)} "
        "limits without any flagged rows. A line "
        "that leaves the band at the end is an estimate that the last rows decide."
    )
    title = _format_title("Coefficients", table, params)
    return _create_grid_chart(panels, table, title, guide, "Estimate", bands)


def create_t_chart(search: Search[Fit], *, steps: Any = None, coefficients: Any = None) -> Chart:
    panels, t_values = SearchPanels(search, steps), search.corrected_tvalues
    default = panels.coefficients_by_shift[:MAX_PANEL_COUNT]
    table = select_columns(t_values, "coefficients", coefficients, default)
    qualifier = ", corrected for trimming" if search.adapter.scale_is_estimated else ""
    guide = (
        f"Each estimate over its standard error{qualifier}. Inside "
        "the band it is not significant at about 5%: crossing the edge changes the conclusion."
    )
    title, bands = _format_title("t statistics", table, t_values), dict.fromkeys(table, T_BAND)
    return _create_grid_chart(panels, table, title, guide, "t statistic", bands)


def create_random_sd_chart(
    search: Search[Fit], *, steps: Any = None, coefficients: Any = None
) -> Chart:
    sds = search.random_sd
    table = select_columns(sds, "coefficients", coefficients, sds.columns[:MAX_PANEL_COUNT])
    guide = (
        "The standard deviation of each random effect. A jump at the end means that the last rows "
        "decide how the variation is divided between and within groups."
    )
    panels, title = SearchPanels(search, steps), _format_title("Random effects", table, sds)
    return _create_grid_chart(panels, table, title, guide, "Standard deviation", {})


def create_anova_chart(
    search: Search[Fit], *, steps: Any = None, terms: Any = None, type: Any = 3
) -> Chart:
    guide = "A term is not significant at 5% while its line is in the shaded band."
    panels, compute = SearchPanels(search, steps), partial(search.anova, type=type)
    return _create_p_value_chart(panels, compute, terms, "Tests by term", guide)


def create_proportionality_chart(
    search: Search[Fit], *, steps: Any = None, terms: Any = None
) -> Chart:
    guide = "Below the shaded band, a term's hazard ratio appears to change over time."
    panels, compute = SearchPanels(search, steps), search.proportionality
    return _create_p_value_chart(panels, compute, terms, "Proportional hazards", guide)


def _format_title(title: str, selected: pd.DataFrame, available: pd.DataFrame) -> str:
    count, total = selected.shape[1], available.shape[1]
    return f"{title} ({count} of {total:,})" if total > count else title


def _create_grid_chart(
    panels: SearchPanels,
    table: pd.DataFrame,
    title: str,
    guide: str,
    axis_label: str,
    bands: Mapping[str, tuple[float, float]],
) -> Chart:
    """Return a chart with a panel for each column of `table`, shaded within its band."""

    def draw(canvas: "Canvas") -> None:
        axes = canvas.create_panels(table.shape[1], height=2.8 if table.shape[1] <= 3 else None)
        for ax, column in zip(axes, table.columns, strict=True):
            band = bands.get(column, (np.nan, np.nan))
            options: dict[str, Any] = {}
            if np.isfinite(band).all():
                options = {"band": band, "include": band}
            search_plots.draw_monitoring_lines(
                ax, panels.timeline, table[[column]], axis_label, **options
            )
            ax.set_title(format_label(column, 30))

    return Chart(title, guide, draw)


def _create_p_value_chart(
    panels: SearchPanels, compute: Callable[..., pd.DataFrame], terms: Any, title: str, guide: str
) -> Chart:
    def draw(canvas: "Canvas") -> None:
        table = compute(steps=panels.refit_sizes)
        table = select_columns(table, "terms", terms, table.columns[:_MAX_TERM_COUNT])
        search_plots.draw_p_values(canvas.create_panel(height=3.4), panels.timeline, table)

    return Chart(title, f"{guide} {_SELECTION_CAVEAT}", draw)
