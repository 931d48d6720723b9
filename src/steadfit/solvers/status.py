"""Solver termination statuses."""

from enum import IntEnum


class Status(IntEnum):
    """An integer, so that compiled kernels can return it and a search can store it."""

    CONVERGED = 0
    BOUNDARY = 1  # A valid optimum with a variance at zero or a parameter on its bound.
    UNBOUNDED = 2  # Separation, or a monotone likelihood: some estimate is infinite.
    SINGULAR = 3  # The rows do not determine every parameter.
    ITERATION_LIMIT = 4
    FAILED = 5  # No valid step was found.

    @property
    def has_estimates(self) -> bool:
        return self <= Status.BOUNDARY
