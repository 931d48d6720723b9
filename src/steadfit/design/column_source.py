"""Access to the columns of a frame, with lookup and conversion shared by subsets of its rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import IntArray
from steadfit.design.columns import Column
from steadfit.frames import find_column, to_data_frame


@dataclass(frozen=True, eq=False)
class ColumnSource:
    """The rows `rows` of `frame`, or all rows if it is None. It is valid as a fitter's `data`."""

    frame: pd.DataFrame
    rows: IntArray | None = None
    # By the name that the user typed. A Series is converted separately for each subset.
    _cache: dict[str, Column | pd.Series] = field(default_factory=dict)

    @classmethod
    def from_data(cls, data: Any) -> "ColumnSource":
        return data if isinstance(data, cls) else cls(to_data_frame(data))

    def select_rows(self, rows: IntArray) -> "ColumnSource":
        """Return the source of `rows`, which are indices into `frame`."""
        return ColumnSource(self.frame, rows, self._cache)

    @property
    def index(self) -> pd.Index:
        return self.frame.index if self.rows is None else self.frame.index.take(self.rows)

    def to_pandas(self) -> pd.DataFrame:
        return self.frame if self.rows is None else self.frame.take(self.rows)

    def __reduce__(self) -> tuple[type["ColumnSource"], tuple[pd.DataFrame]]:
        return ColumnSource, (self.to_pandas(),)  # A worker receives only the selected rows.

    def read_column(self, name: str) -> Column:
        """Return a copy of the column that `find_column` resolves `name` to."""
        if self.rows is None or not isinstance(name, str):
            label = find_column(self.frame, name)
            return Column.from_series(str(label), self.frame[label])
        if name not in self._cache:
            series = self.frame[find_column(self.frame, name)]
            # The kind and the levels of any other dtype depend on which rows are selected.
            is_numeric = isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf"
            is_shared = is_numeric or isinstance(series.dtype, pd.CategoricalDtype)
            self._cache[name] = (
                Column.from_series(str(series.name), series) if is_shared else series
            )
        cached = self._cache[name]
        if isinstance(cached, Column):
            return cached.select_rows(self.rows)
        return Column.from_series(str(cached.name), cached.take(self.rows))
