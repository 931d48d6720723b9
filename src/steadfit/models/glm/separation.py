"""Inference under separation, where some estimates are infinite, and its warning text."""

from dataclasses import dataclass, fields

import numpy as np

from steadfit.arrays import BoolArray, FloatArray
from steadfit.design.matrix import Design
from steadfit.errors import format_list
from steadfit.inference.sandwich import RobustEstimates
from steadfit.inference.wald import Estimates, build_inference_table
from steadfit.models.glm.options import GLMOptions
from steadfit.prediction.generalized import SeparationCone
from steadfit.solvers.glm.separation import Separation
from steadfit.solvers.linalg.columns import DesignColumns, convert_to_array
from steadfit.solvers.linalg.storage import MAX_ELEMENT_COUNT, StoredMatrix, build_identity


@dataclass(frozen=True, eq=False, kw_only=True)
class SeparatedEstimates(Estimates):
    """Estimates whose `values` and `root` come from the non-separated rows.

    They are valid for any linear function that those rows determine. Other functions are infinite,
    or NaN if their sign is undetermined.
    """

    separation: Separation
    undetermined: StoredMatrix

    @property
    def is_separated(self) -> bool:
        return True

    def find_separated_rows(self, rows: DesignColumns) -> BoolArray:
        return SeparationCone(self.separation, self.undetermined).find_blocked_rows(rows)

    def find_untestable_rows(self, rows: DesignColumns) -> BoolArray:
        return self.find_separated_rows(rows)

    def compute_limits(self, rows: DesignColumns) -> FloatArray:
        return SeparationCone(self.separation, self.undetermined).compute_limits(rows, self.values)

    def build_table(self, rows: FloatArray, alpha: float = 0.05) -> dict[str, FloatArray]:
        return build_inference_table(
            self.compute_limits(rows),
            self.compute_standard_errors(rows),
            self.compute_row_df(rows),
            alpha,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class RobustSeparatedEstimates(SeparatedEstimates, RobustEstimates):
    """Separated estimates whose finite part has a sandwich covariance."""

    def find_untestable_rows(self, rows: DesignColumns) -> BoolArray:
        is_singular = RobustEstimates.find_untestable_rows(self, convert_to_array(rows))
        return np.asarray(self.find_separated_rows(rows) | is_singular)


def add_separation(
    estimates: Estimates, separation: Separation, undetermined: StoredMatrix
) -> SeparatedEstimates:
    """Return `estimates`, which are those of the non-separated rows, with their infinite part."""
    is_robust = isinstance(estimates, RobustEstimates)
    values = {field.name: getattr(estimates, field.name) for field in fields(estimates)}
    create = RobustSeparatedEstimates if is_robust else SeparatedEstimates
    return create(**values, separation=separation, undetermined=undetermined)


def _suggest_remedy(options: GLMOptions, rank: int) -> str:
    tests = "" if options.robust else "anova() still gives likelihood-ratio tests. "
    if rank**2 > MAX_ELEMENT_COUNT:  # Firth's penalty needs a dense matrix.
        return f"{tests}The finite estimates are those of the other rows."
    family = options.family
    if options.link.name == family.canonical_link and options.fixed_dispersion == 1:
        return f'{tests}For finite estimates use method="firth", or merge levels or drop the term.'
    name = "logistic" if family.is_proportion else "Poisson"
    return (
        f'{tests}Merge levels, drop the term, or fit a {name} model with method="firth", whose '
        "estimates are finite."
    )


def describe_separation(
    design: Design, estimates: SeparatedEstimates, y: FloatArray, options: GLMOptions
) -> str:
    if y.min() == y.max():
        return (
            f"The response is {y[0]:g} in every row, which is complete separation: the estimates "
            "are infinite or undetermined, and the tests are NaN."
        )
    limits = estimates.compute_limits(build_identity(estimates.root))
    limits_by_name = dict(zip(design.kept_names, limits, strict=True))
    nonfinite_names = [name for name, value in limits_by_name.items() if not np.isfinite(value)]
    # Report the infinite coefficients, if any, in preference to the undetermined ones.
    causes = [
        name for name in nonfinite_names if np.isinf(limits_by_name[name]) and name != "Intercept"
    ]
    causes = causes or [name for name in nonfinite_names if name != "Intercept"] or nonfinite_names
    count = int(design.sample.freq[estimates.separation.rows].sum())
    verb = "separates" if len(causes) == 1 else "separate"
    separated_outcome = (
        "the outcome" if options.family.is_proportion else "zero counts from the others"
    )
    prefix = f"{format_list(causes)} {verb} {separated_outcome}"
    return (
        f"{prefix}: {count:,} of {design.sample.nobs:,} observations are predicted perfectly. "
        f"No finite estimate exists for {format_list(nonfinite_names)}, so standard errors and "
        f"Wald tests there are NaN. {_suggest_remedy(options, design.rank)}"
    )
