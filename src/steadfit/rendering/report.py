"""Rendering of blocks and charts as one self-contained HTML file."""

import base64
import gzip
import io
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from steadfit.errors import SteadfitError
from steadfit.rendering.document import Block, Paragraph
from steadfit.rendering.drawing import render_chart
from steadfit.rendering.figures import Chart
from steadfit.rendering.files import PathLike, validate_output_path, write_text
from steadfit.rendering.formatting import escape_control_characters
from steadfit.rendering.marks import TOOLTIPS_BY_AXES
from steadfit.rendering.markup import render_block_html
from steadfit.rendering.progress import track_progress

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CONTENT_BYTES = 4_800_000  # Leaves space for the template within the 5 MB file limit.
MAX_TABLE_ROWS = 240
_MAX_TEXT_FRACTION = 0.5
_TOOLTIP_RESOLUTION = 2000  # Tooltip coordinates are integers; this is the figure width.


@dataclass(frozen=True)
class Section:
    """A titled sequence of blocks and charts. `is_highlighted` marks the main finding."""

    title: str
    items: Sequence[Block | Chart]
    is_highlighted: bool = False
    max_rows: int = MAX_TABLE_ROWS


@dataclass(frozen=True)
class Chapter:
    """The report content of one fit or search. The first chapter's title is the page title."""

    title: str
    subtitle: str
    sections: Sequence[Section]


@dataclass
class _PageState:
    """The accumulated content and the remaining size budget."""

    remaining_bytes: int = MAX_CONTENT_BYTES
    chapters: list[dict[str, Any]] = field(default_factory=list)
    charts: list[tuple[dict[str, Any], Chart]] = field(default_factory=list)
    plotly: str = ""

    def try_reserve(self, *texts: str) -> bool:
        size = sum(len(text.encode()) for text in texts)
        if fits := size <= self.remaining_bytes:
            self.remaining_bytes -= size
        return fits


def validate_report_path(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Raise if `path` is not writable, has a non-HTML suffix or is an existing non-HTML file."""
    target = validate_output_path(path, inputs=inputs)
    if target.suffix.lower() in (".html", ".htm"):
        return
    if target.exists() and target.stat().st_size:  # It may be a data file.
        raise SteadfitError(
            f"Cannot write {path}: it exists and is not HTML. Choose a name ending in .html."
        )
    if target.suffix:
        raise SteadfitError(
            f"Cannot write {path}: a report is HTML, which a browser can print or save as PDF. "
            "Choose a name ending in .html."
        )


def write_html_report(
    path: PathLike, chapters: Iterable[Chapter], inputs: Sequence[PathLike] = ()
) -> None:
    """Write a report, adding `chapters` and then their charts within `MAX_CONTENT_BYTES`."""
    validate_report_path(path, inputs)
    page, is_complete = _PageState(), True
    for chapter in chapters:
        if page.remaining_bytes < MAX_CONTENT_BYTES * (1 - _MAX_TEXT_FRACTION):
            is_complete = False
            break
        _add_chapter(page, chapter)
    with track_progress("Drawing the report", len(page.charts)) as advance:
        omitted_titles = set()  # The same plot of a later fit would exceed the limit too.
        for item, chart in page.charts:
            if chart.title not in omitted_titles:
                _add_svg(page, item, chart)
            if "svg" not in item:
                omitted_titles.add(chart.title)
            advance(1)
    for item, chart in page.charts:
        if chart.create_interactive is not None and "svg" in item and find_spec("plotly"):
            _add_interactive(page, item, chart.create_interactive().to_json())
    write_text(_load_template().render(page=page, is_complete=is_complete), path, inputs=inputs)


def _add_chapter(page: _PageState, chapter: Chapter) -> None:
    sections = []
    for section in chapter.sections:
        items = [_build_item(page, content, section.max_rows) for content in section.items]
        sections.append(
            {"title": section.title, "is_highlighted": section.is_highlighted, "content": items}
        )
    title, subtitle = (
        escape_control_characters(text)[:500] for text in (chapter.title, chapter.subtitle)
    )
    # The subtitle recurs in the table of contents, and escaping may lengthen it sixfold.
    page.remaining_bytes -= 12 * len(title + subtitle) + 200 * len(sections)
    page.chapters.append({"title": title, "subtitle": subtitle, "sections": sections})


def _build_item(page: _PageState, content: Block | Chart, max_rows: int) -> dict[str, Any]:
    if isinstance(content, Chart):
        item = {"html": _render_omission_note(f"The plot “{content.title[:80]}”")}
        page.charts.append((item, content))
        return item
    html = render_block_html(content, max_rows)
    return {"html": html if page.try_reserve(html) else _render_omission_note("A very large table")}


def _render_omission_note(subject: str) -> str:
    return render_block_html(Paragraph(f"{subject} is left out, to keep this file under 5 MB."))


def _add_svg(page: _PageState, item: dict[str, Any], chart: Chart) -> None:
    from markupsafe import escape

    from steadfit.rendering.canvas import save_figure

    figure, stream = render_chart(chart, title=""), io.BytesIO()
    if engine := figure.get_layout_engine():  # Avoids a second, layout-only draw in savefig.
        engine.execute(figure)
        figure.set_layout_engine(None)
    save_figure(figure, stream, "svg")
    svg = stream.getvalue().decode()
    # Remove group ids, which would repeat across figures, and truncate coordinates to 0.01 pt.
    svg = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
    svg = re.sub(r"<path [^>]*>|<use [^>]*>", lambda tag: _round_coordinates(tag[0]), svg)
    title, description = (
        escape_control_characters(chart.title),
        escape_control_characters(chart.description),
    )
    texts = {
        "title": escape(title),
        "description": escape(description),
        "tooltips": escape(_serialize_tooltips(figure, chart.unit_name)),
    }
    if page.try_reserve(svg, *texts.values(), *texts["title"]):
        item.update(texts, svg=svg)


def _round_coordinates(tag: str) -> str:
    return " ".join(re.sub(r"(\d\.\d\d)\d{3,}", r"\1", tag).split()) if "scale" not in tag else tag


def _serialize_tooltips(figure: "Figure", unit_name: str) -> str:
    """Return JSON with one entry per tooltip: its label, then x and y of each of its points."""
    aspect = figure.get_figheight() / figure.get_figwidth()
    tooltips = []
    for ax in figure.axes:
        for x, y, names in TOOLTIPS_BY_AXES.get(ax, []) if ax.name == "rectilinear" else []:
            data = np.stack([np.broadcast_to(x, y.shape).ravel(), y.ravel()], axis=1)
            display_coordinates = ax.transData.transform(data)
            is_visible = np.asarray(
                ((display_coordinates >= ax.bbox.min) & (display_coordinates <= ax.bbox.max)).all(
                    axis=1
                )
            )
            figure_coordinates = figure.transFigure.inverted().transform(
                np.where(is_visible[:, None], display_coordinates, 0)
            )
            coordinates = np.rint(
                (figure_coordinates * [1, -aspect] + [0, aspect]) * _TOOLTIP_RESOLUTION
            ).astype(int)
            coordinates[~is_visible] = -1
            rows = coordinates.reshape(len(names), -1).tolist() if names else []
            tooltips += [
                [name, *row] for name, row in zip(names, rows, strict=True) if max(row) >= 0
            ]
    return json.dumps(
        {"unitName": unit_name, "resolution": _TOOLTIP_RESOLUTION, "tooltips": tooltips},
        separators=(",", ":"),
    )


def _add_interactive(page: _PageState, item: dict[str, Any], figure: str) -> None:
    """Embed a plotly figure. The library alone is nearly 5 MB, so both are compressed."""
    from plotly.offline import get_plotlyjs

    library, compressed_figure = (
        "" if page.plotly else _compress_to_base64(get_plotlyjs()),
        _compress_to_base64(figure),
    )
    if page.try_reserve(library, compressed_figure):
        page.plotly += library
        item["interactive"] = compressed_figure


def _compress_to_base64(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def _load_template() -> Any:
    import jinja2

    loader = jinja2.PackageLoader("steadfit.rendering", "templates")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("report.html")
