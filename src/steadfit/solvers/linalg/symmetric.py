"""Small symmetric matrices, one for each random term, stacked and padded with zeros."""

import math

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.jit import kernel


@kernel
def decompose_symmetric(stack: FloatArray, widths: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return descending eigenvalues (terms, k) and eigenvectors (terms, k, k), by Jacobi."""
    values, vectors = np.zeros(stack.shape[:2]), np.zeros(stack.shape)
    a = np.zeros(stack.shape[1:])
    for t in range(len(widths)):
        k = widths[t]
        for i in range(k):
            vectors[t, i, i] = 1.0
            for j in range(k):
                a[i, j] = 0.5 * (stack[t, i, j] + stack[t, j, i])
        for _ in range(50):
            rotated = False
            for i in range(k):
                for j in range(i):
                    if not abs(a[i, j]) > 1e-17 * (abs(a[i, i]) + abs(a[j, j])):
                        continue
                    rotated = True
                    angle = 0.5 * math.atan2(2 * a[i, j], a[i, i] - a[j, j])
                    if abs(angle) > math.pi / 4:
                        angle -= math.copysign(math.pi / 2, angle)
                    c, s = math.cos(angle), math.sin(angle)
                    for r in range(k):
                        u, v = vectors[t, r, i], vectors[t, r, j]
                        vectors[t, r, i], vectors[t, r, j] = c * u + s * v, c * v - s * u
                        u, v = a[r, i], a[r, j]
                        a[r, i], a[r, j] = c * u + s * v, c * v - s * u
                    for r in range(k):
                        u, v = a[i, r], a[j, r]
                        a[i, r], a[j, r] = c * u + s * v, c * v - s * u
                    a[i, j] = a[j, i] = 0.0
            if not rotated:
                break
        for i in range(k):
            values[t, i] = a[i, i]
            for j in range(i, 0, -1):
                if values[t, j] > values[t, j - 1]:
                    values[t, j], values[t, j - 1] = values[t, j - 1], values[t, j]
                    for r in range(k):
                        u, v = vectors[t, r, j], vectors[t, r, j - 1]
                        vectors[t, r, j], vectors[t, r, j - 1] = v, u
    return values, vectors


@kernel
def compute_matrix_power(
    values: FloatArray, vectors: FloatArray, widths: IntArray, exponent: float
) -> FloatArray:
    """Return V diag(values ** exponent) V', omitting nonpositive eigenvalues."""
    out = np.zeros(vectors.shape)
    for t in range(len(widths)):
        for c in range(widths[t]):
            if values[t, c] > 0:
                weight = values[t, c] ** exponent
                for i in range(widths[t]):
                    for j in range(widths[t]):
                        out[t, i, j] += weight * vectors[t, i, c] * vectors[t, j, c]
    return out


@kernel
def multiply_stacks(left: FloatArray, right: FloatArray, widths: IntArray) -> FloatArray:
    """Return `left @ right` for each term."""
    out = np.zeros(left.shape)
    for t in range(len(widths)):
        for i in range(widths[t]):
            for j in range(widths[t]):
                for c in range(widths[t]):
                    out[t, i, j] += left[t, i, c] * right[t, c, j]
    return out


@kernel
def compute_sandwich_product(outer: FloatArray, inner: FloatArray, widths: IntArray) -> FloatArray:
    """Return `outer @ inner @ outer` for each term."""
    return multiply_stacks(multiply_stacks(outer, inner, widths), outer, widths)


@kernel
def transpose_stack(stack: FloatArray) -> FloatArray:
    """Transpose each matrix of `stack`."""
    out = np.zeros(stack.shape)
    for t in range(len(stack)):
        for i in range(stack.shape[1]):
            for j in range(stack.shape[1]):
                out[t, i, j] = stack[t, j, i]
    return out


@kernel
def combine_linearly(a: float, x: FloatArray, b: float, y: FloatArray) -> FloatArray:
    """Return `a * x + b * y`."""
    out = np.zeros(x.shape)
    for i in range(x.size):
        out.flat[i] = a * x.flat[i] + b * y.flat[i]
    return out


@kernel
def multiply_flattened(matrix: FloatArray, x: FloatArray) -> FloatArray:
    """Return `matrix @ x.ravel()`, in the shape of `x`."""
    out = np.zeros(x.shape)
    for a in range(x.size):
        total = 0.0
        for b in range(x.size):
            total += matrix[a, b] * x.flat[b]
        out.flat[a] = total
    return out
