"""Limits on the scale of the response: for a mean, and for a new observation."""

import numpy as np
import pandas as pd
from scipy import special

from steadfit.arrays import FloatArray
from steadfit.errors import format_list, warn
from steadfit.solvers.glm.family import Family
from steadfit.solvers.glm.links import Link, PowerLink

_QUADRATURE_NODE_COUNT = 48
_BISECTION_COUNT = 45
_BOUNDARY_TOLERANCE = 1e-9  # A fit on the boundary may pass it by rounding error.


@np.errstate(all="ignore")
def _invert_link(family: Family, link: Link, eta: FloatArray) -> FloatArray:
    """Return the nearest valid mean, or NaN beyond the pole of a negative power."""
    if isinstance(link, PowerLink) and (family.bounds[0] == 0 or abs(link.exponent) != 1):
        eta = np.where(eta < 0, 0.0 if link.exponent > 0 else np.nan, eta)
    return np.clip(link.compute_mean(eta), *family.bounds)


@np.errstate(all="ignore")
def compute_means(family: Family, link: Link, eta: FloatArray, labels: pd.Index) -> FloatArray:
    """Return the means at `eta`, limited to the family's range, and warn of those outside it."""
    means, unclipped = _invert_link(family, link, eta), link.compute_mean(eta)
    is_outside = np.isfinite(eta) & (means != unclipped)
    is_outside &= ~(np.abs(means - unclipped) <= _BOUNDARY_TOLERANCE)
    if is_outside.any():
        outcome = "NaN" if np.isnan(means[is_outside]).all() else "the nearest valid value"
        warn(
            f"The {link.name} link gives no valid {family.name} mean for row "
            f"{format_list(labels[is_outside])}, so the model does not hold there. The mean is "
            f"reported as {outcome}."
        )
    return means


@np.errstate(all="ignore")
def compute_mean_limits(
    family: Family, link: Link, eta: FloatArray, margin: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Transform the limits of the linear predictor to the response scale, within its range."""
    endpoints = np.array([eta - margin, eta + margin])
    if isinstance(link, PowerLink) and link.exponent < 0:
        # A negative power has a pole at zero: the interval ends there.
        endpoints = np.where(endpoints * eta < 0, np.copysign(0.0, eta), endpoints)
    means = _invert_link(family, link, endpoints)
    return means.min(axis=0), means.max(axis=0)


@np.errstate(all="ignore")
def compute_response_quantile(
    family: Family,
    link: Link,
    eta: FloatArray,
    errors: FloatArray,
    size: FloatArray,
    probability: float,
) -> FloatArray:
    """Return a quantile of a new Poisson or gamma response, integrated over the mean's error."""
    nodes, weights = special.roots_hermitenorm(_QUADRATURE_NODE_COUNT)
    means = link.compute_mean(eta[:, None] + errors[:, None] * nodes)
    node_weights = np.where(means > 0, weights, 0.0)
    node_weights /= node_weights.sum(axis=1, keepdims=True)
    means, centre = np.where(means > 0, means, 1.0), link.compute_mean(eta)
    low, high = np.log(centre) - 50, np.log(centre + 1 / size * family.is_discrete) + 50

    def to_response(log_value: FloatArray) -> FloatArray:
        return (
            np.floor(np.exp(log_value) * size) / size if family.is_discrete else np.exp(log_value)
        )

    for _ in range(_BISECTION_COUNT):
        middle = (low + high) / 2
        lower_tail = family.compute_tails(to_response(middle)[:, None], means, size[:, None])[0]
        is_below_quantile = (lower_tail * node_weights).sum(axis=1) < probability
        low = np.where(is_below_quantile, middle, low)
        high = np.where(is_below_quantile, high, middle)
    return np.where(np.isfinite(errors), to_response(high), np.nan)
