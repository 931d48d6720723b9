"""LDL' of a sparse matrix in place, and the entries of its inverse on the same pattern.

The rows of a column from row i on are among the rows of column i, so one forward scan matches
them. Crossed groups fill the last columns completely, and those run as plain vector loops.
"""

from steadfit.arrays import FloatArray
from steadfit.solvers.jit import kernel
from steadfit.solvers.linalg.sparse_pattern import SparsityPattern
from steadfit.solvers.linalg.vector_sums import dot
from steadfit.solvers.signals import poll_signals

# For columns up to this length, slicing costs more than vectorization saves.
_MIN_SLICE_LENGTH = 24


@kernel
def factor_ldl(pattern: SparsityPattern, factor: FloatArray) -> bool:
    """Overwrite `factor` with D and L. Return False if a pivot before the last is not positive."""
    starts, rows, diagonal = pattern.starts, pattern.rows, pattern.diagonal
    size, operation_count = len(diagonal), 0
    for j in range(size - 1):
        pivot, end = factor[diagonal[j]], starts[j + 1]
        operation_count = poll_signals(operation_count + (end - diagonal[j]) ** 2)
        if not pivot > 0:
            return False
        for a in range(diagonal[j] + 1, end):
            i, ratio = rows[a], factor[a] / pivot
            index = diagonal[i]
            if end - a == size - i and end - a > _MIN_SLICE_LENGTH:
                target, source = factor[index : index + end - a], factor[a:end]
                for b in range(len(source)):
                    target[b] -= ratio * source[b]
            elif starts[i + 1] - index == size - i:
                for b in range(a, end):
                    factor[index + rows[b] - i] -= ratio * factor[b]
            else:
                for b in range(a, end):
                    while rows[index] != rows[b]:
                        index += 1
                    factor[index] -= ratio * factor[b]
            factor[a] = ratio
    return True


@kernel
def back_substitute(pattern: SparsityPattern, factor: FloatArray, solution: FloatArray) -> None:
    """Solve the equations whose right-hand side is the matrix's last row."""
    for j in range(len(solution) - 1, -1, -1):
        last = pattern.starts[j + 1] - 1
        total = factor[last]
        for a in range(pattern.diagonal[j] + 1, last):
            total -= factor[a] * solution[pattern.rows[a]]
        solution[j] = total


@kernel
def compute_selected_inverse(
    pattern: SparsityPattern, factor: FloatArray, leading_count: int, inverse: FloatArray
) -> None:
    """Invert the first `leading_count` rows and columns by Takahashi's recurrence."""
    starts, rows, diagonal = pattern.starts, pattern.rows, pattern.diagonal
    size, operation_count = len(diagonal), 0
    for j in range(leading_count - 1, -1, -1):
        end = starts[j + 1] - size + leading_count
        operation_count = poll_signals(operation_count + (end - diagonal[j]) ** 2)
        for a in range(diagonal[j], end):
            inverse[a] = 0.0
        diagonal_entry = 1 / factor[diagonal[j]]
        for a in range(diagonal[j] + 1, end):
            i, l_entry = rows[a], factor[a]
            index = diagonal[i]
            total = inverse[index] * l_entry
            if end - a == leading_count - i and end - a > _MIN_SLICE_LENGTH:
                inverse_column = inverse[index + 1 : index + end - a]
                total += _add_and_dot(
                    inverse[a + 1 : end], -l_entry, inverse_column, factor[a + 1 : end]
                )
            else:
                is_dense = starts[i + 1] - index == size - i
                for b in range(a + 1, end):
                    if is_dense:
                        index = diagonal[i] + rows[b] - i
                    else:
                        while rows[index] != rows[b]:
                            index += 1
                    total += inverse[index] * factor[b]
                    inverse[b] -= inverse[index] * l_entry
            inverse[a] -= total
            diagonal_entry -= inverse[a] * l_entry
        inverse[diagonal[j]] = diagonal_entry
        # A level's block is stored whole, so mirror this column into the later ones.
        for i in range(j + 1, leading_count):
            if pattern.first[i] > j:
                break
            inverse[diagonal[i] + j - i] = inverse[diagonal[j] + i - j]


@kernel
def _add_and_dot(
    target: FloatArray, multiplier: float, source: FloatArray, other: FloatArray
) -> float:
    """Add `multiplier * source` to `target`, and return `source @ other`."""
    for b in range(len(source)):
        target[b] += multiplier * source[b]
    return dot(source, other)
