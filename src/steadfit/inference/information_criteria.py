"""Akaike's and Schwarz's information criteria."""

from typing import Any, overload

import numpy as np

from steadfit.arrays import FloatArray, IntArray


@overload
def compute_information_criteria(
    llf: float, parameter_count: float, sample_size: float
) -> tuple[float, float]: ...


@overload
def compute_information_criteria(
    llf: FloatArray,
    parameter_count: FloatArray | IntArray | float,
    sample_size: FloatArray | IntArray | float,
) -> tuple[FloatArray, FloatArray]: ...


def compute_information_criteria(
    llf: FloatArray | float,
    parameter_count: FloatArray | IntArray | float,
    sample_size: FloatArray | IntArray | float,
) -> tuple[FloatArray | float, FloatArray | float]:
    """Return AIC and BIC for the log-likelihood `llf`. Arrays are broadcast.

    >>> compute_information_criteria(-10.0, 3, 1)
    (26.0, 20.0)
    >>> compute_information_criteria(np.array([-10.0, -8.0]), 3, np.exp([1, 2]))
    (array([26., 22.]), array([23., 22.]))
    """
    aic: Any = 2 * parameter_count - 2 * llf
    bic = np.log(sample_size) * parameter_count - 2 * llf
    return (aic, bic) if isinstance(llf, np.ndarray) else (float(aic), float(bic))
