"""The bootstrap of a step function."""

from typing import Any

from steadfit.batch.outcome import ExtraResult
from steadfit.cli.arguments import Options
from steadfit.cli.extras.base import NamedExtraResults, convert_to_records


def run_bootstrap(fit: Any, options: Options, seed: int) -> NamedExtraResults:
    result = fit.bootstrap(options["bootstrap"], alpha=fit.limit_alpha, seed=seed)
    tables = {"levels": result.levels.to_frame(), "cuts": result.cuts, "band": result.band}
    data = {name: convert_to_records(table) for name, table in tables.items()}
    files = {f"bootstrap_{name}": table for name, table in tables.items()}
    charts = {"bootstrap": fit.charts()["steps"](band=result)}
    yield "bootstrap", ExtraResult(result.summary().blocks, data, files, charts)
