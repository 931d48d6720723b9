"""One formula in one group: its fit and search, or the error that stopped them."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, TypeVar

import pandas as pd

from steadfit.errors import SteadfitError
from steadfit.rendering.document import Block, Table
from steadfit.rendering.figures import Chart
from steadfit.rendering.files import convert_to_json_types
from steadfit.rendering.formatting import format_label
from steadfit.rendering.report import Chapter, Section
from steadfit.views.blinding.guards import validate_response_groups
from steadfit.views.blinding.redaction import mask_formula, redact_error

_Output = TypeVar("_Output")


@dataclass(frozen=True, eq=False)
class ExtraResult:
    """An extra result of a fit. The keys of `tables` and `charts` are file stems."""

    blocks: Sequence[Block]
    data: Any  # The value in the JSON output.
    tables: Mapping[str, pd.DataFrame]
    charts: Mapping[str, Chart] = field(default_factory=dict)

    def select_new_blocks(self, summary: Sequence[Block]) -> list[Block]:
        """Return the blocks, except tables whose title already occurs in `summary`."""
        shown_titles = {block.title for block in summary if isinstance(block, Table)}
        return [
            block
            for block in self.blocks
            if not (isinstance(block, Table) and block.title in shown_titles)
        ]


@dataclass(frozen=True, eq=False)
class FitOutcome:
    """The result of one batch task. If only the search fails, `fit` and `error` are both set."""

    formula: str
    group: Mapping[str, Any]  # the value of each `by` column; None where it is missing
    fit: Any = None
    search: Any = None
    error: Exception | None = None
    warnings: tuple[str, ...] = ()
    extras: Mapping[str, ExtraResult] = field(default_factory=dict)
    cached_outputs: Mapping[Callable[["FitOutcome"], Any], Any] = field(default_factory=dict)

    @property
    def key(self) -> Hashable:
        return (self.formula, *self.group.values()) if self.group else self.formula

    @property
    def name(self) -> str:
        labels = {
            name: "missing" if value is None else format_label(value)
            for name, value in self.group.items()
        }
        return ", ".join([self.formula, *(f"{name} = {value}" for name, value in labels.items())])

    @property
    def error_message(self) -> str:
        """The message of `error`, with its type unless it is a `SteadfitError`."""
        is_expected = isinstance(self.error, SteadfitError)
        return str(self.error) if is_expected else f"{type(self.error).__name__}: {self.error}"

    def apply_blinding(self, column: str, safe_messages: Collection[str] = ()) -> "FitOutcome":
        """Keep only the blind views. An error is redacted unless it is in `safe_messages`."""
        error = None
        if self.error is not None:
            is_safe = self.error_message in safe_messages
            error = SteadfitError(self.error_message) if is_safe else redact_error(self.error)
        if self.fit is None:
            return FitOutcome(mask_formula(self.formula, column), self.group, error=error)
        fit, search = self.fit.blinded(column), self.search and self.search.blinded(column)
        validate_response_groups(self.fit, self.group)
        return FitOutcome(fit.formula, self.group, fit, search, error)

    @property
    def _results(self) -> list[Any]:
        return [result for result in (self.fit, self.search) if result is not None]

    def precompute_outputs(self, methods: Iterable[Callable[["FitOutcome"], Any]]) -> "FitOutcome":
        """Cache the results of `methods`, so that they are computed in parallel by the workers."""
        if self.fit is None:
            return self
        return replace(self, cached_outputs={method: method(self) for method in methods})

    def get_output(self, method: Callable[["FitOutcome"], _Output]) -> _Output:
        """Return the cached result of `method`, or call it."""
        output: _Output = (
            self.cached_outputs[method] if method in self.cached_outputs else method(self)
        )
        return output

    def build_blocks(self) -> list[Block]:
        fit, *search = (result.view.build_summary_blocks() for result in self._results)
        return list(
            chain(fit, *(extra.select_new_blocks(fit) for extra in self.extras.values()), *search)
        )

    def to_dict(self) -> dict[str, Any]:
        key_fields = {"formula": self.formula, "group": convert_to_json_types(self.group)}
        extras = {name: convert_to_json_types(extra.data) for name, extra in self.extras.items()}
        search = {} if self.search is None else {"search": self.search.to_dict()}
        return {**key_fields, **self.fit.to_dict(), **extras, **search}

    def build_tables(self) -> dict[str, pd.DataFrame]:
        parts = [result.tables() for result in self._results]
        parts += [extra.tables for extra in self.extras.values()]
        tables = {name: table for part in parts for name, table in part.items()}
        rows = [part["rows"] for part in parts if "rows" in part]
        if len(rows) == 1:
            tables["rows"].index = rows[0].index.rename(None)
        elif rows:
            # By position, because labels may repeat.
            columns = {name: values.array for table in rows for name, values in table.items()}
            tables["rows"] = pd.DataFrame(columns, index=rows[0].index.rename(None))
        return tables

    def build_charts(self) -> dict[str, Chart]:
        parts = [
            self._results[-1].view.build_report_charts(),
            *(extra.charts for extra in self.extras.values()),
        ]
        return {name: chart for part in parts for name, chart in part.items()}

    def build_chapter(self) -> Chapter:
        """Return the report chapter. That of a search includes its fit."""
        base_chapter = self._results[-1].view.build_chapter()
        summary = self.fit.view.build_summary_blocks() if self.extras else []
        extras: list[Block | Chart] = []
        for extra in self.extras.values():
            extras += [*extra.select_new_blocks(summary), *extra.charts.values()]
        extra_sections = [Section("Further results", extras)] if extras else []
        *findings, reproduction_section = base_chapter.sections
        return Chapter(
            base_chapter.title, self.name, [*findings, *extra_sections, reproduction_section]
        )
