"""Rows sorted by x, and the step functions fitted to them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.isotonic import ResponseScaling, RowRuns, pool_ties

_CUT_DIGITS = 15  # Every decimal of this many digits survives a round trip through a float.
_MAX_EXACT_POWER_OF_TEN = 22  # In double precision.


@dataclass(frozen=True, eq=False)
class SortedRows:
    """Rows in ascending `x`, with `y` scaled. `weights` are precision times frequency."""

    x: FloatArray
    y: FloatArray
    weights: FloatArray
    freq: FloatArray
    scaling: ResponseScaling

    @cached_property
    def ties(self) -> RowRuns:
        return pool_ties(self.x, self.y, self.weights)

    def select_rows(self, rows: IntArray | slice) -> "SortedRows":
        """Select the rows at the ascending indices `rows`."""
        x, y, weights, freq = (array[rows] for array in (self.x, self.y, self.weights, self.freq))
        return SortedRows(x, y, weights, freq, self.scaling)

    def compute_cuts(self, starts: IntArray) -> FloatArray:
        """Return the midpoints between the runs at `starts`. A cut belongs to the run above it."""
        below, above = self.x[starts[1:] - 1], self.x[starts[1:]]
        midpoints = (below + above) / 2
        # The midpoint of 0.1 and 0.2 must be the float 0.15, and not the next one above it.
        with np.errstate(divide="ignore"):
            exponent = np.floor(np.log10(np.maximum(np.abs(below), np.abs(above))))
        decimals = _CUT_DIGITS - 1 - exponent
        scale = 10.0 ** np.clip(decimals, 0, _MAX_EXACT_POWER_OF_TEN)
        rounded = np.rint(midpoints * scale) / scale
        is_usable = (decimals <= _MAX_EXACT_POWER_OF_TEN) & (below < rounded) & (rounded < above)
        # Adjacent floats have no representable midpoint.
        return np.where(is_usable, rounded, np.where(midpoints > below, midpoints, above))

    def count_observations(self, runs: RowRuns) -> FloatArray:
        """Return the number of observations in each run."""
        if len(runs.starts) == len(self.x):
            return self.freq
        return np.add.reduceat(self.freq, runs.starts)

    def expand_to_rows(self, runs: RowRuns, values: FloatArray) -> FloatArray:
        """Expand `values` from one per run to one per row."""
        return np.repeat(values, np.diff(runs.starts, append=len(self.x)))


def count_distinct_values(values: FloatArray, freq: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the distinct values in ascending order, and their total frequencies."""
    if freq.max() == 1:
        return np.unique(values, return_counts=True)
    distinct, codes = np.unique(values, return_inverse=True)
    return distinct, np.bincount(codes, freq).astype(np.int64)


def evaluate_step_function(cuts: FloatArray, level_values: FloatArray, x: FloatArray) -> FloatArray:
    """Evaluate a step function."""
    return level_values[np.searchsorted(cuts, x, side="right")]
