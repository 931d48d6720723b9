"""Row labels in the command's input and output."""

from collections.abc import Hashable, Sequence

import pandas as pd

from steadfit.design.columns import normalize_level
from steadfit.errors import SteadfitError
from steadfit.frames import find_column


def label_rows(data: pd.DataFrame, column: str | None) -> pd.DataFrame:
    """Index the rows by `column`, or number them from 1. A row without an ID keeps its number."""
    if column is None:
        return data.set_axis(pd.RangeIndex(1, len(data) + 1, name="row"))
    ids = data[find_column(data, column)]
    if not ids.hasnans:
        return data.set_axis(pd.Index(ids.to_numpy(), name=ids.name))
    names = [
        f"row {row_number}" if pd.isna(row_id) else str(normalize_level(row_id))
        for row_number, row_id in enumerate(ids, 1)
    ]
    return data.set_axis(pd.Index(names, name=ids.name))


def resolve_row_labels(row_specs: Sequence[str], index: pd.Index) -> list[Hashable]:
    """Return the labels that `row_specs` select. `a-b` is the rows from a to b, in file order."""
    positions = {str(normalize_level(label)): position for position, label in enumerate(index)}
    labels: list[Hashable] = []
    for spec in row_specs:
        endpoints = [spec] if spec in positions else spec.split("-")
        if len(endpoints) > 2 or not all(endpoint in positions for endpoint in endpoints):
            raise SteadfitError(
                f"--search-start names {spec!r}, which is no row. "
                f"The rows are called {index[0]} to {index[-1]}.",
                blind_message=f"--search-start names {spec!r}, which is no row.",
            )
        first, last = sorted([positions[endpoints[0]], positions[endpoints[-1]]])
        labels += index[first : last + 1].tolist()
    return labels
