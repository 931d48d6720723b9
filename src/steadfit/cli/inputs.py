"""Reading of the command's data file and `--predict` file."""

from collections.abc import Callable
from contextlib import suppress

import pandas as pd

from steadfit.cli.arguments import ModelRequest
from steadfit.cli.flags import LOCATION_OPTIONS
from steadfit.errors import SteadfitError
from steadfit.tables.read import infer_format, is_applicable, load_table
from steadfit.tables.read_options import ReadOptions


def read_data(request: ModelRequest) -> pd.DataFrame:
    options = ReadOptions(**request.read_options)
    return load_table(request.file, options, _build_column_filter(request))


def read_prediction_data(request: ModelRequest) -> pd.DataFrame:
    """Apply the reading flags; those in `LOCATION_OPTIONS` only if the file needs them."""
    path = request.extras["predict"]

    def load_with(flags: dict[str, object]) -> pd.DataFrame:
        file_format = str(flags.get("format") or infer_format(path))
        applicable = {key: value for key, value in flags.items() if is_applicable(key, file_format)}
        return load_table(path, ReadOptions(**applicable), _build_column_filter(request))

    portable = {k: v for k, v in request.read_options.items() if k not in LOCATION_OPTIONS}
    if path not in (request.file, "-") and portable != request.read_options:
        with suppress(SteadfitError):
            return load_with(portable)
    return load_with(portable if path == "-" else request.read_options)


def _build_column_filter(request: ModelRequest) -> Callable[[str], bool]:
    """Select a superset of the used columns: those whose name occurs anywhere in the request."""
    parts = [
        request.formulas,
        request.fit_options,
        request.extras,
        request.run_options,
        request.search_options,
    ]
    text = repr(parts).casefold()
    # Blind review inspects every column. `repr` may escape a name that is not an identifier.
    selects_all = "blind" in request.output_options
    return lambda name: selects_all or not name.isidentifier() or name.casefold() in text
