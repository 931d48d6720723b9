"""Parsers of flag values, and combiners for repeated flags. The fitters validate the values."""

from argparse import ArgumentTypeError
from collections.abc import Callable, Sequence
from typing import Any


def parse_number_or_keyword(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def split_commas(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def parse_integer_ranges(text: str) -> list[int]:
    """Parse `1,4-6` as 1, 4, 5 and 6."""
    try:
        spans = [[int(end) for end in item.split("-", 1)] for item in split_commas(text)]
    except ValueError:
        raise ArgumentTypeError(f"expected integers, as in 1,4-6, not {text!r}") from None
    return [number for span in spans for number in range(span[0], span[-1] + 1)]


def parse_numbers(text: str) -> list[float]:
    try:
        return [float(item) for item in split_commas(text)]
    except ValueError:
        raise ArgumentTypeError(f"expected numbers, as in 0,0.5,1, not {text!r}") from None


def parse_named_numbers(text: str) -> dict[str, float]:
    """Parse `a=1,b=2`."""
    return _parse_assignments(text, float, "a=1,b=2.5")


def parse_named_bounds(text: str) -> dict[str, tuple[float, float]]:
    """Parse `a=0:,b=-1:1`. An omitted bound is infinite."""

    def parse_bounds(value: str) -> tuple[float, float]:
        low, high = value.split(":")
        return float(low or "-inf"), float(high or "inf")

    return _parse_assignments(text, parse_bounds, "a=0:,b=-1:1")


def _parse_assignments(
    text: str, parse_value: Callable[[str], Any], example: str
) -> dict[str, Any]:
    try:
        pairs = [item.split("=") for item in split_commas(text)]
        values = {name.strip(): parse_value(value.strip()) for name, value in pairs}
    except ValueError:
        raise ArgumentTypeError(f"expected the form {example}, not {text!r}") from None
    if len(values) < len(pairs):
        raise ArgumentTypeError(f"{text!r} gives a name twice")
    return values


def merge_dicts(occurrences: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {name: value for occurrence in occurrences for name, value in occurrence.items()}


def concatenate_lists(occurrences: Sequence[list[Any]]) -> list[Any]:
    return [item for occurrence in occurrences for item in occurrence]


def unwrap_singleton(occurrences: Sequence[Any]) -> Any:
    return occurrences[0] if len(occurrences) == 1 else list(occurrences)


def parse_variable_options(occurrences: Sequence[str]) -> str | dict[str, str]:
    """Parse one value for all class variables, or `VARIABLE=VALUE` for each of several."""
    # A leading comparison operator, as in the level >=65, is not an assignment.
    if len(occurrences) == 1 and "=" not in occurrences[0].lstrip("<>="):
        return occurrences[0]
    if not all("=" in text for text in occurrences):
        raise ArgumentTypeError("give one value for all variables, or VARIABLE=VALUE for each")
    pairs = (text.split("=", 1) for text in occurrences)
    return {name.strip(): value.strip() for name, value in pairs}


def parse_level_orders(occurrences: Sequence[str]) -> str | dict[str, str | list[str]]:
    """Like `parse_variable_options`, but a value with commas lists the levels."""
    options = parse_variable_options(occurrences)
    if isinstance(options, str):
        return options
    return {name: split_commas(value) if "," in value else value for name, value in options.items()}


def parse_variable_selection(occurrences: Sequence[str]) -> bool | dict[str, bool]:
    """Parse the keyword `all`, or the names of class variables."""
    return list(occurrences) == ["all"] or dict.fromkeys(occurrences, True)


def parse_confidence_level(text: str) -> float:
    level = parse_number_or_keyword(text)
    if isinstance(level, str) or not 0 < level < 1:
        raise ArgumentTypeError(f"expected a number between 0 and 1, as in 0.9, not {text!r}")
    return level


def join_conditions(occurrences: Sequence[str]) -> str:
    """Return the conjunction of the conditions."""
    return occurrences[0] if len(occurrences) == 1 else " & ".join(f"({c})" for c in occurrences)
