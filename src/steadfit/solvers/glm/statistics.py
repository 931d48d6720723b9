"""Residuals, leverage, dispersion and the log-likelihood of a generalized linear model."""

import math

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.glm.family import LikelihoodTerms
from steadfit.solvers.glm.problem import GLMProblem


def compute_absolute_deviance_residuals(problem: GLMProblem, terms: LikelihoodTerms) -> FloatArray:
    """Return absolute deviance residuals with prior weights; NaN where the mean is invalid."""
    squares = 2 * problem.apply_weights(terms.half_deviance)
    return np.sqrt(np.abs(squares, out=squares), out=squares)


@np.errstate(all="ignore")
def compute_squared_pearson_residuals(weights: FloatArray, terms: LikelihoodTerms) -> FloatArray:
    """Return w (y - mu)^2 / V(mu), or zero where both the residual and the variance underflow."""
    squares = weights * terms.score
    squares *= terms.score
    squares /= terms.information
    return np.fmax(squares, 0.0, out=squares)


@np.errstate(all="ignore")
def compute_limiting_terms(problem: GLMProblem, eta: FloatArray) -> LikelihoodTerms:
    """Return the likelihood terms at `eta`, with zeros in separated rows (infinite eta)."""
    terms, separated = problem.compute_terms(eta), np.isinf(eta)
    if not separated.any():
        return terms
    half_deviance, score, information = (np.where(separated, 0.0, part) for part in terms[:3])
    return LikelihoodTerms(half_deviance, score, information, None)


class LogLikelihood:
    """The log-likelihood of any subset of the rows, from its deviance."""

    def __init__(
        self, problem: GLMProblem, trials: FloatArray, freq: FloatArray, dispersion: float | None
    ) -> None:
        """`trials` is the factor of a weight inside the density; the remainder is a frequency."""
        self._family, self._y, self._freq = problem.family, problem.y, freq
        self._sizes = trials if problem.family.is_discrete else problem.weights / freq
        self._dispersion = dispersion
        self._saturated = None
        if problem.family.is_discrete:
            # A count distribution is defined only at dispersion 1.
            repeats = problem.weights / trials if dispersion == 1 else math.nan
            self._saturated = repeats * self._family.compute_saturated_llf(problem.y, trials)
        elif dispersion is not None:
            self._saturated = freq * self._family.compute_saturated_llf(
                problem.y, self._sizes / dispersion
            )

    def __call__(self, deviance: float, rows: np.ndarray | slice = slice(None)) -> float:
        if self._saturated is not None:
            return float(self._saturated[rows].sum()) - deviance / (2 * (self._dispersion or 1))
        if deviance == 0:
            return math.inf
        # As in R, the dispersion plugged in is the mean deviance.
        freq = self._freq[rows]
        saturated = self._family.compute_saturated_llf(
            self._y[rows], self._sizes[rows] * freq.sum() / deviance
        )
        return float(freq @ (saturated - 0.5))
