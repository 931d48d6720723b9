"""The declaration of `lm`."""

from steadfit.declarations import values
from steadfit.declarations.base import Flag, ModelDeclaration
from steadfit.declarations.shared_flags import (
    ANOVA,
    CLASS_FLAGS,
    CLUSTER,
    CLUSTER_UNIT,
    COV_TYPE,
    FREQ,
    INTERVAL,
    LSMEANS,
    PAIRWISE_FLAGS,
    PREDICT,
    WEIGHTS,
)

DECLARATION = ModelDeclaration(
    name="lm",
    title="Linear model",
    view_path="fits.lm:LinearFitView",
    adapter_path="lm.adapter:LinearAdapter",
    statistics={
        "df_resid": "Residual df",
        "sigma": "Residual SD",
        "rsquared": "R-squared",
        "rsquared_adj": "Adjusted R-squared",
        "llf": "Log-likelihood",
        "aic": "AIC",
        "bic": "BIC",
    },
    help="linear model",
    example='"y ~ x + group" --search',
    options=(WEIGHTS, FREQ, COV_TYPE, CLUSTER, *CLASS_FLAGS),
    extras=(
        ANOVA,
        LSMEANS,
        *PAIRWISE_FLAGS,
        Flag(
            "influence",
            "",
            "leverage, studentized residuals, Cook's distance and DFBETAS",
            handler="diagnostics:compute_influence",
        ),
        PREDICT,
        INTERVAL,
        Flag(
            "fan",
            "",
            "find the Box-Cox power of the response, with a search for each",
            handler="searches:run_fan_search",
        ),
        Flag(
            "powers",
            "P,...",
            "the powers for --fan, as in --powers=-1,0,1",
            values.parse_numbers,
            values.concatenate_lists,
            requires=("fan",),
        ),
        Flag(
            "added-variable",
            "",
            "monitor each t statistic along a search that omits its column",
            handler="searches:run_added_variable_search",
        ),
    ),
    search_options=(CLUSTER_UNIT,),
)
