"""The selection of rows by --where."""

import pandas as pd

from steadfit.batch.fits import RowSelection
from steadfit.design.columns import Column
from steadfit.design.expressions import Expression, parse_expression
from steadfit.design.row_filter import evaluate_condition
from steadfit.errors import SteadfitError
from steadfit.frames import find_column
from steadfit.views.blinding.guards import reveals_arms
from steadfit.views.blinding.redaction import mask_formula


def select_rows(
    data: pd.DataFrame, text: str, blind: str | None
) -> tuple[pd.DataFrame, RowSelection]:
    """Return the rows of `data` that satisfy `text`, with their labels, and a record of that."""
    condition = parse_expression(text)
    if blind is not None:
        _validate_blind_condition(condition, data, blind)
    selected = data[evaluate_condition(condition, data)]
    shown = text if blind is None else mask_formula(text, blind)
    return selected, RowSelection(shown, len(selected), len(data))


def _validate_blind_condition(condition: Expression, data: pd.DataFrame, blind: str) -> None:
    """Raise if `condition` selects by treatment, since a flagged row's arm would then be known."""
    treatment_name = find_column(data, blind)
    treatment = Column.from_series(blind, data[treatment_name])
    names = {name.casefold() for name in condition.names}
    for name, values in data.items():
        if str(name).casefold() in names and (
            name == treatment_name or reveals_arms(pd.Index(values), treatment)
        ):
            raise SteadfitError.create_blind_safe(
                f"--where uses {name}, which shows what --blind hides. Select by other columns."
            )
