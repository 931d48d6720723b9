"""The fan plot: the score test of each power of the response, along its own search."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from steadfit.arrays import FloatArray
from steadfit.design.expressions import Expression, parse_expression
from steadfit.design.tokens import split_top_level
from steadfit.errors import SteadfitError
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
from steadfit.search.result import Search
from steadfit.solvers.linalg.qr import compute_r_factor
from steadfit.validation import validate_choice, validate_number

_MAX_ABSOLUTE_POWER = 10
# A smaller power, such as a rounding error of `np.arange`, would round every response to 1.
_MIN_NONZERO_POWER = 1e-6


@dataclass(frozen=True, eq=False)
class PowerFamily:
    """Each power of y is, up to a linear map, (exp(k l) - 1) / k for some logarithms l.

    For Box and Cox (1964), l = log y and k is the power. For Yeo and Johnson (2000),
    l = sign(y) log(1 + |y|), and k is the power, minus 2 where y is negative.
    """

    name: str
    logs: FloatArray

    @classmethod
    def from_fit(cls, fit: LinearFit, name: str) -> "PowerFamily":
        y, response = fit.observed, fit.design.formula.response.text
        name = validate_choice("family", name, ("auto", "box-cox", "yeo-johnson"))
        if name != "yeo-johnson" and y.min() > 0:
            return cls("box-cox", np.log(y))
        if name == "box-cox":
            raise SteadfitError(
                f"Box-Cox powers need a positive response, but {response} is {y.min():g} in row "
                f'{fit.sample.labels[int(y.argmin())]}. Use family="yeo-johnson", or a glm.'
            )
        return cls("yeo-johnson", np.sign(y) * np.log1p(np.abs(y)))

    @property
    def is_box_cox(self) -> bool:
        return self.name == "box-cox"

    def compute_exponents(self, power: float) -> FloatArray | float:
        return power if self.is_box_cox else np.where(self.logs < 0, power - 2, power)

    def format_response(self, response: Expression, power: float) -> str:
        if not self.is_box_cox:
            return f"yeo_johnson({response.text}, {power:.15g})"
        base = response.text if response.column else f"({response.text})"
        return f"log({response.text})" if power == 0 else f"I({base}^{power:.15g})"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fan(AuxiliarySearch):
    """The result of `fan_search`."""

    title = "Fan plot"
    function_name = "fan_search"
    view_path = "search.auxiliary:FanView"

    _searches: Mapping[float, Search[LinearFit]]
    _family: PowerFamily

    @property
    def family(self) -> str:
        """The family of powers that was used: "box-cox" or "yeo-johnson"."""
        return self._family.name

    @property
    def scores(self) -> pd.DataFrame:
        """The score statistic by subset size and power. A positive one favours a higher power."""
        return self.statistics.copy()

    @property
    def searches(self) -> dict[float, Search[LinearFit]]:
        """For each power, the forward search of the model with that response."""
        return dict(self._searches)

    @property
    def table(self) -> pd.DataFrame:
        """For each power: the score with and without its outliers, their count, and `llf`."""
        records = [
            (
                self.statistics[power].iloc[-1],
                len(search.outliers),
                self.statistics[power].loc[search.clean_size],
                _compute_mixture_llf(search, power, self._family),
            )
            for power, search in self._searches.items()
        ]
        columns = ["score", "outliers", "clean_score", "llf"]
        return pd.DataFrame(records, self.statistics.columns.copy(), columns)

    @property
    def best(self) -> float:
        """The power that maximizes `llf`, a log-likelihood that penalizes each outlier."""
        table = self.table.sort_values(["llf", "outliers"], ascending=[False, True], kind="stable")
        return float(table.index[0])

    def to_dict(self) -> dict[str, Any]:
        """Return the main results as JSON types."""
        results = {
            "family": self.family,
            "best": self.best,
            "outliers": self._searches[self.best].outliers,
            "powers": self.table.reset_index().to_dict("records"),
        }
        return dict(convert_to_json_types(results))


@guard_interrupts
def fan_search(
    fit: LinearFit,
    *,
    powers: Iterable[float] = (-1, -0.5, 0, 0.5, 1),
    family: str = "auto",
    rule: str = "adaptive",
    start_size: int | None = None,
    candidates: int = 1000,
    seed: int = 0,
) -> Fan:
    """Search a linear model once for each power transformation of its response.

    Under the wrong transformation valid rows appear to be outliers, and outliers can favour the
    wrong transformation.

    Parameters
    ----------
    fit : LinearFit
        The result of `lm`, with an intercept.
    powers : iterable of float, default (-1, -0.5, 0, 0.5, 1)
        The powers, between -10 and 10. The power 0 is the logarithm.
    family : {"auto", "box-cox", "yeo-johnson"}, default "auto"
        The transformation family. "auto" selects Box-Cox if the response is positive.
    rule : {"adaptive", "normal"}, default "adaptive"
        The outlier detection rule of each search.
    start_size : int, optional
        The size of the robust initial subset, from p to n. For a linear model the default is 3p +
        1.
    candidates : int, default 1000
        The number of random trials of the robust fit.
    seed : int, default 0
        The seed of the random trials.

    Returns
    -------
    Fan
        The score statistics by subset size and power, the best power, and each power's search.

    Raises
    ------
    SteadfitError
        If `fit` is not a linear model with an intercept, an option is invalid, or `family` is
        "box-cox" and the response is not positive.

    Examples
    --------
    >>> import steadfit as sf
    >>> fan = sf.fan_search(sf.lm("volume ~ log(girth) + log(height)", sf.datasets.load("trees")))
    >>> fan.best
    0.0
    >>> fan.searches[0].formula
    'log(volume) ~ log(girth) + log(height)'
    """
    validate_linear_fit(fit, "fan_search")
    powers = _validate_powers(powers)
    _validate_model(fit)
    power_family = PowerFamily.from_fit(fit, family)
    options: dict[str, Any] = {"start_size": start_size, "candidates": candidates, "seed": seed}
    options["rule"] = rule
    searches = {
        power: forward_search(_fit_transformed_response(fit, power, power_family), **options)
        for power in powers
    }
    scores = {
        power: _compute_score_statistics(search, power, power_family)
        for power, search in searches.items()
    }
    return Fan(
        fit=fit,
        statistics=pd.DataFrame(scores).rename_axis(columns="power"),
        reference_search=searches[powers[0]],
        options={"powers": tuple(powers), "family": family} | options,
        _family=power_family,
        _searches=searches,
    )


def _validate_powers(powers: Iterable[float] | float) -> list[float]:
    items = powers if isinstance(powers, Iterable) and not isinstance(powers, str) else [powers]
    values = [
        validate_number("Each power", item, -_MAX_ABSOLUTE_POWER, _MAX_ABSOLUTE_POWER)
        for item in items
    ]
    if not values:
        raise SteadfitError("powers must list at least one power, as in powers=(0, 0.5, 1).")
    return sorted({power if abs(power) >= _MIN_NONZERO_POWER else 0.0 for power in values})


def _validate_model(fit: LinearFit) -> None:
    design, response = fit.design, fit.design.formula.response.text
    if np.ptp(fit.observed) == 0:
        raise SteadfitError(f"{response} is constant, so every power of it fits equally well.")
    if not design.formula.intercept:
        with_constant = compute_r_factor(np.column_stack([design.x, np.ones(fit.sample.size)]))
        if not with_constant.aliased[-1]:
            raise SteadfitError(
                f"Without an intercept, the best power would depend on the units of {response}. "
                "Add the intercept to the formula."
            )
    if fit.df_resid < 2:
        raise SteadfitError(
            f"The score test needs 2 residual degrees of freedom, and the fit has {fit.df_resid}. "
            "Use more rows or fewer terms."
        )


def _fit_transformed_response(fit: LinearFit, power: float, family: PowerFamily) -> LinearFit:
    """Fit y to this `power`, which ranks rows as the Box-Cox transformation does."""
    if power == 1:
        return fit
    formula = fit.design.formula
    response_text = family.format_response(formula.response, power)
    formula_text = f"{response_text} ~ {split_top_level(formula.text, '~')[1]}"
    formula = replace(formula, text=formula_text, response=parse_expression(response_text))
    return fit_linear_design(replace(fit.design, formula=formula), fit.weights)


def _compute_score_statistics(
    search: Search[LinearFit], power: float, family: PowerFamily
) -> pd.Series:
    """Return minus the t of the constructed variable, with each subset's geometric mean G.

    Up to a factor, the response is u = (y^λ - 1) / λ and the constructed variable is
    du/dλ - u log G. Box-Cox scores are scale-invariant, so y is scaled to preserve precision.
    """
    logs = family.logs - (np.median(family.logs) if family.is_box_cox else 0.0)
    products = family.compute_exponents(power) * logs
    u, v = logs * special.exprel(products), logs**2 * special.hyp1f1(2, 3, products) / 2
    uu, uv, vv = compute_path_cross_products(search, u, v).T
    sizes, units, signs = search.path.moves.T
    log_sums = np.bincount(sizes, signs * search.units.repeat_rows(logs)[units]).cumsum()
    log_mean = log_sums[search.sizes] / search.sizes
    xy, xx = uv - log_mean * uu, vv - 2 * log_mean * uv + log_mean**2 * uu
    return -compute_added_variable_t(search, uu, xy, xx)


def _compute_mixture_llf(search: Search[LinearFit], power: float, family: PowerFamily) -> float:
    """Return the log-likelihood of y, if the flagged rows are uniform over the range of log y."""
    freq, flagged, logs = search.fit.sample.freq, search.flagged, family.logs
    row_count, outlier_count = freq.sum(), freq[flagged].sum()
    log_jacobians = family.compute_exponents(power) * logs
    if family.is_box_cox:  # The searched response is y to the power, not divided by it.
        log_jacobians += math.log(abs(power) or 1.0)
    clean_llf = search.clean_fit.llf + freq[~flagged] @ log_jacobians[~flagged]
    outlier_fraction = outlier_count / row_count
    mixing_llf = special.xlogy(outlier_count, outlier_fraction) + special.xlogy(
        row_count - outlier_count, 1 - outlier_fraction
    )
    return float(
        clean_llf
        + mixing_llf
        - outlier_count * math.log(np.ptp(logs))
        - freq @ (logs if family.is_box_cox else np.abs(logs))
    )
