"""Predictions through a link function, and those of a generalized linear model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray
from steadfit.design.dense_limit import densify_within_limit
from steadfit.design.expressions import Expression
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError
from steadfit.inference.wald import Estimates, compute_critical_value
from steadfit.prediction.base import (
    DesignPredictor,
    Predictions,
    label_predictions,
    list_weight_columns,
)
from steadfit.prediction.response_limits import (
    compute_mean_limits,
    compute_means,
    compute_response_quantile,
)
from steadfit.solvers.glm.family import Family
from steadfit.solvers.glm.level_separation import compute_level_limits
from steadfit.solvers.glm.links import Link
from steadfit.solvers.glm.separation import Separation, project_rows
from steadfit.solvers.linalg.columns import DesignColumns, convert_to_array, select_rows
from steadfit.solvers.linalg.storage import StoredMatrix, is_sparse
from steadfit.validation import validate_choice


@dataclass(frozen=True, eq=False)
class ResponseModel:
    """The distribution of the response, given a linear predictor without its offsets."""

    family: Family
    link: Link
    offsets: tuple[Expression, ...]
    weights: str | None
    dispersion: float
    is_dispersion_fixed: bool
    df: float  # Of the critical values.

    def list_sources(self, interval: str | None) -> list[Expression | str]:
        """Return what new data must have besides the terms."""
        return [*self.offsets, *list_weight_columns(self.weights, interval)]

    @np.errstate(all="ignore")
    def build_predictions(
        self,
        sample: Sample,
        eta: FloatArray,
        compute_spread: Callable[[float], tuple[FloatArray | float, FloatArray]],
        interval: str | None,
        alpha: float,
        scale: str,
    ) -> Predictions:
        """Add the offsets to `eta`, and return it on `scale`, with any limits.

        `compute_spread` takes the critical value. It returns the distance from `eta` to the centre
        of its confidence interval, and the half-width divided by that value: the standard error.
        """
        is_link_scale = validate_choice("scale", scale, ("response", "link")) == "link"
        for offset in self.offsets:
            eta = eta + sample.evaluate_numeric(offset)
        family, link = self.family, self.link
        values = eta if is_link_scale else compute_means(family, link, eta, sample.labels)
        if interval is None:
            return label_predictions(sample, values)
        interval = validate_choice("interval", interval, ("confidence", "prediction"))
        critical = float(compute_critical_value(self.df, alpha))
        shift, errors = compute_spread(critical)
        errors = np.where(np.isfinite(eta), errors, np.nan)
        centre, margin = eta + shift, critical * errors
        if interval == "prediction":
            limits = self._compute_prediction_limits(sample, eta, errors, alpha, is_link_scale)
        elif is_link_scale:
            limits = centre - margin, centre + margin
        else:
            limits = compute_mean_limits(family, link, centre, margin)
        return label_predictions(sample, values, limits)

    def _compute_prediction_limits(
        self, sample: Sample, eta: FloatArray, errors: FloatArray, alpha: float, is_link_scale: bool
    ) -> tuple[FloatArray, FloatArray]:
        family, link, critical = self.family, self.link, compute_critical_value(self.df, alpha)
        is_quasi = family.is_discrete and not (self.is_dispersion_fixed and self.dispersion == 1)
        if is_link_scale or family.is_proportion or is_quasi:
            raise SteadfitError(
                "Prediction limits are for a response with a full distribution that is not "
                'binomial, on its own scale. Use interval="confidence" for limits of the mean.'
            )
        size = sample.get_precision_weights(self.weights) / self.dispersion
        if family.is_gaussian:
            margin = critical * np.sqrt((errors * link.compute_derivative(eta)) ** 2 + 1 / size)
            return link.compute_mean(eta) - margin, link.compute_mean(eta) + margin
        # Use the normal tail probability of the t critical value, to allow for an estimated scale.
        tail = float(special.ndtr(-critical))
        low, high = (
            compute_response_quantile(family, link, eta, errors, size, p) for p in (tail, 1 - tail)
        )
        return low, high


@dataclass(frozen=True, eq=False)
class SeparationCone:
    """The directions in which the coefficients of a separated fit diverge."""

    separation: Separation
    # The null space of the rows that are not separated. If only absorbed levels separate, it is
    # sparse, and the cone is the orthant of its columns.
    undetermined: StoredMatrix

    def to_dense(self) -> "SeparationCone":
        basis, constraints = map(
            densify_within_limit, (self.separation.basis, self.separation.constraints)
        )
        separation = replace(self.separation, basis=basis, constraints=constraints)
        return SeparationCone(separation, densify_within_limit(self.undetermined))

    def find_blocked_rows(self, rows: DesignColumns) -> BoolArray:
        """Return a mask of the linear functions that have no finite estimate."""
        if is_sparse(self.undetermined):
            return np.asarray(compute_level_limits(rows, self.undetermined) != 0)
        return np.asarray(project_rows(rows, self.undetermined).any(axis=1))

    def compute_limits(self, rows: DesignColumns, coefficients: FloatArray) -> FloatArray:
        """Return each row's linear function: finite, infinite, or NaN if its sign is open."""
        values = rows.dot(coefficients)
        if is_sparse(self.undetermined):
            return values + compute_level_limits(rows, self.undetermined)
        blocked = np.flatnonzero(self.find_blocked_rows(rows))
        values[blocked] = self.separation.compute_limits(
            convert_to_array(select_rows(rows, blocked))
        )
        return values


@dataclass(frozen=True, eq=False)
class GeneralizedPredictor(DesignPredictor):
    estimates: Estimates
    response: ResponseModel
    cone: SeparationCone | None = None

    def list_sources(self, interval: str | None = None, **options: Any) -> list[Expression | str]:
        return [*self.encoder.sources, *self.response.list_sources(interval)]

    def predict(
        self, new: Any, *, interval: str | None = None, alpha: float = 0.05, scale: str = "response"
    ) -> Predictions:
        rows = self.encoder.encode_rows(new, self.list_sources(interval))
        matrix, estimates = rows.matrix, self.estimates
        return self.response.build_predictions(
            rows.sample,
            matrix.dot(estimates.values)
            if self.cone is None
            else self.cone.compute_limits(matrix, estimates.values),
            lambda _: (0.0, matrix.compute_row_norms(estimates.root) * math.sqrt(estimates.scale)),
            interval,
            alpha,
            scale,
        )
