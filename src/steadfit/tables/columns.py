"""Conversion of columns of strings to numbers, booleans or normalized text."""

import re
import unicodedata
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.tables.read_options import ReadOptions, create_error, format_option

_OPPOSITE_MARK = {".": ",", ",": "."}
_GROUP_SPACE = "[ '\u2019\u00a0\u202f\u2009]"
_EXPONENT = r"([eE][-+]?[0-9]+)?"
CANONICAL_NUMBER = rf"^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}|(?i:inf|infinity))$"
# One mark followed by three digits is either a decimal mark or a thousands separator.
_AMBIGUOUS = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
# Conversion would lose the zero padding of 007, or digits beyond the precision of a float.
_IDENTIFIER = r"^(0[0-9]+|-?[0-9]{16,})$"
_DOTTED_IDENTIFIER = r"^[0-9]+(\.[1-9][0-9]*)?$"
# Appended to a workbook's numeric cells, so that no decimal mark of its text cells applies to them.
NUMERIC_CELL_SUFFIX = "e0"
_FULL_WIDTH_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF0B, 0xFF1A)}
_MAX_EXACT_INTEGER = 10**15
_SAMPLE_ROW_COUNT = 32
_MAX_SHORT_ROW_COUNT = 10_000
match_regex = pc.match_substring_regex


def _cast_numbers(text: pa.ChunkedArray, decimal: str | None) -> tuple[Any, set[str]] | None:
    """Return (numbers, decimal marks) if Arrow's cast suffices for `text`, and otherwise None."""
    sample = list(filter(None, text.slice(0, _SAMPLE_ROW_COUNT).to_pylist()))
    joined = "".join(sample)
    mark = next((mark for mark in decimal or ".," if mark in joined), "")
    marked = (v for v in sample if mark in v and not v.endswith(NUMERIC_CELL_SUFFIX))
    is_resolved = any(decimal or not re.match(_AMBIGUOUS, value) for value in marked)
    if not is_resolved or not re.fullmatch(r"[-+0-9.,eE]+", joined):
        return None
    may_be_ids = mark == "." and not any(part in joined for part in (".0", "-", "e"))
    if may_be_ids and pc.any(pc.ends_with(text, "0")).as_py():
        return None
    if mark == ",":
        # A point among decimal commas separates thousands, and must fail the cast.
        text = pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")
    # Each empty cell would cost the cast an error message.
    if len(text) > _MAX_SHORT_ROW_COUNT and not pc.min(lengths := pc.binary_length(text)).as_py():
        text = pc.if_else(lengths.cast(pa.bool_()), text, None)
    try:
        numbers = text.cast(pa.float64() if mark else pa.int64())
    except pa.ArrowInvalid:
        return None
    if mark:
        return numbers, {mark}
    is_padded = pc.sum(pc.starts_with(text, "0")) != pc.sum(pc.equal(numbers, 0))
    magnitude = max(map(abs, pc.min_max(numbers).as_py().values()))
    return None if is_padded or magnitude >= _MAX_EXACT_INTEGER else (numbers, set())


def _are_identifiers(values: pa.Array) -> bool:
    """Whether conversion to numbers would alter or merge these distinct canonical values."""
    has_identifier = bool(match_regex(values, _IDENTIFIER).true_count)
    if has_identifier or match_regex(values, _DOTTED_IDENTIFIER).false_count:
        return has_identifier
    # Subjects 1.1 and 1.10 differ. Doses 2.5 and 2.50 beside a whole number do not.
    suffix = r"\.10+$" if match_regex(values, "^[0-9]+$").true_count else r"\..*0$"
    padded = pc.unique(values.filter(match_regex(values, suffix)))
    return bool(pc.is_in(pc.utf8_rtrim(padded, "0"), values).true_count)


def _find_decimal_marks(values: pa.Array) -> set[str] | None:
    """Return the marks that alone explain some value, or None if most values are not numbers."""
    point, comma = (match_regex(values, _build_pattern(mark)) for mark in ".,")
    is_number = pc.or_(pc.or_(point, comma), match_regex(values, CANONICAL_NUMBER))
    if 2 * is_number.true_count < len(values):
        return None
    is_evidence = pc.and_not(pc.xor(point, comma), pc.ends_with(values, NUMERIC_CELL_SUFFIX))
    return {"." if is_point else "," for is_point in point.filter(is_evidence).unique().to_pylist()}


def _build_pattern(mark: str) -> str:
    """Return the regular expression of a number whose decimal mark is `mark`."""
    point, comma = re.escape(mark), re.escape(_OPPOSITE_MARK[mark])
    groups = rf"(({comma}[0-9]{{2}})*{comma}[0-9]{{3}})+|({_GROUP_SPACE}[0-9]{{3}})+"
    ungrouped = rf"([0-9]+({point}[0-9]*)?|{point}[0-9]+){_EXPONENT}"
    return rf"^[-+]?([1-9][0-9]{{0,2}}({groups})({point}[0-9]*)?|{ungrouped})$"


def canonicalize_numbers(values: pa.Array, mark: str) -> pa.Array:
    separators = rf"{re.escape(_OPPOSITE_MARK[mark])}|{_GROUP_SPACE}"
    text = pc.replace_substring(pc.replace_substring_regex(values, separators, ""), mark, ".")
    return pc.if_else(match_regex(values, _build_pattern(mark)), text, values)


def normalize_signs(values: pa.Array) -> pa.Array:
    """Remove currency symbols, and convert to ASCII digits with a leading minus sign."""
    if not match_regex(values, "[\u2212\u2013\uff0b-\uff19($€£]|-$").true_count:
        return values
    if match_regex(values, "[\uff0b-\uff19]").true_count:
        values = pa.array([v and v.translate(_FULL_WIDTH_TO_ASCII) for v in values.to_pylist()])
    substitute = pc.replace_substring_regex
    values = substitute(values, "[\u2212\u2013]", "-")
    values = substitute(values, rf"^([-(]?)[$€£]{_GROUP_SPACE}*|{_GROUP_SPACE}?[$€£]$", r"\1")
    # Accounting formats write 12.50- for -12.50. Without decimals, 65- may be an age group.
    if not match_regex(values, r"^-|[0-9]\+$").true_count:
        values = substitute(values, r"^([0-9][0-9.,]*[.,][0-9]+)-$", r"-\1")
    # Parentheses negate only in a column with other numbers: (1), (2), (3) are labels.
    if match_regex(values, "^[0-9]").true_count:
        values = substitute(values, r"^\(([0-9].*)\)$", r"-\1")
    return values


class _ParsedColumn(NamedTuple):
    values: Any  # a value per row if `indices` is None, and otherwise the dictionary
    marks: set[str]  # the decimal marks for which the column has evidence
    indices: pa.Array | None = None
    normalized: pa.Array | None = None  # a dictionary of numbers, after `normalize_signs`


class ColumnConverter:
    """Converts columns on demand. Other columns are parsed only to resolve a decimal mark."""

    def __init__(self, table: pa.Table, separator: str, options: ReadOptions) -> None:
        self.columns = dict(zip(table.column_names, table.columns, strict=True))
        self.separator, self.options = separator, options
        self.parse_column = cache(lambda name: _parse_strings(table[name], options))

    def convert_column(self, name: str) -> Any:
        """Return the column as a NumPy or pandas array."""
        values, _, indices, normalized = self.parse_column(name)
        values = values if normalized is None else self._convert_dictionary(name)
        values = values if indices is None else values.take(indices)
        if values.type in (pa.string(), pa.bool_()):
            nullable = {pa.bool_(): pd.BooleanDtype()} if values.null_count else {}
            # A table converts without copying; an array would pass through Python strings.
            return pa.table([values], [name]).to_pandas(types_mapper=nullable.get)[name]
        numbers = np.require(values.to_numpy(zero_copy_only=False), requirements="W")
        markers = self.options.missing_numbers
        is_missing = np.isin(numbers, markers) if markers else np.False_
        return np.where(is_missing, np.nan, numbers) if is_missing.any() else numbers

    def _convert_dictionary(self, name: str) -> Any:
        """Return numbers if every value is one, and otherwise text with canonical numbers."""
        values, marks, _, normalized = self.parse_column(name)
        mark = self.options.decimal or self.resolve_mark(name, normalized, marks)
        text = canonicalize_numbers(normalized, mark)
        is_number = match_regex(text, CANONICAL_NUMBER)
        if is_number.false_count or _are_identifiers(text):
            numbers = pc.if_else(is_number, text, None).cast(pa.float64())
            is_marker = pc.is_in(numbers, pa.array(self.options.missing_numbers, pa.float64()))
            is_marker = pc.and_not(is_marker, match_regex(text, _IDENTIFIER))
            return pc.if_else(is_marker, None, pc.if_else(is_number, _strip_suffix(text), values))
        is_integer = not match_regex(text, r"^-?[0-9]+$").false_count
        return text.cast(pa.int64() if is_integer else pa.float64())

    def resolve_mark(self, name: str, values: Any, marks: set[str]) -> str:
        """Return the decimal mark of the column, or else of the file. Raise if it is ambiguous."""
        ambiguous = values.filter(match_regex(values, _AMBIGUOUS)).to_pylist()
        file_marks = (mark for other in self.columns for mark in self.parse_column(other).marks)
        marks = marks or set(file_marks if ambiguous else ".")
        if len(marks) == 1:
            return next(iter(marks))
        # Semicolons suggest decimal commas, and whole numbers beside 1.234 suggest grouping.
        # With commas as separators that takes more: no decimal format writes both 2.500 and 12.
        has_integers = match_regex(values, "^-?[0-9]+$").true_count
        is_suspect = self.separator not in ", " or match_regex(values, r"\...0$").true_count
        may_be_grouped = self.separator == ";" or (has_integers and is_suspect)
        for value in ambiguous:
            if marks or may_be_grouped or "," in value:
                readings = f"{re.sub('[.,]', '', value)} or {value.replace(',', '.')}"
                remedy = f"Use {format_option('decimal', '.')} or {format_option('decimal', ',')}."
                detail = f"in column {name!r}, {value!r} could be {readings}"
                raise create_error("The decimal mark is ambiguous", remedy, detail)
        return "."


def _parse_strings(text: pa.ChunkedArray, options: ReadOptions) -> _ParsedColumn:
    result = _cast_numbers(text, options.decimal)
    if not result and not any(cell and cell[0].isalpha() for cell in text[:1].to_pylist()):
        result = _cast_numbers(clean_strings(text, options), options.decimal)
    if result:
        return _ParsedColumn(*result)
    encoded = text.dictionary_encode().combine_chunks()
    values = clean_strings(encoded.dictionary, options)
    if pc.string_is_ascii(values).false_count:
        # macOS writes decomposed accents, which would split one level into two.
        composed = [value and unicodedata.normalize("NFC", value) for value in values.to_pylist()]
        values = pa.array(composed, values.type)
    if not len(present := values.drop_null()):
        return _ParsedColumn(pa.nulls(len(text), pa.float64()), set())
    if not pc.is_in(pc.ascii_lower(present), pa.array(["true", "false"])).false_count:
        return _ParsedColumn(pc.equal(pc.utf8_lower(values), "true"), set(), encoded.indices)
    # This one pass spares a column of words the slower patterns of numbers.
    if match_regex(present, r"(?i)^(inf(inity)?$|[^\pL])").true_count:
        is_valid = values.is_valid().to_numpy(zero_copy_only=False)
        if (marks := _find_decimal_marks(normalized := normalize_signs(present))) is not None:
            indices = pa.array(np.cumsum(is_valid) - 1, mask=~is_valid).take(encoded.indices)
            return _ParsedColumn(present, marks, indices, normalized)
        values = _strip_suffix(values)
    if options.missing is None:
        # The parser has made an unquoted NA null. A quoted one among text is a code, as in R.
        values = pc.if_else(pc.equal(encoded.dictionary, "NA"), "NA", values)
    if values.equals(encoded.dictionary):
        return _ParsedColumn(text, set())
    return _ParsedColumn(values, set(), encoded.indices)


def clean_strings(text: pa.Array, options: ReadOptions) -> pa.Array:
    """Trim whitespace, and replace empty strings and missing markers by null."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, pa.array(["", *options.missing_markers])), None, text)


def _strip_suffix(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, rf"^(-?\d+\.\d+){NUMERIC_CELL_SUFFIX}$", r"\1")
