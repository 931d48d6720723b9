"""The optional features of an adapter, which it declares by inheritance.

A method that takes `subset` is called on demand for one step of a completed search, with the most
recent warm start at that step. None, or a `SteadfitError`, leaves that step's values missing.
`engine.model.SupportsIncrementalSteps` is the one optional feature that the engine uses.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Generic, NamedTuple, TypeVar

import pandas as pd

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.models.base import Fit

_FitT = TypeVar("_FitT", bound=Fit)
_WarmStartT = TypeVar("_WarmStartT")


class SupportsResiduals(ABC, Generic[_WarmStartT]):
    @abstractmethod
    def compute_residuals(
        self, subset: IntArray, warm_start: _WarmStartT | None
    ) -> FloatArray | None:
        """Return a signed, scaled residual for every unit: observed minus fitted."""


class SupportsLeverage(ABC, Generic[_WarmStartT]):
    @abstractmethod
    def compute_leverage(
        self, subset: IntArray, warm_start: _WarmStartT | None
    ) -> FloatArray | None:
        """Return the leverage of each unit of `subset`."""


class SupportsTermTests(ABC, Generic[_FitT, _WarmStartT]):
    @abstractmethod
    def test_terms(self, fit: _FitT) -> pd.Series:
        """Return the p-value of each term of `fit`, by the model's default test."""

    @abstractmethod
    def test_subset_terms(
        self, subset: IntArray, warm_start: _WarmStartT | None, test_type: int
    ) -> Mapping[str, float] | None:
        """Return the p-value of each term, by a test of Type `test_type`."""


class SupportsProportionalityTests(ABC, Generic[_WarmStartT]):
    @abstractmethod
    def test_proportionality(
        self, subset: IntArray, warm_start: _WarmStartT | None
    ) -> Mapping[str, float] | None:
        """Return the p-values of the test of proportional hazards."""


class SupportsCuts(ABC, Generic[_WarmStartT]):
    @abstractmethod
    def compute_cuts(self, subset: IntArray, warm_start: _WarmStartT | None) -> FloatArray | None:
        """Return the values of the predictor at which a step function jumps."""


class SupportsSuspects(ABC):
    @abstractmethod
    def find_suspects(self) -> BoolArray:
        """Mark units that the adaptive rule must examine even if the envelopes give no signal."""


class SupportsTrimmedFit(ABC):
    @abstractmethod
    def compute_trimmed_distances(self) -> FloatArray | None:
        """Return the distances from the best fit to half of the units, without reweighting."""


class SupportsFlagReasons(ABC, Generic[_WarmStartT]):
    @abstractmethod
    def explain_flags(self, flagged: BoolArray, warm_start: _WarmStartT | None) -> list[str]:
        """Return the reason of each flagged unit, which replaces the default "response"."""


class ImpactRow(NamedTuple):
    """One quantity with and without the outliers. The fields are columns of `Search.impact`."""

    estimate: float
    clean_estimate: float
    p: float = math.nan
    clean_p: float = math.nan
    shift: float = math.nan  # In standard errors of the full fit.


class SupportsImpactRows(ABC, Generic[_FitT]):
    @abstractmethod
    def compute_impact_rows(self, clean_fit: _FitT) -> Mapping[str, ImpactRow]:
        """Return the rows of `Search.impact` that follow those of the coefficients."""
