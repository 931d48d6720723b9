"""The declaration of `nls`."""

from steadfit.declarations import values
from steadfit.declarations.base import Flag, ModelDeclaration
from steadfit.declarations.shared_flags import (
    FREQ,
    INTERVAL,
    PREDICT,
    PROFILE_LIMITS,
    WEIGHTS,
)

DECLARATION = ModelDeclaration(
    name="nls",
    title="Nonlinear least squares",
    view_path="fits.nls:CurveFitView",
    adapter_path="nls:CurveAdapter",
    statistics={
        "df_resid": "Residual df",
        "sigma": "Residual SD",
        "deviance": "Residual sum of squares",
        "llf": "Log-likelihood",
        "aic": "AIC",
        "bic": "BIC",
        "iterations": "Iterations",
    },
    help="nonlinear least squares",
    example='"rate ~ Vm*conc/(K + conc)" --start Vm=200,K=0.05',
    options=(
        Flag(
            "start",
            "a=1,...",
            "the parameters and their starting values",
            values.parse_named_numbers,
            values.merge_dicts,
        ),
        Flag(
            "bounds",
            "a=0:1,...",
            "parameter bounds; either may be omitted",
            values.parse_named_bounds,
            values.merge_dicts,
        ),
        WEIGHTS,
        FREQ,
    ),
    extras=(
        Flag(
            "estimate",
            "EXPRESSION",
            'a function of the parameters, as in "log(2)/k"',
            combine_values=list,
            handler="effects:compute_estimates",
        ),
        PROFILE_LIMITS,
        PREDICT,
        INTERVAL,
    ),
)
