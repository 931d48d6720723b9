"""The response of a Cox model, and its strata."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.design.effect import find_cells
from steadfit.design.expressions import Expression
from steadfit.design.group_index import GroupIndex
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError, format_list


class SurvArguments(NamedTuple):
    """The arguments of `Surv(...)`. Without `status`, every row is an event."""

    start: Expression | None
    time: Expression
    status: Expression | None

    @classmethod
    def from_response(cls, response: Expression) -> "SurvArguments":
        if response.function != "Surv":
            raise SteadfitError(
                f'The response of a Cox model is Surv(time, status), not "{response.text}".'
            )
        response.parse_options()
        match response.arguments:
            case [time]:
                return cls(None, time, None)
            case [time, status]:
                return cls(None, time, status)
            case [start, stop, status]:
                return cls(start, stop, status)
        raise SteadfitError(
            f"{response.text}: write Surv(time, status) or Surv(start, stop, status)."
        )

    def read_columns(self, sample: Sample) -> tuple[FloatArray | None, FloatArray, BoolArray]:
        """Return each row's start time if there is one, its time and its event indicator."""
        start = None if self.start is None else _read_times(self.start, sample)
        time = _read_times(self.time, sample)
        if self.status is None:
            return start, time, np.ones(sample.size, dtype=bool)
        event = _read_event_indicator(self.status, sample)
        if not event.any():
            raise SteadfitError(
                f"There are no events: {self.status.text} is 0 or false in every usable row."
            )
        return start, time, event

    def validate_intervals(self, sample: Sample, is_empty: BoolArray) -> None:
        """Raise if the mask `is_empty` marks a row whose start is not before its stop."""
        if self.start is None or not is_empty.any():
            return
        row, start, stop = int(is_empty.argmax()), self.start, self.time
        first, last = (sample.evaluate_numeric(source)[row] for source in (start, stop))
        rule = f"A row is at risk after its start, so {start.text} must be less than {stop.text}"
        raise SteadfitError(
            f"{rule}, but they are {first:.15g} and {last:.15g} in row {sample.labels[row]}"
            f"{', which differ only by rounding' if first < last else ''} (invalid rows: "
            f"{np.count_nonzero(is_empty):,}). Correct or remove such rows. To keep an event on "
            "the day of entry, add a fraction of a day to its stop.",
            blind_message=f"{rule}, but it is not in some row. Correct or remove such rows.",
        )


def parse_surv_arguments(response: Expression) -> tuple[Expression, ...]:
    """Return the time and any status of `Surv(...)`, for a model that takes no start times."""
    if SurvArguments.from_response(response).start is not None:
        raise SteadfitError(
            f"{response.text}: write Surv(time, status). Only coxph takes a start and a stop time."
        )
    return response.arguments


def read_outcome(response: Expression, sample: Sample) -> tuple[FloatArray, BoolArray]:
    """Return each row's time and event indicator, for a model that takes no start times."""
    parse_surv_arguments(response)
    return SurvArguments.from_response(response).read_columns(sample)[1:]


def _read_times(source: Expression, sample: Sample) -> FloatArray:
    time = sample.evaluate_numeric(source)
    if time.min() < 0:
        row = int(time.argmin())
        raise SteadfitError(
            f"A survival time must not be negative, but {source.text} is {time[row]:g} in row "
            f"{sample.labels[row]}. If that is a code for a missing value, blank it."
        )
    return time


def describe_event(response: Expression, sample: Sample) -> str:
    """Return the condition under which a row is an event, such as `status == 1`."""
    if (status := SurvArguments.from_response(response).status) is None:
        return "every row"
    if status.column is None and sample.is_class(status):
        return status.text
    column = sample.columns.get(status.column or "")
    return f"{status.text} == {True if column and column.kind == 'boolean' else 1}"


def validate_predictors(response: Expression, names: Iterable[str], sample: Sample) -> None:
    """Raise if the covariate, strata and offset columns in `names` include the outcome."""

    def resolve_columns(typed_names: Iterable[str]) -> set[str]:
        return {sample.columns[name].name for name in typed_names if name in sample.columns}

    predictors = resolve_columns(names)
    start, time, status = SurvArguments.from_response(response)
    for role, source in (("time", time), ("status", status)):
        if source is None:
            continue
        # A start time, or the origin in `exit - entry`, is known in advance: a valid covariate.
        origins = resolve_columns(() if start is None else start.names) | resolve_columns(
            name
            for node in ast.walk(source.tree)
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub)
            for name in Expression("", node.right).names
        )
        columns = resolve_columns(source.names)
        outcome = columns - origins or columns
        if outcome and outcome <= predictors:
            raise SteadfitError(
                f"{format_list(sorted(outcome))} defines the {role} in {response.text}, so it "
                "cannot also be in a covariate, strata or offset: the model would predict the "
                "outcome from itself. To test whether an effect changes with time, use ph_test()"
                + ("." if start is None else f", or an interaction with {start.text}.")
            )


def _read_event_indicator(status: Expression, sample: Sample) -> BoolArray:
    column = sample.columns.get(status.column or "")
    is_text = column is not None and column.is_class() and set(column.distinct_values) - {0, 1}
    if not is_text:
        values = sample.evaluate_numeric(status)
        if ((values == 0) | (values == 1)).all():
            return np.asarray(values == 1)
    codes = sample.encode_classes(status)[1]
    raise SteadfitError(
        f"{status.text} holds {format_list(map(repr, codes))}, and which of them is an event is "
        "never guessed. Use 1 for an event and 0 for censoring, or a comparison such as "
        f"{status.text} == {codes[-1]!r}."
    )


@dataclass(frozen=True, eq=False)
class Strata:
    """The observed combinations of the strata columns; a single stratum if there are none."""

    columns: tuple[str, ...]
    values: tuple[tuple[Any, ...], ...]  # The distinct values of each column.
    cells: IntArray  # Indices into `values`, stratum by column.
    codes: IntArray  # The stratum index of each row.

    @classmethod
    def from_sample(cls, columns: tuple[str, ...], sample: Sample) -> "Strata":
        if not columns:
            return cls((), (), np.zeros((1, 0), np.int64), np.zeros(sample.size, np.int64))
        codes, values = zip(*map(sample.encode_classes, columns), strict=True)
        return cls(columns, values, *find_cells(list(codes), list(map(len, values))))

    @cached_property
    def labels(self) -> list[tuple[Any, ...]]:
        return [
            tuple(values[k] for values, k in zip(self.values, cell, strict=True))
            for cell in self.cells
        ]

    def build_index(self) -> pd.Index:
        """Return an index with one label per stratum."""
        labels = [", ".join(map(str, label)) or "all" for label in self.labels]
        return pd.Index(labels, name=", ".join(self.columns) or "stratum")

    @cached_property
    def group_index(self) -> GroupIndex:
        """The part of the strata that applies to new data."""
        return GroupIndex(tuple(map(Expression.from_column, self.columns)), self.values, self.cells)
