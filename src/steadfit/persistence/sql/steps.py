"""A step function in SQL."""

import math

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.persistence.sql.builder import SqlBuilder
from steadfit.persistence.sql.designs import SqlDesign
from steadfit.persistence.sql.expressions import translate_finite, translate_levels
from steadfit.persistence.sql.links import invert_link
from steadfit.prediction.steps import StepPredictor, find_levels, validate_step_prediction


def translate_steps(
    predictor: StepPredictor, builder: SqlBuilder, *, scale: str = "response"
) -> str:
    is_link_scale = validate_step_prediction(None, scale)
    parts = [translate_finite(builder, offset) for offset in predictor.offsets]
    if predictor.encoder is not None:
        parts.append(SqlDesign(builder, predictor.encoder).combine(predictor.coefficients))
    if not (parts or is_link_scale):
        return _select_level(predictor, builder, predictor.means)
    with np.errstate(divide="ignore"):
        effects = predictor.link.compute_predictor(predictor.means)
    eta = builder.add([_select_level(predictor, builder, effects), *parts])
    return eta if is_link_scale else invert_link(builder, predictor.link, eta, -math.inf, math.inf)


def _select_level(predictor: StepPredictor, builder: SqlBuilder, values: FloatArray) -> str:
    """Return the element of `values` for each row's level."""
    axis, cuts, literals = predictor.axis, predictor.cuts, list(map(builder.format_number, values))
    # Its conditions must not apply to the rows of the missing level.
    inner = builder.create_branch() if predictor.has_missing_level else builder
    if axis.classes is None:
        x = translate_finite(inner, axis.source)
        value = inner.select_interval(x, cuts, literals[: len(cuts) + 1])
    else:
        indices = np.arange(len(axis.classes))
        keys, cells = (
            [translate_levels(inner, axis.source, axis.classes)],
            indices[:, None].tolist(),
        )
        inner.require_cells(keys, cells)
        value = inner.look_up(
            keys, cells, (literals[k] for k in find_levels(cuts, indices.astype(float)))
        )
    if inner is builder:
        return value
    tests = (builder.test_missing(name) for name in builder.inputs.list_names([axis.source]))
    level = f"CASE WHEN {' OR '.join(tests)} THEN {literals[-1]} ELSE {inner.finish(value)} END"
    builder.reject_rows(f"{level} IS NULL")
    return level
