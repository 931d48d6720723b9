"""Execute a request: validate the flags, read the data, fit, and write the outputs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import pandas as pd

import steadfit
from steadfit.batch.execution import collect_warnings, run_batch
from steadfit.batch.fits import Fits, RowSelection
from steadfit.batch.outcome import FitOutcome
from steadfit.cli import output
from steadfit.cli.arguments import ModelRequest, Options
from steadfit.cli.blind import find_data_independent_errors, redact_diagnostics, validate_columns
from steadfit.cli.diagnostics import print_diagnostics
from steadfit.cli.extras import add_extra_results
from steadfit.cli.flags import OUTPUT_FLAGS, RUN_FLAGS, SEARCH_FLAGS
from steadfit.cli.groups import GroupComparisonStep
from steadfit.cli.inputs import read_data, read_prediction_data
from steadfit.cli.rows import label_rows, resolve_row_labels
from steadfit.cli.saving import save_models, validate_saving
from steadfit.cli.where import select_rows
from steadfit.declarations.base import Flag
from steadfit.declarations.registry import load_declaration
from steadfit.errors import SteadfitError, capture_warnings, format_list, import_extra
from steadfit.frames import find_column

EXIT_PARTIAL_FAILURE = 1


def run_request(request: ModelRequest) -> int:
    """Return the exit status. Raise `SteadfitError` for bad input, or if every fit fails."""
    _validate_flags(request)
    inputs = [request.file, *filter(None, [request.extras.get("predict")])]
    if "-" in inputs:
        inputs.append("/dev/stdin")  # A file redirected to it must not be overwritten either.
    output.validate_outputs(request.output_options, inputs)
    validate_saving(request, inputs)
    data, selection = _load_data(request)
    fits = Fits(
        _fit_models(request, data).outcomes,
        "" if "blind" in request.output_options else request.command,
        selection,
    )
    _report_failures_and_warnings(fits)
    with _print_warnings():
        save_models(request, fits, inputs)
        output.write_outputs(fits, request.output_options, inputs, str(data.index.name))
    return EXIT_PARTIAL_FAILURE if fits.failures else 0


def _validate_flags(request: ModelRequest) -> None:
    given_options = request.extras | request.output_options | request.run_options
    flags = (*OUTPUT_FLAGS, *RUN_FLAGS, *load_declaration(request.model).extras)
    for flag in flags:
        if (
            flag.requires
            and flag.keyword in given_options
            and given_options.keys().isdisjoint(flag.requires)
        ):
            required = [f"--{other.name}" for other in flags if other.keyword in flag.requires]
            raise SteadfitError(f"--{flag.name} needs {' or '.join(required)}.")
    if request.search_options and "search" not in request.run_options:
        search_flags = (*SEARCH_FLAGS, *load_declaration(request.model).search_options)
        name = next(flag.name for flag in search_flags if flag.keyword in request.search_options)
        raise SteadfitError(f"--{name} requires --search.")
    if (blind := request.output_options.get("blind")) is None:
        return
    if request.extras:
        names = format_list(map(_format_flag, request.extras))
        raise SteadfitError(f"{names} would show what --blind hides. Omit one or the other.")
    label_columns = [request.run_options.get("id", ""), *request.run_options.get("by", [])]
    if blind.casefold() in map(str.casefold, label_columns):
        raise SteadfitError(f"--id and --by show a column's values, so neither can be {blind}.")


def _format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@contextmanager
def _print_warnings() -> Iterator[None]:
    with capture_warnings() as warning_messages:
        yield
    print_diagnostics("warning", warning_messages)


def _load_data(request: ModelRequest) -> tuple[pd.DataFrame, RowSelection | None]:
    blind = request.output_options.get("blind")
    with _print_warnings(), redact_diagnostics(blind, f"Cannot read {request.file}."):
        data = read_data(request)
    if blind is not None:
        validate_columns(data, blind, [])
    data, selection = label_rows(data, request.run_options.get("id")), None
    if "where" in request.run_options:
        with _print_warnings(), redact_diagnostics(blind, "--where is invalid."):
            data, selection = select_rows(data, request.run_options["where"], blind)
        if not len(data):
            raise SteadfitError(f"No row satisfies --where {selection.condition}.")
    if blind is not None:
        validate_columns(data, blind, request.run_options.get("by", []))
    return data, selection


def _apply_conf_level(fitter: Callable[..., Any], conf_level: float) -> Callable[..., Any]:
    @wraps(fitter)
    def fit_at_conf_level(*arguments: Any, **options: Any) -> Any:
        return fitter(*arguments, **options).with_conf_level(conf_level)

    return fit_at_conf_level


def _fit_models(request: ModelRequest, data: pd.DataFrame) -> Fits:
    fitter, run_options = getattr(steadfit, request.model), request.run_options
    declaration = load_declaration(request.model)
    options, search_options = dict(request.fit_options), dict(request.search_options)
    if "conf_level" in run_options:
        fitter = _apply_conf_level(fitter, run_options["conf_level"])
    if "seed" in run_options:
        search_options["seed"] = run_options["seed"]
        if declaration.takes_seed:
            options["seed"] = run_options["seed"]
    if "start" in search_options:
        with redact_diagnostics(request.output_options.get("blind"), "--search-start is invalid."):
            search_options["start"] = resolve_row_labels(search_options["start"], data.index)
    per_formula = {
        flag: options.pop(flag.keyword)
        for flag in declaration.options
        if flag.is_per_formula and flag.keyword in options
    }
    formulas = _assign_options(request.formulas, per_formula)
    search = "search" in run_options and search_options
    safe_messages: frozenset[str] = frozenset()
    if (blind := request.output_options.get("blind")) is not None:
        safe_messages = find_data_independent_errors(fitter, formulas, data.columns, options, blind)
    postprocess = _build_postprocessor(request, data, safe_messages)
    with _connect_scheduler(run_options.get("scheduler")):
        n_jobs = run_options.get("jobs", -1 if "scheduler" in run_options else 1)
        return run_batch(
            fitter, formulas, data, run_options.get("by"), search, n_jobs, options, postprocess
        )


def _build_postprocessor(
    request: ModelRequest, data: pd.DataFrame, safe_messages: frozenset[str]
) -> Callable[[FitOutcome], FitOutcome]:
    """Return the function that adds extras to an outcome, or blinds it, in its worker."""
    extras, seed = dict(request.extras), request.run_options.get("seed", 0)
    if "predict" in extras:
        with _print_warnings():
            prediction_data = read_prediction_data(request)
        has_ids = "id" in request.run_options and data.index.name in prediction_data
        extras["predict"] = label_rows(
            prediction_data, request.run_options["id"] if has_ids else None
        )
    flags = load_declaration(request.model).extras
    handlers = [flag.handler for flag in flags if flag.handler and flag.keyword in extras]
    transform: Callable[[FitOutcome], FitOutcome]
    transform = partial(add_extra_results, handlers=handlers, options=extras, seed=seed)
    column = None
    if "blind" in request.output_options:
        column = str(find_column(data, request.output_options["blind"]))
        transform = partial(FitOutcome.apply_blinding, column=column, safe_messages=safe_messages)
    if "compare_groups" in request.run_options:
        with redact_diagnostics(column, "A column of --compare-groups is not in the file."):
            transform = GroupComparisonStep.from_options(
                transform, data, request.run_options, column
            )
    output_methods = output.select_output_methods(request.output_options)
    return lambda outcome: transform(outcome).precompute_outputs(output_methods)


def _assign_options(
    formulas: list[str], per_formula: dict[Flag, list[Any]]
) -> list[str] | dict[str, Options]:
    """Map each formula to its value of each flag, which has one value or one for each formula."""
    for flag, values in per_formula.items():
        if len(values) not in (1, len(formulas)):
            raise SteadfitError(
                f"--{flag.name} is given {len(values)} times. "
                "Give it once, or once for each formula."
            )
    if len(set(formulas)) < len(formulas):
        return formulas  # `run_batch` reports the duplicate, which a dict would drop.
    return {
        formula: {flag.keyword: values[index % len(values)] for flag, values in per_formula.items()}
        for index, formula in enumerate(formulas)
    }


@contextmanager
def _connect_scheduler(scheduler: str | None) -> Iterator[None]:
    if scheduler is None:
        yield
        return
    from joblib import parallel_config

    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(scheduler)
    except (OSError, ValueError) as error:
        raise SteadfitError(
            f"No Dask scheduler answers at {scheduler} ({error}). Check --scheduler."
        ) from error
    with client, parallel_config(backend="dask"):
        yield


def _report_failures_and_warnings(fits: Fits) -> None:
    failed = [outcome for outcome in fits.outcomes if outcome.error is not None]
    print_diagnostics("warning", collect_warnings(fits))
    if (
        len(failed) == len(fits.outcomes)
        and len({outcome.error_message for outcome in failed}) == 1
    ):
        assert failed[0].error is not None
        raise failed[0].error
    print_diagnostics("error", [f"[{outcome.name}]: {outcome.error_message}" for outcome in failed])
    if not fits:
        raise SteadfitError(f"All {len(failed):,} fits failed.")
