"""An input column, and the rules that classify it as numeric or as a class variable."""

import math
import re
from dataclasses import dataclass
from datetime import datetime, time
from typing import Any, Literal

import numpy as np
import pandas as pd

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.errors import SteadfitError
from steadfit.tables import dates

_NUMBER_PATTERN = re.compile(
    r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?)", re.IGNORECASE
)
# Formatted numbers whose value is ambiguous, such as 12.5% and 1,234.
_FORMATTED_NUMBER_PATTERN = re.compile(r"[-+]?\d[\d.,]*\s?%|[-+]?\d[\d.]*,[\d,.]+")
_NUMERIC_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_DATE_TYPES = ("datetime64", "datetime", "date", "time", "timedelta64", "timedelta", "period")


def normalize_level(value: Any) -> Any:
    """Convert a level to a Python scalar. Integral floats become integers, so 2.0 prints as 2."""
    if type(value) is str:
        return value  # Fast path: an ID column can have a million distinct strings.
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    is_integer = isinstance(value, float) and value.is_integer() and abs(value) < 1e16
    return int(value) if is_integer else value


def _parse_number(value: Any) -> float:
    text = str(value).strip().replace("\N{MINUS SIGN}", "-")
    if isinstance(value, bool) or _NUMBER_PATTERN.fullmatch(text):
        return float(value if isinstance(value, bool) else text)
    return math.nan


def _factorize_numbers(values: Any) -> tuple[IntArray, Any]:
    """Return codes and sorted distinct values. Integers in a short range need no hash table."""
    if values.dtype == np.int64 and len(values):
        minimum = int(values.min())
        if int(values.max()) - minimum < len(values):
            offsets = values - minimum
            is_present = np.zeros(len(values), dtype=bool)
            is_present[offsets] = True
            distinct = np.flatnonzero(is_present)
            if len(distinct) <= distinct[-1]:
                offsets = (np.cumsum(is_present[: distinct[-1] + 1]) - 1).take(offsets)
            return offsets, distinct + minimum
    codes, distinct = pd.factorize(values, sort=True)
    return codes, distinct


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers, with NaN for missing; or codes into `distinct_values`, with -1 for missing."""

    name: str
    kind: Literal["number", "text", "boolean", "category", "date"]
    values: Any
    distinct_values: tuple[Any, ...] = ()

    @classmethod
    def from_series(cls, name: str, series: pd.Series) -> "Column":
        if series.dtype == np.float64:
            return cls(name, "number", series.to_numpy(copy=True))
        if isinstance(series.dtype, pd.CategoricalDtype):
            distinct = tuple(map(normalize_level, series.cat.categories.tolist()))
            return cls(name, "category", series.cat.codes.to_numpy(np.int64, copy=True), distinct)
        if series.dtype.kind in "iu" and not series.hasnans:
            return cls(name, "number", series.to_numpy(np.dtype(f"{series.dtype.kind}8"), True))
        if series.dtype.kind == "f" or (
            series.dtype.kind in "iu" and not (series.abs() > 2**53).any()
        ):
            return cls(name, "number", series.to_numpy(float, True, np.nan))
        try:
            codes, index = pd.factorize(series)
        except (TypeError, NotImplementedError):
            raise SteadfitError(f"{name} must contain one number or string in each row.") from None
        return cls._from_codes(name, codes.astype(np.int64, copy=False), index.tolist())

    @classmethod
    def _from_codes(cls, name: str, codes: IntArray, distinct: list[Any]) -> "Column":
        inferred_type = pd.api.types.infer_dtype(distinct)
        if inferred_type == "complex":
            raise SteadfitError(f"{name} contains complex numbers, which are not supported.")
        if inferred_type in _NUMERIC_TYPES:
            numbers = np.array([*distinct, np.nan], dtype=float)
            # Long integer IDs that would round to one float stay distinct, as text.
            if len(np.unique(numbers[:-1])) == len(distinct):
                return cls(name, "number", numbers[codes])
        kind: Literal["text", "boolean", "date"] = (
            "boolean" if inferred_type == "boolean" else "text"
        )
        if inferred_type in _DATE_TYPES:
            kind = "date"
            if all(isinstance(item, datetime) and item.time() == time() for item in distinct):
                distinct = [item.date() for item in distinct]
        elif kind == "text":
            # Blank text is missing, as in SAS.
            distinct = [
                text if (text := str(normalize_level(item))).strip() else None for item in distinct
            ]
            kind = "date" if dates.are_dates(filter(None, distinct[:50])) else kind
        ordered = sorted({normalize_level(item) for item in distinct if item is not None})
        code_by_value = {item: index for index, item in enumerate(ordered)}
        recode = np.array([*(code_by_value.get(item, -1) for item in distinct), -1], dtype=np.int64)
        return cls(name, kind, recode[codes], tuple(ordered))

    @property
    def is_missing(self) -> BoolArray:
        return np.asarray(np.isnan(self.values) if self.kind == "number" else self.values < 0)

    def select_rows(self, rows: IntArray) -> "Column":
        return Column(self.name, self.kind, self.values[rows], self.distinct_values)

    def decode_values(self) -> Any:
        """Return the decoded values, with None for a missing non-numeric value."""
        if self.kind == "number":
            return self.values.copy()
        return np.array([*self.distinct_values, None], dtype=object)[self.values]

    def factorize_values(self) -> tuple[IntArray, tuple[Any, ...]]:
        """Return the codes and the distinct values, sorted or in categorical order."""
        if self.kind != "number":
            return self.values, self.distinct_values
        codes, distinct = _factorize_numbers(self.values)
        # Integers need no conversion, and an ID column can have a million of them.
        levels = distinct.tolist()
        levels = levels if distinct.dtype.kind in "iu" else map(normalize_level, levels)
        return codes.astype(np.int64, copy=False), tuple(levels)

    def is_class(self) -> bool:
        """Whether the column is a class variable without `C()`. Mostly numeric text is not."""
        if self.kind != "text":
            return self.kind in ("boolean", "category")
        is_formatted = np.array(
            [bool(_FORMATTED_NUMBER_PATTERN.fullmatch(value)) for value in self.distinct_values],
            dtype=bool,
        )
        is_numeric = ~np.isnan(self._parse_distinct_values()) | is_formatted
        if not is_numeric.any():
            return True
        counts = np.bincount(self.values + 1, minlength=len(self.distinct_values) + 1)[1:]
        is_numeric &= counts > 0
        is_mostly_numeric = 2 * counts[is_numeric].sum() > counts.sum()
        return not (is_mostly_numeric or 2 * is_numeric.sum() > np.count_nonzero(counts))

    def _parse_distinct_values(self) -> FloatArray:
        return np.array([_parse_number(value) for value in self.distinct_values], dtype=float)

    def to_floats(self, labels: pd.Index, positions: IntArray) -> FloatArray:
        """Convert the values to floats. `labels` and `positions` identify the rows in an error."""
        if self.kind == "number":
            return np.asarray(self.values, dtype=float)
        if self.kind == "date":
            raise SteadfitError.create_blind_safe(
                f"{self.name} holds dates or times, which have no unit. Make it a number, such as "
                f"days since a start date, or write C({self.name}) for a class variable. "
                "Read the file with dates='ymd' (--dates ymd), or 'dmy' or 'mdy', to convert dates "
                "to days since 1970, and durations in the form h:mm:ss to days."
            )
        numbers = np.append(self._parse_distinct_values(), np.nan)[self.values]
        invalid_rows = np.flatnonzero(np.isnan(numbers) & ~self.is_missing)
        if len(invalid_rows):
            raise SteadfitError(
                f"{self.name} is used as a number, but row {labels[invalid_rows[0]]} holds "
                f"{self.distinct_values[self.values[invalid_rows[0]]]!r} "
                f"(invalid rows: {len(invalid_rows):,}). Correct or blank it; or, if this is a "
                f"class predictor, write C({self.name}).",
                blind_message=f"{self.name} is used as a number, but holds text. Correct or blank "
                f"it; or, if this is a class predictor, write C({self.name}).",
            ).attach_rows(positions[invalid_rows], f"{self.name} is not a number")
        return np.asarray(numbers)
