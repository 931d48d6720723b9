"""Tape values against NumPy, and tape derivatives against finite differences."""

import numpy as np
import pytest

from steadfit import SteadfitError
from steadfit.design.derivatives import compile_curve
from steadfit.design.expressions import UNARY_FUNCTIONS, parse_expression
from steadfit.design.sample import select_sample
from steadfit.solvers.tape import evaluate_curve, evaluate_jacobian

THETA = np.array([0.31, 0.23])
FORMULAS = [
    *(f"b * {name}(a * x + b)" for name in [*UNARY_FUNCTIONS, "I"]),
    *(f"{name}(a * x, b * b)" for name in ("minimum", "maximum")),
    *(f"(a * x) {operator} (b / 2)" for operator in ["+", "-", "*", "/", "^", "%%"]),
    *(f"a * (x {operator} b)" for operator in ["<", "<=", ">", ">=", "==", "!="]),
    "a * ((x > a) & (x < 3 * b) | !(x > b))",
    "a * (b < x < a)",
    "-a^2 * +x + (b - x)^2 + (b + x)^1 + (a + x)^-2 + 2^b",
    "a * sin(2 * pi * x) + b * center(x)",
    "a + 0 * b",
]


def build_curve(text, x):
    expression = parse_expression(text)
    sample = select_sample({"x": x}, [expression, "x"], parameters=("a", "b"))
    curve = compile_curve(expression, ("a", "b"))

    def evaluate_with_numpy(theta):
        return expression.evaluate(sample, dict(zip("ab", theta, strict=True))) + 0 * np.array(x)

    return curve.tape, curve.evaluate_inputs(sample), evaluate_with_numpy


@pytest.mark.parametrize("text", FORMULAS)
def test_values_and_derivatives_match_numpy(text):
    # The row count exceeds the tape's block size.
    tape, data, evaluate_with_numpy = build_curve(text, np.linspace(0.0123, 1, 300))
    np.testing.assert_allclose(
        evaluate_curve(tape, THETA, data), evaluate_with_numpy(THETA), rtol=1e-13, atol=1e-15
    )
    finite_differences = [
        (evaluate_with_numpy(THETA + step) - evaluate_with_numpy(THETA - step)) / 2e-7
        for step in 1e-7 * np.eye(2)
    ]
    np.testing.assert_allclose(
        evaluate_jacobian(tape, THETA, data).T, finite_differences, rtol=1e-6, atol=1e-7
    )


@pytest.mark.parametrize("text", ["a * x^b", "1 / (1 + (a / x)^b)", "(a * x)^b", "b * sqrt(a * x)"])
def test_derivatives_at_zero_dose_equal_their_limits(text):
    tape, data, _ = build_curve(text, [0.0, 1.0])
    assert evaluate_jacobian(tape, THETA, data)[0].tolist() == [0, 0]


@pytest.mark.parametrize(
    "text", ["gamma(a * x)", "center(a * x)", "exp(a, b)", "x[a]", "chain(a, b)"]
)
def test_nondifferentiable_expression_is_rejected(text):
    with pytest.raises(SteadfitError):
        compile_curve(parse_expression(text), ("a", "b"))
