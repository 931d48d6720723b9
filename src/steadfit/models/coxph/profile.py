"""Profile-likelihood confidence limits of a Cox model's coefficients."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.inference.profile import compute_relative_excess, find_profile_root
from steadfit.models.coxph.problem import CoxProblem
from steadfit.solvers.cox.likelihood import evaluate_likelihood
from steadfit.solvers.cox.newton import CoxSolution, solve_cox
from steadfit.solvers.status import Status

_FIT_TOLERANCE = 1e-5  # In standard errors. The likelihood is flat at its maximum.


@dataclass(frozen=True, eq=False)
class CoxProfile:
    """Finds where the deviance, with one coefficient fixed, rises by `critical_root` squared."""

    problem: CoxProblem
    solution: CoxSolution
    critical_root: float

    @cached_property
    def _covariance(self) -> FloatArray:
        """Sets the step size. A monotone likelihood has none, so it is then taken at zero."""
        if self.solution.status == Status.CONVERGED:
            return np.asarray(self.solution.root @ self.solution.root.T)
        sets = self.problem.sets
        zeros, unit_weights = np.zeros(len(sets.x)), np.ones(len(sets.event_starts))
        information = evaluate_likelihood(sets, zeros, self.problem.ties, unit_weights)[2]
        return np.asarray(np.linalg.inv(information))

    def compute_limits(self, column: int, estimate: float) -> list[float]:
        """Return the limits of the coefficient at index `column`.

        If `estimate` is infinite, so is the limit on that side.
        """
        sets, ties, row = self.problem.sets, self.problem.ties, self.problem.to_coded[column]
        error = math.sqrt(row @ self._covariance @ row)
        half_width, origin = (
            error * self.critical_root,
            estimate if math.isfinite(estimate) else 0.0,
        )
        # Along `direction` the coefficient has unit slope, and the others follow their regression.
        direction = self._covariance @ row / error**2
        basis = np.linalg.qr(row[:, None], mode="complete")[0][:, 1:]
        fixed_column, reduced = direction @ sets.x, sets._replace(x=basis.T @ sets.x)
        start = None
        if self.solution.status == Status.CONVERGED:
            start = basis.T @ (self.solution.coefficients - estimate * direction)

        @cache
        def compute_excess(position: float) -> float:
            if position == 0 and math.isfinite(estimate):
                return -1.0
            offset = sets.offset + (origin + position * half_width) * fixed_column
            solution = solve_cox(
                reduced._replace(offset=offset), ties, start=start, tolerance=_FIT_TOLERANCE
            )
            llf = solution.llf if solution.status <= Status.UNBOUNDED else math.nan
            return compute_relative_excess(2 * (self.solution.llf - llf), self.critical_root)

        return [
            estimate
            if estimate == side * math.inf
            else origin + find_profile_root(compute_excess, side) * half_width
            for side in (-1, 1)
        ]
