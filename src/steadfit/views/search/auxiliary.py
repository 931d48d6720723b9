"""The views of the fan and added-variable searches."""

from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from steadfit.design.sample import describe_dropped_rows
from steadfit.errors import format_list
from steadfit.rendering import search_plots
from steadfit.rendering.document import Block, KeyValueTable, Paragraph, Table
from steadfit.rendering.figures import Chart, ChartFactories
from steadfit.rendering.formatting import format_label
from steadfit.rendering.provenance import build_reproducibility_section
from steadfit.rendering.report import Section
from steadfit.search.added_variable import AddedVariables
from steadfit.search.auxiliary_search import AuxiliarySearch
from steadfit.search.fan import Fan
from steadfit.views.base import View
from steadfit.views.search.panels import create_timeline, select_columns

if TYPE_CHECKING:
    from steadfit.rendering.canvas import Canvas

_CRITICAL_VALUE = 2.5758293035489004  # Two-sided 99%, for a standard normal statistic.
_MAX_LINE_COUNT = 12


class AuxiliarySearchView(View):
    chart_kind: ClassVar[str]  # The `kind` of the only plot.

    def __init__(self, result: AuxiliarySearch) -> None:
        self.result, self.title, self.formula = result, result.title, result.formula

    @abstractmethod
    def build_findings(self) -> list[Block]:
        """Return the conclusion and the table of the summary."""

    @abstractmethod
    def create_chart(self, *, steps: Any = None) -> Chart:
        """Return the plot. The keyword parameters are its options."""

    def build_body(self) -> list[Block]:
        facts = KeyValueTable({"Formula": self.formula, "Observations": self.result.fit.nobs})
        return [facts, *self.build_findings()]

    def charts(self) -> ChartFactories:
        return {self.chart_kind: self.create_chart}

    def build_sections(self) -> list[Section]:
        result, fit = self.result, self.result.fit
        options = "".join(f", {name}={value!r}" for name, value in result.options.items())
        calls = [fit.call and f"fit = {fit.call}", f"sf.{result.function_name}(fit{options})"]
        return [
            Section(
                "Finding",
                [*self.build_body(), *self.build_report_charts().values()],
                is_highlighted=True,
            ),
            build_reproducibility_section(
                calls, describe_dropped_rows(fit.sample), result.options["seed"]
            ),
        ]

    def _create_line_chart(
        self, table: pd.DataFrame, axis_label: str, guide: str, steps: Any
    ) -> Chart:
        # Each search has its own outliers, so no clean size is marked.
        timeline = replace(create_timeline(self.result.reference_search, steps), clean_size=None)

        def draw(canvas: "Canvas") -> None:
            ax, band = canvas.create_panel(), (-_CRITICAL_VALUE, _CRITICAL_VALUE)
            search_plots.draw_monitoring_lines(
                ax, timeline, table, axis_label, band=band, include=band
            )

        return Chart(self.title, guide, draw)


class FanView(AuxiliarySearchView):
    chart_kind = "fan"
    result: Fan

    def build_findings(self) -> list[Block]:
        table, best = self.result.table, self.result.best
        search, score = self.result.searches[best], table.loc[best, "clean_score"]
        outliers = format_list(map(format_label, search.outliers))
        sentences = [
            f"The best of these powers is {best:g}: {search.formula}.",
            f"On that scale the search flags: {outliers}."
            if outliers
            else "On that scale no row is flagged.",
        ]
        if abs(score) > _CRITICAL_VALUE:
            sentences.append(
                f"Yet its score, {score:.2f}, is beyond ±2.58: try a somewhat "
                f"{'higher' if score > 0 else 'lower'} power, or other terms."
            )
        elif outliers and abs(table.loc[best, "score"]) > _CRITICAL_VALUE:
            sentences.append("Only the flagged rows make the test on all rows reject it.")
        note = (
            "A score beyond ±2.58 rejects a power at about 1%. clean_score is that of the last "
            "step before the power's own outliers enter."
        )
        return [
            Paragraph(" ".join(sentences)),
            Table("Powers", table.rename(index="{:g}".format), note),
        ]

    def create_chart(self, *, steps: Any = None) -> Chart:
        guide = (
            "Each line tests one power of the response as its own search grows. A good power stays "
            "in the band. One that leaves early is wrong for most rows; one that leaves in the "
            "last steps is rejected by a few."
        )
        table = self.result.statistics.rename(columns="λ = {:g}".format)
        return self._create_line_chart(table, "Score statistic", guide, steps)


class AddedVariablesView(AuxiliarySearchView):
    chart_kind = "tvalues"
    result: AddedVariables

    def build_findings(self) -> list[Block]:
        note = (
            "Significance is at 1%, and has been as it is on all rows since the subset size shown. "
            f"A size near {self.result.fit.nobs:,} means that the last few rows decide it."
        )
        return [Table("Coefficients", self.result.table.rename_axis(None), note)]

    def create_chart(self, *, steps: Any = None, coefficients: Any = None) -> Chart:
        guide = (
            "Each line comes from a search that ignores its own column. The t of a real effect "
            "drifts steadily out of the 99% band; a late jump is the work of a few rows."
        )
        t_values = self.result.statistics
        default = t_values.columns[:_MAX_LINE_COUNT]
        table = select_columns(t_values, "coefficients", coefficients, default)
        return self._create_line_chart(table, "t statistic", guide, steps)
