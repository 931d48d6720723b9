"""The view of a forward search. A model adds its notes and statistics in a subclass."""

from typing import Any

import numpy as np
import pandas as pd

from steadfit.design.sample import describe_dropped_rows
from steadfit.models.base import Fit
from steadfit.notes import Note
from steadfit.rendering.document import Block, Heading, KeyValueTable, Paragraph, Table
from steadfit.rendering.figures import Chart, ChartFactories
from steadfit.rendering.provenance import build_reproducibility_section, format_call
from steadfit.rendering.report import Section
from steadfit.search.adapters.base import Adapter
from steadfit.search.detection.standardization import EXPECTED_VALUE
from steadfit.search.result import Search
from steadfit.views.base import View
from steadfit.views.search import charts, findings, notes, tables
from steadfit.views.search.statistics import COMMON_STATISTICS, StatisticCatalog

_MAX_SUMMARY_ROW_COUNT = 20
_MAX_REPORT_ROW_COUNT = 200
_REDUNDANT_REPORT_CHARTS = ("overview", "aic", "llf")  # Other charts of a report show the same.


class SearchView(View):
    statistic_catalog: StatisticCatalog = COMMON_STATISTICS

    def __init__(self, search: Search[Fit]) -> None:
        self.search, self.title, self.formula = search, search.title, search.formula
        # A subclass narrows the types of these three.
        self.adapter: Adapter[Any, Any] = search.adapter
        self.fit: Fit = search.fit
        self.clean_fit: Fit = search.clean_fit

    # The methods that a model's view may override.

    def list_model_notes(self) -> list[Note]:
        """Return the caveats that are specific to the model."""
        return []

    def list_untested_changes(self) -> list[str]:
        """Return a clause for each change of conclusion that no p-value in `impact` shows."""
        return []

    def describe_scores(self) -> str:
        """Return a sentence that defines the observed and expected values and the residuals."""
        kind = "in robust SDs" if self.fit.is_gaussian else "normal scores"
        return f"Expected values are from the fit without the outliers, and residuals are {kind}."

    def suggest_remedy(self) -> str:
        """Return a sentence of advice for errors that are not Gaussian."""
        errors = self.search.error_model
        if not self.fit.is_gaussian:
            return "These are normal scores under the model, so look for a missing term."
        if errors.is_skewed or EXPECTED_VALUE in errors.variance_trend:
            return "Try another scale for the response (fan_search compares them), or a gamma glm."
        if errors.variance_trend:
            return "Weights would give more precise estimates and truer standard errors."
        return "Estimates stay valid, but prediction limits are too narrow far in the tails."

    # `Search.verdict`, `Search.conclusion` and `Search.notes`.

    def format_verdict(self) -> str:
        search = self.search
        flagged_labels = search.labels[search.flagged].tolist()
        return findings.format_verdict(flagged_labels, len(search.labels), search.unit)

    def format_conclusion(self) -> str:
        if not self.search.flagged.any():
            return ""
        return findings.format_conclusion(self.search, self.list_untested_changes())

    def list_notes(self) -> list[Note]:
        with np.errstate(all="ignore"):
            return [
                *notes.list_diagnostic_notes(self.search, self.suggest_remedy()),
                *notes.list_verdict_notes(self.search),
                *notes.list_step_notes(self.search),
                *self.list_model_notes(),
            ]

    # The summary, the plots and the report.

    def build_body(self) -> list[Block]:
        search = self.search
        sizes = f"{search.path.sizes[0]:,} to {search.size:,}"
        extreme_units = self._tabulate_extreme_units(_MAX_SUMMARY_ROW_COUNT)
        return [
            KeyValueTable({"Formula": self.formula, "Subset sizes": sizes}),
            *map(Paragraph, filter(None, [search.verdict, search.conclusion])),
            Table(f"The most extreme {search.unit}s", *extreme_units),
            *tables.build_impact_tables(search),
            *map(Paragraph, search.notes),
        ]

    def charts(self) -> ChartFactories:
        return charts.list_chart_factories(self.search, self.statistic_catalog)

    def build_report_charts(self) -> dict[str, Chart]:
        """Return every chart of the search, then those of its fit."""
        fit_charts = charts.create_fit_charts(self.search)
        return super().build_report_charts() | {
            f"fit_{kind}": chart for kind, chart in fit_charts.items()
        }

    def build_sections(self) -> list[Section]:
        search, fit = self.search, self.fit
        omitted = [*_REDUNDANT_REPORT_CHARTS, *(["deviance"] if fit.is_gaussian else [])]
        search_charts = [create() for kind, create in self.charts().items() if kind not in omitted]
        options = {name: value for name, value in search.options.items() if value is not None}
        calls = [fit.call, format_call("search = sf.forward_search", ["fit"], options)]
        sentences = filter(None, [search.verdict, search.conclusion, *search.notes])
        warnings = [Paragraph(note, is_warning=True) for note in fit.notes]
        table, note = self._tabulate_extreme_units(_MAX_REPORT_ROW_COUNT)
        fit_blocks = [Heading(fit.title), *fit.view.build_body()]
        fit_charts = charts.create_fit_charts(search).values()
        return [
            Section("Finding", [*map(Paragraph, sentences), *warnings], is_highlighted=True),
            Section(
                f"The most extreme {search.unit}s", tables.build_review_blocks(search, table, note)
            ),
            Section("Their impact", tables.build_impact_tables(search)),
            Section("The search", search_charts),
            Section("The fit on all rows", [*fit_blocks, *fit_charts]),
            build_reproducibility_section(
                calls, describe_dropped_rows(fit.sample), search.options["seed"]
            ),
        ]

    def _tabulate_extreme_units(self, max_count: int) -> tuple[pd.DataFrame, str]:
        return tables.tabulate_extreme_units(self.search, max_count, self.describe_scores())
