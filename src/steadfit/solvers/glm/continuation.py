"""Degenerate maxima, found from that of a problem with nearly the same rows.

`solve_glm` iterates towards a regular maximum before it tests for separation or a boundary. In a
search the previous step usually has the same degeneracy, which is cheaper to verify than to find.
"""

from dataclasses import replace

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.glm.separation import (
    Separation,
    find_separation,
    project_rows,
    split_coefficient_space,
)
from steadfit.solvers.glm.solve import GLMSolution, solve_on_boundary, solve_separated
from steadfit.solvers.linalg.storage import densify
from steadfit.solvers.status import Status


@np.errstate(all="ignore")
def continue_separated_fit(
    problem: GLMProblem, direction: FloatArray, start: FloatArray, tolerance: float
) -> GLMSolution | None:
    """Return the limiting fit under separation, or None if this finds no such fit.

    `direction` and `start` are the separating direction and the finite coefficients of a similar
    problem. If the rows that `direction` does not separate have a finite maximum, no direction
    separates them, so only the others are examined. `problem` must have full rank. The result's
    separation may lack the cone of its directions.
    """
    signs, products = problem.compute_limit_signs(), project_rows(problem.x, direction)
    rows = signs * products > 0
    is_separating = not products[~rows].any()
    no_cone = np.empty((len(direction), 0)), np.empty((0, 0))
    if not start.any():  # The separation was complete, so the few other rows prove nothing.
        separation = find_separation(problem.x, signs, direction)
        return _solve_limit(problem, separation, tolerance, None)
    guess = solve_separated(problem, Separation(rows, direction, *no_cone), tolerance, start)
    if guess.separation is None:
        return None
    candidates = guess.separation.rows
    is_maximal = np.array_equal(candidates, rows)
    if is_maximal and is_separating and rows.any():
        return guess
    separation = find_separation(problem.x, signs * candidates, direction)
    if separation is not None and is_maximal and np.array_equal(separation.rows, rows):
        return replace(guess, separation=separation)
    return _solve_limit(problem, separation, tolerance, start)


def _solve_limit(
    problem: GLMProblem, separation: Separation | None, tolerance: float, start: FloatArray | None
) -> GLMSolution | None:
    if separation is None:
        return None
    solution = solve_separated(problem, separation, tolerance, start)
    return solution if solution.status.has_estimates else None


def extract_direction(solution: GLMSolution) -> FloatArray:
    """Return the separating direction, without its rounding error in the non-separated rows."""
    assert solution.separation is not None
    assert solution.undetermined is not None
    null_basis, direction = densify(solution.undetermined), solution.separation.direction
    if solution.separation.rows.all():
        return direction
    return np.asarray(null_basis @ np.linalg.lstsq(null_basis, direction)[0])


@np.errstate(all="ignore")
def continue_boundary_fit(problem: GLMProblem, start: FloatArray) -> GLMSolution | None:
    """Return the maximum near the boundary maximum `start`, or None if it may be infinite."""
    signs = problem.compute_limit_signs()
    # A separating direction lies in the null space of the rows without a sign.
    unsigned_rows = problem.select_rows(np.flatnonzero(signs == 0))
    if split_coefficient_space(unsigned_rows.x)[1].shape[1]:
        return None
    solution = solve_on_boundary(problem, 0, start)
    return solution if solution.status == Status.BOUNDARY else None
