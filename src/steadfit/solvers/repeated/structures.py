"""Covariance structures, as functions of unconstrained parameters."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from steadfit.arrays import FloatArray, IntArray

# A complex step has no subtraction, so its size adds no rounding error (Squire and Trapp, 1998).
_COMPLEX_STEP = 1e-30
# For central differences of exact first derivatives: about the cube root of the machine epsilon.
_DIFFERENCE_STEP = 1e-5
_MAX_START_CORRELATION = 0.95


class Structure(ABC):
    """A covariance matrix and its derivatives. The matrix is of order one at the start values."""

    size: int  # The number of parameters.

    @abstractmethod
    def build_matrix(self, parameters: Any) -> Any:
        """Return the matrix. The default derivatives pass stacks of complex `parameters`."""

    def compute_derivatives(self, parameters: FloatArray) -> FloatArray:
        """Return the stack of first derivatives."""
        perturbed = parameters + 1j * _COMPLEX_STEP * np.eye(self.size)
        return np.asarray(self.build_matrix(perturbed).imag / _COMPLEX_STEP)

    def _iterate_second_derivatives(self, parameters: FloatArray) -> Iterator[FloatArray]:
        for step in _DIFFERENCE_STEP * np.eye(self.size):
            upper, lower = (self.compute_derivatives(parameters + s) for s in (step, -step))
            yield (upper - lower) / (2 * _DIFFERENCE_STEP)

    def compute_curvature(self, parameters: FloatArray, gradient: FloatArray) -> FloatArray:
        """Return the inner product of each second derivative with the matrix `gradient`."""
        rows = self._iterate_second_derivatives(parameters)
        return np.array([row.reshape(self.size, -1) @ gradient.ravel() for row in rows])

    def compute_bias(self, parameters: FloatArray, covariance: FloatArray) -> FloatArray | None:
        """Return Σ Wₕⱼ ∂²V/∂θₕ∂θⱼ in PROC MIXED's parameters θ, or None if V is linear in them.

        `covariance` is that of `parameters`, and W that of θ.
        """
        return None


class CholeskyFactor(Structure):
    """LL', the covariance of a random term. It can be singular."""

    def __init__(self, width: int) -> None:
        self.width, self.entries = width, np.tril_indices(width)
        self.size = len(self.entries[0])

    def build_factor(self, parameters: Any) -> Any:
        factor = np.zeros((*parameters.shape[:-1], self.width, self.width), parameters.dtype)
        factor[(..., *self.entries)] = parameters
        return factor

    def build_matrix(self, parameters: Any) -> Any:
        factor = self.build_factor(parameters)
        return factor @ factor.mT


class ResidualStructure(Structure):
    """A covariance of visits. Lags are differences of `positions`."""

    uses_order = False  # Whether the order of the visits changes the model.

    def __init__(self, positions: IntArray, is_heterogeneous: bool) -> None:
        self.is_heterogeneous, self.visit_count = is_heterogeneous, len(positions)
        self.lags = np.abs(np.subtract.outer(positions, positions))

    @classmethod
    def count_parameters(cls, visit_count: int, is_heterogeneous: bool) -> int:
        """Return `size` for consecutive visits, without building arrays of that size."""
        # The count is a quadratic in the number of visits.
        sizes = [cls(np.arange(count), is_heterogeneous).size for count in (2, 3, 4)]
        return round(float(np.polyval(np.polyfit([2, 3, 4], sizes, 2), visit_count)))

    @abstractmethod
    def compute_start(self, correlation: FloatArray, variance: float) -> FloatArray:
        """Return parameters for which the matrix is near `variance * correlation`."""

    def get_named_parameters(self, parameters: FloatArray) -> dict[str, float]:
        """Return the parameters of the correlation, if it has fewer than one for each pair."""
        return {}


class Unstructured(ResidualStructure):
    """A⋅diag(d)⋅A' with A = (I - T)⁻¹, where T regresses each visit on the earlier ones.

    The parameters are log d, then T (Pourahmadi, 1999). Under monotone dropout the deviance is
    nearly quadratic in T, so Newton's method is fast even if few subjects reach the last visit.
    """

    def __init__(self, positions: IntArray, is_heterogeneous: bool) -> None:
        super().__init__(positions, is_heterogeneous)
        self.entries = np.tril_indices(self.visit_count, -1)
        self.size = self.visit_count + len(self.entries[0])

    def _build_factors(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return A, d and the matrix."""
        triangle = np.eye(self.visit_count)
        triangle[self.entries] = -parameters[self.visit_count :]
        factor = np.asarray(np.linalg.inv(triangle), dtype=np.float64)
        variances = np.exp(parameters[: self.visit_count])
        return factor, variances, factor * variances @ factor.T

    def build_matrix(self, parameters: FloatArray) -> FloatArray:
        return self._build_factors(parameters)[2]

    def compute_derivatives(self, parameters: FloatArray) -> FloatArray:
        (factor, variances, matrix), (rows, columns) = self._build_factors(parameters), self.entries
        left = np.concatenate([factor.T, factor.T[rows]])
        right = np.concatenate([(factor * variances / 2).T, matrix[columns]])
        products = left[:, :, None] * right[:, None, :]
        return np.asarray(products + products.mT)

    def compute_curvature(self, parameters: FloatArray, gradient: FloatArray) -> FloatArray:
        (factor, variances, matrix), (rows, columns) = self._build_factors(parameters), self.entries
        inner, mixed = factor.T @ gradient @ factor, factor.T @ gradient @ matrix
        cross = mixed[np.ix_(rows, columns)] * factor[np.ix_(columns, rows)]
        slopes = cross + cross.T + inner[np.ix_(rows, rows)] * matrix[np.ix_(columns, columns)]
        border = 2 * variances * inner[rows] * factor[columns]
        return np.block([[np.diag(variances * inner.diagonal()), border.T], [border, 2 * slopes]])

    def compute_start(self, correlation: FloatArray, variance: float) -> FloatArray:
        # Pairwise correlations need not be positive definite.
        values, vectors = np.linalg.eigh(correlation)
        values = np.maximum(values, max(-values[0], 1e-3))
        lower = np.linalg.cholesky(variance * vectors * values @ vectors.T)
        slopes = -np.linalg.inv(lower / lower.diagonal())[self.entries]
        return np.append(2 * np.log(lower.diagonal()), slopes)


class ScaledCorrelation(ResidualStructure):
    """A correlation matrix, with one variance or one for each visit.

    The parameters are the logarithms of the variances, then the inverse hyperbolic tangents of the
    correlations. PROC MIXED's are the variances and the correlations.
    """

    # Whether PROC MIXED writes the homogeneous form linearly, in variances and covariances.
    has_linear_form = False

    def __init__(self, positions: IntArray, is_heterogeneous: bool) -> None:
        super().__init__(positions, is_heterogeneous)
        self.variance_count = self.visit_count if is_heterogeneous else 1
        self.size = self.variance_count + len(self.defining_pairs)

    @property
    @abstractmethod
    def defining_pairs(self) -> dict[str, Any]:
        """For each correlation parameter, an index of the entries of the matrix that equal it."""

    @abstractmethod
    def build_correlation(self, correlations: Any) -> Any:
        """Return the correlation matrix for each row of `correlations`."""

    def build_matrix(self, parameters: Any) -> Any:
        sd = np.exp(parameters[..., : self.variance_count] / 2)
        correlation = self.build_correlation(np.tanh(parameters[..., self.variance_count :]))
        return sd[..., :, None] * correlation * sd[..., None, :]

    def compute_start(self, correlation: FloatArray, variance: float) -> FloatArray:
        entries = [np.atleast_1d(correlation[pairs]) for pairs in self.defining_pairs.values()]
        means = [values.sum() / max(len(values), 1) for values in entries]
        bounded = np.clip(means, -_MAX_START_CORRELATION, _MAX_START_CORRELATION)
        return np.append(np.full(self.variance_count, np.log(variance)), np.arctanh(bounded))

    def get_named_parameters(self, parameters: FloatArray) -> dict[str, float]:
        values = np.tanh(parameters[self.variance_count :]).tolist()
        return dict(zip(self.defining_pairs, values, strict=True))

    def compute_bias(self, parameters: FloatArray, covariance: FloatArray) -> FloatArray | None:
        if self.has_linear_form and not self.is_heterogeneous:
            return None
        rows = zip(covariance, self._iterate_second_derivatives(parameters), strict=True)
        total = sum(np.tensordot(weights, row, 1) for weights, row in rows)
        # The chain rule: remove θ''/θ' of the transformation of each parameter.
        ratios = -2 * np.tanh(parameters)
        ratios[: self.variance_count] = 1.0
        first_derivatives = self.compute_derivatives(parameters)
        return np.asarray(
            total - np.tensordot(covariance.diagonal() * ratios, first_derivatives, 1)
        )


def _prepend_one(values: Any) -> Any:
    return np.concatenate([np.ones((*values.shape[:-1], 1)), values], axis=-1)


class Independent(ScaledCorrelation):
    has_linear_form = True

    @property
    def defining_pairs(self) -> dict[str, Any]:
        return {}

    def build_correlation(self, correlations: Any) -> Any:
        return np.eye(self.visit_count)


class CompoundSymmetry(ScaledCorrelation):
    has_linear_form = True

    @property
    def defining_pairs(self) -> dict[str, Any]:
        return {"rho": self.lags > 0}

    def build_correlation(self, correlations: Any) -> Any:
        return np.where(self.lags > 0, correlations[..., None], 1.0)


class Autoregressive(ScaledCorrelation):
    uses_order = True

    @property
    def defining_pairs(self) -> dict[str, Any]:
        return {"rho": self.lags == 1}

    def build_correlation(self, correlations: Any) -> Any:
        # A complex power of a negative base would lose the complex step to rounding.
        powers = np.cumprod(np.repeat(correlations, self.lags.max(), axis=-1), axis=-1)
        return _prepend_one(powers)[..., self.lags]

    def compute_start(self, correlation: FloatArray, variance: float) -> FloatArray:
        start = super().compute_start(correlation, variance)
        start[-1] = start[-1] or 0.5  # Zero is a stationary point if no lag is 1.
        return start


class Toeplitz(ScaledCorrelation):
    uses_order = has_linear_form = True

    @cached_property
    def _distinct_lags(self) -> IntArray:
        return np.unique(self.lags)

    @property
    def defining_pairs(self) -> dict[str, Any]:
        return {f"rho[lag {lag}]": self.lags == lag for lag in self._distinct_lags[1:]}

    def build_correlation(self, correlations: Any) -> Any:
        return _prepend_one(correlations)[..., np.searchsorted(self._distinct_lags, self.lags)]


class AnteDependence(ScaledCorrelation):
    """The correlation of two visits is the product of those of the adjacent visits between."""

    uses_order = True

    @property
    def defining_pairs(self) -> dict[str, Any]:
        return {f"rho[{k + 1}]": (k, k + 1) for k in range(self.visit_count - 1)}

    def build_correlation(self, correlations: Any) -> Any:
        is_later = np.less.outer(*[np.arange(self.visit_count)] * 2)
        factors = np.where(is_later, _prepend_one(correlations)[..., None, :], 1.0)
        upper = np.cumprod(factors, axis=-1)
        return upper * upper.mT


class SpatialExponential(Structure):
    """σ² exp(-distance / range), for an array of distances. The parameters are logarithms."""

    size = 2

    def __init__(self, distances: FloatArray) -> None:
        self.distances = distances

    def build_matrix(self, parameters: Any) -> Any:
        shape = (*parameters.shape[:-1], *[1] * self.distances.ndim)
        log_variance, log_range = (parameters[..., k].reshape(shape) for k in range(2))
        return np.exp(log_variance - self.distances * np.exp(-log_range))

    def compute_bias(self, parameters: FloatArray, covariance: FloatArray) -> FloatArray:
        scaled = self.distances * np.exp(-parameters[1])
        factors = 2 * covariance[0, 1] * scaled + covariance[1, 1] * scaled * (scaled - 2)
        return np.asarray(factors * self.build_matrix(parameters))


SPATIAL_STRUCTURE = "sp_exp"
# The class of each structure of visits, and whether each visit has its own variance.
VISIT_STRUCTURES: dict[str, tuple[type[ResidualStructure], bool]] = {
    "us": (Unstructured, True),
    "cs": (CompoundSymmetry, False),
    "csh": (CompoundSymmetry, True),
    "ar1": (Autoregressive, False),
    "ar1h": (Autoregressive, True),
    "toep": (Toeplitz, False),
    "toeph": (Toeplitz, True),
    "ad": (AnteDependence, False),
    "adh": (AnteDependence, True),
    "diag": (Independent, True),
}
