"""The interface of a predictor, and the labelling of its results."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray
from steadfit.design.expressions import Expression
from steadfit.design.matrix import DesignEncoder
from steadfit.design.sample import ModelInputs, Sample
from steadfit.inference.wald import compute_critical_value
from steadfit.validation import validate_choice

Predictions: TypeAlias = pd.Series | pd.DataFrame


class Predictor(ABC):
    """All that a model needs to predict, without its training rows. A saved model stores one."""

    @property
    @abstractmethod
    def inputs(self) -> ModelInputs:
        """The types and the centering of the training columns."""

    @property
    def missing_levels(self) -> frozenset[str]:
        """The columns in which a missing value is a level."""
        return frozenset()

    def select_limits(self, limits: str) -> Self:
        """Drop the sums over few rows that the option `limits` of `save` does not ask for."""
        return self

    @abstractmethod
    def list_sources(self, interval: str | None = None, **options: Any) -> list[Expression | str]:
        """Return the expressions and columns that `predict` evaluates with these options."""

    @abstractmethod
    def predict(self, new: Any, *, interval: str | None = None, alpha: float = 0.05) -> Predictions:
        """Predict the rows of `new`. A subclass may add keyword options."""


@dataclass(frozen=True, eq=False)
class DesignPredictor(Predictor):
    """A predictor with formula terms."""

    encoder: DesignEncoder

    @property
    def inputs(self) -> ModelInputs:
        return self.encoder.inputs

    @property
    def missing_levels(self) -> frozenset[str]:
        return self.encoder.missing_levels


def list_weight_columns(weights: str | None, interval: str | None) -> list[str]:
    """Return the column `weights` if `interval` needs it in new data."""
    return [weights] if weights is not None and str(interval).lower() == "prediction" else []


def build_prediction(
    sample: Sample,
    values: FloatArray,
    interval: str | None,
    alpha: float,
    *,
    errors: Callable[[], FloatArray],
    noise: Callable[[], FloatArray | float],
    df: FloatArray | float,
) -> pd.Series | pd.DataFrame:
    """Label predictions and add limits if `interval` is set. Unusable new rows are NaN.

    `errors` gives the standard errors of the means, and `noise` the variance of a new response.
    """
    if interval is None:
        return label_predictions(sample, values)
    is_mean = validate_choice("interval", interval, ("confidence", "prediction")) == "confidence"
    margin = compute_critical_value(df, alpha) * np.sqrt(
        errors() ** 2 + (0.0 if is_mean else noise())
    )
    return label_predictions(sample, values, (values - margin, values + margin))


def label_predictions(
    sample: Sample, values: FloatArray, limits: tuple[FloatArray, FloatArray] | None = None
) -> pd.Series | pd.DataFrame:
    """Index `values` by row label. Return a frame if `limits` is given."""
    index, align = (
        (sample.index, sample.expand_to_input) if sample.is_new else (sample.labels, np.array)
    )
    if limits is None:
        return pd.Series(align(values), index=index, name="fit")
    table = align(np.column_stack([values, *limits]))
    return pd.DataFrame(table, index=index, columns=["fit", "lower", "upper"])
