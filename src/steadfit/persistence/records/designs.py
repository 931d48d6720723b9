"""The record of a design: variables, terms, coding and null space."""

from itertools import pairwise

import numpy as np

from steadfit.design.bases import (
    Basis,
    BSplineBasis,
    Covariate,
    NaturalCubicBasis,
    OrthogonalPolynomialBasis,
    TruncatedPowerBasis,
)
from steadfit.design.effect import Effect, Factor, check_column_count
from steadfit.design.estimability import NullSpace
from steadfit.design.expressions import Expression
from steadfit.design.layout import SingularLayout
from steadfit.design.levels import ClassVariable
from steadfit.design.matrix import DesignEncoder
from steadfit.persistence.records.expressions import ExpressionDecoder, ExpressionEncoder
from steadfit.persistence.records.values import (
    Record,
    decode_array,
    decode_ascending,
    decode_indices,
    encode_array,
    encode_level,
    encode_number,
    require,
)
from steadfit.solvers.linalg.block_matrix import CHUNK_SIZE
from steadfit.solvers.linalg.storage import MatrixEntries, StoredMatrix


def encode_design(design: DesignEncoder, expressions: ExpressionEncoder) -> Record:
    effects, classes = design.layout.effects, design.layout.classes
    by_key = {item.key: item for effect in effects for item in effect.covariates}
    keys = sorted(by_key)  # The order of the covariates within an effect.
    return {
        "classes": [
            {
                "source": expressions.encode(variable.source),
                "levels": [encode_level(level) for level in variable.levels],
            }
            for variable in classes
        ],
        "missing_levels": sorted(design.missing_levels),
        "covariates": [_encode_covariate(by_key[key], expressions) for key in keys],
        "terms": [
            {
                "name": effect.name,
                "classes": [classes.index(variable) for variable in effect.classes],
                "covariates": [keys.index(item.key) for item in effect.covariates],
                "cells": effect.cells.tolist(),
            }
            for effect in effects
        ],
        "coding": _encode_coding(design),
        "null_space": encode_null_space(design.null_space),
    }


def decode_design(record: Record, expressions: ExpressionDecoder) -> DesignEncoder:
    classes = [_decode_class(item, expressions) for item in record["classes"]]
    covariates = [
        _decode_covariate(item, index, expressions)
        for index, item in enumerate(record["covariates"])
    ]
    effects: list[Effect] = []
    for term in record["terms"]:
        effects.append(_decode_term(term, classes, covariates, effects[-1].stop if effects else 0))
    width = effects[-1].stop
    # Only an absorbed effect, whose cells the file lists, can exceed the limit of columns.
    listed_count = max(len(effect.cells) for effect in effects)
    check_column_count("terms", width - listed_count)
    return DesignEncoder(
        expressions.inputs,
        SingularLayout(tuple(effects)),
        _decode_coding(record["coding"], width),
        tuple(item["name"] for item in record["coding"]),
        frozenset(record["missing_levels"]),
        decode_null_space(record["null_space"], width),
    )


def encode_null_space(null_space: NullSpace | None) -> Record | None:
    if null_space is None:
        return None
    return {"basis": encode_array(null_space.basis), "scales": encode_array(null_space.scales)}


def decode_null_space(record: Record | None, width: int) -> NullSpace | None:
    if record is None:
        return None
    scales = decode_array(record["scales"], "null_space.scales", width)
    require((scales > 0).all(), "null_space.scales is not positive")
    return NullSpace(decode_array(record["basis"], "null_space.basis", width, None), scales)


def _decode_class(record: Record, expressions: ExpressionDecoder) -> ClassVariable:
    source = expressions.decode(record["source"])
    expressions.record_labels(source, record["levels"])
    # The coding matrix is saved whole, so the variable itself needs only indicators.
    return ClassVariable(source, tuple(record["levels"]), "glm", 0)


def _decode_term(
    record: Record, classes: list[ClassVariable], covariates: list[Covariate], start: int
) -> Effect:
    name = f"the term {record['name']}"
    term_classes = [classes[k] for k in decode_indices(record["classes"], name, len(classes), None)]
    indices = decode_indices(record["covariates"], name, len(covariates), None)
    require((np.diff(indices) >= 0).all(), f"the covariates of {name} are not ascending")
    level_counts = [len(variable.levels) for variable in term_classes]
    cells = decode_indices(record["cells"], name, level_counts, None, len(term_classes))
    if len(term_classes) < 2:
        expected_cells = list(map(list, np.ndindex(*level_counts)))
        require(cells.tolist() == expected_cells, f"the cells of {name} are not its levels")
    variables: list[ClassVariable | Covariate] = [*term_classes, *(covariates[k] for k in indices)]
    return Effect(tuple(Factor(item.name, item) for item in variables), cells, start)


def _encode_coding(design: DesignEncoder) -> list[Record]:
    entries = MatrixEntries.from_array(design.coding.T)
    starts = np.searchsorted(entries.rows, np.arange(len(design.names) + 1)).tolist()
    columns, weights = entries.columns.tolist(), encode_array(entries.values)
    return [
        {"name": name, "columns": columns[start:stop], "weights": weights[start:stop]}
        for name, (start, stop) in zip(design.names, pairwise(starts), strict=True)
    ]


def _decode_coding(records: list[Record], width: int) -> StoredMatrix:
    for record in records:
        name = f"the coding of {record['name']}"
        require(len(record["columns"]) == len(record["weights"]), f"{name} has unequal lengths")
        require(
            max(record["columns"], default=0) < width, f"{name} has an index that is out of range"
        )
    rows = np.array([row for record in records for row in record["columns"]], dtype=np.int64)
    values = np.array([weight for record in records for weight in record["weights"]], dtype=float)
    columns = np.repeat(np.arange(len(records)), [len(record["columns"]) for record in records])
    entries = MatrixEntries(rows, columns, values, (width, len(records)))
    return entries.to_matrix(use_sparse=width * len(records) > max(CHUNK_SIZE, 20 * len(values)))


def _encode_covariate(covariate: Covariate, expressions: ExpressionEncoder) -> Record:
    return {
        "text": covariate.factor.text,
        "source": expressions.encode(covariate.source),
        "basis": None if covariate.basis is None else encode_basis(covariate.basis),
        "basis_index": covariate.basis_index,
    }


def _decode_covariate(record: Record, index: int, expressions: ExpressionDecoder) -> Covariate:
    basis = None if record["basis"] is None else decode_basis(record["basis"])
    basis_index = record["basis_index"]
    require(
        basis_index is None or (basis is not None and basis_index < basis.width),
        f"basis_index of {record['text']} is out of range",
    )
    # An effect sorts its covariates by the key of their factor, and the file gives that order.
    factor = Expression(record["text"], Expression.from_column(f"{index:09d}").tree)
    return Covariate(factor, expressions.decode(record["source"]), basis, basis_index=basis_index)


def encode_basis(basis: Basis) -> Record:
    match basis:
        case BSplineBasis(knots=knots, degree=degree):
            return {"type": "b_spline", "knots": encode_array(knots), "degree": degree}
        case TruncatedPowerBasis(knots=knots, degree=degree):
            return {"type": "truncated_power", "knots": encode_array(knots), "degree": degree}
        case NaturalCubicBasis(knots=knots):
            return {"type": "natural_cubic", "knots": encode_array(knots)}
        case OrthogonalPolynomialBasis(origin=origin, centers=centers, norms=norms):
            return {
                "type": "orthogonal_polynomial",
                "origin": encode_number(origin),
                "centers": encode_array(centers),
                "norms": encode_array(norms),
            }
    raise TypeError(f"The format has no record for {type(basis).__name__}.")


def decode_basis(record: Record) -> Basis:
    match record["type"]:
        case "b_spline":
            degree = int(record["degree"])
            knots = decode_ascending(record["knots"], "knots", 2 * degree + 2)
            require(knots[degree] < knots[-degree - 1], "the knots of a B-spline span no interval")
            return BSplineBasis(knots, degree)
        case "truncated_power":
            return TruncatedPowerBasis(
                decode_ascending(record["knots"], "knots"), int(record["degree"])
            )
        case "natural_cubic":
            return NaturalCubicBasis(decode_ascending(record["knots"], "knots", 3))
    centers = decode_array(record["centers"], "centers", None)
    norms = decode_array(record["norms"], "norms", len(centers) + 1)
    return OrthogonalPolynomialBasis(float(record["origin"]), centers, norms)
