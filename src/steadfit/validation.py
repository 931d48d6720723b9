"""Validation of keyword options, with uniform error messages."""

import math
import sys
from collections.abc import Collection
from numbers import Real

from steadfit.errors import SteadfitError


def validate_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return the element of `choices` that equals `value`, ignoring case."""
    for candidate in choices:
        if isinstance(value, str) and value.lower() == candidate.lower():
            return candidate
    raise SteadfitError.create_blind_safe(
        f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}."
    )


def validate_number(
    name: str, value: object, low: float = -math.inf, high: float = math.inf
) -> float:
    """Return `value` as a finite number from `low` to `high`, both included."""
    is_too_large = isinstance(value, int) and abs(value) > sys.float_info.max
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or is_too_large
        or not math.isfinite(value)
    ):
        raise SteadfitError.create_blind_safe(f"{name} must be a finite number, not {value!r}.")
    if float(value) < low:
        raise SteadfitError.create_blind_safe(f"{name} must be at least {low:,}, not {value}.")
    if float(value) > high:
        raise SteadfitError.create_blind_safe(f"{name} must be at most {high:,}, not {value}.")
    return float(value)


def validate_integer(name: str, value: object, low: float = 0, high: float = math.inf) -> int:
    """Return `value` as an integer from `low` to `high`, both included."""
    validated = validate_number(name, value, low, high)
    if not validated.is_integer():
        raise SteadfitError.create_blind_safe(f"{name} must be a whole number, not {value}.")
    return value if isinstance(value, int) else int(validated)


def validate_probability(name: str, value: object) -> float:
    """Return `value` as a number strictly between 0 and 1."""
    validated = validate_number(name, value)
    if not 0 < validated < 1:
        raise SteadfitError.create_blind_safe(
            f"{name} must lie strictly between 0 and 1, not {value}."
        )
    return validated


def validate_boolean(name: str, value: object) -> bool:
    """Return `value` as a boolean. Strings are rejected, because "false" is truthy."""
    if isinstance(value, Collection) or value not in (True, False):
        raise SteadfitError.create_blind_safe(f"{name} must be True or False, not {value!r}.")
    return bool(value)
