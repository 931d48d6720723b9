"""The records of the linear, generalized linear and nonlinear predictors."""

from steadfit.design.derivatives import compile_curve
from steadfit.design.matrix import DesignEncoder
from steadfit.inference.wald import Estimates
from steadfit.persistence.records.designs import decode_design, encode_design
from steadfit.persistence.records.expressions import ExpressionDecoder, ExpressionEncoder
from steadfit.persistence.records.responses import (
    decode_response,
    decode_separation,
    encode_response,
    encode_separation,
)
from steadfit.persistence.records.values import Record, decode_estimates, encode_estimates, require
from steadfit.prediction.curve import CurvePredictor
from steadfit.prediction.generalized import GeneralizedPredictor
from steadfit.prediction.linear import LinearPredictor


def encode_terms(
    design: DesignEncoder, estimates: Estimates, expressions: ExpressionEncoder
) -> Record:
    """Return the entries `estimates` and `design`."""
    return {
        "estimates": encode_estimates(estimates, design.names),
        "design": encode_design(design, expressions),
    }


def decode_terms(record: Record, expressions: ExpressionDecoder) -> tuple[DesignEncoder, Estimates]:
    design = decode_design(record["design"], expressions)
    require(list(design.names) == record["estimates"]["names"], "estimates and coding differ")
    return design, decode_estimates(record["estimates"])


def encode_linear(predictor: LinearPredictor, expressions: ExpressionEncoder) -> Record:
    terms = encode_terms(predictor.encoder, predictor.estimates, expressions)
    return terms | {"weights": expressions.encode_name(predictor.weights)}


def decode_linear(record: Record, expressions: ExpressionDecoder) -> LinearPredictor:
    weights = expressions.decode_name(record["weights"])
    return LinearPredictor(*decode_terms(record, expressions), weights)


def encode_generalized(predictor: GeneralizedPredictor, expressions: ExpressionEncoder) -> Record:
    return encode_terms(predictor.encoder, predictor.estimates, expressions) | {
        "response": encode_response(predictor.response, expressions),
        "separation": encode_separation(predictor.cone, predictor.encoder),
    }


def decode_generalized(record: Record, expressions: ExpressionDecoder) -> GeneralizedPredictor:
    design, estimates = decode_terms(record, expressions)
    response = decode_response(record["response"], expressions)
    cone = decode_separation(record["separation"], len(design.names))
    return GeneralizedPredictor(design, estimates, response, cone)


def encode_curve(predictor: CurvePredictor, expressions: ExpressionEncoder) -> Record:
    curve = predictor.curve
    return {
        "estimates": encode_estimates(predictor.estimates, curve.parameters),
        "curve": expressions.encode(curve.expression, curve.parameters),
        "weights": expressions.encode_name(predictor.weights),
    }


def decode_curve(record: Record, expressions: ExpressionDecoder) -> CurvePredictor:
    parameters = record["estimates"]["names"]
    require(len(set(parameters)) == len(parameters) > 0, "the parameters are not distinct")
    return CurvePredictor(
        expressions.inputs,
        compile_curve(expressions.decode(record["curve"], parameters), parameters),
        decode_estimates(record["estimates"]),
        expressions.decode_name(record["weights"]),
    )
