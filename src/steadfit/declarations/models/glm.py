"""The declaration of `glm`."""

from steadfit.declarations import values
from steadfit.declarations.base import Flag, ModelDeclaration
from steadfit.declarations.shared_flags import (
    CLASS_FLAGS,
    CLUSTER,
    CLUSTER_UNIT,
    COV_TYPE,
    EFFECT_FLAGS,
    FREQ,
    OFFSET,
    RISK_FLAGS,
    WEIGHTS,
)

DECLARATION = ModelDeclaration(
    name="glm",
    title="Generalized linear model",
    view_path="fits.glm:GLMFitView",
    adapter_path="glm.adapter:GLMAdapter",
    statistics={
        "family": "Family",
        "link": "Link",
        "df_resid": "Residual df",
        "deviance": "Deviance",
        "null_deviance": "Null deviance",
        "dispersion": "Pearson / df",
        "scale": "Dispersion used",
        "llf": "Log-likelihood",
        "aic": "AIC",
        "bic": "BIC",
    },
    help="generalized linear model",
    example='"count ~ dose" --family poisson',
    options=(
        Flag(
            "family",
            "NAME",
            "gaussian (default), binomial, poisson, negbin, gamma, quasibinomial or quasipoisson",
        ),
        Flag(
            "link",
            "NAME",
            "logit, probit, cloglog, cauchit, log, identity, inverse, sqrt or a power",
            values.parse_number_or_keyword,
        ),
        Flag(
            "dispersion", "VALUE", "a number, pearson or deviance", values.parse_number_or_keyword
        ),
        Flag("theta", "VALUE", "a known theta of negbin", values.parse_number_or_keyword),
        Flag("method", "NAME", "ml (default), or firth for a penalized likelihood"),
        OFFSET,
        WEIGHTS,
        FREQ,
        COV_TYPE,
        CLUSTER,
        *CLASS_FLAGS,
    ),
    extras=(*EFFECT_FLAGS, *RISK_FLAGS),
    search_options=(CLUSTER_UNIT,),
)
