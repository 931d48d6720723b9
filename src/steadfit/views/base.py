"""The base class of views: from blocks and charts to a summary, a plot or a report."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from steadfit.rendering.document import Block, Heading
from steadfit.rendering.drawing import render_chart
from steadfit.rendering.figures import Chart, ChartFactories
from steadfit.rendering.files import PathLike
from steadfit.rendering.report import Chapter, Section, write_html_report
from steadfit.rendering.text import Summary
from steadfit.validation import validate_choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class View(ABC):
    """The presentation of one result, which is the only argument of a subclass's constructor."""

    title: str
    formula: str

    @abstractmethod
    def build_body(self) -> list[Block]:
        """Return the blocks of the summary, without its heading."""

    def charts(self) -> ChartFactories:
        """Return a chart factory for each kind of plot. The first is the default."""
        return {}

    def build_report_charts(self) -> dict[str, Chart]:
        """Return the plots of a report, each under a name that is valid in a file name."""
        return {kind: factory() for kind, factory in self.charts().items()}

    def build_sections(self) -> list[Section]:
        """Return the sections of the report."""
        return [Section(self.title, [*self.build_body(), *self.build_report_charts().values()])]

    def build_chapter(self) -> Chapter:
        """Return this result's part of a report."""
        return Chapter(self.title, self.formula, self.build_sections())

    def build_summary_blocks(self) -> list[Block]:
        return [Heading(self.title), *self.build_body()]

    def create_summary(self) -> Summary:
        return Summary(self.build_summary_blocks())

    def draw_plot(self, kind: str | None, options: Mapping[str, Any]) -> "Figure":
        """Pass the chart factory its own `options`, and the rest to `render_chart`."""
        charts = self.charts()
        factory = charts[
            next(iter(charts)) if kind is None else validate_choice("kind", kind, charts)
        ]
        names, remaining = list(inspect.signature(factory).parameters), dict(options)
        chart = factory(**{name: remaining.pop(name) for name in names if name in options})
        return render_chart(chart, factory_options=names, **remaining)

    def write_report(self, path: PathLike) -> None:
        write_html_report(path, [self.build_chapter()])
