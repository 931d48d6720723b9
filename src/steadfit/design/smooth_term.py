"""The smooth terms of `cgam`, such as `s(x)` and `s.incr.conv(x)`: shape, predictor and knots."""

from dataclasses import dataclass

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.expressions import Expression
from steadfit.design.formula import Formula
from steadfit.design.surface_term import (
    DIRECTION_SIGNS,
    SLOPE_NAMES,
    SurfaceAxis,
    SurfaceTerm,
    build_axis,
    parse_surface_term,
)
from steadfit.errors import SteadfitError, format_list

# The signs of the slope and of the curvature; 0 is unconstrained.
SHAPE_SIGNS = {
    "s": (0, 0),
    "s.incr": (1, 0),
    "s.decr": (-1, 0),
    "s.conv": (0, 1),
    "s.conc": (0, -1),
    "s.incr.conv": (1, 1),
    "s.incr.conc": (1, -1),
    "s.decr.conv": (-1, 1),
    "s.decr.conc": (-1, -1),
}
_CURVATURE_NAMES = {1: "convex", -1: "concave"}
MAX_CURVE_KNOT_COUNT = 200
# Knots closer than this fraction of the range would make the penalty singular.
_MIN_RELATIVE_KNOT_GAP = 1e-12


@dataclass(frozen=True, eq=False)
class SmoothTerm:
    """A curve in one predictor. `axis.sign` is the sign of its slope."""

    text: str
    axis: SurfaceAxis
    curvature_sign: int

    @property
    def predictors(self) -> list[Expression]:
        return [self.axis.predictor]

    @property
    def shape(self) -> str:
        names = SLOPE_NAMES.get(self.axis.sign), _CURVATURE_NAMES.get(self.curvature_sign)
        return " and ".join(filter(None, names)) or "unconstrained"

    def compute_knots(self, x: FloatArray, nobs: int) -> FloatArray:
        """Return ascending knots that cover `x`."""
        axis, distinct = self.axis, np.unique(x)
        if np.ptp(distinct) <= 1e-12 * np.abs(distinct).max():
            raise SteadfitError(
                f"{axis.predictor.text} is constant ({x[0]:g}), so {self.text} cannot be "
                "estimated. Remove the term."
            )
        # A cubic spline's optimal number of knots grows no faster than n^(1/7).
        count = len(axis.specified_knots) or axis.count
        count = count or min(round(5 * nobs ** (1 / 7)), 40, len(distinct))
        if count > MAX_CURVE_KNOT_COUNT:
            raise SteadfitError(
                f"{self.text} has {count:,} knots, and may have at most {MAX_CURVE_KNOT_COUNT}."
            )
        knots = axis.build_initial_knots(distinct, count)
        is_separate = np.diff(knots) > _MIN_RELATIVE_KNOT_GAP * np.ptp(knots)
        return np.append(knots[:-1][is_separate], knots[-1])


ShapeTerm = SmoothTerm | SurfaceTerm


def split_shape_terms(formula: Formula) -> tuple[tuple[ShapeTerm, ...], Formula]:
    """Return the smooth and surface terms of a formula, and the formula of its covariates."""
    shape_terms, covariates = [], formula
    for term in formula.terms:
        if not any(map(_is_shape_call, term.factors)):
            continue
        if len(term.factors) > 1:
            raise SteadfitError(
                f"{term.name}: a smooth term cannot be in an interaction. For a monotone "
                "interaction of two predictors, use ii(a, b), id, di or dd."
            )
        shape_terms.append(_parse_shape_term(term.factors[0]))
        covariates = covariates.drop_term(term)
    if not shape_terms:
        raise SteadfitError(
            f'cgam needs a smooth term, as in "y ~ s.incr(x) + z", and {formula.text!r} has none. '
            f"The terms are {_format_term_names()}. Without them, use glm."
        )
    if not formula.intercept:
        raise SteadfitError(
            f"The smooth terms are centred, so {formula.text!r} cannot remove the intercept."
        )
    if any(item.key == formula.response.key for term in shape_terms for item in term.predictors):
        raise SteadfitError(f"{formula.response.text} appears on both sides of {formula.text!r}.")
    return tuple(shape_terms), covariates


def _format_term_names() -> str:
    return format_list([*SHAPE_SIGNS, *DIRECTION_SIGNS], 20)


def _is_shape_call(factor: Expression) -> bool:
    name = factor.function or ""
    return name in DIRECTION_SIGNS or name.split(".")[0] in ("s", "incr", "decr", "conv", "conc")


def _parse_shape_term(call: Expression) -> ShapeTerm:
    if call.function in DIRECTION_SIGNS:
        return parse_surface_term(call)
    if call.function not in SHAPE_SIGNS:
        raise SteadfitError(
            f"{call.text}: there is no shape {call.function}. The terms are {_format_term_names()}."
        )
    if len(call.arguments) != 1:
        raise SteadfitError(
            f"{call.text}: a smooth term takes one predictor, then options by name, as in "
            f"{call.function}(x, numknots=8)."
        )
    options = call.parse_options("numknots", "knots", "space")
    slope_sign, curvature_sign = SHAPE_SIGNS[call.function]
    axis = build_axis(
        call.arguments[0],
        slope_sign,
        options.get("numknots", 0),
        options.get("space", "Q"),
        options.get("knots", 0),
    )
    return SmoothTerm(call.text, axis, curvature_sign)
