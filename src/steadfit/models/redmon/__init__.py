"""Reduced monotonic regression (Schell and Singh 1997)."""

from collections.abc import Sequence
from typing import Any

from steadfit.errors import SteadfitError
from steadfit.models.base import record_call
from steadfit.models.redmon.data import read_step_data
from steadfit.models.redmon.fit import StepFit, fit_steps
from steadfit.models.redmon.options import RedmonOptions
from steadfit.validation import validate_boolean

__all__ = ["StepFit", "redmon"]


@record_call
def redmon(
    formula: str,
    data: Any,
    *,
    family: str = "auto",
    adjust: str | Sequence[str] | None = None,
    offset: str | None = None,
    method: str = "best",
    alpha: float | None = None,
    sls: float | None = None,
    min_size: float | None = None,
    max_levels: int | None = None,
    missing: bool = False,
    order: Sequence[Any] | None = None,
    ref: int | str = "first",
    weights: str | None = None,
    freq: str | None = None,
    null: str = "permutation",
    seed: int = 0,
) -> StepFit:
    """Fit a monotone step function of one predictor by reduced monotonic regression.

    Adjacent levels of the isotonic fit are merged until every step is significant at `sls`. By
    default, `sls` is calibrated by simulation so that data without a trend give a step with
    probability `alpha`.

    Parameters
    ----------
    formula : str
        A response and one numeric or ordered predictor, such as ``"y ~ log(x)"``,
        ``"cbind(events, others) ~ x"`` or ``"Surv(time, status) ~ x"``.
    data : DataFrame or mapping
        The table that holds the columns. Rows with a missing value are dropped.
    family : {"auto", "gaussian", "binomial", "poisson", "gamma", "cox"}, default "auto"
        The likelihood. "auto" selects "binomial" for two values or `cbind`, "cox" for `Surv`,
        "poisson" for counts with an `offset` or divided by their `weights`, and else "gaussian".
    adjust : str or sequence of str, optional
        The terms of the covariates, such as ``"age + sex"``.
    offset : str, optional
        A column, or a call such as "log(years)", added to the linear predictor.
    method : {"best", "up", "down"}, default "best"
        Direction of the fit. "best" selects the one with the lower deviance.
    alpha : float, optional
        Overall probability of a false trend, at least 1e-6 and below 1. The default is 0.05 unless
        `sls` is given.
    sls : float, optional
        Significance level to stay: the p-value threshold for each step. Excludes `alpha`.
    min_size : float, optional
        The minimum number of observations in a level, or their minimum share if below 1.
    max_levels : int, optional
        The maximum number of levels, not counting that of missing values.
    missing : bool, default False
        Whether the rows without a predictor form a level of their own.
    order : sequence, optional
        The classes of the predictor, from lowest to highest. An ordered categorical needs none.
    ref : int or {"first", "last"}, default "first"
        The level with which the ratios compare the others.
    weights : str, optional
        A column of precision weights: the exposure of a rate, or the trials of a proportion.
    freq : str, optional
        Name of a column of frequencies (repeat counts).
    null : {"permutation", "normal"}, default "permutation"
        Null distribution of the simulation. A table of a few counts always uses "normal".
    seed : int, default 0
        Seed of the simulation.

    Returns
    -------
    StepFit
        The fit, with `levels`, `cuts`, `direction` and the trend test's `pvalue`.

    Raises
    ------
    SteadfitError
        If `formula` does not have exactly one ordered, nonconstant predictor, if both `alpha` and
        `sls` are given, or if `data` or an option is invalid.

    Examples
    --------
    >>> import steadfit as sf
    >>> fit = sf.redmon("dist ~ speed", sf.datasets.load("cars"))
    >>> fit.direction, fit.cuts.tolist()
    ('up', [12.5, 23.5])
    >>> fit.predict({"speed": [10, 30]}).round(1).tolist()
    [18.2, 92.0]
    """
    options = RedmonOptions.from_arguments(
        method=method,
        alpha=alpha,
        sls=sls,
        null=null,
        seed=seed,
        min_size=min_size,
        max_levels=max_levels,
        ref=ref,
    )
    step_data = read_step_data(
        formula,
        data,
        family=family,
        adjust=adjust,
        offset=offset,
        weights=weights,
        freq=freq,
        missing=validate_boolean("missing", missing),
        order=order,
    )
    fit = fit_steps(step_data, options)
    if isinstance(options.ref, int) and options.ref != fit.reference_level:
        raise SteadfitError(
            f"ref is {options.ref}, but the ordered levels of the fit end at "
            f'{fit.reference_level}. Use a smaller number, "first" or "last".'
        )
    return fit.emit_warnings()
