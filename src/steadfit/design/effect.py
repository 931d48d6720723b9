"""One term in its singular form: a column for each occupied cell and each continuous column.

A coding is a matrix that right-multiplies these columns. Tests and LS-means are defined on the
singular form, so they are invariant to the coding.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.bases import Covariate
from steadfit.design.codings import INDICATOR_CODINGS
from steadfit.design.levels import ClassVariable
from steadfit.errors import SteadfitError
from steadfit.solvers.linalg.storage import MAX_COLUMN_COUNT, MatrixEntries

_SINGLE_COLUMN = MatrixEntries.from_array(np.ones((1, 1)))


@dataclass(frozen=True, eq=False)
class Factor:
    """An occurrence of a variable in a term."""

    text: str
    variable: ClassVariable | Covariate
    # True if the term without this factor is in the model, so one of its columns is redundant.
    has_margin: bool = False


@dataclass(frozen=True, eq=False)
class Effect:
    """The singular columns of a term, ordered by cell and then by continuous column."""

    factors: tuple[Factor, ...]
    cells: IntArray  # the level of each class variable, in each occupied cell
    start: int  # its first column in the singular design

    @property
    def name(self) -> str:
        return ":".join(factor.text for factor in self.factors) or "Intercept"

    @cached_property
    def classes(self) -> list[ClassVariable]:
        return get_class_variables(self.factors)

    @cached_property
    def covariates(self) -> list[Covariate]:
        """The covariates, sorted by key so that their order in the formula is irrelevant."""
        covariates = [f.variable for f in self.factors if isinstance(f.variable, Covariate)]
        return sorted(covariates, key=lambda covariate: covariate.key)

    @cached_property
    def columns_per_cell(self) -> int:
        """The number of columns in each cell."""
        return prod(covariate.width for covariate in self.covariates)

    @cached_property
    def stop(self) -> int:
        return self.start + len(self.cells) * self.columns_per_cell

    @property
    def columns(self) -> IntArray:
        return np.arange(self.start, self.stop)

    @property
    def is_indicator_coded(self) -> bool:
        """Whether each coded column is the indicator of one cell."""
        return bool(self.factors) and all(
            isinstance(factor.variable, ClassVariable)
            and (factor.variable.coding in INDICATOR_CODINGS or not factor.has_margin)
            for factor in self.factors
        )

    def contains(self, other: "Effect") -> bool:
        """SAS's rule: the same continuous variables, and strictly more class variables."""
        has_same_covariates = [item.key for item in self.covariates] == [
            item.key for item in other.covariates
        ]
        return has_same_covariates and set(self.classes) > set(other.classes)

    def get_cell_levels(self, variables: Sequence[ClassVariable]) -> IntArray:
        """Return the level indices of `variables` in each cell."""
        return self.cells[:, [self.classes.index(variable) for variable in variables]]

    def multiply_covariates(self, values: Mapping[str, FloatArray], size: int) -> FloatArray:
        """Return the products of the covariates' `values`, with shape (depth, size)."""
        if not self.covariates:
            return np.broadcast_to(1.0, (1, size))
        rows = values[self.covariates[0].key]
        for covariate in self.covariates[1:]:
            with np.errstate(over="ignore"):
                rows = (rows[:, None] * values[covariate.key]).reshape(
                    len(rows) * covariate.width, size
                )
        return rows

    def build_coding(self, keep_all_spline_columns: bool) -> tuple[MatrixEntries, list[str]]:
        """Return the matrix from its singular columns to its coded ones, and their names.

        The rightmost factor varies fastest. A column that is zero in every cell is left out.
        """
        if not self.classes and all(item.basis is None for item in self.covariates):
            name = ":".join(factor.variable.name for factor in self.factors)
            return _SINGLE_COLUMN, [name or "Intercept"]
        cell, offset_in_cell = np.divmod(np.arange(self.stop - self.start), self.columns_per_cell)
        widths = [covariate.width for covariate in self.covariates]
        basis_indices = list(
            zip(self.covariates, np.unravel_index(offset_in_cell, [*widths, 1]), strict=False)
        )
        matrix, names = MatrixEntries.from_array(np.ones((len(cell), 1))), [""]
        for factor in self.factors:
            variable = factor.variable
            if isinstance(variable, ClassVariable):
                coding, levels = variable.build_coding(factor.has_margin)
                coding_rows = self.cells[cell, self.classes.index(variable)]
                labels = [f"{factor.text}[{level}]" for level in levels]
            else:
                coding_rows = basis_indices.pop(
                    [item for item, _ in basis_indices].index(variable)
                )[1]
                count = variable.width - (factor.has_margin and not keep_all_spline_columns)
                coding = MatrixEntries.from_selection(np.arange(count), variable.width)
                labels = variable.labels
            matrix, left, right = self._multiply_columns(matrix, coding, coding_rows)
            names = [f"{names[i]}:{labels[j]}" for i, j in zip(left, right, strict=True)]
        return matrix, [name[1:] or "Intercept" for name in names]

    def _multiply_columns(
        self, matrix: MatrixEntries, coding: MatrixEntries, coding_rows: IntArray
    ) -> tuple[MatrixEntries, list[int], list[int]]:
        """Return the nonzero products of a column of `matrix` and one of `coding[coding_rows]`.

        The lists give each product's column in `matrix` and in `coding`, which is ordered by row.
        """
        row_starts = np.searchsorted(coding.rows, np.arange(coding.shape[0] + 1))
        first, stop = row_starts[coding_rows[matrix.rows]], row_starts[coding_rows[matrix.rows] + 1]
        counts = stop - first
        if counts.sum() > MAX_COLUMN_COUNT**2:
            check_column_count(self.name, matrix.shape[1] * coding.shape[1])
        left = np.repeat(np.arange(len(counts)), counts)
        right = np.arange(len(left)) + (stop - counts.cumsum())[left]
        pairs = matrix.columns[left] * coding.shape[1] + coding.columns[right]
        columns, distinct = pd.factorize(pairs, sort=True)
        if len(distinct) > matrix.shape[0]:
            check_column_count(self.name, len(distinct))
        values, shape = matrix.values[left] * coding.values[right], (matrix.shape[0], len(distinct))
        left_columns, right_columns = np.divmod(distinct, coding.shape[1])
        entries = MatrixEntries(matrix.rows[left], columns, values, shape)
        return entries, left_columns.tolist(), right_columns.tolist()

    def list_empty_cells(self, occupied: IntArray, max_count: int) -> list[str]:
        """Return labels of the first `max_count` level combinations not in `occupied`."""
        if len(occupied) == prod(len(variable.levels) for variable in self.classes):
            return []
        occupied_cells, names = set(map(tuple, self.cells[occupied].tolist())), []
        for cell in product(*(range(len(variable.levels)) for variable in self.classes)):
            if cell not in occupied_cells:
                pairs = zip(self.classes, cell, strict=True)
                names.append(", ".join(f"{item.name}={item.levels[k]}" for item, k in pairs))
            if len(names) == max_count:
                break
        return names


def get_class_variables(factors: Sequence[Factor]) -> list[ClassVariable]:
    return [f.variable for f in factors if isinstance(f.variable, ClassVariable)]


def check_column_count(name: str, width: int) -> None:
    if width > MAX_COLUMN_COUNT:
        raise SteadfitError(
            f"With {name} the design has {width:,} columns, and the limit is {MAX_COLUMN_COUNT:,}. "
            "Merge levels, drop the term, or make a grouping variable a random effect of lme."
        )


def find_cells(codes: Sequence[IntArray], counts: Sequence[int]) -> tuple[IntArray, IntArray]:
    """Return the combinations of levels that occur, in order, and each row's combination."""
    cells, cell = np.arange(counts[0])[:, None], codes[0]
    for levels, count in zip(codes[1:], counts[1:], strict=True):
        cell, pairs = pd.factorize(cell * count + levels, sort=True)
        cells = np.column_stack([cells[pairs // count], pairs % count])
    return cells, cell


def match_cells(cells: IntArray, codes: Sequence[IntArray]) -> IntArray:
    """Return the cell of each row, or -1 where its combination of levels is not among them."""
    combined_codes = [np.concatenate([cells[:, k], levels]) for k, levels in enumerate(codes)]
    union, cell = find_cells(combined_codes, [int(levels.max()) + 1 for levels in combined_codes])
    cell_indices = np.full(len(union), -1)
    cell_indices[cell[: len(cells)]] = np.arange(len(cells))
    return cell_indices[cell[len(cells) :]]
