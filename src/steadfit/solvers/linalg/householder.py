"""Householder updates of the R factor of a QR factorization, for use inside kernels."""

import math

from steadfit.arrays import FloatArray
from steadfit.solvers.jit import kernel
from steadfit.solvers.linalg.vector_sums import dot


@kernel
def update_r_factor(r: FloatArray, block: FloatArray, width: int) -> None:
    """Update the R factor `r` with `width` rows from `block`, which is stored transposed."""
    for k in range(len(r)):
        v = block[k, :width]
        norm_squared = dot(v, v)
        if norm_squared == 0:
            continue
        norm = -math.copysign(math.sqrt(r[k, k] * r[k, k] + norm_squared), r[k, k])
        leading_entry, r[k, k] = r[k, k] - norm, norm
        for h in range(k + 1, len(r)):
            other = block[h, :width]
            factor = (leading_entry * r[k, h] + dot(v, other)) / (leading_entry * norm)
            r[k, h] += factor * leading_entry
            for i in range(width):
                other[i] += factor * v[i]
