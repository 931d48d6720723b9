"""The instruction set of a curve's tape. Prediction imports it without numba."""

from enum import IntEnum
from typing import NamedTuple

from steadfit.arrays import FloatArray, IntArray

Opcode = IntEnum(
    "Opcode",
    "constant parameter data add subtract multiply chain divide power exp expm1 log log1p sqrt "
    "sin cos tan sinh cosh tanh arcsin arccos arctan abs floor round less equal minimum",
)


class Tape(NamedTuple):
    """Instruction k is (operation, a, b), reads registers a and b, and writes register k."""

    instructions: IntArray
    constants: FloatArray
    first_varying_index: int  # Earlier instructions do not depend on the row.
    output_registers: (
        IntArray  # The register of each parameter's derivative, then that of the value.
    )
