"""Survival data arranged as risk sets, for all rows or for a subset."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.solvers.cox.chains import RiskChains, build_chains
from steadfit.solvers.jit import kernel

# The rounding error of arithmetic on numbers of about the size of the time itself.
_RELATIVE_TIE_TOLERANCE = 1e-10
# A difference of timestamps keeps their absolute error, which for Excel serial dates is 6e-7 of a
# second. A gap below this fraction of both the time and the typical gap is such an error.
_CANCELLATION_TIE_TOLERANCE = 1e-5


def compute_typical_gap(time: FloatArray) -> float:
    """Return the mean gap between the distinct times in their interquartile range."""
    distinct = np.unique(time)
    quartile_index = len(distinct) // 4
    return float(2 * (distinct[-1 - quartile_index] - distinct[quartile_index]) / len(distinct))


def compute_tie_bound(time: FloatArray, typical_gap: float) -> FloatArray:
    """Return the earliest time that is tied with each `time`."""
    cancellation_error = _CANCELLATION_TIE_TOLERANCE * np.minimum(time, typical_gap)
    return np.minimum(time * (1 - _RELATIVE_TIE_TOLERANCE), time - cancellation_error)


class RiskSets(NamedTuple):
    """The m rows that are ever at risk, and the J event times, latest first within a stratum.

    Rows `bounds[j]:bounds[j + 1]` enter the risk set at time j, and rows `event_starts[j]:bounds[j
    + 1]` are its events.
    """

    x: FloatArray  # p by m
    offset: FloatArray
    total_weight: FloatArray  # Weight times frequency.
    frequency: FloatArray
    sorted_index: IntArray  # Index of each row in the sorted data.
    bounds: IntArray
    event_starts: IntArray
    is_stratum_start: BoolArray  # True where time j is the latest of its stratum.
    # Each row's first time index at which it is no longer at risk. Empty without start times.
    exit_times: IntArray
    chains: RiskChains

    @property
    def entry_times(self) -> IntArray:
        """For each row, the first time index at which it is at risk."""
        return np.repeat(np.arange(len(self.event_starts)), np.diff(self.bounds))

    @property
    def time_ranges(self) -> tuple[IntArray, IntArray]:
        """For each row, the first time index at which it is at risk, and one past the last."""
        first = self.entry_times
        if len(self.exit_times):
            return first, self.exit_times
        ends = np.append(np.flatnonzero(self.is_stratum_start)[1:], len(self.event_starts))
        return first, ends[np.cumsum(self.is_stratum_start) - 1][first]

    @property
    def is_event(self) -> BoolArray:
        return np.arange(len(self.offset)) >= self.event_starts[self.entry_times]


@dataclass(frozen=True, eq=False)
class SurvivalData:
    """Rows sorted by stratum, then latest time first, then censored before events."""

    x: FloatArray  # p by n, centred and scaled.
    centre: FloatArray  # p by stratum
    scale: FloatArray
    offset: FloatArray
    time: FloatArray
    start: FloatArray | None  # A row is at risk in (start, time]. None: from the origin.
    event: BoolArray
    stratum: IntArray
    weight: FloatArray
    count: FloatArray
    order: IntArray  # The input row at each position.
    typical_gap: float  # Sets the tolerance for tied times.

    @classmethod
    def from_unsorted(
        cls,
        x: FloatArray,
        time: FloatArray,
        event: BoolArray,
        *,
        stratum: IntArray,
        offset: FloatArray,
        weight: FloatArray,
        count: FloatArray,
        start: FloatArray | None = None,
    ) -> "SurvivalData":
        """Sort once, so that every later pass, on any subset, is linear in the rows.

        `x` is n by p, and the strata are numbered from 0, none of them empty.
        """
        typical_gap = compute_typical_gap(time)
        order, start, time = _sort_rows(start, time, event, stratum, typical_gap)
        return cls(
            x=np.zeros((0, len(time))),
            centre=np.zeros((0, 0)),
            scale=np.zeros(0),
            offset=offset[order],
            time=time,
            start=start,
            event=event[order],
            stratum=stratum[order],
            weight=weight[order],
            count=count[order],
            order=order,
            typical_gap=typical_gap,
        ).replace_columns(x)

    def replace_columns(self, x: FloatArray) -> "SurvivalData":
        """Return the same rows with the covariates `x`, which is n by p in input row order."""
        columns = np.ascontiguousarray(x.take(self.order, axis=0).T)
        sizes = np.bincount(self.stratum)
        # Center on the median of three rows, so that one extreme value causes no cancellation.
        quartile_indices = np.cumsum(sizes) - sizes + np.outer([1, 2, 3], sizes) // 4
        centre = np.sort(columns[:, quartile_indices], axis=1)[:, 1]
        columns -= np.repeat(centre, sizes, axis=1) if len(sizes) > 1 else centre
        column_range = np.ptp(columns, axis=1)
        column_range[column_range == 0] = 1
        columns /= column_range[:, None]
        return replace(self, x=columns, centre=centre, scale=column_range)

    @cached_property
    def exit_positions(self) -> IntArray:
        """For each row, the first position of its stratum whose time is at most its start."""
        if self.start is None:
            return np.append(self.stratum_starts[1:], len(self.time))[self.stratum]
        # Complex numbers sort by their real part first.
        keys, queries = (self.stratum - 1j * values for values in (self.time, self.start))
        order = np.argsort(-self.start)  # Nearby queries share their cache lines.
        positions = np.empty(len(order), np.int64)
        positions[order] = np.searchsorted(keys, queries[order])
        return positions

    @cached_property
    def time_order(self) -> IntArray:
        """The row indices in increasing order of time, across strata."""
        return np.argsort(self.time, kind="stable")

    @cached_property
    def stratum_starts(self) -> IntArray:
        """The index of each stratum's first row, which has its latest time."""
        return np.searchsorted(self.stratum, np.arange(self.stratum[-1] + 1))

    def build_risk_sets(self, counts: FloatArray | None = None) -> RiskSets:
        """Build the risk sets. `counts`, if given, overrides the frequency of each sorted row."""
        counts = self.count if counts is None else counts
        if self.start is not None:
            # An interval that contains no event time is in no risk set.
            event_counts = np.append(0, np.cumsum(self.event & (counts > 0)))
            counts = counts * (event_counts[self.exit_positions] > event_counts[:-1])
        position, bounds, event_starts, is_stratum_start = _find_risk_set_bounds(
            self.time, self.event, self.stratum, counts
        )
        if self.start is None:
            exit_times, indices = position[:0], np.arange(len(position))
            is_start = np.zeros(len(position), dtype=bool)
            is_start[bounds[:-1][is_stratum_start]] = True
            chains = RiskChains(indices, bounds, indices[: len(event_starts)], is_start)
        else:
            time_counts = np.zeros(len(counts) + 1, np.int64)
            time_counts[position[event_starts] + 1] = 1
            exit_times = np.cumsum(time_counts)[self.exit_positions[position]]
            chains = build_chains(bounds, exit_times, is_stratum_start)
        rows = _gather_rows(self.x, self.offset, self.weight, counts, position)
        return RiskSets(*rows, position, bounds, event_starts, is_stratum_start, exit_times, chains)

    def restore_input_order(self, values: FloatArray) -> FloatArray:
        """Return `values`, given in sorted order, in input row order."""
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored


def _rank_times(time: FloatArray, typical_gap: float) -> tuple[IntArray, FloatArray]:
    """Return each time's index among the distinct times, and those in decreasing order."""
    order = np.argsort(-time)
    time = time[order]
    is_new_time = np.append(True, time[1:] < compute_tie_bound(time[:-1], typical_gap))
    ranks = np.empty(len(time), np.int64)
    ranks[order] = np.cumsum(is_new_time) - 1
    return ranks, time[is_new_time]


def _sort_rows(
    start: FloatArray | None,
    time: FloatArray,
    event: BoolArray,
    stratum: IntArray,
    typical_gap: float,
) -> tuple[IntArray, FloatArray | None, FloatArray]:
    """Return the sort order and the sorted start and stop times, with near ties made exact."""
    row_count = len(time)
    ranks, distinct = _rank_times(time if start is None else np.append(time, start), typical_gap)
    if start is None and len(distinct) == row_count and not stratum.any():
        order = np.empty(row_count, np.int64)
        order[ranks] = np.arange(row_count)
    else:
        order = np.argsort((stratum * len(ranks) + ranks[:row_count]) * 2 + event)
    start = None if start is None else distinct[ranks[row_count + order]]
    return order, start, distinct[ranks[order]]


@kernel
def _gather_rows(
    x: FloatArray, offset: FloatArray, weight: FloatArray, counts: FloatArray, position: IntArray
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    p, m = len(x), len(position)
    rows = np.empty((p + 3, m))
    for k in range(p):
        for i in range(m):
            rows[k, i] = x[k, np.uint64(position[i])]
    for i in range(m):
        index = np.uint64(position[i])
        rows[p, i] = offset[index]
        rows[p + 1, i] = weight[index] * counts[index]
        rows[p + 2, i] = counts[index]
    return rows[:p], rows[p], rows[p + 1], rows[p + 2]


@kernel
def _find_risk_set_bounds(
    time: FloatArray, event: BoolArray, stratum: IntArray, counts: FloatArray
) -> tuple[IntArray, IntArray, IntArray, BoolArray]:
    n = len(time)
    position = np.empty(n, np.int64)
    bounds = np.empty(n + 1, np.int64)
    event_starts = np.empty(n, np.int64)
    is_stratum_start = np.empty(n, np.bool_)
    bounds[0] = m = time_count = 0
    last_row = last_event = -1
    for i in range(n):
        if counts[i] == 0:
            continue
        if last_row >= 0 and stratum[i] != stratum[last_row]:
            # Rows censored before their stratum's first event are in no risk set.
            m, last_event = bounds[time_count], -1
        position[m] = last_row = i
        m += 1
        if event[i]:
            if last_event < 0 or time[i] != time[last_event]:
                event_starts[time_count], is_stratum_start[time_count] = m - 1, last_event < 0
                time_count += 1
            bounds[time_count], last_event = m, i
    return (
        position[: bounds[time_count]],
        bounds[: time_count + 1],
        event_starts[:time_count],
        is_stratum_start[:time_count],
    )
