"""Construction of a `BlockProblem` from arrays with one entry for each row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.linalg.qr import compute_r_factor
from steadfit.solvers.mixed.problem import RandomTermArrays
from steadfit.solvers.repeated.components import (
    BlockComponent,
    NestedComponent,
    SharedComponent,
    SpatialComponent,
    VisitComponent,
)
from steadfit.solvers.repeated.problem import BlockProblem, find_distinct_rows
from steadfit.solvers.repeated.structures import (
    CholeskyFactor,
    Independent,
    ResidualStructure,
    SpatialExponential,
)

# The limit on the numbers in the padded blocks and their derivatives: 2 GB for each copy.
MAX_ENTRY_COUNT = 250_000_000
# The unit of a visit's variance is at least this fraction of the pooled variance.
_MIN_RELATIVE_VARIANCE = 1e-16
# Cells whose weighted variances are within this ratio need no further reweighting.
_MAX_VARIANCE_RATIO = 25.0
_MAX_REWEIGHTING_COUNT = 8


class VisitArrays(NamedTuple):
    structure: type[ResidualStructure]
    is_heterogeneous: bool
    visits: IntArray  # By row, in time order.
    positions: IntArray  # By visit. Their differences are the lags.
    groups: IntArray  # By row. Each group has its own covariance.


class SpatialArrays(NamedTuple):
    coordinates: FloatArray  # (rows, dimensions)
    groups: IntArray


def is_nested(levels: IntArray, blocks: IntArray) -> bool:
    """Whether the rows of each level lie within one block."""
    parents = np.zeros(levels.max() + 1, dtype=np.int64)
    parents[levels] = blocks
    return bool((parents[levels] == blocks).all())


def _rank_within_blocks(blocks: IntArray, keys: Sequence[Any]) -> IntArray:
    order, counts = np.lexsort([*keys, blocks]), np.bincount(blocks)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    return ranks


def build_independent_arrays(blocks: IntArray, terms: Sequence[RandomTermArrays]) -> VisitArrays:
    """Describe independent residuals with one variance."""
    keys = [key for term in terms for key in (*term.z.T, term.levels)]
    slots = _rank_within_blocks(blocks, keys)
    return VisitArrays(Independent, False, slots, np.arange(slots.max() + 1), np.zeros_like(slots))


def count_entries(blocks: IntArray, terms: Sequence[RandomTermArrays], fixed_count: int) -> int:
    """Estimate the size of the largest arrays of a problem with these blocks."""
    counts, columns, nested_count, shared_count = np.bincount(blocks), fixed_count + 1, 0, 1
    for levels, size, z in terms:
        parameter_count = z.shape[1] * (z.shape[1] + 1) // 2
        if is_nested(levels, blocks):
            nested_count += parameter_count
        else:
            columns, shared_count = columns + size * z.shape[1], shared_count + parameter_count
    slots = int(counts.max())
    block_entries = len(counts) * slots * (slots * (1 + nested_count) + columns)
    return block_entries + 4 * (shared_count + nested_count) * columns**2


class _Layout:
    """The block and slot of each row."""

    def __init__(self, blocks: IntArray, residual: VisitArrays | SpatialArrays) -> None:
        self.blocks, self.has_visit_slots = blocks, False
        if isinstance(residual, SpatialArrays):
            self.slots = _rank_within_blocks(blocks, list(residual.coordinates.T[::-1]))
        elif len(residual.positions) > 2 * np.bincount(blocks).max():
            self.slots = _rank_within_blocks(blocks, [residual.visits])
        else:
            self.slots, self.has_visit_slots = residual.visits, True
        self.shape = int(blocks.max()) + 1, int(self.slots.max()) + 1

    def pad_rows(self, values: Any) -> Any:
        padded = np.zeros((*self.shape, *values.shape[1:]), values.dtype)
        padded[self.blocks, self.slots] = values
        return padded

    def find_first_slots(self, levels: IntArray) -> IntArray:
        """Return the first slot of each row's level: a label that is local to the block."""
        first_slots = np.full(levels.max() + 1, self.shape[1])
        np.minimum.at(first_slots, levels, self.slots)
        return first_slots[levels]


def _condition_design(
    x: FloatArray, y: FloatArray, weights: FloatArray, cells: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return a root that makes `x` orthonormal, and the least-squares coefficients in that basis.

    If the variances of the `cells` differ greatly, the weights include their inverses, because
    X'V⁻¹X would otherwise be ill-conditioned.
    """
    precisions, counts = np.ones(len(y)), np.maximum(np.bincount(cells), 1)
    for _ in range(_MAX_REWEIGHTING_COUNT):
        total_weights = weights * precisions
        root = compute_r_factor(x, total_weights).invert() if x.shape[1] else np.zeros((0, 0))
        if len(root) < x.shape[1] and cells.any():  # The weights made a column look aliased.
            return _condition_design(x, y, weights, 0 * cells)
        center = (total_weights * y) @ x @ root
        variances = (np.bincount(cells, weights * (y - x @ (root @ center)) ** 2) / counts)[cells]
        variances = np.maximum(variances / (variances.max() or 1.0), _MIN_RELATIVE_VARIANCE)
        ratios = variances * precisions
        if ratios.max() <= _MAX_VARIANCE_RATIO * ratios.min():
            break
        precisions = 1 / variances
    return root, center


def build_block_problem(
    x: FloatArray,
    y: FloatArray,
    weights: FloatArray,
    blocks: IntArray,
    residual: VisitArrays | SpatialArrays,
    terms: Sequence[RandomTermArrays],
    *,
    reml: bool,
    conditioning_weights: FloatArray | None = None,
) -> BlockProblem:
    """Arrange the arrays for fitting. `x` and each term's `z` must have full rank.

    `blocks` and the groups must be numbered without gaps. `conditioning_weights` affect only
    rounding and the start values, so that a caller can keep outliers from setting the units.
    """
    layout, root_weights = _Layout(blocks, residual), np.sqrt(weights)
    basis_weights = weights if conditioning_weights is None else weights * conditioning_weights
    cells = residual.groups
    if isinstance(residual, VisitArrays) and residual.is_heterogeneous:
        cells = cells * len(residual.positions) + residual.visits
    fixed_root, center = _condition_design(x, y, basis_weights, cells)
    x = x @ fixed_root
    y = y - x @ center
    start_residuals = y * np.sqrt(basis_weights)
    scale = float(np.sqrt(np.mean(start_residuals**2))) or 1.0
    roots = [scale * compute_r_factor(t.z, basis_weights / len(y)).invert() for t in terms]
    scaled_z = [t.z @ root * root_weights[:, None] for t, root in zip(terms, roots, strict=True)]
    nested = [k for k, term in enumerate(terms) if is_nested(term.levels, blocks)]
    shared = [k for k in range(len(terms)) if k not in nested]

    locations = residual.coordinates if isinstance(residual, SpatialArrays) else residual.visits
    keys = [layout.pad_rows(residual.groups + 1), layout.pad_rows(locations)]
    for k in nested:
        keys += map(layout.pad_rows, (scaled_z[k], layout.find_first_slots(terms[k].levels)))
    first, templates = find_distinct_rows(np.hstack([key.reshape(len(key), -1) for key in keys]))
    template_groups, template_locations, *term_keys = (key[first] for key in keys)

    components: list[BlockComponent] = []
    for group in range(residual.groups.max() + 1):
        members = (template_groups.max(axis=1) == group + 1).astype(float)
        arguments = layout, residual.groups == group, start_residuals, members, template_locations
        components.append(
            _build_spatial_component(residual, scale, *arguments)
            if isinstance(residual, SpatialArrays)
            else _build_visit_component(residual, scale, *arguments)
        )
    group_count = len(components)
    for z, labels in zip(term_keys[::2], term_keys[1::2], strict=True):
        is_same_level = (labels[:, :, None] == labels[:, None, :]).astype(float)
        structure = CholeskyFactor(z.shape[2])
        components.append(NestedComponent(structure, np.ones(len(z)), z, is_same_level))

    offsets = np.cumsum([0, *(terms[k].size * terms[k].z.shape[1] for k in shared)])
    data, shared_components = np.zeros((*layout.shape, offsets[-1] + x.shape[1] + 1)), []
    for k, start, stop in zip(shared, offsets, offsets[1:], strict=False):
        columns = np.arange(start, stop).reshape(terms[k].size, -1)
        data[blocks[:, None], layout.slots[:, None], columns[terms[k].levels]] = scaled_z[k]
        shared_components.append(SharedComponent(CholeskyFactor(columns.shape[1]), columns))
    x *= root_weights[:, None]
    data[blocks, layout.slots, offsets[-1] : -1] = x
    data[blocks, layout.slots, -1] = y * root_weights
    return BlockProblem(
        data,
        blocks,
        layout.slots,
        root_weights,
        templates,
        tuple(components),
        tuple(shared_components),
        group_count,
        tuple(group_count + [*nested, *shared].index(k) for k in range(len(terms))),
        tuple(roots),
        fixed_root,
        center,
        reml,
    )


def _build_visit_component(
    arrays: VisitArrays,
    pooled_scale: float,
    layout: _Layout,
    is_member: Any,
    residuals: FloatArray,
    members: FloatArray,
    template_visits: IntArray,
) -> VisitComponent:
    """Build the component of the rows `is_member`, over the visits that they have."""
    visits, indices = np.unique(arrays.visits[is_member], return_inverse=True)
    squares = residuals[is_member] ** 2
    variances = np.full(len(visits), squares.mean())
    if arrays.is_heterogeneous:
        variances = np.bincount(indices, squares) / np.bincount(indices)
    scales = np.sqrt(np.maximum(variances, _MIN_RELATIVE_VARIANCE * pooled_scale**2))
    table = np.zeros((layout.shape[0], len(visits)))
    table[layout.blocks[is_member], indices] = residuals[is_member] / scales[indices]
    # Each pair is normalized over the subjects that have both visits.
    paired_squares = (table**2).T @ (table != 0)
    correlation = table.T @ table / np.maximum(np.sqrt(paired_squares * paired_squares.T), 1e-12)
    np.fill_diagonal(correlation, 1.0)
    slot_visits = np.arange(layout.shape[1])[None] if layout.has_visit_slots else template_visits
    slot_rows = np.minimum(np.searchsorted(visits, slot_visits), len(visits) - 1)
    structure = arrays.structure(arrays.positions[visits], arrays.is_heterogeneous)
    return VisitComponent(structure, members, visits, slot_rows, scales, correlation)


def _build_spatial_component(
    arrays: SpatialArrays,
    pooled_scale: float,
    layout: _Layout,
    is_member: Any,
    residuals: FloatArray,
    members: FloatArray,
    template_coordinates: FloatArray,
) -> SpatialComponent:
    """Build the component of the rows `is_member`. Adjacent slots give the start of the range."""
    differences = template_coordinates[:, :, None] - template_coordinates[:, None, :]
    structure = SpatialExponential(np.linalg.norm(differences, axis=-1))
    variance = max(np.mean(residuals[is_member] ** 2), _MIN_RELATIVE_VARIANCE * pooled_scale**2)
    has_previous, start_range = layout.pad_rows(is_member)[:, 1:], 1.0
    if has_previous.any():
        padded = layout.pad_rows(residuals)
        correlation = np.mean((padded[:, 1:] * padded[:, :-1])[has_previous]) / variance
        gaps = np.linalg.norm(np.diff(layout.pad_rows(arrays.coordinates), axis=1), axis=-1)
        start_range = np.median(gaps[has_previous]) / -np.log(np.clip(correlation, 0.2, 0.95))
    return SpatialComponent(structure, members, float(variance), float(start_range))
