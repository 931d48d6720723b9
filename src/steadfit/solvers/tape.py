"""An instruction tape that evaluates a curve and its derivatives on blocks of rows.

One compiled interpreter evaluates every formula, so a new formula needs no compilation.
"""

import math

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.exponential import exponentiate
from steadfit.solvers.jit import kernel
from steadfit.solvers.opcodes import Opcode, Tape

BLOCK_ROW_COUNT = 256


@kernel
def _apply_scalar_operation(op: int, a: float, b: float) -> float:
    if op == Opcode.power:
        return float(a**b)
    if op == Opcode.log:
        return math.log(a)
    if op == Opcode.expm1:
        return math.expm1(a)
    if op == Opcode.log1p:
        return math.log1p(a)
    if op == Opcode.sqrt:
        return math.sqrt(a)
    if op == Opcode.sin:
        return math.sin(a)
    if op == Opcode.cos:
        return math.cos(a)
    if op == Opcode.tan:
        return math.tan(a)
    if op == Opcode.sinh:
        return math.sinh(a)
    if op == Opcode.cosh:
        return math.cosh(a)
    if op == Opcode.tanh:
        return math.tanh(a)
    if op == Opcode.arcsin:
        return math.asin(a)
    if op == Opcode.arccos:
        return math.acos(a)
    if op == Opcode.arctan:
        return math.atan(a)
    if op == Opcode.abs:
        return abs(a)
    if op == Opcode.floor:
        return float(np.floor(a))
    if op == Opcode.round:
        return float(np.rint(a))
    if math.isnan(a) or math.isnan(b):
        return math.nan
    if op == Opcode.minimum:
        return min(a, b)
    return 1.0 if (a < b if op == Opcode.less else a == b) else 0.0


@kernel
def _apply_vector_operation(
    op: int, a: FloatArray, b: FloatArray, out: FloatArray, row_count: int
) -> None:
    if op == Opcode.add:
        for i in range(row_count):
            out[i] = a[i] + b[i]
    elif op == Opcode.subtract:
        for i in range(row_count):
            out[i] = a[i] - b[i]
    elif op == Opcode.multiply:
        for i in range(row_count):
            out[i] = a[i] * b[i]
    elif op == Opcode.chain:
        # Define 0 * inf = 0, which gives the limit of derivatives such as that of x^b at x = 0.
        for i in range(row_count):
            out[i] = 0.0 if (a[i] == 0) | (b[i] == 0) else a[i] * b[i]
    elif op == Opcode.divide:
        for i in range(row_count):
            out[i] = a[i] / b[i]
    elif op == Opcode.exp:
        for i in range(row_count):
            out[i] = a[i]
        exponentiate(out[:row_count])
    else:
        for i in range(row_count):
            out[i] = _apply_scalar_operation(op, a[i], b[i])


@kernel
def initialize_registers(tape: Tape, theta: FloatArray, row_count: int) -> FloatArray:
    """Allocate the registers, and evaluate the instructions that do not depend on the row."""
    instructions = tape.instructions
    registers = np.empty((len(instructions), min(row_count, BLOCK_ROW_COUNT) + 1))
    for k in range(tape.first_varying_index):
        op, a, b, out = instructions[k, 0], instructions[k, 1], instructions[k, 2], registers[k]
        if op == Opcode.constant or op == Opcode.parameter:
            out[0] = tape.constants[a] if op == Opcode.constant else theta[a]
        else:
            _apply_vector_operation(op, registers[a], registers[b], out, min(1, len(out)))
        value = out[0]
        for i in range(len(out)):
            out[i] = value
    return registers


@kernel
def execute_block(
    tape: Tape,
    registers: FloatArray,
    data: FloatArray,
    start_row: int,
    row_count: int,
    stop_register: int,
) -> None:
    """Fill the registers before `stop_register` for `row_count` rows from `start_row`.

    `data` has shape (inputs, rows).
    """
    instructions = tape.instructions
    for k in range(tape.first_varying_index, stop_register):
        op, a, b, out = instructions[k, 0], instructions[k, 1], instructions[k, 2], registers[k]
        if op == Opcode.data:
            column = data[a, start_row : start_row + row_count]
            for i in range(row_count):
                out[i] = column[i]
        else:
            _apply_vector_operation(op, registers[a], registers[b], out, row_count)


@kernel
def evaluate_registers(
    tape: Tape, theta: FloatArray, data: FloatArray, register_indices: IntArray
) -> FloatArray:
    """Evaluate the registers `register_indices`. The result has shape (registers, rows)."""
    total_row_count, stop_register = data.shape[1], 0
    for register in register_indices:
        stop_register = max(stop_register, register + 1)
    registers, result = (
        initialize_registers(tape, theta, total_row_count),
        np.empty((len(register_indices), total_row_count)),
    )
    for start_row in range(0, total_row_count, BLOCK_ROW_COUNT):
        row_count = min(BLOCK_ROW_COUNT, total_row_count - start_row)
        execute_block(tape, registers, data, start_row, row_count, stop_register)
        for k in range(len(register_indices)):
            source, target = registers[register_indices[k]], result[k, start_row:]
            for i in range(row_count):
                target[i] = source[i]
    return result


def evaluate_curve(tape: Tape, theta: FloatArray, data: FloatArray) -> FloatArray:
    """Return the value of the curve at each row."""
    return np.asarray(evaluate_registers(tape, theta, data, tape.output_registers[-1:])[0])


def evaluate_jacobian(tape: Tape, theta: FloatArray, data: FloatArray) -> FloatArray:
    """Return the Jacobian of the curve, with shape (rows, parameters)."""
    return evaluate_registers(tape, theta, data, tape.output_registers[:-1]).T
