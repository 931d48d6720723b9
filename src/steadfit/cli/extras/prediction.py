"""Predictions and survival curves for the rows of --predict."""

from typing import Any

import pandas as pd

from steadfit.cli.arguments import Options
from steadfit.cli.extras.base import NamedExtraResults, create_table_extra
from steadfit.rendering.document import Table
from steadfit.rendering.formatting import format_confidence


def compute_predictions(fit: Any, options: Options, seed: int) -> NamedExtraResults:
    limits, title = {}, "Predictions"
    if "interval" in options:
        limits = {"interval": options["interval"], "alpha": fit.limit_alpha}
        title += f", with {format_confidence(fit.limit_alpha)} {options['interval']} limits"
    predictions = pd.DataFrame(fit.predict(options["predict"], **limits))
    yield create_table_extra("predictions", Table(title, predictions.rename_axis("row")))


def compute_survival(fit: Any, options: Options, seed: int) -> NamedExtraResults:
    curves = fit.survival(options.get("predict"), times=options["survival"], alpha=fit.limit_alpha)
    title = f"Survival, with {format_confidence(fit.limit_alpha)} limits"
    yield create_table_extra("survival", Table(title, curves))


def compute_median_survival(fit: Any, options: Options, seed: int) -> NamedExtraResults:
    medians = fit.median_survival(options.get("predict"), alpha=fit.limit_alpha)
    title = f"Median survival, with {format_confidence(fit.limit_alpha)} limits"
    yield create_table_extra("median_survival", Table(title, medians))


def compute_level_survival(fit: Any, options: Options, seed: int) -> NamedExtraResults:
    curves = fit.survival(options["survival"])
    yield create_table_extra("survival_at", Table("Survival by level, with 95% limits", curves))
