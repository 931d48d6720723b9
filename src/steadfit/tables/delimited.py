"""Parsing of text: each layout is reduced to delimited UTF-8, whose rows Arrow parses."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import compress, count, islice, zip_longest
from statistics import median
from string import digits
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, read_csv
from pyarrow.csv import ReadOptions as BlockOptions

from steadfit.arrays import IntArray
from steadfit.errors import format_list, warn
from steadfit.notes import Note
from steadfit.tables.read_options import ReadOptions, create_error, format_option

# Candidates for charset-normalizer, which tries a byte-order mark first, then UTF-8.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_SEPARATORS = [",", ";", "\t", "|", " "]
_SNIFF_LINE_COUNT = 60
_SNIFF_LINE_LENGTH = 2_000
_SNIFF_CHARACTER_COUNT = 12_000
# ASCII's unit separator, for a file of one column.
_UNUSED_SEPARATOR = "\x1f"
_MAX_COLUMN_COUNT = 20_000
NUMBER_LIKE = re.compile(r"[-+\u2212($€£]*[.,]?\d[\d.,'\s]*([eE][-+\u2212]?\d+)?\)?")
_MAX_SAMPLED_COLUMN_COUNT = 200
_SAMPLE_CELL_COUNT = 40_000
SAMPLE_LINE_COUNT = 200
_UNCLOSED_QUOTE = "It cannot be parsed", 'Look for a quotation mark (") that is never closed.'
# Each block yields one chunk per column, and a chunk has a fixed cost.
_BLOCK_BYTES_PER_COLUMN = 2**14
_MIN_BLOCK_BYTES = 2**21


def normalize_text(content: bytes, options: ReadOptions) -> tuple[bytes, str]:
    """Return `content` as UTF-8 that Arrow's parser accepts, and its separator."""
    content = _convert_to_utf8(content, options.encoding)
    if b"\0" in content:
        remedy = f"{format_option('encoding', 'utf-16-le')} or {format_option('format', 'excel')}"
        raise create_error("It holds NUL bytes, which plain text does not", f"Try {remedy}.")
    separator = options.separator or _detect_separator(content, options)
    if separator == "fixed":
        return serialize_rows(_split_fixed_width(content, options))
    if separator == " ":
        return _collapse_spaces(content), separator
    if content.rfind(b' "', 0, content.rfind(b'"') + 1) >= 0:
        # Arrow recognizes a quotation mark only as the first character of a field.
        padded_field = rb'(?<![^%s\r\n]) *("[^"]*(?:""[^"]*)*")' % re.escape(separator.encode())
        content = re.sub(padded_field, rb"\1", content)
    return content, separator


def serialize_rows(rows: Iterable[Iterable[str]]) -> tuple[bytes, str]:
    """Return `rows` as delimited UTF-8, and its separator."""
    stream = io.StringIO()
    csv.writer(stream, delimiter=_UNUSED_SEPARATOR).writerows(rows)
    return stream.getvalue().encode(), _UNUSED_SEPARATOR


def _iterate_lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")


def _convert_to_utf8(content: bytes, encoding: str | None) -> bytes:
    from charset_normalizer import from_bytes  # Slow to import, and needed only for text.

    remedy = f"Name the encoding, as in {format_option('encoding', 'cp1250')} or 'utf-16-le'"
    if encoding:
        with suppress(UnicodeError):
            return content.decode(encoding).removeprefix("\ufeff").encode()
    # steps=1, chunk_size=0 scores no sample. Scores rank Windows-1252 above the UTF-8 of "±,y".
    elif matches := from_bytes(content, 1, 0, cp_isolation=_ENCODINGS, preemptive_behaviour=False):
        if (match := matches[0]).encoding == "cp1252":
            text = f"The file is not Unicode, and was read as Windows-1252. {remedy} if it is not."
            warn(Note("encoding", text, is_blind_safe=True))
        return content if match.encoding == "utf_8" and not match.bom else str(match).encode()
    raise create_error(f"This is not text in {encoding or 'a known encoding'}", f"{remedy}.")


def _iterate_table_lines(content: bytes, options: ReadOptions) -> Iterator[tuple[int, str]]:
    """Yield the numbered non-empty lines that `header` and `skip` do not exclude."""
    for number, line in enumerate(_iterate_lines(content), 1):
        if number >= (options.header or 0) and number not in options.skip and line.strip():
            yield number, line.rstrip("\r\n")


def _detect_separator(content: bytes, options: ReadOptions) -> str:
    import clevercsv  # Slow to import, and needed only for text.

    lines = islice(_iterate_table_lines(content, options), _SNIFF_LINE_COUNT)
    sample = "".join(line[:_SNIFF_LINE_LENGTH] + "\n" for _, line in lines)
    sample = sample[: sample.rfind("\n", 0, _SNIFF_CHARACTER_COUNT) + 1]
    # Only the separator is unknown, so apostrophes must not compete as quotation marks.
    dialect = clevercsv.Sniffer().sniff(sample.replace("'", ""), _SEPARATORS)
    if dialect is None and sample:
        option = format_option("separator", "tab")
        raise create_error("The separator is ambiguous", f"Name it, as in {option}.")
    return (dialect and str(dialect.delimiter)) or _UNUSED_SEPARATOR


def _collapse_spaces(content: bytes) -> bytes:
    """Leave one space between fields and none at the ends of a line. Quoted text is unchanged."""
    codes = np.frombuffer(content.replace(b"\t", b" ") + b"\n", np.uint8)
    is_gap = (codes == ord(" ")) & ~np.logical_xor.accumulate(codes == ord('"'))
    keep = ~is_gap | np.roll(codes > ord(" "), 1)
    codes, is_gap = codes[keep], is_gap[keep]
    return bytes(codes[~is_gap | np.roll(codes > ord(" "), -1)].data)


def _split_fixed_width(content: bytes, options: ReadOptions) -> Iterator[list[str]]:
    """Split the lines at the offsets where the header and every row have a space."""
    lines = {number: line.expandtabs() for number, line in _iterate_table_lines(content, options)}
    used = {index for line in lines.values() for index, char in enumerate(line) if char != " "}
    starts = sorted(index for index in used if index - 1 not in used)
    spans = [slice(*span) for span in zip(starts, [*starts[1:], None], strict=False)]
    for number in range(1, max(lines, default=0) + 1):
        yield [lines.get(number, "")[span].strip() for span in spans]


class Header(NamedTuple):
    line_number: int  # 0 if the file has no header
    end_offset: int  # the byte offset of the next line
    separator: str
    cells: list[str]  # "" for an unnamed column
    names: list[str]  # unique


def read_header(content: bytes, separator: str, options: ReadOptions) -> Header:
    reader = csv.reader(_iterate_lines(content), delimiter=separator)
    sample, line_counts, cell_count = dict[int, list[str]](), [0], 0
    try:
        for number, cells in enumerate(reader, 1):
            line_counts.append(reader.line_num)
            cells = [cell.strip() for cell in cells]
            if number >= (options.header or 0) and number not in options.skip and any(cells):
                sample[number], cell_count = cells, cell_count + sum(map(bool, cells))
                if len(sample) == SAMPLE_LINE_COUNT or cell_count > _SAMPLE_CELL_COUNT:
                    break
    except csv.Error as error:
        raise create_error(*_UNCLOSED_QUOTE) from error
    if not sample:
        raise create_error("The file is empty", "It needs a line of column names, then the rows.")
    if (width := max(map(len, sample.values()))) > _MAX_COLUMN_COUNT:
        raise create_error(f"It has {width:,} columns", f"The limit is {_MAX_COLUMN_COUNT:,}.")
    number = _detect_header_line(sample, options) if options.header is None else options.header
    if number and number not in sample:
        raise create_error(f"Line {number} is empty", "It cannot be the header.")
    body = [cells for line_number, cells in sample.items() if line_number > number]
    cells = list(map(_normalize_name, sample[number])) if number else [""] * len(body[0])
    # R's write.table writes unique row names, and no header field for them.
    has_row_names = separator in " \t" and {len(row) for row in body} == {len(cells) + 1} != {2}
    if has_row_names and any(row[-1] for row in body) and len({r[0] for r in body}) == len(body):
        cells.insert(0, "")
    offset = len("".join(islice(_iterate_lines(content), line_counts[number])).encode())
    return Header(number, offset, separator, cells, _build_unique_names(cells, options))


def _build_unique_names(cells: list[str], options: ReadOptions) -> list[str]:
    names = [cell or f"column{index + 1}" for index, cell in enumerate(cells)]
    reserved, unique_names = set(names), dict[str, None]()
    for name in names:
        if name in unique_names:
            if not options.repeated_headers:
                remedy = f"Rename it, or use {format_option('repeated_headers', True)}."
                raise create_error("The header repeats a name", remedy, repr(name))
            name = next(f"{name}_{k}" for k in count(2) if f"{name}_{k}" not in reserved)
            reserved.add(name)
        unique_names[name] = None
    return list(unique_names)


def _normalize_name(cell: str) -> str:
    return unicodedata.normalize("NFC", " ".join(cell.lstrip("\ufeff").split()))


def _detect_header_line(sample: dict[int, list[str]], options: ReadOptions) -> int:
    """Return the widest line of text above the first line of numbers."""
    filled = {number: len(cells) - cells.count("") for number, cells in sample.items()}
    body_numbers = list(sample)[len(sample) // 2 :]
    typical_filled = median(filled[number] for number in body_numbers)
    typical_length = median(len(sample[number]) for number in body_numbers)
    body = zip_longest(*(sample[number] for number in body_numbers), fillvalue="")
    columns = list(islice(body, _MAX_SAMPLED_COLUMN_COUNT))

    def is_number(cell: str) -> bool:
        return cell in options.missing_markers or bool(NUMBER_LIKE.fullmatch(cell))

    is_numeric = [2 * sum(map(is_number, filter(None, c))) > sum(map(bool, c)) for c in columns]

    def split_cells(number: int) -> tuple[list[str], list[str]]:
        """Return the numbers and the words that line `number` has in the numeric columns."""
        cells = list(filter(None, compress(sample[number], is_numeric)))
        return list(filter(is_number, cells)), [cell for cell in cells if not is_number(cell)]

    def repeats_body_value(number: int) -> bool:
        """Whether a cell recurs in its column, ignoring a numeric suffix: S1 matches S2."""
        pairs = zip(sample[number], columns, strict=False)
        return any(c.rstrip(digits) in {v.rstrip(digits) for v in vs if v} for c, vs in pairs if c)

    wide_lines = [number for number in sample if filled[number] > typical_filled / 2]
    first_row = next((n for n in wide_lines if (cells := split_cells(n))[0] and not cells[1]), None)
    if first_row is None:
        return wide_lines[0]
    candidates = [n for n in sample if n < first_row and filled[n] >= typical_filled / 2]
    if not candidates:
        cause = f"Line {first_row} holds numbers, and no line above it names the columns"
        if_names, if_data = (format_option("header", number) for number in (first_row, 0))
        raise create_error(cause, f"If these are names, use {if_names}; else {if_data}.")
    is_full = {number: len(sample[number]) == typical_length for number in candidates}
    best = max(candidates, key=lambda n: (is_full[n], not split_cells(n)[0], filled[n]))
    for number in [n for n in candidates if n > best and sample[n] != sample[best]][:1]:
        numbers, words = split_cells(number)
        is_data = number == best + 1 or (number < body_numbers[0] and repeats_body_value(number))
        if words and not numbers and (len(words) > 1 or not is_data):
            choices = map(format_option, ("skip", "header", "header"), (number, number, best))
            remedy = "If the second has units, use {}; if names, {}; if data, {}.".format(*choices)
            detail = f"the second has {format_list(map(repr, words), 3)} above columns of numbers"
            raise create_error(f"Lines {best} and {number} both look like headers", remedy, detail)
    return best


def parse_records(
    content: bytes, header: Header, options: ReadOptions
) -> tuple[pa.Table, IntArray]:
    """Return the rows below `header`, and their line numbers."""
    invalid: Any = []
    first_line = header.line_number + 1
    try:
        try:
            table = _parse_csv(content, header, options)
        except pa.ArrowInvalid:
            table = _parse_csv(content, header, options, lambda r: invalid.append(r) or "skip")
            lines = [_pad_row(r, first_line + r.number - 1, header, options) for r in invalid]
            padded = _parse_csv("".join(lines).encode(), header._replace(end_offset=0), options)
            indices = np.array([row.number - 1 for row in invalid])
            order = np.argsort([*np.delete(np.arange(len(table) + len(padded)), indices), *indices])
            table = pa.concat_tables([table, padded]).take(order)
    except pa.ArrowInvalid as error:
        raise create_error(*_UNCLOSED_QUOTE) from error
    # Arrow ends an unclosed quoted field at the end of the input, without an error.
    if {"\r", "\n"} & set(table[-1][-1].as_py() or "") and content[-80:].rstrip()[-1:] != b'"':
        raise create_error(*_UNCLOSED_QUOTE)
    line_numbers = first_line + np.arange(len(table))
    is_data = ~np.isin(line_numbers, list(options.skip))
    is_data[_find_rows(table, header.names, _is_blank)] = False
    named = {name: cell for name, cell in zip(header.names, header.cells, strict=True) if cell}
    for row in _find_rows(table, [*named], lambda c, n: pc.match_substring(c, named[n].split()[0])):
        if all(_normalize_name(table[n][row].as_py()).strip('"') == c for n, c in named.items()):
            if is_data[row] and not options.repeated_headers:
                remedy = f"Read joined files with {format_option('repeated_headers', True)}."
                raise create_error(f"Line {line_numbers[row]} repeats the header", remedy)
            is_data[row] = False
    return (table if is_data.all() else table.filter(is_data)), line_numbers[is_data]


def _parse_csv(text: bytes, header: Header, options: ReadOptions, handler: Any = None) -> pa.Table:
    """Return a row of strings per line below `header`. An unquoted missing marker is null."""
    block_size = max(_MIN_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * len(header.names))
    # Arrow numbers the invalid rows only when it uses one thread.
    read = BlockOptions(use_threads=not handler, block_size=block_size, column_names=header.names)
    parse = ParseOptions(delimiter=header.separator, invalid_row_handler=handler)
    parse.ignore_empty_lines = False
    parse.newlines_in_values = text.find(b'"', header.end_offset) >= 0
    convert = ConvertOptions(column_types=dict.fromkeys(header.names, "string"), check_utf8=False)
    convert.null_values = list(filter(None, options.missing_markers))
    convert.strings_can_be_null, convert.quoted_strings_can_be_null = True, False
    body = pa.py_buffer(text)[header.end_offset :] or b"\n"
    return read_csv(pa.BufferReader(body), read, parse, convert)


def _pad_row(row: Any, line_number: int, header: Header, options: ReadOptions) -> str:
    """Return the line with one field per column. Only empty trailing fields may be surplus."""
    text = row.text.rstrip(header.separator + " \t")
    used_count = row.actual_columns - row.text[len(text) :].count(header.separator)
    required_cells = header.cells if header.line_number else header.names
    if line_number in options.skip or not text.strip('" \t' + header.separator):
        return "\n"
    is_short = not options.ragged and any(required_cells[row.actual_columns :])
    if is_short or used_count > row.expected_columns:
        counts = f"{row.actual_columns} fields, where {row.expected_columns} are expected"
        choices = map(format_option, ("skip", "ragged", "separator"), (line_number, True, "fixed"))
        remedy = "Use {} to exclude it, {} to pad short rows, or another separator, such as {}."
        cause = f"The rows are ragged: line {line_number} has {counts}"
        raise create_error(cause, remedy.format(*choices))
    return str(text + header.separator * (row.expected_columns - used_count) + "\n")


def _is_blank(column: pa.ChunkedArray, _: str) -> pa.ChunkedArray:
    return pc.or_(pc.utf8_is_space(column), pc.invert(pc.binary_length(column).cast(pa.bool_())))


def _find_rows(table: pa.Table, names: list[str], predicate: Callable[[Any, str], Any]) -> IntArray:
    """Return the rows in which each of the columns `names` satisfies `predicate(column, name)`."""
    rows = np.arange(len(table) if names else 0)
    for name in names:
        column = table[name] if len(rows) == len(table) else table[name].take(rows)
        if not len(rows := rows[predicate(column, name).fill_null(False).to_numpy()]):
            break
    return rows
