"""The options of class variables, given for the model, by variable, or inside `C(...)`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypedDict

import pandas as pd

from steadfit.design.expressions import Expression
from steadfit.errors import SteadfitError, format_list


class ClassOptions(TypedDict, total=False):
    """Each is one value for all class variables, or a dict from variable to value."""

    coding: str | Mapping[str, str]
    ref: Any
    order: str | Mapping[str, str | Sequence[Any]]
    descending: bool | Mapping[str, bool]
    missing: bool | Mapping[str, bool]


DEFAULT_CLASS_OPTIONS: dict[str, Any] = {
    "coding": "reference",
    "ref": None,
    "order": "internal",
    "descending": False,
    "missing": False,
}


def unwrap_class_factor(factor: Expression) -> Expression:
    """Return the argument of `C(...)`, or `factor` itself if it is not such a call."""
    if factor.function != "C":
        return factor
    if len(factor.arguments) != 1:
        raise SteadfitError(
            f'{factor.text}: C() takes one variable, and options by name, as in C(g, ref="b").'
        )
    return factor.arguments[0]


@dataclass(frozen=True)
class ClassOptionResolver:
    """Resolves the class options of one model to a value for each variable."""

    options: Mapping[str, Any]
    factors: Sequence[Expression]

    def __post_init__(self) -> None:
        if unknown := [name for name in self.options if name not in DEFAULT_CLASS_OPTIONS]:
            raise SteadfitError(
                f"There is no option {unknown[0]!r}. The class variable options are "
                f"{format_list(DEFAULT_CLASS_OPTIONS)}."
            )

    @cached_property
    def _factors_by_source(self) -> dict[str, list[Expression]]:
        occurrences: dict[str, list[Expression]] = {}
        for factor in self.factors:
            occurrences.setdefault(unwrap_class_factor(factor).key, []).append(factor)
        return occurrences

    def get_model_option(self, option: str) -> Any:
        """Return the model-wide value of `option`, used where a variable does not override it."""
        if option not in self.options:
            return DEFAULT_CLASS_OPTIONS[option]
        value = self.options[option]
        return (
            DEFAULT_CLASS_OPTIONS[option]
            if isinstance(value, Mapping)
            else _normalize_option_value(value)
        )

    def get_variable_options(self, source: Expression) -> dict[str, Any]:
        """Return the options specified for the variable `source`. Conflicts raise an error."""
        occurrences = self._factors_by_source[source.key]
        accepted_names = _collect_names(occurrences)
        assignments = [
            (option, _normalize_option_value(value))
            for option, values in self.options.items()
            if isinstance(values, Mapping)
            for name, value in values.items()
            if str(name).casefold() in accepted_names
        ]
        for factor in occurrences:
            assignments += (
                factor.parse_options(*DEFAULT_CLASS_OPTIONS).items()
                if factor.function == "C"
                else []
            )
        variable_options = dict(assignments)
        for option, value in assignments:
            if value is not variable_options[option] and value != variable_options[option]:
                raise SteadfitError(
                    f"{source.text} is given {option}={value!r} and "
                    f"{option}={variable_options[option]!r}."
                )
        return variable_options

    @cached_property
    def _uses_defaults(self) -> bool:
        return not self.options and all(factor.function != "C" for factor in self.factors)

    def resolve_option(self, source: Expression, option: str) -> Any:
        if self._uses_defaults:
            return DEFAULT_CLASS_OPTIONS[option]
        return self.get_variable_options(source).get(option, self.get_model_option(option))

    def check_names(self, classes: Sequence[Expression]) -> None:
        """Raise an error if an option names a variable that is not in `classes`."""
        accepted_names = _collect_names(classes)
        for option, values in self.options.items():
            for name in values if isinstance(values, Mapping) else ():
                if str(name).casefold() not in accepted_names:
                    class_names = format_list(
                        dict.fromkeys(unwrap_class_factor(item).text for item in classes)
                    )
                    raise SteadfitError(
                        f"{option} names {name!r}, which is not a class variable of this model "
                        f"(it has {class_names or 'none'}). For a numeric column, write C({name})."
                    )


def _normalize_option_value(value: Any) -> Any:
    """Convert an array to a list and `pd.NA` to NaN, so that == returns a scalar boolean."""
    if getattr(value, "ndim", 0):
        return list(value.tolist())
    return math.nan if value is pd.NA else value


def _collect_names(factors: Iterable[Expression]) -> set[str]:
    return {
        item.text.casefold() for factor in factors for item in (factor, unwrap_class_factor(factor))
    }
