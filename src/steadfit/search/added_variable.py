"""Added-variable t statistics, which keep their t distribution along a search."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from steadfit.design.layout import Layout
from steadfit.errors import SteadfitError, format_list
from steadfit.inference.wald import compute_critical_value
from steadfit.interrupts import guard_interrupts
from steadfit.models.lm import LinearFit, fit_linear_design
from steadfit.rendering.files import convert_to_json_types
from steadfit.search.api import forward_search
from steadfit.search.auxiliary_search import (
    AuxiliarySearch,
    compute_added_variable_t,
    compute_path_cross_products,
    validate_linear_fit,
)

_SIGNIFICANCE_LEVEL = 0.01


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AddedVariables(AuxiliarySearch):
    """The result of `added_variable_search`."""

    title = "Added-variable t statistics"
    function_name = "added_variable_search"
    view_path = "search.auxiliary:AddedVariablesView"

    @property
    def tvalues(self) -> pd.DataFrame:
        """By subset size: each coefficient's t in the full model, on subsets chosen without it."""
        return self.statistics.copy()

    @property
    def table(self) -> pd.DataFrame:
        """Each t on all rows, whether it is significant at 1%, and the m since which that holds."""
        df = np.maximum(self.statistics.index.to_numpy() - self.fit.design.rank, 1.0)
        is_significant = self.statistics.abs().gt(
            compute_critical_value(df, _SIGNIFICANCE_LEVEL), axis=0
        )
        is_stable = (is_significant == is_significant.iloc[-1])[::-1].cummin()[::-1]
        columns = {"t": self.statistics.iloc[-1], "significant": is_significant.iloc[-1]}
        return pd.DataFrame(columns | {"since": is_stable.idxmax()})

    def to_dict(self) -> dict[str, Any]:
        """Return `table` as JSON types."""
        return dict(convert_to_json_types(self.table.to_dict("index")))


@guard_interrupts
def added_variable_search(
    fit: LinearFit,
    *,
    coefficients: Iterable[str] | None = None,
    start_size: int | None = None,
    candidates: int = 1000,
    seed: int = 0,
) -> AddedVariables:
    """Monitor each t statistic of a linear model along a search that omits its column.

    An ordinary search selects the rows that best fit the full model, which inflates its t
    statistics. Added-variable t statistics keep their null distribution at each step.

    Parameters
    ----------
    fit : LinearFit
        The result of `lm`.
    coefficients : iterable of str, optional
        The coefficients to monitor; by default all but the intercept.
    start_size : int, optional
        The size of the robust initial subset, from p to n. For a linear model the default is 3p +
        1.
    candidates : int, default 1000
        The number of random trials of the robust fit.
    seed : int, default 0
        The seed of the random trials.

    Returns
    -------
    AddedVariables
        The t statistics by subset size and coefficient.

    Raises
    ------
    SteadfitError
        If `fit` is not a linear model, a coefficient is unknown, or an option is invalid.

    Examples
    --------
    >>> import steadfit as sf
    >>> fit = sf.lm("Y ~ X1 + X2 + X3", sf.datasets.load("hbk"))
    >>> sf.added_variable_search(fit).table["significant"].to_dict()
    {'X1': False, 'X2': False, 'X3': True}
    """
    validate_linear_fit(fit, "added_variable_search")
    names = _validate_coefficient_names(fit, coefficients)
    options: dict[str, Any] = {"start_size": start_size, "candidates": candidates, "seed": seed}
    t_values = {}
    for name in names:
        search = forward_search(_fit_without_column(fit, name), rule="normal", **options)
        column = fit.design.x[:, fit.design.kept_names.index(name)]
        products = compute_path_cross_products(search, fit.observed, column)
        t_values[name] = compute_added_variable_t(search, *products.T)
    return AddedVariables(
        fit=fit,
        statistics=pd.DataFrame(t_values).rename_axis(columns="coefficient"),
        reference_search=search,
        options={"coefficients": names} | options,
    )


def _validate_coefficient_names(
    fit: LinearFit, coefficients: Iterable[str] | str | None
) -> list[str]:
    estimated = fit.design.kept_names
    if coefficients is None:
        coefficients = estimated[fit.design.formula.intercept :]
    is_list = isinstance(coefficients, Iterable) and not isinstance(coefficients, str)
    names: list[Any] = list(coefficients) if is_list else [coefficients]
    if unknown := [name for name in names if name not in estimated]:
        raise SteadfitError(
            f"The fit estimates no coefficient {format_list(map(repr, unknown))}. "
            f"It has {format_list(map(repr, estimated), 20)}."
        )
    if not names:
        raise SteadfitError(
            "There is no coefficient to monitor. Name one in coefficients, or add a term."
        )
    return list(dict.fromkeys(names))


def _fit_without_column(fit: LinearFit, name: str) -> LinearFit:
    """Fit without the column `name`, and without the aliased ones, which would replace it."""
    design, layout = fit.design, fit.design.layout
    kept = ~design.aliased & (np.array(design.names) != name)
    names = tuple(other for other in design.kept_names if other != name)
    reduced_layout = Layout(
        layout.effects,
        layout.coding[:, kept],
        names,
        layout.effect_indices[kept],
        layout.overspecified[kept],
    )
    return fit_linear_design(replace(design, layout=reduced_layout), fit.weights)
