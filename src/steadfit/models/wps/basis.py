"""The surface as a basis of the penalised fitting routine, with the order-constrained solver."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.models.wps.problem import SurfaceProblem
from steadfit.solvers.penalized.basis import ConstrainedSolution, PenalizedBasis
from steadfit.solvers.status import Status
from steadfit.solvers.surface.equations import compute_quadratic_forms
from steadfit.solvers.surface.monotone import FaceSolution, solve_monotone
from steadfit.solvers.surface.penalty import (
    PENALTY_CRITERIA,
    compute_reml_score,
    compute_roughness,
    select_penalty,
)


@dataclass(frozen=True, eq=False)
class SurfaceBasis(PenalizedBasis[SurfaceProblem]):
    """Every working problem shares the points and the standardisation of `template`.

    A face is the block label of each parameter.
    """

    template: SurfaceProblem
    criterion: str  # A key of `PENALTY_CRITERIA`.
    has_final_response: bool  # Whether `template` is the only working problem.
    is_constrained: bool = True

    def select_rows(self, rows: IntArray) -> Self:
        template = replace(self.template, points=self.template.points.select_rows(rows))
        return replace(self, template=template, has_final_response=False)

    def build_constant(self, level: float) -> FloatArray:
        response, grid = self.template.response, self.template.grid
        values = np.full(grid.knot_count, (level - response.centre) / response.scale)
        return np.append(values, -response.linear_coefficients)

    def compute_predictor(self, parameters: FloatArray) -> FloatArray:
        return self.template.predict_values(self.template.points, parameters)

    def compute_roughness(
        self, equations: SurfaceProblem, penalties: FloatArray, parameters: FloatArray
    ) -> float:
        factor = equations.scale_penalty(penalties[0]) * equations.variance_factor
        return factor * compute_roughness(equations.grid, parameters)

    def build_equations(
        self, response: FloatArray, weights: FloatArray, nobs: int
    ) -> SurfaceProblem:
        template, standard = self.template, self.template.response
        if self.has_final_response:
            return template
        y = (response - standard.centre) / standard.scale
        y -= template.points.z @ standard.linear_coefficients
        mean_weight = float(weights.sum()) / nobs
        return replace(
            template,
            response=replace(standard, y=y),
            weights=weights / mean_weight,
            nobs=nobs,
            mean_weight=mean_weight,
        )

    def select_penalties(
        self, equations: SurfaceProblem, scale: float | None, initial: FloatArray | None
    ) -> FloatArray:
        criterion = PENALTY_CRITERIA[self.criterion]
        if scale is not None and criterion is compute_reml_score:
            criterion = partial(compute_reml_score, variance=scale / equations.variance_factor)
        pen = select_penalty(equations.equations, equations.nobs, criterion)
        return np.array([pen * equations.mean_weight])

    def solve(
        self, equations: SurfaceProblem, penalties: FloatArray, initial_face: Any
    ) -> ConstrainedSolution | Status:
        pen, normal_equations = equations.scale_penalty(penalties[0]), equations.equations
        if not self.is_constrained:
            if (factor := normal_equations.factorize(pen)) is None:
                return Status.SINGULAR
            return ConstrainedSolution(normal_equations.solve(pen, factor), factor.blocks)
        result = solve_monotone(normal_equations, pen, initial_face)
        if result.face is None:
            return result.status
        return ConstrainedSolution(result.face.parameters, result.face.blocks)

    def compute_edf(self, equations: SurfaceProblem, penalties: FloatArray, face: Any) -> float:
        pen, normal_equations = equations.scale_penalty(penalties[0]), equations.equations
        if self.is_constrained:
            return normal_equations.compute_surface_edf(pen, face) + equations.grid.covariate_count
        inverse = equations.compute_inverse(pen)
        return np.nan if inverse is None else float(normal_equations.gram @ inverse)

    def compute_variances(
        self, equations: SurfaceProblem, penalties: FloatArray
    ) -> FloatArray | None:
        if (inverse := equations.compute_inverse(equations.scale_penalty(penalties[0]))) is None:
            return None
        forms = compute_quadratic_forms(equations.grid, self.template.points, inverse)
        return np.maximum(forms, 0.0) / equations.mean_weight

    def compute_covariate_estimates(
        self, equations: SurfaceProblem, penalties: FloatArray, solution: ConstrainedSolution
    ) -> tuple[FloatArray, FloatArray]:
        values = equations.compute_coefficients(solution.parameters)
        if not len(values):
            return values, np.zeros((0, 0))
        factor = equations.equations.factorize(equations.scale_penalty(penalties[0]), solution.face)
        assert factor is not None, "the solver has factorized this face"
        return values, equations.compute_covariance_root(FaceSolution(solution.parameters, factor))
