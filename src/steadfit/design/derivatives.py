"""Reverse-mode automatic differentiation of an expression, compiled to a tape for the solver."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.expressions import Expression
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError, format_list
from steadfit.solvers.opcodes import Opcode, Tape

MAX_CURVE_MAGNITUDE = 1e150  # Its square is still finite.
# Primitive operations, with the partial derivatives of their value f with respect to a and b.
PARTIAL_DERIVATIVES: dict[str, tuple[str, ...]] = {
    "add": ("1", "1"),
    "subtract": ("1", "-1"),
    "multiply": ("b", "a"),
    "divide": ("1 / b", "-chain(f, 1 / b)"),
    "power": ("chain(b, a ** (b - 1))", "chain(f, log(a))"),
    "minimum": ("1 - (b < a)", "b < a"),
    "less": ("0", "0"),
    "equal": ("0", "0"),
    "exp": ("f",),
    "expm1": ("exp(a)",),
    "log": ("1 / a",),
    "log1p": ("1 / (1 + a)",),
    "sqrt": ("0.5 / f",),
    "sin": ("cos(a)",),
    "cos": ("-sin(a)",),
    "tan": ("1 + f * f",),
    "sinh": ("cosh(a)",),
    "cosh": ("sinh(a)",),
    "tanh": ("1 / cosh(a) ** 2",),
    "arcsin": ("1 / sqrt(1 - a * a)",),
    "arccos": ("-1 / sqrt(1 - a * a)",),
    "arctan": ("1 / (1 + a * a)",),
    "abs": ("sign(a)",),
    "floor": ("0",),
    "round": ("0",),
}
# Rewrite rules that express the other unary and binary functions in primitive operations.
_UNARY_RULES = {
    "I": "a", "UAdd": "a", "USub": "-1 * a", "Not": "a == 0", "sign": "(0 < a) - (a < 0)",
    "ceil": "-floor(-a)", "log2": "log(a) / log(2)", "log10": "log(a) / log(10)",
    "expit": "1 / (1 + exp(-a))", "logit": "log(a / (1 - a))",
}  # fmt: skip
_BINARY_RULES = {
    "Add": "add(a, b)", "Sub": "subtract(a, b)", "Mult": "multiply(a, b)", "Div": "divide(a, b)",
    "Pow": "power(a, b)", "Mod": "a - b * floor(a / b)", "maximum": "-minimum(-a, -b)",
    "Lt": "less(a, b)", "Gt": "b < a", "LtE": "not b < a", "GtE": "not a < b",
    "Eq": "equal(a, b)", "NotEq": "not a == b",
    "And": "(a != 0) * (b != 0)", "Or": "not (a == 0) * (b == 0)",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class CompiledCurve:
    """A compiled model function. `inputs` are its maximal parameter-free subexpressions."""

    expression: Expression
    parameters: tuple[str, ...]
    inputs: tuple[Expression, ...]
    tape: Tape

    def evaluate_inputs(self, sample: Sample) -> FloatArray:
        """Evaluate `inputs` on `sample`, with shape (input_count, row_count)."""
        columns = [evaluate_input(source, sample) for source in self.inputs]
        return np.array(columns).reshape(len(columns), sample.size)

    def check_finite(
        self, sample: Sample, data: FloatArray, values: FloatArray, label: str, context: str
    ) -> None:
        """Raise if `values`, computed from the inputs `data` of `sample`, are not finite."""
        if (is_finite := np.abs(values) < MAX_CURVE_MAGNITUDE).all():
            return
        row = int(is_finite.argmin())
        for source, inputs in zip(self.inputs, data, strict=True):
            if np.isinf(inputs[row]):
                sample.check_finite(source.text, np.where(is_finite, 0.0, inputs), source.names)
        suggestion = "" if sample.is_new else " Try other starting values, or set bounds."
        raise SteadfitError(
            f"{context}, {label} is {'undefined' if np.isnan(values[row]) else 'infinite'} in "
            f"row {sample.labels[row]}.{suggestion}"
        ).attach_rows(sample.positions[~is_finite], f"{label} is undefined or infinite")


def evaluate_input(source: Expression, sample: Sample) -> FloatArray:
    """Evaluate `source`, allowing infinite values from finite data, such as `log(dose)` at 0.

    The curve can still be finite there, which the caller checks.
    """
    values = np.array(np.broadcast_to(source.evaluate(sample), sample.size), dtype=float)
    is_limit = np.isinf(values)
    for name in source.names:
        if name in sample.columns and sample.columns[name].kind == "number":
            is_limit &= np.isfinite(sample.get_column(name))
    sample.check_finite(source.text, np.where(is_limit, 0.0, values), source.names)
    return values


def compile_curve(expression: Expression, parameters: Sequence[str]) -> CompiledCurve:
    """Compile `expression` and its gradient with respect to `parameters` to a tape."""
    recorder = _TapeRecorder(expression.text)
    names = {
        name: recorder.record(Opcode.parameter, index) for index, name in enumerate(parameters)
    }
    value = recorder.record_tree(expression.tree, names)
    adjoints = recorder.record_adjoints(value)
    outputs = [adjoints.get(register, recorder.record_constant(0)) for register in names.values()]
    inputs = tuple(Expression(ast.unparse(node), node) for node in recorder.inputs.values())
    tape = recorder.build_tape([*outputs, value])
    return CompiledCurve(expression, tuple(parameters), inputs, tape)


@cache
def _parse_rule(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


class _TapeRecorder:
    """Assigns one register to each distinct instruction (common subexpression elimination)."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.registers: dict[tuple[Opcode, int, int], int] = {}
        self.constants: dict[float, int] = {}
        self.inputs: dict[str, ast.expr] = {}

    def record(self, op: Opcode, a: int, b: int = 0) -> int:
        return self.registers.setdefault((op, a, b), len(self.registers))

    def record_constant(self, value: float) -> int:
        return self.record(Opcode.constant, self.constants.setdefault(value, len(self.constants)))

    def record_tree(
        self, node: ast.expr, names: Mapping[str, int], *, is_rule: bool = False
    ) -> int:
        """Record the tree `node` and return its register. `names` maps names to registers."""
        if is_rule and isinstance(node, ast.UnaryOp) and isinstance(node.operand, ast.Constant):
            return self.record_constant(ast.literal_eval(node))
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            return self.record_constant(float(str(node.value + 0)))
        if not is_rule and names.keys().isdisjoint(Expression("", node).names):
            self.inputs.setdefault(key := ast.dump(node), node)
            return self.record(Opcode.data, list(self.inputs).index(key))
        if isinstance(node, ast.Name):
            return names[node.id]
        name, arguments = self.decompose_call(node)
        operands = [self.record_tree(argument, names, is_rule=is_rule) for argument in arguments]
        if len(PARTIAL_DERIVATIVES.get(name, ())) == len(operands) or (is_rule and name == "chain"):
            return self.record_simplified(Opcode[name], operands[0], operands[-1])
        rules = {1: _UNARY_RULES, 2: _BINARY_RULES}.get(len(operands), {})
        if name not in rules:
            functions = sorted({*PARTIAL_DERIVATIVES, *_UNARY_RULES} - {"UAdd", "USub", "Not"})
            unary_functions = [
                function_name
                for function_name in functions
                if len(PARTIAL_DERIVATIVES.get(function_name, "a")) == 1
            ]
            raise SteadfitError(
                f"{self.text}: a parameter is not allowed in {ast.unparse(node)}. Supported are "
                f"minimum and maximum of two arguments, and {format_list(unary_functions, 50)} of "
                "one."
            )
        return self.record_tree(
            _parse_rule(rules[name]), dict(zip("ab", operands, strict=False)), is_rule=True
        )

    def decompose_call(self, node: ast.expr) -> tuple[str, list[ast.expr]]:
        match node:
            case ast.Call(ast.Name(name), arguments, []):
                return name, arguments
            case ast.BinOp(left, operator, right):
                return type(operator).__name__, [left, right]
            case ast.UnaryOp(operator, operand):
                return type(operator).__name__, [operand]
            case ast.Compare(left, [operator], [right]):
                return type(operator).__name__, [left, right]
            case ast.Compare(left, [operator, *operators], [right, *others]):
                return "And", [
                    ast.Compare(left, [operator], [right]),
                    ast.Compare(right, operators, others),
                ]
            case ast.BoolOp(operator, [first, *others]):
                rest = others[0] if len(others) == 1 else ast.BoolOp(operator, others)
                return type(operator).__name__, [first, rest]
        raise SteadfitError(f"{self.text} is not arithmetic on columns, parameters and numbers.")

    def record_simplified(self, op: Opcode, a: int, b: int) -> int:
        """Record `op` on the registers `a` and `b`, after algebraic simplification."""
        one, two = self.record_constant(1), self.record_constant(2)
        if op in (Opcode.multiply, Opcode.chain) and one in (a, b):
            return b if a == one else a
        if op == Opcode.subtract and (a, b) == (two, one):
            return one
        if op == Opcode.power and b in (one, two):
            return a if b == one else self.record(Opcode.multiply, a, a)
        return self.record(op, a, b)

    def record_adjoints(self, value: int) -> dict[int, int]:
        """Map each register that `value` depends on to the register of its adjoint."""
        adjoints = {value: self.record_constant(1)}
        for (op, a, b), register in reversed(list(self.registers.items())):
            if register not in adjoints:
                continue
            for operand, rule in zip((a, b), PARTIAL_DERIVATIVES.get(op.name, ()), strict=False):
                if rule != "0":
                    partial = self.record_tree(
                        _parse_rule(rule), {"a": a, "b": b, "f": register}, is_rule=True
                    )
                    term = self.record_simplified(Opcode.chain, adjoints[register], partial)
                    previous = adjoints.get(operand)
                    adjoints[operand] = (
                        term if previous is None else self.record(Opcode.add, previous, term)
                    )
        return adjoints

    def build_tape(self, outputs: list[int]) -> Tape:
        """Drop instructions that `outputs` do not use, and order row-invariant ones first."""
        instructions, live_registers = list(self.registers), set(outputs)
        for register in reversed(range(len(instructions))):
            if register in live_registers and instructions[register][0] > Opcode.data:
                live_registers.update(instructions[register][1:])
        is_row_dependent: dict[int, bool] = {}
        for register in sorted(live_registers):
            op, a, b = instructions[register]
            is_row_dependent[register] = op == Opcode.data or (
                op > Opcode.data and (is_row_dependent[a] or is_row_dependent[b])
            )
        new_index = {
            old: new
            for new, old in enumerate(sorted(is_row_dependent, key=is_row_dependent.__getitem__))
        }
        live_instructions = [instructions[old] for old in new_index]
        rows = [
            (op, new_index[a], new_index[b]) if op > Opcode.data else (op, a, b)
            for op, a, b in live_instructions
        ]
        return Tape(
            np.array(rows, dtype=np.int64),
            np.array(list(self.constants), dtype=float),
            len(is_row_dependent) - sum(is_row_dependent.values()),
            np.array([new_index[register] for register in outputs], dtype=np.int64),
        )
