"""The response distributions. A binomial response is a proportion, weighted by its trials."""

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray
from steadfit.solvers.glm.family import CountFamily, Family, LikelihoodTerms
from steadfit.solvers.glm.links import Link
from steadfit.solvers.linalg.row_blocks import sum_products


class Binomial(CountFamily):
    name = "binomial"
    canonical_link = "logit"
    fallback_link = "logit"
    log_link_ratio_name = "risk_ratio"
    default_dispersion = 1.0
    is_proportion = True
    bounds = (0.0, 1.0)
    boundary_values = (0.0, 1.0)

    def find_invalid_responses(self, y: FloatArray) -> BoolArray:
        return (y < 0) | (y > 1)

    def describe_valid_responses(self, response_name: str, y: FloatArray) -> str:
        return (
            "A binomial response lies from 0 to 1. For other codes name the event, as in "
            f"{response_name} == {y.max():g}; for counts write cbind(events, total - events)."
        )

    def compute_terms(
        self,
        link: Link,
        y: FloatArray,
        response_logs: FloatArray,
        eta: FloatArray,
        use_observed: bool,
    ) -> LikelihoodTerms:
        (log_mean, log_mean_slope), (log_complement, log_complement_slope) = link.compute_log_tails(
            eta
        )
        complement = 1 - y
        event_score, nonevent_score = y * log_mean_slope, complement * log_complement_slope
        score = event_score - nonevent_score
        curvature = (
            event_score * log_mean_slope
            + nonevent_score * log_complement_slope
            - link.compute_derivative_ratio(eta) * score
            if use_observed
            else None
        )
        return LikelihoodTerms(
            response_logs - y * log_mean - complement * log_complement,
            score,
            log_mean_slope * log_complement_slope,
            curvature,
        )

    def compute_response_logs(self, y: FloatArray) -> FloatArray:
        return np.asarray(-special.entr(y) - special.entr(1 - y))

    def compute_variance(self, mean: FloatArray) -> FloatArray:
        return mean * (1 - mean)

    def compute_saturated_llf(self, y: FloatArray, size: FloatArray) -> FloatArray:
        log_binomial_coefficient = -np.log1p(size) - special.betaln(
            size * y + 1, size * (1 - y) + 1
        )
        return np.asarray(log_binomial_coefficient + size * self.compute_response_logs(y))

    def compute_tails(
        self, y: FloatArray, mean: FloatArray, size: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        events, nonevents = size * y, size * (1 - y)
        return (
            np.where(y < 1, special.betainc(nonevents, events + 1, 1 - mean), 1.0),
            np.where(y > 0, special.betainc(events, nonevents + 1, mean), 1.0),
        )

    def compute_initial_mean(self, y: FloatArray, weights: FloatArray) -> FloatArray:
        trials = np.maximum(weights, 1)
        return np.asarray((trials * y + 0.5) / (trials + 1))

    def compute_deviance_magnitude(self, y: FloatArray, weights: FloatArray) -> float:
        return float(weights.sum())

    def compute_variance_derivative(self, mean: FloatArray) -> FloatArray:
        return 1 - 2 * mean

    def compute_excess_kurtosis(self, mean: FloatArray, size: FloatArray) -> FloatArray:
        variance = self.compute_variance(mean)
        return (1 - 6 * variance) / (size * variance)

    def compute_boundary_distance(self, mean: FloatArray) -> FloatArray:
        return np.minimum(mean, 1 - mean)

    def compute_overdispersion_exposure(self, mean: FloatArray, size: FloatArray) -> FloatArray:
        return np.maximum(size - 1, 0.0)

    def compute_inflated_tails(
        self, y: FloatArray, mean: FloatArray, size: FloatArray, inflation: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Use a beta distribution with matching moments, and a continuity correction."""
        precision = np.maximum(size / inflation - 1, 1e-3)
        events, nonevents = precision * mean, precision * (1 - mean)
        return (
            special.betainc(events, nonevents, np.minimum(y + 0.5 / size, 1)),
            special.betainc(nonevents, events, np.minimum(1 - y + 0.5 / size, 1)),
        )


class Poisson(CountFamily):
    name = "poisson"
    canonical_link = "log"
    fallback_link = "log"
    log_link_ratio_name = "rate_ratio"
    default_dispersion = 1.0
    is_proportion = False
    bounds = (0.0, np.inf)
    boundary_values = (0.0,)

    def find_invalid_responses(self, y: FloatArray) -> BoolArray:
        return y < 0

    def describe_valid_responses(self, response_name: str, y: FloatArray) -> str:
        return "A Poisson count must not be negative."

    def compute_terms(
        self,
        link: Link,
        y: FloatArray,
        response_logs: FloatArray,
        eta: FloatArray,
        use_observed: bool,
    ) -> LikelihoodTerms:
        log_mean, log_mean_slope = link.compute_log_mean(eta)
        mean = np.exp(log_mean)
        residual = y - mean
        # In-place operations: at 1e6 rows, allocation costs more than the arithmetic.
        half_deviance = response_logs - log_mean
        half_deviance *= y
        half_deviance -= residual
        if link.name == self.canonical_link:
            return LikelihoodTerms(half_deviance, residual, mean, mean if use_observed else None)
        score = residual * log_mean_slope
        curvature = (
            y * log_mean_slope * log_mean_slope - link.compute_derivative_ratio(eta) * score
            if use_observed
            else None
        )
        return LikelihoodTerms(
            half_deviance, score, mean * log_mean_slope * log_mean_slope, curvature
        )

    def compute_response_logs(self, y: FloatArray) -> FloatArray:
        response_logs: FloatArray = np.log(y + (y == 0))
        return response_logs

    def compute_variance(self, mean: FloatArray) -> FloatArray:
        return mean

    def compute_saturated_llf(self, y: FloatArray, size: FloatArray) -> FloatArray:
        count = size * y
        return np.asarray(
            count * (self.compute_response_logs(count) - 1) - special.gammaln(count + 1)
        )

    def compute_tails(
        self, y: FloatArray, mean: FloatArray, size: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        count, expected = size * y, size * mean
        upper = np.where(y > 0, special.gammainc(count, expected), 1.0)
        return special.gammaincc(count + 1, expected), upper

    def compute_deviance_magnitude(self, y: FloatArray, weights: FloatArray) -> float:
        return sum_products(weights, y)

    def compute_initial_mean(self, y: FloatArray, weights: FloatArray) -> FloatArray:
        return np.asarray(0.9 * y + 0.1 * (y.mean() or 1.0))

    def has_closed_form_intercept(self, link: Link) -> bool:
        return link.name == self.canonical_link

    def compute_variance_derivative(self, mean: FloatArray) -> FloatArray:
        return np.ones_like(mean)

    def compute_excess_kurtosis(self, mean: FloatArray, size: FloatArray) -> FloatArray:
        return 1 / (size * mean)

    def compute_boundary_distance(self, mean: FloatArray) -> FloatArray:
        return mean

    def compute_overdispersion_exposure(self, mean: FloatArray, size: FloatArray) -> FloatArray:
        return size * mean

    def compute_inflated_tails(
        self, y: FloatArray, mean: FloatArray, size: FloatArray, inflation: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Use the negative binomial distribution with matching moments."""
        count, shape = size * y, size * mean / (inflation - 1)
        upper = np.where(y > 0, special.betainc(count, shape, 1 - 1 / inflation), 1.0)
        return special.betainc(shape, count + 1, 1 / inflation), upper


class Gamma(Family):
    name = "gamma"
    canonical_link = "inverse"
    fallback_link = "log"
    log_link_ratio_name = "mean_ratio"
    default_dispersion = "pearson"
    is_proportion = False
    bounds = (0.0, np.inf)
    boundary_values = ()

    def find_invalid_responses(self, y: FloatArray) -> BoolArray:
        return y <= 0

    def describe_valid_responses(self, response_name: str, y: FloatArray) -> str:
        return 'A gamma response must be positive; family="quasipoisson" allows zeros.'

    def compute_terms(
        self,
        link: Link,
        y: FloatArray,
        response_logs: FloatArray,
        eta: FloatArray,
        use_observed: bool,
    ) -> LikelihoodTerms:
        log_mean, log_mean_slope = link.compute_log_mean(eta)
        log_ratio = response_logs - log_mean
        excess = np.expm1(log_ratio)
        score, information = excess * log_mean_slope, log_mean_slope * log_mean_slope
        curvature = (
            (2 * excess + 1) * information - link.compute_derivative_ratio(eta) * score
            if use_observed
            else None
        )
        return LikelihoodTerms(excess - log_ratio, score, information, curvature)

    def compute_response_logs(self, y: FloatArray) -> FloatArray:
        return np.log(y)

    def compute_variance(self, mean: FloatArray) -> FloatArray:
        return mean * mean

    def compute_saturated_llf(self, y: FloatArray, size: FloatArray) -> FloatArray:
        return np.asarray(size * (np.log(size) - 1) - special.gammaln(size) - np.log(y))

    def compute_tails(
        self, y: FloatArray, mean: FloatArray, size: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        scaled = size * y / mean
        return special.gammainc(size, scaled), special.gammaincc(size, scaled)

    def compute_deviance_magnitude(self, y: FloatArray, weights: FloatArray) -> float:
        return float(weights.sum())

    def compute_initial_mean(self, y: FloatArray, weights: FloatArray) -> FloatArray:
        return y


class Gaussian(Family):
    name = "gaussian"
    canonical_link = "identity"
    fallback_link = "identity"
    log_link_ratio_name = "mean_ratio"
    default_dispersion = "pearson"
    is_proportion = False
    bounds = (-np.inf, np.inf)
    boundary_values = ()
    is_gaussian = True

    def find_invalid_responses(self, y: FloatArray) -> BoolArray:
        return ~np.isfinite(y)

    def describe_valid_responses(self, response_name: str, y: FloatArray) -> str:
        return "A Gaussian response must be finite."

    def compute_terms(
        self,
        link: Link,
        y: FloatArray,
        response_logs: FloatArray,
        eta: FloatArray,
        use_observed: bool,
    ) -> LikelihoodTerms:
        residual, slope = y - link.compute_mean(eta), link.compute_derivative(eta)
        score, information = residual * slope, slope * slope
        curvature = (
            information - link.compute_derivative_ratio(eta) * score if use_observed else None
        )
        return LikelihoodTerms(residual * residual / 2, score, information, curvature)

    def compute_response_logs(self, y: FloatArray) -> FloatArray:
        return np.zeros_like(y)

    def compute_variance(self, mean: FloatArray) -> FloatArray:
        return np.ones_like(mean)

    def compute_saturated_llf(self, y: FloatArray, size: FloatArray) -> FloatArray:
        return np.log(size / (2 * np.pi)) / 2

    def compute_tails(
        self, y: FloatArray, mean: FloatArray, size: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        standardized = (y - mean) * np.sqrt(size)
        return special.ndtr(standardized), special.ndtr(-standardized)

    def compute_deviance_magnitude(self, y: FloatArray, weights: FloatArray) -> float:
        return sum_products(weights, y * y)

    def compute_initial_mean(self, y: FloatArray, weights: FloatArray) -> FloatArray:
        return y


FAMILIES: dict[str, Family] = {
    family.name: family for family in (Binomial(), Poisson(), Gamma(), Gaussian())
}
