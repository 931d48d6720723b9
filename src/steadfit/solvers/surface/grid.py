"""A knot grid: parameter indices, order constraints and penalty matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steadfit.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class GridPoints:
    """Design rows: cell index, coordinates (`u`, `v`) within the cell, and covariates `z`."""

    cell_indices: IntArray
    u: FloatArray
    v: FloatArray
    z: FloatArray

    def select_rows(self, rows: IntArray) -> "GridPoints":
        return GridPoints(self.cell_indices[rows], self.u[rows], self.v[rows], self.z[rows])

    def compute_corner_weights(self) -> FloatArray:
        """Return the four nonzero entries of each row of the basis."""
        u, v = self.u, self.v
        return np.column_stack([(1 - u) * (1 - v), (1 - u) * v, u * (1 - v), u * v])


@dataclass(frozen=True, eq=False)
class KnotGrid:
    """Knot grid. Parameters are the values at the knots, then `covariate_count` coefficients."""

    knots: tuple[FloatArray, FloatArray]
    signs: tuple[int, int]
    covariate_count: int
    penalises_slopes: bool  # True penalises slope changes; False, second differences.

    @property
    def knot_count(self) -> int:
        return len(self.knots[0]) * len(self.knots[1])

    @property
    def parameter_count(self) -> int:
        return self.knot_count + self.covariate_count

    @cached_property
    def parameter_indices(self) -> IntArray:
        """Parameter index of each knot. The shorter axis varies fastest, to minimise bandwidth."""
        first_count, second_count = map(len, self.knots)
        return np.arange(first_count * second_count).reshape(
            (first_count, second_count), order="C" if second_count <= first_count else "F"
        )

    @cached_property
    def oriented_indices(self) -> IntArray:
        """`parameter_indices`, flipped so that the surface increases along both axes."""
        return np.ascontiguousarray(self.parameter_indices[:: self.signs[0], :: self.signs[1]])

    @cached_property
    def edges(self) -> tuple[IntArray, IntArray]:
        """Indices of the lower and the upper parameter of each order constraint."""
        indices = self.oriented_indices
        return np.append(indices[:-1], indices[:, :-1]), np.append(indices[1:], indices[:, 1:])

    @cached_property
    def corners(self) -> IntArray:
        """Indices of the four corner parameters of each cell."""
        indices = self.parameter_indices
        corners = [indices[:-1, :-1], indices[:-1, 1:], indices[1:, :-1], indices[1:, 1:]]
        return np.column_stack([corner.ravel() for corner in corners])

    @cached_property
    def penalty_stencils(self) -> tuple[IntArray, FloatArray]:
        """Indices of each three consecutive knots, and the contrast whose square is penalised."""
        triples, contrasts = [], []
        for knots, indices in zip(
            self.knots, (self.parameter_indices, self.parameter_indices.T), strict=True
        ):
            spacings = np.diff(knots)
            inverse_spacings = (
                spacings.mean() / spacings if self.penalises_slopes else np.ones(len(spacings))
            )
            contrast = np.column_stack(
                [
                    inverse_spacings[:-1],
                    -inverse_spacings[:-1] - inverse_spacings[1:],
                    inverse_spacings[1:],
                ]
            )
            contrasts.append(np.repeat(contrast, indices.shape[1], axis=0))
            triples.append(
                np.stack([indices[:-2], indices[1:-1], indices[2:]], axis=-1).reshape(-1, 3)
            )
        return np.concatenate(triples), np.concatenate(contrasts)

    @cached_property
    def sparsity_pattern(self) -> tuple[IntArray, IntArray]:
        """Row and column indices of the entries of X'WX, then of S. Duplicates are summed.

        X'WX lists the 4 by 4 block of each cell, the knot by covariate block, its transpose, and
        the covariate by covariate block.
        """
        knots, covariates = (
            np.arange(self.knot_count),
            np.arange(self.knot_count, self.parameter_count),
        )
        triples = self.penalty_stencils[0]
        pairs = [
            (self.corners[:, :, None], self.corners[:, None, :]),
            (knots[:, None], covariates),
            (covariates, knots[:, None]),
            (covariates[:, None], covariates),
            (triples[:, :, None], triples[:, None, :]),
        ]
        index_pairs = [np.reshape(np.broadcast_arrays(*pair), (2, -1)) for pair in pairs]
        rows, columns = np.ascontiguousarray(np.concatenate(index_pairs, axis=1))
        return rows, columns

    def split_gram(self, entries: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the cell, knot by covariate, and covariate blocks of `entries` on X'WX."""
        count = self.covariate_count
        sizes = [16 * len(self.corners), self.knot_count * count, self.knot_count * count]
        cells, cross, _, covariates = np.split(entries, np.cumsum(sizes))
        return (
            cells.reshape(-1, 4, 4),
            cross.reshape(self.knot_count, count),
            covariates.reshape(count, count),
        )

    @cached_property
    def penalty_entries(self) -> FloatArray:
        """Entries of the penalty matrix S, which are the last ones of `sparsity_pattern`."""
        contrasts = self.penalty_stencils[1]
        return (contrasts[:, :, None] * contrasts[:, None, :]).ravel()

    def locate_points(self, first: FloatArray, second: FloatArray, z: FloatArray) -> GridPoints:
        """Find the cell of each row. Coordinates outside the knot range are clipped to it."""
        (i, u), (j, v) = map(_locate_intervals, self.knots, (first, second))
        return GridPoints(i * (len(self.knots[1]) - 1) + j, u, v, np.ascontiguousarray(z))


def _locate_intervals(knots: FloatArray, x: FloatArray) -> tuple[IntArray, FloatArray]:
    interval = np.searchsorted(knots[1:-1], x, side="right")
    clipped = np.clip(x, knots[0], knots[-1])
    return interval, (clipped - knots[interval]) / np.diff(knots)[interval]
