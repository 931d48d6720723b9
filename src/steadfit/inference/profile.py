"""The root search shared by all profile-likelihood confidence limits."""

import math
from collections.abc import Callable

_ROOT_TOLERANCE = 1e-9  # In Wald half-widths.
_MAX_ROOT_RESIDUAL = 1e-4  # Above this, the root finder stopped at a discontinuity.
_MAX_BRACKET_DOUBLINGS = 40


def compute_relative_excess(deviance_increase: float, critical_root: float) -> float:
    """Return a value that is negative inside the interval, and almost linear in the parameter.

    An undefined deviance counts as outside.
    """
    if not deviance_increase < math.inf:
        return 1.0
    return math.sqrt(max(deviance_increase, 0.0)) / critical_root - 1


def find_profile_root(compute_excess: Callable[[float], float], first_step: float) -> float:
    """Return the position at which `compute_excess` turns positive in the direction `first_step`.

    The result is infinite if it stays negative, and NaN if it has no continuous crossing.
    """
    from scipy.optimize import brentq

    starts_inside = compute_excess(0.0) < 0
    previous, current = 0.0, float(first_step if starts_inside else -first_step)
    for _ in range(_MAX_BRACKET_DOUBLINGS):
        if (compute_excess(current) < 0) != starts_inside:
            root = float(brentq(compute_excess, previous, current, xtol=_ROOT_TOLERANCE))
            return root if abs(compute_excess(root)) < _MAX_ROOT_RESIDUAL else math.nan
        previous, current = current, 2 * current
    return math.copysign(math.inf, first_step) if starts_inside else math.nan
