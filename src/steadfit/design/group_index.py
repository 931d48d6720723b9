"""The combinations of values that identify the groups or the strata of a fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from steadfit.arrays import IntArray
from steadfit.design.effect import find_cells, match_cells
from steadfit.design.expressions import Expression
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError, format_list


@dataclass(frozen=True, eq=False)
class GroupIndex:
    """Maps new rows to fitted groups. Without `sources` there is one group."""

    sources: tuple[Expression, ...]
    values: tuple[tuple[Any, ...], ...]  # of each source
    cells: IntArray  # Indices into `values`, group by source.

    @cached_property
    def _indices_by_text(self) -> list[dict[str, int]]:
        return [{str(value): k for k, value in enumerate(values)} for values in self.values]

    def encode_rows(self, sample: Sample, remedy: str = "") -> IntArray:
        """Return each row's group, comparing values as strings. `remedy` ends the error."""
        if not (sample.size and self.sources):
            return np.zeros(sample.size, dtype=np.int64)
        codes, distinct = zip(*map(sample.encode_classes, self.sources), strict=True)
        cells, row_cells = find_cells(codes, list(map(len, distinct)))
        value_indices = [
            np.array([indices.get(str(value), len(indices)) for value in values])[column]
            for indices, values, column in zip(
                self._indices_by_text, distinct, cells.T, strict=True
            )
        ]
        # The cells of a single source are its values, in order.
        groups = value_indices[0] if len(codes) == 1 else match_cells(self.cells, value_indices)
        is_unseen = (groups < 0) | (groups >= len(self.cells))
        if is_unseen.any():
            name = ":".join(source.text for source in self.sources)
            labels = [
                ":".join(repr(values[k]) for values, k in zip(distinct, cell, strict=True))
                for cell in cells[is_unseen]
            ]
            reasons = np.empty(len(cells), dtype=object)
            reasons[is_unseen] = [f"{name} has the unseen level {label}" for label in labels]
            rows = is_unseen[row_cells]
            message = f"{name} has the level {format_list(labels)}, which the fit has not seen."
            raise SteadfitError(f"{message} {remedy}".strip()).attach_rows(
                sample.positions[rows], reasons[row_cells[rows]]
            )
        return np.asarray(groups[row_cells])
