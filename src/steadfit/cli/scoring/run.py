"""Execute `steadfit predict`: choose the reading options, then score and write each batch."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from steadfit.cli.diagnostics import MAX_MESSAGE_COUNT, print_diagnostic
from steadfit.cli.flags import LOCATION_OPTIONS
from steadfit.cli.scoring.batches import read_batches
from steadfit.cli.scoring.output import open_output
from steadfit.cli.scoring.selection import Batch, ColumnSelection
from steadfit.errors import SteadfitError, capture_warnings, format_list
from steadfit.frames import find_column
from steadfit.persistence.saved_model import SavedModel, load_model
from steadfit.tables.read import infer_format, is_applicable
from steadfit.tables.read_options import ReadOptions

Options = dict[str, Any]


def score_file(
    model_path: str, path: str, predict_options: Options, file_options: Options, flags: Options
) -> None:
    """Write the predictions of `path`. `flags` are the reading options of this command."""
    options = dict(predict_options)
    if "conf_level" in options:
        if "interval" not in options:
            raise SteadfitError("--conf-level needs --interval.")
        options["alpha"] = 1 - options.pop("conf_level")
    model = load_model(model_path)
    # An invalid option must not be reported as a fault of the file or of its reading options.
    model.predict(pd.DataFrame(columns=model.columns), **options)
    renames = _map_group_columns(model, file_options.get("by"))
    types = {renames.get(name, name): item for name, item in model.describe_inputs().items()}
    selection = ColumnSelection(types, file_options.get("id"))
    predict = partial(_predict_frame, model, renames, options)
    saved = {} if "ignore_saved_options" in file_options else model.read_options
    inputs = [model_path, "/dev/stdin" if path == "-" else path]
    row_count = skipped_count = 0
    printed_warnings: set[str] = set()
    with open_output(file_options.get("output"), inputs) as write, capture_warnings() as messages:
        for frame, ids in _open_batches(path, saved, flags, selection, predict):
            numbers = pd.RangeIndex(row_count + 1, row_count + len(frame) + 1)
            frame.index = numbers if ids is None else pd.arrays.ArrowExtensionArray(ids)
            table = predict(frame)
            write(_build_output(table, selection.id_name, ids, row_count))
            row_count += len(table)
            skipped_count += table["reason"].count() if "reason" in table else 0
            for message in messages:
                if message not in printed_warnings and len(printed_warnings) < MAX_MESSAGE_COUNT:
                    printed_warnings.add(message)
                    print_diagnostic("warning", message)
            messages.clear()
    if skipped_count:
        text = f"{skipped_count:,} of {row_count:,} rows have no prediction: see the column reason."
        print_diagnostic("warning", text)


def _map_group_columns(model: SavedModel, names: list[str] | None) -> dict[str, str]:
    """Return the file's name for each group column of `model`."""
    if names is not None and len(names) != len(model.by):
        groups = f"by {format_list(model.by)}" if model.by else "without --by"
        raise SteadfitError(f"--by names {format_list(names)}, but the model was saved {groups}.")
    if names is None or set(map(str.casefold, names)) == set(map(str.casefold, model.by)):
        return {}
    return dict(zip(model.by, names, strict=True))


def _predict_frame(
    model: SavedModel, renames: dict[str, str], options: Options, frame: pd.DataFrame
) -> pd.DataFrame:
    if renames:
        frame = frame.assign(**{k: frame[find_column(frame, v)] for k, v in renames.items()})
    try:
        return pd.DataFrame(model.predict(frame, **options))
    except SteadfitError as error:
        if error.invalid_rows is None:
            raise
        raise SteadfitError(f"{error} To score the other rows, give --on-error skip.") from error


def _open_batches(
    path: str, saved: Options, flags: Options, selection: ColumnSelection, predict: Any
) -> Iterator[Batch]:
    """Read with the saved options, and with those that locate a table only if they fit the file.

    Saved `skip` lines are dropped only if the file cannot be read otherwise: they may be a line of
    units in every export, but also an outlier of the training file.
    """
    without_skip = {key: value for key, value in saved.items() if key != "skip"}
    portable = {key: value for key, value in saved.items() if key not in LOCATION_OPTIONS}

    def start_reading(inherited: Options) -> tuple[Batch, Iterator[Batch]]:
        file_format = flags.get("format") or inherited.get("format") or infer_format(path)
        options = {k: v for k, v in inherited.items() if is_applicable(k, file_format)} | flags
        batches = read_batches(path, ReadOptions(**options), selection, predict)
        if (first := next(batches, None)) is None:
            raise SteadfitError(f"Cannot read {path}. The table is empty. It has no rows of data.")
        return first, chain([first], batches)

    can_retry = path != "-" and saved != portable
    try:
        first, batches = start_reading(without_skip)
    except SteadfitError as error:
        for inherited in (saved, portable) if can_retry else ():
            with suppress(SteadfitError):
                return start_reading(inherited)[1]
        if not saved:
            raise
        options = format_list(f"{key}={value!r}" for key, value in saved.items())
        raise SteadfitError(
            f"{error} The model's reading options are {options}. Override them with flags, or "
            "give --ignore-saved-options."
        ) from error
    if can_retry and "skip" in saved and selection.has_text_among_numbers(first.frame):
        with suppress(SteadfitError):
            first, skipping_batches = start_reading(saved)
            if not selection.has_text_among_numbers(first.frame):
                return skipping_batches
    return batches


def _build_output(table: pd.DataFrame, id_name: str | None, ids: Any, offset: int) -> pa.Table:
    """Return the row labels and `table`, with the same schema for every batch and null for NaN."""
    columns = {
        name: pa.array(values, pa.string() if name == "reason" else pa.float64(), from_pandas=True)
        for name, values in table.items()
    }
    if id_name is None:
        id_name, ids = "row", np.arange(offset + 1, offset + len(table) + 1)
    return pa.table({id_name + "_" * (id_name in columns): ids} | columns)
