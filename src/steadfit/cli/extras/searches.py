"""The fan and added-variable searches."""

from typing import Any

import steadfit
from steadfit.batch.outcome import ExtraResult
from steadfit.cli.arguments import Options
from steadfit.cli.extras.base import NamedExtraResults, select_options
from steadfit.rendering.document import Heading


def run_fan_search(fit: Any, options: Options, seed: int) -> NamedExtraResults:
    searches = steadfit.fan_search(fit, seed=seed, **select_options(options, "powers"))
    yield _create_search_extra("fan", searches)


def run_added_variable_search(fit: Any, options: Options, seed: int) -> NamedExtraResults:
    yield _create_search_extra("added_variable", steadfit.added_variable_search(fit, seed=seed))


def _create_search_extra(name: str, searches: Any) -> tuple[str, ExtraResult]:
    blocks = [Heading(searches.title), *searches.view.build_findings()]
    tables = {name: searches.table, f"{name}_steps": searches.statistics}
    return name, ExtraResult(
        blocks, searches.to_dict(), tables, searches.view.build_report_charts()
    )
