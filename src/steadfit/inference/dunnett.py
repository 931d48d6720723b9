"""The distribution of the largest of correlated normal statistics, behind Dunnett's comparisons.

A correlation matrix with one common factor, as in a one-way layout, gives a one-dimensional
integral (Dunnett 1955). Any other matrix is approximated by such a factor (Hsu 1992), and the error
of that approximation is integrated over directions on the sphere, with a fixed sequence of points.
"""

import math

import numpy as np
from scipy import special

from steadfit.arrays import FloatArray
from steadfit.errors import warn
from steadfit.inference.studentization import LogTail

# Thresholds are _GRID_SCALE * sinh(knot): a nearly singular matrix bends the tail sharply at zero.
_GRID_SCALE = 0.05
_GRID_STEP = 0.075
_GRID_SIZE = 80  # The last threshold is 10, where the tail is below 1e-22.
_FACTOR_RANGE = 14.0  # Covers the factor's conditional distribution at the last threshold.
_MAX_LOADING = 0.999  # Bounds the quadrature's size. The correction integrates the remainder.
_LOADING_ITERATION_COUNT = 60
_FACTOR_TOLERANCE = 1e-7  # A smaller error in a correlation cannot move a probability by 1e-6.
_BIN_COUNT = 1024  # Of a projection in [-1, 1]. The binning error is of order 1e-6.
_REPLICATE_COUNT = 12
_BATCH_SIZE = 2048
_TARGET_STANDARD_ERROR = 1.5e-5
_MAX_ABSOLUTE_ERROR = 1e-4  # The documented accuracy, taken as three standard errors.
_MAX_COORDINATE_COUNT = 4e8  # About 30 s.


def build_maximum_log_tail(correlation: FloatArray, is_two_sided: bool) -> LogTail:
    """Return the log survival function of the largest statistic, or largest absolute value."""
    from scipy.interpolate import CubicSpline

    knots = _GRID_STEP * np.arange(0 if is_two_sided else -_GRID_SIZE, _GRID_SIZE + 1)
    thresholds, loadings = _GRID_SCALE * np.sinh(knots), _fit_loadings(correlation)
    tail = _integrate_factor_tail(loadings, thresholds, is_two_sided)
    approximation = np.outer(loadings, loadings) + np.diag(1 - loadings**2)
    if np.abs(correlation - approximation).max() > _FACTOR_TOLERANCE:
        tail = _correct_tail(tail, (correlation, approximation), thresholds, is_two_sided)

    def compute_single_log_tail(values: FloatArray) -> FloatArray:
        return np.asarray(special.log_ndtr(-values) + math.log(1 + is_two_sided))

    # The ratio to the tail of one statistic is bounded, so it extrapolates as a constant.
    log_ratios = np.log(tail) - compute_single_log_tail(thresholds)
    spline = CubicSpline(knots, np.clip(log_ratios, 0, math.log(len(correlation))))
    return lambda values: (
        compute_single_log_tail(values)
        + spline(np.clip(np.arcsinh(values / _GRID_SCALE), knots[0], knots[-1]))
    )


def _fit_loadings(correlation: FloatArray) -> FloatArray:
    """Fit the off-diagonal correlations by products of loadings, by coordinate descent."""
    off_diagonal = correlation - np.diag(np.diag(correlation))
    eigenvalues, eigenvectors = np.linalg.eigh(off_diagonal)
    loadings: FloatArray = eigenvectors[:, -1] * math.sqrt(max(eigenvalues[-1], 0.0))
    for _ in range(_LOADING_ITERATION_COUNT):
        for index, row in enumerate(off_diagonal):
            loadings[index] = 0.0
            loading = row @ loadings / (loadings @ loadings or 1.0)
            loadings[index] = min(max(loading, -_MAX_LOADING), _MAX_LOADING)
    return loadings


def _integrate_factor_tail(
    loadings: FloatArray, thresholds: FloatArray, is_two_sided: bool
) -> FloatArray:
    """Given the factor the statistics are independent. Integrate over it by the trapezoid rule."""
    deviations = np.sqrt(1 - loadings**2)
    step = deviations.min() / 4
    factor = np.arange(-_FACTOR_RANGE, _FACTOR_RANGE, step)
    log_inside = np.zeros((len(thresholds), len(factor)))
    for loading, deviation in zip(loadings, deviations, strict=True):
        outside = special.ndtr((loading * factor - thresholds[:, None]) / deviation)
        if is_two_sided:
            outside += special.ndtr((-loading * factor - thresholds[:, None]) / deviation)
        with np.errstate(divide="ignore"):
            log_inside += np.log1p(-np.minimum(outside, 1.0))
    density = np.exp(-(factor**2) / 2) / math.sqrt(2 * math.pi)
    return np.asarray(-np.expm1(log_inside) @ density * step)


def _correct_tail(
    tail: FloatArray,
    matrices: tuple[FloatArray, FloatArray],
    thresholds: FloatArray,
    is_two_sided: bool,
) -> FloatArray:
    """Scale `tail` from the second of the correlation `matrices` to the first.

    A normal vector is a direction times a chi radius, and the radius is integrated exactly. Both
    matrices use the same directions, so most of the integration error cancels. Directions are added
    until shifted copies of the sequence agree.
    """
    size = len(matrices[0])
    roots = [_compute_symmetric_root(matrix) for matrix in matrices]
    exceedance = _tabulate_exceedance(thresholds, size)
    increments = np.sqrt(_list_primes(size))[:, None] % 1
    shifts = np.random.default_rng(0).random((_REPLICATE_COUNT, size, 1))
    counts = np.zeros((_REPLICATE_COUNT, len(roots), 2, _BIN_COUNT))

    def estimate_tail(histograms: FloatArray) -> FloatArray:
        # The sum of the single tails is known, so dividing by its estimate bounds the far tail.
        sums = histograms @ exceedance + np.finfo(float).tiny
        shares = sums[..., 0, :] / sums[..., 1, :]
        return np.asarray(tail * shares[..., 0, :] / shares[..., 1, :])

    start, error = 0, math.inf
    while error > _TARGET_STANDARD_ERROR:
        points = increments * np.arange(start, start + _BATCH_SIZE)
        for histograms, shift in zip(counts, shifts, strict=True):
            uniforms = points + shift
            normals = special.ndtri(np.maximum(uniforms - np.floor(uniforms), 1e-16))
            directions = normals / np.linalg.norm(normals, axis=0)
            for histogram, root in zip(histograms, roots, strict=True):
                histogram += _count_projections(root @ directions, is_two_sided)
        start += _BATCH_SIZE
        error = estimate_tail(counts).std(axis=0, ddof=1).max() / math.sqrt(_REPLICATE_COUNT)
        if start * _REPLICATE_COUNT * size > _MAX_COORDINATE_COUNT:
            break
    if 3 * error > _MAX_ABSOLUTE_ERROR:
        warn(f"Dunnett's p-values for {size:,} comparisons are accurate only to {3 * error:.1g}.")
    return estimate_tail(counts.sum(axis=0))


def _compute_symmetric_root(matrix: FloatArray) -> FloatArray:
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return np.asarray(eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)) @ eigenvectors.T)


def _tabulate_exceedance(thresholds: FloatArray, size: int) -> FloatArray:
    """Return P(radius * projection > threshold), by bin of the projection and by threshold."""
    projections = (np.arange(_BIN_COUNT)[:, None] + 0.5) * 2 / _BIN_COUNT - 1
    radii = np.maximum(thresholds / projections, 0)
    beyond = special.chdtrc(size, radii**2)
    return np.asarray(np.where(projections > 0, beyond, 1 - beyond))


def _count_projections(projections: FloatArray, is_two_sided: bool) -> FloatArray:
    """Return histograms of each column's maximum and of all entries, with antithetic columns."""
    bins = np.minimum(((projections + 1) * (_BIN_COUNT / 2)).astype(np.int64), _BIN_COUNT - 1)
    highest, negated_lowest = bins.max(axis=0), _BIN_COUNT - 1 - bins.min(axis=0)
    maxima = np.maximum(highest, negated_lowest) if is_two_sided else [highest, negated_lowest]
    entries = np.bincount(bins.ravel(), minlength=_BIN_COUNT)
    return np.array([np.bincount(np.ravel(maxima), minlength=_BIN_COUNT), entries + entries[::-1]])


def _list_primes(count: int) -> FloatArray:
    # By Rosser's bound, the nth prime is below n (log n + log log n) for n >= 6.
    is_prime = np.ones(int(2 * count * math.log(count)) + 12, dtype=bool)
    is_prime[:2] = False
    for divisor in range(2, math.isqrt(len(is_prime)) + 1):
        is_prime[divisor * divisor :: divisor] = False
    return np.flatnonzero(is_prime)[:count].astype(float)
