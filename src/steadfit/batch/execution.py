"""Fit every formula in every group."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import IntArray
from steadfit.batch.fits import Fits
from steadfit.batch.outcome import FitOutcome
from steadfit.batch.workers import TaskRunner
from steadfit.design.column_source import ColumnSource
from steadfit.design.columns import Column
from steadfit.errors import SteadfitError, capture_warnings, format_list, warn
from steadfit.frames import find_column, to_data_frame
from steadfit.interrupts import guard_interrupts
from steadfit.models.base import PUBLIC_FITTERS
from steadfit.rendering.progress import track_progress
from steadfit.validation import validate_boolean, validate_integer

MAX_FIT_COUNT = 1_000_000
MAX_JOB_COUNT = 1_024
OUT_OF_MEMORY_MESSAGE = (
    "Out of memory. Use fewer rows, columns or class levels, or raise the memory limit."
)
_WORKER_CRASH_MESSAGE = (
    "The worker process died during this fit, and again when the fit ran alone. "
    "The usual cause is that the operating system killed it for lack of memory."
)

Options = Mapping[str, Any]
Group = tuple[
    dict[str, Any], IntArray | None
]  # The `by` values, and row indices or None for all rows.


def fit_each(
    fitter: Callable[..., Any],
    formulas: str | Iterable[str] | Mapping[str, Options],
    data: Any,
    *,
    by: str | Iterable[str] | None = None,
    search: bool | Options = False,
    n_jobs: int = 1,
    **options: Any,
) -> Fits:
    """Fit each formula in each group. A failed fit does not affect the others.

    Parameters
    ----------
    fitter : callable
        `sf.lm`, `sf.redmon` or any other fitter.
    formulas : str, iterable of str, or mapping
        One formula, several, or a mapping from each formula to its own options.
    data : DataFrame or dict of arrays
        A pandas, polars or Arrow frame, or a dict of columns.
    by : str or iterable of str, optional
        The columns whose combinations define the groups. Missing values form the group None.
    search : bool or dict, default False
        True, or the options of `forward_search`, to search every fit.
    n_jobs : int, default 1
        The number of processes, or -1 for one per core. The results do not depend on it.
    **options
        Options of `fitter`, for every formula.

    Returns
    -------
    Fits
        A mapping from `(formula, *group values)`, or from the formula without `by`, to the fit. Its
        `failures` contains the error of each fit or search that failed.

    Raises
    ------
    SteadfitError
        If an argument is invalid, a formula is repeated, `fitter` or `forward_search` does not
        accept an option, a `by` column does not exist, or there would be over 1,000,000 fits.

    Warns
    -----
    SteadfitWarning
        Once if any fit failed, and once for each distinct warning of the fits.

    Examples
    --------
    >>> import steadfit as sf
    >>> fits = sf.fit_each(sf.lm, "Gas ~ Temp", sf.datasets.load("whiteside"), by="Insul")
    >>> fits["Gas ~ Temp", "After"].params.round(2).to_dict()
    {'Intercept': 4.72, 'Temp': -0.28}
    >>> fits.table[["Insul", "nobs"]]
        Insul  nobs
    0   After    30
    1  Before    26
    """
    fits = run_batch(fitter, formulas, data, by, search, n_jobs, options)
    for message in collect_warnings(fits):
        warn(message)
    if failed := [outcome for outcome in fits.outcomes if outcome.error is not None]:
        warn(
            f"{len(failed):,} of {len(fits.outcomes):,} failed, and `failures` has their errors. "
            f"The first is {failed[0].name}: {failed[0].error_message}"
        )
    return fits


@guard_interrupts
def run_batch(
    fitter: Callable[..., Any],
    formulas: str | Iterable[str] | Mapping[str, Options],
    data: Any,
    by: str | Iterable[str] | None,
    search: bool | Options,
    n_jobs: int,
    options: Options,
    postprocess: Callable[[FitOutcome], FitOutcome] | None = None,
) -> Fits:
    """Like `fit_each`, but the caller reports the warnings and failures.

    `postprocess` is applied to each outcome in the worker that produced it.
    """
    if not callable(fitter):
        raise SteadfitError(f"The first argument must be a fitter, such as sf.lm, not {fitter!r}.")
    frame = to_data_frame(data)
    models = {
        formula: {**options, **formula_options}
        for formula, formula_options in _parse_formulas(formulas).items()
    }
    for formula_options in models.values():
        _validate_call(fitter, 2, formula_options)
    executor = _FitExecutor(fitter, _parse_search_options(search), postprocess)
    n_jobs = validate_integer("n_jobs", n_jobs, -MAX_JOB_COUNT, MAX_JOB_COUNT)
    if not n_jobs:
        raise SteadfitError("n_jobs must be a number of processes, or -1 for one per core, not 0.")
    groups = split_groups(frame, by, len(models))
    fit_count = len(models) * len(groups)
    model_items, source = list(models.items()), ColumnSource(frame)

    def build_task(index: int) -> _Task:
        model_index, group_index = divmod(index, len(groups))
        values, rows = groups[group_index]
        return (
            *model_items[model_index],
            values,
            source if rows is None else source.select_rows(rows),
        )

    if fit_count == 1:
        return Fits([executor.run_task(build_task(0))])
    with track_progress("Fitting", fit_count) as advance:
        worker_count = min(n_jobs, fit_count)
        runner = TaskRunner(
            build_task, executor.run_task, executor.record_crash, advance, worker_count
        )
        return Fits(runner.run_all(fit_count))


def collect_warnings(fits: Fits) -> list[str]:
    """Return each distinct warning once, prefixed with the fits that issued it."""
    names: dict[str, list[str]] = {}
    for outcome in fits.outcomes:
        for message in outcome.warnings:
            names.setdefault(message, []).append(f"[{outcome.name}]")
    if len(fits.outcomes) == 1:
        return list(names)
    return [f"{format_list(fit_names, 3)}: {message}" for message, fit_names in names.items()]


_Task = tuple[str, Options, dict[str, Any], ColumnSource]


@dataclass(frozen=True)
class _FitExecutor:
    fitter: Callable[..., Any]
    search: Options | None
    postprocess: Callable[[FitOutcome], FitOutcome] | None

    @guard_interrupts
    def run_task(self, task: _Task) -> FitOutcome:
        return self._postprocess_outcome(self._fit_group(*task))

    def record_crash(self, task: _Task) -> FitOutcome:
        formula, _, group, _ = task
        error = SteadfitError.create_blind_safe(_WORKER_CRASH_MESSAGE)
        return self._postprocess_outcome(FitOutcome(formula, group, error=error))

    def _postprocess_outcome(self, outcome: FitOutcome) -> FitOutcome:
        return self.postprocess(outcome) if self.postprocess else outcome

    def _fit_group(
        self, formula: str, options: Options, group: Options, rows: ColumnSource
    ) -> FitOutcome:
        fit = search = None
        failure: Exception | None = None
        with capture_warnings() as warning_messages:
            try:
                data = rows if self.fitter in PUBLIC_FITTERS else rows.to_pandas()
                fit = self.fitter(formula, data, **options)
                if self.search is not None:
                    search = _import_forward_search()(fit, **self.search)
            except SteadfitError as error:
                # A new error, because the traceback would keep the fit's arrays alive.
                failure = copy.copy(error)
            except MemoryError:
                failure = SteadfitError.create_blind_safe(OUT_OF_MEMORY_MESSAGE)
            except Exception as error:
                failure = error
        return FitOutcome(
            formula, group, fit, search, failure, tuple(dict.fromkeys(warning_messages))
        )


def _import_forward_search() -> Callable[..., Any]:
    from steadfit.search.api import forward_search  # Deferred: slow to import.

    return forward_search


def _parse_formulas(formulas: Any) -> dict[str, Options]:
    formula_list = [formulas] if isinstance(formulas, str) else formulas
    formula_list = list(formula_list) if isinstance(formula_list, Iterable) else []
    if not formula_list or not all(isinstance(formula, str) for formula in formula_list):
        raise SteadfitError(
            'formulas must be a formula such as "y ~ x", a list of them, or a mapping from each '
            "to its options."
        )
    formula_options = (
        dict(formulas)
        if isinstance(formulas, Mapping)
        else {formula: {} for formula in formula_list}
    )
    if len(formula_options) < len(formula_list):
        duplicate = next(formula for formula in formula_list if formula_list.count(formula) > 1)
        raise SteadfitError(f"The formula {duplicate!r} is given twice. Give each once.")
    for formula, options in formula_options.items():
        if not isinstance(options, Mapping):
            raise SteadfitError(
                f'The options of {formula!r} must be a dict, such as {{"method": "up"}}, '
                f"not {options!r}."
            )
    return formula_options


def _parse_search_options(search: bool | Options) -> Options | None:
    if not isinstance(search, Mapping):
        return {} if validate_boolean("search", search) else None
    _validate_call(_import_forward_search(), 1, search)
    return dict(search)


def _validate_call(function: Callable[..., Any], positional_count: int, options: Options) -> None:
    """Raise if `function` does not accept `options`, instead of failing in every group."""
    try:
        inspect.signature(function).bind(*[None] * positional_count, **options)
    except TypeError as error:
        name = getattr(function, "__name__", "The fitter")
        raise SteadfitError(f"{name} cannot take these options: {error}.") from None


def split_groups(frame: pd.DataFrame, by: Any, formula_count: int) -> list[Group]:
    """Return the observed combinations of `by`, sorted, with missing values last."""
    names = list(by) if isinstance(by, Iterable) and not isinstance(by, str) else [by]
    columns = list(dict.fromkeys(find_column(frame, name) for name in names if by is not None))
    if not columns:
        return [({}, None)]
    if not len(frame):
        raise SteadfitError("The data are empty, so there are no groups to fit.")
    codes, levels = zip(*(_encode_levels(frame[column]) for column in columns), strict=True)
    order = np.lexsort(codes[::-1])
    is_boundary = np.diff(np.stack(codes)[:, order]).any(axis=0)
    if (fit_count := formula_count * (np.count_nonzero(is_boundary) + 1)) > MAX_FIT_COUNT:
        raise SteadfitError(
            f"`formulas` and `by` give {fit_count:,} fits, and the limit is {MAX_FIT_COUNT:,}. "
            "Check that `by` names no column of IDs or measurements."
        )
    keys = list(zip(map(str, columns), codes, levels, strict=True))
    return [
        ({name: values[code[rows[0]]] for name, code, values in keys}, rows)
        for rows in np.split(order, np.flatnonzero(is_boundary) + 1)
    ]


def _encode_levels(series: pd.Series) -> tuple[IntArray, list[Any]]:
    codes, distinct = Column.from_series(str(series.name), series).factorize_values()
    return np.where(codes < 0, len(distinct), codes), [*distinct, None]
