"""Fits of a shape-constrained GLM to subsets of rows, and the robust fit that starts a search."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.search.engine.subsets import create_mask
from steadfit.solvers.concentration import concentrate_fit
from steadfit.solvers.glm import statistics
from steadfit.solvers.glm.family import LikelihoodTerms
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.penalized.basis import PenalizedBasis
from steadfit.solvers.penalized.irls import PenalizedFit
from steadfit.solvers.status import Status

_MAX_PILOT_ITERATIONS = 8
_MIN_RESIDUAL_VARIANCE = 1e-6
_NORMAL_MEDIAN = 0.6745  # Of the absolute value of a standard normal variable.
_PILOT_CUTOFF = 2.5  # In robust standard deviations.


@dataclass(frozen=True, eq=False)
class SubsetFit:
    """The fit of the rows `subset`, with values for all rows."""

    subset: IntArray
    optimum: PenalizedFit[Any]
    problem: GLMProblem  # Of all rows, with the family of this fit.
    eta: FloatArray
    terms: LikelihoodTerms
    residuals: FloatArray  # Absolute deviance residuals.
    variances: FloatArray  # Of `eta` at unit dispersion, without the constraints.

    @property
    def leverage(self) -> FloatArray:
        return np.fmax(self.variances * self.problem.apply_weights(self.terms.information), 0.0)

    def compute_residual_variances(self) -> FloatArray:
        """Return the variance of each residual: 1 - leverage inside, and 1 + leverage outside."""
        signs = np.where(create_mask(self.subset, len(self.eta)), -1.0, 1.0)
        return np.maximum(1 + signs * self.leverage, _MIN_RESIDUAL_VARIANCE)

    def compute_deletion_distances(self) -> FloatArray:
        return np.asarray(
            np.fmin(self.residuals / self.compute_residual_variances() ** 0.5, np.inf)
        )


def extend_to_all_rows(
    problem: GLMProblem,
    basis: PenalizedBasis[Any],
    subset: IntArray,
    optimum: PenalizedFit[Any] | Status,
) -> SubsetFit | Status:
    """Evaluate `optimum`, the fit of `subset`, at all rows of `problem` and `basis`."""
    if isinstance(optimum, Status):
        return optimum
    if (variances := basis.compute_variances(optimum.equations, optimum.penalties)) is None:
        return Status.SINGULAR
    problem = replace(problem, family=optimum.family)
    eta = basis.compute_predictor(optimum.solution.parameters)
    terms = problem.compute_terms(eta := eta if problem.offset is None else eta + problem.offset)
    residuals = statistics.compute_absolute_deviance_residuals(problem, terms)
    return SubsetFit(subset, optimum, problem, eta, terms, residuals, variances)


@dataclass(frozen=True, eq=False)
class PilotSelector:
    """Finds a robust fit that selects its own penalties. Outliers distort those of the full fit."""

    fit_rows: Callable[[IntArray], SubsetFit | None]
    select_rows: Callable[[FloatArray, int], IntArray]  # The best-ranked rows that span the design.
    half_size: int
    min_scale: float  # The least standard deviation of a residual: 1 for counts.

    def select_inliers(self, distances: FloatArray, cutoff: float = _PILOT_CUTOFF) -> IntArray:
        """Return the rows within `cutoff` robust standard deviations."""
        median = np.partition(distances, self.half_size - 1)[self.half_size - 1]
        limit = cutoff * max(median / _NORMAL_MEDIAN, self.min_scale)
        return self.select_rows(distances, max(int(np.sum(distances <= limit)), self.half_size))

    def _concentrate(self, subset: IntArray) -> SubsetFit | None:
        if (pilot := self.fit_rows(subset)) is None:
            return None
        return concentrate_fit(
            pilot,
            lambda fit: self.select_inliers(fit.compute_deletion_distances()),
            lambda inliers, previous: self.fit_rows(inliers),
            _MAX_PILOT_ITERATIONS,
            initial_subset=subset,
        )

    def select_pilot(self, initial_subsets: list[IntArray]) -> SubsetFit | None:
        """Concentrate from each subset, and return the fit of least capped leave-one-out error."""
        pilots = [pilot for pilot in map(self._concentrate, initial_subsets) if pilot]
        errors = [
            np.fmin(pilot.residuals / np.minimum(pilot.compute_residual_variances(), 1.0), math.inf)
            for pilot in pilots
        ]
        if not pilots:
            return None
        scale = max(
            min(float(np.median(error)) for error in errors) / _NORMAL_MEDIAN, self.min_scale
        )
        losses = [np.sum(np.minimum(error, _PILOT_CUTOFF * scale) ** 2) for error in errors]
        return pilots[int(np.argmin(losses))]
