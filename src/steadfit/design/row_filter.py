"""A condition in the formula language, evaluated on every row of a table."""

import ast
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import BoolArray, FloatArray
from steadfit.design.columns import Column, normalize_level
from steadfit.design.expressions import CONSTANTS, Expression
from steadfit.errors import SteadfitError, format_list, warn
from steadfit.frames import find_column

# Three-valued logic: with this between false (0) and true (1), "and" is min and "or" is max.
_UNKNOWN = 0.5


def evaluate_condition(condition: Expression, data: pd.DataFrame) -> BoolArray:
    """Return the mask of the rows in which `condition` is true.

    Missing text equals "", as in SAS. A comparison with a missing number is unknown, as in SQL:
    if that leaves the whole condition unknown, the row is excluded with a warning.
    """
    names = [name for name in condition.names if name not in CONSTANTS or name in data.columns]
    columns = {name: Column.from_series(name, data[find_column(data, name)]) for name in names}
    truth = _ConditionScope(condition.text, columns, data.index).evaluate_truth(condition.tree)
    if (is_unknown := truth == _UNKNOWN).any():
        warn(
            f"{condition.text} is undefined in {is_unknown.sum():,} of {len(data):,} rows, which "
            f"are excluded: row {format_list(data.index[is_unknown], 3)}. Test for a missing "
            "number with is.na()."
        )
    return np.asarray(truth == 1)


@dataclass(frozen=True)
class _ConditionScope:
    text: str
    columns: dict[str, Column]
    labels: pd.Index

    def evaluate_truth(self, node: ast.expr) -> FloatArray:
        match node:
            case ast.BoolOp(operator, operands):
                reduce = np.min if isinstance(operator, ast.And) else np.max
                return np.asarray(reduce([self.evaluate_truth(item) for item in operands], axis=0))
            case ast.UnaryOp(ast.Not(), operand):
                return 1 - self.evaluate_truth(operand)
            case ast.Call(ast.Name("is.na"), [ast.Name(name)], []) if name in self.columns:
                return self.columns[name].is_missing.astype(float)
            case ast.Compare(
                ast.Name(left), [ast.Eq() | ast.NotEq() as test], [ast.Name(right)]
            ) if self._is_text(left) and self._is_text(right):
                is_equal = self._get_texts(left) == self._get_texts(right)
                return np.asarray(is_equal == isinstance(test, ast.Eq), dtype=float)
        values = np.asarray(Expression(self.text, node).evaluate(self), dtype=float)
        if not np.isin(values[~np.isnan(values)], (0, 1)).all():
            raise SteadfitError(
                f"{self.text} is not true or false. Compare values, as in visit > 0.",
                blind_message="The condition is not true or false.",
            )
        return np.broadcast_to(np.nan_to_num(values, nan=_UNKNOWN), len(self.labels))

    def _is_text(self, name: str) -> bool:
        return name in self.columns and self.columns[name].kind not in ("number", "boolean")

    def _get_texts(self, name: str) -> Any:
        codes, values = self.columns[name].factorize_values()
        return np.array([*map(str, values), ""], dtype=object)[codes]

    def get_column(self, name: str) -> FloatArray:
        if name not in self.columns:
            return np.full(len(self.labels), CONSTANTS[name])
        return self.columns[name].to_floats(self.labels, np.arange(len(self.labels)))

    def match_values(self, name: str, values: list[Any]) -> BoolArray:
        texts = pd.Index(self._get_texts(name))
        present, requested = texts.unique(), [str(normalize_level(item)) for item in values]
        if absent := [text for text in requested if text and text not in present]:
            warn(
                f"{name} is never {format_list(map(repr, absent))}. "
                f"Its values are {format_list(map(repr, present))}."
            )
        return np.asarray(texts.isin(requested))

    def get_moments(self, key: str, values: FloatArray) -> tuple[float, float]:
        raise SteadfitError(f"{self.text}: a condition cannot use center() or scale().")
