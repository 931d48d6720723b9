"""Concentration steps (Rousseeuw and Van Driessen 2006): select rows by a fit, then refit."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Fit = TypeVar("Fit")
Subset = TypeVar("Subset", bound=NDArray[Any])  # Row indices or a Boolean mask.


def compute_half_size(row_count: int, rank: int) -> int:
    """Return the subset size that maximizes the breakdown point, at most `row_count`.

    >>> compute_half_size(20, 3), compute_half_size(2, 3)
    (12, 2)
    """
    return min((row_count + rank + 1) // 2, row_count)


def concentrate_fit(
    fit: Fit,
    select_rows: Callable[[Fit], Subset | None],
    refit: Callable[[Subset, Fit], Fit | None],
    max_iterations: int,
    *,
    initial_subset: Subset | None = None,
    has_converged: Callable[[Subset, Subset], bool] = np.array_equal,
) -> Fit:
    """Alternate `select_rows(fit)` and `refit(subset, fit)`, and return the last fit.

    Iteration stops after `max_iterations` refits, when either callback returns None, or when
    `has_converged(subset, previous_subset)` holds: by default, when the subset repeats.
    `initial_subset` is the subset that `fit` was estimated from, if there is one. `fit` is any
    state that the callbacks share, such as coefficients, distances and a warm start.
    """
    previous_subset = initial_subset
    for _ in range(max_iterations):
        subset = select_rows(fit)
        if subset is None:
            break
        if previous_subset is not None and has_converged(subset, previous_subset):
            break
        next_fit = refit(subset, fit)
        if next_fit is None:
            break
        fit, previous_subset = next_fit, subset
    return fit
