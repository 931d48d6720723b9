"""The statistics of a completed search that are computed on demand, by refitting its subsets."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.errors import SteadfitError
from steadfit.inference.hypotheses import parse_anova_type
from steadfit.rendering.progress import track_progress
from steadfit.search.adapters.base import FitT
from steadfit.search.adapters.capabilities import (
    SupportsCuts,
    SupportsLeverage,
    SupportsProportionalityTests,
    SupportsResiduals,
    SupportsTermTests,
)
from steadfit.search.monitoring import (
    DEFAULT_STEP_COUNT,
    Monitoring,
    StepSelection,
    create_size_index,
)

MAX_CELL_COUNT = 50_000_000

ValueT = TypeVar("ValueT")
SubsetStatistic = Callable[[IntArray, Any], ValueT | None]  # Of a subset and its warm start.


class SubsetStatistics(Monitoring[FitT]):
    """Each method takes `steps`, a list of subset sizes.

    The default is every step of a search of up to 3,000 units, and up to 200 spaced steps of a
    longer one.
    """

    def residuals(
        self,
        steps: StepSelection = None,
        rows: Iterable[Any] | None = None,
        positions: IntArray | None = None,
    ) -> pd.DataFrame:
        """Return scaled residuals, observed minus fitted, by subset size and label.

        `rows` selects columns by label, and `positions` by index in `labels`.

        Parameters
        ----------
        steps : iterable of int, optional
            The subset sizes. By default all, or a spaced selection above 3,000 rows.
        rows : iterable, optional
            The row labels; by default all.
        positions : numpy.ndarray of int, optional
            Row indices, as an alternative to `rows`.

        Returns
        -------
        pandas.DataFrame
            The residuals by subset size and row.
        """
        if not isinstance(self.adapter, SupportsResiduals):
            raise self._create_unsupported_error("residuals")
        compute = self.adapter.compute_residuals
        return self._create_unit_table("residuals", compute, steps, rows, positions)

    def leverage(
        self,
        steps: StepSelection = None,
        rows: Iterable[Any] | None = None,
        positions: IntArray | None = None,
    ) -> pd.DataFrame:
        """Return the leverage within each subset, and NaN outside. With `freq`, of one repeat.

        Parameters
        ----------
        steps : iterable of int, optional
            The subset sizes. By default all, or a spaced selection above 3,000 rows.
        rows : iterable, optional
            The row labels; by default all.
        positions : numpy.ndarray of int, optional
            Row indices, as an alternative to `rows`.

        Returns
        -------
        pandas.DataFrame
            The leverages by subset size and row.
        """
        if not isinstance(self.adapter, SupportsLeverage):
            raise self._create_unsupported_error("leverage")
        compute = self.adapter.compute_leverage
        return self._create_unit_table(
            "leverage", compute, steps, rows, positions, is_subset_only=True
        )

    def anova(self, type: int | str = 3, steps: StepSelection = None) -> pd.DataFrame:
        """Return the p-value of each term. Subsets are selected by fit, so they only describe.

        Parameters
        ----------
        type : int or str, default 3
            The hypothesis type, 1 to 4.
        steps : iterable of int, optional
            The subset sizes. By default all, or a spaced selection above 3,000 rows.

        Returns
        -------
        pandas.DataFrame
            The p-values by subset size and term.
        """
        test_type, adapter = parse_anova_type(type), self.adapter
        if not (isinstance(adapter, SupportsTermTests) and adapter.coefficient_names):
            raise self._create_unsupported_error("anova")
        compute = partial(adapter.test_subset_terms, test_type=test_type)
        return self._create_test_table("anova", compute, steps)

    def proportionality(self, steps: StepSelection = None) -> pd.DataFrame:
        """Return the p-values of a Cox model's test of proportional hazards.

        Parameters
        ----------
        steps : iterable of int, optional
            The subset sizes. By default all, or a spaced selection above 3,000 rows.

        Returns
        -------
        pandas.DataFrame
            The p-values by subset size and term.
        """
        if not isinstance(self.adapter, SupportsProportionalityTests):
            raise self._create_unsupported_error("proportionality")
        return self._create_test_table("proportionality", self.adapter.test_proportionality, steps)

    def cuts(self, steps: StepSelection = None) -> pd.DataFrame:
        """Return the jumps of a reduced monotonic fit: one row, with `m` and `cut`, for each.

        Parameters
        ----------
        steps : iterable of int, optional
            The subset sizes. By default all, or a spaced selection above 3,000 rows.

        Returns
        -------
        pandas.DataFrame
            One row per subset size and cut.
        """
        if not isinstance(self.adapter, SupportsCuts):
            raise self._create_unsupported_error("cuts")
        results = self._evaluate("cuts", self.adapter.compute_cuts, self._resolve_steps(steps))
        records = [
            (len(subset), cut) for subset, cuts in results if cuts is not None for cut in cuts
        ]
        return pd.DataFrame(records, columns=["m", "cut"]).astype({"m": int, "cut": float})

    def _create_unsupported_error(self, name: str) -> SteadfitError:
        return SteadfitError(f"The search of a {self.fit.model} fit has no {name}.")

    def _evaluate(
        self, name: str, compute: SubsetStatistic[ValueT], sizes: IntArray
    ) -> Iterator[tuple[IntArray, ValueT | None]]:
        """Yield the subset at each of `sizes` with its statistic, or with None if that fails."""
        with track_progress(f"Computing {name}", len(sizes)) as report_progress:
            for subset, warm_start in self.path.iterate_subsets(sizes, self.size):
                try:
                    with np.errstate(all="ignore"):
                        value = compute(subset, warm_start)
                except SteadfitError:
                    value = None
                report_progress(1)
                yield subset, value

    def _create_unit_table(
        self,
        name: str,
        compute: SubsetStatistic[FloatArray],
        steps: StepSelection,
        rows: Iterable[Any] | None,
        positions: IntArray | None,
        *,
        is_subset_only: bool = False,
    ) -> pd.DataFrame:
        """Tabulate a statistic of every unit, or with `is_subset_only` of those in the subset."""
        if rows is not None:
            positions = self.units.find_label_indices("rows", rows)
        columns = np.arange(len(self.labels)) if positions is None else np.asarray(positions, int)
        step_count = min(MAX_CELL_COUNT // 2 // (len(columns) + 1), DEFAULT_STEP_COUNT)
        sizes = self._resolve_steps(steps, max(step_count, 2))
        if len(sizes) * len(columns) > MAX_CELL_COUNT:
            raise SteadfitError(
                f"{len(sizes):,} steps by {len(columns):,} {self.unit}s is more than "
                f"{MAX_CELL_COUNT:,} numbers. Request fewer with steps= or rows=."
            )
        table, label_indices = np.full((len(sizes), len(columns)), np.nan), self.units.label_indices
        for row, (subset, values) in zip(table, self._evaluate(name, compute, sizes), strict=True):
            if values is not None:
                by_label = np.full(len(self.labels), np.nan)
                by_label[label_indices[subset] if is_subset_only else label_indices] = values
                row[:] = by_label[columns]
        return pd.DataFrame(table, create_size_index(sizes), self.labels[columns], copy=False)

    def _create_test_table(
        self, name: str, compute: SubsetStatistic[Mapping[str, float]], steps: StepSelection
    ) -> pd.DataFrame:
        sizes = self._resolve_steps(steps)
        records = [dict(p_values or {}) for _, p_values in self._evaluate(name, compute, sizes)]
        return pd.DataFrame(records, create_size_index(sizes), dtype=float)
