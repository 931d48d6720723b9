"""The output of scoring, which appears whole or not at all."""

import io
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

import pyarrow as pa

from steadfit.cli.streams import write_stdout
from steadfit.errors import SteadfitError
from steadfit.rendering.files import escape_formulas, open_atomic
from steadfit.tables.read import infer_format

# Standard output is held back in memory up to this size, and in a temporary file beyond it.
_SPOOL_BYTES = 2**22


@contextmanager
def open_output(path: str | None, inputs: Sequence[str]) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that appends a table to `path`, or to standard output for None or -."""
    file_format = infer_format(path or "")
    if file_format not in ("text", "parquet") or (path or "").lower().endswith(".gz"):
        raise SteadfitError(f"--output writes .csv or .parquet, not {path}.")
    with ExitStack() as stack:
        is_stdout = path is None or path == "-"
        stream = stack.enter_context(
            _spool_stdout() if is_stdout else open_atomic(str(path), inputs=inputs)
        )
        writer = None

        def write_table(table: pa.Table) -> None:
            nonlocal writer
            table = table if file_format == "parquet" else _escape_text(table)
            if writer is None:
                writer = stack.enter_context(_create_writer(stream, table.schema, file_format))
            writer.write_table(table)

        yield write_table


def _create_writer(stream: BinaryIO, schema: pa.Schema, file_format: str) -> Any:
    if file_format == "parquet":
        from pyarrow.parquet import ParquetWriter

        # Predictions and IDs rarely repeat, so a dictionary would only cost time.
        return ParquetWriter(stream, schema, use_dictionary=["reason"])
    from pyarrow.csv import CSVWriter

    return CSVWriter(stream, schema)


def _escape_text(table: pa.Table) -> pa.Table:
    """Keep a spreadsheet from running an ID, a reason or a name as a formula."""

    def escape_column(values: Any) -> Any:
        if not (pa.types.is_string(values.type) or pa.types.is_large_string(values.type)):
            return values
        return pa.array(escape_formulas(values.to_pandas()), pa.large_string())

    names = escape_column(pa.array(table.column_names)).to_pylist()
    return pa.table([escape_column(values) for values in table.columns], names)


@contextmanager
def _spool_stdout() -> Iterator[Any]:
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        try:
            yield spool
        except OSError as error:
            cause = error.strerror or error
            raise SteadfitError(f"Cannot buffer the output ({cause}). Give --output.") from error
        spool.seek(0)
        with io.TextIOWrapper(spool, "utf-8", newline="") as text:
            while chunk := text.read(_SPOOL_BYTES):
                write_stdout(chunk)
