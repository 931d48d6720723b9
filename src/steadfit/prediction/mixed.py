"""Predictions of a mixed model, for the fitted groups or for a new one."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.expressions import Expression
from steadfit.design.group_index import GroupIndex
from steadfit.design.matrix import DesignEncoder
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError
from steadfit.inference.wald import Estimates
from steadfit.prediction.base import (
    DesignPredictor,
    Predictions,
    build_prediction,
    list_weight_columns,
)
from steadfit.prediction.mixed_equations import RandomEquations
from steadfit.validation import validate_boolean

_NEW_GROUP_REMEDY = "To predict for a new group, give random=False (steadfit predict --no-random)."


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """The predicted effects of one random term."""

    encoder: DesignEncoder
    groups: GroupIndex
    values: FloatArray  # Group by effect.
    covariance: FloatArray  # Of one group's effects.

    def build_columns(self, sample: Sample) -> FloatArray:
        """Build the columns for new rows, with NaN in cells that were empty in the fit."""
        singular, is_occupied = self.encoder.layout.encode_new_rows(sample)
        return np.where(is_occupied[:, None], singular.dot(self.encoder.coding), np.nan)


@dataclass(frozen=True, eq=False)
class ResidualVariances:
    """The variance of a residual at unit weight, which may depend on its group and its visit."""

    groups: GroupIndex
    visits: GroupIndex
    values: FloatArray  # Group by visit.

    def compute_row_variances(self, sample: Sample) -> FloatArray:
        return self.values[self.groups.encode_rows(sample), self.visits.encode_rows(sample)]


@dataclass(frozen=True, eq=False)
class MixedPredictor(DesignPredictor):
    estimates: Estimates  # It gives each row its own degrees of freedom.
    weights: str | None
    terms: tuple[RandomEffects, ...]
    residuals: ResidualVariances
    equations: RandomEquations | None  # Only limits within the fitted groups need it.

    def select_limits(self, limits: str) -> Self:
        return replace(self, equations=None) if limits == "minimal" else self

    def list_sources(self, interval: str | None = None, **options: Any) -> list[Expression | str]:
        uses_groups, is_response = (
            options.get("random", True),
            str(interval).lower() == "prediction",
        )
        sources: list[Expression | str] = [*self.encoder.sources]
        sources += list_weight_columns(self.weights, interval)
        for term in self.terms if uses_groups or is_response else ():
            sources += [*term.encoder.sources, *(term.groups.sources if uses_groups else ())]
        if is_response:
            sources += [*self.residuals.groups.sources, *self.residuals.visits.sources]
        return sources

    def predict(
        self, new: Any, *, interval: str | None = None, alpha: float = 0.05, random: bool = True
    ) -> Predictions:
        terms = self.terms if validate_boolean("random", random) else ()
        rows = self.encoder.encode_rows(new, self.list_sources(interval, random=random))
        sample, estimates = rows.sample, self.estimates
        groups = [term.groups.encode_rows(sample, _NEW_GROUP_REMEDY) for term in terms]
        columns = [term.build_columns(sample) for term in terms]
        values = rows.matrix.dot(estimates.values)
        for term, indices, z in zip(terms, groups, columns, strict=True):
            values += np.sum(z * term.values[indices], axis=1)

        def compute_errors() -> FloatArray:
            if not terms:
                return rows.matrix.compute_row_norms(estimates.root) * math.sqrt(estimates.scale)
            if self.equations is None:
                raise SteadfitError(
                    "The model was saved without limits within the fitted groups. Omit interval, "
                    'give random=False, or save it again with limits="all".'
                )
            variances = self.equations.compute_variances(rows.x, groups, columns)
            return np.sqrt(estimates.scale * variances)

        def compute_noise_variance() -> FloatArray:
            total = self.residuals.compute_row_variances(sample)
            total = total / sample.get_precision_weights(self.weights)
            for term in () if terms else self.terms:
                z = term.build_columns(sample)
                total += np.sum(z @ term.covariance * z, axis=1)
            return total

        return build_prediction(
            sample,
            values,
            interval,
            alpha,
            errors=compute_errors,
            noise=compute_noise_variance,
            df=math.nan if interval is None else estimates.compute_row_df(rows.x),
        )
