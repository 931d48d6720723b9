"""`read_table`: loads the bytes of a file, and dispatches on its format."""

import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import pandas as pd
import pyarrow as pa

from steadfit.errors import SteadfitError
from steadfit.frames import create_null_columns
from steadfit.tables.columns import ColumnConverter
from steadfit.tables.dates import convert_dates_to_days
from steadfit.tables.delimited import normalize_text, parse_records, read_header
from steadfit.tables.read_options import ReadOptions, create_error
from steadfit.tables.statistical import read_typed_file
from steadfit.tables.summary_rows import find_summary_rows
from steadfit.tables.workbook import serialize_sheet

_CELL_OPTIONS = ("decimal", "header", "skip", "ragged", "repeated_headers", "totals")
_FORMATS_BY_OPTION: dict[str, Sequence[str]] = dict.fromkeys(_CELL_OPTIONS, ("text", "excel"))
_FORMATS_BY_OPTION |= {"separator": ("text",), "sheet": ("excel", "xport")}
_FORMATS_BY_OPTION["encoding"] = ("text", "sas", "xport", "stata", "spss")
_MIN_TASK_CELL_COUNT = 50_000  # A smaller task does not repay its dispatch to a thread.
ColumnFilter = Callable[[str], bool]
# Parsing needs about three times the expanded size in memory.
_MAX_EXPANDED_BYTES = 2**31
# Tables compress 3 to 50 times; the maximum of DEFLATE is 1,032.
_MAX_COMPRESSION_RATIO = 200
_RATIO_EXEMPT_BYTES = 2**28
_GZIP_BLOCK_BYTES = 2**24
_GZIP_MAGIC = b"\x1f\x8b"
_ZIP_MAGIC = b"PK\x03\x04"
# The group that matches a file's name is its format.
_EXTENSION = r"\.(?:(?P<excel>xls[xmb]?|ods)|(?P<sas>sas7bdat)|(?P<xport>xpt|xport)|(?P<stata>dta)"
_EXTENSION += r"|(?P<spss>z?sav)|(?P<parquet>parquet|pq))(?:\.gz)?$"


def read_table(
    path: str | os.PathLike[str] | IO[Any],
    *,
    format: str | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    skip: int | Iterable[int] = (),
    missing: str | Iterable[str] | None = None,
    totals: str | None = None,
    ragged: bool = False,
    repeated_headers: bool = False,
    dates: str | None = None,
    value_labels: bool = True,
) -> pd.DataFrame:
    """Read text, a workbook, or a SAS, Stata, SPSS or Parquet file, gzipped or not.

    No option is needed unless the file is ambiguous. The error then names the required option.

    Parameters
    ----------
    path : str, path-like or file object
        A local file, "-" for standard input, or an open file.
    format : {"text", "excel", "sas", "xport", "stata", "spss", "parquet"}, optional
        The file format. By default it is inferred from the extension.
    sheet : str or int, optional
        The sheet of a workbook or the member of an XPORT library, by name or by number from 1.
    separator : str, optional
        One character, "tab", "space" for runs of spaces, or "fixed" for fixed-width columns.
        By default it is detected.
    decimal : {".", ","}, optional
        The decimal mark. The other character is then the thousands separator.
    encoding : str, optional
        The text encoding, if it is not Unicode or Windows-1252.
    header : int, optional
        The line number of the column names, from 1, or 0 if there is no header.
    skip : int or iterable of int, optional
        The numbers of the lines to exclude, from 1.
    missing : str or iterable of str, optional
        Missing-value markers, which replace the defaults. Numbers match by value.
    totals : {"drop", "keep"}, optional
        The treatment of totals, subtotals and other summary rows. By default they are an error.
    ragged : bool, default False
        Whether to pad short rows with missing values.
    repeated_headers : bool, default False
        Whether to number duplicate column names, and drop the lines that repeat the header.
    dates : {"ymd", "dmy", "mdy"}, optional
        The field order of dates in text. If given, dates are converted to days since 1970, and
        durations to days.
    value_labels : bool, default True
        Whether to read labelled Stata and SPSS codes as class variables instead of numbers.

    Returns
    -------
    pandas.DataFrame
        The table, with its rows numbered from 0.

    Raises
    ------
    SteadfitError
        If the file cannot be opened, or is corrupt, empty, ambiguous or above a size limit; or if
        an option is invalid or does not apply to the format.

    Warns
    -----
    SteadfitWarning
        If text is decoded as Windows-1252 without `encoding`, or if a workbook has further tables
        and `sheet` is not given.

    Examples
    --------
    >>> import io
    >>> import steadfit as sf
    >>> sf.read_table(io.StringIO("Study 12\\n\\nid;dose;arm\\n007;1,5;None\\n008;.;A\\n"))
        id  dose   arm
    0  007   1.5  None
    1  008   NaN     A
    """
    arguments = dict(locals())
    return load_table(arguments.pop("path"), ReadOptions(**arguments))


def is_applicable(option_name: str, file_format: str) -> bool:
    return file_format in _FORMATS_BY_OPTION.get(option_name, (file_format,))


def load_table(path: Any, options: ReadOptions, is_required: ColumnFilter = bool) -> pd.DataFrame:
    """Read `path`. Columns whose name fails `is_required` may be left unconverted, as all null."""
    if isinstance(path, str | os.PathLike):
        name = "standard input" if path == "-" else os.fsdecode(path)
    elif hasattr(path, "read"):
        name = str(getattr(path, "name", "the stream"))
    else:
        raise SteadfitError(f"Give the path of a file, or an open file, not {type(path).__name__}.")
    file_format = options.format or infer_format(name)
    try:
        for option, value in vars(options).items():
            if not is_applicable(option, file_format) and value != getattr(ReadOptions, option):
                raise create_error(f"{option} does not apply to {file_format} files", "Omit it.")
        if file_format in ("text", "excel"):
            normalize = normalize_text if file_format == "text" else serialize_sheet
            frame = _read_delimited(*normalize(_read_content(path), options), options, is_required)
        else:
            frame = read_typed_file(_read_content(path), file_format, options, is_required)
        if frame.empty:
            raise create_error("The table is empty", "It has no rows of data.")
        return convert_dates_to_days(frame, options.dates) if options.dates else frame
    except SteadfitError as error:
        redacted = error.blind_message and f"Cannot read {name}. {error.blind_message}"
        raise SteadfitError(f"Cannot read {name}. {error}", blind_message=redacted) from error
    except MemoryError:
        raise create_error(f"Cannot read {name}", "It does not fit in memory.") from None


def _read_delimited(
    content: bytes, separator: str, options: ReadOptions, is_required: ColumnFilter
) -> pd.DataFrame:
    header = read_header(content, separator, options)
    table, line_numbers = parse_records(content, header, options)
    converter = ColumnConverter(table, separator, options)
    unnamed = {name for name, cell in zip(header.names, header.cells, strict=True) if not cell}
    required = [name for name in header.names if name in unnamed or is_required(name)]
    size = 1 + _MIN_TASK_CELL_COUNT // (1 + len(table))
    tasks = [required[start : start + size] for start in range(0, len(required), size)]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        # The results are cached for both steps below.
        list(pool.map(lambda names: list(map(converter.parse_column, names)), tasks))
        may_have_totals = len(table) and options.totals != "keep"
        if may_have_totals and (is_summary := find_summary_rows(converter, line_numbers)).any():
            converter = ColumnConverter(table := table.filter(~is_summary), separator, options)
        columns = create_null_columns(header.names, len(table))
        for part in pool.map(lambda names: {n: converter.convert_column(n) for n in names}, tasks):
            columns.update(part)
    kept = {k: v for k, v in columns.items() if k not in unnamed or not pd.isna(v).all()}
    return pd.DataFrame(kept, copy=False)


def infer_format(name: str) -> str:
    return str(match.lastgroup) if (match := re.search(_EXTENSION, name.lower())) else "text"


def _read_content(path: Any) -> bytes:
    """Return the bytes of a path, of "-" for standard input, or of an open file, gunzipped."""
    try:
        if path == "-" and sys.stdin is None:
            raise ValueError("it is closed")
        if path == "-" or hasattr(path, "read"):
            data = (sys.stdin.buffer if path == "-" else path).read()
        elif "://" in os.fsdecode(path):
            raise ValueError("only local files are read, so download it first")
        else:
            data = Path(os.path.expanduser(os.fsdecode(path))).read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SteadfitError.create_blind_safe(f"It cannot be opened ({cause}).") from error
    content = data.encode() if isinstance(data, str) else bytes(data)
    try:
        if content.startswith(_GZIP_MAGIC):
            compressed, expanded = io.BytesIO(content), io.BytesIO()
            with gzip.GzipFile(fileobj=compressed) as stream:
                while expanded.write(stream.read(_GZIP_BLOCK_BYTES)):
                    _check_expanded_size(expanded.tell(), compressed.tell())
            content = expanded.getvalue()
        if content.startswith(_ZIP_MAGIC):
            parts = ZipFile(io.BytesIO(content)).infolist()
            _check_expanded_size(sum(part.file_size for part in parts), len(content))
    except (OSError, EOFError, zlib.error, BadZipFile) as error:
        raise create_error("The compressed data are damaged", "Copy it again.", error) from error
    return content


def _check_expanded_size(expanded_size: int, compressed_size: int) -> None:
    limit = max(_RATIO_EXEMPT_BYTES, _MAX_COMPRESSION_RATIO * compressed_size)
    if expanded_size > min(limit, _MAX_EXPANDED_BYTES):
        limits = f"{_MAX_EXPANDED_BYTES >> 30} GiB, and {_MAX_COMPRESSION_RATIO} times its size"
        cause = f"It expands beyond the limit for compressed files: {limits}"
        raise create_error(cause, "Save it uncompressed.")
