"""The interface between the penalised fitting routine and a spline basis."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.status import Status

Equations = TypeVar("Equations")


@dataclass(frozen=True, eq=False)
class ConstrainedSolution:
    """A solution that passed the checks of feasibility and optimality."""

    parameters: FloatArray
    face: Any  # The active constraints, in the representation of the basis.


class PenalizedBasis(ABC, Generic[Equations]):
    """The columns, penalties and constraints of a model. A constant predictor is feasible.

    `Equations` are the cross-products of one weighted least-squares problem. Penalty parameters are
    on the scale of the deviance.
    """

    @abstractmethod
    def select_rows(self, rows: IntArray) -> Self:
        """Return the same columns on the rows with the indices `rows`."""

    @abstractmethod
    def build_constant(self, level: float) -> FloatArray:
        """Return the parameters at which the predictor equals `level` in every row."""

    @abstractmethod
    def compute_predictor(self, parameters: FloatArray) -> FloatArray:
        """Return the linear predictor of each row, without the offset."""

    @abstractmethod
    def compute_roughness(
        self, equations: Equations, penalties: FloatArray, parameters: FloatArray
    ) -> float:
        """Return the penalty that is added to the deviance."""

    @abstractmethod
    def build_equations(self, response: FloatArray, weights: FloatArray, nobs: int) -> Equations:
        """Accumulate the cross-products. `nobs` counts the rows with their frequencies."""

    @abstractmethod
    def select_penalties(
        self, equations: Equations, scale: float | None, initial: FloatArray | None
    ) -> FloatArray:
        """Select the penalty parameters. `scale` is the dispersion, or None if it is unknown."""

    @abstractmethod
    def solve(
        self, equations: Equations, penalties: FloatArray, initial_face: Any
    ) -> ConstrainedSolution | Status:
        """Solve the quadratic program. `initial_face` is a warm start, or None."""

    @abstractmethod
    def compute_edf(self, equations: Equations, penalties: FloatArray, face: Any) -> float:
        """Return the effective degrees of freedom on `face`, covariates included."""

    @abstractmethod
    def compute_variances(self, equations: Equations, penalties: FloatArray) -> FloatArray | None:
        """Return each row's posterior variance at unit dispersion, without the constraints."""

    @abstractmethod
    def compute_covariate_estimates(
        self, equations: Equations, penalties: FloatArray, solution: ConstrainedSolution
    ) -> tuple[FloatArray, FloatArray]:
        """Return the covariates' coefficients, and a root of their unit-dispersion covariance."""
