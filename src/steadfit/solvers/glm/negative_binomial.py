"""The negative binomial family, with variance mu + mu^2 / theta, and the estimation of theta.

The likelihood is maximized in alpha = 1 / theta, in which the Poisson limit is the regular point 0.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray
from steadfit.solvers.glm.families import Poisson
from steadfit.solvers.glm.family import LikelihoodTerms
from steadfit.solvers.glm.links import Link
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.glm.solve import (
    DEFAULT_TOLERANCE,
    GLMSolution,
    build_failed_solution,
    solve_glm,
)
from steadfit.solvers.status import Status

_INITIAL_ALPHA = 0.5
_INITIAL_TOLERANCE = 1e-4  # Of the first fit, which only supplies means for alpha.
_MIN_TOLERANCE = 1e-13  # The squared step of alpha in standard errors; rounding allows no less.
_MAX_ITERATIONS = 200
# Sums over 0 <= j < y are exact up to this count. Digamma differences cancel when theta >> y.
_MAX_SUMMED_COUNT = 4096
# With alpha times every mean below this, the score is linear in alpha, and its value at 0 decides.
_LINEAR_RANGE = 1e-3
_POISSON_RANGE = 1e-8  # Below this, rounding error hides the difference from the Poisson family.
# Within this many standard errors of 0, a local maximum may be lower than the Poisson limit.
_AMBIGUOUS_Z_SCORE = 10.0


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """The family at a known `theta`. An infinite one gives the Poisson family."""

    theta: float = math.inf

    name = "negbin"
    canonical_link = "log(mu / (mu + theta))"
    default_link = "log"

    def find_invalid_responses(self, y: FloatArray) -> BoolArray:
        return np.asarray((y < 0) | (np.abs(y - np.rint(y)) > 1e-7 * y))

    def describe_valid_responses(self, response_name: str, y: FloatArray) -> str:
        return (
            "A negative binomial count must be a whole number, and not negative. For a rate, "
            'model the count with an offset such as "log(years)".'
        )

    def compute_terms(
        self,
        link: Link,
        y: FloatArray,
        response_logs: FloatArray,
        eta: FloatArray,
        use_observed: bool,
    ) -> LikelihoodTerms:
        if math.isinf(self.theta):
            return super().compute_terms(link, y, response_logs, eta, use_observed)
        log_mean, slope = link.compute_log_mean(eta)
        mean = np.exp(log_mean)
        total, shifted = mean + self.theta, y + self.theta
        ratio = (y - mean) / total
        half_deviance = y * (response_logs - log_mean) - shifted * np.log1p(ratio)
        score, information = ratio * (self.theta * slope), mean / total * (self.theta * slope**2)
        curvature = None
        if use_observed:
            curvature = information * shifted / total
            curvature -= (link.compute_derivative_ratio(eta) - slope) * score
        return LikelihoodTerms(half_deviance, score, information, curvature)

    def compute_variance(self, mean: FloatArray) -> FloatArray:
        return mean * (1 + mean / self.theta)

    def compute_saturated_llf(self, y: FloatArray, size: FloatArray) -> FloatArray:
        if math.isinf(self.theta):
            return super().compute_saturated_llf(y, size)
        count, shape = size * y, size * self.theta
        coefficient = -special.betaln(shape, count + 1) - np.log(count + shape)
        powers = special.xlogy(count, count / (count + shape)) - shape * np.log1p(count / shape)
        return np.asarray(coefficient + powers)

    def compute_tails(
        self, y: FloatArray, mean: FloatArray, size: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        if math.isinf(self.theta):
            return super().compute_tails(y, mean, size)
        count, shape, total = size * y, size * self.theta, mean + self.theta
        upper = np.where(y > 0, special.betainc(count, shape, mean / total), 1.0)
        return special.betainc(shape, count + 1, self.theta / total), upper

    def has_closed_form_intercept(self, link: Link) -> bool:
        return False

    def compute_variance_derivative(self, mean: FloatArray) -> FloatArray:
        return 1 + 2 * mean / self.theta

    def compute_excess_kurtosis(self, mean: FloatArray, size: FloatArray) -> FloatArray:
        return (6 / self.theta + 1 / self.compute_variance(mean)) / size

    def compute_overdispersion_exposure(self, mean: FloatArray, size: FloatArray) -> FloatArray:
        return size * mean / (1 + mean / self.theta)

    def compute_inflated_tails(
        self, y: FloatArray, mean: FloatArray, size: FloatArray, inflation: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        return super().compute_inflated_tails(y, mean, size, inflation * (1 + mean / self.theta))


class AlphaLikelihood:
    """The log-likelihood of counts `y` as a function of alpha, at given means.

    Up to a constant, a count contributes sum(log(1 + j alpha) for j < y) - (y + 1 / alpha)
    log(1 + alpha mu). The first part is evaluated once for each distinct count.
    """

    def __init__(self, y: FloatArray, weights: FloatArray) -> None:
        self._y, self._weights = y, weights
        self._counts, self._count_indices = np.unique(np.rint(y), return_inverse=True)
        self._count_weights = np.bincount(self._count_indices, weights)

    def compute_saturated_llf(self, family: NegativeBinomial) -> float:
        sizes = np.ones(len(self._counts))
        return float(self._count_weights @ family.compute_saturated_llf(self._counts, sizes))

    def _sum_count_terms(self, alpha: float) -> tuple[FloatArray, FloatArray]:
        """Return, by distinct count, the sums of j / (1 + j alpha) and of its square."""
        summed = np.minimum(self._counts, _MAX_SUMMED_COUNT).astype(np.int64)
        steps = np.arange(summed[-1])
        ratios = np.append(0.0, steps / (1 + alpha * steps))
        first, second = np.cumsum(ratios)[summed], np.cumsum(ratios**2)[summed]
        if (is_large := self._counts > summed).any():
            theta, remainder = 1 / alpha, self._counts[is_large] - _MAX_SUMMED_COUNT
            low, high = _MAX_SUMMED_COUNT + theta, self._counts[is_large] + theta
            digamma = theta * (special.psi(high) - special.psi(low))
            trigamma = theta**2 * (special.zeta(2, low) - special.zeta(2, high))
            first[is_large] += theta * (remainder - digamma)
            second[is_large] += theta**2 * (remainder - 2 * digamma + trigamma)
        return first, second

    def _compute_mean_terms(self, mean: FloatArray, alpha: float) -> tuple[FloatArray, FloatArray]:
        """Return, by row, the other part of the score and of the information."""
        damped = mean / (1 + alpha * mean)
        excess = (np.log1p(alpha * mean) / alpha - damped) / alpha
        return excess - self._y * damped, 2 / alpha * excess - (self._y + 1 / alpha) * damped**2

    def compute_row_scores(self, mean: FloatArray, alpha: float) -> FloatArray:
        """Return each row's score at unit weight."""
        count_scores = self._sum_count_terms(alpha)[0][self._count_indices]
        return np.asarray(count_scores + self._compute_mean_terms(mean, alpha)[0])

    def compute_derivatives(self, mean: FloatArray, alpha: float) -> tuple[float, float]:
        """Return the score and the observed information at a positive `alpha`."""
        pairs = zip(
            self._sum_count_terms(alpha), self._compute_mean_terms(mean, alpha), strict=True
        )
        score, information = (self._count_weights @ a + self._weights @ b for a, b in pairs)
        return float(score), float(information)

    def maximize(self, mean: FloatArray, alpha: float, tolerance: float) -> tuple[float, float]:
        """Return the maximum nearest to `alpha` and its information, by bracketed Newton steps."""
        score_at_zero = float(self._weights @ ((self._y - mean) ** 2 - self._y)) / 2
        max_mean, low, high = float(mean.max()), 0.0, math.inf
        if not alpha and score_at_zero > 0:
            alpha = 2 * score_at_zero / float(self._weights @ mean**2)
        for _ in range(_MAX_ITERATIONS):
            if alpha * max_mean < (_POISSON_RANGE if score_at_zero > 0 or low else _LINEAR_RANGE):
                return 0.0, math.inf
            score, information = self.compute_derivatives(mean, alpha)
            low, high = (alpha, high) if score > 0 else (low, alpha)
            candidate = alpha + score / information if information > 0 else math.nan
            if score**2 <= tolerance * information or high - low <= 1e-12 * alpha:
                return (candidate if low <= candidate <= high else alpha), information
            if not max(low, alpha / 8) < candidate < min(high, 8 * alpha):
                candidate = min(max(math.sqrt(low * high) if low else 0.0, alpha / 8), 8 * alpha)
            alpha = candidate
        return math.nan, math.nan


@np.errstate(all="ignore")
def solve_negative_binomial(
    problem: GLMProblem, start: FloatArray | None = None, tolerance: float = DEFAULT_TOLERANCE
) -> GLMSolution:
    """Estimate the coefficients and theta. With `start`, theta starts at that of `problem`.

    The two are orthogonal, so alternating between them converges in a few rounds.
    """
    assert isinstance(problem.family, NegativeBinomial)
    likelihood = AlphaLikelihood(problem.y, problem.weights)
    alpha = _INITIAL_ALPHA if start is None else 1 / problem.family.theta or _INITIAL_ALPHA
    alpha_tolerance, iteration_count = max(tolerance, _MIN_TOLERANCE), 0

    def solve_at(alpha: float, start: FloatArray | None, tolerance: float) -> GLMSolution:
        family = NegativeBinomial(1 / alpha if alpha else math.inf)
        solution = solve_glm(replace(problem, family=family), start, tolerance)
        penalty = -2 * likelihood.compute_saturated_llf(family)
        return replace(solution, family=family, penalty=penalty)

    for index in range(_MAX_ITERATIONS):
        solution = solve_at(alpha, start, tolerance if index else _INITIAL_TOLERANCE)
        if solution.status > Status.UNBOUNDED:
            return solution
        start, iteration_count = solution.coefficients, iteration_count + solution.iterations
        mean = problem.link.compute_mean(solution.compute_predictor(problem))
        previous, (alpha, information) = alpha, likelihood.maximize(mean, alpha, alpha_tolerance)
        if math.isnan(alpha):
            break
        if index and (alpha == previous or (alpha - previous) ** 2 * information < alpha_tolerance):
            if alpha**2 * information < _AMBIGUOUS_Z_SCORE**2:
                limit = solve_at(0.0, start, tolerance)
                solution = limit if limit.objective < solution.objective else solution
            return replace(solution, iterations=iteration_count)
    return build_failed_solution(problem, Status.FAILED)
