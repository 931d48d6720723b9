"""Profile-likelihood confidence limits of a GLM's coefficients."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.dense_limit import check_dense_shape
from steadfit.design.matrix import Design
from steadfit.inference.profile import compute_relative_excess, find_profile_root
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.glm.solve import GLMSolution, GLMSolver, solve_penalized_glm
from steadfit.solvers.linalg.columns import combine_columns, convert_to_array
from steadfit.solvers.linalg.gram_cholesky import is_ill_conditioned
from steadfit.solvers.linalg.qr import solve_upper
from steadfit.solvers.linalg.storage import densify, is_finite

_FIT_TOLERANCE = 1e-8  # The deviance is flat at its minimum, so this leaves it exact to rounding.


@dataclass(frozen=True, eq=False)
class ProfileLikelihood:
    """Finds where the objective, with one coefficient fixed, rises by `critical_root` squared."""

    design: Design
    problem: GLMProblem
    solution: GLMSolution
    solve: GLMSolver
    critical_root: float

    @cached_property
    def _penalised_solution(self) -> GLMSolution:
        return solve_penalized_glm(self.problem)

    def compute_limits(self, column: int, estimate: float) -> list[float]:
        """Return the lower and upper limits of the coefficient at index `column`.

        Under separation `estimate` is infinite, and so is the limit on that side. It is NaN if
        the likelihood is flat in the coefficient.
        """
        if math.isnan(estimate):
            return [-math.inf, math.inf]
        # The reference fit supplies only the step size and the starting values.
        check_dense_shape(*self.solution.root.shape)
        is_regular = math.isfinite(estimate) and is_finite(self.solution.root)
        reference = self.solution if is_regular else self._penalised_solution
        row = densify(reference.root[[column]])[0]
        step = reference.root @ row / np.linalg.norm(row) * self.critical_root
        if not np.isfinite(step).all():
            return [math.nan, math.nan]
        origin = self.solution.coefficients if math.isfinite(estimate) else reference.coefficients
        compute_deviance = self._build_profile(column)

        @cache
        def compute_excess(position: float) -> float:
            if position == 0 and math.isfinite(estimate):
                return -1.0
            deviance_increase = compute_deviance(origin + position * step) - self.solution.objective
            return compute_relative_excess(deviance_increase, self.critical_root)

        return [
            estimate
            if estimate == side * math.inf
            else float(origin[column] + find_profile_root(compute_excess, side) * step[column])
            for side in (-1, 1)
        ]

    def _build_profile(self, column: int) -> Callable[[FloatArray], float]:
        """Return the minimum objective as a function of a start whose entry `column` is fixed."""
        square, width = self.design.r_factor.square, self.problem.column_count
        order = np.append(np.delete(np.arange(width), column), column)
        if not is_ill_conditioned(square):
            factor, basis = np.eye(width), np.eye(width)[:, order]
            x = combine_columns(self.problem.x, basis)
        else:
            # Cancellation would make the deviance too noisy to invert, so orthogonalize once. With
            # the fixed column last, its coefficient is only rescaled.
            factor = np.asarray(np.linalg.qr(square[:, order], mode="r"), float)
            basis = solve_upper(factor, np.eye(width))[np.argsort(order)]
            x = convert_to_array(combine_columns(self.problem.x, basis))
        fixed_column = x.dot(np.eye(width)[-1])
        reduced = self.problem.replace_design(combine_columns(x, np.eye(width)[:, :-1]))

        def compute_deviance(start: FloatArray) -> float:
            coordinates = factor @ start[order]
            constrained = reduced.add_offset(coordinates[-1] * fixed_column)
            solution = self.solve(constrained, coordinates[:-1], _FIT_TOLERANCE)
            if not solution.status.has_estimates:
                solution = self.solve(constrained, None, _FIT_TOLERANCE)
            return solution.objective

        return compute_deviance
