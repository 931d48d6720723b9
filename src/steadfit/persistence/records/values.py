"""Numbers, arrays, levels and estimates as JSON values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.columns import normalize_level
from steadfit.inference.wald import Estimates
from steadfit.solvers.linalg.storage import MatrixEntries, StoredMatrix

Record = dict[str, Any]


class DamagedRecordError(ValueError):
    """A record fits the schema, but is inconsistent."""


def require(is_valid: object, message: str) -> None:
    if not is_valid:
        raise DamagedRecordError(message)


def encode_number(value: float) -> float | str:
    """JSON has no NaN or infinity, so these become strings, which `float` parses."""
    if math.isfinite(value):
        number: float = normalize_level(float(value))
        return number
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def encode_array(values: Any) -> list[Any]:
    """Return a float array of any shape as nested lists."""
    array = np.asarray(values, dtype=float)
    if array.ndim > 1:
        return [encode_array(row) for row in array]
    return [encode_number(value) for value in array.tolist()]


def decode_array(values: list[Any], name: str, *shape: int | None) -> FloatArray:
    """Return `values` as an array of `shape`, in which None matches any length."""
    try:
        array = np.array(values, dtype=float)
    except ValueError:
        raise DamagedRecordError(f"the rows of {name} differ in length") from None
    if not array.size and array.ndim < len(shape):
        array = array.reshape(*array.shape, *(length or 0 for length in shape[array.ndim :]))
    lengths = zip(shape, array.shape, strict=False)
    require(
        array.ndim == len(shape) and all(length in (None, actual) for length, actual in lengths),
        f"{name} has the shape {array.shape}, which does not match the rest of the model",
    )
    return array


def encode_matrix(matrix: StoredMatrix) -> list[Any] | Record:
    """Return a list of rows, or the entries of a sparse matrix."""
    if isinstance(matrix, np.ndarray):
        return encode_array(matrix)
    entries = matrix.tocoo()
    return {
        "column_count": matrix.shape[1],
        "rows": entries.row.tolist(),
        "columns": entries.col.tolist(),
        "entries": encode_array(entries.data),
    }


def decode_matrix(record: list[Any] | Record, name: str, row_count: int) -> StoredMatrix:
    if isinstance(record, list):
        return decode_array(record, name, row_count, None)
    column_count, values = int(record["column_count"]), decode_array(record["entries"], name, None)
    require(column_count <= row_count, f"{name} has more columns than rows")
    rows = decode_indices(record["rows"], name, row_count, len(values))
    columns = decode_indices(record["columns"], name, column_count, len(values))
    return MatrixEntries(rows, columns, values, (row_count, column_count)).to_matrix(
        use_sparse=True
    )


def decode_ascending(values: list[Any], name: str, min_count: int = 0) -> FloatArray:
    array = decode_array(values, name, None)
    require(len(array) >= min_count, f"{name} has fewer than {min_count} values")
    require(np.isfinite(array).all() and (np.diff(array) >= 0).all(), f"{name} is not ascending")
    return array


def decode_indices(values: list[Any], name: str, bounds: Any, *shape: int | None) -> IntArray:
    """Return `values` as indices below `bounds`, which broadcasts over the last axis."""
    array = decode_array(values, name, *shape)
    require((array < np.asarray(bounds)).all(), f"{name} has an index that is out of range")
    return array.astype(np.int64)


def encode_level(level: Any) -> Any:
    """Return a JSON scalar. Any other level, such as a date, is matched by its text."""
    level = normalize_level(level)
    is_scalar = isinstance(level, str | int) or (isinstance(level, float) and math.isfinite(level))
    return level if is_scalar or level is None else str(level)


def encode_estimates(estimates: Estimates, names: Sequence[str]) -> Record:
    return {
        "names": list(names),
        "values": encode_array(estimates.values),
        "covariance": {
            "scale": encode_number(estimates.scale),
            "root": encode_matrix(estimates.root),
        },
        "df": encode_number(estimates.df),
    }


def decode_estimates(record: Record) -> Estimates:
    count, covariance = len(record["names"]), record["covariance"]
    require(not float(covariance["scale"]) < 0, "covariance.scale is negative")
    return Estimates(
        decode_array(record["values"], "estimates.values", count),
        decode_matrix(covariance["root"], "covariance.root", count),
        float(covariance["scale"]),
        float(record["df"]),
    )
