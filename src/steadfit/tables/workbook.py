"""The cells of one sheet of an Excel or OpenDocument workbook, as strings."""

import io
import re
import zlib
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from typing import Any
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from steadfit.errors import format_list, warn
from steadfit.tables.columns import NUMERIC_CELL_SUFFIX
from steadfit.tables.delimited import NUMBER_LIKE, SAMPLE_LINE_COUNT, serialize_rows
from steadfit.tables.read_options import ReadOptions, create_error, find_sheet, format_option

# Calamine allocates 32 bytes for each cell of the used range, including the empty ones.
_MAX_CELL_COUNT = 25_000_000
_MAX_EMPTY_CELL_COUNT = 5_000_000
_XLSX_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>/]*><(?!/)')
_VISIBLE = SheetVisibleEnum.Visible
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def serialize_sheet(content: bytes, options: ReadOptions) -> tuple[bytes, str]:
    """Return the selected sheet as delimited UTF-8, and its separator."""
    try:
        archive = ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        visible = [s.name for s in workbook.sheets_metadata if s.visible == _VISIBLE]
        if options.sheet is not None:
            visible = [workbook.sheet_names[find_sheet(workbook.sheet_names, options.sheet)]]
        names = _select_tables(workbook, archive, visible) if visible[1:] else visible
        return serialize_rows(_read_rows(workbook, archive, (names or workbook.sheet_names)[0]))
    except (CalamineError, BadZipFile, ElementTree.ParseError, KeyError, zlib.error) as error:
        remedy = f"If it is text, use {format_option('format', 'text')}."
        raise create_error("This is not a readable workbook", remedy, error) from error


def _select_tables(workbook: Any, archive: ZipFile | None, names: list[str]) -> list[str]:
    """Return the sheets that hold a table, those with numbers first. This skips notes."""
    samples = {name: _read_rows(workbook, archive, name, SAMPLE_LINE_COUNT) for name in names}
    numeric = [n for n in names if sum(any(map(NUMBER_LIKE.fullmatch, r)) for r in samples[n]) > 1]
    tabular = [n for n in names if sum(len(r) > r.count("") + 1 for r in samples[n]) > 1]
    if len(tables := list(dict.fromkeys(numeric + tabular))) > 1:
        remedy = f"The first was read; select another with {format_option('sheet', tables[1])}."
        warn(f"The workbook has data in the sheets {format_list(map(repr, tables))}. {remedy}")
    return tables or names


def _read_rows(workbook: Any, archive: Any, name: str, limit: int | None = None) -> list[list[str]]:
    if archive and "xl/workbook.xml" in archive.namelist():
        _check_xlsx_range(archive, name)
    ods = archive.read("content.xml") if archive and "content.xml" in archive.namelist() else b""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=not ods)
    _check_range(name, *(index + 1 for index in sheet.end or (0, 0)))
    rows = sheet.to_python(skip_empty_area=False, nrows=limit)
    merges = _iterate_ods_merges(ods, name) if ods else sheet.merged_cell_ranges
    for (top, left), (bottom, right) in merges:
        for row in rows[top : bottom + 1] if rows and left < len(rows[0]) else ():
            # Text merged across columns is a title or a label, and stays in its first column.
            stop = right + 1 if isinstance(rows[top][left], float) else left + 1
            row[left:stop] = [rows[top][left]] * len(row[left:stop])
    return [[_format_cell(cell) for cell in row] for row in rows]


def _iterate_ods_merges(xml: bytes, name: str) -> Iterator[tuple[tuple[int, int], ...]]:
    """Yield the corners of each merged range, which calamine does not report for this format."""
    tables = ElementTree.fromstring(xml).iter(_ODS + "table") if b"-spanned=" in xml else ()
    top, prefix, row_tag = 0, _ODS + "number-", _ODS + "table-row"
    for row in (r for t in tables if t.get(_ODS + "name") == name for r in t.iter(row_tag)):
        left = 0
        for cell in row:
            height, width = (int(cell.get(f"{prefix}{k}-spanned", 1)) for k in ("rows", "columns"))
            if height * width > 1:
                yield (top, left), (top + height - 1, left + width - 1)
            left += int(cell.get(prefix + "columns-repeated", 1))
        top += int(row.get(prefix + "rows-repeated", 1))


def _check_xlsx_range(archive: ZipFile, name: str) -> None:
    """Measure the used range before calamine allocates it. The declared dimension is unreliable."""
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    ids = {v for s in sheets if s.get("name") == name for k, v in s.items() if k.endswith("}id")}
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    for target in (link.attrib["Target"] for link in links if link.get("Id") in ids):
        letters, row_count, filled_count = {b"A"}, 0, 0
        for cell in _XLSX_CELL.finditer(archive.read(re.sub("^/?(xl/)?", "xl/", target))):
            letters.add(cell[1])
            row_count, filled_count = max(row_count, int(cell[2])), filled_count + 1
        width = max(sum((c - 64) * 26**k for k, c in enumerate(s[::-1])) for s in letters)
        _check_range(name, row_count, width, filled_count)


def _check_range(name: str, height: int, width: int, filled_count: int = _MAX_CELL_COUNT) -> None:
    if height * width > min(_MAX_CELL_COUNT, filled_count + _MAX_EMPTY_CELL_COUNT):
        limit = f"{_MAX_CELL_COUNT:,} cells, or {_MAX_EMPTY_CELL_COUNT:,} empty ones"
        cause = f"A sheet of {height:,} rows and {width:,} columns exceeds {limit}"
        raise create_error(cause, "Delete stray cells, select another sheet, or use CSV.", name)


def _format_cell(cell: Any) -> str:
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        return text + NUMERIC_CELL_SUFFIX if "." in text and "e" not in text else text
    if isinstance(cell, timedelta):
        hours, remainder = divmod(abs(cell), timedelta(hours=1))
        return f"{'-' if cell.days < 0 else ''}{hours}{str(remainder)[1:]}"
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(cell)
