"""Predictions of a nonlinear curve."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.derivatives import CompiledCurve
from steadfit.design.expressions import Expression
from steadfit.design.sample import ModelInputs, Sample
from steadfit.inference.wald import Estimates
from steadfit.prediction.base import Predictions, Predictor, build_prediction, list_weight_columns
from steadfit.solvers.opcodes import Opcode

# Rows per pass over the tape, so that the registers stay in the CPU cache.
_CHUNK_ROW_COUNT = 8192
# The other opcodes have the name of their NumPy ufunc.
_SPECIAL_OPERATIONS: dict[int, Callable[[Any, Any], Any]] = {
    Opcode.chain: lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b),
    Opcode.less: lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, a < b),
    Opcode.equal: lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, a == b),
    Opcode.round: lambda a, b: np.rint(a),
}


@dataclass(frozen=True, eq=False)
class CurvePredictor(Predictor):
    """It runs the tape in NumPy: importing the solver's kernels takes longer than most scoring."""

    model_inputs: ModelInputs
    curve: CompiledCurve
    estimates: Estimates  # Its `scale` is the residual variance.
    weights: str | None

    @property
    def inputs(self) -> ModelInputs:
        return self.model_inputs

    def list_sources(self, interval: str | None = None, **options: Any) -> list[Expression | str]:
        return [*self.curve.inputs, *list_weight_columns(self.weights, interval)]

    def predict(self, new: Any, *, interval: str | None = None, alpha: float = 0.05) -> Predictions:
        curve, estimates, sample = self.curve, self.estimates, new
        if not isinstance(new, Sample):
            sample = self.inputs.select_rows(new, self.list_sources(interval))
        data, outputs = curve.evaluate_inputs(sample), curve.tape.output_registers
        values = self._evaluate_registers(data, outputs[-1:])[0]
        curve.check_finite(sample, data, values, curve.expression.text, "At the estimates")

        def compute_errors() -> FloatArray:
            whitened = self._evaluate_registers(data, outputs[:-1]).T @ estimates.root
            return np.asarray(np.linalg.norm(whitened, axis=1) * math.sqrt(estimates.scale))

        return build_prediction(
            sample,
            values,
            interval,
            alpha,
            errors=compute_errors,
            noise=lambda: estimates.scale / sample.get_precision_weights(self.weights),
            df=estimates.df,
        )

    @np.errstate(all="ignore")
    def _evaluate_registers(self, data: FloatArray, outputs: IntArray) -> FloatArray:
        """Return the registers `outputs` for the inputs `data`, with shape (registers, rows)."""
        tape, result = self.curve.tape, np.empty((len(outputs), data.shape[1]))
        instructions = tape.instructions[: outputs.max() + 1].tolist()
        for start in range(0, data.shape[1], _CHUNK_ROW_COUNT):
            rows = slice(start, start + _CHUNK_ROW_COUNT)
            operands: dict[int, FloatArray] = {
                Opcode.constant: tape.constants,
                Opcode.parameter: self.estimates.values,
                Opcode.data: data[:, rows],
            }
            registers: list[Any] = []
            for opcode, a, b in instructions:
                registers.append(
                    operands[opcode][a]
                    if opcode in operands
                    else _apply_operation(opcode, registers[a], registers[b])
                )
            for target, register in zip(result, outputs, strict=True):
                target[rows] = registers[register]
        return result


def _apply_operation(opcode: int, a: Any, b: Any) -> Any:
    if opcode in _SPECIAL_OPERATIONS:
        return _SPECIAL_OPERATIONS[opcode](a, b)
    ufunc = getattr(np, Opcode(opcode).name)
    return ufunc(*(a, b)[: ufunc.nin])
