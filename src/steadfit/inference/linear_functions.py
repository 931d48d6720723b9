"""Parsing and estimability checks of the linear functions for `estimate` and `contrast`."""

from collections.abc import Hashable, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray
from steadfit.design.estimability import compute_orthonormal_basis
from steadfit.design.matrix import Design
from steadfit.errors import SteadfitError, format_list
from steadfit.inference.lsmeans import build_lsmean_weights, find_class_variables, format_level


def parse_linear_functions(design: Design, specification: Any) -> tuple[list[Hashable], FloatArray]:
    """Return labels, and rows that multiply the coefficients which are not aliased."""
    functions = _label_functions(specification)
    if not functions:
        raise SteadfitError("functions is empty. Give at least one linear function.")
    return list(functions), np.array(
        [_build_function_row(design, *item) for item in functions.items()]
    )


def remove_redundant_rows(design: Design, rows: FloatArray) -> FloatArray:
    """Return linearly independent rows that specify the same hypothesis as `rows`."""
    scales = design.coded_null_space.scales[~design.aliased]
    lengths = np.linalg.norm(rows / scales, axis=1)
    unit = (rows / scales)[lengths > 0] / lengths[lengths > 0, None]
    basis = compute_orthonormal_basis(unit.T).T
    # Satterthwaite's df depend on the basis, so keep `rows` if they are independent.
    return rows if len(basis) == len(rows) else np.asarray(basis * scales)


def _label_functions(specification: Any) -> dict[Hashable, Any]:
    if isinstance(specification, pd.DataFrame):
        if not specification.index.is_unique:
            raise SteadfitError("The rows of the functions frame need distinct labels.")
        return {label: row.fillna(0).to_dict() for label, row in specification.iterrows()}
    if isinstance(specification, str):
        return {specification: {specification: 1}}
    if isinstance(specification, Mapping | pd.Series):
        return {0: dict(specification)}
    items = list(specification) if np.iterable(specification) else [specification]
    if all(isinstance(item, str) for item in items):
        return {item: {item: 1} for item in items}
    return dict(enumerate(items if all(map(np.iterable, items)) else [items]))


def _build_function_row(design: Design, label: Hashable, function: Any) -> FloatArray:
    coded, singular = np.zeros(len(design.names)), np.zeros(design.singular.width)
    function = _convert_series(function)
    if isinstance(function, Mapping):
        _check_overlap(design, function)
    else:
        coded += _validate_weights(function, design.names, "coefficient")
    for name, weight in function.items() if isinstance(function, Mapping) else ():
        if np.iterable(weight):
            singular += _combine_lsmeans(design, name, _convert_series(weight))
        elif name in design.names:
            coded[design.names.index(name)] += _validate_weights([weight], [name], "coefficient")[0]
        else:
            raise SteadfitError(
                f"There is no coefficient {name!r}. They are {format_list(design.names, 12)}. "
                "For a class variable, give a weight for each level."
            )
    combined = coded + singular @ design.layout.coding
    estimable = design.coded_null_space.is_estimable(combined[None])[0]
    if not estimable or (singular.any() and not design.null_space.is_estimable(singular[None])[0]):
        raise SteadfitError(
            f"The function {label!r} is not estimable: its value would depend on an arbitrary "
            "choice among equivalent solutions. Compare levels with weights that sum to "
            "zero, and avoid empty cells and aliased columns."
        )
    return np.asarray(combined[~design.aliased])


def _convert_series(weights: Any) -> Any:
    """Convert a Series to a dict, so that it is matched by label and not by position."""
    if not isinstance(weights, pd.Series):
        return weights
    if not weights.index.is_unique:
        raise SteadfitError("A Series of weights needs distinct labels.")
    return weights.to_dict()


def _check_overlap(design: Design, function: Mapping[Any, Any]) -> None:
    """Reject SAS-style weights on overlapping terms, which would count coefficients twice."""
    terms = {
        name: set(find_class_variables(design.layout, name))
        for name, weight in function.items()
        if np.iterable(weight)
    }
    pairs = [(one, other) for one, other in combinations(terms, 2) if terms[one] & terms[other]]
    pairs += [(term, "Intercept") for term in terms if "Intercept" in function]
    if pairs:
        raise SteadfitError(
            f"The weights of {pairs[0][0]} apply to its LS-means, so adding those of {pairs[0][1]} "
            "would count the same coefficients twice. Give weights for one term only, or for the "
            "coefficients by name."
        )


def _combine_lsmeans(design: Design, term: str, weights: Any) -> FloatArray:
    """Combine the LS-means of `term`; `weights` is a list or a dict keyed by level."""
    means = build_lsmean_weights(design, term)
    levels = [format_level(level) for level in means.index]
    if isinstance(weights, Mapping):
        by_level = {format_level(level): weight for level, weight in weights.items()}
        if unknown := [level for level in by_level if level not in levels]:
            raise SteadfitError(f"{term} has no level {unknown[0]}, only {format_list(levels)}.")
        weights = [by_level.get(level, 0) for level in levels]
    vector = _validate_weights(weights, levels, f"level of {term}")
    return np.asarray(vector[vector != 0] @ means.rows[vector != 0])


def _validate_weights(values: Any, names: Any, item_description: str) -> FloatArray:
    try:
        weights = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        weights = np.array(np.nan)
    if weights.shape != (len(names),) or not np.isfinite(weights).all():
        raise SteadfitError(
            f"Give one finite number for each {item_description} ({format_list(names, 12)}), "
            f"not {values!r}."
        )
    return weights
