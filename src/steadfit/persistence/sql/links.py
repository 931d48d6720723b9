"""Inverse link functions in SQL."""

import math
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from steadfit.arrays import FloatArray
from steadfit.persistence.records.responses import encode_link
from steadfit.persistence.sql.builder import SqlBuilder
from steadfit.persistence.sql.expressions import (
    apply_function,
    exponentiate_clipped,
    translate_finite,
)
from steadfit.prediction.generalized import ResponseModel
from steadfit.solvers.glm.links import Link, PowerLink
from steadfit.validation import validate_choice

# Shepherd and Laframboise (1981) map x to (x - k) / (x + k) with k = 3.75, and x is z / sqrt(2).
_NORMAL_TAIL_SHIFT = 3.75 * math.sqrt(2)
# The relative error of the tail is then below 1e-12.
_NORMAL_TAIL_DEGREE = 17
# The normal tail at this point is 6e-300. Beyond it PostgreSQL would report an underflow.
_MAX_NORMAL_DEVIATE = 37.0
# exp(-exp(6)) is 1e-175, so the mean is exactly 1 from here on.
_MAX_CLOGLOG_PREDICTOR = 6.0


def translate_response(builder: SqlBuilder, response: ResponseModel, eta: str, scale: str) -> str:
    """Add the offsets to `eta`, and return it on `scale`, as `build_predictions` does."""
    eta = builder.add([eta, *(translate_finite(builder, item) for item in response.offsets)])
    if validate_choice("scale", scale, ("response", "link")) == "link":
        return eta
    return invert_link(builder, response.link, eta, *response.family.bounds)


def invert_link(builder: SqlBuilder, link: Link, eta: str, low: float, high: float) -> str:
    """Return the mean at `eta`, within its range from `low` to `high`."""
    if isinstance(link, PowerLink):
        return builder.clip(_invert_power(builder, link.exponent, eta, low), -math.inf, high)
    match encode_link(link, "translated to SQL"):
        case "log":
            return builder.clip(exponentiate_clipped(builder, eta), -math.inf, high)
        case "logit":
            return apply_function(builder, "expit", eta)
        case "probit":
            return _compute_normal_cdf(builder, eta)
        case "cauchit":
            return f"(atan2(1, -{eta}) / pi())"
        case "cloglog":
            hazard = exponentiate_clipped(
                builder, builder.clip(eta, -math.inf, _MAX_CLOGLOG_PREDICTOR)
            )
            return f"(tanh({hazard} / 2) * (exp(-{hazard}) + 1))"
    raise ValueError(f"SQL has no translation of the {link.name} link.")


def _invert_power(builder: SqlBuilder, exponent: float, eta: str, min_mean: float) -> str:
    if min_mean == 0 or abs(exponent) != 1:
        if exponent > 0:
            eta = builder.clip(eta, 0, math.inf)
        else:
            builder.reject_rows(f"{eta} < 0")
    if exponent == 1:
        return eta
    power = f"power(nullif({eta}, 0), {builder.format_number(1 / exponent)})"
    return f"coalesce({power}, {builder.format_number(0 if exponent > 0 else math.inf)})"


def _compute_normal_cdf(builder: SqlBuilder, eta: str) -> str:
    """Sum a Chebyshev series as cosines: none of the engines has `erf` in every version."""
    shift = builder.format_number(_NORMAL_TAIL_SHIFT)
    z = builder.clip(f"abs({eta})", -math.inf, _MAX_NORMAL_DEVIATE)
    constant, *coefficients = _compute_normal_tail_series()
    cosines = [f"cos({2 * k} * atan(sqrt({z} / {shift})))" for k in range(1, len(coefficients) + 1)]
    series = f"({builder.format_number(constant)} + {builder.combine(coefficients, cosines)})"
    tail = f"exp(-power({z}, 2) / 2) / ({z} + {shift}) * {series}"
    sign = apply_function(builder, "sign", eta)
    return f"((1 + {sign}) / 2 - {sign} * {tail})"


@cache
def _compute_normal_tail_series() -> FloatArray:
    """Interpolate (z + c) exp(z²/2) P(Z > z), as a function of u = (c - z) / (c + z)."""

    def compute_scaled_tail(u: FloatArray) -> FloatArray:
        z = _NORMAL_TAIL_SHIFT * (1 - u) / (1 + u)
        return np.asarray((z + _NORMAL_TAIL_SHIFT) * special.erfcx(z / math.sqrt(2)) / 2)

    interpolate: Any = np.polynomial.chebyshev.chebinterpolate
    return np.asarray(interpolate(compute_scaled_tail, _NORMAL_TAIL_DEGREE), dtype=float)
