"""Cox's proportional hazards model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from steadfit.design.class_options import ClassOptions
from steadfit.design.formula import parse_formula
from steadfit.design.matrix import build_design
from steadfit.errors import SteadfitError
from steadfit.inference.sandwich import parse_robust_options
from steadfit.models.base import record_call
from steadfit.models.coxph.fit import CoxFit, fit_design
from steadfit.models.coxph.outcome import SurvArguments, validate_predictors
from steadfit.models.coxph.problem import TIES, CoxOptions
from steadfit.validation import validate_choice

__all__ = ["CoxFit", "coxph"]


@record_call
def coxph(
    formula: str,
    data: Any,
    *,
    ties: str = "efron",
    strata: str | Sequence[str] | None = None,
    weights: str | None = None,
    freq: str | None = None,
    offset: str | None = None,
    cluster: str | None = None,
    **classes: Unpack[ClassOptions],
) -> CoxFit:
    """Fit a Cox proportional hazards model to right-censored times or start-stop intervals.

    Parameters
    ----------
    formula : str
        The model, as `Surv(time, status) ~ terms`. The status is 1 or true for an event, or a
        comparison such as `status == 2`. With `Surv(time)` every row is an event. With
        `Surv(start, stop, status)` a row is at risk after `start` and until `stop`, for delayed
        entry, time-varying covariates and recurrent events.
    data : DataFrame or mapping
        The table that holds the columns of the model.
    ties : {"efron", "breslow", "discrete"}, default "efron"
        The method for tied event times.
    strata : str or sequence of str, optional
        Columns whose combinations each have their own baseline hazard.
    weights : str, optional
        The column of case weights. Not allowed with `ties="discrete"`.
    freq : str, optional
        The column of frequencies: the number of observations that each row represents.
    offset : str, optional
        The column added to the log hazard.
    cluster : str, optional
        The column that identifies independent groups of rows, such as subjects with recurrent
        events. Tests and intervals then use the cluster-robust covariance. Not allowed with
        `ties="discrete"`.
    **classes
        The class-variable options of `lm`, such as `coding` and `ref`.

    Returns
    -------
    CoxFit
        The fitted model.

    Raises
    ------
    SteadfitError
        If the formula, data or an option is invalid, a time is negative, a start is not before its
        stop, there are no events, the outcome is also a predictor, or the fit does not converge.

    Examples
    --------
    >>> import steadfit as sf
    >>> fit = sf.coxph("Surv(time, status) ~ age + C(sex)", sf.datasets.load("lung"))
    >>> fit.hazard_ratios().round(3)
                 hazard_ratio  lower  upper      p
    coefficient
    age                 1.017  0.999  1.036  0.065
    C(sex)[T.2]         0.599  0.431  0.831  0.002
    """
    if isinstance(ties, str) and ties.lower() == "exact":
        raise SteadfitError(
            'ties="exact" means different things in R and SAS. R\'s "exact" and SAS\'s DISCRETE '
            'are ties="discrete". SAS\'s EXACT averages over the orders of tied events; '
            'ties="efron" is close to it.'
        )
    columns = strata if isinstance(strata, list | tuple) else [] if strata is None else [strata]
    for option, name in (
        *(("strata", name) for name in columns),
        ("offset", "" if offset is None else offset),
    ):
        if not isinstance(name, str):
            raise SteadfitError(f"{option} must name a column, not be a {type(name).__name__}.")
    robust, ties = parse_robust_options(None, cluster), validate_choice("ties", ties, TIES)
    options = CoxOptions(ties, tuple(map(str, columns)), offset, robust)
    if ties == "discrete" and robust is not None:
        raise SteadfitError(
            'ties="discrete" has no score residuals, so it takes no cluster. Use ties="efron".'
        )
    if options.ties == "discrete" and weights is not None:
        raise SteadfitError('ties="discrete" counts rows, so it takes freq but not weights.')
    parsed = replace(parse_formula(formula), intercept=True)
    SurvArguments.from_response(parsed.response)
    sources = [*options.columns, *(robust.sources if robust else ())]
    design = build_design(
        parsed, data, weights=weights, freq=freq, extra_sources=sources, **classes
    )
    covariates = [name for factor in parsed.factors for name in factor.names]
    validate_predictors(parsed.response, [*covariates, *options.columns], design.sample)
    return fit_design(design.absorb_strata(None), options).emit_warnings()
