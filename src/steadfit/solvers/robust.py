"""A linear fit that resists outliers, from which a forward search can start.

Least trimmed squares handles the continuous columns. It would drop a small level of a class
whole, so class columns are fitted by least absolute deviations, as in Maronna and Yohai's
M-S estimator. The last stage is least squares on the inliers of that fit.
"""

from typing import Any

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.solvers.concentration import compute_half_size, concentrate_fit

MAD_TO_SD = 1.482602218505602
INLIER_CUTOFF = 2.5 * MAD_TO_SD  # 2.5 standard deviations, in median absolute residuals.

_MEDIAN_SAMPLE_SIZE = 20_000
_FITTING_ROW_COUNT = 2_000
_ROWS_PER_COLUMN = 60
_SCORING_ROW_COUNT = 400
_ITERATIONS = 20
_MAX_ITERATIONS = 400
# From this width, and up to this share of nonzero entries, sparse products are faster (measured).
_MIN_SPARSE_WIDTH = 40
_MAX_SPARSE_DENSITY = 0.1


def subsample_evenly(values: FloatArray) -> FloatArray:
    """Return enough evenly spaced values to estimate a median."""
    return values[:: max(len(values) // _MEDIAN_SAMPLE_SIZE, 1) | 1]


def compute_median(values: FloatArray) -> float:
    """Return the median of finite `values`, at a fraction of the overhead of NumPy's."""
    middle = len(values) // 2
    partitioned = np.partition(values, middle)  # Only a single index has a vectorized algorithm.
    upper = float(partitioned[middle])
    return upper if len(values) % 2 else (float(partitioned[:middle].max()) + upper) / 2


def is_discrete(column: FloatArray) -> bool:
    """Whether the column takes three values at most, as the coding of a class does."""
    for _ in range(3):
        column = column[column != column[0]]
        if len(column) == 0:
            return True
    return False


def standardize_columns(x: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the columns on one scale, and the matrix that back-transforms their coefficients.

    Columns are centred only where one of them is constant, so that they span the same space.
    """
    constant = next((j for j, c in enumerate(x.T) if c[0] != 0 and (c == c[0]).all()), None)
    standardized, back_transform = np.empty(x.shape), np.zeros((x.shape[1], x.shape[1]))
    centers, scales = np.zeros(x.shape[1]), np.ones(x.shape[1])
    for j, column in enumerate(x.T):
        values = subsample_evenly(column)
        if constant not in (None, j):
            centers[j] = compute_median(values)
        scales[j] = (
            compute_median_magnitude(values - centers[j])
            or np.abs(column - centers[j]).max()
            or 1.0
        )
    np.divide(np.subtract(x, centers, out=standardized), scales, out=standardized)
    np.fill_diagonal(back_transform, 1 / scales)
    if constant is not None:
        back_transform[constant] -= centers / scales / x[0, constant]
    return standardized, back_transform


def compute_median_magnitude(values: FloatArray) -> float:
    """Return the median absolute nonzero value, or zero if all `values` are zero."""
    magnitudes = np.abs(values[values != 0])
    return compute_median(magnitudes) if len(magnitudes) else 0.0


def compute_robust_residuals(
    x: FloatArray,
    y: FloatArray,
    eligible_rows: BoolArray,
    candidate_count: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Return every row's residual from a robust fit to `eligible_rows`."""
    if x.shape[1] == 0:
        return y
    x = standardize_columns(x)[0]
    rows = _sample_fitting_rows(x, np.flatnonzero(eligible_rows), rng)
    scale = compute_median_magnitude(y[rows]) or 1.0
    residuals: FloatArray = y - x @ (
        scale * _fit_robust(x[rows], y[rows] / scale, candidate_count, rng)
    )
    return residuals


def _sample_fitting_rows(x: FloatArray, rows: IntArray, rng: np.random.Generator) -> IntArray:
    """Draw from large data by leverage, so that a rare level keeps all its rows."""
    if len(rows) <= _FITTING_ROW_COUNT + _ROWS_PER_COLUMN * x.shape[1]:
        return rows
    leverage = _compute_leverage(_compress_matrix(x[rows]))
    probability = _FITTING_ROW_COUNT / len(rows) + _ROWS_PER_COLUMN * np.minimum(leverage, 1.0)
    drawn: IntArray = rows[rng.random(len(rows)) < probability]
    return drawn


def _compress_matrix(x: FloatArray) -> Any:
    """Return `x`, as a sparse array if it is mostly zeros, as for a class with many levels."""
    if x.shape[1] < _MIN_SPARSE_WIDTH or np.count_nonzero(x) > _MAX_SPARSE_DENSITY * x.size:
        return x
    from scipy import sparse

    return sparse.csr_array(x)


def _compute_gram(x: Any, weights: FloatArray | float) -> FloatArray:
    """Return X'WX for a dense or sparse `x`."""
    gram = (x.T * weights) @ x
    return np.asarray(gram if isinstance(x, np.ndarray) else gram.toarray())


def _compute_leverage(x: Any) -> FloatArray:
    products = x @ np.linalg.pinv(_compute_gram(x, 1.0), hermitian=True)
    return np.asarray((x * products).sum(axis=1))


def _fit_robust(
    x: FloatArray, y: FloatArray, candidate_count: int, rng: np.random.Generator
) -> FloatArray:
    sparse = np.array([is_discrete(c) or (c == compute_median(c)).mean() > 0.4 for c in x.T])
    classes, continuous = x[:, sparse], x[:, ~sparse]
    coefficients = np.zeros(x.shape[1])
    if np.ptp(classes, axis=0).max(initial=0.0) == 0:
        coefficients = _fit_trimmed_squares(x, y, candidate_count, rng)
    else:
        if continuous.size:
            within = continuous - classes @ _solve_correction(
                _compress_matrix(classes), continuous, 1.0
            )
            centred = y - x @ (lad_coefficients := _fit_absolute_deviations(x, y))
            change = _fit_trimmed_squares(
                np.c_[within, np.ones(len(y))], centred, candidate_count, rng
            )
            coefficients[~sparse] = lad_coefficients[~sparse] + change[:-1]
        coefficients[sparse] = _fit_absolute_deviations(classes, y - x @ coefficients)
    return _refit_inliers(x, y, coefficients)


def _fit_trimmed_squares(
    x: FloatArray, y: FloatArray, candidate_count: int, rng: np.random.Generator
) -> FloatArray:
    from steadfit.solvers.trimmed_squares import fit_least_trimmed_squares

    order = rng.permutation(len(y))
    scoring_row_count = min(len(y), max(_SCORING_ROW_COUNT, 10 * x.shape[1]))
    return fit_least_trimmed_squares(
        np.ascontiguousarray(x[order]), y[order], scoring_row_count, candidate_count, rng
    )


def _fit_absolute_deviations(x: FloatArray, y: FloatArray) -> FloatArray:
    """Approximate least absolute deviations by iteratively reweighted least squares.

    The initial weights are equal, so the result does not depend on effect sizes; blind review
    requires this. Only a two-row level, whose solution is not unique, is weighted towards the row
    nearer the median.
    """
    x = _compress_matrix(x)
    weights = np.where(_compute_leverage(x) > 0.499, _compute_lad_weights(y - np.median(y))[0], 1.0)
    coefficients, residuals = np.zeros(x.shape[1]), y
    for iteration in range(_MAX_ITERATIONS):
        coefficients += _solve_correction(x, residuals, weights)
        fitted, previous = x @ coefficients, residuals
        weights, scale = _compute_lad_weights(residuals := y - fitted)
        # A gross outlier biases the first fit, which then needs more iterations to converge.
        has_converged = (
            np.abs(residuals - previous).max() <= 0.05 * scale + 1e-13 * np.abs(fitted).max()
        )
        if has_converged and iteration + 1 >= _ITERATIONS:
            break
    return coefficients


def _compute_lad_weights(residuals: FloatArray) -> tuple[FloatArray, float]:
    scale = compute_median_magnitude(residuals) or 1.0
    return scale / np.maximum(np.abs(residuals), 0.05 * scale), scale


def _refit_inliers(x: FloatArray, y: FloatArray, coefficients: FloatArray) -> FloatArray:
    """Refit the inliers until the set is stable, to remove the dependence on the seed."""
    half, x = compute_half_size(*x.shape), _compress_matrix(x)

    def select_rows(fit: tuple[FloatArray, FloatArray]) -> BoolArray:
        distances = np.abs(fit[1])
        inliers: BoolArray = distances <= INLIER_CUTOFF * np.sort(distances)[half - 1]
        return inliers

    def refit(
        inliers: BoolArray, fit: tuple[FloatArray, FloatArray]
    ) -> tuple[FloatArray, FloatArray]:
        previous, residuals = fit
        updated = previous + _solve_correction(x[inliers], residuals[inliers], 1.0)
        return updated, y - x @ updated

    return concentrate_fit((coefficients, y - x @ coefficients), select_rows, refit, _ITERATIONS)[0]


def _solve_correction(x: Any, residuals: FloatArray, weights: FloatArray | float) -> FloatArray:
    """Solve weighted least squares, with a ridge that zeroes undetermined directions."""
    gram = _compute_gram(x, weights)
    gram[np.diag_indices_from(gram)] += 1e-12 * gram.diagonal() + 1e-12
    correction: FloatArray = np.linalg.solve(gram, x.T @ (weights * residuals)).astype(float)
    return correction
