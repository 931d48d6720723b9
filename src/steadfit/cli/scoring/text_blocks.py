"""A stream of delimited text, cut into blocks of whole records and parsed to strings."""

import copy
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import pyarrow as pa
from charset_normalizer.utils import identify_sig_or_bom

from steadfit.arrays import IntArray
from steadfit.errors import SteadfitError
from steadfit.tables.delimited import normalize_text, parse_records, read_header
from steadfit.tables.read_options import ReadOptions, create_error

BLOCK_BYTES = 2**23
# A record that is longer has an unclosed quotation mark, or the file has no line breaks.
_MAX_RECORD_BYTES = 2**27
_GZIP_MAGIC = b"\x1f\x8b"


def iterate_records(path: str, options: ReadOptions) -> Iterator[tuple[pa.Table, IntArray, str]]:
    """Yield each block's rows as strings, their line numbers, and the separator."""
    block_options, header = copy.copy(options), None
    for block, is_transcoded in _iterate_blocks(path, options):
        block_options.encoding = "utf-8" if is_transcoded else None
        content, block_options.separator = normalize_text(block, block_options)
        header = header or read_header(content, block_options.separator, options)
        table, line_numbers = parse_records(content, header, options)
        yield table, line_numbers, header.separator
        # If every line break ends a header or data row, none is quoted, and no search is needed.
        line_count = block.count(b"\n")
        if not block.endswith(b"\n") or line_count != len(table) + (
            header.line_number if header.end_offset else 0
        ):
            line_count = _count_records(block, header.separator)
        if header.end_offset:  # The first block holds the header and the lines above it.
            header = header._replace(line_number=0, end_offset=0)
        elif not header.line_number:  # Without a header, every column is still required.
            header = header._replace(cells=header.names)
        header = header._replace(line_number=header.line_number + line_count)


def _iterate_blocks(path: str, options: ReadOptions) -> Iterator[tuple[bytes, bool]]:
    """Yield blocks that end with a record, and whether they were converted to UTF-8."""
    with ExitStack() as stack:
        stream = _open_binary(path, stack)
        try:
            if stream.peek(2).startswith(_GZIP_MAGIC):
                stream = gzip.GzipFile(fileobj=stream)
            # In UTF-16 and UTF-32 a line break is not one byte, so decoding must precede cutting.
            if encoding := options.encoding or identify_sig_or_bom(stream.peek(4)[:4])[0]:
                stream = io.TextIOWrapper(stream, encoding, newline="")
                stack.callback(stream.detach)
            pending, chunk = b"", stream.read(BLOCK_BYTES)
            while True:
                pending += chunk.encode() if encoding else chunk
                if not (chunk := stream.read(BLOCK_BYTES)):
                    break
                if end := _find_last_record_end(pending, options.separator or ""):
                    yield pending[:end], bool(encoding)
                    pending = pending[end:]
                elif len(pending) > _MAX_RECORD_BYTES:
                    cause = f"A row is longer than {_MAX_RECORD_BYTES >> 20} MiB"
                    raise create_error(cause, 'Look for a quotation mark (") that is never closed.')
            yield pending, bool(encoding)
        except UnicodeError as error:
            raise create_error(f"This is not text in {encoding}", "Check --encoding.") from error
        except (OSError, EOFError, zlib.error) as error:
            raise create_error("The data are damaged", "Copy the file again.", error) from error


def _open_binary(path: str, stack: ExitStack) -> Any:
    try:
        if path != "-":
            if "://" in path:
                raise ValueError("only local files are read, so download it first")
            return stack.enter_context(open(os.path.expanduser(path), "rb"))
        if sys.stdin is None:
            raise ValueError("it is closed")
        return sys.stdin.buffer
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SteadfitError(f"It cannot be opened ({cause}).") from error


def _build_quote_patterns(separator: str) -> tuple[bytes, bytes]:
    """Return the patterns of a quoted field, and of a quotation mark inside an unquoted one."""
    delimiters = re.escape(f",;|\t \r\n{separator if len(separator) == 1 else ''}").encode()
    return rb'(?<![^%s])"[^"]*+(?:""[^"]*+)*+"' % delimiters, rb'(?<=[^%s])"' % delimiters


def _find_last_record_end(content: bytes, separator: str) -> int:
    """Return the offset after the last line break outside quotation marks, or 0."""
    closed = re.compile(rb'(?:[^"]++|%s|%s)*+' % _build_quote_patterns(separator))
    # A final carriage return may be the first half of a line break.
    end = len(content) - 1
    while end := content.rfind(b"\n", 0, end) + 1 or content.rfind(b"\r", 0, end - 1) + 1:
        match = closed.match(content, 0, end) if b'"' in content else None
        if match is None or match.end() == end:
            break
        if not (end := match.end()):
            break
    return end


def _count_records(block: bytes, separator: str) -> int:
    if b'"' in block:
        block = re.sub(_build_quote_patterns(separator)[0], b"x", block)
    return block.count(b"\n") or block.count(b"\r")
