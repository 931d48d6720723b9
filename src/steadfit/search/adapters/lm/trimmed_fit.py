"""Least trimmed squares without reweighting, which stays within one of two populations."""

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.robust import compute_median_magnitude, is_discrete
from steadfit.solvers.trimmed_squares import fit_least_trimmed_squares

_CANDIDATE_COUNT = 2_000
_SCORING_ROW_COUNT = 400


def compute_trimmed_residuals(x: FloatArray, y: FloatArray) -> FloatArray | None:
    """Return the residuals, or None if a discrete column would make the trial subsets singular."""
    if not x.shape[1] or any(np.ptp(column) > 0 and is_discrete(column) for column in x.T):
        return None
    rng = np.random.default_rng(0)  # Fixed, so that the result does not depend on `seed`.
    order, y = rng.permutation(len(y)), y / (compute_median_magnitude(y) or 1.0)
    coefficients = fit_least_trimmed_squares(
        np.ascontiguousarray(x[order]),
        y[order],
        min(len(y), _SCORING_ROW_COUNT),
        _CANDIDATE_COUNT,
        rng,
    )
    return np.asarray(y - x @ coefficients)
