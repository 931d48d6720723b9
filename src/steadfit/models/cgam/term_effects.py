"""The fitted effect of each smooth term of an additive model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.models.cgam.terms import SplineTerm
from steadfit.prediction.additive import compute_extended_limits
from steadfit.solvers.linalg.block_matrix import BlockMatrix
from steadfit.solvers.penalized.splines import build_spline_matrix


@dataclass(frozen=True, eq=False)
class TermEffects:
    """The coefficients of the covariate columns and then of each spline, with their limits.

    The limits are those of an undersmoothed, unconstrained fit, extended to include the estimate.
    """

    terms: tuple[SplineTerm, ...]
    coefficients: FloatArray
    undersmoothed_coefficients: FloatArray
    covariance_root: FloatArray  # Of the undersmoothed fit. It includes the dispersion.

    def get_term_slice(self, index: int) -> slice:
        """Return the indices of one term's spline coefficients."""
        start = len(self.coefficients) - sum(term.spline.width for term in self.terms[index:])
        return slice(start, start + self.terms[index].spline.width)

    def _build_term_matrix(self, index: int, predictors: Sequence[FloatArray]) -> BlockMatrix:
        no_covariates = np.zeros((len(predictors[0]), 0))
        return build_spline_matrix(no_covariates, [self.terms[index].spline], [predictors])

    def evaluate_term(self, index: int, predictors: Sequence[FloatArray]) -> FloatArray:
        """Return one term's centred effect at the values `predictors`."""
        coefficients = self.coefficients[self.get_term_slice(index)]
        return self._build_term_matrix(index, predictors).dot(coefficients)

    def compute_term_errors(self, index: int, predictors: Sequence[FloatArray]) -> FloatArray:
        """Return the standard errors on which the limits of `evaluate_term` rest."""
        root = self.covariance_root[self.get_term_slice(index)]
        return self._build_term_matrix(index, predictors).compute_row_norms(root)

    def compute_term_limits(
        self, index: int, predictors: Sequence[FloatArray], multiplier: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the limits of `evaluate_term`, at `multiplier` standard errors."""
        matrix = self._build_term_matrix(index, predictors)
        columns = self.get_term_slice(index)
        return compute_extended_limits(
            matrix,
            matrix.dot(self.coefficients[columns]),
            self.undersmoothed_coefficients[columns],
            multiplier * self.covariance_root[columns],
        )
