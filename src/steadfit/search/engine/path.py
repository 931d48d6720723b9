"""The record of a search: the estimates at each step, and the units that entered or left."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfit.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class SearchPath:
    """Consecutive steps of a search. Subsets are not stored, but reconstructed from `moves`."""

    # One row for each move: the size of the resulting subset, the unit, and 1 to enter or -1 to
    # leave. The initial subset enters at the first step.
    moves: IntArray
    # All other fields have one row for each step.
    sizes: IntArray
    status: IntArray
    coefficients: FloatArray
    standard_errors: FloatArray
    statistics: FloatArray
    random_sd: FloatArray
    min_deletion_residual: FloatArray
    cook: FloatArray
    modified_cook: FloatArray
    warm_starts: NDArray[np.object_]

    @property
    def step_columns(self) -> Sequence[NDArray[Any]]:
        """The fields after `moves`, in the order of the constructor."""
        return (
            self.sizes,
            self.status,
            self.coefficients,
            self.standard_errors,
            self.statistics,
            self.random_sd,
            self.min_deletion_residual,
            self.cook,
            self.modified_cook,
            self.warm_starts,
        )

    def slice_through(self, size: int) -> "SearchPath":
        """Return the steps up to and including subset size `size`."""
        return self._slice(slice(self._count_steps(size)), slice(self._count_moves(size)))

    def slice_after(self, size: int) -> "SearchPath":
        """Return the steps after subset size `size`."""
        step_count, move_count = self._count_steps(size), self._count_moves(size)
        return self._slice(slice(step_count, None), slice(move_count, None))

    def _slice(self, steps: slice, moves: slice) -> "SearchPath":
        return SearchPath(self.moves[moves], *(column[steps] for column in self.step_columns))

    def _count_steps(self, max_size: int) -> int:
        return int(np.searchsorted(self.sizes, max_size, side="right"))

    def _count_moves(self, max_size: int) -> int:
        return int(np.searchsorted(self.moves[:, 0], max_size, side="right"))

    def contains_subset(self, subset: IntArray) -> bool:
        """Whether some step has exactly this subset."""
        size = len(subset)
        return size in self.sizes and np.array_equal(self.build_subset(size), np.sort(subset))

    def build_subset(self, size: int) -> IntArray:
        """Return the subset at the step of size `size`."""
        _, units, signs = self.moves[: self._count_moves(size)].T
        return np.flatnonzero(np.bincount(units, signs))

    def iterate_subsets(
        self, sizes: Iterable[int], unit_count: int
    ) -> Iterator[tuple[IntArray, Any]]:
        """Yield the subset and the warm start at each of the increasing `sizes`."""
        inside, start = np.zeros(unit_count, dtype=np.int64), 0
        for size in sizes:
            stop = self._count_moves(size)
            np.add.at(inside, self.moves[start:stop, 1], self.moves[start:stop, 2])
            start = stop
            yield np.flatnonzero(inside), self.get_warm_start(size)

    def get_warm_start(self, size: int) -> Any:
        """Return the most recent warm start after the step of size `size`."""
        return self.warm_starts[np.searchsorted(self.sizes, size)]

    def find_last_entries(self) -> IntArray:
        """Return for each unit of a complete path the row of `moves` of its last entry."""
        entries = np.zeros(self.sizes[-1], dtype=np.int64)
        np.maximum.at(entries, self.moves[:, 1], np.arange(len(self.moves)))
        return entries


class PathBuilder:
    """Concatenates path segments into preallocated columns, which halves the peak memory."""

    def __init__(self, unit_count: int) -> None:
        self._unit_count, self._step_count = unit_count, 0
        self._columns: list[NDArray[Any]] = []
        self._moves: list[NDArray[np.int32]] = []

    def append(self, segment: SearchPath) -> None:
        if not self._columns:
            # Allocate for single steps from the end of this segment to the full sample.
            capacity = len(segment.sizes) + self._unit_count - segment.sizes[-1]
            self._columns = [
                np.empty((capacity, *values.shape[1:]), values.dtype)
                for values in segment.step_columns
            ]
        start, self._step_count = self._step_count, self._step_count + len(segment.sizes)
        for column, values in zip(self._columns, segment.step_columns, strict=True):
            column[start : self._step_count] = values
        self._moves.append(segment.moves.astype(np.int32))

    def build(self) -> SearchPath:
        columns = (column[: self._step_count] for column in self._columns)
        return SearchPath(np.concatenate(self._moves, dtype=np.int64), *columns)
