"""From predictors to a saved-model file, and to SQL."""

import inspect
import json
import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

from steadfit.design.columns import normalize_level
from steadfit.errors import SteadfitError
from steadfit.persistence.document import (
    FORMAT_NAME,
    FORMAT_VERSION,
    compute_checksum,
    format_document,
)
from steadfit.persistence.predictor_types import PREDICTOR_TYPES, find_type_tag
from steadfit.persistence.records.expressions import ExpressionEncoder
from steadfit.persistence.records.values import Record, encode_level, encode_number
from steadfit.persistence.sql.builder import SqlBuilder
from steadfit.prediction.base import Predictor
from steadfit.rendering.files import PathLike, convert_to_json_types, write_text

_LIBRARIES = ("steadfit", "numpy", "scipy", "pandas")


class FitDescription(NamedTuple):
    """What a file says about a fit. Only `predictor` affects predictions."""

    model: str
    formula: str
    options: Mapping[str, Any]
    nobs: int
    note_codes: Sequence[str]  # Not the texts, which may name rows.
    coefficients: Iterable[tuple[str, float, float]]  # Name, estimate and standard error.
    predictor: Predictor


def build_document(
    fits: Sequence[tuple[Mapping[str, Any], FitDescription]],
    read_options: Mapping[str, Any] | None = None,
) -> Record:
    """Return the content of a file for `fits`: pairs of group values by column, and a fit."""
    first_group, first_fit = fits[0]
    records = [_encode_fit(group, fit) for group, fit in fits]
    document = {
        "format": FORMAT_NAME,
        "format_version": FORMAT_VERSION,
        "versions": {name: version(name) for name in _LIBRARIES}
        | {"python": platform.python_version()},
        "model": first_fit.model,
        "formula": first_fit.formula,
        "options": _encode_options(first_fit.options),
        "read_options": _encode_options(read_options or {}),
        "by": list(first_group),
        "fits": records,
    }
    return document | {"checksum": compute_checksum(document)}


def write_document(document: Record, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    write_text(format_document(document), path, inputs=inputs)


def _encode_options(options: Mapping[str, Any]) -> Any:
    """Write 2.0 as 2, as other JSON tools do, so that they preserve the checksum."""
    text = json.dumps(convert_to_json_types(options))
    return json.loads(text, parse_float=lambda number: normalize_level(float(number)))


def _encode_fit(group: Mapping[str, Any], fit: FitDescription) -> Record:
    tag, expressions = find_type_tag(fit.predictor), ExpressionEncoder(fit.predictor.inputs)
    predictor = {"type": tag} | PREDICTOR_TYPES[tag].encode(fit.predictor, expressions)
    return {
        "group": [encode_level(value) for value in group.values()],
        "nobs": fit.nobs,
        "notes": list(fit.note_codes),
        "coefficients": [
            {"name": name, "estimate": encode_number(estimate), "se": encode_number(error)}
            for name, estimate, error in fit.coefficients
        ],
        "inputs": expressions.encode_inputs(),
        "predictor": predictor,
    }


def translate_predictor(
    predictor: Predictor, dialect: str, table: str | None, options: Mapping[str, Any]
) -> str:
    """Return the SQL expression that equals `predictor.predict(..., **options)`."""
    translate = PREDICTOR_TYPES[find_type_tag(predictor)].translate
    check_option_names("to_sql", translate, options)
    builder = SqlBuilder(dialect, predictor.inputs, table)
    return builder.finish(translate(predictor, builder, **options))


def check_option_names(action: str, function: Callable[..., Any], names: Iterable[str]) -> None:
    """Raise if one of `names` is not a keyword-only parameter of `function`."""
    for name in names:
        parameter = inspect.signature(function).parameters.get(name)
        if parameter is None or parameter.kind is not parameter.KEYWORD_ONLY:
            raise SteadfitError(f"{action} has no option {name!r} for this model.")
