"""The additive parts of the covariance of the response."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.repeated.structures import (
    CholeskyFactor,
    ResidualStructure,
    SpatialExponential,
    Structure,
)


@dataclass(frozen=True, eq=False)
class BlockComponent(ABC):
    """A linear map from a structure's matrix to a covariance for each template of blocks.

    A *common* component has one covariance, which applies to the templates in `members`.
    """

    structure: Structure
    members: FloatArray  # For each template, 1 if it has this component, and otherwise 0.

    @abstractmethod
    def expand_matrix(self, matrix: FloatArray) -> FloatArray:
        """Map `matrix`, or a stack, to shape (..., templates or 1, slots, slots)."""

    @abstractmethod
    def reduce_gradient(self, gradient: FloatArray) -> FloatArray:
        """Apply the transpose of `expand_matrix` to a gradient for each template."""

    @abstractmethod
    def compute_start(self, share: float, shrinkage: float) -> FloatArray:
        """Return start values with `share` of the variance and correlations times `shrinkage`."""

    def select_templates(self, expanded: FloatArray, templates: IntArray) -> FloatArray:
        """Index a result of `expand_matrix` by `templates`."""
        selected = expanded if expanded.shape[-3] == 1 else expanded[..., templates, :, :]
        return selected * self.members[templates, None, None]


@dataclass(frozen=True, eq=False)
class VisitComponent(BlockComponent):
    """The residual covariance of one group, by visit."""

    structure: ResidualStructure
    visits: IntArray  # The caller's index of each row of the structure's matrix.
    slot_rows: IntArray  # (templates or 1, slots): the row of that matrix in each slot.
    scales: FloatArray  # By visit. The structure's matrix is in these units.
    start_correlation: FloatArray

    def compute_covariance(self, parameters: FloatArray) -> FloatArray:
        return np.asarray(self._apply_scales(self.structure.build_matrix(parameters)))

    def _apply_scales(self, matrix: FloatArray) -> FloatArray:
        return matrix * (self.scales[:, None] * self.scales)

    def expand_matrix(self, matrix: FloatArray) -> FloatArray:
        rows = self.slot_rows
        return self._apply_scales(matrix)[..., rows[:, :, None], rows[:, None, :]]

    def reduce_gradient(self, gradient: FloatArray) -> FloatArray:
        count, rows = len(self.visits), self.slot_rows
        entries = np.broadcast_to(rows[:, :, None] * count + rows[:, None, :], gradient.shape)
        weights = gradient * self.members[:, None, None]
        totals = np.bincount(entries.ravel(), weights.ravel(), count * count)
        return self._apply_scales(totals.reshape(count, count).astype(float))

    def compute_start(self, share: float, shrinkage: float) -> FloatArray:
        identity = np.eye(len(self.visits))
        correlation = identity + shrinkage * (self.start_correlation - identity)
        return self.structure.compute_start(correlation, share)


@dataclass(frozen=True, eq=False)
class SpatialComponent(BlockComponent):
    """The residual covariance of one group, by distance."""

    structure: SpatialExponential
    scale: float  # The unit of the variance.
    start_range: float

    def expand_matrix(self, matrix: FloatArray) -> FloatArray:
        return self.scale * matrix

    def reduce_gradient(self, gradient: FloatArray) -> FloatArray:
        return self.scale * gradient * self.members[:, None, None]

    def compute_start(self, share: float, shrinkage: float) -> FloatArray:
        return np.log([share, self.start_range * shrinkage])


@dataclass(frozen=True, eq=False)
class NestedComponent(BlockComponent):
    """A random term of which each level lies within one block."""

    structure: CholeskyFactor
    z: FloatArray  # (templates, slots, effects)
    is_same_level: FloatArray  # (templates, slots, slots)

    def expand_matrix(self, matrix: FloatArray) -> FloatArray:
        return np.asarray(self.z @ matrix[..., None, :, :] @ self.z.mT * self.is_same_level)

    def reduce_gradient(self, gradient: FloatArray) -> FloatArray:
        return np.asarray((self.z.mT @ (gradient * self.is_same_level) @ self.z).sum(axis=0))

    def compute_start(self, share: float, shrinkage: float) -> FloatArray:
        return compute_factor_start(self.structure, share)


@dataclass(frozen=True, eq=False)
class SharedComponent:
    """A random term whose levels span blocks. Its effects are columns of the design."""

    structure: CholeskyFactor
    columns: IntArray  # (levels, effects)

    @property
    def entries(self) -> tuple[IntArray, IntArray]:
        """The index of each level's diagonal block, in a matrix with a row for each column."""
        return self.columns[:, :, None], self.columns[:, None, :]

    def expand_matrices(self, matrices: FloatArray, column_count: int) -> FloatArray:
        """Return a block-diagonal matrix over all columns for each of `matrices`."""
        expanded = np.zeros((len(matrices), column_count, column_count))
        expanded[(slice(None), *self.entries)] = matrices[:, None]
        return expanded

    def compute_start(self, share: float, shrinkage: float) -> FloatArray:
        return compute_factor_start(self.structure, share)


def compute_factor_start(structure: CholeskyFactor, share: float) -> FloatArray:
    return np.asarray(np.sqrt(share / structure.width) * np.eye(structure.width)[structure.entries])
