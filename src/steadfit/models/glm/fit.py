"""The result of `glm`."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from steadfit.arrays import FloatArray, IntArray
from steadfit.declarations.models.glm import DECLARATION
from steadfit.design.matrix import Design, PredictionDesign
from steadfit.errors import SteadfitError
from steadfit.inference.hypotheses import parse_anova_type
from steadfit.inference.wald import compute_critical_value
from steadfit.models.glm.effect_scales import add_response_means, get_ratio_name
from steadfit.models.glm.estimation import estimate_fit_fields
from steadfit.models.glm.likelihood_ratio import compute_deviance_reductions
from steadfit.models.glm.options import GLMOptions
from steadfit.models.glm.profile import ProfileLikelihood
from steadfit.models.glm.response import GLMResponse
from steadfit.models.glm.separation import SeparatedEstimates
from steadfit.models.glm.standardization import RiskStandardization
from steadfit.models.robust import build_robust_export
from steadfit.prediction.generalized import GeneralizedPredictor, SeparationCone
from steadfit.solvers.linalg.storage import build_identity
from steadfit.validation import validate_choice


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GLMFit(RiskStandardization):
    """The result of `glm`.

    Attributes
    ----------
    deviance : float
        The residual deviance.
    pearson_chi2 : float
        Pearson's chi-squared statistic.
    """

    declaration = DECLARATION

    @classmethod
    def from_design(cls, design: Design, response: GLMResponse, options: GLMOptions) -> "GLMFit":
        return cls(**estimate_fit_fields(design, response, options))

    def refit(self, rows: IntArray) -> "GLMFit":
        response = self.response.select_rows(np.flatnonzero(np.bincount(rows)))
        return self.from_design(self.design.select_rows(rows), response, self.options)

    @cached_property
    def _values_and_errors(self) -> tuple[FloatArray, FloatArray]:
        values, errors = super()._values_and_errors
        if isinstance(self.estimates, SeparatedEstimates):
            values[self._estimated_mask] = self.estimates.compute_limits(
                build_identity(self.estimates.root)
            )
        return values, errors

    def _require_likelihood(self, option: str, alternative: str) -> None:
        if self.options.robust is not None:
            raise SteadfitError.create_blind_safe(
                f"{option} relies on the model's likelihood, so it would ignore cov_type and "
                f"cluster. Use {alternative}, or fit without those options."
            )

    def conf_int(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Compute confidence limits for the coefficients.

        Parameters
        ----------
        alpha : float, default 0.05
            The limits have confidence level 1 - alpha.
        method : {"wald", "profile"}, default "wald"
            Wald limits, or profile-likelihood limits. These re-estimate theta, and keep Firth's
            penalty.

        Returns
        -------
        pandas.DataFrame
            The `lower` and `upper` limit of each coefficient.

        Raises
        ------
        SteadfitError
            If `alpha` is not between 0 and 1, `method` is unknown, or profile limits are requested
            of a fit with a robust covariance.
        """
        limits = super().conf_int(alpha)
        if validate_choice("method", method, ("wald", "profile")) == "wald":
            return limits
        self._require_likelihood('method="profile"', 'method="wald"')
        critical_root = float(compute_critical_value(self.estimates.df, alpha)) * math.sqrt(
            self.scale
        )
        if critical_root > 0:
            solver = self.options.create_solver(problem := self.problem)
            profile = ProfileLikelihood(self.design, problem, self.solution, solver, critical_root)
            estimates = self._columns[0]
            for column, row in enumerate(np.flatnonzero(self._estimated_mask)):
                limits.iloc[row] = profile.compute_limits(column, estimates[row])
        return limits

    @property
    def ratio_name(self) -> str | None:
        return get_ratio_name(self.options.family, self.options.link)

    def ratios(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Exponentiate the coefficients and their confidence limits.

        Parameters
        ----------
        alpha : float, default 0.05
            The limits have confidence level 1 - alpha.
        method : {"wald", "profile"}, default "wald"
            Wald limits, or profile-likelihood limits.

        Returns
        -------
        pandas.DataFrame
            The ratio, `lower` and `upper` for each coefficient except the intercept. The first
            column is `odds_ratio` under the logit link. Under the log link it is `rate_ratio`
            (Poisson), `risk_ratio` (binomial) or `mean_ratio`.

        Raises
        ------
        SteadfitError
            If the link is neither logit nor log, or `alpha` or `method` is invalid.
        """
        if self.ratio_name is None:
            raise SteadfitError(
                f"Under the {self.link} link, exp of a coefficient is not a ratio. "
                'Fit with link="logit" for odds ratios, or link="log" for ratios of means.'
            )
        table = self.conf_int(alpha, method=method)
        table.insert(0, self.ratio_name, self.params)
        with np.errstate(over="ignore"):
            return np.exp(table.iloc[int(self.design.formula.intercept) :])

    @property
    def has_profile_summary(self) -> bool:
        """Whether the summary has profile limits, which Firth's skewed likelihood requires."""
        return self.options.is_firth and self.options.robust is None

    @cached_property
    def reported_ratios(self) -> pd.DataFrame:
        """The ratios of the summary and of `tables`. Callers must not modify it."""
        return self.ratios(
            self.limit_alpha, method="profile" if self.has_profile_summary else "wald"
        )

    def anova(self, type: int | str = 3, *, test: str | None = None) -> pd.DataFrame:
        """Test each term of the model.

        Parameters
        ----------
        type : int or str, default 3
            The hypothesis type, 1 to 4, as for `lm`.
        test : {"lr", "wald"}, optional
            Likelihood-ratio tests (the default), or Wald tests, which need no refit. A fit with a
            robust covariance has only Wald tests.

        Returns
        -------
        pandas.DataFrame
            One row per term, with a chi-squared test, or an F test if the dispersion is estimated.

        Raises
        ------
        SteadfitError
            If `type` or `test` is unknown, or `test` is "lr" for a fit with a robust covariance.
        """
        test_type = parse_anova_type(type)
        if test is None:
            test = "lr" if self.options.robust is None else "wald"
        if validate_choice("test", test, ("lr", "wald")) == "wald":
            weights = np.nan_to_num(self._working_weights, posinf=0.0)
            weights = np.maximum(weights, 1e-10 * weights.max()) if weights.any() else weights + 1
            design = replace(self.design, sample=replace(self.sample, weights=weights))
            return self._test_terms(test_type, design)
        self._require_likelihood('test="lr"', 'test="wald"')
        solver = self.options.create_solver(problem := self.problem)
        reductions = compute_deviance_reductions(
            self.design, problem, self.solution, solver, test_type
        )
        table = pd.DataFrame(reductions, columns=["term", "df", "deviance"]).set_index("term")
        table = table.astype({"df": int, "deviance": float})
        df, table["deviance"] = table["df"].to_numpy(), table["deviance"].clip(lower=0.0)
        chisq = table["deviance"].where(df > 0).to_numpy() / (self.scale or math.nan)
        if self.options.fixed_dispersion is not None:
            return table.assign(chisq=chisq, p=special.chdtrc(df, chisq))
        ratio = chisq / np.maximum(df, 1)
        return table.assign(
            den_df=self.df_resid, F=ratio, p=special.fdtrc(df, self.df_resid, ratio)
        )

    @property
    def _margin_weights(self) -> FloatArray:
        return self.response.trials * self.sample.freq

    def _add_response_means(self, table: pd.DataFrame) -> pd.DataFrame:
        return add_response_means(table, self.options.family, self.options.link)

    def predict(
        self,
        new: Any = None,
        *,
        interval: str | None = None,
        alpha: float = 0.05,
        scale: str = "response",
    ) -> pd.Series | pd.DataFrame:
        """Predict the mean or the linear predictor, including the offset.

        Parameters
        ----------
        new : DataFrame or mapping, optional
            The rows to predict. The default is the fitted rows.
        interval : {"confidence", "prediction"}, optional
            Add limits for the mean, or for a new Gaussian, gamma or count response. Prediction
            limits of a weighted fit need the weight column in `new`.
        alpha : float, default 0.05
            The limits have confidence level 1 - alpha.
        scale : {"response", "link"}, default "response"
            Predict the mean or the linear predictor.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            The predictions; with `interval`, the columns `fit`, `lower` and `upper`.

        Raises
        ------
        SteadfitError
            If an option is invalid, `new` lacks a required column, or prediction limits are
            requested on the link scale, for a binomial response, or for counts with a dispersion
            other than 1.
        """
        rows = PredictionDesign(self.sample, self.design.matrix) if new is None else new
        return self.build_predictor().predict(rows, interval=interval, alpha=alpha, scale=scale)

    def build_predictor(self, needs_limits: bool = True) -> GeneralizedPredictor:
        estimates = self.estimates
        response = self.options.build_response_model(self.scale, estimates.df)
        separation = None
        if isinstance(estimates, SeparatedEstimates):
            separation = SeparationCone(estimates.separation, estimates.undetermined)
        return GeneralizedPredictor(self.design.encoder, estimates, response, separation)

    def compute_row_columns(self) -> dict[str, FloatArray]:
        extra = {"linear_predictor": self.eta, "deviance_residual": self._deviance_residuals}
        return super().compute_row_columns() | extra

    def tables(self) -> dict[str, pd.DataFrame]:
        ratios = {"ratios": self.reported_ratios.copy()} if self.ratio_name else {}
        return super().tables() | ratios

    def build_export_dict(self) -> dict[str, Any]:
        extra = {"event": self.response.event, "overdispersion_p": self.overdispersion_p}
        names = ("method", "theta", "theta_se", "penalized_llf")
        extra |= {name: value for name in names if (value := getattr(self, name)) is not None}
        robust = build_robust_export(self.options.robust, self.estimates)
        return super().build_export_dict() | extra | robust
