"""One search from one start, and the units that a detection rule flags in it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic

import numpy as np

from steadfit.arrays import BoolArray, FloatArray
from steadfit.search.adapters.base import Adapter, FitT
from steadfit.search.adapters.capabilities import SupportsSuspects, SupportsTrimmedFit
from steadfit.search.detection.confirmation import AdaptiveRule
from steadfit.search.detection.envelopes import Envelopes
from steadfit.search.detection.populations import find_second_population
from steadfit.search.detection.signal_rule import find_clean_size
from steadfit.search.engine.model import ProgressCallback, Step, WarmStartT
from steadfit.search.engine.path import SearchPath
from steadfit.search.engine.start import Start, create_robust_start
from steadfit.search.engine.stepping import StepSizePolicy, run_steps
from steadfit.search.engine.subsets import create_mask

RULES = ("adaptive", "normal")
_MAX_REFINEMENT_COUNT = 2
_DECISION_STEP_COUNT = 4  # The normal rule reads this many steps on each side of the clean size.
_LOOKBACK_STEP_COUNT = 100
_MAX_SECOND_PATH_UNIT_COUNT = 2_000  # Bounds the cost of a second path.
_MIN_JUMP_RATIO = 1.03
_TIE_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Verdict(Generic[WarmStartT]):
    path: SearchPath
    first_monitored_size: int
    flagged: BoolArray
    clean_step: Step[WarmStartT]  # The fit of the unflagged units, without its arrays.
    signal_count: int  # The number of units that the normal rule excludes.


def compute_verdict(
    adapter: Adapter[FitT, WarmStartT],
    start: Start,
    stride: int,
    rule: str,
    report_progress: ProgressCallback,
) -> Verdict[WarmStartT]:
    """Search from `start` and apply `rule`, which is one of `RULES`."""
    envelopes, units = Envelopes(adapter.rank, adapter.scale_is_estimated), adapter.units
    first_size = max(adapter.half_size, adapter.rank + 1)
    path = run_steps(adapter, start, StepSizePolicy(stride), report_progress)
    size = find_clean_size(_interpolate_statistic(path), envelopes, first_size)
    # The adaptive rule locates the boundary itself, so it needs no single steps there.
    for _ in range(_MAX_REFINEMENT_COUNT if rule == "normal" else 0):
        if (single_step_sizes := _find_sizes_to_refine(path, size)) is None:
            break
        policy = StepSizePolicy(stride, single_step_sizes)
        path = run_steps(adapter, start, policy, previous_path=path)
        size = find_clean_size(_interpolate_statistic(path), envelopes, first_size)
    size = int(path.sizes[np.searchsorted(path.sizes, size)])
    flagged = ~create_mask(path.build_subset(size), units.size)
    warm_start = path.get_warm_start(size)
    if rule == "adaptive":
        suspects = np.zeros(units.size, dtype=bool)
        if isinstance(adapter, SupportsSuspects):
            suspects = adapter.find_suspects()
        flagged = AdaptiveRule(adapter, warm_start).confirm_outliers(flagged, suspects)
    elif flagged.any():
        distances = adapter.fit_subset(np.flatnonzero(~flagged), warm_start).distances
        flagged = _flag_ties(flagged, distances)
    if not units.is_grouped and flagged.any():  # All repeats of a row share its verdict.
        flagged = units.create_row_mask(flagged)[units.row_indices]
    step = adapter.fit_subset(np.flatnonzero(~flagged), warm_start)
    clean_step = Step(step.status, statistics=step.statistics, warm_start=step.warm_start)
    return Verdict(path, first_size, flagged, clean_step, units.size - size)


@np.errstate(all="ignore")
def mark_second_population(
    adapter: Adapter[FitT, WarmStartT], path: SearchPath, flagged: BoolArray
) -> BoolArray | None:
    """Mark a second population that `path` shows, or else the path from the best half's fit."""
    if not adapter.has_exact_envelopes or 4 * np.count_nonzero(flagged) >= adapter.size:
        return None
    # A rounded response enters in blocks of ties, which cross the envelopes without any outlier.
    if adapter.resolution is not None:
        return None
    envelopes = Envelopes(adapter.rank, adapter.scale_is_estimated)
    for candidate in _iterate_population_paths(adapter, path):
        size = find_second_population(_interpolate_statistic(candidate), envelopes)
        if size is not None:
            return ~create_mask(candidate.build_subset(size), adapter.size)
    return None


def _iterate_population_paths(
    adapter: Adapter[FitT, WarmStartT], path: SearchPath
) -> Iterator[SearchPath]:
    yield path
    # The default start is reweighted, which can merge two populations of similar size.
    if adapter.size > _MAX_SECOND_PATH_UNIT_COUNT or not isinstance(adapter, SupportsTrimmedFit):
        return
    if (distances := adapter.compute_trimmed_distances()) is not None:
        size = max(adapter.size // 3, adapter.rank)
        start = create_robust_start(adapter, np.ones(adapter.size, dtype=bool), distances, size)
        yield run_steps(adapter, start, StepSizePolicy(1))


def _find_sizes_to_refine(path: SearchPath, clean_size: int) -> range | None:
    """Return the sizes that need single steps before `clean_size` is final, or None."""
    sizes, statistic = path.sizes, path.min_deletion_residual
    index = int(np.searchsorted(sizes, clean_size))
    # At a jump in the statistic, the gap decides. Otherwise a small, much earlier peak may.
    has_jump = statistic[index] > _MIN_JUMP_RATIO * statistic[max(index - 1, 0)]
    lookback = _DECISION_STEP_COUNT if has_jump or clean_size == sizes[-1] else _LOOKBACK_STEP_COUNT
    required = np.arange(clean_size - lookback, clean_size + _DECISION_STEP_COUNT)
    required = np.clip(required, sizes[0], sizes[-1])
    if (sizes[np.searchsorted(sizes, required)] == required).all():
        return None
    first_size = clean_size - _LOOKBACK_STEP_COUNT * 3 // 2
    return range(first_size, int(sizes[index]) + _LOOKBACK_STEP_COUNT // 4)


def _interpolate_statistic(path: SearchPath) -> FloatArray:
    """Return the monitored statistic at each size below n, interpolated across skipped sizes."""
    sizes, values = path.sizes, path.min_deletion_residual
    if len(sizes) == sizes[-1] - sizes[0] + 1:
        return np.append(np.full(sizes[0], np.nan), values[:-1])
    statistic = np.interp(np.arange(sizes[-1]), sizes, values, left=np.nan)
    statistic[sizes[:-1]] = values[:-1]
    return statistic


def _flag_ties(flagged: BoolArray, distances: FloatArray | None) -> BoolArray:
    """Also flag the units that tie with the closest flagged one, up to half of all units."""
    if distances is not None and (min_distance := np.fmin.reduce(distances[flagged])) > 0:
        with_ties = flagged | (np.abs(distances - min_distance) <= _TIE_TOLERANCE * min_distance)
        if 2 * np.count_nonzero(with_ties) <= len(flagged):
            return np.asarray(with_ties)
    return flagged
