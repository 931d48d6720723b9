"""The interface through which the engine fits and ranks subsets of any model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.search.engine.path import SearchPath
from steadfit.search.engine.subsets import (
    select_smallest,
    select_spanning_rows,
    select_well_conditioned_rows,
)
from steadfit.search.engine.units import Units
from steadfit.solvers.concentration import compute_half_size
from steadfit.solvers.linalg.qr import compute_r_factor
from steadfit.solvers.robust import standardize_columns
from steadfit.solvers.status import Status

WarmStartT = TypeVar("WarmStartT")
ProgressCallback = Callable[[int], None]  # Takes the increase in the subset size.


@dataclass(slots=True)
class Step(Generic[WarmStartT]):
    """The fit of one subset. If it has no estimates, the search records `status` and continues."""

    status: Status
    # For every unit, its lack of fit on the scale of an absolute residual. Infinity and NaN rank
    # last. With None, the search keeps its previous ranking.
    distances: FloatArray | None = None
    coefficients: FloatArray | None = None  # In the order of `SubsetModel.coefficient_names`.
    standard_errors: FloatArray | None = None
    information: FloatArray | None = None  # The inverse covariance, for Cook's distance.
    statistics: Sequence[float] | None = None  # In the order of `SubsetModel.statistic_names`.
    random_sd: FloatArray | None = None  # In the order of `SubsetModel.random_effect_names`.
    # Absolute deletion residuals or normal scores: one for every unit, or only their minimum
    # outside the subset, which is the monitored statistic. None means `distances`. NaN never
    # signals.
    deletion_residuals: float | FloatArray | None = None
    # Passed to the next `fit_subset`, and stored for the statistics that are computed on demand.
    # Every step stores one, so it must be small and never mutated.
    warm_start: WarmStartT | None = None
    # For every unit inside: its modified Cook distance times the previous step's residual SD.
    influence: FloatArray | None = None


class SubsetModel(ABC, Generic[WarmStartT]):
    """A model that can be fitted to subsets of `units`. A subset is a sorted array of units."""

    # The columns of `Search.steps` that `Step.statistics` fills. "scale" is the residual variance.
    statistic_names: tuple[str, ...] = ()
    # The labels in `fit.params` that a step estimates. The others keep the full fit's value.
    coefficient_names: Sequence[str] = ()
    random_effect_names: Sequence[str] = ()
    # One row for each unit. If it is set, initial subsets span its row space, and a SINGULAR step
    # is retried with the best-ranked units that do.
    design_matrix: FloatArray | None = None

    def __init__(self, units: Units) -> None:
        self.units = units

    @property
    def size(self) -> int:
        """The number of units."""
        return self.units.size

    @property
    def rank(self) -> int:
        """The degrees of freedom that a fit takes from the units: the p of the envelopes."""
        return len(self.coefficient_names)

    @property
    def half_size(self) -> int:
        """The subset size with the highest breakdown point, from which the search is monitored."""
        return compute_half_size(self.size, self.rank)

    @cached_property
    def standardized_design(self) -> FloatArray | None:
        """`design_matrix` with its columns on a common scale, for decisions about its rank."""
        return None if self.design_matrix is None else standardize_columns(self.design_matrix)[0]

    @cached_property
    def orthonormal_design(self) -> FloatArray:
        """An orthonormal basis of the columns of `design_matrix`, which must be set."""
        assert self.standardized_design is not None
        factor = compute_r_factor(self.standardized_design)
        return self.standardized_design[:, ~factor.aliased] @ factor.invert()

    @abstractmethod
    def fit_subset(self, subset: IntArray, warm_start: WarmStartT | None) -> Step[WarmStartT]:
        """Fit `subset`. `warm_start` is the most recent `Step.warm_start`, or None at first.

        A failed fit is reported by its status, never by an exception or a warning. NumPy's
        floating-point warnings are disabled.
        """

    def select_subset(self, distances: FloatArray, size: int) -> IntArray:
        """Return the next subset. Override this to keep a class balance or a quota.

        Units that must enter have the distance -inf, and excluded units +inf.
        """
        return select_smallest(distances, size)


def select_full_rank_subset(
    model: SubsetModel[WarmStartT], distances: FloatArray, size: int
) -> IntArray:
    """Select the best-ranked units that span the design, then others by rank up to `size`."""
    if model.standardized_design is not None:
        distances = distances.copy()
        distances[select_spanning_rows(model.standardized_design, distances)] = -np.inf
    return model.select_subset(distances, size)


def select_well_conditioned_subset(
    model: SubsetModel[WarmStartT], distances: FloatArray, size: int
) -> IntArray:
    """As `select_full_rank_subset`, for a design on which that is singular to working precision."""
    distances = distances.copy()
    distances[select_well_conditioned_rows(model.orthonormal_design, distances)] = -np.inf
    return model.select_subset(distances, size)


@dataclass(frozen=True, eq=False)
class IncrementalSteps:
    """Single steps that a model took by updating, with the subset and distances after the last."""

    path: SearchPath
    inside: BoolArray
    distances: FloatArray


class SupportsIncrementalSteps(ABC, Generic[WarmStartT]):
    """A model whose single steps are so cheap that its default stride is 1 at any size."""

    @abstractmethod
    def run_incremental_steps(
        self,
        subset: IntArray,
        step: Step[WarmStartT],
        eligible: BoolArray | None,
        max_size: int,
        report_progress: ProgressCallback,
    ) -> IncrementalSteps | None:
        """Advance from `step` without refitting, up to subset size `max_size`, or return None.

        If `eligible` is given, only those units may enter.
        """
