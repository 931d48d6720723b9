"""Prediction of a frame in parts: without its invalid rows, or with a predictor for each group."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import IntArray
from steadfit.design.columns import Column
from steadfit.design.effect import find_cells
from steadfit.errors import SteadfitError, capture_warnings, format_list, warn
from steadfit.frames import find_column, to_data_frame
from steadfit.prediction.base import Predictions, Predictor

_UNDETERMINED_REASON = "the fitted data do not determine a prediction"


def predict_valid_rows(predictor: Predictor, new: Any, options: Mapping[str, Any]) -> pd.DataFrame:
    """Predict the rows that cause no error. The column `reason` explains each NaN in `fit`."""
    frame = to_data_frame(new)
    reasons, rows = np.full(len(frame), None, dtype=object), np.arange(len(frame))
    while True:
        valid_frame = frame if len(rows) == len(frame) else frame.take(rows)
        try:
            with capture_warnings() as messages:
                predictions = pd.DataFrame(predictor.predict(valid_frame, **options))
            break
        except SteadfitError as error:
            # An error names every row that fails one check, so there are few repetitions.
            if error.invalid_rows is None or not len(error.invalid_rows[0]):
                raise
            positions, row_reasons = error.invalid_rows
            reasons[rows[positions]] = row_reasons
            rows = np.delete(rows, positions)
    for message in messages:
        warn(message)
    values = np.full((len(frame), predictions.shape[1]), np.nan)
    values[rows] = predictions.to_numpy()
    if len(unscored_rows := rows[np.isnan(values[rows, 0])]):
        reasons[unscored_rows] = _explain_missing(predictor, frame.take(unscored_rows), options)
    return _build_frame(values, frame.index, predictions.columns, reasons)


def _explain_missing(predictor: Predictor, frame: pd.DataFrame, options: Mapping[str, Any]) -> Any:
    """Return why each row of `frame`, which causes no error, has no prediction."""
    reasons = np.full(len(frame), _UNDETERMINED_REASON, dtype=object)
    for name in reversed(predictor.inputs.list_names(predictor.list_sources(**options))):
        if name not in predictor.missing_levels:
            is_missing = Column.from_series(name, frame[find_column(frame, name)]).is_missing
            reasons[is_missing] = f"{name} is missing"
    return reasons


def _build_frame(values: Any, index: pd.Index, columns: Any, reasons: Any) -> pd.DataFrame:
    return pd.DataFrame(values, index, columns).assign(reason=pd.array(reasons, dtype="string"))


def predict_by_group(
    predictors: Mapping[tuple[Any, ...], Predictor],
    by: Sequence[str],
    new: Any,
    skips_errors: bool,
    options: Mapping[str, Any],
) -> Predictions:
    """Predict each row with the predictor of its values in the columns `by`, compared as text."""
    frame = to_data_frame(new)
    by_text = {_convert_to_text(group): predictor for group, predictor in predictors.items()}
    # No rows give the columns, and an error for a missing column or an invalid option.
    template = next(iter(predictors.values())).predict(frame.iloc[:0], **options)
    columns = pd.DataFrame(template).columns
    values = np.full((len(frame), len(columns)), np.nan)
    reasons = np.full(len(frame), None, dtype=object)
    for group, rows in _split_rows(frame, by):
        name = ", ".join(
            f"{column} = {'missing' if value is None else repr(value)}"
            for column, value in zip(by, group, strict=True)
        )
        if (predictor := by_text.get(_convert_to_text(group))) is None:
            if not skips_errors:
                raise SteadfitError(
                    f"The model has no fit for the group {name}, of row "
                    f"{format_list(frame.index[rows], 3)}."
                ).attach_rows(rows, name)
            reasons[rows] = f"the group {name} has no fit"
        elif skips_errors:
            table = predict_valid_rows(predictor, frame.take(rows), options)
            reasons[rows], values[rows] = table.pop("reason"), table
        else:
            try:
                values[rows] = pd.DataFrame(predictor.predict(frame.take(rows), **options))
            except SteadfitError as error:
                error.args = (f"In the group {name}: {error}",)
                raise
    if skips_errors:
        return _build_frame(values, frame.index, columns, reasons)
    table = pd.DataFrame(values, frame.index, columns)
    return table if isinstance(template, pd.DataFrame) else table["fit"]


def _convert_to_text(group: tuple[Any, ...]) -> tuple[str | None, ...]:
    return tuple(None if value is None else str(value) for value in group)


def _split_rows(frame: pd.DataFrame, by: Sequence[str]) -> list[tuple[tuple[Any, ...], IntArray]]:
    """Return the values and the row indices of each group. A missing value is None."""
    columns = [Column.from_series(name, frame[find_column(frame, name)]) for name in by]
    codes, distinct = zip(*(column.factorize_values() for column in columns), strict=True)
    levels = [(None, *values) for values in distinct]
    cells, row_cells = find_cells([item + 1 for item in codes], list(map(len, levels)))
    boundaries = np.cumsum(np.bincount(row_cells, minlength=len(cells)))[:-1]
    row_groups = np.split(np.argsort(row_cells, kind="stable"), boundaries)
    return [
        (tuple(values[k] for values, k in zip(levels, cell, strict=True)), rows)
        for cell, rows in zip(cells, row_groups, strict=False)
        if len(rows)
    ]
