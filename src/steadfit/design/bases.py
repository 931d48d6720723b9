"""Continuous factors: identity, polynomial and spline bases, determined by the training data."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.expressions import Expression
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError
from steadfit.validation import validate_boolean, validate_choice, validate_integer, validate_number

MAX_DEGREE = 20
MAX_KNOT_COUNT = 200


class Basis(Protocol):
    @property
    def width(self) -> int: ...

    def __call__(self, x: FloatArray) -> FloatArray:
        """Return one row for each basis function."""


@dataclass(frozen=True, eq=False)
class Covariate:
    factor: Expression
    source: Expression
    basis: Basis | None = None
    is_split: bool = False
    basis_index: int | None = None  # Index of the basis function, if the basis was split.

    @property
    def key(self) -> str:
        return self.factor.key + ("" if self.basis_index is None else f"[{self.basis_index}]")

    @property
    def name(self) -> str:
        return self.factor.text + ("" if self.basis_index is None else f"[{self.basis_index + 1}]")

    @property
    def width(self) -> int:
        return 1 if self.basis is None or self.basis_index is not None else self.basis.width

    @property
    def labels(self) -> list[str]:
        if self.basis is None or self.basis_index is not None:
            return [self.name]
        return [f"{self.name}[{k + 1}]" for k in range(self.width)]

    @property
    def sums_to_one(self) -> bool:
        return isinstance(self.basis, BSplineBasis) and self.basis_index is None

    def split_basis(self, count: int) -> list["Covariate"]:
        return [replace(self, is_split=False, basis_index=k) for k in range(count)]

    def evaluate_basis(self, sample: Sample) -> FloatArray:
        """Evaluate the basis on `sample`, with shape (width, row_count)."""
        x = sample.evaluate_numeric(self.source)
        if self.basis is None:
            return x[None]
        with np.errstate(over="ignore", invalid="ignore"):
            values = self.basis(x)
        sample.check_finite(self.name, np.abs(values).max(axis=0), self.source.names)
        return values if self.basis_index is None else values[self.basis_index, None]


@dataclass(frozen=True, eq=False)
class BSplineBasis:
    knots: FloatArray  # including the exterior knots
    degree: int

    @property
    def width(self) -> int:
        return len(self.knots) - self.degree - 1

    def __call__(self, x: FloatArray) -> FloatArray:
        from scipy.interpolate import BSpline

        return np.ascontiguousarray(BSpline(self.knots, np.eye(self.width), self.degree)(x).T)


@dataclass(frozen=True, eq=False)
class TruncatedPowerBasis:
    """The truncated power basis: x, ..., x^degree, then max(x - knot, 0)^degree for each knot."""

    knots: FloatArray
    degree: int

    @property
    def width(self) -> int:
        return self.degree + len(self.knots)

    def __call__(self, x: FloatArray) -> FloatArray:
        offsets = x - self.knots[:, None]
        powers = x ** np.arange(1, self.degree + 1)[:, None]
        return np.vstack([powers, np.where(offsets >= 0, offsets**self.degree, 0.0)])


@dataclass(frozen=True, eq=False)
class NaturalCubicBasis:
    """Linear beyond the outer knots (Hastie, Tibshirani and Friedman 2009, section 5.2.1)."""

    knots: FloatArray

    @property
    def width(self) -> int:
        return len(self.knots) - 1

    def __call__(self, x: FloatArray) -> FloatArray:
        cubes = np.maximum(x - self.knots[:, None], 0.0) ** 3
        slopes = (cubes[:-1] - cubes[-1]) / (self.knots[-1] - self.knots[:-1, None])
        return np.vstack([x, slopes[:-1] - slopes[-1]])


@dataclass(frozen=True, eq=False)
class OrthogonalPolynomialBasis:
    """Polynomials orthonormal on the training rows, evaluated by the three-term recurrence."""

    origin: float
    centers: FloatArray
    norms: FloatArray  # of the constant, then of each polynomial before normalization

    @property
    def width(self) -> int:
        return len(self.centers)

    @classmethod
    def from_data(cls, x: FloatArray, freq: FloatArray, degree: int) -> "OrthogonalPolynomialBasis":
        basis = cls(float(freq @ x / freq.sum()), np.empty(0), np.sqrt([freq.sum()]))
        previous = np.full(len(x), 1 / basis.norms[0])
        for _ in range(degree):
            centers = np.append(basis.centers, freq @ ((x - basis.origin) * previous**2))
            unscaled = cls(basis.origin, centers, np.append(basis.norms, 1.0))(x)[-1]
            basis = cls(basis.origin, centers, np.append(basis.norms, np.sqrt(freq @ unscaled**2)))
            previous = unscaled / basis.norms[-1]
        return basis

    def __call__(self, x: FloatArray) -> FloatArray:
        rows = np.zeros((self.width + 2, len(x)))
        rows[1] = 1 / self.norms[0]
        for k, center in enumerate(self.centers):
            recurrence = (x - self.origin - center) * rows[k + 1] - self.norms[k] * rows[k]
            rows[k + 2] = recurrence / self.norms[k + 1]
        return rows[2:]


def build_covariate(factor: Expression, sample: Sample) -> Covariate:
    """Build the covariate for `factor`, with knots or polynomials computed from `sample`."""
    if factor.function not in ("spline", "poly"):
        return Covariate(factor, factor)
    is_spline = factor.function == "spline"
    allowed_options = ("knots", "placement", "basis", "boundary") if is_spline else ("raw",)
    options = factor.parse_options("degree", *allowed_options, "split")
    arguments = factor.arguments
    if not is_spline and len(arguments) == 2 and "degree" not in options:
        options["degree"] = arguments[1].parse_literal()
    elif len(arguments) != 1:
        example = "spline(x, knots=5)" if is_spline else "poly(x, 2)"
        raise SteadfitError(f"{factor.text} must have one variable, as in {example}.")
    x, split = sample.evaluate_numeric(arguments[0]), options.pop("split", False)
    try:
        basis = (_build_spline_basis if is_spline else _build_polynomial_basis)(
            x, sample.freq, **options
        )
        return Covariate(factor, arguments[0], basis, validate_boolean("split", split))
    except SteadfitError as error:
        raise SteadfitError(f"{factor.text}: {error}") from None


def _build_polynomial_basis(
    x: FloatArray, freq: FloatArray, degree: Any = 1, raw: Any = False
) -> Basis:
    degree = validate_integer("degree", degree, 1, MAX_DEGREE)
    if validate_boolean("raw", raw):
        return TruncatedPowerBasis(np.empty(0), degree)
    if len(np.unique(x[:1000])) <= degree and (distinct_count := len(np.unique(x))) <= degree:
        raise SteadfitError(
            f"degree {degree} needs {degree + 1} distinct values, and there are {distinct_count}."
        )
    return OrthogonalPolynomialBasis.from_data(x, freq, degree)


def _build_spline_basis(
    x: FloatArray,
    freq: FloatArray,
    degree: Any = 3,
    knots: Any = 3,
    placement: Any = "equal",
    basis: Any = "bspline",
    boundary: Any = None,
) -> Basis:
    degree = validate_integer("degree", degree, 0, MAX_DEGREE)
    basis = validate_choice("basis", basis, ("bspline", "tpf", "natural"))
    low, high = float(x.min()), float(x.max())
    if low == high:
        raise SteadfitError(f"the variable is {low:g} in every usable row.")
    placement = validate_choice("placement", placement, ("equal", "quantile"))
    interior = _compute_interior_knots(x, freq, knots, placement)
    if boundary is None:
        # Only equally spaced knots define a spacing for the exterior knots.
        boundary = "data" if placement != "equal" or isinstance(knots, list | tuple) else "equal"
    has_repeated_boundary = validate_choice("boundary", boundary, ("equal", "data")) == "data"
    if basis == "natural":
        if degree != 3 or len(interior) < 3:
            raise SteadfitError("a natural spline is cubic, and has at least three distinct knots.")
        return NaturalCubicBasis(interior)
    if outside := [knot for knot in interior if not low < knot < high]:
        raise SteadfitError(
            f"the knot {outside[0]:g} is not strictly inside the data, {low:g} to {high:g}. "
            "Give other knots, or fewer."
        )
    if not degree + len(interior):
        raise SteadfitError("degree 0 needs at least one knot.")
    if basis == "tpf":
        return TruncatedPowerBasis(interior, degree)
    steps = np.arange(degree + 1) * (
        0.0 if has_repeated_boundary else (high - low) / (len(interior) + 1)
    )
    return BSplineBasis(np.concatenate([low - steps[::-1], interior, high + steps]), degree)


def _compute_interior_knots(
    x: FloatArray, freq: FloatArray, knots: Any, placement: str
) -> FloatArray:
    if isinstance(knots, list | tuple):
        validate_integer("the number of knots", len(knots), 0, MAX_KNOT_COUNT)
        return np.unique(np.array([validate_number("a knot", knot) for knot in knots], dtype=float))
    count = validate_integer("knots", knots, 0, MAX_KNOT_COUNT)
    ranks = np.arange(1, count + 1)
    if placement == "equal":
        return np.asarray(x.min() + (x.max() - x.min()) * ranks / (count + 1))
    # SAS's default percentile: the empirical distribution's inverse, averaged where it is flat.
    order = np.argsort(x)
    cumulative_freq, targets = np.cumsum(freq[order]) * (count + 1), ranks * freq.sum()
    lower_indices, upper_indices = (
        np.searchsorted(cumulative_freq, targets),
        np.searchsorted(cumulative_freq, targets, "right"),
    )
    return np.unique((x[order[lower_indices]] + x[order[upper_indices]]) / 2)
