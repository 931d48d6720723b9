"""The comparison of groups that --compare-groups adds to each fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

import steadfit
from steadfit.batch.execution import split_groups
from steadfit.batch.outcome import ExtraResult, FitOutcome
from steadfit.cli.arguments import Options
from steadfit.errors import SteadfitError, capture_warnings
from steadfit.frames import find_column
from steadfit.views.blinding.redaction import redact_error

# The parameter of `compare_groups` for each flag that names a column.
_COLUMN_PARAMETERS = {"compare_groups": "groups", "subject": "subject", "visit": "visit"}

Postprocessor = Callable[[FitOutcome], FitOutcome]


@dataclass(frozen=True)
class GroupComparisonStep:
    """Apply `transform` to an outcome, and add the comparison of its groups."""

    transform: Postprocessor
    columns: Mapping[tuple[Any, ...], pd.DataFrame]  # By the values of --by.
    parameters: Mapping[str, Any]  # The column of each parameter.
    options: Options
    blind: str | None

    @classmethod
    def from_options(
        cls, transform: Postprocessor, data: pd.DataFrame, run_options: Options, blind: str | None
    ) -> "GroupComparisonStep":
        parameters = {
            parameter: find_column(data, run_options[keyword])
            for keyword, parameter in _COLUMN_PARAMETERS.items()
            if keyword in run_options
        }
        frame = data[list(dict.fromkeys(parameters.values()))]
        columns = {
            tuple(values.values()): frame if rows is None else frame.take(rows)
            for values, rows in split_groups(data, run_options.get("by"), 1)
        }
        keywords = {"seed": "seed", "group_alpha": "alpha"}
        options = {name: run_options[key] for key, name in keywords.items() if key in run_options}
        return cls(transform, columns, parameters, options, blind)

    def __call__(self, outcome: FitOutcome) -> FitOutcome:
        transformed = self.transform(outcome)
        if outcome.fit is None:
            return transformed
        frame = self.columns[tuple(outcome.group.values())]
        arguments = {parameter: frame[name] for parameter, name in self.parameters.items()}
        try:
            with capture_warnings():  # The summary shows the notes.
                result = steadfit.compare_groups(outcome.fit, **arguments, **self.options)
            result = result.blinded(self.blind)
        except SteadfitError as error:
            shown = error if self.blind is None else redact_error(error)
            return replace(transformed, error=transformed.error or shown)
        charts = result.view.build_report_charts() if self.blind is None else {}
        extra = ExtraResult(result.summary().blocks, result.to_dict(), result.tables(), charts)
        return replace(transformed, extras={**transformed.extras, "compare_groups": extra})
