"""Normal equations of a bilinear spline with covariates, accumulated in one pass."""

from dataclasses import dataclass

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.jit import kernel
from steadfit.solvers.linalg.skyline import SkylineFactor, factor_skyline
from steadfit.solvers.surface.grid import GridPoints, KnotGrid

_MAX_REFINEMENT_COUNT = 5
# Relative size of a correction; the remaining error is about its square.
_REFINEMENT_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """`gram` is G = X'WX on the sparsity pattern, `moments` is c = X'Wy, and `total_ss` is y'Wy."""

    grid: KnotGrid
    gram: FloatArray
    moments: FloatArray
    total_ss: float

    def build_entries(self, pen: float) -> FloatArray:
        """Return the entries of Q = G + `pen` S."""
        return np.concatenate([self.gram, pen * self.grid.penalty_entries])

    def factorize(self, pen: float, blocks: IntArray | None = None) -> SkylineFactor | None:
        """Factorize Q, with knots tied by `blocks` if given. Return None if it is singular."""
        return factor_skyline(
            *self.grid.sparsity_pattern,
            self.build_entries(pen),
            np.arange(self.grid.parameter_count) if blocks is None else blocks,
        )

    def compute_gradient(self, pen: float, parameters: FloatArray) -> FloatArray:
        """Return Qb - c at b = `parameters`.

        The penalty term is computed from differences, which stays accurate for a large `pen`.
        """
        gradient = -self.moments
        _add_gradient(
            *self.grid.sparsity_pattern,
            self.gram,
            *self.grid.penalty_stencils,
            pen,
            parameters,
            gradient,
        )
        return gradient

    def solve(self, pen: float, factorization: SkylineFactor) -> FloatArray:
        """Solve Qb = c, with iterative refinement for the precision lost in forming G + `pen` S."""
        parameters = factorization.solve(self.moments)
        for _ in range(_MAX_REFINEMENT_COUNT):
            correction = factorization.solve(self.compute_gradient(pen, parameters))
            parameters -= correction
            if np.abs(correction).max() <= _REFINEMENT_TOLERANCE * np.abs(parameters).max():
                break
        return parameters

    def compute_inverse(self, factorization: SkylineFactor) -> FloatArray:
        """Return the entries of the inverse of `factorization` on the pattern of `gram`."""
        rows, columns = (indices[: len(self.gram)] for indices in self.grid.sparsity_pattern)
        return factorization.compute_inverse_entries(rows, columns)

    def compute_surface_edf(self, pen: float, blocks: IntArray) -> float:
        """Return the trace of the smoother with knots tied by `blocks`, excluding covariates."""
        grid = self.grid
        rows, columns = grid.sparsity_pattern
        is_knot_entry = np.maximum(rows, columns) < grid.knot_count
        rows, columns = rows[is_knot_entry], columns[is_knot_entry]
        entries = self.build_entries(pen)[is_knot_entry]
        factorization = factor_skyline(rows, columns, entries, blocks[: grid.knot_count])
        if factorization is None:
            return np.nan
        cell_entries = slice(16 * len(grid.corners))
        return float(
            self.gram[cell_entries]
            @ factorization.compute_inverse_entries(rows[cell_entries], columns[cell_entries])
        )


def build_normal_equations(
    grid: KnotGrid, points: GridPoints, y: FloatArray, weights: FloatArray
) -> NormalEquations:
    """Accumulate the normal equations, in time and memory linear in the rows."""
    z = points.z
    cell_blocks = np.zeros((len(grid.corners), 4, 4))
    cross_products, moments = (
        np.zeros((grid.knot_count, grid.covariate_count)),
        np.zeros(grid.parameter_count),
    )
    _accumulate_products(
        grid.corners,
        points.cell_indices,
        points.u,
        points.v,
        z,
        y,
        weights,
        cell_blocks,
        cross_products,
        moments,
    )
    weighted = z.T * weights
    moments[grid.knot_count :] = weighted @ y
    gram = np.concatenate([cell_blocks, cross_products, cross_products, weighted @ z], axis=None)
    return NormalEquations(grid, gram, moments, float((weights * y) @ y))


def evaluate_surface(grid: KnotGrid, points: GridPoints, parameters: FloatArray) -> FloatArray:
    """Return x'b for each row."""
    values = points.z @ parameters[grid.knot_count :]
    _add_interpolated_values(
        parameters[grid.corners], points.cell_indices, points.u, points.v, values
    )
    return values


def compute_quadratic_forms(grid: KnotGrid, points: GridPoints, inverse: FloatArray) -> FloatArray:
    """Return x'Q⁻¹x for each row. `inverse` is from `NormalEquations.compute_inverse`."""
    (cell_blocks, cross_products, covariate_block), z = grid.split_gram(inverse), points.z
    forms: FloatArray = np.einsum("ij,ij->i", z @ covariate_block, z)
    blocks = cell_blocks, cross_products
    _add_quadratic_forms(grid.corners, points.cell_indices, points.u, points.v, z, *blocks, forms)
    return forms


@kernel
def _accumulate_products(
    corners: IntArray,
    cell_indices: IntArray,
    u: FloatArray,
    v: FloatArray,
    z: FloatArray,
    y: FloatArray,
    weights: FloatArray,
    cell_blocks: FloatArray,
    cross_products: FloatArray,
    moments: FloatArray,
) -> None:
    for i in range(len(cell_indices)):
        basis = _evaluate_basis(u[i], v[i])
        for a in range(4):
            knot, weighted = corners[cell_indices[i], a], weights[i] * basis[a]
            moments[knot] += weighted * y[i]
            for b in range(4):
                cell_blocks[cell_indices[i], a, b] += weighted * basis[b]
            for j in range(z.shape[1]):
                cross_products[knot, j] += weighted * z[i, j]


@kernel
def _add_gradient(
    rows: IntArray,
    columns: IntArray,
    gram: FloatArray,
    triples: IntArray,
    contrasts: FloatArray,
    pen: float,
    parameters: FloatArray,
    gradient: FloatArray,
) -> None:
    for k in range(len(gram)):
        gradient[rows[k]] += gram[k] * parameters[columns[k]]
    for k in range(len(triples)):
        left, middle, right = triples[k, 0], triples[k, 1], triples[k, 2]
        difference = contrasts[k, 0] * (parameters[left] - parameters[middle]) + contrasts[k, 2] * (
            parameters[right] - parameters[middle]
        )
        for a in range(3):
            gradient[triples[k, a]] += pen * difference * contrasts[k, a]


@kernel
def _add_interpolated_values(
    corner_values: FloatArray,
    cell_indices: IntArray,
    u: FloatArray,
    v: FloatArray,
    values: FloatArray,
) -> None:
    # Interpolating differences makes the surface exactly constant between tied knots.
    for i in range(len(cell_indices)):
        k = cell_indices[i]
        lower_edge = corner_values[k, 0] + v[i] * (corner_values[k, 1] - corner_values[k, 0])
        upper_edge = corner_values[k, 2] + v[i] * (corner_values[k, 3] - corner_values[k, 2])
        values[i] += lower_edge + u[i] * (upper_edge - lower_edge)


@kernel
def _add_quadratic_forms(
    corners: IntArray,
    cell_indices: IntArray,
    u: FloatArray,
    v: FloatArray,
    z: FloatArray,
    cell_blocks: FloatArray,
    cross_products: FloatArray,
    forms: FloatArray,
) -> None:
    for i in range(len(cell_indices)):
        basis = _evaluate_basis(u[i], v[i])
        for a in range(4):
            total = 0.0
            for b in range(4):
                total += cell_blocks[cell_indices[i], a, b] * basis[b]
            for j in range(z.shape[1]):
                total += 2 * cross_products[corners[cell_indices[i], a], j] * z[i, j]
            forms[i] += basis[a] * total


@kernel
def _evaluate_basis(u: float, v: float) -> tuple[float, float, float, float]:
    return (1 - u) * (1 - v), (1 - u) * v, u * (1 - v), u * v
