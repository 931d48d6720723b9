"""Predictions of an additive model: covariates, curves and surfaces."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.expressions import Expression
from steadfit.prediction.base import DesignPredictor, Predictions
from steadfit.prediction.generalized import ResponseModel
from steadfit.solvers.linalg.block_matrix import BlockMatrix
from steadfit.solvers.penalized.splines import Spline, build_spline_matrix


class SmoothBasis(NamedTuple):
    """The basis of one smooth or surface term."""

    text: str
    sources: tuple[Expression, ...]
    spline: Spline


@dataclass(frozen=True, eq=False)
class AdditivePredictor(DesignPredictor):
    response: ResponseModel
    terms: tuple[SmoothBasis, ...]
    coefficients: FloatArray  # Of the coded columns, then of each spline.
    undersmoothed_coefficients: FloatArray
    covariance_root: FloatArray  # Of the undersmoothed fit. It includes the dispersion.

    def list_sources(self, interval: str | None = None, **options: Any) -> list[Expression | str]:
        smooth_sources = [source for term in self.terms for source in term.sources]
        return [*self.encoder.sources, *smooth_sources, *self.response.list_sources(interval)]

    def predict(
        self, new: Any, *, interval: str | None = None, alpha: float = 0.05, scale: str = "response"
    ) -> Predictions:
        rows = self.encoder.encode_rows(new, self.list_sources(interval))
        matrix = build_spline_matrix(
            rows.x,
            [term.spline for term in self.terms],
            [list(map(rows.sample.evaluate_numeric, term.sources)) for term in self.terms],
        )
        values = matrix.dot(self.coefficients)

        def compute_spread(multiplier: float) -> tuple[FloatArray, FloatArray]:
            low, high = compute_extended_limits(
                matrix, values, self.undersmoothed_coefficients, multiplier * self.covariance_root
            )
            return (low + high) / 2 - values, (high - low) / (2 * multiplier)

        return self.response.build_predictions(
            rows.sample, values, compute_spread, interval, alpha, scale
        )


def compute_extended_limits(
    matrix: BlockMatrix, values: FloatArray, undersmoothed: FloatArray, margin_root: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the limits around the coefficients `undersmoothed`, extended to include `values`."""
    centres, margins = matrix.dot(undersmoothed), matrix.compute_row_norms(margin_root)
    return np.minimum(values, centres - margins), np.maximum(values, centres + margins)
