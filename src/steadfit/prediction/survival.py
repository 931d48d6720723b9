"""Survival curves of a Cox fit, for given subjects at given times."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.errors import SteadfitError
from steadfit.inference.wald import Estimates, compute_critical_value

MAX_CURVE_POINT_COUNT = 20_000_000
_MEDIAN_BLOCK_POINT_COUNT = 2_000_000  # Bounds the memory of medians for many subjects.


class Subjects(NamedTuple):
    """The predictable rows among `labels`, with `x` relative to their stratum's mean row."""

    labels: pd.Index
    positions: IntArray
    x: FloatArray
    strata: IntArray
    offset: FloatArray


class StratumBaseline(NamedTuple):
    """The cumulative hazard of a stratum's mean row at its event times, times exp(`log_scale`)."""

    times: FloatArray
    tie_bounds: FloatArray  # The earliest time that is tied with each of `times`.
    max_time: float  # The latest time that is tied with the end of follow-up.
    log_scale: float
    hazards: FloatArray
    # For limits. Differences of `gradients` give the covariates of the rows that leave a risk set.
    variances: FloatArray | None
    gradients: FloatArray | None  # Column of the covariance root by time.


@dataclass(frozen=True, eq=False)
class SurvivalCurves:
    baselines: tuple[StratumBaseline, ...]
    estimates: Estimates

    @property
    def has_limits(self) -> bool:
        return all(baseline.variances is not None for baseline in self.baselines)

    @np.errstate(over="ignore", invalid="ignore")
    def _compute_hazards(
        self, stratum: int, x: FloatArray, offset: FloatArray, times: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return cumulative hazards and Tsiatis standard errors, subject by time.

        Both are NaN after the last follow-up time.
        """
        baseline = self.baselines[stratum]
        indices = np.searchsorted(baseline.tie_bounds, times, side="right")
        risk = np.exp(x @ self.estimates.values + offset - baseline.log_scale)[:, None]
        risk = np.where(times <= baseline.max_time, risk, np.nan)
        hazards = np.append(0.0, baseline.hazards)[indices]
        if baseline.variances is None or baseline.gradients is None:
            return risk * hazards, risk * np.nan
        variance = np.tile(np.append(0.0, baseline.variances)[indices], (len(x), 1))
        for column, gradient in zip((x @ self.estimates.root).T, baseline.gradients, strict=True):
            variance += (np.outer(column, hazards) - np.append(0.0, gradient)[indices]) ** 2
        return risk * hazards, risk * np.sqrt(variance)

    def compute_probabilities(self, subjects: Subjects, times: FloatArray) -> FloatArray:
        """Return the survival probabilities, subject by time."""
        hazards = np.empty((len(subjects.x), len(times)))
        for stratum in np.unique(subjects.strata).tolist():
            rows = subjects.strata == stratum
            x, offset = subjects.x[rows], subjects.offset[rows]
            hazards[rows] = self._compute_hazards(stratum, x, offset, times)[0]
        return np.exp(-hazards)

    def build_survival_table(self, subjects: Subjects, times: Any, alpha: float) -> pd.DataFrame:
        """Return one row per subject and time. As in SAS, limits are symmetric in log(-log S)."""
        critical = compute_critical_value(np.inf, alpha)
        requested_times = None if times is None else validate_times(times)
        strata = np.unique(subjects.strata).tolist()
        grids = {
            s: self.baselines[s].times if requested_times is None else requested_times
            for s in strata
        }
        # A subject with a missing value stays in the output, with NaN.
        subject_times = [np.full(1, np.nan) if requested_times is None else requested_times] * len(
            subjects.labels
        )
        for position, stratum in zip(subjects.positions, subjects.strata, strict=True):
            subject_times[position] = grids[stratum]
        lengths = np.array([len(grid) for grid in subject_times], dtype=np.int64)
        if lengths.sum() > MAX_CURVE_POINT_COUNT:
            raise SteadfitError(
                f"These curves have {lengths.sum():,} points, and the limit is "
                f"{MAX_CURVE_POINT_COUNT:,}. Pass fewer values in times=."
            )
        hazard, error = np.full((2, lengths.sum()), np.nan)
        starts = np.cumsum(lengths) - lengths
        for stratum, grid in grids.items():
            rows = subjects.strata == stratum
            indices = starts[subjects.positions[rows], None] + np.arange(len(grid))
            hazard[indices], error[indices] = self._compute_hazards(
                stratum, subjects.x[rows], subjects.offset[rows], grid
            )
        max_hazard, min_hazard = _compute_limits(hazard, error, critical)
        with np.errstate(all="ignore"):
            table = {
                "survival": np.exp(-hazard),
                "se": np.exp(-hazard) * error,
                "lower": np.exp(-max_hazard),
                "upper": np.exp(-min_hazard),
                "cumulative_hazard": hazard,
            }
        labels = subjects.labels.to_flat_index().repeat(lengths)
        keys = [labels, np.concatenate([np.zeros(0), *subject_times])]
        names = [subjects.labels.name or "row", "time"]
        frame = pd.DataFrame(table, pd.MultiIndex.from_arrays(keys, names=names))
        return frame if self.has_limits else frame[["survival", "cumulative_hazard"]]

    def build_median_table(self, subjects: Subjects, alpha: float) -> pd.DataFrame:
        """Return the first times at which each curve and its limits reach 0.5, or NaN if never."""
        critical = compute_critical_value(np.inf, alpha)
        medians = np.full((len(subjects.labels), 3), np.nan)
        for stratum in np.unique(subjects.strata).tolist():
            grid, rows = self.baselines[stratum].times, np.flatnonzero(subjects.strata == stratum)
            block_size = _MEDIAN_BLOCK_POINT_COUNT // max(len(grid), 1) + 1
            for first in range(0, len(rows) if len(grid) else 0, block_size):
                block = rows[first : first + block_size]
                hazard, error = self._compute_hazards(
                    stratum, subjects.x[block], subjects.offset[block], grid
                )
                for column, values in enumerate(
                    (hazard, *_compute_limits(hazard, error, critical))
                ):
                    is_reached = values >= math.log(2)
                    times = np.where(
                        is_reached.any(axis=1), grid[is_reached.argmax(axis=1)], np.nan
                    )
                    medians[subjects.positions[block], column] = times
        index = subjects.labels.to_flat_index().rename(subjects.labels.name or "row")
        frame = pd.DataFrame(medians, index, ["median", "lower", "upper"])
        return frame if self.has_limits else frame[["median"]]


def _compute_limits(
    hazard: FloatArray, error: FloatArray, critical: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the upper and the lower limit of a cumulative hazard, symmetric in its logarithm."""
    with np.errstate(all="ignore"):
        factor = np.exp(critical * error / np.where(hazard > 0, hazard, 1))
        return hazard * factor, hazard / factor


def validate_times(times: Any) -> FloatArray:
    try:
        values = np.atleast_1d(np.asarray(times, dtype=float))
    except (TypeError, ValueError):
        values = np.full(1, np.nan)
    if values.ndim != 1 or not (values >= 0).all():
        raise SteadfitError(f"times must be a list of non-negative numbers, not {times!r}.")
    return values
