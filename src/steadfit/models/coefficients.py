"""A fit with named coefficients, and predictions with limits."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import BoolArray, FloatArray
from steadfit.design.dense_limit import check_dense_shape
from steadfit.design.sample import Sample
from steadfit.frames import create_name_index
from steadfit.inference.wald import Estimates, build_inference_table
from steadfit.models.base import Fit
from steadfit.notes import Note
from steadfit.solvers.linalg.storage import build_identity, densify

NO_RESIDUAL_DF = Note(
    "no_residual_df",
    "There are no residual degrees of freedom, so standard errors and tests are NaN. "
    "Use more rows or fewer terms.",
)
EXACT_FIT = Note(
    "exact_fit", "The model fits exactly: the residual variance is zero, so the tests are NaN."
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CoefficientFit(Fit):
    """A fit with named coefficients and Wald inference."""

    estimates: Estimates

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The names of all coefficients, including aliased ones."""

    @property
    @abstractmethod
    def _information_criteria(self) -> tuple[float, float]:
        """AIC and BIC, from `compute_information_criteria`."""

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return self._information_criteria[0]

    @property
    def bic(self) -> float:
        """Schwarz's Bayesian information criterion."""
        return self._information_criteria[1]

    @property
    def _estimated_mask(self) -> BoolArray:
        """The mask of `names` that are present in `estimates`."""
        return np.ones(len(self.names), dtype=bool)

    @property
    def _aliased_fill_values(self) -> FloatArray:
        """The values that `params` reports for aliased coefficients."""
        return np.full(len(self.names), np.nan)

    @cached_property
    def _values_and_errors(self) -> tuple[FloatArray, FloatArray]:
        identity = build_identity(self.estimates.root)
        values, errors = self._aliased_fill_values, np.full(len(self.names), np.nan)
        values[self._estimated_mask] = self.estimates.values
        errors[self._estimated_mask] = self.estimates.compute_standard_errors(identity)
        return values, errors

    @cached_property
    def _columns(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The values, errors and df. In a mixed model the df cost another pass over the rows."""
        df = np.full(len(self.names), np.nan)
        identity = build_identity(self.estimates.root)
        df[self._estimated_mask] = self.estimates.compute_row_df(identity)
        return *self._values_and_errors, df

    def _build_inference_series(self, column: str) -> pd.Series:
        return self._build_series(build_inference_table(*self._columns, 0.05)[column])

    def _build_series(self, values: FloatArray) -> pd.Series:
        return pd.Series(values.copy(), create_name_index(self.names), copy=False)

    @property
    def params(self) -> pd.Series:
        """The coefficients. An aliased one is NaN, or zero under `coding="glm"`."""
        return self._build_series(self._values_and_errors[0])

    @property
    def bse(self) -> pd.Series:
        """The coefficients' standard errors."""
        return self._build_series(self._values_and_errors[1])

    @property
    def tvalues(self) -> pd.Series:
        """Each coefficient divided by its standard error."""
        return self._build_inference_series("t")

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values of the coefficients."""
        return self._build_inference_series("p")

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Compute Wald confidence limits of the coefficients.

        Parameters
        ----------
        alpha : float, default 0.05
            The confidence level of the limits is `1 - alpha`.

        Returns
        -------
        pandas.DataFrame
            The columns `lower` and `upper`, indexed by coefficient.

        Raises
        ------
        SteadfitError
            If `alpha` is not between 0 and 1.
        """
        return self.coefficient_table(alpha)[["lower", "upper"]]

    def cov_params(self) -> pd.DataFrame:
        """Compute the covariance matrix of the coefficients.

        Returns
        -------
        pandas.DataFrame
            A square table, with NaN for coefficients that have no standard error.
        """
        root, names = self.estimates.root, list(self.names)
        check_dense_shape(len(names), len(names))
        covariance = np.full((len(names), len(names)), np.nan)
        covariance[np.ix_(self._estimated_mask, self._estimated_mask)] = (
            self.estimates.scale * densify(root @ root.T)
        )
        is_undefined = np.isnan(self._values_and_errors[1])
        return pd.DataFrame(
            np.where(is_undefined | is_undefined[:, None], np.nan, covariance), names, names
        )

    def _build_estimate_frame(self, table: dict[str, FloatArray], index: Any) -> pd.DataFrame:
        """Build a frame of estimates. Normal tests have a `z` column and no `df` column."""
        if math.isinf(self.estimates.df) and not np.isfinite(table["df"]).any():
            table = {"z" if name == "t" else name: table[name] for name in table if name != "df"}
        values = np.array(list(table.values()), dtype=float).T
        return pd.DataFrame(values, index, create_name_index(table), copy=False)

    def coefficient_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate the coefficients with their standard errors, tests and limits.

        Parameters
        ----------
        alpha : float, default 0.05
            The confidence level of the limits is `1 - alpha`.

        Returns
        -------
        pandas.DataFrame
            The columns `estimate`, `se`, `df`, `t`, `p`, `lower` and `upper`. Normal tests have `z`
            instead of `df` and `t`.

        Raises
        ------
        SteadfitError
            If `alpha` is not between 0 and 1.
        """
        index = create_name_index(self.names).rename("coefficient")
        return self._build_estimate_frame(build_inference_table(*self._columns, alpha), index)

    def list_coefficients(self) -> list[tuple[str, float, float]]:
        return list(zip(self.names, *self._values_and_errors, strict=True))

    def tables(self) -> dict[str, pd.DataFrame]:
        return super().tables() | {"coefficients": self.coefficient_table(self.limit_alpha)}

    def build_export_dict(self) -> dict[str, Any]:
        series = {name: getattr(self, name) for name in ("params", "bse", "tvalues", "pvalues")}
        limits = {name: list(pair) for name, *pair in self.conf_int(self.limit_alpha).itertuples()}
        values_by_name = {name: values.to_dict() for name, values in series.items()}
        intervals = {"conf_int": limits, "conf_level": round(1 - self.limit_alpha, 15)}
        return super().build_export_dict() | values_by_name | intervals


def compute_normal_llf(sample: Sample, deviance: float) -> float:
    """Return the maximized normal log-likelihood for the weighted sum of squares `deviance`."""
    if not deviance:
        return math.inf
    precision = sample.freq @ np.log(sample.weights) if sample.is_weighted else 0.0
    log_variance_term = math.log(2 * math.pi * deviance / sample.nobs) + 1
    return float(precision - sample.nobs * log_variance_term) / 2
