"""Warped-plane splines: a surface that is monotone in two predictors, with covariates."""

from typing import Any, Unpack

from steadfit.design.class_options import ClassOptions
from steadfit.design.formula import parse_formula
from steadfit.design.surface_term import split_surface
from steadfit.errors import SteadfitError
from steadfit.models.base import record_call
from steadfit.models.glm.options import LinkOption
from steadfit.models.shape.inputs import read_inputs
from steadfit.models.wps.fit import WarpedPlaneFit, WPSOptions, fit_surface
from steadfit.solvers.surface.penalty import PENALTY_CRITERIA
from steadfit.validation import validate_choice, validate_number

__all__ = ["WarpedPlaneFit", "wps"]


@record_call
def wps(
    formula: str,
    data: Any,
    *,
    family: str = "auto",
    link: LinkOption = None,
    dispersion: float | str | None = None,
    theta: float | None = None,
    offset: str | None = None,
    pen: float | str = "auto",
    penalty: str = "slopes",
    cpar: float = 1.2,
    weights: str | None = None,
    freq: str | None = None,
    **classes: Unpack[ClassOptions],
) -> WarpedPlaneFit:
    """Fit a surface that is monotone in two predictors, with linear and class covariates.

    Parameters
    ----------
    formula : str
        A response, one surface term and any covariates, such as ``"y ~ ii(a, b) + z"``. The surface
        term is `ii`, `id`, `di` or `dd` (i for increasing, d for decreasing), and accepts
        `numknots`, `knots` and `space`.
    data : DataFrame or mapping
        The table that holds the columns. Rows with a missing value are dropped.
    family : str, default "auto"
        Any family of `glm`. "auto" is binomial for a two-valued response or `cbind`, and otherwise
        Gaussian.
    link : str, float or tuple of three callables, optional
        As in `cgam`. The surface is monotone on the scale of the link.
    dispersion : float or {"pearson", "deviance"}, optional
        As in `glm`: a fixed value, or the statistic that estimates it.
    theta : float, optional
        A known theta of the family "negbin". By default it is estimated.
    offset : str, optional
        A column, or a call such as "log(years)", added to the linear predictor.
    pen : float or {"auto", "gcv"}, default "auto"
        Penalty parameter; 0 for no penalty. "auto" selects it by REML, and "gcv" by generalised
        cross-validation.
    penalty : {"slopes", "differences"}, default "slopes"
        Whether to penalise changes of slope or second differences of the knot values.
    cpar : float, default 1.2
        Multiplier of the effective degrees of freedom in the estimate of the variance.
    weights : str, optional
        Name of a column of precision weights.
    freq : str, optional
        Name of a column of frequencies (repeat counts).
    **classes
        Options of class variables, as in `lm`: `coding`, `ref`, `order`, `descending` and
        `missing`.

    Returns
    -------
    WarpedPlaneFit
        The fit, with `knots`, `knot_values`, `edf` and the covariates' `params`.

    Raises
    ------
    SteadfitError
        If `formula` does not have exactly one surface term, if the surface is not identified (too
        few rows, or collinear predictors or covariates), if the solver fails, or if `data` or an
        option is invalid.

    Examples
    --------
    >>> import steadfit as sf
    >>> rubber = sf.datasets.load("rubber")
    >>> fit = sf.wps("loss ~ dd(hard, tens, numknots=(13, 13))", rubber, pen=1)
    >>> round(fit.sse), fit.knot_values.shape
    (13097, (12, 13))
    >>> bool(fit.knot_values[0, 0] == fit.knot_values.max())
    True
    """
    pen, penalty = (
        _validate_pen(pen),
        validate_choice("penalty", penalty, ("slopes", "differences")),
    )
    cpar = validate_number("cpar", cpar, 0)
    term, covariates = split_surface(parse_formula(formula))
    inputs = read_inputs(
        covariates,
        term.predictors,
        data,
        family=family,
        link=link,
        dispersion=dispersion,
        theta=theta,
        offset=offset,
        weights=weights,
        freq=freq,
        classes=classes,
    )
    sample = inputs.design.sample
    first, second = map(sample.evaluate_numeric, term.predictors)
    knots = term.compute_knots(first, second, sample.nobs)
    return fit_surface(inputs, WPSOptions(term, knots, pen, penalty, cpar)).emit_warnings()


def _validate_pen(pen: object) -> float | str:
    if not isinstance(pen, str):
        return validate_number("pen", pen, 0)
    if pen.lower() not in PENALTY_CRITERIA:
        raise SteadfitError(f"pen must be 'auto', 'gcv' or a number >= 0, not {pen!r}.")
    return pen.lower()
