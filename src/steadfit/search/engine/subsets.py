"""Selection of subsets from a ranking of units."""

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray

# A row raises the rank if this fraction of its norm is orthogonal to the rows already selected.
# The second tolerance is for designs that are themselves nearly singular.
_RANK_TOLERANCES = (1e-7, 1e-11)
_MIN_BLOCK_SIZE = 64
_MAX_BLOCK_SIZE = 65_536


def select_smallest(distances: FloatArray, count: int) -> IntArray:
    """Return the sorted indices of the `count` smallest distances. Lower indices win ties.

    >>> select_smallest(np.array([2.0, 0.0, 2.0, 1.0]), 3)
    array([0, 1, 3])
    """
    if count == 0:
        return np.empty(0, dtype=np.int64)
    partitioned = distances.copy()
    partitioned.partition(count - 1)
    selected: IntArray = (distances <= partitioned[count - 1]).nonzero()[0]
    if len(selected) > count:
        ties = (distances[selected] == partitioned[count - 1]).nonzero()[0]
        selected = np.delete(selected, ties[count - len(selected) :])
    return selected


def select_spanning_rows(x: FloatArray, distances: FloatArray) -> IntArray:
    """Return the rows of least distance that span the row space of the standardized `x`.

    >>> x = np.array([[1.0, 0], [1, 0], [1, 1], [1, 1]])
    >>> select_spanning_rows(x, np.array([0.0, 1, 3, 2]))
    array([0, 3])
    """
    order = np.argsort(distances, kind="stable")
    for tolerance in _RANK_TOLERANCES:
        selected = _find_independent_rows(x, order, tolerance)
        if len(selected) == x.shape[1]:
            break
    return np.array(selected, dtype=np.int64)


def select_well_conditioned_rows(orthonormal: FloatArray, distances: FloatArray) -> IntArray:
    """Return the rows of least distance that each raise the rank by a wide margin.

    Rows that each barely raise it, as those just past a spline's knots do, can together be singular
    to working precision. With p `orthonormal` columns, some row has 1 / sqrt(p) of its norm in any
    direction, so a lower tolerance always reaches full rank.
    """
    tolerance = 0.5 / max(orthonormal.shape[1], 1) ** 0.5
    order = np.argsort(distances, kind="stable")
    return np.array(_find_independent_rows(orthonormal, order, tolerance), dtype=np.int64)


def _find_independent_rows(x: FloatArray, order: IntArray, tolerance: float) -> list[int]:
    """Run Gram-Schmidt in `order`, in blocks that grow while no row raises the rank."""
    selected: list[int] = []
    width = x.shape[1]
    basis = np.empty((width, width))
    offset, block_size = 0, _MIN_BLOCK_SIZE
    while len(selected) < width and offset < len(order):
        indices, previous = order[offset : offset + block_size], basis[: len(selected)]
        rows = x[indices]
        limits = tolerance**2 * np.einsum("ij,ij->i", rows, rows)
        remainders = rows - (rows @ previous.T) @ previous
        offset, block_size = offset + block_size, min(4 * block_size, _MAX_BLOCK_SIZE)
        while len(selected) < width:
            is_independent = np.einsum("ij,ij->i", remainders, remainders) > limits
            if not is_independent.any():
                break
            indices, limits = indices[is_independent], limits[is_independent]
            remainders, previous = remainders[is_independent], basis[: len(selected)]
            direction = remainders[0] - (previous @ remainders[0]) @ previous
            basis[len(selected)] = direction = direction / np.linalg.norm(direction)
            selected.append(int(indices[0]))
            indices, limits, remainders = indices[1:], limits[1:], remainders[1:]
            remainders -= np.outer(remainders @ direction, direction)
            block_size = _MIN_BLOCK_SIZE
    return selected


def create_mask(indices: IntArray, size: int) -> BoolArray:
    """Return a Boolean array of length `size` that is true at `indices`."""
    mask = np.zeros(size, dtype=bool)
    mask[indices] = True
    return mask


def exclude_units(distances: FloatArray, eligible: BoolArray) -> FloatArray:
    """Return `distances` with infinity for the units that are not `eligible`."""
    return np.where(eligible, distances, np.inf)
