"""Extra results that flags request for a fit.

A flag's `handler` names a function in a module of this package. It takes the fit, the values of
the given flags and the seed, and yields each result under its key in the JSON.
"""

from collections.abc import Sequence
from dataclasses import replace
from pkgutil import resolve_name

from steadfit.batch.execution import OUT_OF_MEMORY_MESSAGE
from steadfit.batch.outcome import ExtraResult, FitOutcome
from steadfit.cli.arguments import Options
from steadfit.errors import SteadfitError, capture_warnings


def add_extra_results(
    outcome: FitOutcome, handlers: Sequence[str], options: Options, seed: int
) -> FitOutcome:
    """Add the results of `handlers` to `outcome`. An error in one fails that outcome alone."""
    if outcome.fit is None or not handlers:
        return outcome
    extras: dict[str, ExtraResult] = {}
    with capture_warnings() as warning_messages:
        try:
            for handler in handlers:
                extras.update(resolve_name(f"{__name__}.{handler}")(outcome.fit, options, seed))
        except SteadfitError as error:
            return replace(outcome, error=outcome.error or error)
        except MemoryError:
            return replace(outcome, error=outcome.error or SteadfitError(OUT_OF_MEMORY_MESSAGE))
    return replace(outcome, extras=extras, warnings=(*outcome.warnings, *warning_messages))
