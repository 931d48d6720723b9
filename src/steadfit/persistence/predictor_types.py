"""The types of predictor that the format knows, with the functions that store and export each."""

from collections.abc import Callable
from typing import Any, NamedTuple

from steadfit.persistence.records import cox, mixed, regression, shapes, steps
from steadfit.persistence.records.expressions import ExpressionDecoder, ExpressionEncoder
from steadfit.persistence.records.values import Record
from steadfit.persistence.sql import predictors as sql
from steadfit.persistence.sql.shapes import translate_additive, translate_surface
from steadfit.persistence.sql.steps import translate_steps
from steadfit.prediction.additive import AdditivePredictor
from steadfit.prediction.base import Predictor
from steadfit.prediction.cox import CoxPredictor
from steadfit.prediction.curve import CurvePredictor
from steadfit.prediction.generalized import GeneralizedPredictor
from steadfit.prediction.linear import LinearPredictor
from steadfit.prediction.mixed import MixedPredictor
from steadfit.prediction.steps import StepPredictor
from steadfit.prediction.surface import SurfacePredictor


class PredictorType(NamedTuple):
    predictor_class: type[Predictor]
    encode: Callable[[Any, ExpressionEncoder], Record]
    decode: Callable[[Record, ExpressionDecoder], Predictor]
    translate: Callable[..., str]  # To SQL, from the predictor, a builder and keyword options.


# By the value of `predictor.type` in a file.
PREDICTOR_TYPES = {
    "linear": PredictorType(
        LinearPredictor, regression.encode_linear, regression.decode_linear, sql.translate_linear
    ),
    "generalized_linear": PredictorType(
        GeneralizedPredictor,
        regression.encode_generalized,
        regression.decode_generalized,
        sql.translate_generalized,
    ),
    "curve": PredictorType(
        CurvePredictor, regression.encode_curve, regression.decode_curve, sql.translate_curve
    ),
    "mixed": PredictorType(
        MixedPredictor, mixed.encode_mixed, mixed.decode_mixed, sql.translate_mixed
    ),
    "cox": PredictorType(CoxPredictor, cox.encode_cox, cox.decode_cox, sql.translate_cox),
    "steps": PredictorType(StepPredictor, steps.encode_steps, steps.decode_steps, translate_steps),
    "surface": PredictorType(
        SurfacePredictor, shapes.encode_surface, shapes.decode_surface, translate_surface
    ),
    "additive": PredictorType(
        AdditivePredictor, shapes.encode_additive, shapes.decode_additive, translate_additive
    ),
}


def find_type_tag(predictor: Predictor) -> str:
    return next(
        tag for tag, entry in PREDICTOR_TYPES.items() if type(predictor) is entry.predictor_class
    )
