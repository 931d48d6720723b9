"""The design matrix of a formula and a data frame, with its column names, rank and effects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.design.class_options import ClassOptionResolver, ClassOptions, unwrap_class_factor
from steadfit.design.columns import Column
from steadfit.design.dense_limit import check_dense_shape
from steadfit.design.estimability import ESTIMABILITY_TOLERANCE, NullSpace
from steadfit.design.expressions import Expression
from steadfit.design.formula import Formula
from steadfit.design.layout import Layout, SingularLayout, build_layout
from steadfit.design.memory import get_memory_limit
from steadfit.design.sample import ModelInputs, Sample, select_sample
from steadfit.errors import SteadfitError, format_list, warn
from steadfit.solvers.linalg.absorption import ColumnFactor, factor_columns, factor_columns_in_order
from steadfit.solvers.linalg.block_matrix import CHUNK_SIZE, BlockMatrix, MatrixProduct
from steadfit.solvers.linalg.columns import convert_to_array
from steadfit.solvers.linalg.qr import RFactor, compute_r_factor
from steadfit.solvers.linalg.storage import (
    MatrixEntries,
    StoredMatrix,
    build_diagonal,
)
from steadfit.validation import validate_boolean

MAX_DENSE_ELEMENT_COUNT = 400_000_000  # 3.2 GB
# Memory per number of a dense design. By tracemalloc, a search or a mixed model peaks at 7 copies
# of 8 bytes, and a Cox fit with its output at 12. The rest is for the data and the interpreter.
_BYTES_PER_NUMBER = 80
_COX_BYTES_PER_NUMBER = 160
# The response, weights, residuals and other vectors, counted as columns of the design.
_OVERHEAD_COLUMN_COUNT = 4
# Smaller designs skip the system calls that find the memory limit.
_MIN_CHECKED_BYTES = 100_000_000

Sources = Iterable[Expression | str]


@dataclass(frozen=True, eq=False)
class PredictionDesign:
    """New data under a fitted design: the rows that are complete and can be predicted."""

    sample: Sample
    matrix: MatrixProduct

    @property
    def x(self) -> FloatArray:
        return to_dense_array(self.matrix)

    def select_estimable_rows(self, is_estimable: BoolArray) -> "PredictionDesign":
        """Drop the rows outside the mask `is_estimable`, with a warning."""
        if is_estimable.all():
            return self
        warn(
            f"The prediction is NaN for row {format_list(self.sample.labels[~is_estimable])}: the "
            "fitted data do not determine it, because of an empty cell or an aliased column."
        )
        singular = self.matrix.tall.select_rows(np.flatnonzero(is_estimable))
        return PredictionDesign(
            self.sample.select_rows(is_estimable), MatrixProduct(singular, self.matrix.small)
        )


@dataclass(frozen=True, eq=False)
class DesignEncoder:
    """The map from new data to the columns of a fitted design. It holds no training rows."""

    inputs: ModelInputs
    layout: SingularLayout
    coding: StoredMatrix  # singular columns by the coded columns that are not aliased
    names: tuple[str, ...]  # of those coded columns
    missing_levels: frozenset[str]
    null_space: NullSpace | None  # of the singular columns, if a coded column is aliased

    @cached_property
    def sources(self) -> list[Expression]:
        """The expressions of the variables."""
        effects = self.layout.effects
        return list(dict.fromkeys(f.variable.source for item in effects for f in item.factors))

    def encode_rows(self, data: Any, extra_sources: Sources = ()) -> PredictionDesign:
        """Build the design of `data`, dropping incomplete and non-estimable rows.

        `data` may be a `PredictionDesign` already, as for the fitted rows.
        """
        if isinstance(data, PredictionDesign):
            return data
        sample = self.inputs.select_rows(data, [*self.sources, *extra_sources], self.missing_levels)
        singular, is_estimable = self.layout.encode_new_rows(sample)
        if self.null_space is not None:
            is_estimable &= find_estimable_rows(singular, self.null_space)
        rows = PredictionDesign(sample, MatrixProduct(singular, self.coding))
        return rows.select_estimable_rows(is_estimable)


@dataclass(frozen=True, eq=False)
class Design:
    """A design matrix. `x` and `matrix` omit the aliased columns; `names` includes them."""

    formula: Formula
    sample: Sample
    layout: Layout
    singular: BlockMatrix
    missing_levels: frozenset[str] = frozenset()  # the columns in which missing is a level
    strata: IntArray | None = None  # If set, a constant within each stratum has no effect.

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    @cached_property
    def stratum_adjusted(self) -> BlockMatrix:
        """The singular design after removing stratum constants. It determines estimability."""
        if self.strata is None:
            return self.singular
        identity = np.eye(self.singular.width)
        columns = to_dense_array(MatrixProduct(self.singular, identity), _COX_BYTES_PER_NUMBER)
        representative_rows = np.empty(self.strata.max() + 1, dtype=np.int64)
        representative_rows[self.strata] = np.arange(len(columns))
        columns -= columns.take(representative_rows[self.strata], axis=0)
        return BlockMatrix.from_array(columns)

    @cached_property
    def factor_weights(self) -> FloatArray | None:
        """The total weights, or None if they are all 1."""
        weights = self.sample.total_weights
        return None if (weights == 1).all() else weights

    def select_singular_columns(self, columns: IntArray) -> MatrixProduct:
        selection = MatrixEntries.from_selection(columns, self.singular.width)
        return MatrixProduct(
            self.stratum_adjusted, selection.to_matrix(self.singular.absorbed is not None)
        )

    def factor_singular_columns(self, columns: IntArray) -> ColumnFactor:
        """Return the weighted factor of the singular `columns`, with absorbed ones first."""
        return factor_columns(self.select_singular_columns(columns), self.factor_weights)

    def compute_r_factor(self, combinations: StoredMatrix) -> RFactor:
        """Return the dense weighted R factor of the singular design times `combinations`."""
        check_dense_shape(self.singular.width, self.singular.width)
        matrix = MatrixProduct(self.stratum_adjusted, combinations)
        return compute_r_factor(matrix, self.factor_weights)

    @cached_property
    def factor(self) -> ColumnFactor:
        """The weighted factor of the coded columns."""
        matrix = MatrixProduct(self.stratum_adjusted, self.layout.coding)
        return factor_columns_in_order(matrix, self.factor_weights)

    @cached_property
    def r_factor(self) -> RFactor:
        """`factor` as a dense triangular matrix, even if an effect is absorbed."""
        factor = self.factor
        return factor if isinstance(factor, RFactor) else self.compute_r_factor(self.layout.coding)

    @property
    def aliased(self) -> BoolArray:
        return self.factor.aliased

    @cached_property
    def rank(self) -> int:
        return int(np.count_nonzero(~self.aliased))

    @cached_property
    def kept_names(self) -> list[str]:
        return [
            name
            for name, is_aliased in zip(self.names, self.aliased, strict=True)
            if not is_aliased
        ]

    @cached_property
    def matrix(self) -> MatrixProduct:
        """The non-aliased columns, as a lazy product that needs no dense copy."""
        return MatrixProduct(self.singular, self.layout.coding[:, ~self.aliased])

    @cached_property
    def x(self) -> FloatArray:
        """The non-aliased columns as a dense array. Callers must not modify it."""
        return to_dense_array(self.matrix)

    @cached_property
    def coded_null_space(self) -> NullSpace:
        """The null space of the coded columns, in the order of `names`."""
        return NullSpace.from_vectors(self.factor.null_space, self.factor.column_norms)

    @cached_property
    def singular_factor(self) -> ColumnFactor:
        return self.factor_singular_columns(np.arange(self.singular.width))

    @cached_property
    def singular_r_factor(self) -> RFactor:
        """`singular_factor` as a dense triangular matrix, even if an effect is absorbed."""
        if isinstance(factor := self.singular_factor, RFactor):
            return factor
        return self.compute_r_factor(build_diagonal(np.ones(self.singular.width), True))

    @cached_property
    def null_space(self) -> NullSpace:
        """The null space of the singular columns. All cells of an effect share one scale."""
        sums_of_squares = self.singular_factor.column_norms**2
        for effect in self.layout.effects:
            by_cell = sums_of_squares[effect.start : effect.stop].reshape(
                -1, effect.columns_per_cell
            )
            by_cell[:] = by_cell.sum(axis=0) if effect.covariates else 0.0
        scales = np.sqrt(sums_of_squares / self.sample.total_weights.sum())
        return NullSpace.from_vectors(self.singular_factor.null_space, scales)

    @cached_property
    def cell_counts(self) -> FloatArray:
        """The observation count in the cell of each singular column of a class effect."""
        counts = np.zeros(self.singular.width)
        for part in self.singular.scatters:
            counts += np.bincount(part.columns, self.sample.freq, len(counts))
        return counts

    def select_rows(self, rows: IntArray) -> "Design":
        """Select `rows`, keeping levels, knots and centering. Repeats become frequencies."""
        retained = np.flatnonzero(np.bincount(rows))
        strata = None if self.strata is None else self.strata[retained]
        sample, singular = self.sample.resample_rows(rows), self.singular.select_rows(retained)
        if singular.absorbed is not None:  # Each level that loses its rows gets a null vector.
            codes = singular.scatters[singular.absorbed.scatter_index].columns
            check_dense_shape(singular.width, singular.width - len(np.unique(codes)))
        return replace(self, sample=sample, singular=singular, strata=strata)

    def absorb_strata(self, strata: IntArray | None) -> "Design":
        """Return the design in which a baseline for each of `strata` replaces the intercept."""
        assert self.formula.intercept, (
            "the codings must assume an intercept, which the baseline replaces"
        )
        original = self.layout
        layout = Layout(
            original.effects,
            original.coding[:, 1:],
            original.names[1:],
            original.effect_indices[1:],
            original.overspecified[1:],
        )
        single_stratum = np.zeros(self.sample.size, dtype=np.int64)
        return replace(self, layout=layout, strata=single_stratum if strata is None else strata)

    @cached_property
    def encoder(self) -> DesignEncoder:
        """The part of the design that applies to new data."""
        null_space = self.null_space if self.aliased.any() and self.strata is None else None
        return DesignEncoder(
            self.sample.inputs,
            self.layout,
            self.matrix.small,
            tuple(self.kept_names),
            self.missing_levels,
            null_space,
        )


def find_estimable_rows(
    singular: BlockMatrix, null_space: NullSpace, coordinates: FloatArray | None = None
) -> BoolArray:
    """Return a mask of the rows whose null-space component is zero, or their `coordinates`."""
    vectors = null_space.basis / null_space.scales[:, None]
    null_norms = (
        singular.compute_row_norms(vectors)
        if coordinates is None
        else np.linalg.norm(singular.dot(vectors) - coordinates, axis=1)
    )
    is_estimable = null_norms <= ESTIMABILITY_TOLERANCE
    rows = np.flatnonzero(~is_estimable)
    scaling = build_diagonal(1 / null_space.scales, use_sparse=singular.width**2 > CHUNK_SIZE)
    row_norms = singular.select_rows(rows).compute_row_norms(scaling)
    is_estimable[rows] = null_norms[rows] <= ESTIMABILITY_TOLERANCE * row_norms
    return is_estimable


def to_dense_array(matrix: MatrixProduct, bytes_per_number: int = _BYTES_PER_NUMBER) -> FloatArray:
    """Return `matrix` as a dense array, or raise an error if it would exceed the memory limit."""
    check_dense_size(matrix, bytes_per_number)
    return convert_to_array(matrix)


def check_dense_size(matrix: MatrixProduct, bytes_per_number: int = _BYTES_PER_NUMBER) -> None:
    """Raise an error if `matrix` as a dense array would exceed the size or memory limit."""
    row_count = matrix.tall.height
    check_dense_shape(matrix.tall.width, matrix.width)
    if row_count * matrix.width > MAX_DENSE_ELEMENT_COUNT:
        raise SteadfitError(
            f"A dense matrix of {row_count:,} rows by {matrix.width:,} columns exceeds the "
            f"limit of {MAX_DENSE_ELEMENT_COUNT:,} elements. Merge the levels of the largest class "
            "variable, or use fewer rows."
        )
    required_bytes = row_count * (matrix.width + _OVERHEAD_COLUMN_COUNT) * bytes_per_number
    if required_bytes > _MIN_CHECKED_BYTES and required_bytes > (limit := get_memory_limit()):
        raise SteadfitError(
            f"A dense matrix of {row_count:,} rows by {matrix.width:,} columns needs up to "
            f"{required_bytes / 1e9:.1f} GB with its working copies, and the memory limit is "
            f"{limit / 1e9:.1f} GB. Merge the levels of the largest class variable, use fewer "
            "rows, or raise the limit."
        )


def build_design(
    formula: Formula,
    data: Any,
    *,
    weights: str | None = None,
    freq: str | None = None,
    extra_sources: Sources = (),
    can_absorb: bool = False,
    **classes: Unpack[ClassOptions],
) -> Design:
    """Select the usable rows and build their design. `extra_sources` must be non-missing too.

    With `can_absorb`, a large class effect is eliminated, and matrices over the columns are sparse.
    """
    resolver = ClassOptionResolver(classes, formula.factors)
    others = [
        formula.response,
        *extra_sources,
        *(name for name in (weights, freq) if isinstance(name, str)),
    ]
    candidates = _find_missing_level_candidates(formula.factors, others, resolver)

    def keeps_missing(name: str, column: Column) -> bool:
        return name in candidates and (candidates[name] or column.is_class())

    sources = [formula.response, *formula.factors, *extra_sources]
    sample = select_sample(data, sources, weights=weights, freq=freq, keeps_missing=keeps_missing)
    retained = (name for name in candidates if name in sample.columns)
    missing_levels = frozenset(name for name in retained if sample.columns[name].is_missing.any())
    layout, singular = build_layout(formula, sample, resolver, can_absorb)
    return Design(formula, sample, layout, singular, missing_levels)


def _find_missing_level_candidates(
    factors: Sequence[Expression], others: Sources, resolver: ClassOptionResolver
) -> dict[str, bool]:
    """Map each column that may have a missing level to whether it is always wrapped in `C()`."""
    candidates: dict[str, bool] = {}
    required_sources = list(others)
    for factor in factors:
        source = unwrap_class_factor(factor)
        if source.column and validate_boolean(
            "missing", resolver.resolve_option(source, "missing")
        ):
            candidates[source.column] = candidates.get(source.column, True) and source is not factor
        else:
            required_sources.append(source)
    names = {
        name
        for item in required_sources
        for name in ((item,) if isinstance(item, str) else item.names)
    }
    return {
        name: is_explicit_class
        for name, is_explicit_class in candidates.items()
        if name not in names
    }
