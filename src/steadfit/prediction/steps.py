"""Predictions of a step function in one predictor, with covariates and offsets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.expressions import Expression
from steadfit.design.matrix import DesignEncoder
from steadfit.design.sample import ModelInputs, Sample
from steadfit.errors import SteadfitError, format_list
from steadfit.prediction.base import Predictor
from steadfit.solvers.glm.links import Link
from steadfit.validation import validate_choice


@dataclass(frozen=True, eq=False)
class StepAxis:
    """Maps rows to x. For a class predictor, x is the index of the row's class in `classes`."""

    source: Expression
    classes: tuple[Any, ...] | None

    def evaluate_rows(self, sample: Sample) -> FloatArray:
        """Return the x of each row of `sample`, infinite where it is missing."""
        is_missing = np.zeros(sample.size, dtype=bool)
        for name in sample.columns.keys() & self.source.names:
            is_missing |= sample.columns[name].is_missing
        if not is_missing.any():
            return self._evaluate_complete_rows(sample)
        x = np.full(sample.size, np.inf)
        x[~is_missing] = self._evaluate_complete_rows(sample.select_rows(~is_missing))
        return x

    def _evaluate_complete_rows(self, sample: Sample) -> FloatArray:
        if self.classes is None or not sample.size:
            return sample.evaluate_numeric(self.source)
        codes, values = sample.encode_classes(self.source)
        indices = {str(value): index for index, value in enumerate(self.classes)}
        if unknown := [value for value in values if str(value) not in indices]:
            is_unknown = np.array([str(value) not in indices for value in values])[codes]
            reasons = [f"{self.source.text} has the unseen level {value!r}" for value in values]
            raise SteadfitError(
                f"{self.source.text} holds {format_list(map(repr, unknown))}, but its ordered "
                f"classes are {format_list(map(repr, self.classes))}.",
                blind_message=f"{self.source.text} has a value that is not among its classes.",
            ).attach_rows(
                sample.positions[is_unknown], np.array(reasons, object)[codes[is_unknown]]
            )
        return np.array([indices[str(value)] for value in values], dtype=float)[codes]

    def decode_values(self, x: FloatArray) -> Any:
        """Return `x` as numbers or classes, with NaN or None where it is missing."""
        if self.classes is None:
            return np.where(x < np.inf, x, np.nan)
        indices = np.where(x < np.inf, x, -1).astype(np.int64)
        return np.array([*self.classes, None], dtype=object)[indices]


def find_levels(cuts: FloatArray, x: FloatArray) -> IntArray:
    """Return the level index of each `x`. The level of missing values follows the others."""
    return np.searchsorted(np.append(cuts, np.inf), x, side="right")


def sum_offsets(offsets: Sequence[Expression], sample: Sample) -> FloatArray:
    return sum((sample.evaluate_numeric(item) for item in offsets), np.zeros(sample.size))


@dataclass(frozen=True, eq=False)
class StepPredictor(Predictor):
    """The link of a prediction is that of its level's mean, plus the covariates and the offsets."""

    model_inputs: ModelInputs
    axis: StepAxis
    cuts: FloatArray
    means: FloatArray  # Of each level, then of the level of missing values if there is one.
    link: Link
    offsets: tuple[Expression, ...]
    encoder: DesignEncoder | None  # Of the intercept and the terms of `adjust`.
    coefficients: FloatArray  # Of `encoder`. The intercept cancels the mean of the other columns.

    @property
    def inputs(self) -> ModelInputs:
        return self.model_inputs

    @property
    def has_missing_level(self) -> bool:
        return len(self.means) > len(self.cuts) + 1

    @property
    def missing_levels(self) -> frozenset[str]:
        required = self.inputs.list_names(self.list_sources()[1:])
        return frozenset(self.axis.source.names if self.has_missing_level else ()) - {*required}

    def list_sources(self, interval: str | None = None, **options: Any) -> list[Expression | str]:
        covariates = [] if self.encoder is None else self.encoder.sources
        return [self.axis.source, *covariates, *self.offsets]

    def find_row_levels(self, sample: Sample) -> IntArray:
        """Return the level index of each row of `sample`."""
        return find_levels(self.cuts, self.axis.evaluate_rows(sample))

    @np.errstate(divide="ignore")
    def predict(
        self, new: Any, *, interval: str | None = None, alpha: float = 0.05, scale: str = "response"
    ) -> pd.Series:
        is_link_scale = validate_step_prediction(interval, scale)
        linear: FloatArray | float = 0.0
        if self.encoder is None:
            sample = self.inputs.select_rows(new, self.list_sources(), self.missing_levels)
        else:
            encoder = replace(self.encoder, missing_levels=self.missing_levels)
            rows = encoder.encode_rows(new, [self.axis.source, *self.offsets])
            sample, linear = rows.sample, rows.matrix.dot(self.coefficients)
        values = self.means[self.find_row_levels(sample)]
        if self.encoder is not None or self.offsets or is_link_scale:
            eta = self.link.compute_predictor(values) + linear + sum_offsets(self.offsets, sample)
            values = eta if is_link_scale else self.link.compute_mean(eta)
        return pd.Series(sample.expand_to_input(values), index=sample.index, name="fit")


def validate_step_prediction(interval: str | None, scale: str) -> bool:
    """Validate the options of `predict`, and return whether `scale` is that of the link."""
    if interval is not None:
        raise SteadfitError(
            f"interval={interval!r} is not supported: the steps were selected from the data, "
            "so standard intervals would be too narrow. Use fit.bootstrap().band."
        )
    return validate_choice("scale", scale, ("response", "link")) == "link"
