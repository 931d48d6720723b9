"""Conversion of blocks of strings, with types that do not depend on the block.

`read_table` infers a type from a whole column. Here the model gives the type, and a column keeps
the decimal mark of the first block that needs one.
"""

import copy
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.arrays import IntArray
from steadfit.design.columns import normalize_level
from steadfit.persistence.saved_model import InputType
from steadfit.tables.columns import (
    CANONICAL_NUMBER,
    ColumnConverter,
    canonicalize_numbers,
    clean_strings,
    match_regex,
    normalize_signs,
)
from steadfit.tables.read_options import ReadOptions, create_error, format_option
from steadfit.tables.summary_rows import find_summary_rows

_BOOLEAN_TEXTS = {"true": "True", "false": "False", "1": "True", "0": "False"}


class TextConverter:
    def __init__(
        self, types: Mapping[str, InputType], separator: str, options: ReadOptions
    ) -> None:
        self.types, self.separator, self.options = types, separator, options
        self._marks: dict[str, str] = (
            dict.fromkeys(types, options.decimal) if options.decimal else {}
        )

    def drop_summary_rows(self, table: pa.Table, line_numbers: IntArray) -> pa.Table:
        """Apply the option `totals`. A row with the model's own levels is data, even `Average`."""
        if self.options.totals == "keep":
            return table
        options = copy.copy(self.options)
        options.totals = "drop"
        is_summary = find_summary_rows(
            ColumnConverter(table, self.separator, options), line_numbers
        )
        labels = {name: item.labels for name, item in self.types.items() if item.labels}
        for row in np.flatnonzero(is_summary) if labels else ():
            cells = {name: (table[name][row].as_py() or "").strip() for name in labels}
            is_summary[row] = not all(cells[name] in known for name, known in labels.items())
        if not is_summary.any():
            return table
        if self.options.totals is None:
            remedy = f"Use {format_option('totals', 'drop')} or {format_option('totals', 'keep')}."
            evidence = f"line {line_numbers[is_summary][0]}"
            raise create_error("The table seems to have summary rows", remedy, evidence)
        return table.filter(~is_summary)

    def convert_table(self, table: pa.Table) -> pd.DataFrame:
        converter = ColumnConverter(table, self.separator, self.options)
        columns = {name: self._convert_column(converter, name) for name in self.types}
        return pd.DataFrame(columns, pd.RangeIndex(len(table)), copy=False)

    def clean_text(self, text: Any) -> Any:
        """Trim `text`, and make it null where it is missing. A quoted NA is a code, as in R."""
        cleaned = clean_strings(text, self.options)
        return cleaned if self.options.missing else pc.if_else(pc.equal(text, "NA"), text, cleaned)

    def _convert_column(self, converter: ColumnConverter, name: str) -> Any:
        input_type, mark = self.types[name], self._marks.get(name, ".")
        if input_type.is_numeric:
            parsed = converter.parse_column(name)
            if parsed.marks or parsed.normalized is not None:
                mark = self._fix_mark(converter, name)
            if parsed.indices is None:
                return converter.convert_column(name)
        encoded = converter.columns[name].dictionary_encode().combine_chunks()
        texts = self.clean_text(encoded.dictionary)
        if input_type.is_numeric or input_type.is_boolean:
            texts = clean_strings(texts, self.options)
        values = self._convert_distinct(texts, input_type, mark).take(encoded.indices)
        return pa.table([values], [name]).to_pandas()[name]

    def _fix_mark(self, converter: ColumnConverter, name: str) -> str:
        _, marks, _, normalized = converter.parse_column(name)
        if name not in self._marks:
            if normalized is None:
                self._marks[name] = min(marks)
            elif marks or match_regex(normalized, "[.,]").true_count:
                self._marks[name] = converter.resolve_mark(name, normalized, marks)
        elif marks and self._marks[name] not in marks and not self.options.decimal:
            remedy = f"Use {format_option('decimal', '.')} or {format_option('decimal', ',')}."
            raise create_error("The decimal mark changes within a column", remedy, repr(name))
        return self._marks.get(name, ".")

    def _convert_distinct(self, texts: pa.Array, input_type: InputType, mark: str) -> pa.Array:
        """Return numbers if `texts` should be and are numbers, and otherwise the model's labels."""
        canonical = canonicalize_numbers(normalize_signs(texts), mark)
        is_number = match_regex(canonical, CANONICAL_NUMBER)
        numbers = pc.if_else(is_number, canonical, None).cast(pa.float64())
        is_marker = pc.is_in(numbers, pa.array(self.options.missing_numbers, pa.float64()))
        # A float would merge long IDs.
        is_exact = not match_regex(canonical, "^-?[0-9]{16,}$").true_count or not input_type.labels
        if input_type.is_numeric and is_exact and not is_number.false_count:
            return pc.if_else(is_marker, None, numbers)

        def convert_text(text: str | None, number_text: str, number: Any, is_missing: bool) -> Any:
            if text is None or (text := unicodedata.normalize("NFC", text)) in input_type.labels:
                return text
            if is_missing:
                return None
            if input_type.is_boolean:
                return _BOOLEAN_TEXTS.get(text.lower(), text)
            if number is None:
                return text
            if input_type.is_numeric:
                return number_text if abs(number) > 2**53 else str(normalize_level(number))
            return number_text if number_text in input_type.labels else text

        columns = (values.to_pylist() for values in (texts, canonical, numbers, is_marker))
        converted = list(map(convert_text, *columns))
        if input_type.is_boolean and set(converted) <= {"True", "False", None}:
            return pa.array([text and text == "True" for text in converted], pa.bool_())
        return pa.array(converted, pa.string())
