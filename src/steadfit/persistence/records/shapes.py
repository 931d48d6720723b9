"""The records of the surface and additive predictors.

A file lists the knots of a surface in row-major order, whatever order the solver uses.
"""

from collections.abc import Sequence

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.expressions import Expression
from steadfit.persistence.records.designs import decode_design, encode_design
from steadfit.persistence.records.expressions import ExpressionDecoder, ExpressionEncoder
from steadfit.persistence.records.regression import decode_terms, encode_terms
from steadfit.persistence.records.responses import decode_response, encode_response
from steadfit.persistence.records.values import (
    Record,
    decode_array,
    decode_ascending,
    encode_array,
    require,
)
from steadfit.prediction.additive import AdditivePredictor, SmoothBasis
from steadfit.prediction.surface import SurfaceLimits, SurfacePredictor
from steadfit.solvers.penalized.splines import CurveSpline, Spline, SurfaceSpline
from steadfit.solvers.surface.grid import KnotGrid


def _encode_axes(
    sources: Sequence[Expression], knots: Sequence[FloatArray], expressions: ExpressionEncoder
) -> list[Record]:
    return [
        {"source": expressions.encode(source), "knots": encode_array(values)}
        for source, values in zip(sources, knots, strict=True)
    ]


def _decode_axes(
    records: list[Record], expressions: ExpressionDecoder
) -> tuple[tuple[Expression, ...], list[FloatArray]]:
    knots = [decode_ascending(item["knots"], "knots", 2) for item in records]
    require(all(np.diff(values).all() for values in knots), "a knot is repeated")
    return tuple(expressions.decode(item["source"]) for item in records), knots


def _create_grid(knots: Sequence[FloatArray], covariate_count: int) -> KnotGrid:
    """The directions and the penalty constrain a fit, and do not affect its predictions."""
    return KnotGrid((knots[0], knots[1]), (1, 1), covariate_count, penalises_slopes=True)


def _decode_knot_table(values: list[Record], name: str, grid: KnotGrid, *shape: int) -> FloatArray:
    """Return a table with an entry for each pair of knots, in the order of the parameters."""
    table = decode_array(values, name, *grid.parameter_indices.shape, *shape)
    return table.reshape(grid.knot_count, *shape)[np.argsort(grid.parameter_indices.ravel())]


def encode_surface(predictor: SurfacePredictor, expressions: ExpressionEncoder) -> Record:
    grid, limits = predictor.grid, predictor.limits
    assert limits is not None
    return encode_terms(predictor.encoder, predictor.estimates, expressions) | {
        "response": encode_response(predictor.response, expressions),
        "axes": _encode_axes(predictor.sources, grid.knots, expressions),
        "knot_values": encode_array(predictor.knot_values[grid.parameter_indices]),
        "means": encode_array(predictor.means),
        "limits": {
            "whitening": encode_array(predictor.whitening),
            "knot_corrections": encode_array(limits.bias_correction[grid.parameter_indices]),
            "covariate_corrections": encode_array(limits.bias_correction[grid.knot_count :]),
            "cell_covariances": encode_array(limits.cell_covariances),
            "cross_covariances": encode_array(limits.cross_covariances[grid.parameter_indices]),
            "covariate_covariance": encode_array(limits.covariate_covariance),
            "twists": encode_array(limits.twists),
        },
    }


def decode_surface(record: Record, expressions: ExpressionDecoder) -> SurfacePredictor:
    design, estimates = decode_terms(record, expressions)
    (sources, knots), width = _decode_axes(record["axes"], expressions), len(design.names)
    grid, limits = _create_grid(knots, width), record["limits"]
    values = _decode_knot_table(record["knot_values"], "knot_values", grid)
    corrections = np.append(
        _decode_knot_table(limits["knot_corrections"], "knot_corrections", grid),
        decode_array(limits["covariate_corrections"], "covariate_corrections", width),
    )
    return SurfacePredictor(
        design,
        estimates,
        decode_response(record["response"], expressions),
        sources,
        grid,
        values,
        decode_array(record["means"], "means", width),
        decode_array(limits["whitening"], "whitening", width, width),
        SurfaceLimits(
            grid,
            corrections,
            decode_array(limits["cell_covariances"], "cell_covariances", len(grid.corners), 4, 4),
            _decode_knot_table(limits["cross_covariances"], "cross_covariances", grid, width),
            decode_array(limits["covariate_covariance"], "covariate_covariance", width, width),
            decode_array(limits["twists"], "twists", len(grid.corners)),
        ),
    )


def _list_coefficient_indices(width: int, splines: Sequence[Spline]) -> IntArray:
    """Return the predictor's index of each coefficient, in the order of the file."""
    parts = [np.arange(width)]
    for spline in splines:
        indices = np.arange(spline.width)
        if isinstance(spline, SurfaceSpline):
            indices = spline.grid.parameter_indices.ravel()
        parts.append(sum(map(len, parts)) + indices)
    return np.concatenate(parts)


def encode_additive(predictor: AdditivePredictor, expressions: ExpressionEncoder) -> Record:
    splines = [term.spline for term in predictor.terms]
    order = _list_coefficient_indices(len(predictor.encoder.names), splines)
    return {
        "design": encode_design(predictor.encoder, expressions),
        "response": encode_response(predictor.response, expressions),
        "smooth_terms": [
            {
                "text": text,
                "axes": _encode_axes(sources, spline.axis_knots, expressions),
                "degree": spline.degree if isinstance(spline, CurveSpline) else 1,
            }
            for text, sources, spline in predictor.terms
        ],
        "coefficients": encode_array(predictor.coefficients[order]),
        "undersmoothed_coefficients": encode_array(predictor.undersmoothed_coefficients[order]),
        "covariance_root": encode_array(predictor.covariance_root[order]),
    }


def decode_additive(record: Record, expressions: ExpressionDecoder) -> AdditivePredictor:
    design, terms = decode_design(record["design"], expressions), []
    for item in record["smooth_terms"]:
        (sources, knots), degree = _decode_axes(item["axes"], expressions), int(item["degree"])
        require(len(knots) == 1 or degree == 1, f"the surface {item['text']} is not bilinear")
        spline: Spline = (
            CurveSpline(knots[0], 0, 0, degree)
            if len(knots) == 1
            else SurfaceSpline(_create_grid(knots, 0))
        )
        terms.append(SmoothBasis(item["text"], sources, spline))
    order = np.argsort(_list_coefficient_indices(len(design.names), [t.spline for t in terms]))
    return AdditivePredictor(
        design,
        decode_response(record["response"], expressions),
        tuple(terms),
        decode_array(record["coefficients"], "coefficients", len(order))[order],
        decode_array(record["undersmoothed_coefficients"], "coefficients", len(order))[order],
        decode_array(record["covariance_root"], "covariance_root", len(order), None)[order],
    )
