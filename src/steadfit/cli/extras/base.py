"""Helpers for the handlers of extra results."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from steadfit.batch.fits import flatten_index
from steadfit.batch.outcome import ExtraResult
from steadfit.cli.arguments import Options
from steadfit.rendering.document import Table

NamedExtraResults = Iterator[tuple[str, ExtraResult]]


def create_table_extra(name: str, table: Table) -> tuple[str, ExtraResult]:
    """Return `table` as an extra result, with `name` as its JSON key and its CSV file's stem."""
    return name, ExtraResult([table], convert_to_records(table.frame), {name: table.frame})


def convert_to_records(frame: pd.DataFrame) -> Any:
    return flatten_index(frame).to_dict("records")


def select_options(options: Options, *names: str) -> Options:
    return {name: options[name] for name in names if name in options}
