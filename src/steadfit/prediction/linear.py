"""Predictions of a linear model."""

import math
from dataclasses import dataclass
from typing import Any

from steadfit.design.expressions import Expression
from steadfit.inference.wald import Estimates
from steadfit.prediction.base import (
    DesignPredictor,
    Predictions,
    build_prediction,
    list_weight_columns,
)


@dataclass(frozen=True, eq=False)
class LinearPredictor(DesignPredictor):
    estimates: Estimates  # Its `scale` is the residual variance.
    weights: str | None

    def list_sources(self, interval: str | None = None, **options: Any) -> list[Expression | str]:
        return [*self.encoder.sources, *list_weight_columns(self.weights, interval)]

    def predict(self, new: Any, *, interval: str | None = None, alpha: float = 0.05) -> Predictions:
        rows = self.encoder.encode_rows(new, self.list_sources(interval))
        estimates = self.estimates
        return build_prediction(
            rows.sample,
            rows.matrix.dot(estimates.values),
            interval,
            alpha,
            errors=lambda: (
                rows.matrix.compute_row_norms(estimates.root) * math.sqrt(estimates.scale)
            ),
            noise=lambda: estimates.scale / rows.sample.get_precision_weights(self.weights),
            df=estimates.df,
        )
