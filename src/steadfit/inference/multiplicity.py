"""One-sided and simultaneous p-values and limits for differences between means."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.errors import SteadfitError
from steadfit.inference.dunnett import build_maximum_log_tail
from steadfit.inference.pairwise import Pairs
from steadfit.inference.studentization import compute_studentized_quantile, compute_studentized_tail
from steadfit.inference.studentized_range import compute_range_quantile, compute_range_tail
from steadfit.inference.wald import compute_critical_value, compute_two_sided_p
from steadfit.validation import validate_choice, validate_probability

ADJUSTMENTS = ("dunnett", "tukey", "bonferroni", "none")
ALTERNATIVES = ("two-sided", "less", "greater")

InferenceTable = dict[str, FloatArray]


@dataclass(frozen=True)
class ComparisonMethod:
    adjust: str
    alternative: str
    alpha: float

    @property
    def is_two_sided(self) -> bool:
        return self.alternative == "two-sided"

    def orient_statistics(self, statistics: FloatArray) -> FloatArray:
        """Return the t statistics such that large values favour the alternative."""
        if self.is_two_sided:
            return np.abs(statistics)
        return statistics if self.alternative == "greater" else -statistics

    def compute_multiplier(self, df: FloatArray, test_count: int = 1) -> FloatArray:
        """Return Bonferroni's critical value for `test_count` tests."""
        tail = self.alpha / test_count / (1 + self.is_two_sided)
        if tail == 0.5:
            return np.zeros(len(df))
        return np.asarray(np.sign(0.5 - tail) * compute_critical_value(df, 2 * min(tail, 1 - tail)))

    def compute_unadjusted_p(self, table: InferenceTable) -> FloatArray:
        p = compute_two_sided_p(table["t"], table["df"])
        if self.is_two_sided:
            return p
        return np.where(self.orient_statistics(table["t"]) > 0, p / 2, 1 - p / 2)

    def update_table(
        self, table: InferenceTable, p: FloatArray, multiplier: FloatArray
    ) -> InferenceTable:
        margin = multiplier * table["se"]
        unbounded = np.where(np.isnan(margin), np.nan, np.inf)
        return table | {
            "p": p,
            "lower": -unbounded if self.alternative == "less" else table["estimate"] - margin,
            "upper": unbounded if self.alternative == "greater" else table["estimate"] + margin,
        }


def select_method(
    adjust: str | None, alternative: str, alpha: float, *, has_control: bool
) -> ComparisonMethod:
    """Validate the options, and choose the default adjustment if `adjust` is None."""
    alternative = validate_choice("alternative", alternative, ALTERNATIVES)
    is_two_sided = alternative == "two-sided"
    if adjust is None:
        adjust = "dunnett" if has_control else "tukey" if is_two_sided else "bonferroni"
    adjust = validate_choice("adjust", adjust, ADJUSTMENTS)
    if adjust == "dunnett" and not has_control:
        raise SteadfitError('adjust="dunnett" requires control, the level to compare with.')
    if adjust == "tukey" and not is_two_sided:
        raise SteadfitError(
            f'adjust="tukey" is two-sided, but alternative is "{alternative}". Use '
            '"bonferroni", or "dunnett" with a control.'
        )
    return ComparisonMethod(adjust, alternative, validate_probability("alpha", alpha))


def apply_alternative(table: InferenceTable, alternative: str, alpha: float) -> InferenceTable:
    """Return `table` with the unadjusted p-values and limits of `alternative`."""
    method = select_method("none", alternative, alpha, has_control=False)
    return method.update_table(
        table, method.compute_unadjusted_p(table), method.compute_multiplier(table["df"])
    )


def adjust_differences(
    table: InferenceTable,
    pairs: Pairs,
    method: ComparisonMethod,
    compute_root: Callable[[IntArray], FloatArray],
) -> InferenceTable:
    """Adjust each family of differences. One without a finite estimate is in no family.

    `compute_root` returns a square root of the covariance of the given rows, up to a scalar.
    """
    df, statistics = table["df"], method.orient_statistics(table["t"])
    p, multiplier = method.compute_unadjusted_p(table), method.compute_multiplier(df)
    is_member = np.isfinite(table["estimate"]) & (method.adjust != "none")
    if method.adjust == "dunnett":
        is_member &= np.isfinite(statistics)  # A correlation needs a positive standard error.
    for family in np.unique(pairs.family[is_member]):
        rows = np.flatnonzero(is_member & (pairs.family == family))
        if len(rows) < 2:
            continue
        if method.adjust == "bonferroni":
            p[rows] = np.minimum(p[rows] * len(rows), 1.0)
            multiplier[rows] = method.compute_multiplier(df[rows], len(rows))
        elif method.adjust == "tukey":
            mean_count = len(np.union1d(pairs.first[rows], pairs.second[rows]))
            p[rows] = compute_range_tail(np.sqrt(2) * statistics[rows], mean_count, df[rows])
            quantiles = compute_range_quantile(method.alpha, mean_count, df[rows])
            multiplier[rows] = quantiles / np.sqrt(2)
        else:
            p[rows], multiplier[rows] = _adjust_by_dunnett(
                method, statistics[rows], df[rows], compute_root(rows)
            )
    return method.update_table(table, p, multiplier)


def _adjust_by_dunnett(
    method: ComparisonMethod, statistics: FloatArray, df: FloatArray, root: FloatArray
) -> tuple[FloatArray, FloatArray]:
    unit_root = root / np.linalg.norm(root, axis=1, keepdims=True)
    log_tail = build_maximum_log_tail(unit_root @ unit_root.T, method.is_two_sided)
    multiplier = compute_studentized_quantile(
        log_tail,
        method.alpha,
        df,
        lambda distinct: (
            method.compute_multiplier(distinct),
            method.compute_multiplier(distinct, len(root)),
        ),
    )
    return compute_studentized_tail(log_tail, statistics, df), multiplier
