"""The rows of a file in batches. Delimited text and Parquet are streamed, and the rest is read."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pyarrow as pa

from steadfit.cli.scoring.selection import Batch, ColumnSelection
from steadfit.cli.scoring.text_blocks import iterate_records
from steadfit.cli.scoring.text_columns import TextConverter
from steadfit.errors import SteadfitError
from steadfit.frames import convert_arrow_table
from steadfit.tables.dates import convert_dates_to_days
from steadfit.tables.read import infer_format, is_applicable, load_table
from steadfit.tables.read_options import ReadOptions, create_error
from steadfit.tables.statistical import mask_missing

# Enough rows to amortize the cost of a call, in some megabytes for each column.
PARQUET_BATCH_ROW_COUNT = 131_072
# Without a buffer, Arrow reads a whole column chunk, and a file may be one row group.
_PARQUET_BUFFER_BYTES = 2**20

# Raises if a frame without rows lacks a column that the model needs.
ColumnCheck = Callable[[pd.DataFrame], object]


def read_batches(
    path: str, options: ReadOptions, selection: ColumnSelection, check_columns: ColumnCheck
) -> Iterator[Batch]:
    """Yield the selected columns of `path`. No batch is empty."""
    file_format = options.format or infer_format(path)
    has_valid_options = all(
        is_applicable(name, file_format) or value == getattr(ReadOptions, name)
        for name, value in vars(options).items()
    )
    is_local_file = os.path.isfile(os.path.expanduser(path))
    if has_valid_options and file_format == "text" and options.separator != "fixed":
        batches = _read_text(path, options, selection, check_columns)
    elif has_valid_options and file_format == "parquet" and is_local_file and path[-3:] != ".gz":
        batches = _read_parquet(path, options, selection, check_columns)
    else:
        yield _read_whole_file(path, options, selection, check_columns)
        return
    for frame, ids in batches:
        with _name_file_in_errors(path):
            frame = convert_dates_to_days(frame, options.dates) if options.dates else frame
        if len(frame):
            yield Batch(frame, ids)


@contextmanager
def _name_file_in_errors(path: str) -> Iterator[None]:
    name = "standard input" if path == "-" else path
    try:
        yield
    except SteadfitError as error:
        raise SteadfitError(f"Cannot read {name}. {error}") from error


def _read_whole_file(
    path: str, options: ReadOptions, selection: ColumnSelection, check_columns: ColumnCheck
) -> Batch:
    frame = load_table(path, options)
    check_columns(frame.iloc[:0])
    id_column = selection.find_id_column(frame.columns)
    return Batch(frame, id_column and _decode_ids(pa.array(frame[id_column], from_pandas=True)))


def _decode_ids(ids: pa.Array) -> pa.Array:
    """Expand a dictionary, which would differ between batches."""
    return ids.cast(ids.type.value_type) if pa.types.is_dictionary(ids.type) else ids


def _read_text(
    path: str, options: ReadOptions, selection: ColumnSelection, check_columns: ColumnCheck
) -> Iterator[Batch]:
    blocks, converter, id_column = iterate_records(path, options), None, None
    while True:
        with _name_file_in_errors(path):
            if (block := next(blocks, None)) is None:
                return
        table, line_numbers, separator = block
        if converter is None:
            check_columns(pd.DataFrame(columns=table.column_names))
            id_column = selection.find_id_column(table.column_names)
            converter = TextConverter(
                selection.match_columns(table.column_names), separator, options
            )
        if len(table):
            with _name_file_in_errors(path):
                table = converter.drop_summary_rows(table, line_numbers)
                frame = converter.convert_table(table)
            yield Batch(frame, id_column and converter.clean_text(table[id_column]))


def _read_parquet(
    path: str, options: ReadOptions, selection: ColumnSelection, check_columns: ColumnCheck
) -> Iterator[Batch]:
    from pyarrow.parquet import ParquetFile  # Slow to import, and needed only for this format.

    try:
        with ParquetFile(
            os.path.expanduser(path), buffer_size=_PARQUET_BUFFER_BYTES, pre_buffer=False
        ) as file:
            # pandas stores an index of consecutive integers in the metadata, and in no column.
            indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            ranges = {item["name"]: item for item in indexes if isinstance(item, dict)}
            names = list(dict.fromkeys([*file.schema_arrow.names, *filter(None, ranges)]))
            check_columns(pd.DataFrame(columns=names))
            selected, id_column = (
                list(selection.match_columns(names)),
                selection.find_id_column(names),
            )
            stored = [name for name in file.schema_arrow.names if name in (*selected, id_column)]
            row_count = 0
            for batch in file.iter_batches(PARQUET_BATCH_ROW_COUNT, columns=stored):
                table = pa.table(batch).replace_schema_metadata()
                positions = np.arange(row_count, row_count := row_count + len(batch))
                for name in {*selected, id_column} - {*stored, None}:
                    values = ranges[name]["start"] + ranges[name]["step"] * positions
                    table = table.append_column(name, pa.array(values))
                columns = convert_arrow_table(table.select(selected)).items()
                frame = pd.DataFrame(
                    {name: mask_missing(values, options) for name, values in columns},
                    pd.RangeIndex(len(batch)),
                    copy=False,
                )
                yield Batch(frame, id_column and _decode_ids(table[id_column]))
    except (pa.ArrowException, OSError) as error:
        with _name_file_in_errors(path):
            raise create_error("It cannot be read as parquet", "Copy it again.", error) from error
