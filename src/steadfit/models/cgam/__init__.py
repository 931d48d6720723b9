"""Generalized additive models whose terms may be monotone, convex or concave."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.class_options import ClassOptions
from steadfit.design.formula import parse_formula
from steadfit.design.smooth_term import split_shape_terms
from steadfit.errors import SteadfitError
from steadfit.models.base import record_call
from steadfit.models.cgam.fit import AdditiveFit, fit_additive_model
from steadfit.models.cgam.terms import build_spline_terms
from steadfit.models.glm.options import LinkOption
from steadfit.models.shape.inputs import read_inputs
from steadfit.validation import validate_number

__all__ = ["AdditiveFit", "cgam"]


@record_call
def cgam(
    formula: str,
    data: Any,
    *,
    family: str = "auto",
    link: LinkOption = None,
    dispersion: float | str | None = None,
    theta: float | None = None,
    offset: str | None = None,
    pen: float | Sequence[float] | str = "auto",
    weights: str | None = None,
    freq: str | None = None,
    **classes: Unpack[ClassOptions],
) -> AdditiveFit:
    """Fit an additive model whose smooth terms have stated shapes.

    Parameters
    ----------
    formula : str
        A response, smooth terms and any covariates, such as ``"y ~ s.incr(a) + s(b) + g"``. The
        terms are `s`, `s.incr`, `s.decr`, `s.conv`, `s.conc`, `s.incr.conv`, `s.incr.conc`,
        `s.decr.conv`, `s.decr.conc`, and the surfaces `ii`, `id`, `di` and `dd`. Each accepts
        `numknots`, `knots` and `space`. A shape applies on the scale of the link.
    data : DataFrame or mapping
        The table that holds the columns. Rows with a missing value are dropped.
    family : str, default "auto"
        Any family of `glm`. "auto" is binomial for a two-valued response or `cbind`, and otherwise
        Gaussian.
    link : str, float or tuple of three callables, optional
        As in `glm`. The default is the family's canonical link, but "log" for the gamma family,
        whose canonical link would reverse each direction.
    dispersion : float or {"pearson", "deviance"}, optional
        As in `glm`: a fixed value, or the statistic that estimates it.
    theta : float, optional
        A known theta of the family "negbin". By default it is estimated.
    offset : str, optional
        A column, or a call such as "log(years)", added to the linear predictor.
    pen : float, sequence of float or "auto", default "auto"
        The penalty parameter of all smooth terms, or of each in order. "auto" selects them by REML.
    weights : str, optional
        The column of precision weights, or of trials for a proportion.
    freq : str, optional
        The column of frequencies (repeat counts).
    **classes
        The class-variable options of `lm`, such as `coding` and `ref`.

    Returns
    -------
    AdditiveFit
        The fit, with `smooth_table`, `partial_effect` and the covariates' `params`.

    Raises
    ------
    SteadfitError
        If the formula has no smooth term, the terms are collinear, the solver fails, or `data` or
        an option is invalid.

    Examples
    --------
    >>> import steadfit as sf
    >>> air = sf.datasets.load("airquality")
    >>> fit = sf.cgam("log(ozone) ~ s.incr(temp) + s.decr.conv(wind)", air)
    >>> fit.smooth_table()["shape"].tolist()
    ['increasing', 'decreasing and convex']
    """
    terms, covariates = split_shape_terms(parse_formula(formula))
    penalties = _parse_penalties(pen, len(terms))
    inputs = read_inputs(
        covariates,
        [predictor for term in terms for predictor in term.predictors],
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
    spline_terms = build_spline_terms(terms, inputs.design.sample)
    return fit_additive_model(inputs, spline_terms, penalties).emit_warnings()


def _parse_penalties(pen: Any, term_count: int) -> FloatArray | None:
    if isinstance(pen, str):
        if pen.lower() != "auto":
            raise SteadfitError(f"pen must be 'auto', a number >= 0 or a list, not {pen!r}.")
        return None
    values = list(pen) if np.ndim(pen) else [pen] * term_count
    if len(values) != term_count:
        raise SteadfitError(
            f"pen has {len(values)} values, but the formula has {term_count} smooth terms."
        )
    return np.array([validate_number("pen", value, 0) for value in values])
