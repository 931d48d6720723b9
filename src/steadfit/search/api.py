"""The public entry point of the forward search."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from steadfit.arrays import BoolArray, FloatArray
from steadfit.errors import SteadfitError
from steadfit.interrupts import guard_interrupts
from steadfit.rendering.progress import track_progress
from steadfit.search.adapters.base import Adapter, FitT, create_adapter
from steadfit.search.engine.model import SupportsIncrementalSteps, WarmStartT
from steadfit.search.engine.start import (
    Start,
    are_fits_consistent,
    create_explicit_start,
    create_robust_start,
)
from steadfit.search.engine.stepping import compute_coarsening_factor
from steadfit.search.result import Search
from steadfit.search.verdict import RULES, compute_verdict
from steadfit.validation import validate_choice, validate_integer

MAX_CANDIDATE_COUNT = 1_000_000
_MAX_SINGLE_STEP_UNIT_COUNT = 3_000
_DEFAULT_STRIDE_DIVISOR = 200  # Above that count, the default stride is 1 in 200 units.


@guard_interrupts
def forward_search(
    fit: FitT,
    *,
    rule: str = "adaptive",
    start: Iterable[Any] | None = None,
    start_size: int | None = None,
    candidates: int = 1000,
    seed: int = 0,
    unit: str = "row",
    stride: int | None = None,
) -> Search[FitT]:
    """Find the outliers of a fit, and whether they change its conclusions.

    The search fits a small outlier-free subset, and adds the best-fitting rows until all are in.

    Parameters
    ----------
    fit : Fit
        The result of any fitter.
    rule : {"adaptive", "normal"}, default "adaptive"
        "adaptive" flags a row only if no smooth error distribution explains it, or if it is extreme
        in a covariate and contradicts the other rows. "normal" is the rule of Riani, Atkinson and
        Cerioli (2009), which assumes Gaussian errors of constant variance.
    start : iterable, optional
        The labels of the initial subset. By default a robust fit selects it.
    start_size : int, optional
        The size of the robust initial subset, from p to n. For a linear model the default is 3p +
        1.
    candidates : int, default 1000
        The number of random trials of the robust fit.
    seed : int, default 0
        The seed of the random trials.
    unit : str, default "row"
        In a mixed model, "group" or the name of a grouping adds and removes whole groups. In a fit
        with `cluster`, "group" does so with the clusters.
    stride : int, optional
        The maximum number of rows that one step adds. The default is 1 for a linear model or up to
        3,000 rows, and otherwise 0.5% of the rows, rising to 2.5% between 20,000 and 100,000 rows.

    Returns
    -------
    Search
        The outliers, their impact on the fit, and the statistics of each step.

    Raises
    ------
    SteadfitError
        If `fit` is not a fit, an option is invalid, both `start` and `start_size` are given, or
        there are no more rows or groups than coefficients.

    Examples
    --------
    >>> import steadfit as sf
    >>> search = sf.forward_search(sf.lm("Y ~ X1 + X2 + X3", sf.datasets.load("hbk")))
    >>> search.outliers
    [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    >>> search.impact.loc["X3", ["p", "clean_p"]].astype(float).round(3).to_dict()
    {'p': 0.004, 'clean_p': 0.149}
    """
    adapter = create_adapter(fit, unit)
    units = adapter.units
    candidates = validate_integer("candidates", candidates, 1, MAX_CANDIDATE_COUNT)
    seed = validate_integer("seed", seed)
    rule = validate_choice("rule", rule, RULES)
    options: dict[str, Any] = {"rule": rule}
    options |= {"start": start, "start_size": start_size, "candidates": candidates, "seed": seed}
    options |= {"unit": unit, "stride": stride}
    stride = validate_integer("stride", _select_stride(adapter) if stride is None else stride, 1)
    if units.size <= adapter.rank:
        raise SteadfitError(
            f"A search needs more {units.kind}s than coefficients, but there are {units.size:,} "
            f"and {adapter.rank:,}. Use more data or fewer terms."
        )
    if start is not None and start_size is not None:
        raise SteadfitError("Give start or start_size, not both.")
    with np.errstate(all="ignore"), track_progress("Searching", units.size) as report_progress:
        if start is None:
            size = adapter.default_start_size if start_size is None else start_size
            size = validate_integer("start_size", size, max(adapter.rank, 1), units.size)
            starts = _list_robust_starts(adapter, size, candidates, seed)
        else:
            subset = units.find_units("start", start)
            options["start"] = units.list_labels(subset)
            starts = [create_explicit_start(adapter, subset)]
        verdict, *other_verdicts = (
            compute_verdict(adapter, initial, stride, rule, report_progress) for initial in starts
        )
    flagged, clean_fit = verdict.flagged, fit
    if flagged.any():
        clean_fit = adapter.refit(np.flatnonzero(~flagged))
        # The frozen fit has no other references yet.
        object.__setattr__(clean_fit, "call_options", fit.call_options)
    return Search(
        adapter=adapter,
        path=verdict.path,
        unit_flags=flagged,
        first_monitored_size=verdict.first_monitored_size,
        signal_count=verdict.signal_count,
        alternative_flags=tuple(
            other.flagged for other in other_verdicts if (other.flagged != flagged).any()
        ),
        clean_fit=clean_fit,
        clean_step=verdict.clean_step,
        options=options,
    )


def _select_stride(adapter: Adapter[FitT, WarmStartT]) -> int:
    if isinstance(adapter, SupportsIncrementalSteps) or adapter.size <= _MAX_SINGLE_STEP_UNIT_COUNT:
        return 1
    return int(adapter.size * compute_coarsening_factor(adapter.size)) // _DEFAULT_STRIDE_DIVISOR


def _list_robust_starts(
    adapter: Adapter[FitT, WarmStartT], size: int, candidate_count: int, seed: int
) -> list[Start]:
    """Return the start guarded against leverage, then the unguarded one if its fit differs."""

    def compute_distances(eligible: BoolArray) -> FloatArray:
        rng = np.random.default_rng(seed)
        return np.fmin(adapter.compute_robust_distances(eligible, candidate_count, rng), np.inf)

    all_units = np.ones(adapter.size, dtype=bool)
    central = adapter.find_central_units() if adapter.needs_leverage_guard else all_units
    distances = compute_distances(central)
    starts = [create_robust_start(adapter, central, distances, size)]
    if not central.all():
        unguarded_distances = compute_distances(all_units)
        if not are_fits_consistent(distances, unguarded_distances, adapter.half_size):
            size = max(size, adapter.half_size)
            starts.append(create_robust_start(adapter, all_units, unguarded_distances, size))
    return starts
