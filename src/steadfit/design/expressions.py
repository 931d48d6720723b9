"""Arithmetic in formulas, parsed to a syntax tree that is interpreted without `eval`."""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray
from steadfit.design.tokens import split_top_level, tokenize
from steadfit.errors import SteadfitError, format_list

MAX_EXPRESSION_DEPTH = 150


def _transform_yeo_johnson(values: Any, power: Any) -> Any:
    logs = np.sign(values) * np.log1p(np.abs(values))
    return logs * special.exprel(np.where(logs < 0, power - 2, power) * logs)


CONSTANTS = {"pi": np.pi}
UNARY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs, "sign": np.sign, "sqrt": np.sqrt, "exp": np.exp, "expm1": np.expm1,
    "log": np.log, "log2": np.log2, "log10": np.log10, "log1p": np.log1p,
    "sin": np.sin, "cos": np.cos, "tan": np.tan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh,
    "arcsin": np.arcsin, "arccos": np.arccos, "arctan": np.arctan,
    "floor": np.floor, "ceil": np.ceil, "round": np.round,
    "logit": special.logit, "expit": special.expit,
}  # fmt: skip
BINARY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "minimum": np.minimum,
    "maximum": np.maximum,
    "yeo_johnson": _transform_yeo_johnson,
}
# Aliases, mostly from R. The parser replaces them with the canonical names above.
FUNCTION_ALIASES = {
    "asin": "arcsin", "acos": "arccos", "atan": "arctan", "ceiling": "ceil", "ln": "log",
    "pmin": "minimum", "pmax": "maximum", "plogis": "expit", "qlogis": "logit",
    "factor": "C", "as.factor": "C",
}  # fmt: skip
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.power, ast.Mod: np.mod, ast.USub: np.negative, ast.UAdd: np.positive,
    ast.Eq: np.equal, ast.NotEq: np.not_equal, ast.Lt: np.less, ast.LtE: np.less_equal,
    ast.Gt: np.greater, ast.GtE: np.greater_equal,
    ast.And: np.logical_and, ast.Or: np.logical_or, ast.Not: np.logical_not,
}  # fmt: skip
# `&` and `|` become `and` and `or`, which have lower precedence than comparisons, as in R.
_PYTHON_OPERATORS = {"^": "**", "&": "and", "|": "or", "!": "not", "%%": "%", "%in%": "in"}
_LITERALS = {"True": "True", "TRUE": "True", "False": "False", "FALSE": "False"}


class Scope(Protocol):
    """The data that an expression can access."""

    def get_column(self, name: str) -> FloatArray: ...

    def match_values(self, name: str, values: list[Any]) -> BoolArray: ...

    def get_moments(self, key: str, values: FloatArray) -> tuple[float, float]: ...


@dataclass(frozen=True, eq=False)
class Expression:
    """`text` is as the user wrote it. Names in `tree` are column names, without backticks."""

    text: str
    tree: ast.expr

    @classmethod
    def from_column(cls, name: str) -> "Expression":
        return cls(name, ast.Name(name))

    @cached_property
    def key(self) -> str:
        """A canonical form, equal for expressions that differ only in whitespace or aliases."""
        return ast.dump(self.tree)

    @cached_property
    def column(self) -> str | None:
        """The name, if this is a bare column."""
        return self.tree.id if isinstance(self.tree, ast.Name) else None

    @cached_property
    def function(self) -> str | None:
        """The function's name, if this is a call."""
        return _get_function_name(self.tree)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The referenced columns, parameters and constants, in order of appearance."""
        return tuple(dict.fromkeys(_collect_names(self.tree)))

    @cached_property
    def arguments(self) -> tuple["Expression", ...]:
        """The positional arguments of a call."""
        assert isinstance(self.tree, ast.Call)
        texts = split_top_level(self.text[self.text.index("(") + 1 : self.text.rindex(")")], ",")
        return tuple(parse_expression(text) for text in texts[: len(self.tree.args)])

    def parse_options(self, *allowed: str) -> dict[str, Any]:
        """Return the keyword arguments of a call, which must be literals named in `allowed`."""
        assert isinstance(self.tree, ast.Call)
        options = {
            str(keyword.arg): self._parse_literal_node(keyword.value)
            for keyword in self.tree.keywords
        }
        if unknown := [name for name in options if name not in allowed]:
            hint = f"Its options are {format_list(allowed)}." if allowed else "It has none."
            raise SteadfitError(f"{self.text}: there is no option {unknown[0]!r}. {hint}")
        return options

    def parse_literal(self) -> Any:
        """Return the value of a number, a string literal, or a list of them."""
        return self._parse_literal_node(self.tree)

    def _parse_literal_node(self, node: ast.expr) -> Any:
        try:
            return ast.literal_eval(node)
        except ValueError:
            raise SteadfitError(
                f"{self.text}: expected a number, a quoted string, or a list of them."
            ) from None

    def evaluate(self, scope: Scope, parameters: Mapping[str, Any] | None = None) -> Any:
        """Return an array or a scalar. Invalid arithmetic gives NaN, which the caller reports."""
        if self.column is not None and not parameters:
            return scope.get_column(self.column)
        with np.errstate(all="ignore"):
            return _Evaluator(self, scope, parameters or {}).evaluate_node(self.tree)


def parse_expression(text: str) -> Expression:
    """Parse `text`, in which `^` is a power and names may contain dots or be in backticks."""
    identifiers: list[str] = []
    python_tokens = []
    for token in tokenize(text):
        if token.text in _LITERALS:
            python_tokens.append(_LITERALS[token.text])
        elif token.kind in ("name", "quoted"):
            python_tokens.append(f"_{len(identifiers)}")
            identifiers.append(token.text.strip("`"))
        elif token.kind == "string":
            python_tokens.append(repr(token.text[1:-1]))
        else:
            python_tokens.append(_PYTHON_OPERATORS.get(token.text, token.text))
    try:
        tree = _restore_names(ast.parse(" ".join(python_tokens), mode="eval").body, identifiers, 0)
    except (SyntaxError, RecursionError, MemoryError):
        raise SteadfitError(
            f"Cannot read {text.strip()!r}. A column name with spaces goes in backticks, "
            "and a test for equality is written ==."
        ) from None
    assert isinstance(tree, ast.expr)
    if isinstance(tree, ast.Name):
        return Expression(tree.id, tree)
    return Expression(re.sub(r"\s+", " ", text.strip()), tree)


def _restore_names(node: ast.AST, identifiers: list[str], depth: int) -> ast.AST:
    """Replace placeholders with `identifiers`, and convert R's `c(...)` to a tuple."""
    if depth > MAX_EXPRESSION_DEPTH:
        raise SteadfitError(f"An expression may chain at most {MAX_EXPRESSION_DEPTH} operations.")
    for field, child in ast.iter_fields(node):
        if isinstance(child, list):
            setattr(node, field, [_restore_names(item, identifiers, depth + 1) for item in child])
        elif isinstance(child, ast.AST):
            setattr(node, field, _restore_names(child, identifiers, depth + 1))
    if isinstance(node, ast.Name):
        node.id = identifiers[int(node.id[1:])]
    elif isinstance(node, ast.keyword) and node.arg:
        node.arg = identifiers[int(node.arg[1:])]
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        name = node.func.id.removeprefix("np.")
        node.func.id = FUNCTION_ALIASES.get(name, name)
        if name == "c":
            return ast.Tuple(node.args, ast.Load())
    return node


def _get_function_name(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def _collect_names(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name):
        return [node.id]
    children = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return [name for child in children for name in _collect_names(child)]


@dataclass(frozen=True)
class _Evaluator:
    expression: Expression
    scope: Scope
    parameters: Mapping[str, Any]

    def evaluate_float(self, node: ast.expr) -> Any:
        return np.asarray(self.evaluate_node(node), dtype=float)

    def evaluate_node(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return (
                    self.parameters[name]
                    if name in self.parameters
                    else self.scope.get_column(name)
                )
            case ast.Constant(int() | float() as constant):
                return float(str(constant + 0))  # Via str, overflow gives inf, not an error.
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)](
                    self.evaluate_float(left), self.evaluate_float(right)
                )
            case ast.UnaryOp(ast.Not() as operator, operand):
                return self.evaluate_logical(operator, [operand])
            case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)](self.evaluate_float(operand))
            case ast.BoolOp(operator, [first, second]):
                return self.evaluate_logical(operator, [first, second])
            case ast.BoolOp(operator, [first, *others]):
                return self.evaluate_logical(operator, [first, ast.BoolOp(operator, others)])
            case ast.Compare(left, [operator], [right]):
                return self.evaluate_comparison(left, operator, right)
            case ast.Compare(left, [operator, *operators], [right, *others]):
                pair = ast.Compare(left, [operator], [right]), ast.Compare(right, operators, others)
                return self.evaluate_logical(ast.And(), list(pair))
            case ast.Call(ast.Name(name), arguments, keywords):
                return self.evaluate_call(name, arguments, bool(keywords))
        raise SteadfitError(f"{self.expression.text} is not arithmetic on columns and numbers.")

    def evaluate_logical(self, operator: ast.AST, operands: list[ast.expr]) -> Any:
        """Apply a comparison or boolean `operator`. A NaN operand gives NaN instead of False."""
        values = np.broadcast_arrays(*map(self.evaluate_float, operands))
        result, invalid = _OPERATORS[type(operator)](*values), np.isnan(values).any(axis=0)
        return np.where(invalid, np.nan, result) if invalid.any() else result

    def evaluate_comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Any:
        if isinstance(left, ast.Constant) and isinstance(left.value, str):
            left, right = right, left
        is_text = isinstance(right, ast.Constant) and isinstance(right.value, str)
        if not is_text and not isinstance(operator, ast.In):
            return self.evaluate_logical(operator, [left, right])
        if not isinstance(left, ast.Name) or not isinstance(operator, ast.Eq | ast.NotEq | ast.In):
            raise SteadfitError(
                f"{self.expression.text}: compare text with a column, by ==, != or %in%."
            )
        literal = Expression(self.expression.text, right).parse_literal()
        values = list(literal) if isinstance(literal, list | tuple) else [literal]
        return self.scope.match_values(left.id, values) != isinstance(operator, ast.NotEq)

    def evaluate_call(self, name: str, arguments: list[ast.expr], has_options: bool) -> Any:
        function_names = ["I", "center", "scale", *UNARY_FUNCTIONS, *BINARY_FUNCTIONS]
        if name not in function_names:
            hint = f"Arithmetic may use {format_list(function_names, 50)}."
            if name in ("offset", "strata", "weights"):
                hint = f"Name the column in the option {name}= instead."
            raise SteadfitError(f"{self.expression.text}: {name}() cannot be used here. {hint}")
        argument_count = 2 if name in BINARY_FUNCTIONS else 1
        if len(arguments) != argument_count or has_options:
            expected_arguments = "two arguments" if argument_count == 2 else "one argument"
            raise SteadfitError(f"{self.expression.text}: {name}() takes {expected_arguments}.")
        if name == "I":
            return self.evaluate_node(arguments[0])
        values = [self.evaluate_float(argument) for argument in arguments]
        if name not in ("center", "scale"):
            return (UNARY_FUNCTIONS | BINARY_FUNCTIONS)[name](*values)
        mean, standard_deviation = self.scope.get_moments(ast.dump(arguments[0]), values[0])
        return (values[0] - mean) / (standard_deviation if name == "scale" else 1.0)
