"""Atomic writing of output files, which never overwrites an input file."""

import json
import math
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import pandas as pd

from steadfit.errors import SteadfitError
from steadfit.validation import validate_choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PathLike = str | os.PathLike[str]
FIGURE_FORMATS = ("png", "svg", "pdf", "ps", "eps")

# Spreadsheets ignore leading whitespace, and some treat full-width operators as ASCII ones.
_FORMULA_PATTERN = "[\t\r\n]|\\s*[-=+@\uff0d\uff1d\uff0b\uff20]"
_NUMBER_PATTERN = r"[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"


def validate_output_path(
    path: PathLike, *, inputs: Iterable[PathLike] = (), is_directory: bool = False
) -> Path:
    """Return the resolved `path`, or raise if it is not writable or is one of `inputs`.

    Nothing is created. Missing parent directories are allowed, because writing creates them.

    >>> validate_output_path(__file__, inputs=[__file__])
    Traceback (most recent call last):
    steadfit.errors.SteadfitError: Cannot write ...: it is the input. Choose another path.
    """
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise SteadfitError(f"The output path must name a file or directory, not {path!r}.")
    target = Path(os.path.realpath(os.path.expanduser(path)))
    with _translate_os_errors(path):
        if reason := _find_write_error(target, inputs, is_directory):
            raise OSError(reason)
    return target


def _find_write_error(target: Path, inputs: Iterable[PathLike], is_directory: bool) -> str:
    existing_path = next(candidate for candidate in (target, *target.parents) if candidate.exists())
    if existing_path == target:
        if any(os.path.exists(source) and target.samefile(source) for source in inputs):
            return "it is the input"
        if not (target.is_dir() if is_directory else target.is_file()):
            return (
                "it is not a directory"
                if is_directory
                else "it is a directory or a device, not a file"
            )
        if not os.access(target, os.W_OK):
            return "it is read-only"
        existing_path = target if is_directory else target.parent
    if not existing_path.is_dir():
        return f"{existing_path} is a file, not a directory"
    # Permission bits do not reflect read-only mounts or special file systems, so test a write.
    probe = _create_temporary_path(existing_path)
    probe.touch(exist_ok=False)
    probe.unlink()
    return ""


def _create_temporary_path(directory: Path) -> Path:
    return directory / f".steadfit-{secrets.token_hex(8)}.part"


@contextmanager
def _translate_os_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise SteadfitError(f"Cannot write {path}: {reason}. Choose another path.") from error


@contextmanager
def open_atomic(path: PathLike, *, inputs: Iterable[PathLike] = ()) -> Iterator[BinaryIO]:
    """Yield a binary stream whose content replaces `path` only if the block succeeds."""
    target = validate_output_path(path, inputs=inputs)
    temporary_path = _create_temporary_path(target.parent)
    with _translate_os_errors(path):
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with temporary_path.open("xb") as stream:
                if target.exists():
                    shutil.copymode(target, temporary_path)
                yield stream
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


def write_text(text: str, path: PathLike, *, inputs: Iterable[PathLike] = ()) -> None:
    """Write text as UTF-8."""
    with open_atomic(path, inputs=inputs) as stream:
        stream.write(text.encode("utf-8", "backslashreplace"))


def write_csv(
    frame: pd.DataFrame, path: PathLike, *, index: bool = True, inputs: Iterable[PathLike] = ()
) -> None:
    """Write `frame` at full precision. Text that parses as a formula gets a leading `'`."""
    import pyarrow as pa
    import pyarrow.csv

    frame = frame.reset_index(allow_duplicates=True) if index else frame
    columns = [
        pa.array(values if _is_numeric(values) else escape_formulas(values), from_pandas=True)
        for _, values in frame.items()
    ]
    names = escape_formulas(pd.Series([str(name) for name in frame.columns], dtype=object)).tolist()
    with open_atomic(path, inputs=inputs) as stream:
        pyarrow.csv.write_csv(pa.Table.from_arrays(columns, names=names), stream)


def _is_numeric(values: pd.Series) -> bool:
    return values.dtype.kind in "biuf"


def escape_formulas(values: pd.Series) -> pd.Series:
    texts = values.astype("string[pyarrow]")
    distinct = pd.Series(texts.unique()).dropna()
    is_operator = distinct.str.match(f"(?:{_FORMULA_PATTERN})")
    formulas = distinct[is_operator][lambda cells: ~cells.str.fullmatch(_NUMBER_PATTERN)]
    return texts.mask(texts.isin(formulas), "'" + texts) if len(formulas) else texts


def serialize_json(value: object) -> str:
    """Serialize `value` as JSON, with null for non-finite floats and a frame as an object of rows.

    >>> serialize_json({"params": pd.Series({"x": 0.5, "z": np.nan})}).split()
    ['{', '"params":', '{', '"x":', '0.5,', '"z":', 'null', '}', '}']
    """
    return json.dumps(convert_to_json_types(value), indent=2, allow_nan=False)


def convert_to_json_types(value: Any) -> Any:
    """Convert `value` recursively to JSON-serializable types.

    >>> convert_to_json_types({1: np.array([1.5, np.inf])})
    {'1': [1.5, None]}
    """
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str | int):
        return value
    if isinstance(value, pd.DataFrame):
        rows = zip(value.index, value.to_dict("records"), strict=True)
        return {str(key): convert_to_json_types(row) for key, row in rows}
    if isinstance(value, Mapping | pd.Series):
        return {str(key): convert_to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray | pd.Index):
        return [convert_to_json_types(item) for item in value]
    return None if value is None or value is pd.NA or value is pd.NaT else str(value)


def write_figure(figure: "Figure", path: PathLike, *, inputs: Iterable[PathLike] = ()) -> None:
    """Write `figure` as PNG, SVG, PDF or PostScript, according to the suffix of `path`."""
    from steadfit.rendering.canvas import save_figure

    file_format = validate_choice(
        "The plot format", Path(path).suffix.removeprefix("."), FIGURE_FORMATS
    )
    with open_atomic(path, inputs=inputs) as stream:
        save_figure(figure, stream, file_format)
