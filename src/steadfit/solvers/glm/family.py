"""The interface of a response distribution. Other code queries a family and never tests its name.

Whatever differs between distributions is abstract, so an incomplete family cannot be instantiated.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray
from steadfit.solvers.glm.links import Link


class LikelihoodTerms(NamedTuple):
    """Per-row likelihood terms at unit weight and dispersion, as functions of eta."""

    half_deviance: FloatArray  # Not finite where the mean is invalid.
    score: FloatArray
    information: FloatArray | float  # Expected.
    observed_information: (
        FloatArray | float | None
    )  # Observed information, or None if not requested.


class Family(ABC):
    """A distribution whose variance is the dispersion times a function of the mean."""

    is_gaussian = False

    @property
    @abstractmethod
    def name(self) -> str:
        """The value of the `family` option."""

    @property
    @abstractmethod
    def canonical_link(self) -> str:
        """The link under which observed and expected information are equal."""

    @property
    def default_link(self) -> str:
        return self.canonical_link

    @property
    @abstractmethod
    def fallback_link(self) -> str:
        """A link that maps every eta to a valid mean, recommended when a fit fails."""

    @property
    @abstractmethod
    def log_link_ratio_name(self) -> str:
        """The column name of an exponentiated coefficient under the log link."""

    @property
    @abstractmethod
    def default_dispersion(self) -> float | str:
        """A fixed dispersion, or the name of the statistic that estimates it."""

    @property
    @abstractmethod
    def is_proportion(self) -> bool:
        """Whether the response is a number of events over a number of trials."""

    @property
    @abstractmethod
    def bounds(self) -> tuple[float, float]:
        """The range of the mean."""

    @property
    @abstractmethod
    def boundary_values(self) -> tuple[float, ...]:
        """The responses that only a mean on the boundary of its range fits exactly."""

    @property
    def is_discrete(self) -> bool:
        return isinstance(self, CountFamily)

    @abstractmethod
    def find_invalid_responses(self, y: FloatArray) -> BoolArray:
        """Return a mask of the responses outside the support."""

    @abstractmethod
    def describe_valid_responses(self, response_name: str, y: FloatArray) -> str:
        """Return the error message's explanation of the support, given an invalid `y`."""

    @abstractmethod
    def compute_terms(
        self,
        link: Link,
        y: FloatArray,
        response_logs: FloatArray,
        eta: FloatArray,
        use_observed: bool,
    ) -> LikelihoodTerms:
        """Return the per-row likelihood terms at `eta`, given the precomputed `response_logs`."""

    @abstractmethod
    def compute_response_logs(self, y: FloatArray) -> FloatArray:
        """Return the logarithms in the deviance that depend only on `y`, for caching."""

    @abstractmethod
    def compute_variance(self, mean: FloatArray) -> FloatArray:
        """Return the variance function at `mean`."""

    @abstractmethod
    def compute_saturated_llf(self, y: FloatArray, size: FloatArray) -> FloatArray:
        """Return the log density of `y` at mean `y`. `size` is weight over dispersion."""

    @abstractmethod
    def compute_tails(
        self, y: FloatArray, mean: FloatArray, size: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return P(Y <= y) and P(Y >= y)."""

    @abstractmethod
    def compute_deviance_magnitude(self, y: FloatArray, weights: FloatArray) -> float:
        """Return the magnitude of the terms that cancel in the deviance, for rounding bounds."""

    @abstractmethod
    def compute_initial_mean(self, y: FloatArray, weights: FloatArray) -> FloatArray:
        """Return starting means close to `y` and strictly inside the valid range."""

    def has_closed_form_intercept(self, link: Link) -> bool:
        """Whether exp(intercept) is sum(w y) / sum(w exp(offset)). If not, the solver finds it."""
        return False


class CountFamily(Family):
    """A distribution of the integer `size * y`, which can be tested for overdispersion."""

    @abstractmethod
    def compute_variance_derivative(self, mean: FloatArray) -> FloatArray:
        """Return the derivative of the variance function at `mean`."""

    @abstractmethod
    def compute_excess_kurtosis(self, mean: FloatArray, size: FloatArray) -> FloatArray:
        """Return the fourth cumulant of the count over its squared variance."""

    @abstractmethod
    def compute_boundary_distance(self, mean: FloatArray) -> FloatArray:
        """Return the distance from `mean` to the nearest end of its range."""

    @abstractmethod
    def compute_overdispersion_exposure(self, mean: FloatArray, size: FloatArray) -> FloatArray:
        """Return the factor by which a random effect on each row inflates its variance."""

    @abstractmethod
    def compute_inflated_tails(
        self, y: FloatArray, mean: FloatArray, size: FloatArray, inflation: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return P(Y <= y) and P(Y >= y) when the variance is multiplied by `inflation` > 1."""

    @np.errstate(all="ignore")
    def compute_overdispersion_p(
        self,
        pearson: float,
        df: float,
        y: FloatArray,
        mean: FloatArray,
        size: FloatArray,
        freq: FloatArray,
    ) -> float:
        """Return the p-value of the Pearson statistic under the family's nominal variance.

        Small expected counts give the statistic a larger variance than a chi-squared, so the
        chi-squared is rescaled to the variance implied by their kurtosis. A single event with a
        tiny expectation also inflates the statistic without indicating overdispersion. Farrington's
        (1996) first-order correction removes that part, and the larger p-value is returned.
        """
        if df <= 0:
            return math.nan
        kurtosis = self.compute_excess_kurtosis(mean, size)
        variance_ratio = 2 / (2 + max(float(np.average(kurtosis, weights=freq)), 0.0))
        slope = self.compute_variance_derivative(mean)
        correction = np.nansum(freq * (y - mean) * slope / self.compute_variance(mean))
        corrected_p = special.chdtrc(df, max(pearson - correction, 0.0))
        return float(
            np.maximum(special.chdtrc(df * variance_ratio, pearson * variance_ratio), corrected_p)
        )
