"""The core interface that a model implements to join the forward search.

A subclass of `Adapter` must implement `fit_subset` and `score_units`. It adds optional features
by also inheriting from the classes in `capabilities`. To move groups instead of rows, its
constructor sets `self.units = self.units.group_by(...)`.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar, cast

import numpy as np
import pandas as pd

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.design.formula import split_formula
from steadfit.errors import SteadfitError
from steadfit.models.base import Fit
from steadfit.models.effects import EffectsFit
from steadfit.search.adapters.capabilities import SupportsTermTests
from steadfit.search.adapters.predictors import list_design_predictors
from steadfit.search.detection.envelopes import compute_trimmed_variance
from steadfit.search.detection.scores import UnitScores, estimate_resolution
from steadfit.search.detection.variance_trend import Predictor
from steadfit.search.engine.concentration import compute_concentrated_distances
from steadfit.search.engine.model import SubsetModel, WarmStartT
from steadfit.search.engine.start import find_central_rows
from steadfit.search.engine.subsets import create_mask, select_spanning_rows
from steadfit.search.engine.units import Units
from steadfit.validation import validate_choice

FitT = TypeVar("FitT", bound=Fit)
EffectsFitT = TypeVar("EffectsFitT", bound=EffectsFit)


class Adapter(SubsetModel[WarmStartT], Generic[FitT, WarmStartT]):
    """A fit, presented to the search as units that can be refitted in subsets and scored."""

    # "module:Class" under `steadfit.views`: the model's notes and the labels of its statistics.
    view_path = "search.view:SearchView"
    # True: the monitored statistic is divided by a scale estimated from the trimmed subset, as a
    # deletion residual is. False: it is a normal score, standard normal for clean data.
    scale_is_estimated = True
    # True if the envelopes hold in the middle of the search, as they do for least squares.
    has_exact_envelopes = False
    # True if only `find_central_units` may enter the first subsets.
    needs_leverage_guard = True

    def __init__(self, fit: FitT) -> None:
        super().__init__(Units.from_sample(fit.sample))
        self.fit = fit

    @classmethod
    def list_factories(cls, fit: FitT) -> Mapping[str, Callable[[FitT], "Adapter[FitT, Any]"]]:
        """Return the adapter constructor for each valid `unit` option of `forward_search`."""
        return {"row": cls}

    # The start.

    @property
    def default_start_size(self) -> int:
        return self.half_size

    def find_central_units(self) -> BoolArray:
        """Mark the units without high leverage."""
        if self.design_matrix is None:
            return np.ones(self.size, dtype=bool)
        return find_central_rows(self.design_matrix, self.half_size)

    def compute_robust_distances(
        self, central: BoolArray, candidate_count: int, rng: np.random.Generator
    ) -> FloatArray:
        """Return every unit's distance from a robust fit of the `central` units."""
        return compute_concentrated_distances(self, central, candidate_count, rng)

    # Detection: `detection.confirmation.ScoringModel`.

    @abstractmethod
    def score_units(self, inside: BoolArray, warm_start: WarmStartT | None) -> UnitScores | None:
        """Return every unit's deletion residual from the fit on `inside`, or None if it fails."""

    def list_row_predictors(self) -> list[Predictor]:
        """Return, by usable row, the variables that determine leverage or the error variance."""
        return []

    def list_predictors(self) -> list[Predictor]:
        """Return `list_row_predictors` by unit. Groups have none."""
        predictors = [] if self.units.is_grouped else self.list_row_predictors()
        return [replace(item, values=self.units.repeat_rows(item.values)) for item in predictors]

    def estimate_coefficients(
        self, inside: BoolArray, warm_start: WarmStartT | None
    ) -> tuple[FloatArray, FloatArray] | None:
        """Return the coefficients of the fit on `inside` and their information, if it has any."""
        step = self.fit_subset(np.flatnonzero(inside), warm_start)
        if step.coefficients is None or step.information is None:
            return None
        return step.coefficients, step.information

    def restore_rank(self, inside: BoolArray, distances: FloatArray) -> BoolArray:
        """Add to `inside` the units of least distance that give the design full rank."""
        if self.standardized_design is None:
            return inside
        keys = np.where(inside, -1.0, np.fmin(distances, np.inf).round(6))
        if not self.units.is_grouped:
            # The two rows of a level tie exactly. Keep the response nearer to the median.
            observed = self.fit.observed
            deviations = np.abs(self.units.repeat_rows(observed - np.median(observed)))
            keys += 1e-7 * deviations / (deviations.max() or 1.0)
        return inside | create_mask(select_spanning_rows(self.standardized_design, keys), self.size)

    def compute_canonical_order(self) -> IntArray:
        """Order the units by their values, so that row order in the data breaks no tie."""
        sample = self.fit.sample
        response = set(split_formula(self.fit.formula)[0].names)
        keys = np.zeros(sample.size)
        for index, name in enumerate(sorted(sample.columns.keys() - response)):
            values = sample.columns[name].values
            keys += np.sin(index + 1.0) * values / (np.abs(values).max() or 1.0)
        outcomes = [sample.columns[name].values for name in sorted(response & {*sample.columns})]
        order = np.lexsort([self.units.repeat_rows(values) for values in (*outcomes, keys)])
        groups = self.units.group_indices
        return order if groups is None else np.asarray(pd.unique(groups[order]))

    @cached_property
    def resolution(self) -> FloatArray | None:
        """The width to which each row's response is rounded, or None if it is continuous."""
        return estimate_resolution(self.units.repeat_rows(self.fit.observed))

    # The result.

    @property
    def has_robust_errors(self) -> bool:
        """Whether `refit` gives sandwich standard errors, which replace those of the steps."""
        return False

    @property
    def has_trimmed_standard_errors(self) -> bool:
        """Whether a step's standard errors use a scale that is estimated from its subset."""
        return self.scale_is_estimated

    def compute_trimming_factors(self, sizes: IntArray) -> FloatArray:
        """Return, by subset size and coefficient, the trimmed variance over the true variance."""
        return compute_trimmed_variance(sizes, self.size)[:, None]

    def refit(self, subset: IntArray) -> FitT:
        """Return the public fit of `subset`, on the same levels, knots and centring."""
        return cast(FitT, self.fit.refit(self.units.select_rows(subset)))


class EffectsAdapter(Adapter[EffectsFitT, WarmStartT], SupportsTermTests[EffectsFitT, WarmStartT]):
    """The base for a model whose design gives its coefficients, predictors and tests by term."""

    def __init__(self, fit: EffectsFitT) -> None:
        super().__init__(fit)
        self.coefficient_names = fit.design.kept_names

    def list_row_predictors(self) -> list[Predictor]:
        return list_design_predictors(self.fit.design)

    def test_terms(self, fit: EffectsFitT) -> pd.Series:
        return fit.anova()["p"]

    def test_subset_terms(
        self, subset: IntArray, warm_start: WarmStartT | None, test_type: int
    ) -> dict[str, float]:
        return dict(self.refit(subset).anova(type=test_type)["p"].items())


def create_adapter(fit: FitT, unit: str) -> Adapter[FitT, Any]:
    """Return the adapter that the declaration of `fit` names, for the `unit` option."""
    if not isinstance(fit, Fit):
        raise SteadfitError(
            f"The search needs a fit made by steadfit, not a {type(fit).__name__}. "
            'For example: sf.forward_search(sf.lm("y ~ x", data))'
        )
    if (path := fit.declaration.adapter_path) is None:
        raise SteadfitError(f"The model {fit.model} does not support the forward search.")
    adapter_class: type[Adapter[FitT, Any]] = resolve_name(f"{__package__}.{path}")
    factories = adapter_class.list_factories(fit)
    return factories[validate_choice(f"For {fit.model}, unit", unit, factories)](fit)
