"""Isotonic regression by least absolute deviations, which is robust to outliers."""

import heapq

import numpy as np

from steadfit.arrays import FloatArray


def fit_isotonic_median(x: FloatArray, y: FloatArray, direction: str) -> FloatArray:
    """Return the fitted value of each row. Of the optimal fits, choose the closest to the median.

    >>> fit_isotonic_median(np.arange(6.0), np.array([1.0, 1, 90, 2, 2, 3]), "up")
    array([1., 1., 2., 2., 2., 3.])
    """
    if direction == "down":
        return -fit_isotonic_median(x, -y, "up")
    # Sorting tied x by descending y forces them to share one fitted value.
    order = np.lexsort((-y, x))
    minimal_fit, maximal_fit = (
        _compute_minimal_fit(y[order]),
        -_compute_minimal_fit(-y[order[::-1]])[::-1],
    )
    fitted = np.empty(len(y))
    fitted[order] = np.clip(np.median(y), minimal_fit, maximal_fit)
    return fitted


def _compute_minimal_fit(y: FloatArray) -> FloatArray:
    """Return the pointwise smallest optimal fit.

    The heap holds the negated breakpoints of the minimum cost as a function of the last value.
    """
    breakpoints: list[float] = []
    prefix_minimisers = []
    for value in (-y).tolist():
        heapq.heappush(breakpoints, value)
        if breakpoints[0] < value:
            heapq.heapreplace(breakpoints, value)
        prefix_minimisers.append(-breakpoints[0])
    return np.minimum.accumulate(prefix_minimisers[::-1])[::-1]
