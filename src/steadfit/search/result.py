"""The result of a forward search: the outliers, and their impact on the fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, cast

import numpy as np
import pandas as pd

from steadfit.arrays import BoolArray
from steadfit.notes import Note
from steadfit.rendering.files import convert_to_json_types
from steadfit.results import Result
from steadfit.search.adapters.base import FitT
from steadfit.search.detection.error_model import ErrorModel
from steadfit.search.diagnostics import Diagnostics
from steadfit.search.engine.model import Step
from steadfit.search.engine.subsets import create_mask
from steadfit.search.impact import compute_coefficient_impact, compute_term_impact
from steadfit.search.subset_statistics import SubsetStatistics
from steadfit.search.verdict import mark_second_population


class _TextView(Protocol):
    """The part of `views.search.view.SearchView` that writes a search's sentences."""

    def format_verdict(self) -> str: ...

    def format_conclusion(self) -> str: ...

    def list_notes(self) -> list[Note]: ...


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Search(SubsetStatistics[FitT], Result):
    """The result of `forward_search`. It is immutable, and can be pickled.

    Attributes
    ----------
    clean_fit : Fit
        The model without the outliers, on the same levels, knots and centring.
    """

    title = "Forward search"

    first_monitored_size: int  # The least subset size at which the rule could signal.
    signal_count: int  # The number of units that the normal rule's signal excludes.
    alternative_flags: tuple[BoolArray, ...]  # The `unit_flags` of other starts, where they differ.
    clean_fit: FitT  # The model without the outliers, on the same levels, knots and centring.
    clean_step: Step[Any]  # The adapter's fit without the outliers.
    options: Mapping[str, Any]  # As the caller passed them.

    @property
    def view_path(self) -> str:
        return self.adapter.view_path

    @property
    def formula(self) -> str:
        """The formula of the searched fit."""
        return self.fit.formula

    def _list_row_labels(self, unit_mask: BoolArray) -> list[Any]:
        return list(self.fit.sample.labels[self.units.create_row_mask(unit_mask)].tolist())

    @property
    def outliers(self) -> list[Any]:
        """The labels of the flagged rows, in the data's order."""
        return self._list_row_labels(self.unit_flags)

    @property
    def is_outlier(self) -> pd.Series:
        """For each input row, whether it is flagged. False for rows that the fit did not use."""
        sample = self.fit.sample
        positions = sample.positions[self.units.create_row_mask(self.unit_flags)]
        return pd.Series(create_mask(positions, len(sample.index)), sample.index, name="outlier")

    @property
    def flagged(self) -> BoolArray:
        """For each of `labels`, whether it is flagged."""
        return create_mask(self.units.label_indices[self.unit_flags], len(self.labels))

    @property
    def outlying_groups(self) -> list[Any]:
        """The flagged groups of a search with `unit="group"`."""
        return list(self.labels[self.flagged].tolist()) if self.units.is_grouped else []

    @cached_property
    def second_population(self) -> BoolArray | None:
        """For each unit, whether it is in a second population; None if there is no sign of one."""
        return mark_second_population(self.adapter, self.path, self.unit_flags)

    @property
    def alternatives(self) -> list[list[Any]]:
        """The outliers from another start, or the rows of a second population. Usually empty."""
        masks = (*self.alternative_flags, self.second_population)
        return [self._list_row_labels(mask) for mask in masks if mask is not None]

    @property
    def rule(self) -> str:
        """The detection rule: "adaptive" or "normal"."""
        return str(self.options["rule"])

    @cached_property
    def diagnostics(self) -> Diagnostics[FitT]:
        return Diagnostics(self.adapter, self.unit_flags, self.path.get_warm_start(self.clean_size))

    @property
    def row_diagnostics(self) -> pd.DataFrame:
        """Every used row (or group) against the fit without the outliers, the most extreme first.

        The columns are `observed`, `expected`, the deletion `residual` in robust SDs of the row's
        own spread, its two-sided `p` under `error_model`, and the `reason` if it is flagged.
        """
        return self.diagnostics.table.iloc[self.diagnostics.ranking].copy()

    @property
    def error_model(self) -> ErrorModel:
        """The tail weight, skewness and variance trend of the unflagged rows' errors."""
        return self.diagnostics.error_model

    @cached_property
    def _impact(self) -> pd.DataFrame:
        return compute_coefficient_impact(self.adapter, self.clean_fit)

    @property
    def impact(self) -> pd.DataFrame:
        """Each coefficient and its p-value with and without the outliers.

        `shift` is the change in units of the full fit's standard error. The test level is 5%.
        """
        return self._impact.copy()

    @cached_property
    def _term_impact(self) -> pd.DataFrame | None:
        return compute_term_impact(self.adapter, self.clean_fit)

    @property
    def term_impact(self) -> pd.DataFrame | None:
        """The test of each term with and without the outliers, if the model has such tests."""
        return None if self._term_impact is None else self._term_impact.copy()

    @property
    def verdict(self) -> str:
        """A sentence that names the outliers."""
        return cast(_TextView, self.view).format_verdict()

    @property
    def conclusion(self) -> str:
        """Sentences on what changes without the outliers. Empty if there are none."""
        return cast(_TextView, self.view).format_conclusion()

    @cached_property
    def notes(self) -> tuple[Note, ...]:
        """The caveats of the verdict."""
        return tuple(cast(_TextView, self.view).list_notes())

    def _build_row_table(self) -> pd.DataFrame:
        units, sample = self.units, self.fit.sample
        entry_sizes = self.path.moves[self.path.find_last_entries(), 0]
        if units.group_indices is not None:
            entry_sizes = entry_sizes[units.group_indices]
        row_entry_sizes = np.zeros(sample.size)
        np.maximum.at(row_entry_sizes, units.row_indices, entry_sizes)
        table = self.is_outlier.to_frame()
        table["entry_step"] = pd.array(sample.expand_to_input(row_entry_sizes), dtype="Int64")
        diagnostics = self.diagnostics.table.iloc[units.row_label_indices]
        for name in ("expected", "residual", "p"):
            table[f"search_{name}"] = sample.expand_to_input(diagnostics[name].to_numpy())
        reasons = np.full(len(table), "", dtype=object)
        reasons[sample.positions] = diagnostics["reason"]
        return table.assign(reason=reasons)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the result's tables by name. `rows` has every input row, used or not."""
        estimates = {"estimate": self.params, "t": self.tvalues, "sd": self.random_sd}
        renamed = (
            table.add_prefix(f"{name}[").add_suffix("]") for name, table in estimates.items()
        )
        steps = pd.concat([self.steps, *renamed], axis=1)
        return {"rows": self._build_row_table(), "steps": steps, "impact": self.impact}

    def to_dict(self) -> dict[str, Any]:
        """Return the main results as JSON types."""
        error_model = self.error_model
        results = {
            "outliers": self.outliers,
            **({"outlying_groups": self.outlying_groups} if self.units.is_grouped else {}),
            "alternatives": self.alternatives,
            "unit": self.unit,
            "start_size": self.path.sizes[0],
            "stride": self.stride,
            "impact": self.impact,
            "term_impact": self.term_impact,
            "clean_nobs": self.clean_fit.nobs,
            "notes": self.notes,
            "verdict": self.verdict,
            "conclusion": self.conclusion,
            "rule": self.rule,
            "error_model": {
                "description": error_model.description,
                "tail_df": error_model.tail_df,
                "skewness": error_model.skewness,
                "variance_trend": error_model.variance_trend,
            },
            "reasons": self.diagnostics.table["reason"][self.flagged].tolist(),
        }
        return dict(convert_to_json_types(results))

    def __repr__(self) -> str:
        count = f"{np.count_nonzero(self.flagged):,} of {len(self.labels):,} {self.unit}s"
        return f"<{self.title}: {self.formula}, {count} flagged>"
