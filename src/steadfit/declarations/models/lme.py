"""The declaration of `lme`."""

from dataclasses import replace

from steadfit.declarations import values
from steadfit.declarations.base import Flag, ModelDeclaration
from steadfit.declarations.shared_flags import (
    CLASS_FLAGS,
    EFFECT_FLAGS,
    FREQ,
    WEIGHTS,
)

DECLARATION = ModelDeclaration(
    name="lme",
    title="Linear mixed model",
    view_path="fits.lme:MixedFitView",
    adapter_path="lme.rows:MixedRowAdapter",
    statistics={
        "method": "Method",
        "sigma": "Residual SD",
        "llf": "Log-likelihood",
        "aic": "AIC",
        "bic": "BIC",
    },
    help="linear mixed model, and repeated measures (MMRM)",
    example='"y ~ time" --random "1 | subject"',
    options=(
        Flag(
            "random",
            "TERMS",
            'as in "1 + time | subject"; repeat it for crossed effects',
            combine_values=values.unwrap_singleton,
        ),
        Flag(
            "repeated",
            "STRUCTURE",
            'the covariance of repeated measures, as in "us(visit | id)" or "ar1(visit | arm / id)"'
            "; also cs, csh, ar1h, toep, toeph, ad, adh, diag and sp_exp",
        ),
        Flag("ddf", "METHOD", "degrees of freedom: satterthwaite (default) or kenward-roger"),
        Flag("cov-type", "TYPE", "sandwich standard errors: empirical, HC0, HC1, HC2 or HC3"),
        Flag("ml", "", "maximum likelihood in place of REML", option="reml", switch_value=False),
        WEIGHTS,
        FREQ,
        *CLASS_FLAGS,
    ),
    extras=EFFECT_FLAGS,
    search_options=(Flag("unit", "UNIT", "row, or group to enter whole groups"),),
)
# The differences of a fit with `repeated`.
REPEATED_DECLARATION = replace(
    DECLARATION,
    title="Mixed model for repeated measures",
    view_path="fits.repeated:RepeatedFitView",
    adapter_path="repeated.rows:RepeatedRowAdapter",
    statistics={"subject_count": "Subjects"}
    | {name: label for name, label in DECLARATION.statistics.items() if name != "sigma"},
)
