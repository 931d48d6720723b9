"""Standardized risks: the mean prediction if every row had each level of a term (g-computation).

The default variance is that of Ye, Bannick, Yi and Shao (2023), Stat. Theory Relat. Fields 7(2).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.levels import ClassVariable
from steadfit.design.matrix import to_dense_array
from steadfit.errors import SteadfitError
from steadfit.inference.lsmeans import LSMeanWeights, find_class_variables
from steadfit.inference.multiplicity import ComparisonMethod, adjust_differences, select_method
from steadfit.inference.pairwise import list_pairs
from steadfit.inference.sandwich import RobustEstimates, compute_sandwich_root
from steadfit.inference.wald import build_inference_table
from steadfit.models.comparison_tables import add_ratio_columns, build_pair_index, label_comparisons
from steadfit.models.glm.diagnostics import GLMDiagnostics
from steadfit.models.glm.separation import SeparatedEstimates
from steadfit.prediction.response_limits import compute_means
from steadfit.solvers.linalg.block_matrix import MatrixProduct
from steadfit.solvers.linalg.storage import build_diagonal, is_sparse
from steadfit.validation import validate_choice

VARIANCES = ("ye", "unconditional", "conditional")
# Far above the solver's tolerance, and far below any standard error of a risk.
_MAX_MEAN_RESIDUAL = 1e-6


@dataclass(frozen=True, eq=False)
class _Risks:
    index: pd.Index
    values: FloatArray
    root: FloatArray  # A square root of their covariance.
    df: float
    variance: str


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RiskStandardization(GLMDiagnostics):
    """The methods of a binomial fit that estimate marginal risks."""

    def standardized_risks(
        self, term: str, *, variance: str | None = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Estimate the risk if every fitted row had each level of a class variable.

        Parameters
        ----------
        term : str
            A class variable, such as the treatment.
        variance : {"ye", "unconditional", "conditional"}, optional
            "ye" is valid for a randomized `term` even if the model is wrong. "conditional" is the
            delta method on the fit's covariance, and "unconditional" adds the sampling variance of
            the covariates. The default is "ye" for an unweighted maximum-likelihood logistic fit
            without `cov_type` or `cluster`, and otherwise "unconditional".
        alpha : float, default 0.05
            The confidence level of the limits is `1 - alpha`.

        Returns
        -------
        pandas.DataFrame
            The risk of each level, with its standard error and Wald limits.

        Raises
        ------
        SteadfitError
            If the family is not binomial, `term` is not one class variable, or an option is
            invalid.
        """
        risks = _standardize_risks(self, term, variance)
        errors, df = np.linalg.norm(risks.root, axis=1), np.full(len(risks.values), risks.df)
        table = build_inference_table(risks.values, errors, df, alpha)
        del table["t"], table["p"]
        table |= {name: np.clip(table[name], 0, 1) for name in ("lower", "upper")}
        frame = self._build_estimate_frame(table, risks.index)
        frame.attrs = {"variance": risks.variance}
        return frame

    def compare_risks(
        self,
        term: str,
        *,
        control: Any = None,
        measure: str = "difference",
        adjust: str | None = None,
        alternative: str = "two-sided",
        variance: str | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Compare standardized risks: all pairs, or each level with a control.

        Parameters
        ----------
        term : str
            A class variable, such as the treatment.
        control : level, optional
            The level to compare each other level with.
        measure : {"difference", "ratio", "odds-ratio"}, default "difference"
            The marginal risk difference, risk ratio or odds ratio.
        adjust : {"dunnett", "tukey", "bonferroni", "none"}, optional
            The multiplicity adjustment, as in `pairwise`.
        alternative : {"two-sided", "less", "greater"}, default "two-sided"
            The sign of `estimate` under the alternative.
        variance : {"ye", "unconditional", "conditional"}, optional
            As in `standardized_risks`.
        alpha : float, default 0.05
            The confidence level of the limits is `1 - alpha`.

        Returns
        -------
        pandas.DataFrame
            A table like that of `pairwise`. For a ratio, `estimate` is its logarithm, and
            `risk_ratio` or `odds_ratio`, `ratio_lower` and `ratio_upper` follow.

        Raises
        ------
        SteadfitError
            If the family is not binomial, or `term`, `control` or an option is invalid.
        """
        measure = validate_choice("measure", measure, ("difference", "ratio", "odds-ratio"))
        method = select_method(adjust, alternative, alpha, has_control=control is not None)
        risks = _standardize_risks(self, term, variance)
        transformed, ratio_name = _transform_risks(risks, measure)
        table, index = _compare_levels(transformed, term, control, method)
        frame = add_ratio_columns(self._build_estimate_frame(table, index), ratio_name)
        frame = label_comparisons(frame, method)
        frame.attrs["variance"] = risks.variance
        return frame


@np.errstate(divide="ignore", invalid="ignore")
def _transform_risks(risks: _Risks, measure: str) -> tuple[_Risks, str | None]:
    """Apply the delta method to the scale on which `measure` is a difference."""
    if measure == "difference":
        return risks, None
    complement = 1 - risks.values if measure == "odds-ratio" else 1.0
    values = np.log(risks.values / complement)
    root = risks.root / np.where(np.isfinite(values), risks.values * complement, np.nan)[:, None]
    name = "odds_ratio" if measure == "odds-ratio" else "risk_ratio"
    return replace(risks, values=values, root=root), name


@np.errstate(invalid="ignore")
def _compare_levels(
    risks: _Risks, term: str, control: Any, method: ComparisonMethod
) -> tuple[dict[str, FloatArray], pd.Index]:
    means = LSMeanWeights(risks.index, np.eye(len(risks.values)))
    pairs = list_pairs(means, term, control)
    values = risks.values[pairs.first] - risks.values[pairs.second]
    root, df = risks.root[pairs.first] - risks.root[pairs.second], np.full(len(values), risks.df)
    table = build_inference_table(values, np.linalg.norm(root, axis=1), df, method.alpha)
    adjusted = adjust_differences(table, pairs, method, lambda rows: root[rows])
    return adjusted, build_pair_index(means, pairs)


def _standardize_risks(fit: GLMDiagnostics, term: str, variance: str | None) -> _Risks:
    if not fit.options.family.is_proportion:
        raise SteadfitError(f'Standardized risks require family="binomial", not "{fit.family}".')
    variable, *others = find_class_variables(fit.design.layout, term)
    if others:
        raise SteadfitError(f"term must be one class variable, not the interaction {term!r}.")
    levels, counts = variable.encode_rows(fit.sample), fit.response.trials * fit.sample.freq
    results = [
        _predict_level(fit, variable, levels, level, counts / counts.sum())
        for level in range(len(variable.levels))
    ]
    predictions, gradients = (np.array(part) for part in zip(*results, strict=True))
    values, is_valid = predictions @ counts / counts.sum(), ~np.isnan(predictions).any(axis=1)
    predictions[~is_valid] = 0.0
    variance = _select_variance(fit, variance, levels, counts)
    if variance == "ye":
        root = _compute_ye_root(fit.observed, predictions, levels, counts)
    else:
        root = gradients @ fit.estimates.root * np.sqrt(fit.estimates.scale)
    if variance == "unconditional":
        influence = np.nan_to_num(predictions.T - values) / counts.sum()
        robust = fit.options.robust
        clusters = None if robust is None else robust.encode_clusters(fit.sample)
        root = np.hstack([root, compute_sandwich_root(influence, clusters, counts)])
    root[~is_valid] = np.nan
    index = pd.Index(list(variable.levels), name=variable.name)
    return _Risks(index, values, root, fit.estimates.df, variance)


@np.errstate(all="ignore")
def _predict_level(
    fit: GLMDiagnostics, variable: ClassVariable, levels: IntArray, level: int, shares: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each row's risk at `level`, and the gradient of their mean; NaN if not estimable."""
    design, sample, link = fit.design, fit.sample, fit.options.link
    example_rows = np.full(sample.size, np.argmax(levels == level))
    columns = {
        name: column.select_rows(example_rows) if name in variable.source.names else column
        for name, column in sample.columns.items()
    }
    singular, is_occupied = design.layout.encode_new_rows(
        replace(sample, columns=columns, is_new=True)
    )
    rows = to_dense_array(
        MatrixProduct(
            singular, build_diagonal(np.ones(singular.width), is_sparse(design.layout.coding))
        )
    )
    x, offset = rows @ design.matrix.small, fit.options.compute_offset(sample)
    eta = x @ fit.estimates.values
    if isinstance(fit.estimates, SeparatedEstimates):
        eta = fit.estimates.compute_limits(x)
    eta = np.where(is_occupied & design.null_space.is_estimable(rows), eta, np.nan)
    eta = eta if offset is None else eta + offset
    slopes = np.where(np.isfinite(eta), link.compute_derivative(eta), 0.0)
    return compute_means(fit.options.family, link, eta, sample.labels), (shares * slopes) @ x


def _select_variance(
    fit: GLMDiagnostics, variance: str | None, levels: IntArray, counts: FloatArray
) -> str:
    """Ye's formula needs independent trials, and residuals with zero mean in each level."""
    sizes = np.bincount(levels, counts)
    mean_residuals = np.bincount(levels, counts * (fit.observed - fit.fitted)) / sizes
    supports_ye = (
        np.abs(mean_residuals).max() < _MAX_MEAN_RESIDUAL
        and sizes.min() > 1
        and np.array_equal(fit.response.weights, fit.response.trials)
        and fit.options.fixed_dispersion == 1
        and not isinstance(fit.estimates, RobustEstimates)
    )
    if variance is None:
        return "ye" if supports_ye else "unconditional"
    variance = validate_choice("variance", variance, VARIANCES)
    if variance == "ye" and not supports_ye:
        raise SteadfitError(
            'variance="ye" requires a maximum-likelihood logistic fit with an intercept and two '
            "observations in each level, without weights, dispersion, cov_type or cluster. Use "
            '"unconditional".'
        )
    return variance


def _compute_ye_root(
    observed: FloatArray, predictions: FloatArray, levels: IntArray, counts: FloatArray
) -> FloatArray:
    """`predictions` has a row for each level. `observed` is a proportion of `counts` trials."""

    def compute_covariance(rows: FloatArray, weights: FloatArray) -> FloatArray:
        centered = rows - (rows @ weights / weights.sum())[:, None]
        return np.asarray(centered * weights @ centered.T / (weights.sum() - 1))

    covariance = -compute_covariance(predictions, counts) / counts.sum()
    for level in range(len(predictions)):
        weights = counts * (levels == level)
        rows = np.vstack([predictions, observed, observed - predictions[level]])
        moments = compute_covariance(rows, weights)
        within_rows = weights @ (observed * (1 - observed)) / (weights.sum() - 1)
        covariance[level] += moments[-2, :-2] / counts.sum()
        covariance[:, level] += moments[-2, :-2] / counts.sum()
        covariance[level, level] += (moments[-1, -1] + within_rows) / weights.sum()
    # The formula mixes moments of different samples, so it may be slightly indefinite.
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return np.asarray(eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)))
