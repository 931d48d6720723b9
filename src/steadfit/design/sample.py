"""The rows that a model can use: one mask, and the values of expressions on those rows."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.design.column_source import ColumnSource
from steadfit.design.columns import Column, normalize_level
from steadfit.design.expressions import CONSTANTS, Expression
from steadfit.errors import SteadfitError, format_list
from steadfit.solvers.linalg.row_blocks import sum_products

# Variances involve the squared ratio of two columns' magnitudes, which must fit in a float64.
MAX_MAGNITUDE, MIN_MAGNITUDE = 1e60, 1e-60
MAX_OBSERVATION_COUNT = 2**53


@dataclass(frozen=True, eq=False)
class Sample:
    """A copy of the used columns, on the usable rows. Callers must not modify its arrays."""

    columns: Mapping[str, Column]  # by the name that the user typed
    index: pd.Index  # the labels of all the input's rows
    positions: IntArray  # the index of each usable row in the input
    weights: FloatArray  # precision weights; ones if there are none
    freq: FloatArray  # integer frequencies; ones if there are none
    missing_counts: Mapping[str, int]  # rows without a value, by column
    dropped_missing: int
    dropped_zero: int
    # Means and standard deviations for center() and scale(), shared with subsets and new data.
    cached_moments: dict[str, tuple[float, float]] = field(default_factory=dict)
    is_new: bool = False

    @property
    def size(self) -> int:
        """The number of usable rows, each counted once."""
        return len(self.positions)

    @cached_property
    def nobs(self) -> int:
        """The number of observations, frequencies included."""
        return int(self.freq.sum())

    @cached_property
    def labels(self) -> pd.Index:
        return self.index if self.size == len(self.index) else self.index[self.positions]

    @cached_property
    def is_weighted(self) -> bool:
        return bool(np.count_nonzero(self.weights != 1))

    @cached_property
    def total_weights(self) -> FloatArray:
        """Precision weight times frequency: each row's weight in a sum of squares."""
        return self.weights * self.freq if self.is_weighted else self.freq

    def select_rows(self, rows: IntArray | BoolArray) -> "Sample":
        """Select `rows`, given as indices into the usable rows or as a boolean mask."""
        mask = np.zeros(self.size, dtype=bool)
        mask[rows] = True
        indices = np.flatnonzero(mask)
        return replace(
            self,
            columns={name: column.select_rows(indices) for name, column in self.columns.items()},
            positions=self.positions[indices],
            weights=self.weights[indices],
            freq=self.freq[indices],
        )

    def resample_rows(self, rows: IntArray) -> "Sample":
        """Select `rows`, setting each row's frequency to its number of occurrences in `rows`."""
        counts = np.bincount(rows, minlength=self.size)
        return replace(self.select_rows(counts > 0), freq=counts[counts > 0].astype(float))

    def to_frame(self) -> pd.DataFrame:
        """Return the used columns of the usable rows as a data frame."""
        display_values = {column.name: column.decode_values() for column in self.columns.values()}
        return pd.DataFrame(display_values, index=self.labels)

    def to_series(self, values: Any, name: str | None = None) -> pd.Series:
        """Return `values` as a series indexed by the labels of the usable rows."""
        return pd.Series(values, index=self.labels, name=name, copy=True)

    def expand_to_input(self, values: FloatArray) -> FloatArray:
        """Expand `values` from the usable rows to all input rows, filling with NaN."""
        expanded = np.full((len(self.index), *values.shape[1:]), np.nan)
        expanded[self.positions] = values
        return expanded

    def get_column(self, name: str) -> FloatArray:
        """Return the column or constant `name` as floats."""
        if name not in self.columns:
            return np.full(self.size, CONSTANTS[name])
        return self.columns[name].to_floats(self.labels, self.positions)

    def match_values(self, name: str, values: list[Any]) -> BoolArray:
        """Return a mask of the rows in which the column `name` equals one of `values`."""
        codes, distinct = self.encode_classes(name)
        texts, requested = (
            [str(item) for item in distinct],
            {str(normalize_level(item)) for item in values},
        )
        if not self.is_new and requested.isdisjoint(texts):
            raise SteadfitError(
                f"{name} is never {format_list(map(repr, values))}. "
                f"Its values are {format_list(map(repr, distinct))}."
            )
        return np.array([*(text in requested for text in texts), False])[codes]

    def get_moments(self, key: str, values: FloatArray) -> tuple[float, float]:
        """Return the training mean and standard deviation of `values`, cached under `key`."""
        if key not in self.cached_moments:
            if self.is_new or not np.isfinite(values).all():
                return 0.0, 1.0  # A NaN mean would hide which row is invalid.
            values = np.broadcast_to(values, self.size)
            mean = float(self.freq @ values) / self.nobs
            variance = float(self.freq @ (values - mean) ** 2) / (self.nobs - 1)
            self.cached_moments[key] = mean, variance**0.5
        return self.cached_moments[key]

    def evaluate_numeric(
        self, source: Expression | str, out: FloatArray | None = None
    ) -> FloatArray:
        """Evaluate the expression or column `source` to finite floats, in `out` or a new array."""
        expression = _to_expression(source)
        values = np.empty(self.size) if out is None else out
        values[:] = expression.evaluate(self)
        self.check_finite(expression.text, values, expression.names)
        return values

    def get_precision_weights(self, weights: str | None) -> FloatArray:
        """Return the precision weights. For new data they are read from the column `weights`."""
        if not self.is_new or weights is None:
            return self.weights
        values = _read_weight_column(self, weights, "weight")
        return np.where(values > 0, values, np.nan)

    def check_finite(self, name: str, values: FloatArray, sources: Iterable[str] = ()) -> None:
        """Raise an error if `values` are not finite, or their magnitude is out of range."""
        if values.size * MIN_MAGNITUDE**2 < sum_products(values, values) < MAX_MAGNITUDE**2:
            return  # One pass proves the usual case.
        max_magnitude = max(values.max(initial=0.0), -values.min(initial=0.0))
        if (
            MIN_MAGNITUDE <= max_magnitude <= MAX_MAGNITUDE
            or max_magnitude == 0
            or (self.is_new and max_magnitude < MIN_MAGNITUDE)
        ):
            return
        is_finite = np.isfinite(values)
        row = int(np.abs(values).argmax() if is_finite.all() else is_finite.argmin())
        display_values = format_list(
            f"{source} is {self.columns[source].select_rows(np.array([row])).decode_values()[0]}"
            for source in sources
            if source in self.columns and source != name
        )
        location = f"in row {self.labels[row]}" + (
            f", where {display_values}" if display_values else ""
        )
        invalid_positions = self.positions[~(np.abs(values) <= MAX_MAGNITUDE)]
        if is_finite.all():
            raise SteadfitError(
                f"{name} is too {'large' if max_magnitude > 1 else 'small'} to compute with: its "
                f"largest magnitude is {max_magnitude:.3g}, {location}. Rescale it, so that this "
                f"lies between {MIN_MAGNITUDE:g} and {MAX_MAGNITUDE:g}."
            ).attach_rows(invalid_positions, f"{name} is too large")
        raise SteadfitError(
            f"{name} is {'undefined' if np.isnan(values[row]) else 'infinite'} {location} "
            f"(invalid rows: {np.count_nonzero(~is_finite):,}). Correct the data or change the "
            "term.",
            blind_message=f"A term in {format_list(sources) or 'the formula'} is undefined or "
            "infinite in some row. Correct the data or change the term.",
        ).attach_rows(invalid_positions, f"{name} is undefined or infinite")

    def is_class(self, expression: Expression) -> bool:
        """Whether it is text, a categorical, a boolean or a comparison."""
        if expression.column is not None and expression.column in self.columns:
            return self.columns[expression.column].is_class()
        return bool(np.asarray(expression.evaluate(self)).dtype == bool)

    def encode_classes(self, source: Expression | str) -> tuple[IntArray, tuple[Any, ...]]:
        """Return codes and the observed values of `source`, sorted or in categorical order.

        The code is -1 only where a missing value was kept as a level.
        """
        expression = _to_expression(source)
        if expression.column is not None and expression.column in self.columns:
            column = self.columns[expression.column]
            if column.kind == "number" and np.isinf(column.values).any():
                self.check_finite(expression.text, column.values)
        elif self.is_class(expression):
            column = Column(
                "", "boolean", self.evaluate_numeric(expression).astype(np.int64), (False, True)
            )
        else:
            column = Column("", "number", self.evaluate_numeric(expression))
        codes, distinct = column.factorize_values()
        if column.kind == "number":  # Its distinct values are those of these rows.
            return codes, distinct
        is_present = np.zeros(len(distinct) + 1, dtype=bool)
        is_present[codes] = True  # The code -1 sets the last element.
        is_present = is_present[:-1]
        if is_present.all():
            return codes, distinct
        recode = np.append(np.cumsum(is_present) - 1, -1)
        return recode[codes], tuple(distinct[index] for index in np.flatnonzero(is_present))

    @property
    def inputs(self) -> "ModelInputs":
        """The names and types of the columns, and the centering, without the rows."""
        columns = {name: InputColumn(item.name, item.kind) for name, item in self.columns.items()}
        return ModelInputs(columns, self.cached_moments)

    def select_new_rows(
        self, data: Any, sources: Iterable[Expression | str], keep_missing: Collection[str] = ()
    ) -> "Sample":
        """Select the complete rows of new `data`, possibly none, with this sample's centering."""
        return self.inputs.select_rows(data, sources, keep_missing)


class InputColumn(NamedTuple):
    name: str  # As the training data spell it.
    kind: str  # The `Column.kind` in the training data.


@dataclass(frozen=True, eq=False)
class ModelInputs:
    """What the evaluation of expressions on new data needs from the training data."""

    columns: Mapping[str, InputColumn]  # by the name that the user typed
    moments: dict[str, tuple[float, float]]

    def select_rows(
        self, data: Any, sources: Iterable[Expression | str], keep_missing: Collection[str] = ()
    ) -> Sample:
        """Select the rows of `data` that are complete in `sources`, possibly none."""
        resolved = _select_complete_rows(
            ColumnSource.from_data(data),
            self.list_names(sources),
            lambda name, _: name in keep_missing,
        )
        return replace(resolved, cached_moments=self.moments, is_new=True)

    def list_names(self, sources: Iterable[Expression | str]) -> list[str]:
        """Return the distinct column names in `sources`."""
        names = (name for source in sources for name in _get_source_names(source))
        return [name for name in dict.fromkeys(names) if name in self.columns]


def _to_expression(source: Expression | str) -> Expression:
    return source if isinstance(source, Expression) else Expression.from_column(source)


def _get_source_names(source: Expression | str) -> tuple[str, ...]:
    return source.names if isinstance(source, Expression) else (source,)


def _select_complete_rows(
    table: ColumnSource, names: list[str], keeps_missing: Callable[[str, Column], bool]
) -> Sample:
    columns, index = {name: table.read_column(name) for name in dict.fromkeys(names)}, table.index
    is_incomplete, counts = np.zeros(len(index), dtype=bool), {}
    for name, column in columns.items():
        missing = column.is_missing
        if (count := np.count_nonzero(missing)) and not keeps_missing(name, column):
            is_incomplete |= missing
            counts[column.name] = int(count)
    ones, dropped_count = np.ones(len(index)), int(np.count_nonzero(is_incomplete))
    full_sample = Sample(
        columns, index, np.arange(len(index)), ones, ones, counts, dropped_count, 0
    )
    return full_sample.select_rows(~is_incomplete) if counts else full_sample


def select_sample(
    data: Any,
    sources: Iterable[Expression | str],
    *,
    weights: str | None = None,
    freq: str | None = None,
    parameters: Collection[str] = (),
    keeps_missing: Callable[[str, Column], bool] = lambda name, column: False,
) -> Sample:
    """Select the rows of `data` with no missing value in a used column and a positive weight.

    `sources` are expressions or column names; `parameters` are names in them that are not columns.
    """
    table = ColumnSource.from_data(data)
    for option, name in (("weights", weights), ("freq", freq)):
        if not isinstance(name, str | None):
            raise SteadfitError(f"{option} must name a column, not be a {type(name).__name__}.")
    names = [
        name
        for source in [*sources, *(name for name in (weights, freq) if name is not None)]
        for name in _get_source_names(source)
        if not isinstance(name, str)
        or (name not in parameters and (name not in CONSTANTS or name in table.frame.columns))
    ]
    sample = _select_complete_rows(table, names, keeps_missing)
    if weights is not None:
        sample = replace(sample, weights=_read_weight_column(sample, weights, "weight"))
    if freq is not None:
        sample = replace(sample, freq=_read_weight_column(sample, freq, "frequency"))
    if (weights, freq) != (None, None) and not (has_weight := sample.total_weights > 0).all():
        sample = replace(sample.select_rows(has_weight), dropped_zero=int(np.sum(~has_weight)))
    if sample.nobs < 2:
        raise SteadfitError.create_blind_safe(
            f"A fit needs at least two usable rows, and there {('are none', 'is one')[sample.nobs]}"
            + (f": {reasons}." if (reasons := describe_dropped_rows(sample)) else ".")
            + ("" if len(sample.index) else " The data are empty.")
        )
    return sample


def _read_weight_column(sample: Sample, name: str, kind: str) -> FloatArray:
    values = sample.evaluate_numeric(name)
    violations = {"must not be negative": values < 0}
    if kind == "frequency":
        violations["must be a whole number (use weights for precision)"] = values != np.round(
            values
        )
        violations["must not make the total exceed 2^53"] = (
            np.cumsum(values) > MAX_OBSERVATION_COUNT
        )
    for rule, is_violated in violations.items():
        if is_violated.any():
            row = int(is_violated.argmax())
            raise SteadfitError(
                f"A {kind} {rule}, but {name} is {values[row]:g} in row {sample.labels[row]}.",
                blind_message=f"A {kind} {rule}, but {name} has an invalid value.",
            ).attach_rows(sample.positions[is_violated], f"{name} {rule}")
    return values


def describe_dropped_rows(sample: Sample) -> str:
    """Return the counts of dropped rows by reason, or an empty string if none was dropped."""
    columns = ", ".join(f"{name}: {count:,}" for name, count in sample.missing_counts.items())
    excluded_count = len(sample.index) - sample.size - sample.dropped_missing - sample.dropped_zero
    counts = {
        f"with missing values ({columns})": sample.dropped_missing,
        "with zero weight or frequency": sample.dropped_zero,
        "set aside": excluded_count,
    }
    return format_list(f"{count:,} {reason}" for reason, count in counts.items() if count)
