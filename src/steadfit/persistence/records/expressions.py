"""Expressions as trees of JSON arrays, such as `["log", ["column", "dose"]]`.

Unlike formula text, a tree keeps its meaning when the parser changes. SQL is generated from it.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

from steadfit.design.columns import normalize_level
from steadfit.design.expressions import CONSTANTS, Expression
from steadfit.design.sample import InputColumn, ModelInputs
from steadfit.errors import SteadfitError
from steadfit.persistence.records.values import Record, encode_number, require

Tree = list[Any]

_ARITHMETIC: dict[str, type[ast.operator]] = {
    "add": ast.Add, "subtract": ast.Sub, "multiply": ast.Mult, "divide": ast.Div,
    "power": ast.Pow, "modulo": ast.Mod,
}  # fmt: skip
_COMPARISONS: dict[str, type[ast.cmpop]] = {
    "equal": ast.Eq, "not_equal": ast.NotEq, "less": ast.Lt, "less_equal": ast.LtE,
    "greater": ast.Gt, "greater_equal": ast.GtE,
}  # fmt: skip
_CONNECTIVES: dict[str, type[ast.boolop]] = {"and": ast.And, "or": ast.Or}
_PREFIXES: dict[str, type[ast.unaryop]] = {"negate": ast.USub, "plus": ast.UAdd, "not": ast.Not}
_TAGS: dict[type[ast.AST], str] = {
    operator: tag
    for table in (_ARITHMETIC, _COMPARISONS, _CONNECTIVES, _PREFIXES)
    for tag, operator in table.items()
}
# The tag of a function is its canonical name in the formula language, which is stable.
_COLUMN_TYPES = ("number", "text", "boolean", "category", "date")


class ExpressionEncoder:
    """Encodes the expressions of one model, and collects the columns that they use."""

    def __init__(self, inputs: ModelInputs) -> None:
        self.inputs = inputs
        self.used_names: dict[str, None] = {}

    def encode_inputs(self) -> list[Record]:
        """Return the used columns. The response is not among them."""
        columns = {name: self.inputs.columns[name] for name in self.used_names}
        assert all(column.kind in _COLUMN_TYPES for column in columns.values())
        return [
            {"name": name, "column": column.name, "type": column.kind}
            for name, column in columns.items()
        ]

    def encode_name(self, name: str | None) -> str | None:
        if name is not None:
            self.used_names[name] = None
        return name

    def encode(self, expression: Expression, parameters: Sequence[str] = ()) -> Record:
        return {"text": expression.text, "tree": self.encode_tree(expression.tree, parameters)}

    def encode_tree(self, node: ast.expr, parameters: Sequence[str] = ()) -> Tree:
        def encode_call(tag: str, *operands: ast.expr) -> Tree:
            return [tag, *(self.encode_tree(operand, parameters) for operand in operands)]

        match node:
            case ast.Name(name) if name in parameters:
                return ["parameter", name]
            case ast.Name(name) if name in self.inputs.columns:
                return ["column", self.encode_name(name)]
            case ast.Name(name):
                return ["number", CONSTANTS[name]]
            case ast.Constant(int() | float() as constant):
                return ["number", encode_number(float(str(constant + 0)))]
            case ast.BinOp(left, operator, right):
                return encode_call(_TAGS[type(operator)], left, right)
            case ast.UnaryOp(prefix, operand):
                return encode_call(_TAGS[type(prefix)], operand)
            case ast.BoolOp(connective, operands):
                trees = [self.encode_tree(operand, parameters) for operand in operands]
                return _join_trees(_TAGS[type(connective)], trees)
            case ast.Compare(first, operators, others):
                links = zip([first, *others], operators, others, strict=False)
                return _join_trees("and", [self._encode_link(*link, parameters) for link in links])
            case ast.Call(ast.Name("center" | "scale" as name), [argument]):
                moments = self.inputs.moments.get(ast.dump(argument), (0.0, 1.0))
                used_moments = moments if name == "scale" else moments[:1]
                return [*encode_call(name, argument), *map(encode_number, used_moments)]
            case ast.Call(ast.Name(name), arguments):
                return encode_call(name, *arguments)
        raise SteadfitError(f"{ast.unparse(node)} cannot be saved: it is not arithmetic.")

    def _encode_link(
        self, left: ast.expr, operator: ast.cmpop, right: ast.expr, parameters: Sequence[str]
    ) -> Tree:
        """Encode one comparison of a chain such as `0 < x < 1`."""
        if _is_text(left):
            left, right = right, left
        if not _is_text(right) and not isinstance(operator, ast.In):
            operands = (self.encode_tree(operand, parameters) for operand in (left, right))
            return [_TAGS[type(operator)], *operands]
        assert isinstance(left, ast.Name)
        literal = ast.literal_eval(right)
        values = literal if isinstance(literal, list | tuple) else [literal]
        tree = ["in", self.encode_name(left.id), [str(normalize_level(item)) for item in values]]
        return ["not", tree] if isinstance(operator, ast.NotEq) else tree


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _join_trees(tag: str, trees: list[Tree]) -> Tree:
    return reduce(lambda left, right: [tag, left, right], trees)


class ExpressionDecoder:
    """Decodes the expressions of one model, and collects its centering and its columns' labels."""

    def __init__(self, records: list[Record]) -> None:
        columns = {item["name"]: InputColumn(item["column"], item["type"]) for item in records}
        self.inputs = ModelInputs(columns, {})
        self.labels: dict[str, set[Any]] = defaultdict(set)

    def decode_name(self, name: str | None) -> str | None:
        require(name is None or name in self.inputs.columns, f"inputs lacks the column {name!r}")
        return name

    def record_labels(self, source: Expression, labels: Iterable[Any]) -> None:
        """Record that the model knows `labels` as values of `source`, if that is a column."""
        if source.column is not None:
            self.labels[source.column].update(labels)

    def decode(self, record: Record, parameters: Sequence[str] = ()) -> Expression:
        return Expression(record["text"], self._decode_tree(record["tree"], parameters))

    def _decode_tree(self, tree: Tree, parameters: Sequence[str]) -> ast.expr:
        match tree:
            case ["number", value]:
                return ast.Constant(float(value))
            case ["column", name]:
                self.decode_name(name)
                return ast.Name(name)
            case ["parameter", name]:
                require(name in parameters, f"estimates lacks the parameter {name!r}")
                return ast.Name(name)
            case ["in", name, texts]:
                self.decode_name(name)
                self.labels[name].update(texts)
                values = ast.Tuple([ast.Constant(text) for text in texts], ast.Load())
                return ast.Compare(ast.Name(name), [ast.In()], [values])
            case ["center" | "scale" as tag, operand, mean, *deviation]:
                argument = self._decode_tree(operand, ())
                key, moments = ast.dump(argument), self.inputs.moments
                # center(x) and scale(x) share one entry, whose second value only scale(x) reads.
                if deviation or key not in moments:
                    moments[key] = float(mean), float(deviation[0] if deviation else 1)
                return ast.Call(ast.Name(tag), [argument], [])
        tag, operands = tree[0], [self._decode_tree(item, parameters) for item in tree[1:]]
        if tag in _ARITHMETIC:
            return ast.BinOp(operands[0], _ARITHMETIC[tag](), operands[1])
        if tag in _COMPARISONS:
            return ast.Compare(operands[0], [_COMPARISONS[tag]()], [operands[1]])
        if tag in _CONNECTIVES:
            return ast.BoolOp(_CONNECTIVES[tag](), operands)
        if tag in _PREFIXES:
            return ast.UnaryOp(_PREFIXES[tag](), operands[0])
        return ast.Call(ast.Name(tag), operands, [])
