"""Operations on a design stored either as a dense array or as a `MatrixProduct`."""

from dataclasses import replace

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.linalg.block_matrix import MatrixProduct
from steadfit.solvers.linalg.storage import StoredMatrix, densify

DesignColumns = FloatArray | MatrixProduct


def count_columns(x: DesignColumns) -> int:
    return x.width if isinstance(x, MatrixProduct) else x.shape[1]


def select_rows(x: DesignColumns, rows: IntArray) -> DesignColumns:
    """Select `rows` of `x`. A dense result is column-major."""
    if isinstance(x, MatrixProduct):
        return MatrixProduct(x.tall.select_rows(rows), x.small)
    return x.T.take(rows, axis=1).T if x.flags.f_contiguous else np.asfortranarray(x[rows])


def combine_columns(x: DesignColumns, combinations: StoredMatrix) -> DesignColumns:
    """Return the design `x @ combinations`."""
    if isinstance(x, MatrixProduct):
        return MatrixProduct(x.tall, x.small @ combinations)
    return x @ combinations


def convert_to_array(x: DesignColumns) -> FloatArray:
    return x.tall.dot(densify(x.small)) if isinstance(x, MatrixProduct) else x


def compute_absolute_values(x: DesignColumns) -> DesignColumns:
    """Return a design of absolute values, whose products bound the rounding error for `x`."""
    if not isinstance(x, MatrixProduct):
        return np.abs(x)
    scatters = tuple(
        part if part.values is None else replace(part, values=np.abs(part.values))
        for part in x.tall.scatters
    )
    tall = replace(x.tall, dense=np.abs(x.tall.dense), scatters=scatters)
    return MatrixProduct(tall, abs(x.small))


def transpose_dot(x: DesignColumns, vector: FloatArray) -> FloatArray:
    return x.transpose_dot(vector) if isinstance(x, MatrixProduct) else vector.dot(x)
