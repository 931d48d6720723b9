"""The stopping rules of the concentration loop."""

import numpy as np
import pytest

from steadfit.solvers.concentration import concentrate_fit

VALUES = np.array([0.0, 1.0, 2.0, 3.0, 100.0])


def select_nearest_rows(means):
    return np.sort(np.argsort(np.abs(VALUES - means[-1]))[:3])


def append_mean(subset, means):
    return [*means, VALUES[subset].mean()]


@pytest.mark.parametrize(
    ("max_iterations", "options", "expected"),
    [
        (10, {}, [100, 35, 2]),
        (1, {}, [100, 35]),
        (10, {"initial_subset": np.array([2, 3, 4])}, [100]),
        (10, {"has_converged": lambda new, old: len(np.setdiff1d(new, old)) <= 1}, [100, 35]),
    ],
)
def test_iteration_stops_at_convergence_or_the_limit(max_iterations, options, expected):
    means = concentrate_fit([100], select_nearest_rows, append_mean, max_iterations, **options)
    assert means == expected


def test_a_callback_that_returns_none_keeps_the_last_fit():
    assert concentrate_fit([100], lambda means: None, append_mean, 10) == [100]
    assert concentrate_fit([100], select_nearest_rows, lambda subset, means: None, 10) == [100]
