"""The error distribution of the unflagged units, as a description and as tail probabilities."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray
from steadfit.errors import format_list
from steadfit.search.detection import tails, thresholds
from steadfit.search.detection.standardization import StandardizedScores

# Departures smaller than these do not matter to an analysis, however significant.
_MIN_SKEWNESS = 0.25
_MIN_SD_RATIO = 1.25

_EM_ITERATION_COUNT = 20


@dataclass(frozen=True)
class Tail:
    """A half t distribution, in trimmed SDs."""

    df: float
    scale: float


@dataclass(frozen=True)
class ErrorModel:
    """The smooth distribution that describes the residuals of the unflagged rows.

    Attributes:
        tail_df: The degrees of freedom of a t distribution with the same tail weight, or infinity
            if the tails are no heavier than the Gaussian's.
        skewness: The skewness of the residuals, after the variance trend is removed.
        is_skewed: Whether that skewness is significant and large enough to matter.
        variance_trend: For each predictor with which the spread changes, the ratio of the residual
            SD at its 95th percentile to that at its 5th.
        lower, upper: The half t distributions that give the p-values of `row_diagnostics`.
    """

    tail_df: float
    skewness: float
    is_skewed: bool
    variance_trend: dict[str, float]
    lower: Tail
    upper: Tail

    @property
    def is_gaussian(self) -> bool:
        """Whether no departure from normal errors of one variance was found."""
        return math.isinf(self.tail_df) and not self.is_skewed and not self.variance_trend

    @property
    def description(self) -> str:
        """One sentence on how the errors differ from Gaussian ones."""
        if self.is_gaussian:
            return "The errors are consistent with a Gaussian distribution of constant variance."
        clauses = []
        if math.isfinite(self.tail_df):
            clauses.append(f"are heavy-tailed (like t with {self.tail_df:g} df)")
        if self.is_skewed:
            side = "right" if self.skewness > 0 else "left"
            clauses.append(f"are skewed to the {side} (skewness {self.skewness:.2f})")
        if self.variance_trend:
            trends = (f"{name} ({ratio:.1f}-fold)" for name, ratio in self.variance_trend.items())
            clauses.append(f"have an SD that changes with {format_list(trends, 4)}")
        return f"The errors {format_list(clauses)}."

    def __str__(self) -> str:
        return self.description

    def compute_p_values(self, residuals: FloatArray) -> FloatArray:
        """Return the probability of a standardized residual as far from zero, on either side."""
        sides, magnitudes = (self.lower, self.upper), np.abs(residuals)
        return np.asarray(sum(special.stdtr(tail.df, -magnitudes / tail.scale) for tail in sides))

    def compute_quantiles(self, probabilities: FloatArray) -> FloatArray:
        """Return the standardized residuals below which these shares of the errors lie."""
        df = np.where(probabilities < 0.5, self.lower.df, self.upper.df)
        scale = np.where(probabilities < 0.5, self.lower.scale, self.upper.scale)
        return np.asarray(scale * special.stdtrit(df, probabilities))


def fit_error_model(standardized: StandardizedScores, excluded: BoolArray, df: int) -> ErrorModel:
    """Describe the units that are not `excluded`, whose fit has `df` degrees of freedom."""
    values = standardized.imputed[~excluded & np.isfinite(standardized.imputed)]
    gaussian = Tail(max(df, 1), 1.0)
    if len(values) < 3 or not (variance := float(values.var())) > 0:
        return ErrorModel(math.inf, 0.0, False, {}, gaussian, gaussian)
    sides = [_profile_tail(sign * values[sign * values > 0]) for sign in (-1, 1)]
    critical = float(special.chdtri(1, thresholds.DESCRIPTION_LEVEL))
    # Each side keeps its own scale, or skewness would count as tail weight.
    profile = sides[0][0] + sides[1][0]
    tail_df = float(tails.DF_GRID[profile.argmax()])
    if 2 * (profile.max() - profile[-1]) < critical:
        tail_df = math.inf
    deviations = (values - values.mean()) / math.sqrt(variance)
    skewness = float(np.mean(deviations**3))
    # The influence function of the skewness gives a variance that allows for heavy tails.
    error = max(float(np.mean((deviations**3 - 3 * deviations) ** 2)) - skewness**2, 6.0)
    is_skewed = len(values) * skewness**2 > critical * error and abs(skewness) > _MIN_SKEWNESS
    ratios = sorted(standardized.trend.ratios.items(), key=lambda item: -item[1])
    trend = {name: ratio for name, ratio in ratios if ratio > _MIN_SD_RATIO}
    if math.isinf(tail_df) and not is_skewed:
        return ErrorModel(tail_df, skewness, False, trend, gaussian, gaussian)
    return ErrorModel(tail_df, skewness, is_skewed, trend, *(_select_tail(*side) for side in sides))


def fit_tail(magnitudes: FloatArray) -> Tail:
    """Return the most probable half t distribution of the `magnitudes`, which are in SDs."""
    return _select_tail(*_profile_tail(magnitudes))


def _profile_tail(magnitudes: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the log-likelihood of the end of one side, and the fitted scale, for each df."""
    df, count = tails.DF_GRID[:, None], len(magnitudes)
    if not count:
        return np.zeros(len(df)), np.ones(len(df))
    if count > 2 * (size := tails.get_tail_size(count)):
        # The scale gives the tail its observed share, and the tail alone decides the shape.
        ordered = np.partition(magnitudes, count - size - 1)
        squares = ordered[count - size :] ** 2
        variances = (ordered[count - size - 1] / special.stdtrit(df, size / count / 2)) ** 2
    else:
        squares, variances = magnitudes**2, np.ones_like(df)
        for _ in range(_EM_ITERATION_COUNT):
            weights = (df + 1) / (df + squares / variances)
            variances = ((weights @ squares) / weights.sum(axis=1))[:, None]
    terms = (df + 1) / 2 * np.log1p(squares / (df * variances)) + np.log(variances) / 2
    return len(squares) * tails.LOG_DENSITY_AT_ZERO - terms.sum(axis=1), np.sqrt(variances[:, 0])


def _select_tail(log_likelihood: FloatArray, scales: FloatArray) -> Tail:
    best = int((log_likelihood + tails.get_df_log_prior()).argmax())
    return Tail(float(tails.DF_GRID[best]), float(scales[best]))
