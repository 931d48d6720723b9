"""The command's output: tables, reports, plots and standard output."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from steadfit.batch.fits import Fits
from steadfit.batch.outcome import FitOutcome
from steadfit.cli.arguments import Options
from steadfit.cli.streams import write_stdout
from steadfit.cli.unblinded_files import validate_blind_directory
from steadfit.rendering.drawing import render_chart
from steadfit.rendering.files import (
    FIGURE_FORMATS,
    serialize_json,
    validate_output_path,
    write_csv,
    write_figure,
)
from steadfit.rendering.progress import track_progress
from steadfit.rendering.report import validate_report_path
from steadfit.validation import validate_choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCREEN = "screen"


def validate_outputs(options: Options, inputs: Sequence[str]) -> None:
    """Raise before fitting if an output path or format in `options` is invalid."""
    _get_plot_format(options)
    if "report" in options:
        validate_report_path(options["report"], inputs)
    directories = [options["out"]] if "out" in options else []
    if options.get("plot", SCREEN) != SCREEN:
        directories.append(options["plot"])
    for directory in directories:
        validate_output_path(directory, inputs=inputs, is_directory=True)
        if "blind" in options:
            validate_blind_directory(directory, inputs)


def select_output_methods(options: Options) -> list[Callable[[FitOutcome], object]]:
    """Return the `FitOutcome` methods whose results `write_outputs` uses."""
    stdout_method = FitOutcome.to_dict if "json" in options else FitOutcome.build_blocks
    return [stdout_method, FitOutcome.build_tables] if "out" in options else [stdout_method]


def write_outputs(fits: Fits, options: Options, inputs: Sequence[str], row_column: str) -> None:
    """Write the files before standard output, so that a closed pipe does not lose them."""
    if "out" in options:
        tables = {
            Path(options["out"], f"{name}.csv"): table
            for name, table in fits.tables(row=row_column).items()
        }
        for path in tables:
            validate_output_path(path, inputs=inputs)
        for path, table in tables.items():
            write_csv(table, path, index=False)
    if "report" in options:
        fits.report(options["report"])
    if options.get("plot", SCREEN) != SCREEN:
        for name, figure in _render_figures(fits):
            path = Path(options["plot"], f"{name}.{_get_plot_format(options)}")
            write_figure(figure, path, inputs=inputs)
    text = serialize_json(fits.to_dict()) if "json" in options else fits.summary()
    write_stdout(f"{text}\n")
    if options.get("plot") == SCREEN:
        from steadfit.rendering.canvas import show_figures

        show_figures(figure for _, figure in _render_figures(fits))


def _get_plot_format(options: Options) -> str:
    return validate_choice("--plot-format", options.get("plot_format", "png"), FIGURE_FORMATS)


def _render_figures(fits: Fits) -> Iterator[tuple[str, "Figure"]]:
    """Yield each file stem and figure. In a batch, stems are numbered as in the summary."""
    fitted, is_batch = fits.fitted, len(fits.outcomes) > 1
    with track_progress("Drawing", len(fitted)) as advance:
        for number, outcome in enumerate(fitted, 1):
            prefix = f"{number:0{len(str(len(fitted)))}}_" if is_batch else ""
            for name, chart in outcome.build_charts().items():
                yield prefix + name, render_chart(chart, caption=outcome.name)
            advance(1)
