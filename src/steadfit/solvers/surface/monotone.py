"""Penalised least squares for a surface that is monotone along both axes of a grid.

Minimise b'Qb - 2c'b subject to an order constraint on each grid edge. This is a primal active-set
method whose faces are partitions of the knots into blocks of equal value. Each face is solved
exactly. Blocks that violate a constraint are merged, and a block is split when increasing one of
its upper sets decreases the objective. The objective decreases strictly in each iteration, so the
method terminates at the optimum.

The response must be standardised, because the tie tolerance is absolute.
"""

from dataclasses import dataclass

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.solvers.linalg.skyline import SkylineFactor, factor_skyline
from steadfit.solvers.status import Status
from steadfit.solvers.surface.equations import NormalEquations
from steadfit.solvers.surface.order import merge_blocks, split_blocks

_TIE_TOLERANCE = 1e-9
# Gradient tolerances are relative to the magnitude of the summed terms.
_GRADIENT_ROUNDING_ERROR = 2e-16
_OPTIMALITY_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class FaceSolution:
    """The least-squares solution when the knots in each block share one value."""

    parameters: FloatArray
    factor: SkylineFactor

    @property
    def blocks(self) -> IntArray:
        return self.factor.blocks


@dataclass(frozen=True, eq=False)
class MonotoneSolution:
    status: Status
    face: FaceSolution | None = None  # None unless it passed the optimality check.


def solve_monotone(
    equations: NormalEquations, pen: float, initial: IntArray | None = None
) -> MonotoneSolution:
    """Compute the monotone fit. `initial` is a warm start: the blocks of a similar problem."""
    solver = _ActiveSetSolver(equations, pen)
    try:
        face = solver.pool_violators(
            np.arange(equations.grid.parameter_count) if initial is None else initial
        )
        for _ in range(10 * equations.grid.parameter_count):
            improved_face = solver.find_better_face(face)
            if improved_face is None:
                break
            face = improved_face
        else:
            return MonotoneSolution(Status.ITERATION_LIMIT)
        if not is_optimal(equations, pen, face.parameters):
            return MonotoneSolution(Status.FAILED)
        return MonotoneSolution(
            Status.CONVERGED, solver.pool_violators(face, tie_tolerance=_TIE_TOLERANCE)
        )
    except _SingularError:
        return MonotoneSolution(Status.SINGULAR)


def is_optimal(equations: NormalEquations, pen: float, parameters: FloatArray) -> bool:
    """Check the optimality conditions at `parameters`, up to rounding error.

    A monotone surface is a constant plus a nonnegative combination of indicators of upper sets. A
    monotone b is therefore optimal if the gradient is orthogonal to the constant, the covariates
    and b, and has a nonnegative sum over every upper set.
    """
    grid, solver = equations.grid, _ActiveSetSolver(equations, pen)
    gradient, tolerance = (
        solver.compute_gradient(parameters),
        _OPTIMALITY_TOLERANCE * solver.compute_gradient_scale(parameters),
    )
    knots = slice(grid.knot_count)
    single_block = np.zeros(grid.parameter_count, dtype=np.int64)
    return bool(
        np.all(solver.compute_slacks(parameters) >= 0)
        and abs(gradient[knots].sum()) <= tolerance[knots].sum()
        and np.all(
            np.abs(gradient) <= tolerance, where=np.arange(grid.parameter_count) >= grid.knot_count
        )
        and abs(gradient @ parameters) <= tolerance @ np.abs(parameters)
        and not split_blocks(grid.oriented_indices, single_block, gradient + tolerance).any()
    )


class _SingularError(Exception):
    """Caught by `solve_monotone`, which returns `Status.SINGULAR`."""


class _ActiveSetSolver:
    def __init__(self, equations: NormalEquations, pen: float) -> None:
        self.equations, self.pen, self.grid = equations, pen, equations.grid
        self.rows, self.columns = self.grid.sparsity_pattern
        self.lower, self.upper = self.grid.edges
        self.entries = equations.build_entries(pen)

    def compute_slacks(self, parameters: FloatArray) -> FloatArray:
        return parameters[self.upper] - parameters[self.lower]

    def compute_gradient(self, parameters: FloatArray) -> FloatArray:
        return self.equations.compute_gradient(self.pen, parameters)

    def compute_gradient_scale(self, parameters: FloatArray) -> FloatArray:
        terms: FloatArray = np.bincount(self.rows, np.abs(self.entries)) * np.abs(parameters).max()
        return terms + np.abs(self.equations.moments)

    def merge_across_edges(self, blocks: IntArray, edges: BoolArray) -> IntArray:
        merged: IntArray = merge_blocks(blocks, self.lower[edges], self.upper[edges])
        return merged

    def find_crossing_edges(self, blocks: IntArray) -> BoolArray:
        is_crossing: BoolArray = blocks[self.lower] != blocks[self.upper]
        return is_crossing

    def solve_face(self, blocks: IntArray) -> FaceSolution:
        factorization = factor_skyline(self.rows, self.columns, self.entries, blocks)
        if factorization is None:
            raise _SingularError
        return FaceSolution(self.equations.solve(self.pen, factorization), factorization)

    def pool_violators(
        self, initial: FaceSolution | IntArray, tie_tolerance: float = 0.0
    ) -> FaceSolution:
        """Merge all adjacent blocks that violate a constraint, and repeat until none does."""
        face = initial if isinstance(initial, FaceSolution) else self.solve_face(initial)
        while True:
            violated = (
                self.compute_slacks(face.parameters) <= tie_tolerance
            ) & self.find_crossing_edges(face.blocks)
            if not violated.any():
                return face
            face = self.solve_face(self.merge_across_edges(face.blocks, violated))

    def step_to_feasible_face(self, parameters: FloatArray, target: FaceSolution) -> FaceSolution:
        """Step from the feasible `parameters` to `target`, adding each blocking constraint."""
        while True:
            target_slacks = self.compute_slacks(target.parameters)
            violated = target_slacks < 0
            if not violated.any():
                return self.pool_violators(target)
            current_slacks = np.maximum(self.compute_slacks(parameters)[violated], 0)
            step_lengths = current_slacks / (current_slacks - target_slacks[violated])
            parameters = parameters + step_lengths.min() * (target.parameters - parameters)
            violated[violated] = step_lengths == step_lengths.min()
            target = self.solve_face(self.merge_across_edges(target.blocks, violated))

    def find_better_face(self, face: FaceSolution) -> FaceSolution | None:
        """Return a feasible face with a lower objective, or None if there is none."""
        parameters = face.parameters
        gradient = self.compute_gradient(parameters)
        split_labels = split_blocks(
            self.grid.oriented_indices,
            face.blocks,
            gradient + _GRADIENT_ROUNDING_ERROR * self.compute_gradient_scale(parameters),
        )
        split_labels = merge_blocks(split_labels, self.lower[:0], self.upper[:0])
        if split_labels.max() == face.blocks.max():
            return None

        def is_better(candidate: FaceSolution) -> bool:
            # The sign of the objective's change, without the cancellation of a subtraction.
            step = candidate.parameters - parameters
            return bool((gradient + self.compute_gradient(candidate.parameters)) @ step < 0)

        # Pooling is fast but may increase the objective. The line search is slower and cannot.
        target = self.solve_face(split_labels)
        if is_better(pooled := self.pool_violators(target)):
            return pooled
        return (
            descended
            if is_better(descended := self.step_to_feasible_face(parameters, target))
            else None
        )
