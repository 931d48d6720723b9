"""Linear models, by weighted least squares."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy import special

from steadfit.arrays import FloatArray, IntArray
from steadfit.declarations.models.lm import DECLARATION
from steadfit.design.class_options import ClassOptions
from steadfit.design.dense_limit import check_dense_shape
from steadfit.design.description import build_aliasing_notes
from steadfit.design.formula import parse_formula
from steadfit.design.matrix import Design, PredictionDesign, build_design, to_dense_array
from steadfit.frames import create_name_index
from steadfit.inference.information_criteria import compute_information_criteria
from steadfit.inference.sandwich import RobustOptions, parse_robust_options
from steadfit.inference.wald import Estimates
from steadfit.models.base import record_call
from steadfit.models.coefficients import (
    EXACT_FIT,
    NO_RESIDUAL_DF,
    compute_normal_llf,
)
from steadfit.models.effects import EffectsFit
from steadfit.models.robust import apply_robust_options, build_robust_export
from steadfit.prediction.linear import LinearPredictor
from steadfit.solvers.least_squares import solve_least_squares
from steadfit.solvers.linalg.block_matrix import MatrixProduct
from steadfit.solvers.linalg.row_blocks import sum_products
from steadfit.solvers.linalg.storage import compute_row_lengths, densify
from steadfit.validation import validate_boolean

# Residuals below this fraction of the magnitude of the fitted terms are rounding error.
EXACT_FIT_TOLERANCE = 4 * np.finfo(float).eps


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LinearFit(EffectsFit):
    """The result of `lm`.

    Attributes
    ----------
    deviance : float
        The weighted sum of squared residuals.
    """

    declaration = DECLARATION

    deviance: float
    weights: str | None
    robust: RobustOptions | None = None

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom."""
        return self.nobs - self.design.rank

    @property
    def scale(self) -> float:
        """The residual variance."""
        return self.estimates.scale

    @property
    def sigma(self) -> float:
        """The residual standard deviation."""
        return math.sqrt(self.scale)

    @property
    def df_model(self) -> int:
        """The model degrees of freedom, excluding the intercept."""
        return self.design.rank - self.design.formula.intercept

    @cached_property
    def null_deviance(self) -> float:
        """The total sum of squares: about the mean, or about zero without an intercept."""
        weights, values = self.sample.total_weights, self.observed
        if self.design.formula.intercept:
            values = values - values[0]
            values -= np.average(values, weights=weights)
        return float(weights @ values**2)

    @property
    def rsquared(self) -> float:
        """The coefficient of determination."""
        return max(1 - self.deviance / self.null_deviance, 0.0) if self.null_deviance else math.nan

    @property
    def rsquared_adj(self) -> float:
        """The coefficient of determination, adjusted for degrees of freedom."""
        total_df = self.df_model + self.df_resid
        return 1 - (1 - self.rsquared) * total_df / self.df_resid if self.df_resid else math.nan

    @cached_property
    def overall_test(self) -> dict[str, float]:
        """The `F`, `den_df` and `p` of all terms together: a Wald test, if the fit is robust."""
        if not (self.df_model and self.scale > 0):
            return {"F": math.nan, "den_df": self.estimates.df, "p": math.nan}
        if self.robust is not None:
            rows = np.eye(self.design.rank)[int(self.design.formula.intercept) :]
            return self.estimates.test_hypothesis(rows)
        statistic = max(self.null_deviance - self.deviance, 0.0) / self.df_model / self.scale
        p = float(special.fdtrc(self.df_model, self.df_resid, statistic))
        return {"F": statistic, "den_df": self.df_resid, "p": p}

    @property
    def fvalue(self) -> float:
        """The F statistic of all terms together."""
        return self.overall_test["F"]

    @property
    def f_pvalue(self) -> float:
        """The p-value of `fvalue`."""
        return self.overall_test["p"]

    @cached_property
    def llf(self) -> float:
        """The maximised log-likelihood."""
        return compute_normal_llf(self.sample, self.deviance)

    @property
    def _information_criteria(self) -> tuple[float, float]:
        """As in R, the variance counts as a parameter."""
        return compute_information_criteria(self.llf, self.design.rank + 1, self.nobs)

    @property
    def _test_columns(self) -> list[str]:
        if self.robust is not None:  # A robust Wald statistic is not a ratio of mean squares.
            return super()._test_columns
        return ["df", "sum_sq", "mean_sq", "F", "p"]

    def overall_anova(self) -> pd.DataFrame:
        """Partition the total sum of squares into model and error.

        Returns
        -------
        pandas.DataFrame
            Rows for the model, error and total, with `df`, `sum_sq`, `mean_sq`, `F` and `p`. With
            `cov_type` or `cluster`, `F` is the robust Wald statistic, on `den_df`.
        """
        explained = max(self.null_deviance - self.deviance, 0.0) if self.df_model else 0.0
        total = "Corrected total" if self.design.formula.intercept else "Uncorrected total"
        model_mean_square = explained / self.df_model if self.df_model else math.nan
        columns = {
            "df": [self.df_model, self.df_resid, self.df_model + self.df_resid],
            "sum_sq": [explained, self.deviance, self.null_deviance],
            "mean_sq": [model_mean_square, self.scale, math.nan],
        }
        for name in ("F", "p") if self.robust is None else ("den_df", "F", "p"):
            columns[name] = [self.overall_test[name], math.nan, math.nan]
        return pd.DataFrame(columns, index=create_name_index(["Model", "Error", total]))

    def predict(
        self, new: Any = None, *, interval: str | None = None, alpha: float = 0.05
    ) -> pd.Series | pd.DataFrame:
        """Predict the response, on the scale of the formula's left side.

        Parameters
        ----------
        new : DataFrame or mapping, optional
            New data. By default, the rows that were fitted.
        interval : {"confidence", "prediction"}, optional
            Add limits for the mean or for a new response. Prediction limits of a weighted fit
            require the weight column in `new`.
        alpha : float, default 0.05
            The confidence level of the limits is `1 - alpha`.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            The predictions; with `interval`, the columns `fit`, `lower` and `upper`.

        Raises
        ------
        SteadfitError
            If `new` lacks a required column or has an unknown level, or an option is invalid.
        """
        rows = PredictionDesign(self.sample, self.design.matrix) if new is None else new
        return self.build_predictor().predict(rows, interval=interval, alpha=alpha)

    def build_predictor(self, needs_limits: bool = True) -> LinearPredictor:
        return LinearPredictor(self.design.encoder, self.estimates, self.weights)

    def refit(self, rows: IntArray) -> "LinearFit":
        return fit_linear_design(self.design.select_rows(rows), self.weights, self.robust)

    def influence(self, *, dfbetas: bool = True) -> pd.DataFrame:
        """Compute case-deletion diagnostics in closed form.

        With `freq`, one copy of the row is deleted. `cov_type` and `cluster` have no effect here.

        Parameters
        ----------
        dfbetas : bool, default True
            Whether to include a column `dfbetas[name]` for each coefficient.

        Returns
        -------
        pandas.DataFrame
            For each usable row: `leverage`, the `standardized` and the externally `studentized`
            residual, `cook`, `dffits`, and the optional DFBETAS.

        Raises
        ------
        SteadfitError
            If `dfbetas` is not a Boolean.
        """
        root = self.design.factor.invert()
        weights, matrix = self.sample.weights, self.design.matrix
        leverage = np.minimum(weights * matrix.compute_row_norms(root) ** 2, 1.0)
        # Deletion diagnostics are undefined for a row with leverage 1.
        one_minus_leverage = np.where(
            (leverage < 1 - 1e-10) & (self.scale > 0), 1 - leverage, np.nan
        )
        residual = np.sqrt(weights) * (self.observed - self.fitted)
        deleted_deviance = np.maximum(self.deviance - residual**2 / one_minus_leverage, 0.0)
        sigma = np.sqrt(deleted_deviance / (self.df_resid - 1 if self.df_resid > 1 else np.nan))
        with np.errstate(divide="ignore", invalid="ignore"):
            standardized = residual / np.sqrt(self.scale * one_minus_leverage)
            studentized = residual / (sigma * np.sqrt(one_minus_leverage))
            table = {
                "leverage": leverage,
                "standardized": standardized,
                "studentized": studentized,
                "cook": standardized**2 * leverage / (one_minus_leverage * self.design.rank),
                "dffits": studentized * np.sqrt(leverage / one_minus_leverage),
            }
            if validate_boolean("dfbetas", dfbetas):
                check_dense_shape(*root.shape)
                directions = densify(root @ root.T) / compute_row_lengths(root)
                shifts = to_dense_array(MatrixProduct(matrix.tall, matrix.small @ directions))
                shifts *= (studentized * np.sqrt(weights / one_minus_leverage))[:, None]
                names = (f"dfbetas[{name}]" for name in self.design.kept_names)
                table |= dict(zip(names, shifts.T, strict=True))
        return pd.DataFrame(table, index=self.sample.labels)

    def build_export_dict(self) -> dict[str, Any]:
        names = ("scale", "deviance", "fvalue", "f_pvalue")
        values = {name: getattr(self, name) for name in names}
        robust = build_robust_export(self.robust, self.estimates)
        return super().build_export_dict() | values | robust


@record_call
def lm(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    freq: str | None = None,
    cov_type: str | None = None,
    cluster: str | None = None,
    **classes: Unpack[ClassOptions],
) -> LinearFit:
    """Fit a linear model with continuous, class and spline effects.

    Parameters
    ----------
    formula : str
        The model formula, such as `"y ~ a * x"`.
    data : DataFrame or mapping
        A data frame, or a mapping from column name to values.
    weights : str, optional
        The column of precision weights.
    freq : str, optional
        The column of repeat counts.
    cov_type : {"HC0", "HC1", "HC2", "HC3"}, optional
        Use this heteroskedasticity-consistent covariance in every test and interval.
    cluster : str, optional
        The column that identifies independent groups of rows. The covariance is then
        cluster-robust, of type "HC1" unless `cov_type` is given.
    **classes
        The options `coding`, `ref`, `order`, `descending` and `missing`. Each takes one value for
        all class variables, or a dict by variable.

    Returns
    -------
    LinearFit
        The coefficients, tests, LS-means, predictions and diagnostics.

    Raises
    ------
    SteadfitError
        If the formula or an option is invalid, a column is missing, or no row is usable.

    Examples
    --------
    >>> import steadfit as sf
    >>> data = {"y": [1, 3, 4, 5, 9, 10, 11], "a": list("pppqqqq"), "b": list("uuvuvvv")}
    >>> fit = sf.lm("y ~ a * b", data)
    >>> fit.params.round(6).to_dict()
    {'Intercept': 2.0, 'a[T.q]': 3.0, 'b[T.v]': 2.0, 'a[T.q]:b[T.v]': 3.0}
    >>> fit.lsmeans("a")["estimate"].round(6).to_dict()
    {'p': 3.0, 'q': 7.5}
    """
    robust = parse_robust_options(cov_type, cluster, cluster_default="HC1")
    sources = robust.sources if robust else ()
    design = build_design(
        parse_formula(formula),
        data,
        weights=weights,
        freq=freq,
        extra_sources=sources,
        can_absorb=True,
        **classes,
    )
    return fit_linear_design(design, weights, robust).emit_warnings()


def fit_linear_design(
    design: Design, weights: str | None, robust: RobustOptions | None = None
) -> LinearFit:
    """Fit `design` without emitting warnings. `weights` is the name of the weight column."""
    sample, root = design.sample, design.factor.invert()
    observed = sample.evaluate_numeric(design.formula.response)
    row_weights = design.factor_weights
    values, residuals = solve_least_squares(design.matrix, root, observed, row_weights)
    deviance = sum_products(
        residuals, residuals if row_weights is None else row_weights * residuals
    )
    df, notes = sample.nobs - design.rank, build_aliasing_notes(design)
    if not df or _is_exact_fit(design, values, deviance):
        deviance, notes = 0.0, (*notes, EXACT_FIT if df else NO_RESIDUAL_DF)
    estimates = Estimates(values, root, deviance / df if df else math.nan, df)
    if robust is not None:
        estimates, robust_notes = apply_robust_options(
            robust, design, estimates, sample.weights, np.sqrt(sample.weights) * residuals
        )
        notes = (*notes, *robust_notes)
    return LinearFit(
        formula=design.formula.text,
        sample=sample,
        design=design,
        observed=observed,
        fitted=observed - residuals,
        estimates=estimates,
        deviance=deviance,
        weights=weights,
        robust=robust,
        notes=notes,
    )


def _is_exact_fit(design: Design, values: FloatArray, deviance: float) -> bool:
    magnitude = design.factor.column_norms[~design.aliased] @ np.abs(values)
    return bool(math.sqrt(deviance) <= EXACT_FIT_TOLERANCE * magnitude)
