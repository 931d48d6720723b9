"""The sparsity pattern of the mixed-model equations and their factor."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from steadfit.arrays import IntArray
from steadfit.solvers.jit import kernel


class SparsityPattern(NamedTuple):
    """A lower triangle by columns: each level's random effects, the fixed effects, the response.

    A column starts at the first row of its own level, so that the columns of a level have the
    same rows, and it ends with a row for every fixed effect and for the response.
    """

    starts: IntArray  # Column offsets into `rows`, followed by the total length.
    rows: IntArray
    diagonal: IntArray  # The index of each column's diagonal entry.
    first: IntArray  # By column: the first column of its level.
    term: IntArray  # The term index of each random-effect column.
    widths: IntArray  # By term: the number of random effects per level.


def build_sparsity_pattern(
    levels: IntArray, counts: IntArray, widths: IntArray, fixed_count: int, max_entries: int
) -> tuple[SparsityPattern, IntArray] | None:
    """Lay out the equations for `levels`, which has a column of level indices for each term.

    Also returns, by row and term, the first column of the row's level. Terms are eliminated in
    the order given. Returns None if the factor would have more than `max_entries` entries.
    """
    sizes = counts * widths
    offsets = np.cumsum(sizes) - sizes
    columns = np.multiply(levels, widths, order="C")
    columns += offsets
    term = np.repeat(np.arange(len(widths)), sizes)
    random_count = len(term)
    first = np.arange(random_count + fixed_count + 1)
    for offset, size, width in zip(offsets, sizes, widths, strict=True):
        first[offset : offset + size].reshape(-1, width)[:, 1:] -= np.arange(1, width)

    pairs = [
        columns[:, b] * random_count + columns[:, a] for a, b in combinations(range(len(sizes)), 2)
    ]
    later_columns, neighbors = np.divmod(np.unique(np.array(pairs, dtype=np.int64)), random_count)
    neighbor_starts = np.cumsum(np.bincount(later_columns + 1, minlength=random_count + 1))
    graph = first, neighbor_starts, neighbors, max_entries
    starts = np.zeros(len(first) + 1, dtype=np.int64)
    np.cumsum(_factor_symbolically(*graph, starts, starts[:0]), out=starts[1:])
    if starts[-1] > max_entries:
        return None
    rows = np.empty(starts[-1], dtype=np.int64)
    _factor_symbolically(*graph, starts, rows)
    diagonal = starts[:-1] + np.arange(len(first)) - first
    return SparsityPattern(starts, rows, diagonal, first, term, widths), columns


@kernel
def _factor_symbolically(
    first: IntArray,
    neighbor_starts: IntArray,
    neighbors: IntArray,
    max_entries: int,
    starts: IntArray,
    rows: IntArray,
) -> IntArray:
    """Count each column's entries, up to `max_entries` in all. Store them unless `rows` is empty.

    Row i has the paths from its neighbours up the elimination tree. The neighbours of the level
    that starts at column c are `neighbors[neighbor_starts[c] : neighbor_starts[c + 1]]`.
    """
    size, random_count, is_storing = len(first), len(neighbor_starts) - 1, len(rows) > 0
    entry_counts = np.empty(size, np.int64)
    parent, last_visit = np.empty(size, np.int64), np.empty(size, np.int64)
    for i in range(size):
        parent[i], last_visit[i], entry_counts[i] = -1, i, i - first[i] + 1
        for a in range(entry_counts[i] * is_storing):
            rows[starts[i] + a] = first[i] + a
    total = 0
    for i in range(random_count):
        end = neighbor_starts[first[i] + 1]
        for neighbor_index in range(neighbor_starts[first[i]], end + 1):
            j = neighbors[neighbor_index] if neighbor_index < end else first[i]
            while last_visit[j] != i:
                if is_storing:
                    rows[starts[j] + entry_counts[j]] = i
                if parent[j] < 0:
                    parent[j] = i
                last_visit[j] = i
                entry_counts[j] += 1
                total += 1
                j = parent[j]
        if total > max_entries:
            return entry_counts
    for j in range(size):  # The rows of the fixed effects and the response are full.
        first_row = random_count if j < random_count else j + 1
        for a in range((size - first_row) * is_storing):
            rows[starts[j] + entry_counts[j] + a] = first_row + a
        entry_counts[j] += size - first_row
    return entry_counts
