"""The data as padded blocks, and the patterns of blocks that share a factorization."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.solvers.repeated.components import BlockComponent, SharedComponent

# Temporary arrays of this many numbers fit in a processor's cache.
_CHUNK_ENTRY_COUNT = 2**18


class Patterns(NamedTuple):
    """A subset of the rows. Blocks with the same template and rows have the same pattern."""

    indices: IntArray  # The pattern of each block.
    templates: IntArray  # The template of each pattern.
    pair_mask: FloatArray  # (patterns, slots, slots): 1 where both slots are in the subset.
    padding: FloatArray  # The identity in the other slots.
    counts: IntArray  # The number of blocks with each pattern.
    block_order: IntArray  # The blocks, sorted by pattern.
    row_count: int
    log_weight_sum: float

    def sum_blocks(self, values: FloatArray) -> FloatArray:
        """Sum `values` over the blocks of each pattern."""
        return np.add.reduceat(values[self.block_order], np.cumsum(self.counts) - self.counts)


@dataclass(frozen=True, eq=False)
class BlockProblem:
    """Rows, times the square roots of their weights, at (block, slot) in padded arrays.

    Blocks that have the same covariance, with all their rows, have the same *template*.
    """

    data: FloatArray  # (blocks, slots, columns + 1): shared effects, fixed effects, response.
    blocks: IntArray  # By row.
    slots: IntArray  # By row.
    root_weights: FloatArray  # By row.
    templates: IntArray  # By block.
    # The residual covariance of each group comes first.
    block_components: tuple[BlockComponent, ...]
    shared_components: tuple[SharedComponent, ...]
    group_count: int
    term_components: tuple[int, ...]  # The index in `components` of each of the caller's terms.
    term_roots: tuple[FloatArray, ...]  # A term's z times its root is what its component holds.
    fixed_root: FloatArray  # x @ fixed_root is what `data` holds.
    center: FloatArray  # The coefficients of those columns that were subtracted from the response.
    reml: bool

    @property
    def components(self) -> tuple[BlockComponent | SharedComponent, ...]:
        return (*self.block_components, *self.shared_components)

    @cached_property
    def parameter_slices(self) -> list[slice]:
        """The parameters of each of `components`."""
        stops = np.cumsum([0, *(component.structure.size for component in self.components)])
        return list(map(slice, stops[:-1].tolist(), stops[1:].tolist()))

    @property
    def parameter_count(self) -> int:
        return int(self.parameter_slices[-1].stop)

    @property
    def column_count(self) -> int:
        return int(self.data.shape[2] - 1)

    @property
    def shared_column_count(self) -> int:
        return self.column_count - len(self.fixed_root)

    def iterate_block_components(self) -> Iterator[tuple[BlockComponent, slice]]:
        return zip(self.block_components, self.parameter_slices, strict=False)

    def iterate_shared_components(self) -> Iterator[tuple[SharedComponent, slice]]:
        slices = self.parameter_slices[len(self.block_components) :]
        return zip(self.shared_components, slices, strict=True)

    def build_covariances(self, parameters: FloatArray, templates: IntArray) -> FloatArray:
        """Return the covariance, without shared terms, of each of `templates`."""
        parts = (
            component.select_templates(
                component.expand_matrix(component.structure.build_matrix(parameters[own])),
                templates,
            )
            for component, own in self.iterate_block_components()
        )
        return sum(parts, next(parts))

    def find_patterns(self, rows: IntArray | BoolArray | slice = slice(None)) -> Patterns:
        mask = np.zeros(self.data.shape[:2], dtype=bool)
        mask[self.blocks[rows], self.slots[rows]] = True
        keys = np.hstack([self.templates[:, None].view(np.uint8), np.packbits(mask, axis=1)])
        first, indices = find_distinct_rows(keys)
        is_used, root_weights = mask[first].astype(float), self.root_weights[rows]
        return Patterns(
            indices,
            self.templates[first],
            is_used[:, :, None] * is_used[:, None, :],
            (1 - is_used[:, :, None]) * np.eye(self.data.shape[1]),
            np.bincount(indices),
            np.argsort(indices),
            len(root_weights),
            2 * float(np.log(root_weights).sum()),
        )


def find_distinct_rows(keys: Any) -> tuple[IntArray, IntArray]:
    """Return the first occurrence of each distinct row of `keys`, and each row's index in those."""
    rows = np.ascontiguousarray(keys).view(f"V{keys.shape[1] * keys.itemsize}")[:, 0]
    return np.unique(rows, return_index=True, return_inverse=True)[1:]


def iterate_chunks(count: int, entries_per_item: int) -> Iterator[slice]:
    """Split `range(count)`, to bound the size of temporary arrays."""
    length = max(_CHUNK_ENTRY_COUNT // max(entries_per_item, 1), 1)
    return (slice(start, start + length) for start in range(0, count, length))
