"""The deviance with β and σ² profiled out, and its exact gradient."""

import math
from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.jit import kernel
from steadfit.solvers.linalg.sparse_ldl import back_substitute, compute_selected_inverse, factor_ldl
from steadfit.solvers.linalg.sparse_pattern import SparsityPattern
from steadfit.solvers.linalg.symmetric import (
    compute_matrix_power,
    compute_sandwich_product,
    decompose_symmetric,
    multiply_stacks,
)

# The gradient divides by the variances, so they are evaluated this far above their values, in
# units of a level's sampling variance. √eps balances that bias against rounding.
RIDGE = 1e-8


class MixedModelEquations(NamedTuple):
    """The cross-products of a row subset, and work arrays that depend on the variances."""

    cross_products: FloatArray
    factor: FloatArray
    inverse: FloatArray
    solution: FloatArray  # u, then β.
    determinant_column_count: int  # The columns in the determinant: Z for ML, Z and X for REML.
    df: float  # The divisor of σ²: n for ML, n - p for REML.
    multiplicities: FloatArray  # By random-effect column: the number of levels that it stands for.

    @property
    def scale(self) -> float:
        """σ², once the equations are factored."""
        return float(self.factor[-1] / self.df)


def create_equations(
    pattern: SparsityPattern,
    cross_products: FloatArray,
    reml_rank: int,
    df: float,
    multiplicities: FloatArray,
) -> MixedModelEquations:
    """Allocate the work arrays. `reml_rank` is the number of fixed effects, or 0 for ML."""
    factor, inverse = np.empty_like(cross_products), np.empty_like(cross_products)
    solution, column_count = np.empty(len(pattern.diagonal) - 1), len(pattern.term) + reml_rank
    return MixedModelEquations(
        cross_products, factor, inverse, solution, column_count, df, multiplicities
    )


@kernel
def _assemble_equations(
    pattern: SparsityPattern, cross: FloatArray, loadings: FloatArray, out: FloatArray
) -> None:
    """Build M from `cross`: multiply each level's columns by Λ, then its rows by Λ'."""
    starts, rows, first, term = pattern.starts, pattern.rows, pattern.first, pattern.term
    q = len(term)
    block = np.empty(loadings.shape[1])
    for a in range(starts[q], len(cross)):
        out[a] = cross[a]
    for j in range(q):
        t, begin, end = term[j], starts[j], starts[j + 1]
        for a in range(begin, end):
            out[a] = 0.0
        for b in range(pattern.widths[t]):
            loading, shift = loadings[t, b, j - first[j]], starts[first[j] + b] - begin
            for a in range(begin, end):
                out[a] += loading * cross[a + shift]
        a = begin
        while rows[a] < q:
            s = term[rows[a]]
            k = pattern.widths[s]
            for b in range(k):
                block[b] = out[a + b]
            for c in range(k):
                total = 0.0
                for b in range(k):
                    total += loadings[s, b, c] * block[b]
                out[a + c] = total
            a += k
        out[pattern.diagonal[j]] += 1.0


@kernel
def compute_deviance(
    pattern: SparsityPattern, equations: MixedModelEquations, loadings: FloatArray
) -> float:
    """Factor and solve at Λ = `loadings`. Return -2 log-likelihood without the weight term."""
    factor, df = equations.factor, equations.df
    _assemble_equations(pattern, equations.cross_products, loadings, factor)
    if not factor_ldl(pattern, factor):
        return math.inf
    back_substitute(pattern, factor, equations.solution)
    # The last pivot is the penalized residual sum of squares; for an exact fit it is rounding
    # error.
    factor[-1] = max(factor[-1], 1e-15 * equations.cross_products[-1], 1e-300)
    total = df * (1 + math.log(2 * math.pi * factor[-1] / df))
    for j in range(equations.determinant_column_count):
        multiplicity = equations.multiplicities[j] if j < len(pattern.term) else 1.0
        total += multiplicity * math.log(factor[pattern.diagonal[j]])
    return total


@kernel
def evaluate_objective(
    pattern: SparsityPattern, equations: MixedModelEquations, basis: FloatArray, shape: FloatArray
) -> tuple[float, FloatArray, FloatArray]:
    """The deviance at ΛΛ' = basis shape basis', its gradient in `shape`, and the information.

    Summed over a term's levels, with P the precision of y once β is estimated, the information
    is Z'PZ = Λ⁻ᵀ(I - M⁻¹)Λ⁻¹ and the gradient is Z'PZ - Z'Pyy'PZ/σ² = Λ⁻ᵀ(I - M⁻¹ - uu'/σ²)Λ⁻¹.
    """
    widths, first, u = pattern.widths, pattern.first, equations.solution
    values, vectors = decompose_symmetric(shape, widths)
    for t in range(len(widths)):
        for a in range(widths[t]):
            values[t, a] = max(values[t, a], 0.0) + RIDGE
    value = compute_deviance(
        pattern,
        equations,
        multiply_stacks(basis, compute_matrix_power(values, vectors, widths, 0.5), widths),
    )
    gradient, information = np.zeros(shape.shape), np.zeros(shape.shape)
    if value == math.inf:
        return value, gradient, information
    compute_selected_inverse(
        pattern, equations.factor, equations.determinant_column_count, equations.inverse
    )
    precision = equations.df / equations.factor[-1]
    for j in range(len(pattern.term)):
        t, a = pattern.term[j], j - first[j]
        for b in range(widths[t]):
            explained = (a == b) - equations.inverse[pattern.starts[j] + b]
            explained *= equations.multiplicities[j]
            information[t, a, b] += explained
            gradient[t, a, b] += explained - precision * u[j] * u[first[j] + b]
    inverse_root = compute_matrix_power(values, vectors, widths, -0.5)
    return (
        value,
        compute_sandwich_product(inverse_root, gradient, widths),
        compute_sandwich_product(inverse_root, information, widths),
    )
