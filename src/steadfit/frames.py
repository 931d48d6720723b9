"""Conversion of supported tables to pandas, column lookup by name, and parts of new frames."""

import difflib
from collections.abc import Hashable, Iterable, Mapping
from functools import lru_cache
from typing import Any

import pandas as pd
import pyarrow as pa

from steadfit.errors import SteadfitError, format_list


def to_data_frame(data: Any) -> pd.DataFrame:
    """Accept a pandas, polars or Arrow frame, or a mapping of columns. Nothing is modified."""
    if isinstance(data, pd.DataFrame):
        return data
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        return convert_arrow_table(data.to_arrow() if hasattr(data, "to_arrow") else pa.table(data))
    if hasattr(data, "to_pandas"):
        return pd.DataFrame(data.to_pandas())
    if isinstance(data, Mapping):
        try:
            return pd.DataFrame(dict(data))
        except (TypeError, ValueError) as error:
            expected = "one-dimensional columns of equal length"
            raise SteadfitError(f"The data must be {expected} ({error}).") from error
    hint = " Read a file with steadfit.read_table." if isinstance(data, str) else ""
    expected = "a pandas, polars or Arrow frame or a dict of arrays"
    raise SteadfitError(f"The data must be {expected}, not {type(data).__name__}.{hint}")


def convert_arrow_table(table: pa.Table) -> pd.DataFrame:
    """Convert `table` without rounding integers, and without inheriting a dictionary's order."""
    frame = table.to_pandas(integer_object_nulls=True)
    pandas_columns = (table.schema.pandas_metadata or {}).get("columns", [])
    declared = {item["name"] for item in pandas_columns if item["pandas_type"] == "categorical"}
    for index, (name, column) in enumerate(frame.items()):
        if column.dtype == object and pd.api.types.infer_dtype(column) == "integer":
            is_exact = column.dropna().abs().max() <= 2**53
            frame.isetitem(index, column.astype(float) if is_exact else pd.array(column.tolist()))
        elif column.dtype == "category" and not column.cat.ordered and name not in declared:
            # An unordered dictionary lists its values by first occurrence, that is by row order.
            levels = column.cat.categories.sort_values()
            frame.isetitem(index, column.cat.reorder_categories(levels))
    return frame


def create_null_columns(names: list[str], row_count: int) -> dict[str, Any]:
    """Return placeholders for unread columns, whose names error messages still need."""
    return dict.fromkeys(names, pd.arrays.ArrowExtensionArray(pa.nulls(row_count)))


def create_name_index(names: Iterable[str]) -> pd.Index:
    """Return `pd.Index(names)`, whose construction would otherwise cost a fifth of a small fit."""
    return _build_cached_index(tuple(names)).view()  # A view, because an index's name is mutable.


@lru_cache(maxsize=64)
def _build_cached_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(list(names))


def find_column(frame: pd.DataFrame, name: str) -> Hashable:
    """Return the column called `name`, or the only one that differs from it by letter case."""
    if not isinstance(name, str):
        raise SteadfitError(f"Give the name of a column as text, not {type(name).__name__}.")
    columns: list[Hashable] = frame.columns.tolist()
    matches = [column for column in columns if str(column) == name] or [
        column for column in columns if str(column).casefold() == name.casefold()
    ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        cause = f"{name!r} could mean any of the columns {format_list(map(repr, matches))}"
        raise SteadfitError(f"{cause}. Spell it exactly, or give the columns distinct names.")
    folded = {str(column).casefold(): str(column) for column in columns}
    names = format_list(map(repr, columns), 20)
    hint = f"The columns are {names}." if columns else "The data are empty."
    if close_matches := difflib.get_close_matches(name.casefold(), folded, n=1):
        hint = f"Did you mean {folded[close_matches[0]]!r}?"
    raise SteadfitError(f"There is no column {name!r}. {hint}")
