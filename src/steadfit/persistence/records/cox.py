"""The record of a Cox model's predictor."""

from steadfit.persistence.records.designs import decode_null_space, encode_null_space
from steadfit.persistence.records.expressions import ExpressionDecoder, ExpressionEncoder
from steadfit.persistence.records.groups import decode_groups, encode_groups
from steadfit.persistence.records.regression import decode_terms, encode_terms
from steadfit.persistence.records.values import (
    Record,
    decode_array,
    decode_ascending,
    encode_array,
    encode_number,
    require,
)
from steadfit.prediction.cox import CoxPredictor
from steadfit.prediction.survival import StratumBaseline


def encode_cox(predictor: CoxPredictor, expressions: ExpressionEncoder) -> Record:
    aliasing = None
    if predictor.null_space is not None:
        aliasing = {
            "null_space": encode_null_space(predictor.null_space),
            "coordinates": encode_array(predictor.null_coordinates),
        }
    return encode_terms(predictor.encoder, predictor.estimates, expressions) | {
        "offset": expressions.encode_name(predictor.offset),
        "strata": encode_groups(predictor.strata, expressions),
        "means": encode_array(predictor.means),
        "aliasing": aliasing,
        "baselines": [_encode_baseline(baseline) for baseline in predictor.baselines],
    }


def decode_cox(record: Record, expressions: ExpressionDecoder) -> CoxPredictor:
    design, estimates = decode_terms(record, expressions)
    strata = decode_groups(record["strata"], expressions)
    count, aliasing = len(strata.cells), record["aliasing"]
    require(len(record["baselines"]) == count, "there is not one baseline for each stratum")
    null_space = decode_null_space(aliasing and aliasing["null_space"], len(design.coding))
    return CoxPredictor(
        design,
        estimates,
        expressions.decode_name(record["offset"]),
        strata,
        decode_array(record["means"], "means", count, len(design.names)),
        null_space,
        None
        if null_space is None
        else decode_array(aliasing["coordinates"], "coordinates", count, null_space.basis.shape[1]),
        tuple(_decode_baseline(item, estimates.root.shape[1]) for item in record["baselines"]),
    )


def _encode_baseline(baseline: StratumBaseline) -> Record:
    limits = None
    if baseline.variances is not None:
        limits = {
            "variances": encode_array(baseline.variances),
            "gradients": encode_array(baseline.gradients),
        }
    return {
        "times": encode_array(baseline.times),
        "tie_bounds": encode_array(baseline.tie_bounds),
        "max_time": encode_number(baseline.max_time),
        "log_scale": encode_number(baseline.log_scale),
        "hazards": encode_array(baseline.hazards),
        "limits": limits,
    }


def _decode_baseline(record: Record, root_width: int) -> StratumBaseline:
    tie_bounds, limits = decode_ascending(record["tie_bounds"], "tie_bounds"), record["limits"]
    count = len(tie_bounds)
    return StratumBaseline(
        decode_array(record["times"], "times", count),
        tie_bounds,
        float(record["max_time"]),
        float(record["log_scale"]),
        decode_array(record["hazards"], "hazards", count),
        limits and decode_array(limits["variances"], "variances", count),
        limits and decode_array(limits["gradients"], "gradients", root_width, count),
    )
