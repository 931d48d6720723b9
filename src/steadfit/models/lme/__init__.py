"""Linear mixed models, by restricted or full maximum likelihood."""

from collections.abc import Sequence
from typing import Any, Unpack

from steadfit.design.class_options import ClassOptions
from steadfit.design.formula import parse_formula
from steadfit.design.matrix import build_design
from steadfit.design.random_terms import build_random_terms, parse_random_formulas
from steadfit.design.repeated_term import (
    build_repeated_term,
    parse_repeated_formula,
    remove_visit_order,
)
from steadfit.errors import SteadfitError
from steadfit.models.base import record_call
from steadfit.models.lme.fit import MixedFit, fit_mixed
from steadfit.models.lme.identification import check_identifiability
from steadfit.models.lme.options import parse_options
from steadfit.models.lme.repeated_fit import RepeatedFit, fit_repeated

__all__ = ["MixedFit", "RepeatedFit", "lme"]


@record_call
def lme(
    formula: str,
    data: Any,
    *,
    random: str | Sequence[str] | None = None,
    repeated: str | None = None,
    reml: bool = True,
    ddf: str = "satterthwaite",
    cov_type: str | None = None,
    weights: str | None = None,
    freq: str | None = None,
    **classes: Unpack[ClassOptions],
) -> MixedFit | RepeatedFit:
    """Fit a linear mixed model, with random effects, a covariance of repeated measures, or both.

    Parameters
    ----------
    formula : str
        The model formula, such as `"y ~ a * x"`.
    data : DataFrame or mapping
        A data frame, or a mapping from column name to values.
    random : str or sequence of str, optional
        The random terms. `"1 | g"` gives an intercept for each group, `"1 + x | g"` adds
        a correlated slope and `"1 + x || g"` an independent one, `"1 | a/b"` nests b in a, and a
        list gives crossed terms.
    repeated : str, optional
        The covariance of each subject's residuals, such as `"us(visit | id)"`, or
        `"us(visit | arm / id)"` for one in each arm. The structures are `us`, `cs`, `csh`, `ar1`,
        `ar1h`, `toep`, `toeph`, `ad`, `adh`, `diag`, and `sp_exp(t1, t2 | id)` of coordinates.
    reml : bool, default True
        Whether to maximize the restricted likelihood instead of the full likelihood.
    ddf : {"satterthwaite", "kenward-roger"}, default "satterthwaite"
        The degrees of freedom of tests and limits. Kenward-Roger also adjusts the standard errors.
    cov_type : {"empirical", "HC0", "HC1", "HC2", "HC3"}, optional
        Sandwich standard errors, by subject or outermost group. "empirical" is PROC MIXED's.
    weights : str, optional
        The column of precision weights.
    freq : str, optional
        The column of repeat counts. With `repeated`, it counts identical subjects.
    **classes
        The options `coding`, `ref`, `order`, `descending` and `missing`. Each takes one value for
        all class variables, or a dict by variable.

    Returns
    -------
    MixedFit or RepeatedFit
        The fixed effects, variance components and predicted random effects. With `repeated`, also
        the residual covariance.

    Raises
    ------
    SteadfitError
        If the formula, `random`, `repeated` or an option is invalid, a subject has a visit twice,
        the variances are not identifiable, the equations are too large,
        or the optimizer does not converge.

    Examples
    --------
    >>> import steadfit as sf
    >>> sleep = sf.datasets.load("sleepstudy")
    >>> fit = sf.lme("Reaction ~ Days", sleep, random="1 + Days | Subject")
    >>> fit.params.round(2).to_dict()
    {'Intercept': 251.41, 'Days': 10.47}
    >>> fit.random_sd.round(2).to_dict()
    {'Intercept | Subject': 24.74, 'Days | Subject': 5.92}
    """
    parsed = parse_formula(formula)
    options = parse_options(reml, weights, ddf, cov_type)
    if random is None and repeated is None:
        raise SteadfitError.create_blind_safe(
            'lme requires random, as in random="1 | subject", or repeated, as in '
            'repeated="us(visit | subject)" (--random, --repeated).'
        )
    formulas = [] if random is None else parse_random_formulas(random, parsed.response)
    residual = None if repeated is None else parse_repeated_formula(repeated, parsed.response)
    sources = [source for term in (*formulas, residual) if term for source in term.sources]
    fixed_classes = remove_visit_order(classes, parsed, residual) if residual else dict(classes)
    design = build_design(
        parsed, data, weights=weights, freq=freq, extra_sources=sources, **fixed_classes
    )
    terms = build_random_terms(formulas, design.sample)
    check_identifiability(design, terms)
    if residual is None:
        return fit_mixed(design, terms, options).emit_warnings()
    repeated_term = build_repeated_term(residual, parsed, design.sample, data, classes)
    return fit_repeated(design, repeated_term, terms, options).emit_warnings()
