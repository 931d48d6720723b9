"""The step statistics that linear and nonlinear least squares share."""

import math

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.inference.information_criteria import compute_information_criteria

STATISTIC_NAMES = ("scale", "deviance", "llf", "aic", "bic")


def compute_step_statistics(
    sizes: IntArray, deviances: FloatArray, log_weight_sums: FloatArray | float, rank: int
) -> FloatArray:
    """Return one row of `STATISTIC_NAMES` for each subset size, for Gaussian errors."""
    llf = (log_weight_sums - sizes * (np.log(2 * math.pi * deviances / sizes) + 1)) / 2
    scale = deviances / np.where(sizes > rank, sizes - rank, np.nan)
    criteria = compute_information_criteria(llf, rank + 1, sizes)
    return np.column_stack([scale, deviances, llf, *criteria])


def sum_log_weights(log_weights: FloatArray | None, subset: IntArray) -> float:
    """Return the sum of `log_weights` over `subset`. None means that all weights are 1."""
    return 0.0 if log_weights is None else float(log_weights[subset].sum())
