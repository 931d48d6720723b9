"""Columns made orthonormal, with the map back to the original ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.linalg.block_matrix import BlockMatrix
from steadfit.solvers.linalg.qr import compute_r_factor


@dataclass(frozen=True, eq=False)
class OrthonormalColumns:
    """A design times `root`, the inverse of its weighted R factor, as `tall @ coding`."""

    tall: BlockMatrix
    coding: FloatArray
    root: FloatArray

    @cached_property
    def values(self) -> FloatArray:
        return self.tall.dot(self.coding)

    def iterate_chunks(self) -> Iterator[tuple[slice, FloatArray]]:
        """Yield each range of rows with its `values`, which are not stored."""
        for rows in self.tall.split_rows(len(self.root)):
            yield rows, self.tall.select_rows(rows).dot(self.coding)


def orthonormalize_columns(columns: FloatArray, weights: FloatArray) -> OrthonormalColumns:
    """Make the full-rank `columns` orthonormal under `weights`."""
    root = compute_r_factor(columns, weights).invert() if columns.shape[1] else np.zeros((0, 0))
    return OrthonormalColumns(BlockMatrix.from_array(columns), root, root)
