"""The tables of a search's summary and report: the extreme units, their data and their impact."""

import numpy as np
import pandas as pd

from steadfit.models.base import Fit
from steadfit.rendering.document import Block, Paragraph, Table
from steadfit.search.result import Search
from steadfit.views.search.findings import select_distinct_term_tests

REVIEW_ADVICE = (
    "A flagged row is a question, not an error. Check each against its source before deciding "
    "anything: it may be a slip in recording, or a sound value that the model does not describe."
)
_IMPACT_NOTE = (
    "The shift is in standard errors of the fit on all rows. Clean p-values come after the rows "
    "were selected by their fit, so they tend to be too small."
)
_MIN_LISTED_COUNT = 5  # The most extreme rows are listed even if none is flagged.
_UNFLAGGED_LISTED_COUNT = 3


def tabulate_extreme_units(
    search: Search[Fit], max_count: int, score_description: str
) -> tuple[pd.DataFrame, str]:
    """Return the head of `row_diagnostics`, with a few unflagged units, and its footnote."""
    flagged_count = int(search.flagged.sum())
    count = min(max(flagged_count + _UNFLAGGED_LISTED_COUNT, _MIN_LISTED_COUNT), max_count)
    table = search.diagnostics.table.iloc[search.diagnostics.ranking[:count]]
    if table.index.nlevels == 1 and table.index.name is None:
        table = table.rename_axis(search.unit)
    note = (
        f"{score_description} p is for one {search.unit} under the fitted error "
        f"distribution, so about {0.5 / len(search.labels):.0e} is usual for the most extreme. "
        f"Only a {search.unit} with a reason is flagged."
    )
    if flagged_count > count:
        note += f" These are the {count} most extreme of {flagged_count:,} flagged."
    return table.assign(residual=table["residual"].round(2)), note


def build_review_blocks(search: Search[Fit], extreme_units: pd.DataFrame, note: str) -> list[Block]:
    """Return the output of `tabulate_extreme_units`, with advice and the data of those rows."""
    sample = search.fit.sample
    blocks: list[Block] = [Paragraph(REVIEW_ADVICE)] if search.flagged.any() else []
    if not search.units.is_grouped:
        rows = search.diagnostics.ranking[: len(extreme_units)]
        data = sample.select_rows(rows).to_frame().iloc[np.argsort(np.argsort(rows))]
        data_table = Table("Their data", data.set_axis(extreme_units.index), is_data=True)
        return [*blocks, Table("", extreme_units, note), data_table]
    blocks.append(Table("Groups", extreme_units, note))
    if search.flagged.any():
        data = sample.select_rows(search.units.create_row_mask(search.unit_flags)).to_frame()
        blocks.append(Table("The rows of the flagged groups", data, is_data=True))
    return blocks


def build_impact_tables(search: Search[Fit]) -> list[Block]:
    """Return the tables of the estimates and tests with and without the outliers."""
    if not search.flagged.any():
        return []
    impact = _merge_change_columns(search.impact)
    # A model's extra rows, such as a level count, have no test or shift: leave those cells blank.
    is_extra = ~impact.index.isin(search.adapter.coefficient_names) & impact["estimate"].notna()
    if is_extra.any():
        impact = impact.astype(object).mask(impact.isna().mul(is_extra, axis=0), None)
    blocks: list[Block] = [Table("With and without the outliers", impact, _IMPACT_NOTE)]
    if (terms := select_distinct_term_tests(search)) is not None:
        blocks.append(Table("Tests by term", _merge_change_columns(terms)))
    return blocks


def _merge_change_columns(impact: pd.DataFrame) -> pd.DataFrame:
    """Replace the Boolean `*_changes` columns by one text column, to fit a terminal's width."""
    flags = impact.filter(like="_changes")
    kinds = flags.columns.str.removesuffix("_changes")
    changes = [", ".join(kinds[row]) for row in flags.to_numpy()]
    return impact.drop(columns=flags.columns).assign(changes=changes).rename_axis(None)
