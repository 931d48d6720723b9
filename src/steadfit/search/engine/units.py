"""The mapping between the units of a search, the rows of a sample and their labels."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfit.arrays import BoolArray, IntArray
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError, format_list
from steadfit.search.engine.subsets import create_mask

MAX_REPEATED_ROW_COUNT = 10_000_000
_EXAMPLE_LABEL_COUNT = 9

ScalarT = TypeVar("ScalarT", bound=np.generic)


@dataclass(frozen=True, eq=False)
class Units:
    """The items that enter and leave the subset, numbered from 0.

    Each row of `sample` is repeated `freq` times. A unit is one repeated row, so that several
    units may share a label, or after `group_by` a group of repeated rows.
    """

    sample: Sample
    row_indices: IntArray  # For each repeated row, its index in `sample`.
    group_indices: IntArray | None = None  # For each repeated row, its unit.
    group_labels: pd.Index | None = None

    @classmethod
    def from_sample(cls, sample: Sample) -> Self:
        """Return one unit for each repeated row of `sample`."""
        freq = sample.freq
        if freq.sum() > MAX_REPEATED_ROW_COUNT:
            raise SteadfitError(
                f"The search repeats each row freq times, up to {MAX_REPEATED_ROW_COUNT:,} rows in "
                f"all, but freq adds up to {freq.sum():,.0f}. To treat each line of the table as "
                "one row, fit with weights instead of freq."
            )
        if (freq != np.rint(freq)).any():
            raise SteadfitError(
                "The search repeats each row freq times, so freq must be whole numbers."
            )
        return cls(sample, np.repeat(np.arange(sample.size), freq.astype(np.int64)))

    def group_by(self, codes: IntArray, labels: pd.Index) -> Self:
        """Return one unit for each non-empty group. `codes` index `labels`, by row of `sample`."""
        occupied, group_indices = np.unique(self.repeat_rows(codes), return_inverse=True)
        return replace(self, group_indices=group_indices, group_labels=labels[occupied])

    @cached_property
    def size(self) -> int:
        """The number of units."""
        return len(self.row_indices if self.group_labels is None else self.group_labels)

    @property
    def is_grouped(self) -> bool:
        return self.group_indices is not None

    @property
    def kind(self) -> str:
        return "group" if self.is_grouped else "row"

    @property
    def labels(self) -> pd.Index:
        """The labels of the usable rows, or of the groups."""
        return self.sample.labels if self.group_labels is None else self.group_labels

    @cached_property
    def label_indices(self) -> IntArray:
        """For each unit, its index in `labels`."""
        return np.arange(self.size) if self.is_grouped else self.row_indices

    @property
    def row_label_indices(self) -> IntArray:
        """For each row of `sample`, the index of its unit in `labels`."""
        indices = np.arange(self.sample.size)
        if self.group_indices is not None:
            indices[self.row_indices] = self.group_indices
        return indices

    def repeat_rows(self, values: NDArray[ScalarT]) -> NDArray[ScalarT]:
        """Repeat `values`, given by row of `sample`, `freq` times."""
        return values if len(self.row_indices) == len(values) else values[self.row_indices]

    def select_rows(self, subset: IntArray) -> IntArray:
        """Return the indices in `sample` of the rows of `subset`, with repeats."""
        if self.group_indices is None:
            return self.row_indices[subset]
        return self.row_indices[np.isin(self.group_indices, subset)]

    def create_row_mask(self, unit_mask: BoolArray) -> BoolArray:
        """Return for each row of `sample` whether it belongs to a unit in `unit_mask`."""
        return create_mask(self.select_rows(np.flatnonzero(unit_mask)), self.sample.size)

    def list_labels(self, units: IntArray) -> list[Any]:
        """Return the labels of `units` in their order, listing a repeated row once."""
        return list(self.labels[pd.unique(self.label_indices[units])].tolist())

    def find_label_indices(self, option: str, labels: Iterable[Any]) -> IntArray:
        """Return the indices of `labels`, which the user passed as `option`."""
        if isinstance(labels, str) or not isinstance(labels, Iterable):
            raise SteadfitError(f"{option} must be a list of {self.kind} labels, not {labels!r}.")
        if not self.labels.is_unique:
            raise SteadfitError(
                f"The data's index repeats some labels, so {option} cannot name rows. "
                "Fit the model on data.reset_index()."
            )
        labels = list(labels)
        if any(isinstance(label, bool | np.bool_ | list) for label in labels):
            raise SteadfitError(f"{option} takes labels, such as data.index[mask], not a mask.")
        indices: IntArray = self.labels.get_indexer(labels)
        if (indices < 0).any():
            unknown = format_list(repr(labels[index]) for index in np.flatnonzero(indices < 0))
            examples = map(repr, self.labels[:_EXAMPLE_LABEL_COUNT].tolist())
            raise SteadfitError(
                f"{option} names {unknown}, which the fit did not use. "
                f"Its {self.kind}s are labelled {format_list(examples, _EXAMPLE_LABEL_COUNT)}"
                + (" and so on." if len(self.labels) > _EXAMPLE_LABEL_COUNT else ".")
            )
        return indices

    def find_units(self, option: str, labels: Iterable[Any]) -> IntArray:
        """Return the units that have `labels`, which the user passed as `option`."""
        label_mask = create_mask(self.find_label_indices(option, labels), len(self.labels))
        return np.flatnonzero(label_mask[self.label_indices])
