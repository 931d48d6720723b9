"""The basis of an additive model, with dense equations.

The parameters are the covariates' coefficients, of which the first is the intercept, and then a
block for each term. Each block is transformed so that its penalty is a ridge, which keeps the
equations well conditioned for any penalty parameter.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.solvers.linalg import columns
from steadfit.solvers.linalg.block_matrix import BlockMatrix, MatrixProduct
from steadfit.solvers.linalg.columns import DesignColumns
from steadfit.solvers.linalg.gram_cholesky import solve_factored
from steadfit.solvers.linalg.qr import solve_upper
from steadfit.solvers.penalized import cone
from steadfit.solvers.penalized.basis import ConstrainedSolution, PenalizedBasis
from steadfit.solvers.penalized.reml import RestrictedLikelihood
from steadfit.solvers.penalized.splines import Spline
from steadfit.solvers.status import Status

# The floor of a penalty's singular values, times the squared width of the basis. Even knots give 4
# or more. One remote value of a predictor would otherwise leave directions all but unpenalised.
_MIN_SINGULAR_VALUE = 0.5
# Penalties relative to the information in a term's penalised columns, which bounds its edf.
_MIN_RELATIVE_PENALTY = 1e-10
_INITIAL_RELATIVE_PENALTY = 1e-2
_MAX_RELATIVE_PENALTY = 1e3
# The limits come from a fit whose penalties are divided by the first value, and bounded by the
# second, which leaves a curve about 6 effective degrees of freedom.
_UNDERSMOOTHING_FACTOR = 20.0
_MAX_UNDERSMOOTHED_PENALTY = 1e-3
# Relative to the standard deviation of the response.
_FEASIBILITY_TOLERANCE = 1e-12
# The duality gap, relative to the total sum of squares.
_OPTIMALITY_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class TermBlock:
    """One centred term. Its spline coefficients are `transform` times its parameters."""

    transform: FloatArray
    unpenalised_count: int  # The first parameters have no penalty.
    constraints: FloatArray  # Unit rows, on the parameters.
    penalty_factor: float  # Multiplies the selected penalty.

    @property
    def width(self) -> int:
        return int(self.transform.shape[1])


def build_term_block(
    spline: Spline, column_means: FloatArray, pilot: FloatArray | None
) -> TermBlock:
    """Centre and reparametrize `spline`, with a penalty adapted to the coefficients `pilot`."""
    rank = spline.width - spline.nullity  # The unpenalised space includes the constant.
    _, values, right = np.linalg.svd(
        np.vstack([spline.build_penalty_root(pilot), np.zeros(spline.width)])
    )
    values = np.maximum(values, _MIN_SINGULAR_VALUE / spline.width**2)
    constant = right[rank:].sum(axis=1)
    unpenalised = right[rank:].T @ cone.compute_null_space(constant[None, :])
    transform = np.hstack([unpenalised, right[:rank].T / values[:rank]])
    transform -= column_means @ transform
    rows = spline.build_constraints() @ transform
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return TermBlock(transform, spline.nullity - 1, rows, spline.penalty_factor)


@dataclass(frozen=True, eq=False)
class DenseEquations:
    """X'WX, X'Wy and y'Wy, for a response y from which `centre` was subtracted."""

    gram: FloatArray
    moments: FloatArray
    total_ss: float
    centre: float
    nobs: int

    def compute_sse(self, parameters: FloatArray) -> float:
        """Return the weighted residual sum of squares at `parameters`."""
        centred = np.append(parameters[0] - self.centre, parameters[1:])
        return self.total_ss + float((self.gram @ centred - 2 * self.moments) @ centred)


def compute_gram(x: DesignColumns, weights: FloatArray) -> FloatArray:
    """Return X'WX."""
    return (x if isinstance(x, MatrixProduct) else BlockMatrix.from_array(x)).compute_gram(weights)


@dataclass(frozen=True, eq=False)
class AdditiveBasis(PenalizedBasis[DenseEquations]):
    """A face is a mask of the active constraints."""

    x: DesignColumns
    whitening: FloatArray  # From the covariates' parameters to their coefficients.
    blocks: tuple[TermBlock, ...]
    slices: tuple[slice, ...]  # The parameters of each block.
    membership: FloatArray  # 1 where the penalty of the row applies to the parameter.
    constraints: FloatArray
    constraint_terms: IntArray  # The index of each constraint's block.

    @classmethod
    def from_blocks(
        cls, x: DesignColumns, whitening: FloatArray, blocks: tuple[TermBlock, ...]
    ) -> Self:
        ends = np.cumsum([len(whitening), *(block.width for block in blocks)]).tolist()
        slices = tuple(map(slice, ends, ends[1:]))
        terms = np.repeat(np.arange(len(blocks)), [len(block.constraints) for block in blocks])
        membership, constraints = (
            np.zeros((len(blocks), ends[-1])),
            np.zeros((len(terms), ends[-1])),
        )
        for index, (block, span) in enumerate(zip(blocks, slices, strict=True)):
            membership[index, span.start + block.unpenalised_count : span.stop] = 1.0
            constraints[terms == index, span] = block.constraints
        return cls(x, whitening, blocks, slices, membership, constraints, terms)

    def select_rows(self, rows: IntArray) -> Self:
        return replace(self, x=columns.select_rows(self.x, rows))

    def release_constraints(self, term_index: int) -> Self:
        """Return the basis without the constraints of one term."""
        is_kept = self.constraint_terms != term_index
        return replace(
            self,
            constraints=self.constraints[is_kept],
            constraint_terms=self.constraint_terms[is_kept],
        )

    def compute_term_coefficients(self, parameters: FloatArray) -> list[FloatArray]:
        """Return the spline coefficients of each term."""
        pairs = zip(self.blocks, self.slices, strict=True)
        return [block.transform @ parameters[span] for block, span in pairs]

    def convert_solution(self, source: Self, solution: ConstrainedSolution) -> ConstrainedSolution:
        """Return the parameters of the same fit as `solution`, whose basis has other penalties."""
        pairs = zip(self.blocks, source.compute_term_coefficients(solution.parameters), strict=True)
        parts = [np.linalg.lstsq(block.transform, values)[0] for block, values in pairs]
        covariates = solution.parameters[: len(self.whitening)]
        return replace(solution, parameters=np.concatenate([covariates, *parts]))

    def build_constant(self, level: float) -> FloatArray:
        return np.pad([level], (0, self.membership.shape[1] - 1))

    def compute_predictor(self, parameters: FloatArray) -> FloatArray:
        return np.asarray(self.x.dot(parameters))

    def compute_roughness(
        self, equations: DenseEquations, penalties: FloatArray, parameters: FloatArray
    ) -> float:
        return float(self._compute_ridge(equations, penalties) @ parameters**2)

    def build_equations(
        self, response: FloatArray, weights: FloatArray, nobs: int
    ) -> DenseEquations:
        reference = response[weights.argmax()]  # Makes a constant response exactly zero.
        centre = float(reference + weights @ (response - reference) / weights.sum())
        centred = response - centre
        weighted = weights * centred
        moments = columns.transpose_dot(self.x, weighted)
        return DenseEquations(
            compute_gram(self.x, weights), moments, float(weighted @ centred), centre, nobs
        )

    def _compute_penalty_units(self, equations: DenseEquations) -> FloatArray:
        return np.asarray(
            np.maximum(self.membership @ equations.gram.diagonal(), 1e-9 * equations.gram[0, 0])
        )

    def select_penalties(
        self, equations: DenseEquations, scale: float | None, initial: FloatArray | None
    ) -> FloatArray:
        units = self._compute_penalty_units(equations)
        likelihood = RestrictedLikelihood(
            equations.gram,
            equations.moments,
            equations.total_ss,
            equations.nobs,
            self.membership,
            scale,
        )
        factors = np.array([block.penalty_factor for block in self.blocks])
        # The score is flat at large penalties, so a warm start must not begin there.
        start = np.fmin(
            _INITIAL_RELATIVE_PENALTY * units, math.inf if initial is None else initial / factors
        )
        bounds = np.log(np.outer([_MIN_RELATIVE_PENALTY, _MAX_RELATIVE_PENALTY], units))
        return np.asarray(factors * np.exp(likelihood.minimize(np.log(start), *bounds)))

    def _compute_ridge(self, equations: DenseEquations, penalties: FloatArray) -> FloatArray:
        """Return each parameter's penalty, clipped to the range in which it changes the fit."""
        units = self._compute_penalty_units(equations)
        clipped = np.clip(penalties, _MIN_RELATIVE_PENALTY * units, _MAX_RELATIVE_PENALTY * units)
        return np.asarray(clipped @ self.membership)

    def build_matrix(self, equations: DenseEquations, penalties: FloatArray) -> FloatArray:
        """Return X'WX plus the penalty."""
        return equations.gram + np.diag(self._compute_ridge(equations, penalties))

    def compute_covariance_root(
        self, equations: DenseEquations, penalties: FloatArray
    ) -> FloatArray:
        """Return a root of the unconstrained posterior covariance; NaN if there is none."""
        factor = cone.factor_positive_definite(self.build_matrix(equations, penalties))
        identity = np.eye(len(equations.gram))
        return identity * np.nan if factor is None else solve_upper(factor, identity)

    def fit_undersmoothed(
        self, equations: DenseEquations, penalties: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return unconstrained parameters with little bias, and a root of their covariance."""
        bounds = _MAX_UNDERSMOOTHED_PENALTY * self._compute_penalty_units(equations)
        root = self.compute_covariance_root(
            equations, np.minimum(penalties / _UNDERSMOOTHING_FACTOR, bounds)
        )
        parameters = root @ (equations.moments @ root) + self.build_constant(equations.centre)
        values, vectors = np.linalg.eigh(np.nan_to_num(root.T @ equations.gram @ root))
        return parameters, root @ vectors * np.sqrt(np.maximum(values, 0.0))

    def _span_face(self, is_active: BoolArray) -> FloatArray:
        """Return a basis of the face. It is block diagonal, so a flat term is exactly zero."""
        identity = np.eye(self.membership.shape[1])
        parts = [identity[:, : len(self.whitening)]]
        for index, span in enumerate(self.slices):
            rows = self.constraints[is_active & (self.constraint_terms == index), span]
            parts.append(identity[:, span] @ cone.compute_null_space(rows))
        return np.hstack(parts)

    def solve(
        self, equations: DenseEquations, penalties: FloatArray, initial_face: Any
    ) -> ConstrainedSolution | Status:
        matrix = self.build_matrix(equations, penalties)
        solution = self._solve_dual(equations, matrix, cone.compute_multipliers)
        if solution == Status.FAILED and len(self.constraints):
            return self._solve_dual(equations, matrix, cone.compute_multipliers_by_qr)
        return solution

    def _solve_dual(
        self,
        equations: DenseEquations,
        matrix: FloatArray,
        compute_multipliers: Callable[[FloatArray, FloatArray], FloatArray],
    ) -> ConstrainedSolution | Status:
        moments = equations.moments
        if (factor := cone.factor_positive_definite(matrix)) is None:
            return Status.SINGULAR
        target = solve_upper(factor, moments, transposed=True)
        rows = cone.whiten_constraints(self.constraints, factor)
        multipliers = compute_multipliers(rows, target)
        is_active = multipliers > 0
        tolerance = _FEASIBILITY_TOLERANCE * math.sqrt(equations.total_ss / equations.gram[0, 0])
        # Solving again on the face makes the active constraints hold to rounding error.
        while True:
            span = self._span_face(is_active)
            if (face_factor := cone.factor_positive_definite(span.T @ matrix @ span)) is None:
                return Status.SINGULAR
            parameters = span @ solve_factored(face_factor, moments @ span)
            limit = tolerance + _FEASIBILITY_TOLERANCE * np.abs(parameters).max()
            is_violated = cone.find_violations(self.constraints, parameters, limit)
            if not (is_violated & ~is_active).any():
                break
            is_active |= is_violated
        gap = cone.compute_duality_gap(rows, target, multipliers, factor @ parameters)
        if is_violated.any() or not gap <= _OPTIMALITY_TOLERANCE * equations.total_ss:
            return Status.FAILED
        parameters[0] += equations.centre
        return ConstrainedSolution(parameters, is_active)

    def compute_parameter_edf(
        self, equations: DenseEquations, penalties: FloatArray, face: BoolArray
    ) -> FloatArray:
        """Return the diagonal of the smoother on `face`, in the space of the parameters."""
        span = self._span_face(face)
        matrix = span.T @ self.build_matrix(equations, penalties) @ span
        return np.asarray(np.sum(span * np.linalg.solve(matrix, span.T @ equations.gram).T, axis=1))

    def compute_edf(self, equations: DenseEquations, penalties: FloatArray, face: Any) -> float:
        return float(self.compute_parameter_edf(equations, penalties, face).sum())

    def compute_variances(
        self, equations: DenseEquations, penalties: FloatArray
    ) -> FloatArray | None:
        root, x = self.compute_covariance_root(equations, penalties), self.x
        matrix = x if isinstance(x, MatrixProduct) else BlockMatrix.from_array(x)
        return None if np.isnan(root).any() else matrix.compute_row_norms(root) ** 2

    def compute_covariate_estimates(
        self, equations: DenseEquations, penalties: FloatArray, solution: ConstrainedSolution
    ) -> tuple[FloatArray, FloatArray]:
        count = len(self.whitening)
        root = np.linalg.qr(self.compute_covariance_root(equations, penalties)[:count].T, mode="r")
        return self.whitening @ solution.parameters[:count], self.whitening @ np.asarray(root).T
