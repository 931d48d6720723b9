"""Estimates, intervals and tests of linear functions of a model's coefficients."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray
from steadfit.solvers.linalg.qr import solve_upper
from steadfit.solvers.linalg.storage import StoredMatrix, compute_row_lengths
from steadfit.validation import validate_probability


@dataclass(frozen=True, eq=False)
class Estimates:
    """The coefficients that are not aliased, with covariance `scale * root @ root.T`.

    Infinite `df` gives normal and chi-squared tests. A model whose degrees of freedom depend on
    the hypothesis overrides `compute_row_df` and `compute_joint_df`.
    """

    values: FloatArray
    root: StoredMatrix  # Sparse if an effect is absorbed, and then `rows` may be sparse too.
    scale: float = 1.0
    df: float = math.inf
    # Mask of coefficients, such as unbounded ones, that have no valid standard error or test.
    untestable: BoolArray | None = None

    @property
    def is_separated(self) -> bool:
        """Whether some coefficients are infinite, and `values` has only their finite part."""
        return False

    def compute_row_df(self, rows: FloatArray) -> FloatArray:
        return np.full(rows.shape[0], float(self.df))

    def compute_joint_df(self, rows: FloatArray) -> float:
        return self.df

    def find_untestable_rows(self, rows: FloatArray) -> BoolArray:
        """Return the mask of `rows` that involve an untestable coefficient."""
        if self.untestable is None:
            return np.zeros(rows.shape[0], dtype=bool)
        magnitudes = np.abs(rows)
        return np.asarray(
            (magnitudes > 1e-12 * magnitudes.max(axis=1, initial=0)[:, None]) @ self.untestable
        )

    def compute_standard_errors(self, rows: FloatArray) -> FloatArray:
        errors = compute_row_lengths(rows @ self.root) * math.sqrt(self.scale)
        return np.where(self.find_untestable_rows(rows), np.nan, errors)

    def build_table(self, rows: FloatArray, alpha: float = 0.05) -> dict[str, FloatArray]:
        """Return the inference table's columns, with one entry per linear function."""
        return build_inference_table(
            rows @ self.values, self.compute_standard_errors(rows), self.compute_row_df(rows), alpha
        )

    def compute_sum_of_squares(self, rows: FloatArray) -> float:
        """Return the Wald statistic times `scale`, for linearly independent `rows`."""
        if self.find_untestable_rows(rows).any():
            return math.nan
        upper = np.asarray(np.linalg.qr((rows @ self.root).T, mode="r"))
        if not np.diag(upper).all():
            return math.nan
        whitened = solve_upper(upper, rows @ self.values, transposed=True)
        return float(whitened @ whitened)

    def test_hypothesis(self, rows: FloatArray) -> dict[str, float]:
        """Test that independent rows are all zero."""
        df = self.compute_joint_df(rows) if len(rows) else self.df
        return self.test_sum_of_squares(self.compute_sum_of_squares(rows), len(rows), df)

    def test_sum_of_squares(self, total: float, row_count: int, df: float) -> dict[str, float]:
        """Test a hypothesis of rank `row_count`, given its sum of squares and denominator `df`."""
        chisq = total / self.scale if row_count and self.scale > 0 else math.nan
        f_statistic = chisq / max(row_count, 1)
        p = (
            special.chdtrc(row_count, chisq)
            if math.isinf(df)
            else special.fdtrc(row_count, df, f_statistic)
        )
        return {
            "df": row_count,
            "den_df": df,
            "sum_sq": total,
            "mean_sq": total / row_count if row_count else math.nan,
            "chisq": chisq,
            "F": f_statistic,
            "p": float(p),
        }


def compute_critical_value(df: FloatArray | float, alpha: float) -> FloatArray:
    """Return the standard-error multiplier of a two-sided `1 - alpha` interval."""
    tail = validate_probability("alpha", alpha) / 2
    return np.asarray(-np.where(np.isinf(df), special.ndtri(tail), special.stdtrit(df, tail)))


def compute_two_sided_p(statistic: FloatArray, df: FloatArray | float) -> FloatArray:
    negative_magnitude = -np.abs(statistic)
    return np.asarray(
        2
        * np.where(
            np.isinf(df), special.ndtr(negative_magnitude), special.stdtr(df, negative_magnitude)
        )
    )


def build_inference_table(
    values: FloatArray, errors: FloatArray, df: FloatArray, alpha: float
) -> dict[str, FloatArray]:
    """Return estimates, tests and limits. The test is NaN where the standard error is zero."""
    statistic = values / np.where(errors > 0, errors, np.nan)
    margin = compute_critical_value(df, alpha) * errors
    return {
        "estimate": values,
        "se": errors,
        "df": df,
        "t": statistic,
        "p": compute_two_sided_p(statistic, df),
        "lower": values - margin,
        "upper": values + margin,
    }
