"""Predictions of a Cox model: relative hazards and survival curves."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray
from steadfit.design.estimability import NullSpace
from steadfit.design.expressions import Expression
from steadfit.design.group_index import GroupIndex
from steadfit.design.matrix import find_estimable_rows
from steadfit.design.sample import Sample
from steadfit.inference.wald import Estimates
from steadfit.prediction.base import DesignPredictor, Predictions, build_prediction
from steadfit.prediction.survival import (
    StratumBaseline,
    Subjects,
    SurvivalCurves,
    validate_times,
)
from steadfit.validation import validate_choice

_NEW_STRATUM_REMEDY = "A stratum that is not in the fitted data has no baseline hazard."


@dataclass(frozen=True, eq=False)
class CoxPredictor(DesignPredictor):
    """Log hazards are relative to the mean row of a stratum."""

    estimates: Estimates
    offset: str | None
    strata: GroupIndex
    means: FloatArray  # Stratum by coded column.
    # If a column is aliased: the null space of contrasts within a stratum, and each stratum's
    # coordinates in it.
    null_space: NullSpace | None
    null_coordinates: FloatArray | None
    baselines: tuple[StratumBaseline, ...]  # Only survival curves need them.

    def select_limits(self, limits: str) -> Self:
        if limits == "all":
            return self
        baselines = (item._replace(variances=None, gradients=None) for item in self.baselines)
        return replace(self, baselines=tuple(baselines))

    def list_sources(self, interval: str | None = None, **options: Any) -> list[Expression | str]:
        return [*self.encoder.sources, *self.strata.sources, *filter(None, [self.offset])]

    @property
    def curves(self) -> SurvivalCurves:
        return SurvivalCurves(self.baselines, self.estimates)

    def locate_subjects(self, new: Any) -> tuple[Sample, Subjects]:
        """Return the rows of `new` that can be predicted."""
        rows = self.encoder.encode_rows(new, self.list_sources())
        strata = self.strata.encode_rows(rows.sample, _NEW_STRATUM_REMEDY)
        if self.null_space is not None and self.null_coordinates is not None and rows.sample.is_new:
            coordinates = self.null_coordinates[strata]
            is_estimable = find_estimable_rows(rows.matrix.tall, self.null_space, coordinates)
            rows, strata = rows.select_estimable_rows(is_estimable), strata[is_estimable]
        sample, x = rows.sample, rows.matrix.tall.dot(rows.matrix.small)
        x -= self.means[strata]
        offset = sample.evaluate_numeric(self.offset) if self.offset else np.zeros(sample.size)
        return sample, Subjects(sample.index, sample.positions, x, strata, offset)

    def predict(
        self,
        new: Any,
        *,
        interval: str | None = None,
        alpha: float = 0.05,
        scale: str = "link",
        survival_times: Any = None,
    ) -> Predictions:
        """`survival_times` adds a column of survival probabilities for each time."""
        is_risk = validate_choice("scale", scale, ("link", "risk")) == "risk"
        if interval is not None:
            validate_choice("For a Cox model, interval", interval, ("confidence",))
        sample, subjects = self.locate_subjects(new)
        predictions = build_prediction(
            sample,
            subjects.x @ self.estimates.values + subjects.offset,
            interval,
            alpha,
            errors=lambda: np.linalg.norm(subjects.x @ self.estimates.root, axis=1),
            noise=float,
            df=math.inf,
        )
        with np.errstate(over="ignore"):
            predictions = np.exp(predictions) if is_risk else predictions
        if survival_times is None:
            return predictions
        times = validate_times(survival_times)
        probabilities = sample.expand_to_input(self.curves.compute_probabilities(subjects, times))
        names = (f"survival_{time:.15g}" for time in times)
        return pd.DataFrame(predictions).assign(**dict(zip(names, probabilities.T, strict=True)))
