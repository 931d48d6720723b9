"""The checks and the error redaction of a run with --blind."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

from steadfit.batch.execution import run_batch
from steadfit.cli.arguments import Options
from steadfit.errors import SteadfitError, capture_warnings, format_list, warn
from steadfit.frames import find_column
from steadfit.views.blinding.redaction import mask_formula, redact_error, select_safe_notes


@contextmanager
def redact_diagnostics(column: str | None, context: str) -> Iterator[None]:
    """Redact the errors and warnings of the block, unless the blind `column` is None.

    This is for work that precedes the fit: there, the presence of a warning reveals no effect.
    """
    if column is None:
        yield
        return
    try:
        with capture_warnings() as messages:
            yield
    except SteadfitError as error:
        raise redact_error(error, context) from None
    safe_notes = select_safe_notes(messages)
    for note in safe_notes:
        warn(note)
    if len(safe_notes) < len(messages):
        warn("A warning about the input is withheld from a blind review: it may quote the data.")


def validate_columns(data: pd.DataFrame, column: str, by: Iterable[str]) -> None:
    """Raise if `data` lacks the treatment `column`, or if the columns `by` determine it."""
    try:
        treatment = data[find_column(data, column)]
    except SteadfitError:
        # The names are not listed: they are cells if a data row was read as the header.
        raise SteadfitError(
            f"There is no column {column!r}, or more than one. Check --blind and --header."
        ) from None
    keys = [data[find_column(data, name)] for name in by]
    if keys and treatment.groupby(keys, dropna=False, observed=True).nunique().max() < 2:
        raise SteadfitError(
            f"No group by {format_list(by)} has two values of {column}, so the groups would show "
            "it. Group otherwise."
        )


def find_data_independent_errors(
    fitter: Callable[..., Any], formulas: Any, columns: pd.Index, options: Options, column: str
) -> frozenset[str]:
    """Return the error messages of `formulas` on a table with `columns` and no rows.

    Such a message, as for a misspelled name or option, cannot depend on any value in the data.
    It may quote its formula, so a formula with a masked literal contributes none.
    """
    empty = pd.DataFrame(columns=columns, dtype=float)
    outcomes = run_batch(fitter, formulas, empty, None, False, 1, options).outcomes
    return frozenset(
        outcome.error_message
        for outcome in outcomes
        if outcome.error is not None and mask_formula(outcome.formula, column) == outcome.formula
    )
