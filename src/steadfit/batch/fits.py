"""The result of `fit_each`."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import chain, groupby
from typing import Any

import numpy as np
import pandas as pd

from steadfit.batch.outcome import FitOutcome
from steadfit.errors import SteadfitError
from steadfit.models.base import Fit
from steadfit.rendering.document import Block, Heading, KeyValueTable, Paragraph, Table
from steadfit.rendering.figures import Chart
from steadfit.rendering.files import PathLike, convert_to_json_types
from steadfit.rendering.report import Chapter, Section, write_html_report
from steadfit.rendering.text import Summary
from steadfit.views.blinding.guards import validate_treatment_groups

# The plots of more fits than this do not fit in a report, and each takes 0.3 s to draw.
_MAX_FULLY_PLOTTED_FIT_COUNT = 50
_SAMPLE_PLOTTED_FIT_COUNT = 8


@dataclass(frozen=True)
class RowSelection:
    """The record of a condition that selected the rows before any fit."""

    condition: str
    selected_row_count: int
    input_row_count: int

    def build_block(self) -> Paragraph:
        counts = f"{self.selected_row_count:,} of {self.input_row_count:,}"
        return Paragraph(f"Rows selected: {counts}, where {self.condition}")


class Fits(Mapping[Hashable, Any]):
    """The fits that succeeded, by `(formula, *group values)`, or by formula without groups."""

    def __init__(
        self,
        outcomes: Iterable[FitOutcome],
        command: str = "",
        selection: RowSelection | None = None,
    ) -> None:
        self._selection = selection
        self._command = command  # The command line that produced the fits, for the report.
        self.outcomes = tuple(outcomes)
        self.fitted = tuple(outcome for outcome in self.outcomes if outcome.fit is not None)
        self._fits = {outcome.key: outcome.fit for outcome in self.fitted}

    def __getitem__(self, key: Hashable) -> Any:
        if key not in self._fits and (error := self.failures.get(key)):
            raise KeyError(f"{key!r} failed: {error}")
        return self._fits[key]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    def __repr__(self) -> str:
        return f"<Fits: {len(self):,} fitted, {len(self.failures):,} failed>"

    def _repr_html_(self) -> str:
        return Summary(self._build_overview())._repr_html_()

    @property
    def failures(self) -> dict[Hashable, Exception]:
        """The error of each fit or search that failed."""
        return {
            outcome.key: outcome.error for outcome in self.outcomes if outcome.error is not None
        }

    @property
    def searches(self) -> dict[Hashable, Any]:
        """The forward search of each fit, if `search` was requested."""
        return {
            outcome.key: outcome.search for outcome in self.outcomes if outcome.search is not None
        }

    @property
    def table(self) -> pd.DataFrame:
        """A row for each fit: its formula, group, size, statistics and number of outliers."""
        fitted = list(self.fitted)
        rows = pd.DataFrame(
            [_collect_statistics(outcome) for outcome in fitted],
            columns=None if fitted else ["nobs"],
        )
        return _prepend_key_columns(rows, fitted, [1] * len(fitted))

    def blinded(self, column: str) -> "Fits":
        """Return blind views of the fits, which hide the labels and the effect of `column`.

        Parameters
        ----------
        column : str
            The treatment column.

        Returns
        -------
        Fits
            The blind views, under the same keys.

        Raises
        ------
        SteadfitError
            If the column is not in the model, or the output could reveal the treatment.
        """
        validate_treatment_groups(
            [outcome.fit for outcome in self.fitted], self.outcomes[0].group, column
        )
        return Fits(outcome.apply_blinding(column) for outcome in self.outcomes)

    def _build_overview(self) -> list[Block]:
        counts = {"Fitted": len(self), "Failed": len(self.failures)}
        blocks: list[Block] = [Heading("All fits"), KeyValueTable(counts)]
        if self:
            table = self.table
            blocks.append(Table("", table.set_axis(range(1, len(table) + 1))))
        failed = (outcome for outcome in self.outcomes if outcome.error is not None)
        return blocks + [
            Paragraph(f"{outcome.name}: {outcome.error_message}", is_warning=True)
            for outcome in failed
        ]

    def summary(self, *, blind: str | None = None) -> Summary:
        """Return the summary of each fit and search, followed by an overview table.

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
        if blind is not None:
            return self.blinded(blind).summary()
        blocks: list[Block] = [self._selection.build_block()] if self._selection else []
        if len(self.outcomes) == len(self) == 1 and not self.outcomes[0].group:
            return Summary([*blocks, *self.outcomes[0].get_output(FitOutcome.build_blocks)])
        for number, outcome in enumerate(self.fitted, 1):
            blocks += [
                Heading(f"Fit {number}: {outcome.name}"),
                *outcome.get_output(FitOutcome.build_blocks),
            ]
        return Summary([*blocks, *self._build_overview()])

    def to_dict(self) -> dict[str, Any]:
        """Return the main results and the failures as JSON-serializable types."""
        failures = [
            {
                "formula": outcome.formula,
                "group": convert_to_json_types(outcome.group),
                "error": outcome.error_message,
            }
            for outcome in self.outcomes
            if outcome.error is not None
        ]
        return {
            "fits": [outcome.get_output(FitOutcome.to_dict) for outcome in self.fitted],
            "failures": failures,
        } | ({"where": asdict(self._selection)} if self._selection else {})

    def tables(self, *, row: str = "row") -> dict[str, pd.DataFrame]:
        """Return each table, concatenated over the fits.

        Parameters
        ----------
        row : str, default "row"
            The name of the column of row labels.

        Returns
        -------
        dict of str to pandas.DataFrame
            The tables by name. Each starts with the formula and group columns.
        """
        tables_by_name: dict[str, dict[FitOutcome, pd.DataFrame]] = {}
        for outcome in self.fitted:
            for name, table in outcome.get_output(FitOutcome.build_tables).items():
                tables_by_name.setdefault(name, {})[outcome] = table
        return {"fits": self.table} | {
            name: _prepend_key_columns(
                _stack_tables(parts.values(), row if name == "rows" else "label"),
                list(parts),
                [len(part) for part in parts.values()],
            )
            for name, parts in tables_by_name.items()
        }

    def report(self, path: PathLike, *, blind: str | None = None) -> None:
        """Write one HTML file: a table of all the fits, then as many of them as fit in 5 MB.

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
        if blind is not None:
            return self.blinded(blind).report(path)
        plotted_count, notes = len(self), []
        if plotted_count > _MAX_FULLY_PLOTTED_FIT_COUNT:
            plotted_count = _SAMPLE_PLOTTED_FIT_COUNT
            text = f"Only the first {plotted_count} fits have plots here. For those of any fit, "
            notes.append(Paragraph(text + "use its own report or plot method, or --plot."))
        chapters: Iterable[Chapter] = (
            outcome.build_chapter()
            if index < plotted_count
            else _remove_charts(outcome.build_chapter())
            for index, outcome in enumerate(self.fitted)
        )
        if len(self.outcomes) > 1 or self.failures:
            counts, *tables = self._build_overview()[1:]
            overview = Section("Overview", [counts, *notes, *tables], max_rows=2_000)
            chapters = chain([Chapter("All fits", "", [overview])], chapters)
        write_html_report(path, map(self._add_provenance, chapters))

    def save(self, path: PathLike, *, limits: str = "predict") -> None:
        """Write the fit of each group to one file, which `load_model` reads as one model.

        Parameters
        ----------
        path : str or path-like
            The output file, which is written atomically.
        limits : {"predict", "all", "minimal"}, default "predict"
            The limits that the file supports, as for a single fit.

        Raises
        ------
        SteadfitError
            If there are several formulas or no fit, the fits are blinded, a fit has a custom
            link function, or `path` cannot be written.
        """
        from steadfit.persistence.export import build_document, write_document

        if len({outcome.formula for outcome in self.outcomes}) > 1:
            raise SteadfitError("A saved model has one formula. Save each formula's fits apart.")
        if not self.fitted or not all(isinstance(fit, Fit) for fit in self.values()):
            raise SteadfitError("There is no fit to save: every fit failed, or they are blinded.")
        fits = [(item.group, item.fit.build_description(limits)) for item in self.fitted]
        write_document(build_document(fits), path)

    def _add_provenance(self, chapter: Chapter) -> Chapter:
        if self._selection is not None:
            first, *others = chapter.sections
            first = replace(
                first, items=[*first.items[:1], self._selection.build_block(), *first.items[1:]]
            )
            chapter = replace(chapter, sections=[first, *others])
        if not self._command:
            return chapter
        *sections, last_section = chapter.sections
        items = [KeyValueTable({"Command": self._command}), *last_section.items]
        return replace(chapter, sections=[*sections, replace(last_section, items=items)])


def _remove_charts(chapter: Chapter) -> Chapter:
    sections = [
        replace(section, items=[item for item in section.items if not isinstance(item, Chart)])
        for section in chapter.sections
    ]
    return replace(chapter, sections=sections)


def _stack_tables(tables: Iterable[pd.DataFrame], default_name: str) -> pd.DataFrame:
    """Concatenate `tables`, with their indices as leading columns."""
    runs = groupby(tables, lambda table: table.index.names)
    parts = [flatten_index(pd.concat(run), default_name) for _, run in runs]
    return pd.concat(parts, ignore_index=True)


def _collect_statistics(outcome: FitOutcome) -> dict[str, Any]:
    names = ("nobs", *outcome.fit.statistics)
    statistics = {name: getattr(outcome.fit, name) for name in names}
    if outcome.search is not None:
        outliers = outcome.search.outliers  # None if a blind view withholds the verdict.
        statistics["outliers"] = np.nan if outliers is None else len(outliers)
    return statistics


def _make_unique_name(name: str, existing_names: pd.Index) -> str:
    return _make_unique_name(f"{name}_", existing_names) if name in existing_names else name


def flatten_index(table: pd.DataFrame, default_name: str = "label") -> pd.DataFrame:
    """Return `table` with its index moved into the leading columns."""
    names = [
        _make_unique_name(str(name or default_name), table.columns) for name in table.index.names
    ]
    return table.reset_index(names=names)


def _prepend_key_columns(
    table: pd.DataFrame, outcomes: list[FitOutcome], row_counts: list[int]
) -> pd.DataFrame:
    """Insert the formula and group columns. Each outcome spans its entry of `row_counts`."""
    columns = [("formula", [outcome.formula for outcome in outcomes])]
    for name in outcomes[0].group if outcomes else ():
        columns.append((name, [outcome.group[name] for outcome in outcomes]))
    rows = np.repeat(np.arange(len(outcomes)), row_counts)
    for position, (name, values) in enumerate(columns):
        table.insert(
            position, _make_unique_name(name, table.columns), pd.Series(values).array.take(rows)
        )
    return table
