"""The statistics that a search records, as tables indexed by the subset size m."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Generic, cast

import numpy as np
import pandas as pd

from steadfit import validation
from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.errors import SteadfitError
from steadfit.models.coefficients import CoefficientFit
from steadfit.search.adapters.base import Adapter, FitT
from steadfit.search.detection.envelopes import Envelopes
from steadfit.search.engine.path import SearchPath
from steadfit.search.engine.units import Units
from steadfit.solvers.status import Status

_MAX_UNIT_COUNT_FOR_ALL_STEPS = 3_000
DEFAULT_STEP_COUNT = 200

StepSelection = Iterable[int] | int | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Monitoring(Generic[FitT]):
    """Every table is a new copy."""

    adapter: Adapter[FitT, Any]
    path: SearchPath
    unit_flags: BoolArray  # For each unit, whether it is flagged.

    @property
    def fit(self) -> FitT:
        """The fit that was searched."""
        return self.adapter.fit

    @property
    def units(self) -> Units:
        return self.adapter.units

    @property
    def unit(self) -> str:
        """The kind of unit: "row" or "group"."""
        return self.units.kind

    @property
    def labels(self) -> pd.Index:
        """The labels of the usable rows, or of the groups."""
        return self.units.labels

    @property
    def size(self) -> int:
        """The number of units, which is the last m."""
        return self.units.size

    @property
    def sizes(self) -> IntArray:
        """The subset size at each step."""
        return self.path.sizes.copy()

    @property
    def stride(self) -> int:
        """The largest increase of the subset size in one step."""
        return int(np.diff(self.path.sizes).max(initial=1))

    @cached_property
    def clean_size(self) -> int:
        """The largest subset size that does not exceed the number of unflagged units."""
        sizes, unflagged_count = self.path.sizes, self.size - np.count_nonzero(self.unit_flags)
        return int(sizes.max(where=sizes <= unflagged_count, initial=sizes[0]))

    # Subset membership.

    @property
    def start(self) -> list[Any]:
        """The labels of the initial subset."""
        return self.subset(int(self.path.sizes[0]))

    def subset(self, m: int) -> list[Any]:
        """Return the labels of the subset of size `m`, in the data's order.

        Parameters
        ----------
        m : int
            The subset size.

        Returns
        -------
        list
            The labels.
        """
        return self.units.list_labels(self.path.build_subset(self._resolve_steps([m])[0]))

    @property
    def order(self) -> list[Any]:
        """All labels, in the order of their last entry."""
        return self.units.list_labels(np.argsort(self.path.find_last_entries())[::-1])[::-1]

    @property
    def history(self) -> pd.DataFrame:
        """Each entry and exit, with the size m of the resulting subset."""
        sizes, units, signs = self.path.moves.T
        events = pd.Categorical.from_codes((1 - signs) // 2, ["enter", "leave"])
        labels = self.labels.to_flat_index()[self.units.label_indices[units]]
        return pd.DataFrame({"m": sizes.copy(), self.unit: labels, "event": events})

    @property
    def entering(self) -> pd.Series:
        """For each step but the last, the worst-fitting unit of those that enter next."""
        moves, sizes = self.path.moves, self.path.sizes
        units = moves[np.searchsorted(moves[:, 0], sizes[1:], side="right") - 1, 1]
        labels = self.labels.to_flat_index()[self.units.label_indices[units]]
        return pd.Series(labels, create_size_index(sizes[:-1]), name=self.unit)

    # Statistics that the search recorded.

    def _create_step_table(self, values: FloatArray, columns: Iterable[str]) -> pd.DataFrame:
        return pd.DataFrame(values, create_size_index(self.path.sizes), list(columns), copy=True)

    def _create_coefficient_table(
        self, values: FloatArray, get_full_values: Callable[[CoefficientFit], pd.Series]
    ) -> pd.DataFrame:
        """Tabulate `values`, with the full fit's value for each coefficient that is aliased."""
        table = self._create_step_table(values, self.adapter.coefficient_names)
        if not isinstance(self.fit, CoefficientFit):
            return table
        full_values = get_full_values(self.fit)
        aliased = {name: value for name, value in full_values.items() if name not in table}
        return table.assign(**aliased)[list(full_values.index)] if aliased else table

    @cached_property
    def _standard_errors(self) -> FloatArray:
        """Robust errors need a refit, so between spaced steps their ratio is interpolated."""
        path, adapter = self.path, self.adapter
        if not adapter.has_robust_errors:
            return path.standard_errors
        sizes, names = self._select_spaced_sizes(DEFAULT_STEP_COUNT), adapter.coefficient_names
        errors = np.full((len(sizes), len(names)), np.nan)
        for row, (subset, _) in zip(errors, path.iterate_subsets(sizes, self.size), strict=True):
            with suppress(SteadfitError), np.errstate(all="ignore"):
                row[:] = cast(CoefficientFit, adapter.refit(subset)).bse[list(names)]
        model_errors = path.standard_errors[np.searchsorted(path.sizes, sizes)]
        ratios = errors / np.where(model_errors > 0, model_errors, np.nan)
        interpolated = [np.interp(path.sizes, sizes, column) for column in ratios.T]
        return path.standard_errors * np.reshape(interpolated, (-1, len(path.sizes))).T

    def _create_t_table(self, variance_factors: FloatArray | float) -> pd.DataFrame:
        errors = np.where(self._standard_errors > 0, self._standard_errors, np.nan)
        t_values = self.path.coefficients / (errors / np.sqrt(variance_factors))
        return self._create_coefficient_table(t_values, lambda fit: fit.tvalues)

    @property
    def params(self) -> pd.DataFrame:
        """The coefficients of each subset's fit."""
        return self._create_coefficient_table(self.path.coefficients, lambda fit: fit.params)

    @property
    def bse(self) -> pd.DataFrame:
        """The standard errors of each subset's fit."""
        return self._create_coefficient_table(self._standard_errors, lambda fit: fit.bse)

    @property
    def tvalues(self) -> pd.DataFrame:
        """Each coefficient divided by its standard error. Trimming inflates these."""
        return self._create_t_table(1.0)

    @property
    def corrected_tvalues(self) -> pd.DataFrame:
        """The t values, with an estimated scale corrected for trimming."""
        if not (self.adapter.has_trimmed_standard_errors or self.adapter.has_robust_errors):
            return self.tvalues
        return self._create_t_table(self.adapter.compute_trimming_factors(self.path.sizes))

    @property
    def random_sd(self) -> pd.DataFrame:
        """The standard deviations of a mixed model's random effects."""
        return self._create_step_table(self.path.random_sd, self.adapter.random_effect_names)

    @property
    def steps(self) -> pd.DataFrame:
        """The monitored statistics, and the status of each step's fit."""
        path = self.path
        table = self._create_step_table(path.statistics, self.adapter.statistic_names)
        table["min_deletion_residual"] = path.min_deletion_residual
        for name, values in (("cook", path.cook), ("modified_cook", path.modified_cook)):
            if not np.isnan(values).all():
                table[name] = values
        status_names = [status.name.lower() for status in Status]
        return table.assign(status=pd.Categorical.from_codes(path.status.copy(), status_names))

    def envelope(self, probability: float, steps: StepSelection = None) -> pd.Series:
        """Return that quantile of `min_deletion_residual` in clean data, at each p < m < n.

        Parameters
        ----------
        probability : float
            The level of the quantile, between 0 and 1.
        steps : iterable of int, optional
            The subset sizes; by default all.

        Returns
        -------
        pandas.Series
            The quantile by subset size.
        """
        probability = validation.validate_probability("probability", probability)
        sizes = np.arange(self.size) if steps is None else self._resolve_steps(steps)
        sizes = sizes[(sizes > self.adapter.rank) & (sizes < self.size)]
        envelopes = Envelopes(self.adapter.rank, self.adapter.scale_is_estimated)
        quantiles = envelopes.compute_quantile(probability, sizes, self.size)
        return pd.Series(quantiles, create_size_index(sizes), name=probability)

    def _select_spaced_sizes(self, count: int) -> IntArray:
        """Return about `count` sizes: evenly spaced, and denser near the clean size and the end."""
        sizes = self.path.sizes
        if len(sizes) <= count:
            return self.sizes
        last, clean = len(sizes) - 1, np.searchsorted(sizes, self.clean_size)
        offsets = np.geomspace(1, len(sizes), max(count // 8, 1)).astype(int) - 1
        uniform = np.linspace(0, last, count * 5 // 8).astype(int)
        indices = np.r_[uniform, last - offsets, clean - offsets, clean + offsets + 1]
        return np.unique(sizes.take(indices, mode="clip"))

    def _resolve_steps(
        self, steps: StepSelection, default_count: int = DEFAULT_STEP_COUNT
    ) -> IntArray:
        """Return the sorted subset sizes in `steps`, or raise if the search skipped one."""
        sizes = self.path.sizes
        if steps is None:
            is_short = self.size <= _MAX_UNIT_COUNT_FOR_ALL_STEPS
            return sizes if is_short else self._select_spaced_sizes(default_count)
        values = list(steps) if isinstance(steps, Iterable) else [steps]
        if not all(isinstance(m, Integral) and 0 <= int(m) <= self.size for m in values):
            values = [validation.validate_integer("m", m, sizes[0], self.size) for m in values]
        requested = np.unique(np.array(values, dtype=np.int64))
        if len(missing := requested[sizes[np.searchsorted(sizes, requested)] != requested]):
            if missing[0] < sizes[0]:
                advice = f"it began at m = {sizes[0]:,}. Give a smaller start_size."
            else:
                next_size = sizes[np.searchsorted(sizes, missing[0])]
                advice = f"its next was m = {next_size:,}. Search with stride=1 for every step."
            raise SteadfitError(f"The search has no step m = {missing[0]:,}: {advice}")
        return requested


def create_size_index(sizes: IntArray) -> pd.Index:
    return pd.Index(sizes, name="m", copy=True)
