"""Influence measures, profile limits and the test of proportional hazards."""

from typing import Any

from steadfit.cli.arguments import Options
from steadfit.cli.extras.base import NamedExtraResults, create_table_extra
from steadfit.rendering.document import Table
from steadfit.rendering.formatting import format_confidence


def compute_influence(fit: Any, options: Options, seed: int) -> NamedExtraResults:
    influence = fit.influence().rename_axis("row")
    yield create_table_extra("influence", Table("Influence of each row", influence))


def compute_ph_test(fit: Any, options: Options, seed: int) -> NamedExtraResults:
    tests = fit.ph_test().rename_axis("term")
    yield create_table_extra("ph_test", Table("Proportional hazards", tests))


def compute_profile_limits(fit: Any, options: Options, seed: int) -> NamedExtraResults:
    limits = fit.conf_int(fit.limit_alpha, method="profile")
    limits.insert(0, "estimate", fit.params)
    title = f"Coefficients, with {format_confidence(fit.limit_alpha)} profile limits"
    yield create_table_extra("profile_limits", Table(title, limits))
