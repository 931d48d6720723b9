"""The contract of a family: its moments agree with its own distribution function."""

import numpy as np
import pytest

from steadfit.solvers.glm.families import FAMILIES
from steadfit.solvers.glm.family import CountFamily

COUNT_FAMILIES = [name for name, family in FAMILIES.items() if isinstance(family, CountFamily)]
MEAN = np.array([0.3])
SIZE = np.array([60.0])
COUNTS = np.arange(61.0)


def compute_moments(lower_tail):
    probabilities = np.diff(lower_tail, prepend=0.0)
    mean = probabilities @ COUNTS
    variance, fourth_moment = (probabilities @ (COUNTS - mean) ** power for power in (2, 4))
    return mean, variance, fourth_moment / variance**2 - 3


@pytest.mark.parametrize("name", COUNT_FAMILIES)
def test_moments_match_the_tail_probabilities(name):
    family = FAMILIES[name]
    expected = (
        SIZE * MEAN,
        SIZE * family.compute_variance(MEAN),
        family.compute_excess_kurtosis(MEAN, SIZE),
    )
    moments = compute_moments(family.compute_tails(COUNTS / SIZE, MEAN, SIZE)[0])
    assert moments == pytest.approx(np.ravel(expected), rel=1e-6)
    slope = (family.compute_variance(MEAN + 0.01) - family.compute_variance(MEAN - 0.01)) / 0.02
    assert family.compute_variance_derivative(MEAN) == pytest.approx(slope)


@pytest.mark.parametrize("name", COUNT_FAMILIES)
def test_inflated_tails_multiply_the_variance(name):
    family = FAMILIES[name]
    lower_tail, _ = family.compute_inflated_tails(COUNTS / SIZE, MEAN, SIZE, np.array([2.0]))
    expected = np.ravel([SIZE * MEAN, 2 * SIZE * family.compute_variance(MEAN)])
    # Rounding a beta variable adds 1/12 to a variance of 25.2.
    assert compute_moments(lower_tail)[:2] == pytest.approx(expected, rel=0.005)


def test_an_incomplete_count_family_cannot_be_instantiated():
    class IncompleteFamily(CountFamily):
        name = "incomplete"

    with pytest.raises(TypeError, match="compute_inflated_tails"):
        IncompleteFamily()
