"""The alignment of the groups, subjects and visits with a fit's usable rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import IntArray
from steadfit.design.columns import Column
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError, format_list


def align_column(sample: Sample, parameter: str, values: Any) -> Column:
    """Return `values`, which name a model column or give one value per row, on the usable rows."""
    if isinstance(values, str):
        for column in sample.columns.values():
            if column.name.casefold() == values.casefold():
                return column
        raise SteadfitError(
            f"{parameter}={values!r} is not a column of the model, which has "
            f"{format_list(sample.columns)}. Pass the column itself: data[{values!r}]."
        )
    if np.ndim(values) != 1:
        raise SteadfitError(f"{parameter} must be one column, not a {type(values).__name__}.")
    series = pd.Series(values)
    column = Column.from_series(str(getattr(values, "name", None) or parameter), series)
    if isinstance(values, pd.Series) and not series.index.equals(sample.index):
        if series.index.equals(sample.labels):
            return column
        indices = series.index.get_indexer(sample.labels) if series.index.is_unique else None
        if indices is None or (indices < 0).any():
            raise SteadfitError(
                f"The index of {parameter} does not identify every fitted row. Pass a column of "
                "the fitted data, or an array in the order of its rows."
            )
        return column.select_rows(indices)
    if len(series) != len(sample.index):
        raise SteadfitError(
            f"{parameter} has {len(series):,} values, but the data have {len(sample.index):,} rows."
        )
    return column.select_rows(sample.positions)


def encode_subjects(subjects: IntArray, groups: IntArray) -> IntArray:
    """Number the subjects within groups. A row with a missing subject is its own subject."""
    subjects = np.where(subjects < 0, subjects.max() + 1 + np.arange(len(subjects)), subjects)
    return np.asarray(pd.factorize(groups * (subjects.max() + 1) + subjects, sort=True)[0])


def select_subjects(candidates: Mapping[str, IntArray], groups: IntArray) -> str | None:
    """Return the name of the finest grouping that has repeated rows and subdivides `groups`."""
    counts = {name: encode_subjects(codes, groups).max() + 1 for name, codes in candidates.items()}
    usable = [name for name in counts if len(np.unique(groups)) < counts[name] < len(groups)]
    return max(usable, key=lambda name: candidates[name].max(), default=None)
