"""The record of a step function's predictor."""

import numpy as np

from steadfit.persistence.records.designs import decode_design, encode_design
from steadfit.persistence.records.expressions import ExpressionDecoder, ExpressionEncoder
from steadfit.persistence.records.responses import decode_link, encode_link
from steadfit.persistence.records.values import (
    Record,
    decode_array,
    decode_ascending,
    encode_array,
    encode_level,
    encode_number,
)
from steadfit.prediction.steps import StepAxis, StepPredictor


def encode_steps(predictor: StepPredictor, expressions: ExpressionEncoder) -> Record:
    classes, adjustment = predictor.axis.classes, None
    if predictor.encoder is not None:
        adjustment = {
            "design": encode_design(predictor.encoder, expressions),
            "coefficients": encode_array(predictor.coefficients),
        }
    return {
        "source": expressions.encode(predictor.axis.source),
        "classes": None if classes is None else list(map(encode_level, classes)),
        "cuts": encode_array(predictor.cuts),
        "means": encode_array(predictor.means[: len(predictor.cuts) + 1]),
        "missing_mean": encode_number(predictor.means[-1]) if predictor.has_missing_level else None,
        "link": encode_link(predictor.link, "saved"),
        "offsets": [expressions.encode(offset) for offset in predictor.offsets],
        "adjustment": adjustment,
    }


def decode_steps(record: Record, expressions: ExpressionDecoder) -> StepPredictor:
    source, classes = expressions.decode(record["source"]), record["classes"]
    expressions.record_labels(source, classes or ())
    cuts = decode_ascending(record["cuts"], "cuts")
    means = decode_array(record["means"], "means", len(cuts) + 1)
    if record["missing_mean"] is not None:
        means = np.append(means, float(record["missing_mean"]))
    design, coefficients = None, np.zeros(0)
    if (adjustment := record["adjustment"]) is not None:
        design = decode_design(adjustment["design"], expressions)
        coefficients = decode_array(adjustment["coefficients"], "coefficients", len(design.names))
    return StepPredictor(
        expressions.inputs,
        StepAxis(source, None if classes is None else tuple(classes)),
        cuts,
        means,
        decode_link(record["link"]),
        tuple(expressions.decode(offset) for offset in record["offsets"]),
        design,
        coefficients,
    )
