"""Selection of several ridge penalties by restricted maximum likelihood, with Newton's method."""

import math
from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.linalg.qr import solve_upper
from steadfit.solvers.penalized.cone import factor_positive_definite

_MAX_ITERATION_COUNT = 60
_MAX_HALVING_COUNT = 12
_MAX_LOG_STEP = 3.0
# Of -2 log likelihood, with respect to a log penalty.
_GRADIENT_TOLERANCE = 1e-3
_MIN_CURVATURE = 1e-5
# A sum of squares below this fraction of the total is rounding error.
_MIN_RELATIVE_SSE = 1e-12


class _Evaluation(NamedTuple):
    score: float
    gradient: FloatArray
    hessian: FloatArray


class RestrictedLikelihood(NamedTuple):
    """-2 log restricted likelihood. `membership[j, k]` is 1 if penalty j applies to parameter k."""

    gram: FloatArray
    moments: FloatArray
    total_ss: float
    nobs: int
    membership: FloatArray
    scale: float | None  # The dispersion, or None to profile it out.

    def evaluate(self, log_penalties: FloatArray) -> _Evaluation | None:
        """Return the score and its derivatives, or None if the equations are singular."""
        membership, ranks = self.membership, self.membership.sum(axis=1)
        ridge = np.exp(log_penalties) @ membership
        if (factor := factor_positive_definite(self.gram + np.diag(ridge))) is None:
            return None
        root = solve_upper(factor, np.eye(len(factor)))
        whitened = self.moments @ root
        sse = self.total_ss - float(whitened @ whitened)
        root *= np.sqrt(ridge)[:, None]
        inverse, values = root @ root.T, root @ whitened
        roughness, traces = membership @ values**2, membership @ inverse.diagonal()
        if self.scale is None:
            df = max(self.nobs - (len(factor) - ranks.sum()), 1)
            sse = max(sse, 0.0) + _MIN_RELATIVE_SSE * self.total_ss
            score, scale = df * math.log(sse), sse / df
            hessian = -np.outer(roughness, roughness) / (scale * sse)
        else:
            score, scale, hessian = sse / self.scale, self.scale, np.zeros((len(ranks),) * 2)
        score += 2 * np.log(factor.diagonal()).sum() - ranks @ log_penalties
        products = inverse * (inverse + 2 * np.outer(values, values) / scale)
        hessian += np.diag(roughness / scale + traces) - membership @ products @ membership.T
        return _Evaluation(score, roughness / scale + traces - ranks, hessian)

    def minimize(self, initial: FloatArray, lower: FloatArray, upper: FloatArray) -> FloatArray:
        """Return the log penalties at a minimum between `lower` and `upper`."""
        point = np.clip(initial, lower, upper)
        if not self.total_ss > 0 or (current := self.evaluate(point)) is None:
            return upper
        for _ in range(_MAX_ITERATION_COUNT):
            gradient = current.gradient
            is_free = np.where(gradient > 0, point > lower, point < upper)
            if np.abs(gradient[is_free]).max(initial=0.0) < _GRADIENT_TOLERANCE:
                break
            curvatures, axes = np.linalg.eigh(current.hessian[np.ix_(is_free, is_free)])
            lengths = gradient[is_free] @ axes / np.maximum(np.abs(curvatures), _MIN_CURVATURE)
            step = np.zeros(len(point))
            step[is_free] = -axes @ np.clip(lengths, -_MAX_LOG_STEP, _MAX_LOG_STEP)
            for _ in range(_MAX_HALVING_COUNT):
                trial = self.evaluate(candidate := np.clip(point + step, lower, upper))
                if trial is not None and trial.score < current.score:
                    break
                step /= 2
            else:
                break
            point, current = candidate, trial
        return point
