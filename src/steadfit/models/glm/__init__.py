"""Generalized linear models, by maximum likelihood."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from steadfit.design.class_options import ClassOptionResolver, ClassOptions
from steadfit.design.column_source import ColumnSource
from steadfit.design.formula import parse_formula
from steadfit.design.layout import build_layout
from steadfit.design.matrix import Design, Sources, build_design
from steadfit.errors import SteadfitError
from steadfit.inference.sandwich import parse_robust_options
from steadfit.models.base import record_call
from steadfit.models.glm.fit import GLMFit
from steadfit.models.glm.options import (
    LinkOption,
    add_estimation_options,
    list_glm_families,
    parse_options,
    split_offsets,
    validate_custom_link,
)
from steadfit.models.glm.response import read_binomial_counts, read_response
from steadfit.solvers.glm.links import CustomLink

__all__ = ["GLMFit", "glm"]


@record_call
def glm(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    link: LinkOption = None,
    dispersion: float | str | None = None,
    theta: float | None = None,
    method: str = "ml",
    offset: str | None = None,
    weights: str | None = None,
    freq: str | None = None,
    cov_type: str | None = None,
    cluster: str | None = None,
    **classes: Unpack[ClassOptions],
) -> GLMFit:
    """Fit a generalized linear model by maximum likelihood.

    Parameters
    ----------
    formula : str
        The model, as `response ~ terms`. A binomial response is 0/1, a comparison, text with two
        values, `cbind(events, others)`, or a proportion with its trials as `weights`.
    data : DataFrame or mapping
        The table that holds the columns of the model.
    family : str, default "gaussian"
        "gaussian", "binomial", "poisson", "negbin" (negative binomial), "gamma", "quasibinomial" or
        "quasipoisson".
    link : str, float or tuple of three callables, optional
        "logit", "probit", "cloglog", "cauchit", "log", "identity", "inverse", "sqrt", a number for
        that power of the mean, or three functions: a link, its inverse, and the derivative of the
        inverse. The default is the family's canonical link, and "log" for "negbin".
    dispersion : float or {"pearson", "deviance"}, optional
        A fixed value, or the statistic that estimates it. The default is 1 for the binomial,
        Poisson and negative binomial families, and "pearson" otherwise.
    theta : float, optional
        A known theta of the negative binomial variance, mu + mu^2 / theta. By default it is
        estimated by maximum likelihood.
    method : {"ml", "firth"}, default "ml"
        Maximum likelihood, or Firth's penalized likelihood, whose estimates are less biased, and
        finite under separation. It applies to logistic and log-linear Poisson models.
    offset : str, optional
        A column, or a call such as "log(years)", added to the linear predictor.
    weights : str, optional
        The column of precision weights, or of trials for a proportion.
    freq : str, optional
        The column of frequencies: the number of observations that each row represents.
    cov_type : {"HC0", "HC1", "HC2", "HC3"}, optional
        Use this sandwich covariance in every test and interval.
    cluster : str, optional
        The column that identifies independent groups of rows. The covariance is then
        cluster-robust, of type "HC0" unless `cov_type` is given.
    **classes
        The class-variable options of `lm`, such as `coding` and `ref`.

    Returns
    -------
    GLMFit
        The fitted model.

    Raises
    ------
    SteadfitError
        If the formula, data or an option is invalid, the response is outside the family's support,
        or the fit does not converge.

    Examples
    --------
    >>> import steadfit as sf
    >>> data = {"ill": [10, 20], "well": [90, 60], "exposed": [0, 1]}
    >>> fit = sf.glm("cbind(ill, well) ~ exposed", data, family="binomial")
    >>> fit.ratios().round(3).loc["exposed"].to_dict()
    {'odds_ratio': 3.0, 'lower': 1.313, 'upper': 6.855}
    """
    table = ColumnSource.from_data(data)
    parsed, offsets = split_offsets(parse_formula(formula), offset, table.frame)
    options = parse_options(family, link, dispersion, offsets, weights, list_glm_families(theta))
    robust = parse_robust_options(cov_type, cluster)
    options = add_estimation_options(options, method, theta, robust)
    sources: Sources = [*offsets, *(robust.sources if robust else ())]
    design = build_design(
        parsed, table, weights=weights, freq=freq, extra_sources=sources, can_absorb=True, **classes
    )
    if parsed.response.function == "cbind" and options.family.is_proportion:
        design = _drop_zero_trial_rows(design, classes)
    response = read_response(parsed.response, design.sample, options.family)
    if isinstance(options.link, CustomLink):
        means = options.family.compute_initial_mean(response.values, response.weights)
        validate_custom_link(
            options.link, np.append(np.quantile(means, [0.25, 0.75]), means.mean())
        )
    return GLMFit.from_design(design, response, options).emit_warnings()


def _drop_zero_trial_rows(design: Design, classes: ClassOptions) -> Design:
    """Drop rows with zero trials, so that they determine neither levels nor knots."""
    formula, sample = design.formula, design.sample
    has_trials = np.add(*read_binomial_counts(formula.response, sample)) > 0
    if has_trials.all():
        return design
    if sample.freq[has_trials].sum() < 2:
        raise SteadfitError(f"A fit needs two rows in which {formula.response.text} has trials.")
    dropped = sample.dropped_zero + int(np.sum(~has_trials))
    sample = replace(sample.select_rows(has_trials), dropped_zero=dropped, cached_moments={})
    resolver = ClassOptionResolver(classes, formula.factors)
    layout, singular = build_layout(formula, sample, resolver, can_absorb=True)
    return replace(design, sample=sample, layout=layout, singular=singular)
