"""The state of one SQL expression: its dialect, its columns and the rows that it makes NULL.

The result is `CASE WHEN invalid THEN NULL ... ELSE value END`. The conditions run in order, so each
protects the later ones and `value` from NULL, which `least` ignores, and from domain errors, which
abort the whole query in DuckDB and PostgreSQL.
"""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from steadfit.design.sample import MAX_MAGNITUDE, ModelInputs
from steadfit.errors import SteadfitError
from steadfit.persistence.sql.dialects import DIALECTS
from steadfit.validation import validate_choice

# SQLite and DuckDB limit the depth of an expression to 1,000, and each `+` of a chain adds one.
_MAX_CHAIN_LENGTH = 50
_MAX_EXACT_INTEGER = 2**53
_MIDNIGHT = " 00:00:00"


class LevelKey(NamedTuple):
    """An SQL value, and the literal that it equals at each level; None for the missing level."""

    value: str
    literals: list[str | None]

    def match_level(self, index: int) -> str:
        literal = self.literals[index]
        return f"{self.value} IS NULL" if literal is None else f"{self.value} = {literal}"

    def match_any(self) -> str:
        return f"{self.value} IN ({', '.join(filter(None, self.literals))})"


class SqlBuilder:
    def __init__(self, dialect: str, inputs: ModelInputs, table: str | None) -> None:
        if not isinstance(table, str | None):
            raise SteadfitError(f"table must be a name, not {table!r}.")
        self.dialect = DIALECTS[validate_choice("dialect", dialect, DIALECTS)]
        self.format_number = self.dialect.format_number
        self.inputs = inputs
        self._prefix = "" if table is None else self.dialect.quote_identifier(table) + "."
        self._null_conditions: dict[str, None] = {}

    def create_branch(self) -> "SqlBuilder":
        """Return a builder for a subexpression that has its own conditions."""
        branch = copy.copy(self)
        branch._null_conditions = {}
        return branch

    def test_missing(self, name: str) -> str:
        """Return the condition that the column `name` is missing."""
        example = {"number": 0.0, "boolean": False}.get(self.inputs.columns[name].kind, "")
        return self.read_levels(name, [None, example]).match_level(0)

    def reject_rows(self, condition: str) -> None:
        """Make the result NULL where `condition` holds."""
        self._null_conditions[condition] = None

    def require_finite(self, value: str, max_magnitude: float = MAX_MAGNITUDE) -> str:
        """Reject the rows in which `value` is NULL, NaN or too large, and return it."""
        # NaN is NULL in SQLite, and greater than every number in the other engines.
        infinity, limit = self.format_number(math.inf), self.format_number(max_magnitude)
        self.reject_rows(f"coalesce(abs({value}), {infinity}) > {limit}")
        return value

    def finish(self, value: str) -> str:
        conditions = "".join(f"\n  WHEN {item} THEN NULL" for item in self._null_conditions)
        return f"CASE{conditions}\n  ELSE {value}\nEND" if conditions else value

    def _quote_column(self, name: str) -> str:
        return self._prefix + self.dialect.quote_identifier(self.inputs.columns[name].name)

    def read_number(self, name: str) -> str:
        """Return the column `name` as a number, and reject the rows in which it is not one."""
        column = self._quote_column(name)
        if self.inputs.columns[name].kind == "boolean":
            column = self.dialect.cast_boolean(column)
        self.require_finite(self.dialect.cast_optional_number(column))
        return self.dialect.cast_number(column)

    def read_levels(self, name: str, levels: Sequence[Any]) -> LevelKey:
        """Return the key that compares the column `name` with `levels`, where None is missing."""
        column, kind, dialect = (
            self._quote_column(name),
            self.inputs.columns[name].kind,
            self.dialect,
        )
        present = [level for level in levels if level is not None]
        if present and all(isinstance(level, int | float) for level in present):
            if any(isinstance(n, int) and abs(n) > _MAX_EXACT_INTEGER for n in present):
                return LevelKey(column, [None if n is None else repr(n) for n in levels])
            if any(isinstance(level, bool) for level in present):
                column = dialect.cast_boolean(column)
            numbers = [None if n is None else self.format_number(n) for n in levels]
            return LevelKey(dialect.cast_optional_number(column), numbers)
        value = dialect.cast_text(column)
        texts = [None if level is None else str(level) for level in levels]
        if kind == "date":  # A timestamp at midnight equals its date.
            value = f"replace({value}, '{_MIDNIGHT}', '')"
            texts = [text and text.replace(_MIDNIGHT, "") for text in texts]
        if None in texts and kind != "category":  # Blank text is missing.
            value = f"CASE WHEN trim({value}) <> '' THEN {value} END"
        return LevelKey(value, [None if t is None else dialect.quote_text(t) for t in texts])

    def look_up(self, keys: Sequence[LevelKey], cells: Iterable[Any], values: Iterable[str]) -> str:
        """Return the value of each row's cell, which is a level index for each key; else NULL."""
        pairs = zip(cells, values, strict=True)
        if not keys:
            return next(pairs)[1]
        if len(keys) == 1 and None not in keys[0].literals:
            branches = (f" WHEN {keys[0].literals[cell[0]]} THEN {value}" for cell, value in pairs)
            return f"CASE {keys[0].value}{''.join(branches)} END"
        branches = (
            f" WHEN {' AND '.join(map(LevelKey.match_level, keys, cell))} THEN {value}"
            for cell, value in pairs
        )
        return f"CASE{''.join(branches)} END"

    def require_cells(self, keys: Sequence[LevelKey], cells: Sequence[Any]) -> None:
        """Reject the rows that are in none of `cells`."""
        if len(keys) > 1:
            self.reject_rows(f"{self.look_up(keys, cells, ['1'] * len(cells))} IS NULL")
        elif keys:
            key = keys[0]
            null_test = "" if None in key.literals else f"{key.value} IS NULL OR "
            self.reject_rows(f"{null_test}NOT {key.match_any()}")

    def add(self, terms: Iterable[str]) -> str:
        parts = list(terms) or [self.format_number(0)]
        if len(parts) > _MAX_CHAIN_LENGTH:
            starts = range(0, len(parts), _MAX_CHAIN_LENGTH)
            return self.add(self.add(parts[k : k + _MAX_CHAIN_LENGTH]) for k in starts)
        return parts[0] if len(parts) == 1 else f"({' + '.join(parts)})"

    def combine(self, weights: Iterable[float], values: Iterable[str]) -> str:
        """Return the weighted sum of `values`."""
        pairs = zip(weights, values, strict=True)
        return self.add(
            value if weight == 1 else f"({self.format_number(weight)} * {value})"
            for weight, value in pairs
            if weight
        )

    def shift(self, value: str, origin: float) -> str:
        return f"({value} - {self.format_number(origin)})" if origin else value

    def clip(self, value: str, low: float, high: float) -> str:
        if low > -math.inf:
            value = f"{self.dialect.greatest}({value}, {self.format_number(low)})"
        if high < math.inf:
            value = f"{self.dialect.least}({value}, {self.format_number(high)})"
        return value

    def select_interval(self, value: str, cuts: Iterable[float], results: Sequence[str]) -> str:
        """Return the result for the interval of `value`. A cut belongs to the interval above it."""
        pairs = zip(cuts, results[:-1], strict=True)
        branches = "".join(f" WHEN {value} < {self.format_number(c)} THEN {r}" for c, r in pairs)
        return f"CASE{branches} ELSE {results[-1]} END" if branches else results[-1]
