"""The literals, identifiers and casts of each database engine."""

import math
from abc import ABC, abstractmethod

from steadfit.errors import SteadfitError

# PostgreSQL raises an error if exp overflows or underflows, which happens just beyond this.
MAX_EXPONENT = 700.0


class Dialect(ABC):
    """Each method returns SQL that is safe as an operand without further parentheses."""

    least = "least"
    greatest = "greatest"

    def quote_identifier(self, name: str) -> str:
        return _enclose(name, '"')

    def quote_text(self, text: str) -> str:
        return _enclose(text, "'")

    def format_number(self, value: float) -> str:
        """Return a double-precision literal. NaN is NULL."""
        if math.isnan(value):
            return self.cast_number("NULL")
        literal = self.format_magnitude(abs(float(value)))
        return f"(-{literal})" if value < 0 else literal

    @abstractmethod
    def format_magnitude(self, value: float) -> str:
        """Return the literal of a non-negative, possibly infinite `value`."""

    def cast_number(self, value: str) -> str:
        return f"CAST({value} AS DOUBLE PRECISION)"

    def cast_text(self, column: str) -> str:
        return f"CAST({column} AS TEXT)"

    def cast_optional_number(self, column: str) -> str:
        """Return `column` as a number, or NULL if it is missing."""
        return f"nullif({self.cast_number(column)}, {self.cast_number(self.quote_text('NaN'))})"

    def cast_boolean(self, column: str) -> str:
        """Return a column that `cast_number` accepts."""
        return f"CAST({column} AS INTEGER)"

    def exponentiate(self, value: str) -> str:
        return f"exp({value})"


class SQLite(Dialect):
    least = "min"
    greatest = "max"

    def quote_identifier(self, name: str) -> str:
        # SQLite reads a double-quoted name that matches no column as a string, without an error.
        return _enclose(name, "`")

    def format_magnitude(self, value: float) -> str:
        return "9e999" if math.isinf(value) else repr(value)

    def cast_number(self, value: str) -> str:
        return f"CAST({value} AS REAL)"

    def cast_optional_number(self, column: str) -> str:
        # A cast turns any text into 0, such as the empty string of an imported CSV file.
        return f"CASE WHEN CAST({column} AS NUMERIC) = {column} THEN {self.cast_number(column)} END"

    def cast_boolean(self, column: str) -> str:
        return column


class DuckDB(Dialect):
    def format_magnitude(self, value: float) -> str:
        if math.isinf(value):
            return self.cast_number("'Infinity'")
        # Without an exponent the literal would be a DECIMAL.
        return repr(value) if "e" in repr(value) else f"{value!r}e0"


class PostgreSQL(Dialect):
    def quote_text(self, text: str) -> str:
        # The meaning of a backslash in an ordinary string depends on a setting of the server.
        if "\\" in text:
            return "E" + super().quote_text(text.replace("\\", "\\\\"))
        return super().quote_text(text)

    def format_magnitude(self, value: float) -> str:
        return "'Infinity'::float8" if math.isinf(value) else f"{value!r}::float8"

    def exponentiate(self, value: str) -> str:
        low, high, zero, infinity = map(
            self.format_number, (-MAX_EXPONENT, MAX_EXPONENT, 0, math.inf)
        )
        return (
            f"CASE WHEN {value} < {low} THEN {zero} WHEN {value} > {high} THEN {infinity} "
            f"ELSE exp({value}) END"
        )


def _enclose(text: str, quote: str) -> str:
    if "\0" in text:
        raise SteadfitError(f"{text!r} contains a NUL character, which SQL text cannot hold.")
    return quote + text.replace(quote, 2 * quote) + quote


DIALECTS = {"sqlite": SQLite(), "duckdb": DuckDB(), "postgresql": PostgreSQL()}
