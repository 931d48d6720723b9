"""Linear functions of a design's columns in SQL."""

from collections.abc import Sequence
from math import factorial

import numpy as np
from numpy.polynomial import Polynomial

from steadfit.arrays import FloatArray
from steadfit.design.bases import (
    Basis,
    BSplineBasis,
    Covariate,
    NaturalCubicBasis,
    OrthogonalPolynomialBasis,
    TruncatedPowerBasis,
)
from steadfit.design.effect import Effect
from steadfit.design.estimability import ESTIMABILITY_TOLERANCE, NullSpace
from steadfit.design.matrix import DesignEncoder
from steadfit.persistence.sql.builder import SqlBuilder
from steadfit.persistence.sql.expressions import translate_finite, translate_levels

# Smaller entries of an orthonormal null-space basis are rounding error.
_NULL_BASIS_TOLERANCE = 1e-12


class SqlDesign:
    """A design's columns. Creating it rejects the rows that the design cannot predict."""

    def __init__(self, builder: SqlBuilder, design: DesignEncoder) -> None:
        self.builder, self.design = builder, design
        self._keys = {
            item: translate_levels(
                builder, item.source, item.levels, item.source.column in design.missing_levels
            )
            for item in design.layout.classes
        }
        self._values: dict[str, str] = {}
        for effect in design.layout.effects:
            builder.require_cells([self._keys[v] for v in effect.classes], effect.cells.tolist())
            for covariate in effect.covariates:
                self._values[covariate.key] = translate_finite(builder, covariate.source)
        if design.null_space is not None:
            self.require_estimable(design.null_space)

    def combine(self, coefficients: FloatArray) -> str:
        """Return the product of the coded columns and `coefficients`."""
        return self.combine_singular(self.design.coding @ coefficients)

    def combine_singular(self, weights: FloatArray) -> str:
        terms = []
        for effect in self.design.layout.effects:
            if (block := weights[effect.columns]).any():
                by_cell = block.reshape(len(effect.cells), *(c.width for c in effect.covariates))
                values = [self._combine_products(effect.covariates, item) for item in by_cell]
                keys = [self._keys[variable] for variable in effect.classes]
                terms.append(self.builder.look_up(keys, effect.cells.tolist(), values))
        return self.builder.add(terms)

    def _combine_products(self, covariates: Sequence[Covariate], weights: FloatArray) -> str:
        """Contract `weights`, which has an axis for each of `covariates`, with their columns."""
        if not covariates or not weights.any():
            return self.builder.format_number(float(weights.sum()))
        first, *others = covariates
        if not others:
            return self._combine_basis(first, weights)
        return self.builder.add(
            f"({self._combine_basis(first, unit)} * {self._combine_products(others, part)})"
            for unit, part in zip(np.eye(first.width), weights, strict=True)
        )

    def _combine_basis(self, covariate: Covariate, weights: FloatArray) -> str:
        value = self._values[covariate.key]
        if covariate.basis is None:
            return self.builder.combine(weights, [value])
        if covariate.basis_index is not None:
            weights = weights[0] * np.eye(covariate.basis.width)[covariate.basis_index]
        return combine_basis(self.builder, covariate.basis, weights, value)

    def require_estimable(self, null_space: NullSpace, coordinates: Sequence[str] = ()) -> None:
        """Apply the rule of `find_estimable_rows`."""
        components = [self.combine_singular(vector) for vector in _list_null_vectors(null_space)]
        if coordinates:
            components = [f"({a} - {b})" for a, b in zip(components, coordinates, strict=True)]
        null_square = self.builder.add(f"power({component}, 2)" for component in components)
        row_square = self.builder.add(
            f"power({self._combine_products(effect.covariates, weights)}, 2)"
            for effect in self.design.layout.effects
            for weights in _list_scaled_units(effect, null_space.scales)
        )
        tolerance = self.builder.format_number(ESTIMABILITY_TOLERANCE**2)
        row_square = self.builder.clip(row_square, 1, np.inf)
        self.builder.reject_rows(f"{null_square} > {tolerance} * {row_square}")


def _list_null_vectors(null_space: NullSpace) -> FloatArray:
    """Return the basis vectors as rows, in the units of the columns."""
    basis = np.where(np.abs(null_space.basis) > _NULL_BASIS_TOLERANCE, null_space.basis, 0.0)
    return np.asarray(basis.T / null_space.scales)


def _list_scaled_units(effect: Effect, scales: FloatArray) -> FloatArray:
    """Return the weights that select and scale each column of a cell. All cells share a scale."""
    units = np.diag(1 / scales[effect.start : effect.start + effect.columns_per_cell])
    return units.reshape(len(units), *(covariate.width for covariate in effect.covariates))


def combine_basis(builder: SqlBuilder, basis: Basis, weights: FloatArray, x: str) -> str:
    """Return the sum of the functions of `basis` at `x`, times `weights`."""
    match basis:
        case BSplineBasis(knots=knots, degree=degree):
            from scipy.interpolate import BSpline

            spline, starts = BSpline(knots, weights, degree), np.unique(knots[degree : basis.width])
            taylor = np.array([spline(starts, k) / factorial(k) for k in range(degree + 1)])
            pieces = [
                evaluate_polynomial(builder, coefficients, builder.shift(x, start))
                for start, coefficients in zip(starts, taylor.T, strict=True)
            ]
            return builder.select_interval(x, starts[1:], pieces)
        case TruncatedPowerBasis(knots=knots, degree=degree):
            powers = [f"power({x}, {k})" for k in range(1, degree + 1)]
            truncated = [_truncate_power(builder, x, knot, degree) for knot in knots]
            return builder.combine(weights, [*powers, *truncated])
        case NaturalCubicBasis(knots=knots):
            slopes = np.append(weights[1:], -weights[1:].sum()) / (knots[-1] - knots[:-1])
            cubes = [_truncate_power(builder, x, knot, 3) for knot in knots]
            return builder.combine([weights[0], *slopes, -slopes.sum()], [x, *cubes])
        case OrthogonalPolynomialBasis(origin=origin, centers=centers, norms=norms):
            previous, current = Polynomial([0.0]), Polynomial([1 / norms[0]])
            total = Polynomial([0.0])
            for k, center in enumerate(centers):
                recurrence = Polynomial([-center, 1.0]) * current - norms[k] * previous
                previous, current = current, recurrence / norms[k + 1]
                total = total + weights[k] * current
            return evaluate_polynomial(builder, total.coef.astype(float), builder.shift(x, origin))
    raise TypeError(f"SQL has no translation of {type(basis).__name__}.")


def _truncate_power(builder: SqlBuilder, x: str, knot: float, degree: int) -> str:
    power = f"power({builder.shift(x, knot)}, {degree})"
    return builder.select_interval(x, [knot], [builder.format_number(0), power])


def evaluate_polynomial(builder: SqlBuilder, coefficients: FloatArray, x: str) -> str:
    """Return the polynomial with ascending `coefficients`, by Horner's rule."""
    result = builder.format_number(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = f"({result} * {x} + {builder.format_number(coefficient)})"
    return result
