"""The base of the fan and added-variable searches: t statistics along several linear searches."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray
from steadfit.errors import SteadfitError
from steadfit.models.base import Fit
from steadfit.models.lm import LinearFit
from steadfit.results import Result
from steadfit.search.result import Search
from steadfit.solvers.running_residual_products import compute_residual_products

_COLLINEARITY_TOLERANCE = 1e-13  # On one minus the squared partial correlation.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AuxiliarySearch(Result):
    """Several searches of one linear model, and a statistic along each."""

    function_name: ClassVar[str]

    fit: LinearFit
    statistics: pd.DataFrame  # By subset size, with a column for each search.
    reference_search: Search[LinearFit]  # Any one of the searches, for the step axis of plots.
    options: Mapping[str, Any]

    @property
    def formula(self) -> str:
        """The formula of the searched fit."""
        return self.fit.formula

    def __repr__(self) -> str:
        return f"<{self.title}: {self.formula}>"

    def _create_blind_view(self, column: str) -> Result:
        raise SteadfitError(
            f"{self.function_name} has no blind view. Use forward_search, or leave {column} out of "
            "the formula."
        )


def validate_linear_fit(fit: object, function_name: str) -> None:
    """Raise unless `fit` is the result of `lm`, with the model-based covariance."""
    if not isinstance(fit, LinearFit):
        actual = fit.model if isinstance(fit, Fit) else type(fit).__name__
        raise SteadfitError(f"{function_name} needs a fit made by sf.lm, not by {actual}.")
    if fit.robust is not None:
        raise SteadfitError(
            f"{function_name} monitors t statistics that assume independent errors of constant "
            "variance, so it would ignore cov_type and cluster. Fit without those options."
        )


def compute_path_cross_products(
    search: Search[LinearFit], u: FloatArray, v: FloatArray
) -> FloatArray:
    """Return at each step the cross-products uu, uv and vv of the residuals of `u` and `v`."""
    adapter, path = search.adapter, search.path
    assert adapter.standardized_design is not None
    root_weights = np.sqrt(search.units.repeat_rows(search.fit.sample.weights))[:, None]
    x = adapter.standardized_design * root_weights
    columns = search.units.repeat_rows(np.column_stack([u, v])) * root_weights
    move_counts = np.searchsorted(path.moves[:, 0], path.sizes, side="right")
    half_subset = path.build_subset(max(adapter.half_size, path.sizes[0]))
    return compute_residual_products(x, columns, path.moves[:, 1:], move_counts, half_subset)


def compute_added_variable_t(
    search: Search[LinearFit], yy: FloatArray, xy: FloatArray, xx: FloatArray
) -> pd.Series:
    """Return the t statistic of an added column x, from residual cross-products with y."""
    df = search.sizes - search.adapter.rank - 1
    determinant = yy * xx - xy**2
    is_defined = (df > 0) & (yy > 0) & (determinant > _COLLINEARITY_TOLERANCE * yy * xx)
    t_values = xy * np.sqrt(df / np.where(is_defined, determinant, np.nan))
    return pd.Series(t_values, pd.Index(search.sizes, name="m"))
