"""Self-starting curves, with the same names as in R.

Each curve is linear in some parameters. Starting values come from a grid search over the nonlinear
parameters, with the linear ones solved by least squares at each grid point.
"""

import ast
import copy
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.derivatives import compile_curve
from steadfit.design.expressions import Expression, parse_expression
from steadfit.errors import SteadfitError
from steadfit.solvers.tape import evaluate_jacobian

_MAX_START_ROW_COUNT = 500


def _build_sigmoid_grid(
    x: FloatArray, signs: tuple[int, ...] = (1, -1)
) -> Iterable[tuple[float, ...]]:
    span = np.ptp(x)
    midpoints = np.quantile(x, np.linspace(0, 1, 9))
    widths = [sign * span / 2**halvings for halvings in range(1, 7) for sign in signs]
    return itertools.product([x.min() - span / 4, *midpoints, x.max() + span / 4], widths)


def _build_rate_grid(x: FloatArray) -> FloatArray:
    return np.asarray(np.geomspace(0.05, 200, 25) / np.ptp(x))


@dataclass(frozen=True)
class SelfStartingCurve:
    """A self-starting curve. `parameters` are in call order; `grid` yields the trailing ones."""

    formula: str
    parameters: tuple[str, ...]
    grid: Callable[[FloatArray], Iterable[tuple[float, ...]]]

    def compute_start(self, x: FloatArray, y: FloatArray, weights: FloatArray) -> FloatArray | None:
        """Return starting values, or None if the curve is nowhere finite on its grid."""
        rows = np.lexsort((y, x))[:: -(-len(x) // _MAX_START_ROW_COUNT)]
        data, sqrt_weights = x[None, rows], np.sqrt(weights[rows])
        tape = compile_curve(parse_expression(self.formula), self.parameters).tape
        min_sse, best_start, target = np.inf, None, sqrt_weights * y[rows]
        for point in self.grid(x[np.isfinite(x)]):
            linear_count = len(self.parameters) - len(point)
            basis = evaluate_jacobian(tape, np.array([1.0] * linear_count + list(point)), data)[
                :, :linear_count
            ]
            column_scales = np.abs(basis).max(axis=0)
            if not ((column_scales > 1e-100) & (column_scales < 1e100)).all():
                continue
            basis = basis / column_scales * sqrt_weights[:, None]
            coefficients = np.linalg.lstsq(basis, target)[0]
            if (sse := np.sum((target - basis @ coefficients) ** 2)) < min_sse:
                min_sse, best_start = sse, np.array([*coefficients / column_scales, *point])
        return best_start


SELF_STARTING_CURVES = {
    "SSlogis": SelfStartingCurve(
        "Asym / (1 + exp((xmid - x) / scal))", ("Asym", "xmid", "scal"), _build_sigmoid_grid
    ),
    # Swapping A and B changes the sign of scal, so a positive scal makes A the left asymptote.
    "SSfpl": SelfStartingCurve(
        "A + (B - A) / (1 + exp((xmid - x) / scal))",
        ("A", "B", "xmid", "scal"),
        lambda x: _build_sigmoid_grid(x, (1,)),
    ),
    "SSmicmen": SelfStartingCurve(
        "Vm * x / (K + x)",
        ("Vm", "K"),
        lambda x: zip(np.abs(x).max() * np.geomspace(1e-6, 100, 33), strict=True),
    ),
    "SSasymp": SelfStartingCurve(
        "Asym + (R0 - Asym) * exp(-exp(lrc) * x)",
        ("Asym", "R0", "lrc"),
        lambda x: zip(np.log(_build_rate_grid(x)), strict=True),
    ),
    "SSexp": SelfStartingCurve(
        "y0 * exp(rate * x)",
        ("y0", "rate"),
        lambda x: zip([*_build_rate_grid(x), *-_build_rate_grid(x)], strict=True),
    ),
}


def get_curve_arguments(call: ast.Call, name: str) -> list[ast.expr]:
    """Return the predictor and parameter nodes of `call`. Parameter names default to R's."""
    names = SELF_STARTING_CURVES[name].parameters
    if call.keywords or len(call.args) not in (1, 1 + len(names)):
        raise SteadfitError(f"Write {name}(x) or {name}(x, {', '.join(names)}).")
    return [call.args[0], *(call.args[1:] or map(ast.Name, names))]


class _SelfStartExpander(ast.NodeTransformer):
    """Replaces each call of a self-starting curve by its arithmetic expression."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = Expression("", node).function
        if name not in SELF_STARTING_CURVES:
            return self.generic_visit(node)
        arguments = map(self.visit, get_curve_arguments(node, name))
        substitutions = dict(
            zip(("x", *SELF_STARTING_CURVES[name].parameters), arguments, strict=True)
        )
        tree: ast.AST = _NameSubstituter(substitutions).visit(
            parse_expression(SELF_STARTING_CURVES[name].formula).tree
        )
        return tree


@dataclass
class _NameSubstituter(ast.NodeTransformer):
    substitutions: dict[str, ast.expr]

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return self.substitutions.get(node.id, node)


def expand_self_starting_curves(expression: Expression) -> Expression:
    """Return `expression` with the self-starting curves replaced by arithmetic."""
    calls = (node for node in ast.walk(expression.tree) if isinstance(node, ast.Call))
    if not any(Expression("", node).function in SELF_STARTING_CURVES for node in calls):
        return expression  # The copy would take a tenth of a fit of 100,000 rows.
    return Expression(expression.text, _SelfStartExpander().visit(copy.deepcopy(expression.tree)))
