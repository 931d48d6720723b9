"""Validation of a nonlinear formula, its starting values and its bounds."""

import ast
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray
from steadfit.design.derivatives import CompiledCurve, compile_curve, evaluate_input
from steadfit.design.expressions import Expression, parse_expression
from steadfit.design.formula import split_formula
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError, format_list
from steadfit.models.nls.curves import (
    SELF_STARTING_CURVES,
    expand_self_starting_curves,
    get_curve_arguments,
)
from steadfit.solvers.nonlinear import CurveProblem
from steadfit.solvers.tape import evaluate_curve, evaluate_jacobian
from steadfit.validation import validate_number


@dataclass(frozen=True, eq=False)
class CurveModel:
    """The model specification, which is independent of the data."""

    text: str
    response: Expression
    right_side: Expression  # Self-starting curves are not expanded.
    curve: CompiledCurve
    initial_values: dict[str, float]  # The user's starting values.
    lower: FloatArray
    upper: FloatArray
    weights: str | None

    @classmethod
    def from_formula(
        cls, formula: str, start: Any, bounds: Any, weights: str | None
    ) -> "CurveModel":
        response, right_text = split_formula(formula)
        right_side = parse_expression(right_text)
        expanded = expand_self_starting_curves(right_side)
        initial_values = {
            name: validate_number(f"The start of {name}", value)
            for name, value in _parse_parameter_mapping("start", start, '{"a": 1}').items()
        }
        names = list(dict.fromkeys([*_get_self_start_parameters(right_side), *initial_values]))
        if not names:
            raise SteadfitError(
                'Name each parameter with a starting value, as in start={"a": 1, "b": 0.5}, or '
                f"make the whole right side one of the curves {format_list(SELF_STARTING_CURVES)}."
            )
        for name in names:
            if name in response.names:
                raise SteadfitError(f"The parameter {name} cannot appear in the response.")
            if name not in expanded.names:
                raise SteadfitError(f"start names {name}, which is not in {right_side.text}.")
        curve = compile_curve(expanded, names)
        return cls(
            formula,
            response,
            right_side,
            curve,
            initial_values,
            *_parse_bounds(bounds, names),
            weights,
        )

    def build_problem(self, sample: Sample) -> CurveProblem:
        observed, sqrt_weights = (
            sample.evaluate_numeric(self.response),
            np.sqrt(sample.total_weights),
        )
        data = self.curve.evaluate_inputs(sample)
        return CurveProblem(self.curve.tape, data, observed, sqrt_weights, self.lower, self.upper)

    def compute_start(self, sample: Sample, problem: CurveProblem) -> FloatArray:
        """Return the user's starting values, completed by the self-start and clipped to bounds."""
        names, start = self.curve.parameters, self.initial_values
        for name, low, high in zip(names, self.lower, self.upper, strict=True):
            if not low <= start.get(name, low) <= high:
                raise SteadfitError(
                    f"The start of {name}, {start[name]:g}, is outside its bounds, {low:g} to "
                    f"{high:g}."
                )
        if len(start) < len(names):
            start = self._compute_self_start(sample, problem.y) | start
        return np.clip([start[name] for name in names], self.lower, self.upper)

    def _compute_self_start(self, sample: Sample, observed: FloatArray) -> dict[str, float]:
        name, predictor = str(self.right_side.function), self.right_side.arguments[0]
        if not set(predictor.names).isdisjoint(self.curve.parameters):
            raise SteadfitError(
                f"{name} cannot compute starting values: {predictor.text} contains a parameter. "
                "Give every parameter in start=."
            )
        x = evaluate_input(predictor, sample)
        if len(np.unique(x[np.isfinite(x)])) < 2:
            raise SteadfitError(f"{predictor.text} is constant, so no curve can be fitted to it.")
        start_values = SELF_STARTING_CURVES[name].compute_start(x, observed, sample.total_weights)
        if start_values is None:
            sample.check_finite(predictor.text, x, predictor.names)
            raise SteadfitError(
                f"{name} found no starting values. Centre {predictor.text}, or give them in start=."
            )
        return dict(zip(_get_self_start_parameters(self.right_side), start_values, strict=True))

    def check_finite(
        self, sample: Sample, data: FloatArray, theta: FloatArray, context: str
    ) -> None:
        """Raise an error that names the first row where the curve or a derivative is not finite."""
        names, tape = self.curve.parameters, self.curve.tape
        columns = {self.right_side.text: evaluate_curve(tape, theta, data)}
        for name, derivative in zip(names, evaluate_jacobian(tape, theta, data).T, strict=True):
            columns[f"the derivative by {name}"] = derivative
        for label, column in columns.items():
            self.curve.check_finite(sample, data, column, label, context)


def _parse_parameter_mapping(option: str, mapping: Any, example: str) -> dict[str, Any]:
    if mapping is None:
        return {}
    if not isinstance(mapping, Mapping | pd.Series):
        raise SteadfitError(f"{option} must be a dict by parameter, such as {example}.")
    return {str(name): value for name, value in mapping.items()}


def _get_self_start_parameters(right_side: Expression) -> list[str]:
    """Return the parameter names if `right_side` is a self-starting call with distinct names."""
    if right_side.function not in SELF_STARTING_CURVES:
        return []
    assert isinstance(right_side.tree, ast.Call)
    nodes = get_curve_arguments(right_side.tree, right_side.function)[1:]
    names = [node.id for node in nodes if isinstance(node, ast.Name)]
    return names if len(set(names)) == len(nodes) else []


def _parse_bounds(bounds: Any, names: list[str]) -> tuple[FloatArray, FloatArray]:
    lower, upper = np.full(len(names), -np.inf), np.full(len(names), np.inf)
    for name, pair in _parse_parameter_mapping("bounds", bounds, '{"a": (0, None)}').items():
        if name not in names:
            raise SteadfitError(
                f"bounds names {name}, but the parameters are {format_list(names)}."
            )
        if not isinstance(pair, list | tuple | np.ndarray) or len(pair) != 2:
            raise SteadfitError(
                f"The bounds of {name} must be a pair (lower, upper), not {pair!r}."
            )
        low, high = (
            default
            if bound is None or bound == default
            else validate_number(f"A bound of {name}", bound)
            for bound, default in zip(pair, (-math.inf, math.inf), strict=True)
        )
        if low > high:
            raise SteadfitError(
                f"The lower bound of {name}, {low:g}, exceeds its upper bound, {high:g}."
            )
        lower[names.index(name)], upper[names.index(name)] = low, high
    return lower, upper
