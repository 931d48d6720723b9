"""Formats that declare the types of their columns: SAS, Stata, SPSS and Parquet."""

import io
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from steadfit.errors import format_list
from steadfit.frames import convert_arrow_table, create_null_columns
from steadfit.tables.columns import match_regex
from steadfit.tables.dates import are_dates, convert_display_format
from steadfit.tables.read_options import ReadOptions, create_error, find_sheet, format_option

_READERS = {"sas": "read_sas7bdat", "xport": "read_xport", "stata": "read_dta", "spss": "read_sav"}
_PADDED_ID = re.compile(r"^0\d.*")
_READ_ERRORS = (pa.ArrowException, OSError, UnicodeError)
# SAS technical note TS-140: a transport file is a sequence of 80-byte records.
_XPORT_RECORD_BYTES = 80
# The name follows the member header, the descriptor header and the word SAS.
_XPORT_NAME_OFFSET = 168


def read_typed_file(
    content: bytes, file_format: str, options: ReadOptions, is_required: Callable[[str], bool]
) -> pd.DataFrame:
    import pyreadstat  # Slow to import, and needed only for these formats.
    from pyarrow.parquet import ParquetFile

    content = _extract_xport_member(content, options.sheet) if file_format == "xport" else content
    try:
        if file_format == "parquet":
            fields = (file := ParquetFile(pa.BufferReader(content))).schema_arrow.names
            names = [name for name in fields if not name.startswith("__index_level_")]
            used = None if all(map(is_required, names)) else list(filter(is_required, names))
            frame = convert_arrow_table(file.read(used, use_pandas_metadata=True))
            # A named index is data, such as the subjects' IDs.
            is_data = all(name is not None and name not in frame for name in frame.index.names)
            items = frame.reset_index(drop=not is_data).items()
            columns = {k: _declare_class(mask_missing(v, options)) for k, v in items}
            names = [n for n in names if used is not None and (n in columns or n not in used)]
            return pd.DataFrame(create_null_columns(names, len(frame)) | columns)
        # The library's conversion wraps durations at 24 hours, and omits custom date formats.
        read = partial(getattr(pyreadstat, _READERS[file_format]), encoding=options.encoding)
        schema = read(io.BytesIO(content), metadataonly=True)[1]
        used = list(filter(is_required, schema.column_names)) or None
        frame, metadata = read(io.BytesIO(content), usecols=used, disable_datetime_conversion=True)
    except (*_READ_ERRORS, pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        remedy = f"Try {format_option('format', 'text')} or {format_option('encoding', 'cp1252')}."
        raise create_error(f"It cannot be read as {file_format}", remedy, error) from error
    if file_format == "xport":
        _check_xport_length(content, sum(schema.variable_storage_width.values()))
    columns = create_null_columns(schema.column_names, len(frame))
    for name, column in frame.items():
        if metadata.readstat_variable_types[name] == "string":
            # These programs store missing text as the empty string.
            column = mask_missing(column.str.strip().mask(lambda text: text == ""), options)
        else:
            is_float32 = metadata.readstat_variable_types[name] == "float"
            column = mask_missing(pd.to_numeric(column), options, is_float32)
            display_format = metadata.original_variable_types[name] or ""
            column = convert_display_format(column, display_format, file_format)
        if options.value_labels and (labels := metadata.variable_value_labels.get(name)):
            column = _apply_labels(column, labels, metadata.variable_measure[name] == "nominal")
        columns[name] = _declare_class(column)
    return pd.DataFrame(columns)


def _find_xport_headers(content: bytes, kind: bytes) -> list[int]:
    matches = re.finditer(rb"HEADER RECORD\*{7}(?:%s) *HEADER RECORD!{7}" % kind, content)
    return [match.start() for match in matches if match.start() % _XPORT_RECORD_BYTES == 0]


def _extract_xport_member(content: bytes, sheet: str | int | None) -> bytes:
    """Return a library of one member. ReadStat would parse any later member as rows."""
    starts = _find_xport_headers(content, b"MEMBER|MEMBV8")
    if not starts:
        return content
    name_end = _XPORT_NAME_OFFSET + (32 if content.startswith(b"MEMBV8", starts[0] + 20) else 8)
    fields = [content[k : k + name_end][_XPORT_NAME_OFFSET:] for k in starts]
    names = [field.decode("latin-1").strip() for field in fields]
    if sheet is None and len(names) > 1:
        remedy = f"Select one by name or by number, as in {format_option('sheet', 1)}."
        raise create_error("It holds several data sets", remedy, format_list(map(repr, names), 20))
    start = starts[0 if sheet is None else find_sheet(names, sheet)]
    boundaries = _find_xport_headers(content, b"MEMBER|MEMBV8|LIBRARY|LIBV8")
    stop = min((offset for offset in boundaries if offset > start), default=len(content))
    return content[: starts[0]] + content[start:stop]


def _check_xport_length(content: bytes, row_bytes: int) -> None:
    """The format has no row count, but a complete file ends with a whole row and blank padding."""
    for offset in _find_xport_headers(content, b"OBS|OBSV8")[:1]:
        remainder = (len(content) - offset - _XPORT_RECORD_BYTES) % max(row_bytes, 1)
        is_blank = not content[len(content) - remainder :].strip(b" \0")
        if is_blank and remainder < _XPORT_RECORD_BYTES and len(content) % _XPORT_RECORD_BYTES == 0:
            return
    raise create_error("The file is truncated: it ends inside a record or a row", "Copy it again.")


def mask_missing(column: pd.Series, options: ReadOptions, is_float32: bool = False) -> pd.Series:
    if not options.missing or column.dtype.kind not in "iufO":
        return column
    dtype = "float32" if is_float32 or column.dtype == "float32" else "float64"
    # Text and decimals match by value too, but the ID "099" is not 99.
    values = column if column.dtype.kind != "O" else column.astype(str).replace(_PADDED_ID, "")
    is_missing = pd.to_numeric(values, "coerce").isin(pd.array(options.missing_numbers, dtype))
    is_missing |= column.isin(options.missing)
    is_wide = column.dtype.kind in "iu" and column.abs().max() > 2**53
    return (column.convert_dtypes() if is_wide else column).mask(is_missing)


def _declare_class(column: pd.Series) -> pd.Series:
    """Make declared text categorical if a formula could otherwise read it as numbers."""
    if pd.api.types.infer_dtype(column) != "string":
        return column
    values = column.dropna().unique()
    has_numbers = match_regex(pa.array(values, pa.string()), r"^\s*[-+\x{2212}.]*[0-9]").true_count
    is_class = has_numbers and not are_dates(values[:100])
    return column.mask(column.str.strip() == "").astype("category") if is_class else column


def _apply_labels(codes: pd.Series, labels: dict[Any, str], is_nominal: bool) -> pd.Series:
    """Return one level per code. A partly labelled scale stays numeric unless it is nominal."""
    used = sorted(codes.dropna().unique())
    if not used or not (any if is_nominal else all)(code in labels for code in used):
        return codes
    texts = [str(code).removesuffix(".0") for code in used]
    names = [labels.get(code, text) for code, text in zip(used, texts, strict=True)]
    counts = pd.Series(names).value_counts()
    levels = [f"{n} ({text})" if counts[n] > 1 else n for n, text in zip(names, texts, strict=True)]
    return codes.map(dict(zip(used, levels, strict=True))).astype(pd.CategoricalDtype(levels))
