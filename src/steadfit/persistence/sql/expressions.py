"""The functions and operators of the formula language in SQL."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from steadfit.design.expressions import Expression
from steadfit.design.levels import MISSING_LEVEL
from steadfit.errors import SteadfitError
from steadfit.persistence.records.expressions import ExpressionEncoder, Tree
from steadfit.persistence.sql.builder import LevelKey, SqlBuilder
from steadfit.persistence.sql.dialects import MAX_EXPONENT

# SQL has no variables, so some functions repeat their argument, and nesting multiplies the length.
_MAX_EXPRESSION_LENGTH = 10_000_000
# Below this, three terms of log1p's series are more accurate than ln(1 + x).
_LOG1P_SERIES_LIMIT = 1e-4

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*"}
_CONDITIONS = {
    "equal": "{} = {}", "not_equal": "{} <> {}", "less": "{} < {}", "less_equal": "{} <= {}",
    "greater": "{} > {}", "greater_equal": "{} >= {}",
    "and": "{} <> 0 AND {} <> 0", "or": "{} <> 0 OR {} <> 0", "not": "{} = 0",
}  # fmt: skip
# Functions that every engine has, for all arguments. Doubles stay doubles, except in `sign`.
_TEMPLATES = {
    "I": "{0}", "plus": "{0}", "negate": "(-{0})", "abs": "abs({0})", "sign": "sign({0})",
    "floor": "floor({0})", "ceil": "ceil({0})", "arctan": "atan({0})",
    "sinh": "sinh({0})", "cosh": "cosh({0})", "tanh": "tanh({0})",
    # Halves go to the even neighbour, as in NumPy. The engines' own `round` functions disagree.
    "round": "CASE WHEN {0} - floor({0}) = 0.5 THEN 2 * floor({0} / 2 + 0.5) "
    "ELSE floor({0} + 0.5) END",
}  # fmt: skip


def translate_expression(
    builder: SqlBuilder, expression: Expression, parameters: Mapping[str, float] | None = None
) -> str:
    """Return `expression` as a double, which may be infinite, and reject its undefined rows."""
    parameters = parameters or {}
    tree = ExpressionEncoder(builder.inputs).encode_tree(expression.tree, list(parameters))
    return _translate_tree(builder, tree, parameters)


def translate_finite(builder: SqlBuilder, expression: Expression) -> str:
    """Return `expression` as a finite double, and reject the other rows."""
    value = translate_expression(builder, expression)
    return value if expression.column is not None else builder.require_finite(value)


def translate_levels(
    builder: SqlBuilder, source: Expression, levels: Any, has_missing_level: bool = False
) -> LevelKey:
    """Return the key that compares the class variable `source` with `levels`."""
    if source.column is None:
        return LevelKey(translate_finite(builder, source), [*map(builder.format_number, levels)])
    if has_missing_level:
        levels = [None if level == MISSING_LEVEL else level for level in levels]
    return builder.read_levels(source.column, levels)


def _translate_tree(builder: SqlBuilder, tree: Tree, parameters: Mapping[str, float]) -> str:
    match tree:
        case ["number", value]:
            return builder.format_number(float(value))
        case ["parameter", name]:
            return builder.format_number(parameters[name])
        case ["column", name]:
            return builder.read_number(name)
        case ["in", name, texts]:
            return _convert_condition(builder, _match_texts(builder, name, texts))
        case ["center" | "scale", operand, mean, *deviation]:
            value = builder.shift(_translate_tree(builder, operand, parameters), float(mean))
            return f"({value} / {builder.format_number(deviation[0])})" if deviation else value
        case ["divide", operand, ["number", divisor]] if divisor:
            value = _translate_tree(builder, operand, parameters)
            return f"({value} / {builder.format_number(float(divisor))})"
        case ["power", operand, ["number", int() as exponent]] if exponent >= 0:
            return f"power({_translate_tree(builder, operand, parameters)}, {exponent})"
    operands = [_translate_tree(builder, operand, parameters) for operand in tree[1:]]
    result = apply_function(builder, tree[0], *operands)
    if len(result) > _MAX_EXPRESSION_LENGTH:
        raise SteadfitError(
            f"The SQL for a term would exceed {_MAX_EXPRESSION_LENGTH:,} characters, because it "
            "nests too many functions. Compute part of it as a column, and fit again."
        )
    return result


def _convert_condition(builder: SqlBuilder, condition: str) -> str:
    one, zero = builder.format_number(1), builder.format_number(0)
    return f"CASE WHEN {condition} THEN {one} ELSE {zero} END"


def _match_texts(builder: SqlBuilder, name: str, texts: list[str]) -> str:
    """Return the condition that the column `name`, formatted as text, is among `texts`."""
    kind, levels = builder.inputs.columns[name].kind, list[Any](texts)
    if kind == "boolean":
        levels = [text == "True" for text in texts if text in ("True", "False")]
    elif kind == "number":
        levels = []
        for text in texts:
            with suppress(ValueError):
                levels.append(int(text) if text.lstrip("-").isdigit() else float(text))
    key = builder.read_levels(name, [*levels, None])
    builder.reject_rows(f"{key.value} IS NULL")
    return key.match_any()


def apply_function(builder: SqlBuilder, tag: str, x: str, y: str = "") -> str:
    """Apply the function or operator `tag` of the saved-model format to `x`, or to `x` and `y`."""
    number, dialect = builder.format_number, builder.dialect

    def apply(inner_tag: str, *operands: str) -> str:
        return apply_function(builder, inner_tag, *operands)

    if tag in _OPERATORS:
        return f"({x} {_OPERATORS[tag]} {y})"
    if tag in _CONDITIONS:
        return _convert_condition(builder, _CONDITIONS[tag].format(x, y))
    if tag in _TEMPLATES:
        value = _TEMPLATES[tag].format(x)
        return dialect.cast_number(value) if tag == "sign" else value
    match tag:
        case "divide":
            builder.reject_rows(f"{x} = 0 AND {y} = 0")
            # `nullif` prevents an error where PostgreSQL evaluates constants in advance.
            return f"coalesce({x} / nullif({y}, 0), {x} * {number(math.inf)})"
        case "modulo":
            builder.reject_rows(f"{y} = 0")
            return f"({x} - {y} * floor({x} / {y}))"
        case "power":
            builder.reject_rows(f"{x} < 0 AND {y} <> floor({y})")
            return f"CASE WHEN {x} = 0 AND {y} < 0 THEN {number(math.inf)} ELSE power({x}, {y}) END"
        case "minimum" | "maximum":
            return f"{dialect.least if tag == 'minimum' else dialect.greatest}({x}, {y})"
        case "sqrt":
            builder.reject_rows(f"{x} < 0")
            return f"sqrt({x})"
        case "exp":
            return dialect.exponentiate(x)
        case "expm1":
            return f"(tanh({x} / 2) * ({dialect.exponentiate(x)} + 1))"
        case "expit":
            return f"(1 / (1 + {exponentiate_clipped(builder, f'(-{x})')}))"
        case "log":
            builder.reject_rows(f"{x} < 0")
            return f"coalesce(ln(nullif({x}, 0)), {number(-math.inf)})"
        case "log2" | "log10":
            # The quotient is inexact at a power of the base, which `floor` would expose.
            base = number(int(tag.removeprefix("log")))
            quotient = f"{apply('log', x)} / ln({base})"
            integer = f"floor({quotient} + 0.5)"
            return f"CASE WHEN power({base}, {integer}) = {x} THEN {integer} ELSE {quotient} END"
        case "log1p":
            return (
                f"CASE WHEN abs({x}) < {number(_LOG1P_SERIES_LIMIT)} THEN {x} * (1 - {x} * "
                f"({number(0.5)} - {x} / 3)) ELSE {apply('log', f'(1 + {x})')} END"
            )
        case "logit":
            return f"({apply('log', x)} - {apply('log', f'(1 - {x})')})"
        case "sin" | "cos" | "tan":
            return f"{tag}({builder.require_finite(x)})"
        case "arcsin" | "arccos":
            builder.reject_rows(f"abs({x}) > 1")
            return f"a{tag.removeprefix('arc')}({x})"
        case "yeo_johnson":
            logarithm = apply("log1p", f"abs({x})")
            power = f"CASE WHEN {x} < 0 THEN 2 - {y} ELSE {y} END"
            ratio = f"{apply('expm1', f'({power} * {logarithm})')} / nullif({power}, 0)"
            return f"({apply('sign', x)} * coalesce({ratio}, {logarithm}))"
    raise ValueError(f"SQL has no translation of {tag}.")


def exponentiate_clipped(builder: SqlBuilder, value: str) -> str:
    """Return exp(`value`) between 1e-304 and 1e304, with one copy of `value`."""
    return f"exp({builder.clip(value, -MAX_EXPONENT, MAX_EXPONENT)})"
