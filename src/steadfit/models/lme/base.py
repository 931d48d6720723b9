"""What the results of `lme` share, with or without a residual covariance structure."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray
from steadfit.declarations.models.lme import DECLARATION
from steadfit.design.matrix import PredictionDesign
from steadfit.design.random_terms import Grouping, RandomTerm
from steadfit.errors import warn
from steadfit.inference.information_criteria import compute_information_criteria
from steadfit.models.effects import EffectsFit
from steadfit.models.lme import components
from steadfit.models.lme.options import MixedOptions
from steadfit.prediction.mixed import MixedPredictor, RandomEffects, ResidualVariances
from steadfit.prediction.mixed_equations import RandomEquations

if TYPE_CHECKING:
    from steadfit.persistence.export import FitDescription


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BaseMixedFit(EffectsFit):
    """A linear model with random terms, correlated residuals, or both."""

    declaration = DECLARATION

    terms: tuple[RandomTerm, ...]
    options: MixedOptions

    @property
    @abstractmethod
    def llf(self) -> float:
        """The maximised log-likelihood, restricted under REML."""

    @property
    @abstractmethod
    def scale(self) -> float:
        """The residual variance."""

    @property
    @abstractmethod
    def covariance_parameter_count(self) -> int:
        """The number of variances, covariances and correlations that were estimated."""

    @property
    @abstractmethod
    def _covariances(self) -> list[FloatArray]:
        """The covariance of one level's effects, for each term."""

    @property
    @abstractmethod
    def _effects(self) -> list[FloatArray]:
        """The predicted effects, level by variable, for each term."""

    @property
    @abstractmethod
    def _residual_variances(self) -> ResidualVariances:
        """The variance of a residual at unit weight."""

    @property
    @abstractmethod
    def _equations(self) -> RandomEquations:
        """The mixed-model equations of the random effects."""

    def build_predictor(self, needs_limits: bool = True) -> MixedPredictor:
        terms = tuple(
            RandomEffects(term.design.encoder, term.grouping.index, effects, covariance)
            for term, effects, covariance in zip(
                self.terms, self._effects, self._covariances, strict=True
            )
        )
        equations = self._equations if needs_limits and terms else None
        residuals = self._residual_variances
        return MixedPredictor(
            self.design.encoder, self.estimates, self.weights, terms, residuals, equations
        )

    def build_description(self, limits: str) -> "FitDescription":
        # A group's limits depend on its covariate sums, which for a single row are that row.
        sizes = (np.bincount(term.grouping.levels, self.sample.freq) for term in self.terms)
        count = max((np.count_nonzero(item == 1) for item in sizes), default=0)
        if count and limits == "predict":
            limits = "minimal"
            warn(
                "The saved model has no limits within the fitted groups, because they would reveal "
                f'the data of the groups that have one row ({count:,}). Give limits="all" '
                "(--save-limits all) to keep them, and protect that file like the data."
            )
        return super().build_description(limits)

    def predict(
        self,
        new: Any = None,
        *,
        random: bool = True,
        interval: str | None = None,
        alpha: float = 0.05,
    ) -> pd.Series | pd.DataFrame:
        """Predict the response from the fixed effects and any random effects.

        Parameters
        ----------
        new : DataFrame or mapping, optional
            New data. By default, the rows that were fitted.
        random : bool, default True
            If True, add the predicted random effects of the fitted groups. If False, predict for a
            new or average group, whose prediction limits include the between-group variance.
        interval : {"confidence", "prediction"}, optional
            Add limits for the mean or for a new response. Prediction limits use the residual
            variance of each row, so `new` needs the visit, group and weight that it depends on.
        alpha : float, default 0.05
            The confidence level of the limits is `1 - alpha`.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            The predictions; with `interval`, the columns `fit`, `lower` and `upper`.

        Raises
        ------
        SteadfitError
            If `new` lacks a required column, has an unknown level, or an option is invalid.
        """
        rows = PredictionDesign(self.sample, self.design.matrix) if new is None else new
        predictor = self.build_predictor(needs_limits=interval is not None)
        return predictor.predict(rows, interval=interval, alpha=alpha, random=random)

    @property
    def weights(self) -> str | None:
        """The column of precision weights, if any."""
        return self.options.weights

    @property
    def method(self) -> str:
        """The estimation method, "REML" or "ML"."""
        return "REML" if self.options.reml else "ML"

    @property
    def random(self) -> list[str]:
        """The random terms as they were written."""
        return list(dict.fromkeys(term.design.formula.text.strip() for term in self.terms))

    @property
    def groupings(self) -> dict[str, Grouping]:
        return {term.grouping.name: term.grouping for term in self.terms}

    @property
    def df_resid(self) -> int:
        """The observation count minus the fixed-effect rank. Each test has its own df."""
        return self.nobs - self.design.rank

    @property
    def sigma(self) -> float:
        """The residual standard deviation."""
        return math.sqrt(self.scale)

    @property
    def deviance(self) -> float:
        """Minus twice `llf`."""
        return -2 * self.llf

    def compute_criteria(self, llf: float, nobs: int) -> tuple[float, float]:
        """Return AIC and BIC. As in nlme, the REML BIC counts only the residual contrasts."""
        rank = self.design.rank
        return compute_information_criteria(
            llf, rank + self.covariance_parameter_count, max(nobs - rank * self.options.reml, 1)
        )

    @property
    def _information_criteria(self) -> tuple[float, float]:
        return self.compute_criteria(self.llf, self.nobs)

    @property
    def random_cov(self) -> pd.DataFrame:
        """The covariance of the random effects. Those of different terms are independent."""
        return components.build_covariance_frame(self.terms, self._covariances)

    @property
    def random_sd(self) -> pd.Series:
        """The standard deviation of each random effect, without the residual's."""
        covariance = self.random_cov
        return pd.Series(np.sqrt(np.diag(covariance)), covariance.index)

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping, the predicted effects (BLUPs): a row for each level."""
        return components.build_effect_frames(self.terms, self._effects)

    def _list_residual_variances(self) -> dict[str, tuple[int, float]]:
        """Return the observation count and the variance of each residual row of the table."""
        return {"Residual": (self.nobs, self.scale)}

    def variance_components(self) -> pd.DataFrame:
        """Tabulate the variance components.

        Returns
        -------
        pandas.DataFrame
            One row for each random effect and each residual variance, with `levels`, `variance`,
            `sd`, and `corr[name]` for each earlier effect of the same term.
        """
        residual_variances = self._list_residual_variances()
        return components.build_variance_table(self.terms, self._covariances, residual_variances)

    def compute_row_columns(self) -> dict[str, FloatArray]:
        marginal = {"marginal": self.design.matrix.dot(self.estimates.values)}
        return super().compute_row_columns() | (marginal if self.terms else {})

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = super().tables() | {"variance_components": self.variance_components()}
        if self.terms:
            tables["random_effects"] = components.stack_effect_frames(self.random_effects)
        return tables

    def build_export_dict(self) -> dict[str, Any]:
        return super().build_export_dict() | {
            "random": self.random,
            "scale": self.scale,
            "random_sd": self.random_sd.to_dict(),
            "df": self.coefficient_table()["df"].to_dict(),
            "ddf": None if self.options.cov_type else self.options.ddf,
            "cov_type": self.options.cov_type,
        }
