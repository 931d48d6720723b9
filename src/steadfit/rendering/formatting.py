"""Formatting of values as short, escaped strings for summaries, reports and plots."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

MAX_ROW_COUNT = 60
MAX_COLUMN_COUNT = 24
MAX_LABEL_LENGTH = 120

# Terminal controls, bidirectional overrides, and code points that are invalid in XML or UTF-8.
_CONTROL_CHARACTER_PATTERN = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]",
)
_STATISTIC_NAME_PATTERN = re.compile(r"(^|_)(t|z|F|chisq|shift)$")
# Columns whose equal values differ by numerical error, so extra digits are uninformative.
_APPROXIMATE_NAME_PATTERN = re.compile(r"(^|_)(se|df)$")
_ROUNDING_RTOL = 1e-13
_NUMBER_TYPES = (int, float, np.integer, np.floating)


def escape_control_characters(text: object) -> str:
    r"""Replace control characters in `text` with their backslash escape sequences.

    >>> print(escape_control_characters("red\x1b[31m"))
    red\x1b[31m
    """
    if (text := str(text)).isprintable():
        return text
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def format_label(value: object, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Format a row label, level or name on one line, eliding its middle beyond `max_length`.

    >>> format_label(("site 4", 17)), format_label("abcdefghijklmnop", max_length=9)
    ('site 4, 17', 'abcd…mnop')
    """
    parts = value if isinstance(value, tuple) else (value,)
    text = escape_control_characters(", ".join(map(_format_label_part, parts)))
    return (
        text
        if len(text) <= max_length
        else f"{text[: max_length // 2]}…{text[-((max_length - 1) // 2) :]}"
    )


def _format_label_part(value: object) -> str:
    return str(value).removesuffix(" 00:00:00") if isinstance(value, pd.Timestamp) else str(value)


def format_p_value(value: float) -> str:
    """Format a p-value to four decimals.

    >>> format_p_value(0.04321), format_p_value(1e-9)
    ('0.0432', '<0.0001')
    """
    if math.isnan(value):
        return "NaN"
    return "<0.0001" if value < 1e-4 else f"{value:.4f}"


def format_cell(value: object, name: str = "") -> str:
    """Format one value, with six significant digits if it is a number.

    >>> format_cell(1234567), format_cell(2 / 3), format_cell(True)
    ('1,234,567', '0.666667', 'yes')
    """
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Real) and _is_p_value_name(name):
        return format_p_value(float(value))
    if isinstance(value, Real) and not (isinstance(value, Integral) and abs(int(value)) >= 1e15):
        return format_numbers([float(value)], digits=6)[0]
    return "" if value is None or value is pd.NA else escape_control_characters(value)


def format_numbers(
    values: Sequence[float], *, digits: int = 4, distinguish: bool = True
) -> list[str]:
    """Format `values` with common decimals. `distinguish` adds digits until unequal values differ.

    >>> format_numbers([12.5, 0.25]), format_numbers([1.00001, 1.00002])
    (['12.50', '0.25'], ['1.00001', '1.00002'])
    """
    finite = sorted({value for value in values if math.isfinite(value)})
    adjacent_pairs = [
        (low, high)
        for low, high in pairwise(finite)
        if distinguish and not math.isclose(low, high, rel_tol=_ROUNDING_RTOL)
    ]
    while True:
        texts = dict(zip(finite, _format_with_digits(finite, digits), strict=True))
        if digits >= 17 or all(texts[low] != texts[high] for low, high in adjacent_pairs):
            return [texts.get(value) or str(value).replace("nan", "NaN") for value in values]
        digits += 1


def _format_with_digits(values: list[float], digits: int) -> list[str]:
    """Use fixed-point notation for moderate magnitudes and the `g` format for extreme ones."""
    max_magnitude = max((abs(value) for value in values if abs(value) < 1e15), default=0.0)
    min_fixed_magnitude = min(max(1e-4, max_magnitude * 1e-3), 1.0)
    fixed_values = [value for value in values if min_fixed_magnitude <= abs(value) < 1e15]
    smallest = min(map(abs, fixed_values), default=1.0)
    decimals = max(digits - 1 - math.floor(math.log10(smallest)), 0)
    while decimals and all(round(v, decimals - 1) == round(v, decimals) for v in fixed_values):
        decimals -= 1
    fixed_format = f"{',' if max_magnitude >= 1e4 else ''}.{decimals}f"
    return [
        format(
            value + 0.0,
            fixed_format
            if value == 0 or min_fixed_magnitude <= abs(value) < 1e15
            else f".{digits}g",
        )
        for value in values
    ]


def _is_p_value_name(name: str) -> bool:
    return name in ("p", "p-value") or name.endswith("_p")


def _infer_kind(values: list[Any], dtype: Any) -> str:
    """Return NumPy's kind code of `dtype`, or that of `values` if `dtype` is object."""
    if dtype != np.dtype(object):
        return str(dtype.kind)
    types = set(map(type, values))
    if not types or bool in types or not all(issubclass(item, _NUMBER_TYPES) for item in types):
        return "O"
    return "i" if all(issubclass(item, Integral) for item in types) else "f"


def _is_numeric(values: list[Any], dtype: Any) -> bool:
    if dtype == np.dtype(object):
        values = [value for value in values if pd.isna(value) is not True]
    return _infer_kind(values, dtype) in "iuf"


def _convert_to_floats(values: list[Any]) -> list[float]:
    return [math.nan if value is pd.NA else float(value) for value in values]


def _format_column(name: str, values: list[Any], dtype: Any, has_p_values: bool) -> list[str]:
    """None (not applicable) is blank. NaN means that a computation failed."""
    if len(present := [value for value in values if value is not None]) < len(values):
        texts = iter(_format_column(name, present, dtype, has_p_values))
        return ["" if value is None else next(texts) for value in values]
    if (kind := _infer_kind(values, dtype)) in "iu":
        return [f"{value:,}" if name in ("n", "df") else str(value) for value in values]
    if kind != "f":
        return [format_label(format_cell(value, name)) for value in values]
    floats = _convert_to_floats(values)
    if _is_p_value_name(name):
        return [format_p_value(value) for value in floats]
    if has_p_values and _STATISTIC_NAME_PATTERN.search(name):
        return [f"{value:z.2f}" if abs(value) < 1e6 else format_cell(value) for value in floats]
    return format_numbers(floats, distinguish=not _APPROXIMATE_NAME_PATTERN.search(name))


def _format_data_column(values: list[Any], dtype: Any) -> list[str]:
    """Format `values` exactly if six decimals suffice, else to seven significant digits."""
    if dtype.kind != "f":
        return _format_column("", values, dtype, False)
    floats = np.array(_convert_to_floats(values))
    exact_decimals = [
        k for k in range(7) if (np.abs(floats) < 1e15).all() and (floats.round(k) == floats).all()
    ]
    return [
        format(value, f".{exact_decimals[0]}f" if exact_decimals else ".7g").replace("nan", "NaN")
        for value in floats
    ]


@dataclass(frozen=True)
class FormattedTable:
    """A frame as strings. The first `index_column_count` columns are its index."""

    header: list[str]
    rows: list[list[str]]
    is_right_aligned: list[bool]
    index_column_count: int
    truncation_note: str


def format_table(
    frame: pd.DataFrame, max_rows: int = MAX_ROW_COUNT, *, is_data: bool = False
) -> FormattedTable:
    """Format `frame`, omitting middle rows beyond `max_rows` and columns beyond the maximum.

    >>> format_table(pd.DataFrame({"estimate": [1.5], "p": [0.2]}, index=["x"])).rows
    [['x', '1.5', '0.2000']]
    """
    (row_count, column_count), tail_count = frame.shape, max_rows // 6
    row_indices = (
        np.r_[: max_rows - tail_count, -tail_count:0] if row_count > max_rows else slice(None)
    )
    is_truncated = row_count > max_rows or column_count > MAX_COLUMN_COUNT
    truncated = frame.iloc[row_indices, :MAX_COLUMN_COUNT] if is_truncated else frame
    # Lists, because a Series for each column would cost more than formatting a small table.
    column_names, dtypes = truncated.columns.tolist(), truncated.dtypes.tolist()
    cells = truncated.to_numpy(object).T.tolist()
    levels = [truncated.index.get_level_values(k) for k in range(truncated.index.nlevels)]
    columns = [[format_label(value) for value in level.tolist()] for level in levels]
    # A column named t is a test statistic only if the table has p-values; else it may be a time.
    has_p_values = any(_is_p_value_name(str(name)) for name in column_names)
    columns += [
        _format_data_column(values, dtype)
        if is_data
        else _format_column(str(name), values, dtype, has_p_values)
        for name, values, dtype in zip(column_names, cells, dtypes, strict=True)
    ]
    rows = [list(row) for row in zip(*columns, strict=True)]
    omissions = []
    if row_count > max_rows:
        rows.insert(max_rows - tail_count, ["…"] * len(columns))
        omissions.append(f"{row_count - max_rows:,} of {row_count:,} rows")
    if column_count > MAX_COLUMN_COUNT:
        omissions.append(f"{column_count - MAX_COLUMN_COUNT:,} of {column_count:,} columns")
    names = [*truncated.index.names, *column_names]
    return FormattedTable(
        header=["" if name is None else format_label(name) for name in names],
        rows=rows,
        is_right_aligned=[False] * len(levels) + list(map(_is_numeric, cells, dtypes)),
        index_column_count=len(levels),
        truncation_note=f"Not shown: {' and '.join(omissions)}." if omissions else "",
    )


def format_confidence(alpha: float) -> str:
    """Format the confidence level `1 - alpha` as a percentage.

    >>> format_confidence(0.025)
    '97.5%'
    """
    return f"{100 * (1 - alpha):.10g}%"
