"""The base class of the results of `wps` and `cgam`: likelihood, residuals and predictions."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.expressions import Expression
from steadfit.design.matrix import PredictionDesign
from steadfit.inference.information_criteria import compute_information_criteria
from steadfit.models.effects import EffectsFit
from steadfit.models.glm.effect_scales import add_response_means, get_ratio_name
from steadfit.models.shape.inputs import ShapeInputs
from steadfit.prediction.additive import AdditivePredictor
from steadfit.prediction.surface import SurfacePredictor
from steadfit.solvers.glm import statistics
from steadfit.solvers.glm.negative_binomial import NegativeBinomial
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.penalized.basis import PenalizedBasis
from steadfit.solvers.penalized.irls import PenalizedFit, is_least_squares


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ShapeFit(EffectsFit):
    """A penalised, shape-constrained fit in a GLM family.

    Attributes
    ----------
    edf : float
        The effective degrees of freedom, with the active constraints taken as equalities.
    df_resid : float
        The residual degrees of freedom.
    deviance : float
        The residual deviance; for a Gaussian response, the weighted sum of squared residuals.
    pearson_chi2 : float
        Pearson's chi-squared statistic.
    """

    inputs: ShapeInputs
    basis: PenalizedBasis[Any]
    optimum: PenalizedFit[Any]
    edf: float
    df_resid: float
    deviance: float
    pearson_chi2: float

    @property
    @abstractmethod
    def shape_predictors(self) -> list[Expression]:
        """The predictors of the smooth and surface terms."""

    @property
    @abstractmethod
    def has_fixed_penalties(self) -> bool:
        """Whether the caller specified the penalty parameters."""

    @abstractmethod
    def compute_residual_df(self, nobs: int, edf: float) -> float:
        """Return the residual degrees of freedom of this model on `nobs` observations."""

    @abstractmethod
    def refit_with_penalties(self, rows: IntArray, penalties: FloatArray) -> "ShapeFit":
        """Fit `rows` as `refit` does, but with the fixed penalty parameters `penalties`."""

    @abstractmethod
    def build_predictor(self, needs_limits: bool = True) -> SurfacePredictor | AdditivePredictor:
        """Return what `predict` needs, without rows."""

    @property
    def family(self) -> str:
        """The name of the response family."""
        return self.inputs.options.family.name

    @property
    def link(self) -> str:
        """The name of the link function."""
        return self.inputs.options.link.name

    @property
    def theta(self) -> float | None:
        """The theta of a negative binomial variance, mu + mu^2 / theta; None for other families."""
        family = self.inputs.options.family
        return family.theta if isinstance(family, NegativeBinomial) else None

    @property
    def ratio_name(self) -> str | None:
        return get_ratio_name(self.inputs.options.family, self.inputs.options.link)

    @property
    def _margin_weights(self) -> FloatArray:
        return self.inputs.response.trials * self.sample.freq

    def _add_response_means(self, table: pd.DataFrame) -> pd.DataFrame:
        if self.link == "identity":
            return table
        return add_response_means(table, self.inputs.options.family, self.inputs.options.link)

    @property
    def is_gaussian(self) -> bool:
        return self.inputs.options.family.is_gaussian

    @cached_property
    def likelihood(self) -> GLMProblem:
        return self.inputs.build_problem()

    @property
    def is_least_squares(self) -> bool:
        return is_least_squares(self.likelihood)

    @property
    def linear_predictor(self) -> pd.Series:
        """The fitted values on the scale of the link, offset included."""
        return self.sample.to_series(self.optimum.eta, "linear_predictor")

    @property
    def scale(self) -> float:
        """The dispersion that limits and tests use; for a Gaussian response, its variance."""
        return self.estimates.scale

    @property
    def dispersion(self) -> float:
        """Pearson's statistic over `df_resid`, even where `scale` is fixed."""
        return self.pearson_chi2 / self.df_resid if self.df_resid > 0 else math.nan

    @property
    def llf(self) -> float:
        """The log-likelihood without the penalty; NaN for fractional or quasi-likelihood counts."""
        response, fixed = self.inputs.response, self.inputs.options.fixed_dispersion
        if not response.is_integer:
            return math.nan
        compute_llf = statistics.LogLikelihood(
            self.likelihood, response.trials, self.sample.freq, fixed
        )
        return compute_llf(self.deviance)

    @property
    def _information_criteria(self) -> tuple[float, float]:
        """AIC and BIC, with `edf` parameters and one more for an estimated dispersion or theta."""
        options = self.inputs.options
        count = self.edf + (options.fixed_dispersion is None) + options.estimates_theta
        return compute_information_criteria(self.llf, count, self.nobs)

    @cached_property
    def _deviance_residuals(self) -> FloatArray:
        terms = self.likelihood.compute_terms(self.optimum.eta)
        sizes = statistics.compute_absolute_deviance_residuals(self.likelihood, terms)
        return np.asarray(np.sign(self.observed - self.fitted) * sizes / np.sqrt(self.sample.freq))

    @property
    def resid_deviance(self) -> pd.Series:
        """Deviance residuals. With `freq`, each is that of a single observation."""
        return self.sample.to_series(self._deviance_residuals, "deviance_residual")

    def compute_scaled_residuals(self) -> FloatArray:
        if self.is_gaussian:
            return super().compute_scaled_residuals()
        return self._deviance_residuals / math.sqrt(self.scale if self.scale > 0 else 1.0)

    def predict(
        self,
        new: Any = None,
        *,
        interval: str | None = None,
        alpha: float = 0.05,
        scale: str = "response",
    ) -> pd.Series | pd.DataFrame:
        """Predict the mean or the linear predictor, including the offset.

        Beyond its knots a curve continues as a straight line, and a surface holds its boundary
        value. Both preserve the shape.

        Parameters
        ----------
        new : DataFrame or mapping, optional
            The rows to predict. The default is the fitted rows.
        interval : {"confidence", "prediction"}, optional
            Add pointwise limits for the mean, or for a new Gaussian, gamma or count response.
            Prediction limits of a weighted fit need the weights column in `new`.
        alpha : float, default 0.05
            The limits have level 1 - `alpha`.
        scale : {"response", "link"}, default "response"
            Predict the mean or the linear predictor.

        Returns
        -------
        Series or DataFrame
            The predictions; with `interval`, the columns `fit`, `lower` and `upper`.

        Raises
        ------
        SteadfitError
            If an option is invalid, `new` lacks a required column, or prediction limits are
            requested on the link scale, for a binomial response or for quasi-likelihood counts.
        """
        rows = PredictionDesign(self.sample, self.design.matrix) if new is None else new
        predictor = self.build_predictor(needs_limits=interval is not None)
        return predictor.predict(rows, interval=interval, alpha=alpha, scale=scale)

    def compute_row_columns(self) -> dict[str, FloatArray]:
        extra = {
            "linear_predictor": self.optimum.eta,
            "deviance_residual": self._deviance_residuals,
        }
        return super().compute_row_columns() | ({} if self.is_least_squares else extra)

    def build_export_dict(self) -> dict[str, Any]:
        names = ("family", "link", "theta", "deviance", "scale", "llf", "aic", "bic")
        values = {name: getattr(self, name) for name in names}
        return super().build_export_dict() | values | {"event": self.inputs.response.event}
