"""The base view of a fit: its header values, notes and residual plot."""

from typing import Generic, TypeVar

from steadfit.design.sample import describe_dropped_rows
from steadfit.models.base import Fit
from steadfit.rendering.diagnostic_plots import create_residual_chart
from steadfit.rendering.document import Block, KeyValueTable, Paragraph
from steadfit.rendering.figures import ChartFactories
from steadfit.rendering.formatting import format_confidence
from steadfit.rendering.provenance import build_reproducibility_section
from steadfit.rendering.report import Section
from steadfit.views.base import View

FitT = TypeVar("FitT", bound=Fit)


class FitView(View, Generic[FitT]):
    def __init__(self, fit: FitT) -> None:
        self.fit, self.title, self.formula = fit, fit.title, fit.formula

    @property
    def confidence(self) -> str:
        """The confidence level of the limits that this view shows, as in "95%"."""
        return format_confidence(self.fit.limit_alpha)

    def build_blocks(self) -> list[Block]:
        """Return the tables and paragraphs that follow the header of the summary."""
        return []

    def build_header_values(self) -> dict[str, object]:
        """Return the labelled values in the header of the summary."""
        fit = self.fit
        values: dict[str, object] = {"Formula": fit.formula, "Observations": fit.nobs}
        if dropped := describe_dropped_rows(fit.sample):
            values["Rows not used"] = dropped
        return values | {label: getattr(fit, name) for name, label in fit.statistics.items()}

    def build_body(self) -> list[Block]:
        warnings = [Paragraph(note, is_warning=True) for note in self.fit.notes]
        return [KeyValueTable(self.build_header_values()), *warnings, *self.build_blocks()]

    def charts(self) -> ChartFactories:
        """Return a chart factory for each kind of plot. The first is the default."""
        fit = self.fit
        return {
            "residuals": lambda: create_residual_chart(fit.fitted, fit.resid, fit.sample.labels)
        }

    def build_sections(self) -> list[Section]:
        """Return the report sections of this fit."""
        return [
            Section("The fit", self.build_body()),
            Section("Plots", list(self.build_report_charts().values())),
            build_reproducibility_section([self.fit.call], describe_dropped_rows(self.fit.sample)),
        ]
