"""The chart factories of a search, selected by the capabilities of its adapter."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from steadfit.models.base import Fit
from steadfit.rendering import search_plots
from steadfit.rendering.figures import Chart, ChartFactories
from steadfit.rendering.formatting import format_label
from steadfit.search.adapters.capabilities import (
    SupportsCuts,
    SupportsLeverage,
    SupportsProportionalityTests,
    SupportsResiduals,
)
from steadfit.search.result import Search
from steadfit.views.search.coefficient_charts import (
    T_BAND,
    create_anova_chart,
    create_params_chart,
    create_proportionality_chart,
    create_random_sd_chart,
    create_t_chart,
)
from steadfit.views.search.panels import SearchPanels, has_normal_envelopes
from steadfit.views.search.statistics import StatisticCatalog, StatisticPlot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from steadfit.rendering.canvas import Canvas

_MAX_OVERVIEW_PANEL_COUNT = 4
_MAX_OVERVIEW_LINE_COUNT = 6
# These have plots of their own, but a report shows them only under "fit_statistics".
_LIKELIHOOD_COLUMNS = ("llf", "aic")


def list_chart_factories(search: Search[Fit], catalog: StatisticCatalog) -> ChartFactories:
    """Return a factory for each kind of plot that `search` supports. The first is the default."""
    adapter, has_coefficients = search.adapter, bool(len(search.params.columns))
    has_term_tests = bool(adapter.coefficient_names) and search.term_impact is not None
    has_proportionality = isinstance(adapter, SupportsProportionalityTests)
    candidates: list[tuple[str, bool, Callable[..., Chart]]] = [
        ("outlier_test", True, _create_outlier_test_chart),
        ("error_distribution", True, _create_error_distribution_chart),
        ("residuals", isinstance(adapter, SupportsResiduals), _create_residuals_chart),
        ("params", has_coefficients, create_params_chart),
        ("tvalues", has_coefficients, create_t_chart),
        ("random_params", bool(adapter.random_effect_names), create_random_sd_chart),
        ("cuts", isinstance(adapter, SupportsCuts), _create_cuts_chart),
        ("anova", has_term_tests, create_anova_chart),
        ("proportionality", has_proportionality, create_proportionality_chart),
        ("leverage", isinstance(adapter, SupportsLeverage), _create_leverage_chart),
    ]
    factories: ChartFactories = {"overview": partial(_create_overview_chart, search, catalog)}
    for kind, is_supported, create in candidates:
        if is_supported:
            factories[kind] = partial(create, search)
    columns = list(search.steps.select_dtypes("number"))
    for kind, plot in _select_statistic_plots(catalog, columns).items():
        if has_coefficients or kind != "cook":
            factories[kind] = partial(_create_statistic_chart, search, catalog, plot)
    return factories


def create_fit_charts(search: Search[Fit]) -> dict[str, Chart]:
    """Return the charts of the full fit, with the flagged rows marked wherever rows are drawn."""
    flagged = search.units.create_row_mask(search.unit_flags)
    return {
        kind: replace(chart, draw=partial(chart.draw, flagged=flagged))
        if flagged.any() and "flagged" in inspect.signature(chart.draw).parameters
        else chart
        for kind, chart in search.fit.view.build_report_charts().items()
    }


def _select_statistic_plots(
    catalog: StatisticCatalog, columns: Sequence[str]
) -> dict[str, StatisticPlot]:
    """Restrict the plots of `catalog` to `columns`, and add a plot of the remaining columns."""
    plots, covered = {}, {"min_deletion_residual", *catalog.hidden_columns}
    for kind, plot in catalog.plots.items():
        covered.update(plot.columns)
        if available := tuple(name for name in plot.columns if name in columns):
            plots[kind] = replace(plot, columns=available)
    covered.difference_update(_LIKELIHOOD_COLUMNS)
    if remaining := tuple(name for name in columns if name not in covered):
        guide = "Each changes smoothly while the entering rows agree with the model."
        plots["fit_statistics"] = StatisticPlot(remaining, "Fit statistics", guide)
    return plots


def _create_overview_chart(
    search: Search[Fit], catalog: StatisticCatalog, *, steps: Any = None
) -> Chart:
    panels = SearchPanels(search, steps)
    draw_by_title: dict[str, Callable[[Axes], None]] = {
        "Do any rows disagree?": panels.draw_outlier_test
    }
    if isinstance(search.adapter, SupportsResiduals):
        draw_by_title["Which rows?"] = panels.draw_residuals
    if len(search.params.columns):
        names, t_values = panels.coefficients_by_shift, search.corrected_tvalues
        names = [name for name in names if name != "Intercept"] or names
        table = t_values.loc[:, t_values.columns.isin(names[:_MAX_OVERVIEW_LINE_COUNT])]
        draw_by_title["Do conclusions change?"] = lambda ax: search_plots.draw_monitoring_lines(
            ax,
            panels.timeline,
            table,
            "t statistic",
            band=T_BAND,
            include=T_BAND,
            legend_position="inside",
        )
    elif isinstance(search.adapter, SupportsCuts):
        draw_by_title["Do the cuts move?"] = panels.draw_cuts
    statistics = search.steps
    for name in catalog.overview_columns:
        is_varying = name in statistics and statistics[name].max() > statistics[name].min()
        if is_varying and len(draw_by_title) < _MAX_OVERVIEW_PANEL_COUNT:
            title = "Which steps matter?" if name == "cook" else "How does the fit change?"
            draw_by_title.setdefault(title, partial(panels.draw_statistic, catalog, name))

    def draw(canvas: "Canvas") -> None:
        axes = canvas.create_panels(len(draw_by_title), height=2.9)
        for ax, (title, draw_panel) in zip(axes, draw_by_title.items(), strict=True):
            draw_panel(ax)
            ax.set_title(title, loc="left", fontsize=9.5, fontweight="bold")

    guide = "Rows join the fit from left to right, the best fitting first."
    guide += _describe_reference_lines(panels)
    return Chart(f"Forward search: {format_label(search.formula, 60)}", guide, draw)


def _describe_reference_lines(panels: SearchPanels) -> str:
    text = ""
    if panels.timeline.clean_size:
        text += f" The flagged {panels.search.unit}s enter after the dotted line."
    if panels.timeline.stretched_from:
        text += " Right of the grey line the axis is stretched, which bends every curve there."
    return text


def _create_unit_chart(
    search: Search[Fit], title: str, guide: str, draw: Callable[["Axes"], None]
) -> Chart:
    """Return a single-panel chart whose marks are rows or groups."""
    return Chart(
        title, guide, lambda canvas: draw(canvas.create_panel()), unit_name=search.unit.capitalize()
    )


def _create_outlier_test_chart(search: Search[Fit], *, steps: Any = None) -> Chart:
    panels = SearchPanels(search, steps)
    guide = (
        f"{search.unit.capitalize()}s join the fit from left to right, the best fitting first. The "
        "line is how badly the next one fits, and clean data keep it in or below the shaded band. "
        "A climb far above signals outliers; a fall after it, that they hide each other."
    )
    if not has_normal_envelopes(search):
        guide += (
            " The band is for the fitted error distribution, and covers only the tail, where the "
            "verdict is made. Crossing the dotted Gaussian envelope flags nothing."
        )
    if search.rule == "adaptive" and search.diagnostics.faulty_covariates:
        guide += " Covariate errors have a test of their own, so they need not cross the band."
    guide += _describe_reference_lines(panels)
    return _create_unit_chart(search, "Outlier test", guide, panels.draw_outlier_test)


def _create_error_distribution_chart(search: Search[Fit]) -> Chart:
    def draw(ax: "Axes") -> None:
        diagnostics = search.diagnostics
        residuals = diagnostics.standardized.imputed[diagnostics.first_units]
        compute_quantiles = diagnostics.error_model.compute_quantiles
        search_plots.draw_error_distribution(
            ax, residuals, search.flagged, search.labels, compute_quantiles
        )

    guide = (
        f"{search.error_model.description} Residuals that follow the solid line belong to that "
        "distribution, however large. Outliers stand off it, beyond a gap."
    )
    return _create_unit_chart(search, "Error distribution", guide, draw)


def _create_residuals_chart(search: Search[Fit], *, steps: Any = None, rows: Any = None) -> Chart:
    guide = (
        f"Each line is one {search.unit}'s residual as the subset grows. Lines that stand apart "
        "and then shrink at the end are outliers that the fit on all rows would hide. Among many "
        "lines, the most extreme are always drawn."
    )
    draw = partial(SearchPanels(search, steps).draw_residuals, rows=rows)
    return _create_unit_chart(search, "Residuals", guide, draw)


def _create_leverage_chart(search: Search[Fit], *, steps: Any = None, rows: Any = None) -> Chart:
    guide = (
        f"Each line starts when its {search.unit} joins. A high one has unusual predictors, and "
        "so the power to move the fit, whether or not it disagrees."
    )
    draw = partial(SearchPanels(search, steps).draw_leverage, rows=rows)
    return _create_unit_chart(search, "Leverage", guide, draw)


def _create_cuts_chart(search: Search[Fit], *, steps: Any = None) -> Chart:
    panels = SearchPanels(search, steps)
    guide = (
        "Where the step function jumps, at each subset size. A level run of marks is a stable cut; "
        "one that appears only at the end rests on the last rows."
    )
    return Chart("Cuts", guide, lambda canvas: panels.draw_cuts(canvas.create_panel(height=3.4)))


def _create_statistic_chart(
    search: Search[Fit], catalog: StatisticCatalog, plot: StatisticPlot, *, steps: Any = None
) -> Chart:
    panels = SearchPanels(search, steps)

    def draw(canvas: "Canvas") -> None:
        axes = canvas.create_panels(len(plot.columns), height=2.8)
        for ax, column in zip(axes, plot.columns, strict=True):
            panels.draw_statistic(catalog, column, ax)

    return Chart(plot.title, plot.guide, draw)
