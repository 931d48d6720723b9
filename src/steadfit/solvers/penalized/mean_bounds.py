"""The bounds of the linear predictor under a link that reaches the limit of the mean.

Under "sqrt", a zero count can pull its predictor to zero, where step halving stalls before the
optimum. The method of multipliers (Nocedal and Wright 2006, section 17.4) imposes such bounds by
changing the weights and responses of the working problem, so it suits every basis.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.penalized.basis import ConstrainedSolution, PenalizedBasis
from steadfit.solvers.status import Status

# The distance that is kept from a bound, relative to the mean distance of the initial predictor.
_RELATIVE_MARGIN = 1e-5
_ACTIVE_MARGIN_COUNT = 10.0  # A row within this many margins of its bound is reported.
# The weight of an active bound, relative to the total. A larger one would move the range to which
# a basis clips its penalties.
_RELATIVE_BOUND_WEIGHT = 20.0
# Under "identity" the expected information of a zero count is 1 / mean, but its observed one is 0.
_MAX_RELATIVE_ROW_WEIGHT = 10.0
_MAX_UPDATE_COUNT = 100

WorkingSolver = Callable[[FloatArray, FloatArray], ConstrainedSolution | Status]


class MeanBounds(NamedTuple):
    """`signs * (predictor[rows] - limits) >= 0`, for a predictor without the offset."""

    rows: IntArray
    signs: FloatArray
    limits: FloatArray  # They include `margin`.
    margin: float

    def compute_slacks(self, predictor: FloatArray) -> FloatArray:
        return np.asarray(self.signs * (predictor[self.rows] - self.limits))

    def find_active_rows(self, predictor: FloatArray) -> IntArray:
        return self.rows[self.compute_slacks(predictor) < _ACTIVE_MARGIN_COUNT * self.margin]

    def clip_weights(
        self, predictor: FloatArray, response: FloatArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return working values with the same scores, and bounded weights in `rows`."""
        clipped, limit = weights.copy(), _MAX_RELATIVE_ROW_WEIGHT * np.median(weights)
        clipped[self.rows] = np.minimum(weights[self.rows], limit)
        return predictor + (response - predictor) * weights / clipped, clipped


@np.errstate(all="ignore")
def find_mean_bounds(problem: GLMProblem, eta: FloatArray) -> MeanBounds | None:
    """Return the bounds of the rows whose response is a limit of the mean. `eta` must be valid."""
    rows = np.flatnonzero(problem.find_boundary_responses())
    limits = problem.link.compute_predictor(problem.y[rows])
    if not (is_finite := np.isfinite(limits)).any():
        return None
    rows, limits = rows[is_finite], limits[is_finite]
    margin = _RELATIVE_MARGIN * float(np.abs(eta - limits[0]).mean())
    signs = np.sign(eta[rows] - limits)
    offsets = 0.0 if problem.offset is None else problem.offset[rows]
    return MeanBounds(rows, signs, limits + margin * signs - offsets, margin)


def impose_mean_bounds(
    bounds: MeanBounds,
    basis: PenalizedBasis[Any],
    solve: WorkingSolver,
    response: FloatArray,
    weights: FloatArray,
    solution: ConstrainedSolution,
) -> ConstrainedSolution:
    """Return the solution within `bounds`, given `solution`, which ignores them.

    If the updates do not converge, the caller's step halving keeps the means valid.
    """
    slacks = bounds.compute_slacks(basis.compute_predictor(solution.parameters))
    shifts, is_active = np.zeros(len(slacks)), np.zeros(len(slacks), dtype=bool)
    bound_weight = _RELATIVE_BOUND_WEIGHT * float(weights.sum())
    for _ in range(_MAX_UPDATE_COUNT):
        is_violated = slacks < -bounds.margin / 2
        if not (is_violated | is_active & (slacks > bounds.margin / 2)).any():
            break
        # A shift is a multiplier divided by `bound_weight`. One bound enters or leaves at a time,
        # because those of adjacent rows are nearly parallel and would cycle.
        updated_shifts = np.where(is_active, shifts - slacks, np.inf)
        if updated_shifts.min() < 0:
            is_active[updated_shifts.argmin()] = False
        elif (is_violated & ~is_active).any():
            is_active[np.where(is_active, np.inf, slacks).argmin()] = True
        else:
            shifts = np.where(is_active, updated_shifts, 0.0)
        shifts[~is_active] = 0.0
        rows, targets = bounds.rows[is_active], (bounds.limits + bounds.signs * shifts)[is_active]
        new_response, new_weights = response.copy(), weights.copy()
        new_weights[rows] += bound_weight
        new_response[rows] += bound_weight * (targets - response[rows]) / new_weights[rows]
        if isinstance(result := solve(new_response, new_weights), Status):
            break
        solution = result
        slacks = bounds.compute_slacks(basis.compute_predictor(solution.parameters))
    return solution
