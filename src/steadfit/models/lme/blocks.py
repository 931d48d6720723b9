"""From a design and its terms to the problem of the block solver, `solvers.repeated`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.matrix import Design, to_dense_array
from steadfit.design.random_terms import RandomTerm
from steadfit.design.repeated_term import RepeatedTerm
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError
from steadfit.solvers.mixed.problem import RandomTermArrays
from steadfit.solvers.repeated.layout import (
    MAX_ENTRY_COUNT,
    SpatialArrays,
    VisitArrays,
    build_block_problem,
    build_independent_arrays,
    count_entries,
    is_nested,
)
from steadfit.solvers.repeated.problem import BlockProblem
from steadfit.solvers.repeated.structures import VISIT_STRUCTURES

# The derivatives of a covariance take its entries times its parameters. This allows 80 visits for
# an unstructured covariance, and 3,300 for AR(1).
_MAX_DERIVATIVE_ENTRY_COUNT = 22_000_000


@dataclass(frozen=True, eq=False)
class BlockArrays:
    """The solver's input, in which each usable row is repeated `freq` times."""

    source_rows: IntArray  # The index among the usable rows.
    blocks: IntArray
    residual: VisitArrays | SpatialArrays
    terms: list[RandomTermArrays]

    def build_problem(
        self, design: Design, reml: bool, conditioning_weights: FloatArray | None = None
    ) -> BlockProblem:
        sample = design.sample
        rows = self.source_rows if sample.nobs > sample.size else slice(None)
        return build_block_problem(
            to_dense_array(design.matrix)[rows],  # `design.x` would stay in memory.
            sample.evaluate_numeric(design.formula.response)[rows],
            sample.weights[rows],
            self.blocks,
            self.residual,
            self.terms,
            reml=reml,
            conditioning_weights=conditioning_weights,
        )


def _renumber_codes(codes: IntArray) -> IntArray:
    return np.unique(codes, return_inverse=True)[1]


def _repeat_rows(sample: Sample, column_count: int) -> IntArray:
    if sample.nobs * column_count > MAX_ENTRY_COUNT:
        raise SteadfitError.create_blind_safe(
            f"{sample.nobs:,} observations by {column_count:,} columns exceed the limit of "
            f"{MAX_ENTRY_COUNT:,} numbers for repeated, Kenward-Roger or cov_type."
        )
    return np.repeat(np.arange(sample.size), sample.freq.astype(np.int64))


def _select_term_arrays(terms: Sequence[RandomTerm], rows: IntArray) -> list[RandomTermArrays]:
    return [
        RandomTermArrays(term.grouping.levels[rows], term.grouping.level_count, term.design.x[rows])
        for term in terms
    ]


def arrange_subjects(
    design: Design, repeated: RepeatedTerm, terms: Sequence[RandomTerm]
) -> BlockArrays:
    """Make a block of each subject. With `freq`, each copy of a subject is another block."""
    rows = _repeat_rows(design.sample, design.rank)
    copies = np.arange(len(rows)) - np.searchsorted(rows, rows)
    subjects, arrays = repeated.subjects.levels[rows], _select_term_arrays(terms, rows)
    blocks = _renumber_codes(subjects + copies * repeated.subjects.level_count)
    for index, (levels, size, z) in enumerate(arrays):
        # Each copy has its own random effects. Those of the first keep their level's index.
        if copies.any() and is_nested(levels, subjects):
            distinct, indices = np.unique(levels + copies * size, return_inverse=True)
            offset = size - int(np.count_nonzero(distinct < size))
            copied_levels = np.where(copies > 0, indices + offset, levels)
            arrays[index] = RandomTermArrays(copied_levels, len(distinct) + offset, z)
    groups = _renumber_codes(repeated.groups.levels[rows]) if repeated.groups else 0 * rows
    if count_entries(blocks, arrays, design.rank) > MAX_ENTRY_COUNT:
        raise SteadfitError.create_blind_safe(
            f"{repeated.formula.text} needs over {MAX_ENTRY_COUNT:,} numbers: a subject has up to "
            f"{np.bincount(blocks).max():,} rows, and each level of a random term that spans "
            "subjects is a column. Check the subject variable, or drop such a term."
        )
    if repeated.visit is None:
        return BlockArrays(rows, blocks, SpatialArrays(repeated.locations[rows], groups), arrays)
    structure, is_heterogeneous = VISIT_STRUCTURES[repeated.formula.structure]
    visit_count = len(repeated.positions)
    parameter_count = structure.count_parameters(visit_count, is_heterogeneous)
    if visit_count**2 * parameter_count > _MAX_DERIVATIVE_ENTRY_COUNT:
        raise SteadfitError.create_blind_safe(
            f"{repeated.visit.name} has {visit_count:,} levels, which is too many for "
            f"{repeated.formula.structure}. Use the planned visit, or sp_exp for actual times."
        )
    visits = repeated.locations[rows]
    residual = VisitArrays(structure, is_heterogeneous, visits, repeated.positions, groups)
    return BlockArrays(rows, blocks, residual, arrays)


def arrange_groups(design: Design, terms: Sequence[RandomTerm], is_sandwich: bool) -> BlockArrays:
    """Choose blocks for independent residuals: the rows, or the levels of a grouping.

    A sandwich needs independent blocks. Otherwise the choice affects only time and memory.
    """
    rows = _repeat_rows(design.sample, design.rank)
    arrays = _select_term_arrays(terms, rows)
    candidates = [*(_renumber_codes(term.levels) for term in arrays), np.arange(len(rows))]
    if is_sandwich:
        candidates = [b for b in candidates if all(is_nested(term.levels, b) for term in arrays)]
    if not candidates:
        raise SteadfitError.create_blind_safe(
            "cov_type requires independent groups, and crossed random terms leave none."
        )
    sizes = [count_entries(blocks, arrays, design.rank) for blocks in candidates]
    if min(sizes) > MAX_ENTRY_COUNT:
        option = "cov_type" if is_sandwich else 'ddf="kenward-roger"'
        raise SteadfitError.create_blind_safe(
            f"{option} needs {min(sizes):,} numbers for these random terms, and the limit is "
            f"{MAX_ENTRY_COUNT:,}. Omit it: the default tests have no such limit."
        )
    blocks = candidates[int(np.argmin(sizes))]
    return BlockArrays(rows, blocks, build_independent_arrays(blocks, arrays), arrays)
