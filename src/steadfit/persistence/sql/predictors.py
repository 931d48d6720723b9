"""Each type of predictor in SQL. The keyword options are those of its `predict`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.derivatives import MAX_CURVE_MAGNITUDE
from steadfit.design.group_index import GroupIndex
from steadfit.errors import SteadfitError
from steadfit.persistence.sql.builder import LevelKey, SqlBuilder
from steadfit.persistence.sql.designs import SqlDesign
from steadfit.persistence.sql.expressions import (
    exponentiate_clipped,
    translate_expression,
    translate_levels,
)
from steadfit.persistence.sql.links import translate_response
from steadfit.prediction.cox import CoxPredictor
from steadfit.prediction.curve import CurvePredictor
from steadfit.prediction.generalized import GeneralizedPredictor, SeparationCone
from steadfit.prediction.linear import LinearPredictor
from steadfit.prediction.mixed import MixedPredictor
from steadfit.solvers.glm.separation import reduce_separation
from steadfit.validation import validate_boolean, validate_choice

# A weight below this fraction of the total is rounding error, as in `Separation.compute_limits`.
_CONE_TOLERANCE = 1e-8


def translate_linear(predictor: LinearPredictor, builder: SqlBuilder) -> str:
    return SqlDesign(builder, predictor.encoder).combine(predictor.estimates.values)


def translate_generalized(
    predictor: GeneralizedPredictor, builder: SqlBuilder, *, scale: str = "response"
) -> str:
    design = SqlDesign(builder, predictor.encoder)
    eta = design.combine(predictor.estimates.values)
    if predictor.cone is not None:
        eta = _translate_limits(predictor.cone.to_dense(), design, eta)
    return translate_response(builder, predictor.response, eta, scale)


def _translate_limits(cone: SeparationCone, design: SqlDesign, eta: str) -> str:
    """Return an infinity where a row is a combination of the constraints with weights of one sign.

    The weights are unique, and so linear in the row, only if the constraints are independent.
    """
    builder, separation = design.builder, reduce_separation(cone.separation, cone.undetermined)
    if len(separation.constraints) != separation.basis.shape[1]:
        raise SteadfitError(
            "This separated fit cannot be translated to SQL: the sign of an infinite prediction "
            'needs a linear program. Drop a term, or fit a binomial model with method="firth".'
        )
    functions = separation.basis @ np.linalg.inv(separation.constraints)
    sizes = np.abs(separation.basis) @ np.abs(np.linalg.inv(separation.constraints))
    functions[np.abs(functions) < _CONE_TOLERANCE * sizes] = 0.0
    weights = [design.combine(function) for function in functions.T]
    tolerance = builder.format_number(_CONE_TOLERANCE)
    positive = builder.add(builder.clip(weight, 0, math.inf) for weight in weights)
    negative = builder.add(builder.clip(f"(-{weight})", 0, math.inf) for weight in weights)
    builder.reject_rows(f"{positive} > {tolerance} AND {negative} > {tolerance}")
    return (
        f"CASE WHEN {positive} > {tolerance} THEN {builder.format_number(math.inf)} "
        f"WHEN {negative} > {tolerance} THEN {builder.format_number(-math.inf)} ELSE {eta} END"
    )


def translate_curve(predictor: CurvePredictor, builder: SqlBuilder) -> str:
    curve = predictor.curve
    parameters = dict(zip(curve.parameters, predictor.estimates.values, strict=True))
    value = translate_expression(builder, curve.expression, parameters)
    return builder.require_finite(value, MAX_CURVE_MAGNITUDE)


def translate_mixed(predictor: MixedPredictor, builder: SqlBuilder, *, random: bool = True) -> str:
    parts = [SqlDesign(builder, predictor.encoder).combine(predictor.estimates.values)]
    for term in predictor.terms if validate_boolean("random", random) else ():
        design = SqlDesign(builder, replace(term.encoder, null_space=None))
        for unit, effects in zip(np.eye(term.values.shape[1]), term.values.T, strict=True):
            parts.append(
                f"({design.combine(unit)} * {look_up_groups(builder, term.groups, effects)})"
            )
    return builder.add(parts)


def translate_cox(predictor: CoxPredictor, builder: SqlBuilder, *, scale: str = "link") -> str:
    is_risk = validate_choice("scale", scale, ("link", "risk")) == "risk"
    design, strata = SqlDesign(builder, predictor.encoder), predictor.strata
    if predictor.null_space is not None and predictor.null_coordinates is not None:
        coordinates = [look_up_groups(builder, strata, c) for c in predictor.null_coordinates.T]
        design.require_estimable(predictor.null_space, coordinates)
    values = predictor.estimates.values
    parts = [design.combine(values), look_up_groups(builder, strata, -predictor.means @ values)]
    eta = builder.add([*parts, *map(builder.read_number, filter(None, [predictor.offset]))])
    return exponentiate_clipped(builder, eta) if is_risk else eta


def look_up_groups(builder: SqlBuilder, groups: GroupIndex, values: FloatArray) -> str:
    """Return the element of `values` for each row's group, and reject the rows in none."""
    pairs, cells = zip(groups.sources, groups.values, strict=True), groups.cells.tolist()
    keys = [translate_levels(builder, source, levels) for source, levels in pairs]
    builder.require_cells(keys, cells)
    return builder.look_up(keys, cells, map(builder.format_number, values))


def translate_groups(
    expressions: Mapping[tuple[Any, ...], str], by: Sequence[str], builder: SqlBuilder
) -> str:
    """Select among `expressions` by the values of the columns `by`."""
    keys: list[LevelKey] = [
        builder.read_levels(name, [group[k] for group in expressions]) for k, name in enumerate(by)
    ]
    cells = [[index] * len(by) for index in range(len(expressions))]
    return builder.look_up(keys, cells, expressions.values())
