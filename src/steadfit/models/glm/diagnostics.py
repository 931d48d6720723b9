"""GLM diagnostics: deviances, likelihood, dispersion, residuals and influence."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray
from steadfit.inference.information_criteria import compute_information_criteria
from steadfit.models.effects import EffectsFit
from steadfit.models.glm.estimation import build_problem
from steadfit.models.glm.options import GLMOptions
from steadfit.models.glm.response import GLMResponse
from steadfit.models.glm.theta import compute_poisson_test_p, compute_theta_error
from steadfit.notes import Note
from steadfit.solvers.glm import statistics
from steadfit.solvers.glm.family import CountFamily, LikelihoodTerms
from steadfit.solvers.glm.negative_binomial import NegativeBinomial
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.glm.solve import GLMSolution, compute_null_deviance

# Overdispersion is reported if it is significant and changes standard errors by at least 5%.
_OVERDISPERSION_ALPHA = 0.01
_MIN_OVERDISPERSION = 1.1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GLMDiagnostics(EffectsFit):
    options: GLMOptions
    response: GLMResponse
    solution: GLMSolution
    eta: FloatArray  # The linear predictor, offset included; infinite in a separated row.
    deviance: float
    pearson_chi2: float

    @property
    def family(self) -> str:
        """The name of the response family."""
        return self.options.family.name

    @property
    def link(self) -> str:
        """The name of the link function."""
        return self.options.link.name

    @property
    def method(self) -> str:
        """The estimator: "ml" or "firth"."""
        return "firth" if self.options.is_firth else "ml"

    @property
    def theta(self) -> float | None:
        """The theta of a negative binomial variance, mu + mu^2 / theta; None for other families."""
        family = self.options.family
        return family.theta if isinstance(family, NegativeBinomial) else None

    @cached_property
    def theta_se(self) -> float | None:
        """The standard error of an estimated `theta`, robust if the fit is; otherwise None."""
        if self.theta is None or not self.options.estimates_theta:
            return None
        robust = self.options.robust
        return compute_theta_error(self.problem, self.fitted, self.theta, self.sample, robust)

    @property
    def problem(self) -> GLMProblem:
        """The arrays passed to the solver."""
        return build_problem(self.design, self.response, self.options)

    @property
    def df_resid(self) -> int:
        """The number of observations minus the rank of the design."""
        return self.nobs - self.design.rank

    @property
    def df_model(self) -> int:
        """The rank of the design, excluding the intercept."""
        return self.design.rank - self.design.formula.intercept

    @property
    def scale(self) -> float:
        """The dispersion that standard errors and tests use."""
        return self.estimates.scale

    @property
    def dispersion(self) -> float:
        """Pearson's statistic over its degrees of freedom, even where `scale` is fixed."""
        return self.pearson_chi2 / self.df_resid if self.df_resid else math.nan

    @cached_property
    def null_deviance(self) -> float:
        """The deviance of the offset alone, with an intercept if the model has one."""
        return compute_null_deviance(self.problem, self.design.formula.intercept)

    @cached_property
    def llf(self) -> float:
        """The log-likelihood; NaN for counts that are fractional or have dispersion != 1."""
        if not self.response.is_integer:
            return math.nan
        trials, fixed = self.response.trials, self.options.fixed_dispersion
        return statistics.LogLikelihood(self.problem, trials, self.sample.freq, fixed)(
            self.deviance
        )

    @property
    def penalized_llf(self) -> float | None:
        """Firth's objective: `llf` plus half the log determinant of the information, or None."""
        return self.llf - self.solution.penalty / 2 if self.options.is_firth else None

    @property
    def parameter_count(self) -> int:
        """The number of parameters, including an estimated dispersion or theta, as in R."""
        options = self.options
        return self.design.rank + (options.fixed_dispersion is None) + options.estimates_theta

    @property
    def _information_criteria(self) -> tuple[float, float]:
        return compute_information_criteria(self.llf, self.parameter_count, self.nobs)

    @property
    def has_binary_counts(self) -> bool:
        """Whether every count is 0 or 1, in which case the mean determines the variance."""
        return self.response.has_binary_counts(self.options.family)

    @cached_property
    def overdispersion_p(self) -> float:
        """The p-value of the overdispersion test for counts; NaN for other responses.

        If theta is estimated, it is the likelihood-ratio test against the Poisson family.
        """
        family = self.options.family
        if self.options.estimates_theta:
            return compute_poisson_test_p(self.problem, self.solution)
        if not isinstance(family, CountFamily) or self.has_binary_counts:
            return math.nan
        rows = np.isfinite(self.eta)
        sizes, freq = self.response.weights[rows], self.sample.freq[rows]
        df = float(freq.sum()) - self.solution.root.shape[1]
        return family.compute_overdispersion_p(
            self.pearson_chi2, df, self.observed[rows], self.fitted[rows], sizes, freq
        )

    def describe_overdispersion(self) -> Note | None:
        """Report significant overdispersion that the standard errors do not allow for.

        Returns
        -------
        Note or None
            A description, or None if there is no evidence of overdispersion, or if a dispersion,
            theta or a robust covariance allows for it.
        """
        options = self.options
        is_allowed = options.fixed_dispersion != 1 or options.estimates_theta or options.robust
        p = math.nan if is_allowed else self.overdispersion_p
        if not (p < _OVERDISPERSION_ALPHA and self.dispersion > _MIN_OVERDISPERSION):
            return None
        remedy = 'dispersion="pearson"'
        if not options.family.is_proportion and self.response.is_integer:
            remedy = f'family="negbin" or {remedy}' if self.theta is None else "theta=None"
        if options.is_firth:
            remedy = 'cov_type="HC3"'
        return Note(
            "overdispersion",
            f"Overdispersion: the counts vary {self.dispersion:.3g} times as much as the "
            f"{self.family} family allows ({'p < 0.0001' if p < 1e-4 else f'p = {p:.2g}'}), so the "
            f"standard errors are too small. Refit with {remedy}.",
        )

    @property
    def linear_predictor(self) -> pd.Series:
        """The fitted values on the scale of the link, offset included."""
        return self.sample.to_series(self.eta, "linear_predictor")

    @cached_property
    def _terms(self) -> LikelihoodTerms:
        return statistics.compute_limiting_terms(self.problem, self.eta)

    @property
    def _working_weights(self) -> FloatArray:
        return self.response.weights * self._terms.information

    @property
    def _deviance_residuals(self) -> FloatArray:
        squares = 2 * self.response.weights * np.abs(self._terms.half_deviance)
        return np.sign(self.observed - self.fitted) * np.sqrt(squares)

    @property
    def resid_deviance(self) -> pd.Series:
        """Deviance residuals. With `freq`, each is that of a single observation."""
        return self.sample.to_series(self._deviance_residuals, "deviance_residual")

    @property
    def resid_pearson(self) -> pd.Series:
        """Observed minus fitted, over the standard deviation at unit dispersion."""
        squares = statistics.compute_squared_pearson_residuals(self.response.weights, self._terms)
        signs = np.sign(self.observed - self.fitted)
        return self.sample.to_series(signs * np.sqrt(squares), "pearson_residual")

    @property
    def resid_working(self) -> pd.Series:
        """Observed minus fitted, transformed to the scale of the link."""
        with np.errstate(all="ignore"):
            values = (self.observed - self.fitted) / self.options.link.compute_derivative(self.eta)
        return self.sample.to_series(values, "working_residual")

    @property
    def is_gaussian(self) -> bool:
        return self.options.family.is_gaussian

    def compute_scaled_residuals(self) -> FloatArray:
        return self._deviance_residuals / math.sqrt(self.scale if self.scale > 0 else 1.0)

    def influence(self) -> pd.DataFrame:
        """Compute leverage and influence diagnostics.

        Returns
        -------
        pandas.DataFrame
            Each row's `leverage`, `standardized` deviance residual and one-step `cook` distance.
        """
        row_norms = self.design.matrix.compute_row_norms(self.solution.root)
        leverage = np.minimum(self._working_weights * row_norms**2, 1.0)
        one_minus_leverage = np.where(
            (leverage < 1 - 1e-10) & (self.scale > 0), 1 - leverage, np.nan
        )
        pearson = statistics.compute_squared_pearson_residuals(self.response.weights, self._terms)
        table = {
            "leverage": leverage,
            "standardized": self._deviance_residuals / np.sqrt(self.scale * one_minus_leverage),
            "cook": pearson
            * leverage
            / (one_minus_leverage**2 * self.scale * max(self.design.rank, 1)),
        }
        return pd.DataFrame(table, index=self.sample.labels)
