"""Least trimmed squares, by random exact fits and concentration steps (Rousseeuw's FAST-LTS)."""

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.concentration import compute_half_size, concentrate_fit
from steadfit.solvers.jit import kernel

_FINALIST_COUNT = 10
_MAX_CONCENTRATION_STEPS = 12
_CHUNK_SIZE = 1 << 17


def fit_least_trimmed_squares(
    x: FloatArray,
    y: FloatArray,
    scoring_row_count: int,
    candidate_count: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Return the coefficients that best fit half of the rows, which are in random order.

    Candidates are compared on the first `scoring_row_count` rows. The columns share one scale.
    """
    row_count, rank = x.shape
    fits = np.zeros((candidate_count, rank))
    # Call the kernel in chunks, so that Ctrl-C is handled between calls.
    for chunk in np.array_split(fits, min(1 + candidate_count * rank**3 // 10**8, candidate_count)):
        _fit_elemental_subsets(
            x, y, rng.integers(row_count, size=(len(chunk), 2 * rank + 8)), chunk
        )
    scoring_x, scoring_y = x[:scoring_row_count], y[:scoring_row_count]
    for count in (5 * _FINALIST_COUNT, _FINALIST_COUNT):
        fits = fits[
            np.argsort(_compute_trimmed_sums(scoring_x, scoring_y, fits), kind="stable")[:count]
        ]
        fits = _concentrate_candidates(scoring_x, scoring_y, fits, 2)
    fits = _concentrate_candidates(
        x, y, fits, _MAX_CONCENTRATION_STEPS if row_count == scoring_row_count else 2
    )
    best: FloatArray = fits[_compute_trimmed_sums(x, y, fits).argmin()]
    return best


def _compute_trimmed_sums(x: FloatArray, y: FloatArray, fits: FloatArray) -> FloatArray:
    sums, half_size = [], compute_half_size(*x.shape)
    for chunk in np.array_split(fits, 1 + len(fits) * len(y) // _CHUNK_SIZE):
        squares = chunk @ x.T
        squares -= y
        squares *= squares
        squares.partition(half_size - 1)
        sums.append(squares[:, :half_size].sum(axis=1))
    return np.concatenate(sums)


def _concentrate_candidates(
    x: FloatArray, y: FloatArray, fits: FloatArray, steps: int
) -> FloatArray:
    """Refit each candidate to the half of the rows that it fits best."""
    half_size, diagonal = compute_half_size(*x.shape), np.arange(x.shape[1])

    def select_rows(state: tuple[FloatArray, FloatArray]) -> IntArray:
        # Sorted, so that a repeated subset is recognized.
        return np.sort(np.argpartition(np.abs(state[1]), half_size - 1)[:, :half_size])

    def refit(
        rows: IntArray, state: tuple[FloatArray, FloatArray]
    ) -> tuple[FloatArray, FloatArray]:
        previous, residuals = state
        x_subsets = x.take(rows, axis=0)
        grams = x_subsets.mT @ x_subsets
        grams[:, diagonal, diagonal] += 1e-12 * grams[:, diagonal, diagonal] + 1e-12
        products = x_subsets.mT @ np.take_along_axis(residuals, rows, 1)[..., None]
        updated = previous + np.linalg.solve(grams, products)[..., 0]
        return updated, y - updated @ x.T

    return concentrate_fit((fits, y - fits @ x.T), select_rows, refit, steps)[0]


@kernel
def _fit_elemental_subsets(x: FloatArray, y: FloatArray, draws: IntArray, fits: FloatArray) -> None:
    """Interpolate each fit's drawn rows, skipping rows that do not increase the rank."""
    rank = x.shape[1]
    basis = np.empty((rank, rank))
    for fit in range(len(fits)):
        basis_size = 0
        for draw in range(draws.shape[1]):
            row = draws[fit, draw]
            norm_squared, residual = 0.0, y[row]
            for j in range(rank):
                basis[basis_size, j] = x[row, j]
                norm_squared += x[row, j] * x[row, j]
                residual -= x[row, j] * fits[fit, j]
            for k in range(basis_size):
                product = 0.0
                for j in range(rank):
                    product += basis[k, j] * basis[basis_size, j]
                for j in range(rank):
                    basis[basis_size, j] -= product * basis[k, j]
            remaining_norm_squared = 0.0
            for j in range(rank):
                remaining_norm_squared += basis[basis_size, j] * basis[basis_size, j]
            if remaining_norm_squared > 1e-14 * norm_squared:
                scale = 1 / np.sqrt(remaining_norm_squared)
                # This direction is orthogonal to the earlier rows, so they stay fitted.
                for j in range(rank):
                    basis[basis_size, j] *= scale
                    fits[fit, j] += residual * scale * basis[basis_size, j]
                basis_size += 1
                if basis_size == rank:
                    break
