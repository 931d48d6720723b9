"""The presentation methods of fits and searches, which delegate to `views`."""

from typing import TYPE_CHECKING, Any

from steadfit.interrupts import guard_interrupts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from steadfit.rendering.figures import ChartFactories
    from steadfit.rendering.files import PathLike
    from steadfit.rendering.text import Summary
    from steadfit.views.api import View


def _import_views() -> Any:
    """Return `views.api`. This is the only upward import, and import-linter declares it."""
    from steadfit.views import api

    return api


class Viewable:
    """An object that a class in `views` presents."""

    if TYPE_CHECKING:
        # "module:Class" under `steadfit.views`, as a class attribute or a property.
        view_path: Any

    @property
    def view(self) -> "View":
        """The presenter of this object, which builds its blocks, charts and report sections."""
        view: View = _import_views().create_view(self)
        return view


class Result(Viewable):
    """`blind` names a treatment column, and limits the output to what a blind review may see."""

    if TYPE_CHECKING:
        # A subclass gives these as fields, class attributes or properties.
        title: Any
        formula: Any

    def _create_blind_view(self, column: str) -> "Result":
        """Create the blind view for the treatment `column`."""
        blind_view: Result = _import_views().create_blind_view(self, column)
        return blind_view

    def blinded(self, column: str | None) -> Any:
        """Return a view whose summary, plots, report and tables hide the treatment `column`.

        Parameters
        ----------
        column : str or None
            The treatment column.

        Returns
        -------
        BlindFit or BlindSearch
            The blind view, or this result if `column` is None.

        Raises
        ------
        SteadfitError
            If the column is not in the model, or the output could reveal the treatment.
        """
        return self if column is None else self._create_blind_view(column)

    def _select_view(self, blind: str | None) -> "View":
        return (self if blind is None else self._create_blind_view(blind)).view

    @guard_interrupts
    def summary(self, *, blind: str | None = None) -> "Summary":
        """Return the result as text, which a notebook renders as tables.

        Parameters
        ----------
        blind : str, optional
            The treatment column. The output is then limited to what a blind review may show.

        Returns
        -------
        str
            The summary.

        Raises
        ------
        SteadfitError
            If the result cannot be blinded for `blind`.
        """
        return self._select_view(blind).create_summary()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.summary())

    def charts(self) -> "ChartFactories":
        """Return a chart factory for each `kind` of `plot`. The first is the default."""
        return self.view.charts()

    @guard_interrupts
    def plot(
        self, kind: str | None = None, *, blind: str | None = None, **options: Any
    ) -> "Figure":
        """Draw one kind of plot.

        Parameters
        ----------
        kind : str, optional
            A key of `charts()`; by default the first.
        blind : str, optional
            The treatment column. The output is then limited to what a blind review may show.
        **options
            `ax`, `title`, `caption`, and the options specific to `kind`.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, which is not registered with pyplot.

        Raises
        ------
        SteadfitError
            If `kind` or an option is invalid, or the result cannot be blinded for `blind`.
        """
        return self._select_view(blind).draw_plot(kind, options)

    @guard_interrupts
    def report(self, path: "PathLike", *, blind: str | None = None) -> None:
        """Write the findings, tables and plots as one HTML file that needs no network.

        Parameters
        ----------
        path : str or path-like
            The output file, which is written atomically.
        blind : str, optional
            The treatment column. The output is then limited to what a blind review may show.

        Raises
        ------
        SteadfitError
            If `path` cannot be written, or the result cannot be blinded for `blind`.
        """
        self._select_view(blind).write_report(path)
