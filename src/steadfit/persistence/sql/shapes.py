"""The surface and additive predictors in SQL."""

import math
from collections.abc import Sequence

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.bases import BSplineBasis
from steadfit.persistence.sql.builder import SqlBuilder
from steadfit.persistence.sql.designs import SqlDesign, combine_basis
from steadfit.persistence.sql.expressions import translate_finite
from steadfit.persistence.sql.links import translate_response
from steadfit.prediction.additive import AdditivePredictor
from steadfit.prediction.surface import SurfacePredictor
from steadfit.solvers.penalized.splines import CurveSpline
from steadfit.solvers.surface.grid import KnotGrid


def translate_surface(
    predictor: SurfacePredictor, builder: SqlBuilder, *, scale: str = "response"
) -> str:
    coefficients = predictor.estimates.values
    covariates = SqlDesign(builder, predictor.encoder).combine(coefficients)
    axes = [translate_finite(builder, source) for source in predictor.sources]
    values = predictor.knot_values - predictor.means @ coefficients
    eta = builder.add([_interpolate_knots(builder, predictor.grid, values, axes), covariates])
    return translate_response(builder, predictor.response, eta, scale)


def translate_additive(
    predictor: AdditivePredictor, builder: SqlBuilder, *, scale: str = "response"
) -> str:
    widths = [len(predictor.encoder.names), *(term.spline.width for term in predictor.terms)]
    coefficients, *blocks = np.split(predictor.coefficients, np.cumsum(widths)[:-1])
    parts = [SqlDesign(builder, predictor.encoder).combine(coefficients)]
    for (_, sources, spline), weights in zip(predictor.terms, blocks, strict=True):
        axes = [translate_finite(builder, source) for source in sources]
        parts.append(
            _evaluate_curve(builder, spline, weights, axes[0])
            if isinstance(spline, CurveSpline)
            else _interpolate_knots(builder, spline.grid, weights, axes)
        )
    return translate_response(builder, predictor.response, builder.add(parts), scale)


def _evaluate_curve(builder: SqlBuilder, spline: CurveSpline, weights: FloatArray, x: str) -> str:
    """Return the B-spline between its outer knots, continued by its tangents."""
    knots, degree = spline.knots, spline.degree
    basis = BSplineBasis(np.pad(knots, degree, mode="edge"), degree)
    slopes = degree * np.diff(weights)[[0, -1]] / np.diff(knots)[[0, -1]]
    excesses = [
        builder.clip(builder.shift(x, knots[0]), -math.inf, 0),
        builder.clip(builder.shift(x, knots[-1]), 0, math.inf),
    ]
    interior = combine_basis(builder, basis, weights, builder.clip(x, knots[0], knots[-1]))
    return builder.add([interior, builder.combine(slopes, excesses)])


def _interpolate_knots(
    builder: SqlBuilder, grid: KnotGrid, parameters: FloatArray, axes: Sequence[str]
) -> str:
    """Return the bilinear function of each row's cell. Beyond the outer knots it is constant."""
    values, (first_knots, second_knots) = parameters[grid.parameter_indices], grid.knots
    u, v = (_list_fractions(builder, x, knots) for x, knots in zip(axes, grid.knots, strict=True))

    def interpolate_cell(i: int, j: int) -> str:
        (low_low, low_high), (high_low, high_high) = values[i : i + 2, j : j + 2]
        slopes = [high_low - low_low, low_high - low_low, high_high - high_low - low_high + low_low]
        changes = builder.combine(slopes, [u[i], v[j], f"({u[i]} * {v[j]})"])
        return builder.add([builder.format_number(low_low), changes])

    strips = [
        builder.select_interval(
            axes[1], second_knots[1:-1], [interpolate_cell(i, j) for j in range(len(v))]
        )
        for i in range(len(u))
    ]
    return builder.select_interval(axes[0], first_knots[1:-1], strips)


def _list_fractions(builder: SqlBuilder, x: str, knots: FloatArray) -> list[str]:
    """Return the position of `x` within each interval, from 0 to 1."""
    fractions = [
        f"({builder.shift(x, start)} / {builder.format_number(width)})"
        for start, width in zip(knots, np.diff(knots), strict=False)
    ]
    fractions[0] = builder.clip(fractions[0], 0, math.inf)
    fractions[-1] = builder.clip(fractions[-1], -math.inf, 1)
    return fractions
