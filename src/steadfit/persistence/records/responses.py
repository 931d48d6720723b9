"""The records of a family with its link, and of a separation."""

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.matrix import DesignEncoder
from steadfit.errors import SteadfitError, format_list
from steadfit.persistence.records.expressions import ExpressionDecoder, ExpressionEncoder
from steadfit.persistence.records.values import (
    Record,
    decode_array,
    decode_matrix,
    encode_array,
    encode_matrix,
    encode_number,
    require,
)
from steadfit.prediction.generalized import ResponseModel, SeparationCone
from steadfit.solvers.glm.families import FAMILIES
from steadfit.solvers.glm.level_separation import build_orthant
from steadfit.solvers.glm.links import LINKS, CustomLink, Link, PowerLink, build_power_link
from steadfit.solvers.glm.negative_binomial import NegativeBinomial
from steadfit.solvers.glm.separation import Separation, reduce_separation
from steadfit.solvers.linalg.storage import is_sparse

# The names of families and links in a file are the values of the options `family` and `link`.


def encode_response(response: ResponseModel, expressions: ExpressionEncoder) -> Record:
    family = response.family
    return {
        "family": family.name,
        "theta": encode_number(family.theta) if isinstance(family, NegativeBinomial) else None,
        "link": encode_link(response.link, "saved"),
        "offsets": [expressions.encode(offset) for offset in response.offsets],
        "weights": expressions.encode_name(response.weights),
        "dispersion": encode_number(response.dispersion),
        "is_dispersion_fixed": response.is_dispersion_fixed,
        "df": encode_number(response.df),
    }


def decode_response(record: Record, expressions: ExpressionDecoder) -> ResponseModel:
    name, theta = record["family"], record["theta"]
    require((theta is None) == (name in FAMILIES), "theta must be given for negbin, and no other")
    return ResponseModel(
        FAMILIES[name] if theta is None else NegativeBinomial(float(theta)),
        decode_link(record["link"]),
        tuple(expressions.decode(offset) for offset in record["offsets"]),
        expressions.decode_name(record["weights"]),
        float(record["dispersion"]),
        record["is_dispersion_fixed"],
        float(record["df"]),
    )


def decode_link(link: str | float) -> Link:
    return LINKS[link] if isinstance(link, str) else build_power_link(link)


def encode_link(link: Link, action: str) -> str | float:
    """Return the name of `link`, or its exponent. A custom link cannot undergo `action`."""
    if isinstance(link, CustomLink):
        functions = link.to_predictor, link.to_mean, link.mean_derivative
        names = ", ".join(getattr(item, "__name__", type(item).__name__) for item in functions)
        raise SteadfitError(
            f"The custom link ({names}) cannot be {action}, because it is Python code. Fit with a "
            f"power, or one of the links {format_list(LINKS)}."
        )
    if isinstance(link, PowerLink) and link.name not in LINKS:
        return encode_number(link.exponent)
    return link.name


def encode_separation(cone: SeparationCone | None, design: DesignEncoder) -> Record | None:
    if cone is None:
        return None
    if is_sparse(cone.undetermined):
        return {"orthant": encode_matrix(cone.undetermined)}
    _check_separating_covariates(cone.undetermined, design)
    separation = reduce_separation(cone.separation, cone.undetermined)
    return {
        "undetermined": encode_array(cone.undetermined),
        "direction": encode_array(separation.direction),
        "basis": encode_array(separation.basis),
        "constraints": encode_array(separation.constraints),
    }


def _check_separating_covariates(undetermined: FloatArray, design: DesignEncoder) -> None:
    """Raise if the boundary of the separation would be a list of training rows.

    With one covariate it is a pair of values in each cell, like a cut.
    """
    is_involved = np.abs(design.coding @ undetermined).sum(axis=1) > 0
    names = {
        name: None
        for effect in design.layout.effects
        if is_involved[effect.columns].any()
        for covariate in effect.covariates
        for name in design.inputs.list_names([covariate.source])
    }
    if len(names) > 1:
        raise SteadfitError(
            f"This fit cannot be saved: {format_list(names)} separate the outcome, so its "
            "predictions are defined by the training rows on the boundary, and a saved model holds "
            'no rows. Drop a term, or fit a binomial model with method="firth".'
        )


def decode_separation(record: Record | None, width: int) -> SeparationCone | None:
    if record is None:
        return None
    if "orthant" in record:
        orthant = decode_matrix(record["orthant"], "separation.orthant", width)
        return SeparationCone(build_orthant(np.zeros(0, dtype=bool), orthant), orthant)
    basis = decode_array(record["basis"], "separation.basis", width, None)
    separation = Separation(
        np.zeros(0, dtype=bool),
        decode_array(record["direction"], "separation.direction", width),
        basis,
        decode_array(record["constraints"], "separation.constraints", None, basis.shape[1]),
    )
    undetermined = decode_array(record["undetermined"], "separation.undetermined", width, None)
    return SeparationCone(separation, undetermined)
