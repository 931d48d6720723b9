"""Validated options of reduced monotonic regression, and the null distribution they specify."""

import math
from dataclasses import dataclass

from steadfit.errors import SteadfitError
from steadfit.inference.trend.calibration import select_null, simulate_null
from steadfit.inference.trend.null_distribution import (
    MIN_ALPHA,
    TrendNullDistribution,
    compute_draw_count,
)
from steadfit.solvers.elimination import EliminationRule
from steadfit.solvers.step_families import StepFamily
from steadfit.solvers.step_problem import StepProblem
from steadfit.solvers.step_selection import StepSelection
from steadfit.validation import (
    validate_choice,
    validate_integer,
    validate_number,
    validate_probability,
)

DEFAULT_ALPHA = 0.05


@dataclass(frozen=True)
class RedmonOptions:
    """Exactly one of `alpha` and `sls` is set."""

    method: str
    alpha: float | None
    sls: float | None
    null: str
    seed: int
    min_size: float  # A count, or a share if it is below 1.
    max_levels: float
    ref: int | str  # A level number, "first" or "last".

    @classmethod
    def from_arguments(
        cls,
        *,
        method: str,
        alpha: float | None,
        sls: float | None,
        null: str,
        seed: int,
        min_size: float | None,
        max_levels: int | None,
        ref: int | str,
    ) -> "RedmonOptions":
        if sls is None:
            alpha = validate_probability("alpha", DEFAULT_ALPHA if alpha is None else alpha)
            validate_number("alpha", alpha, MIN_ALPHA)
        elif alpha is None:
            sls = validate_probability("sls", sls)
        else:
            raise SteadfitError(
                f"Specify alpha or sls, not both (got alpha={alpha!r}, sls={sls!r}). alpha is the "
                "overall probability of a false trend, from which sls, the significance level "
                "for each step, is computed."
            )
        min_size = 0.0 if min_size is None else validate_number("min_size", min_size, 0)
        if min_size >= 1:
            validate_integer("min_size, unless it is a share below 1,", min_size)
        return cls(
            validate_choice("method", method, ("up", "down", "best")),
            alpha,
            sls,
            validate_choice("null", null, ("permutation", "normal")),
            validate_integer("seed", seed),
            min_size,
            math.inf if max_levels is None else validate_integer("max_levels", max_levels, 2),
            validate_choice("ref, if not a level number,", ref, ("first", "last"))
            if isinstance(ref, str)
            else validate_integer("ref", ref, 1),
        )

    def build_rule(self, family: StepFamily, total_size: float) -> EliminationRule:
        """Return the elimination rule for `total_size` observations."""
        # The tolerance keeps 7% of 100 observations at 7, although the product exceeds it.
        min_size = self.min_size * (total_size * (1 - 1e-12) if self.min_size < 1 else 1)
        return EliminationRule(family.divergence, family.has_fixed_scale, min_size, self.max_levels)

    def find_reference(self, level_count: int) -> int:
        """Return the index of the reference level: the last one if a refit has too few."""
        number = {"first": 1, "last": level_count}.get(str(self.ref), self.ref)
        return min(int(number), level_count) - 1

    def simulate_null(
        self, problem: StepProblem, selection: StepSelection
    ) -> TrendNullDistribution:
        return simulate_null(
            problem,
            selection,
            null=select_null(problem, self.null),
            method=self.method,
            draw_count=compute_draw_count(self.alpha or DEFAULT_ALPHA),
            seed=self.seed,
        )

    def compute_log_sls(self, null: TrendNullDistribution) -> float:
        """Return the log significance level to stay. The level itself can underflow."""
        return math.log(self.sls) if self.sls else null.compute_log_sls(self.alpha or DEFAULT_ALPHA)
