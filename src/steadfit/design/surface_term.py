"""The surface terms `ii`, `id`, `di` and `dd`: two predictors, their directions and knots."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.expressions import Expression
from steadfit.design.formula import Formula
from steadfit.errors import SteadfitError
from steadfit.validation import validate_choice, validate_integer, validate_number

DIRECTION_SIGNS = {"ii": (1, 1), "id": (1, -1), "di": (-1, 1), "dd": (-1, -1)}
SLOPE_NAMES = {1: "increasing", -1: "decreasing"}
MAX_SURFACE_KNOT_COUNT = 3_600
# A value within this fraction of the range from a knot equals it, to allow for rounding error.
_KNOT_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class SurfaceAxis:
    """One predictor. `count` is 0 and `specified_knots` is empty unless the formula sets them."""

    predictor: Expression
    sign: int
    count: int
    space: str
    specified_knots: tuple[float, ...]

    def get_initial_knot_count(self, nobs: int) -> int:
        """Return the number of knots before empty intervals are merged."""
        default = min(2 * round(nobs ** (1 / 6)) + 4, int(MAX_SURFACE_KNOT_COUNT**0.5))
        return len(self.specified_knots) or self.count or default

    def build_initial_knots(self, x: FloatArray, count: int) -> FloatArray:
        """Return the specified knots, or else `count` knots from the minimum to the maximum."""
        low, high = x.min(), x.max()
        if not self.specified_knots:
            if self.space == "Q":
                return np.quantile(np.unique(x), np.linspace(0, 1, count))
            return np.linspace(low, high, count)
        knots = np.array(self.specified_knots)
        if low < knots[0] or high > knots[-1]:
            raise SteadfitError(
                f"The knots of {self.predictor.text} run from {knots[0]} to {knots[-1]}, but its "
                f"values run from {low} to {high}. Give knots that cover the data."
            )
        return knots

    def compute_knots(self, x: FloatArray, nobs: int) -> FloatArray:
        """Return ascending knots that cover `x`."""
        name, low, high = self.predictor.text, x.min(), x.max()
        if high - low <= 1e-12 * max(abs(low), abs(high)):
            raise SteadfitError(
                f"{name} is constant ({low:g}), and a surface needs two predictors that vary. "
                "For a monotone fit on one predictor, use redmon."
            )
        knots = self.build_initial_knots(x, self.get_initial_knot_count(nobs))
        ascending_knots = _merge_empty_intervals(self.sign * knots[:: self.sign], self.sign * x)
        return self.sign * ascending_knots[:: self.sign]


def _merge_empty_intervals(knots: FloatArray, x: FloatArray) -> FloatArray:
    """Drop the upper knot of each interval that contains no `x`, keeping the boundary knots."""
    intervals = np.searchsorted(knots - _KNOT_TOLERANCE * np.ptp(x), x, side="right")
    keep = np.bincount(intervals, minlength=len(knots))[: len(knots)] > 0
    keep[0] = True
    return np.append(knots[keep][:-1], knots[-1])


@dataclass(frozen=True, eq=False)
class SurfaceTerm:
    text: str
    axes: tuple[SurfaceAxis, SurfaceAxis]

    @property
    def predictors(self) -> list[Expression]:
        return [axis.predictor for axis in self.axes]

    @property
    def shape(self) -> str:
        return " and ".join(
            f"{SLOPE_NAMES[axis.sign]} in {axis.predictor.text}" for axis in self.axes
        )

    def compute_knots(
        self, first: FloatArray, second: FloatArray, nobs: int
    ) -> tuple[FloatArray, FloatArray]:
        first_count, second_count = (axis.get_initial_knot_count(nobs) for axis in self.axes)
        if first_count * second_count > MAX_SURFACE_KNOT_COUNT:
            raise SteadfitError(
                f"The surface has {first_count:,} by {second_count:,} knots, and may have at most "
                f"{MAX_SURFACE_KNOT_COUNT:,} in total. Lower numknots."
            )
        return self.axes[0].compute_knots(first, nobs), self.axes[1].compute_knots(second, nobs)


def split_surface(formula: Formula) -> tuple[SurfaceTerm, Formula]:
    """Return the one surface term of a formula, and the formula of its covariates."""
    terms = [
        term for term in formula.terms if any(f.function in DIRECTION_SIGNS for f in term.factors)
    ]
    if len(terms) != 1 or len(terms[0].factors) != 1:
        raise SteadfitError(
            f'wps needs exactly one surface term, in no interaction, as in "y ~ ii(a, b) + z"; '
            f"{formula.text!r} does not have that form. The terms are ii, id, di and dd, where "
            "i marks an increasing predictor and d a decreasing one."
        )
    if not formula.intercept:
        raise SteadfitError(f"The surface holds the intercept: {formula.text!r} cannot remove it.")
    term = parse_surface_term(terms[0].factors[0])
    if any(predictor.key == formula.response.key for predictor in term.predictors):
        raise SteadfitError(f"{formula.response.text} appears on both sides of {formula.text!r}.")
    return term, formula.drop_term(terms[0])


def parse_surface_term(call: Expression) -> SurfaceTerm:
    if len(call.arguments) != 2:
        raise SteadfitError(
            f"{call.text}: a surface takes two predictors, then options by name, as in "
            f"{call.function}(a, b, numknots=(8, 8))."
        )
    options = call.parse_options("numknots", "knots", "space")
    axis_options = zip(
        call.arguments,
        DIRECTION_SIGNS[str(call.function)],
        _broadcast_pair("numknots", options.get("numknots", 0)),
        _broadcast_pair("space", options.get("space", "E")),
        _broadcast_pair("knots", options.get("knots", 0)),
        strict=True,
    )
    first, second = (build_axis(*arguments) for arguments in axis_options)
    return SurfaceTerm(call.text, (first, second))


def _broadcast_pair(name: str, value: Any) -> tuple[Any, Any]:
    if not isinstance(value, list | tuple):
        return value, value
    if len(value) != 2:
        raise SteadfitError(f"{name} takes two entries, one for each predictor, not {len(value)}.")
    return value[0], value[1]


def build_axis(predictor: Expression, sign: int, count: Any, space: Any, knots: Any) -> SurfaceAxis:
    count = 0 if count == 0 else validate_integer("numknots", count, 2)
    knot_list = knots if isinstance(knots, list | tuple) else [knots]
    given = (
        ()
        if knots == 0
        else tuple(validate_number("Each knot", knot, -1e60, 1e60) for knot in knot_list)
    )
    if knots != 0 and (len(given) < 2 or np.any(np.diff(given) <= 0)):
        raise SteadfitError(
            f"The knots of {predictor.text} must be two or more increasing numbers, or 0 for the "
            "default, as in knots=(0, 5, 10) for a curve and knots=((0, 5, 10), 0) for a surface."
        )
    if given and count not in (0, len(given)):
        raise SteadfitError(
            f"{predictor.text} has {len(given)} knots, but numknots is {count}. Give only one."
        )
    return SurfaceAxis(predictor, sign, count, validate_choice("space", space, ("E", "Q")), given)
