"""A class variable: its levels in order, its reference level and its coding."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.design import codings
from steadfit.design.class_options import ClassOptionResolver
from steadfit.design.columns import normalize_level
from steadfit.design.expressions import Expression
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError, format_list
from steadfit.solvers.linalg.storage import MatrixEntries
from steadfit.validation import validate_boolean, validate_choice

MISSING_LEVEL = "(missing)"
LEVEL_ORDERS = ("internal", "formatted", "data", "freq")


@dataclass(frozen=True, eq=False)
class ClassVariable:
    source: Expression
    levels: tuple[Any, ...]
    coding: str
    reference: int

    @property
    def key(self) -> str:
        return self.source.key

    @property
    def name(self) -> str:
        return self.source.text

    def build_coding(self, has_margin: bool) -> tuple[MatrixEntries, list[str]]:
        """Return the coding matrix and its labels: indicators unless `has_margin` is true."""
        if self.coding == "glm" or not has_margin:
            return codings.build_indicators(self.levels)
        return codings.build_contrasts(self.name, self.coding, self.levels, self.reference)

    def encode_rows(self, sample: Sample) -> IntArray:
        """Return the level index of each row of `sample`. An unseen level raises an error."""
        codes, values = _encode_values(sample, self.source)
        by_value, by_text = self._level_indices
        indices = np.array(
            [by_value.get(value, by_text.get(str(value), -1)) for value in values], dtype=np.int64
        )
        if indices.min(initial=0) < 0:
            unseen, is_unseen = (values[k] for k in np.flatnonzero(indices < 0)), indices[codes] < 0
            reasons = np.array([f"{self.name} has the unseen level {v!r}" for v in values], object)
            raise SteadfitError(
                f"{self.name} has the level {format_list(map(repr, unseen))}, which the fit has "
                f"not seen. Its levels are {format_list(map(repr, self.levels))}."
            ).attach_rows(sample.positions[is_unseen], reasons[codes[is_unseen]])
        return indices[codes]

    @cached_property
    def _level_indices(self) -> tuple[dict[Any, int], dict[str, int]]:
        """The index of each level by value, and by text."""
        by_value = {level: index for index, level in enumerate(self.levels)}
        return by_value, {str(level): index for level, index in by_value.items()}


def build_class_variable(
    source: Expression, sample: Sample, resolver: ClassOptionResolver
) -> tuple[ClassVariable, IntArray]:
    """Build the class variable for `source`, and return it with each row's level index."""
    codes, values = _encode_values(sample, source)
    _check_level_count(source.text, values)
    coding = validate_choice("coding", resolver.resolve_option(source, "coding"), codings.CODINGS)
    order = order_levels(
        source.text, resolver.resolve_option(source, "order"), codes, values, sample.freq
    )
    if validate_boolean("descending", resolver.resolve_option(source, "descending")):
        order.reverse()
    reference = _resolve_reference_index(source, [values[k] for k in order], coding, resolver)
    if coding == "glm":
        # The singular solution zeroes the last level, so SAS moves the reference there.
        order.append(order.pop(reference))
        reference = len(order) - 1
    variable = ClassVariable(source, tuple(values[k] for k in order), coding, reference)
    return variable, codes if order == list(range(len(order))) else np.argsort(order)[codes]


def check_shared_reference(
    variables: Sequence[ClassVariable], resolver: ClassOptionResolver
) -> None:
    """Raise an error if the model-wide `ref` is not a level of any of `variables`."""
    requested = resolver.get_model_option("ref")
    if requested is None or _parse_first_or_last(requested) is not None:
        return
    if all(find_level_index(variable.levels, requested) is None for variable in variables):
        levels = format_list(repr(level) for variable in variables for level in variable.levels)
        raise SteadfitError(
            f"ref={requested!r} is not a level of any class variable"
            + (f". The levels are {levels}." if levels else ": the model has none.")
        )


def _encode_values(sample: Sample, source: Expression) -> tuple[IntArray, tuple[Any, ...]]:
    """Return codes and distinct values, with the missing level first if there is one."""
    codes, values = sample.encode_classes(source)
    if codes.min(initial=0) >= 0:
        return codes, values
    if MISSING_LEVEL in values:
        raise SteadfitError(
            f"{source.text} has both missing values and a level called {MISSING_LEVEL!r}. "
            "Rename that level."
        )
    return codes + 1, (MISSING_LEVEL, *values)


def _check_level_count(name: str, values: Sequence[Any]) -> None:
    if len(values) < 2:
        raise SteadfitError(
            f"{name} has only the level {values[0]!r} in the usable rows, so it has no effect to "
            "estimate. Remove it from the formula."
        )


def find_level_index(levels: Sequence[Any], value: Any) -> int | None:
    """Return the index of `value` in `levels`, comparing by value and then as strings."""
    if value in levels:
        return levels.index(value)
    texts, text = [str(level) for level in levels], str(normalize_level(value))
    return texts.index(text) if text in texts else None


def order_levels(
    name: str, order: Any, codes: IntArray, values: Sequence[Any], freq: FloatArray
) -> list[int]:
    internal_order = list(range(len(values)))
    if isinstance(order, list | tuple):
        listed_indices = [
            index for value in order if (index := find_level_index(values, value)) is not None
        ]
        if sorted(listed_indices) != internal_order:
            raise SteadfitError(
                f"The order of {name} must list each of its levels once: "
                f"{format_list(map(repr, values))}."
            )
        return listed_indices
    match validate_choice("order", order, LEVEL_ORDERS):
        case "formatted" if not all(isinstance(v, Real) or v == MISSING_LEVEL for v in values):
            return sorted(
                internal_order, key=lambda k: (values[k] != MISSING_LEVEL, str(values[k]))
            )
        case "formatted":
            return sorted(internal_order, key=lambda k: (values[k] != MISSING_LEVEL, values[k]))
        case "data":
            return list(np.argsort(np.unique(codes, return_index=True)[1]))
        case "freq":
            return list(np.argsort(-np.bincount(codes, freq), kind="stable"))
    return internal_order


def _parse_first_or_last(requested: Any) -> int | None:
    return {"first": 0, "last": -1}.get(requested.lower()) if isinstance(requested, str) else None


def _resolve_reference_index(
    source: Expression, levels: list[Any], coding: str, resolver: ClassOptionResolver
) -> int:
    variable_ref = resolver.get_variable_options(source).get("ref")
    requested = resolver.get_model_option("ref") if variable_ref is None else variable_ref
    if not np.isscalar(requested) and isinstance(requested, Sequence | np.ndarray | set):
        raise SteadfitError(f"ref must be a level, or a dict by variable, not {requested!r}.")
    named_index, keyword_index = (
        None if requested is None else find_level_index(levels, requested),
        _parse_first_or_last(requested),
    )
    if variable_ref is not None and coding in codings.CODINGS_WITHOUT_REFERENCE:
        raise SteadfitError(f"{source.text} has {coding} coding, which has no reference level.")
    if variable_ref is not None and named_index is None and keyword_index is None:
        raise SteadfitError(
            f"ref={variable_ref!r} is not a level of {source.text} in the usable rows. "
            f"Its levels are {format_list(map(repr, levels))}.",
            blind_message="ref is not a level of its class variable in the usable rows.",
        )
    if named_index is not None and (variable_ref is not None or keyword_index is None):
        return named_index
    if keyword_index is None:
        keyword_index = 0 if coding == "reference" else -1
    return keyword_index % len(levels)
