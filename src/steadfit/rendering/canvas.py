"""Styled figures and axes, created without pyplot or changes to the global rcParams."""

import io
import math
import textwrap
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, NullFormatter, ScalarFormatter

from steadfit.errors import SteadfitError, warn
from steadfit.rendering.figures import GREY, GRID_COLOR, PALETTE, TEXT_COLOR
from steadfit.rendering.formatting import escape_control_characters

FIGURE_WIDTH_INCHES = 8.0
_DOTS_PER_INCH = 150
_FILE_BACKENDS = ("agg", "cairo", "pdf", "pgf", "ps", "svg", "template")
# matplotlib exposes these only as process-wide rcParams, so `_SAVE_LOCK` serializes saving.
_SAVE_RC_PARAMS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "steadfit",
    "savefig.bbox": None,
}
_SAVE_LOCK = threading.RLock()


class StandaloneFigure(Figure):
    """A figure that is not registered with pyplot but can display in a notebook or window."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        """Call `Figure.savefig` under `_SAVE_LOCK`, isolated from other threads' rcParams."""
        with _SAVE_LOCK:
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        stream = io.BytesIO()
        self.savefig(stream, format="png")
        return stream.getvalue()

    def show(self, warn: bool = True) -> None:
        """Open the figure in a window."""
        show_figures([self])


class Canvas:
    """The drawing target of a chart: a new figure, or the user-supplied axes `ax`."""

    def __init__(self, ax: Axes | Sequence[Axes] | None) -> None:
        self._user_axes: list[Axes] = (
            [] if ax is None else list(np.ravel(np.asarray(ax, dtype=object)))
        )
        if ax is not None and not (
            self._user_axes and all(isinstance(a, Axes) for a in self._user_axes)
        ):
            raise SteadfitError(f"ax must be a matplotlib Axes or a list of them, not {ax!r}.")
        root = self._user_axes[0].get_figure(root=True) if self._user_axes else None
        self.figure: Figure = root or StandaloneFigure(layout="constrained", facecolor="white")
        self._unrelated_axes = [other for other in self.figure.axes if other not in self._user_axes]
        self._panels: list[Axes] = []

    def create_panel(self, **layout: Any) -> Axes:
        """Return the axes of a single-panel chart."""
        return self.create_panels(1, **layout)[0]

    def create_panels(
        self,
        panel_count: int,
        *,
        column_count: int | None = None,
        height: float | None = None,
        projection: str | None = None,
    ) -> list[Axes]:
        """Return a grid of `panel_count` axes, `height` inches per row. Call once per chart."""
        column_count = column_count or (2 if panel_count == 4 else min(panel_count, 3))
        row_count = math.ceil(panel_count / column_count)
        if len(self._user_axes) == panel_count and projection in (None, self._user_axes[0].name):
            self._panels = self._user_axes
        else:
            height = height or (4.2 if panel_count == 1 else 3.2 if row_count == 1 else 2.5)
            grid = self._create_grid(row_count, column_count, panel_count, height)
            self._panels = [
                self.figure.add_subplot(grid[k], projection=projection) for k in range(panel_count)
            ]
        for ax in self._panels:
            _apply_axes_style(ax)
        return self._panels

    def _create_grid(
        self, row_count: int, column_count: int, panel_count: int, height: float
    ) -> Any:
        if not self._user_axes:
            self.figure.set_size_inches(FIGURE_WIDTH_INCHES, row_count * height + 0.4)
            return self.figure.add_gridspec(row_count, column_count, wspace=0.05, hspace=0.05)
        subplot_spec = self._user_axes[0].get_subplotspec()
        if len(self._user_axes) > 1 or subplot_spec is None:
            raise SteadfitError(
                f"This plot has {panel_count} panels: ax must be {panel_count} axes or one "
                f"subplot, got {len(self._user_axes)} axes."
            )
        self._user_axes[0].set_axis_off()
        return subplot_spec.subgridspec(row_count, column_count)

    def finalize_figure(self, title: str, caption: str | None) -> Figure:
        """Add `title` and `caption`, and disable mathtext and TeX in all text."""
        title_style: dict[str, Any] = {"fontsize": 12, "fontweight": "bold", "color": TEXT_COLOR}
        texts = []
        if title and self._user_axes:
            panel_title = self._user_axes[0].get_title()
            self._user_axes[0].set_title(
                f"{title}\n{panel_title}" if panel_title else title, fontsize=10, color=TEXT_COLOR
            )
        elif title:
            texts.append(
                self.figure.suptitle(_wrap_lines(title, 78), x=0.01, ha="left", **title_style)
            )
        if caption:
            texts.append(self._add_caption(_wrap_lines(caption, 120)))
        for ax in self.figure.axes:
            if ax not in self._unrelated_axes:
                _format_axis_labels(ax)
                texts += ax.findobj(Text) if self._user_axes else []
        for text in texts if self._user_axes else self.figure.findobj(Text):
            text.set(parse_math=False, usetex=False)
            text.set_text("\n".join(map(escape_control_characters, text.get_text().split("\n"))))
        return self.figure

    def _add_caption(self, caption: str) -> Text:
        style: dict[str, Any] = {"fontsize": 8.5, "color": TEXT_COLOR, "ha": "left"}
        if not self._user_axes:
            return self.figure.supxlabel(caption, x=0.01, **style)
        return self._user_axes[0].annotate(
            caption, (0, 0), (0, -38), "axes fraction", "offset points", va="top", **style
        )


def _wrap_lines(text: str, width: int) -> str:
    return "\n".join(textwrap.fill(line, width) for line in str(text).split("\n"))


def _apply_axes_style(ax: Axes) -> None:
    ax.set_prop_cycle(color=PALETTE)
    ax.set_facecolor("white")
    ax.tick_params(labelsize=8, color=GREY, labelcolor=TEXT_COLOR, length=3)
    if ax.name == "rectilinear":
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(GREY)
        ax.grid(color=GRID_COLOR, linewidth=0.6)
        ax.set_axisbelow(True)


def _format_axis_labels(ax: Axes) -> None:
    """Set label font sizes, and use tick formatters that emit no mathtext."""
    ax.title.set(fontsize=9.5, color=TEXT_COLOR)
    for axis in (getattr(ax, name) for name in ("xaxis", "yaxis", "zaxis") if hasattr(ax, name)):
        axis.label.set(fontsize=9, color=TEXT_COLOR)
        axis.get_offset_text().set_fontsize(8)
        formatter = axis.get_major_formatter()
        if isinstance(formatter, ScalarFormatter):
            formatter.set_useMathText(False)
        elif axis.get_scale() != "linear" and not isinstance(formatter, FuncFormatter):
            axis.set_major_formatter(lambda value, _: f"{value:g}")
            axis.set_minor_formatter(NullFormatter())


def save_figure(figure: Figure, stream: BinaryIO, file_format: str) -> None:
    """Write `figure` to `stream`. SVG output is deterministic and uses text elements."""
    metadata = (
        dict.fromkeys(["Date", "Creator", "Format", "Type"]) if file_format == "svg" else None
    )
    with _apply_save_rc_params(), warnings.catch_warnings():
        if file_format == "svg":  # SVG text is rendered with the viewer's fonts.
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(stream, format=file_format, dpi=_DOTS_PER_INCH, metadata=metadata)


@contextmanager
def _apply_save_rc_params() -> Iterator[None]:
    """Unlike `rc_context`, this does not revert settings that other threads change meanwhile."""
    with _SAVE_LOCK:
        previous = {name: matplotlib.rcParams[name] for name in _SAVE_RC_PARAMS}
        try:
            matplotlib.rcParams.update(_SAVE_RC_PARAMS)
            yield
        finally:
            matplotlib.rcParams.update(previous)


def show_figures(figures: Iterable[Figure]) -> None:
    """Open `figures` in windows and block until they are closed."""
    from matplotlib import pyplot

    if pyplot.get_backend().lower() in _FILE_BACKENDS:
        warn("There is no screen to show the plots on. Write them to files instead.")
        return
    for figure in figures:
        figure_factory: Any = lambda *_, figure=figure, **__: figure  # noqa: E731
        pyplot.figure(FigureClass=figure_factory)
    pyplot.show()
