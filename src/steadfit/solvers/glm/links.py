"""Link functions. Means are computed on the log scale to avoid underflow at extreme eta."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from steadfit.arrays import FloatArray

# A logarithm and the associated derivative, which is a float if constant across rows.
LogWithSlope = tuple[FloatArray, FloatArray | float]

# exp(-exp(300)) underflows to zero, and exp(300) can be squared without overflow.
_MAX_EXPONENT = 300.0


class Link(ABC):
    """Maps the mean mu to the linear predictor eta. Outside its domain the mean is NaN."""

    name: str

    @abstractmethod
    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        """Return the linear predictor eta at `mean`."""

    @abstractmethod
    def compute_mean(self, eta: FloatArray) -> FloatArray:
        """Return the mean mu at `eta`."""

    @abstractmethod
    def compute_derivative(self, eta: FloatArray) -> FloatArray:
        """Return mu', the derivative of mu with respect to eta."""

    def compute_derivative_ratio(self, eta: FloatArray) -> FloatArray | float:
        """Return mu''/mu' by central differences, which suffice: it affects only convergence."""
        step = 1e-6 * (np.abs(eta) + 1e-3 * np.abs(eta).mean()) + 1e-300
        change = self.compute_derivative(eta + step) - self.compute_derivative(eta - step)
        ratio: FloatArray = change / (2 * step * self.compute_derivative(eta))
        return np.where(np.isfinite(ratio), ratio, 0.0)

    def compute_log_mean(self, eta: FloatArray) -> LogWithSlope:
        """Return log(mu) and mu'/mu."""
        mean = self.compute_mean(eta)
        return np.log(mean), self.compute_derivative(eta) / mean

    def compute_log_complement(self, eta: FloatArray) -> LogWithSlope:
        """Return log(1 - mu) and mu'/(1 - mu)."""
        mean = self.compute_mean(eta)
        return np.log1p(-mean), self.compute_derivative(eta) / (1 - mean)

    def compute_log_tails(self, eta: FloatArray) -> tuple[LogWithSlope, LogWithSlope]:
        """Return the log mean and the log complement, each with its derivative."""
        return self.compute_log_mean(eta), self.compute_log_complement(eta)


class LogLink(Link):
    name = "log"

    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return np.log(mean)

    def compute_mean(self, eta: FloatArray) -> FloatArray:
        return np.exp(eta)

    def compute_derivative(self, eta: FloatArray) -> FloatArray:
        return np.exp(eta)

    def compute_derivative_ratio(self, eta: FloatArray) -> float:
        return 1.0

    def compute_log_mean(self, eta: FloatArray) -> LogWithSlope:
        return eta, 1.0


@dataclass(frozen=True)
class PowerLink(Link):
    """eta = mu ** exponent. Only the identity and the inverse allow a negative mean."""

    exponent: float
    name: str

    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return self._compute_power(mean, self.exponent)

    def compute_mean(self, eta: FloatArray) -> FloatArray:
        return self._compute_power(eta, 1 / self.exponent)

    def compute_derivative(self, eta: FloatArray) -> FloatArray:
        return self._compute_power(eta, 1 / self.exponent - 1) / self.exponent

    def compute_derivative_ratio(self, eta: FloatArray) -> FloatArray | float:
        return 0.0 if self.exponent == 1 else (1 / self.exponent - 1) / eta

    def _compute_power(self, base: FloatArray, power: float) -> FloatArray:
        return (base if abs(self.exponent) == 1 else np.where(base < 0, np.nan, base)) ** power


class LogitLink(Link):
    name = "logit"

    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return np.asarray(special.logit(mean))

    def compute_mean(self, eta: FloatArray) -> FloatArray:
        return np.asarray(special.expit(eta))

    def compute_derivative(self, eta: FloatArray) -> FloatArray:
        return self.compute_mean(eta) * self.compute_mean(-eta)

    def compute_derivative_ratio(self, eta: FloatArray) -> FloatArray:
        return -np.tanh(eta / 2)

    def compute_log_tails(self, eta: FloatArray) -> tuple[LogWithSlope, LogWithSlope]:
        odds = np.exp(-np.abs(eta))  # Of the smaller tail.
        log_denominator, large_tail = np.log1p(odds), 1 / (1 + odds)
        lower = np.minimum(eta, 0)
        upper = np.minimum(-eta, 0)
        # The factor of a tail is `odds` on its own side of zero and 1 on the other, with no branch.
        lower_factor, upper_factor = np.maximum(odds, eta >= 0), np.maximum(odds, eta < 0)
        return (
            (lower - log_denominator, upper_factor * large_tail),
            (upper - log_denominator, lower_factor * large_tail),
        )


class ProbitLink(Link):
    name = "probit"

    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return np.asarray(special.ndtri(mean))

    def compute_mean(self, eta: FloatArray) -> FloatArray:
        return np.asarray(special.ndtr(eta))

    def compute_derivative(self, eta: FloatArray) -> FloatArray:
        return np.asarray(np.exp(-eta * eta / 2) / np.sqrt(2 * np.pi))

    def compute_derivative_ratio(self, eta: FloatArray) -> FloatArray:
        return -eta

    def compute_log_mean(self, eta: FloatArray) -> LogWithSlope:
        log_value = special.log_ndtr(eta)
        return log_value, np.exp(-eta * eta / 2 - log_value) / np.sqrt(2 * np.pi)

    def compute_log_tails(self, eta: FloatArray) -> tuple[LogWithSlope, LogWithSlope]:
        # Derive the larger tail from the smaller, which halves the special-function calls.
        scaled = special.erfcx(np.abs(eta) / np.sqrt(2)) / 2
        log_small = np.log(scaled) - eta * eta / 2
        small_tail_slope = 1 / np.sqrt(2 * np.pi) / scaled
        small = np.exp(log_small)
        log_large = np.log1p(-small)
        large_tail_slope = small_tail_slope * small / (1 - small)
        is_negative = eta < 0
        lower = (
            np.where(is_negative, log_small, log_large),
            np.where(is_negative, small_tail_slope, large_tail_slope),
        )
        return lower, (
            np.where(is_negative, log_large, log_small),
            np.where(is_negative, large_tail_slope, small_tail_slope),
        )


class CauchitLink(Link):
    name = "cauchit"

    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return np.where(mean == 1, np.inf, -1 / np.tan(np.pi * mean))

    def compute_mean(self, eta: FloatArray) -> FloatArray:
        return np.asarray(np.arctan2(1, -eta) / np.pi)

    def compute_derivative(self, eta: FloatArray) -> FloatArray:
        return 1 / (np.pi * (1 + eta * eta))

    def compute_derivative_ratio(self, eta: FloatArray) -> FloatArray:
        return -2 * eta / (1 + eta * eta)

    def compute_log_complement(self, eta: FloatArray) -> LogWithSlope:
        return self.compute_log_mean(-eta)


class ComplementaryLogLogLink(Link):
    name = "cloglog"

    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return np.log(-np.log1p(-mean))

    def compute_mean(self, eta: FloatArray) -> FloatArray:
        return -np.expm1(-self._compute_hazard(eta))

    def compute_derivative(self, eta: FloatArray) -> FloatArray:
        hazard = self._compute_hazard(eta)
        return hazard * np.exp(-hazard)

    def compute_derivative_ratio(self, eta: FloatArray) -> FloatArray:
        return 1 - self._compute_hazard(eta)

    def compute_log_mean(self, eta: FloatArray) -> LogWithSlope:
        # For very negative eta, log(mu) equals eta to machine precision.
        clipped_eta = np.maximum(eta, -_MAX_EXPONENT)
        log_value, slope = super().compute_log_mean(clipped_eta)
        return log_value + (eta - clipped_eta), slope

    def compute_log_complement(self, eta: FloatArray) -> LogWithSlope:
        hazard = self._compute_hazard(eta)
        return -hazard, hazard

    @staticmethod
    def _compute_hazard(eta: FloatArray) -> FloatArray:
        return np.exp(np.minimum(eta, _MAX_EXPONENT))


@dataclass(frozen=True)
class CustomLink(Link):
    """A link defined by three user-supplied functions."""

    to_predictor: Callable[[FloatArray], FloatArray]
    to_mean: Callable[[FloatArray], FloatArray]
    mean_derivative: Callable[[FloatArray], FloatArray]
    name: str = "custom"

    def compute_predictor(self, mean: FloatArray) -> FloatArray:
        return self._apply_function(self.to_predictor, mean)

    def compute_mean(self, eta: FloatArray) -> FloatArray:
        return self._apply_function(self.to_mean, eta)

    def compute_derivative(self, eta: FloatArray) -> FloatArray:
        return self._apply_function(self.mean_derivative, eta)

    @staticmethod
    def _apply_function(
        function: Callable[[FloatArray], FloatArray], values: FloatArray
    ) -> FloatArray:
        # Pass a copy, because `function` may modify its argument in place.
        return np.broadcast_to(np.asarray(function(values.copy()), dtype=float), values.shape)


LINKS: dict[str, Link] = {
    link.name: link
    for link in (
        LogitLink(),
        ProbitLink(),
        ComplementaryLogLogLink(),
        CauchitLink(),
        LogLink(),
        PowerLink(1, "identity"),
        PowerLink(-1, "inverse"),
        PowerLink(0.5, "sqrt"),
    )
}


def build_power_link(exponent: float) -> Link:
    """Return the link mu ** exponent, with its standard name if any. Exponent 0 is the log link."""
    name = {0: "log", 1: "identity", -1: "inverse", 0.5: "sqrt"}.get(exponent)
    return LINKS[name] if name else PowerLink(exponent, f"power {exponent:g}")
