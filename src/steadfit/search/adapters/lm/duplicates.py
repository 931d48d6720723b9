"""Duplicate rows, merged so that the incremental search ranks each distinct row once.

A response with few values, or `freq`, can tie thousands of rows at the boundary of the subset.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.solvers.incremental_least_squares import Counts


def find_first_occurrences(x: FloatArray, y: FloatArray) -> IntArray | None:
    """Return for each row the index of the first equal row, or None if all `y` are distinct.

    >>> find_first_occurrences(np.array([[1.0], [2], [1], [1]]), np.array([5.0, 5, 6, 5]))
    array([0, 1, 2, 0])
    """
    if np.diff(np.sort(y)).all():
        return None
    hashes = y / (np.abs(y).max() or 1.0)
    for index, column in enumerate(x.T):
        hashes += np.sin(index + 1.0) * column
    _, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    occurrences: IntArray = first_indices[inverse]
    collisions = np.flatnonzero((y[occurrences] != y) | (x[occurrences] != x).any(axis=1))
    occurrences[collisions] = collisions
    return occurrences


@dataclass(frozen=True, eq=False)
class DuplicateRuns:
    """Units sorted into runs of equal rows. Each run begins with its members in the subset."""

    members: IntArray
    starts: IntArray  # The offset of each run in `members`.
    counts: Counts
    inside_counts: Counts

    @classmethod
    def from_units(
        cls, units: IntArray, first_occurrences: IntArray | None, inside: BoolArray
    ) -> Self:
        if first_occurrences is None:
            starts = units if len(units) == len(inside) else np.arange(len(units))
            return cls(units, starts, np.ones(len(units), np.int32), inside[units].astype(np.int32))
        members = units[np.argsort(2 * first_occurrences[units] + ~inside[units], kind="stable")]
        starts = np.flatnonzero(np.diff(first_occurrences[members], prepend=-1))
        counts = np.diff(starts, append=len(members)).astype(np.int32)
        inside_counts = np.add.reduceat(inside[members], starts, dtype=np.int32)
        return cls(members, starts, counts, inside_counts)

    def expand_moves(self, run_moves: IntArray) -> IntArray:
        """Convert rows of (step, run, previous inside count, change) to (step, unit, 1 or -1)."""
        steps, runs, previous_counts, changes = run_moves.T
        indices = self.starts[runs] + previous_counts + np.minimum(changes, 0)
        if (counts := np.abs(changes)).max(initial=1) > 1:
            indices = np.repeat(indices - (np.cumsum(counts) - counts), counts)
            indices += np.arange(len(indices))
            steps, changes = np.repeat(steps, counts), np.repeat(np.sign(changes), counts)
        return np.column_stack([steps, self.members[indices], changes])
