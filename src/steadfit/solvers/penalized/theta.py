"""The penalised fit of negative binomial counts whose theta is unknown."""

import math
from dataclasses import replace

from steadfit.arrays import FloatArray
from steadfit.solvers.glm.negative_binomial import AlphaLikelihood, NegativeBinomial
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.penalized.basis import Equations, PenalizedBasis
from steadfit.solvers.penalized.irls import PenalizedFit, fit_penalized
from steadfit.solvers.status import Status

_INITIAL_ALPHA = 0.5  # Alpha is 1 / theta.
_MAX_ROUND_COUNT = 100
_SELECTION_ROUND_COUNT = 3  # The penalties then stay fixed, so that the alternation converges.
_TOLERANCE = 1e-10  # The squared step of alpha, in standard errors.


def fit_with_unknown_theta(
    problem: GLMProblem, basis: PenalizedBasis[Equations], nobs: int, penalties: FloatArray | None
) -> PenalizedFit[Equations] | Status:
    """Alternate the fit at a fixed theta with the maximum likelihood of theta at fixed means."""
    likelihood, alpha, initial = AlphaLikelihood(problem.y, problem.weights), _INITIAL_ALPHA, None
    for round_index in range(1, _MAX_ROUND_COUNT):
        problem = replace(problem, family=NegativeBinomial(1 / alpha if alpha else math.inf))
        fit = fit_penalized(problem, basis, nobs, penalties=penalties, scale=1.0, initial=initial)
        if isinstance(fit, Status):
            return fit
        previous, initial = alpha, fit.solution
        alpha, information = likelihood.maximize(
            problem.link.compute_mean(fit.eta), alpha, _TOLERANCE
        )
        if math.isnan(alpha):
            return Status.FAILED
        if alpha == previous or (alpha - previous) ** 2 * information < _TOLERANCE:
            return fit
        if round_index >= _SELECTION_ROUND_COUNT:
            penalties = fit.penalties
    return Status.ITERATION_LIMIT
