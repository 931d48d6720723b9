"""The result of reduced monotonic regression."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.declarations.models.redmon import DECLARATION
from steadfit.design.expressions import Expression
from steadfit.errors import SteadfitError
from steadfit.inference.trend.calibration import select_null
from steadfit.models.base import Fit
from steadfit.models.redmon.bootstrap import StepBootstrap, bootstrap_steps
from steadfit.models.redmon.data import StepData
from steadfit.models.redmon.estimation import StepEstimate, build_notes, estimate_steps
from steadfit.models.redmon.options import RedmonOptions
from steadfit.models.redmon.tables import build_level_table, build_path_table, build_survival_table
from steadfit.prediction.steps import StepPredictor, validate_step_prediction
from steadfit.solvers.step_levels import fit_fixed_levels
from steadfit.validation import validate_number

_SPAN_TOLERANCE = 1e-8  # The relative residual of a vector that lies in the span of the covariates.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class StepFit(Fit):
    """The result of `redmon`.

    It has no standard errors, because the steps were chosen from the data. See `bootstrap`.

    Attributes
    ----------
    pvalue : float
        The p-value for the null hypothesis of no trend.
    alpha : float
        The probability of a false trend: specified, or implied by `sls`.
    """

    declaration = DECLARATION

    estimate: StepEstimate
    pvalue: float
    min_pvalue: float  # Lower bound set by the number of draws.
    alpha: float

    @property
    def options(self) -> RedmonOptions:
        """The validated options of `redmon`."""
        return self.estimate.options

    @property
    def source(self) -> Expression:
        """The expression of the predictor."""
        return self.estimate.data.axis.source

    @property
    def family(self) -> str:
        """The likelihood: "gaussian", "binomial", "poisson", "gamma" or "cox"."""
        return self.estimate.data.family.name

    @property
    def is_gaussian(self) -> bool:
        return self.estimate.data.family.distribution.is_gaussian

    @property
    def statistics(self) -> Mapping[str, str]:
        family = self.estimate.data.family
        if self.is_gaussian:
            return super().statistics
        labels = {"deviance": "-2 log partial likelihood" if family.is_survival else "Deviance"}
        if family.distribution.is_proportion:
            labels["information_value"] = "Information value"
        return labels

    @property
    def method(self) -> str:
        """The requested direction: "up", "down" or "best"."""
        return self.options.method

    def can_fit_effects(self, effects: FloatArray) -> bool:
        """Whether `adjust` spans `effects`, or they follow a predictor whose direction is free."""
        data = self.estimate.data
        if data.design is not None:
            residuals = effects - data.design.x @ np.linalg.lstsq(data.design.x, effects)[0]
            if np.abs(residuals).max() <= _SPAN_TOLERANCE * np.abs(effects).max():
                return True
        by_predictor = pd.Series(effects).groupby(data.x)
        return self.method == "best" and bool(by_predictor.nunique().max() == 1)

    @property
    def null(self) -> str:
        """The null distribution that was used: "permutation" or "normal"."""
        return select_null(self.estimate.problem.ordered, self.options.null)

    @property
    def direction(self) -> str:
        """The direction of the isotonic fit: "up" or "down"."""
        return "up" if self.estimate.selection.path.is_increasing else "down"

    @property
    def sls(self) -> float:
        """The significance level to stay: the p-value threshold for retaining a step."""
        return self.options.sls or math.exp(self.estimate.log_sls)

    @property
    def cuts(self) -> FloatArray:
        """The cut points, midway between adjacent levels. A cut belongs to the level above it.

        For a class predictor they lie between the indices of the classes, which start at 0.
        """
        return self.estimate.cuts

    @property
    def reference_level(self) -> int:
        """The number of the level with which the others are compared."""
        return self.options.find_reference(len(self.estimate.level_starts)) + 1

    @property
    def levels(self) -> pd.DataFrame:
        """A row for each level, in the order of x, and last for the level of missing values.

        `mean` is unadjusted. The ratio to the reference level is adjusted for the covariates.
        """
        estimate, reference = self.estimate, self.reference_level - 1
        return build_level_table(estimate, estimate.problem, estimate.reduced, reference)

    @property
    def isotonic_levels(self) -> pd.DataFrame:
        """The same table as `levels`, for the isotonic fit before any merge."""
        estimate, isotonic = self.estimate, self.estimate.selection.isotonic
        reference_row = estimate.level_starts[self.reference_level - 1]
        reference = int(np.searchsorted(isotonic.levels.starts, reference_row))
        return build_level_table(estimate, estimate.problem.ordered, isotonic, reference)

    @property
    def isotonic(self) -> pd.Series:
        """The isotonic fit of each usable row."""
        problem, fit = self.estimate.problem, self.estimate.selection.isotonic
        if problem.ordered is not problem:
            fit = fit_fixed_levels(problem, problem.append_missing_level(fit.levels.starts))
        return self.sample.to_series(self.estimate.compute_row_means(fit), "isotonic")

    @property
    def path(self) -> pd.DataFrame:
        """The merges from the isotonic fit to one level, indexed by the preceding level count.

        `cut` is the step that the merge removes, `sum_sq` or `lr` the increase in the deviance,
        `sse` or `deviance` its value after the merge, and `merged` whether the fit applied it. `p`
        is nominal: compare it with `sls`, not with `alpha`.
        """
        return build_path_table(self.estimate)

    @property
    def adjustment(self) -> pd.DataFrame:
        """The `coefficient` of each column of `adjust` and, for a log or logit link, its ratio."""
        data = self.estimate.data
        names = [] if data.design is None else data.design.kept_names[1:]
        coefficients = self.estimate.compute_coefficients(self.estimate.reduced)
        table = pd.DataFrame({"coefficient": coefficients}, index=pd.Index(names, name="term"))
        if not self.is_gaussian:
            with np.errstate(over="ignore"):
                table[data.family.contrast_name] = np.exp(coefficients)
        return table

    @property
    def information_value(self) -> float:
        """The sum of the levels' `iv`. It is NaN unless the family is binomial."""
        levels = self.levels
        return float(levels["iv"].sum()) if "iv" in levels else math.nan

    @property
    def deviance(self) -> float:
        """The residual sum of squares, the deviance, or -2 times the partial log-likelihood."""
        exponent = 2 * self.estimate.problem.rows.scaling.exponent
        return math.ldexp(self.estimate.reduced.levels.deviance, exponent)

    @property
    def df_resid(self) -> int:
        """Observations minus levels and coefficients. The selection of the cuts is not counted."""
        reduced = self.estimate.reduced
        return self.nobs - len(reduced.levels.means) - len(reduced.coefficients)

    @property
    def scale(self) -> float:
        """The deviance per residual degree of freedom, or 1 for counts and survival times."""
        if self.estimate.data.family.has_fixed_scale:
            return 1.0
        return self.deviance / self.df_resid if self.df_resid > 0 else math.nan

    @property
    def sigma(self) -> float:
        """The square root of `scale`: for Gaussian errors, the residual standard deviation."""
        return math.sqrt(self.scale)

    @property
    def rsquared(self) -> float:
        """The proportion of the deviance of the flat fit that the steps explain."""
        flat = fit_fixed_levels(self.estimate.problem, np.zeros(1, np.int64)).levels.deviance
        return max(1 - self.estimate.reduced.levels.deviance / flat, 0.0) if flat else math.nan

    @property
    def resid(self) -> pd.Series:
        """Observed minus fitted. For survival times, the martingale residual."""
        estimate, problem = self.estimate, self.estimate.problem
        if problem.time is None:
            return super().resid
        residuals, eta = np.empty(self.sample.size), estimate.reduced.compute_predictor(problem)
        residuals[estimate.sort_order] = problem.compute_terms(eta).scores / problem.rows.weights
        return self.sample.to_series(residuals, "residual")

    @cached_property
    def step_predictor(self) -> StepPredictor:
        estimate, data = self.estimate, self.estimate.data
        coefficients = estimate.compute_coefficients(estimate.reduced)
        if data.design is not None:
            coefficients = np.append(-estimate.transform.centre @ coefficients, coefficients)
        means = estimate.compute_level_means(estimate.reduced)
        encoder = None if data.design is None else data.design.encoder
        function = data.axis, self.cuts, means, data.family.link
        return StepPredictor(self.sample.inputs, *function, data.offsets, encoder, coefficients)

    def build_predictor(self, needs_limits: bool = True) -> StepPredictor:
        return self.step_predictor

    def predict(
        self, new: Any = None, *, interval: str | None = None, scale: str = "response"
    ) -> pd.Series:
        """Predict the mean of each row, from its level, its covariates and its offset.

        The first and last levels extend beyond the range of the data. For survival times, the mean
        is the hazard relative to that of an average row.

        Parameters
        ----------
        new : DataFrame or mapping, optional
            Rows to predict. The default is the fitted rows.
        interval : None
            Not supported. Use `bootstrap` for a band.
        scale : {"response", "link"}, default "response"
            Predict the mean or the linear predictor.

        Returns
        -------
        Series
            One prediction per row; NaN where a value is missing and has no level.

        Raises
        ------
        SteadfitError
            If `interval` is given, or a column is absent from `new` or invalid.
        """
        if new is not None:
            return self.step_predictor.predict(new, interval=interval, scale=scale)
        if not validate_step_prediction(interval, scale):
            return self.fittedvalues
        with np.errstate(divide="ignore"):
            eta = self.step_predictor.link.compute_predictor(self.fitted)
        return self.sample.to_series(eta, "fit")

    def assign_levels(self, new: Any = None) -> pd.Series:
        """Return the number of each row's level, which indexes `levels`.

        Parameters
        ----------
        new : DataFrame or mapping, optional
            Rows with the predictor. The default is the fitted rows.

        Returns
        -------
        Series
            Nullable integers; missing where the predictor is missing and has no level.

        Raises
        ------
        SteadfitError
            If the predictor is absent from `new` or invalid.
        """
        predictor, sample = self.step_predictor, self.sample
        if new is not None:
            sample = predictor.inputs.select_rows(new, [self.source], predictor.missing_levels)
        numbers = predictor.find_row_levels(sample).astype(float) + 1
        if new is None:
            return sample.to_series(numbers, "level").astype("Int64")
        return pd.Series(sample.expand_to_input(numbers), sample.index, "Int64", "level")

    def survival(self, times: Any = None, *, alpha: float = 0.05) -> pd.DataFrame:
        """Return the unadjusted Kaplan-Meier curve of each level.

        Parameters
        ----------
        times : float or sequence of float, optional
            The times. The default is each level's event times and its last follow-up.
        alpha : float, default 0.05
            The log-log limits have level 1 - `alpha`. They treat the levels as given.

        Returns
        -------
        DataFrame
            By `level` and `time`: `at_risk`, `events` since the previous time, `survival`, `lower`
            and `upper`. The last three are NaN after a level's last follow-up.

        Raises
        ------
        SteadfitError
            If the response is not a survival time, or a time is negative.
        """
        if self.estimate.data.time is None:
            raise SteadfitError(
                f"Survival curves need a response Surv(time, status), but the family of "
                f"{self.formula!r} is {self.family}."
            )
        if times is not None:
            times = np.unique([validate_number("times", time, 0) for time in np.ravel(times)])
        return build_survival_table(self.estimate, times, alpha)

    def refit(self, rows: IntArray) -> "StepFit":
        """Fit a subset of the rows with the same options.

        Parameters
        ----------
        rows : ndarray of int
            Indices among the usable rows. A repeated index counts repeatedly.

        Returns
        -------
        StepFit
            The fit to those rows, with the steps selected again.
        """
        return fit_steps(self.estimate.data.select_rows(rows), self.options)

    def bootstrap(
        self, resamples: int = 1000, *, alpha: float = 0.05, seed: int = 0
    ) -> StepBootstrap:
        """Select the steps again in resamples of the rows, at this fit's `sls`.

        Parameters
        ----------
        resamples : int, default 1000
            Number of resamples, from 1 to 100,000.
        alpha : float, default 0.05
            The pointwise band and the limits of the cuts have level 1 - `alpha`.
        seed : int, default 0
            Seed of the resampling.

        Returns
        -------
        StepBootstrap
            The frequency of each level count and each cut, and the band, which
            ``fit.plot(band=result)`` draws.

        Raises
        ------
        SteadfitError
            If `resamples`, `alpha` or `seed` is out of range.

        Examples
        --------
        >>> import steadfit as sf
        >>> result = sf.redmon("dist ~ speed", sf.datasets.load("cars")).bootstrap()
        >>> int(result.levels.idxmax()), list(result.band)
        (3, ['fit', 'lower', 'upper'])
        """
        return bootstrap_steps(self.estimate, resamples, alpha, seed)

    def compute_row_columns(self) -> dict[str, FloatArray]:
        return {"isotonic": self.isotonic.to_numpy()} | super().compute_row_columns()

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the result tables.

        Returns
        -------
        dict of str to DataFrame
            `rows`, `levels` (with `cut_below` and `cut_above`), `isotonic_levels` and `path`, and
            `adjustment` and `survival` where they apply.
        """
        data, levels = self.estimate.data, self.levels
        edges = np.r_[np.nan, self.cuts, np.nan, np.nan][: len(levels) + 1]
        tables = super().tables() | {
            "levels": levels.assign(cut_below=edges[:-1], cut_above=edges[1:]),
            "isotonic_levels": self.isotonic_levels,
            "path": self.path,
        }
        tables |= {} if data.design is None else {"adjustment": self.adjustment}
        return tables | ({} if data.time is None else {"survival": self.survival()})

    def build_export_dict(self) -> dict[str, Any]:
        names = ("family", "method", "direction", "alpha", "sls", "null", "pvalue", "deviance")
        levels = self.levels
        return (
            super().build_export_dict()
            | {name: getattr(self, name) for name in (*names, "df_resid")}
            | {"params": levels["mean"], "cuts": self.cuts}
            | {"levels": levels.reset_index().to_dict("records")}
            | {"adjustment": self.adjustment["coefficient"]}
        )


def fit_steps(data: StepData, options: RedmonOptions) -> StepFit:
    """Select and estimate the steps, without warnings."""
    estimate, null = estimate_steps(data, options)
    return StepFit(
        formula=data.formula.text,
        sample=data.sample,
        observed=data.response.values,
        fitted=estimate.compute_row_means(estimate.reduced),
        notes=tuple(build_notes(estimate, null)),
        estimate=estimate,
        pvalue=null.compute_pvalue(estimate.selection.path.min_log_p),
        min_pvalue=null.min_pvalue,
        alpha=options.alpha or null.compute_pvalue(estimate.log_sls),
    )
